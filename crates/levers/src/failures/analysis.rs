//! Runs each check of the failures lever, and says what it could not see.

use std::collections::BTreeSet;

use gputhrift_billing::Amount;
use gputhrift_model::figure::Unit;
use gputhrift_model::roster::Outcome;

use super::{crash_loops, lost_work, node_findings, repeats};
use crate::{Analysis, LeverContext};

pub fn analyze(context: &LeverContext) -> Analysis {
    let runs = || context.workloads.iter().flat_map(|workload| &workload.runs);
    if runs().all(|run| run.allocation.scheduler.is_none()) {
        return Analysis::needing("Slurm's accounting or Kubernetes' pods, which say how each run ended");
    }
    let mut analysis = Analysis::with_enough_data();
    let history = context.job_history();
    analysis.proposals.extend(crash_loops::find(context));
    analysis.proposals.extend(node_findings::all(context));
    for (number, job) in history.jobs.iter().enumerate() {
        if job.attempts.iter().all(|attempt| !attempt.outcome.is_failure() && attempt.outcome != Outcome::Preempted) {
            continue;
        }
        // A failure that a node caused is no fault of the job.
        let attempts = job.attempts.iter().enumerate();
        let own: Vec<_> =
            attempts.filter(|&(at, _)| !history.is_blamed_on_a_node((number, at))).map(|(_, one)| one).collect();
        let streaks = repeats::streaks(context, &own);
        let repeated: BTreeSet<_> = streaks.iter().flatten().map(|attempt| attempt.runs[0]).collect();
        let others: Vec<_> = own.iter().copied().filter(|attempt| !repeated.contains(&attempt.runs[0])).collect();
        let proposals = [
            repeats::repeated_failure(context, job, &streaks),
            repeats::out_of_memory(context, job, &own),
            lost_work::find(context, job, &others),
        ];
        let least = context.config.levers.failures.min_gpu_hours;
        analysis.proposals.extend(proposals.into_iter().flatten().filter(|proposal| proposal.usage.gpu_hours >= least));
    }

    let held = |is_counted: fn(Outcome) -> bool| {
        let holdings = runs().filter(|run| is_counted(run.allocation.outcome)).flat_map(|run| run.holdings.iter());
        holdings.map(|&id| context.view.allocated(id)).sum::<Amount>().hours()
    };
    let ended = held(|outcome| !matches!(outcome, Outcome::Running | Outcome::Unknown));
    if ended > 0.0 {
        let title = "Share of the ended runs' hours in runs that failed";
        analysis.figures.push(Unit::Ratio.figure("failed_share", title, held(Outcome::is_failure) / ended));
    }
    analysis
}
