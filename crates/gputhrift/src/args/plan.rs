//! Options of `plan` and `whatif`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand, value_parser};
use gputhrift_levers::whatif::{Question, between};
use gputhrift_model::plan::{Class, Mode, Objective, Platform};
use gputhrift_pipeline::plan::whatif::Trial;
use gputhrift_pipeline::plan::{FleetSource, PlanRequest, Sketch};

use super::{Reading, Scope, Sources};

const CARDS: &str = "Cards";
const SEARCH: &str = "The search";

/// What `plan` and `whatif sharing` both take.
#[derive(Args)]
pub struct Workloads {
    /// A table of workloads; or what `report` reads, such as telemetry or a table of virtual machines
    #[arg(value_name = "FILE|DIR", help_heading = "Arguments")]
    files: Vec<PathBuf>,

    /// The card, such as h100 or A100-SXM-80GB; compute is a part of one of these
    #[arg(long, value_name = "MODEL", help_heading = CARDS)]
    gpu: Option<String>,

    /// Only these MIG profiles, such as 1g.10gb,2g.20gb
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = CARDS)]
    profiles: Option<Vec<String>>,

    /// Saved `nvidia-smi mig -lgip` and `-lgipp`, in place of the catalog's figures
    #[arg(long, value_name = "[MODEL=]FILE", help_heading = CARDS)]
    mig_listing: Vec<String>,

    #[command(flatten)]
    sketch: SketchOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Workloads, without a file")]
struct SketchOptions {
    /// How many replicas
    #[arg(long, value_name = "N", requires = "memory", value_parser = value_parser!(u32).range(1..=1_000_000))]
    count: Option<u32>,
    /// The memory of each, in GiB
    #[arg(long, value_name = "GIB", allow_negative_numbers = true, value_parser = between(0.0, 4_096.0))]
    memory: Option<f64>,
    /// The part of a card that each needs while active, such as 0.15 [default: 1]
    #[arg(long, value_name = "PART", allow_negative_numbers = true, value_parser = between(0.0, 1.0))]
    compute: Option<f64>,
    /// The part of the time that each is active [default: 1]
    #[arg(long, value_name = "PART", allow_negative_numbers = true, value_parser = between(0.0, 1.0))]
    duty: Option<f64>,
    /// What kind of work it is [default: serving; for whatif, interactive]
    #[arg(long, value_parser = one_of(&Class::ALL, Class::name))]
    class: Option<Class>,
    /// Among how many tenants they are divided [default: one for each; for whatif, 1]
    #[arg(long, value_name = "N", requires = "count", value_parser = value_parser!(u32).range(1..))]
    tenants: Option<u32>,
}

#[derive(Args)]
pub struct PlanOptions {
    #[command(flatten)]
    workloads: Workloads,

    /// A fleet table or a scheduler's saved nodes; or `scheduler`, for the nodes of --slurm or --kubernetes
    #[arg(long, value_name = "FILE", help_heading = CARDS)]
    fleet: Option<PathBuf>,

    /// Without a fleet: as many nodes of this size as it takes
    #[arg(long, value_name = "N", conflicts_with = "fleet", value_parser = value_parser!(u32).range(1..=1_024), help_heading = CARDS)]
    gpus_per_node: Option<u32>,

    /// What hands out the cards [default: the fleet's scheduler; without nodes, bare]
    #[arg(long, value_parser = one_of(&Platform::ALL, Platform::name), help_heading = CARDS)]
    platform: Option<Platform>,

    /// How many cards these workloads have today, to compare with
    #[arg(long, value_name = "N", help_heading = CARDS)]
    today: Option<usize>,

    /// Measured rates and latencies by profile, for workloads that are given as rates
    #[arg(long, value_name = "FILE", help_heading = SEARCH)]
    throughput: Option<PathBuf>,

    /// Multiply memory, compute and rate by one more than this [default: 0.1]
    #[arg(long, value_name = "PART", allow_negative_numbers = true, value_parser = between(0.0, 1.0), help_heading = SEARCH)]
    headroom: Option<f64>,

    /// Only these, beside whole cards
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = one_of(&Mode::ALL, Mode::name), help_heading = SEARCH)]
    modes: Option<Vec<Mode>>,

    /// What the plan has least of [default: money, where prices differ]
    #[arg(long, alias = "minimize", value_name = "WHAT", value_parser = one_of(&Objective::ALL, Objective::name), help_heading = SEARCH)]
    minimise: Option<Objective>,

    /// More seconds also allow more steps of search [default: 10]
    #[arg(long, value_name = "SECONDS", value_parser = between(0.0, 86_400.0), help_heading = SEARCH)]
    time_limit: Option<f64>,

    /// Write the configuration and a runbook into this folder
    #[arg(long, value_name = "DIR", help_heading = "Result")]
    pub emit: Option<PathBuf>,

    /// List this many layouts, reasons and steps; JSON lists all
    #[arg(long, default_value_t = 10, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Result")]
    pub top: u32,

    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    sources: Sources,
}

#[derive(Subcommand)]
pub enum WhatIf {
    /// Simulate the same workloads on whole GPUs, MIG, MPS, time-slicing and vGPU
    #[command(after_help = "Examples:
  gputhrift whatif sharing --gpu h100 --count 4 --memory 10 --duty 0.1
  gputhrift whatif sharing workloads.csv --gpu a100 --cards 2
  gputhrift whatif sharing vms.csv")]
    Sharing(Box<SharingOptions>),
    #[command(flatten)]
    Other(Box<Question>),
}

#[derive(Args)]
pub struct SharingOptions {
    #[command(flatten)]
    workloads: Workloads,

    /// On how many cards [default: 1 for --count, today's for machines, and else as many as `plan` takes]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = CARDS)]
    cards: Option<u32>,

    /// They are virtual machines
    #[arg(long, help_heading = "The simulation")]
    vms: bool,

    /// The part of a card lost while several take turns, usually 0.05 to 0.15 [default: 0.1]
    #[arg(long, value_name = "PART", value_parser = between(0.0, 0.5), help_heading = "The simulation")]
    switch_overhead: Option<f64>,

    /// How long one request or step takes on a card of its own
    #[arg(long, default_value = "100", value_name = "MS", value_parser = between(0.001, 1e9), help_heading = "The simulation")]
    work_ms: f64,

    /// Another seed gives other arrivals
    #[arg(long, default_value_t = 1, value_name = "N", help_heading = "The simulation")]
    seed: u64,

    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    sources: Sources,
}

impl Workloads {
    fn split(self) -> (Vec<PathBuf>, PlanRequest) {
        let SketchOptions { count, memory, compute, duty, class, tenants } = self.sketch;
        let is_sketched = memory.or(compute).or(duty).is_some() || class.is_some();
        let listing = |text: String| match text.split_once('=').filter(|_| !PathBuf::from(&text).exists()) {
            Some((model, path)) => (Some(model.to_owned()), path.into()),
            None => (None, text.into()),
        };
        let request = PlanRequest {
            sketch: is_sketched.then_some(Sketch {
                count,
                memory_gib: memory,
                compute,
                duty,
                class,
                tenants,
            }),
            gpu: self.gpu,
            profiles: self
                .profiles
                .map(|names| names.iter().map(|name| name.trim().to_lowercase()).collect()),
            mig_listings: self.mig_listing.into_iter().map(listing).collect(),
            ..PlanRequest::default()
        };
        (self.files, request)
    }
}

impl PlanOptions {
    /// The files that it reads, apart from the workloads.
    pub fn tables(&self) -> Vec<PathBuf> {
        self.fleet.iter().chain(&self.throughput).cloned().collect()
    }

    pub fn split(self) -> (Reading, PlanRequest) {
        let (files, common) = self.workloads.split();
        let fleet = self.fleet.map(|path| {
            if path.as_os_str() == "scheduler" { FleetSource::Scheduler } else { FleetSource::File(path) }
        });
        let request = PlanRequest {
            throughput: self.throughput,
            fleet,
            gpus_per_node: self.gpus_per_node,
            platform: self.platform,
            modes: self.modes,
            headroom: self.headroom,
            objective: self.minimise,
            time_limit: self.time_limit.map(Duration::from_secs_f64),
            today: self.today,
            ..common
        };
        (Reading { files, scope: self.scope, sources: self.sources }, request)
    }
}

impl SharingOptions {
    pub fn split(self) -> (Reading, PlanRequest, Trial) {
        let (files, mut request) = self.workloads.split();
        if let Some(sketch) = request.sketch.as_mut().filter(|sketch| sketch.count.is_some()) {
            sketch.tenants.get_or_insert(1);
            sketch.class.get_or_insert(Class::Interactive);
        }
        let trial = Trial {
            cards: self.cards.map(|cards| cards as usize),
            as_machines: self.vms,
            switch_overhead: self.switch_overhead,
            work_ms: self.work_ms,
            seed: self.seed,
        };
        (Reading { files, scope: self.scope, sources: self.sources }, request, trial)
    }
}

fn one_of<T: Copy + Send + Sync>(
    all: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.iter().map(|&one| name(one))).try_map(move |word| {
        all.iter().copied().find(|&one| name(one) == word).ok_or("it is not among the choices")
    })
}
