//! The sentences of the capacity brief.

use gputhrift_capacity::document::{Fit, LeversWorth, PolicyName, PoolStudy, Scenario, ScenarioName, Target, Verdict};
use gputhrift_capacity::{Statistic, Study, Waits};
use gputhrift_model::finding::Estimate;
use gputhrift_model::words::{count, grouped, percent, some_of};

use crate::demand::{is_mostly_policy, is_notable};
use crate::figures::wait;
use crate::page::capitalized;

/// Work that did not start is named in the answer if it has this part of the pending GPU-hours.
const LARGE_BACKLOG: f64 = 0.25;

pub fn gpus(number: f64) -> String {
    count(number.round() as usize, "GPU")
}

/// Empty if the range is too narrow to show.
pub fn range(seconds: Estimate) -> String {
    let [low, high] = [seconds.low, seconds.high].map(wait);
    if low == high { String::new() } else { format!("{low} to {high}") }
}

fn with_range(seconds: Estimate) -> String {
    let range = range(seconds);
    if range.is_empty() { wait(seconds.expected) } else { format!("{} ({range})", wait(seconds.expected)) }
}

pub fn choice_name(choice: &Scenario, study: &Study) -> String {
    let place = |pool: &str| if study.pools.len() > 1 { format!(" in {pool}") } else { String::new() };
    let resized = choice.resized.iter().map(|one| {
        let verb = if one.gpus < 0 { "remove" } else { "add" };
        format!("{verb} {}{}", gpus(one.gpus.abs() as f64), place(&one.pool))
    });
    let mut parts: Vec<String> = resized.collect();
    match choice.name {
        ScenarioName::DoNothing => return "Do nothing".to_owned(),
        ScenarioName::ApplyLevers => return "Apply the levers".to_owned(),
        ScenarioName::Both => return "Do both".to_owned(),
        ScenarioName::Target => return "Meet the target".to_owned(),
        ScenarioName::Buy | ScenarioName::Scenario => {}
    }
    if !choice.levers.is_empty() {
        parts.push(format!("apply {}", some_of(choice.levers.iter().map(|lever| lever.name()))));
    }
    if !choice.merged.is_empty() {
        parts.push(format!("merge {}", some_of(&choice.merged)));
    }
    if parts.is_empty() { "No change".to_owned() } else { capitalized(&parts.join("; ")) }
}

/// The answer in a few sentences. `money` formats an amount.
pub fn lead(study: &Study, fit: &Fit, money: impl Fn(Option<f64>) -> String) -> String {
    let (nothing, mut all) = (&study.choices[0], Vec::new());
    if fit.verdict == Verdict::Poor {
        all.push("The replay matches the record too badly to trust these predictions.".to_owned());
    }
    let today = wait(study.recorded.mean_wait_seconds);
    all.push(if study.growth == 0.0 {
        format!("The mean wait is {today}.")
    } else {
        format!(
            "With {} {} demand, the mean wait would go from {today} to {}.",
            percent(study.growth.abs()),
            if study.growth > 0.0 { "more" } else { "less" },
            with_range(nothing.waits.mean_wait_seconds)
        )
    });
    let Waits { not_started, not_started_gpu_hours, pending_gpu_hours, .. } = study.recorded;
    if not_started_gpu_hours > LARGE_BACKLOG * pending_gpu_hours {
        all.push(format!(
            "That leaves out {} that did not start, with {} of the pending GPU-hours. The predictions leave them out \
             too, so they may be much too low.",
            count(not_started, "job"),
            percent(not_started_gpu_hours / pending_gpu_hours)
        ));
    }
    if is_mostly_policy(&study.recorded, &study.reasons) {
        all.push("Most of the waiting happened beside free GPUs, so look at the scheduler's policy first.".to_owned());
    }
    let is_short = study.growth <= 0.0 && !is_notable(&study.recorded);
    // A target has its own sentence, and the usual choices would only distract from it.
    for choice in study.choices[1..].iter().filter(|one| study.target.is_none() || one.name == ScenarioName::Scenario) {
        let mean = with_range(choice.waits.mean_wait_seconds);
        let difference = choice.yearly_cost.zip(nothing.yearly_cost).map(|(own, now)| own - now);
        let cost = match difference {
            Some(more) if more >= 0.5 => format!(", for {} more a year", money(Some(more))),
            Some(more) if more <= -0.5 => format!(", for {} less a year", money(Some(-more))),
            _ => String::new(),
        };
        all.push(match choice.name {
            ScenarioName::Scenario => format!("With this change it would be {mean}{cost}."),
            ScenarioName::Buy if is_short => "Work hardly waits, so more GPUs would not help.".to_owned(),
            ScenarioName::Buy => {
                format!("With {} more it would be {mean}{cost}.", gpus(choice.gpus - nothing.gpus))
            }
            ScenarioName::ApplyLevers if !is_short && !choice.levers.is_empty() => {
                format!("With the levers it would be {mean}.")
            }
            _ => continue,
        });
    }
    all.join(" ")
}

pub fn levers_worth(pool: &PoolStudy) -> Option<String> {
    let wait = match pool.levers_worth_gpus? {
        LeversWorth { at_most: None, .. } => "shorten the wait more than any purchase would".to_owned(),
        LeversWorth { at_least, at_most: Some(most) } if at_least == most => {
            format!("give the same wait as buying {}", gpus(most))
        }
        LeversWorth { at_least: 0.0, at_most: Some(most) } => {
            format!("shorten the wait, but by less than buying one node of {} would", gpus(most))
        }
        LeversWorth { at_least, at_most: Some(most) } => {
            format!("give the same wait as buying {} to {}", grouped(at_least, 0), gpus(most))
        }
    };
    Some(format!("In {}, the levers {wait}.", pool.name))
}

pub fn target(study: &Study, target: &Target) -> String {
    let statistic = match target.statistic {
        Statistic::Mean => "mean",
        Statistic::P95 => "p95",
    };
    let goal = format!("a {statistic} wait of {} or less", wait(Some(target.wait_seconds)));
    let Estimate { low, expected, high } = target.smallest_gpus;
    let Some(smallest) = expected else {
        let failing = study.pools.iter().filter(|pool| pool.smallest_gpus.expected.is_none() && pool.recorded.runs > 0);
        let failing = some_of(failing.map(|pool| &pool.name));
        return match low {
            Some(low) => format!(
                "For {goal}, the fleet needs at least {}. It may need more, or the target may be out of reach, because \
                 the replay does not explain a part of the recorded wait in {failing}.",
                gpus(low)
            ),
            None => format!(
                "No number of GPUs is expected to give {goal} in {failing}. The rest of the wait comes from limits, \
                 or from causes that the replay does not show."
            ),
        };
    };
    let difference = match smallest - study.gpus {
        0.0 => "as it has today".to_owned(),
        more @ 0.0.. => format!("{} more than today", grouped(more, 0)),
        fewer => format!("{} fewer than today", grouped(-fewer, 0)),
    };
    let range = match (low.unwrap_or(smallest), high) {
        (low, Some(high)) if low == high => String::new(),
        (low, Some(high)) => {
            format!(" Within the range of the prediction, it has {} to {}.", grouped(low, 0), gpus(high))
        }
        (_, None) => " At the high end of the prediction, no fleet meets the target.".to_owned(),
    };
    let everywhere = if study.pools.len() > 1 { " in every pool" } else { "" };
    format!("The smallest fleet with {goal}{everywhere} has {}, {difference}.{range}", gpus(smallest))
}

/// `None` unless enough of its GPUs were down to matter, and work waited there.
pub fn repair(pool: &PoolStudy) -> Option<String> {
    (pool.mean_down_gpus >= (0.02 * pool.gpus).max(1.0) && is_notable(&pool.recorded)).then(|| {
        format!(
            "In {}, drained or failed nodes kept {} out of use on average. Repair them first.",
            pool.name,
            gpus(pool.mean_down_gpus)
        )
    })
}

/// What a reader could miss in the table of choices.
pub fn cautions(study: &Study) -> Vec<String> {
    let mut all = Vec::new();
    let names = |has: &dyn Fn(&Scenario) -> bool| {
        let names =
            study.choices.iter().filter(|choice| has(choice)).map(|one| format!("\"{}\"", choice_name(one, study)));
        Some(names.collect::<Vec<_>>().join(", ")).filter(|names| !names.is_empty())
    };
    all.extend(names(&|choice| choice.is_overloaded).map(|names| {
        format!(
            "With {names}, the fleet does not keep up with the work, so the waits would be longer in a longer period."
        )
    }));
    let today = study.recorded.mean_wait_seconds;
    let straddles = |choice: &Scenario| {
        let Estimate { low, high, .. } = choice.waits.mean_wait_seconds;
        low < today.map(|today| 0.98 * today) && high > today.map(|today| 1.02 * today) && wait(low) != wait(high)
    };
    all.extend(names(&straddles).map(|names| {
        format!("With {names}, the wait could become shorter or longer, because that depends on the scheduling policy.")
    }));
    all
}

pub fn policy(policy: PolicyName) -> &'static str {
    match policy {
        PolicyName::Backfill => "order of submission with backfill",
        PolicyName::RecordedPriority => "recorded priority with backfill",
        PolicyName::FirstFit => "first fit",
        PolicyName::InOrder => "strict order of submission",
    }
}

pub fn fit(study: &Study, fit: &Fit) -> String {
    let verdict = match fit.verdict {
        Verdict::Good => "The replay matches the record well.",
        Verdict::Fair => "The replay matches the record only roughly, so go by the ranges.",
        Verdict::Poor => {
            "The replay matches the record too badly to trust. The usual causes are limits, holds, outages and \
             reservations that the input does not show. For Slurm, add Eligible and Reason to the columns of sacct, \
             and add sacctmgr's events and reservations."
        }
    };
    let [mean, recorded_mean, p95, recorded_p95] = [
        fit.replayed_mean_wait_seconds,
        fit.recorded_mean_wait_seconds,
        fit.replayed_p95_wait_seconds,
        fit.recorded_p95_wait_seconds,
    ]
    .map(|seconds| wait(Some(seconds)));
    format!(
        "{verdict} For the {} that it replays on the unchanged fleet, it gives a mean wait of {mean} \
         (recorded: {recorded_mean}) and a p95 of {p95} (recorded: {recorded_p95}). It runs {}% of the recorded \
         GPU-hours, and a week's occupancy is off by {} points on average. The policy that matches {} best is {}.",
        count(fit.runs, "run"),
        grouped(fit.gpu_hours_ratio * 100.0, 1),
        grouped(fit.weekly_occupancy_error_points, 1),
        if study.pools.len() > 1 { &study.pools[0].name } else { "the record" },
        policy(study.pools[0].policy)
    )
}
