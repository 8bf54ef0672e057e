//! The off-peak lever: runs that can wait, moved to cheaper hours in which their model had cards free.

use std::collections::BTreeMap;

use gputhrift_model::finding::{Estimate, SavingKind};
use gputhrift_model::plan::Class;
use gputhrift_model::remedy::Remedy;
use gputhrift_model::time::{self, HOUR};
use gputhrift_model::words::{count, quantity, some_of};

use crate::combine::Source;
use crate::proposal::{Outcome, Proposal};
use crate::scene::Scene;
use crate::work::{Run, Work};

/// How long batch work can wait, unless its rule says.
const USUAL_SLACK: u16 = 12;
const LONGEST_SLACK: u16 = 168;
/// Of the bill that follows the clock.
const WORTHWHILE: f64 = 0.05;

/// A run in one hour.
#[derive(Clone, Copy, Default)]
struct Step {
    gpu_hours: f64,
    /// What the hour's price is paid on.
    quantity: f64,
}

struct Job {
    work: usize,
    first: usize,
    steps: Vec<Step>,
    slack: usize,
}

fn slack(work: &Work) -> u16 {
    let usual = if work.is(Class::Batch) && work.traits.deadline != Some(true) { USUAL_SLACK } else { 0 };
    work.traits.defer_hours.filter(|_| work.is_a_job()).unwrap_or(usual).min(LONGEST_SLACK)
}

/// On owned cards, the price is of energy; on rented ones, the rate rises and falls with the curve.
fn job(scene: &Scene, number: usize, run: &Run, curve: &[f64]) -> Option<Job> {
    let (work, first) = (&scene.works[number], scene.position(run.time.start));
    (run.time == run.allocation.held && run.time.end < scene.window.end).then_some(())?;
    let mut steps = vec![Step::default(); scene.position(run.time.end - 1) + 1 - first];
    for &(id, holding) in &run.holdings {
        for row in &holding.hours {
            let (position, (hour, charge), held) =
                (scene.position(row.slot), scene.view.hour_at(id.card, row.slot), row.held().hours());
            let step = steps.get_mut(position.checked_sub(first)?)?;
            step.gpu_hours += held;
            step.quantity += match scene.view.owned(charge) {
                Some(owned) => {
                    hour.mean_watts().or(owned.power_w)? / 1e3 * held * scene.power_terms(&owned, position).0
                }
                None => held * charge?.rate.amount() / curve.iter().sum::<f64>() * curve.len() as f64,
            };
        }
    }
    Some(Job { work: number, first, steps, slack: slack(work).into() })
}

impl Job {
    fn cost(&self, prices: &[f64], delay: usize) -> f64 {
        self.steps.iter().zip(&prices[self.first + delay..]).map(|(step, price)| step.quantity * price).sum()
    }
}

/// Each job's delay, dearest job first. With no `free` hours given, there is always room.
fn delays(jobs: &[Job], prices: &[f64], mut free: Option<Vec<f64>>, patience: f64) -> Vec<usize> {
    let delay = |job: &Job| {
        let shift = |free: &mut Option<Vec<f64>>, delay: usize, sign: f64| {
            free.iter_mut()
                .flat_map(|free| free[job.first + delay..].iter_mut().zip(&job.steps))
                .for_each(|(free, step)| *free += sign * step.gpu_hours)
        };
        shift(&mut free, 0, 1.0);
        let fits = |&delay: &usize| {
            free.iter()
                .flat_map(|free| free[job.first + delay..].iter().zip(&job.steps))
                .all(|(free, step)| step.gpu_hours <= free + 1e-9)
        };
        let latest = ((job.slack as f64 * patience) as usize).min(prices.len() - job.first - job.steps.len());
        let best = (0..=latest)
            .filter(fits)
            .min_by(|&a, &b| job.cost(prices, a).total_cmp(&(job.cost(prices, b) + 1e-9)))
            .unwrap_or(0);
        let best = if job.cost(prices, best) < job.cost(prices, 0) - 1e-9 { best } else { 0 };
        shift(&mut free, best, -1.0);
        best
    };
    jobs.iter().map(delay).collect()
}

pub fn assess(scene: &Scene) -> Outcome {
    if scene.site.tariff.is_none() && scene.site.spot_price.is_none() {
        return Outcome::lacking(
            "a table of prices by the hour: `price_per_kwh` for owned cards, or `spot_price` for rented ones",
        );
    }
    let mut outcome = Outcome {
        has_looked: scene.works.iter().any(|work| work.traits.class.is_some() || slack(work) > 0),
        ..Outcome::default()
    };
    outcome.needs.extend((!outcome.has_looked).then(|| {
        "to know which work can wait (`class = \"batch\"` or `defer_hours` in [[workload]])".to_owned()
    }));
    let is_owned = |work: &Work| scene.terms_of(work).is_some();
    let follows_a_curve = |work: &Work| slack(work) > 0 && (is_owned(work) || work.kind == SavingKind::Cash);
    for ((cluster, model, is_owned), works) in scene.grouped(|work| {
        follows_a_curve(work).then(|| (&work.allocation.cluster, work.model(), is_owned(work)))
    }) {
        let Some(curve) = if is_owned { &scene.site.tariff } else { &scene.site.spot_price }
            .as_ref()
            .filter(|curve| curve.iter().sum::<f64>() > 0.0)
        else {
            continue;
        };
        let prices: Vec<f64> = scene.hours.iter().map(|hour| curve[hour.of_week]).collect();
        let runs =
            works.iter().flat_map(|&number| scene.works[number].runs.iter().map(move |run| (number, run)));
        let mut jobs: Vec<Job> =
            runs.filter_map(|(number, run)| job(scene, number, run, &curve[..])).collect();
        jobs.sort_by(|a, b| b.cost(&prices, 0).total_cmp(&a.cost(&prices, 0)));
        let (mut free, part) = (vec![0.0; prices.len()], scene.part_of_the_free());
        let cards = scene
            .view
            .ledger
            .cards
            .iter()
            .filter(|record| record.model_name() == model && record.card.cluster == *cluster);
        cards
            .flat_map(|record| &record.hours)
            .for_each(|hour| free[scene.position(hour.slot)] += part * hour.unallocated.hours());
        let plans = [(Some(free.clone()), 0.5), (Some(free), 1.0), (None, 1.0)]
            .map(|(free, patience)| delays(&jobs, &prices, free, patience));
        let mut tenants: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        jobs.iter().enumerate().for_each(|(number, job)| {
            tenants.entry(scene.works[job.work].tenant()).or_default().push(number)
        });
        outcome.proposals.extend(
            tenants.values().filter_map(|own| proposal(scene, &jobs, own, &plans, &prices, is_owned)),
        );
    }
    outcome
}

fn proposal(
    scene: &Scene,
    jobs: &[Job],
    own: &[usize],
    plans: &[Vec<usize>; 3],
    prices: &[f64],
    is_owned: bool,
) -> Option<Proposal> {
    let today: f64 = own.iter().map(|&job| jobs[job].cost(prices, 0)).sum();
    let [low, expected, high] = plans
        .each_ref()
        .map(|delays| today - own.iter().map(|&job| jobs[job].cost(prices, delays[job])).sum::<f64>());
    (today > 0.0 && expected > WORTHWHILE * today).then_some(())?;
    let moved: Vec<usize> = own.iter().copied().filter(|&job| plans[1][job] > 0).collect();
    let mut works: Vec<usize> = own.iter().map(|&job| jobs[job].work).collect();
    works.sort_unstable();
    works.dedup();
    let mut begins = [0; 24];
    moved.iter().for_each(|&job| begins[scene.hours[jobs[job].first + plans[1][job]].of_week % 24] += 1);
    let begin = (0..24_u8).max_by_key(|&hour| begins[usize::from(hour)])?;
    let runs = || works.iter().flat_map(|&work| &scene.works[work].runs);
    let (hours, gpus) = (
        time::hours(runs().map(|run| run.time.length()).max()? + HOUR - 1) as u32,
        runs().map(|run| run.gpus).max()?,
    );
    Some(Proposal {
        kind: SavingKind::Cash,
        source: if is_owned { Source::Energy((expected / today).min(1.0)) } else { Source::Hours },
        money: Estimate::new(low, expected, high).map(|money| scene.monthly(money)),
        evidence: vec![format!(
            "{} of {} paid {} for {}. {} could have started later in free cards, for {} in all.",
            count(own.len(), "run"),
            some_of(works.iter().map(|&work| &scene.works[work].name)),
            scene.money(today),
            if is_owned { "energy" } else { "GPUs" },
            moved.len(),
            scene.money(today - expected)
        )],
        formula: format!(
            "({} − {}) {}. Low: with half the wait. High: with cards always free.",
            quantity(today),
            quantity(today - expected),
            scene.scaling()
        ),
        assumptions: vec![format!(
            "A run may start up to {} h later (`defer_hours`), and nothing waits on it.",
            jobs[own[0]].slack
        )],
        risk: "Results come later, and a failed run is noticed only the next day.".to_owned(),
        fix: format!("Start it at {begin:02}:00."),
        remedy: Remedy::Defer { begin, hours, gpus },
        ..Proposal::freeing(scene, "at-peak", &works, Estimate::new(0.0, 0.0, 0.0))
    })
}
