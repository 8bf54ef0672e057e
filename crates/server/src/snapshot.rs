//! The store as it was after one sync, and the reports that have been made of it.

use std::sync::{Arc, Mutex, OnceLock};

use gputhrift_ledger::{Dimension, Filter};
use gputhrift_model::time::{DAY, Interval, Millis};
use gputhrift_pipeline::period::Period;
use gputhrift_pipeline::{Audit, Error, Request, stored};
use gputhrift_report::document::Totals;
use gputhrift_report::store::StoreStatus;
use gputhrift_report::{Report, totals};
use gputhrift_sources::Silent;

use crate::site::{Site, locked};

pub const USUAL_PERIOD: Period = Period::Last(30 * DAY);
/// A month of 1,024 GPUs takes some 400 MB.
const OTHER_LEDGERS: usize = 2;
const READINGS: usize = 128;
/// The dearest tenants' pages, and as many of those that were asked for, are made before a snapshot is shown.
const MADE_AHEAD: usize = 24;

#[derive(Clone, PartialEq)]
pub struct Question {
    pub period: Period,
    pub filter: Filter,
    pub by: Vec<Dimension>,
}

pub struct Reading {
    pub report: Report,
    /// By local day.
    pub days: Vec<(String, Totals)>,
    /// Of the period before, for the fleet or for one tenant.
    pub previous: Option<Totals>,
}

pub struct Snapshot {
    pub status: StoreStatus,
    pub extent: Interval,
    /// Until when any GPU's activity is known.
    pub measured_until: Option<Millis>,
    pub usual: Arc<Audit>,
    others: Cache<Period, Audit>,
    readings: Cache<Question, Reading>,
    loading: Mutex<()>,
}

type Slot<V> = Arc<OnceLock<Result<Arc<V>, Error>>>;

/// The most recently used. Those who ask for one that is being made wait for it.
struct Cache<K, V>(Mutex<Vec<(K, Slot<V>)>>);

impl<K: PartialEq + Clone, V> Cache<K, V> {
    fn get(&self, key: &K, most: usize, make: impl FnOnce() -> Result<V, Error>) -> Result<Arc<V>, Error> {
        let mut entries = locked(&self.0);
        let known =
            entries.iter().position(|(known, _)| known == key).map(|position| entries.remove(position).1);
        let slot = known.unwrap_or_default();
        entries.insert(0, (key.clone(), slot.clone()));
        entries.truncate(most);
        drop(entries);
        slot.get_or_init(|| make().map(Arc::new))
            .clone()
            .inspect_err(|_| locked(&self.0).retain(|(known, _)| known != key))
    }
}

impl Question {
    /// Broken down one level below what the filter names.
    pub fn new(period: Period, filter: Filter) -> Self {
        let by = match (&filter.tenants[..], filter.users.is_empty() && filter.workloads.is_empty()) {
            (_, false) => Dimension::Workload,
            ([_], true) => Dimension::User,
            _ => Dimension::Tenant,
        };
        Self { period, filter, by: vec![by] }
    }
}

/// A longer time than the store has would only add days without data.
fn within(period: Period, extent: Interval) -> Period {
    if matches!(period, Period::Last(length) if length >= extent.length()) { Period::ALL } else { period }
}

fn load(site: &Site, period: Period) -> Result<Audit, Error> {
    Audit::with_history(&site.stored(), Request { period, ..site.request() }, &Silent)
}

impl Snapshot {
    /// `None` while the store is empty.
    pub fn read(site: &Site, earlier: Option<&Self>) -> Result<Option<Self>, Error> {
        let mut store = site.store()?;
        let Some(extent) = store.days()?.iter().filter_map(|day| day.present.hull()).reduce(Interval::hull)
        else {
            return Ok(None);
        };
        let usual = Arc::new(load(site, within(USUAL_PERIOD, extent))?);
        let snapshot = Self {
            status: stored::status(&mut store, &site.settings().timezone)?,
            extent,
            measured_until: usual.ledger.measured.hull().map(|time| time.end),
            usual,
            others: Cache(Mutex::default()),
            readings: Cache(Mutex::default()),
            loading: Mutex::default(),
        };
        let fleet = snapshot.reading(site, &Question::new(USUAL_PERIOD, Filter::default()))?;
        let tenants = fleet
            .report
            .tenants
            .iter()
            .map(|tenant| Filter { tenants: vec![tenant.name.clone()], ..Filter::default() });
        let asked: Vec<Question> = earlier
            .iter()
            .flat_map(|earlier| {
                locked(&earlier.readings.0).iter().map(|(question, _)| question.clone()).collect::<Vec<_>>()
            })
            .collect();
        let asked = asked.into_iter().filter(|question| question.period == USUAL_PERIOD).take(MADE_AHEAD);
        for question in
            tenants.take(MADE_AHEAD).map(|filter| Question::new(USUAL_PERIOD, filter)).chain(asked)
        {
            snapshot.reading(site, &question)?;
        }
        Ok(Some(snapshot))
    }

    pub fn audit(&self, site: &Site, period: Period) -> Result<Arc<Audit>, Error> {
        let period = within(period, self.extent);
        if period == within(USUAL_PERIOD, self.extent) {
            return Ok(self.usual.clone());
        }
        self.refuse_a_long_one(site, period)?;
        self.others.get(&period, OTHER_LEDGERS, || {
            let _alone = locked(&self.loading);
            load(site, period)
        })
    }

    pub fn refuse_a_long_one(&self, site: &Site, period: Period) -> Result<(), Error> {
        let longest = site.settings().server.longest_days;
        let length = match within(period, self.extent) {
            Period::Last(length) => length,
            Period::Between { from, to } => to.unwrap_or(self.extent.end) - from.unwrap_or(self.extent.start),
        };
        // A change of the clocks makes some days an hour longer.
        if length / DAY > i64::from(longest.get()) {
            return Err(Error::BadInput(format!(
                "a period here may have {longest} days; `gputhrift report` takes longer ones"
            )));
        }
        Ok(())
    }

    pub fn reading(&self, site: &Site, question: &Question) -> Result<Arc<Reading>, Error> {
        self.readings.get(question, READINGS, || {
            let (audit, filter) = (self.audit(site, question.period)?, &question.filter);
            let view = audit.view_through(filter);
            let previous = audit.previous().and_then(|previous| {
                match (&filter.tenants[..], filter.conditions().len()) {
                    (_, 0) => Some(&previous.fleet),
                    ([tenant], 1) if filter.keeps_tenant(tenant) => previous.tenants.get(tenant),
                    _ => None,
                }
            });
            Ok(Reading {
                report: audit.report_of(&view, &question.by),
                days: view
                    .tallies(&[Dimension::Day])
                    .into_iter()
                    .map(|(day, tally)| (day.concat(), totals(&tally)))
                    .collect(),
                previous: previous.cloned(),
            })
        })
    }
}
