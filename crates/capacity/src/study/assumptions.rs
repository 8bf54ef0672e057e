//! What a study takes for granted, and what it leaves out.

use gputhrift_ledger::Ledger;
use gputhrift_model::time::{DAY, HOUR};
use gputhrift_model::words::{count, duration, some_of};

use crate::demand::Demand;
use crate::document::Study;
use crate::history::{Pool, Run};
use crate::predictor::Predictor;
use crate::question::Question;

pub fn of(
    study: &Study,
    demand: &Demand,
    predictor: &Predictor,
    pools: &[usize],
    ledger: &Ledger,
    question: &Question,
) -> Vec<String> {
    let history = predictor.history;
    let named = |has: fn(&Pool) -> bool| {
        let own = pools.iter().map(|&pool| &history.pools[pool]).filter(|pool| has(pool));
        Some(some_of(own.map(|pool| &pool.name))).filter(|names| !names.is_empty())
    };
    let mut all = vec![
        "The same jobs are submitted at the same times. In practice, people submit more when waits are short. \
         Nothing is promised for a single job."
            .to_owned(),
    ];
    let (window, known) = (history.window, ledger.time_with_data().length());
    if known < window.length() {
        all.push(format!("Only {} of the window has any work or telemetry.", duration(known)));
    }
    if known < 28 * DAY {
        all.push(format!("The record covers {}, which is too short a time to base a purchase on.", duration(known)));
    }
    let waited_before = |run: &&Run| run.waited.is_some_and(|waited| waited.time.start < window.start - HOUR);
    let inherited = history.runs.iter().filter(|run| pools.contains(&run.pool)).filter(waited_before).count();
    if inherited > 0 {
        all.push(format!(
            "The window starts with {} already waiting. A change takes effect only from then on, so its lasting \
             effect may be larger.",
            count(inherited, "job")
        ));
    }
    if demand.runs_without_submit_time > 0 {
        all.push(format!(
            "The waits leave out {} without a submit time. For Slurm, add Submit and Eligible to the columns of sacct.",
            count(demand.runs_without_submit_time, "run")
        ));
    }
    all.extend(named(|pool| !pool.is_listed).map(|names| {
        format!(
            "No source lists all nodes of {names}, so the replay has only the GPUs on which jobs were seen, and the \
             cost counts only the hours that they were held. Add the scheduler's list of nodes."
        )
    }));
    all.extend(named(|pool| pool.is_elastic).map(|names| {
        format!(
            "Nodes came and went in {names}. The replay keeps their recorded lifetimes and does not model an \
             autoscaler, and an added GPU runs all the time."
        )
    }));
    if !history.inferred_limits.is_empty() {
        all.push(format!(
            "The scheduler says that limits held jobs back, so each is taken to be the most GPUs that its holder had \
             at once: {}. Set [[queue_limit]] to give other limits.",
            some_of(&history.inferred_limits)
        ));
    }
    let left_out: Vec<&String> = predictor.left_out().map(|run| &ledger.allocations[run.allocation].subject).collect();
    if !left_out.is_empty() {
        all.push(format!(
            "The replay leaves out {} that the listed nodes cannot hold: {}. The recorded waits are used instead.",
            count(left_out.len(), "job"),
            some_of(left_out)
        ));
    }
    if study.recorded.not_started > 0 {
        all.push(format!(
            "The replay leaves out {} that did not start, because the run times are unknown. So the real demand is \
             higher.",
            count(study.recorded.not_started, "job")
        ));
    }
    if question.growth > 0.0 {
        all.push("The added demand consists of copies of recorded jobs, from the same users.".to_owned());
    }
    if predictor.freed.is_some() {
        all.push(
            "The time that the levers free goes to waiting work, so the fleet and its cost stay the same. Do not also \
             count it as the cash in the report."
                .to_owned(),
        );
    } else if !question.apply.is_empty() || !question.names_a_change() {
        all.push(
            "The levers free no GPU time in this record. Most of them need telemetry, and `gputhrift report` says \
             what each one needs."
                .to_owned(),
        );
    }
    let shrinks = study.pools.iter().any(|pool| pool.smallest_gpus.expected.is_some_and(|gpus| gpus < pool.gpus));
    if shrinks || !question.remove.is_empty() {
        all.push("A removed GPU costs nothing. If it is owned or committed, you go on paying for it.".to_owned());
    }
    all
}
