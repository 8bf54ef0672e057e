//! Finds the series whose labels name a run.

use foldhash::HashMap;
use gputhrift_model::roster::{Roster, Run};
use gputhrift_model::telemetry::{Card, Census, LabelKey, SeriesSummary, WorkloadKind, key};
use gputhrift_model::time::Millis;

use super::plan::{CardPlan, LABEL_LAG};

/// The series under each name that labels give.
pub struct LabelIndex<'a>(HashMap<Name<'a>, Vec<(usize, &'a SeriesSummary)>>);

type Name<'a> = (WorkloadKind, Option<&'a str>, &'a str);

fn name((kind, namespace, workload): LabelKey) -> Name {
    (kind, key(namespace), workload)
}

impl<'a> LabelIndex<'a> {
    pub fn new(census: &'a Census, roster: &Roster) -> Self {
        let mut index: HashMap<_, Vec<_>> = HashMap::default();
        for (card, all) in census.series.iter().enumerate().filter(|_| !roster.runs.is_empty()) {
            for (series, owner) in
                all.iter().filter_map(|series| Some((series, &census.owners[series.owner?.0 as usize].0)))
            {
                index.entry(name(owner.label_key())).or_default().push((card, series));
                // A table does not say what runs its workloads, so they may be any scheduler's.
                if owner.kind.properties().platform.is_none() {
                    for &kind in WorkloadKind::SCHEDULED {
                        let namespace = if kind.is_namespaced() { owner.tenant.as_str() } else { "" };
                        index.entry(name((kind, namespace, &owner.workload))).or_default().push((card, series));
                    }
                }
            }
        }
        Self(index)
    }

    /// An array task is labeled by its raw id, or by some prologs as `100_1`.
    pub fn series_of<'s>(&'s self, run: &'s Run) -> impl Iterator<Item = (usize, &'s SeriesSummary)> {
        let index: &HashMap<Name<'s>, _> = &self.0;
        let (raw, shown) = (name(run.label_key()), name(run.owner.label_key()));
        [Some(raw), Some(shown).filter(|&shown| shown != raw)]
            .into_iter()
            .flatten()
            .filter_map(|name| index.get(&name))
            .flatten()
            .copied()
    }

    pub fn supersede(&self, census: &Census, roster: &Roster, cards: &mut [(Card, CardPlan)]) {
        for run in &roster.runs {
            for (card, series) in self.series_of(run).filter(|&(card, _)| card < census.cards.len()) {
                let (card, plan) = &mut cards[card];
                let is_same_cluster = card.cluster.is_empty() || run.cluster.is_empty() || card.cluster == run.cluster;
                if let Some(owner) = series.owner.filter(|_| is_same_cluster) {
                    let from = run.start.map_or(Millis::MIN, |start| start - LABEL_LAG);
                    plan.superseded.entry(owner).and_modify(|known| *known = from.min(*known)).or_insert(from);
                }
            }
        }
    }
}
