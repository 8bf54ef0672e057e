//! One workload's timeline, with the rule behind each verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gputhrift_billing::View;
use gputhrift_ledger::{Allocation, Holding, HoldingId, Span, State};
use gputhrift_levers::Finding;
use gputhrift_levers::run_advice::{RunAdvice, RunEvidence};
use gputhrift_model::settings::Thresholds;
use gputhrift_model::signal::FULL;
use gputhrift_model::time::{self, Interval, SECOND};
use gputhrift_model::warning::Warning;
use gputhrift_model::words::{duration, percent};
use schemars::JsonSchema;
use serde::Serialize;

use crate::build::Context;
use crate::device_readings::{self, DeviceReadings};
use crate::document::SCHEMA_VERSION;
use crate::outcomes::{self, OutcomeTotals};
use crate::run_details::RunDetails;
use crate::totals::{Totals, Window};
use crate::totals::{rfc3339, totals, window};

/// What `gputhrift explain --format json` prints.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Explanation {
    pub schema_version: u32,
    pub simulated: bool,
    pub subject: String,
    pub tenants: Vec<String>,
    pub users: Vec<String>,
    pub currency: String,
    /// From the workload's first moment in the report's window to its last.
    pub window: Window,
    /// How often it was started. A name that returns is a new run.
    pub runs: usize,
    #[serde(flatten)]
    pub totals: Totals,
    /// How its runs ended.
    pub outcomes: Vec<OutcomeTotals>,
    /// Each of its runs, newest first.
    pub run_details: Vec<RunDetails>,
    /// What to change, judged from its newest run.
    pub advice: RunAdvice,
    /// If the name that was asked for stands for several workloads, all of their runs, newest first. The rest of this
    /// document is about one of those workloads.
    pub namesakes: Vec<RunDetails>,
    /// The length of one step of the devices' `readings`.
    pub step_seconds: i64,
    pub devices: Vec<Device>,
    /// The rule for each state in the timelines, with the thresholds in force.
    pub rules: BTreeMap<&'static str, String>,
    #[serde(serialize_with = "crate::json::shared_list")]
    pub findings: Vec<Arc<Finding>>,
    pub warnings: Vec<Warning>,
    #[serde(skip)]
    pub extent: Interval,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Device {
    pub name: String,
    pub model: String,
    /// The largest share of the GPU that the workload held, from 0 to 1.
    pub share: f64,
    pub timeline: Vec<Stretch>,
    #[serde(flatten)]
    pub measured: DeviceReadings,
}

/// A continuous period in one state, with the mean of each signal. A mean is null when the signal was not reported.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Stretch {
    pub from: String,
    pub to: String,
    pub hours: f64,
    /// `working`, `sparse` (idle, not dormant), `dormant`, `stuck` or `unmeasured`.
    pub state: &'static str,
    pub activity: Option<f64>,
    pub tensor: Option<f64>,
    pub memory_traffic: Option<f64>,
    pub power_w: Option<f64>,
    pub memory_used_mib: Option<f64>,
    #[serde(skip)]
    pub span: Span,
}

pub fn state_name(state: State) -> &'static str {
    match state {
        State::Working => "working",
        State::Sparse => "sparse",
        State::Dormant => "dormant",
        State::Stuck => "stuck",
        State::Unmeasured => "unmeasured",
    }
}

impl Explanation {
    /// Explains the subject that the view is narrowed to. `None` when it held nothing.
    pub fn new(view: &View, thresholds: &Thresholds, context: Context) -> Option<Self> {
        let ledger = view.ledger;
        let allocation = |holding: &Holding| &ledger.allocations[holding.allocation];
        let mut holdings: Vec<_> = view.holdings().collect();
        holdings.sort_by_key(|(_, holding)| holding.held.start);
        let extent =
            holdings.iter().map(|(_, holding)| holding.held).reduce(Interval::hull)?.intersect(ledger.window?)?;

        let mut by_device: BTreeMap<_, Vec<HoldingId>> = BTreeMap::new();
        for &(id, holding) in &holdings {
            by_device.entry((id.card, &holding.instance)).or_default().push(id);
        }
        let devices: Vec<Device> = by_device.into_values().map(|own| device(view, &own, extent)).collect();
        let newest = holdings.iter().map(|(_, holding)| allocation(holding)).max_by_key(|run| run.held.start)?;
        let states: BTreeSet<State> =
            devices.iter().flat_map(|device| &device.timeline).map(|stretch| stretch.span.state).collect();
        let names = |name: fn(&Allocation) -> &str| {
            let all: BTreeSet<&str> = holdings.iter().map(|(_, holding)| name(allocation(holding))).collect();
            all.into_iter().filter(|name| !name.is_empty()).map(str::to_owned).collect()
        };
        Some(Self {
            schema_version: SCHEMA_VERSION,
            simulated: context.simulated,
            subject: view.filter.subject.clone()?,
            tenants: names(|allocation| &allocation.tenant),
            users: names(|allocation| &allocation.owner.user),
            currency: view.prices.currency.clone(),
            window: window(extent, &view.ledger.measured, view.zone),
            runs: holdings.iter().map(|(_, holding)| holding.allocation).collect::<BTreeSet<_>>().len(),
            totals: totals(&view.total()),
            outcomes: outcomes::of(view),
            run_details: RunDetails::of(view, holdings.iter().map(|&(id, _)| id)),
            advice: RunEvidence { ledger, run: newest }.advice(thresholds),
            namesakes: Vec::new(),
            step_seconds: device_readings::step(extent) / SECOND,
            devices,
            rules: states.into_iter().map(|state| (state_name(state), rule(state, thresholds))).collect(),
            findings: context.assessment.findings,
            warnings: context.warnings,
            extent,
        })
    }

    /// Such as `llama-sft (job 880785)`.
    pub fn title(&self) -> String {
        match self.run_details.first().and_then(|run| run.name.as_ref()) {
            Some(name) => format!("{name} (job {})", self.subject),
            None => self.subject.clone(),
        }
    }

    /// Whether its oldest run began before the time that the figures cover.
    pub fn began_earlier(&self) -> bool {
        self.run_details.last().is_some_and(|run| run.time.start + time::MINUTE < self.extent.start)
    }
}

/// `holdings` are all of one device, in time order.
fn device(view: &View, holdings: &[HoldingId], extent: Interval) -> Device {
    let ledger = view.ledger;
    let all = || holdings.iter().map(|&id| ledger.holding(id));
    Device {
        name: ledger.device_name(holdings[0]),
        model: ledger.cards[holdings[0].card].model_name().to_owned(),
        share: all().flat_map(|holding| &holding.shares).map(|(_, share)| share.cards()).fold(0.0, f64::max),
        timeline: all()
            .flat_map(|holding| holding.spans.states())
            .filter_map(|span| stretch(view, &span, extent))
            .collect(),
        measured: DeviceReadings::new(view, holdings, extent),
    }
}

impl Device {
    /// Such as `12.0 of 79.6 GiB`.
    pub fn memory_in_words(&self) -> Option<String> {
        let peak = self.measured.memory_peak_mib? / 1_024.0;
        Some(match self.measured.memory_total_mib {
            Some(total) => format!("{peak:.1} of {:.1} GiB", total / 1_024.0),
            None => format!("{peak:.1} GiB"),
        })
    }
}

fn stretch(view: &View, span: &Span, extent: Interval) -> Option<Stretch> {
    let interval = span.interval.intersect(extent)?;
    let mean = |mean: Option<f32>| mean.map(|mean| (f64::from(mean) * 1e4).round() / 1e4);
    Some(Stretch {
        from: rfc3339(interval.start, view.zone),
        to: rfc3339(interval.end, view.zone),
        hours: time::hours(interval.length()),
        state: state_name(span.state),
        activity: mean(span.means().activity),
        tensor: mean(span.means().tensor),
        memory_traffic: mean(span.means().memory_traffic),
        power_w: mean(span.means().power_w),
        memory_used_mib: mean(span.means().memory_used_mib),
        span: Span { interval, ..span.clone() },
    })
}

fn rule(state: State, limits: &Thresholds) -> String {
    let ratio = |ppm: i32| percent(f64::from(ppm) / f64::from(FULL));
    let (window, activity, tensor) =
        (duration(limits.idle_window), ratio(limits.idle_activity), ratio(limits.idle_tensor));
    let working_power = format!(
        "working power ({} of the GPU's rated limit, or {} of its power cap if that is less)",
        ratio(limits.working_power),
        ratio(limits.working_power_of_cap)
    );
    match state {
        State::Working => format!(
            "Neither idle nor stuck. A pause is working time until a window of {window} around it \
             averages under {activity}."
        ),
        State::Sparse => format!(
            "Idle: over {window}, activity averaged under {activity} and tensor activity under {tensor}. It did \
             some work, so it is not dormant, and stopping it could interrupt real work."
        ),
        State::Dormant => format!(
            "Idle, and for {} or more every sample was under {} and below {working_power}.",
            duration(limits.dormant_after),
            ratio(limits.still_activity)
        ),
        State::Stuck => format!(
            "For {} or more, activity was at least {} with memory traffic under {}, tensor activity under {}, \
             no video work, and below {working_power}. Where reported, SM activity was under {} and the FP16, FP32 \
             and FP64 pipes under {}. It counts as 0% useful.",
            duration(limits.stuck_after),
            ratio(limits.stuck_activity),
            ratio(limits.stuck_memory_traffic),
            ratio(limits.stuck_tensor),
            ratio(limits.stuck_sm),
            ratio(limits.stuck_pipes)
        ),
        State::Unmeasured => {
            "No sample of utilization or engine activity covers this time. It is billed, and is never \
             counted as idle."
                .to_owned()
        }
    }
}
