//! Keep from the dashboard, on real Slurm jobs, while reclaim enforces.

use std::process::Command;

use gputhrift_model::keep::Keep;
use gputhrift_model::words::moment_with_zone;
use gputhrift_schedulers::settings::ClusterSettings;

use super::*;

fn run(slurm: &Service, command: &str) -> String {
    let mut shell = Command::new("sh");
    output(shell.args(["-c", command]).env("SLURM_CONF", slurm.path("slurm.conf")).current_dir(slurm.folder.path()))
}

/// The end that Slurm has on record.
pub fn kept_until(slurm: &Service, job: &str) -> Option<Millis> {
    Keep::in_comment(&run(slurm, &format!("scontrol show job {job} | grep Comment= || true")))?.until
}

/// As dcgm-exporter would, from the prolog's files. Every GPU is idle.
fn readings(slurm: &Service) -> String {
    let mut lines = String::new();
    for (node, gpu) in ["gpu1", "gpu2"].into_iter().flat_map(|node| (0..4).map(move |gpu| (node, gpu))) {
        let job = std::fs::read_to_string(slurm.path(&format!("map-{node}/{gpu}"))).unwrap_or_default();
        let card = format!(r#"gpu="{gpu}",UUID="GPU-{node}-{gpu}",Hostname="{node}",modelName="H100""#);
        for (metric, value) in [("GPU_UTIL", 0), ("POWER_USAGE", 70)] {
            lines += &format!("DCGM_FI_DEV_{metric}{{{card},hpc_job=\"{}\"}} {value}\n", job.trim());
        }
    }
    lines
}

pub fn now() -> Millis {
    jiff::Timestamp::now().as_millisecond()
}

fn shown(at: Millis) -> String {
    format!("<strong>{}</strong>", moment_with_zone(at, &jiff::tz::TimeZone::UTC))
}

/// A server that enforces on a Slurm whose jobs are all idle. The policy of the account `speech` allows a keep of one
/// hour. The token `speech` sees that tenant, and `both` also sees `vision`.
pub struct Enforcing {
    pub served: Served,
    pub slurm: Service,
    pub hook: Receiver,
    _prometheus: Service,
}

/// Submits one job for each account. The jobs are numbered from 1.
pub fn enforcing(accounts: &[&str], notice_minutes: f64) -> Enforcing {
    let (exporter, hook) = (Receiver::http(), Receiver::http());
    let slurm = Service::launch("slurm", 6, |_| Vec::new());
    let prometheus = Service::launch("scraper", 1, |_| vec![format!("127.0.0.1:{}", exporter.port)]);
    for account in accounts {
        let script = "while [ -e slurm.conf ]; do sleep 1; done";
        run(&slurm, &format!("sbatch -A {account} --gres=gpu:1 --comment='sweep 12' --wrap '{script}'"));
    }
    wait_until("all are labeled", || run(&slurm, "cat map-*/* 2>/dev/null | wc -l") == accounts.len().to_string());
    exporter.serve(readings(&slurm));
    let settings = format!(
        "[server]\nurl = 'http://localhost'\nreclaim = 'enforce'\nevery_minutes = 0.05\n\
         [reclaim]\ngrace_minutes = 0.1\nwarn_minutes = 0.1\ncancel_minutes = 0.2\nnotice_minutes = {notice_minutes}\n\
         policy = [{{ tenant = 'speech', keep_hours = 1 }}]\n\
         [prometheus]\nurl = '{}'\n[slurm]\nenabled = true\nconf = '{}'\n[[notifier]]\nkind = 'webhook'\nurl = '{}'\n\
         [[server.token]]\nname = 'speech'\nsha256 = '{}'\ntenants = ['speech']\n\
         [[server.token]]\nname = 'both'\nsha256 = '{}'\ntenants = ['speech', 'vision']\n{}",
        prometheus.address(),
        slurm.path("slurm.conf").display(),
        hook.url(),
        sha256("speech"),
        sha256("both"),
        tokens()
    );
    let mut config = config(Inputs::default(), &settings, prometheus.path("store.db").to_str().unwrap(), None);
    let Settings { prometheus: metrics, slurm: own, .. } = config.request.settings.clone();
    config.inputs.clusters = vec![ClusterSettings { prometheus: metrics, slurm: own, ..ClusterSettings::default() }];
    Enforcing { served: Served::start(config), slurm, hook, _prometheus: prometheus }
}

/// The signed part of the link in a job's warning.
pub fn link_for(hook: &Receiver, job: &str) -> String {
    let mut warning = None;
    wait_until("the job is warned", || {
        warning = hook.take().into_iter().find(|body| body.contains(&format!("gputhrift ack {job}")));
        warning.is_some()
    });
    warning.unwrap().split("/keep?link=").nth(1).unwrap().split(['\\', '"']).next().unwrap().to_owned()
}

/// As the owner would by hand. Returns the end.
pub fn keep_for_most_of_a_day(slurm: &Service, job: &str) -> Millis {
    let end = now() / 1_000 * 1_000 + 23 * HOUR;
    let until = jiff::Timestamp::from_millisecond(end).unwrap();
    run(slurm, &format!("scontrol update JobId={job} Comment=gputhrift-keep={until}"));
    end
}

#[test]
#[ignore = "needs real servers, and root"]
fn kept_jobs_get_their_real_end_and_survive_enforcement() {
    let site = enforcing(&["speech", "vision", "speech", "vision"], 0.6);
    let Enforcing { served, slurm, hook, .. } = &site;
    let page = |token| served.get(token, "/reclaim").text;
    let buttons = ["Keep for 1 h: 1", "Keep for 4 h: 2", "Keep for 1 h: 3", "Keep for 4 h: 4"];
    wait_until("all are queued", || buttons.iter().all(|button| page("operator").contains(button)));
    let press = |token, job| {
        let pressed = served.post(token, "/reclaim/keep", &[("subject", job)]);
        assert_eq!(pressed.status, 303, "{}", pressed.text);
        served.get(token, pressed.headers["location"].to_str().unwrap()).text
    };

    // The policy of job 1 allows one hour.
    let before = now();
    let confirmation = press("speech", "1");
    let end = kept_until(slurm, "1").unwrap();
    assert!((before + HOUR - 1_000..=now() + HOUR).contains(&end));
    assert!(confirmation.contains(&format!("will not stop 1 before {}", shown(end))), "{confirmation}");
    assert!(run(slurm, "scontrol show job 1").contains("Comment=sweep 12 gputhrift-keep="));

    // The owner keeps job 2 for most of a day, just before somebody presses the button.
    let long = keep_for_most_of_a_day(slurm, "2");
    let confirmation = press("operator", "2");
    assert!(confirmation.contains(&shown(long)), "{confirmation}");
    assert_eq!(served.post("speech", "/reclaim/keep", &[("subject", "2")]).status, 404);
    for (token, path) in [("speech", "/reclaim?kept=2"), ("operator", "/reclaim?kept=4&until=2030-01-01")] {
        assert!(!served.get(token, path).text.contains("will not stop"), "{path}");
    }

    // The link of job 3 offers one hour, and gives no more when it is asked for more.
    let link = link_for(hook, "3");
    let offer = served.get("", &format!("/keep?link={link}")).text;
    assert!(offer.contains(">1 h, until ") && !offer.contains(">4 h"), "{offer}");
    let answer = served.post("", "/keep", &[("link", &link), ("for", "4h")]).text;
    let end = kept_until(slurm, "3").unwrap();
    assert!(end <= now() + HOUR && answer.contains(&shown(end)) && answer.contains("allows no longer"), "{answer}");

    wait_until("only job 4 is cancelled", || {
        run(slurm, "squeue -h -t all -o '%i %t' | sort | xargs") == "1 R 2 R 3 R 4 CA"
    });
    let spared = served.json("operator", "/api/v1/reclaim")["spared"].to_string();
    assert_eq!(spared.matches("\"acknowledged\"").count(), 3, "{spared}");
    let ask = |job, length| -> Value {
        let got = served.post("operator", "/api/v1/reclaim/keep", &[("subject", job), ("for", length)]);
        serde_json::from_str(&got.text).unwrap()
    };
    let end_of = |kept: &Value| kept["until"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond();
    let (short, limited) = (ask("2", "4h"), ask("1", "4h"));
    assert!(short["already_kept_longer"] == true && end_of(&short) == long, "{short}");
    assert_eq!(kept_until(slurm, "2"), Some(long));
    assert!(limited["limited_by_policy"] == true && Some(end_of(&limited)) == kept_until(slurm, "1"), "{limited}");

    wait_until("Slurm's setup is checked", || served.get("operator", "/health").text.contains("AccountingStorageTRES"));
    assert!(!served.get("speech", "/health").text.contains("AccountingStorageTRES"));
}
