//! Replays the work with all changes at once, and shares the cash among the changes.

use foldhash::HashMap;
use gputhrift_billing::View;
use gputhrift_model::time::IntervalSet;
use rayon::prelude::*;

use super::portions::{Portion, Released, share_cash, share_node_hours};
use super::rental::{Payments, Rental};
use super::{Case, Change, CutsByCard, Fleet, Pool, without};
use crate::Tasks;

/// What one change brings, beyond what the unchanged work already allows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gain {
    /// The cost of the GPU time that it frees.
    pub freed: f64,
    /// The part of `freed` that is no longer paid for. The rest is capacity.
    pub unpaid: f64,
    /// It exceeds `unpaid` if the change also lets the other GPUs of a node go.
    pub cash: f64,
    /// The part of `cash` that needs the remaining work to be packed onto fewer nodes.
    pub packed: f64,
    /// For work that would be rented elsewhere: the part of `freed` that is worth moving. The rest is on nodes that
    /// stay, or that a commitment pays for.
    pub worth_moving: f64,
    /// What that part costs on demand, which is what is no longer paid for it.
    pub moved_on_demand: f64,
}

/// The gains of all three cases, which are consistent with each other.
pub struct Gains {
    /// For each change and [`Case`].
    pub by_change: Vec<[Gain; 3]>,
    /// For each pool, the part of its nodes' cash between the expected and the high case that still counts. The
    /// changes' expected cash may include the rest.
    pub high_part: Vec<f64>,
}

/// Each has the position of its change, and they are sorted by that.
type Portions = Vec<(usize, Portion)>;

impl Fleet {
    /// The gain of one change in one case.
    pub fn gain_of(&self, view: &View, change: Change, case: Case) -> Gain {
        let mut gain = Gain::default();
        for (_, portion) in self.portions(view, &CutsByCard::new([change], view.ledger.cards.len()), case).concat() {
            gain.add(portion.gain);
        }
        gain
    }

    /// `changes` gives the same `count` changes for each [`Case`], with that case's cuts.
    pub fn gains<I>(&self, view: &View, count: usize, changes: impl Fn(Case) -> I + Sync) -> Gains
    where
        I: IntoIterator<Item = Change>,
    {
        let replay = |&case: &Case| self.portions(view, &CutsByCard::new(changes(case), view.ledger.cards.len()), case);
        // The low case is quick, so it goes last.
        let cases: Vec<Vec<Portions>> = [Case::High, Case::Expected, Case::Low].par_iter().map(replay).collect();
        let mut gains = Gains { by_change: vec![Default::default(); count], high_part: Vec::new() };
        for (number, pool) in self.pools.iter().enumerate() {
            let portions = [2, 1, 0].map(|position| &cases[position][number]);
            let mut changes: Vec<usize> = portions.into_iter().flatten().map(|&(change, _)| change).collect();
            changes.sort();
            changes.dedup();
            let own = || {
                let mut portions = portions.map(|all| all.iter().peekable());
                changes.iter().map(move |&change| {
                    let own = portions.each_mut().map(|all| all.next_if(|&&(one, _)| one == change));
                    (change, own.map(|own| own.map_or(Gain::default(), |(_, portion)| portion.gain)))
                })
            };
            // One node may go through packing in the high case, and through a change in the expected one. All of the
            // high figures together must not exceed the high replay.
            let of_nodes = pool.cash[2] - pool.cash[1];
            let extras = || own().map(|(_, [_, expected, high])| high.cash - expected.cash);
            let wanted = of_nodes + extras().map(|extra| extra.max(0.0)).sum::<f64>();
            let part = if wanted > 0.0 { ((of_nodes + extras().sum::<f64>()) / wanted).clamp(0.0, 1.0) } else { 1.0 };
            gains.high_part.push(part);
            for (change, [low, expected, mut high]) in own() {
                high.cash = expected.cash + part * (high.cash - expected.cash).max(0.0);
                high.unpaid = high.unpaid.max(expected.unpaid).min(high.freed);
                for (sum, gain) in gains.by_change[change].iter_mut().zip([low, expected, high]) {
                    sum.add(gain);
                }
            }
        }
        gains
    }

    /// For each pool.
    fn portions(&self, view: &View, cuts: &CutsByCard, case: Case) -> Vec<Portions> {
        let replay = |pool: &Pool| {
            let is_changed = pool.is_rented && pool.nodes.iter().any(|&node| cuts.changes(&self.nodes[node]));
            let rentals = is_changed.then(|| self.replay_changed(view, pool, cuts, case));
            let emptied = rentals.as_ref().map(|(in_place, _)| in_place);
            (self.direct_portions(view, pool, cuts, emptied, case), rentals.map(|(_, best)| best))
        };
        let replayed: Vec<(Portions, Option<Rental>)> = self.pools.par_iter().map(replay).collect();
        if replayed.iter().all(|(_, rental)| rental.is_none()) {
            return replayed.into_iter().map(|(portions, _)| portions).collect();
        }

        let mut payments = Payments::new(view);
        for pool in &self.pools {
            payments.step(self, pool, &Rental::unchanged(pool), &pool.rentals[case as usize]);
        }
        let mut all = Vec::new();
        for (pool, (mut portions, after)) in self.pools.iter().zip(replayed) {
            let before = &pool.rentals[case as usize];
            let more = |amount: fn(&Self, &Pool, &Rental) -> f64| {
                after.as_ref().map_or(0.0, |after| amount(self, pool, after) - amount(self, pool, before)).max(0.0)
            };
            let (saved, on_demand) = (more(Self::saved_cost), more(Self::saved_on_demand));
            let after = after.filter(|_| saved > 0.0);
            let cash = after.as_ref().map_or(0.0, |after| payments.step(self, pool, before, after)).max(0.0);
            let is_committed = pool.nodes.iter().any(|&node| self.nodes[node].is_committed);
            let on_demand = if is_committed { on_demand } else { cash };
            let mut by_rank: Vec<(usize, &mut Portion)> =
                portions.iter_mut().map(|(change, portion)| (cuts.ranks[*change], portion)).collect();
            by_rank.sort_by_key(|&(rank, _)| rank);
            share_node_hours(&mut by_rank, saved);
            let nodes = after.map_or(0.0, |after| after.nodes_at_once_beyond(before));
            share_cash(&mut by_rank, Released { cost: saved, on_demand, cash, nodes });
            all.push(portions);
        }
        all
    }

    /// The rental if nothing is moved, and the rental of the case.
    fn replay_changed(&self, view: &View, pool: &Pool, cuts: &CutsByCard, case: Case) -> (Rental, Rental) {
        let tasks = self.tasks(view.ledger, pool, |node| cuts.changes(node).then_some(cuts));
        if !self.packs(pool, case) {
            let in_place = self.in_place(pool, tasks);
            return (in_place.clone(), in_place);
        }
        let tasks: Tasks = tasks.collect();
        let in_place = self.in_place(pool, tasks.iter());
        let best = self.better(pool, &in_place, self.packed(pool, &tasks, case));
        (in_place, best)
    }

    /// Gives the cost of each node that becomes empty to the changes that emptied it.
    fn direct_portions(
        &self,
        view: &View,
        pool: &Pool,
        cuts: &CutsByCard,
        emptied: Option<&Rental>,
        case: Case,
    ) -> Portions {
        let cost = |holding, time| view.amount_during(holding, time).money.amount();
        let mut portions = Portions::new();
        // For each change, the position of its portion.
        let mut places: HashMap<usize, usize> = HashMap::default();
        for (position, &number) in pool.nodes.iter().enumerate() {
            let node = &self.nodes[number];
            // Packing may put other work into a node's empty time, but no change emptied the node then.
            let [unchanged, packed] = [Case::Low, case].map(|case| &pool.rentals[case as usize].released[position]);
            let already = unchanged.union(packed);
            let gone = emptied.map(|rental| without(&rental.released[position], &already)).unwrap_or_default();
            let mut unpaid_by_change = Vec::new();
            for cuts in cuts.on(node).chunk_by(|a, b| a.0 == b.0) {
                let place = *places.entry(cuts[0].0).or_insert_with(|| {
                    portions.push((cuts[0].0, Portion::default()));
                    portions.len() - 1
                });
                let (_, portion) = &mut portions[place];
                let mut unpaid = 0.0;
                for (_, cut) in cuts {
                    portion.gain.freed += cost(cut.holding, cut.time);
                    unpaid += gone.within(cut.time).map(|time| cost(cut.holding, time)).sum::<f64>();
                }
                let during: IntervalSet = cuts.iter().map(|(_, cut)| cut.time).collect();
                portion.most += node.cost_of(during.length());
                portion.gain.unpaid += unpaid;
                unpaid_by_change.push((place, unpaid));
            }
            let all: f64 = unpaid_by_change.iter().map(|&(_, unpaid)| unpaid).sum();
            for (place, unpaid) in unpaid_by_change.into_iter().filter(|&(_, unpaid)| unpaid > 0.0) {
                portions[place].1.gain.cash += node.cost_of(gone.length()) * unpaid / all;
            }
        }
        portions.sort_unstable_by_key(|&(change, _)| change);
        portions
    }
}

impl Gain {
    fn add(&mut self, other: Self) {
        self.freed += other.freed;
        self.unpaid += other.unpaid;
        self.cash += other.cash;
        self.packed += other.packed;
        self.worth_moving += other.worth_moving;
        self.moved_on_demand += other.moved_on_demand;
    }
}
