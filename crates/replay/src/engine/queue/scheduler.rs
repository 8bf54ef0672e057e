//! Steps through arrivals and ends. Like a real scheduler, it knows a job's time limit and not its length.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use foldhash::HashMap;
use gputhrift_model::time::{Interval, Millis};

use super::board::{Board, Place};
use super::reservation::Reservation;
use super::{Cluster, Job, Policy, Request};

/// How many waiting jobs one pass looks at. It is the default of Slurm's `bf_max_job_test`.
const MOST_JOBS_TESTED: usize = 500;

/// A waiting job. The least comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    priority: Millis,
    job: u32,
    /// Jobs with equal requests have the same.
    kind: u32,
    gpus: u64,
}

/// Pools that share jobs have one queue, and a job that waits there delays no other queue.
struct Lane {
    pools: Vec<usize>,
    policy: Policy,
    waiting: VecDeque<Entry>,
    /// By the expected end and the job.
    running: BTreeMap<(Millis, u32), Vec<Place>>,
}

struct Limit {
    most: u64,
    held: u64,
    /// These are out of the queue, so that they cost a pass nothing.
    blocked: BinaryHeap<Reverse<Entry>>,
}

/// What one pass knows of the first job that could not start.
#[derive(Clone, Copy)]
enum Head {
    None,
    Unplanned(u32),
    Planned,
    /// No nodes can be kept for it.
    Hopeless,
}

pub struct Scheduler<'a> {
    cluster: &'a Cluster,
    jobs: &'a [Job],
    board: Board<'a>,
    now: Millis,
    lanes: Vec<Lane>,
    lane_of_reach: Vec<usize>,
    limits: Vec<Limit>,
    ends: BinaryHeap<Reverse<(Millis, u32)>>,
    starts: Vec<Millis>,
    kinds: HashMap<Request, u32>,
    /// For each kind, the last pass in which it found no nodes, and the shortest time limit that failed then.
    failures: Vec<(u64, Millis)>,
    pass: u64,
    reservation: Reservation,
}

impl<'a> Scheduler<'a> {
    pub fn new(cluster: &'a Cluster, jobs: &'a [Job], policies: &[Policy]) -> Self {
        let mut joined: Vec<Vec<usize>> = Vec::new();
        for reach in &cluster.reaches {
            let touching = joined.extract_if(.., |pools| pools.iter().any(|pool| reach.contains(pool)));
            let mut pools: Vec<usize> = touching.flatten().chain(reach.iter().copied()).collect();
            pools.sort_unstable();
            pools.dedup();
            joined.push(pools);
        }
        let lane_of = |reach: &Vec<usize>| joined.iter().position(|pools| pools.contains(&reach[0])).unwrap_or(0);
        let lane = |pools: &Vec<usize>| Lane {
            policy: policies[pools[0]],
            pools: pools.clone(),
            waiting: VecDeque::new(),
            running: BTreeMap::new(),
        };
        Self {
            cluster,
            jobs,
            board: Board::new(cluster),
            now: Millis::MIN,
            lanes: joined.iter().map(lane).collect(),
            lane_of_reach: cluster.reaches.iter().map(lane_of).collect(),
            limits: cluster.limits.iter().map(|&most| Limit { most, held: 0, blocked: BinaryHeap::new() }).collect(),
            ends: BinaryHeap::new(),
            starts: vec![0; jobs.len()],
            kinds: HashMap::default(),
            failures: Vec::new(),
            pass: 0,
            reservation: Reservation::new(cluster.nodes.len()),
        }
    }

    pub fn run(mut self) -> Vec<Millis> {
        let mut arrivals = (0..).zip(self.jobs).peekable();
        let mut is_all_open = false;
        while arrivals.peek().is_some()
            || !self.ends.is_empty()
            || self.lanes.iter().any(|lane| !lane.waiting.is_empty())
        {
            let next_end = self.ends.peek().map(|&Reverse((end, _))| end);
            let next = [arrivals.peek().map(|(_, job)| job.arrival), next_end, self.board.next_change()];
            match next.into_iter().flatten().min() {
                Some(next) => self.now = next,
                // The record has ended with too few nodes for what still waits, so its earlier nodes come back.
                None => {
                    assert!(!is_all_open, "a job fits on no nodes");
                    self.board.open_all();
                    is_all_open = true;
                }
            }
            self.board.advance_to(self.now);
            while let Some(&Reverse((_, job))) = self.ends.peek().filter(|Reverse((end, _))| *end <= self.now) {
                self.ends.pop();
                self.finish(job);
            }
            while let Some((job, _)) = arrivals.next_if(|(_, job)| job.arrival <= self.now) {
                self.arrive(job);
            }
            for lane in 0..self.lanes.len() {
                self.start_what_fits(lane);
            }
        }
        self.starts
    }

    fn lane_of(&mut self, job: u32) -> &mut Lane {
        &mut self.lanes[self.lane_of_reach[self.jobs[job as usize].request.reach as usize]]
    }

    fn arrive(&mut self, job: u32) {
        let Job { request, arrival, recorded_start, .. } = self.jobs[job as usize];
        let new_kind = self.kinds.len() as u32;
        let kind = *self.kinds.entry(request).or_insert(new_kind);
        self.failures.resize(self.kinds.len(), (0, 0));
        let priority = if self.lane_of(job).policy == Policy::RecordedPriority { recorded_start } else { arrival };
        self.enqueue(Entry { priority, job, kind, gpus: request.gpus() });
    }

    fn enqueue(&mut self, entry: Entry) {
        let waiting = &mut self.lane_of(entry.job).waiting;
        waiting.insert(waiting.partition_point(|other| *other < entry), entry);
    }

    fn finish(&mut self, job: u32) {
        let Job { request, time_limit, limits, .. } = self.jobs[job as usize];
        let key = (self.starts[job as usize] + time_limit, job);
        for place in self.lane_of(job).running.remove(&key).unwrap_or_default() {
            self.board.release(place, request.size);
        }
        for limit in limits.into_iter().flatten().map(|limit| limit as usize) {
            self.limits[limit].held -= request.gpus();
            let mut promised = self.limits[limit].held;
            while let Some(&Reverse(entry)) = self.limits[limit].blocked.peek() {
                if promised > 0 && promised + entry.gpus > self.limits[limit].most {
                    break;
                }
                promised += entry.gpus;
                self.limits[limit].blocked.pop();
                self.enqueue(entry);
            }
        }
    }

    /// A job that is larger than its limit did run in the record, so it may run alone.
    fn blocking_limit(&self, entry: Entry) -> Option<usize> {
        let limits = self.jobs[entry.job as usize].limits.into_iter().flatten().map(|limit| limit as usize);
        limits.into_iter().find(|&limit| {
            let Limit { most, held, .. } = self.limits[limit];
            held > 0 && held + entry.gpus > most
        })
    }

    fn start_what_fits(&mut self, lane: usize) {
        self.pass += 1;
        let mut free = self.board.free(&self.lanes[lane].pools);
        let (mut position, mut head) = (0, Head::None);
        while let Some(&entry) = self.lanes[lane].waiting.get(position) {
            if free == 0 || position == MOST_JOBS_TESTED {
                break;
            }
            let is_first = matches!(head, Head::None);
            if entry.gpus > free && !is_first {
                position += 1;
            } else if let Some(limit) = self.blocking_limit(entry) {
                self.lanes[lane].waiting.remove(position);
                self.limits[limit].blocked.push(Reverse(entry));
            } else if let Some(nodes) = self.nodes_for(entry, lane, &mut head) {
                self.lanes[lane].waiting.remove(position);
                self.start(entry.job, nodes);
                free -= entry.gpus;
            } else {
                position += 1;
                match self.lanes[lane].policy {
                    Policy::InOrder => break,
                    Policy::FirstFit => head = Head::Hopeless,
                    Policy::Backfill | Policy::RecordedPriority if is_first => head = Head::Unplanned(entry.job),
                    Policy::Backfill | Policy::RecordedPriority => {}
                }
            }
        }
    }

    /// Whether the job would end before the node's next reservation.
    fn is_clear(cluster: &Cluster, now: Millis, job: &Job) -> impl Fn(u32) -> bool {
        let time = Interval::new(now, now + job.time_limit);
        move |node| {
            let reserved = &cluster.nodes[node as usize].reserved;
            reserved.is_empty() || !reserved.overlaps(time)
        }
    }

    fn nodes_for(&mut self, entry: Entry, lane: usize, head: &mut Head) -> Option<Vec<u32>> {
        let job = &self.jobs[entry.job as usize];
        let (pass, shortest) = self.failures[entry.kind as usize];
        if pass == self.pass && job.time_limit >= shortest {
            return None;
        }
        let pools = &self.cluster.reaches[job.request.reach as usize];
        let has_room = self.board.free(pools) >= entry.gpus && self.board.with_room(job.request).next().is_some();
        let nodes = if has_room { self.choose(job, lane, head) } else { None };
        if nodes.is_none() {
            self.failures[entry.kind as usize] = (self.pass, if has_room { job.time_limit } else { 0 });
        }
        nodes
    }

    fn choose(&mut self, job: &Job, lane: usize, head: &mut Head) -> Option<Vec<u32>> {
        // Planning is slow, so it waits until a job could pass the first one.
        if let Head::Unplanned(first) = *head {
            let first = &self.jobs[first as usize];
            let running = self.lanes[lane].running.iter();
            let running = running.map(|(&(end, job), places)| (end, self.jobs[job as usize].request.size, &places[..]));
            let is_clear = Self::is_clear(self.cluster, self.now, first);
            let is_planned = self.reservation.plan((self.cluster, &self.board), first.request, is_clear, running);
            *head = if is_planned { Head::Planned } else { Head::Hopeless };
        }
        let could_delay = matches!(head, Head::Planned) && self.now + job.time_limit > self.reservation.start;
        let (wanted, is_clear) = (job.request.nodes as usize, Self::is_clear(self.cluster, self.now, job));
        let (mut nodes, mut spare) = (Vec::new(), Vec::new());
        for node in self.board.with_room(job.request).filter(|&node| is_clear(node)) {
            if !could_delay || !self.reservation.includes(node) {
                nodes.push(node);
            } else if spare.len() < self.reservation.spare {
                spare.push(node);
            }
            if nodes.len() == wanted {
                return Some(nodes);
            }
        }
        let missing = spare.get(..wanted - nodes.len())?;
        self.reservation.spare -= missing.len();
        nodes.extend(missing);
        Some(nodes)
    }

    fn start(&mut self, number: u32, nodes: Vec<u32>) {
        let (job, now) = (&self.jobs[number as usize], self.now);
        let places = nodes.into_iter().map(|node| self.board.take(node, job.request.size)).collect();
        self.lane_of(number).running.insert((now + job.time_limit, number), places);
        for limit in job.limits.into_iter().flatten() {
            self.limits[limit as usize].held += job.request.gpus();
        }
        self.starts[number as usize] = now;
        self.ends.push(Reverse((now + job.length, number)));
    }
}
