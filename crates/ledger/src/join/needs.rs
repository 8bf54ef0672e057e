//! The share over time that each device of a demand needs.

use std::collections::BTreeMap;

use gputhrift_model::catalog::{Catalog, mig_share};
use gputhrift_model::roster::Part;
use gputhrift_model::telemetry::MigInstance;
use gputhrift_model::time::IntervalSet;
use gputhrift_model::units::Share;

use super::instances::Instances;
use super::nodes::Nodes;
use super::placement::{self, Demand, Device};
use crate::shares::{self, Claimant, Timeline};

/// What one device of a demand still needs. A demand's placed devices have the first positions.
pub struct Need {
    pub demand: usize,
    pub position: usize,
    pub shares: Timeline,
}

pub struct Needs<'a> {
    demands: &'a [Demand<'a>],
    instances: &'a Instances<'a>,
    nodes: &'a Nodes,
    catalog: &'a Catalog,
    /// By demand and position.
    replicas: BTreeMap<(usize, usize), Timeline>,
}

/// Several parts may lie on one device.
fn devices(demand: &Demand) -> usize {
    if demand.part == Part::All || demand.placed.is_empty() { demand.claim.count as usize } else { demand.placed.len() }
}

impl<'a> Needs<'a> {
    pub fn new(demands: &'a [Demand], instances: &'a Instances, nodes: &'a Nodes, catalog: &'a Catalog) -> Self {
        // Replicas of unknown size are equal parts of their device or, unplaced, of one device on their node.
        let mut sharers: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (number, demand) in demands.iter().enumerate().filter(|(_, demand)| demand.part == Part::Replica) {
            for position in 0..devices(demand) {
                let placed = demand.placed.get(position);
                let share = device_share(demand, placed, instances, nodes, catalog);
                let place = placed.map(|device| (device.card, device.instance));
                let place = place.ok_or((demand.nodes[0], &demand.claim.mig_profile));
                sharers.entry(place).or_default().push((
                    (number, position),
                    IntervalSet::from_iter([demand.time]),
                    share,
                ));
            }
        }
        let mut replicas = BTreeMap::new();
        for sharers in sharers.values() {
            let claimants =
                sharers.iter().map(|&(_, ref times, share)| Claimant { times, device: 0, share, most: share });
            let timelines = shares::divide(&Vec::from_iter(claimants), &[]);
            replicas.extend(sharers.iter().map(|&(device, ..)| device).zip(timelines));
        }
        Self { demands, instances, nodes, catalog, replicas }
    }

    pub fn of(&self, number: usize, position: usize) -> Timeline {
        let demand = &self.demands[number];
        let device = || device_share(demand, demand.placed.get(position), self.instances, self.nodes, self.catalog);
        let share = match demand.part {
            Part::Replica => return self.replicas[&(number, position)].clone(),
            Part::Fraction(parts, of) => {
                device().part(u64::from(parts) * u64::from(demand.claim.count), u64::from(of) * devices(demand) as u64)
            }
            Part::All => device(),
        };
        [(demand.time, share)].into()
    }

    pub fn of_unplaced(&self) -> impl Iterator<Item = Need> {
        let positions =
            |(number, demand): (usize, &Demand)| (demand.placed.len()..devices(demand)).map(move |at| (number, at));
        let all = self.demands.iter().enumerate().flat_map(positions);
        let needs = all.map(|(demand, position)| Need { demand, position, shares: self.of(demand, position) });
        needs.filter(|need| !need.shares.is_empty())
    }
}

/// The part of a GPU that one device of a claim is. An unplaced generic GPU is the largest that its node has.
fn device_share(
    demand: &Demand,
    placed: Option<&Device>,
    instances: &Instances,
    nodes: &Nodes,
    catalog: &Catalog,
) -> Share {
    let claim = demand.claim;
    let share = |card: Option<usize>, instance: Option<&MigInstance>| {
        let profile = instance.map_or(&claim.mig_profile, |instance| &instance.profile);
        let model = card.and_then(|card| catalog.find(&nodes.cards[card].0.model).model());
        mig_share(model.or_else(|| catalog.find_type(&claim.model, profile)), profile)
    };
    let cards = &nodes.groups[demand.nodes[0]].cards;
    let size = |card: usize, instance: Option<&MigInstance>| match (instance, claim.mig_profile.as_str()) {
        (None, "") => Share::WHOLE,
        _ => share(Some(card), instance).unwrap_or(Share::WHOLE),
    };
    match placed {
        Some(device) => size(device.card, device.instance),
        None if claim.mig_profile.is_empty() => {
            let possible = cards
                .iter()
                .filter(|&&card| claim.is_generic || nodes.cards[card].0.made_by.is_some())
                .flat_map(|&card| placement::devices_for(claim, demand.time, card, instances, catalog));
            possible.map(|(card, instance)| size(card, instance)).max().unwrap_or(Share::WHOLE)
        }
        None => {
            let present = cards.iter().find(|&&card| nodes.cards[card].1.is_present(demand.time));
            share(present.or(cards.first()).copied(), None).unwrap_or(Share::WHOLE)
        }
    }
}
