//! Limits what one viewer can have in flight, so that the others are still served.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::lock::locked;
use crate::memory::MIB;
use crate::reply::HttpError;

/// A viewer's further requests wait without a worker.
const MOST_RUNNING: usize = 4;
const MOST_OPEN: usize = 64;
/// Limits on the compressed bytes of replies that have not been read yet.
const MOST_UNSENT: usize = 64 * MIB;
const MOST_UNSENT_TO_ONE: usize = 16 * MIB;

/// By name, the viewers who have open requests.
#[derive(Clone, Default)]
pub struct Viewers(Arc<Mutex<HashMap<String, InFlight>>>);

struct InFlight {
    workers: Arc<Semaphore>,
    requests: usize,
    unsent: usize,
}

/// It counts toward its viewer's limits until it is dropped, which is when its reply has been sent.
pub struct OpenRequest {
    viewers: Viewers,
    name: String,
    workers: Arc<Semaphore>,
    unsent: usize,
}

impl Viewers {
    pub fn open(&self, name: String) -> Result<OpenRequest, HttpError> {
        let mut all = locked(&self.0);
        let idle = || InFlight { workers: Arc::new(Semaphore::new(MOST_RUNNING)), requests: 0, unsent: 0 };
        let own = all.entry(name.clone()).or_insert_with(idle);
        if own.requests >= MOST_OPEN {
            return Err(HttpError::busy(format!("You have {MOST_OPEN} open requests. Try again when one has ended.")));
        }
        own.requests += 1;
        Ok(OpenRequest { viewers: self.clone(), name, workers: own.workers.clone(), unsent: 0 })
    }
}

impl OpenRequest {
    pub async fn worker(&self) -> Option<OwnedSemaphorePermit> {
        self.workers.clone().acquire_owned().await.ok()
    }

    /// A reply that is larger than a limit is accepted while it is the only one.
    pub fn hold_reply(&mut self, bytes: usize) -> Result<(), HttpError> {
        let mut all = locked(&self.viewers.0);
        let total: usize = all.values().map(|one| one.unsent).sum();
        let Some(own) = all.get_mut(&self.name).filter(|_| bytes > 0) else { return Ok(()) };
        let exceeds = |unsent: usize, most: usize| unsent > 0 && unsent + bytes > most;
        if exceeds(own.unsent, MOST_UNSENT_TO_ONE) || exceeds(total, MOST_UNSENT) {
            return Err(HttpError::busy("Too many large downloads are in progress. Try again in a minute."));
        }
        own.unsent += bytes;
        self.unsent += bytes;
        Ok(())
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        let mut all = locked(&self.viewers.0);
        let Some(own) = all.get_mut(&self.name) else { return };
        own.requests -= 1;
        own.unsent -= self.unsent;
        if own.requests == 0 {
            all.remove(&self.name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unread_replies_are_limited_for_each_viewer_and_for_all() {
        let viewers = Viewers::default();
        let hold = |name: &str, mebibytes: usize| {
            let mut request = viewers.open(name.to_owned()).unwrap();
            request.hold_reply(mebibytes * MIB).ok().map(|()| request)
        };
        let first = hold("a", 40).unwrap();
        assert!(hold("a", 1).is_none() && hold("a", 0).is_some());
        let second = hold("b", 20).unwrap();
        assert!(hold("c", 5).is_none() && hold("c", 4).is_some());
        drop((first, second));
        assert!(locked(&viewers.0).is_empty() && hold("c", 100).is_some());
    }
}
