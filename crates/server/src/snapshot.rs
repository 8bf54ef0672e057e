//! The store as it was after one sync, with a cache of the reports made from it.

use std::sync::{Arc, Mutex, OnceLock};

use gputhrift_billing::{Tally, View};
use gputhrift_capacity::Question;
use gputhrift_ledger::{CardRecord, Dimension, Filter};
use gputhrift_model::time::{self, DAY, Interval, Millis};
use gputhrift_pipeline::period::Period;
use gputhrift_pipeline::{Audit, AuditOptions, Error, Request, stored};
use gputhrift_report::capacity::CapacityReport;
use gputhrift_report::document::Totals;
use gputhrift_report::store::StoreStatus;
use gputhrift_report::{Report, totals};
use gputhrift_savings::measuring::PaymentHistory;
use gputhrift_savings::tracking::FindingId;
use gputhrift_sources::Silent;
use jiff::civil::Date;

use crate::config::ServerConfig;
use crate::findings::decisions::DecisionCache;
use crate::lock::locked;
use crate::names::Names;
use crate::reply::HttpError;

pub const DEFAULT_PERIOD: Period = Period::Last(30 * DAY);
/// How many ledgers of other periods are cached. A month of 1,024 GPUs takes about 400 MB.
const OTHER_LEDGERS: usize = 2;
const CACHED_REPORTS: usize = 128;
const CACHED_NAME_LISTS: usize = 32;
/// Before a snapshot is published, reports are made for this many of the most expensive tenants, and for this many
/// recent queries.
const MADE_AHEAD: usize = 24;

#[derive(Debug, Clone, thiserror::Error)]
pub enum SnapshotError {
    #[error(
        "this server shows periods of up to {max_days} days. Choose fewer days, or ask an operator for a longer report."
    )]
    PeriodTooLong { max_days: u16 },
    #[error(transparent)]
    Question(Error),
    #[error(transparent)]
    Read(#[from] Error),
}

impl From<SnapshotError> for HttpError {
    fn from(error: SnapshotError) -> Self {
        match error {
            SnapshotError::PeriodTooLong { .. } | SnapshotError::Question(_) => Self::bad(error.to_string()),
            // The store has no data for the period. Its message names the store, so it is internal.
            SnapshotError::Read(error) if error.is_bad_input() => Self::internal(404, &error),
            SnapshotError::Read(error) => error.into(),
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct ReportQuery {
    pub period: Period,
    pub filter: Filter,
    pub by: Vec<Dimension>,
}

pub type CapacityQuery = (Period, Filter, Question);

pub struct Day {
    pub date: Date,
    /// The part of the day that is in the window.
    pub time: Interval,
    pub is_whole: bool,
    pub totals: Totals,
}

pub struct CachedReport {
    pub report: Report,
    pub filter: Filter,
    finding_ids: OnceLock<Vec<FindingId>>,
    /// Every local day of the window, also one without any use.
    pub days: Vec<Day>,
    /// The name, the model and the totals of each GPU. It is empty unless the filter names nodes.
    pub gpus: Vec<(String, String, Totals)>,
    /// Totals of the previous period. They are known only for the whole fleet or for one tenant.
    pub previous: Option<Totals>,
}

impl CachedReport {
    /// In the order of the report's findings.
    pub fn finding_ids(&self) -> &[FindingId] {
        self.finding_ids.get_or_init(|| self.report.findings.iter().map(|one| FindingId::of(&one.key)).collect())
    }
}

pub struct Snapshot {
    pub status: StoreStatus,
    pub extent: Interval,
    /// The time at which the GPU telemetry ends.
    pub measured_until: Option<Millis>,
    pub usual: Arc<Audit>,
    /// What was paid in the usual period. It is summed when the first fix is measured.
    pub payments: OnceLock<PaymentHistory>,
    /// All snapshots share it.
    pub decisions: Arc<DecisionCache>,
    others: Cache<Period, Audit>,
    reports: Cache<ReportQuery, CachedReport>,
    answers: Cache<CapacityQuery, CapacityReport>,
    names: Cache<(Period, Filter), Names>,
    loading: Mutex<()>,
    replaying: Mutex<()>,
}

type Slot<V> = Arc<OnceLock<Result<Arc<V>, SnapshotError>>>;

/// A least-recently-used cache. A request for a value that is still being made waits for that value.
struct Cache<K, V>(Mutex<Vec<(K, Slot<V>)>>);

impl<K: PartialEq + Clone, V> Cache<K, V> {
    fn get(
        &self,
        key: &K,
        most: usize,
        make: impl FnOnce() -> Result<V, SnapshotError>,
    ) -> Result<Arc<V>, SnapshotError> {
        let mut entries = locked(&self.0);
        let known = entries.iter().position(|(known, _)| known == key).map(|position| entries.remove(position).1);
        let slot = known.unwrap_or_default();
        entries.insert(0, (key.clone(), slot.clone()));
        entries.truncate(most);
        drop(entries);
        slot.get_or_init(|| make().map(Arc::new))
            .clone()
            .inspect_err(|_| locked(&self.0).retain(|(known, _)| known != key))
    }
}

impl ReportQuery {
    /// Chooses a breakdown one level below the filter: by tenant, by user, or by workload.
    pub fn new(period: Period, filter: Filter) -> Self {
        let by = match (&filter.tenants[..], filter.users.is_empty() && filter.workloads.is_empty()) {
            (_, false) => Dimension::Workload,
            ([_], true) => Dimension::User,
            _ => Dimension::Tenant,
        };
        Self { period, filter, by: vec![by] }
    }
}

/// Shortens a period that is longer than the stored data, because the extra days would be empty.
fn within(period: Period, extent: Interval) -> Period {
    if matches!(period, Period::Last(length) if length >= extent.length()) { Period::ALL } else { period }
}

fn days(view: &View, report: &Report) -> Vec<Day> {
    let Some(window) = view.ledger.window else { return Vec::new() };
    let day = |whole: Interval| {
        let (date, time) = (time::zoned(whole.start, view.zone).date(), whole.intersect(window)?);
        let totals = report.days.get(&date.to_string()).cloned().unwrap_or_default();
        Some(Day { date, time, is_whole: time == whole, totals })
    };
    time::days_in(window, view.zone).filter_map(day).collect()
}

fn gpus(view: &View) -> Vec<(String, String, Totals)> {
    let gpu = |(card, record): (usize, &CardRecord)| {
        let mut tally = Tally::default();
        if view.filter.keeps_whole(record) {
            tally.unallocated = view.unallocated_on(card);
        }
        for (id, _) in view.holdings_on(card) {
            tally.merge(view.tally_of(id));
        }
        (record.card.name(), record.model_name().to_owned(), totals(&tally))
    };
    view.cards().map(gpu).collect()
}

fn load(config: &ServerConfig, period: Period) -> Result<Audit, Error> {
    let options = AuditOptions::new(&Silent).with_site_data().with_history();
    Audit::run(&config.stored_inputs(), Request { period, ..config.current_request() }, options)
}

impl Snapshot {
    /// `None` while the store is empty.
    pub fn read(config: &ServerConfig, earlier: Option<&Self>) -> Result<Option<Self>, Error> {
        let mut store = config.store()?;
        let Some(extent) = store.days()?.iter().filter_map(|day| day.present.hull()).reduce(Interval::hull) else {
            return Ok(None);
        };
        let usual = Arc::new(load(config, within(DEFAULT_PERIOD, extent))?);
        let decisions: Arc<DecisionCache> = earlier.map(|earlier| earlier.decisions.clone()).unwrap_or_default();
        decisions.reload(&mut store)?;
        let snapshot = Self {
            status: stored::overview(&mut store, &config.settings().timezone)?,
            extent,
            measured_until: usual.ledger.measured.hull().map(|time| time.end),
            usual,
            payments: OnceLock::new(),
            decisions,
            others: Cache(Mutex::default()),
            reports: Cache(Mutex::default()),
            answers: Cache(Mutex::default()),
            names: Cache(Mutex::default()),
            loading: Mutex::default(),
            replaying: Mutex::default(),
        };
        let fleet = snapshot
            .cached_report(config, &ReportQuery::new(DEFAULT_PERIOD, Filter::default()))
            .map_err(Error::failure)?;
        let tenants = fleet
            .report
            .tenants
            .iter()
            .map(|tenant| Filter { tenants: vec![tenant.name.clone()], ..Filter::default() });
        let asked: Vec<ReportQuery> = earlier
            .iter()
            .flat_map(|earlier| locked(&earlier.reports.0).iter().map(|(query, _)| query.clone()).collect::<Vec<_>>())
            .collect();
        let asked = asked.into_iter().filter(|query| query.period == DEFAULT_PERIOD).take(MADE_AHEAD);
        for query in tenants.take(MADE_AHEAD).map(|filter| ReportQuery::new(DEFAULT_PERIOD, filter)).chain(asked) {
            snapshot.cached_report(config, &query).map_err(Error::failure)?;
        }
        snapshot.names(config, (DEFAULT_PERIOD, Filter::default())).map_err(Error::failure)?;
        Ok(Some(snapshot))
    }

    pub fn audit(&self, config: &ServerConfig, period: Period) -> Result<Arc<Audit>, SnapshotError> {
        let period = within(period, self.extent);
        if period == within(DEFAULT_PERIOD, self.extent) {
            return Ok(self.usual.clone());
        }
        self.check_length(config, period)?;
        self.others.get(&period, OTHER_LEDGERS, || {
            let _one_at_a_time = locked(&self.loading);
            Ok(load(config, period)?)
        })
    }

    fn check_length(&self, config: &ServerConfig, period: Period) -> Result<(), SnapshotError> {
        let longest = config.settings().server.longest_days;
        let length = match within(period, self.extent) {
            Period::Last(length) => length,
            Period::Between { from, to } => to.unwrap_or(self.extent.end) - from.unwrap_or(self.extent.start),
        };
        // Daylight saving time makes some days an hour longer.
        if length / DAY > i64::from(longest.get()) {
            return Err(SnapshotError::PeriodTooLong { max_days: longest.get() });
        }
        Ok(())
    }

    pub fn names(&self, config: &ServerConfig, query: (Period, Filter)) -> Result<Arc<Names>, SnapshotError> {
        self.names.get(&query, CACHED_NAME_LISTS, || {
            let audit = self.audit(config, query.0)?;
            Ok(Names::new(&audit.view_through(&query.1), &config.settings().lever_config()))
        })
    }

    pub fn capacity(&self, config: &ServerConfig, query: CapacityQuery) -> Result<Arc<CapacityReport>, SnapshotError> {
        self.answers.get(&query, CACHED_REPORTS, || {
            let (period, filter, question) = &query;
            let audit = self.audit(config, *period)?;
            let _one_at_a_time = locked(&self.replaying);
            audit.capacity(&audit.view_through(filter), question).map_err(SnapshotError::Question)
        })
    }

    pub fn cached_report(
        &self,
        config: &ServerConfig,
        query: &ReportQuery,
    ) -> Result<Arc<CachedReport>, SnapshotError> {
        self.reports.get(query, CACHED_REPORTS, || {
            let audit = self.audit(config, query.period)?;
            let filter = &query.filter;
            let view = audit.view_through(filter);
            let previous =
                audit.previous().and_then(|previous| match (&filter.tenants[..], filter.conditions().len()) {
                    (_, 0) => Some(&previous.fleet),
                    ([tenant], 1) if filter.keeps_tenant(tenant) => previous.tenants.get(tenant),
                    _ => None,
                });
            let report = audit.report_of(&view, &query.by);
            Ok(CachedReport {
                days: days(&view, &report),
                report,
                filter: filter.clone(),
                finding_ids: OnceLock::new(),
                gpus: if filter.nodes.is_empty() { Vec::new() } else { gpus(&view) },
                previous: previous.cloned(),
            })
        })
    }
}
