//! The running nodes and the stopped ones, each in the order in which the simulation tries them.

use std::collections::BTreeMap;

use super::Node;

/// A set of small numbers. A large pool changes it millions of times, which is too slow with a tree.
#[derive(Default)]
struct BitSet {
    words: Vec<u64>,
    /// One bit for each word that is not zero.
    used_words: Vec<u64>,
    count: usize,
}

/// The positions of the bits that are set, the lowest first.
fn ones(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (word != 0).then(|| word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(position)
    })
}

impl BitSet {
    fn insert(&mut self, number: usize) {
        let word = number / 64;
        if word >= self.words.len() {
            self.words.resize(word + 1, 0);
            self.used_words.resize(word / 64 + 1, 0);
        }
        self.count += usize::from(self.words[word] & 1 << (number % 64) == 0);
        self.words[word] |= 1 << (number % 64);
        self.used_words[word / 64] |= 1 << (word % 64);
    }

    /// Returns whether the number was in the set.
    fn remove(&mut self, number: usize) -> bool {
        let (word, bit) = (number / 64, 1 << (number % 64));
        let Some(bits) = self.words.get_mut(word).filter(|bits| **bits & bit != 0) else { return false };
        *bits &= !bit;
        if *bits == 0 {
            self.used_words[word / 64] &= !(1 << (word % 64));
        }
        self.count -= 1;
        true
    }

    fn iter(&self) -> impl Iterator<Item = usize> {
        let words = (0..).zip(&self.used_words).flat_map(|(high, &bits)| ones(bits).map(move |low| high * 64 + low));
        words.flat_map(|word| ones(self.words[word]).map(move |low| word * 64 + low))
    }
}

/// Whether a node is removable, its free GPUs, and its index.
pub type RunningKey = (bool, u64, usize);

/// It is ordered by [`RunningKey`].
#[derive(Default)]
pub struct RunningNodes(BTreeMap<(bool, u64), BitSet>);

impl RunningNodes {
    /// Whole GPUs give only a few sizes, whose sets are worth keeping while they are empty.
    const SIZES_KEPT: usize = 20;

    pub fn insert(&mut self, (is_removable, free_gpus, node): RunningKey) {
        self.0.entry((is_removable, free_gpus)).or_default().insert(node);
    }

    /// Returns whether the node was running.
    pub fn remove(&mut self, (is_removable, free_gpus, node): RunningKey) -> bool {
        let Some(nodes) = self.0.get_mut(&(is_removable, free_gpus)) else { return false };
        let was_running = nodes.remove(node);
        if nodes.count == 0 && self.0.len() > Self::SIZES_KEPT {
            self.0.remove(&(is_removable, free_gpus));
        }
        was_running
    }

    /// The nodes of one kind that have at least so many free GPUs, the fullest first.
    pub fn with_free(&self, is_removable: bool, gpus: u64) -> impl Iterator<Item = usize> {
        self.0.range((is_removable, gpus)..=(is_removable, u64::MAX)).flat_map(|(_, nodes)| nodes.iter())
    }
}

pub struct StoppedNodes {
    /// All nodes, the cheapest first. Equally cheap nodes keep their order.
    by_cost: Vec<usize>,
    /// For each node, its position in `by_cost`.
    ranks: Vec<usize>,
    stopped_ranks: BitSet,
}

impl StoppedNodes {
    pub fn all(nodes: &[Node]) -> Self {
        let mut by_cost: Vec<usize> = (0..nodes.len()).collect();
        by_cost.sort_by(|&a, &b| nodes[a].cost.total_cmp(&nodes[b].cost));
        let mut ranks = vec![0; nodes.len()];
        let mut stopped_ranks = BitSet::default();
        for (rank, &node) in by_cost.iter().enumerate() {
            ranks[node] = rank;
            stopped_ranks.insert(rank);
        }
        Self { by_cost, ranks, stopped_ranks }
    }

    pub fn insert(&mut self, node: usize) {
        self.stopped_ranks.insert(self.ranks[node]);
    }

    pub fn remove(&mut self, node: usize) {
        self.stopped_ranks.remove(self.ranks[node]);
    }

    pub fn cheapest_first(&self) -> impl Iterator<Item = usize> {
        self.stopped_ranks.iter().map(|rank| self.by_cost[rank])
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn running_nodes_keep_the_order_of_a_tree() {
        let mut random = fastrand::Rng::with_seed(3);
        let (mut nodes, mut tree) = (RunningNodes::default(), BTreeSet::new());
        for _ in 0..20_000 {
            let key = (random.bool(), random.u64(..30), random.usize(..4) * 4_000 + random.usize(..2));
            if random.u8(..4) == 0 {
                nodes.insert(key);
                tree.insert(key);
            } else {
                assert_eq!(nodes.remove(key), tree.remove(&key));
            }
        }
        assert!(nodes.with_free(false, 0).chain(nodes.with_free(true, 0)).eq(tree.iter().map(|key| key.2)));
        assert!(nodes.with_free(true, 9).eq(tree.range((true, 9, 0)..).map(|key| key.2)));
    }
}
