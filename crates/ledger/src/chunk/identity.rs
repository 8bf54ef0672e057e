//! Which GPUs, owners and runs of different chunks are the same.

use foldhash::HashMap;
use gputhrift_model::roster::{Exit, Roster, Run, merge_demand};
use gputhrift_model::telemetry::{Card, Labels, Owner, OwnerId, clusters_agree, key};
use rayon::prelude::*;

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
    (unite_owners(chunks), unite_rosters(chunks))
}

fn unite_owners(chunks: &mut [LedgerChunk]) -> Vec<(Owner, Labels)> {
    // Each is the number of a chunk, and a position in its owners.
    let mut used: Vec<(u32, u32)> = Vec::new();
    for (number, chunk) in (0..).zip(&mut *chunks) {
        let mut is_used = vec![false; chunk.owners.len()];
        for OwnerId(id) in chunk.holdings_mut().filter_map(|holding| holding.owner) {
            is_used[id as usize] = true;
        }
        used.extend((0..).zip(is_used).filter(|&(_, is_used)| is_used).map(|(id, _)| (number, id)));
    }
    // The chunks consist of sorted lists, which this sort only has to merge.
    used.par_sort_by_key(|&(chunk, id)| &chunks[chunk as usize].owners[id as usize].0);

    let mut owners: Vec<(Owner, Labels)> = Vec::with_capacity(used.len());
    let mut new_ids: Vec<Vec<u32>> = chunks.iter().map(|chunk| vec![0; chunk.owners.len()]).collect();
    for (chunk, id) in used {
        let (owner, labels) = std::mem::take(&mut chunks[chunk as usize].owners[id as usize]);
        match owners.last_mut().filter(|(known, _)| *known == owner) {
            Some((_, known)) => known.extend(labels),
            None => owners.push((owner, labels)),
        }
        new_ids[chunk as usize][id as usize] = owners.len() as u32 - 1;
    }
    for (chunk, new_ids) in chunks.iter_mut().zip(new_ids) {
        chunk.owners = Vec::new();
        for holding in chunk.holdings_mut() {
            holding.owner = holding.owner.map(|id| OwnerId(new_ids[id.0 as usize]));
        }
    }
    owners
}

fn unite_rosters(chunks: &mut [LedgerChunk]) -> Roster {
    let mut runs = Runs::default();
    let mut roster = Roster::default();
    for chunk in chunks.iter_mut() {
        let mut own = std::mem::take(&mut chunk.roster);
        let mut numbers = vec![None; own.runs.len()];
        for run in chunk.holdings_mut().filter_map(|holding| holding.run.as_mut()) {
            *run = *numbers[*run].get_or_insert_with(|| runs.add(std::mem::take(&mut own.runs[*run])));
        }
        add_inventory(&mut roster, own);
    }
    merge_demand(&mut roster.cpu_runs);
    merge_demand(&mut roster.pending);
    // A run is large, so only its number is sorted.
    let mut order = Vec::from_iter(0..runs.all.len());
    let key = |&number: &usize| {
        let run = &runs.all[number];
        let (kind, namespace, workload) = run.owner.label_key();
        (key(&run.cluster), kind, key(namespace), workload, run.start)
    };
    order.par_sort_by(|a, b| key(a).cmp(&key(b)));
    let ranks = ranks(&order);
    for run in chunks.iter_mut().flat_map(LedgerChunk::holdings_mut).filter_map(|holding| holding.run.as_mut()) {
        *run = ranks[*run];
    }
    roster.runs = order.into_iter().map(|number| std::mem::take(&mut runs.all[number])).collect();
    roster
}

fn ranks(sorted: &[usize]) -> Vec<usize> {
    let mut ranks = vec![0; sorted.len()];
    for (rank, &number) in sorted.iter().enumerate() {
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
