//! The `[[commitment]]` tables of the settings, and the records that put their unused part into the ledger.

use std::collections::BTreeMap;
use std::sync::Arc;

use gputhrift_ledger::{Calendar, CardHour, CardRecord, Ledger, Listing};
use gputhrift_model::catalog::Catalog;
use gputhrift_model::patterns::model_matches;
use gputhrift_model::settings::values;
use gputhrift_model::telemetry::Card;
use gputhrift_model::time::{self, END_OF_TIME, Interval, Millis};
use gputhrift_model::units::{Fraction, GpuTime, Rate, Share};
use jiff::{civil::Date, tz::TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::charge::{Charge, Payment};
use crate::charges::own_charges;
use crate::coverage::{CommitmentUse, Coverage};
use crate::prices::{Basis, PriceBook};

/// One `[[commitment]]` table: a number of GPUs that you pay for during a term, whether they run or not.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommitmentRule {
    /// GPU model that the commitment covers, such as `H100`. Whole words are compared, as in `[[price]]`.
    pub model: String,
    /// Number of GPUs that are paid for in every hour of the term.
    #[serde(deserialize_with = "gpus")]
    pub gpus: f64,
    /// Price of one committed GPU-hour, in the currency set by `currency`. Include its share of any upfront payment.
    #[serde(deserialize_with = "values::price")]
    pub rate: f64,
    /// First day of the term, in the time zone set by `timezone`. If it is not set, the term has no start.
    #[serde(default, deserialize_with = "values::date")]
    #[schemars(with = "Option<String>")]
    pub from: Option<Date>,
    /// Day on which the term ends (exclusive). If it is not set, the term has no end.
    #[serde(default, deserialize_with = "values::date")]
    #[schemars(with = "Option<String>")]
    pub to: Option<Date>,
}

fn gpus<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    values::gpus(input).map(Option::unwrap_or_default)
}

impl CommitmentRule {
    pub fn term(&self, zone: &TimeZone) -> Interval {
        time::between_days(self.from, self.to, zone, Interval::new(0, END_OF_TIME))
    }

    pub fn hourly_rate(&self) -> Rate {
        Rate::per_hour(self.rate)
    }

    pub fn is_for(&self, record: &CardRecord) -> bool {
        model_matches(&self.model, &record.card, record.model.as_deref())
    }
}

/// Names the commitment at this position in the settings.
pub fn commitment_id(position: usize) -> String {
    format!("commitment-{}", position + 1)
}

pub fn check_commitments(rules: &[CommitmentRule]) -> Result<(), String> {
    for (position, rule) in rules.iter().enumerate() {
        let cause = if rule.model.trim().is_empty() {
            "needs a `model`, such as \"H100\""
        } else if rule.gpus == 0.0 {
            "needs more than 0 `gpus`"
        } else if rule.from.zip(rule.to).is_some_and(|(from, to)| from >= to) {
            "needs a `from` date that is before its `to` date"
        } else {
            continue;
        };
        return Err(format!("[[commitment]] number {} {cause}", position + 1));
    }
    Ok(())
}

/// Adds a record for each commitment that is not fully used. The ledger must have the whole fleet, and the records of
/// any imported bill.
pub fn add_unused_commitments(ledger: &mut Ledger, prices: &PriceBook, catalog: &Catalog) {
    let Some(window) = ledger.window.filter(|_| !prices.commitments.is_empty()) else { return };
    let calendar = Calendar::new(window, &prices.zone);
    let coverage = Coverage::new(ledger, prices, &own_charges(ledger, prices, &calendar));
    for commitment in &coverage.uses {
        let mut record = named_record(commitment.number, &prices.commitments[commitment.number], ledger, catalog);
        add_unused_hours(&mut record, commitment, &calendar);
        if !record.hours.is_empty() {
            ledger.cards.push(record);
        }
    }
}

/// `None` if the record is not that of a commitment in the settings.
pub(crate) fn charge_of_unused(record: &CardRecord, prices: &PriceBook) -> Option<Charge> {
    let position = (0..prices.commitments.len()).find(|&position| commitment_id(position) == record.card.index)?;
    Some(Charge::new(prices.commitments[position].hourly_rate(), Basis::Commitment(position), Payment::Committed))
}

/// The record takes the model and the cluster of the GPUs that the commitment is for, so that reports group it with
/// them. Of several models, it takes the one with the most time.
fn named_record(position: usize, rule: &CommitmentRule, ledger: &Ledger, catalog: &Catalog) -> CardRecord {
    let gpus: Vec<&CardRecord> = ledger.gpus().filter(|record| rule.is_for(record)).collect();
    let mut models: BTreeMap<&str, (Millis, &CardRecord)> = BTreeMap::new();
    for &record in &gpus {
        models.entry(record.model_name()).or_insert((0, record)).0 += record.present.length();
    }
    let mut card = Card { index: commitment_id(position), model: rule.model.clone(), ..Card::default() };
    let mut model = catalog.find(&rule.model).model().cloned().map(Arc::new);
    if let Some((_, usual)) = models.into_values().max_by_key(|&(time, _)| time) {
        card.model.clone_from(&usual.card.model);
        card.made_by = usual.card.made_by;
        model.clone_from(&usual.model);
        if gpus.iter().all(|record| record.card.cluster == usual.card.cluster) {
            card.cluster.clone_from(&usual.card.cluster);
        }
    }
    CardRecord { card, model, listing: Listing::Commitment, size: Share::WHOLE, ..CardRecord::default() }
}

fn add_unused_hours(record: &mut CardRecord, commitment: &CommitmentUse, calendar: &Calendar) {
    let mut hours = Vec::new();
    for hour in commitment.hours.iter().filter(|hour| hour.unused > GpuTime::ZERO) {
        record.present.push(hour.time);
        // A local day may start inside the hour.
        let mut rest = hour.unused;
        for (slot, time) in calendar.cut(hour.time) {
            let unallocated = rest.part(Fraction::new(time.length().into(), (hour.time.end - time.start).into()));
            rest = rest - unallocated;
            hours.push(CardHour { slot, present: time.length() as u32, unallocated, ..CardHour::default() });
        }
    }
    record.hours = hours.into();
}
