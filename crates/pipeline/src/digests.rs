//! Sends the daily, weekly and monthly digests. Each recipient gets their own part, once.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_ledger::{AccessScope, Dimension, Filter};
use gputhrift_model::telemetry::UNATTRIBUTED;
use gputhrift_model::time::{self, Interval, MINUTE, Millis};
use gputhrift_notify::{Digest, Recipient};
use gputhrift_report::{Audience, Format, Report};
use gputhrift_sources::Silent;
use gputhrift_store::Location;
use jiff::ToSpan;
use jiff::civil::Date;

use crate::Settings;
use crate::outbox::{Outbox, Sent, plain_text};
use crate::period::Period;
use crate::signing::sha256;
use crate::{Audit, AuditOptions, Error, Inputs, Request};

const TOP: usize = 10;

/// One kind of digest for one period.
struct Edition {
    audience: Audience,
    name: &'static str,
    /// The first day, and the one after the last.
    days: (Date, Date),
}

/// The latest edition of each enabled kind that is due.
fn editions(settings: &Settings, now: Millis) -> Vec<Edition> {
    let (own, local) = (&settings.digests, time::zoned(now, &settings.timezone));
    let today = local.date().saturating_sub(i64::from(local.hour() < own.hour as i8).days());
    let week = today.saturating_sub(i64::from(today.weekday().since(own.weekday)).days());
    let month = today.first_of_month();
    let all = [
        (own.daily, Audience::Daily, "daily", today, 1.day()),
        (own.weekly, Audience::Weekly, "weekly", week, 7.days()),
        (own.monthly, Audience::Monthly, "monthly", month, 1.month()),
    ];
    let wanted = all.into_iter().filter(|one| one.0);
    wanted
        .map(|(_, audience, name, end, length)| Edition { audience, name, days: (end.saturating_sub(length), end) })
        .collect()
}

/// `inputs` give the site's tables. An edition waits until the store has been read to its end.
pub fn send(inputs: &Inputs, request: &Request, location: &Location) -> Result<Sent, Error> {
    let settings = &request.settings;
    let mut outbox = Outbox::open(request, location)?;
    let days = outbox.store.days()?;
    for edition in editions(settings, request.now) {
        let [from, to] =
            [edition.days.0, edition.days.1].map(|day| time::midnight(day, &settings.timezone).unwrap_or(0));
        let is_read = days.last().and_then(|day| day.read.hull()).is_some_and(|read| read.end + 15 * MINUTE >= to);
        let has_hours = days.iter().any(|day| day.present.overlaps(Interval::new(from, to)));
        let mark = format!("edition {}", edition.name);
        let latest: Option<Date> = outbox.store.records(&mark)?.pop();
        if !is_read || !has_hours || latest >= Some(edition.days.1) {
            continue;
        }
        let inputs = Inputs { store: Some(location.clone()), site: inputs.site.clone(), ..Inputs::default() };
        let period = Period::Between { from: Some(from), to: Some(to) };
        let options = AuditOptions::new(&Silent).with_site_data().with_history();
        let audit = Audit::run(&inputs, Request { period, ..request.clone() }, options)?;
        if publish(&mut outbox, &edition, &audit)? {
            outbox.store.change_record(&mark, |latest| *latest = Some(edition.days.1))?;
            // The receipts of this edition stay, for another instance that is still sending it.
            if let Some(earlier) = latest {
                outbox.store.remove_records(&format!("digest {}-{earlier}", edition.name))?;
            }
        }
    }
    Ok(outbox.sent)
}

/// Returns whether every reader has it.
fn publish(outbox: &mut Outbox, edition: &Edition, audit: &Audit) -> Result<bool, Error> {
    let mut all_sent = true;
    for (reader, filter) in readers(edition.audience, audit) {
        let id = format!("{}-{}-{}", edition.name, edition.days.1, &sha256(&identity(&reader))[..16]);
        let channels = outbox.channels_to(&reader);
        all_sent &= outbox.send_once(&id, &channels, || write(&id, edition, &reader, &filter, audit))?;
    }
    Ok(all_sent)
}

fn identity(reader: &Recipient) -> String {
    match reader {
        Recipient::User(name) => format!("user {name}"),
        Recipient::Tenant(name) => format!("tenant {name}"),
        Recipient::Operator => "operator".to_owned(),
        Recipient::Head(_) => "head".to_owned(),
    }
}

fn readers(audience: Audience, audit: &Audit) -> Vec<(Recipient, Filter)> {
    let mut tenants_of: BTreeMap<&str, BTreeSet<&String>> = BTreeMap::new();
    for allocation in &audit.ledger.allocations {
        tenants_of.entry(&allocation.owner.user).or_default().insert(&allocation.tenant);
    }
    let confined = |tenants: Vec<String>, user| Filter::default().confined(AccessScope { tenants, user });
    match audience {
        Audience::Daily => {
            let users = tenants_of.into_iter().filter(|(user, _)| !user.is_empty());
            users
                .map(|(user, tenants)| {
                    (
                        Recipient::User(user.to_owned()),
                        confined(tenants.into_iter().cloned().collect(), Some(user.to_owned())),
                    )
                })
                .collect()
        }
        Audience::Weekly => {
            let tenants: BTreeSet<&String> =
                tenants_of.into_values().flatten().filter(|&tenant| tenant != UNATTRIBUTED).collect();
            let each = tenants
                .into_iter()
                .map(|tenant| (Recipient::Tenant(tenant.clone()), confined(vec![tenant.clone()], None)));
            each.chain([(Recipient::Operator, Filter::default())]).collect()
        }
        _ => vec![(Recipient::Head(audit.settings().digests.head.clone()), Filter::default())],
    }
}

fn write(id: &str, edition: &Edition, reader: &Recipient, filter: &Filter, audit: &Audit) -> Digest {
    let (from, to) = edition.days;
    let (title, by) = match (edition.audience, reader) {
        (Audience::Daily, _) => (format!("Your GPU usage on {from}"), Dimension::Workload),
        (_, Recipient::Tenant(tenant)) => {
            (format!("GPU usage of {tenant} in the week starting {from}"), Dimension::Tenant)
        }
        (Audience::Weekly, _) => (format!("GPU fleet usage in the week starting {from}"), Dimension::Tenant),
        _ => (format!("GPU fleet usage in {}", from.strftime("%B %Y")), Dimension::Tenant),
    };
    let report = Report { audience: edition.audience, ..audit.report_of(&audit.view_through(filter), &[by]) };
    let path = match edition.audience {
        Audience::Monthly => format!("/monthly?month={}", from.strftime("%Y-%m")),
        _ => format!("/?from={from}&to={to}"),
    };
    Digest {
        id: id.to_owned(),
        kind: "digest",
        reader: reader.clone(),
        title,
        text: plain_text(|format| report.render(format, TOP)),
        html: report.render(Format::Html, TOP),
        link: audit.settings().server.url.as_ref().map(|url| format!("{url}{path}")),
    }
}
