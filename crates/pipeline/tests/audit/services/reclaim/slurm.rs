use std::process::Command;

use super::*;

fn run(slurm: &Server, command: &str) -> String {
    output(
        Command::new("sh")
            .args(["-c", command])
            .env("SLURM_CONF", slurm.path("slurm.conf"))
            .current_dir(slurm.folder.path()),
    )
}

/// As dcgm-exporter would, from the prolog's files.
fn export(site: &Testbed, slurm: &Server, busy: &[&str]) {
    site.export(["gpu1", "gpu2"].into_iter().flat_map(|node| (0..4).map(move |gpu| (node, gpu))).map(|(node, gpu)| {
        let job = std::fs::read_to_string(slurm.path(&format!("map-{node}/{gpu}"))).unwrap_or_default();
        (node, gpu, format!("hpc_job=\"{}\"", job.trim()), busy.contains(&job.trim()))
    }));
}

fn start(policy: &str, jobs: &[&str], gpus: usize) -> (Server, Testbed) {
    let slurm = Server::launch("slurm", 6, |_| Vec::new());
    let site =
        Testbed::new(&format!("{policy}\n[slurm]\nenabled = true\nconf = '{}'\n", slurm.path("slurm.conf").display()));
    for job in jobs {
        run(
            &slurm,
            &format!(
                "sbatch -A vision --gres=gpu:1 {job} --wrap 'trap \"echo saved\" USR1; while [ -e slurm.conf ]; \
                 do sleep 1; done'"
            ),
        );
    }
    wait_until("all are labelled", || run(&slurm, "cat map-*/* 2>/dev/null | wc -l") == gpus.to_string());
    (slurm, site)
}

fn states(slurm: &Server) -> String {
    run(slurm, "squeue -h -r -t all -o '%i %t' | sort | xargs")
}

#[test]
#[ignore = "needs real servers, and root"]
fn only_the_idle_job_is_cancelled() {
    let alerts = Server::launch("alertmanager", 1, |_| Vec::new());
    let notifiers = format!(
        "[[notifier]]\nkind = 'scontrol'\n[[notifier]]\nkind = 'alertmanager'\ncounts = false\nurl = 'http://{}'",
        alerts.address()
    );
    let jobs = ["-J kept --comment='sweep 12'", "-J wakes", "-J reused", "-J paused", "--array=0-1"];
    let (slurm, site) = start(&notifiers, &jobs, 6);
    // The idle task has the array's own raw id, so a cancellation by that would take its sibling too.
    let sibling = run(&slurm, "squeue -h -j 5_0 -o %A");
    assert_eq!(run(&slurm, "squeue -h -j 5_1 -o %A"), "5");
    export(&site, &slurm, &[&sibling]);
    site.run_until(Mode::Enforce, "all are warned", all_are_warned(5));
    assert_eq!(
        (Testbed::hooked(&site.hook.take(), "warning"), site.mailed_warnings()),
        (["1", "2", "3", "4", "5_1"].map(String::from).into(), 5)
    );
    wait_until("the job's output has the warning", || run(&slurm, "cat slurm-5_1.out").contains("gputhrift ack 5_1"));
    let firing = || run(&slurm, &format!("curl -s --noproxy '*' {}/api/v2/alerts", alerts.address()));
    assert_eq!(firing().matches("GpuWorkloadIdle").count(), 5);

    site.refuse_notices(true);
    assert_says(&site.ack("1", |_| {}).unwrap(), &["kept until"]);
    assert_says(&run(&slurm, "squeue -h -j 1 -o %k"), &["sweep 12 gputhrift-keep=", "(waiting [for data])"]);
    assert_says(&refusal(site.ack("5", |_| {})), &["name one"]);
    assert_says(&refusal(site.ack("99", |_| {})), &["no job 99"]);
    export(&site, &slurm, &[&sibling, "2"]);
    run(&slurm, "scontrol suspend 4; scontrol requeue 3");
    wait_until("it waits", || states(&slurm).contains("3 PD"));
    run(&slurm, "sleep 2; scontrol update job=3 StartTime=now");
    wait_until("it runs again", || {
        states(&slurm).contains("3 R") && run(&slurm, "cat map-*/* | grep -cx 3 || true") == "1"
    });
    export(&site, &slurm, &[&sibling, "2"]);
    assert_says(&site.run_at(Mode::Enforce, now() + HOUR).halted.unwrap(), &["clock"]);
    site.run_until(Mode::Enforce, "the new run is overdue", |report| {
        is_overdue(report, "3") && !site.log(Event::Cancelled).is_empty()
    });
    wait_until("it is over", || states(&slurm) == "1 R 2 R 3 R 4 S 5_0 R 5_1 CA");
    assert_eq!(
        (site.subjects(Event::Cancelled), site.subjects(Event::Withdrawn)),
        (vec!["5_1".to_owned()], ["1", "2", "4"].map(String::from).into())
    );

    site.refuse_notices(false);
    site.run_at(Mode::Enforce, now());
    assert_eq!(Testbed::hooked(&site.hook.take(), "cancelled"), ["5_1"]);
    assert_says(
        &site.post.take().concat(),
        &["Subject: Job 5_1 was cancelled", "Subject: The warning for Job 2 is withdrawn"],
    );
    assert_eq!(["GpuWorkloadIdle", "GpuWorkloadStopped"].map(|name| firing().matches(name).count()), [1, 1]);
}

#[test]
#[ignore = "needs real servers, and root"]
fn a_job_is_signalled_and_held_and_a_notice_allows_nothing() {
    let policy = "signal = 'USR1'\nsafety.max_cancels = 1\npolicy = [{ tenant = 'vision', action = 'hold' }, { \
        tenant = 'speech', signal = 'none' }]";
    let (slurm, site) =
        start(policy, &["-A speech -w gpu1 : -A speech --gres=gpu:1 -w gpu2", "-J first", "-J second"], 3);
    export(&site, &slurm, &[]);
    site.run_until(Mode::Notify, "a cancel would be due", |report| {
        ["1+0", "3", "4"].iter().all(|job| is_overdue(report, job))
    });
    let first = site.run_at(Mode::Enforce, now());
    assert!(
        first.steps.iter().all(|step| ![Event::Signalling, Event::Cancelling].contains(&step.event)),
        "{:?}",
        first.steps
    );

    site.run_until(Mode::Enforce, "all are stopped", |report| {
        let acts = report.steps.iter().filter(|step| [Event::Signalling, Event::Cancelling].contains(&step.event));
        assert!(
            acts.filter(|step| step.workload.as_ref().unwrap().subject != "1+1").count() <= 1,
            "{:?}",
            report.steps
        );
        site.log(Event::Cancelled).len() == 4
    });
    wait_until("they are over", || states(&slurm) == "1+0 CA 1+1 CA 3 PD 4 PD");
    assert_eq!(
        (site.subjects(Event::Signalled), run(&slurm, "cat slurm-3.out slurm-4.out | grep -c saved")),
        (vec!["3".to_owned(), "4".to_owned()], "2".to_owned())
    );
    let undo = site
        .log(Event::Cancelled)
        .into_iter()
        .filter_map(|entry| entry.undo)
        .find(|undo| undo.ends_with(" 3"))
        .unwrap();
    assert_says(&run(&slurm, "squeue -h -j 3 -o %r"), &["held"]);
    assert!(!run(&slurm, &format!("{undo}; squeue -h -j 3 -o %r")).contains("held"));
}

#[test]
#[ignore = "needs real servers, and root"]
fn no_job_is_said_to_be_requeued_that_is_not() {
    let (slurm, site) = start("signal = 'USR2'\naction = 'requeue'", &["--no-requeue", "-J unhandled"], 2);
    export(&site, &slurm, &[]);
    site.run_until(Mode::Enforce, "one has died of its signal", |_| !site.log(Event::Cancelled).is_empty());
    assert_eq!([Event::NotStopped, Event::Signalled].map(|event| site.subjects(event)), [["1"], ["2"]]);
    assert_says(&site.hook.take().concat(), &["Job 2 was cancelled", "submit it again"]);
    assert!(states(&slurm).starts_with("1 R"));
}

#[test]
#[ignore = "needs real servers, and root"]
fn a_job_that_uses_one_of_its_gpus_gets_a_notice_and_is_never_cancelled() {
    let settings = "[job_notices]\nenabled = true\nafter_minutes = 0.2\n\
        [thresholds]\nidle_minutes = 1\ndormant_minutes = 1";
    let (slurm, site) = start(settings, &["--gres=gpu:4 -w gpu1 -J wide", "-w gpu2 -J idle"], 5);
    site.export(["gpu1", "gpu2"].into_iter().flat_map(|node| (0..4).map(move |gpu| (node, gpu))).map(|(node, gpu)| {
        let job = std::fs::read_to_string(slurm.path(&format!("map-{node}/{gpu}"))).unwrap_or_default();
        (node, gpu, format!("hpc_job=\"{}\"", job.trim()), (node, gpu) == ("gpu1", 0))
    }));
    site.run_until(Mode::Enforce, "the idle job is cancelled", |_| !site.log(Event::Cancelled).is_empty());
    let notify = || {
        let request = Request { now: now(), ..flat_price(&site.settings) };
        gputhrift_pipeline::sync::sync(&site.inputs(&request.settings), &request, &site.store(), &Silent).unwrap();
        gputhrift_pipeline::explain::notices::send_from_store(&request, &site.store()).unwrap().result().unwrap()
    };
    wait_until("the notice is sent", || notify() == 1);
    assert_eq!(notify(), 0);
    assert_says(&site.post.take().concat(), &["Subject: wide (job 1) uses 1 of its 4 GPUs"]);

    assert!(site.run_at(Mode::Enforce, now()).candidates.is_empty());
    assert!(states(&slurm).starts_with("1 R") && site.subjects(Event::Cancelled) == ["2"]);
    // Slurm takes each form of flag that the advice gives.
    for flag in ["--gres=gpu:1", "--nodes=1 --gres=gpu:2", "--gpus=3", "--time=35:30:00"] {
        run(&slurm, &format!("sbatch --test-only -A vision {flag} --wrap true"));
    }
}
