//! What to do about a finding, and what could go wrong.

use gputhrift_billing::View;
use gputhrift_ledger::{Allocation, Attribution};
use gputhrift_model::signal::FULL;
use gputhrift_model::words::{count, duration, moment};

use super::stop_command::StopCommands;
use super::waste::{Waste, WasteKind};
use crate::LeverConfig;
use crate::run_advice::RunEvidence;
use crate::vendor::VendorTerms;
use crate::workload::controller;

const STOPS_ALL_PODS: &str =
    " The command stops every pod of its owner, also those without a GPU, and ignores disruption budgets.";

pub struct WasteAdvice {
    pub fix: String,
    pub command: Option<String>,
    pub risk: &'static str,
}

impl Waste<'_> {
    pub(super) fn terms(&self, view: &View) -> VendorTerms {
        VendorTerms::of(view.ledger.cards[self.latest.holdings[0].card].vendor())
    }
}

pub fn for_waste(waste: &Waste, view: &View, config: &LeverConfig, commands: &StopCommands) -> WasteAdvice {
    let advice = |fix: String, risk| WasteAdvice { fix, command: None, risk };
    let wait = duration(config.levers.idle.wait);
    let terms = waste.terms(view);
    let lost_state = "Stopping a workload loses whatever it holds in memory, and a paused one may be about to resume.";
    match (waste.pattern, waste.ongoing_since) {
        (WasteKind::Suspect, _) => advice(
            "Export the GPU's memory traffic and SM activity, which tell a hang from real work. `gputhrift doctor` \
             names the metrics."
                .to_owned(),
            "This may be healthy work. Do not stop it on this evidence.",
        ),
        _ if waste.latest.attribution == Attribution::Unattributed => advice(
            format!(
                "No scheduler record or label says who holds this GPU. Check with {} on the node. If the GPU is \
                 free, give it work or release it.",
                terms.tool
            ),
            "The GPU may already be free, and kept as headroom on purpose.",
        ),
        (WasteKind::Dormant | WasteKind::PartlyUsed, _) if is_unconfirmed(waste, view, config) => advice(
            format!(
                "The GPU reports no activity, but no second signal confirms that. Check with {} on the node, and \
                 ask the workload's owner before you stop it.",
                terms.tool
            ),
            "AMD GPUs have reported no activity while they were working, so this may be healthy work.",
        ),
        (WasteKind::PartlyUsed, _) => {
            advice(fewer_gpus(waste, view), "A GPU with no activity may still hold data that the job needs.")
        }
        (_, Some(since)) => {
            let Allocation { cluster, owner, subject, .. } = waste.latest;
            let place = if cluster.is_empty() { String::new() } else { format!(" in the cluster {cluster}") };
            let (command, how) = match commands.for_allocation(waste.latest) {
                Ok(command) if controller(waste.latest).is_some() && owner.kind.properties().has_owner_objects => {
                    (Some(command), STOPS_ALL_PODS.to_owned())
                }
                Ok(command) => (Some(command), String::new()),
                Err(why) => (None, format!(" No command is given, because {why}.")),
            };
            let fix = format!(
                "The workload has done no work from {} until the end of the data. Check that this is still \
                 true, tell its owner, and stop it{place}.{how}",
                moment(since, view.zone)
            );
            // Pasted against the wrong cluster, it would stop a namesake.
            let has_no_namesake = owner.subject().as_ref() == Some(subject);
            WasteAdvice { fix, command: command.filter(|_| has_no_namesake), risk: lost_state }
        }
        (WasteKind::Stuck, None) => advice(
            format!(
                "Set a timeout of {wait} or less on the job's collective operations ({}), so that a hang ends \
                 the job.",
                terms.collectives
            ),
            "A low-power kernel that computes only in its registers looks the same as a hang.",
        ),
        (WasteKind::Dormant, None) => advice(
            format!(
                "Make the workload release its GPUs after {wait} without work. Use an idle timeout, scale it to \
                 zero, let the job exit when it is done, or run `gputhrift reclaim`."
            ),
            lost_state,
        ),
    }
}

/// Whether the latest waste rests only on an activity that cannot be trusted alone.
fn is_unconfirmed(waste: &Waste, view: &View, config: &LeverConfig) -> bool {
    let still = config.thresholds.still_activity as f32 / FULL as f32;
    let mut latest = waste.runs.iter().filter(|run| waste.latest.holdings.contains(&run.holding));
    latest.any(|run| {
        let record = &view.ledger.cards[run.holding.card];
        let moves_data = run.span.means().memory_traffic.is_some_and(|traffic| traffic >= still);
        record.lacks_second_signal(view.ledger.holding(run.holding), run.span)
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
