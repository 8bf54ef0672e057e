//! Adds what a report cannot read from its ledger: closed months, the present time, and the facility's PUE.

use gputhrift_billing::View;
use gputhrift_model::time;
use gputhrift_report::Report;
use gputhrift_report::document::Facility;
use jiff::ToSpan;
use jiff::civil::Date;

use crate::{Audit, stored};

pub fn complete(audit: &Audit, view: &View, report: &mut Report) {
    for month in &audit.closed_months {
        stored::keep_statement(report, month, view);
    }
    let Some(window) = view.ledger.window else { return };
    let month_at = |at| time::zoned(at, view.zone).date().first_of_month();
    let name = |month: Date| month.strftime("%Y-%m").to_string();
    let last = month_at(window.end - 1);
    let has_its_start = time::midnight(last, view.zone).is_some_and(|start| window.start <= start);
    if has_its_start && last == month_at(audit.request.now) {
        report.unfinished_month = Some(name(last));
    }
    let pue_of = |month| Some(audit.site.facility.get(&name(month))?.pue);
    let (pue, previous_pue) = (pue_of(last), pue_of(last.saturating_sub(1.month())));
    if pue.or(previous_pue).is_some() {
        report.facility = Some(Facility { month: name(last), pue, previous_pue });
    }
}
