//! Sends each reader their part of the last day, week and month, once.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_actions::{Digest, Notifiers, Reader};
use gputhrift_ledger::{Confines, Dimension, Filter};
use gputhrift_model::settings::Settings;
use gputhrift_model::telemetry::UNATTRIBUTED;
use gputhrift_model::time::{self, HOUR, Interval, MINUTE, Millis};
use gputhrift_report::{Audience, Format, Report};
use gputhrift_sources::Silent;
use gputhrift_store::{Location, Store};
use jiff::ToSpan;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::period::Period;
use crate::signing::sha256;
use crate::{Audit, Error, Inputs, Request};

/// A copy that claimed a digest so long ago, and never said that it went, has died.
const CLAIM_LASTS: Millis = HOUR;
const TOP: usize = 10;

/// The store keeps these by the names of their fields.
#[derive(Serialize, Deserialize)]
struct Receipt {
    at: Millis,
    is_sent: bool,
}

#[derive(Debug, Default)]
pub struct Sent {
    pub digests: usize,
    /// By channel. The next run tries those again.
    pub failures: BTreeMap<String, String>,
}

/// One view of one period.
struct Edition {
    audience: Audience,
    name: &'static str,
    /// The first day, and the one after the last.
    days: (Date, Date),
}

/// The latest of each kind whose hour has come.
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
        .map(|(_, audience, name, end, length)| Edition {
            audience,
            name,
            days: (end.saturating_sub(length), end),
        })
        .collect()
}

/// `inputs` give the site's tables. An edition waits until the store has been read to its end.
pub fn send(inputs: &Inputs, request: &Request, location: &Location) -> Result<Sent, Error> {
    let settings = &request.settings;
    let notifiers = Notifiers::new(settings).map_err(Error::BadInput)?;
    let mut post = Post {
        store: Store::open_or_create(location)?,
        notifiers,
        request,
        down: BTreeSet::new(),
        sent: Sent::default(),
    };
    let days = post.store.days()?;
    for edition in editions(settings, request.now) {
        let [from, to] =
            [edition.days.0, edition.days.1].map(|day| time::midnight(day, &settings.timezone).unwrap_or(0));
        let is_read =
            days.last().and_then(|day| day.read.hull()).is_some_and(|read| read.end + 15 * MINUTE >= to);
        let has_hours = days.iter().any(|day| day.present.overlaps(Interval::new(from, to)));
        let mark = format!("edition {}", edition.name);
        let latest: Option<Date> = post.store.records(&mark)?.pop();
        if !is_read || !has_hours || latest >= Some(edition.days.1) {
            continue;
        }
        let inputs = Inputs { store: Some(location.clone()), site: inputs.site.clone(), ..Inputs::default() };
        let period = Period::Between { from: Some(from), to: Some(to) };
        if post.publish(
            &edition,
            &Audit::with_history(&inputs, Request { period, ..request.clone() }, &Silent)?,
        )? {
            post.store.change_record(&mark, |latest| *latest = Some(edition.days.1))?;
            // The receipts of this edition stay, for a copy that is still at work on it.
            latest
                .map(|earlier| post.store.remove_records(&format!("digest {}-{earlier}", edition.name)))
                .transpose()?;
        }
    }
    Ok(post.sent)
}

struct Post<'a> {
    store: Store,
    notifiers: Notifiers<'a>,
    request: &'a Request,
    down: BTreeSet<String>,
    sent: Sent,
}

impl Post<'_> {
    /// Returns whether every reader has it.
    fn publish(&mut self, edition: &Edition, audit: &Audit) -> Result<bool, Error> {
        let mut is_whole = true;
        for (reader, filter) in readers(edition.audience, audit) {
            let id = format!("{}-{}-{}", edition.name, edition.days.1, &sha256(&identity(&reader))[..16]);
            let mut digest = None;
            for channel in
                self.notifiers.channels_to(&reader).into_iter().map(str::to_owned).collect::<Vec<_>>()
            {
                let (name, now) = (format!("digest {id} {channel}"), self.request.now);
                let earlier =
                    self.store.change_record(&name, |receipt: &mut Option<Receipt>| match receipt {
                        Some(Receipt { at, is_sent }) if *is_sent || now < *at + CLAIM_LASTS => {
                            Some(*is_sent)
                        }
                        _ if self.down.contains(&channel) => Some(false),
                        _ => receipt.replace(Receipt { at: now, is_sent: false }).and(None),
                    })?;
                if let Some(is_sent) = earlier {
                    is_whole &= is_sent;
                    continue;
                }
                let digest = digest.get_or_insert_with(|| write(&id, edition, &reader, &filter, audit));
                let failure = self.notifiers.send_digest(&channel, digest).err();
                self.store.change_record(&name, |receipt| {
                    *receipt = failure.is_none().then_some(Receipt { at: now, is_sent: true })
                })?;
                (is_whole, self.sent.digests) =
                    (is_whole && failure.is_none(), self.sent.digests + usize::from(failure.is_none()));
                if let Some(failure) = failure {
                    self.down.extend(failure.is_down.then(|| channel.clone()));
                    self.sent.failures.insert(channel, failure.cause);
                }
            }
        }
        Ok(is_whole)
    }
}

fn identity(reader: &Reader) -> String {
    match reader {
        Reader::User(name) => format!("user {name}"),
        Reader::Tenant(name) => format!("tenant {name}"),
        Reader::Operator => "operator".to_owned(),
        Reader::Head(_) => "head".to_owned(),
    }
}

fn readers(audience: Audience, audit: &Audit) -> Vec<(Reader, Filter)> {
    let mut tenants_of: BTreeMap<&str, BTreeSet<&String>> = BTreeMap::new();
    audit
        .ledger
        .allocations
        .iter()
        .for_each(|one| _ = tenants_of.entry(&one.owner.user).or_default().insert(&one.tenant));
    let confined = |tenants: Vec<String>, user| Filter::default().confined(Confines { tenants, user });
    match audience {
        Audience::Daily => {
            let users = tenants_of.into_iter().filter(|(user, _)| !user.is_empty());
            users
                .map(|(user, tenants)| {
                    (
                        Reader::User(user.to_owned()),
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
                .map(|tenant| (Reader::Tenant(tenant.clone()), confined(vec![tenant.clone()], None)));
            each.chain([(Reader::Operator, Filter::default())]).collect()
        }
        _ => vec![(Reader::Head(audit.settings().digests.head.clone()), Filter::default())],
    }
}

fn write(id: &str, edition: &Edition, reader: &Reader, filter: &Filter, audit: &Audit) -> Digest {
    let (from, to) = edition.days;
    let (title, by) = match (edition.audience, reader) {
        (Audience::Daily, _) => (format!("Your GPUs on {from}"), Dimension::Workload),
        (_, Reader::Tenant(tenant)) => {
            (format!("The GPUs of {tenant} in the week from {from}"), Dimension::Tenant)
        }
        (Audience::Weekly, _) => (format!("The GPU fleet in the week from {from}"), Dimension::Tenant),
        _ => (format!("The GPU fleet in {}", from.strftime("%B %Y")), Dimension::Tenant),
    };
    let report = Report { audience: edition.audience, ..audit.report_of(&audit.view_through(filter), &[by]) };
    let path = match edition.audience {
        Audience::Monthly => format!("/monthly?month={}", from.strftime("%Y-%m")),
        _ => format!("/?from={from}&to={to}"),
    };
    Digest {
        id: id.to_owned(),
        reader: reader.clone(),
        title,
        text: anstream::adapter::strip_str(&report.render(Format::Text { width: 76 }, TOP)).to_string(),
        html: report.render(Format::Html, TOP),
        link: audit.settings().server.url.as_ref().map(|url| format!("{url}{path}")),
    }
}
