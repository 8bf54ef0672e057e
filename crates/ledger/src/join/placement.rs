//! Finds the devices of each claim, where that can be known and need not be guessed.

use std::collections::BTreeSet;

use foldhash::HashMap;
use gputhrift_model::catalog::{Catalog, compute_partitions, same_profile};
use gputhrift_model::roster::{Claim, DeviceHint, GpuOrder, Part, Roster, Run};
use gputhrift_model::telemetry::{Card, MigInstance, OwnerId, SeriesSummary, key};
use gputhrift_model::time::{Interval, IntervalSet, MINUTE};
use rayon::prelude::*;

use super::instances::Instances;
use super::labels::LabelIndex;
use super::nodes::{Group, Nodes};
use super::numbering::{self, Numbered};
use super::plan::LABEL_LAG;
use crate::rows::Attribution;

pub struct Demand<'a> {
    pub run: usize,
    pub claim: &'a Claim,
    pub time: Interval,
    /// The claim's, unless labels show that a generic GPU is shared.
    pub part: Part,
    /// Indices into [`Nodes::groups`]; never empty.
    pub nodes: Vec<usize>,
    pub placed: Vec<Device<'a>>,
}

#[derive(Clone, Debug)]
pub struct Device<'a> {
    pub card: usize,
    pub instance: Option<&'a MigInstance>,
    pub label: Option<OwnerId>,
    pub attribution: Attribution,
}

pub fn place<'a>(
    instances: &Instances<'a>,
    roster: &'a Roster,
    nodes: &Nodes,
    labels: &'a LabelIndex<'a>,
    catalog: &Catalog,
    bounds: Interval,
) -> Vec<Demand<'a>> {
    let by_name = nodes.by_name();
    let mut demands: Vec<Demand> = Vec::new();
    for (number, run) in roster.runs.iter().enumerate().filter(|(_, run)| run.time(bounds).intersect(bounds).is_some())
    {
        let first = demands.len();
        for claim in &run.claims {
            let groups = claim.nodes.iter().filter_map(|node| by_name.get(&(key(&run.cluster), node.as_str())));
            let groups: Vec<usize> = groups.copied().collect();
            if groups.is_empty() || claim.count == 0 {
                continue;
            }
            let mut demand = Demand {
                run: number,
                claim,
                part: claim.part,
                time: run.time(bounds),
                nodes: groups,
                placed: Vec::new(),
            };
            let is_taken = |device: &Device| {
                demands[first..]
                    .iter()
                    .flat_map(|other| &other.placed)
                    .any(|other| (other.card, &other.instance) == (device.card, &device.instance))
            };
            let mut labelled = by_label(&demand, run, nodes, labels, catalog);
            labelled.retain(|device| !is_taken(device));
            demand.placed = by_hint(&demand, roster, instances, nodes, &labelled)
                .unwrap_or(if labelled.len() <= claim.count as usize { labelled } else { Vec::new() });
            demands.push(demand);
        }
    }
    settle_shared_labels(&mut demands, roster);
    by_elimination(&mut demands, instances, nodes, catalog);
    demands
}

/// Returns `None` if the scheduler's hints do not identify the devices, so that labels can.
fn by_hint<'a>(
    demand: &Demand,
    roster: &Roster,
    instances: &Instances,
    nodes: &Nodes,
    labelled: &[Device],
) -> Option<Vec<Device<'a>>> {
    let hints = &demand.claim.devices;
    if hints.is_empty() || hints.len() > demand.claim.count as usize || !demand.claim.mig_profile.is_empty() {
        return None;
    }
    let (run, group) = (&roster.runs[demand.run], &nodes.groups[demand.nodes[0]]);
    let is_present = |card: usize| nodes.cards[card].1.is_present(demand.time);
    let cards: Vec<(usize, &Card)> =
        group.cards.iter().filter(|&&card| is_present(card)).map(|&card| (card, &nodes.cards[card].0)).collect();
    let mut found = Vec::new();
    let mut numbers = Vec::new();
    for hint in hints {
        match hint {
            DeviceHint::Uuid(uuid) => found.push(cards.iter().find(|(_, card)| card.uuid == *uuid)?.0),
            DeviceHint::Number(number) => numbers.push(*number),
        }
    }
    if !numbers.is_empty() {
        let has_own_numbers = run.owner.kind.properties().has_own_gpu_numbers;
        // Slurm numbers MIG instances along with GPUs, and skips the GPUs that it was not given.
        let has_instances = group.cards.iter().any(|&card| instances.has_any(card));
        if has_instances || has_own_numbers && is_partly_listed(group, &cards, roster) {
            return None;
        }
        let order = if has_own_numbers { run.record.gpu_order } else { Some(GpuOrder::Nvml) };
        match numbering::find(&numbers, order, &cards, &labelled.iter().map(|device| device.card).collect()) {
            Numbered::Cards(numbered) => found.extend(numbered),
            Numbered::Unknown => return None,
            Numbered::Disputed => return Some(Vec::new()),
        }
    }
    let device = |card: usize| {
        let label = labelled.iter().find(|device| device.card == card).and_then(|device| device.label);
        Device { card, instance: None, label, attribution: Attribution::Scheduler }
    };
    Some(found.into_iter().map(device).collect())
}

/// Whether the node has more GPUs than the scheduler lists for it.
fn is_partly_listed(group: &Group, cards: &[(usize, &Card)], roster: &Roster) -> bool {
    let listed = roster.nodes.binary_search_by(|node| (&node.cluster, &node.name).cmp(&(&group.cluster, &group.name)));
    // A GPU that was replaced leaves its index to the next.
    let indices: BTreeSet<&str> = cards.iter().map(|(_, card)| card.index.as_str()).collect();
    listed.is_ok_and(|node| roster.nodes[node].cards.len() < indices.len())
}

fn by_label<'a>(
    demand: &Demand,
    run: &'a Run,
    nodes: &Nodes,
    labels: &'a LabelIndex<'a>,
    catalog: &Catalog,
) -> Vec<Device<'a>> {
    let claim = demand.claim;
    let is_on_its_nodes = |card: usize| {
        demand.nodes.iter().any(|&node| {
            nodes.groups[node].cards.contains(&card) && nodes.may_be(card, &claim.model, node, demand.time, catalog)
        })
    };
    let is_its_kind = |card: usize, series: &SeriesSummary| {
        serves(claim, series.instance.as_ref().map_or("", |instance| &instance.profile), &nodes.cards[card].0, catalog)
    };
    let mut found: Vec<_> = labels
        .series_of(run)
        .filter(|&(card, series)| series.overlaps(demand.time) && is_its_kind(card, series) && is_on_its_nodes(card))
        .collect();
    if found.len() > claim.count as usize {
        // Other runs of the same name leave their label on other GPUs, before and after this one.
        let around = Interval::new(demand.time.start - LABEL_LAG, demand.time.end + LABEL_LAG);
        let inner = Interval::new(demand.time.start + LABEL_LAG, demand.time.end - LABEL_LAG);
        found.retain(|(_, series)| {
            series.sampled.is_some_and(|seen| {
                seen.intersect(inner).is_some() && (around.contains(seen.start) || around.contains(seen.end))
            })
        });
    }
    found.dedup_by_key(|&mut (card, series)| (card, &series.instance));
    found
        .into_iter()
        .map(|(card, series)| Device {
            card,
            instance: series.instance.as_ref(),
            label: series.owner,
            attribution: Attribution::JobLabel,
        })
        .collect()
}

/// The demands that want a device at the same time as another does. Each wish has the number of its demand.
fn contested<'d>(wishes: impl Iterator<Item = (usize, &'d Device<'d>)>, demands: &[Demand]) -> BTreeSet<usize> {
    let mut by_card: HashMap<usize, Vec<_>> = HashMap::default();
    for (demand, device) in wishes {
        by_card.entry(device.card).or_default().push((device.instance, demand));
    }
    let of_card = |wishes: Vec<(Option<&MigInstance>, usize)>| {
        let mut runs =
            Vec::from_iter(wishes.into_iter().map(|(instance, demand)| (instance, demands[demand].time, demand)));
        runs.sort();
        let mut contested = Vec::new();
        for runs in runs.chunk_by(|a, b| a.0 == b.0) {
            let mut longest = runs[0];
            for &run in &runs[1..] {
                if run.1.start + MINUTE < longest.1.end {
                    contested.extend([run.2, longest.2]);
                }
                longest = if run.1.end > longest.1.end { run } else { longest };
            }
        }
        contested
    };
    Vec::from_iter(by_card.into_values()).into_par_iter().flat_map_iter(of_card).collect()
}

/// Labels put two runs on one device. Pods of an unlisted node then share it; otherwise a label is wrong, and
/// neither is trusted. A suspended job may really have lent its GPU.
fn settle_shared_labels(demands: &mut [Demand], roster: &Roster) {
    let exclusive = demands
        .iter()
        .enumerate()
        .filter(|(_, demand)| demand.part == Part::All && roster.runs[demand.run].record.suspended == 0);
    let wishes = exclusive.flat_map(|(number, demand)| demand.placed.iter().map(move |device| (number, device)));
    for number in contested(wishes, demands) {
        let demand = &mut demands[number];
        if demand.claim.is_generic && roster.runs[demand.run].owner.kind.properties().gpus_may_be_replicas {
            demand.part = Part::Replica;
        } else {
            demand.placed.retain(|device| device.attribution != Attribution::JobLabel);
        }
    }
}

/// A claim that needs every device which no other run is known to hold, as one that fills its node does.
fn by_elimination<'a>(demands: &mut [Demand<'a>], instances: &Instances<'a>, nodes: &Nodes, catalog: &Catalog) {
    let mut held: HashMap<(usize, Option<&MigInstance>), Vec<Interval>> = HashMap::default();
    for demand in demands.iter().filter(|demand| demand.part == Part::All) {
        // Two runs that follow each other can overlap by a moment in the records.
        let inner = Interval::new(demand.time.start + MINUTE, demand.time.end - MINUTE);
        for device in &demand.placed {
            held.entry((device.card, device.instance)).or_default().push(inner);
        }
    }
    let held: HashMap<_, IntervalSet> =
        held.into_iter().map(|(device, times)| (device, times.into_iter().collect())).collect();
    let deduce = |(number, demand): (usize, &Demand)| {
        let claim = demand.claim;
        let missing = if demand.part == Part::All {
            claim.count as usize - demand.placed.len()
        } else {
            usize::from(demand.placed.is_empty())
        };
        if missing == 0 {
            return None;
        }
        let cards = demand.nodes.iter().flat_map(|&node| nodes.cards_for(node, &claim.model, demand.time, catalog));
        let cards = cards.filter(|&card| nodes.cards[card].1.is_present(demand.time));
        let devices = cards.flat_map(|card| devices_for(claim, demand.time, card, instances, catalog));
        let is_own = |device| demand.placed.iter().any(|own| (own.card, own.instance) == device);
        let free = devices
            .filter(|&device| !is_own(device) && held.get(&device).is_none_or(|times| !times.overlaps(demand.time)));
        let device = |(card, instance)| Device { card, instance, label: None, attribution: Attribution::OnlyPlace };
        let mut found = Vec::with_capacity(missing + 1);
        found.extend(free.take(missing + 1).map(device));
        let is_seen = |device: &Device| claim.mig_profile.is_empty() || device.instance.is_some();
        (found.len() == missing && found.iter().all(is_seen)).then_some((number, found))
    };
    let deduced: Vec<(usize, Vec<Device>)> = demands.par_iter().enumerate().filter_map(deduce).collect();
    // Two runs that each seem to need the same GPU show that the node has GPUs which nothing lists.
    let exclusive = deduced.iter().filter(|(number, _)| demands[*number].part == Part::All);
    let contested =
        contested(exclusive.flat_map(|(number, devices)| devices.iter().map(|one| (*number, one))), demands);
    for (number, devices) in deduced.into_iter().filter(|(number, _)| !contested.contains(number)) {
        demands[number].placed.extend(devices);
    }
}

/// The devices of a GPU that could serve a claim. A GPU without telemetry could hold any instance.
pub fn devices_for<'a>(
    claim: &Claim,
    time: Interval,
    card: usize,
    instances: &Instances<'a>,
    catalog: &Catalog,
) -> impl Iterator<Item = (usize, Option<&'a MigInstance>)> {
    let present = instances.during(card, time);
    let is_whole = present.as_ref().is_none_or(|present| present.is_empty() && claim.mig_profile.is_empty());
    let serving = present.into_iter().flatten();
    let serving = serving.filter(move |one| serves(claim, &one.profile, &instances.census.cards[card], catalog));
    is_whole.then_some(None).into_iter().chain(serving.map(Some)).map(move |instance| (card, instance))
}

/// Whether a device of this profile is what the claim asks for. An exporter may round the profile's size differently.
fn serves(claim: &Claim, profile: &str, card: &Card, catalog: &Catalog) -> bool {
    let is_alike =
        || !profile.is_empty() && same_profile(catalog.find(&card.model).model(), profile, &claim.mig_profile);
    // Slurm, and Kubernetes by default, offer each of AMD's compute partitions as a plain GPU.
    let is_plain = || claim.mig_profile.is_empty() && compute_partitions(None, profile).is_some();
    claim.is_generic || profile == claim.mig_profile || is_alike() || is_plain()
}
