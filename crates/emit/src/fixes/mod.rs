//! The files that carry out a report's findings.

mod alerts;
mod nodes;
mod notes;
mod scaling;
mod scheduling;

use std::collections::BTreeMap;

use gputhrift_model::finding::Finding;
use gputhrift_model::settings::Settings;
use gputhrift_model::words::printable;

use crate::Files;

pub const INDEX: &str = "FIXES.md";

/// `None` when no finding calls for it.
type Writer = fn(&[Finding], &Settings) -> Option<String>;

const ALERTS: (&str, &str) = (
    "prometheus/gputhrift.rules.yml",
    "Idle and stuck alerts, and the metric that the autoscalers read. Add it to rule_files.",
);
const WRITERS: [(&str, &str, Writer); 14] = [
    (
        "autoscaling/hpa.yaml",
        "Autoscalers. They need the rules, and prometheus-adapter.",
        scaling::autoscalers,
    ),
    (
        "autoscaling/keda.yaml",
        "For pre-scaling and scaling to zero. They need the rules, and KEDA.",
        scaling::scaled_objects,
    ),
    ("checkpoint/intervals.md", "What each job should set, and any quota for writes.", notes::checkpoints),
    ("quantization/notes.md", "A note to send to each tenant.", notes::quantization),
    (
        "quantization/throughput.csv",
        "A sheet for them to fill in, which --site then reads.",
        notes::precision_sheet,
    ),
    (
        "rightsizing/placement.yaml",
        "Each workload's node selector, partition or nodes.",
        scheduling::placements,
    ),
    ("spot/priority-class.yaml", "A class that any other pod preempts.", scheduling::spot_class),
    ("spot/qos.sh", "The same for Slurm.", scheduling::spot_qos),
    (
        "off-peak/cronjobs.yaml",
        "Suspended CronJobs with the schedule; put each job's own pod in.",
        scheduling::cron_jobs,
    ),
    ("off-peak/slurm.sh", "A nightly reservation, and how to submit into it.", scheduling::reservations),
    ("overhead/pre-pull.yaml", "Keeps images on the nodes; put yours in.", nodes::pre_pull),
    (
        "power-cap/gpu-power-cap@.service",
        "A systemd unit whose instance is the cap in watts.",
        nodes::cap_unit,
    ),
    (
        "power-cap/cap-node.sh",
        "Run it on a node, beside the unit, to give that node its cap.",
        nodes::cap_script,
    ),
    ("tiering/cold-paths.txt", "The cold datasets of owners who opted in, one to a line.", notes::cold_paths),
];

pub const ALL_FILES: [&str; WRITERS.len()] = {
    let (mut names, mut position) = ([""; WRITERS.len()], 0);
    while position < names.len() {
        names[position] = WRITERS[position].0;
        position += 1;
    }
    names
};

pub fn purpose(file: &str) -> &'static str {
    WRITERS.iter().find(|(name, ..)| *name == file).map_or(ALERTS.1, |(_, purpose, _)| purpose)
}

/// `power_limits` are in watts, by the model's name in telemetry.
pub fn files(findings: &[Finding], settings: &Settings, power_limits: &BTreeMap<&str, f64>) -> Files {
    [(ALERTS.0, alerts::rules(&settings.thresholds, power_limits))]
        .into_iter()
        .chain(of_findings(findings, settings))
        .collect()
}

pub fn of_findings(findings: &[Finding], settings: &Settings) -> Files {
    WRITERS.into_iter().filter_map(|(name, _, write)| Some((name, write(findings, settings)?))).collect()
}

fn yaml(note: &str, documents: impl Iterator<Item = serde_json::Value>) -> Option<String> {
    let documents: Vec<_> = documents.collect();
    (!documents.is_empty()).then(|| crate::yaml::file(note, documents))
}

fn lines(head: &str, lines: impl Iterator<Item = String>) -> Option<String> {
    let body: String = lines.map(|line| line + "\n").collect();
    (!body.is_empty()).then(|| head.to_owned() + &body)
}

/// For a comment of one line.
fn named(finding: &Finding) -> String {
    printable(&finding.subject)
}
