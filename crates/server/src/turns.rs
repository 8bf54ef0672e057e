//! Work that needs much memory or time runs one at a time, in the order of arrival.
//!
//! No cycle of waiting is possible. A request may wait in `solver` and then in one other queue, but it never waits
//! while it has a turn in `recent` or `stored`.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::lock::locked;
use crate::reply::HttpError;

/// Each request in a queue holds a worker, so the slow queues together must leave some for the pages.
const MOST_READING: usize = 32;
const MOST_SOLVING: usize = 12;
/// How often a waiting request checks that its client is still there.
const CHECK_EVERY: Duration = Duration::from_millis(100);

pub struct Queues {
    /// Reports and downloads of the usual period.
    pub recent: Arc<Queue>,
    /// Everything that needs a second ledger in memory: another period, or a refresh.
    pub stored: Arc<Queue>,
    /// Plans, simulations and predictions of waits.
    pub solver: Arc<Queue>,
}

impl Default for Queues {
    fn default() -> Self {
        Self {
            recent: Queue::new("reports", usize::MAX),
            stored: Queue::new("requests for other periods", MOST_READING),
            solver: Queue::new("plans and simulations", MOST_SOLVING),
        }
    }
}

pub struct Queue {
    work: &'static str,
    longest: usize,
    /// The first has its turn.
    tickets: Mutex<VecDeque<u64>>,
    next_ticket: AtomicU64,
    moved: Condvar,
}

/// A place in a queue, which is given up when it is dropped.
pub struct Turn {
    queue: Arc<Queue>,
    ticket: u64,
}

impl Queue {
    fn new(work: &'static str, longest: usize) -> Arc<Self> {
        let (tickets, next_ticket, moved) = Default::default();
        Arc::new(Self { work, longest, tickets, next_ticket, moved })
    }

    /// For the server's own tasks, which are never refused.
    pub fn turn_for_a_task(self: &Arc<Self>) -> Turn {
        let turn = self.join(&mut locked(&self.tickets));
        while !turn.has_come() {}
        turn
    }

    fn turn_for(self: &Arc<Self>, client: &Client) -> Result<Turn, HttpError> {
        let mut tickets = locked(&self.tickets);
        if tickets.len() >= self.longest {
            let Self { longest, work, .. } = **self;
            return Err(HttpError::busy(format!("The server is working on {longest} {work}. Try again in a minute.")));
        }
        let turn = self.join(&mut tickets);
        drop(tickets);
        loop {
            let has_come = turn.has_come();
            client.is_waiting()?;
            if has_come {
                return Ok(turn);
            }
        }
    }

    fn join(self: &Arc<Self>, tickets: &mut VecDeque<u64>) -> Turn {
        let ticket = self.next_ticket.fetch_add(1, Ordering::Relaxed);
        tickets.push_back(ticket);
        Turn { queue: self.clone(), ticket }
    }
}

impl Turn {
    /// Waits for it a short while.
    fn has_come(&self) -> bool {
        let is_behind = |tickets: &mut VecDeque<u64>| tickets.front() != Some(&self.ticket);
        let waited = self.queue.moved.wait_timeout_while(locked(&self.queue.tickets), CHECK_EVERY, is_behind);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        locked(&self.queue.tickets).retain(|&ticket| ticket != self.ticket);
        self.queue.moved.notify_all();
    }
}

/// The client of one request, and the turn that its request has.
#[derive(Default)]
pub struct Client {
    has_left: Arc<AtomicBool>,
    /// It is kept while the reply is made, so that large values do not pile up between the steps of many requests.
    turn: RefCell<Option<Turn>>,
}

/// Dropping it marks the client as gone.
pub struct Presence(Arc<AtomicBool>);

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Client {
    pub fn presence(&self) -> Presence {
        Presence(self.has_left.clone())
    }

    pub fn is_waiting(&self) -> Result<(), HttpError> {
        if self.has_left.load(Ordering::Relaxed) { Err(HttpError::abandoned()) } else { Ok(()) }
    }

    /// A turn in `stored` also serves for `recent`.
    pub fn wait_in_recent(&self, queues: &Queues) -> Result<(), HttpError> {
        if self.turn.borrow().is_some() { self.is_waiting() } else { self.wait_in(&queues.recent) }
    }

    pub fn wait_in_stored(&self, queues: &Queues) -> Result<(), HttpError> {
        let has_it = self.turn.borrow().as_ref().is_some_and(|turn| Arc::ptr_eq(&turn.queue, &queues.stored));
        if has_it { self.is_waiting() } else { self.wait_in(&queues.stored) }
    }

    pub fn wait_in_solver(&self, queues: &Queues) -> Result<Turn, HttpError> {
        self.end_turn();
        queues.solver.turn_for(self)
    }

    /// Call it before anything that may take long and needs little memory.
    pub fn end_turn(&self) {
        self.turn.take();
    }

    fn wait_in(&self, queue: &Arc<Queue>) -> Result<(), HttpError> {
        self.end_turn();
        self.turn.replace(Some(queue.turn_for(self)?));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_waits_for_its_turn_until_every_place_is_taken() {
        let queues = Queues::default();
        let solve = || Client::default().wait_in_solver(&queues).map(drop);
        std::thread::scope(|scope| {
            let turn = queues.solver.turn_for_a_task();
            let waiting: Vec<_> = (1..MOST_SOLVING).map(|_| scope.spawn(solve)).collect();
            while locked(&queues.solver.tickets).len() < MOST_SOLVING {
                std::thread::yield_now();
            }
            assert_eq!(solve().unwrap_err().status, 429);
            drop(turn);
            assert!(waiting.into_iter().all(|request| request.join().unwrap().is_ok()));
        });
        assert!(solve().is_ok());
    }
}
