//! Divides a statement's line by node, and by how the operator pays for the hours.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gputhrift_ledger::{CardRecord, Listing};
use gputhrift_model::time::Millis;
use gputhrift_model::units::{Fraction, GpuTime, Share};

use crate::charge::{Charge, Payment};
use crate::commitments::commitment_id;
use crate::lines::LineUsage;
use crate::prices::Basis;
use crate::view::View;

pub type LineParts = BTreeMap<PartKey, LineUsage>;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartKey {
    /// `None` if the node is unknown, and for cost that belongs to no single node.
    pub node: Option<Arc<NodeIdentity>>,
    pub pricing: Pricing,
    /// The part of a commitment that no GPU used.
    pub is_unused: bool,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeIdentity {
    pub name: String,
    /// The cloud's id of the instance, or else the node's name with its cluster.
    pub id: String,
    /// Empty if it is unknown.
    pub instance_type: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pricing {
    /// At a fixed rate. That includes every rate of the rate card.
    #[default]
    Standard,
    Spot,
    Owned,
    /// The position of a commitment in the settings.
    Commitment(usize),
    /// The position of a price with `committed = true` in the settings.
    CommittedPrice(usize),
    /// A commitment in an imported bill, with its id if the bill has one.
    BilledCommitment(Option<Arc<str>>),
    Unpriced,
}

impl Pricing {
    pub fn commitment_id(&self) -> Option<String> {
        match self {
            Self::Commitment(position) => Some(commitment_id(*position)),
            Self::CommittedPrice(position) => Some(format!("price-{}", position + 1)),
            Self::BilledCommitment(id) => Some(id.as_deref().unwrap_or("billed-commitment").to_owned()),
            Self::Standard | Self::Spot | Self::Owned | Self::Unpriced => None,
        }
    }
}

impl View<'_> {
    /// The key of the record's parts, apart from their pricing.
    pub(crate) fn part_key(&self, record: &CardRecord) -> PartKey {
        let is_unused = record.listing == Listing::Commitment;
        let has_node = !is_unused && !record.card.node.is_empty();
        PartKey { node: has_node.then(|| Arc::new(self.node_identity(record))), pricing: Pricing::Standard, is_unused }
    }

    fn node_identity(&self, record: &CardRecord) -> NodeIdentity {
        let card = &record.card;
        let states = self.ledger.nodes.of(&card.cluster, &card.node);
        let states: Vec<_> = states.filter(|state| record.present.overlaps(state.time)).collect();
        // A name may be used for several instances, one after another. No single id is right then.
        let only = |mut values: BTreeSet<&String>| {
            values.retain(|value| !value.is_empty());
            values.pop_first().filter(|_| values.is_empty()).cloned()
        };
        let id = only(states.iter().map(|state| &state.node.provider_id).collect());
        let instance_type = only(states.iter().map(|state| &state.node.instance_type).collect());
        let billed = self.prices.billed.node(card);
        let billed_id = billed.map(|node| node.resource_id.clone()).filter(|id| !id.is_empty() && states.len() < 2);
        NodeIdentity {
            name: card.node.clone(),
            id: id.or(billed_id).unwrap_or_else(|| card.node_name()),
            instance_type: instance_type.or(billed.map(|node| node.instance_type.clone())).unwrap_or_default(),
        }
    }

    /// The pricing of all of a record's hours, if they have only one.
    pub(crate) fn steady_pricing(&self, card: usize) -> Option<Pricing> {
        let mut pricings = self.charged_hours(card).map(|(hour, charge)| {
            match charge.and_then(|charge| self.coverage.covering(card, hour.slot, charge)) {
                Some((running, &[(position, covered)])) if covered == running => Some(Pricing::Commitment(position)),
                Some(_) => None,
                None => Some(self.own_pricing(card, hour.slot, charge)),
            }
        });
        let first = pricings.next()??;
        // Only a covered charge can stay the same while its pricing changes, from one commitment to another.
        if self.steady_charge(card).flatten().is_some_and(|charge| charge.covered == Share(0)) {
            return Some(first);
        }
        pricings.all(|pricing| pricing.as_ref() == Some(&first)).then_some(first)
    }

    /// Divides usage in one hour among the commitments that cover it, and the GPU's own price.
    pub(crate) fn split_by_pricing(
        &self,
        card: usize,
        slot: Millis,
        mut rest: LineUsage,
        mut add: impl FnMut(Pricing, LineUsage),
    ) {
        let charge = self.charge_at(card, slot);
        let covering = charge.and_then(|charge| self.coverage.covering(card, slot, charge));
        let (mut running, commitments) = covering.unwrap_or_default();
        let own = self.own_pricing(card, slot, charge);
        for (number, &(position, covered)) in commitments.iter().enumerate() {
            if covered == running {
                return add(Pricing::Commitment(position), rest);
            }
            let fraction = Fraction::new(covered.0, running.0);
            let time = rest.time.part(fraction);
            let takes_all_cost = own == Pricing::Unpriced && number + 1 == commitments.len();
            let cost = if takes_all_cost { rest.cost } else { time * self.prices.commitments[position].hourly_rate() };
            let part = LineUsage {
                tokens: 0,
                time,
                useful: rest.useful.part(fraction),
                cost: cost.min(rest.cost),
                unpriced: GpuTime::ZERO,
                is_indicative: false,
            };
            rest.remove(part);
            running = running - covered;
            add(Pricing::Commitment(position), part);
        }
        add(own, rest);
    }

    /// The pricing of what the commitments of the settings leave of an hour.
    fn own_pricing(&self, card: usize, slot: Millis, charge: Option<Charge>) -> Pricing {
        let Some(charge) = charge else { return Pricing::Unpriced };
        match (charge.basis, charge.payment) {
            (Basis::Commitment(position), _) if !self.ledger.cards[card].is_gpu() => Pricing::Commitment(position),
            (Basis::Commitment(_), _) => Pricing::Unpriced,
            (Basis::Rule(position), _) if self.prices.rules[position].committed => Pricing::CommittedPrice(position),
            (Basis::Bill, Payment::Committed) => {
                let hour = self.prices.billed.node(&self.ledger.cards[card].card).and_then(|node| node.at(slot));
                Pricing::BilledCommitment(hour.and_then(|hour| hour.commitment.clone()))
            }
            (_, Payment::Spot) => Pricing::Spot,
            (_, Payment::Owned) => Pricing::Owned,
            _ => Pricing::Standard,
        }
    }
}
