//! Which GPUs, owners and runs of different chunks are the same.

use foldhash::HashMap;
use gputhrift_model::roster::{Exit, Roster, Run, merge_demand};
use gputhrift_model::telemetry::{Card, Labels, Owner, OwnerId, clusters_agree};

use super::data::{CardParts, LedgerChunk};
use crate::rows::CardRecord;

/// Numbered GPUs, by their nodes.
#[derive(Default)]
pub struct CardIndex(HashMap<String, Vec<(Card, usize)>>);

impl CardIndex {
    pub fn of(records: &[CardRecord]) -> Self {
        let mut index = Self::default();
        for (number, record) in records.iter().enumerate() {
            index.add(&record.card, number);
        }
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

    /// Returns the GPUs that may be the same as this one. A GPU that only a scheduler lists has no UUID, and is known
    /// by its index.
    pub fn alike<'a>(&'a self, card: &'a Card) -> impl Iterator<Item = usize> {
        let by_uuid = self.beside(card).filter(|(other, _)| !card.uuid.is_empty() && other.uuid == card.uuid);
        let by_index = self
            .beside(card)
            .rev()
            .filter(|(other, _)| (card.uuid.is_empty() || other.uuid.is_empty()) && other.index == card.index);
        by_uuid.chain(by_index).map(|&(_, number)| number)
    }

    pub fn first_on_its_node(&self, card: &Card) -> Option<usize> {
        self.beside(card).next().map(|&(_, number)| number)
    }
}

/// The records of each GPU, in the order of their chunks.
pub fn group_cards(chunks: Vec<Vec<CardRecord>>) -> Vec<CardParts> {
    let mut index = CardIndex::default();
    // Each with the UUIDs, clusters and listed models that its records have.
    let mut groups: Vec<(CardParts, Vec<[String; 3]>)> = Vec::new();
    for (chunk, records) in chunks.into_iter().enumerate() {
        let mut is_taken = vec![false; groups.len()];
        for (position, record) in records.into_iter().enumerate() {
            let card = &record.card;
            let differ = |a: &String, b: &String| !a.is_empty() && !b.is_empty() && a != b;
            let is_another = |[uuid, cluster, model]: &[String; 3]| {
                let lacks_uuid = card.uuid.is_empty() || uuid.is_empty();
                differ(uuid, &card.uuid)
                    || lacks_uuid && differ(model, &card.listed_model)
                    || !clusters_agree(cluster, &card.cluster)
            };
            let is_free =
                |&group: &usize| is_taken.get(group) == Some(&false) && !groups[group].1.iter().any(is_another);
            let known = index.alike(card).find(is_free);
            let group = known.unwrap_or(groups.len());
            match known {
                Some(group) => is_taken[group] = true,
                None => groups.push((CardParts::default(), Vec::new())),
            }
            let (pieces, names) = &mut groups[group];
            if names.iter().all(|[uuid, ..]| *uuid != card.uuid) {
                index.add(card, group);
            }
            let own = [&card.uuid, &card.cluster, &card.listed_model];
            if names.iter().all(|known| known.each_ref() != own) {
                names.push(own.map(String::clone));
            }
            pieces.0.push((chunk, position, record));
        }
    }
    groups.into_iter().map(|(pieces, _)| pieces).collect()
}

/// Gives the chunks one sorted list of owners and one roster, with only the owners and runs that hold something.
pub fn unite_names(chunks: &mut [LedgerChunk]) -> (Vec<(Owner, Labels)>, Roster) {
    let mut owners: HashMap<Owner, (usize, Labels)> = HashMap::default();
    let mut runs = Runs::default();
    let mut roster = Roster::default();
    for chunk in chunks.iter_mut() {
        let mut own_owners = vec![None; chunk.owners.len()];
        let mut own_runs = vec![None; chunk.roster.runs.len()];
        for holding in chunk.cards.iter_mut().flat_map(|record| record.holdings.iter_mut().chain(&mut record.beside)) {
            if let Some(OwnerId(id)) = &mut holding.owner {
                *id = *own_owners[*id as usize].get_or_insert_with(|| {
                    let (owner, labels) = std::mem::take(&mut chunk.owners[*id as usize]);
                    let next = owners.len();
                    let known = owners.entry(owner).or_insert((next, Labels::new()));
                    known.1.extend(labels);
                    known.0 as u32
                });
            }
            if let Some(run) = &mut holding.run {
                *run = *own_runs[*run].get_or_insert_with(|| runs.add(std::mem::take(&mut chunk.roster.runs[*run])));
            }
        }
        add_inventory(&mut roster, std::mem::take(&mut chunk.roster));
    }
    merge_demand(&mut roster.cpu_runs);
    merge_demand(&mut roster.pending);
    let mut runs: Vec<(usize, Run)> = runs.all.into_iter().enumerate().collect();
    runs.sort_by(|(_, a), (_, b)| {
        (&a.cluster, a.owner.label_key(), a.start).cmp(&(&b.cluster, b.owner.label_key(), b.start))
    });
    let mut owners = Vec::from_iter(owners);
    owners.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let owner_ranks = ranks(owners.iter().map(|(_, known)| known.0));
    let run_ranks = ranks(runs.iter().map(|run| run.0));
    let records = chunks.iter_mut().flat_map(|chunk| &mut chunk.cards);
    for holding in records.flat_map(|record| record.holdings.iter_mut().chain(&mut record.beside)) {
        holding.owner = holding.owner.map(|id| OwnerId(owner_ranks[id.0 as usize] as u32));
        holding.run = holding.run.map(|run| run_ranks[run]);
    }
    roster.runs = runs.into_iter().map(|(_, run)| run).collect();
    (owners.into_iter().map(|(owner, (_, labels))| (owner, labels)).collect(), roster)
}

fn ranks(sorted: impl ExactSizeIterator<Item = usize>) -> Vec<usize> {
    let mut ranks = vec![0; sorted.len()];
    for (rank, number) in sorted.enumerate() {
        ranks[number] = rank;
    }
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
            let has_uid = run.owner.kind.properties().has_unique_id
                && !run.record.id.is_empty()
                && known.record.id == run.record.id;
            known.owner.label_key() == run.owner.label_key()
                && clusters_agree(&known.cluster, &run.cluster)
                && (known.start == run.start || has_uid)
        };
        let same_name = self.by_name.entry(run.owner.workload.clone()).or_default();
        let Some(&number) = same_name.iter().rfind(|&&number| is_same(&self.all[number])) else {
            same_name.push(self.all.len());
            self.all.push(run);
            return self.all.len() - 1;
        };
        let known = &mut self.all[number];
        let start = known.start.min(run.start);
        if run.end.is_some() || known.end.is_none() {
            std::mem::swap(known, &mut run);
        }
        known.record.exit.absorb(Exit { restarts: run.record.exit.restarts, ..Exit::default() });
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
    all.history.overlay(later.history);
    all.cpu_runs.extend(later.cpu_runs);
    all.pending.extend(later.pending);
    for (pod, peak) in later.kv_cache_peaks {
        all.kv_cache_peaks.entry(pod).and_modify(|known| *known = peak.max(*known)).or_insert(peak);
    }
}
