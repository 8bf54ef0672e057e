//! The state that the server's threads share.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use gputhrift_ledger::Filter;
use gputhrift_model::time::Millis;
use gputhrift_model::words::duration;
use gputhrift_pipeline::doctor::{LastDay, SourceSurvey};
use gputhrift_pipeline::explain::NameIndex;
use gputhrift_pipeline::reclaim::Reclaimed;
use gputhrift_report::Check;

use crate::cache::Cache;
use crate::config::ServerConfig;
use crate::lock::locked;
use crate::planning::{PLAN_CACHE_BYTES, Planned};
use crate::reclaiming::RecentKeep;
use crate::sessions::Sessions;
use crate::snapshot::Snapshot;
use crate::turns::Queues;
use crate::viewers::Viewers;

/// A task is overdue when no run of it has ended for this many intervals.
const MISSED_RUNS: u32 = 3;
const SHORTEST_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Sync,
    /// Reading the store for the pages.
    Refresh,
    Reclaim,
    Digests,
    /// Sending the notices about budgets.
    Budgets,
    /// Sending the notices about unused GPUs.
    JobNotices,
}

#[derive(Clone, Default)]
pub struct TaskHealth {
    pub succeeded: Option<Millis>,
    /// The error of the latest run.
    pub error: Option<String>,
    pub seconds: f64,
    pub failures: u64,
    /// When its latest run ended, or else when its first began. `None` if no further run is due.
    pub waiting_since: Option<Instant>,
    pub is_overdue: bool,
}

#[derive(Default)]
struct Schedule {
    is_stopping: bool,
    is_reclaiming: bool,
}

#[derive(Clone, Default)]
pub struct RequestTotals {
    pub count: u64,
    pub seconds: f64,
}

/// The last day of the store, and the operator's checks of it.
pub struct Checkup {
    pub last_day: LastDay,
    pub fleet: Vec<Check>,
}

pub struct ServerState {
    pub config: ServerConfig,
    /// `None` until the store has data.
    pub snapshot: Mutex<Option<Arc<Snapshot>>>,
    pub reclaimed: Mutex<Option<Arc<Reclaimed>>>,
    /// The requests to keep a workload that the latest reclaim run has not seen.
    pub keeps: Mutex<Vec<RecentKeep>>,
    /// Held while a workload is being kept, so that a short request cannot overwrite a long one.
    pub keeping: Mutex<()>,
    /// An operator has resumed reclaim since its latest run began.
    pub resumed: Mutex<Option<Instant>>,
    pub survey: Mutex<Arc<SourceSurvey>>,
    pub checkup: Mutex<Option<Arc<Checkup>>>,
    pub tasks: Mutex<BTreeMap<Task, TaskHealth>>,
    /// By route and status.
    pub requests: Mutex<BTreeMap<(&'static str, u16), RequestTotals>>,
    pub queues: Queues,
    pub viewers: Viewers,
    /// By ID and by what its viewer may see. Only a viewer with the same rights gets a plan.
    pub plans: Cache<(String, Filter), Planned>,
    pub name_index: Mutex<NameIndex>,
    pub sessions: Sessions,
    schedule: Mutex<Schedule>,
    changed: Condvar,
}

impl Task {
    pub fn name(self) -> &'static str {
        ["sync", "refresh", "reclaim", "digests", "budgets", "job-notices"][self as usize]
    }
}

impl ServerState {
    pub fn new(config: ServerConfig) -> Self {
        Self {
            config,
            snapshot: Mutex::default(),
            reclaimed: Mutex::default(),
            keeps: Mutex::default(),
            keeping: Mutex::default(),
            resumed: Mutex::default(),
            survey: Mutex::default(),
            checkup: Mutex::default(),
            tasks: Mutex::default(),
            requests: Mutex::default(),
            queues: Queues::default(),
            viewers: Viewers::default(),
            plans: Cache::new(PLAN_CACHE_BYTES),
            name_index: Mutex::default(),
            sessions: Sessions::default(),
            schedule: Mutex::default(),
            changed: Condvar::new(),
        }
    }

    /// The tasks that have ended a run or are overdue. A task that hangs cannot report that itself, so it is detected
    /// here.
    pub fn health(&self) -> BTreeMap<Task, TaskHealth> {
        let every = Duration::from_millis(self.config.settings().server.every as u64);
        let patience = (every * MISSED_RUNS).max(SHORTEST_PATIENCE);
        let mut tasks = locked(&self.tasks).clone();
        for health in tasks.values_mut() {
            if let Some(waited) = health.waiting_since.map(|since| since.elapsed()).filter(|&waited| waited > patience)
            {
                health.is_overdue = true;
                health.error = Some(format!(
                    "The task is overdue: no run has ended for {}.",
                    duration(waited.as_millis() as Millis)
                ));
            }
        }
        tasks.retain(|_, health| health.succeeded.is_some() || health.error.is_some());
        tasks
    }

    pub fn count_request(&self, route: &'static str, status: u16, seconds: f64) {
        let mut requests = locked(&self.requests);
        let totals = requests.entry((route, status)).or_default();
        totals.count += 1;
        totals.seconds += seconds;
    }

    /// Returns false as soon as the server stops.
    pub fn sleep(&self, length: Duration) -> bool {
        let waited = self.changed.wait_timeout_while(locked(&self.schedule), length, |schedule| !schedule.is_stopping);
        !waited.unwrap_or_else(PoisonError::into_inner).0.is_stopping
    }

    /// Runs `work` unless the server is stopping. Shutdown waits for it to finish.
    pub fn uninterrupted(&self, work: impl FnOnce()) {
        let mut schedule = locked(&self.schedule);
        if !schedule.is_stopping {
            schedule.is_reclaiming = true;
            drop(schedule);
            work();
            locked(&self.schedule).is_reclaiming = false;
            self.changed.notify_all();
        }
    }

    pub fn stop(&self, patience: Duration) {
        let mut schedule = locked(&self.schedule);
        schedule.is_stopping = true;
        self.changed.notify_all();
        drop(self.changed.wait_timeout_while(schedule, patience, |schedule| schedule.is_reclaiming));
    }
}
