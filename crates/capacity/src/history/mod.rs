//! The ledger's runs as requests to a scheduler, with what was free while each waited.

mod limits;
mod nodes;
mod requests;

use gputhrift_ledger::{Allocation, Ledger};
use gputhrift_model::roster::WaitReason;
use gputhrift_model::time::{DAY, Interval, Millis};
use gputhrift_replay::queue::{Beside, Cluster, Request, Stay, Wait, beside_waits};

pub(crate) use self::nodes::Pool;
use self::requests::Requests;
use crate::settings::QueueLimit;

/// It always describes the whole ledger, whatever a filter keeps.
#[derive(Default)]
pub struct History {
    pub(crate) window: Interval,
    pub(crate) pools: Vec<Pool>,
    pub(crate) cluster: Cluster,
    /// In the order in which they joined the queue.
    pub(crate) runs: Vec<Run>,
    pub(crate) unstarted: Vec<Unstarted>,
    /// Describes the limits that were taken from the record, and not from the settings.
    pub(crate) inferred_limits: Vec<String>,
}

pub(crate) struct Run {
    /// An index into the ledger's allocations.
    pub allocation: usize,
    /// The pool in which it ran.
    pub pool: usize,
    pub request: Request,
    /// Inside the window.
    pub time: Interval,
    /// `None` unless it started in the window and has a submit time.
    pub waited: Option<Waited>,
    pub time_limit: Option<Millis>,
    /// It had nodes of its own, so it is not replayed.
    pub is_in_reservation: bool,
    pub limits: [Option<u32>; 3],
}

#[derive(Clone, Copy)]
pub(crate) struct Waited {
    /// It may start before the window.
    pub time: Interval,
    pub reason: Option<WaitReason>,
    pub beside: Beside,
}

/// Work that gave up, or that still waited at the end of the window.
pub(crate) struct Unstarted {
    /// An index into the ledger's pending work.
    pub pending: usize,
    /// The first of the pools that it could use.
    pub pool: usize,
    pub request: Request,
    /// A job array has one request for each of its tasks.
    pub tasks: u32,
    pub waited: Waited,
}

impl Run {
    /// `None` also if it waited since long before the window. The queue of that time is unknown, and so is what kept
    /// the run waiting, so it joins the replay at its recorded start and keeps its recorded wait.
    pub fn replayed_wait(&self, window: Interval) -> Option<Interval> {
        self.waited.map(|waited| waited.time).filter(|time| time.start >= window.start - DAY)
    }

    pub fn arrival(&self, window: Interval) -> Millis {
        self.replayed_wait(window).map_or(self.time.start, |time| time.start.max(window.start))
    }
}

impl History {
    /// It is empty if the ledger has no waits.
    pub fn new(ledger: &Ledger, limits: &[QueueLimit]) -> Self {
        let window = ledger.window.unwrap_or_default();
        let has_waited = |allocation: &Allocation| allocation.wait().is_some_and(|wait| window.contains(wait.end));
        if ledger.pending.is_empty() && !ledger.allocations.iter().any(has_waited) {
            return Self { window, ..Self::default() };
        }
        let fleet = nodes::read(ledger, window);
        let mut requests = Requests::new(ledger, &fleet);
        let mut runs: Vec<_> = (0..ledger.allocations.len()).filter_map(|number| requests.run(number)).collect();
        runs.sort_by_cached_key(|(run, _)| {
            // Slurm's ids show the order of the jobs that were submitted in the same second.
            let id = ledger.allocations[run.allocation].owner.workload.split('_').map(|part| part.parse::<u64>().ok());
            let mut id = id.flatten();
            (run.arrival(window), run.waited.map(|waited| waited.time.start), id.next(), id.next(), run.time.start)
        });
        let (mut runs, places): (Vec<Run>, Vec<Vec<(u32, u32)>>) = runs.into_iter().unzip();
        let reaches_of_runs = requests.reaches.len();
        let mut unstarted: Vec<_> = (0..ledger.pending.len()).filter_map(|number| requests.unstarted(number)).collect();
        let reaches = requests.reaches;
        let nodes::Fleet { pools, nodes, .. } = fleet;
        let mut cluster = Cluster { nodes, pools: pools.len(), reaches, limits: Vec::new() };

        for one in unstarted.iter_mut().filter(|one| !cluster.can_hold(one.request)) {
            one.waited.reason = Some(WaitReason::FitsNoNode);
        }
        let stay = |(run, nodes): (&Run, _)| Stay { time: run.time, size: run.request.size, nodes };
        let stays: Vec<Stay> = runs.iter().zip(places.iter().map(Vec::as_slice)).map(stay).collect();
        let of_runs = runs.iter_mut().filter_map(|run| Some((run.request, run.waited.as_mut()?)));
        let waits = of_runs.chain(unstarted.iter_mut().map(|one| (one.request, &mut one.waited)));
        find_what_was_free(&cluster, &pools, &stays, waits.collect(), window);

        // Work that never started may ask for any GPU model, and must not join the queues of different models.
        cluster.reaches.truncate(reaches_of_runs);
        let (most, inferred_limits) = limits::assign(ledger, &pools, &mut runs, limits, window);
        cluster.limits = most;
        Self { window, pools, cluster, runs, unstarted, inferred_limits }
    }

    pub(crate) fn has_waits(&self) -> bool {
        self.runs.iter().any(|run| run.waited.is_some())
    }

    pub(crate) fn group_of(&self, pool: usize) -> usize {
        self.pools[pool].group
    }
}

fn find_what_was_free(
    cluster: &Cluster,
    pools: &[Pool],
    stays: &[Stay],
    waits: Vec<(Request, &mut Waited)>,
    window: Interval,
) {
    let alike = |reach: &Vec<usize>| {
        (0..pools.len()).filter(|&pool| reach.iter().any(|&own| pools[own].group == pools[pool].group)).collect()
    };
    let alike: Vec<Vec<usize>> = cluster.reaches.iter().map(alike).collect();
    let inside = |(request, waited): &(Request, &mut Waited)| Wait {
        time: waited.time.intersect(window).unwrap_or_default(),
        request: *request,
        is_in_line: waited.reason.is_none(),
    };
    let beside = beside_waits(cluster, &alike, stays, &waits.iter().map(inside).collect::<Vec<_>>());
    for ((_, waited), beside) in waits.into_iter().zip(beside) {
        waited.beside = beside;
    }
}
