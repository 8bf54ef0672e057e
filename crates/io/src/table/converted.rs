//! What the readers of workbooks and Parquet files share.

use std::cell::Cell;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::SourceError;

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Writes typed cells as text that the table reader takes back unchanged.
pub fn writer(file: &mut File) -> csv::Writer<&mut File> {
    csv::WriterBuilder::new().delimiter(b'\t').flexible(true).from_writer(file)
}

/// The libraries for these formats panic on some damaged files.
pub fn guarded<T>(place: &str, convert: impl FnOnce() -> Result<T, SourceError>) -> Result<T, SourceError> {
    IS_CATCHING.set(true);
    let converted = catch_unwind(AssertUnwindSafe(convert));
    IS_CATCHING.set(false);
    converted
        .unwrap_or_else(|_| Err(SourceError::input(place, "the file is damaged, or has a type that cannot be read")))
}

/// Whether a panic on this thread will become an error, so that a panic hook can keep quiet.
pub fn is_catching_panics() -> bool {
    IS_CATCHING.get()
}
