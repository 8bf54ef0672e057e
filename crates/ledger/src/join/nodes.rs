//! Matches the scheduler's nodes with the telemetry's, and lists every card of each.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_model::catalog::{Catalog, names_agree};
use gputhrift_model::roster::{ListedCard, Node, Roster};
use gputhrift_model::telemetry::{Card, Census, short_node_name};
use gputhrift_model::time::{END_OF_TIME, Interval, MINUTE};

use super::CardPlan;
use super::placement::LabelIndex;
use crate::rows::Listing;

/// A cluster and a node.
type Name<'a> = (&'a str, &'a str);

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
    pub fn new(census: &Census, roster: &Roster, labels: &LabelIndex, bounds: Interval) -> Self {
        let mut active: BTreeMap<Name, Option<Interval>> =
            roster.nodes.iter().map(|node| ((node.cluster.as_str(), node.name.as_str()), None)).collect();
        for run in &roster.runs {
            for node in run.claims.iter().flat_map(|claim| &claim.nodes) {
                let time = active.entry((&run.cluster, node)).or_default();
                *time = Some(time.map_or(run.time(bounds), |time| time.hull(run.time(bounds))));
            }
        }
        let listed: BTreeMap<Name, &Node> =
            roster.nodes.iter().map(|node| ((node.cluster.as_str(), node.name.as_str()), node)).collect();
        let mut matched = match_names(census, roster, labels, &active.keys().copied().collect());
        let plan = |card: &Card| CardPlan {
            listing: if card.implied_by.is_some() { Listing::Implied } else { Listing::Telemetry },
            ..CardPlan::default()
        };
        let mut nodes = Self {
            cards: census.cards.iter().map(|card| (card.clone(), plan(card))).collect(),
            groups: Vec::new(),
        };
        for (name, active) in active {
            let cards = matched.remove(&name).unwrap_or_default();
            nodes.groups.push(Group { cluster: name.0.to_owned(), name: name.1.to_owned(), cards });
            nodes.complete_last(census, listed.get(&name).copied(), active, bounds);
        }
        nodes
    }

    pub fn find(&self, cluster: &str, name: &str) -> Option<usize> {
        self.groups
            .binary_search_by(|group| (group.cluster.as_str(), group.name.as_str()).cmp(&(cluster, name)))
            .ok()
    }

    /// Adds the listed cards that sent no telemetry, and says how long each card was in the fleet.
    fn complete_last(
        &mut self,
        census: &Census,
        listed: Option<&Node>,
        active: Option<Interval>,
        bounds: Interval,
    ) {
        let Self { cards, groups } = self;
        let Some(group) = groups.last_mut() else { return };
        let indices: Vec<&str> = group
            .cards
            .iter()
            .map(|&card| census.cards[card].index.as_str())
            .filter(|index| !index.is_empty())
            .collect();
        let were_swapped = indices.iter().collect::<BTreeSet<_>>().len() < indices.len();
        let sampled = |card: usize| {
            census.series.get(card)?.iter().filter_map(|series| series.sampled).reduce(Interval::hull)
        };
        let listed_cards = listed.map_or(&[][..], |node| &node.cards);
        let is_seen = |number: usize, listed: &ListedCard| match listed.uuid.as_str() {
            "" => indices.contains(&number.to_string().as_str()),
            uuid => group.cards.iter().any(|&card| census.cards[card].uuid == uuid),
        };
        let unseen = listed_cards.iter().enumerate().filter(|&(number, listed)| !is_seen(number, listed));
        let unseen: Vec<_> = unseen.take(listed_cards.len().saturating_sub(group.cards.len())).collect();
        for (number, listed) in unseen {
            group.cards.push(cards.len());
            cards.push((
                Card {
                    index: number.to_string(),
                    uuid: listed.uuid.clone(),
                    model: listed.model.clone(),
                    ..Card::default()
                },
                CardPlan::default(),
            ));
        }

        // A node that ran a job had its cards then, even if nothing lists it.
        let lifetime = listed
            .map(|node| Interval::new(node.since.unwrap_or(bounds.start), node.until.unwrap_or(bounds.end)));
        let known =
            lifetime.into_iter().chain(active).filter(|time| time.length() > 0).reduce(Interval::hull);
        for &number in &group.cards {
            let (card, plan) = &mut cards[number];
            card.node.clone_from(&group.name);
            if !group.cluster.is_empty() {
                card.cluster.clone_from(&group.cluster);
            }
            plan.present = match sampled(number) {
                Some(own) if were_swapped => Some(Interval::new(own.start, own.end + MINUTE)),
                _ => known,
            };
            if let Some(node) = listed {
                (plan.listing, plan.replicas) = (Listing::Scheduler, node.replicas);
                if card.model.is_empty() && node.cards.iter().all(|other| other.model == node.cards[0].model)
                {
                    card.model = node.cards.first().map(|first| first.model.clone()).unwrap_or_default();
                }
                card.labels
                    .extend(node.labels.iter().map(|(key, value)| (key.clone(), [value.clone()].into())));
            }
        }
    }

    /// A card that exists only as far as runs hold it, because nothing lists their node's cards.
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

    pub fn cards_for(&self, group: usize, model: &str, catalog: &Catalog) -> impl Iterator<Item = usize> {
        self.groups[group].cards.iter().copied().filter(move |&card| self.may_be(card, model, group, catalog))
    }

    /// Whether a claim for `model` can be on this card. A type that fits no known card of the node is only
    /// the site's own name for them.
    pub fn may_be(&self, card: usize, model: &str, group: usize, catalog: &Catalog) -> bool {
        let fits = |card: usize| names_agree(catalog, model, &self.cards[card].0.model);
        let is_implied = self.cards[card].1.listing == Listing::Implied;
        model.is_empty()
            || fits(card)
            || !is_implied && !self.groups[group].cards.iter().any(|&other| fits(other))
    }
}

/// The telemetry's cards for each of the scheduler's nodes.
fn match_names<'a>(
    census: &'a Census,
    roster: &'a Roster,
    labels: &LabelIndex,
    scheduled: &BTreeSet<Name<'a>>,
) -> BTreeMap<Name<'a>, Vec<usize>> {
    let mut by_short: BTreeMap<String, Vec<Name>> = BTreeMap::new();
    scheduled.iter().for_each(|&name| by_short.entry(short_node_name(name.1)).or_default().push(name));
    let mut reporting: BTreeMap<Name, Vec<usize>> = BTreeMap::new();
    for (number, card) in census.cards.iter().enumerate().filter(|(_, card)| card.implied_by.is_none()) {
        reporting.entry((&card.cluster, &card.node)).or_default().push(number);
    }
    let mut clusters_with: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
    reporting
        .keys()
        .for_each(|name| _ = clusters_with.entry(short_node_name(name.1)).or_default().insert(name.0));
    let named_clusters: BTreeSet<&str> = scheduled.iter().map(|name| name.0).collect();

    // Where the names differ altogether, a UUID or a run on a single node shows which they are.
    let mut shown: BTreeMap<usize, Name> = BTreeMap::new();
    let by_uuid: BTreeMap<&str, usize> = census
        .cards
        .iter()
        .enumerate()
        .filter(|(_, card)| !card.uuid.is_empty())
        .map(|(number, card)| (card.uuid.as_str(), number))
        .collect();
    for (run, claim) in roster.runs.iter().flat_map(|run| run.claims.iter().map(move |claim| (run, claim))) {
        let is_on_one_node =
            run.claims.iter().all(|other| other.nodes == claim.nodes) && claim.nodes.len() == 1;
        let during = run.time(Interval::new(0, END_OF_TIME));
        let labelled = labels.series_of(run).filter(|(_, series)| is_on_one_node && series.overlaps(during));
        labelled.for_each(|(card, _)| _ = shown.insert(card, (&run.cluster, &claim.nodes[0])));
    }
    for node in &roster.nodes {
        let cards = node.cards.iter().filter_map(|card| by_uuid.get(card.uuid.as_str()));
        cards.for_each(|&card| _ = shown.insert(card, (&node.cluster, &node.name)));
    }

    let mut matched: BTreeMap<Name, Vec<usize>> = BTreeMap::new();
    for (name, cards) in reporting {
        let alike = by_short.get(&short_node_name(name.1)).map_or(&[][..], Vec::as_slice);
        let only =
            |fits: &dyn Fn(&Name) -> bool| match alike.iter().copied().filter(fits).collect::<Vec<_>>()[..] {
                [one] => Some(one),
                _ => None,
            };
        // A cluster label need not be the scheduler's name for it, but then no other cluster may have the node.
        let is_loose = |other: &Name| {
            (name.0.is_empty() || !named_clusters.contains(name.0) || other.0.is_empty())
                && clusters_with[&short_node_name(name.1)].len() == 1
        };
        let by_name = only(&|other| *other == name)
            .or_else(|| only(&|other| other.0 == name.0))
            .or_else(|| only(&is_loose));
        let by_evidence = || {
            cards.iter().find_map(|card| shown.get(card)).copied().filter(|other| {
                alike.is_empty() && (name.0.is_empty() || other.0.is_empty() || name.0 == other.0)
            })
        };
        // An `nvidia-smi` log names no node, which is no loss where its cluster has only one.
        let mut of_cluster = scheduled
            .iter()
            .copied()
            .filter(|other| name.1.is_empty() && (name.0.is_empty() || other.0 == name.0));
        let as_the_only_one = || of_cluster.next().filter(|_| of_cluster.next().is_none());
        if let Some(node) = by_name.or_else(by_evidence).or_else(as_the_only_one) {
            matched.entry(node).or_default().extend(cards);
        }
    }
    matched
}
