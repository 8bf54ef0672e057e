//! Follows the record itself, to find what was free while each job waited.

use foldhash::HashMap;
use gputhrift_model::time::{Interval, Millis};

use super::board::{Board, Place};
use super::{Cluster, Request};
use crate::engine::Size;

/// Where a job really ran.
pub struct Stay<'a> {
    pub time: Interval,
    /// Its CPUs and memory on each node.
    pub size: Size,
    /// Each node, with the GPUs that it held there in the unit of [`Size::gpus`].
    pub nodes: &'a [(u32, u32)],
}

#[derive(Clone, Copy)]
pub struct Wait {
    pub time: Interval,
    pub request: Request,
    /// It waits only for its turn, so the scheduler may keep nodes for it.
    pub is_in_line: bool,
}

/// The parts of a wait in which enough GPUs were free. Each job is judged alone, as if no other job waited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Beside {
    /// The job would have fitted.
    pub room: Millis,
    /// It would have fitted, but another job in line for the same pools would not.
    pub larger_jobs: Millis,
    /// The nodes could not take it, because each had too few free GPUs, CPUs or memory.
    pub fragments: Millis,
    /// It needed reserved nodes.
    pub reservations: Millis,
    /// It needed the nodes of pools that it may not use.
    pub other_pools: Millis,
}

impl Beside {
    fn since(self, earlier: Self) -> Self {
        Self {
            room: self.room - earlier.room,
            larger_jobs: self.larger_jobs - earlier.larger_jobs,
            fragments: self.fragments - earlier.fragments,
            reservations: self.reservations - earlier.reservations,
            other_pools: self.other_pools - earlier.other_pools,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    StayEnds,
    StayStarts,
    WaitStarts,
    WaitEnds,
}

/// The jobs with one request share a set of clocks, which run while any of them waits.
#[derive(Default)]
struct Clocks {
    waiting: isize,
    in_line: isize,
    fits: bool,
    times: Beside,
}

/// `alike` gives, for each reach, all the pools whose GPUs could do the same work.
pub fn beside_waits(cluster: &Cluster, alike: &[Vec<usize>], stays: &[Stay], waits: &[Wait]) -> Vec<Beside> {
    let mut events: Vec<(Millis, Event, u32)> = Vec::with_capacity(2 * (stays.len() + waits.len()));
    for (number, Stay { time, .. }) in (0..).zip(stays).filter(|(_, stay)| stay.time.length() > 0) {
        events.extend([(time.start, Event::StayStarts, number), (time.end, Event::StayEnds, number)]);
    }
    for (number, Wait { time, .. }) in (0..).zip(waits).filter(|(_, wait)| wait.time.length() > 0) {
        events.extend([(time.start, Event::WaitStarts, number), (time.end, Event::WaitEnds, number)]);
    }
    events.sort_unstable();

    let mut board = Board::new(cluster);
    let mut places: HashMap<u32, Vec<Place>> = HashMap::default();
    let mut clocks: HashMap<Request, Clocks> = HashMap::default();
    let mut results = vec![Beside::default(); waits.len()];
    let mut is_blocked = vec![false; cluster.pools];
    let mut now = events.first().map_or(0, |&(at, ..)| at);
    board.advance_to(now);
    for (at, event, number) in events {
        while now < at {
            let until = board.next_change().map_or(at, |next| next.min(at));
            is_blocked.fill(false);
            for (&request, own) in &mut clocks {
                let pools = &cluster.reaches[request.reach as usize];
                own.fits = board.free(pools) >= request.gpus()
                    && board.with_room(request).nth(request.nodes as usize - 1).is_some();
                if !own.fits && own.in_line > 0 {
                    pools.iter().for_each(|&pool| is_blocked[pool] = true);
                }
            }
            for (&request, Clocks { times, fits, .. }) in &mut clocks {
                let pools = &cluster.reaches[request.reach as usize];
                let (free, wanted) = (board.free(pools), request.gpus());
                let clock = match *fits {
                    true if pools.iter().all(|&pool| is_blocked[pool]) => &mut times.larger_jobs,
                    true => &mut times.room,
                    false if free >= wanted => &mut times.fragments,
                    false if free + board.reserved_free(pools) >= wanted => &mut times.reservations,
                    false if board.free(&alike[request.reach as usize]) >= wanted => &mut times.other_pools,
                    false => continue,
                };
                *clock += until - now;
            }
            now = until;
            board.advance_to(now);
        }
        let parts = || {
            let stay = &stays[number as usize];
            stay.nodes.iter().map(|&(node, gpus)| (node, Size { gpus: gpus.into(), ..stay.size }))
        };
        match event {
            Event::StayStarts => {
                _ = places.insert(number, parts().map(|(node, size)| board.take(node, size)).collect())
            }
            Event::StayEnds => {
                for (place, (_, size)) in places.remove(&number).into_iter().flatten().zip(parts()) {
                    board.release(place, size);
                }
            }
            Event::WaitStarts | Event::WaitEnds => {
                let (Wait { request, is_in_line, .. }, result) =
                    (waits[number as usize], &mut results[number as usize]);
                let own = clocks.entry(request).or_default();
                *result = own.times.since(*result);
                let change = if event == Event::WaitStarts { 1 } else { -1 };
                own.waiting += change;
                own.in_line += change * isize::from(is_in_line);
                if own.waiting == 0 {
                    clocks.remove(&request);
                }
            }
        }
    }
    results
}
