//! Jobs that hold no GPU: those that wait for one, and those that use only the CPUs and memory of a node.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use gputhrift_model::roster::{CpuRun, PendingRun, Resources};
use gputhrift_model::time::{DAY, Millis};

use super::gres::{Gres, Resource};
use super::listings::{Job, Trust, is_pending, owner};

/// Most of a cluster's accounting can be such jobs, and which nodes have GPUs is known only at the end. So this is
/// small, and shares its texts.
pub struct CpuJob {
    pub id: Box<str>,
    pub start: Millis,
    pub end: Option<Millis>,
    /// When its time limit ends it.
    deadline: Option<Millis>,
    cluster: Arc<str>,
    account: Arc<str>,
    user: Arc<str>,
    /// With commas between them.
    nodes: Arc<str>,
    resources: Resources,
    is_snapshot: bool,
    trust: Trust,
}

struct WaitingJob {
    run: PendingRun,
    is_eligible: bool,
    is_snapshot: bool,
    trust: Trust,
}

#[derive(Default)]
pub struct Demand {
    cpu_jobs: Vec<CpuJob>,
    waiting: Vec<WaitingJob>,
    texts: HashSet<Arc<str>>,
}

impl Demand {
    pub fn append(&mut self, other: &mut Self) {
        if self.cpu_jobs.is_empty() {
            // This saves a copy of a large file's jobs.
            std::mem::swap(&mut self.cpu_jobs, &mut other.cpu_jobs);
        }
        self.cpu_jobs.append(&mut other.cpu_jobs);
        self.waiting.append(&mut other.waiting);
    }

    pub fn cpu_job_count(&self) -> usize {
        self.cpu_jobs.len()
    }

    /// Accounting that does not record GPUs shows every job as one of these.
    pub fn accounted_cpu_jobs(&self) -> impl Iterator<Item = &CpuJob> {
        self.cpu_jobs.iter().filter(|job| !job.is_snapshot)
    }

    fn shared(&mut self, text: &str) -> Arc<str> {
        self.texts.get(text).cloned().unwrap_or_else(|| {
            let new: Arc<str> = text.into();
            self.texts.insert(new.clone());
            new
        })
    }

    pub fn add_cpu_job(&mut self, job: Job, start: Millis) {
        let compact = CpuJob {
            start,
            end: job.end,
            deadline: job.time_limit.map(|limit| start + limit + job.suspended),
            cluster: self.shared(&job.cluster),
            account: self.shared(&job.account),
            user: self.shared(&job.user),
            nodes: self.shared(&job.nodes.join(",")),
            resources: job.resources,
            is_snapshot: job.is_snapshot,
            trust: job.trust,
            id: job.id.into(),
        };
        self.cpu_jobs.push(compact);
    }

    /// Takes a job that has not started, and keeps it if it asks for GPUs.
    pub fn add_waiting(&mut self, job: Job) {
        let still_waits = is_pending(&job.state) || job.state.is_empty() && job.end.is_none();
        // The controller's end for a job that waits is only an estimate.
        let end = job.end.filter(|_| !still_waits);
        let Some(start) = job.eligible.or(job.submitted) else { return };
        if job.total.is_empty() || !still_waits && end.is_none() {
            return;
        }
        let tasks = task_count(&job.id);
        // A request for shards or MPS lies on one GPU.
        let devices = |gres: &Gres| if gres.resource == Resource::Gpu { gres.count } else { 1 };
        let (model, mig_profile) = match &job.total[..] {
            [only] => (only.model.clone(), only.mig_profile.clone()),
            _ => Default::default(),
        };
        let for_all_tasks = |amount: Option<u64>| amount.map(|amount| amount.saturating_mul(tasks.into()));
        let run = PendingRun {
            owner: job.owner(),
            reason: job.wait_reason().to_owned(),
            cluster: job.cluster,
            start,
            end,
            gpus: job.total.iter().map(devices).fold(0, u32::saturating_add).saturating_mul(tasks),
            tasks: job.id.contains('[').then_some(tasks),
            model,
            mig_profile,
            resources: Resources {
                millicpus: for_all_tasks(job.resources.millicpus),
                memory_mib: for_all_tasks(job.resources.memory_mib),
            },
            partition: job.partition,
        };
        // Accounting keeps a reason after it has ceased to apply.
        let is_held = job.is_snapshot && is_hold(&run.reason);
        let is_eligible = !job.is_ineligible && !is_held && end.is_none_or(|end| end > start);
        self.waiting.push(WaitingJob { run, is_eligible, is_snapshot: job.is_snapshot, trust: job.trust });
    }

    /// Drops the saved records that may be a user's text, if there is accounting to take their place.
    pub fn verify(&mut self, gpu_jobs: &[Job]) {
        if gpu_jobs.iter().any(|job| !job.is_snapshot) || self.accounted_cpu_jobs().next().is_some() {
            self.cpu_jobs.retain(|job| job.trust != Trust::AfterTypedText);
            self.waiting.retain(|job| job.trust != Trust::AfterTypedText);
        }
    }

    /// One record for each job that has not started since it was listed.
    pub fn pending(&mut self, gpu_jobs: &[Job], cluster: &str) -> Vec<PendingRun> {
        let mut waiting = std::mem::take(&mut self.waiting);
        for job in waiting.iter_mut().filter(|job| job.run.cluster.is_empty()) {
            cluster.clone_into(&mut job.run.cluster);
        }
        // The tasks of an array that still wait are one record, whose list of tasks gets shorter.
        fn identity(job: &WaitingJob) -> (&str, &str) {
            let id = &job.run.owner.workload;
            (&job.run.cluster, id.split('[').next().filter(|_| job.run.end.is_none()).unwrap_or(id))
        }
        let rank = |job: &WaitingJob| (job.run.end.is_none(), !job.is_snapshot, Reverse(job.trust), job.run.gpus);
        waiting.sort_by(|a, b| (identity(a), rank(a), &a.run).cmp(&(identity(b), rank(b), &b.run)));
        waiting.dedup_by(|other, kept| identity(other) == identity(kept));

        // When each job last started, or its array was canceled.
        let mut overtaken: HashMap<String, Millis> =
            waiting.iter().map(|job| (identity(job).1.to_owned(), Millis::MIN)).collect();
        let started = gpu_jobs.iter().map(|job| (job.id.as_str(), job.start));
        let canceled = waiting.iter().filter_map(|job| Some((job.run.owner.workload.split_once('[')?.0, job.run.end)));
        for (id, at) in started.chain(canceled) {
            if let Some((known, at)) = overtaken.get_mut(id).zip(at) {
                *known = at.max(*known);
            }
        }
        waiting.retain(|job| job.is_eligible && overtaken[identity(job).1] < job.run.start);
        waiting.into_iter().map(|job| job.run).collect()
    }

    /// One record for each run on a node with GPUs. `as_of` is the latest time that the listings show.
    pub fn cpu_runs(
        &mut self,
        gpu_jobs: &[Job],
        gpu_nodes: &HashSet<&str>,
        cluster: &str,
        as_of: Option<Millis>,
    ) -> Vec<CpuRun> {
        let mut jobs = std::mem::take(&mut self.cpu_jobs);
        jobs.retain(|job| job.nodes.split(',').any(|node| gpu_nodes.contains(node)));
        let listed = gpu_jobs.iter().filter(|job| job.is_snapshot);
        let with_gpus: HashSet<_> = listed.map(|job| (job.id.as_str(), job.start)).collect();
        jobs.retain(|job| !with_gpus.contains(&(&*job.id, Some(job.start))));
        let name: Arc<str> = cluster.into();
        for job in jobs.iter_mut().filter(|job| job.cluster.is_empty()) {
            job.cluster = name.clone();
        }
        fn identity(job: &CpuJob) -> (&str, &str, Millis) {
            (&job.cluster, &job.id, job.start)
        }
        let rank = |job: &CpuJob| Reverse((job.end, job.is_snapshot));
        jobs.sort_by(|a, b| (identity(a), rank(a)).cmp(&(identity(b), rank(b))));
        jobs.dedup_by(|other, kept| identity(other) == identity(kept));
        let run = |job: CpuJob| {
            // Accounting can lose a job's end.
            let overdue = job.deadline.filter(|&deadline| !job.is_snapshot && as_of > Some(deadline + DAY));
            CpuRun {
                cluster: job.cluster.to_string(),
                owner: owner(&job.id, &job.account, &job.user),
                start: job.start,
                end: job.end.or(overdue),
                nodes: job.nodes.split(',').map(str::to_owned).collect(),
                resources: job.resources,
                ..CpuRun::default()
            }
        };
        jobs.into_iter().map(run).collect()
    }
}

/// Whether the job could not start even on an empty cluster, such as with `JobHeldUser` or `Dependency`.
fn is_hold(reason: &str) -> bool {
    let reason = reason.to_lowercase();
    ["jobheld", "jobhold", "dependency", "begintime"].iter().any(|start| reason.starts_with(start))
        || ["requeued held", "requeued_held", "held state", "held_state"].iter().any(|words| reason.contains(words))
}

/// The number of tasks in an id such as `7_[1,4-10:2%3]`. If Slurm truncated the list, only its visible part counts.
fn task_count(id: &str) -> u32 {
    let Some((_, tasks)) = id.split_once('[') else { return 1 };
    let tasks = tasks.split(['%', ']']).next().unwrap_or_default();
    // Accounting's JSON can give a bit for each task.
    if let Some(mask) = tasks.strip_prefix("0x") {
        return mask.chars().filter_map(|digit| digit.to_digit(16)).map(u32::count_ones).sum::<u32>().max(1);
    }
    let count = |range: &str| {
        let (range, step) = range.split_once(':').unwrap_or((range, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let span = last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?;
        Some(span.checked_div(step.parse().ok()?)?.saturating_add(1))
    };
    tasks.split(',').filter_map(count).fold(0, u32::saturating_add).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_array_counts_each_task_that_waits() {
        let ids = ["7", "7_3", "7_[5-9]", "7_[1,4-10:2%3]", "7_[0x3E1]", "7_[1,3,5...]", "7_[9-1:0]"];
        assert_eq!(ids.map(task_count), [1, 1, 5, 5, 6, 2, 1]);
    }
}
