//! Places recorded work on nodes over time, and finds when each node is needed and how long each job waits. It does
//! no I/O. Internal to gputhrift.
//!
//! The engine knows only nodes and work. [`replay`] keeps the work's times and changes the nodes, and [`queue`] keeps
//! the nodes and changes the times. [`fleet`] runs the first on a ledger, and prices the result.

mod engine;
pub mod fleet;

pub use engine::{GPU, Mobility, Node, Outcome, Policy, Size, Task, Tasks, Timing, queue, replay};
