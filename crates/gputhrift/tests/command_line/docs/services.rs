//! Runs the manual's commands as they are shown, against real Prometheus, Slurm and Kubernetes.

use std::fmt::Write;
use std::process::Command;

use gputhrift_testbed::{Receiver, Server, output, script, wait_until};
use jiff::{SignedDuration, Timestamp, tz::TimeZone};

use super::{code_blocks, pages};
use crate::Folder;

/// They build or install, are run by other checks, or need a GPU, a kubelet or a server that is left running.
const NOT_RUN: [&str; 14] = [
    "cargo ",
    "scripts/",
    "python3 ",
    "sudo ",
    "tar ",
    "docker ",
    "helm ",
    "install ",
    "useradd ",
    "systemctl ",
    "kubectl port-forward",
    "curl ",
    "(nvidia-smi",
    "less ",
];
const NEVER_ENDING: [&str; 4] = ["--every ", "gputhrift serve", "--serve", "gputhrift collect"];

const FILES: [(&str, &str); 7] = [
    ("usage.csv", crate::USAGE),
    ("rates.csv", "name,rate,latency_ms\nchat,100,50\n"),
    ("measured.csv", "workload,profile,batch,processes,rate,latency_ms\nchat,1g.10gb,1,1,40,20\n"),
    ("vms.csv", "vm,host,gpu,profile\na,h,0,L40S-12C\nb,h,0,L40S-12C\n"),
    ("workloads.csv", WORKLOADS),
    ("today.csv", WORKLOADS),
    ("fleet.csv", "node,model,gpus\ngpu[1-2],H100-SXM-80GB,4\n"),
];
const WORKLOADS: &str = "name,tenant,class,replicas,memory_gib,compute\nembed,search,serving,6,8,0.1\n";
const MIG_LISTING: &str = "GPU  0 Profile ID 19 Placements: {0,1,2,3,4,5,6}:1\n";

const OBJECTS: &str = r#"
{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ml"}}
{"apiVersion": "v1", "kind": "Node",
 "metadata": {"name": "kube1", "labels": {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}},
 "status": {"capacity": {"pods": "9", "nvidia.com/gpu": "8"}}}
{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "notebook-0", "namespace": "ml"},
 "spec": {"nodeName": "kube1",
          "containers": [{"name": "c", "image": "x", "resources": {"limits": {"nvidia.com/gpu": "1"}}}]}}
"#;

struct Site {
    prometheus: Server,
    slurm: Server,
    kubernetes: Server,
    chat: Receiver,
    driver: Folder,
    /// What the manual says, and what stands for it here.
    stand_ins: Vec<(&'static str, String)>,
}

/// From the start of last month until after the test.
fn telemetry(from: i64, now: i64) -> String {
    let workloads = [("vision", "train-7", 0), ("search", "embed-1", 10), ("search", "embed-2", 10)];
    let recent = now / 300 * 300 - 4 * 3_600;
    let mut text = String::new();
    for (gpu, (tenant, pod, activity)) in workloads.into_iter().enumerate() {
        let card = format!(r#"gpu="{gpu}",UUID="GPU-{gpu}",Hostname="kube1",modelName="NVIDIA H100 80GB HBM3""#);
        for (metric, value) in [("GPU_UTIL", activity), ("FB_USED", 8_000)] {
            for at in (from..recent).step_by(300).chain((recent..now + 3_600).step_by(60)) {
                _ = writeln!(text, r#"DCGM_FI_DEV_{metric}{{{card},namespace="{tenant}",pod="{pod}"}} {value} {at}"#);
            }
        }
    }
    text + "# EOF\n"
}

impl Site {
    fn start() -> Self {
        let now = Timestamp::now();
        // The manual closes last month, which is refused until the month's last hours are no longer provisional.
        let settled = now - SignedDuration::from_hours(3);
        let this_month = TimeZone::UTC.to_datetime(settled).date().first_of_month();
        let last_month = this_month.yesterday().unwrap().first_of_month();
        let from = last_month.to_zoned_datetime(TimeZone::UTC).unwrap().timestamp();
        let mut site = Self {
            prometheus: Server::start("prometheus", &telemetry(from.as_second(), now.as_second()), &[]),
            slurm: Server::launch("slurm", 6, |_| Vec::new()),
            kubernetes: Server::launch("kubernetes", 3, |_| Vec::new()),
            chat: Receiver::http(),
            driver: crate::collect::machine(None).0,
            stand_ins: Vec::new(),
        };
        let driver = site.driver.0.path();
        std::fs::rename(driver.join("nvml.so"), driver.join("libnvidia-ml.so.1")).unwrap();
        std::fs::write(driver.join("objects.json"), OBJECTS).unwrap();
        let run = |line: &str| output(&mut site.shell(&site.driver, line));
        run("kubectl create -f objects.json");
        let job = run(
            "sbatch --parsable --gres=gpu:1 --account=speech --wrap 'until [ ! -e objects.json ]; do sleep 1; done'",
        );
        wait_until("accounting has the job", || run("sacct -X -n -o State").contains("RUNNING"));
        let url = format!("http://{}", site.prometheus.address());
        site.stand_ins = vec![
            // The README is for a site with one scheduler.
            (
                "gputhrift init --prometheus http://prometheus:9090  ",
                format!("KUBECONFIG=none gputhrift init --prometheus {url} "),
            ),
            ("http://prometheus:9090", url.clone()),
            ("https://mimir.example.com/prometheus", url),
            ("postgresql://gputhrift@db/gputhrift", "shared.db".to_owned()),
            ("/etc/slurm", "hooks".to_owned()),
            ("4711_2", job.clone()),
            ("4711", job),
            ("2026-05", this_month.strftime("%Y-%m").to_string()),
            ("2026-04", last_month.strftime("%Y-%m").to_string()),
            ("demo --serve", "demo --serve --listen 127.0.0.1:0".to_owned()),
            ("gputhrift serve", "gputhrift serve --listen 127.0.0.1:0".to_owned()),
        ];
        site
    }

    fn shell(&self, folder: &Folder, line: &str) -> Command {
        let program = std::path::Path::new(env!("CARGO_BIN_EXE_gputhrift")).parent().unwrap();
        let mut shell = script();
        shell.args(["run", "bash", "-o", "pipefail", "-c", line]).current_dir(folder.0.path());
        shell.env("PATH", format!("{}:{}", program.display(), std::env::var("PATH").unwrap()));
        shell.env("SLURM_CONF", self.slurm.path("slurm.conf")).env("KUBECONFIG", self.kubernetes.path("kubeconfig"));
        shell.env("KUBECACHEDIR", self.kubernetes.path("cache")).env("LD_LIBRARY_PATH", self.driver.0.path());
        shell.env("HOME", folder.0.path());
        shell.env("FAKE_GPU_PID", std::process::id().to_string()).env("TZ", "UTC");
        shell
    }

    /// A page that does not make its own settings has those of a site that is set up.
    fn folder_for(&self, page: &str) -> Folder {
        let settings = format!(
            "slurm.enabled = true\nkubernetes.enabled = true\nprometheus.url = 'http://{}'\n\
             [[notifier]]\nkind = 'webhook'\nurl = '{}'\n",
            self.prometheus.address(),
            self.chat.url()
        );
        let own = (!page.contains("\ngputhrift init --prometheus")).then_some(("gputhrift.toml", settings.as_str()));
        Folder::with(&FILES.into_iter().chain([("mig.txt", MIG_LISTING)]).chain(own).collect::<Vec<_>>())
    }

    /// What it said, if it failed.
    fn fault(&self, folder: &Folder, shown: &str) -> Option<String> {
        let line = self.stand_ins.iter().fold(shown.to_owned(), |line, (theirs, ours)| line.replace(theirs, ours));
        let goes_on = NEVER_ENDING.iter().any(|words| line.split(" #").next().unwrap().contains(words));
        // Later commands need the whole first sync, however long a busy machine takes for it.
        if let Some((once, _)) = line.split_once(" --every").filter(|_| line.starts_with("gputhrift sync")) {
            self.shell(folder, once).output().unwrap();
        }
        let line = if goes_on { format!("timeout 10 {line}") } else { line };
        let done = self.shell(folder, &line).output().unwrap();
        let said = String::from_utf8_lossy(&done.stderr);
        let is_well = done.status.code() == Some(if goes_on { 124 } else { 0 }) && !said.contains("error");
        (!is_well).then(|| format!("{shown}: {}: {said}", done.status))
    }
}

#[test]
#[ignore = "needs real servers"]
fn every_command_that_is_shown_works() {
    let (site, mut faults, mut tried) = (Site::start(), Vec::new(), 0);
    for (path, page) in pages() {
        let folder = site.folder_for(&page);
        let lines = code_blocks(&page, "sh").collect::<String>().replace("\\\n", " ");
        for line in
            lines.lines().filter(|line| !line.is_empty() && !NOT_RUN.iter().any(|start| line.starts_with(start)))
        {
            faults.extend(site.fault(&folder, line).map(|fault| format!("{path}: {fault}")));
            tried += 1;
        }
    }
    assert!(tried > 60 && faults.is_empty(), "of {tried}:\n{}", faults.join("\n"));
}
