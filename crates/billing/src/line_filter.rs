//! Chooses a statement's lines by what they name: a tenant, a cluster and a GPU model.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_ledger::{CardRecord, Filter, UNALLOCATED};
use gputhrift_model::patterns::{glob_matches, model_matches};
use gputhrift_model::telemetry::Card;

use crate::view::View;

pub struct LineFilter<'a> {
    filter: &'a Filter,
    /// One GPU of each model that the filter names. A filter may use the name that the driver reports.
    models: BTreeMap<&'a str, &'a CardRecord>,
    clusters: BTreeSet<&'a str>,
}

impl<'a> LineFilter<'a> {
    pub fn new(view: &View<'a>) -> Self {
        let filter = view.filter;
        let kept_by = |part: Filter| {
            let records = if part == Filter::default() { &[][..] } else { &view.ledger.cards };
            records.iter().filter(move |record| part.keeps_hardware(record))
        };
        let of_models = kept_by(Filter { models: filter.models.clone(), ..Filter::default() });
        let of_clusters = kept_by(Filter { clusters: filter.clusters.clone(), ..Filter::default() });
        Self {
            filter,
            models: of_models.map(|record| (record.model_name(), record)).collect(),
            clusters: of_clusters.map(|record| record.card.cluster.as_str()).collect(),
        }
    }

    /// Whether the filter has no condition that would divide a line, such as one on users or nodes.
    pub fn chooses_whole_lines(&self) -> bool {
        let Filter { tenants, models, clusters, subject, .. } = self.filter;
        subject.is_none() && self.filter.conditions().len() == tenants.len() + models.len() + clusters.len()
    }

    /// The model of a reservation is a pattern from the settings, and may be empty. A reservation names no cluster.
    pub fn keeps(&self, tenant: &str, cluster: &str, model: &str, is_reservation: bool) -> bool {
        let Filter { tenants, models, clusters, .. } = self.filter;
        let card = Card { model: model.to_owned(), ..Card::default() };
        let covers = |record: &&CardRecord| model_matches(model, &record.card, record.model.as_deref());
        let keeps_model = models.is_empty()
            || self.models.contains_key(model)
            || !model.is_empty() && models.iter().any(|pattern| model_matches(pattern, &card, None))
            || is_reservation && self.models.values().any(covers);
        // A closed month may name a model or a cluster whose hours were pruned.
        let is_in_a_cluster =
            self.clusters.contains(cluster) || clusters.iter().any(|pattern| glob_matches(pattern, cluster));
        let keeps_cluster = clusters.is_empty() || !is_reservation && is_in_a_cluster;
        keeps_model
            && keeps_cluster
            && self.filter.keeps_tenant(tenant)
            && (tenant != UNALLOCATED || tenants.is_empty())
    }
}
