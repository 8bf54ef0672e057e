//! What a request reads of the snapshot, and the turns that it takes for that. Handlers read only through here.

use std::sync::Arc;

use gputhrift_ledger::Filter;
use gputhrift_pipeline::Audit;
use gputhrift_pipeline::period::Period;

use crate::context::RequestContext;
use crate::lock::locked;
use crate::memory::on_new_threads;
use crate::names::Names;
use crate::reply::HttpError;
use crate::reports::{CachedReport, ReportQuery};
use crate::snapshot::Snapshot;
use crate::turns::Turn;

/// A table with more rows needs so much memory to render that it waits for a turn.
pub const MANY_ROWS: usize = 5_000;

impl RequestContext<'_> {
    /// Do not keep it while waiting for a turn, because a refresh could then not free it.
    pub fn snapshot(&self) -> Result<Arc<Snapshot>, HttpError> {
        locked(&self.state.snapshot).clone().ok_or_else(HttpError::no_data_yet)
    }

    /// Waits until this request may do large work on the period. The turn lasts until the reply is made.
    pub fn take_turn(&self, period: Period) -> Result<(), HttpError> {
        if self.snapshot()?.is_usual(period) {
            return self.client.wait_in_recent(&self.state.queues);
        }
        self.snapshot()?.check_length(self.config, period)?;
        self.client.wait_in_stored(&self.state.queues)
    }

    pub fn solver_turn(&self) -> Result<Turn, HttpError> {
        self.client.wait_in_solver(&self.state.queues)
    }

    pub fn audit(&self, period: Period) -> Result<Arc<Audit>, HttpError> {
        self.take_turn(period)?;
        self.audit_of(&*self.snapshot()?, period)
    }

    /// The request must have its turn.
    pub fn audit_of(&self, snapshot: &Snapshot, period: Period) -> Result<Arc<Audit>, HttpError> {
        let audit = snapshot.audit(self.config, period)?;
        // Reading may have taken a while.
        self.client.is_waiting()?;
        Ok(audit)
    }

    /// The names in a period that the viewer may see, whatever the request's filters.
    pub fn names(&self, period: Period) -> Result<Arc<Names>, HttpError> {
        let key = (period, self.confine(Filter::default()));
        if let Some(names) = self.snapshot()?.caches(period).names.get(&key) {
            return Ok(names);
        }
        self.take_turn(period)?;
        let snapshot = self.snapshot()?;
        snapshot.caches(period).names.get_or_make(&key, || {
            let audit = self.audit_of(&snapshot, period)?;
            Ok(on_new_threads(|| Names::new(&audit.view_through(&key.1), &audit.settings().lever_config())))
        })
    }

    /// The report for the request's period and filters. The parameter `by` is ignored.
    pub fn report_in_scope(&self) -> Result<Arc<CachedReport>, HttpError> {
        self.cached_report(&ReportQuery::new(self.period()?, self.filter()))
    }

    /// The report for the request's period, with everything that the viewer may see.
    pub fn unfiltered_report(&self) -> Result<Arc<CachedReport>, HttpError> {
        self.cached_report(&ReportQuery::new(self.period()?, self.confine(Filter::default())))
    }

    pub fn cached_report(&self, query: &ReportQuery) -> Result<Arc<CachedReport>, HttpError> {
        let period = query.period;
        let known = self.snapshot()?.caches(period).reports.get(query);
        if let Some(cached) = known.filter(|cached| cached.report.breakdown.rows.len() <= MANY_ROWS) {
            return Ok(cached);
        }
        self.take_turn(period)?;
        let snapshot = self.snapshot()?;
        snapshot.caches(period).reports.get_or_make(query, || {
            let audit = self.audit_of(&snapshot, period)?;
            Ok(on_new_threads(|| CachedReport::new(&audit, query, snapshot.is_usual(period))))
        })
    }
}
