//! The unbroken stretches of one holding, and the packed form in which they are kept.

use std::borrow::Cow;
use std::fmt;

use gputhrift_model::signal::Signal;
use gputhrift_model::time::Interval;
use gputhrift_model::words;

use crate::bytes::Bytes;
use crate::rows::{Holding, State};
use crate::varint::{Reader, Writer};

#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub interval: Interval,
    /// The state at its start.
    pub state: State,
    /// Value × time and the time reported, for each of the [`Means`] in their order. Unlike means, they add up.
    pub sums: [(i64, i64); 5],
    /// The first and the last reading.
    pub memory_mib: Option<(i32, i32)>,
    /// From the first activity in it to the end of the last.
    pub worked: Option<Interval>,
}

/// Time-weighted means, as ratios, watts and MiB.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Means {
    pub activity: Option<f32>,
    pub tensor: Option<f32>,
    pub memory_traffic: Option<f32>,
    pub power_w: Option<f32>,
    pub memory_used_mib: Option<f32>,
}

/// A holding's spans in the form in which they can be changed. Each list is in the order of time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SpanLists {
    /// Each unbroken run of one state that touches the window, at its full length.
    pub states: Vec<Span>,
    /// Stretches without activity, whichever state they were given.
    pub stills: Vec<Span>,
    /// Stretches that would count as stuck if the missing signals were reported, and showed no work.
    pub suspects: Vec<Span>,
}

/// [`SpanLists`], packed into a quarter of their room. Each list follows its length in bytes.
#[derive(Clone, Default, PartialEq)]
pub struct Spans {
    pub(crate) bytes: Bytes,
    /// One bit for each state that a span has. Most readers want few states, and then need not look at the bytes.
    states: u8,
    /// How many of the lists there are, without the empty ones at the end.
    lists: u8,
    /// Whether some spans are pieces of one.
    has_cuts: bool,
}

/// For each list, whether only the spans of one state are joined.
const JOINS_BY_STATE: [bool; 3] = [true, false, false];

impl SpanLists {
    pub fn each_mut(&mut self) -> [&mut Vec<Span>; 3] {
        [&mut self.states, &mut self.stills, &mut self.suspects]
    }

    fn join(&mut self) {
        for (list, by_state) in self.each_mut().into_iter().zip(JOINS_BY_STATE) {
            list.dedup_by(|later, span| {
                let goes_on = span.goes_on(later, by_state);
                if goes_on {
                    span.append(later);
                }
                goes_on
            });
        }
    }
}

impl Spans {
    /// See [`SpanLists::states`].
    #[inline]
    pub fn states(&self) -> impl Iterator<Item = Span> {
        self.list(0)
    }

    #[inline]
    pub fn has(&self, state: State) -> bool {
        self.states >> state as u8 & 1 == 1
    }

    pub fn has_suspects(&self) -> bool {
        self.lists == 3
    }

    /// The times of the spans that have one of these states.
    pub fn times_in(&self, states: &[State]) -> impl Iterator<Item = Interval> {
        let has_any = states.iter().any(|&state| self.has(state));
        let all = has_any.then(|| self.states()).into_iter().flatten();
        all.filter(|span| states.contains(&span.state)).map(|span| span.interval)
    }

    /// See [`SpanLists::stills`].
    pub fn stills(&self) -> impl Iterator<Item = Span> {
        self.list(1)
    }

    /// See [`SpanLists::suspects`].
    pub fn suspects(&self) -> impl Iterator<Item = Span> {
        self.list(2)
    }

    pub fn unpack(&self) -> SpanLists {
        let [states, stills, suspects] = [0, 1, 2].map(|number| self.list(number).collect());
        SpanLists { states, stills, suspects }
    }

    pub(crate) fn edit(&mut self, change: impl FnOnce(&mut SpanLists)) {
        let mut lists = self.unpack();
        change(&mut lists);
        *self = Self::from(&lists);
    }

    #[inline]
    fn list(&self, number: u8) -> impl Iterator<Item = Span> {
        let bytes = if number < self.lists { self.bytes.all() } else { Cow::default() };
        let mut rest = 0..0;
        for _ in 0..=number {
            let length = bytes.get(rest.end..).and_then(<[u8]>::first_chunk).copied().map(u32::from_le_bytes);
            rest = rest.end + 4..rest.end + 4 + length.unwrap_or(0) as usize;
        }
        std::iter::from_fn(move || {
            let mut from = Reader::new(bytes.get(rest.start..).filter(|_| !rest.is_empty())?);
            let span = Span::decode(&mut from);
            rest.start += from.position();
            Some(span)
        })
    }
}

impl Holding {
    /// Undoes the cuts at every slot.
    pub fn join_spans(&mut self) {
        if self.spans.has_cuts {
            self.spans.edit(SpanLists::join);
        }
    }
}

impl From<&SpanLists> for Spans {
    fn from(lists: &SpanLists) -> Self {
        let lists = [&lists.states, &lists.stills, &lists.suspects];
        let used = lists.iter().rposition(|list| !list.is_empty()).map_or(0, |last| last + 1);
        let mut out = Writer(Vec::with_capacity(256));
        for list in &lists[..used] {
            out.put_bytes([0; 4]);
            let start = out.0.len();
            list.iter().for_each(|span| span.encode(&mut out));
            let length = (out.0.len() - start) as u32;
            out.0[start - 4..start].copy_from_slice(&length.to_le_bytes());
        }
        let states = lists[0].iter().fold(0, |mask, span| mask | 1 << span.state as u8);
        let is_cut =
            |(list, by_state): (&Vec<Span>, bool)| list.windows(2).any(|pair| pair[0].goes_on(&pair[1], by_state));
        let has_cuts = lists.into_iter().zip(JOINS_BY_STATE).any(is_cut);
        Self { bytes: out.0.as_slice().into(), states, lists: used as u8, has_cuts }
    }
}

impl fmt::Debug for Spans {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.unpack().fmt(out)
    }
}

impl Span {
    /// A mask says which of the five sums, the memory and the work follow.
    fn encode(&self, out: &mut Writer) {
        let Interval { start, end } = self.interval;
        out.put_signed(start);
        out.put_signed(end - start);
        out.put(self.state as u64);
        let present = self.sums.iter().map(|&sum| sum != (0, 0));
        let present = present.chain([self.memory_mib.is_some(), self.worked.is_some()]);
        out.put(present.rev().fold(0, |mask, is_present| mask << 1 | u64::from(is_present)));
        let sums = self.sums.iter().filter(|&&sum| sum != (0, 0)).map(|&(sum, time)| (sum, end - start - time));
        let memory = self.memory_mib.map(|(first, last)| (first.into(), i64::from(last) - i64::from(first)));
        let worked = self.worked.map(|worked| (worked.start - start, end - worked.end));
        for (first, second) in sums.chain(memory).chain(worked) {
            out.put_signed(first);
            out.put_signed(second);
        }
    }

    #[inline]
    fn decode(from: &mut Reader) -> Self {
        let (start, length) = (from.take_signed(), from.take_signed());
        let (state, present) = (State::ALL[from.take() as usize], from.take());
        let mut pair = |bit: usize| (present >> bit & 1 == 1).then(|| (from.take_signed(), from.take_signed()));
        Self {
            interval: Interval::new(start, start + length),
            state,
            sums: std::array::from_fn(|bit| pair(bit).map_or((0, 0), |(sum, missing)| (sum, length - missing))),
            memory_mib: pair(5).map(|(first, rise)| (first as i32, (first + rise) as i32)),
            worked: pair(6).map(|(after, before)| Interval::new(start + after, start + length - before)),
        }
    }

    fn goes_on(&self, later: &Self, by_state: bool) -> bool {
        later.interval.start == self.interval.end && (!by_state || later.state == self.state)
    }

    fn append(&mut self, later: &Self) {
        self.interval.end = later.interval.end;
        for (sum, more) in self.sums.iter_mut().zip(later.sums) {
            *sum = (sum.0 + more.0, sum.1 + more.1);
        }
        self.memory_mib = self.memory_mib.into_iter().chain(later.memory_mib).reduce(|a, b| (a.0, b.1));
        self.worked = self.worked.into_iter().chain(later.worked).reduce(Interval::hull);
    }

    /// It has no readings, so any part of it is the same but for its time.
    pub(crate) fn is_blank(&self) -> bool {
        self.state == State::Unmeasured && self.sums.iter().all(|&(_, time)| time == 0)
    }

    pub fn means(&self) -> Means {
        let mean = |position: usize, signal: Signal| {
            let (sum, time) = self.sums[position];
            (time > 0).then(|| signal.decode(sum as f64 / time as f64) as f32)
        };
        Means {
            activity: mean(0, Signal::Engine),
            tensor: mean(1, Signal::Tensor),
            memory_traffic: mean(2, Signal::Dram),
            power_w: mean(3, Signal::Power),
            memory_used_mib: mean(4, Signal::MemoryUsed),
        }
    }
}

impl Means {
    /// Such as `activity 0%, 71 W, 12.0 GiB in use`, leaving out what was not reported.
    pub fn describe(&self) -> String {
        let ratio =
            |name: &str, ratio: Option<f32>| ratio.map(|ratio| format!("{name} {}", words::percent(ratio.into())));
        let parts = [
            ratio("activity", self.activity),
            ratio("tensor", self.tensor),
            ratio("memory traffic", self.memory_traffic),
            self.power_w.map(|watts| format!("{watts:.0} W")),
            self.memory_used_mib.map(|mib| format!("{:.1} GiB in use", mib / 1024.0)),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_figure_of_a_span_comes_back() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..200 {
            let mut lists = SpanLists::default();
            for list in lists.each_mut() {
                for _ in 0..random.usize(..3) {
                    let mut number = || [0, 1, random.i64(-1 << 50..1 << 50)][random.usize(..3)];
                    list.push(Span {
                        interval: Interval::new(number(), number()),
                        state: State::ALL[number().rem_euclid(5) as usize],
                        sums: [(); 5].map(|()| (number(), number())),
                        memory_mib: (number() != 0).then(|| (number() as i32, number() as i32)),
                        worked: (number() != 0).then(|| Interval::new(number(), number())),
                    });
                }
            }
            assert_eq!(Spans::from(&lists).unpack(), lists);
        }
    }
}
