//! The files that `report --emit` writes. `services` applies them to real Slurm and Kubernetes.

pub mod autoscalers;
mod scripts;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Output};

use gputhrift_levers::Remedy;
use gputhrift_levers::fix::{Schedulers, Selection};
use gputhrift_levers::power_cap::PowerCap;
use gputhrift_levers::rightsizing::ModelMove;
use gputhrift_levers::{Finding, Lever};
use gputhrift_model::finding::Estimate;
use gputhrift_model::time::{self, MINUTE};
use gputhrift_pipeline::Audit;
use gputhrift_pipeline::Settings;
use gputhrift_pipeline::fixes;
use gputhrift_scenario::kubernetes::{list, node, with};
use gputhrift_scenario::site::{OWNED, found, with_site};
use gputhrift_scenario::slurm::sacct;
use gputhrift_scenario::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::emitted::documents;

pub const ANY_SAVING: &str = "fixes.min_monthly_saving = 0\n";

pub fn files(audit: &Audit) -> BTreeMap<&'static str, String> {
    fixes::files(audit, &by_tenant(audit)).into_iter().collect()
}

pub fn folder_of<'a>(files: impl IntoIterator<Item = (&'a str, String)>) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    folder
}

/// A finding for each remedy, each of which saves 1,000 a month.
fn findings_with(remedies: Vec<Remedy>) -> Vec<Finding> {
    let idle = Scenario::default().held(0, "t", &[(UTIL, "0*120")]).report().findings.remove(0);
    let monthly_saving = Estimate::new(1_000.0, 1_000.0, 1_000.0);
    remedies.into_iter().map(|remedy| Finding { remedy, monthly_saving, ..Finding::clone(&idle) }).collect()
}

pub fn folder_for(remedies: Vec<Remedy>, settings: &str) -> TempDir {
    let settings = Settings::parse(settings).unwrap().lever_config();
    let files = Selection::new(&findings_with(remedies), &settings).files(&settings);
    folder_of(files.into_iter().map(|file| (file.path, file.text)))
}

/// `line` is a script and its arguments. Programs in the folder's `bin` stand in for the real ones.
pub fn shell(folder: &Path, line: &str) -> Command {
    let mut command = Command::new("sh");
    let path = format!("{}:{}", folder.join("bin").display(), std::env::var("PATH").unwrap());
    command.args(line.split(' ')).current_dir(folder).env("PATH", path);
    command.env("XDG_STATE_HOME", folder.join("state")).env("DESTDIR", folder.join("root"));
    command
}

/// All that it printed.
#[track_caller]
pub fn ends_with(code: i32, command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let text = String::from_utf8([stdout, stderr].concat()).unwrap();
    assert_eq!(status.code(), Some(code), "{command:?}: {text}");
    text
}

/// A pod on `n1` with one GPU. `owner` is an API version, a kind and a name.
fn pod(namespace: &str, name: &str, owner: &str) -> Value {
    let pod = gputhrift_scenario::kubernetes::pod(namespace, json!({ "nvidia.com/gpu": "1" }));
    owned_by(with(pod, "metadata name", name.into()), owner)
}

fn object(namespace: &str, reference: &str) -> Value {
    let words: Vec<&str> = reference.split(' ').collect();
    json!({ "apiVersion": words[0], "kind": words[1], "metadata": { "name": words[2], "namespace": namespace } })
}

fn owned_by(child: Value, owner: &str) -> Value {
    let words: Vec<&str> = owner.split(' ').collect();
    let reference = json!({ "apiVersion": words[0], "kind": words[1], "name": words[2], "controller": true });
    with(child, "metadata ownerReferences", json!([reference]))
}

/// `vision` runs two daytime jobs that can wait, on two models. `speech` runs four that start slowly and can be
/// preempted, on the only rented node.
pub fn batch_site(is_slurm: bool, settings: &str) -> Audit {
    let holder = |tenant: &str, id: u32| match is_slurm {
        true => format!("hpc_job={id}"),
        false => format!("namespace={tenant} pod={id}"),
    };
    let mut telemetry = Scenario::default();
    for (id, card) in [(1, ""), (2, "modelName=NVIDIA-A100-SXM4-80GB Hostname=n2")] {
        let work = [(UTIL, "-*600 90*240"), (POWER, "-*600 300*240")];
        let rest = [(UTIL, "0*600 -*240 0*1320"), (POWER, "60*600 -*240 60*1320")];
        telemetry = telemetry.gpu(id, &format!("{} {card}", holder("vision", id)), &work).gpu(id, card, &rest);
    }
    for (id, wait) in [(11, 5), (12, 25), (13, 25), (14, 25)] {
        let script = format!("-*10 0*{wait} 90*{}", 720 - wait);
        telemetry = telemetry.gpu(id, &format!("{} Hostname=n3", holder("speech", id)), &[(UTIL, &script)]);
    }
    let records = if is_slurm {
        let mut jobs = vec!["1 vision 600 840 n1 gres/gpu=1".to_owned(), "2 vision 600 840 n2 gres/gpu=1".to_owned()];
        jobs.extend((11..15).map(|id| format!("{id} speech 10 730 n3 gres/gpu=1")));
        sacct(&jobs.iter().map(String::as_str).collect::<Vec<_>>())
    } else {
        let at = |minute: i64| time::timestamp(START + minute * MINUTE).to_string();
        let ended = json!([{ "state": { "terminated": { "finishedAt": at(840) } } }]);
        let status = json!({ "phase": "Succeeded", "startTime": at(600), "containerStatuses": ended });
        let job = owned_by(object("vision", "batch/v1 Job daily-1"), "batch/v1 CronJob daily");
        let node = node(json!({ "cloud.google.com/gke-nodepool": "gpus" }), json!({ "nvidia.com/gpu": 4 }));
        let first = with(pod("vision", "1", "batch/v1 Job daily-1"), "status", status);
        list(&[first, job, with(node, "metadata name", "n3".into())])
    };
    let prices = OWNED.replace("[{", "[{ node = 'n3', rate = 1 }, {");
    let settings = format!(
        "{prices}{settings}spot = {{ discount = 0.5, preemptions_per_day = 1 }}
workload = [
  {{ tenant = 'vision', class = 'batch', preemptible = false }},
  {{ preemptible = true, checkpoint_minutes = 20 }},
]"
    );
    let tariff = "from,price_per_kwh\n08:00,0.3\n20:00,0.1\n";
    with_site(&[&telemetry.0, &records], &[tariff], request(&settings)).unwrap()
}

#[test]
fn a_site_gets_the_files_and_the_advice_of_its_own_scheduler_only() {
    let cases = [
        (true, ["off-peak/slurm.sh", "overhead/enroot-import.sh", "spot/qos.sh"], ["Kubernetes", "toleration"]),
        (false, ["off-peak/kubernetes.sh", "overhead/pre-pull.yaml", "spot/placement.yaml"], ["Slurm", "QOS"]),
    ];
    for (is_slurm, wanted, foreign_words) in cases {
        let audit = batch_site(is_slurm, ANY_SAVING);
        let is_of_a_scheduler =
            |name: &&str| ["off-peak/", "overhead/", "spot/"].iter().any(|lever| name.starts_with(lever));
        assert_eq!(files(&audit).into_keys().filter(is_of_a_scheduler).collect::<Vec<_>>(), wanted);
        for finding in by_tenant(&audit).findings {
            assert!(foreign_words.iter().all(|word| !finding.text().fix.contains(word)), "{}", finding.text().fix);
        }
    }
}

#[test]
fn a_table_names_no_scheduler_unless_the_settings_do() {
    let rows = (0..480).map(|minute| format!("{},n1,0,H100,vision,sweep,90\n", (START + minute * MINUTE) / 1_000));
    let table = "timestamp,node,gpu,model,tenant,workload,gpu_util\n".to_owned() + &rows.collect::<String>();
    let emitted = |stated: &str| {
        let spot = "spot = { discount = 0.5, preemptions_per_day = 1 }\nworkload = [{ checkpoint_minutes = 20 }]";
        files(&with_site(&[&table], &[], flat_price(&format!("{stated}\n{spot}"))).unwrap())
    };
    let of_spot = |stated| Vec::from_iter(emitted(stated).into_keys().filter(|name| name.starts_with("spot/")));
    assert_eq!((of_spot(""), of_spot("fixes.schedulers = ['slurm']")), (vec![], vec!["spot/qos.sh"]));
    assert_says(&emitted("")["FIXES.md"], &["Left out", "does not show which scheduler"]);
}

#[test]
fn a_small_saving_is_left_out_and_the_index_says_why() {
    let audit = batch_site(true, "fixes.min_monthly_saving = 10\n");
    let saving = found(&by_tenant(&audit), Lever::OffPeak)[0].monthly_saving.expected.unwrap();
    let files = files(&audit);
    assert!(!files.contains_key("off-peak/slurm.sh") && files.contains_key("spot/qos.sh"));
    assert_says(
        &files["FIXES.md"],
        &["Left out", &format!("save {saving:.2} USD a month, which is less than 10.00 USD")],
    );
}

#[test]
fn the_slurm_account_is_written_and_not_the_tenant_that_a_rule_gives() {
    let files =
        files(&batch_site(true, &format!("{ANY_SAVING}tenant = [{{ name = 'research', account = 'speech' }}]\n")));
    assert_says(&files["spot/qos.sh"], &["accounts='speech'"]);
}

#[test]
fn one_file_never_mixes_clusters() {
    let cap = |cluster: &str| {
        Remedy::PowerCap(Box::new(PowerCap {
            cluster: cluster.to_owned(),
            watts: 500,
            default_watts: 700,
            nodes: vec!["n1".to_owned()],
            hours: None,
        }))
    };
    let left_out = |clusters: [&str; 2]| {
        Selection::new(&findings_with(clusters.map(cap).into()), &Settings::default().lever_config()).left_out.len()
    };
    assert_eq!([left_out(["east", "east"]), left_out(["east", "west"])], [0, 2]);
}

#[test]
fn a_move_never_asks_slurm_for_every_node() {
    let mut schedulers = Schedulers::default();
    schedulers.accounts.insert("t".to_owned());
    let nodes = vec!["n1".to_owned(), "n2".to_owned()];
    let folder = folder_for(
        vec![Remedy::Rightsizing(Box::new(ModelMove {
            model: "L4".to_owned(),
            vendor: Default::default(),
            nodes,
            partitions: vec![],
            schedulers,
        }))],
        "",
    );
    let text = std::fs::read_to_string(folder.path().join("rightsizing/placement.yaml")).unwrap();
    assert_eq!(documents(&text), [json!({ "workload": "t/job", "model": "L4", "nodes": ["n1", "n2"] })]);
}

#[test]
fn writing_a_folder_again_clears_the_files_of_an_earlier_version() {
    let folder = folder_of([("FIXES.md", "# Fixes\n".to_owned()), ("off-peak/cronjobs.yaml", String::new())]);
    let audit = batch_site(false, "");
    fixes::emit(folder.path(), &audit, &by_tenant(&audit)).unwrap();
    assert!(!folder.path().join("off-peak/cronjobs.yaml").exists());
}
