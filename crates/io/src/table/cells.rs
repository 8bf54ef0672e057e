//! One row's cells, read as text, numbers and times.

use super::dates::{self, SERIAL_DAYS, When, WrittenTime};
use super::header::{ColumnPosition, Kind};
use super::numbers::{self, Measure, Quantity, Short, Written};
use super::parquet::Batch;
use super::records::Record;
use super::{Storage, Table};
use crate::settings::DecimalMark;
use crate::{SourceError, excerpt, text};

const NOT_A_TIME: &str = "is not a date and time, such as 2026-04-01 10:00:00, or a Unix time";
/// A longer cell, such as a comment, is not a time. Trying every format on it would be slow.
const LONGEST_TIME: usize = 256;

pub enum RowError {
    /// This row cannot be read; others may be.
    Bad(String),
    /// It can be read in two ways. Leaving such rows out would only hide that.
    Ambiguous(String),
    Fatal(SourceError),
}

impl RowError {
    pub(super) fn commented_out() -> Self {
        Self::Bad("the row is commented out".to_owned())
    }
}

/// Rows in time order repeat a time for every GPU.
#[derive(Default)]
pub struct LastTime {
    cell: Vec<u8>,
    when: Option<When>,
}

impl Table<'_> {
    pub fn place(&self, column: usize) -> Option<ColumnPosition> {
        self.header.places[column]
    }
}

#[derive(Clone, Copy)]
pub(super) enum RowCells<'a> {
    Text(&'a Record<'a>),
    /// A row of the batch. Its cells are turned into text only where they are not the numbers or times asked for.
    Typed(&'a Batch, usize),
}

impl<'a> RowCells<'a> {
    #[inline]
    fn untrimmed(self, cell: usize) -> &'a [u8] {
        match self {
            Self::Text(record) => record.untrimmed(cell),
            Self::Typed(batch, row) => batch.text(row, cell),
        }
    }

    #[inline]
    pub fn trimmed(self, cell: usize) -> &'a [u8] {
        self.untrimmed(cell).trim_ascii()
    }
}

pub struct Row<'a> {
    pub(super) table: &'a Table<'a>,
    pub(super) cells: RowCells<'a>,
    pub(super) last_time: &'a mut LastTime,
}

impl<'a> Row<'a> {
    pub fn line(&self) -> u64 {
        match self.cells {
            RowCells::Text(record) => record.line,
            RowCells::Typed(batch, row) => batch.first_line + row as u64,
        }
    }

    /// The cell's bytes as they stand; empty if the table has no such column.
    #[inline]
    pub fn raw(&self, column: usize) -> &'a [u8] {
        self.table.header.places[column].map_or(&[], |place| self.cells.untrimmed(place.cell))
    }

    /// Empty also where a program wrote that there is no value.
    pub fn text(&self, column: usize) -> String {
        let name = text::name(self.raw(column));
        // `none` and `na` could be real names.
        let is_null = ["N/A", "[N/A]", "#N/A", "n/a", "NULL", "null", "None", "NaN", "nan", "\\N", "<none>", "-"]
            .contains(&name.as_str());
        if is_null { String::new() } else { name }
    }

    /// A name that may be an index, which a spreadsheet or pandas writes as `0.0` or `0,00`.
    pub fn index(&self, column: usize) -> String {
        let text = self.text(column);
        match text.split_once(['.', ',']) {
            Some((whole, zeros)) if whole.parse::<u16>().is_ok() && zeros.bytes().all(|byte| byte == b'0') => {
                whole.to_owned()
            }
            _ => text,
        }
    }

    /// Whether the row goes on as far as this column, even if with an empty cell.
    #[inline]
    pub fn reaches(&self, column: usize) -> bool {
        self.table.header.places[column].is_some_and(|place| match self.cells {
            RowCells::Text(record) => place.cell < record.len(),
            RowCells::Typed(..) => true,
        })
    }

    /// Bytes that are the same in two rows of one thread only if the cells of all text columns are.
    #[inline(always)]
    pub fn key<'k>(&self, scratch: &'k mut Vec<u8>) -> &'k [u8]
    where
        'a: 'k,
    {
        let cells = self.table.text_cells.as_slice();
        let record = match self.cells {
            RowCells::Text(record) => record,
            RowCells::Typed(batch, row) => return batch.key(row, cells),
        };
        if let [only] = cells {
            return record.stretch(only);
        }
        scratch.clear();
        for stretch in cells {
            scratch.extend_from_slice(record.stretch(stretch));
            scratch.push(b'\n');
        }
        scratch
    }

    /// A number in the form that nearly all have, by its place in the row.
    #[inline(always)]
    pub fn short_number(&self, place: &ColumnPosition) -> Option<Short> {
        match self.cells {
            RowCells::Text(record) => {
                let (word, length) = record.word(place.cell)?;
                numbers::plain_word(word, length)
            }
            RowCells::Typed(batch, row) => batch.short(row, place.cell),
        }
    }

    pub fn number(&self, column: usize) -> Result<Option<Quantity>, RowError> {
        let Some(place) = &self.table.header.places[column] else { return Ok(None) };
        if let Some(short) = self.short_number(place) {
            return Ok(Some(Quantity { value: short.value(), unit: place.unit }));
        }
        if let RowCells::Typed(batch, row) = self.cells
            && let Some(value) = batch.value(row, place.cell).and_then(|(values, index)| values.number(index))
        {
            return Ok(Some(Quantity { value, unit: place.unit }));
        }
        let cell = self.cells.trimmed(place.cell);
        match numbers::plain(cell) {
            Some((value, could_group)) if !could_group || self.point_is_decimal() => {
                Ok(Some(Quantity { value, unit: place.unit }))
            }
            _ if cell.is_empty() => Ok(None),
            _ => self.spelled_number(column, place, cell),
        }
    }

    fn point_is_decimal(&self) -> bool {
        let usual = || self.table.usual_decimal_mark(DecimalMark::Point);
        let is_typed = !matches!(self.table.storage, Storage::Text);
        is_typed || self.table.decimal_mark().or_else(usual) == Some(DecimalMark::Point)
    }

    #[cold]
    fn spelled_number(&self, column: usize, place: &ColumnPosition, cell: &[u8]) -> Result<Option<Quantity>, RowError> {
        let written = text::name(cell);
        let Kind::Number(measure) = self.table.schema.columns[column].kind else { return Ok(None) };
        if numbers::is_blank(&written) {
            return Ok(None);
        }
        let (number, unit) = numbers::parse(&written).ok_or_else(|| self.bad(column, "is not a number"))?;
        let unit = match unit.as_str() {
            "" => place.unit,
            unit => {
                Some(measure.unit(unit).ok_or_else(|| self.bad(column, "has a unit that does not fit this column"))?)
            }
        };
        let value = self.settle(number, measure).ok_or_else(|| {
            RowError::Ambiguous(self.about(
                column,
                "may have a decimal or a thousands separator, and no other number shows which; add --decimal point or \
                 --decimal comma",
            ))
        })?;
        Ok(Some(Quantity { value, unit }))
    }

    fn settle(&self, number: Written, measure: Measure) -> Option<f64> {
        match number {
            Written::Clear(value, _) => Some(value),
            Written::Either { mark, as_decimal, as_grouped } => {
                let by_size = (!measure.allows(as_grouped)).then_some(mark);
                let decimal_mark = self.table.decimal_mark().or(by_size).or(self.table.usual_decimal_mark(mark))?;
                Some(if decimal_mark == mark { as_decimal } else { as_grouped })
            }
        }
    }

    #[inline(always)]
    pub fn time(&mut self, column: usize) -> Result<When, RowError> {
        if let RowCells::Typed(batch, row) = self.cells
            && let Some(place) = &self.table.header.places[column]
            && let Some(known) = batch.time(row, place.cell)
        {
            if let Some(when) = known.get() {
                return Ok(when);
            }
            let when = self.typed_time(column, batch, row, place.cell)?;
            known.set(Some(when));
            return Ok(when);
        }
        let cell = self.raw(column);
        if let Some(when) = self.last_time.when.filter(|_| text::same(&self.last_time.cell, cell)) {
            return Ok(when);
        }
        let when = self.read_time(column, cell.trim_ascii())?;
        cell.clone_into(&mut self.last_time.cell);
        Ok(*self.last_time.when.insert(when))
    }

    fn typed_time(&self, column: usize, batch: &Batch, row: usize, cell: usize) -> Result<When, RowError> {
        if let Some((values, index)) = batch.value(row, cell) {
            match (values.timestamp(index), values.number(index)) {
                (Some((at, true)), _) => return Ok(When::At(at)),
                (Some((local, false)), _) => return self.resolve(column, dates::from_local_millis(local)),
                (_, Some(number)) if !dates::could_be_compact_date(number) => return self.numeric_time(column, number),
                _ => {}
            }
        }
        self.read_time(column, self.cells.trimmed(cell))
    }

    fn read_time(&self, column: usize, cell: &[u8]) -> Result<When, RowError> {
        if cell.len() > LONGEST_TIME {
            return Err(self.bad(column, NOT_A_TIME));
        }
        let could_be_compact_date =
            matches!(cell.len(), 8 | 12 | 14) && cell.starts_with(b"20") && !cell.contains(&b'.');
        let number = numbers::plain(cell).map(|(number, _)| number).filter(|_| !could_be_compact_date);
        let spelled = match number {
            Some(number) => return self.numeric_time(column, number),
            None => dates::iso(cell).or_else(|| WrittenTime::parse(&text::name(cell))),
        };
        match spelled {
            Some(spelled) => self.resolve(column, spelled),
            None if cell.is_empty() => {
                Err(RowError::Bad(format!("`{}` is empty", self.table.schema.columns[column].name)))
            }
            None => {
                match numbers::parse(&text::name(cell)) {
                    // Six digits are what a spreadsheet leaves of a Unix time.
                    Some(_) if cell.len() < 14 && cell.iter().any(|byte| b"eE".contains(byte)) => {
                        Err(self.bad(column, "has lost its last digits, as when a spreadsheet saves a long number"))
                    }
                    Some((Written::Clear(number, _), unit)) if unit.is_empty() => self.numeric_time(column, number),
                    _ => Err(self.bad(column, NOT_A_TIME)),
                }
            }
        }
    }

    fn numeric_time(&self, column: usize, number: f64) -> Result<When, RowError> {
        if SERIAL_DAYS.contains(&number) && self.table.has_serial_days() {
            return self.resolve(column, dates::from_serial(number));
        }
        dates::from_epoch(number)
            .map(When::At)
            .ok_or_else(|| self.bad(column, "is not a Unix time between 1970 and 2199"))
    }

    fn resolve(&self, column: usize, spelled: WrittenTime) -> Result<When, RowError> {
        let open = "may have the day or the month first, and no other row shows which; add --date-order day-first or \
             --date-order month-first";
        let order = spelled
            .needs_order()
            .then(|| self.table.date_order().ok_or_else(|| RowError::Ambiguous(self.about(column, open))));
        let resolved =
            spelled.or_in_zone(self.table.header.zone.as_deref()).resolve(order.transpose()?, &self.table.options.zone);
        resolved.map_err(|cause| self.bad(column, &format!("is not a valid time: {cause}")))
    }

    pub fn bad(&self, column: usize, fault: &str) -> RowError {
        RowError::Bad(self.about(column, fault))
    }

    fn about(&self, column: usize, fault: &str) -> String {
        format!("{} `{}` {fault}", self.table.schema.columns[column].name, excerpt(&text::name(self.raw(column)), 40))
    }
}
