//! The store's use cases, apart from filling it: reading a window, closing a month, backup and export.

mod export;
mod months;
mod reading;
mod upkeep;

pub use export::export;
pub(crate) use months::keep_statement;
pub use months::{close, reopen, statement};
pub(crate) use reading::{Found, before, read};
pub(crate) use upkeep::gaps;
pub use upkeep::{DEFAULT_STORE, backup, locate, prune, restore, status};
