//! Fetches a long time in pieces, several at once, sized by what the server has shown it can return.

use std::sync::Mutex;

use gputhrift_model::time::{DAY, HOUR, Interval, MINUTE, Millis, SECOND};

use super::query::{Answer, Querier, Tally};
use super::reduce::Reducer;
use super::selector::{Selector, Shard};
use crate::collector::{Collector, locked};
use crate::dcgm::push_series;
use crate::error::SourceError;
use crate::http::Refusal;
use crate::progress::{Progress, Work};

/// The first piece's length, and the samples that later ones aim at. About 10 MB of JSON is large enough that
/// labels are a small part, and far below any default limit.
const RAW_PIECE: (Millis, f64) = (10 * MINUTE, 500_000.0);
/// Each of these also asks about the time beside it, so short ones waste much.
const REDUCED_PIECE: (Millis, f64) = (6 * HOUR, 3_000_000.0);
const SHORTEST: Millis = MINUTE;
const LONGEST: Millis = DAY;
/// After this many time-outs on ever smaller queries, the server is hanging and not just slow.
const MOST_TIMEOUTS: u32 = 3;

#[derive(Default)]
pub struct Fetched {
    pub samples: u64,
    pub earliest: Option<Millis>,
    pub tally: Tally,
}

#[derive(Clone, Copy)]
struct Piece {
    group: usize,
    times: Interval,
    shard: Shard,
    timeouts: u32,
}

/// Takes one group of nodes after another. It goes from the newest time to the oldest, so that it learns a group's
/// size before it meets empty time.
struct Plan {
    all: Interval,
    groups_left: usize,
    /// Of the current group.
    left: Interval,
    length: Millis,
    longest: Millis,
    shard_depth: u32,
    fetched: Fetched,
    failure: Option<SourceError>,
}

pub struct Fetch<'a> {
    pub querier: &'a Querier<'a>,
    /// Between them, they select each series once.
    pub groups: &'a [Selector],
    pub reducer: Option<&'a Reducer<'a>>,
    pub concurrency: usize,
    pub collector: &'a Collector,
}

struct Fetcher<'a> {
    fetch: Fetch<'a>,
    aim: f64,
    plan: Mutex<Plan>,
}

impl Fetch<'_> {
    pub fn run(self, times: Interval, progress: &dyn Progress) -> Result<Fetched, SourceError> {
        let all = Interval::new(times.start.max(0) / SECOND * SECOND, (times.end / SECOND + 1) * SECOND);
        let (length, aim) = if self.reducer.is_some() { REDUCED_PIECE } else { RAW_PIECE };
        progress.start(Work::FetchingSeconds, (all.length() / SECOND) as u64 * self.groups.len() as u64);
        let plan = Plan {
            all,
            groups_left: self.groups.len(),
            left: Interval::default(),
            length,
            longest: LONGEST,
            shard_depth: 0,
            fetched: Fetched::default(),
            failure: None,
        };
        let fetcher = Fetcher { fetch: self, aim, plan: Mutex::new(plan) };
        // The first piece goes alone, so that a wrong address or password is not tried many times.
        if fetcher.fetch_next(progress) {
            std::thread::scope(|scope| {
                for _ in 0..fetcher.fetch.concurrency {
                    scope.spawn(|| while fetcher.fetch_next(progress) {});
                }
            });
        }
        let mut plan = locked(&fetcher.plan);
        plan.failure.take().map_or_else(|| Ok(std::mem::take(&mut plan.fetched)), Err)
    }
}

impl Plan {
    fn next(&mut self) -> Option<Piece> {
        if self.left.length() == 0 {
            (self.groups_left, self.left) = (self.groups_left.checked_sub(1)?, self.all);
        }
        // Equal pieces leave no scrap at the end, which would cost all its labels for a few samples.
        let most = self.length.clamp(SHORTEST, self.longest.max(SHORTEST));
        let pieces = ((self.left.length() + most - 1) / most).max(1);
        let length = (self.left.length() / pieces + SECOND - 1) / SECOND * SECOND;
        let times = self
            .left
            .intersect(Interval::new(self.left.end - length, self.left.end))
            .filter(|_| self.failure.is_none())?;
        self.left.end = times.start;
        Some(Piece { group: self.groups_left, times, shard: Shard::default(), timeouts: 0 })
    }
}

impl Fetcher<'_> {
    /// False when there is nothing more to do.
    fn fetch_next(&self, progress: &dyn Progress) -> bool {
        let Some(piece @ Piece { times, .. }) = locked(&self.plan).next() else { return false };
        let result = self.fetch(piece);
        let mut plan = locked(&self.plan);
        match result {
            Ok(samples) => {
                plan.length = (times.length() as f64 * (self.aim / samples as f64).min(4.0)) as Millis
            }
            Err(error) => _ = plan.failure.get_or_insert(error),
        }
        progress.advance((times.length() / SECOND) as u64);
        plan.failure.is_none()
    }

    /// Fetches all of a piece, in smaller ones if need be, and returns how many samples it had.
    fn fetch(&self, piece: Piece) -> Result<u64, SourceError> {
        let (known_depth, longest) = match &*locked(&self.plan) {
            Plan { failure: Some(error), .. } => return Err(error.clone()),
            plan => (plan.shard_depth, plan.longest),
        };
        let by_cards = |piece: Piece| piece.shard.halves().map(|shard| Piece { shard, ..piece });
        let by_time = |piece: Piece| {
            let Interval { start, end } = piece.times;
            let middle = start + (end - start) / 2 / SECOND * SECOND;
            [Interval::new(middle, end), Interval::new(start, middle)].map(|times| Piece { times, ..piece })
        };
        let can_shorten = piece.times.length() > SHORTEST;
        let smaller = if piece.shard.depth < known_depth {
            by_cards(piece)
        } else if can_shorten && piece.times.length() > longest {
            by_time(piece)
        } else {
            let refusal = match self.query(piece) {
                Ok(answer) => return self.take(answer, piece.times),
                Err(refusal) => refusal,
            };
            let piece = Piece {
                timeouts: piece.timeouts + u32::from(matches!(refusal, Refusal::TooSlow(_))),
                ..piece
            };
            let mut plan = locked(&self.plan);
            match refusal {
                Refusal::Final(_) | Refusal::Passing(..) | Refusal::NotFound(_) => {
                    return Err(self.fetch.querier.client.failure(refusal));
                }
                Refusal::TooSlow(_) if piece.timeouts >= MOST_TIMEOUTS => {
                    return Err(self.fetch.querier.client.failure(refusal));
                }
                Refusal::TooManySamples(_) | Refusal::TooSlow(_) if can_shorten => {
                    plan.longest = plan.longest.min(piece.times.length() / 2 + SECOND);
                    by_time(piece)
                }
                _ if piece.shard.depth == Shard::DEEPEST => {
                    return Err(self.fetch.querier.client.failure(refusal));
                }
                _ => {
                    plan.shard_depth = plan.shard_depth.max(piece.shard.depth + 1);
                    by_cards(piece)
                }
            }
        };
        smaller.into_iter().map(|piece| self.fetch(piece)).sum()
    }

    fn query(&self, piece: Piece) -> Result<Answer, Refusal> {
        let Fetch { querier, groups, reducer, .. } = self.fetch;
        let (selector, mut answer) = (groups[piece.group].of(piece.shard), Answer::default());
        match reducer {
            Some(reducer) => reducer.ask(querier, &selector, piece.times),
            None => querier.raw(&selector, piece.times, &mut answer).map(|()| answer),
        }
    }

    fn take(&self, answer: Answer, times: Interval) -> Result<u64, SourceError> {
        let taken = push_series(answer.series, &self.fetch.querier.client.name, times, self.fetch.collector)?;
        let fetched = &mut locked(&self.plan).fetched;
        fetched.samples += taken.samples;
        fetched.earliest = fetched.earliest.into_iter().chain(taken.earliest).min();
        fetched.tally.add(answer.tally);
        Ok(taken.samples)
    }
}
