//! Slurm's records, in one form for every source.

use foldhash::HashMap;
use gputhrift_io::blocks::Skipped;
use gputhrift_io::{Origin, SourceError};
use gputhrift_model::hostlist;
use gputhrift_model::keep::Keep;
use gputhrift_model::roster::{Condition, Reservation, Resources};
use gputhrift_model::telemetry::{Owner, WorkloadKind};
use gputhrift_model::time::{Interval, Millis};
use gputhrift_model::warning::Code;

use super::demand::Demand;
use super::gres;
use super::nodes::NodeRecord;
use super::sacctmgr::Event;
use crate::collector::{MOST_GPUS, RosterCollector};

const UNVERIFIED: &str = "in this format, a job's name or comment can imitate a record; JSON does not have this risk";
/// A short hostlist can name this many nodes, and each takes memory.
const MOST_NODE_RECORDS: usize = 1_000_000;
const TOO_MANY_NODES: &str = "the listing has more than a million records of nodes, or more than 2 million GPUs";

/// One record of one job, in whichever form it came. Text that the form lacks is empty.
#[derive(Clone, Debug, Default)]
pub struct Job {
    /// As `scancel` takes it: `7`, `7_2` or `7+1`.
    pub id: String,
    pub raw_id: String,
    pub name: String,
    pub user: String,
    pub account: String,
    pub cluster: String,
    pub partition: String,
    pub qos: String,
    pub reservation: String,
    pub state: String,
    pub exit_code: Option<u32>,
    pub submitted: Option<Millis>,
    pub eligible: Option<Millis>,
    /// The record has a place for the time at which the job became eligible, and gives none.
    pub is_ineligible: bool,
    /// Why it waits.
    pub reason: String,
    pub time_limit: Option<Millis>,
    pub start: Option<Millis>,
    pub end: Option<Millis>,
    pub suspended: Millis,
    /// The time of its last suspension or resumption.
    pub changed_at: Option<Millis>,
    pub keep: Option<Keep>,
    /// The latest time that the record shows to have come.
    pub as_of: Option<Millis>,
    pub nodes: Vec<String>,
    /// What it holds, or what it asks for if it has not started. The same goes for `resources`.
    pub total: Vec<gres::Gres>,
    pub resources: Resources,
    /// What it has on each node, which Slurm tells only while it runs.
    pub by_node: Vec<(String, Vec<gres::Gres>)>,
    pub is_snapshot: bool,
    pub trust: Trust,
}

/// How sure it is that Slurm wrote a record, and not a user. The least sure comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    /// A saved record of the controller, which may be part of the comment or path before it.
    AfterTypedText,
    SavedText,
    /// From JSON, or from text whose delimiter no user could know.
    #[default]
    Exact,
}

/// All that has been read of one cluster.
#[derive(Default)]
pub struct Listings {
    pub jobs: Vec<Job>,
    pub demand: Demand,
    pub nodes: Vec<NodeRecord>,
    pub events: Vec<Event>,
    /// The time for which all events were asked for. A saved listing does not say.
    pub events_cover: Option<Interval>,
    pub reservations: Vec<Reservation>,
    pub as_of: Option<Millis>,
    pub records: u64,
    pub hosts: hostlist::Budget,
    pub notes: Vec<String>,
}

impl Job {
    pub fn owner(&self) -> Owner {
        owner(&self.id, &self.account, &self.user)
    }

    pub fn wait_reason(&self) -> &str {
        if self.reason == "None" { "" } else { &self.reason }
    }

    pub fn latest_time(&self) -> Option<Millis> {
        self.as_of.max(self.end).max(self.start)
    }

    pub fn condition(&self) -> Condition {
        let is_one_of = |states: &[&str]| states.contains(&self.state.as_str());
        let is_suspended = is_one_of(&["SUSPENDED", "S", "STOPPED", "ST"]);
        Condition {
            keep: self.keep.clone(),
            is_suspended,
            resumed: self.changed_at.filter(|_| !is_suspended && self.end.is_none()),
            is_ending: is_one_of(&["COMPLETING", "CG", "STAGE_OUT"]),
            obstacle: None,
        }
    }
}

impl Listings {
    pub fn add_job(&mut self, job: Job) {
        self.records += 1;
        let has_run = !job.nodes.is_empty() && !is_pending(&job.state);
        let Some(start) = job.start.filter(|_| has_run) else {
            return self.demand.add_waiting(job);
        };
        if job.trust != Trust::AfterTypedText {
            self.as_of = self.as_of.max(job.latest_time());
        }
        if job.trust != Trust::Exact && self.notes.is_empty() {
            self.notes.push(UNVERIFIED.to_owned());
        }
        if job.total.iter().chain(job.by_node.iter().flat_map(|(_, gres)| gres)).any(|gres| gres.count > 0) {
            self.jobs.push(job);
        } else {
            self.demand.add_cpu_job(job, start);
        }
    }

    pub fn add_node(&mut self, node: NodeRecord) {
        self.records += 1;
        if self.nodes.len() <= MOST_NODE_RECORDS {
            self.nodes.push(node);
        }
    }

    fn has_too_many_nodes(&self) -> bool {
        // sinfo repeats a node for each of its partitions.
        let gpus: HashMap<&str, u64> = self.nodes.iter().map(|node| (node.name.as_str(), node.gpus())).collect();
        self.nodes.len() > MOST_NODE_RECORDS || gpus.into_values().sum::<u64>() > MOST_GPUS
    }

    pub fn add_reservation(&mut self, cluster: &str, name: &str, times: Option<(Millis, Millis)>, nodes: Vec<String>) {
        self.records += 1;
        if let Some((start, end)) = times {
            let time = Interval::new(start, end);
            self.reservations.push(Reservation { cluster: cluster.to_owned(), name: name.to_owned(), time, nodes });
        }
    }

    /// Adds what one file or command gave to the cluster's listings.
    pub fn add_to_collector(
        mut self,
        place: &str,
        format: &'static str,
        skipped: &Skipped,
        collector: &RosterCollector,
    ) -> Result<(), SourceError> {
        if self.hosts.is_spent() {
            return Err(SourceError::input(place, hostlist::Budget::REFUSAL));
        }
        if self.has_too_many_nodes() {
            return Err(SourceError::input(place, TOO_MANY_NODES));
        }
        match (&skipped.first, skipped.message(place)) {
            (Some((line, cause)), _) if self.records == 0 => {
                return Err(SourceError::at_line(place, *line, format!("{cause}; no record could be read")));
            }
            (_, Some(message)) => collector.warn(Code::BadRow, message),
            _ => {}
        }
        collector.add_origin(Origin { name: place.to_owned(), format, samples: self.records, notes: self.notes });
        collector.with_pending(WorkloadKind::SlurmJob, |all: &mut Self| {
            all.jobs.append(&mut self.jobs);
            all.demand.append(&mut self.demand);
            all.events.append(&mut self.events);
            all.events_cover = all.events_cover.or(self.events_cover);
            all.nodes.append(&mut self.nodes);
            all.reservations.append(&mut self.reservations);
            all.as_of = all.as_of.max(self.as_of);
        });
        Ok(())
    }
}

pub fn owner(id: &str, account: &str, user: &str) -> Owner {
    Owner {
        tenant: account.to_owned(),
        workload: id.to_owned(),
        user: user.to_owned(),
        kind: WorkloadKind::SlurmJob,
        ..Owner::default()
    }
}

pub fn is_pending(state: &str) -> bool {
    state.starts_with("PENDING") || state == "PD"
}

/// Whether a state, long or short, is one in which the job still holds its GPUs.
pub fn is_active(state: &str) -> bool {
    [
        "RUNNING",
        "R",
        "SUSPENDED",
        "S",
        "COMPLETING",
        "CG",
        "CONFIGURING",
        "CF",
        "STOPPED",
        "ST",
        "SIGNALING",
        "STAGE_OUT",
    ]
    .contains(&state)
}

/// Whether the end that the controller gives for a job in this state is only its time limit.
pub fn holds_until_limit(state: &str) -> bool {
    is_active(state) && state != "COMPLETING"
}

/// How long a job was suspended, from the controller's time of its last suspension or resumption and its run
/// time before that. For one that is suspended now, they give no figure.
pub fn suspension(state: &str, start: Option<Millis>, changed_at: Option<Millis>, ran_before: Millis) -> Millis {
    start
        .zip(changed_at)
        .filter(|_| state != "SUSPENDED")
        .map_or(0, |(start, changed_at)| (changed_at - start - ran_before).max(0))
}

/// The code that a shell would give for a job's return code and the signal that ended it. `None` for a success.
pub fn exit_code(returned: Option<u8>, signal: Option<u8>) -> Option<u32> {
    let signal = signal.filter(|signal| (1..=64).contains(signal)).map(|signal| 128 + u32::from(signal));
    returned.filter(|&code| code > 0).map(u32::from).or(signal)
}

/// From Slurm's `code:signal`.
pub fn exit_code_in(text: &str) -> Option<u32> {
    let (code, signal) = text.split_once(':')?;
    exit_code(code.parse().ok(), signal.parse().ok())
}
