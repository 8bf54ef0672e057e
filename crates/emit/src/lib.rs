//! The configuration that carries out a plan or a report's fixes, as files. It decides nothing. Internal to gputhrift.
//!
//! A name from a user reaches a script or a setting only as an identifier of letters, digits and hyphens. Node
//! names must stay as they are, so any that is not a host name is refused.

mod dra;
pub mod fixes;
mod kubernetes;
mod mig_parted;
mod names;
mod pools;
mod runbook;
mod script;
mod slurm;
mod vgpu;
mod yaml;

use gputhrift_model::plan::{Brief, OffPeak, Plan, Platform};

use self::pools::Site;

pub use runbook::TITLE as RUNBOOK_TITLE;

pub const RUNBOOK: &str = "RUNBOOK.md";

/// Every file that may be written, so that those of an earlier plan can be cleared.
pub const ALL_FILES: [&str; 16] = [
    RUNBOOK,
    mig_parted::FILE,
    script::FILE,
    kubernetes::MIG_CONFIG,
    kubernetes::PLUGIN_CONFIG,
    kubernetes::VALUES,
    kubernetes::PRIORITIES,
    kubernetes::WORKLOADS,
    kubernetes::LABELS,
    dra::FILE,
    slurm::DETECTED,
    slurm::EXPLICIT,
    slurm::SETTINGS,
    slurm::REQUESTS,
    vgpu::FILE,
    vgpu::MACHINES,
];

/// Each file's path, and its text.
pub type Files = Vec<(&'static str, String)>;

/// The plan must have passed the checker.
pub fn emit(brief: &Brief, plan: &Plan, off_peak: &[OffPeak]) -> Result<Files, String> {
    let site = Site::new(brief, plan)?;
    let mut files = match brief.platform {
        Platform::Bare => [kubernetes::files(&site), slurm::files(&site)].concat(),
        Platform::Kubernetes => kubernetes::files(&site),
        Platform::Slurm => slurm::files(&site),
        Platform::Vm => vgpu::files(&site),
    };
    if brief.platform != Platform::Vm {
        files.extend([(mig_parted::FILE, mig_parted::config(&site)), (script::FILE, script::script(&site))]);
    }
    files.push((RUNBOOK, runbook::runbook(&site, plan, off_peak)));
    Ok(files)
}
