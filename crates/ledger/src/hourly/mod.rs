//! The ledger's hourly rows, and the packed form in which they are kept.
//!
//! Hourly rows are most of a ledger, so they are never kept as structs. A reader takes the totals of a list where those
//! suffice, and otherwise decodes the rows one at a time.

mod card_hour;
mod hour_row;
mod list;

pub use self::card_hour::{CardHour, CardTotals};
pub use self::hour_row::{FiveMinutes, HeldTotals, HourRow, HourTime, TimeSums};
pub use self::list::Rows;
