//! The ledger's GPUs as nodes and pools that take jobs.

use std::collections::BTreeMap;

use foldhash::HashMap;
use gputhrift_ledger::{CardRecord, Ledger, Listing};
use gputhrift_model::levels::Levels;
use gputhrift_model::roster::{Demand, NodeState};
use gputhrift_model::telemetry::clusters_agree;
use gputhrift_model::time::{self, END_OF_TIME, Interval, IntervalSet, Millis};
use gputhrift_model::units::Share;
use gputhrift_replay::Size;
use gputhrift_replay::queue::Node;

/// The CPUs or the memory of a node that does not say how much it has.
const UNLIMITED: u64 = 1 << 50;
/// A pool that has less than this part of its largest size on average is taken to be autoscaled.
const STEADY_PART: f64 = 0.9;

pub struct Pool {
    /// As the report names it.
    pub name: String,
    /// Its Slurm partitions, or its node pool.
    pub partitions: Vec<String>,
    pub model: String,
    /// Pools with the same cluster and GPU model have the same.
    pub group: usize,
    /// The ledger's index of the GPU that was in it for longest.
    pub card: usize,
    /// The most that it had at once.
    pub gpus: f64,
    /// That of its largest node.
    pub node_size: Size,
    /// Whether a source shows its GPUs also when nothing holds them.
    pub is_listed: bool,
    pub is_elastic: bool,
    pub mean_down_gpus: f64,
}

pub struct Fleet {
    pub pools: Vec<Pool>,
    pub nodes: Vec<Node>,
    /// For each GPU of the ledger.
    pub node_of_card: Vec<u32>,
}

fn gpus_of(record: &CardRecord) -> f64 {
    if record.size == Share(0) { 1.0 } else { record.size.cards() }
}

pub fn read(ledger: &Ledger, window: Interval) -> Fleet {
    let mut by_pool: BTreeMap<gputhrift_ledger::Pool, Vec<Vec<usize>>> = BTreeMap::new();
    for cards in ledger.cards_by_node() {
        let mut own: BTreeMap<gputhrift_ledger::Pool, Vec<usize>> = BTreeMap::new();
        for card in cards {
            own.entry(ledger.pool_of(&ledger.cards[card])).or_default().push(card);
        }
        for (pool, cards) in own {
            by_pool.entry(pool).or_default().push(cards);
        }
    }
    let mut fleet = Fleet { pools: Vec::new(), nodes: Vec::new(), node_of_card: vec![0; ledger.cards.len()] };
    let mut groups: HashMap<(&str, &str), usize> = HashMap::default();
    let mut by_name: HashMap<&str, Vec<(usize, &str)>> = HashMap::default();
    for (pool, nodes) in by_pool {
        let (mut present, mut is_listed, first_node) = (Vec::new(), true, fleet.nodes.len());
        for cards in &nodes {
            // Jobs that overlap in the record imply more GPUs than a listed node has.
            let records = || cards.iter().map(|&card| &ledger.cards[card]);
            let listed = || records().filter(|record| record.listing != Listing::Implied);
            let mut gpus: Vec<(Interval, f64)> =
                listed().flat_map(|record| record.present.iter().map(|time| (time, gpus_of(record)))).collect();
            if gpus.is_empty() {
                is_listed = false;
                gpus.extend(records().map(|record| (window, gpus_of(record))));
            }
            for &card in cards {
                fleet.node_of_card[card] = fleet.nodes.len() as u32;
            }
            let card = &ledger.cards[cards[0]].card;
            by_name.entry(&card.node).or_default().push((fleet.nodes.len(), &card.cluster));
            fleet.nodes.push(Node { pool: fleet.pools.len(), ..node(ledger, cards, &gpus, window) });
            present.extend(gpus);
        }
        let levels = Levels::of_sum(present, window);
        let up = |node: &Node| node.size.gpu_count() * time::hours(node.up.within(window).map(Interval::length).sum());
        let down_hours = levels.sum_above(0.0) - fleet.nodes[first_node..].iter().map(up).sum::<f64>();
        let new_group = groups.len();
        let longest = nodes.iter().flatten().max_by_key(|&&card| ledger.cards[card].present.length());
        fleet.pools.push(Pool {
            name: pool.to_string(),
            partitions: pool.name.split(',').filter(|name| !name.is_empty()).map(str::to_owned).collect(),
            model: pool.model.to_owned(),
            group: *groups.entry((pool.cluster, pool.model)).or_insert(new_group),
            card: longest.copied().unwrap_or_default(),
            gpus: levels.highest(),
            node_size: fleet.nodes[first_node..].iter().map(|node| node.size).max().unwrap_or_default(),
            is_listed,
            mean_down_gpus: ((down_hours / levels.hours() * 1e3).round() / 1e3).max(0.0),
            is_elastic: levels.sum_above(0.0) < STEADY_PART * levels.highest() * levels.hours(),
        });
    }
    let named = |cluster: &str, names: &[String]| -> Vec<usize> {
        let nodes = names.iter().filter_map(|name| by_name.get(name.as_str())).flatten();
        nodes.filter(|(_, own)| clusters_agree(own, cluster)).map(|&(node, _)| node).collect()
    };
    for reservation in &ledger.reservations {
        for node in named(&reservation.cluster, &reservation.nodes) {
            let reserved = &mut fleet.nodes[node].reserved;
            *reserved = reserved.iter().chain(reservation.time.intersect(window)).collect();
        }
    }
    for run in &ledger.cpu_runs {
        let part = |amount: Option<u64>| amount.unwrap_or(0) / run.nodes.len() as u64;
        let size = Size::new(0.0, part(run.resources.millicpus), part(run.resources.memory_mib));
        for node in named(&run.cluster, &run.nodes) {
            fleet.nodes[node].background.push((run.time(), size));
        }
    }
    fleet
}

fn node(ledger: &Ledger, cards: &[usize], gpus: &[(Interval, f64)], window: Interval) -> Node {
    let card = &ledger.cards[cards[0]].card;
    let states = || ledger.nodes.of(&card.cluster, &card.node);
    let most = |amount: fn(&NodeState) -> Option<u64>| states().filter_map(amount).max().unwrap_or(UNLIMITED);
    let size = Size::new(
        Levels::of_sum(gpus.iter().copied(), window).highest(),
        most(|state| state.node.resources.millicpus),
        most(|state| state.node.resources.memory_mib),
    );

    // A listing of a drained node does not say since when, but the node took work until its last job started.
    let last_start = |time: Interval| -> Option<Millis> {
        let holdings = cards.iter().flat_map(|&card| &ledger.cards[card].holdings);
        let starts = holdings.filter_map(|holding| ledger.allocations[holding.allocation].started);
        starts.filter(|&at| time.contains(at)).max()
    };
    let down = states().filter(|state| !state.node.unavailable.is_empty() || state.node.offers_none);
    let down =
        down.map(|state| Interval::new(last_start(state.time).map_or(state.time.start, |at| at + 1), state.time.end));
    let present: IntervalSet = gpus.iter().map(|&(time, _)| time).collect();
    let mut up = present.intersection(&down.collect::<IntervalSet>().gaps_in(window));
    // The jobs that still wait at the end of the window get the nodes that were there then.
    if up.contains(window.end - 1) {
        up.push(Interval::new(window.end, END_OF_TIME));
    }
    Node { size, up, ..Node::default() }
}
