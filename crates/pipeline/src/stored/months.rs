//! Closes a month, and makes later reports use its saved statement.

use gputhrift_billing::View;
use gputhrift_ledger::Dimension;
use gputhrift_model::time::{self, Interval, IntervalSet, MINUTE, Millis};
use gputhrift_model::warning::{Code, Warning};
use gputhrift_model::words::{duration, grouped, moment};
use gputhrift_report::statement::Statement;
use gputhrift_report::{CsvTable, Format, Report};
use gputhrift_sources::Silent;
use gputhrift_store::{ClosedMonth, Store};
use jiff::tz::TimeZone;

use super::caveats;
use crate::period::Period;
use crate::{Audit, AuditOptions, Error, Inputs, Request};

const FORMS: [(&str, Format); 6] = [
    ("html", Format::Html),
    ("text", Format::Text { width: 100 }),
    ("markdown", Format::Markdown),
    ("json", Format::Json),
    ("csv", Format::Csv(CsvTable::Chargeback)),
    ("focus", Format::Csv(CsvTable::Focus)),
];
const TOP: usize = 10;
/// A month that lacks no more than this counts as whole.
const NEGLIGIBLE: Millis = 15 * MINUTE;

/// Returns the month's name as the store spells it, and its time.
fn month_of(text: &str, zone: &TimeZone) -> Result<(String, Interval), Error> {
    let Ok(Period::Between { from: Some(from), to: Some(to) }) = Period::month(text, zone) else {
        return Err(Error::BadInput(format!("the month `{text}` should look like 2026-04")));
    };
    Ok((moment(from, zone)[.."2026-04".len()].to_owned(), Interval::new(from, to)))
}

/// Keeps the month's report as it is under the request's settings, and returns it.
pub fn close(store: &mut Store, month: &str, request: Request, may_be_incomplete: bool) -> Result<Report, Error> {
    let (month, time) = month_of(month, &request.settings.timezone)?;
    let unread = unread(store, time)?;
    let settled = store.settled()?;
    let days = store.days()?;
    let missing_shards = caveats::missing_shards(&store.shard_gaps(&days, time)?, &request.settings.timezone);
    let cause = if time.end > request.now {
        Some("the month has not ended".to_owned())
    } else if may_be_incomplete {
        None
    } else if let Some(gap) = missing_shards.first() {
        Some(format!("{} Wait for all shards, or pass --incomplete", gap.message))
    } else if unread > NEGLIGIBLE {
        Some(format!("the store lacks {} of the month; run a sync first, or pass --incomplete", duration(unread)))
    } else if settled.is_some_and(|settled| time.contains(settled)) {
        let margin = duration(request.margin());
        Some(format!("the last hours are provisional until a sync runs at least {margin} after the end of the month"))
    } else {
        None
    };
    if let Some(cause) = cause {
        return Err(Error::BadInput(format!("{month} cannot be closed: {cause}")));
    }
    let closed = request.now;
    let period = Period::Between { from: Some(time.start), to: Some(time.end) };
    let options = AuditOptions::new(&Silent).with_site_data().with_history().with_store(store);
    let mut report =
        Audit::run(&Inputs::default(), Request { period, ..request }, options)?.report(&[Dimension::Tenant]);
    check_billable(store, &month, time, &report, may_be_incomplete)?;
    report.chargeback.close(&month);
    let documents = FORMS.map(|(name, format)| (name, report.render(format, TOP))).into();
    store.close(&ClosedMonth { month, closed, statement: Statement::of(&report, time) }, &documents)?;
    Ok(report)
}

/// No hour may be billed twice, and none for which the store has only a guess.
fn check_billable(
    store: &mut Store,
    month: &str,
    time: Interval,
    report: &Report,
    may_be_incomplete: bool,
) -> Result<(), Error> {
    let closed = store.closed_months::<Statement>()?;
    let neighbour = closed.iter().find(|other| other.month != month && other.statement.month.intersect(time).is_some());
    let gap = report.warnings.iter().find(|warning| warning.code == Code::Gap && !may_be_incomplete);
    let is_widened = report.window.as_ref().is_some_and(|window| window.hours > time::hours(time.length()));
    let cause = match (neighbour, gap) {
        (Some(other), _) => {
            format!("the month overlaps the statement of {}, which was closed in another time zone", other.month)
        }
        _ if is_widened => {
            "in this time zone, the month starts or ends inside a stored hour; sync those days again with this \
             time zone"
                .to_owned()
        }
        (_, Some(gap)) => format!("{} Fill the gap, or pass --incomplete", gap.message),
        _ => return Ok(()),
    };
    Err(Error::BadInput(format!("{month} cannot be closed: {cause}")))
}

fn unread(store: &mut Store, time: Interval) -> Result<Millis, Error> {
    let read: IntervalSet = store.days()?.iter().flat_map(|day| day.read.iter()).collect();
    Ok(read.gaps_in(time).length())
}

/// A month whose days were pruned is refused, since it could never be closed as it was.
pub fn reopen(store: &mut Store, month: &str, now: Millis, may_be_incomplete: bool) -> Result<(), Error> {
    let month = month_of(month, &TimeZone::UTC)?.0;
    let closed = store.closed_months::<Statement>()?.into_iter().find(|closed| closed.month == month);
    let unread = closed.map_or(Ok(0), |closed| unread(store, closed.statement.month))?;
    if unread > NEGLIGIBLE && !may_be_incomplete {
        return Err(Error::BadInput(format!(
            "the store lacks {} of {month}, which a new statement would leave out; pass --incomplete to reopen \
             the month anyway",
            duration(unread)
        )));
    }
    Ok(store.reopen(&month, now)?)
}

/// Returns the report of the latest closing, or of the closing `earlier` steps before it, and whether that closing is
/// still in effect.
pub fn statement(store: &mut Store, month: &str, earlier: usize, format: Format) -> Result<(String, bool), Error> {
    let (mut documents, stands) = store.documents(&month_of(month, &TimeZone::UTC)?.0, earlier)?;
    let name = match format {
        Format::Text { .. } => "text",
        Format::Markdown => "markdown",
        Format::Json => "json",
        Format::Html => "html",
        Format::Csv(CsvTable::Focus) => "focus",
        Format::Csv(_) => "csv",
    };
    Ok((
        documents.remove(name).ok_or_else(|| Error::BadInput(format!("this statement was not saved as {name}")))?,
        stands,
    ))
}

pub fn keep_statement(report: &mut Report, closed: &ClosedMonth<Statement>, view: &View) {
    let ClosedMonth { month, statement, .. } = closed;
    let Some(shared) = view.ledger.window.and_then(|window| window.intersect(statement.month)) else {
        return;
    };
    let currency = &statement.currency;
    let obstacle = if month_of(month, view.zone).is_ok_and(|own| own.1 != statement.month) {
        Some("uses another time zone")
    } else if shared != statement.month {
        Some("covers only a part of the month")
    } else if *currency != report.currency {
        Some("uses another currency")
    } else if view.filter.confines.as_ref().is_some_and(|confines| confines.user.is_some()) {
        // One user may not see the charges of the whole tenant.
        Some("is for one user")
    } else {
        None
    };
    if let Some(obstacle) = obstacle {
        let note = format!(
            "{month} is closed, but this report {obstacle}, so the charges here are calculated from the current \
             settings, and are not final. The final charges are in the month's saved statement."
        );
        report.warnings.push(Warning::new(Code::Closed, &note));
        report.chargeback.notes.push(note);
        return;
    }
    let notes = report.chargeback.notes.clone();
    let amount =
        |sum: Option<f64>| sum.map_or("an unknown amount".to_owned(), |sum| format!("{} {currency}", grouped(sum, 2)));
    let change = match report.keep(month, statement, view).map(|sums| sums.map(amount)) {
        Some([kept, today]) if kept != today => {
            format!(": {kept}, where the current settings and hours would give {today}")
        }
        _ => String::new(),
    };
    // The warnings repeat the notes, for the formats that have no place for a note.
    report
        .warnings
        .retain(|warning| !notes.contains(&warning.message) || report.chargeback.notes.contains(&warning.message));
    let added = report.chargeback.notes.iter().filter(|note| !notes.contains(note));
    report.warnings.extend(added.map(|note| Warning::new(Code::Closed, note)));
    let message = format!(
        "{month} was closed on {}, so its charges come from the saved statement{change}. All other figures use the \
         current settings.",
        moment(closed.closed, view.zone)
    );
    report.warnings.push(Warning::new(Code::Closed, message));
}
