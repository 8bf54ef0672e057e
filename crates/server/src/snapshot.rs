//! The store as it was after one sync, with a cache of the reports made from it.

use std::sync::{Arc, Mutex, OnceLock};

use gputhrift_capacity::Question;
use gputhrift_ledger::Filter;
use gputhrift_model::time::{DAY, Interval, Millis};
use gputhrift_pipeline::budgets::SpendingCache;
use gputhrift_pipeline::period::Period;
use gputhrift_pipeline::{Audit, AuditOptions, Error, Request, stored};
use gputhrift_report::capacity::CapacityReport;
use gputhrift_report::store::StoreStatus;
use gputhrift_savings::measuring::PaymentHistory;
use gputhrift_sources::Silent;

use crate::cache::Cache;
use crate::config::ServerConfig;
use crate::findings::decisions::DecisionCache;
use crate::lock::locked;
use crate::memory::{MIB, Size, json_size, on_new_threads};
use crate::names::Names;
use crate::reply::HttpError;
use crate::reports::{CachedReport, ReportQuery};

pub const DEFAULT_PERIOD: Period = Period::Last(30 * DAY);
/// The caches' limits are for a fleet of up to this many GPUs, and grow in proportion for a larger one.
const USUAL_GPUS: usize = 1_024;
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
    Read(#[from] Error),
}

impl From<SnapshotError> for HttpError {
    fn from(error: SnapshotError) -> Self {
        match error {
            SnapshotError::PeriodTooLong { .. } => Self::bad(error.to_string()),
            // The store has no data for the period. Its message names the store, so it is internal.
            SnapshotError::Read(error) if error.is_bad_input() => Self::internal(404, &error),
            SnapshotError::Read(error) => error.into(),
        }
    }
}

pub type CapacityQuery = (Period, Filter, Question);

impl Size for CapacityReport {
    fn bytes(&self) -> usize {
        json_size(self)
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
    /// All snapshots share it.
    spending: Arc<SpendingCache>,
    /// The ledger of the other period that was asked for last.
    other: Mutex<Option<(Period, Arc<Audit>)>>,
    /// They are apart, so that a walk through history does not push out the pages that most viewers want.
    of_usual: Caches,
    of_others: Caches,
    pub answers: Cache<CapacityQuery, CapacityReport>,
}

pub struct Caches {
    pub reports: Cache<ReportQuery, CachedReport>,
    pub names: Cache<(Period, Filter), Names>,
}

/// Shortens a period that is longer than the stored data, because the extra days would be empty.
fn within(period: Period, extent: Interval) -> Period {
    if matches!(period, Period::Last(length) if length >= extent.length()) { Period::ALL } else { period }
}

fn load(config: &ServerConfig, period: Period, spending: &SpendingCache) -> Result<Audit, Error> {
    let (inputs, request) = (config.stored_inputs(), Request { period, ..config.current_request() });
    on_new_threads(|| {
        let options = AuditOptions::new(&Silent).with_site_data().with_history();
        Audit::run(&inputs, request, options.with_spending_cache(spending))
    })
}

impl Snapshot {
    /// `None` while the store is empty. The caller must have its turn in the queue `stored`.
    pub fn read(config: &ServerConfig, earlier: Option<&Self>) -> Result<Option<Self>, Error> {
        let mut store = config.store()?;
        let Some(extent) = store.days()?.iter().filter_map(|day| day.present.hull()).reduce(Interval::hull) else {
            return Ok(None);
        };
        if let Some(earlier) = earlier {
            earlier.forget_other_ledger();
        }
        let spending: Arc<SpendingCache> = earlier.map(|earlier| earlier.spending.clone()).unwrap_or_default();
        let usual = Arc::new(load(config, within(DEFAULT_PERIOD, extent), &spending)?);
        let decisions: Arc<DecisionCache> = earlier.map(|earlier| earlier.decisions.clone()).unwrap_or_default();
        decisions.reload(&mut store)?;
        let mebibytes = |count: usize| count * MIB / USUAL_GPUS * usual.ledger.cards.len().max(USUAL_GPUS);
        let snapshot = Self {
            status: stored::overview(&mut store, &config.settings().timezone)?,
            extent,
            measured_until: usual.ledger.measured.hull().map(|time| time.end),
            payments: OnceLock::new(),
            decisions,
            spending,
            other: Mutex::default(),
            of_usual: Caches { reports: Cache::new(mebibytes(32)), names: Cache::new(mebibytes(16)) },
            of_others: Caches { reports: Cache::new(mebibytes(128)), names: Cache::new(mebibytes(32)) },
            answers: Cache::new(mebibytes(8)),
            usual,
        };
        let asked = earlier.map(|earlier| earlier.of_usual.reports.keys_of_small_values()).unwrap_or_default();
        on_new_threads(|| snapshot.make_ahead(config, asked));
        Ok(Some(snapshot))
    }

    fn make_ahead(&self, config: &ServerConfig, asked: Vec<ReportQuery>) {
        let Caches { reports, names } = &self.of_usual;
        let report = |query: &ReportQuery| CachedReport::new(&self.usual, query, true);
        let whole = ReportQuery::new(DEFAULT_PERIOD, Filter::default());
        let fleet = reports.pin(whole.clone(), report(&whole));
        let of_tenants = fleet.report.tenants.iter().take(MADE_AHEAD).map(|tenant| {
            ReportQuery::new(DEFAULT_PERIOD, Filter { tenants: vec![tenant.name.clone()], ..Filter::default() })
        });
        let asked = asked.into_iter().filter(|query| query.period == DEFAULT_PERIOD).take(MADE_AHEAD);
        for query in asked.chain(of_tenants) {
            _ = reports.get_or_make(&query, || Ok::<_, Error>(report(&query)));
        }
        let all = Names::new(&self.usual.view(), &config.settings().lever_config());
        names.pin((DEFAULT_PERIOD, Filter::default()), all);
    }

    pub fn is_usual(&self, period: Period) -> bool {
        within(period, self.extent) == within(DEFAULT_PERIOD, self.extent)
    }

    pub fn caches(&self, period: Period) -> &Caches {
        if self.is_usual(period) { &self.of_usual } else { &self.of_others }
    }

    /// For any period but the usual one, the caller must have its turn in the queue `stored`.
    pub fn audit(&self, config: &ServerConfig, period: Period) -> Result<Arc<Audit>, SnapshotError> {
        if self.is_usual(period) {
            return Ok(self.usual.clone());
        }
        let period = within(period, self.extent);
        if let Some((_, audit)) = locked(&self.other).as_ref().filter(|(known, _)| *known == period) {
            return Ok(audit.clone());
        }
        self.forget_other_ledger();
        let audit = Arc::new(load(config, period, &self.spending)?);
        *locked(&self.other) = Some((period, audit.clone()));
        Ok(audit)
    }

    /// Makes room for another ledger.
    pub fn forget_other_ledger(&self) {
        *locked(&self.other) = None;
    }

    pub fn check_length(&self, config: &ServerConfig, period: Period) -> Result<(), SnapshotError> {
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
}
