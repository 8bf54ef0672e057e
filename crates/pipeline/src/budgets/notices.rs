//! Sends one notice when a budget reaches a threshold, and one when a day's spend jumps.

use std::collections::BTreeMap;

use gputhrift_billing::budgets::{BudgetRule, Jump, LOOKBACK};
use gputhrift_ledger::Ledger;
use gputhrift_model::time::{self, DAY, Interval, Millis};
use gputhrift_notify::settings::NotifierKind;
use gputhrift_notify::{Digest, Recipient};
use gputhrift_report::Format;
use gputhrift_report::budgets::BudgetNotice;
use gputhrift_sources::Silent;
use gputhrift_store::{Location, Store};

use crate::outbox::{Outbox, Sent, plain_text};
use crate::period::Period;
use crate::signing::sha256;
use crate::{Audit, AuditOptions, Error, Inputs, Request};

/// Older data is an import of the past, and nobody needs a notice about it.
const OLDEST_DATA: Millis = 3 * DAY;
const MOST_WORKLOADS: usize = 5;

/// Does nothing without budgets, notifiers or recent data.
pub fn send_notices_from_store(request: &Request, location: &Location) -> Result<Sent, Error> {
    let is_wanted = !request.settings.budget.is_empty() && !request.settings.notifier.is_empty();
    let recent = Interval::new(request.now - OLDEST_DATA, request.now);
    if !is_wanted || !Store::open(location)?.days()?.iter().any(|day| day.present.overlaps(recent)) {
        return Ok(Sent::default());
    }
    let inputs = Inputs { store: Some(location.clone()), ..Inputs::default() };
    let recent = Request { period: Period::Last(LOOKBACK + DAY), ..request.clone() };
    send_notices(&Audit::run(&inputs, recent, AuditOptions::new(&Silent).with_history())?, request, location)
}

/// The audit must have the history, and cover the latest weeks of the store.
pub fn send_notices(audit: &Audit, request: &Request, location: &Location) -> Result<Sent, Error> {
    let (settings, mut outbox) = (&request.settings, Outbox::open(request, location)?);
    let (currency, zone) = (&settings.currency, &settings.timezone);
    let end = audit.ledger.window.unwrap_or_default().end;
    let is_recent =
        |rule: &&BudgetRule| rule.term(end, zone).is_some_and(|term| end.min(term.end) + OLDEST_DATA >= request.now);
    for rule in settings.budget.iter().filter(is_recent) {
        let Some(budget) = super::budget(audit, rule) else { continue };
        if let Some(threshold) = budget.threshold(rule) {
            // A raised limit starts the thresholds again.
            let event = format!("{} {} {threshold} {}", budget.from, budget.limit, budget.name);
            let notice = || BudgetNotice::of_threshold(&budget, currency);
            send(&mut outbox, request, rule, ("budget-threshold", &event), notice)?;
        }
        if let Some(jump) = Jump::latest(rule, &audit.spending, end, zone) {
            let day = time::zoned(jump.day.start, zone).date().to_string();
            // A tenant with several budgets gets one notice about a jump.
            let workloads = || largest_workloads(&audit.ledger, rule, jump.day);
            let notice = || BudgetNotice::of_jump(&budget, (&jump, &day), &workloads(), currency);
            send(
                &mut outbox,
                request,
                rule,
                ("budget-jump", &format!("{day} {:?} {:?}", rule.tenant, rule.cost_centre)),
                notice,
            )?;
        }
    }
    Ok(outbox.sent)
}

/// Sends it to the tenant and to the operator. A chat or a webhook that serves both gets it once.
fn send(
    outbox: &mut Outbox,
    request: &Request,
    rule: &BudgetRule,
    (kind, event): (&'static str, &str),
    notice: impl Fn() -> BudgetNotice,
) -> Result<(), Error> {
    let is_mail = |channel: &String| {
        request.settings.notifier.iter().any(|one| one.name() == channel && one.kind == NotifierKind::Mail)
    };
    let mut served: Vec<String> = Vec::new();
    for reader in rule.tenant.clone().map(Recipient::Tenant).into_iter().chain([Recipient::Operator]) {
        let mut channels = outbox.channels_to(&reader);
        channels.retain(|channel| is_mail(channel) || !served.contains(channel));
        let to = if reader == Recipient::Operator { "operator" } else { "tenant" };
        let id = format!("{kind}-{}", &sha256(&format!("{to} {event}"))[..16]);
        outbox.send_once(&id, &channels, || {
            let notice = notice();
            Digest {
                id: id.clone(),
                kind,
                reader: reader.clone(),
                text: plain_text(|format| notice.render(format)),
                html: notice.render(Format::Html),
                title: notice.title,
                link: request.settings.server.url.as_ref().map(|url| format!("{url}/")),
            }
        })?;
        served.extend(channels);
    }
    Ok(())
}

/// The name, the user and the GPU-hours of the budget's largest workloads in a day. The tasks of an array and the pods
/// of a controller are one workload.
fn largest_workloads(ledger: &Ledger, rule: &BudgetRule, day: Interval) -> Vec<(String, String, f64)> {
    let mut hours: BTreeMap<(String, &String), f64> = BTreeMap::new();
    for allocation in ledger.allocations.iter().filter(|one| rule.covers(&one.tenant, &one.cost_centre)) {
        let shares = allocation.holdings.iter().flat_map(|&id| &ledger.holding(id).shares);
        let held: f64 =
            shares.filter_map(|&(time, share)| Some(share.over(time.intersect(day)?.length()).hours())).sum();
        let name = match allocation.scheduler.as_deref().filter(|record| !record.controller.is_empty()) {
            Some(record) if record.name.is_empty() => record.controller.clone(),
            Some(record) => format!("{} ({})", record.controller, record.name),
            None => allocation.subject.clone(),
        };
        if held > 0.0 {
            *hours.entry((name, &allocation.owner.user)).or_default() += held;
        }
    }
    let mut all: Vec<_> = hours.into_iter().map(|((name, user), hours)| (name, user.clone(), hours)).collect();
    all.sort_by(|a, b| b.2.total_cmp(&a.2));
    all.truncate(MOST_WORKLOADS);
    all
}
