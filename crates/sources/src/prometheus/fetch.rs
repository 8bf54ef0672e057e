//! Fetches a long time in pieces, several at once, sized by what the server has shown it can return.

use std::sync::Mutex;

use gputhrift_model::settings::PrometheusSettings;
use gputhrift_model::time::{DAY, Interval, MINUTE, Millis, SECOND};

use super::selector::{Selector, Shard};
use crate::collector::{Collector, locked};
use crate::dcgm::Reply;
use crate::error::SourceError;
use crate::http::{Client, Refusal};
use crate::progress::{Progress, Work};

/// About 10 MB of JSON: large enough that labels are a small part, and far below any default limit.
const SAMPLES_PER_QUERY: f64 = 500_000.0;
const FIRST_LENGTH: Millis = 10 * MINUTE;
const SHORTEST: Millis = MINUTE;
const LONGEST: Millis = DAY;
/// After this many time-outs on ever smaller queries, the server is hanging and not just slow.
const MOST_TIMEOUTS: u32 = 3;

#[derive(Default)]
pub struct Fetched {
    pub queries: u64,
    pub samples: u64,
    pub earliest: Option<Millis>,
    /// Why a reply was incomplete, where the settings let that pass.
    pub partial: Option<String>,
}

#[derive(Clone, Copy)]
struct Piece {
    times: Interval,
    shard: Shard,
    timeouts: u32,
}

/// Goes from the newest time to the oldest, so that it learns the fleet's size before it meets empty time.
struct Plan {
    left: Interval,
    length: Millis,
    longest: Millis,
    shard_depth: u32,
    fetched: Fetched,
    failure: Option<SourceError>,
}

struct Fetcher<'a> {
    client: &'a Client,
    selector: &'a Selector,
    allow_partial: bool,
    collector: &'a Collector,
    plan: Mutex<Plan>,
}

pub fn run(
    client: &Client,
    selector: &Selector,
    settings: &PrometheusSettings,
    times: Interval,
    collector: &Collector,
    progress: &dyn Progress,
) -> Result<Fetched, SourceError> {
    let left = Interval::new(times.start.max(0) / SECOND * SECOND, (times.end / SECOND + 1) * SECOND);
    let plan = Plan {
        left,
        length: FIRST_LENGTH,
        longest: LONGEST,
        shard_depth: 0,
        fetched: Fetched::default(),
        failure: None,
    };
    let fetcher = Fetcher {
        client,
        selector,
        allow_partial: settings.allow_partial,
        collector,
        plan: Mutex::new(plan),
    };
    progress.start(Work::FetchingSeconds, (left.length() / SECOND) as u64);
    // The first query goes alone, so that a wrong address or password is tried once.
    if fetcher.fetch_next(progress) {
        std::thread::scope(|scope| {
            for _ in 0..settings.concurrency {
                scope.spawn(|| while fetcher.fetch_next(progress) {});
            }
        });
    }
    let mut plan = locked(&fetcher.plan);
    plan.failure.take().map_or_else(|| Ok(std::mem::take(&mut plan.fetched)), Err)
}

impl Plan {
    fn next(&mut self) -> Option<Interval> {
        let length = self.length.clamp(SHORTEST, self.longest.max(SHORTEST)) / SECOND * SECOND;
        let times = self
            .left
            .intersect(Interval::new(self.left.end - length, self.left.end))
            .filter(|_| self.failure.is_none())?;
        self.left.end = times.start;
        Some(times)
    }
}

impl Fetcher<'_> {
    /// False when there is nothing more to do.
    fn fetch_next(&self, progress: &dyn Progress) -> bool {
        let Some(times) = locked(&self.plan).next() else { return false };
        let result = self.fetch(Piece { times, shard: Shard::default(), timeouts: 0 });
        let mut plan = locked(&self.plan);
        match result {
            Ok(samples) => {
                plan.length =
                    (times.length() as f64 * (SAMPLES_PER_QUERY / samples as f64).min(4.0)) as Millis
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
                Ok(reply) => return self.take(reply, piece.times),
                Err(refusal) => refusal,
            };
            let piece = Piece {
                timeouts: piece.timeouts + u32::from(matches!(refusal, Refusal::TooSlow(_))),
                ..piece
            };
            let mut plan = locked(&self.plan);
            match refusal {
                Refusal::Final(_) | Refusal::Passing(..) | Refusal::NotFound(_) => {
                    return Err(self.client.failure(refusal));
                }
                Refusal::TooSlow(_) if piece.timeouts >= MOST_TIMEOUTS => {
                    return Err(self.client.failure(refusal));
                }
                Refusal::TooManySamples(_) | Refusal::TooSlow(_) if can_shorten => {
                    plan.longest = plan.longest.min(piece.times.length() / 2 + SECOND);
                    by_time(piece)
                }
                _ if piece.shard.depth == Shard::DEEPEST => return Err(self.client.failure(refusal)),
                _ => {
                    plan.shard_depth = plan.shard_depth.max(piece.shard.depth + 1);
                    by_cards(piece)
                }
            }
        };
        smaller.into_iter().map(|piece| self.fetch(piece)).sum()
    }

    fn query(&self, piece: Piece) -> Result<Reply, Refusal> {
        // Servers differ on whether a range holds its left edge, so ask for a second more and cut it off.
        let range = piece.times.length() / SECOND + 1;
        query(
            self.client,
            &format!("{}[{range}s]", self.selector.of(piece.shard)),
            piece.times.end / SECOND,
            self.allow_partial,
        )
    }

    fn take(&self, reply: Reply, times: Interval) -> Result<u64, SourceError> {
        let partial = reply.incompleteness();
        let taken = reply.push(&self.client.name, times, self.collector)?;
        let fetched = &mut locked(&self.plan).fetched;
        fetched.queries += 1;
        fetched.samples += taken.samples;
        fetched.earliest = fetched.earliest.into_iter().chain(taken.earliest).min();
        fetched.partial = fetched.partial.take().or(partial);
        Ok(taken.samples)
    }
}

pub fn query(client: &Client, promql: &str, at_second: i64, allow_partial: bool) -> Result<Reply, Refusal> {
    let parameters = [
        ("query", promql.to_owned()),
        ("time", at_second.to_string()),
        // Thanos, then VictoriaMetrics. Each server ignores the other's.
        ("partial_response", allow_partial.to_string()),
        ("max_source_resolution", "0s".to_owned()),
        ("deny_partial_response", u8::from(!allow_partial).to_string()),
        ("nocache", "1".to_owned()),
    ];
    client.get("query", &parameters, |reply: &Reply| match reply.incompleteness() {
        _ if reply.status == "error" => Err(Refusal::Final(format!("the query failed: {}", reply.error))),
        _ if !reply.has_result() => {
            Err(Refusal::Final("the reply is not the Prometheus API's; check the URL".to_owned()))
        }
        Some(reason) if !allow_partial => Err(Refusal::Passing(
            format!("the reply is incomplete: {reason}; --allow-partial accepts that, with a warning"),
            None,
        )),
        _ => Ok(()),
    })
}
