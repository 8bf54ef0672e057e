//! Reads what the budgets count, which may start long before a report's window.

mod cache;
mod notices;

use std::sync::Arc;

use gputhrift_billing::budgets::{Budget, BudgetRule, Spending};
use gputhrift_ledger::Filter;
use gputhrift_model::time::{self, Interval, Millis};
use gputhrift_sources::Progress;

pub use self::cache::SpendingCache;
pub use self::notices::{send_notices, send_notices_from_store};
use crate::period::Period;
use crate::{Audit, Error, Inputs, Request};

fn spending_of(audit: &Audit) -> Spending {
    Spending::new(&audit.view_through(&Filter::default()), &audit.settings().billing_config())
}

/// The spending from the start of the earliest term to the end of the audit's window.
pub(crate) fn spending(
    inputs: &Inputs,
    audit: &Audit,
    cache: Option<&SpendingCache>,
    progress: &dyn Progress,
) -> Result<Spending, Error> {
    let (settings, window) = (audit.settings(), audit.ledger.window.unwrap_or_default());
    let zone = &settings.timezone;
    let mut spending = spending_of(audit);
    let starts = settings.budget.iter().filter_map(|rule| rule.term(window.end, zone)).map(|term| term.start);
    let start = starts.fold(window.start, Millis::min);
    let has_read_everything = audit.request.period.ends(window.end).0.is_none() && !inputs.is_live();
    let mut end = if has_read_everything { start } else { window.start };
    while start < end {
        // A store is read month by month, so that a long term needs no more memory than a short one.
        let month = time::midnight(time::zoned(end - 1, zone).date().first_of_month(), zone);
        let from = month.filter(|_| inputs.store.is_some()).map_or(start, |month| month.max(start));
        let request = Request { period: Period::Between { from: Some(from), to: Some(end) }, ..audit.request.clone() };
        let read = || Audit::run(inputs, request, progress).map(|earlier| Arc::new(spending_of(&earlier)));
        let earlier = match cache.zip(inputs.store.as_ref()) {
            Some((cache, store)) => cache.get_or_read(store, Interval::new(from, end), read),
            None => read(),
        };
        match earlier {
            Ok(earlier) => spending.extend(&earlier),
            // The inputs have been read once, so this means that they lack that time. The budget shows the gap.
            Err(error) if error.is_bad_input() => {}
            Err(error) => return Err(error),
        }
        end = from;
    }
    let read = Interval::new(start, window.end);
    for statement in audit.closed_months.iter().map(|closed| &closed.statement) {
        if read.intersect(statement.month) == Some(statement.month) && statement.currency == settings.currency {
            spending.settle(statement.month, statement.payers());
        }
    }
    Ok(spending)
}

fn budget(audit: &Audit, rule: &BudgetRule) -> Option<Budget> {
    Budget::new(rule, &audit.spending, audit.ledger.window?.end, &audit.settings().timezone)
}

/// A filter chooses which budgets are shown, and never changes their figures. A cost center may have several tenants,
/// and a single user is not shown the tenant's spend.
pub(crate) fn visible(audit: &Audit, filter: &Filter) -> Vec<Budget> {
    let is_for_one_user = filter.confines.as_ref().is_some_and(|confines| confines.user.is_some());
    let is_visible = |rule: &&BudgetRule| match &rule.tenant {
        Some(tenant) => filter.keeps_tenant(tenant) && !is_for_one_user,
        None => filter.tenants.is_empty() && filter.confines.is_none(),
    };
    audit.settings().budget.iter().filter(is_visible).filter_map(|rule| budget(audit, rule)).collect()
}
