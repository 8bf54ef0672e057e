//! Prices the ledger's time, and calculates what tenants are charged. Internal to gputhrift.
//!
//! A [`PriceBook`] says what each GPU costs and when. A [`View`] reads a ledger with those prices and a filter, and
//! sums it into [`Tally`] values or [`StatementLine`]s. All sums are in fixed point, so their order cannot change a
//! result.

pub mod budgets;
mod causes;
mod charge;
mod charges;
mod commitment_size;
mod commitments;
mod coverage;
mod groups;
mod hours;
mod imported;
mod line_filter;
mod line_parts;
mod lines;
mod node_sizes;
mod price_rules;
mod prices;
mod rate_card;
mod reconciliation;
mod rental_change;
mod reservations;
mod settings;
mod spread;
mod statement;
mod steps;
mod tally;
mod tokens;
mod totals;
mod view;

pub use causes::{ByCause, Causes};
pub use charge::{Charge, Payment};
pub use commitment_size::Rates;
pub use commitments::{CommitmentRule, add_unused_commitments, check_commitments, commitment_id};
pub use coverage::{CommitmentHour, CommitmentUse};
pub use imported::{BilledHour, BilledNode, BilledRates, ImportOptions, import_bill};
pub use line_filter::LineFilter;
pub use line_parts::{LineParts, NodeIdentity, PartKey, Pricing};
pub use lines::{Item, LineKey, LineUsage, StatementLine};
pub use price_rules::{Owned, PriceRule, check_prices};
pub use prices::{Basis, Price, PriceBook, Schedule, Terms};
pub use rate_card::{check_charges, rules_in_effect};
pub use reconciliation::{Difference, DifferenceKind, Differences, Reconciliation};
pub use rental_change::{CostSaving, RentalChange};
pub use settings::{
    BillingConfig, BillingSettings, ChargeBasis, ChargeRule, InvalidReservation, ReservationRule, Spread, SpreadScope,
    check_reservations,
};
pub use tally::{Amount, Tally};
pub use tokens::{TokenCost, TokenUse};
pub use totals::{ChargeTotals, known_sum};
pub use view::View;

/// A cost is called the bill if at least this part of it comes from one. A bill comes a few days late, so it seldom
/// covers all of a period.
pub const ENOUGH_FROM_A_BILL: f64 = 0.9;
