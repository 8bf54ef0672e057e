//! Joins samples to allocations and classifies their time. Internal to gputhrift.
//!
//! [`Judge`] reduces one GPU's samples to a [`CardRecord`], so GPUs can be judged apart and in parallel.
//! [`Ledger::assemble`] joins the records. The ledger holds time and never money.
//! A [`LedgerChunk`] is the records of some time, which can be cut and joined again without loss.

mod allocations;
mod bytes;
mod calendar;
mod chunk;
mod corrections;
mod dimension;
mod filter;
mod free_time;
mod hourly;
mod join;
mod judge;
mod names;
mod packer;
mod pools;
mod requests;
mod rows;
mod second_signal;
mod shares;
mod spans;
mod summaries;
mod tags;
mod tenants;
mod tokens;
pub mod varint;
mod waits;
mod watch;

pub use bytes::ScratchFile;
pub use calendar::Calendar;
pub use chunk::{CardIndex, CardParts, Correction, LedgerChunk, SpliceContext, WindowTrimmer, abutting, whole_hours};
pub use corrections::{Corrections, JobIndex, changed_time, nodes_of, take_connected_runs};
pub use dimension::{Dimension, UNALLOCATED, UnknownDimension};
pub use filter::{AccessScope, Filter};
pub use free_time::{FreeSpan, Shortage};
pub use hourly::{CardHour, CardTotals, FiveMinutes, HeldTotals, HourRow, HourTime, Rows, TimeSums};
pub use join::{CardPlan, Joined, LABEL_LAG, Reconciled, join, reconcile};
pub use judge::{Judge, cadence};
pub use names::RunNames;
pub use packer::Packer;
pub use pools::Pool;
pub use rows::{Allocation, Attribution, CardRecord, Holding, HoldingData, HoldingId, Ledger, Listing, State};
pub use shares::Timeline;
pub use spans::{Means, Span, SpanLists, Spans};
pub use summaries::{SignalSummaries, Summary};
pub use tags::Tags;
pub use tenants::{InvalidTenantRule, TenantRule, check_tenant_rules};
pub use waits::Pending;
pub use watch::Watch;
