//! All that was read, handed out one card at a time.

use std::collections::BTreeSet;
use std::io;
use std::sync::Mutex;

use gputhrift_model::roster::Roster;
use gputhrift_model::settings::Scale;
use gputhrift_model::signal::{FULL, Signal};
use gputhrift_model::telemetry::{Census, Series};
use gputhrift_model::time::Interval;
use gputhrift_model::warning::{Code, Warning};
use gputhrift_model::words;

use super::records::{Head, Reader};
use super::registry::Settled;
use super::sink::{Buffers, Dropped, ScaleEvidence};
use super::sorter::{Sorter, interleave};
use super::spill::{Chunk, Spill};
use super::{Origin, ReadOptions, locked};
use crate::error::SourceError;

pub struct Telemetry {
    pub roster: Roster,
    pub origins: Vec<Origin>,
    pub warnings: Vec<Warning>,
    settled: Settled,
    /// By card, and then by the thread that wrote them.
    chunks: Vec<Vec<Vec<Chunk>>>,
    /// By card: the scale of its `DCGM_FI_DEV_GPU_UTIL_RATIO`.
    scales: Vec<Scale>,
    spill: Spill,
    /// The cards handed out so far on which reports of one instant often disagree.
    colliding: Mutex<BTreeSet<usize>>,
}

impl Telemetry {
    pub(super) fn new(
        mut settled: Settled,
        all_buffers: Vec<Buffers>,
        spill: Spill,
        options: &ReadOptions,
        mut origins: Vec<Origin>,
        mut warnings: Vec<Warning>,
    ) -> Self {
        let mut chunks: Vec<Vec<Vec<Chunk>>> = settled.census.cards.iter().map(|_| Vec::new()).collect();
        let mut evidence = vec![ScaleEvidence::default(); chunks.len()];
        let mut dropped = [Dropped::default(); Signal::COUNT];
        for mut buffers in all_buffers {
            for (&sampled, &(card, position)) in buffers.sampled().iter().zip(&settled.position_of) {
                for hull in [&mut settled.census.sampled, &mut settled.census.series[card][position].sampled]
                {
                    *hull = hull.iter().copied().chain(sampled).reduce(Interval::hull);
                }
            }
            dropped.iter_mut().zip(buffers.dropped).for_each(|(total, part)| total.merge(part));
            for (mut buffer, &card) in buffers.cards.into_iter().zip(&settled.card_of) {
                if !buffer.writer.bytes().is_empty() {
                    buffer.chunks.push(Chunk::InMemory(buffer.writer.into_bytes()));
                }
                chunks[card].extend((!buffer.chunks.is_empty()).then_some(buffer.chunks));
                evidence[card].merge(buffer.unsettled);
            }
        }
        for (signal, dropped) in Signal::ALL.into_iter().zip(dropped) {
            warnings.extend(dropped.earliest.map(|(at, series, value)| {
                let card = settled.census.cards[settled.card_of[series.card as usize]].name();
                let message = format!(
                    "Dropped {} of {}: sentinels, NaN or impossible values. The first is {value} on \
                     {card} at {}.",
                    words::count(dropped.count as usize, "reading"),
                    signal.name(),
                    words::moment(at, &options.zone)
                );
                Warning::new(Code::Dropped, message)
            }));
        }
        let scales = match options.table.util_scale {
            Some(scale) => vec![scale; chunks.len()],
            None => settle_scales(&evidence, &mut warnings),
        };
        origins.sort();
        Self {
            roster: Roster::default(),
            origins,
            warnings,
            settled,
            chunks,
            scales,
            spill,
            colliding: Mutex::default(),
        }
    }

    pub fn census(&self) -> &Census {
        &self.settled.census
    }

    /// Known only once every card's series have been handed out.
    pub fn collisions(&self) -> Option<Warning> {
        let cards = locked(&self.colliding);
        let message = format!(
            "On {}, one instant often has different utilisations, and the highest was kept. If these are several \
         cards, the input lacks what tells them apart: map it, as in --column node=NAME.",
            words::some_of(cards.iter().map(|&card| self.census().cards[card].name()))
        );
        (!cards.is_empty()).then(|| Warning::new(Code::Ambiguous, message))
    }

    /// The series of one card of the census, sorted by device and owner. A card past its end has none.
    pub fn series(&self, card: usize) -> Result<Vec<Series>, SourceError> {
        let Some(keys) = self.census().series.get(card) else { return Ok(Vec::new()) };
        let mut threads = Vec::new();
        for chunks in &self.chunks[card] {
            let loaded: io::Result<Vec<_>> = chunks.iter().map(|chunk| self.spill.read(chunk)).collect();
            threads.push(loaded.map_err(SourceError::scratch)?);
        }
        let is_fraction = self.scales[card] == Scale::Fraction;
        let readers: Vec<Reader> = threads.iter().filter_map(|chunks| Reader::new(chunks)).collect();
        let bytes = threads.iter().flatten().map(|chunk| chunk.len()).sum::<usize>();
        let each = readers.first().map_or(0, |reader| bytes / reader.head.record_length() / keys.len());
        let mut sorters: Vec<Sorter> = keys.iter().map(|_| Sorter::expecting(each)).collect();
        interleave(readers, |reader| {
            let Head { series, at, scale_unsettled, .. } = reader.head;
            sorters[self.settled.position_of[series as usize].1].add(at, |readings| {
                reader.values(readings);
                if scale_unsettled
                    && is_fraction
                    && let Some(hundredth) = readings.get(Signal::Utilisation)
                {
                    readings.set(Signal::Utilisation, (hundredth * 100).min(FULL));
                }
            });
        });
        sorters.iter_mut().for_each(Sorter::finish);
        if sorters.iter().any(|sorter| sorter.conflicts * 10 > sorter.ordered.len()) {
            locked(&self.colliding).insert(card);
        }
        let series = keys.iter().zip(sorters);
        Ok(series
            .map(|(key, sorter)| Series {
                instance: key.instance.clone(),
                owner: key.owner,
                samples: sorter.ordered,
            })
            .collect())
    }
}

/// DCGM's percentages are whole numbers, so a value between 0 and 1 shows a fraction. Exporters of both
/// kinds can share a fleet, so each card speaks for itself where it can.
fn settle_scales(cards: &[ScaleEvidence], warnings: &mut Vec<Warning>) -> Vec<Scale> {
    let shown = |evidence: &ScaleEvidence| match evidence {
        ScaleEvidence { percentages: 0, fractions: 0, .. } => None,
        ScaleEvidence { percentages, fractions, .. } if percentages >= fractions => Some(Scale::Percent),
        _ => Some(Scale::Fraction),
    };
    let mut fleet = ScaleEvidence::default();
    cards.iter().for_each(|&card| fleet.merge(card));
    let usual = shown(&fleet).unwrap_or(Scale::Percent);
    let mut warn = |reading: &str| {
        let message = format!(
            "DCGM_FI_DEV_GPU_UTIL_RATIO runs to 100 in some exporters and to 1 in others. {reading} \
             --util-scale percent or --util-scale fraction settles it."
        );
        warnings.push(Warning::new(Code::Ambiguous, message));
    };
    if cards.iter().any(|card| shown(card) == Some(Scale::Fraction)) {
        warn("Where a card's values are mostly between 0 and 1, it was read as a fraction.");
    } else if fleet.ones > 0 && fleet.percentages == 0 {
        warn("Here it is never above 1, and 1 was read as 1%.");
    }
    cards.iter().map(|card| shown(card).unwrap_or(usual)).collect()
}
