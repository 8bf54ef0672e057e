//! The commitment that would have been cheapest for each rented GPU model.

use std::collections::BTreeMap;

use gputhrift_billing::{Charge, Rates, View};
use gputhrift_ledger::Listing;
use gputhrift_model::finding::HOURS_PER_YEAR;
use gputhrift_model::levels::Levels;
use gputhrift_replay::fleet::Fleet;

use crate::document::CheapestCommitment;

/// These are shown when no rate is known. They are examples, and not offers.
const EXAMPLE_DISCOUNTS: [f64; 3] = [0.2, 0.4, 0.6];

fn is_coverable(charge: &Charge) -> bool {
    charge.payment.is_coverable()
}

/// Whether any GPU is rented in a way that a commitment could cover.
pub fn has_rented_gpus(view: &View) -> bool {
    view.cards().any(|(card, _)| view.charges_of(card).any(|charge| charge.as_ref().is_some_and(is_coverable)))
}

/// The demand is that of the `nodes` lever: the nodes that ran, without the time in which they could have gone.
pub fn cheapest(view: &View, fleet: &Fleet, discount: Option<f64>) -> Vec<CheapestCommitment> {
    let mut by_model: BTreeMap<&str, (Vec<_>, Vec<_>)> = BTreeMap::new();
    for node in &fleet.nodes {
        let (card, record) = (node.cards[0], &view.ledger.cards[node.cards[0]]);
        if view.filter.keeps_whole(record)
            && view.charge_at(card, node.lifetime.start).as_ref().is_some_and(is_coverable)
        {
            let released = node.expected_release();
            // Jobs that overlap in the record imply more GPUs than a listed node has.
            let gpus = node.cards.iter().filter(|&&card| view.ledger.cards[card].listing != Listing::Implied).count();
            let (cards, needed) = by_model.entry(record.model_name()).or_default();
            cards.push(card);
            needed.extend(released.gaps_in(node.lifetime).iter().map(|time| (time, gpus.max(1) as f64)));
        }
    }
    let (window, with_data) = (view.ledger.window.unwrap_or_default(), view.ledger.time_with_data());
    let mut all = Vec::new();
    for (model, (cards, needed)) in by_model.into_iter().filter(|_| !with_data.is_empty()) {
        let Some(on_demand) = view.on_demand_rate(cards.iter().copied()) else { continue };
        let rules = view.prices.commitments.iter().filter(|rule| rule.is_for(&view.ledger.cards[cards[0]]));
        let current: Vec<_> = rules.filter(|rule| rule.term(view.zone).contains(window.end - 1)).collect();
        let configured = current.iter().max_by_key(|rule| rule.from).map(|rule| rule.rate);
        let known = discount.map(|discount| on_demand * (1.0 - discount)).or(configured);
        let examples = EXAMPLE_DISCOUNTS.map(|discount| on_demand * (1.0 - discount));
        let needed = Levels::of_sum_during(&needed, &with_data);
        for committed in known.map_or(examples.to_vec(), |rate| vec![rate]) {
            let rates = Rates { committed, on_demand };
            let gpus = rates.cheapest_commitment(&needed);
            let yearly = |gpus: f64| rates.cost_with(gpus, &needed) * HOURS_PER_YEAR / needed.hours();
            all.push(CheapestCommitment {
                model: model.to_owned(),
                gpus,
                committed_now: current.iter().fold(0.0, |sum, rule| sum + rule.gpus),
                peak_gpus: needed.highest(),
                rate: committed,
                rate_is_an_example: known.is_none(),
                on_demand_rate: on_demand,
                yearly_cost: yearly(gpus),
                yearly_cost_on_demand: yearly(0.0),
            });
        }
    }
    all
}
