//! Finds a table's date order and decimal separator, when one cell alone is ambiguous. Each is looked for only when a
//! cell needs it, in a pass of its own that stops at the first proof.

use std::sync::OnceLock;

use super::dates::{SERIAL_DAYS, WrittenTime};
use super::header::Kind;
use super::numbers::{self, Written};
use super::{Storage, Table, records, typed_rows};
use crate::blocks::Block;
use crate::settings::{DateOrder, DecimalMark};
use crate::{Silent, text};

/// Numbers show their decimal mark early or never, so that search gives up.
const DECIMAL_SEARCH_LINES: u64 = 100_000;

#[derive(Default)]
pub struct Conventions {
    date_order: OnceLock<Option<DateOrder>>,
    decimal_mark: OnceLock<Option<DecimalMark>>,
    has_serial_days: OnceLock<bool>,
}

impl Table<'_> {
    pub(super) fn date_order(&self) -> Option<DateOrder> {
        let search = || {
            let mut previous = Vec::new();
            self.first_proof(
                |kind| kind == Kind::Time,
                u64::MAX,
                |cell| {
                    if previous == cell {
                        return None;
                    }
                    cell.clone_into(&mut previous);
                    WrittenTime::parse(&text::name(cell))?.shown_order()
                },
            )
        };
        self.options.table.date_order.or_else(|| *self.conventions.date_order.get_or_init(search))
    }

    pub(super) fn decimal_mark(&self) -> Option<DecimalMark> {
        let search = || {
            self.first_proof(
                |kind| matches!(kind, Kind::Number(_)),
                DECIMAL_SEARCH_LINES,
                |cell| match numbers::plain(cell) {
                    Some((_, is_open)) => (!is_open && cell.contains(&b'.')).then_some(DecimalMark::Point),
                    None => match numbers::parse(&text::as_str(cell))?.0 {
                        Written::Clear(_, mark) => mark,
                        Written::Either { .. } => None,
                    },
                },
            )
        };
        self.options.table.decimal.or_else(|| *self.conventions.decimal_mark.get_or_init(search))
    }

    /// Whether times are a spreadsheet's day numbers, and not seconds since the start of a trace.
    pub(super) fn has_serial_days(&self) -> bool {
        *self.conventions.has_serial_days.get_or_init(|| {
            let outside = |cell: &[u8]| numbers::plain(cell).filter(|(number, _)| !SERIAL_DAYS.contains(number));
            let has_clock = |cell: &[u8]| cell.iter().any(|byte| b".,".contains(byte)).then_some(());
            let is_time = |kind| kind == Kind::Time;
            let may_be_a_trace = self.schema.columns.iter().any(|column| column.name == "timestamp");
            (!may_be_a_trace || self.first_proof(is_time, u64::MAX, has_clock).is_some())
                && self.first_proof(is_time, u64::MAX, outside).is_none()
        })
    }

    /// A file that cannot be read proves nothing here; the main pass reports why.
    fn first_proof<T>(
        &self,
        wanted: impl Fn(Kind) -> bool,
        last_line: u64,
        mut proof: impl FnMut(&[u8]) -> Option<T>,
    ) -> Option<T> {
        let cells = self.header.cells_of(self.schema, wanted);
        if let Storage::Parquet(file) = &self.storage {
            return typed_rows::first_proof(file, &cells, last_line, proof);
        }
        let cut = |bytes: &[u8]| records::whole(bytes, self.header.delimiter);
        let mut blocks = self.blocks(&Silent, &cut).ok()?;
        let mut block = Block::default();
        let mut found = None;
        while found.is_none() && block.first_line < last_line && blocks.next(&mut block).ok()? {
            let searched = records::each(&self.input.name, &block, self.header.delimiter, |record| {
                if found.is_none() {
                    found = cells.iter().find_map(|&cell| proof(record.cell(cell)));
                }
                Ok(())
            });
            if searched.is_err() {
                break;
            }
        }
        found
    }
}
