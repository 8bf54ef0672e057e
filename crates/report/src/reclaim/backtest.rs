//! Several timings, side by side.

use std::collections::BTreeSet;

use gputhrift_ledger::{Amount, View};
use gputhrift_model::time::{MINUTE, Millis};
use gputhrift_model::warning::Warning;
use gputhrift_model::words::{count, duration, grouped, percent, quantity};
use gputhrift_reclaim::backtest::{Cancel, Replay, Timing};
use schemars::JsonSchema;
use serde::Serialize;

use crate::build::window;
use crate::csv_tables::{number, table};
use crate::document::{SCHEMA_VERSION, Window};
use crate::figures::{Figures, STAR_NOTE, minute, starred};
use crate::page::{Block, Page, Table};
use crate::report_page::period;
use crate::{Format, json, rfc3339, schema};

const HITS_LISTED: usize = 10;

/// What `gputhrift reclaim --backtest --format json` prints. Figures are for the window, and not scaled to a month.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct BacktestReport {
    pub schema_version: u32,
    pub window: Option<Window>,
    pub currency: String,
    pub indicative_price: bool,
    /// The time between two runs.
    pub every_minutes: f64,
    pub allocated_gpu_hours: f64,
    /// The site's own policies first.
    pub timings: Vec<Trial>,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Trial {
    /// The settings as they are. Its minutes are those of `[reclaim]`, which rules may change.
    pub is_own_policy: bool,
    pub warn_minutes: f64,
    pub cancel_minutes: f64,
    pub warnings: usize,
    pub withdrawn: usize,
    /// To those that are never cancelled.
    pub notices: usize,
    pub cancels: usize,
    /// The cancels that hit a workload which later worked again, and how many workloads those were.
    pub cancels_of_resumed: usize,
    pub workloads_that_resumed: usize,
    /// The cancels of workloads that were still idle where the data ends.
    pub cancels_still_open: usize,
    /// From each cancel to the workload's end, or its next work.
    pub freed: Freed,
    /// The part of that which no work followed.
    pub freed_for_good: Freed,
    pub hits: Vec<Hit>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Freed {
    pub gpu_hours: f64,
    pub cash: Option<f64>,
    pub capacity: Option<f64>,
    pub unpriced_gpu_hours: f64,
}

/// One cancel.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Hit {
    pub subject: String,
    pub tenant: String,
    pub at: String,
    pub gpu_hours: f64,
    /// From the cancel to its next work; null if none followed.
    pub resumed_after_minutes: Option<f64>,
}

fn minutes(length: Millis) -> f64 {
    length as f64 / MINUTE as f64
}

fn length(minutes: f64) -> String {
    duration((minutes * MINUTE as f64) as Millis)
}

impl Freed {
    fn by<'a>(cancels: impl Iterator<Item = &'a Cancel> + Clone) -> Self {
        let (cash, capacity): (Amount, Amount) =
            (cancels.clone().map(|one| one.cash).sum(), cancels.map(|one| one.capacity).sum());
        Self {
            gpu_hours: cash.hours() + capacity.hours(),
            cash: cash.cost(),
            capacity: capacity.cost(),
            unpriced_gpu_hours: capacity.unpriced.hours(),
        }
    }
}

impl Trial {
    fn new(is_own_policy: bool, timing: Timing, mut replay: Replay, view: &View) -> Self {
        replay.cancels.sort_by(|a, b| (a.at, &a.subject).cmp(&(b.at, &b.subject)));
        let resumed = || replay.cancels.iter().filter(|one| one.resumed.is_some());
        let hit = |one: &Cancel| Hit {
            subject: one.subject.clone(),
            tenant: one.tenant.clone(),
            at: rfc3339(one.at, view.zone),
            gpu_hours: one.cash.hours() + one.capacity.hours(),
            resumed_after_minutes: one.resumed.map(|at| minutes(at - one.at)),
        };
        Self {
            is_own_policy,
            warn_minutes: minutes(timing.warn),
            cancel_minutes: minutes(timing.cancel),
            warnings: replay.warnings,
            withdrawn: replay.withdrawn,
            notices: replay.notices,
            cancels: replay.cancels.len(),
            cancels_of_resumed: resumed().count(),
            workloads_that_resumed: resumed().map(|one| &one.subject).collect::<BTreeSet<_>>().len(),
            cancels_still_open: replay.cancels.iter().filter(|one| one.is_open).count(),
            freed: Freed::by(replay.cancels.iter()),
            freed_for_good: Freed::by(replay.cancels.iter().filter(|one| one.resumed.is_none())),
            hits: replay.cancels.iter().map(hit).collect(),
        }
    }

    fn name(&self) -> String {
        format!(
            "{} / {}{}",
            length(self.warn_minutes),
            length(self.cancel_minutes),
            if self.is_own_policy { " (yours)" } else { "" }
        )
    }
}

impl BacktestReport {
    /// The first replay is of the site's own policies.
    pub fn new(view: &View, every: Millis, replays: Vec<(Timing, Replay)>, warnings: Vec<Warning>) -> Self {
        let allocated = view.total().allocated();
        Self {
            schema_version: SCHEMA_VERSION,
            window: view.ledger.window.map(|times| window(times, &view.ledger.measured, view.zone)),
            currency: view.prices.currency.clone(),
            indicative_price: allocated.indicative.hours() > 0.0,
            every_minutes: minutes(every),
            allocated_gpu_hours: allocated.hours(),
            timings: (0..)
                .zip(replays)
                .map(|(position, (timing, replay))| Trial::new(position == 0, timing, replay, view))
                .collect(),
            warnings,
        }
    }

    /// CSV has a row for each timing.
    pub fn render(&self, format: Format) -> String {
        let row = |one: &Trial| {
            let counts = [one.warnings, one.withdrawn, one.notices, one.cancels, one.cancels_of_resumed]
                .map(|count| count.to_string());
            let figures = [
                Some(one.freed.gpu_hours),
                Some(one.freed_for_good.gpu_hours),
                one.freed.cash,
                one.freed.capacity,
            ]
            .map(|figure| number(figure, 2));
            [
                &[
                    one.is_own_policy.to_string(),
                    one.warn_minutes.to_string(),
                    one.cancel_minutes.to_string(),
                ][..],
                &counts,
                &figures,
            ]
            .concat()
        };
        let titles = [
            "own_policy",
            "warn_minutes",
            "cancel_minutes",
            "warnings",
            "withdrawn",
            "notices",
            "cancels",
            "cancels_of_resumed",
            "freed_gpu_hours",
            "freed_for_good_gpu_hours",
            "cash",
            "capacity",
        ];
        match format {
            Format::Json => json(self),
            Format::Csv(_) => table(titles, self.timings.iter().map(row)),
            _ => self.page().render(format),
        }
    }

    pub fn schema() -> String {
        schema::<Self>()
    }

    fn page(&self) -> Page {
        let (mut page, own) = (Page::default(), &self.timings[0]);
        page.add(Block::Title("Reclaim backtest".to_owned()));
        self.window.iter().for_each(|window| {
            page.aside(format!("{} · a run every {}", period(window), length(self.every_minutes)))
        });
        page.add(Block::Lead(match own.cancels {
            0 => format!("Your policy would have cancelled nothing, and sent {}.", count(own.warnings + own.notices, "notice")),
            cancels => format!(
                "Your policy would have made {} and freed {} of {} GPU-hours held. {} of the cancels ({}) would have hit a workload that later worked again.",
                count(cancels, "cancel"),
                quantity(own.freed.gpu_hours),
                quantity(self.allocated_gpu_hours),
                grouped(own.cancels_of_resumed as f64, 0),
                percent(own.cancels_of_resumed as f64 / cancels as f64)
            ),
        }));
        page.heading("By timing");
        page.add(Block::Table(self.side_by_side()));
        page.aside(format!(
            "A timing is the stillness before the warning, and before the cancel. `Resumed` counts the cancels of workloads that worked \
             again; each is taken to be started anew then. `For good` is what no work followed, though {} of your policy's cancels were \
             still idle where the data ends. Every warning is taken to arrive, nobody answers, and the cap and the breaker are left out.",
            own.cancels_still_open
        ));
        if own.notices > 0 {
            page.aside(format!(
                "Your policy also sends {} to stuck, serving or notify-only workloads.",
                count(own.notices, "notice")
            ));
        }
        let mut resumed: Vec<(&Hit, f64)> =
            own.hits.iter().filter_map(|hit| Some((hit, hit.resumed_after_minutes?))).collect();
        resumed.sort_by(|a, b| a.1.total_cmp(&b.1));
        if !resumed.is_empty() {
            let mut table = Table::new(&["Subject", "Tenant", "Cancelled at", "Worked again after"], 3..4);
            let row = |&(hit, after): &(&Hit, f64)| {
                vec![hit.subject.clone(), hit.tenant.clone(), minute(&hit.at), length(after)]
            };
            table.rows.extend(resumed.iter().take(HITS_LISTED).map(row));
            page.heading("Your policy's closest calls");
            page.add(Block::Table(table));
        }
        if self.indicative_price {
            page.aside(STAR_NOTE);
        }
        page
    }

    fn side_by_side(&self) -> Table {
        let figures = Figures::whole(&self.currency);
        let mut table = Table::new(
            &["Timing", "Warnings", "Cancels", "Resumed", "GPU-hours", "For good", "Cash", "Capacity"],
            1..8,
        );
        for one in &self.timings {
            let counts =
                [one.warnings, one.cancels, one.cancels_of_resumed].map(|count| grouped(count as f64, 0));
            let hours = [one.freed.gpu_hours, one.freed_for_good.gpu_hours].map(quantity);
            let money = [one.freed.cash, one.freed.capacity].map(|amount| {
                if amount == Some(0.0) {
                    String::new()
                } else {
                    starred(figures.saving(amount), self.indicative_price)
                }
            });
            table.rows.push([&[one.name()][..], &counts, &hours, &money].concat());
        }
        table
    }
}
