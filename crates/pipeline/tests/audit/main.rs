//! The audit from input to output. These modules are one program, so that the suite links once.

mod billing;
mod doctor;
mod emitted;
mod files;
mod idle_lever;
mod kubernetes;
mod levers;
mod lint;
mod machines;
mod measuring;
mod ownership;
mod planning;
mod prices;
mod properties;
mod public_data;
mod reclaim;
mod renderings;
mod scenario;
mod server_faults;
mod services;
mod sharing;
mod slurm;
mod states;
mod store;
mod tables;
mod truth;
