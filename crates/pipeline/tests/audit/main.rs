//! The use cases that span several crates: plans, fixes, reclaim, the store, and the tests on real services.

mod budgets;
mod calibration;
mod capacity;
mod changing_cluster;
mod doctor;
mod emitted;
mod explain;
mod fixes;
mod inventory;
mod outcomes;
mod planning;
mod public_data;
mod reclaim;
mod services;
mod sharing;
mod store;
mod tokens;
mod vendors;
