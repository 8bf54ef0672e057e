//! GPUs whose clock is held down by heat or a fault, and the jobs that they slow.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_ledger::{CardRecord, HoldingId};
use gputhrift_model::finding::Estimate;
use gputhrift_model::signal::{Signal, slowdown_flags};
use gputhrift_model::time::HOUR;
use gputhrift_model::words::{grouped, percent, quantity, some_of};

use super::ranks::{JobHour, Rank};
use crate::fix::drain_command;
use crate::statistics::median;
use crate::{ActionOwner, ActionTemplate, Level, LeverContext, Pattern, Proposal};

const THROTTLED: Pattern = Pattern {
    name: "throttled-gpu",
    label: "throttled GPU",
    action: Some(ActionTemplate {
        title: "Drain {} and check the cooling and power",
        noun: "node",
        owner: ActionOwner::Platform,
        effort: Level::Medium,
        risk: Level::Low,
    }),
};

/// A GPU that is less active lowers its clock by itself.
const BUSY: f64 = 0.5;
/// The throttle reason which says that the operator has set the clocks.
const CLOCKS_SETTING: i32 = 0x02;
/// Without a reported reason, it takes this many other ranks to show what the clock should be.
const FEWEST_PEERS: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    Heat,
    Hardware,
    Unreported,
}

/// The clocks of each GPU model in the whole fleet, in MHz.
#[derive(Default)]
pub struct Clocks<'a> {
    /// The median over the busy hours that show no fault.
    usual: BTreeMap<&'a str, f64>,
    highest: BTreeMap<&'a str, f64>,
}

/// One hour of a job, with its slowest GPU first.
pub struct Throttled {
    workload: usize,
    slow: Vec<Rank>,
    reason: Reason,
    clock: f64,
    usual_clock: f64,
    gpu_hours: f64,
}

fn reason(context: &LeverContext, rank: &Rank) -> Option<Reason> {
    let flags = rank.slowdown_flags;
    let is_hot = rank.celsius >= Some(context.config.levers.efficiency.hot_celsius);
    if is_hot || flags & slowdown_flags::THERMAL != 0 {
        return Some(Reason::Heat);
    }
    (flags & slowdown_flags::ANY != 0).then_some(Reason::Hardware)
}

fn busy_clock(rank: &Rank) -> Option<f64> {
    rank.clock_mhz.filter(|&clock| clock > 0.0 && rank.activity >= BUSY)
}

impl<'a> Clocks<'a> {
    pub fn new(context: &LeverContext<'a>) -> Self {
        let mut healthy: BTreeMap<&str, Vec<f64>> = BTreeMap::new();
        let mut highest: BTreeMap<&str, f64> = BTreeMap::new();
        for (card, record) in context.view.ledger.cards.iter().enumerate() {
            let (clocks, most) =
                (healthy.entry(record.model_name()).or_default(), highest.entry(record.model_name()).or_default());
            for (holding, held) in record.holdings.iter().enumerate() {
                for row in held.hours.with_readings() {
                    let rank = Rank::new(HoldingId { card, holding }, &row, None);
                    clocks.extend(busy_clock(&rank).filter(|_| reason(context, &rank).is_none()));
                    *most = most.max(row.signals.peak(Signal::SmClock).unwrap_or(0).into());
                }
            }
        }
        let usual = healthy.into_iter().filter_map(|(model, clocks)| Some((model, median(clocks)?))).collect();
        Self { usual, highest }
    }

    /// The catalog's figure, or else the highest that any GPU of the model reported.
    pub fn highest(&self, record: &CardRecord) -> Option<f64> {
        let stated = record.model.as_ref().and_then(|model| model.max_sm_clock_mhz);
        stated.or(self.highest.get(record.model_name()).copied()).filter(|&clock| clock > 0.0)
    }

    pub fn throttled(&self, context: &LeverContext, hour: &JobHour) -> Option<Throttled> {
        let clocked: Vec<(Rank, f64)> = hour.ranks.iter().filter_map(|rank| Some((*rank, busy_clock(rank)?))).collect();
        let record = &context.view.ledger.cards[clocked.first()?.0.id.card];
        // The same work draws the same power, so the job's own healthy GPUs show best what the clock should be.
        let peers: Vec<f64> =
            clocked.iter().filter(|(rank, _)| reason(context, rank).is_none()).map(|&(_, clock)| clock).collect();
        let has_peers = peers.len() > FEWEST_PEERS;
        let usual_clock = median(peers).or(self.usual.get(record.model_name()).copied()).or(self.highest(record))?;
        let highest_cap = hour.ranks.iter().map(|rank| rank.power_limit_mw).max().flatten();
        let mut slow = Vec::new();
        for (rank, clock) in clocked {
            let is_chosen = rank.slowdown_flags & CLOCKS_SETTING != 0 || rank.power_limit_mw < highest_cap;
            let reason = reason(context, &rank).or((has_peers && !is_chosen).then_some(Reason::Unreported));
            if clock < context.config.levers.efficiency.throttled_clock * usual_clock {
                slow.extend(reason.map(|reason| (rank, clock, reason)));
            }
        }
        slow.sort_by(|a, b| a.1.total_cmp(&b.1));
        let &(_, clock, reason) = slow.first()?;
        let slow = slow.into_iter().map(|(rank, ..)| rank).collect();
        Some(Throttled { workload: hour.workload, slow, reason, clock, usual_clock, gpu_hours: hour.gpu_hours() })
    }
}

/// One for each node.
pub fn proposals(context: &LeverContext, hours: &[Throttled]) -> Vec<Proposal> {
    let mut by_node: BTreeMap<String, Vec<&Throttled>> = BTreeMap::new();
    for hour in hours {
        by_node.entry(context.view.ledger.cards[hour.slow[0].id.card].card.node_name()).or_default().push(hour);
    }
    by_node.into_iter().filter_map(|(node, hours)| proposal(context, &node, &hours)).collect()
}

fn proposal(context: &LeverContext, node: &str, hours: &[&Throttled]) -> Option<Proposal> {
    let settings = &context.config.levers.efficiency;
    let by_slot: BTreeMap<_, f64> = hours.iter().map(|hour| (hour.slow[0].slot, hour.slow[0].hours)).collect();
    let length: f64 = by_slot.values().sum();
    if length < settings.min_hours {
        return None;
    }
    let workloads = Vec::from_iter(hours.iter().map(|hour| hour.workload).collect::<BTreeSet<_>>());
    let lost = |is_counted: &dyn Fn(&Throttled) -> bool, gpu_hours: fn(&Throttled) -> f64| -> f64 {
        hours
            .iter()
            .filter(|hour| is_counted(hour))
            .map(|hour| (1.0 - hour.clock / hour.usual_clock) * gpu_hours(hour))
            .sum()
    };
    // A service does not end sooner on a faster GPU.
    let is_a_job = |hour: &Throttled| context.workloads[hour.workload].is_a_job();
    let of_jobs = lost(&is_a_job, |hour| hour.gpu_hours);
    let of_slow_gpus = lost(&is_a_job, |hour| hour.slow.iter().map(|rank| rank.hours).sum());
    let used = context.used(&workloads).hours();
    let saved = Estimate::new(settings.clock_sensitivity * of_slow_gpus, settings.clock_sensitivity * of_jobs, of_jobs);
    let mut proposal = Proposal::freeing(context, &THROTTLED, &workloads, saved.map(|hours| hours / used));
    proposal.usage.scale(lost(&|_| true, |hour| hour.gpu_hours) / used);
    let (&last_slot, _) = by_slot.last_key_value()?;
    let is_ongoing = context.is_recent(last_slot + HOUR);
    proposal.usage.is_ongoing = is_ongoing;

    let names: BTreeSet<String> = hours.iter().flat_map(|hour| &hour.slow).map(|rank| rank.name(context)).collect();
    let mean = |clock: fn(&Throttled) -> f64| {
        grouped(hours.iter().map(|hour| clock(hour)).sum::<f64>() / hours.len() as f64, 0)
    };
    let temperature = hours.iter().filter_map(|hour| hour.slow[0].peak_celsius).max();
    let reason = match hours.iter().map(|hour| hour.reason).min()? {
        Reason::Heat => {
            format!("Heat slowed it{}.", temperature.map(|most| format!(", at up to {most} °C")).unwrap_or_default())
        }
        Reason::Hardware => "It reported a hardware slowdown, which often comes from the power supply.".to_owned(),
        Reason::Unreported => "It gave no reason, but the other GPUs of the same job kept their clock.".to_owned(),
    };
    let slowed: BTreeSet<String> = context.select(&workloads).map(|workload| workload.display_name()).collect();
    let record = &context.view.ledger.cards[hours[0].slow[0].id.card];
    Some(Proposal {
        subject: node.into(),
        title: Some(format!("Drain {node}, where {} is throttled", some_of(&names))),
        one_off_part: Some(if is_ongoing || workloads.len() > 1 { 0.0 } else { 1.0 }),
        evidence: vec![
            format!(
                "For {} hours, {} ran at {} MHz, where {} MHz is usual. {reason}",
                quantity(length),
                some_of(&names),
                mean(|hour| hour.clock),
                mean(|hour| hour.usual_clock)
            ),
            format!("It slowed {}, by up to {}.", some_of(&slowed), proposal.usage.describe(context)),
        ],
        formula: format!(
            "The jobs' GPU-hours in that time × the share of the clock that was lost × {} × the rate {}. Low: only the \
             throttled GPUs' own hours. High: speed follows the clock fully. Services are not counted.",
            settings.clock_sensitivity,
            context.scaling()
        ),
        assumptions: vec![format!(
            "All GPUs of a job wait for its slowest. Rule of thumb: {} of the time depends on the clock.",
            percent(settings.clock_sensitivity)
        )],
        risk: "The node takes no new work until it is returned to service. Its running jobs stay slow until they are \
            restarted elsewhere."
            .to_owned(),
        fix: "Drain the node, and have its fans, heat sinks and power supplies checked.".to_owned(),
        command: drain_command(
            context.workloads[workloads[0]].allocation.owner.kind,
            &record.card.node,
            "gpu-throttled",
        ),
        ..proposal
    })
}
