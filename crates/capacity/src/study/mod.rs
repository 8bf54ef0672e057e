//! Answers a question: the scenario, the choices, and each pool's sizes.

mod assumptions;
mod costs;

use gputhrift_billing::View;
use gputhrift_ledger::Filter;
use gputhrift_levers::{Lever, LeverConfig, replay_fleet};
use gputhrift_model::finding::Estimate;
use gputhrift_model::words::{count, grouped};
use gputhrift_replay::fleet::Cut;
use rayon::prelude::*;

use self::costs::Costs;
use crate::commitment;
use crate::demand::Demand;
use crate::document::{PoolStudy, Resized, Scenario, ScenarioName, Study, Target};
use crate::history::History;
use crate::plan::{Freed, Naming, Plan};
use crate::predictor::{Prediction, Predictor};
use crate::question::{Question, QuestionError};
use crate::sizing::Sizing;
use crate::waits::{SUBMIT_TIMES, Status, Waits};

/// The time that some levers take from the recorded work, in the low, the expected and the high estimate, and those of
/// the levers that take any.
pub type LeverCuts = ([Vec<Cut>; 3], Vec<Lever>);

impl Study {
    /// `cuts` is called only if levers are applied or compared.
    pub fn new(
        history: &History,
        view: &View,
        config: &LeverConfig,
        question: &Question,
        cuts: impl FnOnce(&[Lever]) -> LeverCuts,
    ) -> Result<Self, QuestionError> {
        let Filter { clusters, models, .. } = view.filter.clone();
        if *view.filter != (Filter { clusters, models, ..Filter::default() }) {
            return Err(QuestionError::Filter);
        }
        view.cards().next().ok_or(QuestionError::NothingKept)?;
        let demand = Demand::new(history, view);
        let compares = !question.names_a_change();
        let commitments = if compares && commitment::has_rented_gpus(view) {
            commitment::cheapest(view, &replay_fleet(view, config), question.commitment_discount)
        } else {
            Vec::new()
        };
        let mut study = Self {
            status: Status::NeedsData,
            needs: vec![SUBMIT_TIMES.to_owned()],
            gpus: view.cards().count() as f64,
            recorded: demand.waits.clone(),
            reasons: demand.reasons.clone(),
            growth: question.growth,
            scenario: Scenario::default(),
            choices: Vec::new(),
            fit: None,
            target: None,
            pools: Vec::new(),
            commitments,
            assumptions: Vec::new(),
        };
        if demand.waits.runs == 0 {
            return Ok(study);
        }

        let recorded = |pool: usize| -> Waits {
            let own = demand.by_pool.iter().find(|own| own.name == history.pools[pool].name);
            own.map(|own| own.waits.clone()).unwrap_or_default()
        };
        let mut pools: Vec<usize> = (0..history.pools.len()).collect();
        pools.retain(|&pool| history.pools[pool].gpus > 0.0);
        pools.retain(|&pool| view.filter.keeps_whole(&view.ledger.cards[history.pools[pool].card]));
        pools.sort_by_cached_key(|&pool| {
            std::cmp::Reverse((recorded(pool).total_seconds() as u64, recorded(pool).runs))
        });
        let mut plan = Naming { history, ledger: view.ledger, pools: &pools }.plan(question)?;
        let (mut predictor, fit) = Predictor::new(history, &pools);
        refuse_misfits(&predictor, &plan, view)?;

        let mut levers = Vec::new();
        if compares || !question.apply.is_empty() {
            let (cuts, used) = cuts(if compares { Lever::ALL } else { &question.apply });
            predictor.freed = Some(cuts.map(|cuts| Freed::new(history, view.ledger, &cuts)));
            predictor.freed.take_if(|freed| freed.iter().all(Freed::is_empty));
            levers = used;
        }
        plan.applies_levers = !compares && predictor.freed.is_some();
        let maker = Maker { predictor: &predictor, costs: Costs::new(history, view), pools: &pools, levers };
        let prediction = predictor.predict(&plan, None);
        study.scenario = maker.scenario(ScenarioName::Scenario, &plan, &prediction);
        study.choices = maker.choices(&plan, &study.scenario, compares);

        let same_gpus = Plan { gpus: Vec::new(), ..plan.clone() };
        let [without, with] = [false, true].map(|applies_levers| Plan { applies_levers, ..same_gpus.clone() });
        let pool_study = |&pool: &usize| {
            let (own, sizing, recorded) = (&history.pools[pool], Sizing::new(&predictor, pool), recorded(pool));
            let has_curve = pool == pools[0] && (compares || question.wants_curve);
            let is_freed = predictor.freed.is_some() && recorded.runs > 0;
            PoolStudy {
                name: own.name.clone(),
                model: own.model.clone(),
                gpus: own.gpus,
                mean_down_gpus: own.mean_down_gpus,
                policy: predictor.policy_of(pool).into(),
                scenario: prediction.waits(Some(pool)),
                levers_worth_gpus: is_freed.then(|| sizing.levers_worth(&without, &with)).flatten(),
                smallest_gpus: question.target.map(|target| sizing.smallest(&same_gpus, target)).unwrap_or_default(),
                curve: if has_curve { sizing.curve(&without) } else { Vec::new() },
                recorded,
            }
        };
        study.pools = pools.par_iter().map(pool_study).collect();
        if let Some((statistic, wait)) = question.target {
            let plan_by = |gpus: fn(Estimate) -> Option<f64>| {
                let change = |(&pool, own): (&usize, &PoolStudy)| {
                    let smallest = gpus(own.smallest_gpus).or((own.recorded.runs == 0).then_some(own.gpus))?;
                    Some((pool, (smallest - own.gpus).round() as i64))
                };
                let gpus = pools.iter().zip(&study.pools).map(change).collect::<Option<_>>()?;
                Some(Plan { gpus, ..same_gpus.clone() })
            };
            let plans = [plan_by(|gpus| gpus.low), plan_by(|gpus| gpus.expected), plan_by(|gpus| gpus.high)];
            let [low, expected, high] = plans.each_ref().map(|plan| plan.as_ref().map(|plan| maker.gpus(plan)));
            let smallest_gpus = Estimate { low, expected, high };
            study.target = Some(Target { statistic, wait_seconds: wait as f64 / 1e3, smallest_gpus });
            // Each pool was sized alone, so pools that share jobs may be too small together.
            let plan = plans[1].as_ref().filter(|plan| predictor.misfits(plan).is_empty());
            study.choices.extend(plan.map(|plan| maker.choice(ScenarioName::Target, plan)));
        }
        study.gpus = maker.gpus(&Plan::default());
        study.assumptions = assumptions::of(&study, &demand, &predictor, &pools, view.ledger, question);
        Ok(Self { status: Status::Measured, needs: Vec::new(), fit: Some(fit), ..study })
    }
}

fn refuse_misfits(predictor: &Predictor, plan: &Plan, view: &View) -> Result<(), QuestionError> {
    let misfits = predictor.misfits(plan);
    let Some(largest) = misfits.iter().max_by_key(|run| (run.request.gpus(), -run.time.start)) else { return Ok(()) };
    let gpus = grouped((largest.request.size.gpu_count() * f64::from(largest.request.nodes)).ceil(), 0);
    Err(QuestionError::FitsNowhere {
        jobs: count(misfits.len(), "job"),
        largest: format!("`{}`", view.ledger.allocations[largest.allocation].subject),
        needs: format!("{gpus} of the GPUs, on {},", count(largest.request.nodes as usize, "node")),
        pool: format!("`{}`", predictor.history.pools[largest.pool].name),
    })
}

struct Maker<'a> {
    predictor: &'a Predictor<'a>,
    costs: Costs,
    /// The one with the most waiting comes first.
    pools: &'a [usize],
    /// The levers that free GPU time.
    levers: Vec<Lever>,
}

impl Maker<'_> {
    fn gpus(&self, plan: &Plan) -> f64 {
        self.pools.iter().map(|&pool| self.predictor.history.pools[pool].gpus + plan.change_in(pool) as f64).sum()
    }

    fn scenario(&self, name: ScenarioName, plan: &Plan, prediction: &Prediction) -> Scenario {
        let name_of = |&pool: &usize| self.predictor.history.pools[pool].name.clone();
        let resized = self.pools.iter().map(|pool| Resized { pool: name_of(pool), gpus: plan.change_in(*pool) });
        let freed = self.predictor.freed.as_ref().filter(|_| plan.applies_levers).map(|[_, expected, _]| expected);
        Scenario {
            name,
            resized: resized.filter(|one| one.gpus != 0).collect(),
            levers: if plan.applies_levers { self.levers.clone() } else { Vec::new() },
            freed_gpu_hours: freed.map_or(0.0, |freed| self.pools.iter().map(|&pool| freed.gpu_hours[pool]).sum()),
            merged: plan.merged.iter().map(name_of).collect(),
            gpus: self.gpus(plan),
            yearly_cost: self.costs.yearly(plan),
            purchase_price: self.costs.purchase(plan),
            waits: prediction.waits(None),
            is_overloaded: prediction.is_overloaded,
        }
    }

    fn choice(&self, name: ScenarioName, plan: &Plan) -> Scenario {
        self.scenario(name, plan, &self.predictor.predict(plan, None))
    }

    fn choices(&self, plan: &Plan, scenario: &Scenario, compares: bool) -> Vec<Scenario> {
        if !compares {
            let nothing = Plan { growth: plan.growth, ..Plan::default() };
            return vec![self.choice(ScenarioName::DoNothing, &nothing), scenario.clone()];
        }
        let nothing = Scenario { name: ScenarioName::DoNothing, ..scenario.clone() };
        let bought = plan.with_gpus(self.pools[0], Sizing::new(self.predictor, self.pools[0]).step());
        let buy = self.choice(ScenarioName::Buy, &bought);
        let with_levers = |name, plan: &Plan, without: &Scenario| match self.predictor.freed {
            Some(_) => self.choice(name, &Plan { applies_levers: true, ..plan.clone() }),
            None => Scenario { name, ..without.clone() },
        };
        let levers = with_levers(ScenarioName::ApplyLevers, plan, &nothing);
        let both = with_levers(ScenarioName::Both, &bought, &buy);
        vec![nothing, levers, buy, both]
    }
}
