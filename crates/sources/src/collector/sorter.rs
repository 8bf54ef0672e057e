//! Puts waiting records in time order.

use gputhrift_model::signal::{FULL, Signal};
use gputhrift_model::telemetry::Sample;
use gputhrift_model::time::Millis;

use super::records::Record;

/// Threads take turns through a file, so taking turns among their records brings its order back.
pub fn interleave(
    streams: impl Iterator<Item = impl Iterator<Item = Record>>,
    mut visit: impl FnMut(Record),
) {
    let mut streams: Vec<_> = streams.filter_map(|mut rest| Some((rest.next()?, rest))).collect();
    while !streams.is_empty() {
        streams.sort_by_key(|(first, _)| first.at);
        let until = streams.get(1).map_or(Millis::MAX, |(second, _)| second.at);
        let (first, rest) = &mut streams[0];
        visit(*first);
        let later = rest.find(|&record| {
            if record.at <= until {
                visit(record);
            }
            record.at > until
        });
        match later {
            Some(later) => *first = later,
            None => _ = streams.swap_remove(0),
        }
    }
}

/// One series. It is quick for samples in order, and for one metric after another.
#[derive(Default)]
pub struct Sorter {
    pub ordered: Vec<Sample>,
    /// Where the next sample is likely to belong.
    cursor: usize,
    stragglers: Vec<Sample>,
    pub conflicts: usize,
}

impl Sorter {
    #[inline]
    pub fn add(&mut self, sample: Sample) {
        let Self { ordered, cursor, stragglers, conflicts } = self;
        if ordered.last().is_none_or(|last| last.at < sample.at) {
            return ordered.push(sample);
        }
        let fits = |position: usize| {
            ordered.get(position).is_some_and(|here| sample.at <= here.at)
                && (position == 0 || ordered[position - 1].at < sample.at)
        };
        *cursor = [*cursor, *cursor + 1]
            .into_iter()
            .find(|&position| fits(position))
            .unwrap_or_else(|| ordered.partition_point(|known| known.at < sample.at));
        if ordered[*cursor].at == sample.at {
            merge(&mut ordered[*cursor], &sample, conflicts);
        } else {
            stragglers.push(sample);
        }
    }

    pub fn finish(&mut self) {
        if !self.stragglers.is_empty() {
            self.ordered.append(&mut self.stragglers);
            self.ordered.sort_by_key(|sample| sample.at);
            self.ordered.dedup_by(|later, kept| {
                let same = later.at == kept.at;
                if same {
                    merge(kept, later, &mut self.conflicts);
                }
                same
            });
        }
    }
}

#[inline]
fn merge(kept: &mut Sample, other: &Sample, conflicts: &mut usize) {
    let both = kept.readings.get(Signal::Utilisation).zip(other.readings.get(Signal::Utilisation));
    *conflicts += usize::from(both.is_some_and(|(a, b)| (a - b).abs() > FULL / 20));
    kept.readings.merge(&other.readings);
}
