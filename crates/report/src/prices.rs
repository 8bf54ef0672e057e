//! Lists the prices that a report used.

use std::collections::BTreeMap;

use gputhrift_billing::{Basis, Charge, Payment, View};
use gputhrift_model::finding::SavingKind;
use gputhrift_model::time::Millis;
use gputhrift_model::units::Share;

use crate::document::PriceUsed;

/// What makes a row of its own, apart from the model.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Terms {
    basis: Basis,
    kind: SavingKind,
    /// Only a bill has several kinds of price under one basis.
    billed_as: Option<Payment>,
}

impl Terms {
    fn of(charge: &Charge) -> Self {
        let billed_as = (charge.basis == Basis::Bill).then_some(charge.payment);
        Self { basis: charge.basis, kind: charge.kind, billed_as }
    }

    fn describe(self, view: &View) -> String {
        let source = match self.basis {
            Basis::Flag => "--gpu-price".to_owned(),
            Basis::Indicative => "indicative".to_owned(),
            Basis::Rule(position) => view.prices.rules[position].describe(),
            Basis::Commitment(position) => return format!("commitment {}", position + 1),
            Basis::Bill => return format!("imported bill, {}", self.billed_as.map_or("", Payment::name)),
        };
        let says_so = view
            .prices
            .rule(self.basis)
            .is_some_and(|rule| rule.committed || rule.owned.is_some() || rule.capacity_type.is_some());
        if self.kind == SavingKind::Capacity && !says_so { format!("{source}, on reserved nodes") } else { source }
    }
}

#[derive(Default)]
struct Sums {
    time: f64,
    rate_by_time: f64,
    power_assumed: f64,
}

/// Each priced slot of a GPU, with its time in the fleet. All hours are one if they have the same price of their own.
fn charged_times(view: &View, card: usize) -> impl Iterator<Item = (Millis, Millis, Charge)> {
    let hours = &view.ledger.cards[card].hours;
    let steady = view.steady_charge(card).flatten().filter(|charge| charge.covered == Share(0)).zip(hours.slots());
    let each = steady.is_none().then(|| view.charged_hours(card)).into_iter().flatten();
    let each = each.filter_map(|(hour, charge)| Some((hour.slot, hour.present.into(), charge?)));
    steady.map(|(charge, (first, _))| (first, hours.totals().present, charge)).into_iter().chain(each)
}

/// An hour that a commitment covers in part is listed under both of its prices, and not at their mean.
pub fn prices(view: &View) -> Vec<PriceUsed> {
    let mut used: BTreeMap<(&str, Terms), Sums> = BTreeMap::new();
    for (card, record) in view.capacity() {
        let mut commitments = vec![false; view.prices.commitments.len()];
        let mut hours = charged_times(view, card).peekable();
        while let Some(terms) = hours.peek().map(|(.., charge)| Terms::of(charge)) {
            let mut sums = Sums::default();
            while let Some((slot, time, charge)) = hours.next_if(|(.., charge)| Terms::of(charge) == terms) {
                let mut rate = charge.rate;
                if charge.covered > Share(0) && charge.basis != Basis::Bill {
                    rate = charge.own_rate.unwrap_or_default();
                    for position in view.commitments_on(card, slot, charge) {
                        commitments[position] = true;
                    }
                }
                let time = time as f64;
                sums.time += time;
                sums.rate_by_time += time * rate.amount();
                sums.power_assumed += if charge.power_is_assumed { time } else { 0.0 };
            }
            if let Basis::Commitment(position) = terms.basis {
                commitments[position] = true;
                continue;
            }
            let all = used.entry((record.model_name(), terms)).or_default();
            all.time += sums.time;
            all.rate_by_time += sums.rate_by_time;
            all.power_assumed += sums.power_assumed;
        }
        for (position, rule) in view.prices.commitments.iter().enumerate().filter(|&(at, _)| commitments[at]) {
            let terms = Terms { basis: Basis::Commitment(position), kind: SavingKind::Capacity, billed_as: None };
            used.insert((record.model_name(), terms), Sums { time: 1.0, rate_by_time: rule.rate, power_assumed: 0.0 });
        }
    }
    let describe = |((model, terms), sums): ((&str, Terms), Sums)| PriceUsed {
        model: model.to_owned(),
        basis: terms.describe(view),
        indicative: terms.basis == Basis::Indicative,
        kind: terms.kind,
        rate: sums.rate_by_time / sums.time,
        assumed_power_share: sums.power_assumed / sums.time,
    };
    used.into_iter().map(describe).collect()
}
