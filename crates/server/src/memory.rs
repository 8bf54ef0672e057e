//! Estimates the size of cached values, and gets freed memory back to the system.
//!
//! The allocator, mimalloc, leaves freed memory with the thread that allocated it until that thread works again, which
//! at rest it does not. But whenever a thread ends, it releases what was freed in the memory of all ended threads.

use std::io::{self, Write};
use std::time::Duration;

use serde::Serialize;

use crate::state::ServerState;

pub const MIB: usize = 1 << 20;
const RELEASE_EVERY: Duration = Duration::from_secs(1);

pub trait Size {
    /// An estimate of the memory that dropping the value would free.
    fn bytes(&self) -> usize;
}

/// A document takes less memory than its indented JSON.
pub fn json_size(document: &impl Serialize) -> usize {
    struct Counter(usize);
    impl Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut counter = Counter(0);
    _ = gputhrift_report::write_json(document, &mut counter);
    counter.0
}

/// Runs work that allocates much on threads that end with it.
pub fn on_new_threads<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    // The work itself takes one thread, and may wait for another.
    match rayon::ThreadPoolBuilder::new().num_threads(rayon::current_num_threads().max(2)).build() {
        Ok(pool) => pool.install(work),
        Err(_) => work(),
    }
}

/// Runs until the server stops.
pub fn release_freed(state: &ServerState) {
    while state.sleep(RELEASE_EVERY) {
        // A thread that has never allocated ends without the allocator's notice.
        if let Ok(thread) = std::thread::Builder::new().spawn(|| drop(std::hint::black_box(Box::new(0)))) {
            _ = thread.join();
        }
    }
}
