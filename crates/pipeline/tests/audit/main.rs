//! The audit from input to output. These modules are one program, so that the suite links once.

mod files;
mod idle_lever;
mod ownership;
mod prices;
mod properties;
mod public_data;
mod renderings;
mod scenario;
mod server_faults;
mod services;
mod states;
mod tables;
mod truth;
