//! The page for the person who ran a job.

use gputhrift_testbed::Receiver;
use gputhrift_testbed::jobs::Jobs;
use gputhrift_testbed::samples;

use super::*;

const PROXY: &str = "[server.proxy]\naddresses = ['127.0.0.1/32']\ntenant_prefix = 'gpu-'\n";

/// The token `ada` is that user's. The clock stands at this minute of the jobs' time.
fn serve(jobs: &Jobs, settings: &str, minute: i64) -> Served {
    let streams = jobs.files().map(|(name, text)| Input::bytes(name, text.as_bytes().to_vec())).into();
    let inputs = Inputs { streams, simulated: true, ..Inputs::default() };
    let own = format!("[[server.token]]\nname = 'ada'\nsha256 = '{}'\nuser = 'ada'\n", sha256("ada"));
    let folder = TempDir::new().unwrap();
    let store = folder.path().join("store.db");
    let now = Some(samples::START + minute * MINUTE);
    let mut served = Served::start(config(inputs, &[settings, &tokens(), &own].concat(), store.to_str().unwrap(), now));
    wait_until("it has data", || served.get("operator", "/api/v1/report").status == 200);
    served._folder = Some(folder);
    served
}

#[track_caller]
fn assert_shows(got: &Got, status: u16, phrases: &[&str]) {
    assert_eq!(got.status, status, "{}", got.text);
    for phrase in phrases {
        assert!(got.text.contains(phrase), "no `{phrase}` in {}", got.text);
    }
}

#[test]
fn it_gives_the_run_its_gpus_its_cost_and_the_flag() {
    let served = serve(&Jobs::of("ada"), "", 180);
    let page = served.get("ada", "/workload?subject=7");
    let phrases = ["train (job 7)", "<b>Running</b>", "<b>30 min</b>", "$48.00", "--gres=gpu:1", "40.0 of 80.0 GiB"];
    assert_shows(&page, 200, &phrases);
    assert_shows(&page, 200, &["Activity: 90% · SM activity: 60% · Memory used: 50%"]);
    assert_eq!(page.text.matches("<figure").count(), 8);
    assert_shows(
        &served.get("ada", "/workload?subject=9"),
        200,
        &["<b>Failed</b>", "exit code 1", "nothing to change"],
    );

    let explained = served.json("ada", "/api/v1/explain?subject=7");
    assert_eq!((&explained["advice"]["flag"], &explained["cost"]), (&json!("--gres=gpu:1"), &json!(48.0)));
    assert_shows(&served.get("ada", "/api/v1/explain?subject=7&format=text&width=80"), 200, &["--gres=gpu:1"]);
}

#[test]
fn a_large_job_has_a_chart_for_every_gpu_and_hostile_names_stay_text() {
    let name = HOSTILE.replace(' ', "_");
    let jobs = Jobs::default().with(&format!("1 ada t {name} COMPLETED 0 60"), &[&["90*60"; 8], &["90*60"; 2]]);
    let served = serve(&jobs, "", 60);
    let [first, second] = ["", "&charts=1"].map(|set| served.get("ada", &format!("/workload?subject=1{set}")));
    assert_eq!([&first, &second].map(|page| page.text.matches("<figure").count()), [8, 2]);
    assert_shows(&second, 200, &["<h3>n2/gpu1</h3>", "Previous GPUs"]);
    let by_name = served.get("ada", &format!("/workload?{}", query(&[("subject", &name)])));
    let absent = served.get("ada", &format!("/workload?{}", query(&[("subject", HOSTILE)])));
    assert_eq!([by_name.status, absent.status], [200, 404]);
    assert!([first, by_name, absent].iter().all(|page| !page.text.contains("<script>a")));
}

#[test]
fn a_name_of_several_jobs_lists_them() {
    let served = serve(&Jobs::of("ada"), "", 180);
    for name in ["sweep", "language%2Fsweep"] {
        let links = ["2 runs with this name", "/workload?subject=9\"", "/workload?subject=10\""];
        assert_shows(&served.get("ada", &format!("/workload?subject={name}")), 200, &links);
    }
}

#[test]
fn an_old_job_is_found_and_a_long_one_is_whole() {
    let day = 24 * 60;
    let mut jobs = Jobs::default()
        .with("8 zebra-user vision zebra-job COMPLETED 0 120", &[&["80*120"]])
        .with("9 ada language sweep FAILED 0 60", &[&["70*60"]])
        .with(&format!("11 ada t long COMPLETED {} {}", 10 * day - 120, 10 * day + 300), &[&["90*420"]])
        .with(&format!("12 ada t recent COMPLETED {} {}", 40 * day, 40 * day + 60), &[&["90*60"]]);
    // The listing's times are in UTC, whatever the server's zone is.
    jobs.sacct = jobs.sacct.replace(":00|", ":00Z|");
    let served = serve(&jobs, "timezone = 'America/New_York'\n", 40 * day + 60);
    let moved = served.get("ada", "/workload?subject=9");
    let target = moved.headers["location"].to_str().unwrap();
    assert_eq!(target, "/workload?subject=9&from=2026-03-31&to=2026-04-01");
    assert_shows(&served.get("ada", target), 200, &["sweep (job 9)", "$2.00", "/usage?from=2026-03-31"]);
    assert_shows(
        &served.get("ada", "/workload?subject=9&last=7d"),
        200,
        &["did not run in the selected period", "from=2026-03-31"],
    );
    assert_eq!(served.json("ada", "/api/v1/explain?subject=9")["cost"], 2.0);
    assert_eq!(served.get("ada", "/api/v1/explain?subject=9&last=7d").status, 404);

    assert_eq!(served.json("ada", "/api/v1/explain?subject=11")["cost"], 14.0);
    assert_shows(&served.get("ada", "/workload?subject=11&last=30d"), 200, &["began before the period", "$8.00"]);

    // Somebody else's job looks like one that never ran.
    for token in ["ada", "alpha"] {
        let answer = |job: &str| served.get(token, &format!("/api/v1/explain?subject={job}")).text.replace(job, "ID");
        assert_eq!(answer("8"), answer("88"));
        assert_shows(&served.get(token, "/workload?subject=8"), 404, &["No such workload", "/search?q=8"]);
    }
}

#[test]
fn sign_on_shows_users_their_own_jobs_only_if_the_site_says_so() {
    let statuses = |settings: &str, groups: &str| {
        let served = serve(&Jobs::of("ada"), settings, 180);
        ["7", "8", "9"].map(|job| {
            let request = served.request(Method::GET, "", &format!("/workload?subject={job}"));
            send(request.header("x-forwarded-user", "ada").header("x-forwarded-groups", groups)).status
        })
    };
    let with_own = format!("{PROXY}own_workloads = true\n");
    assert_eq!(statuses(PROXY, "staff"), [403; 3]);
    assert_eq!(statuses(PROXY, "gpu-vision"), [200, 200, 404]);
    assert_eq!(statuses(&with_own, "staff"), [200, 404, 200]);
    assert_eq!(statuses(&with_own, "gpu-vision"), [200; 3]);
}

#[test]
fn the_link_in_a_notice_opens_that_job_and_nothing_else() {
    let hook = Receiver::http();
    let settings = format!(
        "[server]\nurl = 'https://gpus.example.org'\n[job_notices]\nenabled = true\n\
         [[notifier]]\nkind = 'webhook'\nurl = '{}'\ndigests = true\n",
        hook.url()
    );
    let served = serve(&Jobs::of("ada"), &settings, 180);
    let mut bodies = Vec::new();
    wait_until("the notice has come", || {
        bodies.extend(hook.take());
        !bodies.is_empty()
    });
    let notice: Value = serde_json::from_str(&bodies.concat()).unwrap();
    assert_eq!((&notice["kind"], &notice["name"]), (&json!("unused-gpus"), &json!("ada")));
    let link = notice["link"].as_str().unwrap().strip_prefix("https://gpus.example.org").unwrap();

    for more in ["", "&subject=8", "&tenant=*&user=*", "&from=2026-04-01", "&export=gpus"] {
        let page = served.get("", &format!("{link}{more}"));
        assert_shows(&page, 200, &["n1/gpu7"]);
        assert!(!page.text.contains("zebra") && !page.text.contains("sweep") && !page.text.contains("href=\"/usage"));
    }
    assert_shows(&served.get("", link), 200, &["train (job 7)", "--gres=gpu:1"]);
    // In hexadecimal, the subject "7" is 223722.
    assert!(link.contains("223722"));
    assert_eq!(served.get("", &link.replace("223722", "223822")).status, 410);
    assert_eq!(served.get("", "/job").status, 410);
}
