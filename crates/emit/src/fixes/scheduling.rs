//! Where and when work runs: on another card, on spot, or at night.

use gputhrift_model::finding::Finding;
use gputhrift_model::remedy::Remedy;
use gputhrift_model::settings::Settings;
use serde_json::json;

use super::{lines, named, yaml};
use crate::names::{identifier, is_plain};

/// The time that a deferred run is given beyond its longest.
const SPARE_HOURS: u32 = 2;

pub fn placements(findings: &[Finding], _: &Settings) -> Option<String> {
    let placement = |finding: &Finding| {
        let Remedy::Move { model, nodes, partitions } = &finding.remedy else { return None };
        let plain = |names: &[String]| {
            names.iter().filter(|name| is_plain(name)).cloned().collect::<Vec<_>>().join(",")
        };
        let sbatch = [("partition", plain(partitions)), ("nodelist", plain(nodes))]
            .into_iter()
            .find(|(_, names)| !names.is_empty());
        Some(json!({
            "workload": finding.subject,
            "nodeSelector": { "nvidia.com/gpu.product": model.replace(' ', "-") },
            "sbatch": sbatch.map(|(option, names)| format!("--{option}={names}")),
        }))
    };
    yaml("These are parts to copy, not objects to apply.", findings.iter().filter_map(placement))
}

fn slurm_account(tenant: &str) -> String {
    if is_plain(tenant) { tenant.to_owned() } else { identifier(tenant) }
}

fn on_spot(findings: &[Finding]) -> impl Iterator<Item = &Finding> {
    findings.iter().filter(|finding| finding.remedy == Remedy::Spot)
}

pub fn spot_class(findings: &[Finding], _: &Settings) -> Option<String> {
    let class = json!({ "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": { "name": "gputhrift-spot" }, "value": -5, "preemptionPolicy": "Never" });
    let note = "Give each pod `priorityClassName: gputhrift-spot`, and a grace period in which it can write a checkpoint.";
    yaml(note, on_spot(findings).take(1).map(|_| class.clone()))
}

pub fn spot_qos(findings: &[Finding], settings: &Settings) -> Option<String> {
    let head = format!(
        "#!/bin/sh\n# slurm.conf also needs PreemptType=preempt/qos and PreemptMode=REQUEUE.\nset -eu\n\
         sacctmgr -i add qos spot PreemptMode=requeue GraceTime=120 UsageFactor={:.2}\nsacctmgr -i modify qos normal set Preempt+=spot\n\n\
         # Submit with: sbatch --qos=spot --requeue\n",
        1.0 - settings.spot.discount.unwrap_or(0.0)
    );
    let accounts: std::collections::BTreeSet<&String> =
        on_spot(findings).map(|finding| &finding.tenant).collect();
    let allow =
        |account: &String| format!("sacctmgr -i modify account {} set QOS+=spot", slurm_account(account));
    lines(&head, accounts.into_iter().map(allow))
}

fn deferred(findings: &[Finding]) -> impl Iterator<Item = (&Finding, u8, u32, u32)> {
    findings.iter().filter_map(|finding| {
        if let Remedy::Defer { begin, hours, gpus } = finding.remedy {
            Some((finding, begin, hours, gpus))
        } else {
            None
        }
    })
}

pub fn cron_jobs(findings: &[Finding], settings: &Settings) -> Option<String> {
    let job = |(finding, begin, hours, gpus): (&Finding, u8, u32, u32)| {
        let pod = json!({ "restartPolicy": "Never", "containers": [{ "name": "main", "image": "your-image", "resources": { "limits": { "nvidia.com/gpu": gpus.to_string() } } }] });
        json!({
            "apiVersion": "batch/v1",
            "kind": "CronJob",
            "metadata": { "name": identifier(finding.subject.rsplit('/').next().unwrap_or_default()), "namespace": identifier(&finding.tenant) },
            "spec": {
                "schedule": format!("0 {begin} * * *"),
                "timeZone": settings.timezone.iana_name().unwrap_or("UTC"),
                "suspend": true,
                "concurrencyPolicy": "Forbid",
                "jobTemplate": { "spec": { "activeDeadlineSeconds": (hours + SPARE_HOURS) * 3_600, "template": { "spec": pod } } },
            },
        })
    };
    yaml("", deferred(findings).map(job))
}

pub fn reservations(findings: &[Finding], settings: &Settings) -> Option<String> {
    let reservation = |(finding, begin, hours, _): (&Finding, u8, u32, u32)| {
        let (name, length) =
            (format!("off-peak-{}", identifier(&finding.subject)), (hours + SPARE_HOURS).min(23));
        let account = slurm_account(&finding.tenant);
        format!(
            "\n# {}\nscontrol create reservation ReservationName={name} StartTime={begin:02}:00 Duration={length}:00:00 Flags=DAILY,FLEX Accounts={account} NodeCnt=\"$nodes\"\n\
             # sbatch --reservation={name} --begin={begin:02}:00 --time={hours}:00:00 --deadline=now+{}hours job.sh",
            named(finding),
            24 + hours + SPARE_HOURS
        )
    };
    let zone = settings.timezone.iana_name().unwrap_or("UTC");
    lines(
        &format!(
            "#!/bin/sh\n# Usage: sh slurm.sh [NODES]\nset -eu\nexport TZ={}\nnodes=${{1:-1}}\n",
            shlex::try_quote(zone).ok()?
        ),
        deferred(findings).map(reservation),
    )
}
