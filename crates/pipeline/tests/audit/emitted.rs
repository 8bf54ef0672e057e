//! The configuration that a plan is written as. `services` hands it to Kubernetes and Slurm.

use std::collections::BTreeMap;
use std::process::Command;

use gputhrift_model::plan::Platform;
use gputhrift_report::plan::PlanReport;
use serde_json::{Value, json};

use crate::planning::{HEADER, on, plan_for, plan_on_fleet};
use crate::scenario::*;

pub const HOSTILE: &str = "no: $(touch x) `id` '#{a}";

/// A plan that uses every mode of its platform.
pub fn mixed(platform: Platform) -> PlanReport {
    let rows = format!(
        "train,vision,training,1,2,70,1,1
rank,search,serving,20,1,6,0.09,1
notebook,vision,interactive,12,1,10,0.5,0.1
{HOSTILE},{HOSTILE},training,4,1,30,0.3,1"
    );
    plan_on_fleet(&rows, "node,model,gpus\nh[1-6],H100-SXM-80GB,2", Some(platform)).unwrap()
}

pub fn files(report: &PlanReport) -> BTreeMap<&'static str, String> {
    gputhrift_emit::emit(&report.brief, &report.plan, &[]).unwrap().into_iter().collect()
}

pub fn documents(text: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(text).unwrap()
}

#[test]
fn a_users_name_stays_text() {
    for platform in Platform::ALL {
        for (name, text) in files(&mixed(platform)) {
            if name.ends_with(".yaml") {
                for mut document in documents(&text) {
                    let notes = document["metadata"]["annotations"].take();
                    let tenant = notes["gputhrift/tenant"].as_str();
                    assert!(tenant.is_none_or(|tenant| ["vision", "search", HOSTILE].contains(&tenant)));
                    assert!(!document.to_string().contains("$(touch"), "{name}");
                }
            } else {
                assert!(name == "RUNBOOK.md" || !text.contains("$(touch"), "{name}");
            }
        }
    }
    let report = plan_on_fleet("a,t,batch,1,1,1,0.1,1", "node,model,gpus\nn;reboot,L4,1", None).unwrap();
    assert_says(
        &gputhrift_emit::emit(&report.brief, &report.plan, &[]).unwrap_err(),
        &["`n;reboot` cannot be written"],
    );
}

#[test]
fn the_plugin_is_given_equal_parts_under_mps_and_turns_within_one_tenants_instances() {
    let configs = |report: &PlanReport| {
        documents(&files(report)["kubernetes/device-plugin-config.yaml"])[0]["data"].take()
    };
    let sharing = |config: &Value| documents(config.as_str().unwrap())[0]["sharing"].take();
    let report = mixed(Platform::Kubernetes);
    assert_eq!(
        sharing(&configs(&report)["mps-10"])["mps"]["resources"],
        json!([{ "name": "nvidia.com/gpu", "replicas": 10 }])
    );
    assert_says(&files(&report)["kubernetes/workloads.yaml"], &["memory-limit-mib: \"8151\""]);

    let report = plan_for(&format!("{HEADER}a,t,interactive,7,1,2,0.1,0.1"), "", &on("h100")).unwrap();
    assert_eq!(
        sharing(&configs(&report)["h100-mig-1-sliced"])["timeSlicing"]["resources"],
        json!([{ "name": "nvidia.com/mig-1g.10gb", "replicas": 4 }])
    );
}

#[test]
fn machines_get_vgpu_profiles() {
    let files = files(&mixed(Platform::Vm));
    let pools = documents(&files["vgpu/vgpu-device-manager.yaml"])[0]["vgpu-configs"].to_string();
    assert_says(&pools, &[r#"{"H100XM-16C":5}"#, "H100XM-3-40C"]);
    assert_says(&files["vgpu/machines.txt"], &["pass-through:2 1"]);
}

#[test]
fn the_script_divides_a_node_as_planned_and_puts_it_back() {
    let report = plan_on_fleet(
        "a,t,training,2,1,30,0.3,1",
        "node,model,gpus,layout\nn,H100-SXM-80GB,1,7x1g.10gb",
        None,
    );
    let script = files(&report.unwrap()).remove("nvidia-smi.sh").unwrap();
    let changes = |pool: &str| {
        let stand_in = r#"smi() { case $* in *query-gpu*) echo Enabled ;; *-lgi) ;; *) echo "$*" ;; esac; }"#;
        let text = format!("{stand_in}\n{}", script.replace("nvidia-smi ", "smi "));
        String::from_utf8(Command::new("sh").args(["-c", &text, "sh", pool]).output().unwrap().stdout)
            .unwrap()
    };
    let cleared = "mig -i 0 -dci\nmig -i 0 -dgi\n-i 0 -mig 1\nmig -i 0 -cgi";
    assert_eq!(changes("h100-mig-1"), format!("{cleared} 3g.40gb:0,3g.40gb:4 -C\n"));
    assert_eq!(changes("h100-before-1"), format!("{cleared} {} -C\n", ["1g.10gb"; 7].join(",")));
}

#[test]
fn only_its_tenant_may_ask_slurm_for_a_shared_card() {
    let files = files(&mixed(Platform::Slurm));
    let partitions: Vec<&str> =
        files["slurm/slurm.conf.lines"].lines().filter(|line| line.starts_with("Partition")).collect();
    let limits: Vec<&str> = partitions.iter().map(|line| line.rsplit(' ').next().unwrap()).collect();
    assert_eq!(limits, ["QOS=no-mps", "AllowAccounts=search", "AllowAccounts=vision"]);
    let mut shared = files["slurm/requests.txt"].lines().filter(|line| line.contains("gres=mps"));
    assert!(shared.next().is_some_and(|line| line.contains("--partition=search-shared")));
}
