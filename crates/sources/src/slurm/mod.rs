//! Slurm's jobs, nodes and reservations: saved or live, as text or JSON.

mod columns;
pub mod commands;
mod gres;
pub mod hostlist;
mod json;
pub mod live;
mod records;
mod roster;
mod scontrol;
mod times;

use gputhrift_model::keep::Keep;
use gputhrift_model::roster::Condition;
use gputhrift_model::time::{Interval, Millis};
use gputhrift_model::warning::Code;

use crate::collector::{Collector, Origin, locked};
use crate::error::SourceError;
use crate::files::blocks::Skipped;
use crate::files::{Input, text};
use crate::progress::Progress;

/// One record of one job, in whichever form it came. Text that the form lacks is empty.
#[derive(Clone, Debug, Default)]
struct Job {
    /// As `scancel` takes it: `7`, `7_2` or `7+1`.
    id: String,
    raw_id: String,
    name: String,
    user: String,
    account: String,
    cluster: String,
    partition: String,
    qos: String,
    reservation: String,
    state: String,
    submitted: Option<Millis>,
    start: Option<Millis>,
    end: Option<Millis>,
    suspended: Millis,
    /// Of its last suspension or resumption.
    changed_at: Option<Millis>,
    keep: Option<Keep>,
    /// The latest time that the record shows to have come.
    as_of: Option<Millis>,
    nodes: Vec<String>,
    total: Vec<gres::Gres>,
    /// What it has on each node, which Slurm tells only while it runs.
    by_node: Vec<(String, Vec<gres::Gres>)>,
    is_snapshot: bool,
}

#[derive(Clone, Debug, Default)]
struct Node {
    name: String,
    gres: Vec<gres::Gres>,
    state: String,
}

/// All that has been read of one cluster.
#[derive(Default)]
pub struct Listings {
    jobs: Vec<Job>,
    /// The id, start and end of each job without GPUs. Accounting may hide GPUs that the controller shows.
    others: Vec<(String, Millis, Option<Millis>)>,
    nodes: Vec<Node>,
    reservations: Vec<(String, Interval, Vec<String>)>,
    as_of: Option<Millis>,
    records: u64,
    hosts: hostlist::Budget,
    notes: Vec<String>,
}

impl Job {
    fn condition(&self) -> Condition {
        let is_one_of = |states: &[&str]| states.contains(&self.state.as_str());
        let is_suspended = is_one_of(&["SUSPENDED", "S", "STOPPED", "ST"]);
        Condition {
            keep: self.keep.clone(),
            is_suspended,
            resumed: self.changed_at.filter(|_| !is_suspended && self.end.is_none()),
            is_ending: is_one_of(&["COMPLETING", "CG", "STAGE_OUT"]),
        }
    }
}

impl Listings {
    fn add_job(&mut self, job: Job) {
        self.records += 1;
        let has_run = !job.nodes.is_empty() && !job.state.starts_with("PENDING") && job.state != "PD";
        let Some(start) = job.start.filter(|_| has_run) else { return };
        self.as_of = self.as_of.max(job.as_of).max(job.end).max(job.start);
        if job.total.iter().chain(job.by_node.iter().flat_map(|(_, gres)| gres)).any(|gres| gres.count > 0) {
            self.jobs.push(job);
        } else {
            self.others.push((job.id, start, job.end));
        }
    }

    fn add_node(&mut self, node: Node) {
        self.records += 1;
        self.nodes.push(node);
    }

    fn add_reservation(&mut self, name: &str, times: Option<(Millis, Millis)>, nodes: Vec<String>) {
        self.records += 1;
        self.reservations
            .extend(times.map(|(start, end)| (name.to_owned(), Interval::new(start, end), nodes)));
    }

    /// Adds what one file or command gave to the cluster's listings.
    fn hand_over(
        mut self,
        place: &str,
        format: &'static str,
        skipped: &Skipped,
        collector: &Collector,
    ) -> Result<(), SourceError> {
        if self.hosts.is_spent() {
            return Err(SourceError::input(place, hostlist::Budget::REFUSAL));
        }
        match (&skipped.first, skipped.message(place)) {
            (Some((line, cause)), _) if self.records == 0 => {
                return Err(SourceError::at_line(place, *line, format!("{cause}; no record could be read")));
            }
            (_, Some(message)) => collector.warn(Code::BadRow, message),
            _ => {}
        }
        collector.add_origin(Origin {
            name: place.to_owned(),
            format,
            samples: self.records,
            notes: self.notes,
        });
        let mut all = locked(&collector.slurm);
        all.jobs.append(&mut self.jobs);
        all.others.append(&mut self.others);
        all.nodes.append(&mut self.nodes);
        all.reservations.append(&mut self.reservations);
        all.as_of = all.as_of.max(self.as_of);
        Ok(())
    }
}

/// Whether a state, long or short, is one in which the job still holds its GPUs.
fn is_active(state: &str) -> bool {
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

pub fn is_text(head: &[u8]) -> bool {
    let head = text::decode(&head[..head.len().min(16 << 10)]);
    scontrol::is_listing(&head) || columns::Header::find(&head).is_some()
}

pub fn read_text(input: &Input, collector: &Collector, progress: &dyn Progress) -> Result<(), SourceError> {
    let mut lines = input.lines(progress)?.peekable();
    let mut head = Vec::new();
    while head.len() < 20 && lines.peek().is_some() {
        head.extend(lines.next().transpose()?);
    }
    let joined = head.join("\n");
    let lines = (1..).zip(head.into_iter().map(Ok).chain(lines));
    let (mut listings, mut skipped) = (Listings::default(), Skipped::default());
    let zone = &collector.options.zone;
    let format = match columns::Header::find(&joined) {
        Some(header) if !scontrol::is_listing(&joined) => {
            records::read(&input.name, &header, lines, collector, &mut listings, &mut skipped)?
        }
        _ => scontrol::read(lines, zone, &mut listings, &mut skipped)?,
    };
    listings.hand_over(&input.name, format, &skipped, collector)
}

pub use json::read as read_json;

/// How long a job was suspended, from the controller's time of its last suspension or resumption and its run
/// time before that. For one that is suspended now, they give no figure.
fn suspension(state: &str, start: Option<Millis>, changed_at: Option<Millis>, ran_before: Millis) -> Millis {
    start
        .zip(changed_at)
        .filter(|_| state != "SUSPENDED")
        .map_or(0, |(start, changed_at)| (changed_at - start - ran_before).max(0))
}
