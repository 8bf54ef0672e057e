//! Finds the cheapest start for each run that can wait.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_billing::{Basis, Payment};
use gputhrift_model::finding::{Estimate, SavingKind};
use gputhrift_model::plan::Class;
use gputhrift_model::words::{count, quantity, some_of};

use super::fix::Deferral;
use crate::fix::Schedulers;
use crate::workload::controller;
use crate::{
    ActionOwner, ActionTemplate, Analysis, Level, LeverContext, Pattern, Proposal, Remedy, SavingSource, WorkChange,
    Workload,
};

const AT_PEAK: Pattern = Pattern {
    name: "at-peak",
    label: "runs at peak price",
    action: Some(ActionTemplate {
        title: "Run {} in off-peak hours",
        noun: "workload group",
        owner: ActionOwner::Tenant,
        effort: Level::Low,
        risk: Level::Low,
    }),
};

/// How long batch work can wait, unless its rule says.
const USUAL_SLACK: u16 = 12;
const LONGEST_SLACK: u16 = 168;

/// A run in one hour.
#[derive(Clone, Copy, Default)]
struct Step {
    gpu_hours: f64,
    /// What the hour's price is paid on.
    quantity: f64,
}

struct Job {
    workload: usize,
    /// An index into the workload's runs.
    run: usize,
    first: usize,
    steps: Vec<Step>,
    slack: usize,
}

fn slack(workload: &Workload) -> u16 {
    let usual = if workload.is(Class::Batch) && workload.settings.deadline != Some(true) { USUAL_SLACK } else { 0 };
    workload.settings.defer_hours.filter(|_| workload.is_a_job()).unwrap_or(usual).min(LONGEST_SLACK)
}

/// On owned GPUs, the price is of energy; on rented ones, the rate rises and falls with the curve.
fn job(context: &LeverContext, number: usize, run_number: usize, prices: &[f64]) -> Option<Job> {
    let workload = &context.workloads[number];
    let run = &workload.runs[run_number];
    let first = context.position(run.time.start);
    if run.time != run.allocation.held || run.time.end >= context.window.end {
        return None;
    }
    let mut steps = vec![Step::default(); context.position(run.time.end - 1) + 1 - first];
    for &id in run.holdings.iter() {
        for (row, hour) in context.view.rows_with_hours(id) {
            let position = context.position(row.slot);
            let charge = context.view.charge_at(id.card, row.slot);
            let held = row.held().hours();
            let step = steps.get_mut(position.checked_sub(first)?)?;
            step.gpu_hours += held;
            step.quantity += match context.view.owned(charge) {
                Some(owned) => {
                    hour.mean_watts().or(owned.power_w)? / 1e3 * held * context.power_terms(&owned, position).0
                }
                // The rate is what this hour really cost, so the run costs today what the ledger says.
                None => held * charge?.rate.amount() / Some(prices[position]).filter(|&price| price > 0.0)?,
            };
        }
    }
    Some(Job { workload: number, run: run_number, first, steps, slack: slack(workload).into() })
}

impl Job {
    fn cost(&self, prices: &[f64], delay: usize) -> f64 {
        self.steps.iter().zip(&prices[self.first + delay..]).map(|(step, price)| step.quantity * price).sum()
    }
}

/// Each job's delay, for jobs that come most expensive first. With no `free` hours given, there is always room.
fn delays(jobs: &[Job], prices: &[f64], mut free: Option<Vec<f64>>, patience: f64) -> Vec<usize> {
    let delay = |job: &Job| {
        let shift = |free: &mut Option<Vec<f64>>, delay: usize, sign: f64| {
            for (free, step) in free.iter_mut().flat_map(|free| free[job.first + delay..].iter_mut().zip(&job.steps)) {
                *free += sign * step.gpu_hours;
            }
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

pub fn analyze(context: &LeverContext) -> Analysis {
    if context.site.tariff.is_none() && context.site.spot_price.is_none() {
        return Analysis::needing(
            "a table of prices by the hour: `price_per_kwh` for owned GPUs, or `spot_price` for rented ones",
        );
    }
    let mut analysis = Analysis {
        had_enough_data: context
            .workloads
            .iter()
            .any(|workload| workload.settings.class.is_some() || slack(workload) > 0),
        ..Analysis::default()
    };
    if !analysis.had_enough_data {
        analysis
            .needs
            .push("to know which work can wait (`class = \"batch\"` or `defer_hours` in [[workload]])".to_owned());
    }
    let is_owned = |workload: &Workload| context.ownership_of(workload).is_some();
    let has_a_flat_price = |workload: &Workload| {
        workload.charges().any(|charge| charge.basis == Basis::Bill && charge.payment != Payment::Spot)
    };
    let follows_a_curve = |workload: &Workload| {
        slack(workload) > 0 && (is_owned(workload) || workload.kind == SavingKind::Cash && !has_a_flat_price(workload))
    };
    for ((cluster, model, is_owned), workloads) in context.grouped(|workload| {
        follows_a_curve(workload).then(|| (&workload.allocation.cluster, workload.model(), is_owned(workload)))
    }) {
        let curve = if is_owned { &context.site.tariff } else { &context.site.spot_price };
        let Some(curve) = curve.as_ref().filter(|curve| curve.iter().sum::<f64>() > 0.0) else {
            continue;
        };
        let prices: Vec<f64> = context.hours.iter().map(|hour| curve[hour.of_week]).collect();
        let runs = workloads
            .iter()
            .flat_map(|&number| (0..context.workloads[number].runs.len()).map(move |run| (number, run)));
        let mut jobs: Vec<Job> = runs.filter_map(|(number, run)| job(context, number, run, &prices)).collect();
        jobs.sort_by(|a, b| b.cost(&prices, 0).total_cmp(&a.cost(&prices, 0)));
        let mut free = vec![0.0; prices.len()];
        let part = context.share_of_free_gpus();
        let cards = context
            .view
            .ledger
            .cards
            .iter()
            .filter(|record| record.model_name() == model && record.card.cluster == *cluster);
        for hour in cards.flat_map(|record| &record.hours) {
            free[context.position(hour.slot)] += part * hour.unallocated.hours();
        }
        let plans = [(Some(free.clone()), 0.5), (Some(free), 1.0), (None, 1.0)]
            .map(|(free, patience)| delays(&jobs, &prices, free, patience));
        let mut tenants: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        for (number, job) in jobs.iter().enumerate() {
            tenants.entry(context.workloads[job.workload].tenant()).or_default().push(number);
        }
        analysis
            .proposals
            .extend(tenants.values().filter_map(|own| proposal(context, &jobs, own, &plans, &prices, is_owned)));
    }
    analysis
}

fn proposal(
    context: &LeverContext,
    jobs: &[Job],
    own: &[usize],
    plans: &[Vec<usize>; 3],
    prices: &[f64],
    is_owned: bool,
) -> Option<Proposal> {
    let today: f64 = own.iter().map(|&job| jobs[job].cost(prices, 0)).sum();
    let [low, expected, high] =
        plans.each_ref().map(|delays| today - own.iter().map(|&job| jobs[job].cost(prices, delays[job])).sum::<f64>());
    if today <= 0.0 || expected <= context.config.levers.off_peak.min_gain * today {
        return None;
    }
    let moved: Vec<usize> = own.iter().copied().filter(|&job| plans[1][job] > 0).collect();
    let mut workloads: Vec<usize> = own.iter().map(|&job| jobs[job].workload).collect();
    workloads.sort_unstable();
    workloads.dedup();
    let mut begins = [0; 24];
    for &job in &moved {
        begins[context.hours[jobs[job].first + plans[1][job]].of_week % 24] += 1;
    }
    let begin = (0..24_u8).max_by_key(|&hour| begins[usize::from(hour)])?;
    let schedulers = Schedulers::of(context, &workloads);
    let condition =
        if is_owned { "" } else { " That saves nothing at a flat on-demand price, so it must run on spot." };
    let fix = schedulers.advice(
        &format!("Start this work at {begin:02}:00.{condition}"),
        "On Kubernetes, set that hour in the schedule of a CronJob.",
        &format!("On Slurm, submit it with --begin={begin:02}:00."),
    );
    let deferral = Deferral {
        cluster: context.workloads[workloads[0]].allocation.cluster.clone(),
        begin,
        longest_wait_hours: own.iter().map(|&job| jobs[job].slack).min()? as u32,
        schedulers,
        cron_jobs: cron_jobs(moved.iter().map(|&job| &context.workloads[jobs[job].workload])),
    };
    let occurrence = |&number: &usize| {
        let job = &jobs[number];
        let workload = &context.workloads[job.workload];
        let saved = job.cost(prices, 0) - job.cost(prices, plans[1][number]);
        context.occurrence(&workload.runs[job.run], saved)
    };
    Some(Proposal {
        occurrences: Some(moved.iter().map(occurrence).collect()),
        kind: SavingKind::Cash,
        source: if is_owned {
            SavingSource::Energy { saved_share: (expected / today).min(1.0) }
        } else {
            SavingSource::Hours
        },
        change: if is_owned { WorkChange::None } else { WorkChange::Relocate },
        money: Estimate::new(low, expected, high).map(|money| context.monthly(money)),
        evidence: vec![format!(
            "{} of {} paid {} for {}. {} of them could have started later on free GPUs, which would lower the \
             total to {}.",
            count(own.len(), "run"),
            some_of(context.select(&workloads).map(|workload| &workload.name)),
            context.money(today),
            if is_owned { "energy" } else { "GPUs" },
            moved.len(),
            context.money(today - expected)
        )],
        formula: format!(
            "({} − {}) {}. The low estimate allows half the delay. The high estimate assumes that GPUs are \
             always free.",
            quantity(today),
            quantity(today - expected),
            context.scaling()
        ),
        assumptions: vec![format!(
            "A run may start up to {} h later (`defer_hours`), and nothing else waits for its result.",
            jobs[own[0]].slack
        )],
        risk: "Results come later, and a failed run is noticed only the next day.".to_owned(),
        fix,
        remedy: Remedy::OffPeak(Box::new(deferral)),
        ..Proposal::freeing(context, &AT_PEAK, &workloads, Estimate::ZERO)
    })
}

fn cron_jobs<'a>(workloads: impl Iterator<Item = &'a Workload<'a>>) -> BTreeSet<(String, String)> {
    let controllers = workloads.flat_map(|workload| &workload.runs).filter_map(|run| controller(run.allocation));
    let names = controllers.filter_map(|controller| controller.split_once("/CronJob/"));
    names.map(|(namespace, name)| (namespace.to_owned(), name.to_owned())).collect()
}
