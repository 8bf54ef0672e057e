//! The store's use cases, apart from filling it: reading a window, closing a month, backup and export.

mod caveats;
mod damage;
mod export;
mod months;
mod reading;
mod seen;
mod upkeep;

pub use export::{ExportLayout, Exported, export};
pub(crate) use months::keep_statement;
pub use months::{close, reopen, statement};
pub(crate) use reading::{Found, before, read};
pub(crate) use seen::DaysSeen;
pub use upkeep::{DEFAULT_STORE, backup, locate, overview, prune, restore, status};
