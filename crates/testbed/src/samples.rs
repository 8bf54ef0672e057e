//! Writes telemetry, accounting and requests in a few words.

use std::fmt::Write;

use gputhrift_model::time::{self, MINUTE, Millis, SECOND};

/// 2026-04-01T00:00:00Z.
pub const START: Millis = 1_775_001_600_000;

pub const UTIL: &str = "DEV_GPU_UTIL";
pub const ENGINE: &str = "PROF_GR_ENGINE_ACTIVE";
pub const TENSOR: &str = "PROF_PIPE_TENSOR_ACTIVE";
pub const DRAM: &str = "PROF_DRAM_ACTIVE";
pub const SM: &str = "PROF_SM_ACTIVE";
pub const CLOCK: &str = "DEV_SM_CLOCK";
pub const MEMORY: &str = "DEV_FB_USED";
pub const POWER: &str = "DEV_POWER_USAGE";

/// OpenMetrics for one H100 on node `n1`, with a sample a minute from [`START`].
///
/// `labels` is like `namespace=a pod=p`. A script such as `90*60 -*5 0/9*2` is sixty samples of 90, five
/// missing ones, then 0 9 0 9.
pub fn gpu(index: u32, labels: &str, metrics: &[(&str, &str)]) -> String {
    series(
        "DCGM_FI_",
        &format!("gpu={index} UUID=GPU-{index} Hostname=n1 modelName=NVIDIA-H100-80GB-HBM3 {labels}"),
        metrics,
    )
}

/// The same for a whole MI300X, as device-metrics-exporter gives it.
pub fn amd_gpu(index: u32, labels: &str, metrics: &[(&str, &str)]) -> String {
    let usual = format!(
        "gpu_id={index} serial_number=69224700{index} hostname=n1 card_series=AMD-Instinct-MI300X \
         gpu_partition_id=0 gpu_compute_partition_type=spx"
    );
    series("amd_gpu_", &format!("{usual} {labels}"), metrics)
}

/// The series of any exporter. Of two labels with one name, the later counts. A `~` in a value stands for a space.
pub fn series(prefix: &str, labels: &str, metrics: &[(&str, &str)]) -> String {
    let mut text = String::new();
    let labels: std::collections::BTreeMap<_, _> = labels.split(' ').filter_map(|pair| pair.split_once('=')).collect();
    let labels: Vec<String> =
        labels.iter().map(|(key, value)| format!("{key}=\"{}\"", value.replace('~', " "))).collect();
    for (metric, script) in metrics {
        let values = script.split(' ').flat_map(|part| {
            let (cycle, times) = part.split_once('*').unwrap_or((part, "1"));
            cycle.split('/').collect::<Vec<_>>().repeat(times.parse().unwrap())
        });
        for (minute, value) in (0..).zip(values).filter(|&(_, value)| value != "-") {
            writeln!(text, "{prefix}{metric}{{{}}} {value} {}", labels.join(","), START + minute * MINUTE).unwrap();
        }
    }
    text
}

/// Each job is `id account first-minute last-minute nodes TRES`, and perhaps its QOS and suspended time.
pub fn sacct(jobs: &[&str]) -> String {
    let row = |job: &&str| {
        let words: Vec<&str> = job.split(' ').chain(["", ""]).collect();
        format!(
            "{}|u|{}|COMPLETED|{}|{}|{}|cpu=1,{}|{}|{}\n",
            words[0],
            words[1],
            slurm_time(words[2]),
            slurm_time(words[3]),
            words[4],
            words[5],
            words[6],
            words[7]
        )
    };
    "JobID|User|Account|State|Start|End|NodeList|AllocTRES|QOS|Suspended\n".to_owned()
        + &jobs.iter().map(row).collect::<String>()
}

pub fn node(name: &str, gres: &str) -> String {
    format!("NodeName={name} Arch=x86_64\n   Gres={gres}\n   State=IDLE\n\n")
}

/// A request to `web` in each of these minutes, which takes 20 seconds.
pub fn every_minute(minutes: impl Iterator<Item = i64>) -> String {
    "timestamp,workload,service_seconds\n".to_owned()
        + &minutes.map(|minute| format!("{},web,20\n", (START + minute * MINUTE) / SECOND)).collect::<String>()
}

/// vLLM's series for each of four pods, which has 8 requests for an hour and then 1.
pub fn vllm_series() -> String {
    let line = |(pod, minute): (i64, i64)| {
        format!(
            "vllm:num_requests_running{{namespace=\"t\",pod=\"web-{pod}\"}} {} {}\n",
            if minute < 60 { 8 } else { 1 },
            START + minute * MINUTE
        )
    };
    (0..4).flat_map(|pod| (0..2880).map(move |minute| (pod, minute))).map(line).collect()
}

/// Slurm's accounting of runs with 8 H100s on each node, and a time limit of two days. Each run is
/// `user job-name state first-minute last-minute nodes`.
pub fn runs<S: AsRef<str>>(runs: impl IntoIterator<Item = S>) -> String {
    let mut text = "JobID|User|Account|JobName|State|Start|End|NodeList|AllocTRES|Timelimit\n".to_owned();
    for (id, run) in (1..).zip(runs) {
        let [user, name, state, first, last, nodes] = run.as_ref().split(' ').collect::<Vec<_>>()[..] else {
            panic!("{}", run.as_ref())
        };
        let (start, end, gpus) = (slurm_time(first), slurm_time(last), 8 * nodes.split(',').count());
        writeln!(text, "{id}|{user}|t|{name}|{state}|{start}|{end}|{nodes}|gres/gpu:h100={gpus}|2-00:00:00").unwrap();
    }
    text
}

fn slurm_time(minute: &str) -> String {
    time::timestamp(START + minute.parse::<i64>().unwrap() * MINUTE).strftime("%Y-%m-%dT%H:%M:%S").to_string()
}

/// Slurm's accounting with submit times, on H100s. Each job is `user submitted start end nodes gpus`, in minutes, and
/// perhaps its partition, the reason for its wait, and its time limit. Its account is its user's name.
pub fn queue<S: AsRef<str>>(jobs: impl IntoIterator<Item = S>) -> String {
    let mut text =
        "JobID|User|Account|State|Submit|Start|End|TimelimitRaw|NodeList|AllocTRES|Partition|Reason\n".to_owned();
    for (id, job) in (1..).zip(jobs) {
        let words: Vec<&str> = job.as_ref().split(' ').chain(["", "", ""]).collect();
        let [user, _, first, last, nodes, gpus, partition, reason, limit, ..] = words[..] else { panic!("{words:?}") };
        let times = [1, 2, 3].map(|position| slurm_time(words[position])).join("|");
        let limit = limit.parse().unwrap_or(last.parse::<i64>().unwrap() - first.parse::<i64>().unwrap());
        let held = format!("{nodes}|gres/gpu:h100={gpus}");
        writeln!(text, "{id}|{user}|{user}|COMPLETED|{times}|{limit}|{held}|{partition}|{reason}").unwrap();
    }
    text
}
