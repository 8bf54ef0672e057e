//! The workloads to plan for: from flags, a table, telemetry, or a list of virtual machines.

use std::collections::BTreeMap;

use gputhrift_ledger::Amount;
use gputhrift_levers::sharing::{Observations, Observer, cards_held};
use gputhrift_model::plan::{Brief, Class, Measurement, Workload};
use gputhrift_model::prices::glob_matches;
use gputhrift_model::roster::Roster;
use gputhrift_model::telemetry::Labels;
use gputhrift_model::time::{self, DAY, Millis};
use gputhrift_model::units::GpuTime;
use gputhrift_model::warning::{Code, Warning};
use gputhrift_model::words::{count, duration, some_of};
use gputhrift_sharing::history::History;
use gputhrift_sources::planning::{has_title, read_throughput, read_workloads};
use gputhrift_sources::{Fault, Input, Progress};

use super::PlanRequest;
use super::cards::Shop;
use super::machines::{Machine, machines};
use crate::{Audit, Error, Inputs, Request};

/// Titles that only a table of workloads has.
const TELLING_TITLES: [&str; 6] = ["memory_gib", "compute", "replicas", "duty", "rate", "latency_ms"];
const SKETCH_NEEDS_COUNT: &str =
    "--memory, --compute, --duty and --class go with --count, or with a table of virtual machines";

/// Replicas that are all alike. What is not given is a whole card's compute, all of the time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sketch {
    pub count: Option<u32>,
    pub memory_gib: Option<f64>,
    pub compute: Option<f64>,
    pub duty: Option<f64>,
    pub class: Option<Class>,
    pub tenants: Option<u32>,
}

pub enum Subjects {
    Listed { workloads: Vec<Workload>, throughput: Vec<Measurement> },
    Observed { found: Observations, inventory: Roster, measured: Millis },
    Machines { machines: Vec<Machine>, inventory: Roster },
}

impl Subjects {
    pub fn read(
        inputs: &Inputs,
        request: &Request,
        asked: &PlanRequest,
        shop: &mut Shop,
        progress: &dyn Progress,
    ) -> Result<Self, Error> {
        let refuse = |cause: &str| Err(Error::BadInput(cause.to_owned()));
        let sketch = asked.sketch.unwrap_or_default();
        let (mut rest, options) = (inputs.clone(), request.read_options());
        // Only files that were named on the command line can be tables of workloads.
        let named = rest
            .clusters
            .first_mut()
            .filter(|cluster| cluster.name.is_empty())
            .map(|cluster| &mut cluster.files);
        let files: Vec<_> =
            named.into_iter().flat_map(|files| files.extract_if(.., |path| !path.is_dir())).collect();
        let (mut workloads, mut others) = (Vec::new(), Vec::new());
        for input in files.iter().map(|path| Input::file(path)).chain(rest.streams.drain(..).map(Ok)) {
            let input = input?;
            match read_workloads(&input, asked.throughput.is_some(), &options, &mut shop.warnings) {
                Ok(read) => workloads.extend(read),
                Err(error) if error.fault == Fault::Unrecognised && !has_title(&input, &TELLING_TITLES) => {
                    others.push(input)
                }
                Err(_) if has_title(&input, &["timestamp", "gpu_util"]) => others.push(input),
                Err(error) => return Err(error.into()),
            }
        }
        let has_others = !others.is_empty();
        rest.streams = others;
        if sketch.count.is_some() {
            if has_others || !workloads.is_empty() || asked.throughput.is_some() {
                return refuse("--count describes the workloads itself, so it takes no file of them");
            }
            return Ok(Self::Listed { workloads: sketch.workloads()?, throughput: Vec::new() });
        }
        if asked.sketch.is_some() && !has_others {
            return refuse(SKETCH_NEEDS_COUNT);
        }
        if workloads.is_empty() {
            return match asked.throughput {
                Some(_) => {
                    refuse("--throughput needs a table of workloads with `name`, `rate` and `latency_ms`")
                }
                None if !has_others && inputs.clusters.is_empty() && inputs.store.is_none() => refuse(
                    "there is nothing to plan; name a table of workloads or telemetry, or try \
                     --gpu h100 --count 32 --memory 12 --compute 0.15",
                ),
                None => Self::observe(&rest, request, sketch, shop, progress),
            };
        }
        if let Some(other) = rest.streams.first() {
            return refuse(&format!(
                "{} is not a table of workloads, as the other files are; a list of nodes goes after --fleet",
                other.name
            ));
        }
        keep_filtered(&mut workloads, request)?;
        let mut names = std::collections::HashSet::new();
        if let Some(twice) = workloads.iter().find(|workload| !names.insert(&workload.name)) {
            return refuse(&format!("two workloads are called `{}`", twice.name));
        }
        let mut throughput = Vec::new();
        if let Some(path) = &asked.throughput {
            throughput = read_throughput(&Input::file(path)?, &options, &mut shop.warnings)?;
            throughput.retain(|row| names.contains(&row.workload));
            if throughput.is_empty() {
                return refuse(&format!("{} has no row for any of these workloads", path.display()));
            }
            shop.profiles.get_or_insert_with(|| throughput.iter().map(|row| row.profile.clone()).collect());
        }
        Ok(Self::Listed { workloads, throughput })
    }

    fn observe(
        inputs: &Inputs,
        request: &Request,
        sketch: Sketch,
        shop: &mut Shop,
        progress: &dyn Progress,
    ) -> Result<Self, Error> {
        let audit = Audit::run(inputs, request.clone(), progress)?;
        let (measured, inventory) = (audit.ledger.measured.length(), audit.inventory.clone());
        if measured == 0 && !inventory.runs.is_empty() {
            return Ok(Self::Machines { machines: machines(&inventory, request, sketch, shop)?, inventory });
        }
        if sketch != Sketch::default() {
            return Err(Error::BadInput(SKETCH_NEEDS_COUNT.to_owned()));
        }
        let assumed = shop.reference.clone().map(|name| shop.model(&name)).transpose()?;
        let (view, kv_cache_peaks) = (audit.view(), &inventory.kv_cache_peaks);
        let found = Observer {
            only_single: false,
            view: &view,
            settings: &request.settings,
            kv_cache_peaks,
            assumed_model: assumed.as_ref(),
        }
        .observe();
        if measured == 0 || found.workloads.is_empty() {
            let cause = match found.left_out.first_key_value() {
                Some((model, cause)) if measured > 0 => format!("nothing can be planned for {model}: {cause}, or name a card with --gpu"),
                _ => "these inputs show no workload's activity over time, so its needs are unknown; add telemetry, or give a table of workloads".to_owned(),
            };
            return Err(Error::BadInput(cause));
        }
        shop.warnings
            .extend(audit.caveats(&view).into_iter().filter(|warning| warning.code != Code::Unpriced));
        shop.warnings.extend(caveats(&found, measured, request));
        Ok(Self::Observed { found, inventory, measured })
    }

    pub fn has_history(&self) -> bool {
        matches!(self, Self::Observed { .. })
    }

    /// Moving work to another model is planned only when a card is named for it.
    pub fn stay_on_their_models(&self) -> bool {
        !matches!(self, Self::Listed { .. })
    }

    pub fn inventory(&self) -> Option<&Roster> {
        match self {
            Self::Listed { .. } => None,
            Self::Observed { inventory, .. } | Self::Machines { inventory, .. } => Some(inventory),
        }
    }

    /// The models that they run on today.
    pub fn models(&self) -> Vec<String> {
        match self {
            Self::Listed { workloads, .. } => {
                workloads.iter().map(|one| one.model.clone()).collect::<Option<_>>().unwrap_or_default()
            }
            Self::Observed { found, .. } => found.cards.iter().map(|(card, _)| card.model.clone()).collect(),
            Self::Machines { machines, .. } => {
                machines.iter().filter_map(|machine| machine.workload.model.clone()).collect()
            }
        }
    }

    pub fn preallocating(&self) -> Vec<String> {
        let Self::Observed { found, .. } = self else { return Vec::new() };
        let suspects = found
            .workloads
            .iter()
            .filter(|one| one.seems_preallocated && one.workload.gpus == 1 && one.workload.compute <= 0.5);
        suspects.map(|one| one.workload.name.clone()).collect()
    }

    /// The most cards that they held at once, and what an average hour cost.
    pub fn today(&self, shop: &Shop) -> Option<(usize, Option<f64>)> {
        match self {
            Self::Listed { .. } => None,
            Self::Observed { found, measured, .. } => {
                let held: Amount = found.workloads.iter().map(|one| one.held).sum();
                let cost = held.cost().filter(|_| held.unpriced == GpuTime::ZERO);
                Some((cards_held(&found.workloads), cost.map(|cost| cost / time::hours(*measured))))
            }
            Self::Machines { machines, .. } => {
                let cards = machines
                    .iter()
                    .flat_map(|one| one.cards.iter().map(|card| (card, one.workload.model.as_deref())));
                let cards: BTreeMap<_, _> = cards.collect();
                let price = |model: &Option<&str>| Some(shop.price((*model)?, "", &Labels::new())?.0);
                Some((cards.len(), cards.values().map(price).sum()))
            }
        }
    }

    /// Their needs in the terms of the brief's cards. Only those from telemetry have runs.
    pub fn history(&self, shop: &mut Shop, brief: &Brief, halved: bool) -> Result<History, Error> {
        let mut history = match self {
            Self::Listed { workloads, .. } => History { workloads: workloads.clone(), runs: Vec::new() },
            Self::Observed { found, .. } => {
                let largest = brief.card_types.iter().map(|card| card.memory_gib).reduce(f64::max);
                let history = found.history(
                    &found.workloads,
                    brief.headroom,
                    halved,
                    largest.filter(|_| shop.reference.is_some()),
                );
                let tight = history
                    .workloads
                    .iter()
                    .zip(&found.workloads)
                    .filter(|(now, seen)| !halved && now.memory_gib < seen.workload.memory_gib);
                let tight: Vec<&str> = tight.map(|(now, _)| now.name.as_str()).collect();
                if !tight.is_empty() {
                    shop.assume(format!("Too near a whole card's memory for the full headroom, and so stated as the card's less headroom: {}.", some_of(tight)));
                }
                history
            }
            Self::Machines { machines, .. } => {
                // A framebuffer is already a limit, and needs no headroom.
                let exact = |one: &Machine| Workload {
                    memory_gib: one.workload.memory_gib / (1.0 + brief.headroom),
                    ..one.workload.clone()
                };
                History { workloads: machines.iter().map(exact).collect(), runs: Vec::new() }
            }
        };
        let target = shop.reference.clone().filter(|_| self.stay_on_their_models());
        let mut known: BTreeMap<String, (String, f64)> = BTreeMap::new();
        let mut speeds = Vec::new();
        for workload in &mut history.workloads {
            let Some(name) = workload.model.take() else { continue };
            if !known.contains_key(&name) {
                let (model, card) = (shop.model(&name)?, shop.card(&name)?);
                let speed = target.as_ref().map_or(Some(1.0), |target| shop.worth(&model, target));
                let unknown = || {
                    Error::BadInput(format!(
                        "the speed of {name} against the --gpu is unknown; give its figures in a [[gpu]] entry"
                    ))
                };
                known.insert(name.clone(), (card.model, speed.ok_or_else(unknown)?));
            }
            let (model, speed) = &known[&name];
            workload.model = target.is_none().then(|| model.clone());
            workload.compute = (workload.compute * speed).min(1.0);
            speeds.push(*speed as f32);
        }
        for run in history.runs.iter_mut().filter(|run| speeds[run.workload] != 1.0) {
            run.activity = run.activity.iter().map(|active| active * speeds[run.workload]).collect();
        }
        for (name, (_, speed)) in known.iter().filter(|(_, (_, speed))| *speed != 1.0) {
            let target = target.as_deref().unwrap_or_default();
            shop.assume(format!("By data sheets, one {name} is taken to do the work of {speed:.2} {target}. Work that needs more than one is slowed."));
        }
        Ok(history)
    }
}

impl Sketch {
    /// One workload for each tenant, with the replicas dealt among them.
    pub fn workloads(self) -> Result<Vec<Workload>, Error> {
        let (count, memory_gib) = self
            .count
            .zip(self.memory_gib)
            .ok_or(Error::BadInput("--count needs --memory, in GiB".to_owned()))?;
        let tenants = self.tenants.unwrap_or(count).min(count);
        let workload = |index: u32| {
            let (name, tenant) = (format!("workload-{}", index + 1), format!("tenant-{}", index + 1));
            Workload {
                replicas: count / tenants + u32::from(index < count % tenants),
                duty: self.duty.unwrap_or(1.0),
                ..Workload::new(
                    &name,
                    &tenant,
                    self.class.unwrap_or(Class::Serving),
                    memory_gib,
                    self.compute.unwrap_or(1.0),
                )
            }
        };
        Ok((0..tenants).map(workload).collect())
    }
}

fn keep_filtered(workloads: &mut Vec<Workload>, request: &Request) -> Result<(), Error> {
    let filter = &request.filter;
    let allows = |patterns: &[String], name: &str| {
        patterns.is_empty() || patterns.iter().any(|pattern| glob_matches(pattern, name))
    };
    workloads.retain(|one| allows(&filter.tenants, &one.tenant) && allows(&filter.workloads, &one.name));
    let cause = match () {
        () if filter.conditions().len() > filter.tenants.len() + filter.workloads.len() => {
            "a table of workloads can be filtered only by --tenant and --workload".to_owned()
        }
        () if workloads.is_empty() => format!("no workload matches {}", filter.conditions().join(", ")),
        () => return Ok(()),
    };
    Err(Error::BadInput(cause))
}

fn caveats(found: &Observations, measured: Millis, request: &Request) -> Vec<Warning> {
    let mut notes = vec![format!(
        "Each workload needs its peak memory and its {:.0}th percentile of activity. Utilisation only bounds compute from \
         above: a kernel on one SM counts as a busy card.",
        request.settings.sharing.percentile * 100.0
    )];
    notes.extend(
        (measured < 7 * DAY)
            .then(|| format!("Only {} were measured, which may miss a week's peak.", duration(measured))),
    );
    let mut about = |keeps: fn(&gputhrift_levers::sharing::Observed) -> bool, what: &str| {
        let names: Vec<&str> =
            found.workloads.iter().filter(|one| keeps(one)).map(|one| one.workload.name.as_str()).collect();
        notes.extend(
            (!names.is_empty())
                .then(|| format!("{what}: {} ({}).", count(names.len(), "workload"), some_of(&names))),
        );
    };
    about(
        |one| !one.is_measured,
        "Without memory or activity in the telemetry, and so given what they hold today",
    );
    about(
        |one| !one.has_class && one.workload.gpus == 1,
        "Without a `class` label or [[workload]] table, and so kept to whole GPUs and MIG",
    );
    about(
        |one| one.has_class && one.workload.tenant == format!("({})", one.workload.name),
        "Without a tenant, and so each taken as its own",
    );
    about(
        |one| one.uses_kv_cache,
        "Sized by their weights and the peak of their KV cache; lower --gpu-memory-utilization to match",
    );
    let left_out = found.left_out.iter().map(|(model, cause)| {
        Warning::new(Code::UnknownModel, format!("Work on {model} is left out: {cause}."))
    });
    notes.into_iter().map(|note| Warning::new(Code::Assumed, note)).chain(left_out).collect()
}
