//! What was predicted for each finished fix, beside what has been measured since.

use gputhrift_levers::{Lever, Yardstick};
use gputhrift_model::words::quantity;
use gputhrift_report::figures::{Figures, minute, money, starred};
use gputhrift_report::shows;
use gputhrift_savings::measuring::{Comparison, PaidChange};
use gputhrift_savings::tracking::Stage;
use maud::{Markup, html};

use super::grid::{Cell, Grid};
use super::{layout, parts};
use crate::context::{FILTERS, RequestContext};
use crate::findings::{self, FindingStatus, FixResult, decisions};
use crate::reply::HttpResult;

const METHOD: &str = "Cash is a fall in what was paid for the finding's GPU models, from the 30 days before the fix to \
    the time since. The part that less work explains is not counted. GPU time that was freed and is still paid for \
    is capacity. \
    All amounts are scaled to 730 hours, except a prediction for waste that happened only once.";

fn measured(money: Option<f64>, result: &FixResult, figures: &Figures) -> String {
    money.map_or("not measured".to_owned(), |money| starred(figures.saving(Some(money)), result.indicative))
}

fn source(paid: &PaidChange) -> &'static str {
    if paid.from_bill { "from the bill" } else { "calculated from prices" }
}

pub fn verification(result: &FixResult, lever: &str, figures: &Figures) -> Markup {
    let Comparison { before, after, measured_cash, measured_capacity, paid, note, .. } = &result.comparison;
    let money = |amount: f64| starred(figures.saving(Some(amount)), result.indicative);
    let predicted = starred(figures.saving(result.predicted.expected), result.indicative);
    let predicted_title = format!("Predicted {} per month", result.kind.name());
    let is_waste = Lever::named(lever).and_then(Lever::yardstick) == Some(Yardstick::Waste);
    let cost_title = if is_waste { "Waste per month" } else { "Workloads' cost per month" };
    let cash_note = if measured_cash.is_some_and(shows) { "no longer paid" } else { "" };
    html! {
        div.tiles {
            (parts::tile(&predicted_title, &predicted, &figures.saving_range(result.predicted)))
            (parts::tile("Measured cash per month", &measured(*measured_cash, result, figures), cash_note))
            @if let Some(capacity) = *measured_capacity {
                (parts::tile("Measured capacity per month", &money(capacity), "freed, but still paid for"))
            }
        }
        p { (note) }
        @if paid.is_some() || before.is_some() {
            div.tiles {
                @if let Some(paid) = paid {
                    @let paid_before = format!("before: {}, {}", money(paid.before), source(paid));
                    (parts::tile("Paid per month", &money(paid.after), &paid_before))
                    @let of_fall = format!("what was paid fell by {}", money(paid.fall));
                    (parts::tile("Fall that less work explains", &money(paid.explained_by_work), &of_fall))
                }
                @if let Some((before, after)) = before.zip(*after) {
                    @let cost_before = format!("before: {}", figures.saving(before.cost));
                    (parts::tile(cost_title, &figures.saving(after.cost), &cost_before))
                    @let useful_before = format!("before: {}", quantity(before.useful_gpu_hours));
                    (parts::tile("Useful GPU-hours per month", &quantity(after.useful_gpu_hours), &useful_before))
                }
            }
        }
        p.faint { "Done on " (minute(&result.done)) ". " (METHOD) }
    }
}

/// Only an operator sees what was paid, because that includes all tenants.
fn columns(context: &RequestContext) -> Vec<&'static str> {
    let mut titles = vec!["Subject", "Finding", "Kind", "Done", "Predicted", "Measured cash", "Measured capacity"];
    if context.is_operator() {
        titles.extend(["Fall in what was paid", "Explained by work"]);
    }
    titles.extend(["Useful hours", "Note"]);
    titles
}

fn row(context: &RequestContext, one: &FindingStatus, figures: &Figures) -> Option<Vec<Cell>> {
    let result = one.result.as_ref()?;
    let Comparison { before, after, measured_cash, measured_capacity, paid, note, .. } = &result.comparison;
    let amount = |amount: Option<f64>| Cell::figure(money(figures, amount, result.indicative), amount);
    let mut cells = vec![
        Cell::text(one.display_name()).to(context.link_to("/finding", &[("id", &one.id)])),
        Cell::text(parts::tracked_title(one)),
        Cell::text(result.kind.name()),
        Cell::text(&result.done[..10]),
        amount(result.predicted.expected),
        Cell::figure(measured(*measured_cash, result, figures), *measured_cash),
        amount(*measured_capacity),
    ];
    let mut note = note.clone();
    if context.is_operator() {
        cells.push(amount(paid.as_ref().map(|paid| paid.fall)));
        cells.push(amount(paid.as_ref().map(|paid| paid.explained_by_work)));
    }
    if let Some(paid) = paid {
        note += &format!(" The amounts are {}.", source(paid));
    }
    let useful = before.zip(*after).map(|(before, after)| after.useful_gpu_hours / before.useful_gpu_hours - 1.0);
    let useful = useful.filter(|change| change.is_finite());
    let change = useful.map(|change| format!("{:+.0}%", (change * 100.0).round() + 0.0));
    cells.extend([Cell::figure(change.unwrap_or_default(), useful), Cell::text(note)]);
    Some(cells)
}

pub fn page(context: &RequestContext) -> HttpResult {
    let (decisions, cached) = (decisions::read(context)?, context.report_in_scope()?);
    let mut done = findings::entries(&cached, &decisions);
    done.retain(|entry| entry.stage() == Stage::Done);
    let figures = Figures::whole(&cached.report.currency);
    let statuses = findings::statuses(context, &done)?;
    let rows: Vec<_> = statuses.iter().filter_map(|one| row(context, one, &figures)).collect();
    let is_narrower = FILTERS.iter().any(|&name| name != "tenant" && context.get(name).is_some());
    let is_filtered = FILTERS.iter().any(|name| context.get(name).is_some());
    let title = if is_filtered { "No completed fix matches the filter" } else { "No fix has been marked as done yet" };
    let body = html! {
        h1 { "Savings" }
        (layout::chips(context))
        @if is_narrower {
            p.notice { "With this filter, a fix is listed only while its finding still appears in the period." }
        }
        @if rows.is_empty() {
            (layout::empty(title, html! {
                "When you have made the change that a " a href=(context.link_to("/findings", &[])) { "finding" }
                " recommends, mark the finding as done. One day later, this page shows the measured saving "
                "next to the predicted one."
            }))
        } @else {
            section {
                (Grid::new("savings", &columns(context), rows).show(context))
                p.faint {
                    (METHOD) " Fixes on the same GPU model can show the same fall, so do not add the rows. "
                    "An asterisk marks indicative list prices."
                }
            }
        }
    };
    layout::page(context, "Savings", body)
}
