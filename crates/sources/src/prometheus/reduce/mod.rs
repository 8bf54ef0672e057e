//! The reduced path. The server sums each series up by five minutes, and sends raw only the intervals that this
//! cannot settle. Samples with the same summary stand in for the rest, so the ledger's rules run as on any input.

mod card;
mod doubt;
mod rules;
mod summary;

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use gputhrift_model::telemetry::Labels;
use gputhrift_model::time::{self, Interval, MINUTE, Millis};

pub use doubt::reach;
pub use rules::{RECORDED_PREFIX, recording_rules};

use self::card::{Card, Metrics};
use self::summary::{FUNCTIONS, INTERVAL, Summary};
use super::query::{Answer, Querier};
use super::selector::Selector;
use crate::collector::ReadOptions;
use crate::http::Refusal;

/// The first of these that a series has says which others are fetched raw with it.
const CARD_LABELS: [&str; 3] = ["UUID", "uuid", "instance"];
/// Proxies commonly refuse a URL over 8 KB.
const CARDS_PER_QUERY: usize = 64;

/// When runs start and end, by the short name of their node.
pub type NodeEdges = HashMap<String, Vec<Millis>>;

/// A position in [`CARD_LABELS`], and that label's value.
type CardName = (usize, String);

pub struct Reducer<'a> {
    /// All that is fetched, of which a piece is a part.
    pub times: Interval,
    pub metrics: Vec<String>,
    /// The names that recording rules have written.
    pub recorded: Vec<String>,
    pub node_edges: NodeEdges,
    pub reach: usize,
    pub options: &'a ReadOptions,
}

/// Consecutive intervals. Each holds its end and not its start, as a range in PromQL does.
#[derive(Clone, Copy)]
struct Grid {
    start: Millis,
    length: usize,
    /// The time that it is for. The rest only shows what happens beside that.
    piece: Interval,
}

impl Grid {
    fn end_of(self, interval: usize) -> Millis {
        self.start + (interval as Millis + 1) * INTERVAL
    }

    fn time_of(self, intervals: Range<usize>) -> Interval {
        let after = |count: usize| self.start + count as Millis * INTERVAL + 1;
        Interval::new(after(intervals.start), after(intervals.end))
    }

    fn holding(self, at: Millis) -> Option<usize> {
        self.time_of(0..self.length).contains(at).then(|| ((at - self.start - 1) / INTERVAL) as usize)
    }

    fn wanted(self) -> impl Iterator<Item = usize> {
        (0..self.length).filter(move |&at| self.time_of(at..at + 1).intersect(self.piece).is_some())
    }
}

impl Reducer<'_> {
    pub fn ask(&self, querier: &Querier, selector: &Selector, piece: Interval) -> Result<Answer, Refusal> {
        let beside = self.reach as Millis * INTERVAL;
        let start = time::floor((piece.start - beside).max(self.times.start + INTERVAL - 1), INTERVAL);
        // The newest samples may not have arrived, and VictoriaMetrics fills their place with older ones.
        let end = time::floor((piece.end + beside).min(self.times.end - MINUTE), INTERVAL);
        let grid = Grid { start, length: ((end - start) / INTERVAL).max(0) as usize, piece };
        let mut answer = Answer::default();
        let Some(covered) = grid.time_of(0..grid.length).intersect(piece) else {
            return querier.raw(selector, piece, &mut answer).map(|()| answer);
        };

        let mut raw: BTreeMap<(usize, usize), Vec<&str>> = BTreeMap::new();
        let (names, cards): (Vec<_>, Vec<_>) =
            self.summaries(querier, selector, grid, &mut answer)?.into_iter().unzip();
        for ((label, name), card) in names.iter().zip(cards) {
            let doubtful = card.doubtful(grid, &self.node_edges, self.options);
            for interval in grid.wanted().filter(|&interval| card.has_samples(interval)) {
                answer.tally.intervals += 1;
                if doubtful[interval] {
                    answer.tally.raw_intervals += 1;
                    raw.entry((interval, *label)).or_default().push(name);
                }
            }
            card.into_samples(grid, &doubtful, &mut answer.series);
        }
        if 2 * answer.tally.raw_intervals > answer.tally.intervals {
            answer.series.clear();
            answer.tally.raw_intervals = answer.tally.intervals;
            return querier.raw(selector, piece, &mut answer).map(|()| answer);
        }
        for ((interval, label), names) in raw {
            let of_kind = CARD_LABELS[..label]
                .iter()
                .fold(selector.clone(), |selector, lacked| selector.any_of(lacked, &[""]));
            for names in names.chunks(CARDS_PER_QUERY) {
                querier.raw(
                    &of_kind.any_of(CARD_LABELS[label], names),
                    grid.time_of(interval..interval + 1),
                    &mut answer,
                )?;
            }
        }
        for rest in [Interval::new(piece.start, covered.start), Interval::new(covered.end, piece.end)] {
            if rest.length() > 0 {
                querier.raw(selector, rest, &mut answer)?;
            }
        }
        Ok(answer)
    }

    fn summaries(
        &self,
        querier: &Querier,
        selector: &Selector,
        grid: Grid,
        answer: &mut Answer,
    ) -> Result<BTreeMap<CardName, Card<'_>>, Refusal> {
        let mut devices: HashMap<Labels, Metrics> = HashMap::default();
        for metric in &self.metrics {
            for (labels, summaries) in self.of_metric(querier, selector, metric, grid, answer)? {
                devices.entry(labels).or_default().insert(metric, summaries);
            }
        }
        let mut cards: BTreeMap<CardName, Card> = BTreeMap::new();
        for (labels, metrics) in devices {
            let named = (0..)
                .zip(CARD_LABELS)
                .find_map(|(position, label)| Some((position, labels.get(label)?.clone())));
            cards
                .entry(named.unwrap_or((CARD_LABELS.len() - 1, String::new())))
                .or_default()
                .0
                .push((labels, metrics));
        }
        Ok(cards)
    }

    /// The count always comes from the samples. Where a rule missed some, or did not run, the summary is not whole.
    fn of_metric(
        &self,
        querier: &Querier,
        selector: &Selector,
        metric: &str,
        grid: Grid,
        answer: &mut Answer,
    ) -> Result<impl Iterator<Item = (Labels, Vec<Option<Summary>>)> + use<>, Refusal> {
        let mut ask = |promql: String, lag: Millis| {
            let ends = (grid.end_of(0) + lag, grid.end_of(grid.length - 1) + lag);
            let series = querier.steps(&promql, ends, INTERVAL, &mut answer.tally)?;
            let placed = move |(at, value)| Some((grid.holding(at - lag)?, value));
            Ok(series.map(move |series| (series.labels, series.points.into_iter().filter_map(placed))))
        };
        let live = |function| rules::summary(function, &selector.named(metric).to_string());
        let mut found: HashMap<Labels, Vec<[f64; 4]>> = HashMap::default();
        for (labels, counts) in ask(live(FUNCTIONS[0]), 0)? {
            let values = found.entry(labels).or_insert_with(|| vec![[f64::NAN; 4]; grid.length]);
            counts.for_each(|(interval, count)| values[interval][0] = count);
        }
        let recorded = FUNCTIONS.map(|function| rules::recorded_name(metric, function));
        let is_recorded = recorded.iter().all(|name| self.recorded.contains(name));
        let has_series = !found.is_empty();
        for position in
            [1, 2, 3, 0].into_iter().filter(|&position| has_series && (position > 0 || is_recorded))
        {
            let series = match is_recorded {
                true => {
                    ask(rules::recorded_summary(&selector.named(&recorded[position]).to_string()), INTERVAL)?
                }
                false => ask(live(FUNCTIONS[position]), 0)?,
            };
            for (labels, points) in series {
                let Some(values) = found.get_mut(&labels) else { continue };
                for (interval, value) in points {
                    match position {
                        0 if values[interval][0] != value => values[interval][3] = f64::NAN,
                        0 => {}
                        _ => values[interval][position] = value,
                    }
                }
            }
        }
        answer.tally.used_rules |= is_recorded && has_series;
        let summary = |values: [f64; 4]| (values[0] > 0.0).then(|| values.into());
        Ok(found.into_iter().map(move |(labels, values)| (labels, values.into_iter().map(summary).collect())))
    }
}
