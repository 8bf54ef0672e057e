//! Some rows of a Parquet file, held by column.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use super::column::Cells;
use super::values::{TextIds, Values};
use crate::table::dates::When;
use crate::table::numbers::Short;

/// Keys of at least this length are compared without a call.
const SHORTEST_KEY: usize = 16;

pub struct Batch {
    /// Counted as in a CSV file, where the titles are line 1.
    pub first_line: u64,
    /// Within the row group.
    pub rows: Range<usize>,
    /// `None` for the columns that nothing reads.
    columns: Vec<Option<Cells>>,
    text_ids: Rc<RefCell<TextIds>>,
    /// The length of each row's key, and all keys.
    keys: OnceCell<(usize, Vec<u8>)>,
}

impl Batch {
    pub(super) fn new(
        first_line: u64,
        rows: Range<usize>,
        columns: Vec<Option<Cells>>,
        text_ids: Rc<RefCell<TextIds>>,
    ) -> Self {
        Self { first_line, rows, columns, text_ids, keys: OnceCell::new() }
    }

    #[inline(always)]
    pub fn value(&self, row: usize, cell: usize) -> Option<(&Values, usize)> {
        let cells = self.columns.get(cell)?.as_ref()?;
        Some((&cells.values, cells.indices[row] as usize))
    }

    #[inline]
    pub fn text(&self, row: usize, cell: usize) -> &[u8] {
        self.value(row, cell).map_or(&[], |(values, index)| values.text(index))
    }

    #[inline(always)]
    pub fn short(&self, row: usize, cell: usize) -> Option<Short> {
        let (values, index) = self.value(row, cell)?;
        values.short(index)
    }

    #[inline(always)]
    pub fn time(&self, row: usize, cell: usize) -> Option<&Cell<Option<When>>> {
        let (values, index) = self.value(row, cell)?;
        Some(values.time(index))
    }

    /// Bytes that are the same in two rows of one scan only if these cells are. Every call must name the same cells.
    #[inline(always)]
    pub fn key(&self, row: usize, cells: &[Range<usize>]) -> &[u8] {
        let (length, keys) = self.keys.get_or_init(|| self.make_keys(cells));
        &keys[row * length..][..*length]
    }

    fn make_keys(&self, cells: &[Range<usize>]) -> (usize, Vec<u8>) {
        let columns = cells.iter().cloned().flatten().filter_map(|cell| self.columns.get(cell)?.as_ref());
        let length = SHORTEST_KEY.max(size_of::<u32>() * columns.clone().count());
        let mut keys = vec![0; length * self.rows.len()];
        for (offset, column) in (0..).step_by(size_of::<u32>()).zip(columns) {
            let ids = column.values.ids(&mut self.text_ids.borrow_mut());
            for (key, &index) in keys.chunks_exact_mut(length).zip(&column.indices) {
                key[offset..][..size_of::<u32>()].copy_from_slice(&ids[index as usize].to_le_bytes());
            }
        }
        (length, keys)
    }

    /// The size of its strings, in the columns that have long ones. A dictionary can repeat those at no cost.
    pub(super) fn long_text_bytes(&self) -> u64 {
        const LONG: usize = 256;
        let long = self.columns.iter().flatten().filter(|cells| cells.values.longest > LONG);
        let texts = long.flat_map(|cells| cells.indices.iter().map(|&index| cells.values.text(index as usize)));
        texts.map(|text| text.len() as u64).sum()
    }
}
