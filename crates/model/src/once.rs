//! Values that are made on first use.

use std::sync::OnceLock;

/// Fills the cell without holding its lock. `make` runs in parallel, so a thread that waited for the cell could be
/// waiting for itself.
pub fn kept_in<T>(cell: &OnceLock<T>, make: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let made = make();
        cell.get_or_init(|| made)
    })
}
