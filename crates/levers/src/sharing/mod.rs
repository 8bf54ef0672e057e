//! The sharing lever: whole cards held by work that needs a part of one.
//!
//! The saving is what those cards were held for, less what the idle lever claims, less a pool that is paid for all
//! the time. So no hour is saved twice, and work that comes and goes saves little here.

mod observed;
mod readings;

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_ledger::{Amount, View};
use gputhrift_model::finding::{Estimate, Finding, Lever, LeverStatus, Status};
use gputhrift_model::plan::{Brief, CardType, Class, Mode};
use gputhrift_model::remedy::Remedy;
use gputhrift_model::settings::{Settings, SharingSettings};
use gputhrift_model::time::{self, Interval};
use gputhrift_model::units::GpuTime;
use gputhrift_model::words::{self, count, percent, quantity, some_of};
use gputhrift_sharing::history::{self, SizedPool};
use gputhrift_sharing::{Options, check};
use rayon::prelude::*;

pub use self::observed::{
    KvCachePeaks, Observations, Observed, Observer, PREALLOCATION_FLAGS, cards_held, half_of,
};
use crate::monthly::Monthly;

/// Each finding comes with the allocations that it is about.
pub fn assess(
    view: &View,
    settings: &Settings,
    kv_cache_peaks: &KvCachePeaks,
) -> (Vec<(Finding, Vec<usize>)>, LeverStatus) {
    let status = |status, needs| LeverStatus { name: Lever::Sharing, status, needs, figures: Vec::new() };
    let shortest = settings.thresholds.dormant_after;
    let Some(monthly) = Monthly::of(view.ledger).filter(|monthly| monthly.measured >= shortest) else {
        let need = format!("at least {} of activity and memory use", words::duration(shortest));
        return (Vec::new(), status(Status::NeedsData, vec![need]));
    };
    let found = Observer { view, settings, kv_cache_peaks, assumed_model: None, only_single: true }
        .observe_some(|one, card| !one.is_measured || could_share(one, card));
    let mut pools: BTreeMap<_, Vec<&Observed>> = BTreeMap::new();
    for observed in found.workloads.iter().filter(|one| one.is_measured) {
        pools
            .entry((gputhrift_model::telemetry::key(&observed.cluster), observed.card, observed.kind))
            .or_default()
            .push(observed);
    }
    let pool = |members| Pool { found: &found, members, view, settings: &settings.sharing, monthly };
    let finding = |(_, members): (_, Vec<_>)| {
        let allocations =
            members.iter().flat_map(|one: &&Observed| one.allocations.iter().copied()).collect();
        Some((pool(members).finding()?, allocations))
    };
    let findings: Vec<_> = pools.into_par_iter().filter_map(finding).collect();
    let unmeasured = found.workloads.iter().filter(|one| !one.is_measured && one.workload.gpus == 1).count();
    let mut needs: Vec<String> =
        found.left_out.iter().map(|(model, cause)| format!("to know {model}, but {cause}")).collect();
    if unmeasured > 0 {
        needs.push(format!(
            "the memory use of {} (DCGM_FI_DEV_FB_USED, or a memory_used_mib column)",
            count(unmeasured, "workload")
        ));
    }
    let verdict = match () {
        () if !findings.is_empty() => Status::Findings,
        () if !needs.is_empty() && found.passed_over == 0 && unmeasured == found.workloads.len() => {
            Status::NeedsData
        }
        () => Status::Clear,
    };
    (findings, status(verdict, needs))
}

fn could_share(observed: &Observed, card: &CardType) -> bool {
    let workload = &observed.workload;
    let memory = if observed.seems_preallocated { half_of(card) } else { workload.memory_gib };
    let fits_an_instance = card.profiles.iter().any(|profile| {
        profile.compute_slices < card.compute_slices
            && memory <= profile.memory_gib
            && workload.compute * f64::from(card.sms) <= f64::from(profile.sms)
    });
    let fits_twice = memory <= half_of(card)
        && workload.compute * workload.duty <= 0.5
        && workload.class != Class::Training;
    observed.is_measured
        && observed.held_whole_cards
        && workload.gpus == 1
        && (fits_an_instance || fits_twice)
}

/// Workloads on one model in one cluster.
struct Pool<'a> {
    found: &'a Observations,
    members: Vec<&'a Observed>,
    view: &'a View<'a>,
    settings: &'a SharingSettings,
    monthly: Monthly,
}

impl Pool<'_> {
    fn card(&self) -> &CardType {
        &self.found.cards[self.members[0].card].0
    }

    /// `None` unless the plan passes its check, and has a place for every run.
    fn sized(&self, settings: &SharingSettings, halved: bool) -> Option<SizedPool> {
        let headroom = settings.headroom;
        let history = self.found.history(self.members.iter().copied(), headroom, halved, None);
        let empty = Brief::new(vec![self.card().clone()], Vec::new(), headroom);

        let sized =
            history::size(&history, &empty, settings, Options { is_estimate: true, ..Options::default() });
        let is_sound = sized.replay.runs_without_place == 0
            && sized.replay.waiting_share <= self.settings.max_wait
            && sized.replay.worst_slowdown <= settings.max_slowdown;
        Some(sized).filter(|sized| is_sound && check(&sized.brief, &sized.solved.plan).is_empty())
    }

    /// Of an owned card, whose power may move with the work.
    fn capital_rate(&self) -> Option<f64> {
        let id = self.view.ledger.allocations[self.members[0].allocations[0]].holdings[0];
        let charge = self.view.charged_hours(id.card).last()?.1;
        Some(self.view.owned(charge)?.rate_at(0.0).amount())
    }

    fn finding(&self) -> Option<Finding> {
        let SharingSettings { headroom, max_slowdown, .. } = *self.settings;
        let bold = SharingSettings { headroom: 0.0, ..self.settings.clone() };
        let wary = SharingSettings {
            headroom: 2.0 * headroom,
            max_wait: 0.0,
            max_slowdown: max_slowdown.midpoint(1.0),
            ..self.settings.clone()
        };
        let span =
            self.members.iter().flat_map(|one| &one.runs).map(|(run, _)| run.time).reduce(Interval::hull)?;
        let pool_hours = time::hours(self.view.ledger.measured.within(span).map(Interval::length).sum());
        let held: Amount = self.members.iter().map(|one| one.held).sum();
        let measured = |one: &&Observed| {
            let runs = one.runs.iter().flat_map(|(run, _)| self.view.ledger.measured.within(run.time));
            time::hours(runs.map(Interval::length).sum()).min(one.held.hours()) - one.reclaimable.hours()
        };
        let in_use: f64 = self.members.iter().map(measured).sum();
        let freed = |sized: &Option<SizedPool>| {
            sized.as_ref().map_or(0.0, |sized| (in_use - sized.solved.plan.gpus as f64 * pool_hours).max(0.0))
        };
        // Even one card would cost more than they use.
        (in_use > pool_hours).then_some(())?;
        let (expected, hopeful) = (self.sized(self.settings, false), self.sized(&bold, true));
        let high = freed(&hopeful).max(freed(&expected));
        let today = cards_held(self.members.iter().copied());
        let is_conditional = self.members.iter().any(|one| one.seems_preallocated) && high > freed(&expected);
        (freed(&expected) > 1e-6 || is_conditional).then_some(())?;
        let low = freed(&self.sized(&wary, false)).min(freed(&expected));
        let hours = Estimate { low: Some(low), expected: Some(freed(&expected)), high: Some(high) };
        let rate = held.cost().filter(|_| held.unpriced == GpuTime::ZERO).map(|cost| cost / held.hours());
        let monthly_gpu_hours = hours.map(|hours| self.monthly.scale(hours));
        let gpus = expected.as_ref().map_or(today, |sized| sized.solved.plan.gpus);
        let tenants: BTreeSet<&str> = self.members.iter().map(|one| one.workload.tenant.as_str()).collect();
        let (first, model) = (self.members[0], &self.card().model);
        Some(Finding {
            lever: Lever::Sharing,
            pattern: "shareable",
            subject: if first.cluster.is_empty() { model.clone() } else { format!("{}/{model}", first.cluster) },
            tenant: if tenants.len() == 1 { first.workload.tenant.clone() } else { count(tenants.len(), "tenant") },
            user: None,
            monthly_saving: rate.map_or(Estimate::default(), |rate| Estimate {
                low: monthly_gpu_hours.low.map(|hours| hours * self.capital_rate().unwrap_or(rate).min(rate)),
                ..monthly_gpu_hours.map(|hours| hours * rate)
            }),
            monthly_gpu_hours,
            observed_gpu_hours: held.hours(),
            observed_cost: held.cost(),
            kind: first.kind,
            indicative: held.indicative > GpuTime::ZERO,
            ongoing: self.view.ledger.measured.hull().is_some_and(|data| data.end <= span.end),
            evidence: self.evidence(today, expected.as_ref(), hopeful.as_ref().filter(|_| is_conditional)),
            formula: format!(
                "({} GPU-hours held, measured and neither dormant nor stuck − {} × {} h) {}",
                quantity(in_use),
                count(gpus, "card"),
                quantity(pool_hours),
                self.monthly.formula()
            ),
            assumptions: self.assumptions(),
            risk: "A workload that outgrows its instance is slowed or runs out of memory, and changing a node's layout drains it.".to_owned(),
            fix: "Run `gputhrift plan` on the same inputs, with --emit DIR for the configuration and --fleet to keep to \
                your nodes."
                .to_owned(),
            command: None,
            monthly_saving_alone: Estimate::default(),
            remedy: Remedy::Advice, covers: Vec::new(),
        })
    }

    fn evidence(
        &self,
        today: usize,
        expected: Option<&SizedPool>,
        conditional: Option<&SizedPool>,
    ) -> Vec<String> {
        let names = |keeps: fn(&Observed) -> bool| {
            some_of(self.members.iter().filter(|one| keeps(one)).map(|one| &one.workload.name))
        };
        let mut lines = vec![format!(
            "{} ({}) held up to {} at once.",
            count(self.members.len(), "workload"),
            names(|_| true),
            count(today, "whole card")
        )];
        if let Some(SizedPool { solved, replay, .. }) = expected {
            let modes: BTreeSet<Mode> = solved.plan.layout.iter().map(|gpu| gpu.mode).collect();
            lines.push(format!(
                "They fit on {} ({}). Replayed there, {} of {} wait, and work takes {:.2} times as long.",
                solved.plan.gpus,
                modes.into_iter().map(Mode::title).collect::<Vec<_>>().join(", "),
                replay.runs_that_wait,
                count(replay.runs, "run"),
                replay.mean_slowdown
            ));
        }
        lines.extend(conditional.map(|sized| {
            format!(
                "The memory of {} looks preallocated. If each can do with {} GiB, {} could be enough: set {PREALLOCATION_FLAGS}.",
                names(|one| one.seems_preallocated),
                half_of(self.card()),
                count(sized.solved.plan.gpus, "card")
            )
        }));
        lines
    }

    fn assumptions(&self) -> Vec<String> {
        vec![
            format!(
                "Each needs its peak memory and its {:.0}th percentile of activity, with {} headroom. Utilisation only \
                 bounds compute from above.",
                self.settings.percentile * 100.0,
                percent(self.settings.headroom)
            ),
            "The low figure has twice the headroom, no waiting and half the slowdown, and saves no power. The high one has no headroom, and halves preallocated \
             memory."
                .to_owned(),
            "Each card is set up on its own; a scheduler that shares whole nodes may need more.".to_owned(),
        ]
    }
}
