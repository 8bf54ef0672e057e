//! Applies each lever to what the earlier levers left of each workload, so that savings are not counted twice and
//! never exceed the bill.

use gputhrift_billing::Amount;
use gputhrift_levers::{Lever, LeverContext, SavingClaim, SavingSource, Workload, lineage};
use gputhrift_model::finding::Estimate;
use rayon::prelude::*;

/// What the levers so far have left of one workload.
struct Remainder {
    /// The monthly cost before any lever, without the dormant and stuck hours that are claimed as waste.
    money: f64,
    /// The monthly GPU-hours that were neither dormant nor stuck.
    hours: f64,
    weight: f64,
    cost_share: f64,
    hours_share: f64,
    energy_share: f64,
    changed_by: Vec<Lever>,
}

impl Remainder {
    fn of(workload: &Workload, context: &LeverContext) -> Self {
        let reclaimed = if workload.is_reclaimed { workload.wasted() } else { Amount::default() };
        let money = context.monthly((workload.allocated().money - reclaimed.money).amount());
        let used = workload.used().hours();
        let (weight, hours) = (if money > 0.0 { money } else { used }, context.monthly(used));
        Self { money, hours, weight, cost_share: 1.0, hours_share: 1.0, energy_share: 1.0, changed_by: Vec::new() }
    }

    /// The whole cost, and the share of it that is left.
    fn cost(&mut self) -> (f64, &mut f64) {
        (self.money, &mut self.cost_share)
    }

    /// All hours, and the share of them that is left.
    fn hours(&mut self) -> (f64, &mut f64) {
        (self.hours, &mut self.hours_share)
    }

    /// An earlier lever that changed the workload, and that cannot be combined with this one.
    fn conflict(&self, lever: Lever) -> Option<Lever> {
        let lists = |one: Lever, other: Lever| one.combination().conflicts_with.contains(&other);
        self.changed_by.iter().copied().find(|&earlier| lists(earlier, lever) || lists(lever, earlier))
    }
}

fn draws_on_workloads(claim: &SavingClaim) -> bool {
    match claim.source {
        SavingSource::Hours | SavingSource::Energy { .. } | SavingSource::Cooling { .. } => true,
        SavingSource::Waste | SavingSource::Elsewhere | SavingSource::Nodes => false,
    }
}

/// The claims must be in the levers' order. `unallocated` is the part of the monthly bill that no workload causes.
pub fn in_order(claims: &mut [SavingClaim], context: &LeverContext, unallocated: f64) {
    let mut remainders: Vec<Remainder> =
        context.workloads.par_iter().map(|workload| Remainder::of(workload, context)).collect();
    for claim in claims.iter_mut().filter(|claim| draws_on_workloads(claim)) {
        take_expected(claim, &mut remainders);
    }
    for SavingClaim { finding, workloads, .. } in claims.iter_mut().filter(|claim| draws_on_workloads(claim)) {
        // High estimates share what all the expected ones leave, so that even their sum stays within the bill.
        if let Estimate { expected: Some(expected), high: Some(high), .. } = &mut finding.monthly_saving {
            *high = *expected + draw(*high - *expected, workloads, &mut remainders, Remainder::cost);
        }
        if let Estimate { expected: Some(expected), high: Some(high), .. } = &mut finding.monthly_gpu_hours {
            *high = *expected + draw(*high - *expected, workloads, &mut remainders, Remainder::hours);
        }
        let lineages = context.select(workloads).map(|workload| lineage(workload.allocation, &workload.settings));
        finding.covers.extend(lineages);
    }
    limit_to_unallocated(claims, unallocated);
}

/// Levers may price energy by the site's tables, which the bill does not use. So a saving could exceed what is paid.
fn limit_to_unallocated(claims: &mut [SavingClaim], mut left: f64) {
    let mut limited = Vec::new();
    for SavingClaim { finding, .. } in claims.iter_mut().filter(|claim| claim.source == SavingSource::Elsewhere) {
        let Estimate { low: Some(low), expected: Some(expected), high: Some(high) } = &mut finding.monthly_saving
        else {
            continue;
        };
        if *expected > left + 1e-6 {
            finding.wording.add_to_formula("The saving is limited to what the bill includes for this.");
        }
        *expected = expected.min(left);
        *low = low.min(*expected);
        left -= *expected;
        limited.push((*expected, high));
    }
    for (expected, high) in limited {
        *high = high.min(expected + left);
        left = (left - (*high - expected)).max(0.0);
    }
}

/// Takes up to `wanted` from what is left of the workloads' cost or hours, and returns the amount taken.
fn draw(
    wanted: f64,
    workloads: &[usize],
    remainders: &mut [Remainder],
    part: fn(&mut Remainder) -> (f64, &mut f64),
) -> f64 {
    let mut available = 0.0;
    for &index in workloads {
        let (whole, share) = part(&mut remainders[index]);
        available += whole * *share;
    }
    let drawn = wanted.min(available);
    if drawn > 0.0 {
        for &index in workloads {
            *part(&mut remainders[index]).1 *= 1.0 - drawn / available;
        }
    }
    drawn.max(0.0)
}

fn take_expected(claim: &mut SavingClaim, remainders: &mut [Remainder]) {
    let SavingClaim { finding, workloads, source, .. } = claim;
    let lever = finding.lever;
    let total_weight: f64 = workloads.iter().map(|&index| remainders[index].weight).sum();
    if let Some(earlier) = workloads.iter().find_map(|&index| remainders[index].conflict(lever)) {
        finding.wording.amend(move |text| {
            text.assumptions.push(format!(
                "The total does not count this saving for workloads that the `{}` lever changes first.",
                earlier.name()
            ))
        });
        workloads.retain(|&index| remainders[index].conflict(lever).is_none());
    }
    let mean = |share: fn(&Remainder) -> f64| {
        let weighted = workloads.iter().map(|&index| remainders[index].weight * share(&remainders[index]));
        weighted.sum::<f64>() / total_weight.max(f64::MIN_POSITIVE)
    };
    let hours_share = mean(|left| left.hours_share);
    let money_share =
        if *source == SavingSource::Hours { mean(|left| left.cost_share) } else { mean(|left| left.energy_share) };
    if (1e-9..0.995).contains(&money_share) {
        finding.wording.amend(move |text| {
            text.formula += &format!(" Then × {money_share:.2}, which is the part that earlier levers leave.");
        });
    }

    let fixed_cost = if let SavingSource::Cooling { monthly_cost } = *source { monthly_cost } else { 0.0 };
    let money = finding.monthly_saving.map(|money| ((money + fixed_cost) * money_share - fixed_cost).max(0.0));
    let expected = money.expected.map(|wanted| draw(wanted, workloads, remainders, Remainder::cost));
    if money.expected.zip(expected).is_some_and(|(wanted, drawn)| wanted > drawn + 0.005) {
        finding.wording.add_to_formula("The saving is limited to the cost of these workloads.");
    }
    let low = money.low.zip(expected).map(|(low, expected)| low.min(expected));
    finding.monthly_saving = Estimate { low, expected, ..money };
    finding.monthly_gpu_hours = finding.monthly_gpu_hours.map(|hours| hours * hours_share);

    let hours_left = |&index: &usize| remainders[index].hours * remainders[index].hours_share;
    let hours: f64 = workloads.iter().map(hours_left).sum();
    let freed = (finding.monthly_gpu_hours.expected.unwrap_or(0.0) / hours.max(f64::MIN_POSITIVE)).min(1.0);
    let has_effect = freed > 0.0 || expected > Some(0.0);
    let energy_saved = if let SavingSource::Energy { saved_share } = *source {
        saved_share
    } else if has_effect && lever.combination().changes_gpus {
        1.0
    } else {
        freed
    };
    for &index in workloads.iter() {
        let left = &mut remainders[index];
        left.hours_share *= 1.0 - freed;
        left.energy_share *= 1.0 - energy_saved;
        if has_effect {
            left.changed_by.push(lever);
        }
    }
}
