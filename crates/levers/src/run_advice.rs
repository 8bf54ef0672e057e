//! The one thing that the owner of a run should change in its request. It is judged from that run's evidence alone.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_ledger::{Allocation, Attribution, Holding, HoldingId, Ledger, State};
use gputhrift_model::roster::Outcome;
use gputhrift_model::settings::Thresholds;
use gputhrift_model::signal::Signal;
use gputhrift_model::telemetry::WorkloadKind;
use gputhrift_model::time::{HOUR, MINUTE, Millis};
use gputhrift_model::units::Share;
use gputhrift_model::words::{count, duration, percent};
use schemars::JsonSchema;
use serde::Serialize;

use crate::vendor::VendorTerms;

/// A GPU is called unused only if it was measured, and dormant, for this much of its time.
const UNUSED_SHARE: f64 = 0.8;
/// A state that fills less of a run than this is not worth a change to the request.
const NOTABLE_SHARE: f64 = 0.25;
/// More than a CUDA context takes.
const DATA_MIB: i32 = 2_048;
const TIME_LIMIT_STEP: Millis = 15 * MINUTE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// The evidence calls for a change.
    Change,
    /// The evidence shows nothing to change in the request.
    Nothing,
    /// The evidence is not enough to judge the request.
    Unknown,
}

/// What the owner of a run should change.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct RunAdvice {
    pub verdict: Verdict,
    /// What to do, in one sentence.
    pub summary: String,
    /// What the run showed.
    pub evidence: String,
    /// The scheduler's option to use, such as `--gres=gpu:1`. It is null if the evidence does not give its value.
    pub flag: Option<String>,
}

impl RunAdvice {
    fn new(verdict: Verdict, summary: impl Into<String>, evidence: impl Into<String>) -> Self {
        Self { verdict, summary: summary.into(), evidence: evidence.into(), flag: None }
    }

    fn change(summary: impl Into<String>, evidence: impl Into<String>) -> Self {
        Self::new(Verdict::Change, summary, evidence)
    }

    fn unknown(evidence: impl Into<String>) -> Self {
        Self::new(Verdict::Unknown, "It cannot be known whether the request should change.", evidence)
    }
}

fn time_in(holding: &Holding, states: &[State]) -> Millis {
    holding.spans.times_in(states).map(|time| time.length()).sum()
}

/// A run with all of its devices, whatever a filter keeps of them.
pub struct RunEvidence<'a> {
    pub ledger: &'a Ledger,
    pub run: &'a Allocation,
}

impl RunEvidence<'_> {
    /// The checks are in the order of how much the owner gains.
    pub fn advice(&self, limits: &Thresholds) -> RunAdvice {
        self.out_of_memory()
            .or_else(|| self.unjudged(limits))
            .or_else(|| self.fewer_gpus())
            .or_else(|| self.hang())
            .or_else(|| self.no_work())
            .or_else(|| self.idle_end(limits))
            .or_else(|| self.timeout())
            .or_else(|| self.light_use())
            .unwrap_or_else(|| self.no_change())
    }

    /// The GPUs that never worked, if another GPU of the run did.
    pub fn unused_gpus(&self) -> Vec<HoldingId> {
        if self.share_in(&[State::Working, State::Sparse]) == 0.0 {
            return Vec::new();
        }
        self.run.holdings.iter().copied().filter(|&id| self.is_unused(id)).collect()
    }

    fn is_unused(&self, id: HoldingId) -> bool {
        let holding = self.ledger.holding(id);
        let dormant = time_in(holding, &[State::Dormant]);
        holding.worked.is_none()
            && dormant > 0
            && dormant as f64 >= UNUSED_SHARE * time_in(holding, &State::ALL) as f64
            && time_in(holding, &[State::Working, State::Sparse, State::Stuck]) < dormant / 10
            && !self.is_unconfirmed(id)
    }

    fn is_unconfirmed(&self, id: HoldingId) -> bool {
        let holding = self.ledger.holding(id);
        let mut dormant = holding.spans.states().filter(|span| span.state == State::Dormant);
        dormant.any(|span| self.ledger.cards[id.card].lacks_second_signal(holding, &span))
    }

    fn holdings(&self) -> impl Iterator<Item = &Holding> {
        self.run.holdings.iter().map(|&id| self.ledger.holding(id))
    }

    fn share_in(&self, states: &[State]) -> f64 {
        let sum = |states: &[State]| self.holdings().map(|holding| time_in(holding, states)).sum::<Millis>();
        sum(states) as f64 / sum(&State::ALL).max(1) as f64
    }

    fn terms(&self) -> VendorTerms {
        VendorTerms::of(self.ledger.cards[self.run.holdings[0].card].vendor())
    }

    fn start(&self) -> Millis {
        self.run.started.unwrap_or(self.run.held.start)
    }

    fn time_limit(&self) -> Option<Millis> {
        self.run.scheduler.as_ref()?.time_limit
    }

    fn out_of_memory(&self) -> Option<RunAdvice> {
        if self.run.outcome != Outcome::OutOfMemory {
            return None;
        }
        let requested = self.run.scheduler.as_ref().and_then(|record| record.resources.memory_mib);
        let requested = requested.map(|mib| format!(" It had {} GiB in total.", mib.div_ceil(1_024)));
        let evidence = format!(
            "The run ran out of the node's memory, not the GPU's.{} How much it needs was not recorded.",
            requested.unwrap_or_default()
        );
        Some(RunAdvice::change("Request more host memory.", evidence))
    }

    fn unjudged(&self, limits: &Thresholds) -> Option<RunAdvice> {
        let unmeasured = self.share_in(&[State::Unmeasured]);
        if self.holdings().all(|holding| holding.spans.states().next().is_none()) || unmeasured > 1.0 - UNUSED_SHARE {
            let is_unplaced = self.run.attribution == Attribution::Unplaced && self.share_in(&State::ALL) > 0.0;
            return Some(RunAdvice::unknown(if is_unplaced {
                "The scheduler did not record which GPUs of the node the run held.".to_owned()
            } else if unmeasured > 0.0 {
                format!("There is no telemetry for {} of the run's GPU time.", percent(unmeasured))
            } else {
                "There is no telemetry for the run.".to_owned()
            }));
        }
        if self.run.held.length() < limits.dormant_after {
            let [length, needed] = [self.run.held.length(), limits.dormant_after].map(duration);
            return Some(RunAdvice::unknown(format!("The run has {length} of data, and a verdict needs {needed}.")));
        }
        if self.run.holdings.iter().any(|&id| self.is_unconfirmed(id)) {
            return Some(RunAdvice::unknown("A GPU reported no activity, but no second signal confirms that."));
        }
        None
    }

    fn fewer_gpus(&self) -> Option<RunAdvice> {
        let unused = self.unused_gpus();
        let needed: Vec<HoldingId> = self.run.holdings.iter().copied().filter(|id| !unused.contains(id)).collect();
        if unused.is_empty() || needed.is_empty() {
            return None;
        }
        let (held, kept) = (self.run.holdings.len(), count(needed.len(), "GPU"));
        let mut evidence =
            format!("{} of the run's {held} GPUs did no work in {}.", unused.len(), duration(self.run.held.length()));
        let rows = unused.iter().flat_map(|&id| &self.ledger.holding(id).hours);
        if let Some(mib) = rows.filter_map(|row| row.signals.peak(Signal::MemoryUsed)).max() {
            let mib = Signal::MemoryUsed.decode(mib.into());
            if mib > f64::from(DATA_MIB) {
                evidence += &format!(
                    " An unused GPU held up to {:.0} GiB in its memory, so check that the program does not need it.",
                    mib / 1_024.0
                );
            }
        }
        let summary = format!("Request {kept} instead of {held}, or make the program use them all.");
        Some(RunAdvice { flag: self.gpu_flag(&needed), ..RunAdvice::change(summary, evidence) })
    }

    /// A part of a GPU is requested in a way that differs from site to site, so it gets no flag.
    pub(crate) fn gpu_flag(&self, needed: &[HoldingId]) -> Option<String> {
        let is_whole = |holding: &Holding| {
            holding.instance.is_none() && holding.shares.iter().all(|&(_, share)| share == Share::WHOLE)
        };
        if !self.holdings().all(is_whole) {
            return None;
        }
        let node = |id: &HoldingId| &self.ledger.cards[id.card].card.node;
        let mut by_node: BTreeMap<&String, usize> = BTreeMap::new();
        for id in needed {
            *by_node.entry(node(id)).or_default() += 1;
        }
        let nodes_held = self.run.holdings.iter().map(node).collect::<BTreeSet<_>>().len();
        let each = needed.len() / by_node.len();
        // Slurm's --gres counts the GPUs of each node, and --gpus those of the whole job.
        match self.run.owner.kind {
            WorkloadKind::Pod => Some(format!("{}: {}", self.terms().resource, needed.len())),
            WorkloadKind::Other => None,
            WorkloadKind::SlurmJob if by_node.values().any(|&gpus| gpus != each) => {
                Some(format!("--gpus={}", needed.len()))
            }
            WorkloadKind::SlurmJob if by_node.len() == nodes_held => Some(format!("--gres=gpu:{each}")),
            WorkloadKind::SlurmJob => Some(format!("--nodes={} --gres=gpu:{each}", by_node.len())),
        }
    }

    fn hang(&self) -> Option<RunAdvice> {
        let longest =
            self.holdings().map(|holding| time_in(holding, &[State::Stuck])).max().filter(|&time| time > 0)?;
        Some(RunAdvice::change(
            format!("Set a timeout on the {} operations, so that a hang ends the run.", self.terms().collectives),
            format!("For {}, a GPU looked busy but moved no data and drew little power.", duration(longest)),
        ))
    }

    fn no_work(&self) -> Option<RunAdvice> {
        if !self.run.holdings.iter().all(|&id| self.is_unused(id)) {
            return None;
        }
        Some(RunAdvice::change(
            "Run this without a GPU, or check that the program finds its GPU.",
            format!("No GPU of the run did any work in {}.", duration(self.run.held.length())),
        ))
    }

    /// The run kept its GPUs long after its last work.
    fn idle_end(&self, limits: &Thresholds) -> Option<RunAdvice> {
        let dormant_since = |holding: &Holding| {
            holding.spans.states().last().filter(|span| span.state == State::Dormant).map(|span| span.interval.start)
        };
        let since = self.holdings().map(dormant_since).collect::<Option<Vec<_>>>()?.into_iter().max()?;
        let (worked, idle) = (since - self.start(), self.run.held.end - since);
        if idle < limits.dormant_after || (idle as f64) < NOTABLE_SHARE * (worked + idle) as f64 {
            return None;
        }
        if !self.run.has_ended {
            let evidence = format!("The run's GPUs did no work in the last {} of its data.", duration(idle));
            return Some(RunAdvice::change("End the run when its work is done.", evidence));
        }
        let evidence = format!(
            "The run's GPU work ended after {}, and it kept its GPUs for {} more.",
            duration(worked),
            duration(idle)
        );
        let limit = ((worked + worked / 4) / TIME_LIMIT_STEP + 1) * TIME_LIMIT_STEP;
        // A job that ended by itself may have been computing on its CPUs, and a shorter limit would kill it.
        let was_stopped = matches!(self.run.outcome, Outcome::Timeout | Outcome::Cancelled);
        let can_be_limited = self.run.owner.kind == WorkloadKind::SlurmJob && was_stopped && self.run.worked.is_some();
        if !can_be_limited || limit >= worked + idle {
            let summary = "Let the run exit when its GPU work is done, and run any later steps without a GPU.";
            return Some(RunAdvice::change(summary, evidence));
        }
        let advice = RunAdvice::change(
            format!("Let the job exit when its work is done, or lower its time limit to {}.", duration(limit)),
            format!("{evidence} The new limit leaves at least a quarter more time than that work took."),
        );
        Some(RunAdvice { flag: Some(format!("--time={:02}:{:02}:00", limit / HOUR, limit % HOUR / MINUTE)), ..advice })
    }

    fn timeout(&self) -> Option<RunAdvice> {
        let was_working =
            |holding: &Holding| holding.spans.states().last().is_some_and(|span| span.state == State::Working);
        if self.run.outcome != Outcome::Timeout || !self.holdings().any(was_working) {
            return None;
        }
        let limit = self.time_limit().map(|limit| format!(" of {}", duration(limit))).unwrap_or_default();
        Some(RunAdvice::change(
            "Raise the time limit, unless the job continues from a checkpoint.",
            format!("The run was still working at its time limit{limit}. How much longer it needed cannot be known."),
        ))
    }

    fn light_use(&self) -> Option<RunAdvice> {
        let (dormant, sparse) = (self.share_in(&[State::Dormant]), self.share_in(&[State::Sparse]));
        if dormant + sparse < NOTABLE_SHARE {
            return None;
        }
        Some(if dormant >= sparse {
            RunAdvice::change(
                "Split the run into steps that each request only the GPUs that they use.",
                format!("The GPUs did no work for {} of the time that the run held them.", percent(dormant)),
            )
        } else {
            RunAdvice::change(
                "Give each GPU more work, or ask for a smaller or a shared GPU.",
                format!("The GPUs had only light work for {} of the time that the run held them.", percent(sparse)),
            )
        })
    }

    fn no_change(&self) -> RunAdvice {
        let mut evidence = format!(
            "The GPUs were working for {} of the time that the run held them.",
            percent(self.share_in(&[State::Working]))
        );
        match self.run.outcome {
            Outcome::Failed => evidence += " The run failed, and only its own log can say why.",
            Outcome::NodeFailure => evidence += " The run ended because a node failed.",
            _ => {}
        }
        RunAdvice::new(Verdict::Nothing, "The evidence shows nothing to change in the request.", evidence)
    }
}
