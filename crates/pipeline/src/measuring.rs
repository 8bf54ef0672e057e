//! What a fix was measured to save: the same workloads, before and after it.

use std::collections::BTreeMap;

use gputhrift_ledger::{Amount, State, View};
use gputhrift_levers::{lineage, traits};
use gputhrift_model::finding::{Finding, HOURS_PER_MONTH, Lever, SavingKind};
use gputhrift_model::settings::Settings;
use gputhrift_model::time::{self, DAY, HOUR, Interval, Millis};
use gputhrift_model::words::{count, duration};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Less says nothing of a month.
const SHORTEST: Millis = DAY;

/// The store keeps this by the names of its fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Done {
    pub at: Millis,
    /// Low, expected and high, for this fix alone, from the time before it.
    pub predicted: [Option<f64>; 3],
    pub indicative: bool,
    /// `None` where the ledger does not hold the saving, as for storage.
    yardstick: Option<Yardstick>,
    /// How many workloads the finding was about.
    workloads: usize,
    /// One of them ran in the last day before the fix.
    was_running: bool,
    /// Those that can be compared, by lineage.
    pub before: BTreeMap<String, Spending>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Yardstick {
    /// Dormant and stuck hours, at the earlier price.
    Waste,
    /// All hours, at the earlier price.
    Hours,
    /// For a fix that changes what an hour costs.
    Cost,
}

/// For a month of 730 hours. For the idle lever, the cost and the GPU-hours are of dormant and stuck time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Spending {
    /// Null if some hours had no price.
    pub cost: Option<f64>,
    pub gpu_hours: f64,
    pub useful_gpu_hours: f64,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Comparison {
    /// Null where nothing can be compared.
    pub before: Option<Spending>,
    pub after: Option<Spending>,
    /// Money for a month of 730 hours. Any other change of these workloads is in it too.
    pub measured: Option<f64>,
    /// What the figure rests on, or why there is none.
    pub note: String,
}

const NOTHING: Spending = Spending { cost: Some(0.0), gpu_hours: 0.0, useful_gpu_hours: 0.0 };

impl Spending {
    fn plus(self, other: Self) -> Self {
        Self {
            cost: self.cost.zip(other.cost).map(|(a, b)| a + b),
            gpu_hours: self.gpu_hours + other.gpu_hours,
            useful_gpu_hours: self.useful_gpu_hours + other.useful_gpu_hours,
        }
    }
}

fn middle(time: Interval) -> Millis {
    time.start + time.length() / 2
}

impl Done {
    /// The view is of the time before the fix, and the finding is one of its own.
    pub fn new(finding: &Finding, view: &View, settings: &Settings, at: Millis) -> Self {
        let yardstick = match finding.lever {
            _ if finding.covers.is_empty() => None,
            Lever::Cooling | Lever::Tiering => None,
            Lever::Idle => Some(Yardstick::Waste),
            Lever::Rightsizing | Lever::Spot | Lever::OffPeak | Lever::PowerCap => Some(Yardstick::Cost),
            _ => Some(Yardstick::Hours),
        };
        let (window, alone) = (view.ledger.window.unwrap_or_default(), finding.monthly_saving_alone);
        let counts =
            |state| yardstick != Some(Yardstick::Waste) || matches!(state, State::Dormant | State::Stuck);
        let seen = spending(view, settings, &finding.covers.iter().collect::<Vec<_>>(), &counts, window)
            .unwrap_or_default();
        let (workloads, was_running) =
            (seen.len(), seen.values().any(|(_, held)| held.end + DAY > at.min(window.end)));
        // A job that runs once would end anyway, so only what recurs or lasts can show a change.
        let lasting = seen
            .into_iter()
            .filter(|(_, (_, held))| yardstick == Some(Yardstick::Waste) || held.start < middle(window));
        Self {
            at,
            predicted: [alone.low, alone.expected, alone.high],
            indicative: finding.indicative,
            yardstick,
            workloads,
            was_running,
            before: lasting
                .filter(|_| yardstick.is_some())
                .map(|(name, (spending, _))| (name, spending))
                .collect(),
        }
    }

    /// With the part of the view's window that follows the fix.
    pub fn compare(&self, view: &View, settings: &Settings) -> Comparison {
        let unmeasured = |note: &str| Comparison { note: note.to_owned(), ..Comparison::default() };
        let Some(yardstick) = self.yardstick else {
            return unmeasured("This saving is not in the GPUs' hours.");
        };
        if self.workloads == 0 {
            return unmeasured("Under a day of data came before the fix.");
        }
        let (window, is_waste) = (view.ledger.window.unwrap_or_default(), yardstick == Yardstick::Waste);
        let time = Interval::new(time::floor(self.at + HOUR - 1, HOUR).max(window.start), window.end);
        // Readings that are lost must not pass for waste that has ended.
        let counts = |state| !is_waste || matches!(state, State::Dormant | State::Stuck | State::Unmeasured);
        let Some(since) = spending(view, settings, &self.before.keys().collect::<Vec<_>>(), &counts, time)
        else {
            return unmeasured("It needs a day of data after the fix.");
        };
        if since.is_empty() && !self.was_running {
            return unmeasured("It had ended before the day of the fix.");
        }
        let goes_on = |name: &String| since.get(name).is_some_and(|(_, held)| held.end > middle(time));
        let compared = self.before.iter().filter(|(name, _)| is_waste || goes_on(name));
        let pairs: Vec<_> = compared
            .map(|(name, &before)| (before, since.get(name).map_or(NOTHING, |&(after, _)| after)))
            .collect();
        if pairs.is_empty() {
            return unmeasured("None of this work ran long enough both before and after the fix.");
        }
        let saved = |&(before, after): &(Spending, Spending)| match yardstick {
            Yardstick::Cost => Some(before.cost? - after.cost?),
            _ => Some(before.cost? * (1.0 - after.gpu_hours / before.gpu_hours))
                .filter(|money| money.is_finite()),
        };
        let remarks = [
            Some(format!("From the {} since.", duration(time.length()))),
            (pairs.len() < self.workloads).then(|| {
                format!(
                    "Only {} of {} ran long enough before and after.",
                    pairs.len(),
                    count(self.workloads, "workload")
                )
            }),
            (yardstick == Yardstick::Cost).then(|| "Any change of prices is in it too.".to_owned()),
            (is_waste && !self.before.keys().any(goes_on)).then(|| {
                "It is no longer seen; a natural end or a silent node would look the same.".to_owned()
            }),
        ];
        Comparison {
            before: Some(pairs.iter().fold(NOTHING, |all, pair| all.plus(pair.0))),
            after: Some(pairs.iter().fold(NOTHING, |all, pair| all.plus(pair.1))),
            measured: pairs.iter().map(saved).sum(),
            note: remarks.into_iter().flatten().collect::<Vec<_>>().join(" "),
        }
    }
}

/// By lineage, with when it was held. It is scaled by the time that was measured, so that an outage is no saving.
fn spending(
    view: &View,
    settings: &Settings,
    lineages: &[&String],
    counts: &dyn Fn(State) -> bool,
    time: Interval,
) -> Option<BTreeMap<String, (Spending, Interval)>> {
    let ledger = view.ledger;
    let length = Some(ledger.measured.within(time).map(Interval::length).sum())
        .filter(|&length| length >= SHORTEST)?;
    let monthly = |seen: f64| seen * HOURS_PER_MONTH / time::hours(length);
    let mut all: BTreeMap<String, (Spending, Interval)> = BTreeMap::new();
    for allocation in
        ledger.allocations.iter().filter(|one| lineages.iter().any(|name| name.starts_with(&one.tenant)))
    {
        let name = lineage(allocation, &traits(settings, allocation));
        let Some(held) = allocation.held.intersect(time).filter(|_| lineages.contains(&&name)) else {
            continue;
        };
        let (mut amount, mut useful) = (Amount::default(), 0.0);
        for &id in &allocation.holdings {
            let holding = ledger.holding(id);
            let spans = holding
                .spans
                .iter()
                .filter(|span| counts(span.state))
                .filter_map(|span| span.interval.intersect(time));
            for part in spans.flat_map(|part| ledger.measured.within(part)) {
                amount += [SavingKind::Cash, SavingKind::Capacity]
                    .map(|kind| view.worth(id, part, kind))
                    .into_iter()
                    .sum();
            }
            let rows = holding.hours.iter().filter(|row| time.contains(row.slot));
            useful += rows.map(|row| row.share.over(row.useful as i64).per_million().hours()).sum::<f64>();
        }
        let own = Spending {
            cost: (amount.unpriced.hours() == 0.0).then(|| monthly(amount.money.amount())),
            gpu_hours: monthly(amount.hours()),
            useful_gpu_hours: monthly(useful),
        };
        all.entry(name)
            .and_modify(|so_far| *so_far = (so_far.0.plus(own), so_far.1.hull(held)))
            .or_insert((own, held));
    }
    Some(all)
}
