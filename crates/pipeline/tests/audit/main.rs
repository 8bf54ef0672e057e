//! The audit from input to output. These modules are one program, so that the suite links once.

mod billing;
mod doctor;
mod files;
mod idle_lever;
mod kubernetes;
mod machines;
mod ownership;
mod prices;
mod properties;
mod public_data;
mod renderings;
mod scenario;
mod server_faults;
mod services;
mod slurm;
mod states;
mod tables;
mod truth;
