//! Finds the nodes on which more runs fail than chance explains.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use gputhrift_model::roster::Outcome;
use gputhrift_model::time::{self, Interval, MINUTE, Millis};

use super::attempts::{Attempt, AttemptId, Job};
use super::incidents::incidents;
use crate::LeverContext;

/// The chance of naming any node in a fleet whose nodes are all alike.
const FALSE_ALARM: f64 = 0.05;
/// Nodes are assumed to fail at least this often in an hour. Meta's two research clusters had 2.3 and 6.5 failures in
/// 1,000 node-days (arXiv 2410.21680).
const USUAL_NODE_FAILURES: f64 = 6.5 / 24_000.0;
/// A node that became unavailable this close to a run's end caused it.
const OUTAGE_MARGIN: Millis = 15 * MINUTE;
/// If more nodes than this took part in the same failures, naming them does not help.
const MOST_SUSPECTS: usize = 4;
/// A job's own rate of failure counts fully once it has run much more often than this.
const PRIOR_RUNS: f64 = 2.0;

/// A cluster and a node.
type NodeName<'a> = (&'a str, &'a str);

pub struct SuspectNode {
    pub cluster: String,
    /// There are several if they took part in the same failures, so that the records cannot tell them apart.
    pub names: Vec<String>,
    /// `NodeFailure` if the scheduler blamed the node, and `Failed` if unrelated jobs failed on it.
    pub outcome: Outcome,
    pub failures: BTreeSet<AttemptId>,
    /// How many of those failures, or of their jobs, the rest of the fleet would lead one to expect.
    pub expected: f64,
    /// All attempts that ended on it, in the order of their ends.
    pub attempts: Vec<AttemptId>,
}

struct Records<'a> {
    context: &'a LeverContext<'a>,
    jobs: &'a [Job],
    by_node: BTreeMap<NodeName<'a>, Vec<AttemptId>>,
    /// The nodes that may have caused each failure which no suspect explains yet.
    unexplained: BTreeMap<AttemptId, BTreeSet<NodeName<'a>>>,
    explained: BTreeSet<AttemptId>,
    node_counts: BTreeMap<AttemptId, usize>,
}

/// The sums over the attempts that are not explained yet.
#[derive(Default)]
struct Totals {
    /// By job, its failures and its attempts.
    by_job: Vec<(f64, f64)>,
    failed: f64,
    attempts: f64,
    node_failures: f64,
    node_hours: f64,
}

pub fn find(context: &LeverContext, jobs: &[Job]) -> Vec<SuspectNode> {
    let mut records = Records::new(context, jobs);
    let mut suspects = Vec::new();
    for outcome in [Outcome::NodeFailure, Outcome::Failed] {
        // The other nodes of a distributed job share its failures, so each failure counts against one suspect only.
        while let Some(suspect) = records.worst(outcome) {
            for id in &suspect.failures {
                records.unexplained.remove(id);
                records.explained.insert(*id);
            }
            suspects.push(suspect);
        }
    }
    suspects
}

impl<'a> Records<'a> {
    fn new(context: &'a LeverContext<'a>, jobs: &'a [Job]) -> Self {
        let (by_node, unexplained, explained, node_counts) = Default::default();
        let mut records = Self { context, jobs, by_node, unexplained, explained, node_counts };
        let mut by_node: HashMap<NodeName, Vec<AttemptId>> = HashMap::default();
        for (job, attempts) in jobs.iter().map(|job| &job.attempts).enumerate() {
            for (position, attempt) in attempts.iter().enumerate() {
                if matches!(attempt.outcome, Outcome::Running | Outcome::Unknown) {
                    continue;
                }
                let (id, nodes) = ((job, position), attempt.nodes(context));
                for &node in &nodes {
                    by_node.entry(node).or_default().push(id);
                }
                records.node_counts.insert(id, nodes.len());
                if matches!(attempt.outcome, Outcome::Failed | Outcome::NodeFailure) {
                    records.unexplained.insert(id, records.possible_causes(attempt, nodes));
                }
            }
        }
        Self { by_node: by_node.into_iter().collect(), ..records }
    }

    fn attempt(&self, (job, attempt): AttemptId) -> &'a Attempt {
        &self.jobs[job].attempts[attempt]
    }

    fn possible_causes(&self, attempt: &Attempt, nodes: BTreeSet<NodeName<'a>>) -> BTreeSet<NodeName<'a>> {
        let end = Interval::new(attempt.time.end - OUTAGE_MARGIN, attempt.time.end + OUTAGE_MARGIN);
        let went_down = |&(cluster, node): &NodeName| {
            let mut states = self.context.view.ledger.nodes.of(cluster, node);
            states.any(|state| !state.node.unavailable.is_empty() && end.contains(state.time.start))
        };
        let down: BTreeSet<NodeName> = nodes.iter().copied().filter(went_down).collect();
        if down.is_empty() { nodes } else { down }
    }

    fn node_hours(&self, id: AttemptId) -> f64 {
        time::hours(self.attempt(id).time.length()) * self.node_counts[&id] as f64
    }

    fn totals(&self) -> Totals {
        let mut totals = Totals { by_job: vec![(0.0, 0.0); self.jobs.len()], ..Totals::default() };
        for &id in self.node_counts.keys().filter(|id| !self.explained.contains(id)) {
            let outcome = self.attempt(id).outcome;
            let (failed, attempts) = &mut totals.by_job[id.0];
            *failed += f64::from(outcome == Outcome::Failed);
            *attempts += 1.0;
            totals.failed += f64::from(outcome == Outcome::Failed);
            totals.attempts += 1.0;
            totals.node_failures += f64::from(outcome == Outcome::NodeFailure);
            totals.node_hours += self.node_hours(id);
        }
        totals
    }

    /// The node whose failures are the least likely to be chance.
    fn worst(&self, outcome: Outcome) -> Option<SuspectNode> {
        let totals = self.totals();
        let mut candidates = Vec::new();
        let fewest = self.context.config.levers.failures.min_repeats;
        for (&node, attempts) in &self.by_node {
            if attempts.iter().filter(|&&id| self.attempt(id).outcome == outcome).count() < fewest {
                continue;
            }
            let attempts: Vec<AttemptId> = attempts.iter().copied().filter(|id| !self.explained.contains(id)).collect();
            let is_blamed = |id: &AttemptId| {
                self.attempt(*id).outcome == outcome
                    && self.unexplained.get(id).is_some_and(|nodes| nodes.contains(&node))
            };
            let failures: BTreeSet<AttemptId> = attempts.iter().copied().filter(is_blamed).collect();
            let events = incidents(failures.iter().map(|&id| self.attempt(id))).len();
            let test = match outcome {
                _ if events < fewest => continue,
                Outcome::NodeFailure => Some((events, self.usual_node_failures(&attempts, &failures, &totals))),
                _ => self.failed_jobs(&attempts, &failures, &totals),
            };
            if let Some((seen, expected)) = test.filter(|&(seen, _)| seen >= fewest) {
                candidates.push((poisson_tail(seen, expected), node, failures, expected, attempts));
            }
        }
        candidates.retain(|&(chance, ..)| chance * (self.by_node.len() as f64) < FALSE_ALARM);
        candidates.sort_by(|a, b| a.0.total_cmp(&b.0));
        candidates.iter().find_map(|(chance, (cluster, _), failures, expected, attempts)| {
            let alike = candidates.iter().filter(|other| other.2 == *failures && other.0 <= 2.0 * chance);
            let names: Vec<String> = alike.map(|(_, (_, name), ..)| (*name).to_owned()).collect();
            let mut attempts = attempts.clone();
            attempts.sort_by_key(|&id| self.attempt(id).time.end);
            (names.len() <= MOST_SUSPECTS).then(|| SuspectNode {
                cluster: (*cluster).to_owned(),
                names,
                outcome,
                failures: failures.clone(),
                expected: *expected,
                attempts,
            })
        })
    }

    /// How many node failures the node's attempts would have had on other nodes.
    fn usual_node_failures(&self, attempts: &[AttemptId], failures: &BTreeSet<AttemptId>, totals: &Totals) -> f64 {
        let node_hours: f64 = attempts.iter().map(|&id| self.node_hours(id)).sum();
        let elsewhere = (totals.node_failures - failures.len() as f64) / (totals.node_hours - node_hours).max(1.0);
        // Where outages show which node it was, the other nodes of the same runs do not count.
        let is_exact = failures.iter().all(|id| self.unexplained[id].len() == 1);
        let own_hours = attempts.iter().map(|&id| time::hours(self.attempt(id).time.length())).sum();
        elsewhere.max(USUAL_NODE_FAILURES) * if is_exact { own_hours } else { node_hours }
    }

    /// The number of jobs that failed on the node, and how many would have by their record on other nodes. `None` if
    /// they all belong to one user, or if nothing ran elsewhere.
    fn failed_jobs(
        &self,
        attempts: &[AttemptId],
        failures: &BTreeSet<AttemptId>,
        totals: &Totals,
    ) -> Option<(usize, f64)> {
        let user = |&(job, _): &AttemptId| {
            let allocation = self.attempt((job, 0)).allocation(self.context);
            // A pod has no user, so its controller stands for one.
            (
                &allocation.tenant,
                if allocation.owner.user.is_empty() { &self.jobs[job].name } else { &allocation.owner.user },
            )
        };
        let failed_in =
            |ids: &[AttemptId]| ids.iter().filter(|&&id| self.attempt(id).outcome == Outcome::Failed).count() as f64;
        let elsewhere = totals.attempts - attempts.len() as f64;
        if failures.iter().map(user).collect::<BTreeSet<_>>().len() < 2 || elsewhere == 0.0 {
            return None;
        }
        let usual = (totals.failed - failed_in(attempts) + 1.0) / (elsewhere + 2.0);
        let expected = attempts.chunk_by(|a, b| a.0 == b.0).map(|own| {
            let (failed, all) = totals.by_job[own[0].0];
            let rate = (failed - failed_in(own) + PRIOR_RUNS * usual) / (all - own.len() as f64 + PRIOR_RUNS);
            1.0 - (1.0 - rate).powi(own.len() as i32)
        });
        Some((failures.iter().map(|&(job, _)| job).collect::<BTreeSet<_>>().len(), expected.sum()))
    }
}

/// The chance of at least `seen` events. It is summed in logarithms, because the terms can be very small.
fn poisson_tail(seen: usize, expected: f64) -> f64 {
    if seen as f64 <= expected {
        return 1.0;
    }
    let step = |events: usize| (expected / events as f64).ln();
    let first: f64 = (1..=seen).map(step).sum::<f64>() - expected;
    let terms = (seen + 1..).scan(first, |term, events| Some(std::mem::replace(term, *term + step(events)).exp()));
    terms.take(200).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tail_agrees_with_its_closed_form() {
        assert!((poisson_tail(3, 0.5) - (1.0 - (-0.5_f64).exp() * 1.625)).abs() < 1e-12);
        assert!(poisson_tail(2_000, 1_000.0) < 1e-100 && poisson_tail(1_001, 1_000.0) > 0.4);
    }
}
