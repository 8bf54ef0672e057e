//! The vocabulary of gputhrift. Internal: the supported surface is the command line, settings and JSON.

pub mod catalog;
pub mod figure;
pub mod finding;
pub mod keep;
pub mod plan;
pub mod prices;
pub mod remedy;
pub mod roster;
pub mod settings;
pub mod signal;
pub mod site;
pub mod telemetry;
pub mod time;
pub mod units;
pub mod warning;
pub mod words;
