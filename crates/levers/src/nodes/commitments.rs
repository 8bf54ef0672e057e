//! Commitments that are larger or smaller than the recorded demand. Neither changes the bill before the next purchase,
//! so neither claims cash.

use std::collections::BTreeMap;

use gputhrift_billing::{Amount, CommitmentRule, CommitmentUse, Rates};
use gputhrift_ledger::Listing;
use gputhrift_model::finding::{Estimate, HOURS_PER_MONTH, SavingKind};
use gputhrift_model::levels::Levels;
use gputhrift_model::time::{self, DAY, Interval};
use gputhrift_model::units::GpuTime;
use gputhrift_model::words::{duration, percent, quantity, some_of};

use super::pool::about_free_hours;
use crate::proposal::MIN_SAVED_SHARE;
use crate::{ActionOwner, ActionTemplate, Level, LeverContext, Pattern, Proposal, SavingSource};

const fn action(title: &'static str) -> Option<ActionTemplate> {
    Some(ActionTemplate {
        title,
        noun: "GPU model",
        owner: ActionOwner::Platform,
        effort: Level::Medium,
        risk: Level::Medium,
    })
}

const TOO_LARGE: Pattern = Pattern {
    name: "commitment-too-large",
    label: "commitment is too large",
    action: action("Use the commitment for {}, and renew less of it"),
};

const TOO_SMALL: Pattern = Pattern {
    name: "commitment-too-small",
    label: "commitment is too small",
    action: action("Consider a larger commitment for {}"),
};

pub fn proposals(context: &LeverContext) -> Vec<Proposal> {
    let view = context.view;
    let mut by_model: BTreeMap<String, Vec<(&CommitmentRule, &CommitmentUse)>> = BTreeMap::new();
    for commitment in view.commitments() {
        let rule = &view.prices.commitments[commitment.number];
        by_model.entry(rule.model.to_lowercase()).or_default().push((rule, commitment));
    }
    let mut proposals: Vec<Proposal> = by_model.values().filter_map(|all| configured(context, all)).collect();
    proposals.extend(on_the_bill(context));
    proposals
}

/// One hour of all the commitments for a GPU model, in GPU-hours.
#[derive(Default)]
struct Hour {
    time: Interval,
    unused: f64,
    covered: f64,
    on_demand: f64,
    /// On nodes that the replay removes.
    released: f64,
}

impl Hour {
    fn length(&self) -> f64 {
        time::hours(self.time.length())
    }

    fn needed(&self) -> f64 {
        (self.covered + self.on_demand - self.released).max(0.0)
    }
}

/// Only the hours that the input shows and that no bill prices.
fn hours_of(context: &LeverContext, all: &[(&CommitmentRule, &CommitmentUse)]) -> Vec<Hour> {
    let mut hours: BTreeMap<usize, Hour> = BTreeMap::new();
    for one in all.iter().flat_map(|(_, commitment)| &commitment.hours) {
        if one.has_data && one.paid > GpuTime::ZERO && one.billed == GpuTime::ZERO {
            let hour =
                hours.entry(context.position(one.time.start)).or_insert(Hour { time: one.time, ..Hour::default() });
            hour.unused += one.unused.hours();
            hour.covered += one.used.hours();
            hour.on_demand = hour.on_demand.max(one.uncovered.hours());
        }
    }
    let view = context.view;
    for node in &context.fleet().nodes {
        let Some(&card) = node.cards.first().filter(|&&card| all[0].0.is_for(&view.ledger.cards[card])) else {
            continue;
        };
        for time in node.expected_release().iter() {
            for (_, hour) in hours.range_mut(context.position(time.start)..=context.position(time.end - 1)) {
                let Some(part) = hour.time.intersect(time) else { continue };
                let charge = view.charge_at(card, part.start);
                if charge.is_none_or(|charge| charge.payment.is_coverable()) {
                    hour.released += node.cards.len() as f64 * time::hours(part.length());
                }
            }
        }
    }
    hours.into_values().collect()
}

fn configured(context: &LeverContext, all: &[(&CommitmentRule, &CommitmentUse)]) -> Option<Proposal> {
    let view = context.view;
    let running: Vec<&CommitmentRule> = all
        .iter()
        .map(|&(rule, _)| rule)
        .filter(|rule| rule.term(view.zone).contains(context.window.end - 1))
        .collect();
    let newest = *running.iter().max_by_key(|rule| rule.from)?;
    let records = || view.ledger.cards.iter().enumerate().filter(|(_, record)| newest.is_for(record));
    // A commitment belongs to all GPUs of its model together.
    if records().next().is_none() || !records().all(|(_, record)| view.filter.keeps_whole(record)) {
        return None;
    }
    let hours = hours_of(context, all);
    let length: f64 = hours.iter().map(Hour::length).sum();
    let size: f64 = running.iter().map(|rule| rule.gpus).sum();
    let rate = running.iter().map(|rule| rule.gpus * rule.rate).sum::<f64>() / size;
    let on_demand = view.on_demand_rate(records().map(|(card, _)| card));
    let mean = |of: fn(&Hour) -> f64| hours.iter().map(of).sum::<f64>() / length;
    let peak = hours.iter().map(|hour| hour.needed() / hour.length()).reduce(f64::max)?;
    // Without an on-demand rate, only the GPUs that were never needed are known to be too many.
    let rates = Rates { committed: rate, on_demand: on_demand.unwrap_or(rate) };
    let needed = Levels::new(hours.iter().map(|hour| (hour.needed() / hour.length(), hour.length())));
    let best = if on_demand.is_some() { rates.cheapest_commitment(&needed) } else { peak.ceil().min(size) };
    let cost = |gpus| rates.cost_with(gpus, &needed);
    let saving = cost(size) - cost(best);
    if (best - size).abs() < 1.0 || saving < MIN_SAVED_SHARE * cost(size) {
        return None;
    }
    let monthly_saving = saving * HOURS_PER_MONTH / length;
    let evidence = vec![
        format!(
            "{size} GPUs are committed at {} an hour. On average {} of them did not run, and {} more ran on demand.",
            context.money(rate),
            quantity(mean(|hour| hour.unused)),
            quantity(mean(|hour| hour.on_demand))
        ),
        format!(
            "Without the nodes that can go, the work needed {} GPUs on average and {} at most. A commitment of {best} \
             GPUs would cost {} a month less.",
            quantity(mean(Hour::needed)),
            quantity(peak),
            context.money(monthly_saving)
        ),
    ];
    let history = format!(
        "The demand stays as it was in these {}{}, and the rates do not change.",
        duration((length * time::HOUR as f64) as i64),
        if length < time::hours(28 * DAY) { ", which is too short a time to base a purchase on" } else { "" }
    );
    if best > size {
        return Some(Proposal {
            source: SavingSource::Nodes,
            alone: Some(Estimate::new(0.0, monthly_saving, monthly_saving)),
            evidence,
            formula: format!(
                "On its own: the on-demand cost that {} more committed GPUs would cover, less their own cost. This is \
                 not in the total, because the other fixes lower the same demand.",
                best - size
            ),
            assumptions: vec![history],
            risk: "A commitment is paid for its whole term, even if the demand falls or a newer GPU is cheaper."
                .to_owned(),
            fix: format!(
                "Apply the other fixes first. If the demand stays, commit to up to {} more GPUs.",
                best - size
            ),
            ..Proposal::about(&TOO_SMALL, newest.model.as_str())
        });
    }
    let unused = records().filter(|(_, record)| record.listing == Listing::Commitment && record.card.node.is_empty());
    let like: Amount = unused.map(|(card, _)| view.unallocated_on(card)).sum();
    let end = running.iter().filter_map(|rule| rule.to).min().map_or(String::new(), |date| format!(" on {date}"));
    let times: Vec<Interval> = hours.iter().filter(|hour| hour.unused > 0.0).map(|hour| hour.time).collect();
    let mut proposal = too_large(context, &newest.model, (hours.iter().map(|hour| hour.unused).sum(), like), &times);
    proposal.assumptions.push(history);
    Some(Proposal {
        evidence,
        fix: format!("{} When the term ends{end}, renew only {best} GPUs.", proposal.fix),
        ..proposal
    })
}

fn too_large(context: &LeverContext, model: &str, (gpu_hours, like): (f64, Amount), times: &[Interval]) -> Proposal {
    let proposal = about_free_hours(context, &TOO_LARGE, model, (gpu_hours, like), times);
    let monthly = |amount: f64| Estimate::new(0.0, amount, amount).map(|one| context.monthly(one));
    Proposal {
        kind: SavingKind::Capacity,
        money: monthly(proposal.usage.cost.unwrap_or(0.0)),
        hours: monthly(gpu_hours),
        formula: format!("{} unused GPU-hours × the committed rate {}.", quantity(gpu_hours), context.scaling()),
        assumptions: vec![
            "The commitment is paid until its term ends, so its unused part is capacity and not cash. That is worth \
             nothing unless other work uses it, so the low estimate is zero."
                .to_owned(),
        ],
        risk: "With a smaller commitment, any growth pays the on-demand rate.".to_owned(),
        fix: "Move work that runs on demand or on spot onto this GPU model, or ask the provider to exchange the \
            commitment."
            .to_owned(),
        ..proposal
    }
}

/// A bill shows what was left unused, but not the size or the term of the commitment.
fn on_the_bill(context: &LeverContext) -> Vec<Proposal> {
    let view = context.view;
    let mut by_model: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for (card, record) in view.capacity() {
        if record.listing == Listing::Commitment && !record.card.node.is_empty() {
            by_model.entry(record.model_name()).or_default().push((card, record));
        }
    }
    let mut proposals = Vec::new();
    for (model, records) in by_model {
        let unused: Amount = records.iter().map(|&(card, _)| view.unallocated_on(card)).sum();
        let of_model = view.ledger.gpus().filter(|record| record.model_name() == model);
        let running = time::hours(of_model.map(|record| record.present.length()).sum());
        let share = unused.hours() / (unused.hours() + running);
        if unused.is_empty() || share < MIN_SAVED_SHARE {
            continue;
        }
        let times: Vec<Interval> = records.iter().flat_map(|(_, record)| record.present.iter()).collect();
        let proposal = too_large(context, model, (unused.hours(), unused), &times);
        proposals.push(Proposal {
            evidence: vec![format!(
                "The bill has {} unused GPU-hours under {}. That is {} of what is paid for in this GPU model.",
                quantity(unused.hours()),
                some_of(records.iter().map(|(_, record)| &record.card.node)),
                percent(share)
            )],
            fix: format!(
                "{} Check that it is for the right region and instance type, and renew less of it.",
                proposal.fix
            ),
            ..proposal
        });
    }
    proposals
}
