//! Holds a plan to its brief, from first principles. It uses nothing else in this crate, so that a fault in the
//! planner is not repeated here.

use std::collections::{BTreeMap, HashMap, HashSet};

use gputhrift_model::plan::{
    Brief, CardType, Class, FleetNode, Mode, Plan, PlannedGpu, Platform, Seat, WHOLE, Workload,
};

/// The error of adding binary fractions.
const ROUNDING: f64 = 1e-7;

/// Every rule that the plan breaks, each as a sentence.
pub fn check(brief: &Brief, plan: &Plan) -> Vec<String> {
    let mut checker =
        Checker { brief, workloads: brief.workloads_by_name(), served: HashMap::new(), faults: Vec::new() };
    if checker.workloads.len() < brief.workloads.len() {
        checker.faults.push("Two workloads have the same name.".to_owned());
    }
    if plan.gpus != plan.layout.len() {
        checker.faults.push(format!("`gpus` is {}, and the layout has {}.", plan.gpus, plan.layout.len()));
    }
    let mut on_nodes: BTreeMap<&str, Vec<&PlannedGpu>> = BTreeMap::new();
    for (index, gpu) in plan.layout.iter().enumerate() {
        let place = match (&gpu.node, gpu.gpu) {
            (Some(node), Some(number)) => format!("layout[{index}] ({node}/gpu{number})"),
            _ => format!("layout[{index}]"),
        };
        let mut faults = Vec::new();
        checker.card(gpu, &mut faults);
        match &gpu.node {
            Some(node) => on_nodes.entry(node).or_default().push(gpu),
            None if brief.nodes.is_empty() => {}
            None => faults.push("it names no node".to_owned()),
        }
        checker.faults.extend(faults.into_iter().map(|fault| format!("{place}: {fault}.")));
    }
    let nodes: HashMap<&str, &FleetNode> =
        brief.nodes.iter().map(|node| (node.name.as_str(), node)).collect();
    for (name, gpus) in on_nodes {
        let faults = nodes
            .get(name)
            .map_or(vec!["it is not in the fleet".to_owned()], |node| checker.node(node, &gpus));
        checker.faults.extend(faults.into_iter().map(|fault| format!("Node {name}: {fault}.")));
    }
    checker.service(plan);
    checker.faults
}

struct Checker<'a> {
    brief: &'a Brief,
    workloads: HashMap<&'a str, &'a Workload>,
    /// By workload and model: GPUs or instances held, or else the rate served.
    served: HashMap<&'a str, BTreeMap<&'a str, f64>>,
    faults: Vec<String>,
}

impl<'a> Checker<'a> {
    fn memory(&self, workload: &Workload) -> f64 {
        workload.memory_gib + workload.memory_gib * self.brief.headroom
    }

    fn compute(&self, workload: &Workload, card: &CardType) -> f64 {
        let of_reference = f64::min(workload.compute + workload.compute * self.brief.headroom, 1.0);
        if workload.model.is_none() { of_reference / card.speed } else { of_reference }
    }

    fn load(&self, workload: &Workload, card: &CardType) -> f64 {
        self.compute(workload, card) * if workload.class == Class::Serving { 1.0 } else { workload.duty }
    }

    fn card(&mut self, gpu: &'a PlannedGpu, faults: &mut Vec<String>) {
        let Some(card) = self.brief.card_type(&gpu.model) else {
            return faults.push(format!("{} is not a model of this plan", gpu.model));
        };
        let is_vm = self.brief.platform == Platform::Vm;
        let suits_platform = !gpu.mode.is_shared() || is_vm == (gpu.mode == Mode::Vgpu);
        if gpu.mode != Mode::Whole && !(suits_platform && self.brief.modes.contains(&gpu.mode)) {
            faults.push(format!("{} is not among the modes that may be used", gpu.mode.title()));
        }
        let mut members = Vec::new();
        for seat in &gpu.workloads {
            let Some(&workload) = self.workloads.get(seat.name.as_str()) else {
                faults.push(format!("`{}` is not a workload", seat.name));
                continue;
            };
            faults
                .extend(self.seat(seat, workload, gpu, card).map(|fault| format!("`{}` {fault}", seat.name)));
            members.push(workload);
        }
        match gpu.mode {
            Mode::Whole if members.len() > 1 => faults.push("a whole GPU holds one replica".to_owned()),
            Mode::Whole => {}
            Mode::Mig => instances(gpu, card, faults),
            _ => self.sharers(gpu, &members, card, faults),
        }
        if gpu.mode != Mode::Mig && !gpu.instances().is_empty() {
            faults.push("it has MIG instances, and its mode is not MIG".to_owned());
        }
    }

    /// Counts it as served, and returns what is wrong with it alone.
    fn seat(
        &mut self,
        seat: &'a Seat,
        workload: &Workload,
        gpu: &'a PlannedGpu,
        card: &CardType,
    ) -> Option<String> {
        let profile = seat.profile.as_deref().filter(|_| gpu.mode == Mode::Mig);
        let measured = workload.target.map(|target| {
            let rows = self.brief.throughput.iter().filter(|row| {
                (row.workload.as_str(), row.profile.as_str()) == (&seat.name, profile.unwrap_or(WHOLE))
                    && (Some(row.batch), Some(row.processes)) == (seat.batch, seat.processes)
                    && row.latency_ms <= target.latency_ms
                    && !gpu.mode.is_shared()
            });
            rows.map(|row| row.rate).reduce(f64::max)
        });
        *self.served.entry(&seat.name).or_default().entry(&gpu.model).or_default() +=
            measured.map_or(1.0, |rate| rate.unwrap_or(0.0));
        let (memory, share, within) = match profile.and_then(|name| card.profile(name)) {
            Some(known) => (known.memory_gib, f64::from(known.sms) / f64::from(card.sms), &known.name),
            None => (card.memory_gib, 1.0, &card.model),
        };
        let (own_memory, own_compute) = (self.memory(workload), self.compute(workload, card));
        Some(match measured {
            _ if workload.model.as_ref().is_some_and(|model| *model != card.model) => {
                format!("may not run on {}", card.model)
            }
            _ if workload.gpus > 1 && gpu.mode != Mode::Whole => {
                "needs several GPUs, so it needs whole ones".to_owned()
            }
            Some(None) => {
                "was not measured within its latency at that profile, batch and processes".to_owned()
            }
            None if own_memory > memory + ROUNDING => {
                format!("needs {own_memory:.2} GiB, and {within} has {memory}")
            }
            None if own_compute > share + ROUNDING => {
                format!(
                    "needs {:.1}% of the card, and {within} has {:.1}%",
                    own_compute * 100.0,
                    share * 100.0
                )
            }
            _ => return None,
        })
    }

    fn sharers(&self, gpu: &PlannedGpu, members: &[&Workload], card: &CardType, faults: &mut Vec<String>) {
        let mut fault = |is_broken: bool, what: String| faults.extend(is_broken.then_some(what));
        let all = |classes: &[Class]| members.iter().all(|member| classes.contains(&member.class));
        let is_one_workload = members.windows(2).all(|pair| pair[0].name == pair[1].name);
        let is_allowed = match gpu.mode {
            Mode::Mps => all(&[Class::Batch]) || all(&[Class::Serving]) && is_one_workload,
            _ => all(&[Class::Batch, Class::Interactive]),
        };
        let mode = gpu.mode.title();
        fault(!is_allowed, format!("the classes of its workloads may not share by {mode}"));
        fault(
            members.windows(2).any(|pair| pair[0].tenant != pair[1].tenant),
            format!("tenants may not share by {mode}"),
        );
        let load: f64 = members.iter().map(|member| self.load(member, card)).sum();
        fault(load > 1.0 + ROUNDING, format!("compute × duty adds up to {:.1}% of the card", load * 100.0));
        let places = gpu.replicas.map_or(members.len(), |replicas| replicas as usize);
        fault(members.len() > places, format!("it holds {} replicas in {places} places", members.len()));
        fault(
            gpu.mode == Mode::Mps && places > card.mps_clients as usize,
            format!("MPS allows {} clients", card.mps_clients),
        );
        let outgrows_its_part =
            |member: &&Workload| self.memory(member) * places as f64 > card.memory_gib + ROUNDING;
        fault(
            gpu.mode == Mode::Mps && places > members.len() && members.iter().any(outgrows_its_part),
            format!("one of {places} equal parts of its memory is too small for a client"),
        );
        if gpu.mode != Mode::Vgpu {
            let memory: f64 = members.iter().map(|member| self.memory(member)).sum();
            return fault(
                memory > card.memory_gib + ROUNDING,
                format!("memory adds up to {memory:.2} GiB of {}", card.memory_gib),
            );
        }
        let is_everyones =
            |name: String| gpu.workloads.iter().all(|seat| seat.profile.as_ref() == Some(&name));
        let Some(size) = card.vgpu_sizes.iter().find(|&&size| is_everyones(card.vgpu_name(size))) else {
            return fault(true, "its machines need one and the same vGPU profile of this card".to_owned());
        };
        fault(
            members.len() > size.max_vms as usize,
            format!("that profile allows {} machines", size.max_vms),
        );
        for member in members {
            fault(
                self.memory(member) > f64::from(size.gb) + ROUNDING,
                format!("`{}` needs more than {} GB", member.name, size.gb),
            );
        }
    }

    fn node(&self, node: &FleetNode, gpus: &[&PlannedGpu]) -> Vec<String> {
        let mut faults = Vec::new();
        let mut fault = |is_broken: bool, what: &str| faults.extend(is_broken.then(|| what.to_owned()));
        let indices: HashSet<u32> = gpus
            .iter()
            .filter_map(|gpu| gpu.gpu)
            .filter(|&index| (index as usize) < node.cards.len())
            .collect();
        fault(indices.len() < gpus.len(), "a `gpu` index is missing, repeated or beyond its cards");
        fault(gpus.iter().any(|gpu| gpu.model != node.model), "its cards are of another model");
        let members: Vec<&Workload> = gpus
            .iter()
            .flat_map(|gpu| &gpu.workloads)
            .filter_map(|seat| self.workloads.get(seat.name.as_str()).copied())
            .collect();
        let is_split = |member: &&Workload| {
            let held = members.iter().filter(|other| other.name == member.name).count();
            (member.gpus as usize) <= node.cards.len() && held % member.gpus as usize != 0
        };
        fault(
            members.iter().filter(|member| member.gpus > 1).any(is_split),
            "it holds only some GPUs of a replica",
        );
        let is_plugin = self.brief.platform == Platform::Kubernetes;
        let is_slurm = self.brief.platform == Platform::Slurm;
        fault(
            is_slurm && gpus.iter().filter(|gpu| gpu.mode == Mode::Mps).count() > 1,
            "Slurm allows MPS on one card of a node",
        );
        let binding = gpus
            .iter()
            .find(|gpu| is_plugin && gpu.mode.is_shared() || is_slurm && gpu.mode == Mode::TimeSlicing);
        let (Some(first), Some(card)) = (binding, self.brief.card_type(&node.model)) else { return faults };
        let is_uniform = gpus.iter().all(|gpu| (gpu.mode, gpu.replicas) == (first.mode, first.replicas));
        let places = first.replicas.unwrap_or(0) as usize;
        fault(
            !is_uniform || places < 2 || gpus.len() < node.cards.len(),
            "sharing is set for a whole node, so every card must be listed with the same mode and `replicas`, of 2 or more",
        );
        fault(
            members.windows(2).any(|pair| pair[0].tenant != pair[1].tenant),
            "a shared node belongs to one tenant",
        );
        let worst = |size: &dyn Fn(&Workload) -> f64| {
            let mut sizes: Vec<f64> = members.iter().map(|member| size(member)).collect();
            sizes.sort_by(|a, b| b.total_cmp(a));
            sizes.iter().take(places).sum::<f64>()
        };
        fault(
            worst(&|member| self.memory(member)) > card.memory_gib + ROUNDING
                || worst(&|member| self.load(member, card)) > 1.0 + ROUNDING,
            "the scheduler chooses the cards, and its largest replicas would not fit on one together",
        );
        if first.mode == Mode::Mps && places > 0 {
            fault(
                members.windows(2).any(|pair| pair[0].name != pair[1].name),
                "an MPS node belongs to one workload",
            );
            let is_starved = |member: &&Workload| {
                self.memory(member) > card.memory_gib / places as f64 + ROUNDING
                    || self.compute(member, card) > (100 / places) as f64 / 100.0 + ROUNDING
            };
            fault(members.iter().any(is_starved), "the plugin's equal part for each MPS client is too small");
        }
        faults
    }

    fn service(&mut self, plan: &Plan) {
        let unplaced: HashSet<&str> = plan.unplaced.iter().map(|one| one.name.as_str()).collect();
        for workload in &self.brief.workloads {
            let name = workload.name.as_str();
            let by_model = self.served.remove(name).unwrap_or_default();
            let served = by_model.values().fold(0.0, |sum, part| sum + part);
            let (wanted, unit) = match workload.target {
                Some(target) => (target.rate + target.rate * self.brief.headroom, "of rate"),
                None => (f64::from(workload.replicas) * f64::from(workload.gpus), "places"),
            };
            let is_met = served >= wanted * (1.0 - ROUNDING);
            let fault = match (is_met, unplaced.contains(name)) {
                (false, false) => format!("gets {} of {} {unit}", served.floor(), wanted.ceil()),
                (true, true) => "is both placed and listed as unplaced".to_owned(),
                _ if workload.target.is_some() => continue,
                _ if served > wanted => format!("has {served} places, and needs {wanted}"),
                _ if by_model.values().any(|held| held % f64::from(workload.gpus) != 0.0) => {
                    "has a replica that lacks GPUs, or whose GPUs are of different models".to_owned()
                }
                _ => continue,
            };
            self.faults.push(format!("`{name}` {fault}."));
        }
    }
}

fn instances(gpu: &PlannedGpu, card: &CardType, faults: &mut Vec<String>) {
    let instances = gpu.instances();
    if instances.len() < gpu.workloads.len() + gpu.spare.len() {
        faults.push("each replica on a MIG card needs a `profile` and a `start`".to_owned());
    }
    let (mut free_from, mut slices) = (0, 0);
    for instance in &instances {
        let (name, start) = (&instance.profile, instance.start);
        let Some(profile) = card.profile(name) else {
            faults.push(format!("{name} is not among the profiles that may be used"));
            continue;
        };
        if !profile.starts.contains(&start) {
            faults.push(format!("{name} cannot start at {start}, only at {:?}", profile.starts));
        } else if start < free_from {
            faults.push(format!("{name} at {start} overlaps the instance before it"));
        } else if instances.iter().filter(|other| other.profile == *name).count()
            > profile.max_instances as usize
        {
            faults.push(format!("a card holds at most {} of {name}", profile.max_instances));
        }
        free_from = free_from.max(start.saturating_add(profile.size));
        slices += profile.compute_slices;
    }
    if slices > card.compute_slices {
        faults.push(format!("its instances take {slices} compute slices of {}", card.compute_slices));
    }
    if instances.iter().filter(|instance| instance.profile.contains("+me")).count() > 1 {
        faults.push("a card has media engines for one +me instance".to_owned());
    }
}
