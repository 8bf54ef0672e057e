//! Lays out the capacity brief: the answer, the choices, and then how far to trust them.

use gputhrift_capacity::Study;
use gputhrift_capacity::document::{CurvePoint, Fit, PoolStudy, Scenario, ScenarioName};
use gputhrift_model::words::{grouped, percent};

use super::{CapacityReport, wording};
use crate::demand;
use crate::figures::{Figures, STAR_NOTE, period, starred, wait};
use crate::page::{Block, Chart, Page, Point, Table};

pub fn lay_out(report: &CapacityReport) -> Page {
    let (study, mut page) = (&report.study, Page::default());
    let money = |amount: Option<f64>| starred(Figures::whole(&report.currency).saving(amount), report.indicative);
    page.add(Block::Title(format!("GPU capacity{}", if report.simulated { " (simulated fleet)" } else { "" })));
    let filters = (!report.filters.is_empty()).then(|| format!("only {}", report.filters.join(", ")));
    let scope = [report.window.as_ref().map(period), Some(wording::gpus(study.gpus)), filters];
    page.aside(scope.into_iter().flatten().collect::<Vec<_>>().join(" · "));
    match &study.fit {
        Some(fit) => predictions(&mut page, study, fit, &money),
        None => {
            page.add(Block::Lead("The waits are unknown, so nothing can be predicted.".to_owned()));
            study.needs.iter().for_each(|need| page.paragraph(format!("A replay needs {need}.")));
        }
    }
    commitments(&mut page, report, &money);
    let warnings = report.warnings.iter().map(|warning| warning.message.clone());
    let notes: Vec<String> = study.assumptions.iter().cloned().chain(warnings).collect();
    if !notes.is_empty() {
        page.heading("Assumptions and warnings");
        page.add(Block::Bullets(notes));
    }
    if report.indicative {
        page.aside(STAR_NOTE);
    }
    page
}

fn predictions(page: &mut Page, study: &Study, fit: &Fit, money: &dyn Fn(Option<f64>) -> String) {
    page.add(Block::Lead(wording::lead(study, fit, money)));
    let target = study.target.iter().map(|target| wording::target(study, target));
    let of_pools = study.pools.iter().flat_map(|pool| [wording::repair(pool), wording::levers_worth(pool)]).flatten();
    let sentences: Vec<String> = target.chain(of_pools).collect();
    if !sentences.is_empty() {
        page.paragraph(sentences.join(" "));
    }
    page.heading("The choices");
    page.add(Block::Table(choices(study, money)));
    let method = "Each wait is the recorded one plus the change in a replay. The range covers the plausible \
        scheduling policies, and the replay's measured error."
        .to_owned();
    page.aside([vec![method], wording::cautions(study)].concat().join(" "));
    curve(page, &study.pools[0]);
    if study.pools.len() > 1 {
        page.heading("By pool");
        page.add(Block::Table(pools(study)));
    }
    page.heading("The recorded queue");
    page.paragraph(demand::sentences(&study.recorded, &study.reasons).join(" "));
    demand::reason_table(&study.recorded, &study.reasons).into_iter().for_each(|table| page.add(Block::Table(table)));
    page.heading("How well the replay matches the record");
    page.paragraph(wording::fit(study, fit));
}

/// Leaves out the columns that are empty in every row.
fn without_empty_columns(titles: &[&str], rows: Vec<Vec<String>>) -> Table {
    let is_used = |column: &usize| rows.iter().any(|row| !row[*column].is_empty());
    let columns: Vec<usize> = (0..titles.len()).filter(is_used).collect();
    let titles: Vec<&str> = columns.iter().map(|&column| titles[column]).collect();
    let rows = rows.iter().map(|row| columns.iter().map(|&column| row[column].clone()).collect()).collect();
    Table { rows, ..Table::new(&titles, 1..titles.len()) }
}

fn choices(study: &Study, money: &dyn Fn(Option<f64>) -> String) -> Table {
    let row = |choice: &Scenario| {
        vec![
            wording::choice_name(choice, study),
            grouped(choice.gpus, 0),
            money(choice.yearly_cost),
            choice.purchase_price.map(|price| money(Some(price))).unwrap_or_default(),
            wait(choice.waits.mean_wait_seconds.expected),
            wording::range(choice.waits.mean_wait_seconds),
            wait(choice.waits.p95_wait_seconds.expected),
        ]
    };
    let titles = ["Choice", "GPUs", "Cost a year", "Purchase", "Mean wait", "Range", "p95 wait"];
    let repeats_another =
        |one: &Scenario| matches!(one.name, ScenarioName::ApplyLevers | ScenarioName::Both) && one.levers.is_empty();
    without_empty_columns(&titles, study.choices.iter().filter(|one| !repeats_another(one)).map(row).collect())
}

fn pools(study: &Study) -> Table {
    let has_scenario = study.growth != 0.0 || study.choices.iter().any(|one| one.name == ScenarioName::Scenario);
    let row = |pool: &PoolStudy| {
        let known = |seconds: Option<f64>| seconds.map(|_| wait(seconds)).unwrap_or_default();
        vec![
            pool.name.clone(),
            grouped(pool.gpus, 0),
            grouped(pool.recorded.runs as f64, 0),
            known(pool.recorded.mean_wait_seconds),
            pool.recorded.wait_beside_free_share.map(percent).unwrap_or_default(),
            known(pool.scenario.mean_wait_seconds.expected.filter(|_| has_scenario)),
            pool.smallest_gpus.expected.map(|gpus| grouped(gpus, 0)).unwrap_or_default(),
        ]
    };
    let titles = ["Pool", "GPUs", "Runs", "Mean wait", "Beside free GPUs", "Predicted", "GPUs for the target"];
    without_empty_columns(&titles, study.pools.iter().map(row).collect())
}

fn curve(page: &mut Page, pool: &PoolStudy) {
    let longest = pool.curve.iter().filter_map(|point| point.mean_wait_seconds.high).fold(0.0, f64::max);
    if longest == 0.0 {
        return;
    }
    let (unit, y_title) =
        if longest < 7_200.0 { (60.0, "Mean wait in minutes") } else { (3_600.0, "Mean wait in hours") };
    let point = |point: &CurvePoint| {
        let seconds = point.mean_wait_seconds;
        Point {
            x: point.gpus,
            y: [seconds.low, seconds.expected, seconds.high].map(|seconds| seconds.unwrap_or(0.0) / unit),
            second: point.with_levers_mean_wait_seconds.map(|seconds| seconds / unit),
        }
    };
    let row = |point: &CurvePoint| {
        vec![
            grouped(point.gpus, 0) + if point.gpus == pool.gpus.ceil() { " (today)" } else { "" },
            wait(point.mean_wait_seconds.expected),
            wording::range(point.mean_wait_seconds),
            point.with_levers_mean_wait_seconds.map(|seconds| wait(Some(seconds))).unwrap_or_default(),
        ]
    };
    let chart = Chart {
        x_title: "GPUs",
        y_title,
        names: ["Without the levers, and range", "With the levers"],
        points: pool.curve.iter().map(point).collect(),
        mark: (pool.gpus, "Today"),
    };
    let titles = ["GPUs", "Mean wait", "Range", "With the levers"];
    page.heading(format!("Mean wait for other sizes of the pool {}", pool.name));
    page.add(Block::Chart(chart, without_empty_columns(&titles, pool.curve.iter().map(row).collect())));
}

fn commitments(page: &mut Page, report: &CapacityReport, money: &dyn Fn(Option<f64>) -> String) {
    let all = &report.study.commitments;
    if all.is_empty() {
        return;
    }
    let titles = ["Model", "Discount", "Commit to", "Committed now", "Peak", "Cost a year", "On demand only"];
    let mut table = Table::new(&titles, 1..7);
    for one in all {
        let [gpus, now, peak] = [one.gpus, one.committed_now, one.peak_gpus].map(|gpus| grouped(gpus, 0));
        let [cost, on_demand] = [one.yearly_cost, one.yearly_cost_on_demand].map(|cost| money(Some(cost)));
        let discount = percent(1.0 - one.rate / one.on_demand_rate);
        let discount = if one.rate_is_an_example { format!("if {discount}") } else { discount };
        table.rows.push(vec![one.model.clone(), discount, gpus, now, peak, cost, on_demand]);
    }
    let examples = if all.iter().any(|one| one.rate_is_an_example) {
        " Discounts with \"if\" are examples, because no committed rate is known."
    } else {
        ""
    };
    page.heading("The commitment that would have been cheapest");
    page.add(Block::Table(table));
    page.aside(format!(
        "These costs are lower than those above if nodes stand empty, because they assume that you give such nodes \
         back.{examples}"
    ));
}
