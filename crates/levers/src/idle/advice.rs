//! What to do about a finding, and what could go wrong.

use gputhrift_billing::View;
use gputhrift_ledger::{Allocation, Attribution};
use gputhrift_model::signal::FULL;
use gputhrift_model::words::{count, duration, moment};

use super::evidence::Facts;
use super::stop_command::StopCommands;
use super::waste::{Waste, WasteKind};
use crate::run_advice::RunEvidence;
use crate::vendor::VendorTerms;
use crate::workload::controller;
use crate::{FindingText, LeverConfig};

const STOPS_ALL_PODS: &str =
    " The command stops every pod of its owner, also those without a GPU, and ignores disruption budgets.";

pub enum Advice {
    ExportSignals,
    FindHolder,
    Confirm,
    FewerGpus(Box<str>),
    Stop(Box<Stop>),
    SetTimeout,
    Release,
}

pub struct Stop {
    fix: String,
    command: Option<String>,
}

impl Advice {
    pub fn new(waste: &Waste, view: &View, config: &LeverConfig, commands: &StopCommands) -> Self {
        match (waste.pattern, waste.ongoing_since) {
            (WasteKind::Suspect, _) => Self::ExportSignals,
            _ if waste.latest.attribution == Attribution::Unattributed => Self::FindHolder,
            (WasteKind::Dormant | WasteKind::PartlyUsed, _) if is_unconfirmed(waste, view, config) => Self::Confirm,
            (WasteKind::PartlyUsed, _) => Self::FewerGpus(fewer_gpus(waste, view).into()),
            (_, Some(since)) => Self::Stop(stop(waste.latest, &moment(since, view.zone), commands).into()),
            (WasteKind::Stuck, None) => Self::SetTimeout,
            (WasteKind::Dormant, None) => Self::Release,
        }
    }

    pub fn write(&self, facts: &Facts, text: &mut FindingText) {
        let (terms, wait) = (VendorTerms::of(facts.vendor), duration(facts.terms.wait));
        let lost_state =
            "Stopping a workload loses whatever it holds in memory, and a paused one may be about to resume.";
        let (fix, risk) = match self {
            Self::ExportSignals => (
                "Export the GPU's memory traffic and SM activity, which tell a hang from real work. \
                 `gputhrift doctor` names the metrics."
                    .to_owned(),
                "This may be healthy work. Do not stop it on this evidence.",
            ),
            Self::FindHolder => (
                format!(
                    "No scheduler record or label says who holds this GPU. Check with {} on the node. If the GPU is \
                     free, give it work or release it.",
                    terms.tool
                ),
                "The GPU may already be free, and kept as headroom on purpose.",
            ),
            Self::Confirm => (
                format!(
                    "The GPU reports no activity, but no second signal confirms that. Check with {} on the node, and \
                     ask the workload's owner before you stop it.",
                    terms.tool
                ),
                "AMD GPUs have reported no activity while they were working, so this may be healthy work.",
            ),
            Self::FewerGpus(fix) => (fix.to_string(), "A GPU with no activity may still hold data that the job needs."),
            Self::Stop(stop) => {
                text.command.clone_from(&stop.command);
                (stop.fix.clone(), lost_state)
            }
            Self::SetTimeout => (
                format!(
                    "Set a timeout of {wait} or less on the job's collective operations ({}), so that a hang ends \
                     the job.",
                    terms.collectives
                ),
                "A low-power kernel that computes only in its registers looks the same as a hang.",
            ),
            Self::Release => (
                format!(
                    "Make the workload release its GPUs after {wait} without work. Use an idle timeout, scale it to \
                     zero, let the job exit when it is done, or run `gputhrift reclaim`."
                ),
                lost_state,
            ),
        };
        (text.fix, text.risk) = (fix, risk.to_owned());
    }
}

fn stop(allocation: &Allocation, since: &str, commands: &StopCommands) -> Stop {
    let (cluster, owner) = (&allocation.cluster, &allocation.owner);
    let place = if cluster.is_empty() { String::new() } else { format!(" in the cluster {cluster}") };
    let (command, how) = match commands.for_allocation(allocation) {
        Ok(command) if controller(allocation).is_some() && owner.kind.properties().has_owner_objects => {
            (Some(command), STOPS_ALL_PODS.to_owned())
        }
        Ok(command) => (Some(command), String::new()),
        Err(why) => (None, format!(" No command is given, because {why}.")),
    };
    let fix = format!(
        "The workload has done no work from {since} until the end of the data. Check that this is still true, tell \
         its owner, and stop it{place}.{how}"
    );
    // Pasted against the wrong cluster, it would stop a namesake.
    let has_no_namesake = owner.subject().as_ref() == Some(&allocation.subject);
    Stop { fix, command: command.filter(|_| has_no_namesake) }
}

/// Whether the latest waste rests only on an activity that cannot be trusted alone.
fn is_unconfirmed(waste: &Waste, view: &View, config: &LeverConfig) -> bool {
    let still = config.thresholds.still_activity as f32 / FULL as f32;
    let mut latest = waste.runs.iter().filter(|run| waste.latest.holdings.contains(&run.holding));
    latest.any(|run| {
        let record = &view.ledger.cards[run.holding.card];
        let moves_data = run.span.means().memory_traffic.is_some_and(|traffic| traffic >= still);
        record.lacks_second_signal(view.ledger.holding(run.holding), &run.span)
            || record.vendor().needs_second_signal() && moves_data
    })
}

fn fewer_gpus(waste: &Waste, view: &View) -> String {
    let holdings = &waste.latest.holdings;
    let worked: Vec<_> = holdings.iter().copied().filter(|&id| view.ledger.holding(id).worked.is_some()).collect();
    let used = worked.len();
    if used == holdings.len() || used == 0 {
        return "The workload uses its GPUs at different times. Split it into steps that each request only the \
            GPUs they use."
            .to_owned();
    }
    let flag = RunEvidence { ledger: view.ledger, run: waste.latest }.gpu_flag(&worked);
    let setting = flag.map(|flag| format!(" ({flag})")).unwrap_or_default();
    format!("Request {}{setting} instead of {}, or make the program use them all.", count(used, "GPU"), holdings.len())
}
