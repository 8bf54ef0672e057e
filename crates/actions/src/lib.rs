//! Sends reclaim's notices, and stops workloads through Slurm and Kubernetes. Internal to gputhrift.
//!
//! This is the only crate that changes a cluster. It decides nothing about who is stopped, or when.

mod kubernetes;
mod notifiers;
mod schedulers;
mod slurm;
mod wording;

pub use notifiers::{Digest, Notifiers, Reader};
pub use schedulers::Schedulers;
pub use wording::{TEMPLATES, Wording};
