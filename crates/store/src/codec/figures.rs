//! The figures of a day's cards, one card and one holding after another. Times count from the day's start.
//!
//! These tuples are the stored format, so a change to one needs a migration.

use gputhrift_ledger::{CardHour, CardRecord, FiveMinutes, Holding, HourRow, Span, State, Summary};
use gputhrift_model::time::{Interval, IntervalSet, Millis};
use gputhrift_model::units::{GpuTime, Share};
use serde::Serialize;
use serde::de::DeserializeOwned;

type Time = (u32, u32);
/// Slot, present, reporting, unallocated, metered, microjoules, power limit and its histogram.
type Hour = (u32, u32, u32, i64, u32, u64, Option<i32>, [u32; 10]);
/// Present, measured and hours.
type OfCard = (Vec<Time>, Vec<Time>, Vec<Hour>);
/// Shares; and for each row its slot, share, states and useful time.
type OfHolding = (Vec<(Time, u32)>, Vec<(u32, u32, [u32; 5], u64)>);
/// Time, state, sums, memory and work.
type Piece = (Time, u8, [(u64, u32); 5], Option<(i32, i32)>, Option<Time>);
/// Spans, stills and suspects; and contradictions.
type OfSpans = ([Vec<Piece>; 3], Vec<Time>);
/// Each signal's sum, time and maximum; the histogram; the five-minute sums and times.
type OfRow = ([(u64, u32, i32); 10], [u32; 10], [u32; 12], [u32; 12]);

fn put(part: &mut Vec<u8>, value: &impl Serialize) {
    *part = postcard::to_extend(value, std::mem::take(part)).expect("a vector has room");
}

#[inline]
fn take<T: DeserializeOwned>(part: &mut &[u8]) -> postcard::Result<T> {
    let (value, rest) = postcard::take_from_bytes(part)?;
    *part = rest;
    Ok(value)
}

/// The hours, the spans and the signals.
pub fn write(cards: &[CardRecord], day: Millis) -> [Vec<u8>; 3] {
    let at = |at: Millis| u32::try_from(at - day).expect("an excerpt of a day has no other time");
    let time = |time: Interval| (at(time.start), time.length() as u32);
    let times = |times: &IntervalSet| times.iter().map(time).collect();
    let hour = |hour: &CardHour| {
        let &CardHour {
            slot,
            present,
            reporting,
            unallocated,
            metered,
            microjoules,
            power_limit_mw,
            power_histogram,
        } = hour;
        (
            at(slot),
            present,
            reporting,
            unallocated.0 as i64,
            metered,
            microjoules,
            power_limit_mw,
            power_histogram,
        )
    };
    let piece = |span: &Span| {
        let sums = span.sums.map(|(sum, time)| (sum as u64, time as u32));
        (time(span.interval), span.state as u8, sums, span.memory_mib, span.worked.map(time))
    };
    let [mut hours, mut spans, mut signals] = [const { Vec::new() }; 3];
    for record in cards {
        let card: OfCard =
            (times(&record.present), times(&record.measured), record.hours.iter().map(hour).collect());
        put(&mut hours, &card);
        for holding in record.holdings.iter().chain(&record.beside) {
            let shares = holding.shares.iter().map(|&(held, share)| (time(held), share.0));
            let rows = holding.hours.iter().map(|row| (at(row.slot), row.share.0, row.states, row.useful));
            let held: OfHolding = (shares.collect(), rows.collect());
            put(&mut hours, &held);
            let pieces = [&holding.spans, &holding.stills, &holding.suspects]
                .map(|spans| spans.iter().map(piece).collect());
            let pieces: OfSpans = (pieces, times(&holding.contradicted));
            put(&mut spans, &pieces);
            for row in &holding.hours {
                let (sums, times) =
                    (row.five_minutes.map(|part| part.sum), row.five_minutes.map(|part| part.time));
                let row: OfRow = (
                    row.signals.map(|one| (one.sum, one.time, one.max)),
                    row.activity_histogram,
                    sums,
                    times,
                );
                put(&mut signals, &row);
            }
        }
    }
    [hours, spans, signals]
}

/// Fills the cards from as many of the three parts as there are.
pub fn read(
    cards: &mut [CardRecord],
    parts: &[Vec<u8>],
    day: Millis,
    with_rows: bool,
) -> postcard::Result<()> {
    let mut parts: Vec<&[u8]> = parts.iter().map(Vec::as_slice).collect();
    let hour = |(
        slot,
        present,
        reporting,
        unallocated,
        metered,
        microjoules,
        power_limit_mw,
        power_histogram,
    ): Hour| CardHour {
        slot: day + Millis::from(slot),
        present,
        reporting,
        unallocated: GpuTime(unallocated.into()),
        metered,
        microjoules,
        power_limit_mw,
        power_histogram,
    };
    for record in cards {
        let (present, measured, hours): OfCard = take(&mut parts[0])?;
        (record.present, record.measured) = (intervals(present, day), intervals(measured, day));
        if with_rows {
            record.hours = hours.into_iter().map(hour).collect();
        }
        for holding in record.holdings.iter_mut().chain(&mut record.beside) {
            read_holding(holding, &mut parts, day, with_rows)?;
        }
    }
    Ok(())
}

fn interval((start, length): Time, day: Millis) -> Interval {
    Interval::new(day + Millis::from(start), day + Millis::from(start) + Millis::from(length))
}

fn intervals(times: Vec<Time>, day: Millis) -> IntervalSet {
    times.into_iter().map(|time| interval(time, day)).collect()
}

fn read_holding(
    holding: &mut Holding,
    parts: &mut [&[u8]],
    day: Millis,
    with_rows: bool,
) -> postcard::Result<()> {
    let (shares, rows): OfHolding = take(&mut parts[0])?;
    holding.shares = shares.into_iter().map(|(time, share)| (interval(time, day), Share(share))).collect();
    let row = |(slot, share, states, useful)| HourRow {
        slot: day + Millis::from(slot),
        share: Share(share),
        states,
        useful,
        ..HourRow::default()
    };
    if with_rows {
        holding.hours = rows.into_iter().map(row).collect();
    }
    let Some(spans) = parts.get_mut(1) else { return Ok(()) };
    let span = |(time, state, sums, memory_mib, worked): Piece| Span {
        interval: interval(time, day),
        state: State::ALL.get(usize::from(state)).copied().unwrap_or(State::Unmeasured),
        sums: sums.map(|(sum, time)| (sum as i64, time.into())),
        memory_mib,
        worked: worked.map(|time| interval(time, day)),
    };
    let (pieces, contradicted): OfSpans = take(spans)?;
    [holding.spans, holding.stills, holding.suspects] =
        pieces.map(|pieces| pieces.into_iter().map(span).collect());
    holding.contradicted = intervals(contradicted, day);
    let Some(part) = parts.get_mut(2) else { return Ok(()) };
    for row in &mut holding.hours {
        let (signals, histogram, sums, times): OfRow = take(part)?;
        row.signals = signals.map(|(sum, time, max)| Summary { sum, time, max });
        row.activity_histogram = histogram;
        row.five_minutes = std::array::from_fn(|part| FiveMinutes { sum: sums[part], time: times[part] });
    }
    Ok(())
}
