//! Tables for spreadsheets. An unknown figure is an empty cell.

use std::sync::Arc;

use gputhrift_levers::Finding;
use gputhrift_model::finding::SavingKind;

pub use crate::csv_cells::{number, table, text};
use crate::document::Report;
use crate::explanation::Explanation;
use crate::rounding::{parts_of, round_rows};
use crate::totals::Totals;

const HOUR_SCALE: f64 = 1e4;
const MONEY_SCALE: f64 = 1e2;

/// Has no total row, so that a column's sum is the fleet's figure.
pub fn breakdown(report: &Report) -> String {
    let (by, rows) = (&report.breakdown.by, &report.breakdown.rows);
    let totals: Vec<&Totals> = rows.iter().map(|row| &row.totals).collect();
    let (_, rounded) = round_rows(&report.fleet.totals, &totals, HOUR_SCALE, MONEY_SCALE);
    let states = [
        "capacity",
        "unallocated",
        "allocated",
        "working",
        "idle",
        "dormant",
        "stuck",
        "unmeasured",
        "useful",
        "unpriced",
    ];
    let titles = by.iter().map(|&name| name.to_owned()).chain(states.map(|state| format!("{state}_gpu_hours")));
    let others = ["cost", "cost_per_useful_gpu_hour", "currency", "indicative_price", "effective_gpu_hours"];
    let titles = titles.chain(others.map(str::to_owned));
    let lines = rows.iter().zip(rounded).map(|(row, units)| {
        let [working, sparse, dormant, stuck, unmeasured, unallocated] =
            parts_of(&row.totals, units.capacity, HOUR_SCALE);
        let parts = [
            units.capacity,
            unallocated,
            units.capacity - unallocated,
            working,
            sparse + dormant,
            dormant,
            stuck,
            unmeasured,
        ];
        let hours = parts
            .map(Some)
            .into_iter()
            .chain([units.useful])
            .map(|units| number(units.map(|units| units as f64 / HOUR_SCALE), 4));
        let rest = [
            number(Some(row.totals.unpriced_gpu_hours), 4),
            number(units.cost.map(|units| units as f64 / MONEY_SCALE), 2),
            number(row.totals.cost_per_useful_gpu_hour, 4),
            report.currency.clone(),
            (row.totals.indicative_gpu_hours > 0.0).to_string(),
            number(row.totals.gpu_hours.effective, 4),
        ];
        by.iter().map(|name| text(&row.key[name])).chain(hours).chain(rest).collect()
    });
    table(titles, lines)
}

pub fn findings(findings: &[Arc<Finding>], currency: &str) -> String {
    let titles = [
        "lever",
        "pattern",
        "subject",
        "tenant",
        "user",
        "kind",
        "ongoing",
        "observed_gpu_hours",
        "monthly_saving_low",
        "monthly_saving_expected",
        "monthly_saving_high",
        "monthly_saving_alone",
        "currency",
        "indicative_price",
        "evidence",
        "assumptions",
        "risk",
        "fix",
        "command",
        "one_off",
        "monthly_cash_saving_expected",
        "monthly_capacity_saving_expected",
    ];
    let line = |finding: &Finding| {
        let words = finding.text();
        let saving = finding.monthly_saving;
        // These two columns can be summed without adding cash to capacity.
        let expected_as = |kind| number(finding.saving_as(kind).expected, 2);
        vec![
            finding.lever.name().to_owned(),
            finding.pattern.to_owned(),
            text(&finding.subject),
            text(&finding.tenant),
            text(finding.user.as_deref().unwrap_or_default()),
            finding.kind.name().to_owned(),
            finding.ongoing.to_string(),
            number(Some(finding.observed_gpu_hours), 4),
            number(saving.low, 2),
            number(saving.expected, 2),
            number(saving.high, 2),
            number(finding.monthly_saving_alone.expected, 2),
            currency.to_owned(),
            finding.indicative.to_string(),
            text(&words.evidence.join(" ")),
            text(&words.assumptions.join(" ")),
            text(&words.risk),
            text(&words.fix),
            text(words.command.as_deref().unwrap_or_default()),
            finding.one_off.to_string(),
            expected_as(SavingKind::Cash),
            expected_as(SavingKind::Capacity),
        ]
    };
    table(titles, findings.iter().map(Arc::as_ref).map(line))
}

pub fn timeline(explanation: &Explanation) -> String {
    let titles = [
        "device",
        "from",
        "to",
        "state",
        "hours",
        "activity",
        "tensor",
        "memory_traffic",
        "power_w",
        "memory_used_mib",
    ];
    let spans = explanation.devices.iter().flat_map(|device| device.timeline.iter().map(move |span| (device, span)));
    let lines = spans.map(|(device, span)| {
        let figures =
            [Some(span.hours), span.activity, span.tensor, span.memory_traffic, span.power_w, span.memory_used_mib];
        let names = [text(&device.name), span.from.clone(), span.to.clone(), span.state.to_owned()];
        names.into_iter().chain(figures.map(|figure| number(figure, 4))).collect()
    });
    table(titles, lines)
}
