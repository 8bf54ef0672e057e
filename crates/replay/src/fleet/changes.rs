//! The changes of one replay, with their cuts sorted by GPU.

use gputhrift_ledger::HoldingId;
use gputhrift_model::time::Interval;

use super::{Cut, FleetNode};

/// GPU time that one fix takes from the recorded work.
#[derive(Clone, Debug, Default)]
pub struct Change {
    /// They must not overlap those of another change.
    pub cuts: Vec<Cut>,
    /// Cash that no change caused alone goes to the lowest rank first.
    pub rank: usize,
    /// The runs go on beside other work, and still need their CPUs and memory.
    pub keeps_cpus: bool,
}

#[derive(Clone)]
pub(super) struct CardCut {
    holding: u32,
    /// The position of its change.
    change: u32,
    /// Its position among the change's cuts.
    position: u32,
    pub keeps_cpus: bool,
    pub time: Interval,
}

pub(super) struct CutsByCard {
    /// For each GPU, sorted by holding.
    cuts: Vec<Vec<CardCut>>,
    /// The rank of each change.
    pub ranks: Vec<usize>,
}

impl CutsByCard {
    pub fn new(changes: impl IntoIterator<Item = Change>, cards: usize) -> Self {
        let mut all = Self { cuts: vec![Vec::new(); cards], ranks: Vec::new() };
        for (change, Change { cuts, rank, keeps_cpus }) in (0..).zip(changes) {
            all.ranks.push(rank);
            for (position, Cut { holding: id, time }) in (0..).zip(cuts) {
                all.cuts[id.card].push(CardCut { holding: id.holding as u32, change, position, keeps_cpus, time });
            }
        }
        for cuts in &mut all.cuts {
            cuts.sort_by_key(|cut| cut.holding);
        }
        all
    }

    #[inline]
    pub fn of(&self, id: HoldingId) -> &[CardCut] {
        let all = &self.cuts[id.card];
        let rest = &all[all.partition_point(|cut| (cut.holding as usize) < id.holding)..];
        &rest[..rest.iter().take_while(|cut| cut.holding as usize == id.holding).count()]
    }

    fn during<'a>(&'a self, node: &'a FleetNode) -> impl Iterator<Item = (&'a CardCut, Cut)> {
        let all = node.holdings.iter().flat_map(|&holding| self.of(holding).iter().map(move |cut| (cut, holding)));
        all.filter_map(|(cut, holding)| Some((cut, Cut { holding, time: cut.time.intersect(node.lifetime)? })))
    }

    pub fn changes(&self, node: &FleetNode) -> bool {
        self.during(node).next().is_some()
    }

    /// The cuts within the node's lifetime in their order, each with the position of its change.
    pub fn on(&self, node: &FleetNode) -> Vec<(usize, Cut)> {
        let mut own = Vec::from_iter(self.during(node));
        own.sort_by_key(|(cut, _)| (cut.change, cut.position));
        own.into_iter().map(|(own, cut)| (own.change as usize, cut)).collect()
    }
}
