//! Runs every lever on a view of the ledger.

use foldhash::HashSet;
use gputhrift_model::words::duration;
use rayon::prelude::*;

use crate::{Analysis, Lever, LeverContext, SavingSource};

/// Returns each lever's analysis, in the order in which the levers are applied. Its proposals have become claims.
pub fn analyze_all(context: &mut LeverContext) -> Vec<(Lever, Analysis)> {
    let (first, rest): (Vec<Lever>, Vec<Lever>) = Lever::ALL.iter().partition(|lever| lever.combination().runs_first);
    let mut analyses = in_parallel(&first, context);

    for &index in analyses.iter().flat_map(|(_, analysis)| &analysis.proposals).flat_map(|one| &one.failing) {
        context.workloads[index].is_failing = true;
    }
    make_claims(&mut analyses, context);
    mark_reclaimed(&analyses, context);

    analyses.extend(in_parallel(&rest, context));
    make_claims(&mut analyses, context);
    analyses.sort_by_key(|&(lever, _)| lever);
    analyses
}

fn make_claims(analyses: &mut [(Lever, Analysis)], context: &LeverContext) {
    for (lever, Analysis { proposals, claims, .. }) in analyses {
        claims.par_extend(proposals.par_drain(..).map(|proposal| proposal.into_claim(*lever, context)));
    }
}

fn mark_reclaimed(analyses: &[(Lever, Analysis)], context: &mut LeverContext) {
    let claims = analyses.iter().flat_map(|(_, analysis)| &analysis.claims);
    let wasteful = claims.filter(|claim| claim.source == SavingSource::Waste);
    let subjects: HashSet<&String> = wasteful.map(|claim| &claim.finding.subject).collect();
    context.workloads.par_iter_mut().for_each(|workload| {
        workload.is_reclaimed = workload.runs.iter().any(|run| subjects.contains(&run.allocation.subject));
    });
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
