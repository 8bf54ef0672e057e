//! Each of a report's Slurm scripts runs twice on a real cluster, and its undo restores that cluster.

use std::process::Command;

use gputhrift_levers::Remedy;
use gputhrift_levers::fix::Schedulers;
use gputhrift_levers::off_peak::Deferral;
use gputhrift_scenario::assert_says;
use tempfile::TempDir;

use super::{Server, output, wait_until};
use crate::fixes::{ANY_SAVING, batch_site, ends_with, files, folder_for, folder_of, shell};

struct Cluster(Server);

impl Cluster {
    fn start() -> Self {
        Self(Server::launch("slurm", 6, |_| Vec::new()))
    }

    fn run(&self, line: &str) -> String {
        let mut command = Command::new("sh");
        command.args(["-ec", line]).current_dir(self.0.folder.path());
        output(command.env("SLURM_CONF", self.0.path("slurm.conf")))
    }

    #[track_caller]
    fn script(&self, code: i32, folder: &TempDir, line: &str) -> String {
        ends_with(code, shell(folder.path(), line).env("SLURM_CONF", self.0.path("slurm.conf")))
    }

    /// The dump also shows which values are an association's own, and which it inherits.
    fn state(&self) -> String {
        self.run(
            "sacctmgr -P show qos; sacctmgr -P show associations; scontrol show reservations; scontrol show partitions
             sinfo -N -o '%N %T'; rm -f dump; sacctmgr dump test file=dump; grep -v '^#' dump",
        )
    }

    fn jobs(&self) -> String {
        self.run("squeue -h -S i -o '%T %r'")
    }
}

#[test]
#[ignore = "needs real servers, and root"]
fn the_spot_script_runs_twice_preempts_and_is_undone() {
    let cluster = Cluster::start();
    let folder = folder_of(files(&batch_site(true, ANY_SAVING)));
    cluster.run("sacctmgr -i add qos spot UsageFactor=0.1; sacctmgr -i modify qos normal set Preempt+=spot");
    let before = cluster.state();
    cluster.script(0, &folder, "spot/qos.sh check");
    assert_eq!(cluster.state(), before);

    assert_says(&cluster.script(0, &folder, "spot/qos.sh"), &["gets no discount yet"]);
    let applied = cluster.state();
    cluster.script(0, &folder, "spot/qos.sh");
    assert_eq!(cluster.state(), applied);
    let usage_factor = || cluster.run("sacctmgr -nP show qos gputhrift-spot format=usagefactor");
    assert_eq!(usage_factor(), "1.000000");
    assert_eq!(cluster.run("sacctmgr -nP show assoc account=speech user=root format=qos"), "gputhrift-spot,normal");

    cluster.run("printf 'PreemptType=preempt/qos\nPreemptMode=REQUEUE\n' >>slurm.conf; scontrol reconfigure");
    cluster.script(0, &folder, "spot/qos.sh");
    assert_eq!(usage_factor(), "0.500000");
    let whole_cluster = "-N2 --gres=gpu:4 --wrap 'sleep 600'";
    let spot = cluster.run(&format!("sbatch --parsable -A speech --qos=gputhrift-spot --requeue {whole_cluster}"));
    wait_until("the spot job runs", || cluster.jobs() == "RUNNING None");
    cluster.run(&format!("sbatch -A vision {whole_cluster}"));
    wait_until("it is being preempted", || cluster.run(&format!("scontrol show job {spot}")).contains("PreemptTime=2"));
    assert_says(&cluster.script(1, &folder, "spot/qos.sh undo"), &["Jobs still use"]);
    cluster.run("scancel --user=root");
    wait_until("the queue is empty", || cluster.jobs().is_empty());

    cluster.run("sed -i /^Preempt/d slurm.conf; scontrol reconfigure");
    for _ in 0..2 {
        cluster.script(0, &folder, "spot/qos.sh undo");
        assert_eq!(cluster.state(), before);
    }

    // With a second QOS and no default, Slurm would give this account's jobs `normal`, which it may not use.
    cluster.run("sacctmgr -i modify account speech set QOS=spot");
    let restricted = cluster.state();
    assert_says(&cluster.script(1, &folder, "spot/qos.sh"), &["DefaultQOS"]);
    assert_eq!(cluster.state(), restricted);
    cluster.run("sacctmgr -i add qos gputhrift-spot");
    assert_says(&cluster.script(1, &folder, "spot/qos.sh undo"), &["did not create it"]);
}

#[test]
#[ignore = "needs real servers, and root"]
fn the_off_peak_script_runs_twice_blocks_nobody_and_is_undone() {
    let cluster = Cluster::start();
    let before = cluster.state();
    let emitted = folder_of(files(&batch_site(true, ANY_SAVING)));
    for line in ["off-peak/slurm.sh", "off-peak/slurm.sh", "off-peak/slurm.sh undo"] {
        cluster.script(0, &emitted, line);
        assert_eq!(cluster.state(), before);
    }

    // One tenant has two schedules, which both begin in about six hours. The second cannot wait that long.
    let zone = "Asia/Kolkata";
    let begin = (jiff::Timestamp::now().in_tz(zone).unwrap().hour() as u8 + 6) % 24;
    let defer = |longest_wait_hours| {
        Remedy::OffPeak(Box::new(Deferral {
            cluster: String::new(),
            begin,
            longest_wait_hours,
            schedulers: Schedulers { accounts: ["vision".to_owned()].into(), ..Schedulers::default() },
            cron_jobs: Default::default(),
        }))
    };
    let folder = folder_for(vec![defer(12), defer(2)], &format!("timezone = '{zone}'"));
    std::fs::write(folder.path().join("job.sh"), "#!/bin/sh\ntouch \"ran-$1\"\n").unwrap();
    let has_run = |name: &str| folder.path().join(format!("ran-{name}")).exists();
    for _ in 0..2 {
        cluster.script(0, &folder, "off-peak/slurm.sh submit t -A vision --gres=gpu:1 job.sh later");
    }
    wait_until("one job waits for its hour", || cluster.jobs() == "PENDING BeginTime");
    assert_eq!(cluster.run(&format!("TZ={zone} SLURM_TIME_FORMAT=%H squeue -h -o %S")), format!("{begin:02}"));

    cluster.script(0, &folder, "off-peak/slurm.sh submit t.2 -A vision -N2 --gres=gpu:4 job.sh now");
    wait_until("a job has had the whole cluster", || has_run("now"));
    assert!(!has_run("later"));
    for _ in 0..2 {
        cluster.script(0, &folder, "off-peak/slurm.sh undo");
    }
    wait_until("the deferred job has run", || has_run("later") && cluster.jobs().is_empty());
    wait_until("the cluster is as it was", || cluster.state() == before);
}
