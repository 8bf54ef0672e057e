//! Finds the pools that a question names.

use gputhrift_ledger::Ledger;
use gputhrift_model::patterns::model_matches;

use super::Plan;
use crate::history::History;
use crate::question::{Question, QuestionError};

pub struct Naming<'a> {
    pub history: &'a History,
    pub ledger: &'a Ledger,
    /// The pools that the filter keeps, the one with the most waiting first.
    pub pools: &'a [usize],
}

impl Naming<'_> {
    fn list(&self, pools: &[usize]) -> String {
        pools.iter().map(|&pool| format!("`{}`", self.history.pools[pool].name)).collect::<Vec<_>>().join(", ")
    }

    /// A pool's whole name outranks a partition's, and that outranks a model's.
    fn named(&self, name: &str) -> Result<Vec<usize>, QuestionError> {
        let pool = |pool: usize| &self.history.pools[pool];
        let is_model = |number: usize| {
            let record = &self.ledger.cards[pool(number).card];
            name.is_empty() || model_matches(name, &record.card, record.model.as_deref())
        };
        let ways: [&dyn Fn(usize) -> bool; 3] = [
            &|number| pool(number).name == name,
            &|number| pool(number).partitions.iter().any(|own| own == name),
            &is_model,
        ];
        let matches = ways.map(|fits| self.pools.iter().copied().filter(|&pool| fits(pool)).collect::<Vec<_>>());
        let found = matches.into_iter().find(|pools| !pools.is_empty());
        found.ok_or_else(|| QuestionError::Unknown { name: name.to_owned(), pools: self.list(self.pools) })
    }

    /// The pools must have one model and cluster, because their GPUs are counted together.
    fn alike(&self, name: &str) -> Result<Vec<usize>, QuestionError> {
        let pools = self.named(name)?;
        if pools.iter().all(|&pool| self.history.group_of(pool) == self.history.group_of(pools[0])) {
            return Ok(pools);
        }
        let what = if name.is_empty() { "a number without a model".to_owned() } else { format!("`{name}`") };
        Err(QuestionError::Ambiguous { what, pools: self.list(&pools) })
    }

    /// GPUs are added where work waited most, and removed where it waited least.
    pub fn plan(&self, question: &Question) -> Result<Plan, QuestionError> {
        let mut plan = Plan { growth: question.growth, ..Plan::default() };
        for added in &question.add {
            plan = plan.with_gpus(self.alike(&added.name)?[0], added.gpus.into());
        }
        for removed in &question.remove {
            let pools = self.alike(&removed.name)?;
            let mut left = i64::from(removed.gpus);
            for &pool in pools.iter().rev() {
                let taken = left.min(self.history.pools[pool].gpus as i64 + plan.change_in(pool));
                plan = plan.with_gpus(pool, -taken);
                left -= taken;
            }
            if left > 0 {
                let gpus = (i64::from(removed.gpus) - left) as f64;
                return Err(QuestionError::TooFew { wanted: removed.gpus, gpus, pools: self.list(&pools) });
            }
        }
        let mut named = Vec::new();
        for name in &question.merge {
            named.extend(self.named(if name == "all" { "" } else { name })?);
        }
        named.sort_unstable();
        named.dedup();
        let group = |pool: usize| self.history.group_of(pool);
        let has_partner = |&pool: &usize| named.iter().any(|&other| other != pool && group(other) == group(pool));
        plan.merged = named.iter().copied().filter(has_partner).collect();
        if plan.merged.is_empty() && !named.is_empty() {
            return Err(QuestionError::NothingToMerge { pools: self.list(&named) });
        }
        Ok(plan)
    }
}
