//! The nodes that are not running, in an order that finds the cheapest without a look at the others.

use super::Node;

pub struct StoppedNodes {
    /// All nodes, the cheapest first. Equally cheap nodes keep their order.
    by_cost: Vec<usize>,
    /// For each node, its position in `by_cost`.
    ranks: Vec<usize>,
    /// One bit for each position.
    is_stopped: Vec<u64>,
}

impl StoppedNodes {
    pub fn all(nodes: &[Node]) -> Self {
        let mut by_cost: Vec<usize> = (0..nodes.len()).collect();
        by_cost.sort_by(|&a, &b| nodes[a].cost.total_cmp(&nodes[b].cost));
        let mut ranks = vec![0; nodes.len()];
        for (rank, &node) in by_cost.iter().enumerate() {
            ranks[node] = rank;
        }
        let mut stopped = Self { by_cost, ranks, is_stopped: vec![0; nodes.len().div_ceil(64)] };
        for node in 0..nodes.len() {
            stopped.set(node, true);
        }
        stopped
    }

    pub fn set(&mut self, node: usize, is_stopped: bool) {
        let rank = self.ranks[node];
        let word = &mut self.is_stopped[rank / 64];
        *word = *word & !(1 << (rank % 64)) | u64::from(is_stopped) << (rank % 64);
    }

    pub fn cheapest_first(&self) -> impl Iterator<Item = usize> {
        let words = self.is_stopped.iter().enumerate().filter(|&(_, &word)| word != 0);
        words.flat_map(move |(number, &word)| {
            let rests = std::iter::successors(Some(word), |rest| Some(rest & (rest - 1)).filter(|&rest| rest != 0));
            rests.map(move |rest| self.by_cost[number * 64 + rest.trailing_zeros() as usize])
        })
    }
}
