//! MIG geometry, the planner, its checker, and the simulation of sharing. Internal to gputhrift.

pub mod cards;
mod check;
pub mod explain;
pub mod geometry;
pub mod history;
mod need;
mod solver;
pub mod whatif;

pub use check::check;
pub use need::Need;
pub use solver::{Options, Solved, hourly_cost, solve};
