//! The period and the filters: how their form is read, and which dates they stand for.

use gputhrift_model::time::{self, Interval};
use gputhrift_pipeline::period::Period;
use jiff::civil::Date;

use crate::context::{FILTERS, PERIOD, RequestContext};
use crate::reply::HttpError;

pub const FIRST_DAY: &str = "first_day";
pub const LAST_DAY: &str = "last_day";
/// The two days that the form was shown with, which tells whether the user changed them.
pub const SHOWN_DAYS: &str = "shown_days";
pub const DAY_FIELDS: [&str; 3] = [FIRST_DAY, LAST_DAY, SHOWN_DAYS];

pub fn shown_days(first: &str, last: &str) -> String {
    format!("{first}/{last}")
}

fn day(text: &str) -> Result<Option<Date>, HttpError> {
    let invalid = |_| HttpError::bad(format!("“{text}” is not a day. Write it like 2026-04-01."));
    Some(text).filter(|text| !text.is_empty()).map(str::parse).transpose().map_err(invalid)
}

/// Turns the form's fields into the usual parameters. Returns whether the request came from that form.
pub fn read_form(parameters: &mut Vec<(String, String)>) -> Result<bool, HttpError> {
    if parameters.iter().all(|(key, _)| key != SHOWN_DAYS) {
        return Ok(false);
    }
    // They stay in the parameters until they are valid, so that the error page can show them.
    let sent = |name: &str| parameters.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value.trim());
    let has_new_days = sent(SHOWN_DAYS) != shown_days(sent(FIRST_DAY), sent(LAST_DAY));
    let (first, last) = (day(sent(FIRST_DAY))?, day(sent(LAST_DAY))?);
    if first.zip(last).is_some_and(|(first, last)| last < first) {
        return Err(HttpError::bad("The last day cannot be before the first day."));
    }
    parameters.retain(|(key, _)| !DAY_FIELDS.contains(&key.as_str()));
    for (_, value) in parameters.iter_mut().filter(|(key, _)| FILTERS.contains(&key.as_str())) {
        *value = value.trim().to_owned();
    }
    let has_period = parameters.iter().any(|(key, value)| key == "period" && !value.is_empty());
    if has_period || has_new_days {
        parameters.retain(|(key, _)| key != "from" && key != "to");
    }
    if has_new_days && first.or(last).is_some() {
        parameters.retain(|(key, _)| !PERIOD.contains(&key.as_str()));
        parameters.extend(first.map(|day| ("from".to_owned(), day.to_string())));
        parameters.extend(last.and_then(|day| day.tomorrow().ok()).map(|day| ("to".to_owned(), day.to_string())));
    }
    Ok(true)
}

/// The time that the request's period stands for now. It does not read the period's data.
pub fn window(context: &RequestContext) -> Option<Interval> {
    let stored = context.snapshot().ok()?.extent;
    let (start, end) = match context.period().ok()? {
        Period::Last(length) => ((stored.end - length).max(stored.start), stored.end),
        Period::Between { from, to } => (from.unwrap_or(stored.start), to.unwrap_or(stored.end)),
    };
    (start < end).then(|| Interval::new(start, end))
}

/// The first and the last local day of a time.
pub fn days(context: &RequestContext, time: Interval) -> [Date; 2] {
    [time.start, time.end - 1].map(|at| time::zoned(at, &context.config.settings().timezone).date())
}
