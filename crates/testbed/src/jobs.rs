//! Slurm jobs with their GPUs' telemetry, in a few words.

use std::fmt::Write;

use gputhrift_model::time::{self, MINUTE};

use crate::samples::{self, MEMORY, POWER, SM, START, UTIL};

/// Accounting and telemetry that agree. Each job has nodes of its own, and was submitted 30 minutes before it began.
pub struct Jobs {
    pub sacct: String,
    pub telemetry: String,
    nodes: usize,
}

impl Default for Jobs {
    fn default() -> Self {
        let header = "JobID|User|Account|JobName|State|ExitCode|Submit|Start|End|NodeList|AllocTRES|Timelimit\n";
        Self { sacct: header.to_owned(), telemetry: String::new(), nodes: 0 }
    }
}

impl Jobs {
    /// `job` is `id user account name state first-minute last-minute`. Each node is a list of utilization scripts as
    /// in [`samples::gpu`], one for each GPU. A GPU whose script is all zeros has no SM activity and little memory.
    pub fn with(mut self, job: &str, nodes: &[&[&str]]) -> Self {
        let [id, user, account, name, state, first, last] = job.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{job}")
        };
        let [first, last] = [first, last].map(|minute| minute.parse::<i64>().unwrap());
        let at = |minute: i64| time::timestamp(START + minute * MINUTE).strftime("%Y-%m-%dT%H:%M:%S").to_string();
        let mut names = Vec::new();
        for scripts in nodes {
            self.nodes += 1;
            let node = format!("n{}", self.nodes);
            for (index, script) in (0..).zip(*scripts) {
                let is_still = script.split(' ').all(|part| part.starts_with("0*"));
                let steady = |value: &str| format!("-*{first} {value}*{}", last - first);
                let [sm, memory] = if is_still { ["0", "500"] } else { ["0.6", "40960"] }.map(steady);
                let (util, power, free) = (format!("-*{first} {script}"), steady("70"), steady("40960"));
                let mut metrics = vec![(UTIL, util.as_str()), (SM, &sm), (MEMORY, &memory), (POWER, &power)];
                if !is_still {
                    metrics.push(("DEV_FB_FREE", &free));
                }
                let labels = format!("Hostname={node} UUID=GPU-{node}-{index} hpc_job={id}");
                self.telemetry += &samples::gpu(index, &labels, &metrics);
            }
            names.push(node);
        }
        let end = if state == "RUNNING" { "Unknown".to_owned() } else { at(last) };
        let times = format!("{}|{}|{end}", at(first - 30), at(first));
        let gpus: usize = nodes.iter().map(|node| node.len()).sum();
        let (code, nodes) = (u8::from(state == "FAILED"), names.join(","));
        let held = format!("{nodes}|gres/gpu={gpus},mem=64G|1-00:00:00");
        writeln!(self.sacct, "{id}|{user}|{account}|{name}|{state}|{code}:0|{times}|{held}").unwrap();
        self
    }

    /// Job 7 of `user` has run for three hours on one of its eight GPUs. Job 8 is another user's, under the same
    /// account. Jobs 9 and 10 are the first user's under another account, and share a name.
    pub fn of(user: &str) -> Self {
        let mut eight = ["0*180"; 8];
        eight[0] = "90*180";
        Self::default()
            .with(&format!("7 {user} vision train RUNNING 0 180"), &[&eight])
            .with("8 zebra-user vision zebra-job COMPLETED 0 120", &[&["80*120"]])
            .with(&format!("9 {user} language sweep FAILED 0 60"), &[&["70*60"]])
            .with(&format!("10 {user} language sweep COMPLETED 60 180"), &[&["70*120"]])
    }

    pub fn files(&self) -> [(&'static str, &str); 2] {
        [("dcgm.txt", &self.telemetry), ("sacct.txt", &self.sacct)]
    }
}
