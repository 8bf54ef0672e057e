//! What the threads share.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use gputhrift_model::settings::Settings;
use gputhrift_model::time::Millis;
use gputhrift_pipeline::reclaim::Reclaimed;
use gputhrift_pipeline::signing::Signer;
use gputhrift_pipeline::{Error, Inputs, Request};
use gputhrift_store::Store;

use crate::Config;
use crate::snapshot::Snapshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Sync,
    /// Reading the store for the pages.
    Refresh,
    Reclaim,
    Digests,
}

#[derive(Clone, Default)]
pub struct Health {
    pub succeeded: Option<Millis>,
    /// Of the latest run.
    pub error: Option<String>,
    pub seconds: f64,
    pub failures: u64,
}

#[derive(Default)]
struct Schedule {
    is_stopping: bool,
    is_reclaiming: bool,
}

/// By route and status: how many, and their seconds.
type Requests = BTreeMap<(&'static str, u16), (u64, f64)>;

pub struct Site {
    pub config: Config,
    /// `None` until the store has hours.
    pub snapshot: Mutex<Option<Arc<Snapshot>>>,
    pub reclaimed: Mutex<Option<Arc<Reclaimed>>>,
    pub tasks: Mutex<BTreeMap<Task, Health>>,
    pub requests: Mutex<Requests>,
    /// Plans and simulations run one at a time, so that they leave a core for the pages.
    pub solver: tokio::sync::Semaphore,
    pub signer: OnceLock<Signer>,
    schedule: Mutex<Schedule>,
    changed: Condvar,
}

/// What these guard is replaced whole, so a panic cannot leave it half changed.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Task {
    pub fn name(self) -> &'static str {
        ["sync", "refresh", "reclaim", "digests"][self as usize]
    }
}

impl Site {
    pub fn new(config: Config) -> Self {
        Self {
            config,
            snapshot: Mutex::default(),
            reclaimed: Mutex::default(),
            tasks: Mutex::default(),
            requests: Mutex::default(),
            solver: tokio::sync::Semaphore::new(1),
            signer: OnceLock::new(),
            schedule: Mutex::default(),
            changed: Condvar::new(),
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.config.request.settings
    }

    pub fn now(&self) -> Millis {
        self.config.fixed_time.unwrap_or_else(|| jiff::Timestamp::now().as_millisecond())
    }

    pub fn request(&self) -> Request {
        Request { now: self.now(), ..self.config.request.clone() }
    }

    /// The store, beside the site's tables.
    pub fn stored(&self) -> Inputs {
        let Inputs { site, simulated, .. } = &self.config.inputs;
        Inputs {
            store: Some(self.config.store.clone()),
            site: site.clone(),
            simulated: *simulated,
            ..Inputs::default()
        }
    }

    pub fn store(&self) -> Result<Store, Error> {
        Ok(Store::open(&self.config.store)?)
    }

    pub fn store_to_write(&self) -> Result<Store, Error> {
        Ok(Store::open_or_create(&self.config.store)?)
    }

    /// Returns false as soon as the server stops.
    pub fn sleep(&self, length: Duration) -> bool {
        let waited =
            self.changed.wait_timeout_while(locked(&self.schedule), length, |schedule| !schedule.is_stopping);
        !waited.unwrap_or_else(PoisonError::into_inner).0.is_stopping
    }

    /// The server waits for this before it stops, and does not begin it afterwards.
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
