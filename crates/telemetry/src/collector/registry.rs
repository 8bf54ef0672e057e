//! Numbers the GPUs, owners and series as they are met, and settles at the end which are the same.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;

use foldhash::HashMap;
use gputhrift_model::telemetry::{
    self, Card, Census, Labels, MigInstance, Owner, OwnerId, SeriesSummary, WorkloadKind,
};
use rayon::prelude::*;

use crate::identity::{Identity, Oddity, family};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SeriesRef {
    pub card: u32,
    pub series: u32,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum CardKey {
    Uuid(String),
    Place(Place),
    Implied { place: Place, workload: String },
}

/// Cluster, node, and the index or else the device file.
type Place = [Option<String>; 3];

fn place(card: &Card) -> Place {
    let by_file = if card.index.is_empty() { place_of_file(card) } else { None };
    by_file.unwrap_or_else(|| place_of(card, &card.index))
}

fn place_of_file(card: &Card) -> Option<Place> {
    Some(place_of(card, &format!("/dev/nvidia{}", card.device_file?)))
}

fn place_of(card: &Card, device: &str) -> Place {
    [&card.cluster, &card.node, device].map(|name| telemetry::key(name).map(str::to_owned))
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct SeriesKey {
    card: u32,
    instance: Option<MigInstance>,
    owner: Option<u32>,
    may_be_exporter: bool,
    engine: Option<u16>,
}

/// Values in the order first met, found by key.
struct Numbered<K, V> {
    numbers: HashMap<K, u32>,
    values: Vec<V>,
}

impl<K, V> Default for Numbered<K, V> {
    fn default() -> Self {
        Self { numbers: HashMap::default(), values: Vec::new() }
    }
}

impl<K: Hash + Eq, V> Numbered<K, V> {
    fn add(&mut self, key: K, value: V, merge: impl FnOnce(&mut V, V)) -> u32 {
        let number = *self.numbers.entry(key).or_insert(self.values.len() as u32);
        match self.values.get_mut(number as usize) {
            Some(known) => merge(known, value),
            None => self.values.push(value),
        }
        number
    }
}

#[derive(Default)]
pub struct Registry {
    cards: Numbered<CardKey, Card>,
    owners: Numbered<Owner, (Owner, Labels)>,
    series: Numbered<SeriesKey, SeriesKey>,
    /// Namespaces, each with the part of a pod's name that its DaemonSet's other pods share.
    exporters: BTreeSet<(String, String)>,
    /// The nodes on which each was found.
    pub oddities: BTreeMap<Oddity, BTreeSet<String>>,
}

/// The final numbering, with the way to it from the first.
pub struct FinalIds {
    pub census: Census,
    /// By first GPU number.
    pub card_of: Vec<usize>,
    /// By first series number: its final GPU, and its position among that GPU's.
    pub position_of: Vec<(usize, usize)>,
    /// By first series number: the engine that it describes. Empty if no series describes one.
    pub engine_of: Vec<Option<u16>>,
}

impl Registry {
    pub fn intern(&mut self, mut identity: Identity) -> SeriesRef {
        identity.tidy_uuid();
        let Identity { card, instance, owner, owner_labels, exporter, may_be_exporter, engine, oddities } = identity;
        for oddity in oddities {
            self.oddities.entry(oddity).or_default().insert(card.node_name());
        }
        self.exporters.extend(exporter.map(|(namespace, pod)| (namespace, family(&pod).to_owned())));
        let key = match &card.implied_by {
            Some(workload) => CardKey::Implied { place: place(&card), workload: workload.clone() },
            None if card.uuid.is_empty() => CardKey::Place(place(&card)),
            None => CardKey::Uuid(card.uuid.clone()),
        };
        let card = self.cards.add(key, card, merge_cards);
        let owner = (!owner.is_nobody()).then(|| self.owners.add(owner.clone(), (owner, owner_labels), merge_labels));
        self.add_series(SeriesKey { card, instance, owner, may_be_exporter, engine })
    }

    /// The series of the same device under this Slurm job. A workload that the labels name outranks the job.
    pub fn intern_job(&mut self, series: SeriesRef, job: u32) -> SeriesRef {
        let key = self.series.values[series.series as usize].clone();
        let (owner, labels) = key.owner.map(|number| self.owners.values[number as usize].clone()).unwrap_or_default();
        if !owner.workload.is_empty() {
            return series;
        }
        let owner = Owner { kind: WorkloadKind::SlurmJob, workload: job.to_string(), ..owner };
        let owner = Some(self.owners.add(owner.clone(), (owner, labels), merge_labels));
        self.add_series(SeriesKey { owner, ..key })
    }

    fn add_series(&mut self, key: SeriesKey) -> SeriesRef {
        SeriesRef { card: key.card, series: self.series.add(key.clone(), key, |_, _| ()) }
    }

    pub fn settle(self) -> FinalIds {
        let met = self.owners.values;
        let owner_of = |key: &SeriesKey| {
            let (number, owner) = key.owner.map(|number| (number as usize, &met[number as usize].0))?;
            let is_exporter = key.may_be_exporter
                && owner.kind == WorkloadKind::Pod
                && self.exporters.contains(&(owner.namespace.clone(), family(&owner.workload).to_owned()));
            (!is_exporter).then_some(number)
        };
        let holders: Vec<Option<usize>> = self.series.values.iter().map(owner_of).collect();
        let (owners, ids) = settle_owners(met, holders.iter().flatten().copied());
        let (cards, card_of) = settle_cards(&self.cards.values);

        let mut engine_of: Vec<Option<u16>> = self.series.values.iter().map(|key| key.engine).collect();
        if engine_of.iter().all(Option::is_none) {
            engine_of = Vec::new();
        }
        let settled: Vec<_> = (self.series.values.into_iter().zip(holders))
            .map(|(key, holder)| (card_of[key.card as usize], (key.instance, holder.map(|number| ids[number]))))
            .collect();
        let mut series = vec![Vec::new(); cards.len()];
        for (card, key) in &settled {
            series[*card].push(key.clone());
        }
        series.par_iter_mut().for_each(|keys| {
            keys.sort_unstable();
            keys.dedup();
        });
        let position_of =
            settled.par_iter().map(|(card, key)| (*card, series[*card].partition_point(|other| other < key))).collect();
        let summary = |(instance, owner)| SeriesSummary { instance, owner, sampled: None };
        let series = series.into_iter().map(|keys| keys.into_iter().map(summary).collect()).collect();
        FinalIds { census: Census { cards, owners, series, sampled: None }, card_of, position_of, engine_of }
    }
}

/// Sorts those that hold something, and gives the id of each by its first number.
fn settle_owners(
    mut met: Vec<(Owner, Labels)>,
    holders: impl Iterator<Item = usize>,
) -> (Vec<(Owner, Labels)>, Vec<OwnerId>) {
    let mut holds = vec![false; met.len()];
    for number in holders {
        holds[number] = true;
    }
    let mut order: Vec<usize> = (0..met.len()).filter(|&number| holds[number]).collect();
    order.par_sort_unstable_by_key(|&number| &met[number].0);
    let mut ids = vec![OwnerId(0); met.len()];
    for (id, &number) in (0..).zip(&order) {
        ids[number] = OwnerId(id);
    }
    (order.into_iter().map(|number| std::mem::take(&mut met[number])).collect(), ids)
}

/// Joins a GPU known only by its place to the one GPU with a UUID there, then sorts.
fn settle_cards(met: &[Card]) -> (Vec<Card>, Vec<usize>) {
    let mut with_uuid: HashMap<Place, Vec<usize>> = HashMap::default();
    for (number, card) in met.iter().enumerate().filter(|(_, card)| !card.uuid.is_empty()) {
        let by_file = place_of_file(card).filter(|_| !card.index.is_empty());
        for place in by_file.into_iter().chain([place(card)]) {
            with_uuid.entry(place).or_default().push(number);
        }
    }
    let same_as = |number: usize| match with_uuid.get(&place(&met[number])).map(Vec::as_slice) {
        Some(&[only]) if met[number].uuid.is_empty() && met[number].implied_by.is_none() => only,
        _ => number,
    };
    let mut joined: BTreeMap<usize, Card> = BTreeMap::new();
    for (number, card) in met.iter().enumerate() {
        merge_cards(joined.entry(same_as(number)).or_insert_with(|| card.clone()), card.clone());
    }
    let mut sorted: Vec<(Card, usize)> = joined.into_iter().map(|(number, card)| (card, number)).collect();
    sorted.sort();
    let positions: HashMap<usize, usize> =
        sorted.iter().enumerate().map(|(position, entry)| (entry.1, position)).collect();
    let card_of = (0..met.len()).map(|number| positions[&same_as(number)]).collect();
    (sorted.into_iter().map(|(card, _)| card).collect(), card_of)
}

/// Where series disagree the least text wins, which does not depend on the order they were read in.
fn keep_least(kept: &mut String, other: String) {
    if !other.is_empty() && (kept.is_empty() || other < *kept) {
        *kept = other;
    }
}

fn merge_cards(kept: &mut Card, other: Card) {
    keep_least(&mut kept.cluster, other.cluster);
    keep_least(&mut kept.node, other.node);
    keep_least(&mut kept.index, other.index);
    keep_least(&mut kept.uuid, other.uuid);
    keep_least(&mut kept.model, other.model);
    kept.made_by = kept.made_by.max(other.made_by);
    kept.device_file = kept.device_file.max(other.device_file);
    for (key, values) in other.labels {
        let known = kept.labels.entry(key).or_default();
        if known.iter().map(|value| telemetry::key(value)).ne(values.iter().map(|value| telemetry::key(value))) {
            known.extend(values);
        }
    }
}

fn merge_labels(kept: &mut (Owner, Labels), other: (Owner, Labels)) {
    for (key, value) in other.1 {
        keep_least(kept.1.entry(key).or_default(), value);
    }
}
