//! Lays out the report: money first, then where the hours went, who, what to do, and what could not be seen.

use gputhrift_model::finding::{Estimate, Finding, Lever, Status};
use gputhrift_model::telemetry::UNATTRIBUTED;
use gputhrift_model::time::{HOUR, Millis};
use gputhrift_model::words::{count, duration, grouped, percent, quantity, some_of};

use crate::document::{Report, Totals, Window};
use crate::figures::{Figures, STAR_NOTE, UNKNOWN, minute, starred};
use crate::page::{Block, Page, Table, capitalised};
use crate::rounding::{Rounded, apportion, hour_parts, round_rows};
use crate::{lever_sections, scheduler_sections};

const STATES: [(&str, &str); 6] = [
    ("Working", "held and active"),
    ("Idle, sparse", "held, little work"),
    ("Idle, dormant", "held, no work at all"),
    ("Stuck", "busy, doing nothing"),
    ("Unmeasured", "held, no telemetry"),
    ("Unallocated", "held by nobody"),
];

const FINDINGS_IN_FULL: usize = 3;

pub fn lay_out(report: &Report, top: usize) -> Page {
    let figures = Figures::new(&report.currency, &report.fleet.totals);
    let mut page = titled("GPU cost report", report);
    if report.fleet.totals.gpu_hours.capacity > 0.0 {
        headline(&mut page, report, &figures);
        lever_sections::waterfall(&mut page, report, &figures);
        page.heading("Where the hours went");
        page.add(Block::Table(states(&report.fleet.totals, &figures)));
        breakdown(&mut page, report, &figures, top);
        report.history.iter().for_each(|history| history.lay_out(&mut page, report, &figures, top));
        scheduler_sections::charges(&mut page, report, &figures);
        what_to_do(&mut page, report, &figures, top);
        scheduler_sections::beside_the_ledger(&mut page, report, top);
    } else if report.fleet.gpus > 0 {
        page.add(Block::Lead("This is too short to judge.".to_owned()));
        page.paragraph("It shows which GPUs there are, and nothing about their hours or cost.");
        page.heading("Inventory");
        page.add(Block::Table(inventory(report)));
    }
    unseen(&mut page, report, true);
    basis(&mut page, report, &figures);
    page
}

pub fn titled(title: &str, report: &Report) -> Page {
    let mut page = Page::default();
    page.add(Block::Title(format!("{title}{}", if report.simulated { " (simulated fleet)" } else { "" })));
    page.aside(scope(report));
    page
}

fn length(hours: f64) -> String {
    duration((hours * HOUR as f64).round() as Millis)
}

pub fn period(window: &Window) -> String {
    format!(
        "{} to {} {} ({})",
        minute(&window.from),
        minute(&window.to),
        window.timezone,
        length(window.hours)
    )
}

fn scope(report: &Report) -> String {
    let fleet = &report.fleet;
    let nodes = if fleet.nodes > 0 { format!(" on {}", count(fleet.nodes, "node")) } else { String::new() };
    let filters = (!report.filters.is_empty()).then(|| format!("only {}", report.filters.join(", ")));
    let parts = [report.window.as_ref().map(period), Some(count(fleet.gpus, "GPU") + &nodes), filters];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

fn headline(page: &mut Page, report: &Report, figures: &Figures) {
    let totals = &report.fleet.totals;
    let hours = &totals.gpu_hours;
    let star = |figure| starred(figure, totals.indicative_gpu_hours > 0.0);
    let priced = hours.capacity - totals.unpriced_gpu_hours;
    page.add(Block::Lead(match (totals.cost, totals.cost_per_useful_gpu_hour, hours.useful) {
        (Some(cost), Some(useful), _) => format!(
            "A useful GPU-hour costs {}, against {} for a GPU-hour.",
            star(figures.rate(useful)),
            star(figures.rate(cost / priced))
        ),
        (None, ..) => "What a useful GPU-hour costs is unknown: these GPUs have no price.".to_owned(),
        (_, _, None) => "What a useful GPU-hour costs is unknown: no activity was measured.".to_owned(),
        _ => "No priced GPU-hour was useful.".to_owned(),
    }));
    let mut sentences = vec![match totals.cost {
        Some(_) if totals.unpriced_gpu_hours > 0.0 => format!(
            "Of {} GPU-hours, the {} with a price cost {}.",
            figures.hours(hours.capacity),
            figures.hours(priced),
            star(figures.cost(totals.cost))
        ),
        Some(_) => {
            format!("{} GPU-hours cost {}.", figures.hours(hours.capacity), star(figures.cost(totals.cost)))
        }
        None => format!("There were {} GPU-hours.", figures.hours(hours.capacity)),
    }];
    if let Some(coverage) = report.fleet.coverage.filter(|&coverage| coverage < 0.98) {
        let occupancy = report.fleet.occupancy.map(percent).unwrap_or_default();
        sentences.push(format!(
            "{occupancy} were allocated, and telemetry covers {} of those.",
            percent(coverage)
        ));
    }
    if let Some(useful) = hours.useful {
        let measured = hours.capacity - hours.unmeasured;
        let of_what = if hours.unmeasured > 0.0 { " of those measured" } else { "" };
        sentences.push(format!(
            "{} were useful ({}{of_what}).",
            figures.hours(useful),
            percent(useful / measured)
        ));
    }
    sentences.extend(report.fleet.energy_kwh.map(|kwh| format!("The cards drew {} kWh.", quantity(kwh))));
    sentences.extend(saving_sentence(report, figures));
    sentences.extend(scheduler_sections::unavailable(report));
    page.paragraph(sentences.join(" "));
}

fn saving_sentence(report: &Report, figures: &Figures) -> Option<String> {
    let is_indicative = report.findings.iter().any(|finding| finding.indicative);
    let phrase = |estimate: Estimate, verb: &str, what: &str| {
        let expected = starred(figures.saving(estimate.expected), is_indicative);
        estimate
            .expected
            .filter(|&expected| expected >= 0.5)
            .map(|_| format!("{verb} {expected} a month {what} ({})", figures.saving_range(estimate)))
    };
    let savings = &report.savings;
    let phrases: Vec<String> =
        [phrase(savings.cash, "save", "in cash"), phrase(savings.capacity, "free", "of capacity")]
            .into_iter()
            .flatten()
            .collect();
    let saves = |lever: Lever| {
        report
            .findings
            .iter()
            .any(|finding| finding.lever == lever && finding.monthly_gpu_hours.expected > Some(0.0))
    };
    let action = match (saves(Lever::Idle), saves(Lever::Sharing)) {
        _ if savings.by_lever.iter().any(|saving| saving.lever > Lever::Sharing) => "Together, the levers",
        (true, true) => "Reclaiming idle GPUs and sharing others",
        (false, true) => "Sharing GPUs",
        (_, false) => "Reclaiming idle GPUs",
    };
    match savings.gpu_hours.expected.filter(|&hours| hours > 0.0) {
        _ if !phrases.is_empty() => Some(format!("{action} should {}.", phrases.join(" and "))),
        hours => hours.map(|hours| format!("{action} should free {} GPU-hours a month.", quantity(hours))),
    }
}

pub fn states(totals: &Totals, figures: &Figures) -> Table {
    let (whole, _) = round_rows(totals, &[], figures.hour_scale(), figures.money_scale());
    let shares = hour_parts(totals).map(|hours| hours / totals.gpu_hours.capacity);
    let percents = apportion(&shares.map(|share| share * 100.0), 100);
    let by_state = &totals.cost_by_state;
    let sparse = by_state.idle.map(|idle| idle - by_state.dormant.unwrap_or(0.0));
    let costs = [
        by_state.working,
        sparse,
        by_state.dormant,
        by_state.stuck,
        by_state.unmeasured,
        by_state.unallocated,
    ];
    let cost_units =
        apportion(&costs.map(|cost| cost.unwrap_or(0.0) * figures.money_scale()), whole.cost.unwrap_or(0));
    let cost = |units| starred(figures.cost_units(units), totals.indicative_gpu_hours > 0.0);

    let mut table = Table::new(&["State", "Meaning", "GPU-hours", "Cost", "Share"], 2..5);
    for (part, (name, meaning)) in STATES.into_iter().enumerate().filter(|&(part, _)| shares[part] > 1e-12) {
        table.rows.push(vec![
            name.to_owned(),
            meaning.to_owned(),
            figures.hour_units(whole.hours[part]),
            cost(costs[part].map(|_| cost_units[part])),
            if percents[part] == 0 { "<1%".to_owned() } else { format!("{}%", percents[part]) },
        ]);
        table.bars.push(0.0..shares[part]);
    }
    let total = [
        "Total".to_owned(),
        String::new(),
        figures.hour_units(whole.capacity),
        cost(whole.cost),
        "100%".to_owned(),
    ];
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
    let label =
        |text: String| [text].into_iter().chain(std::iter::repeat(String::new())).take(by.len()).collect();
    let names: Vec<String> = by.iter().map(|name| capitalised(name)).collect();
    let titles: Vec<&str> = names
        .iter()
        .map(String::as_str)
        .chain(["GPU-hours", "Useful", "Dormant", "Stuck", "Cost", "Per useful hour"])
        .collect();
    let mut table = Table::new(&titles, by.len()..titles.len());

    // A series of days is no ranking, and one row is no shorter than the line that would replace it.
    let most = if by.contains(&"day") || rows.len() <= top.saturating_mul(2).saturating_add(1) {
        rows.len()
    } else {
        top * 2
    };
    let (mut rest, mut rest_count, mut rest_at) = (Rounded::default(), 0, 0);
    for (position, (row, units)) in rows.iter().zip(&rounded).enumerate() {
        let is_last_and_free = position + 1 == rows.len() && row.totals.gpu_hours.allocated == 0.0;
        if position < most || is_last_and_free {
            let names = by.iter().map(|name| row.key[name].clone()).collect();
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
    table.total =
        Some(line(label("Total".to_owned()), &whole, figures.per_useful_hour(total), is_indicative));
    page.heading(format!("By {}", by.join(" and ")));
    page.add(Block::Table(table));
}

fn what_to_do(page: &mut Page, report: &Report, figures: &Figures, top: usize) {
    page.heading("What to do");
    let (suspects, findings): (Vec<&Finding>, Vec<&Finding>) =
        report.findings.iter().partition(|finding| finding.pattern == "suspect");
    if findings.is_empty() {
        let was_judged = report.levers.iter().any(|lever| lever.status != Status::NeedsData);
        page.paragraph(if was_judged {
            "No dormant or stuck allocation was found."
        } else {
            "There is too little data to say."
        });
    } else {
        let measured = report.window.as_ref().map_or(0.0, |window| window.measured_hours);
        let shown = if findings.len() > top {
            format!("The top {top} of {}", count(findings.len(), "finding"))
        } else {
            count(findings.len(), "finding")
        };
        page.paragraph(format!(
            "{shown}. Hours and savings are for a month of 730 hours, scaled from the {} measured.",
            length(measured)
        ));
        let mut table =
            Table::new(&["Subject", "Pattern", "Saves", "Hours freed", "Expected", "Low", "High"], 3..7);
        for finding in findings.iter().take(top) {
            let (money, star) = (finding.monthly_saving, |figure| starred(figure, finding.indicative));
            let pattern = format!(
                "{}{}",
                finding.pattern.replace('-', " "),
                if finding.ongoing { ", ongoing" } else { "" }
            );
            let kind = if money.high.is_some() { finding.kind.name() } else { "unpriced" };
            let hours = grouped(finding.monthly_gpu_hours.expected.unwrap_or(0.0), 0);
            let [expected, low, high] =
                [money.expected, money.low, money.high].map(|amount| star(figures.saving(amount)));
            table.rows.push(vec![
                finding.subject.clone(),
                pattern,
                kind.to_owned(),
                hours,
                expected,
                low,
                high,
            ]);
        }
        page.add(Block::Table(table));
        findings.iter().take(FINDINGS_IN_FULL.min(top)).for_each(|finding| page.add(entry(finding, false)));
        let command = if report.simulated {
            "`gputhrift demo --explain WORKLOAD`"
        } else {
            "`gputhrift explain WORKLOAD`, with the same inputs,"
        };
        page.aside(format!("{command} shows any workload's timeline and the working behind its figures."));
    }
    if !suspects.is_empty() {
        page.paragraph(format!(
            "Suspects, with no saving claimed: {}. They were fully active with no tensor activity, which is a hang or \
             FP64 work; only memory traffic would tell.",
            some_of(suspects.iter().map(|finding| &finding.subject))
        ));
    }
}

pub fn entry(finding: &Finding, with_working: bool) -> Block {
    let names: Vec<&str> = [finding.tenant.as_str()]
        .into_iter()
        .filter(|&tenant| tenant != UNATTRIBUTED && !tenant.is_empty())
        .chain(finding.user.as_deref())
        .collect();
    let who = if names.is_empty() { String::new() } else { format!(" ({})", names.join(", ")) };
    let mut lines = vec![("Seen", finding.evidence.join(" "))];
    if with_working {
        lines.push(("Working", finding.formula.clone()));
        lines.extend((!finding.assumptions.is_empty()).then(|| ("Assumes", finding.assumptions.join(" "))));
    }
    lines.extend([("Risk", finding.risk.clone()), ("Fix", finding.fix.clone())]);
    Block::Entry {
        title: format!("{}{who}: {}", finding.subject, finding.pattern.replace('-', " ")),
        lines,
        command: finding.command.clone(),
    }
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

pub fn unseen(page: &mut Page, report: &Report, with_needs: bool) {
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
        format!(
            "{} {} {need}.",
            capitalised(&levers.join(", ")),
            if levers.len() == 1 { "needs" } else { "need" }
        )
    });
    let items: Vec<String> =
        report.warnings.iter().map(|warning| warning.message.clone()).chain(needs).collect();
    if !items.is_empty() {
        page.heading("What could not be seen");
        page.add(Block::Bullets(items));
    }
}

pub fn basis(page: &mut Page, report: &Report, figures: &Figures) {
    if !report.prices.is_empty() {
        page.heading("Prices");
        let mut table = Table::new(&["Model", "Per GPU-hour", "Basis"], 1..2);
        for price in &report.prices {
            let assumed = (price.assumed_power_share > 0.0)
                .then(|| format!("; power assumed for {} of the time", percent(price.assumed_power_share)));
            let rate = starred(figures.exact_rate(price.rate), price.indicative);
            table.rows.push(vec![
                price.model.clone(),
                rate,
                format!("{}{}", price.basis, assumed.unwrap_or_default()),
            ]);
        }
        page.add(Block::Table(table));
        if report.prices.iter().any(|price| price.indicative) {
            page.aside(STAR_NOTE);
        }
    }
    if report.sources.is_empty() {
        return;
    }
    let samples: u64 = report.sources.iter().map(|source| source.samples).sum();
    let mut notes: Vec<&str> =
        report.sources.iter().flat_map(|source| &source.notes).map(String::as_str).collect();
    notes.sort_unstable();
    notes.dedup();
    let notes = if notes.is_empty() {
        String::new()
    } else {
        format!(" ({})", notes[..notes.len().min(8)].join("; "))
    };
    page.aside(format!(
        "Read {} from {}{notes}.",
        count(samples as usize, "record"),
        some_of(report.sources.iter().map(|source| &source.name).collect::<std::collections::BTreeSet<_>>())
    ));
}
