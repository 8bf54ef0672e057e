//! Joins the periods that were cut at midnight because the store is read a day at a time.

use std::collections::HashMap;

use gputhrift_model::time::{Interval, Millis};

use super::columns::{Cells, Table, append, length, select};

/// For a table whose only times are a start and an end, in that order.
#[derive(Default)]
pub struct Joiner {
    /// The rows that reached the end of the day before.
    earlier: Option<Table>,
    /// Those of them that no row has continued yet, by their end and their other cells.
    waiting: HashMap<(Millis, Vec<u8>), Vec<usize>>,
    /// The rows that reach the end of this day.
    later: Option<Table>,
}

impl Joiner {
    /// Takes some of a day's rows, and returns those that cannot continue on the next day.
    pub fn add(&mut self, mut table: Table, day: Interval) -> Table {
        let (mut ended, mut open) = (Vec::new(), Vec::new());
        for row in 0..length(&table) {
            let Interval { start, end } = period(&table, row);
            if let Some(earlier) = self.earlier.as_ref().filter(|_| start == day.start)
                && let Some(continued) = self.waiting.get_mut(&(start, other_cells(&table, row))).and_then(Vec::pop)
            {
                set_start(&mut table, row, period(earlier, continued).start);
            }
            if end == day.end { open.push(row) } else { ended.push(row) }
        }
        append(&mut self.later, select(&table, &open));
        select(&table, &ended)
    }

    /// Returns the rows of the day before that this day did not continue.
    pub fn end_day(&mut self) -> Option<Table> {
        let mut rows: Vec<usize> = self.waiting.drain().flat_map(|(_, rows)| rows).collect();
        rows.sort_unstable();
        let ended = self.earlier.as_ref().map(|earlier| select(earlier, &rows));
        self.earlier = self.later.take();
        if let Some(earlier) = &self.earlier {
            for row in 0..length(earlier) {
                self.waiting.entry((period(earlier, row).end, other_cells(earlier, row))).or_default().push(row);
            }
        }
        ended
    }
}

fn period(table: &Table, row: usize) -> Interval {
    let mut times =
        table.iter().filter_map(|(_, cells)| if let Cells::Times(times) = cells { times[row] } else { None });
    Interval { start: times.next().unwrap_or_default(), end: times.next().unwrap_or_default() }
}

fn set_start(table: &mut Table, row: usize, start: Millis) {
    if let Some((_, Cells::Times(starts))) = table.iter_mut().find(|(_, cells)| matches!(cells, Cells::Times(_))) {
        starts[row] = Some(start);
    }
}

fn other_cells(table: &Table, row: usize) -> Vec<u8> {
    let mut key = Vec::new();
    for (_, cells) in table {
        match cells {
            Cells::Times(_) => {}
            Cells::Numbers(numbers) => key.extend(numbers[row].unwrap_or(f64::NAN).to_le_bytes()),
            Cells::Texts(texts) => {
                let text = texts[row].as_ref().map_or(&[][..], |text| text.data());
                key.extend(text.len().to_le_bytes());
                key.extend(text);
            }
        }
    }
    key
}
