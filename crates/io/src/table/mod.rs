//! The one table reader. It takes CSV, TSV, workbooks and Parquet as people save them, finds the columns of a
//! [`Schema`], and hands out rows whose cells can be read as text, numbers and times.

mod cells;
mod converted;
pub mod dates;
mod header;
mod non_data;
mod numbers;
mod parquet;
mod records;
pub mod small;
mod survey;
mod titles;
mod typed_rows;
mod workbook;

use std::io::{self, Read};
use std::ops::Range;

use jiff::tz::TimeZone;

use self::cells::{LastTime, RowCells};
use self::header::Header;
use self::parquet::ParquetFile;
use self::records::Record;
use self::survey::Conventions;
use crate::blocks::{Block, Blocks, Cut, SKIP_HINT, Skipped};
use crate::settings::{DecimalMark, TableSettings};
use crate::{Content, Fault, Input, Progress, Silent, SourceError, excerpt, text};
pub use cells::{Row, RowError};
pub use converted::is_catching_panics;
pub use header::{Column, ColumnPosition, Kind, Schema, key as title_key, split_unit as split_title};
pub use numbers::{Measure, Quantity, Unit};
pub use titles::possible_headers;

#[derive(Clone, Debug)]
pub struct TableOptions {
    /// The time zone of times that have no offset.
    pub zone: TimeZone,
    pub table: TableSettings,
    /// How much text a thread takes at a time.
    pub block_bytes: usize,
}

impl Default for TableOptions {
    fn default() -> Self {
        Self { zone: TimeZone::UTC, table: TableSettings::default(), block_bytes: 256 << 10 }
    }
}

pub struct Table<'a> {
    pub input: Input,
    pub format: &'static str,
    schema: &'a Schema,
    options: &'a TableOptions,
    header: Header,
    /// The cells of the text columns, with neighbors joined.
    text_cells: Vec<Range<usize>>,
    conventions: Conventions,
    storage: Storage,
}

enum Storage {
    Text,
    /// This program wrote the text from a workbook's typed cells.
    Converted,
    Parquet(ParquetFile),
}

struct BadRow {
    line: u64,
    cells: Vec<String>,
    /// The file ends in this row, before its last cell.
    is_cut_off: bool,
    error: RowError,
}

pub struct RowsRead<S> {
    pub states: Vec<S>,
    pub rows: u64,
    pub skipped: Skipped,
}

struct Worker<S> {
    state: S,
    last_time: LastTime,
    rows: u64,
    skipped: Skipped,
}

impl<'a> Table<'a> {
    /// The tables in a file: one, or each sheet of a workbook that has the schema's columns.
    pub fn open(
        input: &Input,
        content: &Content,
        schema: &'a Schema,
        options: &'a TableOptions,
        progress: &dyn Progress,
    ) -> Result<Vec<Self>, SourceError> {
        let sheets = match content {
            Content::Text(_) => vec![input.clone()],
            Content::Workbook => workbook::sheets(input, progress)?,
            Content::Parquet => {
                let file = ParquetFile::open(input, &|column| column.is_primitive())?;
                return Ok(vec![Self::typed(input, file, schema, options)?]);
            }
        };
        let mut tables = Vec::new();
        let mut refusal = None;
        for sheet in sheets {
            let Content::Text(head) = sheet.content()? else { continue };
            match Header::find(&sheet.name, &head, schema, &options.table.columns) {
                Ok(header) => {
                    let storage = if matches!(content, Content::Workbook) { Storage::Converted } else { Storage::Text };
                    tables.push(Self::new(sheet, schema, options, header, storage));
                }
                Err(error) if error.fault == Fault::Unrecognized => refusal = refusal.or(Some(error)),
                Err(error) => return Err(error),
            }
        }
        if tables.is_empty() {
            return Err(
                refusal.unwrap_or_else(|| SourceError::new(Fault::Unrecognized, &input.name, "the workbook is empty"))
            );
        }
        Ok(tables)
    }

    /// The columns of a Parquet file whose titles are wanted. Unlike [`Self::open`], it keeps maps, lists and structs,
    /// which read as JSON.
    pub fn open_parquet(
        input: &Input,
        is_wanted: &dyn Fn(&str) -> bool,
        schema: &'a Schema,
        options: &'a TableOptions,
    ) -> Result<Self, SourceError> {
        Self::typed(input, ParquetFile::open(input, &|column| is_wanted(column.name()))?, schema, options)
    }

    fn typed(
        input: &Input,
        file: ParquetFile,
        schema: &'a Schema,
        options: &'a TableOptions,
    ) -> Result<Self, SourceError> {
        let quoted: Vec<String> = file.titles().map(|title| format!("\"{}\"", title.replace('"', "\"\""))).collect();
        let header = Header::find(&input.name, quoted.join("\t").as_bytes(), schema, &options.table.columns)?;
        Ok(Self::new(input.clone(), schema, options, header, Storage::Parquet(file)))
    }

    fn new(input: Input, schema: &'a Schema, options: &'a TableOptions, header: Header, storage: Storage) -> Self {
        let format = match storage {
            Storage::Text if header.delimiter == b'\t' => "TSV table",
            Storage::Text => "CSV table",
            Storage::Converted => "workbook",
            Storage::Parquet(_) => "Parquet table",
        };
        let mut cells = header.cells_of(schema, |kind| kind == Kind::Text);
        cells.sort_unstable();
        let text_cells = cells.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len()).collect();
        Self { input, format, schema, options, header, text_cells, conventions: Conventions::default(), storage }
    }

    pub fn has(&self, column: usize) -> bool {
        self.header.places[column].is_some()
    }

    /// Columns that were taken under another name.
    pub fn notes(&self) -> &[String] {
        &self.header.notes
    }

    /// Columns that were ignored, though their names are close to a wanted one.
    pub fn doubts(&self) -> &[String] {
        &self.header.doubts
    }

    /// Calls `visit` for every row, from several threads, each with a state of its own.
    pub fn read<S: Send>(
        &self,
        progress: &dyn Progress,
        start: impl Fn() -> S + Sync,
        visit: impl Fn(&mut S, &mut Row) -> Result<(), RowError> + Sync,
    ) -> Result<RowsRead<S>, SourceError> {
        let start = || Worker { state: start(), last_time: LastTime::default(), rows: 0, skipped: Skipped::default() };
        let workers = match &self.storage {
            Storage::Text => self.read_text(progress, start, visit)?,
            Storage::Converted => self.read_text(&Silent, start, visit)?,
            Storage::Parquet(file) => self.read_typed(file, progress, start, visit)?,
        };
        let mut outcome = RowsRead { states: Vec::new(), rows: 0, skipped: Skipped::default() };
        for worker in workers {
            outcome.states.push(worker.state);
            outcome.rows += worker.rows;
            outcome.skipped.merge(worker.skipped);
        }
        match (outcome.rows, &outcome.skipped.first) {
            (0, Some((line, cause))) => {
                Err(SourceError::at_line(&self.input.name, *line, format!("{cause}; no row could be read")))
            }
            _ => Ok(outcome),
        }
    }

    fn read_text<S: Send>(
        &self,
        progress: &dyn Progress,
        start: impl Fn() -> Worker<S> + Sync,
        visit: impl Fn(&mut S, &mut Row) -> Result<(), RowError> + Sync,
    ) -> Result<Vec<Worker<S>>, SourceError> {
        let work = |worker: &mut Worker<S>, block: &Block| {
            records::each(&self.input.name, block, self.header.delimiter, |record| {
                if record.len() == 1 && record.cell(0).is_empty() {
                    return Ok(());
                }
                let mut row = Row { table: self, cells: RowCells::Text(record), last_time: &mut worker.last_time };
                match self.check_shape(record).and_then(|()| visit(&mut worker.state, &mut row)) {
                    Ok(()) => worker.rows += 1,
                    Err(error) => self.refuse_or_skip(self.bad_record(record, error), &mut worker.skipped)?,
                }
                Ok(())
            })
        };
        let cut = |bytes: &[u8]| records::whole(bytes, self.header.delimiter);
        self.blocks(progress, &cut)?.in_parallel(start, work)
    }

    fn blocks<'s>(&'s self, progress: &'s dyn Progress, cut: Cut<'s>) -> Result<Blocks<'s>, SourceError> {
        let mut stream = self.input.text(progress)?;
        let before_rows = &mut stream.by_ref().take(self.header.length as u64);
        io::copy(before_rows, &mut io::sink()).map_err(|error| self.input.unreadable(error))?;
        Ok(Blocks::new(&self.input, stream, self.header.next_line, self.options.block_bytes, cut))
    }

    /// Spreadsheets leave out empty cells at a row's end, and pad rows with them, but add no filled ones.
    #[inline(always)]
    fn check_shape(&self, record: &Record) -> Result<(), RowError> {
        let is_usual = record.len() == self.header.width
            && !record.spans_lines
            && record.untrimmed(0).first().is_some_and(u8::is_ascii_alphanumeric);
        if is_usual { Ok(()) } else { self.check_unusual_shape(record) }
    }

    fn check_unusual_shape(&self, record: &Record) -> Result<(), RowError> {
        let width = self.header.width;
        let is_cut_off = record.is_unfinished && record.len() < width;
        if is_cut_off || (width..record.len()).any(|cell| !record.cell(cell).is_empty()) {
            return Err(RowError::Bad(format!("the row has {} cells and the header {width}", record.len())));
        }
        if record.has_swallowed_rows(self.header.delimiter, width) {
            return Err(RowError::Bad("a quote opens here and is not closed until a later row".to_owned()));
        }
        if record.cell(0).starts_with(b"#") && self.header.places.iter().flatten().all(|place| place.cell != 0) {
            return Err(RowError::commented_out());
        }
        Ok(())
    }

    #[cold]
    fn bad_record(&self, record: &Record, error: RowError) -> BadRow {
        let cells = (0..record.len()).map(|cell| text::name(record.cell(cell))).collect();
        BadRow { line: record.line, cells, is_cut_off: record.is_unfinished && record.len() < self.header.width, error }
    }

    #[cold]
    fn refuse_or_skip(&self, row: BadRow, skipped: &mut Skipped) -> Result<(), SourceError> {
        let BadRow { line, cells, is_cut_off, error } = row;
        let filled: Vec<String> = cells.into_iter().filter(|cell| !cell.is_empty()).collect();
        if filled == self.header.titles || non_data::is_decoration(&filled) {
            return Ok(());
        }
        let is_title = |cell: &&String| self.header.titles.iter().any(|title| title.eq_ignore_ascii_case(cell));
        if filled.iter().filter(is_title).count() >= 3 {
            let cause = "another header starts here, with different columns; save each table as a separate file";
            return Err(SourceError::at_line(&self.input.name, line, cause));
        }
        let cause = match error {
            RowError::Bad(cause) => cause,
            RowError::Ambiguous(cause) => {
                return Err(SourceError::at_line(&self.input.name, line, cause));
            }
            RowError::Fatal(error) => return Err(error),
        };
        if non_data::is_note(&filled) {
            skipped.add(line, format!("`{}` looks like a note or a total", excerpt(&filled.join(" "), 40)));
        } else if is_cut_off {
            skipped.add(line, format!("the file seems cut off there ({cause})"));
        } else if self.options.table.skip_bad_rows {
            skipped.add(line, cause);
        } else {
            return Err(SourceError::at_line(&self.input.name, line, format!("{cause}; {SKIP_HINT}")));
        }
        Ok(())
    }

    /// The decimal mark that the file's form suggests, when no number in it shows one.
    fn usual_decimal_mark(&self, mark_in_doubt: DecimalMark) -> Option<DecimalMark> {
        match (self.header.delimiter, mark_in_doubt) {
            (b',', _) | (b'\t' | b'|', DecimalMark::Point) => Some(DecimalMark::Point),
            _ => None,
        }
    }
}
