//! Prometheus rules with the ledger's own thresholds, for dcgm-exporter's labels as they are.

use std::collections::BTreeMap;

use gputhrift_model::settings::Thresholds;
use gputhrift_model::signal::FULL;
use gputhrift_model::time::SECOND;
use serde_json::json;

use super::scaling::IN_FLIGHT;
use crate::yaml;

const ACTIVITY: &str = "gputhrift:activity:ratio";
/// A MIG instance has its card's UUID.
const DEVICE: &str = "UUID, GPU_I_ID";
const KEPT: &str = "UUID, GPU_I_ID, gpu, Hostname, hostname, modelName, namespace, pod, exported_namespace, exported_pod, hpc_job";

/// The highest of several signals, as a ratio. Each is a metric and its full scale; one in percent describes the whole card.
fn highest(by: &str, signals: &[(&str, u32)]) -> String {
    let term = |&(metric, full): &(&str, u32)| {
        let whole = if full == 100 { "{GPU_I_ID=\"\"}" } else { "" };
        // The comparison drops DCGM's sentinels.
        format!(
            "label_replace(max_over_time(DCGM_FI_{metric}{whole}[2m]) / {full} <= 1.01, \"signal\", \"{metric}\", \"\", \"\")"
        )
    };
    format!("max by ({by}) ({})", signals.iter().map(term).collect::<Vec<_>>().join(" or "))
}

pub fn rules(limits: &Thresholds, power_limits: &BTreeMap<&str, f64>) -> String {
    let ratio = |parts: i32| f64::from(parts) / f64::from(FULL);
    let (power, floor) = ("DCGM_FI_DEV_POWER_USAGE{GPU_I_ID=\"\"", limits.working_power_floor_w);
    let by_model = power_limits.iter().map(|(model, watts)| {
        format!(
            " or {power}, modelName={}}} >= {}",
            json!(model),
            (watts * ratio(limits.working_power)).max(floor)
        )
    });
    let at_working_power = format!(
        "({power}}} >= {floor} >= on ({DEVICE}) group_left max by ({DEVICE}) (DCGM_FI_DEV_POWER_MGMT_LIMIT) * {}{})",
        ratio(limits.working_power),
        by_model.collect::<String>()
    );
    // Where Prometheus does not honour labels, `pod` names the exporter.
    let held = format!(
        "({ACTIVITY}{{exported_pod!=\"\"}} or {ACTIVITY}{{hpc_job!=\"\"}} or {ACTIVITY}{{pod!=\"\", pod!~\".*dcgm-exporter.*\"}})"
    );
    let unless = |signals: &[(&str, u32)], least: i32| {
        format!("unless on ({DEVICE}) {} >= {}", highest(DEVICE, signals), ratio(least))
    };
    let (tensor, codec) = ([("PROF_PIPE_TENSOR_ACTIVE", 1)], [("DEV_ENC_UTIL", 100), ("DEV_DEC_UTIL", 100)]);
    let traffic = format!(
        "({} or {})",
        highest(DEVICE, &[("PROF_DRAM_ACTIVE", 1)]),
        highest(DEVICE, &[("DEV_MEM_COPY_UTIL", 100)])
    );
    let idle = [
        format!("{held} < {}", ratio(limits.still_activity)),
        unless(&tensor, limits.idle_tensor),
        unless(&codec, limits.still_activity),
    ];
    let stuck = [
        format!(
            "{held} >= {} and on ({DEVICE}) {traffic} < {}",
            ratio(limits.stuck_activity),
            ratio(limits.stuck_memory_traffic)
        ),
        unless(&tensor, limits.stuck_tensor),
        unless(&codec, limits.stuck_codec),
    ];
    let who = "{{ or $labels.hpc_job $labels.exported_pod $labels.pod }}";
    let alert = |name: &str, terms: [String; 3], after: i64, what: &str| {
        json!({
            "alert": name,
            "expr": format!("{}\nunless on ({DEVICE}) {at_working_power}", terms.join("\n")),
            "for": format!("{}s", after / SECOND),
            "labels": { "severity": "warning" },
            "annotations": { "summary": format!("{who} holds GPU {{{{ $labels.gpu }}}} of {{{{ or $labels.Hostname $labels.hostname }}}}, which {what}.") },
        })
    };
    let of_pod = |expression: &str| format!("sum by (namespace, pod) ({expression})");
    let mean = |metric: &str| of_pod(&format!("avg_over_time({metric}[1m])"));
    let busy =
        of_pod("rate(nv_inference_request_duration_us[1m]) - rate(nv_inference_queue_duration_us[1m])");
    let in_flight = format!(
        "{} + {}\nor {busy} / 1e6 + {}",
        mean("vllm:num_requests_running"),
        mean("vllm:num_requests_waiting"),
        mean("nv_inference_pending_request_count")
    );
    let gpus = json!([
        { "record": ACTIVITY, "expr": highest(KEPT, &[("PROF_GR_ENGINE_ACTIVE", 1), ("DEV_GPU_UTIL", 100)]) },
        alert("GpuIdle", idle, limits.dormant_after, "does nothing"),
        alert("GpuStuck", stuck, limits.stuck_after, "is busy and moves no data"),
    ]);
    let groups = json!([
        { "name": "gputhrift", "interval": "1m", "rules": gpus },
        { "name": "gputhrift-serving", "interval": "15s", "rules": [{ "record": IN_FLIGHT, "expr": in_flight }] },
    ]);
    yaml::file("An alert is about one GPU. Its job may be working on others.", [json!({ "groups": groups })])
}
