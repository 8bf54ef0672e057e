//! Lays out the report: money first, then where the hours went, who, what to do, and what could not be seen.

use std::sync::Arc;

use gputhrift_ledger::UNALLOCATED;
use gputhrift_levers::{Finding, Status};
use gputhrift_model::telemetry::UNATTRIBUTED;
use gputhrift_model::words::{count, grouped, percent, quantity, some_of};

use crate::causes;
use crate::document::{Fleet, Report};
use crate::figures::{Figures, STAR_NOTE, UNKNOWN, starred};
use crate::figures::{length, minute, month_name, period, whole_month};
use crate::headline;
use crate::history_sections::WHOLE_ENOUGH;
use crate::page::{Block, Page, Table, capitalized};
use crate::reconciliation;
use crate::rounding::{Rounded, apportion, hour_parts, round_rows, state_units};
use crate::savings_sections;
use crate::scheduler_sections;
use crate::totals::Totals;

const STATES: [(&str, &str); 6] = [
    ("Working", "allocated and active"),
    ("Idle, sparse", "allocated, light work"),
    ("Idle, dormant", "allocated, no work"),
    ("Stuck", "looks busy, but is hung"),
    ("Unmeasured", "allocated, no telemetry"),
    ("Unallocated", "not allocated"),
];

const FINDINGS_IN_FULL: usize = 3;

pub fn lay_out(report: &Report, top: usize) -> Page {
    let figures = Figures::new(&report.currency, &report.fleet.totals);
    let mut page = titled("GPU cost report", report);
    unfinished_month(&mut page, report);
    if report.fleet.totals.gpu_hours.capacity > 0.0 {
        useful_hour(&mut page, report, &figures);
        headline::lay_out(&mut page, report, &figures);
        savings_sections::waterfall(&mut page, report, &figures);
        page.heading("Where the hours went");
        page.add(Block::Table(states(&report.fleet.totals, &figures)));
        causes::lay_out(&mut page, report, &figures, top);
        crate::commitments::lay_out(&mut page, report, &figures);
        breakdown(&mut page, report, &figures, top);
        if let Some(history) = &report.history {
            history.lay_out(&mut page, report, &figures, top);
        }
        crate::budgets::lay_out(&mut page, report);
        crate::demand::lay_out(&mut page, report, top);
        crate::outcomes::lay_out(&mut page, report, &figures, top);
        crate::tokens::lay_out(&mut page, report, &figures, top);
        scheduler_sections::charges(&mut page, report, &figures);
        what_to_do(&mut page, report, &figures, top);
        scheduler_sections::unplaced_activity(&mut page, report, top);
    } else if report.fleet.gpus > 0 {
        page.add(Block::Lead("The data is too short to judge usage.".to_owned()));
        page.paragraph("It shows which GPUs exist, but not their hours or their cost.");
        page.heading("Inventory");
        page.add(Block::Table(inventory(report)));
    }
    reconciliation::lay_out(&mut page, report, &figures);
    warnings(&mut page, report, true);
    prices_and_sources(&mut page, report, &figures);
    page
}

pub fn titled(title: &str, report: &Report) -> Page {
    let mut page = Page::default();
    page.add(Block::Title(format!("{title}{}", if report.simulated { " (simulated fleet)" } else { "" })));
    page.aside(scope(report));
    page
}

fn unfinished_month(page: &mut Page, report: &Report) {
    if let Some((month, window)) = report.unfinished_month.as_ref().zip(report.window.as_ref()) {
        page.add(Block::Notice(format!(
            "{} is not over. The figures run to {} {}, and will change.",
            month_name(month),
            minute(&window.to),
            window.timezone
        )));
    }
}

/// Says that a document is not the whole bill, or not of a whole month. `filters` are those that its title lacks.
pub fn notices(page: &mut Page, report: &Report, filters: &[String]) {
    unfinished_month(page, report);
    if let Some(covered) = report.partly_covered() {
        page.add(Block::Notice(format!(
            "The data covers only {covered} of this period of {}. Hours and costs are for that time only.",
            period_length(report)
        )));
    }
    let applied = filters.iter().filter(|filter| !report.chargeback.unapplied_filters.contains(filter));
    let filters: Vec<String> = applied.map(|filter| filter.replacen('=', " ", 1)).collect();
    if !filters.is_empty() {
        page.add(Block::Notice(format!("This is not the whole bill. It is filtered to {}.", filters.join(", "))));
    }
    for note in &report.chargeback.notes {
        page.add(Block::Notice(note.clone()));
    }
}

impl Report {
    /// The length of time that the data covers, if that is less than the window.
    pub(crate) fn partly_covered(&self) -> Option<String> {
        let covered = self.savings.scaled_from_hours;
        (covered < WHOLE_ENOUGH * self.window.as_ref()?.hours).then(|| length(covered))
    }

    /// Such as `April 2026`, if the window is one calendar month, or all that there is of one so far.
    pub(crate) fn month(&self) -> Option<String> {
        let window = self.window.as_ref()?;
        let so_far = self.unfinished_month.as_ref().filter(|&month| window.from.starts_with(month));
        so_far.map(|month| format!("{} so far", month_name(month))).or_else(|| whole_month(window))
    }
}

/// How long the report's window is, to tell its cost from a monthly figure.
pub fn period_length(report: &Report) -> String {
    length(report.window.as_ref().map_or(0.0, |window| window.hours))
}

/// In a fleet whose nodes come and go, more GPUs are seen than it ever had at once.
pub fn fleet_size(fleet: &Fleet) -> String {
    let nodes = if fleet.nodes > 0 { format!(" on {}", count(fleet.nodes, "node")) } else { String::new() };
    if fleet.peak_gpus < fleet.gpus {
        format!(
            "at most {} at once ({} seen in all{nodes})",
            count(fleet.peak_gpus, "GPU"),
            grouped(fleet.gpus as f64, 0)
        )
    } else {
        count(fleet.gpus, "GPU") + &nodes
    }
}

fn scope(report: &Report) -> String {
    let filters = (!report.filters.is_empty()).then(|| format!("only {}", report.filters.join(", ")));
    let parts = [report.window.as_ref().map(period), Some(fleet_size(&report.fleet)), filters];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

fn useful_hour(page: &mut Page, report: &Report, figures: &Figures) {
    let totals = &report.fleet.totals;
    let hours = &totals.gpu_hours;
    let star = |figure| starred(figure, totals.indicative_gpu_hours > 0.0);
    let priced = hours.capacity - totals.unpriced_gpu_hours;
    page.add(Block::Lead(match (totals.cost, totals.cost_per_useful_gpu_hour, hours.useful) {
        (Some(cost), Some(useful), _) => format!(
            "A useful GPU-hour costs {}. The average price of a GPU-hour is {}.",
            star(figures.rate(useful)),
            star(figures.rate(cost / priced))
        ),
        (None, ..) => "What a useful GPU-hour costs is unknown: these GPUs have no price.".to_owned(),
        (_, _, None) => "What a useful GPU-hour costs is unknown: no activity was measured.".to_owned(),
        _ => "No priced GPU-hour was useful.".to_owned(),
    }));
    let period = period_length(report);
    let mut sentences = vec![match totals.cost {
        Some(_) if totals.unpriced_gpu_hours > 0.0 => format!(
            "Of {} GPU-hours, the {} with a price cost {} in this period ({period}).",
            figures.hours(hours.capacity),
            figures.hours(priced),
            star(figures.cost(totals.cost))
        ),
        Some(_) => {
            format!(
                "{} GPU-hours cost {} in this period ({period}).",
                figures.hours(hours.capacity),
                star(figures.cost(totals.cost))
            )
        }
        None => format!("There were {} GPU-hours.", figures.hours(hours.capacity)),
    }];
    if let Some(coverage) = report.fleet.coverage.filter(|&coverage| coverage < 0.98) {
        let occupancy = report.fleet.occupancy.map(percent).unwrap_or_default();
        sentences.push(format!("{occupancy} were allocated, and telemetry covers {} of those.", percent(coverage)));
    }
    if let Some(useful) = hours.useful {
        let measured = hours.measured_capacity();
        let of_what = if hours.unmeasured > 0.0 { " of those measured" } else { "" };
        sentences.push(format!("{} were useful ({}{of_what}).", figures.hours(useful), percent(useful / measured)));
    }
    if let Some(effective) = hours.effective {
        sentences.push(format!(
            "By SM activity, which shows how much of each GPU worked, {} were effective ({} of the {} that report it).",
            figures.hours(effective),
            percent(effective / hours.with_sm_activity),
            figures.hours(hours.with_sm_activity)
        ));
    }
    sentences.extend(report.fleet.energy_kwh.map(|kwh| format!("The GPUs used {} kWh.", quantity(kwh))));
    sentences.extend(scheduler_sections::unavailable(report));
    page.paragraph(sentences.join(" "));
}

pub fn states(totals: &Totals, figures: &Figures) -> Table {
    let (whole, _) = round_rows(totals, &[], figures.hour_scale(), figures.money_scale());
    let shares = hour_parts(totals).map(|hours| hours / totals.gpu_hours.capacity);
    let percents = apportion(&shares.map(|share| share * 100.0), 100);
    let units = state_units(totals, figures.hour_scale(), figures.money_scale());
    let cost = |units| starred(figures.cost_units(units), totals.indicative_gpu_hours > 0.0);

    let mut table = Table::new(&["State", "Meaning", "GPU-hours", "Cost", "Share"], 2..5);
    for (part, (name, meaning)) in STATES.into_iter().enumerate().filter(|&(part, _)| shares[part] > 1e-12) {
        table.rows.push(vec![
            name.to_owned(),
            meaning.to_owned(),
            figures.hour_units(units[part].0),
            cost(units[part].1),
            if percents[part] == 0 { "<1%".to_owned() } else { format!("{}%", percents[part]) },
        ]);
        table.bars.push(0.0..shares[part]);
    }
    let total =
        ["Total".to_owned(), String::new(), figures.hour_units(whole.capacity), cost(whole.cost), "100%".to_owned()];
    table.total = Some(total.into());
    table
}

pub fn breakdown(page: &mut Page, report: &Report, figures: &Figures, top: usize) {
    let (by, rows, total) = (&report.breakdown.by, &report.breakdown.rows, &report.fleet.totals);
    let totals: Vec<&Totals> = rows.iter().map(|row| &row.totals).collect();
    let (whole, rounded) = round_rows(total, &totals, figures.hour_scale(), figures.money_scale());
    let line = |names: Vec<String>, row: &Rounded, per_useful: String, is_indicative: bool| -> Vec<String> {
        let is_held = row.hours[..5].iter().any(|&units| units > 0);
        let judged = |units: i64| match row.useful {
            _ if !is_held => String::new(),
            Some(_) => figures.hour_units(units),
            None => UNKNOWN.to_owned(),
        };
        let cells = [
            figures.hour_units(row.capacity),
            judged(row.useful.unwrap_or(0)),
            judged(row.hours[2]),
            judged(row.hours[3]),
            starred(figures.cost_units(row.cost), is_indicative),
            starred(per_useful, is_indicative),
        ];
        names.into_iter().chain(cells).collect()
    };
    let label = |text: String| [text].into_iter().chain(std::iter::repeat(String::new())).take(by.len()).collect();
    let names: Vec<String> = by.iter().map(|name| capitalized(name)).collect();
    let titles: Vec<&str> = names
        .iter()
        .map(String::as_str)
        .chain(["GPU-hours", "Useful", "Dormant", "Stuck", "Cost", "Per useful hour"])
        .collect();
    let mut table = Table::new(&titles, by.len()..titles.len());

    // A series of days is no ranking, and one row is no shorter than the line that would replace it.
    let most =
        if by.contains(&"day") || rows.len() <= top.saturating_mul(2).saturating_add(1) { rows.len() } else { top * 2 };
    let (mut rest, mut rest_count, mut rest_at) = (Rounded::default(), 0, 0);
    let mut sm_activity = Vec::new();
    for (position, (row, units)) in rows.iter().zip(&rounded).enumerate() {
        let is_last_and_free = position + 1 == rows.len() && row.key.values().any(|name| name == UNALLOCATED);
        if position < most || is_last_and_free {
            let names = by.iter().map(|name| row.key[name].clone()).collect();
            sm_activity.push(mean_sm_activity(&row.totals));
            table.rows.push(line(
                names,
                units,
                figures.per_useful_hour(&row.totals),
                row.totals.indicative_gpu_hours > 0.0,
            ));
        } else {
            (rest, rest_count, rest_at) = (rest.plus(units), rest_count + 1, table.rows.len());
        }
    }
    let is_indicative = total.indicative_gpu_hours > 0.0;
    if rest_count > 0 {
        table.rows.insert(
            rest_at,
            line(label(format!("({})", count(rest_count, "other"))), &rest, String::new(), is_indicative),
        );
    }
    table.total = Some(line(label("Total".to_owned()), &whole, figures.per_useful_hour(total), is_indicative));
    if total.gpu_hours.effective.is_some() {
        // A GPU that is fully active on a few SMs has a low cost per useful hour, and must not look like the best.
        if rest_count > 0 {
            sm_activity.insert(rest_at, String::new());
        }
        table.titles.push("SM activity".to_owned());
        table.figures.end += 1;
        let cells = sm_activity.into_iter().chain([mean_sm_activity(total)]);
        table.rows.iter_mut().chain(&mut table.total).zip(cells).for_each(|(row, cell)| row.push(cell));
    }
    page.heading(format!("By {}", by.join(" and ")));
    page.add(Block::Table(table));
}

fn mean_sm_activity(totals: &Totals) -> String {
    totals.gpu_hours.mean_sm_activity().map(percent).unwrap_or_default()
}

fn what_to_do(page: &mut Page, report: &Report, figures: &Figures, top: usize) {
    page.heading("What to do");
    let (suspects, findings): (Vec<&Finding>, Vec<&Finding>) =
        report.findings.iter().map(Arc::as_ref).partition(|finding| finding.is_a_suspicion());
    if findings.is_empty() {
        let was_judged = report.levers.iter().any(|lever| lever.status != Status::NeedsData);
        page.paragraph(if was_judged {
            "No lever found anything to save."
        } else {
            "There is too little data to find savings."
        });
    } else {
        let shown = if findings.len() > top {
            format!("The top {top} of {}", count(findings.len(), "finding"))
        } else {
            count(findings.len(), "finding")
        };
        page.paragraph(format!("{shown}. Hours and savings are for a month of 730 hours."));
        let mut table = Table::new(&["Subject", "Problem", "Kind", "Hours freed", "Expected", "Low", "High"], 3..7);
        for finding in findings.iter().take(top) {
            let is_in_no_total =
                finding.monthly_saving.high == Some(0.0) && finding.monthly_saving_alone.high > Some(0.0);
            let money = if is_in_no_total { finding.monthly_saving_alone } else { finding.monthly_saving };
            let star = |figure| starred(figure, finding.indicative);
            let pattern = format!(
                "{}{}",
                finding.label,
                if finding.one_off {
                    ", one-off"
                } else if finding.ongoing {
                    ", ongoing"
                } else {
                    ""
                }
            );
            let kind = if money.high.is_some() { finding.kind.name() } else { "unpriced" };
            let kind = if is_in_no_total { "not in totals" } else { kind };
            let hours = grouped(finding.monthly_gpu_hours.expected.unwrap_or(0.0), 0);
            let [expected, low, high] =
                [money.expected, money.low, money.high].map(|amount| star(figures.saving(amount)));
            let saving = if finding.monthly_gpu_hours.high == Some(0.0) && money.high == Some(0.0) {
                ["no saving claimed", "", "", "", ""].map(str::to_owned)
            } else {
                [kind.to_owned(), hours, expected, low, high]
            };
            table.rows.push([finding.subject.clone(), pattern].into_iter().chain(saving).collect());
        }
        page.add(Block::Table(table));
        for finding in findings.iter().take(FINDINGS_IN_FULL.min(top)) {
            page.add(entry(finding, false));
        }
        let command = if report.simulated {
            "`gputhrift demo --explain WORKLOAD`"
        } else {
            "`gputhrift explain WORKLOAD`, with the same inputs,"
        };
        page.aside(format!("{command} shows a workload's timeline and how its figures were calculated."));
    }
    if !suspects.is_empty() {
        page.paragraph(format!(
            "These workloads may be hung, but no saving is claimed for them: {}. They were fully active with no sign \
             of work, but FP32 or FP64 work can look the same. Memory traffic and SM activity tell the two apart.",
            some_of(suspects.iter().map(|finding| &finding.subject))
        ));
    }
}

pub fn title_of(finding: &Finding) -> String {
    let names: Vec<&str> = [finding.tenant.as_str()]
        .into_iter()
        .filter(|&tenant| tenant != UNATTRIBUTED && !tenant.is_empty())
        .chain(finding.user.as_deref())
        .collect();
    let who = if names.is_empty() { String::new() } else { format!(" ({})", names.join(", ")) };
    format!("{}{who}: {}", finding.subject, finding.label)
}

pub fn entry(finding: &Finding, with_formula: bool) -> Block {
    let text = finding.text();
    let mut lines = vec![("Evidence", text.evidence.join(" "))];
    if with_formula {
        lines.push(("Formula", text.formula));
        if !text.assumptions.is_empty() {
            lines.push(("Assumes", text.assumptions.join(" ")));
        }
    }
    lines.extend([("Risk", text.risk), ("Fix", text.fix)]);
    Block::Entry { title: title_of(finding), lines, command: text.command }
}

fn inventory(report: &Report) -> Table {
    let mut table = Table::new(&["Model", "GPUs", "With an owner", "MIG instances"], 1..3);
    for stock in &report.inventory {
        let instances: Vec<String> =
            stock.mig_instances.iter().map(|(profile, number)| format!("{number} × {profile}")).collect();
        table.rows.push(vec![
            stock.model.clone(),
            stock.gpus.to_string(),
            stock.gpus_with_owner.to_string(),
            instances.join(", "),
        ]);
    }
    table
}

pub fn warnings(page: &mut Page, report: &Report, with_needs: bool) {
    let mut needs: Vec<(&String, Vec<&str>)> = Vec::new();
    for lever in report.levers.iter().filter(|_| with_needs && report.fleet.totals.gpu_hours.capacity > 0.0) {
        for need in &lever.needs {
            match needs.iter_mut().find(|(known, _)| *known == need) {
                Some((_, levers)) => levers.push(lever.name.name()),
                None => needs.push((need, vec![lever.name.name()])),
            }
        }
    }
    let needs = needs.into_iter().map(|(need, levers)| {
        format!("{} {} {need}.", capitalized(&levers.join(", ")), if levers.len() == 1 { "needs" } else { "need" })
    });
    let items: Vec<String> = report.warnings.iter().map(|warning| warning.message.clone()).chain(needs).collect();
    if !items.is_empty() {
        page.heading("Warnings and missing data");
        page.add(Block::Bullets(items));
    }
}

pub fn prices(page: &mut Page, report: &Report, figures: &Figures) {
    if !report.prices.is_empty() {
        page.heading("Prices");
        let mut table = Table::new(&["Model", "Per GPU-hour", "Basis"], 1..2);
        for price in &report.prices {
            let assumed = (price.assumed_power_share > 0.0)
                .then(|| format!("; power assumed for {} of the time", percent(price.assumed_power_share)));
            let rate = starred(figures.exact_rate(price.rate), price.indicative);
            let basis = price.basis.replace("--gpu-price", "one price for all GPUs");
            table.rows.push(vec![price.model.clone(), rate, basis + &assumed.unwrap_or_default()]);
        }
        page.add(Block::Table(table));
    }
}

pub fn prices_and_sources(page: &mut Page, report: &Report, figures: &Figures) {
    prices(page, report, figures);
    if report.prices.iter().any(|price| price.indicative) {
        page.aside(STAR_NOTE);
    }
    if report.sources.is_empty() {
        return;
    }
    let samples: u64 = report.sources.iter().map(|source| source.samples).sum();
    let mut notes: Vec<&str> = report.sources.iter().flat_map(|source| &source.notes).map(String::as_str).collect();
    notes.sort_unstable();
    notes.dedup();
    let notes = if notes.is_empty() { String::new() } else { format!(" ({})", notes[..notes.len().min(8)].join("; ")) };
    page.aside(format!(
        "Read {} from {}{notes}.",
        count(samples as usize, "record"),
        some_of(report.sources.iter().map(|source| &source.name).collect::<std::collections::BTreeSet<_>>())
    ));
}
