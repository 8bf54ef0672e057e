//! Checks saved text against the other listings of its cluster, because a user's text can imitate a record.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_model::time::{END_OF_TIME, Interval, Millis};
use gputhrift_model::warning::Code;
use gputhrift_model::words::some_of;

use super::listings::{Job, Listings, Trust};
use crate::collector::RosterCollector;

const REMEDY: &str = "Text in a job's name or comment can imitate a record. Use --slurm, or save the output of \
    `sacct --json` and `squeue --json`.";

impl Job {
    fn time(&self) -> Interval {
        let start = self.start.unwrap_or(0);
        Interval::new(start, self.end.unwrap_or(END_OF_TIME).max(start + 1))
    }

    fn gpus(&self) -> u64 {
        let by_node = self.by_node.iter().flat_map(|(_, gres)| gres).map(|gres| u64::from(gres.count)).sum();
        self.total.iter().map(|gres| u64::from(gres.count)).sum::<u64>().max(by_node)
    }

    fn has_owner_of(&self, other: &Self) -> bool {
        let agree = |a: &str, b: &str| a.is_empty() || b.is_empty() || a.eq_ignore_ascii_case(b);
        agree(&self.user, &other.user) && agree(&self.account, &other.account)
    }

    fn has_cluster_of(&self, other: &Self) -> bool {
        self.cluster.is_empty() || other.cluster.is_empty() || self.cluster == other.cluster
    }
}

impl Listings {
    pub(super) fn verify(&mut self, collector: &RosterCollector) {
        self.demand.verify(&self.jobs);
        if self.jobs.iter().all(|job| job.trust == Trust::Exact) {
            return;
        }
        let mut left_out = self.check_against_accounting();
        let disputed = self.check_owners(&mut left_out);
        if !left_out.is_empty() {
            let ids = some_of(&left_out);
            let message =
                format!("Skipped saved records that Slurm's other listings do not confirm: job {ids}. {REMEDY}");
            collector.warn(Code::BadRow, message);
        }
        if !disputed.is_empty() {
            let ids = some_of(&disputed);
            let message =
                format!("Saved records name different owners for job {ids}, so no tenant is billed for it. {REMEDY}");
            collector.warn(Code::Ambiguous, message);
        }
        self.as_of = self.jobs.iter().map(Job::latest_time).fold(self.as_of, Option::max);
    }

    /// Drops the controller's saved records that accounting contradicts or lacks. Returns their ids.
    fn check_against_accounting(&mut self) -> BTreeSet<String> {
        let is_in_doubt = |job: &Job| job.is_snapshot && job.trust != Trust::Exact;
        let (doubted, kept): (Vec<Job>, Vec<Job>) = std::mem::take(&mut self.jobs).into_iter().partition(is_in_doubt);
        let mut accounted: BTreeMap<&str, Vec<&Job>> = BTreeMap::new();
        for job in kept.iter().filter(|job| !job.is_snapshot) {
            accounted.entry(&job.id).or_default().push(job);
        }
        let without_gpus: BTreeSet<&str> = self.demand.accounted_cpu_jobs().map(|job| &*job.id).collect();
        // Whatever window sacct was asked for, it lists each job that started before the last of its jobs did and
        // ended after the first of them.
        let times = accounted.values().flatten().map(|job| job.time());
        let last_start: Option<Millis> = times.clone().map(|time| time.start).max();
        let first_end: Option<Millis> = times.map(|time| time.end).min();

        let mut confirmed = Vec::new();
        let mut left_out = BTreeSet::new();
        for mut job in doubted {
            let rows = accounted.get(job.id.as_str()).map_or(&[][..], Vec::as_slice);
            let same_run = rows.iter().find(|row| row.start == job.start);
            // A resized job has a row for each size.
            let agrees = |row: &&Job| {
                row.has_owner_of(&job)
                    && job.nodes.iter().all(|node| row.nodes.contains(node))
                    && row.gpus() >= job.gpus()
            };
            let is_covered = job.start <= last_start && Some(job.time().end) >= first_end;
            let is_false = match same_run {
                Some(_) => !rows.iter().any(agrees),
                None if rows.iter().any(|row| row.start < job.start && job.start < row.latest_time()) => true,
                None => is_covered && job.trust == Trust::AfterTypedText && !without_gpus.contains(job.id.as_str()),
            };
            if is_false {
                left_out.insert(job.id);
            } else {
                job.end = same_run.and_then(|row| row.end).or(job.end);
                confirmed.push(job);
            }
        }
        self.jobs = kept;
        self.jobs.append(&mut confirmed);
        left_out
    }

    /// One id has one owner at a time. The more trusted record stands, and between equals nobody is billed.
    /// Returns the ids of those.
    fn check_owners(&mut self, left_out: &mut BTreeSet<String>) -> BTreeSet<String> {
        let mut disputed = BTreeSet::new();
        let mut all = std::mem::take(&mut self.jobs);
        all.sort_by(|a, b| a.id.cmp(&b.id));
        for records in all.chunk_by_mut(|a, b| a.id == b.id) {
            let has_one_owner =
                records.iter().all(|job| (&job.user, &job.account) == (&records[0].user, &records[0].account));
            if has_one_owner {
                self.jobs.extend(records.iter_mut().map(std::mem::take));
                continue;
            }
            let records = &*records;
            for job in records {
                let contradicts = |other: &&Job| {
                    // A record that was saved while its job ran says nothing about a later use of its id.
                    let is_same_time = other.start == job.start
                        || other.is_snapshot && job.is_snapshot && other.time().intersect(job.time()).is_some();
                    is_same_time && other.has_cluster_of(job) && !other.has_owner_of(job)
                };
                let rivals = if job.trust == Trust::Exact { &[] } else { records };
                match rivals.iter().filter(contradicts).map(|other| other.trust).max() {
                    Some(trust) if trust > job.trust => _ = left_out.insert(job.id.clone()),
                    Some(trust) if trust == job.trust => {
                        disputed.insert(job.id.clone());
                        self.jobs.push(Job { user: String::new(), account: String::new(), ..job.clone() });
                    }
                    _ => self.jobs.push(job.clone()),
                }
            }
        }
        disputed
    }
}
