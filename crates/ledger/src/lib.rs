//! Joins samples to allocations, judges their time, and prices it when read. Internal to gputhrift.
//!
//! [`Judge`] reduces one card's samples to a [`CardRecord`], so cards can be judged apart and in parallel.
//! [`Ledger::assemble`] joins the records, and a [`View`] reads them with prices and a filter.
//! An [`Excerpt`] is the records of some time, which can be cut and joined again without loss.

mod allocations;
mod calendar;
mod excerpt;
mod join;
mod judge;
mod read;
mod rows;
mod shares;
mod tenants;

pub use calendar::Calendar;
pub use excerpt::{CardIndex, Excerpt, Pieces, Standing, Trim};
pub use join::{CardPlan, Joined, LABEL_LAG, join};
pub use judge::{Judge, Watch, cadence};
pub use read::{Amount, Charge, Confines, Dimension, Filter, Item, Line, LineKey, Tally, UNALLOCATED, View};
pub use rows::{
    Allocation, Attribution, CardHour, CardRecord, FiveMinutes, Holding, HoldingId, HourRow, Ledger, Listing,
    Means, Span, State, Summary,
};
