//! Known mistakes in manifests, and in Slurm and sharing configuration. Internal to gputhrift.
//!
//! All files are read as one cluster's, since most mistakes lie between two of them.

mod layouts;
mod manifests;
mod power;
mod scaling;
mod sharing;
mod slurm;

use gputhrift_model::catalog::Catalog;
use schemars::JsonSchema;
use serde::Serialize;

use self::manifests::Manifests;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Linted {
    /// How many had anything to check.
    pub files: usize,
    /// Those that had nothing.
    pub passed_over: Vec<String>,
    pub mistakes: Vec<Mistake>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Mistake {
    pub file: String,
    /// Where its object or statement starts.
    pub line: usize,
    pub rule: &'static str,
    pub message: String,
    pub fix: &'static str,
}

/// Its name, and its fix.
type Rule = (&'static str, &'static str);

const ACROSS_TENANTS: Rule = (
    "sharing-across-tenants",
    "Give each tenant shared nodes of its own, or use MIG. MPS and time-slicing isolate neither faults nor speed.",
);
const SLICING_UNDER_SLO: Rule = (
    "time-slicing-under-slo",
    "Serve from a MIG instance or a whole GPU. A neighbour's turn can delay any request.",
);
const MPS_BETWEEN_SERVICES: Rule = (
    "mps-between-services",
    "Keep MPS to the replicas of one service. A fault in one client ends all of them.",
);
const UNGUARDED_SLICING: Rule = (
    "unguarded-time-slicing",
    "Taint time-sliced nodes, and give their pods a priority class, so that nothing lands there by chance.",
);
const IMPOSSIBLE_MIG: Rule =
    ("impossible-mig-layout", "Choose a layout that the card has; `gputhrift plan` draws them.");
const MULTI_GPU_ON_MIG: Rule = (
    "multi-gpu-on-mig",
    "Ask for one larger instance, or for whole GPUs. Instances have no peer-to-peer link.",
);
const MIG_WITHOUT_ISOLATION: Rule = (
    "mig-without-isolation",
    "MIG divides only the card. Give each tenant its own namespace, with a NetworkPolicy.",
);
const SCALING_ON_CPU: Rule = (
    "autoscaling-on-cpu",
    "Scale on the requests that run or wait. A GPU server's CPU says little about its load.",
);
const FLAPPING: Rule = (
    "flapping-scale-down",
    "Wait five minutes or more before going down, since every start loads the model again.",
);
const OVERCOMMITTED_VGPU: Rule = (
    "overcommitted-vgpu",
    "Use fewer or smaller profiles. A vGPU's framebuffer is fixed, and cannot be overcommitted.",
);
const CAP_ON_TRAINING: Rule = (
    "power-cap-on-training",
    "Measure step time under the cap first. Every rank waits for the slowest card.",
);

#[derive(Clone, Copy)]
struct Place<'a> {
    file: &'a str,
    line: usize,
}

impl Place<'_> {
    fn breaks(self, (rule, fix): Rule, message: String) -> Mistake {
        Mistake { file: self.file.to_owned(), line: self.line, rule, message, fix }
    }
}

/// The lines of a script or a settings file, without comments. A job script's options are not comments.
fn statements<'a>(file: &'a str, text: &'a str) -> impl Iterator<Item = (Place<'a>, &'a str)> {
    let lines = (1..).zip(text.lines()).map(move |(line, text)| (Place { file, line }, text.trim()));
    lines
        .map(|(place, text)| {
            (
                place,
                if text.starts_with("#SBATCH") { text } else { text.split('#').next().unwrap_or_default() },
            )
        })
        .filter(|(_, text)| !text.is_empty())
}

/// Each file is its name and its text. An error names one that cannot be read.
pub fn lint(files: &[(String, String)], catalog: &Catalog, class_label: &str) -> Result<Linted, String> {
    let (mut manifests, mut plain, mut passed_over) = (Manifests::default(), Vec::new(), Vec::new());
    for (file, text) in files {
        let is_of_use = if manifests::is_yaml(file, text) {
            manifests.read(file, text)?
        } else {
            plain.push((file.as_str(), text.as_str()));
            text.starts_with("#!")
                || ["NodeName=", "PartitionName=", "Name=", "#SBATCH", "nvidia-smi"]
                    .iter()
                    .any(|word| text.contains(word))
        };
        passed_over.extend((!is_of_use).then(|| file.clone()));
    }
    if passed_over.len() == files.len() {
        return Err(
            "none of these is a manifest, a job script, or Slurm, MIG, vGPU or device plugin configuration"
                .to_owned(),
        );
    }
    let workloads = manifests.workloads(class_label);
    let mut mistakes = [
        sharing::check(&manifests, &workloads),
        scaling::check(&manifests, &workloads),
        layouts::check(&manifests, catalog),
        slurm::check(&plain)?,
        power::check(&manifests, &workloads, &plain),
    ]
    .concat();
    mistakes.sort();
    mistakes.dedup();
    Ok(Linted { files: files.len() - passed_over.len(), passed_over, mistakes })
}
