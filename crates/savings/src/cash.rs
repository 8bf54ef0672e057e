//! Divides each saving into cash and capacity, by a replay of the work with all changes applied.

use gputhrift_ledger::{HoldingId, Ledger, Listing};
use gputhrift_levers::{Finding, Lever, LeverContext, SavingClaim, WorkChange};
use gputhrift_model::finding::{Estimate, SavingKind};
use gputhrift_model::words::percent;
use gputhrift_replay::fleet::{Case, Change, Cut, Cutter, Gain};
use rayon::prelude::*;
use smallvec::SmallVec;

/// A smaller part of a saving is within the error of the replay, and is not called cash.
const SMALLEST_CASH_PART: f64 = 0.01;

/// The factors that turn the cost of freed time into cash and into capacity, for each [`Case`].
#[derive(Clone, Copy, PartialEq)]
struct Division {
    cash: [f64; 3],
    capacity: [f64; 3],
    /// In the expected case, the part of the cost that becomes cash only if the remaining work is packed.
    packed: f64,
}

impl Division {
    const ALL_CAPACITY: Self = Self { cash: [0.0; 3], capacity: [1.0; 3], packed: 0.0 };

    /// `amounts` gives the cash of a gain, and the part of the freed time that is no longer paid for.
    fn new(gains: [Gain; 3], amounts: fn(Gain) -> (f64, f64)) -> Self {
        let part = |amount: f64, gain: Gain| {
            let part = if gain.freed > 0.0 { amount / gain.freed } else { 0.0 };
            if part < SMALLEST_CASH_PART { 0.0 } else { (part * 1e9).round() / 1e9 }
        };
        let expected = gains[Case::Expected as usize];
        Self {
            cash: gains.map(|gain| part(amounts(gain).0, gain)),
            capacity: gains.map(|gain| (1.0 - part(amounts(gain).1, gain)).max(0.0)),
            packed: part(expected.packed.min(amounts(expected).0), expected),
        }
    }

    /// Without the gain from the other GPUs of a node.
    fn of_own_gpus(self) -> Self {
        Self { cash: self.capacity.map(|capacity| 1.0 - capacity), ..self }
    }

    fn mean(all: &[Self]) -> Self {
        if all.iter().all(|one| *one == all[0]) {
            return all.first().copied().unwrap_or(Self::ALL_CAPACITY);
        }
        let mean = |factors: fn(&Self) -> [f64; 3]| {
            [0, 1, 2].map(|case| all.iter().map(|one| factors(one)[case]).sum::<f64>() / all.len() as f64)
        };
        let packed = all.iter().map(|one| one.packed).sum::<f64>() / all.len() as f64;
        Self { cash: mean(|one| one.cash), capacity: mean(|one| one.capacity), packed }
    }

    /// The cash and the capacity in an amount of money.
    fn apply(self, money: Estimate) -> (Estimate, Estimate) {
        let times = |[low, expected, high]: [f64; 3]| {
            let [own_low, own_expected, own_high] = by_case(money);
            Estimate::new(own_low * low, own_expected * expected, own_high * high)
        };
        (times(self.cash), times(self.capacity))
    }
}

fn by_case(estimate: Estimate) -> [f64; 3] {
    [estimate.low, estimate.expected, estimate.high].map(|figure| figure.unwrap_or(0.0))
}

/// Tells apart the findings that draw on one holding.
type Origin = (Lever, &'static str, SavingKind);

fn origin(finding: &Finding) -> Origin {
    (finding.lever, finding.pattern, finding.price_kind)
}

/// The result of the replay for the whole fleet.
#[derive(Default)]
pub struct Divisions {
    /// In the levers' order.
    divisions: Vec<(Origin, Division)>,
    /// Each holding with the positions of its divisions. It is sorted.
    by_holding: Vec<(HoldingId, usize)>,
    /// By pool. It is empty if no work was changed.
    high_part: Vec<f64>,
}

/// Most findings are about one GPU.
pub type Holdings = SmallVec<[HoldingId; 1]>;

/// The holdings whose time the claim's fix frees. Call this before the claims are combined, which drops some.
pub fn holdings(claim: &SavingClaim, context: &LeverContext) -> Holdings {
    let mut holdings: Holdings = match &claim.change {
        WorkChange::None | WorkChange::RemoveNodes(_) => Holdings::new(),
        WorkChange::Release(cuts) => cuts[Case::High as usize].iter().map(|cut| cut.holding).collect(),
        _ => runs(claim, context).concat().into(),
    };
    holdings.sort_unstable();
    holdings.dedup();
    holdings
}

fn runs<'a>(claim: &SavingClaim, context: &'a LeverContext) -> Vec<&'a [HoldingId]> {
    let runs = claim.workloads.iter().flat_map(|&index| &context.workloads[index].runs);
    runs.map(|run| &*run.holdings).collect()
}

/// Whether the claim's cash depends on what happens in the rest of the fleet.
fn needs_replay(claim: &SavingClaim, holdings: &[HoldingId], context: &LeverContext) -> bool {
    matches!(claim.change, WorkChange::RemoveNodes(_)) || holdings.iter().any(|id| context.fleet().can_save_on(id.card))
}

pub fn cuts(claim: &SavingClaim, context: &LeverContext, case: Case, cutter: &mut Cutter) -> Vec<Cut> {
    let hours = by_case(claim.finding.monthly_gpu_hours)[case as usize] / context.monthly(1.0);
    let saves = by_case(claim.finding.monthly_saving)[case as usize] > 0.0;
    match &claim.change {
        WorkChange::Release(cuts) => cutter.exactly(&cuts[case as usize]),
        WorkChange::ShorterRuns => cutter.shorter_runs(&runs(claim, context), hours),
        WorkChange::FewerReplicas | WorkChange::SharedGpus => cutter.fewer_replicas(&runs(claim, context), hours),
        WorkChange::Relocate if saves => cutter.ends(&runs(claim, context).concat(), 1.0),
        WorkChange::Relocate | WorkChange::None | WorkChange::RemoveNodes(_) => Vec::new(),
    }
}

impl Divisions {
    /// The claims must be those of the whole fleet, combined and in the levers' order. Each comes with its holdings.
    pub fn new(claims: &[SavingClaim], holdings: &[Holdings], context: &LeverContext) -> Self {
        let mut changing: Vec<_> = claims.iter().zip(holdings).collect();
        changing.retain(|(claim, holdings)| !holdings.is_empty() && needs_replay(claim, holdings, context));
        if changing.is_empty() {
            return Self::default();
        }
        let gains = context.fleet().gains(context.view, changing.len(), |case| {
            let mut cutter = Cutter::new(context.view.ledger);
            changing.iter().map(move |&(claim, _)| Change {
                cuts: cuts(claim, context, case, &mut cutter),
                rank: claim.finding.lever as usize,
                keeps_cpus: matches!(claim.change, WorkChange::SharedGpus),
            })
        });

        let mut all = Self { high_part: gains.high_part, ..Self::default() };
        for ((claim, holdings), gains) in changing.into_iter().zip(gains.by_change) {
            if gains.iter().all(|gain| gain.freed == 0.0) {
                continue;
            }
            let division = match claim.change {
                // The new place is rented by the node too, so the free GPUs that the work leaves behind are no gain.
                WorkChange::Relocate => Division::new(gains, |gain| (gain.moved_on_demand, gain.worth_moving)),
                _ => Division::new(gains, |gain| (gain.cash, gain.unpaid)),
            };
            all.by_holding.extend(holdings.iter().map(|&id| (id, all.divisions.len())));
            all.divisions.push((origin(&claim.finding), division));
        }
        all.by_holding.par_sort_unstable();
        all
    }

    /// A finding that took no time of its own, because an earlier one took it all, is divided as that one is.
    fn of(&self, finding: &Finding, holdings: &[HoldingId]) -> Division {
        let of_holding = |id: &HoldingId| {
            let later = &self.by_holding[self.by_holding.partition_point(|(other, _)| other < id)..];
            let all =
                || later.iter().take_while(|(other, _)| other == id).map(|&(_, position)| &self.divisions[position]);
            let own = all().find(|(one, _)| *one == origin(finding)).map(|&(_, division)| division);
            let earlier = || all().last().map(|(_, division)| division.of_own_gpus());
            own.or_else(earlier).unwrap_or(Division::ALL_CAPACITY)
        };
        Division::mean(&holdings.iter().map(of_holding).collect::<Vec<_>>())
    }

    /// Sets the finding's cash, its capacity and its kind.
    pub fn divide(&self, claim: &mut SavingClaim, holdings: &[HoldingId], context: &LeverContext) {
        let is_replayed = needs_replay(claim, holdings, context);
        let finding = &mut claim.finding;
        if let WorkChange::RemoveNodes(nodes) = &claim.change {
            self.limit_high(finding, nodes, context);
            allow_for_packing_error(finding, nodes, context);
        }
        let saves = finding.monthly_saving.high > Some(0.0) || finding.monthly_saving_alone.high > Some(0.0);
        if !is_replayed || holdings.is_empty() || !saves {
            return finding.count_as_own_kind();
        }
        let division = self.of(finding, holdings);
        let (cash, capacity) = division.apply(finding.monthly_saving);
        let (cash_alone, capacity_alone) = division.apply(finding.monthly_saving_alone);
        let frees_capacity = capacity.high > Some(0.0) || capacity_alone.high > Some(0.0);
        let is_cash = cash.expected > Some(0.0)
            || !frees_capacity
            || (capacity.expected == Some(0.0) && (cash.high > Some(0.0) || cash_alone.expected > Some(0.0)));

        finding.kind = if is_cash { SavingKind::Cash } else { SavingKind::Capacity };
        (finding.monthly_saving, finding.monthly_saving_alone) =
            if is_cash { (cash, cash_alone) } else { (capacity, capacity_alone) };
        (finding.monthly_cash, finding.cash_alone) = (cash, cash_alone);
        (finding.monthly_capacity, finding.capacity_alone) =
            if frees_capacity { (capacity, capacity_alone) } else { Default::default() };
        explain(finding, division, holdings, context.view.ledger);
        qualify_fix(finding, division, &claim.change);
    }

    /// Takes from the high estimate of a finding about nodes what other findings already expect.
    fn limit_high(&self, finding: &mut Finding, nodes: &[usize], context: &LeverContext) {
        let (mut all, mut left) = (0.0, 0.0);
        for node in nodes.iter().map(|&node| &context.fleet().nodes[node]) {
            let extra = node.cash.map_or(0.0, |[_, expected, high]| high - expected);
            all += extra;
            left += extra * self.high_part.get(node.pool).unwrap_or(&1.0);
        }
        if let Estimate { expected: Some(expected), high: Some(high), .. } = &mut finding.monthly_saving
            && left < all
        {
            *high = *expected + (*high - *expected) * left / all;
        }
    }
}

/// A real scheduler makes other choices than the replay, and can do a little better even than its high case. It cannot
/// do with fewer nodes than the GPUs alone need.
fn allow_for_packing_error(finding: &mut Finding, nodes: &[usize], context: &LeverContext) {
    /// As a share of the gain from packing. See docs/accuracy.md.
    const PACKING_ERROR: f64 = 0.25;
    let Estimate { low: Some(low), expected: Some(expected), high: Some(high) } = &mut finding.monthly_saving else {
        return;
    };
    let fleet = context.fleet();
    let possible = nodes.iter().map(|&node| &fleet.pools[fleet.nodes[node].pool]).filter_map(|pool| {
        let [low, expected, high] = pool.needed_node_hours;
        (low > expected).then(|| (high - pool.fewest_node_hours).max(0.0) / (low - expected))
    });
    *high += (*expected - *low) * possible.fold(PACKING_ERROR, f64::min);
}

/// Adds to the fix what else its cash depends on.
fn qualify_fix(finding: &mut Finding, division: Division, change: &WorkChange) {
    let [cash, capacity] = [division.cash, division.capacity].map(|factors| factors[Case::Expected as usize]);
    if matches!(change, WorkChange::Relocate) && capacity >= 0.05 {
        finding.wording.amend(move |text| text.fix += &if cash > 0.0 {
            format!(
                " Move only about {} of this work, from whole nodes. The rest is on nodes that stay or that a \
                 commitment pays for, so moving it could raise what you pay.",
                percent(1.0 - capacity)
            )
        } else {
            " Do this only if other work needs these GPUs. Their nodes stay or a commitment pays for them, so moving \
             the work could raise what you pay."
                .to_owned()
        });
    }
    if cash > 0.0 && division.packed >= 0.05 * cash {
        let part = (division.packed / cash).min(1.0);
        finding.wording.amend(move |text| text.fix += &format!(
            " Then pack the remaining work onto fewer nodes, because {} of the cash depends on that. Run the report \
             again after this fix, and the `nodes` lever will write the settings for it.",
            percent(part)
        ));
    }
}

fn explain(finding: &mut Finding, division: Division, holdings: &[HoldingId], ledger: &Ledger) {
    let [cash, capacity] = [division.cash, division.capacity].map(|factors| factors[Case::Expected as usize]);
    if finding.worth() <= Some(0.0) {
        return;
    }
    if cash == 0.0 {
        return finding.wording.add_to_formula(
            "This is capacity and not cash, because in a replay of the work it removes no node that could stop being \
             paid for.",
        );
    }
    let has_no_node = |id: &HoldingId| {
        let record = &ledger.cards[id.card];
        record.listing == Listing::Implied || record.card.node.is_empty()
    };
    let assumption = if holdings.iter().any(has_no_node) {
        "The input does not list the nodes, so each GPU is assumed to be paid for only while it is held. Add the \
         scheduler's list of nodes to check this."
    } else {
        "Rented nodes are given back when they are no longer needed, for example by an autoscaler. A node that \
         several findings empty can go only when all of them are applied."
    };
    finding.wording.amend(move |text| {
        if (cash - 1.0).abs() >= 0.005 {
            text.formula += &format!(
                " Then × {cash:.2} for the cash, because only whole nodes beyond any commitment stop being paid for."
            );
        }
        if capacity >= 0.005 {
            text.formula += &format!(" {} of the freed time is still paid for, and is capacity.", percent(capacity));
        }
        text.assumptions.push(assumption.to_owned());
    });
}

/// Some findings do not come from the replay, so their sum with the others could exceed what is paid. The later
/// findings give way first.
pub fn limit_to_bill(claims: &mut [SavingClaim], bill: f64) {
    let mut left = bill;
    for finding in claims.iter_mut().map(|claim| &mut claim.finding) {
        if finding.monthly_cash.expected > Some(left + 0.005) {
            finding.wording.add_to_formula("The saving is limited to what the earlier findings leave of the cost.");
        }
        let Estimate { low, expected, .. } = &mut finding.monthly_cash;
        for figure in [low, expected].into_iter().flatten() {
            *figure = figure.min(left);
        }
        left -= finding.monthly_cash.expected.unwrap_or(0.0);
    }
    for finding in claims.iter_mut().map(|claim| &mut claim.finding) {
        if let Estimate { expected: Some(expected), high: Some(high), .. } = &mut finding.monthly_cash {
            *high = high.min(*expected + left);
            left = (left - (*high - *expected)).max(0.0);
        }
        finding.cash_alone = finding.cash_alone.map(|money| money.min(bill));
        if finding.kind == SavingKind::Cash {
            (finding.monthly_saving, finding.monthly_saving_alone) = (finding.monthly_cash, finding.cash_alone);
        }
    }
}
