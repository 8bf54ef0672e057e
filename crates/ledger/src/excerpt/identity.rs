//! Which cards, owners and runs of different excerpts are the same.

use foldhash::HashMap;

use gputhrift_model::roster::{Roster, Run};
use gputhrift_model::telemetry::{Card, Labels, Owner, OwnerId, WorkloadKind};

use super::{Excerpt, Pieces};
use crate::rows::CardRecord;

/// Whether a source names the cluster depends on what ran, so a missing name agrees with any.
pub fn clusters_agree(a: &str, b: &str) -> bool {
    a == b || a.is_empty() || b.is_empty()
}

/// Numbered cards, by their nodes.
#[derive(Default)]
pub struct CardIndex(HashMap<String, Vec<(Card, usize)>>);

impl CardIndex {
    pub fn of(records: &[CardRecord]) -> Self {
        let mut index = Self::default();
        records.iter().enumerate().for_each(|(number, record)| index.add(&record.card, number));
        index
    }

    fn place(card: &Card) -> &str {
        card.implied_by.as_ref().unwrap_or(&card.node)
    }

    fn add(&mut self, card: &Card, number: usize) {
        self.0.entry(Self::place(card).to_owned()).or_default().push((card.clone(), number));
    }

    fn beside<'a>(&'a self, card: &'a Card) -> impl DoubleEndedIterator<Item = &'a (Card, usize)> {
        let known = self.0.get(Self::place(card)).into_iter().flatten();
        known.filter(|(other, _)| other.node == card.node && clusters_agree(&other.cluster, &card.cluster))
    }

    /// Those that may be this one. A card that only a scheduler lists has no UUID, and is known by its index.
    pub fn alike<'a>(&'a self, card: &'a Card) -> impl Iterator<Item = usize> {
        let by_uuid = self.beside(card).filter(|(other, _)| !card.uuid.is_empty() && other.uuid == card.uuid);
        let by_index = self.beside(card).rev().filter(|(other, _)| {
            (card.uuid.is_empty() || other.uuid.is_empty()) && other.index == card.index
        });
        by_uuid.chain(by_index).map(|&(_, number)| number)
    }

    pub fn first_on_its_node(&self, card: &Card) -> Option<usize> {
        self.beside(card).next().map(|&(_, number)| number)
    }
}

/// The records of each card, in the order of their excerpts.
pub fn group_cards(excerpts: Vec<Vec<CardRecord>>) -> Vec<Pieces> {
    let (mut index, count) = (CardIndex::default(), excerpts.len());
    // Each with the UUIDs and clusters that its records have.
    let mut groups: Vec<(Pieces, Vec<(String, String)>)> = Vec::new();
    for (excerpt, records) in excerpts.into_iter().enumerate() {
        let mut is_taken = vec![false; groups.len()];
        for (position, record) in records.into_iter().enumerate() {
            let card = &record.card;
            let is_another = |(uuid, cluster): &(String, String)| {
                !card.uuid.is_empty() && !uuid.is_empty() && *uuid != card.uuid
                    || !clusters_agree(cluster, &card.cluster)
            };
            let is_free = |&group: &usize| {
                is_taken.get(group) == Some(&false) && !groups[group].1.iter().any(is_another)
            };
            let known = index.alike(card).find(is_free);
            let group = known.unwrap_or(groups.len());
            match known {
                Some(group) => is_taken[group] = true,
                None => groups.push((Pieces(Vec::with_capacity(count - excerpt)), Vec::new())),
            }
            let (pieces, names) = &mut groups[group];
            if names.iter().all(|(uuid, _)| *uuid != card.uuid) {
                index.add(card, group);
            }
            if names.iter().all(|(uuid, cluster)| (uuid, cluster) != (&card.uuid, &card.cluster)) {
                names.push((card.uuid.clone(), card.cluster.clone()));
            }
            pieces.0.push((excerpt, position, record));
        }
    }
    groups.into_iter().map(|(pieces, _)| pieces).collect()
}

/// Gives the excerpts one sorted list of owners and one roster, with only the owners and runs that hold something.
pub fn unite_names(excerpts: &mut [Excerpt]) -> (Vec<(Owner, Labels)>, Roster) {
    let mut owners: HashMap<Owner, (usize, Labels)> = HashMap::default();
    let (mut runs, mut roster) = (Runs::default(), Roster::default());
    for excerpt in excerpts.iter_mut() {
        let (mut own_owners, mut own_runs) =
            (vec![None; excerpt.owners.len()], vec![None; excerpt.roster.runs.len()]);
        for holding in
            excerpt.cards.iter_mut().flat_map(|record| record.holdings.iter_mut().chain(&mut record.beside))
        {
            if let Some(OwnerId(id)) = &mut holding.owner {
                *id = *own_owners[*id as usize].get_or_insert_with(|| {
                    let ((owner, labels), next) =
                        (std::mem::take(&mut excerpt.owners[*id as usize]), owners.len());
                    let known = owners.entry(owner).or_insert((next, Labels::new()));
                    known.1.extend(labels);
                    known.0 as u32
                });
            }
            if let Some(run) = &mut holding.run {
                *run = *own_runs[*run]
                    .get_or_insert_with(|| runs.add(std::mem::take(&mut excerpt.roster.runs[*run])));
            }
        }
        add_inventory(&mut roster, std::mem::take(&mut excerpt.roster));
    }
    let mut runs: Vec<(usize, Run)> = runs.all.into_iter().enumerate().collect();
    runs.sort_by(|(_, a), (_, b)| {
        (&a.cluster, a.owner.label_key(), a.start).cmp(&(&b.cluster, b.owner.label_key(), b.start))
    });
    let mut owners = Vec::from_iter(owners);
    owners.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let (owner_ranks, run_ranks) =
        (ranks(owners.iter().map(|(_, known)| known.0)), ranks(runs.iter().map(|run| run.0)));
    let records = excerpts.iter_mut().flat_map(|excerpt| &mut excerpt.cards);
    for holding in records.flat_map(|record| record.holdings.iter_mut().chain(&mut record.beside)) {
        holding.owner = holding.owner.map(|id| OwnerId(owner_ranks[id.0 as usize] as u32));
        holding.run = holding.run.map(|run| run_ranks[run]);
    }
    roster.runs = runs.into_iter().map(|(_, run)| run).collect();
    (owners.into_iter().map(|(owner, (_, labels))| (owner, labels)).collect(), roster)
}

fn ranks(sorted: impl ExactSizeIterator<Item = usize>) -> Vec<usize> {
    let mut ranks = vec![0; sorted.len()];
    sorted.enumerate().for_each(|(rank, number)| ranks[number] = rank);
    ranks
}

#[derive(Default)]
struct Runs {
    all: Vec<Run>,
    by_name: HashMap<String, Vec<usize>>,
}

impl Runs {
    fn add(&mut self, mut run: Run) -> usize {
        // Only a virtual machine's claims are read again, by the planner.
        run.claims.retain(|_| run.start.is_none());
        let is_same = |known: &Run| {
            let has_uid = run.owner.kind == WorkloadKind::Pod
                && !run.record.id.is_empty()
                && known.record.id == run.record.id;
            known.owner.label_key() == run.owner.label_key()
                && clusters_agree(&known.cluster, &run.cluster)
                && (known.start == run.start || has_uid)
        };
        let namesakes = self.by_name.entry(run.owner.workload.clone()).or_default();
        let Some(&number) = namesakes.iter().rfind(|&&number| is_same(&self.all[number])) else {
            namesakes.push(self.all.len());
            self.all.push(run);
            return self.all.len() - 1;
        };
        let known = &mut self.all[number];
        let start = known.start.min(run.start);
        if run.end.is_some() || known.end.is_none() {
            *known = run;
        }
        known.start = start;
        number
    }
}

fn add_inventory(all: &mut Roster, later: Roster) {
    all.nodes.splice(..0, later.nodes);
    all.nodes.sort_by(|a, b| a.name.cmp(&b.name));
    all.nodes.dedup_by(|old, new| old.name == new.name && clusters_agree(&old.cluster, &new.cluster));
    all.nodes.sort();
    for reservation in later.reservations {
        all.reservations.retain(|old| {
            (&old.name, old.time.start) != (&reservation.name, reservation.time.start)
                || !clusters_agree(&old.cluster, &reservation.cluster)
        });
        all.reservations.push(reservation);
    }
    all.reservations.sort();
    for (pod, peak) in later.kv_cache_peaks {
        all.kv_cache_peaks.entry(pod).and_modify(|known| *known = peak.max(*known)).or_insert(peak);
    }
}
