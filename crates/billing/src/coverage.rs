//! Applies the commitments of the settings to the running GPUs, hour by hour.
//!
//! GPUs that the same commitments are for form a group. Within a group and a [`Tier`], every GPU gets the same part of
//! its hour covered, so that no tenant's cost depends on the order of the GPUs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gputhrift_ledger::{CardRecord, Ledger, Listing};
use gputhrift_model::catalog::name_words;
use gputhrift_model::time::{HOUR, Interval, Millis};
use gputhrift_model::units::{Fraction, GpuTime, Money, Rate, Share};

use crate::charge::{Charge, Payment};
use crate::charges::OwnCharge;
use crate::commitments::charge_of_unused;
use crate::hours::Hours;
use crate::prices::{Basis, PriceBook};
use crate::steps::Steps;
use crate::tally::Amount;

/// What became of a commitment in each hour of its term that lies in the window. A long time without any GPU is left
/// out, because missing data does not show that a commitment was unused.
#[derive(Clone, Debug)]
pub struct CommitmentUse {
    /// The commitment's position in the settings.
    pub number: usize,
    pub hours: Vec<CommitmentHour>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CommitmentHour {
    pub time: Interval,
    /// The sum of `used`, `unused` and `billed`.
    pub paid: GpuTime,
    pub used: GpuTime,
    pub unused: GpuTime,
    /// The part that an imported bill accounts for, and prices.
    pub billed: GpuTime,
    /// All running GPUs that the commitment could cover. Those that a bill prices are not among them.
    pub eligible: GpuTime,
    /// The part of `eligible` that no commitment covers, at the GPUs' own rates.
    pub uncovered: Amount,
    /// False if the input shows no GPU of any model in this hour, which may mean that data is missing.
    pub has_data: bool,
}

/// The order in which running GPUs use up a commitment. GPUs that a bill prices keep the bill's price. They count only
/// so that the same commitment is not paid twice: once in the bill, and once as unused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tier {
    CommittedInBill,
    Reserved,
    OnDemand,
    OnDemandInBill,
}

const TIERS: [Tier; 4] = [Tier::CommittedInBill, Tier::Reserved, Tier::OnDemand, Tier::OnDemandInBill];

impl Tier {
    fn is_billed(self) -> bool {
        matches!(self, Self::CommittedInBill | Self::OnDemandInBill)
    }

    /// The tier of an hour that no bill prices. `None` if no commitment may cover it.
    fn of(own: OwnCharge, prices: &PriceBook) -> Option<Self> {
        let basis = own.charge.map(|charge| charge.basis);
        // A price with `committed = true` describes a contract of its own.
        let is_contracted = basis.and_then(|basis| prices.rule(basis)).is_some_and(|rule| rule.committed);
        match own.payment {
            _ if basis == Some(Basis::Bill) || is_contracted => None,
            Payment::OnDemand => Some(Self::OnDemand),
            Payment::Reserved => Some(Self::Reserved),
            Payment::Spot | Payment::Committed | Payment::Owned => None,
        }
    }
}

/// The running GPUs of one group and tier in one hour.
#[derive(Clone, Debug, Default)]
struct Demand {
    /// At the GPUs' own rates.
    running: Amount,
    /// The position of each commitment that covers some of it, and how much.
    covered: Vec<(usize, GpuTime)>,
}

impl Demand {
    fn uncovered_time(&self) -> GpuTime {
        self.running.time - self.covered.iter().map(|&(_, time)| time).sum()
    }

    fn uncovered(&self) -> Amount {
        self.running.part(Fraction::new(self.uncovered_time().0, self.running.time.0))
    }
}

/// One hour's demand, by group and tier.
type HourDemand = Vec<[Demand; TIERS.len()]>;

struct Commitment {
    number: usize,
    gpus: f64,
    term: Interval,
    groups: Vec<usize>,
}

#[derive(Default)]
pub(crate) struct Coverage {
    pub hours: Hours,
    /// In the order in which they are applied.
    commitments: Vec<Commitment>,
    /// By position in the settings.
    rates: Vec<Rate>,
    /// By record. Empty if there are no commitments.
    groups: Vec<Option<usize>>,
    /// By hour.
    demand: Vec<HourDemand>,
    /// Only the commitments whose term touches the window, in the order of the settings.
    pub uses: Vec<CommitmentUse>,
}

impl Coverage {
    pub fn new(ledger: &Ledger, prices: &PriceBook, own: &[Steps<OwnCharge>]) -> Self {
        // In some time zones, a term starts and ends inside a clock hour.
        let terms = prices.commitments.iter().map(|rule| rule.term(&prices.zone));
        let hours = Hours::new(ledger.window.unwrap_or_default(), terms.flat_map(|term| [term.start, term.end]));
        if prices.commitments.is_empty() {
            return Self { hours, ..Self::default() };
        }
        let (groups, members) = groups(ledger, prices);
        let mut has_data = vec![false; hours.count()];
        let mut coverage = Self {
            commitments: in_order(prices, &members),
            rates: prices.commitments.iter().map(|rule| rule.hourly_rate()).collect(),
            groups,
            demand: vec![vec![Default::default(); members.len()]; hours.count()],
            uses: Vec::new(),
            hours,
        };
        for (card, record) in ledger.cards.iter().enumerate().filter(|(_, record)| !is_unused(record, prices)) {
            for position in record.hours.iter().filter_map(|hour| coverage.hours.position(hour.slot)) {
                has_data[position] = true;
            }
            coverage.add_demand(card, record, &own[card], prices);
        }
        coverage.settle_all(&has_data);
        coverage
    }

    pub fn group_of(&self, card: usize) -> Option<usize> {
        self.groups.get(card).copied().flatten()
    }

    fn add_demand(&mut self, card: usize, record: &CardRecord, own: &Steps<OwnCharge>, prices: &PriceBook) {
        let Some(group) = self.group_of(card) else { return };
        for (hour, time) in record.hours.iter().zip(paid_time(record)) {
            let own = own.at(hour.slot);
            let Some(position) = self.hours.position(hour.slot) else { continue };
            let mut add = |tier: Tier, time| self.demand[position][group][tier as usize].running.add(time, own.charge);
            match (Tier::of(own, prices), own.charge) {
                (Some(tier), _) => add(tier, time),
                (None, Some(charge)) if charge.basis == Basis::Bill && charge.payment != Payment::Spot => {
                    let is_on_demand = charge.payment == Payment::OnDemand;
                    let on_demand = if is_on_demand { charge.uncovered(time) } else { GpuTime::ZERO };
                    add(Tier::OnDemandInBill, on_demand);
                    add(Tier::CommittedInBill, time - on_demand);
                }
                _ => {}
            }
        }
    }

    fn settle_all(&mut self, has_data: &[bool]) {
        let mut uses: BTreeMap<usize, Vec<CommitmentHour>> = BTreeMap::new();
        let is_missing = |run: &[bool]| !run[0] && run.len() as Millis * HOUR > Ledger::LONGEST_PAUSE;
        let missing = has_data.chunk_by(bool::eq).flat_map(|run| std::iter::repeat_n(is_missing(run), run.len()));
        for (position, (demand, is_missing)) in self.demand.iter_mut().zip(missing).enumerate() {
            if is_missing {
                continue;
            }
            for (commitment, mut hour) in settle(&self.commitments, self.hours.time(position), demand) {
                for &group in &commitment.groups {
                    for tier in [Tier::Reserved, Tier::OnDemand] {
                        hour.eligible += demand[group][tier as usize].running.time;
                        hour.uncovered += demand[group][tier as usize].uncovered();
                    }
                }
                hour.has_data = has_data[position];
                uses.entry(commitment.number).or_default().push(hour);
            }
        }
        self.uses = uses.into_iter().map(|(number, hours)| CommitmentUse { number, hours }).collect();
    }

    /// A record's charges with the commitments applied.
    pub fn apply(
        &self,
        card: usize,
        record: &CardRecord,
        own: &Steps<OwnCharge>,
        prices: &PriceBook,
    ) -> Steps<Option<Charge>> {
        let Some(group) = self.group_of(card) else { return own.map(|own| own.charge) };
        let charges = record.hours.iter().map(|hour| {
            let own = own.at(hour.slot);
            let demand = Tier::of(own, prices).and_then(|tier| self.demand_at(group, tier, hour.slot));
            (hour.slot, demand.and_then(|demand| self.blend(own, demand)).or(own.charge))
        });
        Steps::new(charges, None)
    }

    fn demand_at(&self, group: usize, tier: Tier, slot: Millis) -> Option<&Demand> {
        Some(&self.demand[self.hours.position(slot)?][group][tier as usize])
    }

    /// `None` if nothing covers the demand.
    fn blend(&self, own: OwnCharge, demand: &Demand) -> Option<Charge> {
        let &(first, _) = demand.covered.first()?;
        let own_rate = own.charge.map(|charge| charge.rate);
        let (running, uncovered) = (demand.running.time, demand.uncovered_time());
        let committed: Money = demand.covered.iter().map(|&(number, time)| time * self.rates[number]).sum();
        let rate = (committed + uncovered * own_rate.unwrap_or_default()).per(running);
        let is_whole = uncovered == GpuTime::ZERO;
        let payment = if is_whole && own.payment == Payment::OnDemand { Payment::Committed } else { own.payment };
        let basis = own.charge.filter(|_| !is_whole).map_or(Basis::Commitment(first), |charge| charge.basis);
        let covered = GpuTime(Share::WHOLE.0.into()).part(Fraction::new((running - uncovered).0, running.0));
        Some(Charge {
            own_rate,
            covered: Share(covered.0.max(1) as u32),
            billed_singly: own.charge.is_some_and(|charge| charge.billed_singly),
            ..Charge::new(rate, basis, payment)
        })
    }

    /// The commitments that cover an hour with this charge. Each comes with its part of the running time, which is
    /// returned first. `None` if no commitment of the settings covers it.
    pub fn covering(&self, card: usize, slot: Millis, charge: Charge) -> Option<(GpuTime, &[(usize, GpuTime)])> {
        if charge.covered == Share(0) || charge.basis == Basis::Bill {
            return None;
        }
        let tier = if charge.payment == Payment::Reserved { Tier::Reserved } else { Tier::OnDemand };
        let demand = self.demand_at(self.group_of(card)?, tier, slot)?;
        Some((demand.running.time, &demand.covered))
    }

    /// What no commitment covers in an hour, if each group's on-demand GPUs change by the given amount.
    pub fn uncovered_with(&self, position: usize, changes: impl Iterator<Item = (usize, Amount)>) -> Amount {
        let mut demand = self.demand[position].clone();
        for one in demand.iter_mut().flatten() {
            one.covered.clear();
        }
        for (group, change) in changes {
            let running = &mut demand[group][Tier::OnDemand as usize].running;
            *running += change;
            if running.time < GpuTime::ZERO {
                *running = Amount::default();
            }
        }
        settle(&self.commitments, self.hours.time(position), &mut demand);
        demand.iter().map(|tiers| tiers[Tier::OnDemand as usize].uncovered()).sum()
    }
}

fn is_unused(record: &CardRecord, prices: &PriceBook) -> bool {
    record.listing == Listing::Commitment && charge_of_unused(record, prices).is_some()
}

/// Returns each record's group, and the positions of each group's commitments.
fn groups(ledger: &Ledger, prices: &PriceBook) -> (Vec<Option<usize>>, Vec<Vec<usize>>) {
    let mut members: Vec<Vec<usize>> = Vec::new();
    let mut known: BTreeMap<(&str, &str, bool), Option<usize>> = BTreeMap::new();
    let mut groups = Vec::with_capacity(ledger.cards.len());
    for record in &ledger.cards {
        // A bill need not say which model its unused commitment is for.
        let is_for_any = record.listing == Listing::Commitment && record.card.model.is_empty();
        let group = *known.entry((&record.card.model, record.model_name(), is_for_any)).or_insert_with(|| {
            let mut own: Vec<usize> = (0..prices.commitments.len()).collect();
            own.retain(|&number| is_for_any || prices.commitments[number].is_for(record));
            if !own.is_empty() && !members.contains(&own) {
                members.push(own.clone());
            }
            members.iter().position(|other| *other == own)
        });
        groups.push(group.filter(|_| !is_unused(record, prices)));
    }
    (groups, members)
}

/// A commitment for `H100 PCIe` is applied before one for `H100`, which can also cover other GPUs.
fn in_order(prices: &PriceBook, members: &[Vec<usize>]) -> Vec<Commitment> {
    let mut commitments = Vec::new();
    for (number, rule) in prices.commitments.iter().enumerate() {
        let groups = (0..members.len()).filter(|&group| members[group].contains(&number)).collect();
        commitments.push(Commitment { number, gpus: rule.gpus, term: rule.term(&prices.zone), groups });
    }
    commitments.sort_by_key(|commitment| Reverse(name_words(&prices.commitments[commitment.number].model).len()));
    commitments
}

/// The GPU time that is paid for in each of a record's hours, whether or not anybody holds it.
pub(crate) fn paid_time(record: &CardRecord) -> Vec<GpuTime> {
    if matches!(record.listing, Listing::Telemetry | Listing::Scheduler) {
        return record.hours.iter().map(|hour| record.size.over(hour.present.into())).collect();
    }
    let (slots, mut times): (Vec<Millis>, Vec<GpuTime>) =
        record.hours.iter().map(|hour| (hour.slot, hour.unallocated)).unzip();
    for row in record.holdings.iter().flat_map(|holding| holding.hours.times()) {
        times[slots.partition_point(|&slot| slot <= row.slot).saturating_sub(1)] += row.held();
    }
    times
}

/// Covers one hour's demand, and returns what became of each commitment that is in effect.
fn settle<'a>(
    commitments: &'a [Commitment],
    hour: Interval,
    demand: &mut HourDemand,
) -> Vec<(&'a Commitment, CommitmentHour)> {
    let mut settled = Vec::new();
    for commitment in commitments {
        let Some(time) = commitment.term.intersect(hour) else { continue };
        let paid = GpuTime::of_gpus(commitment.gpus, time.length());
        let mut own = CommitmentHour { time, paid, unused: paid, ..CommitmentHour::default() };
        for tier in TIERS {
            let covered = cover(commitment, tier, own.unused, demand);
            own.unused = own.unused - covered;
            *(if tier.is_billed() { &mut own.billed } else { &mut own.used }) += covered;
        }
        // A bill that shows the commitment also shows how much of it was unused.
        let is_in_bill = |&group: &usize| !demand[group][Tier::CommittedInBill as usize].running.is_empty();
        if commitment.groups.iter().any(is_in_bill) {
            own.billed += std::mem::take(&mut own.unused);
        }
        settled.push((commitment, own));
    }
    settled
}

/// Divides up to `available` among the commitment's groups, by what each still needs. Returns how much was used.
fn cover(commitment: &Commitment, tier: Tier, available: GpuTime, demand: &mut HourDemand) -> GpuTime {
    let mut needed: GpuTime =
        commitment.groups.iter().map(|&group| demand[group][tier as usize].uncovered_time()).sum();
    let mut used = GpuTime::ZERO;
    for &group in &commitment.groups {
        let own = &mut demand[group][tier as usize];
        let wanted = own.uncovered_time();
        let rest = available - used;
        let given = if rest >= needed { wanted } else { rest.part(Fraction::new(wanted.0, needed.0)).min(wanted) };
        needed = needed - wanted;
        if given > GpuTime::ZERO {
            own.covered.push((commitment.number, given));
            used += given;
        }
    }
    used
}
