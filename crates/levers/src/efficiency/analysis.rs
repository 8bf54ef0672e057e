//! Runs each check of the efficiency lever, and says which signals are missing.

use std::collections::BTreeSet;

use gputhrift_model::signal::Signal;
use rayon::prelude::*;

use super::ranks::job_hours;
use super::throttling::Clocks;
use super::{faults, flops, stragglers, thin, throttling};
use crate::{Analysis, LeverContext, Workload};

pub fn analyze(context: &LeverContext) -> Analysis {
    let is_reported = |signal| context.each().any(|(_, workload)| workload.reports(signal));
    let [has_sm, has_clock] = [Signal::SmActive, Signal::SmClock].map(is_reported);
    let mut analysis = Analysis { had_enough_data: has_sm || has_clock, ..Analysis::default() };
    let missing = [
        (has_sm, "SM activity, to find thin kernels and stragglers"),
        (has_clock, "the SM clock, to find throttled GPUs"),
    ];
    let missing: Vec<&str> = missing.into_iter().filter(|&(has_it, _)| !has_it).map(|(_, what)| what).collect();
    if !missing.is_empty() {
        analysis.needs.push(format!("{} (`gputhrift doctor` names the metrics)", missing.join(", and ")));
    }

    let may_train = |workload: &&Workload| workload.settings.class.is_none() && workload.replicas() > 1;
    let unknown = context.each().map(|(_, workload)| workload).filter(|_| has_sm || has_clock).filter(may_train);
    let unknown: Vec<&str> = unknown.map(|workload| &*workload.name).collect();
    analysis.need_for("to know whether a job's pods are the ranks of one training (`class` in [[workload]])", &unknown);

    let clocks = if has_clock { Clocks::new(context) } else { Clocks::default() };
    let workloads: Vec<_> = context.each().filter(|(_, workload)| workload.has_whole_gpus).collect();
    let slow_hours = workloads.par_iter().filter_map(|&(index, workload)| {
        let (mut throttled, mut straggling) = (Vec::new(), Vec::new());
        if has_clock || stragglers::could_have_one(workload) {
            for hour in job_hours(context, index, workload) {
                match clocks.throttled(context, &hour) {
                    Some(slow) => throttled.push(slow),
                    None => straggling.extend(stragglers::in_hour(context, &hour)),
                }
            }
        }
        let straggler = stragglers::proposal(context, index, &straggling);
        (straggler.is_some() || !throttled.is_empty()).then_some((throttled, straggler))
    });
    let (throttled, straggling): (Vec<_>, Vec<_>) = slow_hours.unzip();
    analysis.proposals.extend(throttling::proposals(context, &Vec::from_iter(throttled.into_iter().flatten())));
    analysis.proposals.extend(straggling.into_iter().flatten());

    // Ranks that wait for a slow one use few SMs, which is no fault of their kernels.
    let slowed: BTreeSet<usize> = analysis.proposals.iter().flat_map(|proposal| proposal.workloads.clone()).collect();
    let is_waiting = |index: usize| slowed.contains(&index) && thin::is_distributed(&context.workloads[index]);
    let others = workloads.iter().map(|&(index, _)| index).filter(|&index| !is_waiting(index));
    analysis.proposals.extend(thin::proposals(context, others, &clocks));
    analysis.proposals.extend(faults::proposals(context));
    analysis.figures = flops::figures(context, &clocks);
    analysis
}
