//! Hands out the rows of a table that is a Parquet file.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use super::cells::{Row, RowCells, RowError};
use super::parquet::{Batch, ParquetFile, Scan};
use super::{BadRow, Table, Worker};
use crate::blocks::on_threads;
use crate::{Progress, SourceError};

impl Table<'_> {
    pub(super) fn read_typed<S: Send>(
        &self,
        file: &ParquetFile,
        progress: &dyn Progress,
        start: impl Fn() -> Worker<S> + Sync,
        visit: impl Fn(&mut S, &mut Row) -> Result<(), RowError> + Sync,
    ) -> Result<Vec<Worker<S>>, SourceError> {
        let mut cells: Vec<usize> = self.header.places.iter().flatten().map(|place| place.cell).collect();
        // The first cell tells a comment or a total from a row.
        let may_be_comment = file.has_strings(0) && !cells.contains(&0);
        if may_be_comment {
            cells.push(0);
        }
        let work = |worker: &mut Worker<S>, scan: &mut Scan, batch: &Batch| {
            for number in 0..batch.rows.len() {
                let mut row =
                    Row { table: self, cells: RowCells::Typed(batch, number), last_time: &mut worker.last_time };
                let outcome = if may_be_comment && row.cells.trimmed(0).starts_with(b"#") {
                    Err(RowError::commented_out())
                } else {
                    visit(&mut worker.state, &mut row)
                };
                match outcome {
                    Ok(()) => worker.rows += 1,
                    Err(error) => {
                        let cells = scan.whole_row(batch, number)?;
                        self.refuse_or_skip(
                            BadRow { line: row.line(), cells, is_cut_off: false, error },
                            &mut worker.skipped,
                        )?;
                    }
                }
            }
            Ok(())
        };
        let parts = file.parts()?;
        let (next, unpacked) = (AtomicUsize::new(0), AtomicU64::new(0));
        on_threads(parts.len(), start(), &start, |mut worker| {
            let mut scan = file.scan(&cells, &unpacked);
            loop {
                let number = next.fetch_add(1, Ordering::Relaxed);
                let Some(part) = parts.get(number) else { return Ok(worker) };
                if let Err(error) = scan.each(part, &mut |scan, batch| work(&mut worker, scan, batch)) {
                    next.store(parts.len(), Ordering::Relaxed);
                    return Err((number as u64, error));
                }
                progress.advance(part.bytes);
            }
        })
    }
}

/// The first result of `proof` for these cells, up to about `last_line`.
pub fn first_proof<T>(
    file: &ParquetFile,
    cells: &[usize],
    last_line: u64,
    mut proof: impl FnMut(&[u8]) -> Option<T>,
) -> Option<T> {
    let unpacked = AtomicU64::new(0);
    let mut scan = file.scan(cells, &unpacked);
    let (mut found, mut line) = (None, 0);
    for part in file.parts().ok()? {
        let searched = scan.each(&part, &mut |_, batch| {
            line = batch.first_line;
            if found.is_none() && line < last_line {
                let mut in_row = |row| cells.iter().find_map(|&cell| proof(batch.text(row, cell).trim_ascii()));
                found = (0..batch.rows.len()).find_map(&mut in_row);
            }
            Ok(())
        });
        if found.is_some() || searched.is_err() || line >= last_line {
            break;
        }
    }
    found
}
