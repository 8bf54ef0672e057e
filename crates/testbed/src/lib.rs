//! Real servers and databases on loopback, for tests. `scripts/services.sh` does the work.

mod databases;
pub mod jobs;
pub mod properties;
mod receivers;
pub mod samples;
mod server;
mod trickle;

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

pub use databases::{Databases, SmallDisk};
pub use receivers::Receiver;
pub use server::Server;
pub use trickle::{Relay, trickling};

pub fn script() -> Command {
    Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/services.sh"))
}

#[track_caller]
pub fn output(command: &mut Command) -> String {
    let done = command.output().unwrap();
    assert!(done.status.success(), "{command:?}: {}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8_lossy(&done.stdout).trim().to_owned()
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// Makes two tests of each function that takes [`Databases`]: one on SQLite, and a service test on PostgreSQL.
#[macro_export]
macro_rules! on_both_databases {
    ($($test:ident),+ $(,)?) => {
        mod sqlite {
            $(#[test]
            fn $test() {
                super::$test(&$crate::Databases::sqlite());
            })+
        }
        mod services {
            $(#[test]
            #[ignore = "needs real servers"]
            fn $test() {
                super::$test(&$crate::Databases::postgres());
            })+
        }
    };
}
