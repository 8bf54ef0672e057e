//! Reads the typed columns of a Parquet file in batches of rows.

mod batch;
mod column;
mod runs;
mod spelling;
#[cfg(test)]
mod tests;
mod values;

use std::cell::RefCell;
use std::fs::File;
use std::io::BufReader;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parquet::basic::Type as PhysicalType;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, FileReader, Length, SerializedFileReader};
use parquet::schema::types::TypePtr;

pub use self::batch::Batch;
use self::column::{BATCH_ROWS, Cells, ColumnCursor};
use self::values::TextIds;
use super::converted::guarded;
use crate::expansion::Expansion;
use crate::input::OffsetReader;
use crate::{Input, SourceError, text};

/// A larger row group is divided among the threads.
const PART_ROWS: usize = 1 << 17;

pub struct ParquetFile {
    input: Input,
    reader: SerializedFileReader<SharedFile>,
    size: u64,
    /// Each with its position among the file's leaves, unless it is a map, list or struct.
    columns: Vec<(TypePtr, Option<usize>)>,
}

/// The rows that one thread reads in one go.
pub struct Part {
    group: usize,
    rows: Range<usize>,
    /// The line of the group's first row.
    first_line: u64,
    /// Its share of the input's size, for the progress bar.
    pub bytes: u64,
}

impl ParquetFile {
    pub fn open(input: &Input, is_wanted: &dyn Fn(&TypePtr) -> bool) -> Result<Self, SourceError> {
        let file = input.random_access()?;
        let size = file.metadata().map_err(|error| input.unreadable(error))?.len();
        let reader = decoding(input, || SerializedFileReader::new(SharedFile { file: Arc::new(file), size }))?;
        let schema = reader.metadata().file_metadata().schema_descr();
        let mut leaves = vec![None; schema.root_schema().get_fields().len()];
        for (leaf, column) in schema.columns().iter().enumerate() {
            if column.path().parts().len() == 1 && column.max_rep_level() == 0 {
                leaves[schema.get_column_root_idx(leaf)] = Some(leaf);
            }
        }
        let columns = schema.root_schema().get_fields().iter().cloned().zip(leaves);
        let columns = columns.filter(|(column, _)| is_wanted(column)).collect();
        Ok(Self { input: input.clone(), reader, size, columns })
    }

    pub fn titles(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|(column, _)| column.name())
    }

    pub fn has_strings(&self, cell: usize) -> bool {
        self.columns
            .get(cell)
            .is_some_and(|(column, leaf)| leaf.is_some() && column.get_physical_type() == PhysicalType::BYTE_ARRAY)
    }

    /// In the file's order.
    pub fn parts(&self) -> Result<Vec<Part>, SourceError> {
        let groups = self.reader.metadata().row_groups().iter().map(|group| group.num_rows().max(0) as u64);
        let all_rows = groups.clone().fold(0, u64::saturating_add);
        self.check_expansion(all_rows.saturating_mul(self.columns.len().max(1) as u64))?;
        // A nested column can only be read from the start of its group.
        let part_rows = if self.columns.iter().all(|(_, leaf)| leaf.is_some()) { PART_ROWS } else { usize::MAX };
        let bytes_before = |row: u64| (u128::from(self.input.size) * u128::from(row) / u128::from(all_rows)) as u64;
        let mut parts = Vec::new();
        let mut before = 0;
        for (group, rows) in groups.enumerate() {
            for start in (0..rows as usize).step_by(part_rows) {
                let end = start.saturating_add(part_rows).min(rows as usize);
                let bytes = bytes_before(before + end as u64) - bytes_before(before + start as u64);
                parts.push(Part { group, rows: start..end, first_line: before + 2, bytes });
            }
            before += rows;
        }
        Ok(parts)
    }

    /// Reads these cells of each row. `unpacked` counts the text that all scans of one pass have read.
    pub fn scan<'a>(&'a self, cells: &[usize], unpacked: &'a AtomicU64) -> Scan<'a> {
        let is_read = (0..self.columns.len()).map(|cell| cells.contains(&cell)).collect();
        Scan { file: self, is_read, unpacked, group: None, cursors: Vec::new(), text_ids: Rc::default() }
    }

    fn check_expansion(&self, unpacked: u64) -> Result<(), SourceError> {
        Expansion::PARQUET.check(self.size, unpacked).map_err(|error| self.input.unreadable(error))
    }
}

fn decoding<T>(input: &Input, decode: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, SourceError> {
    let damaged = |error| SourceError::input(&input.name, format!("the Parquet file is damaged or cut off: {error}"));
    guarded(&input.name, || decode().map_err(damaged))
}

/// One thread's pass over some parts, in their order.
pub struct Scan<'a> {
    file: &'a ParquetFile,
    is_read: Vec<bool>,
    unpacked: &'a AtomicU64,
    group: Option<usize>,
    /// By cell. Each is opened when it is first needed in the group.
    cursors: Vec<Option<ColumnCursor>>,
    text_ids: Rc<RefCell<TextIds>>,
}

impl Scan<'_> {
    /// Calls `visit` for each batch of the part.
    pub fn each(
        &mut self,
        part: &Part,
        visit: &mut dyn FnMut(&mut Self, &Batch) -> Result<(), SourceError>,
    ) -> Result<(), SourceError> {
        if self.group.replace(part.group) != Some(part.group) {
            self.cursors = self.is_read.iter().map(|_| None).collect();
        }
        let file = self.file;
        let mut start = part.rows.start;
        while start < part.rows.end {
            let batch = decoding(&file.input, || self.read(part, start))?;
            let bytes = batch.long_text_bytes();
            file.check_expansion(self.unpacked.fetch_add(bytes, Ordering::Relaxed) + bytes)?;
            visit(self, &batch)?;
            start = batch.rows.end;
        }
        Ok(())
    }

    /// A batch ends where any column's page does.
    fn read(&mut self, part: &Part, start: usize) -> Result<Batch, ParquetError> {
        let cells: Vec<usize> = (0..self.is_read.len()).filter(|&cell| self.is_read[cell]).collect();
        let mut count = BATCH_ROWS.min(part.rows.end - start);
        for &cell in &cells {
            count = count.min(self.cursor(cell)?.seek(start)?);
        }
        let mut columns: Vec<Option<Cells>> = self.is_read.iter().map(|_| None).collect();
        for cell in cells {
            columns[cell] = Some(self.cursor(cell)?.read(count)?);
        }
        Ok(Batch::new(part.first_line + start as u64, start..start + count, columns, self.text_ids.clone()))
    }

    fn cursor(&mut self, cell: usize) -> Result<&mut ColumnCursor, ParquetError> {
        let cursor = match self.cursors[cell].take() {
            Some(cursor) => cursor,
            None => {
                let (column, leaf) = &self.file.columns[cell];
                ColumnCursor::new(&*self.file.reader.get_row_group(self.group.unwrap_or(0))?, column, *leaf)?
            }
        };
        Ok(self.cursors[cell].insert(cursor))
    }

    /// All cells of a row in the latest batch, including those that the scan does not read. Rows must come in order.
    pub fn whole_row(&mut self, batch: &Batch, row: usize) -> Result<Vec<String>, SourceError> {
        let file = self.file;
        let cells = (0..self.is_read.len()).map(|cell| {
            if self.is_read[cell] {
                return Ok(text::name(batch.text(row, cell)));
            }
            let cursor = self.cursor(cell)?;
            cursor.seek(batch.rows.start + row)?;
            let cells = cursor.read(1)?;
            Ok(text::name(cells.values.text(cells.indices[0] as usize)))
        });
        decoding(&file.input, || cells.collect())
    }
}

/// The parquet crate reads a [`File`] through one offset, which threads cannot share.
struct SharedFile {
    file: Arc<File>,
    size: u64,
}

impl Length for SharedFile {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for SharedFile {
    type T = BufReader<OffsetReader>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::new(OffsetReader { file: self.file.clone(), offset: start }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if start.saturating_add(length as u64) > self.size {
            return Err(ParquetError::EOF("a page reaches past the end of the file".to_owned()));
        }
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, start)?;
        Ok(bytes.into())
    }
}
