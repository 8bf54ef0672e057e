//! Plans and simulations take turns, so that they leave a core for the pages. Equal plans are made only once.

use std::sync::{Arc, Mutex, OnceLock};

use gputhrift_ledger::Filter;
use gputhrift_report::plan::PlanReport;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::lock::locked;
use crate::reply::HttpError;

/// Each request that waits holds one of the server's 32 workers.
const MOST_WAITING: usize = 12;
const REMEMBERED_PLANS: usize = 32;

pub struct Planned {
    /// The same for the same question about the same data.
    pub id: String,
    /// The parameters that it was made from, including the period and the filters.
    pub parameters: Vec<(String, String)>,
    pub report: PlanReport,
}

#[derive(Clone)]
struct Entry {
    id: String,
    /// What its viewer may see. Only a viewer with the same rights gets it.
    rights: Filter,
    plan: Arc<OnceLock<Result<Arc<Planned>, HttpError>>>,
}

pub struct Solver {
    places: Semaphore,
    turn: Mutex<()>,
    /// The most recently used first.
    plans: Mutex<Vec<Entry>>,
}

impl Default for Solver {
    fn default() -> Self {
        Self { places: Semaphore::new(MOST_WAITING), turn: Mutex::default(), plans: Mutex::default() }
    }
}

impl Solver {
    fn place(&self) -> Result<SemaphorePermit<'_>, HttpError> {
        let full = || format!("The server is working on {MOST_WAITING} plans and simulations. Try again in a minute.");
        self.places.try_acquire().map_err(|_| HttpError::new(429, full()))
    }

    pub fn in_turn<T>(&self, work: impl FnOnce() -> Result<T, HttpError>) -> Result<T, HttpError> {
        let _place = self.place()?;
        let _turn = locked(&self.turn);
        work()
    }

    pub fn earlier(&self, id: &str, rights: &Filter) -> Option<Arc<Planned>> {
        let plans = locked(&self.plans);
        plans.iter().find(|entry| entry.id == id && entry.rights == *rights)?.plan.get()?.clone().ok()
    }

    /// Waits for an equal plan that is being made, or else makes it in turn.
    pub fn plan(
        &self,
        id: &str,
        rights: &Filter,
        make: impl FnOnce() -> Result<Planned, HttpError>,
    ) -> Result<Arc<Planned>, HttpError> {
        let is_it = |entry: &Entry| entry.id == id && entry.rights == *rights;
        let _place = if self.earlier(id, rights).is_some() { None } else { Some(self.place()?) };
        let mut plans = locked(&self.plans);
        let known = plans.iter().position(is_it).map(|position| plans.remove(position));
        let entry = known.unwrap_or_else(|| Entry { id: id.to_owned(), rights: rights.clone(), plan: Arc::default() });
        plans.insert(0, entry.clone());
        plans.truncate(REMEMBERED_PLANS);
        drop(plans);
        let plan = entry.plan.get_or_init(|| {
            let _turn = locked(&self.turn);
            make().map(Arc::new)
        });
        plan.clone().inspect_err(|_| locked(&self.plans).retain(|entry| !is_it(entry)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_waits_for_its_turn_until_every_place_is_taken() {
        let solver = Solver::default();
        std::thread::scope(|scope| {
            let turn = locked(&solver.turn);
            let waiting: Vec<_> = (0..MOST_WAITING).map(|_| scope.spawn(|| solver.in_turn(|| Ok(())))).collect();
            while solver.places.available_permits() > 0 {
                std::thread::yield_now();
            }
            assert_eq!(solver.in_turn(|| Ok(())).unwrap_err().status, 429);
            drop(turn);
            assert!(waiting.into_iter().all(|request| request.join().unwrap().is_ok()));
        });
        assert!(solver.in_turn(|| Ok(())).is_ok());
    }
}
