//! Rows whose local time falls in the hour that clocks go through twice.

use foldhash::HashSet;
use gputhrift_model::signal::Readings;
use gputhrift_model::time::Millis;
use gputhrift_model::warning::Code;
use gputhrift_model::words;

use crate::collector::{Collector, SeriesRef};
use crate::error::SourceError;

pub struct Folded {
    pub series: SeriesRef,
    pub line: u64,
    pub earlier: Millis,
    pub later: Millis,
    pub readings: Readings,
}

/// In a file in time order, a card's second pass starts where its time steps back. In any other, the second
/// row for a time is taken as the later one.
pub fn push(mut rows: Vec<Folded>, place: &str, collector: &Collector) -> Result<(), SourceError> {
    let Some(first_line) = rows.iter().map(|row| row.line).min() else { return Ok(()) };
    let night = |row: &Folded| (row.series.card, row.earlier / (30 * gputhrift_model::time::DAY));
    rows.sort_by_key(|row| (night(row), row.line));
    let mut sink = collector.sink();
    for card in rows.chunk_by(|a, b| night(a) == night(b)) {
        let steps_back: Vec<usize> =
            (1..card.len()).filter(|&row| card[row].earlier < card[row - 1].earlier).collect();
        let mut seen = HashSet::default();
        for (position, row) in card.iter().enumerate() {
            let is_later = match steps_back[..] {
                [turn] => position >= turn,
                _ => !seen.insert((row.series, row.earlier)),
            };
            sink.push(row.series, if is_later { row.later } else { row.earlier }, row.readings)?;
        }
    }
    let message = format!(
        "{} of {place}, from line {first_line}, fall in the hour that clocks go through twice. The order of the rows \
         decided which is which; times with an offset leave no doubt.",
        words::count(rows.len(), "row")
    );
    collector.warn(Code::Ambiguous, message);
    Ok(())
}
