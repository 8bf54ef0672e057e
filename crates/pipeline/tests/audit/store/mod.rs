//! One suite, on SQLite and on PostgreSQL.

mod accounting;
mod bills;
mod busy_hours;
mod caches;
mod clock;
mod cluster;
mod commitments;
mod damage;
mod deadlines;
mod documents;
mod export;
mod formats;
mod groups;
mod imports;
mod live;
mod months;
mod nodes;
mod nodes_lever;
mod shards;
mod totals;
mod upkeep;

use std::collections::BTreeSet;

use gputhrift_fleetsim::Fleet;
use gputhrift_ledger::Dimension;
use gputhrift_model::time::{DAY, Interval, MINUTE, Millis};
use gputhrift_pipeline::{Audit, AuditOptions, Error, Inputs, Request, demo, stored, sync};
use gputhrift_report::store::{StoreStatus, Synced};
use gputhrift_report::{Format, Report};
use gputhrift_scenario::*;
use gputhrift_sources::Silent;
use gputhrift_store::{Location, Store};
use gputhrift_testbed::Databases;
use serde_json::Value;

/// A store, by what `--store` would be given.
pub struct Kept(pub String);

impl Kept {
    pub fn new(databases: &Databases) -> Self {
        Self(databases.fresh())
    }

    pub fn of(databases: &Databases, inputs: &Inputs) -> Self {
        let kept = Self::new(databases);
        kept.add(inputs);
        kept
    }

    fn location(&self) -> Location {
        Location::parse(&self.0).unwrap()
    }

    fn open(&self) -> Store {
        Store::open(&self.location()).unwrap()
    }

    pub fn sync(&self, inputs: &Inputs, request: &Request) -> Result<Synced, Error> {
        sync::sync(inputs, request, &self.location(), &Silent)
    }

    fn add(&self, inputs: &Inputs) -> Synced {
        self.sync(inputs, &request("")).unwrap()
    }

    pub fn inputs(&self) -> Inputs {
        Inputs { store: Some(self.location()), ..Inputs::default() }
    }

    pub fn audit(&self, request: Request) -> Audit {
        Audit::run(&self.inputs(), request, &Silent).unwrap()
    }

    fn report(&self, request: Request) -> Report {
        by_tenant(
            &Audit::run(&self.inputs(), request, AuditOptions::new(&Silent).with_site_data().with_history()).unwrap(),
        )
    }

    fn status(&self) -> StoreStatus {
        stored::status(&mut self.open(), &jiff::tz::TimeZone::UTC).unwrap()
    }

    #[track_caller]
    fn assert_equals(&self, sources: &Inputs, request: Request) {
        assert_same(&self.audit(request.clone()), &Audit::run(sources, request, &Silent).unwrap());
    }
}

/// Every third device of the small fleet, MIG instances among them.
fn fleet(days: i64) -> Fleet {
    let mut fleet = small_fleet(7, days * DAY, 5 * MINUTE);
    fleet.devices = fleet.devices.into_iter().step_by(3).collect();
    fleet
}

fn table(fleet: &Fleet) -> Inputs {
    Inputs { streams: vec![demo::table("table", fleet.clone().into())], ..Inputs::default() }
}

/// Counted from [`START`].
fn part(fleet: &Fleet, from: Millis, to: Millis) -> Inputs {
    table(&fleet.during(Interval::new(START + from, START + to)))
}

fn file(text: &str) -> Inputs {
    inputs(&[("input", text.as_bytes())])
}

/// All that a document says, apart from where it was read.
fn figures(json: &str) -> Value {
    let mut document: Value = serde_json::from_str(json).unwrap();
    let fields = document.as_object_mut().unwrap();
    fields.retain(|name, _| name != "sources");
    if let Some(Value::Array(warnings)) = fields.get_mut("warnings") {
        warnings.retain(|warning| !matches!(warning["code"].as_str(), Some("gap" | "stored" | "retention")));
    }
    document
}

/// The first place where they differ.
fn difference(got: &Value, wanted: &Value) -> Option<String> {
    let inner = match (got, wanted) {
        _ if got == wanted => return None,
        (Value::Object(got), Value::Object(wanted)) => {
            wanted.iter().find_map(|(name, wanted)| Some(format!(".{name}{}", difference(got.get(name)?, wanted)?)))
        }
        (Value::Array(got), Value::Array(wanted)) => (0..)
            .zip(got.iter().zip(wanted))
            .find_map(|(position, (got, wanted))| Some(format!("[{position}]{}", difference(got, wanted)?))),
        _ => None,
    };
    inner.or_else(|| Some(format!(" is {got}, not {wanted}")))
}

#[track_caller]
fn assert_same_json(got: &str, wanted: &str) {
    assert_eq!(difference(&figures(got), &figures(wanted)), None);
}

/// In minutes from [`START`].
fn spans(audit: &Audit) -> BTreeSet<String> {
    let (view, ledger) = (audit.view(), &audit.ledger);
    let all = view.holdings().flat_map(|(id, holding)| holding.spans.states().map(move |span| (id, holding, span)));
    let described = all.filter_map(|(id, holding, span)| {
        let time = span.interval.intersect(ledger.window?)?;
        let [from, to] = [time.start, time.end].map(|at| (at - START) as f64 / MINUTE as f64);
        let (card, subject) = (&ledger.cards[id.card].card, &ledger.allocations[holding.allocation].subject);
        Some(format!("{subject} on {}/{}: {:?} from {from} to {to}", card.node, card.index, span.state))
    });
    described.collect()
}

/// In every span, in the report by every dimension at once, and in the explanation of every finding.
#[track_caller]
pub fn assert_same(got: &Audit, wanted: &Audit) {
    let [ours, theirs] = [got, wanted].map(spans);
    assert!(ours == theirs, "{:?} are not {:?}", &ours - &theirs, &theirs - &ours);
    let report = wanted.report(&Dimension::ALL);
    assert_same_json(&got.report(&Dimension::ALL).render(Format::Json, 0), &report.render(Format::Json, 0));
    for subject in report.findings.iter().map(|finding| &finding.subject).filter(|name| wanted.explain(name).is_ok()) {
        let [got, wanted] = [got, wanted].map(|audit| audit.explain(subject).unwrap().render(Format::Json));
        assert_same_json(&got, &wanted);
    }
}
