//! The form for the period and the filters.

use gputhrift_model::time::{self, Interval};
use gputhrift_model::words::printable;
use gputhrift_report::{capitalized, rfc3339};
use jiff::civil::Date;
use maud::{Markup, html};

use super::layout::hidden;
use crate::context::{FILTERS, PERIOD, RequestContext};
use crate::reply::HttpError;
use crate::scope::{self, DAY_FIELDS, FIRST_DAY, LAST_DAY, SHOWN_DAYS};
use crate::snapshot::DEFAULT_PERIOD;

const RECENT: [(&str, &str); 4] =
    [("1d", "Last day"), ("7d", "Last 7 days"), ("30d", "Last 30 days"), ("90d", "Last 90 days")];
/// The search finds the less used names.
const SUGGESTIONS: usize = 150;

/// Whether this is a page that has the form.
pub fn applies(context: &RequestContext) -> bool {
    let pages = "/ /usage /fleet /node /costs /capacity /workload /findings /savings /reclaim /search";
    context.viewer.is_some() && pages.split(' ').any(|path| path == context.path)
}

/// The value and the name of each month that has data, newest first.
pub fn months(context: &RequestContext) -> Vec<(String, String)> {
    let Ok(snapshot) = context.snapshot() else { return Vec::new() };
    let [first, last] = scope::days(context, snapshot.extent).map(Date::first_of_month);
    let all = std::iter::successors(Some(last), |month| month.yesterday().ok().map(Date::first_of_month));
    let name = |month: Date| {
        let next = month.last_of_month().tomorrow().ok();
        let end = next.and_then(|day| time::midnight(day, &context.config.settings().timezone));
        let mark = if end > Some(snapshot.extent.end) { " (so far)" } else { "" };
        (month.strftime("%Y-%m").to_string(), format!("{}{mark}", month.strftime("%B %Y")))
    };
    all.take_while(|&month| month >= first).map(name).collect()
}

/// The value of the list of periods. It is empty for chosen dates.
fn chosen<'a>(context: &'a RequestContext) -> &'a str {
    let has_dates = context.get("from").or(context.get("to")).is_some();
    context.month().or(context.get("last")).or(context.get("period")).unwrap_or(if has_dates { "" } else { "30d" })
}

fn period_list(context: &RequestContext) -> Markup {
    let chosen = chosen(context);
    let recent = RECENT.into_iter().map(|(value, name)| (value.to_owned(), name.to_owned()));
    let options: Vec<(String, String)> = recent.chain(months(context)).collect();
    html! {
        @if chosen.is_empty() { option value="" selected { "Chosen dates" } }
        @else if options.iter().all(|(value, _)| value != chosen) {
            option value=(chosen) selected { (printable(chosen)) }
        }
        @for (value, name) in &options { option value=(value) selected[value == chosen] { (name) } }
    }
}

/// `error` is the id of the message, if the dates were refused.
fn dates(context: &RequestContext, error: Option<&str>) -> Markup {
    let window = scope::window(context).filter(|_| chosen(context).is_empty());
    let [first, last] = window.map(|time| scope::days(context, time).map(|day| day.to_string())).unwrap_or_default();
    html! {
        // These may have a time of day, which stays unless the days are changed.
        (hidden(context.scope().filter(|(key, _)| window.is_some() && ["from", "to"].contains(key))))
        input type="hidden" name=(SHOWN_DAYS) value=(scope::shown_days(&first, &last));
        @for (name, title, shown) in [(FIRST_DAY, "First day", &first), (LAST_DAY, "Last day", &last)] {
            label {
                (title)
                input type="date" name=(name) value=(context.sent(name).unwrap_or(shown))
                    aria-invalid=[error.map(|_| "true")] aria-describedby=[error];
            }
        }
    }
}

fn filter_title(name: &str) -> String {
    if name == "model" { "GPU model".to_owned() } else { capitalized(name) }
}

fn filters(context: &RequestContext) -> Markup {
    let names = context.names(DEFAULT_PERIOD).ok();
    html! {
        @for name in FILTERS {
            @let list = format!("{name}-names");
            @let values: Vec<&str> = context.all(name).collect();
            @for value in values.iter().copied().chain(values.is_empty().then_some("")) {
                label { (filter_title(name)) input name=(name) value=(value) list=(list) placeholder="All"; }
            }
            datalist id=(list) {
                @for one in names.iter().flat_map(|names| names.for_filter(name).take(SUGGESTIONS)) {
                    option value=(one.text) {}
                }
            }
        }
    }
}

/// The period and the filters, for a page's own `form.fields`. That form must not also send `context.scope()`.
pub fn scope_fields(context: &RequestContext) -> Markup {
    html! {
        label { "Period" select name="period" { (period_list(context)) } }
        (dates(context, None))
        details.wide open[FILTERS.iter().any(|name| context.get(name).is_some())] {
            summary { "Filters" }
            div.fields { (filters(context)) }
        }
    }
}

/// The filters in effect, each with a link that removes it.
pub fn chips(context: &RequestContext) -> Markup {
    let kept: Vec<&str> = FILTERS.into_iter().filter(|name| context.get(name).is_some()).collect();
    html! {
        @if !kept.is_empty() {
            p.chips {
                "Filtered by "
                @for name in kept {
                    a href=(context.link_here(&[(name, "")])) title="Remove this filter" {
                        (filter_title(name)) ": "
                        b { (printable(&context.all(name).collect::<Vec<_>>().join(", "))) }
                        span aria-hidden="true" { " ×" } span.unseen { ". Remove this filter" }
                    }
                }
            }
        }
    }
}

/// A recent period moves with the data, so a link that is sent to someone needs its dates.
fn fixed_link(context: &RequestContext, window: Interval) -> String {
    let [from, to] = [window.start, window.end].map(|at| rfc3339(at, &context.config.settings().timezone));
    context.link_here(&[("period", ""), ("last", ""), ("from", &from), ("to", &to)])
}

fn heading(context: &RequestContext, title: &str, has_filters: bool, error: Option<&str>) -> Markup {
    let is_own = |key: &str| {
        PERIOD.contains(&key) || FILTERS.contains(&key) || DAY_FIELDS.contains(&key) || ["all", "saved"].contains(&key)
    };
    let others = context.parameters.iter().filter(|(key, value)| !value.is_empty() && !is_own(key));
    let is_recent = context.month().is_none() && !chosen(context).is_empty();
    html! {
        div.heading {
            h1 { (printable(title)) }
            form.scope action=(context.path) aria-label="Period and filters" {
                (hidden(others.map(|(key, value)| (key.as_str(), value.as_str()))))
                details open[error.is_some()] {
                    summary { @if has_filters { "Dates and filters" } @else { "Dates" } }
                    div.fields {
                        (dates(context, error.map(|_| "date-error")))
                        @if let Some(error) = error { span.field.wide { span.error #date-error { (error) } } }
                        @if has_filters {
                            (filters(context))
                            small.wide { "In a filter, * stands for any text and ? for one character." }
                        }
                        @if let Some(window) = scope::window(context).filter(|_| is_recent) {
                            a.wide href=(fixed_link(context, window)) { "Link that always shows these dates" }
                        }
                    }
                }
                select name="period" aria-label="Period" { (period_list(context)) }
                button { "Apply" }
            }
        }
    }
}

/// The page's heading, beside its period and filters.
pub fn scoped(context: &RequestContext, title: &str) -> Markup {
    html! { (heading(context, title, true, None)) (chips(context)) }
}

pub fn heading_with_period(context: &RequestContext, title: &str) -> Markup {
    heading(context, title, false, None)
}

/// For an error page. The period or a filter may be the cause, so they stay editable.
pub fn with_error(context: &RequestContext, title: &str, error: &HttpError) -> Markup {
    let has_dates = [SHOWN_DAYS, "from", "to"].iter().any(|name| context.sent(name).is_some());
    let message = capitalized(&printable(&error.message));
    let is_about_dates = error.status == 400 && has_dates && message.contains(" day");
    html! { (heading(context, title, true, is_about_dates.then_some(&message))) (chips(context)) }
}
