//! Runs every lever on a view of the ledger.

use foldhash::HashSet;
use gputhrift_model::words::duration;
use rayon::prelude::*;

use crate::{Analysis, Lever, LeverContext, SavingSource};

/// Returns each lever's analysis, in the order in which the levers are applied.
pub fn analyze_all(context: &mut LeverContext) -> Vec<(Lever, Analysis)> {
    let (first, rest): (Vec<Lever>, Vec<Lever>) = Lever::ALL.iter().partition(|lever| lever.combination().runs_first);
    let mut analyses = in_parallel(&first, context);

    let proposals = analyses.iter().flat_map(|(_, analysis)| &analysis.proposals);
    let wasteful: HashSet<String> = proposals
        .filter(|proposal| proposal.source == SavingSource::Waste)
        .map(|proposal| proposal.subject.to_string())
        .collect();
    for workload in &mut context.workloads {
        workload.is_reclaimed = workload.runs.iter().any(|run| wasteful.contains(&run.allocation.subject));
    }
    for &index in analyses.iter().flat_map(|(_, analysis)| &analysis.proposals).flat_map(|one| &one.failing) {
        context.workloads[index].is_failing = true;
    }

    analyses.extend(in_parallel(&rest, context));
    analyses.sort_by_key(|&(lever, _)| lever);
    analyses
}

fn in_parallel(levers: &[Lever], context: &LeverContext) -> Vec<(Lever, Analysis)> {
    let analyze = |lever: Lever| {
        if context.month.length < lever.min_history() {
            return Analysis::needing(format!("at least {} of history", duration(lever.min_history())));
        }
        lever.analyze(context)
    };
    levers.par_iter().map(|&lever| (lever, analyze(lever))).collect()
}
