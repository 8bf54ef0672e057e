//! Lists every GPU of each of the scheduler's nodes.

use std::collections::BTreeMap;

use foldhash::HashMap;
use gputhrift_model::catalog::{Catalog, names_agree};
use gputhrift_model::roster::{Node, NodeState, Roster};
use gputhrift_model::telemetry::{Card, Census, key};
use gputhrift_model::time::Interval;

use super::labels::LabelIndex;
use super::names::{Name, match_names};
use super::plan::CardPlan;
use super::presence::NodeCards;
use crate::rows::Listing;

pub struct Group {
    pub cluster: String,
    pub name: String,
    pub cards: Vec<usize>,
}

pub struct Nodes {
    pub cards: Vec<(Card, CardPlan)>,
    /// The scheduler's nodes, sorted.
    pub groups: Vec<Group>,
}

impl Nodes {
    pub fn new(census: &Census, roster: &Roster, labels: &LabelIndex, catalog: &Catalog, bounds: Interval) -> Self {
        let mut active: HashMap<_, Option<Interval>> =
            roster.nodes.iter().map(|node| ((key(&node.cluster), node.name.as_str()), None)).collect();
        for run in &roster.runs {
            for node in run.claims.iter().flat_map(|claim| &claim.nodes) {
                let time = active.entry((key(&run.cluster), node)).or_default();
                *time = Some(time.map_or(run.time(bounds), |time| time.hull(run.time(bounds))));
            }
        }
        let active: BTreeMap<Name, Option<Interval>> =
            active.into_iter().map(|((cluster, node), time)| ((cluster.unwrap_or_default(), node), time)).collect();
        let listed: BTreeMap<Name, &Node> =
            roster.nodes.iter().map(|node| ((node.cluster.as_str(), node.name.as_str()), node)).collect();
        let mut matched = match_names(census, roster, labels, &active.keys().copied().collect());
        let plan = |card: &Card| CardPlan {
            listing: if card.implied_by.is_some() { Listing::Implied } else { Listing::Telemetry },
            ..CardPlan::default()
        };
        let mut nodes =
            Self { cards: census.cards.iter().map(|card| (card.clone(), plan(card))).collect(), groups: Vec::new() };
        for (name, active) in active {
            let reporting = matched.remove(&name).unwrap_or_default();
            let mut node = NodeCards::new(census, catalog, &mut nodes.cards, reporting);
            match listed.get(&name) {
                // A listing of one moment has no hours, but still shows which GPUs there are.
                Some(&latest) if bounds.length() == 0 && latest.until.is_none() => {
                    node.follow(&[NodeState { time: bounds, node: latest.clone() }], latest);
                }
                Some(latest) => {
                    let cut = |state: &NodeState| {
                        Some(NodeState { time: state.time.intersect(bounds)?, node: state.node.clone() })
                    };
                    let own = roster.history.of(name.0, name.1).filter(|state| state.node.cluster == name.0);
                    node.follow(&own.filter_map(cut).collect::<Vec<_>>(), latest);
                }
                // A node that ran a job had its GPUs then, even if nothing lists it.
                None => node.keep_during(active.filter(|time| time.length() > 0)),
            }
            let cards = node.finish(name);
            for &silent in cards.iter().filter(|&&card| card >= census.cards.len()) {
                nodes.cards[silent].0.made_by = listed.get(&name).and_then(|node| node.vendor);
            }
            nodes.groups.push(Group { cluster: name.0.to_owned(), name: name.1.to_owned(), cards });
        }
        nodes
    }

    /// The position of each group, by its cluster and its name.
    pub fn by_name(&self) -> HashMap<(Option<&str>, &str), usize> {
        self.groups.iter().map(|group| (key(&group.cluster), group.name.as_str())).zip(0..).collect()
    }

    /// A GPU that exists only as far as runs hold it, because nothing lists their node's GPUs.
    pub fn imply_card(&mut self, group: usize, model: &str) -> usize {
        let group = &mut self.groups[group];
        let card = Card {
            cluster: group.cluster.clone(),
            node: group.name.clone(),
            index: group.cards.len().to_string(),
            model: model.to_owned(),
            ..Card::default()
        };
        let sibling = group.cards.first().map(|&first| &self.cards[first].0).filter(|_| model.is_empty());
        let card = Card { model: sibling.map_or(card.model, |sibling| sibling.model.clone()), ..card };
        group.cards.push(self.cards.len());
        self.cards.push((card, CardPlan { listing: Listing::Implied, ..CardPlan::default() }));
        self.cards.len() - 1
    }

    pub fn cards_for(
        &self,
        group: usize,
        model: &str,
        time: Interval,
        catalog: &Catalog,
    ) -> impl Iterator<Item = usize> {
        self.groups[group].cards.iter().copied().filter(move |&card| self.may_be(card, model, group, time, catalog))
    }

    /// Whether a claim for `model` can be on this GPU. A type that fits none of the GPUs that the node had at the time
    /// is only the site's own name for them.
    pub fn may_be(&self, card: usize, model: &str, group: usize, time: Interval, catalog: &Catalog) -> bool {
        let fits = |card: usize| names_agree(catalog, model, &self.cards[card].0.model);
        let was_there = |card: usize| self.cards[card].1.present.as_ref().is_none_or(|present| present.overlaps(time));
        let is_implied = self.cards[card].1.listing == Listing::Implied;
        let others = &self.groups[group].cards;
        model.is_empty() || fits(card) || !is_implied && !others.iter().any(|&other| was_there(other) && fits(other))
    }
}
