//! Sizes a shared pool for the workloads of each GPU model, and prices the hours that it frees.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use gputhrift_billing::{Amount, View};
use gputhrift_model::finding::Estimate;
use gputhrift_model::plan::{Class, GpuType, Mode, PlanInput};
use gputhrift_model::telemetry;
use gputhrift_model::time::{self, Interval};
use gputhrift_model::units::GpuTime;
use gputhrift_model::words::{count, duration, percent, quantity, some_of};
use gputhrift_sharing::history::{self, SizedPool};
use gputhrift_sharing::{SharingSettings, SolverOptions, check};
use rayon::prelude::*;

use super::observed::{Observations, Observed, Observer, PREALLOCATION_FLAGS, cards_held, half_of};
use crate::{
    ActionOwner, ActionTemplate, Analysis, Label, Level, LeverContext, Pattern, Proposal, SavingSource, Usage,
    WorkChange, Workload,
};

const SHAREABLE: Pattern = Pattern {
    name: "shareable",
    label: "shareable",
    action: Some(ActionTemplate {
        title: "Share GPUs among the small workloads on {}",
        noun: "GPU model",
        owner: ActionOwner::Platform,
        effort: Level::Medium,
        risk: Level::Medium,
    }),
};

pub fn analyze(context: &LeverContext) -> Analysis {
    if !context.has_enough_telemetry() {
        let shortest = duration(context.config.thresholds.dormant_after);
        return Analysis::needing(format!("at least {shortest} of activity and memory use"));
    }
    let observer = Observer {
        view: context.view,
        settings: context.config,
        kv_cache_peaks: context.kv_cache_peaks,
        assumed_model: None,
        only_single: true,
    };
    let found = observer.observe_some(|one, card| !one.is_measured || could_share(one, card));
    let mut pools: BTreeMap<_, Vec<&Observed>> = BTreeMap::new();
    for one in found.workloads.iter().filter(|one| one.is_measured) {
        pools.entry((telemetry::key(&one.cluster), one.card, one.kind)).or_default().push(one);
    }
    let pool = |members| Pool { found: &found, members, view: context.view, settings: &context.config.sharing };
    let proposals = pools.into_par_iter().filter_map(|(_, members)| pool(members).proposal(context)).collect();

    let unmeasured = found.workloads.iter().filter(|one| !one.is_measured && one.workload.gpus == 1).count();
    let mut needs = Vec::new();
    for (model, cause) in &found.left_out {
        if !found.of_other_vendors.contains(model) {
            needs.push(format!("the specifications of {model}, but {cause}"));
        }
    }
    if !found.of_other_vendors.is_empty() {
        let models = some_of(&found.of_other_vendors);
        needs.push(format!("NVIDIA GPUs, because sharing and partitions cannot be planned for {models}"));
    }
    if unmeasured > 0 {
        let workloads = count(unmeasured, "workload");
        needs.push(format!("the memory use of {workloads} (from the exporter, or a memory_used_mib column)"));
    }
    let had_enough_data = needs.is_empty() || found.passed_over > 0 || unmeasured < found.workloads.len();
    Analysis { proposals, needs, had_enough_data, ..Analysis::default() }
}

fn could_share(observed: &Observed, card: &GpuType) -> bool {
    let workload = &observed.workload;
    let memory = if observed.seems_preallocated { half_of(card) } else { workload.memory_gib };
    let fits_an_instance = card.profiles.iter().any(|profile| {
        profile.compute_slices < card.compute_slices
            && memory <= profile.memory_gib
            && workload.compute * f64::from(card.sms) <= f64::from(profile.sms)
    });
    let fits_twice =
        memory <= half_of(card) && workload.compute * workload.duty <= 0.5 && workload.class != Class::Training;
    observed.is_measured && observed.held_whole_cards && workload.gpus == 1 && (fits_an_instance || fits_twice)
}

/// Workloads on one model in one cluster.
struct Pool<'a> {
    found: &'a Observations,
    members: Vec<&'a Observed>,
    view: &'a View<'a>,
    settings: &'a SharingSettings,
}

impl Pool<'_> {
    fn card(&self) -> &GpuType {
        &self.found.cards[self.members[0].card].0
    }

    /// `None` unless the plan passes its check, and has a place for every run.
    fn sized(&self, settings: &SharingSettings, halved: bool) -> Option<SizedPool> {
        let headroom = settings.headroom;
        let history = self.found.history(self.members.iter().copied(), headroom, halved, None);
        let empty = PlanInput::new(vec![self.card().clone()], Vec::new(), headroom);

        let sized =
            history::size(&history, &empty, settings, SolverOptions { is_estimate: true, ..SolverOptions::default() });
        let is_sound = sized.replay.runs_without_place == 0
            && sized.replay.waiting_share <= self.settings.max_wait
            && sized.replay.worst_slowdown <= settings.max_slowdown;
        Some(sized).filter(|sized| is_sound && check(&sized.input, &sized.solution.plan).is_empty())
    }

    /// The rate of an owned GPU without its energy, which may move with the work.
    fn capital_rate(&self) -> Option<f64> {
        let id = self.view.ledger.allocations[self.members[0].allocations[0]].holdings[0];
        let charge = self.view.charges_of(id.card).last()?;
        Some(self.view.owned(charge)?.rate_at(0.0).amount())
    }

    fn proposal(&self, context: &LeverContext) -> Option<Proposal> {
        let SharingSettings { headroom, max_slowdown, .. } = *self.settings;
        let bold = SharingSettings { headroom: 0.0, ..self.settings.clone() };
        let wary = SharingSettings {
            headroom: 2.0 * headroom,
            max_wait: 0.0,
            max_slowdown: max_slowdown.midpoint(1.0),
            ..self.settings.clone()
        };
        let span = self.members.iter().flat_map(|one| &one.runs).map(|(run, _)| run.time).reduce(Interval::hull)?;
        let pool_hours = time::hours(self.view.ledger.measured.within(span).map(Interval::length).sum());
        let held: Amount = self.members.iter().map(|one| one.held).sum();
        let measured = |one: &&Observed| {
            let runs = one.runs.iter().flat_map(|(run, _)| self.view.ledger.measured.within(run.time));
            time::hours(runs.map(Interval::length).sum()).min(one.held.hours()) - one.reclaimable.hours()
        };
        let in_use: f64 = self.members.iter().map(measured).sum();
        let freed = |sized: &Option<SizedPool>| {
            sized.as_ref().map_or(0.0, |sized| (in_use - sized.solution.plan.gpus as f64 * pool_hours).max(0.0))
        };
        // Even one GPU would cost more than they use.
        if in_use <= pool_hours {
            return None;
        }
        let (expected, hopeful) = (self.sized(self.settings, false), self.sized(&bold, true));
        let high = freed(&hopeful).max(freed(&expected));
        let today = cards_held(self.members.iter().copied());
        let is_conditional = self.members.iter().any(|one| one.seems_preallocated) && high > freed(&expected);
        if freed(&expected) <= 1e-6 && !is_conditional {
            return None;
        }
        let low = freed(&self.sized(&wary, false)).min(freed(&expected));
        let hours = Estimate { low: Some(low), expected: Some(freed(&expected)), high: Some(high) };
        let rate = held.cost().filter(|_| held.unpriced == GpuTime::ZERO).map(|cost| cost / held.hours());
        let monthly_gpu_hours = hours.map(|hours| context.monthly(hours));
        let gpus = expected.as_ref().map_or(today, |sized| sized.solution.plan.gpus);
        let tenants: BTreeSet<&str> = self.members.iter().map(|one| one.workload.tenant.as_str()).collect();
        let (first, model) = (self.members[0], &self.card().model);
        let money = rate.map_or(Estimate::default(), |rate| Estimate {
            low: monthly_gpu_hours.low.map(|hours| hours * self.capital_rate().unwrap_or(rate).min(rate)),
            ..monthly_gpu_hours.map(|hours| hours * rate)
        });
        let subject = if first.cluster.is_empty() { model.clone() } else { format!("{}/{model}", first.cluster) };
        Some(Proposal {
            tenant: Label::of_tenants(&tenants),
            workloads: self.workloads_in(context),
            usage: Usage {
                user: None,
                gpu_hours: held.hours(),
                cost: held.cost(),
                is_indicative: held.indicative > GpuTime::ZERO,
                is_ongoing: self.view.ledger.measured.hull().is_some_and(|data| data.end <= span.end),
            },
            kind: first.kind,
            source: SavingSource::Hours,
            change: WorkChange::SharedGpus,
            money,
            hours: monthly_gpu_hours,
            evidence: self.evidence(today, expected.as_ref(), hopeful.as_ref().filter(|_| is_conditional)),
            formula: format!(
                "({} GPU-hours held, measured and neither dormant nor stuck − {} × {} h) {}",
                quantity(in_use),
                count(gpus, "GPU"),
                quantity(pool_hours),
                context.scaling()
            ),
            assumptions: self.assumptions(),
            risk: "A workload that outgrows its instance slows down or runs out of memory. Changing a node's \
                layout requires draining the node."
                .to_owned(),
            fix: "Run `gputhrift plan` on the same inputs. Add --emit DIR to write the configuration, and \
                --fleet to plan for your own nodes."
                .to_owned(),
            ..Proposal::about(&SHAREABLE, subject)
        })
    }

    /// The indices of the context's workloads that have a run in this pool.
    fn workloads_in(&self, context: &LeverContext) -> Vec<usize> {
        let allocations: HashSet<&usize> = self.members.iter().flat_map(|one| &one.allocations).collect();
        let is_member = |workload: &Workload| workload.runs.iter().any(|run| allocations.contains(&run.number));
        context.each().filter(|(_, workload)| is_member(workload)).map(|(index, _)| index).collect()
    }

    fn evidence(&self, today: usize, expected: Option<&SizedPool>, conditional: Option<&SizedPool>) -> Vec<String> {
        let names = |keeps: fn(&Observed) -> bool| {
            some_of(self.members.iter().filter(|one| keeps(one)).map(|one| &one.workload.name))
        };
        let mut lines = vec![format!(
            "{} ({}) held up to {} at once.",
            count(self.members.len(), "workload"),
            names(|_| true),
            count(today, "whole GPU")
        )];
        if let Some(SizedPool { solution, replay, .. }) = expected {
            let modes: BTreeSet<Mode> = solution.plan.layout.iter().map(|gpu| gpu.mode).collect();
            lines.push(format!(
                "They fit on {} ({}). In a replay on that pool, {} of {} wait, and work takes {:.2} times as long.",
                count(solution.plan.gpus, "GPU"),
                modes.into_iter().map(Mode::title).collect::<Vec<_>>().join(", "),
                replay.runs_that_wait,
                count(replay.runs, "run"),
                replay.mean_slowdown
            ));
        }
        if let Some(sized) = conditional {
            lines.push(format!(
                "The memory of {} looks preallocated. If {} GiB is enough for each, they could fit on {}. To \
                 find out, set {PREALLOCATION_FLAGS}.",
                names(|one| one.seems_preallocated),
                half_of(self.card()),
                count(sized.solution.plan.gpus, "GPU")
            ));
        }
        lines
    }

    fn assumptions(&self) -> Vec<String> {
        vec![
            format!(
                "Each workload needs its peak memory and its {:.0}th percentile of activity, with {} headroom. \
                 Utilization gives only an upper limit for the compute that it needs.",
                self.settings.percentile * 100.0,
                percent(self.settings.headroom)
            ),
            "The low estimate doubles the headroom, allows no waiting and half the slowdown, and saves no \
             power. The high estimate has no headroom, and halves preallocated memory."
                .to_owned(),
            "Each GPU is configured separately. A scheduler that shares whole nodes may need more GPUs.".to_owned(),
        ]
    }
}
