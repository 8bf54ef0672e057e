//! Finds the devices of each claim, where that can be known and need not be guessed.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_model::catalog::Catalog;
use gputhrift_model::roster::{Claim, DeviceHint, Part, Roster, Run};
use gputhrift_model::telemetry::{Card, Census, LabelKey, MigInstance, OwnerId, SeriesSummary, WorkloadKind};
use gputhrift_model::time::{Interval, IntervalSet, MINUTE, Millis};

use super::LABEL_LAG;
use super::nodes::Nodes;
use crate::rows::Attribution;

pub struct Demand<'a> {
    pub run: usize,
    pub claim: &'a Claim,
    pub time: Interval,
    /// The claim's, unless labels show that a generic GPU is shared.
    pub part: Part,
    /// Indices into [`Nodes::groups`]; never empty.
    pub nodes: Vec<usize>,
    pub placed: Vec<Device>,
}

#[derive(Clone, Debug)]
pub struct Device {
    pub card: usize,
    pub instance: Option<MigInstance>,
    pub label: Option<OwnerId>,
    pub attribution: Attribution,
}

/// The series under each name that labels give.
pub struct LabelIndex<'a>(BTreeMap<LabelKey<'a>, Vec<(usize, &'a SeriesSummary)>>);

impl<'a> LabelIndex<'a> {
    pub fn new(census: &'a Census, roster: &Roster) -> Self {
        let mut index: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (card, all) in census.series.iter().enumerate().filter(|_| !roster.runs.is_empty()) {
            for (series, owner) in
                all.iter().filter_map(|series| Some((series, &census.owners[series.owner?.0 as usize].0)))
            {
                // A table does not say what kind of thing its workloads are.
                let keys = match owner.kind {
                    WorkloadKind::Other => vec![
                        (WorkloadKind::SlurmJob, "", owner.workload.as_str()),
                        (WorkloadKind::Pod, owner.tenant.as_str(), owner.workload.as_str()),
                        owner.label_key(),
                    ],
                    _ => vec![owner.label_key()],
                };
                keys.into_iter().for_each(|key| index.entry(key).or_default().push((card, series)));
            }
        }
        Self(index)
    }

    /// An array task is labelled by its raw id, or by some prologs as `100_1`.
    pub fn series_of<'s>(&'s self, run: &'s Run) -> impl Iterator<Item = (usize, &'s SeriesSummary)> {
        let index: &BTreeMap<LabelKey<'s>, _> = &self.0;
        let (raw, shown) = (run.label_key(), run.owner.label_key());
        [Some(raw), Some(shown).filter(|&shown| shown != raw)]
            .into_iter()
            .flatten()
            .filter_map(|key| index.get(&key))
            .flatten()
            .copied()
    }

    pub fn supersede(&self, census: &Census, roster: &Roster, nodes: &mut Nodes) {
        for run in &roster.runs {
            for (card, series) in self.series_of(run).filter(|&(card, _)| card < census.cards.len()) {
                let (card, plan) = &mut nodes.cards[card];
                let is_same_cluster =
                    card.cluster == run.cluster || card.cluster.is_empty() || run.cluster.is_empty();
                if let Some(owner) = series.owner.filter(|_| is_same_cluster) {
                    let from = run.start.map_or(Millis::MIN, |start| start - LABEL_LAG);
                    plan.superseded
                        .entry(owner)
                        .and_modify(|known| *known = from.min(*known))
                        .or_insert(from);
                }
            }
        }
    }
}

pub fn place<'a>(
    census: &Census,
    roster: &'a Roster,
    nodes: &Nodes,
    labels: &LabelIndex,
    catalog: &Catalog,
    bounds: Interval,
) -> Vec<Demand<'a>> {
    let mut demands: Vec<Demand> = Vec::new();
    for (number, run) in
        roster.runs.iter().enumerate().filter(|(_, run)| run.time(bounds).intersect(bounds).is_some())
    {
        let first = demands.len();
        for claim in &run.claims {
            let groups: Vec<usize> =
                claim.nodes.iter().filter_map(|node| nodes.find(&run.cluster, node)).collect();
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
            demand.placed = by_hint(&demand, census, nodes, &labelled)
                .unwrap_or(if labelled.len() <= claim.count as usize { labelled } else { Vec::new() });
            demands.push(demand);
        }
    }
    settle_shared_labels(&mut demands, roster);
    by_elimination(&mut demands, census, nodes, catalog);
    demands
}

fn by_hint(demand: &Demand, census: &Census, nodes: &Nodes, labelled: &[Device]) -> Option<Vec<Device>> {
    let cards = &nodes.groups[demand.nodes[0]].cards;
    // Slurm numbers MIG instances along with cards, so on such a node its numbers name no card.
    let has_instances = cards
        .iter()
        .flat_map(|&card| census.series.get(card))
        .flatten()
        .any(|series| series.instance.is_some());
    let named = |hint: &DeviceHint| {
        let present = || {
            cards.iter().copied().filter(|&card| {
                nodes.cards[card].1.present.is_some_and(|time| time.intersect(demand.time).is_some())
            })
        };
        let find = |is_it: &dyn Fn(&Card) -> bool| present().find(|&card| is_it(&nodes.cards[card].0));
        match hint {
            DeviceHint::Uuid(uuid) => find(&|card| card.uuid == *uuid),
            DeviceHint::Number(_) if has_instances => None,
            DeviceHint::Number(number) => find(&|card| card.device_file == Some(*number))
                .or_else(|| find(&|card| card.device_file.is_none() && card.index == number.to_string())),
        }
    };
    let device = |card: usize| {
        let label = labelled.iter().find(|device| device.card == card).and_then(|device| device.label);
        Device { card, instance: None, label, attribution: Attribution::Scheduler }
    };
    let hints = &demand.claim.devices;
    let is_usable = !hints.is_empty()
        && hints.len() <= demand.claim.count as usize
        && demand.claim.mig_profile.is_empty();
    hints.iter().map(|hint| named(hint).map(device)).collect::<Option<Vec<_>>>().filter(|_| is_usable)
}

fn by_label(
    demand: &Demand,
    run: &Run,
    nodes: &Nodes,
    labels: &LabelIndex,
    catalog: &Catalog,
) -> Vec<Device> {
    let claim = demand.claim;
    let is_on_its_nodes = |card: usize| {
        demand.nodes.iter().any(|&node| {
            nodes.groups[node].cards.contains(&card) && nodes.may_be(card, &claim.model, node, catalog)
        })
    };
    let is_its_kind = |series: &SeriesSummary| {
        claim.is_generic
            || series.instance.as_ref().map_or("", |instance| &instance.profile) == claim.mig_profile
    };
    let mut found: Vec<_> = labels
        .series_of(run)
        .filter(|&(card, series)| {
            series.overlaps(demand.time) && is_its_kind(series) && is_on_its_nodes(card)
        })
        .collect();
    if found.len() > claim.count as usize {
        // Other runs of the same name leave their label on other cards, before and after this one.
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
            instance: series.instance.clone(),
            label: series.owner,
            attribution: Attribution::JobLabel,
        })
        .collect()
}

/// The demands that want a device at the same time as another does.
fn contested<'d>(wishes: impl Iterator<Item = (usize, Interval, &'d Device)>) -> BTreeSet<usize> {
    let mut wanted: BTreeMap<_, Vec<(Interval, usize)>> = BTreeMap::new();
    wishes.for_each(|(demand, time, device)| {
        wanted.entry((device.card, &device.instance)).or_default().push((time, demand))
    });
    let mut contested = BTreeSet::new();
    for mut runs in wanted.into_values() {
        runs.sort();
        let mut longest = runs[0];
        for &run in &runs[1..] {
            if run.0.start + MINUTE < longest.0.end {
                contested.extend([run.1, longest.1]);
            }
            longest = if run.0.end > longest.0.end { run } else { longest };
        }
    }
    contested
}

/// Labels put two runs on one device. Pods of an unlisted node then share it; otherwise a label is wrong, and
/// neither is trusted. A suspended job may really have lent its card.
fn settle_shared_labels(demands: &mut [Demand], roster: &Roster) {
    let exclusive = demands
        .iter()
        .enumerate()
        .filter(|(_, demand)| demand.part == Part::All && roster.runs[demand.run].record.suspended == 0);
    let wishes = exclusive
        .flat_map(|(number, demand)| demand.placed.iter().map(move |device| (number, demand.time, device)));
    for number in contested(wishes) {
        let demand = &mut demands[number];
        if demand.claim.is_generic && roster.runs[demand.run].owner.kind == WorkloadKind::Pod {
            demand.part = Part::Replica;
        } else {
            demand.placed.retain(|device| device.attribution != Attribution::JobLabel);
        }
    }
}

/// A claim that needs every device which no other run is known to hold, as one that fills its node does.
fn by_elimination(demands: &mut [Demand], census: &Census, nodes: &Nodes, catalog: &Catalog) {
    let mut held: BTreeMap<(usize, Option<MigInstance>), Vec<Interval>> = BTreeMap::new();
    for demand in demands.iter().filter(|demand| demand.part == Part::All) {
        // Two runs that follow each other can overlap by a moment in the records.
        let inner = Interval::new(demand.time.start + MINUTE, demand.time.end - MINUTE);
        demand
            .placed
            .iter()
            .for_each(|device| held.entry((device.card, device.instance.clone())).or_default().push(inner));
    }
    let held: BTreeMap<_, IntervalSet> =
        held.into_iter().map(|(device, times)| (device, times.into_iter().collect())).collect();
    let mut deduced: Vec<(usize, Vec<Device>)> = Vec::new();
    for (number, demand) in demands.iter().enumerate() {
        let claim = demand.claim;
        let missing = if demand.part == Part::All {
            claim.count as usize - demand.placed.len()
        } else {
            usize::from(demand.placed.is_empty())
        };
        let cards = demand.nodes.iter().flat_map(|&node| nodes.cards_for(node, &claim.model, catalog));
        let cards = cards.filter(|&card| {
            nodes.cards[card].1.present.is_some_and(|time| time.intersect(demand.time).is_some())
        });
        let devices = cards.flat_map(|card| devices_for(claim, demand.time, card, census));
        let is_own = |device: &(usize, Option<MigInstance>)| {
            demand.placed.iter().any(|own| (own.card, &own.instance) == (device.0, &device.1))
        };
        let free = devices.filter(|device| {
            !is_own(device) && held.get(device).is_none_or(|times| times.within(demand.time).next().is_none())
        });
        let free: Vec<_> = free.take(missing + 1).collect();
        let is_seen =
            |device: &(usize, Option<MigInstance>)| claim.mig_profile.is_empty() || device.1.is_some();
        if missing > 0 && free.len() == missing && free.iter().all(is_seen) {
            deduced.push((
                number,
                free.into_iter()
                    .map(|(card, instance)| Device {
                        card,
                        instance,
                        label: None,
                        attribution: Attribution::OnlyPlace,
                    })
                    .collect(),
            ));
        }
    }
    // Two runs that each seem to need the same card show that the node has cards which nothing lists.
    let exclusive = deduced.iter().filter(|(number, _)| demands[*number].part == Part::All);
    let wishes = exclusive
        .flat_map(|(number, devices)| devices.iter().map(|device| (*number, demands[*number].time, device)));
    let contested = contested(wishes);
    deduced
        .into_iter()
        .filter(|(number, _)| !contested.contains(number))
        .for_each(|(number, devices)| demands[number].placed.extend(devices));
}

/// The devices of a card that could serve a claim. A card without telemetry could hold any instance.
pub fn devices_for(
    claim: &Claim,
    time: Interval,
    card: usize,
    census: &Census,
) -> Vec<(usize, Option<MigInstance>)> {
    let Some(series) = census.series.get(card) else { return vec![(card, None)] };
    let mut instances: Vec<&MigInstance> = series
        .iter()
        .filter(|series| series.overlaps(time))
        .filter_map(|series| series.instance.as_ref())
        .collect();
    instances.dedup();
    match claim.mig_profile.as_str() {
        "" if instances.is_empty() => vec![(card, None)],
        profile => instances
            .into_iter()
            .filter(|instance| claim.is_generic || instance.profile == profile)
            .map(|instance| (card, Some(instance.clone())))
            .collect(),
    }
}
