//! Turns a cluster's listings into a roster, and its jobs into runs with claims.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use gputhrift_io::SourceError;
use gputhrift_model::roster::{Claim, DeviceHint, Exit, GpuOrder, Part, Reservation, Roster, Run, SchedulerRecord};
use gputhrift_model::time::END_OF_TIME;
use gputhrift_model::warning::Code;
use gputhrift_model::words::count;

use super::gres::{Gres, Resource};
use super::listings::{Job, Listings};
use super::nodes::{Inventory, NodeRecord};
use crate::collector::{PendingRecords, RosterCollector};

/// What Slurm's manual sets `mps` to for each GPU.
const USUAL_MPS: u32 = 100;

struct Cluster<'a> {
    nodes: &'a BTreeMap<String, NodeRecord>,
    shards_per_gpu: Option<u32>,
    gpu_order: Option<GpuOrder>,
    /// By node. One request lies on one GPU, so none has fewer shards than this.
    largest_shard_request: BTreeMap<&'a str, u32>,
}

impl PendingRecords for Listings {
    fn into_roster(mut self: Box<Self>, collector: &RosterCollector) -> Result<Roster, SourceError> {
        self.verify(collector);
        let names: BTreeSet<&str> =
            self.jobs.iter().map(|job| job.cluster.as_str()).filter(|name| !name.is_empty()).collect();
        let name = names.first().copied().filter(|_| names.len() == 1).unwrap_or_default();
        // sacctmgr can list the other clusters of its database, whose nodes may have the same names.
        let is_ours = |cluster: &str| cluster.is_empty() || names.is_empty() || names.contains(cluster);
        self.events.retain(|event| is_ours(&event.cluster));
        self.reservations.retain(|reservation| is_ours(&reservation.cluster));
        let mut inventory = Inventory::new(self.nodes, self.events, self.events_cover);
        inventory.find_amd_partitions(collector);
        let mut cluster = Cluster {
            nodes: &inventory.records,
            shards_per_gpu: collector.options.shards_per_gpu,
            gpu_order: collector.options.gpu_order,
            largest_shard_request: BTreeMap::new(),
        };
        for job in &self.jobs {
            for shards in job.total.iter().filter(|gres| gres.resource == Resource::Shard) {
                let each = shards.count.div_ceil(job.nodes.len() as u32);
                for node in &job.nodes {
                    let most = cluster.largest_shard_request.entry(node).or_default();
                    *most = each.max(*most);
                }
            }
        }
        // Accounting that does not record GPUs still says when the controller's jobs ended.
        let open = self.jobs.iter().filter(|job| job.end.is_none());
        let mut ends: HashMap<_, _> = open.map(|job| ((job.id.as_str(), job.start), None)).collect();
        for job in self.demand.accounted_cpu_jobs() {
            ends.entry((&job.id, Some(job.start))).and_modify(|end| *end = job.end.max(*end));
        }
        let run = |job: &Job| {
            let end = job.end.or_else(|| ends.get(&(job.id.as_str(), job.start)).copied().flatten());
            Run {
                end,
                cluster: if job.cluster.is_empty() { name } else { &job.cluster }.to_owned(),
                ..cluster.run(job)
            }
        };
        let runs: Vec<Run> = self.jobs.iter().map(run).collect();

        if runs.is_empty() && self.demand.cpu_job_count() > 0 {
            let jobs = count(self.demand.cpu_job_count(), "job");
            collector.warn(
                Code::MissingSignal,
                format!(
                    "Slurm shows no GPUs in the {jobs} that gputhrift read. If jobs do use GPUs, add gres/gpu \
                     to AccountingStorageTRES in slurm.conf."
                ),
            );
        }
        let unsized_jobs = runs.iter().filter(|run| run.claims.iter().any(|claim| claim.part == Part::Replica)).count();
        if unsized_jobs > 0 {
            let message = format!(
                "The number of shards in a GPU is unknown, so for {} each GPU was divided equally among the \
                 jobs on it. Add the output of `scontrol show node`, or set slurm.shards_per_gpu.",
                count(unsized_jobs, "job")
            );
            collector.warn(Code::Ambiguous, message);
        }

        let listed = inventory.records.values().filter(|node| node.has_gpus()).map(|node| &node.name);
        let used = self.jobs.iter().flat_map(|job| &job.nodes);
        let gpu_nodes: HashSet<&str> = listed.chain(used).map(String::as_str).collect();
        let mut outages: Vec<_> = gpu_nodes.iter().flat_map(|node| inventory.outages(node, name)).collect();
        outages.sort();
        let cpu_runs = self.demand.cpu_runs(&self.jobs, &gpu_nodes, name, self.as_of);
        for job in &self.jobs {
            inventory.note_run(&job.nodes, job.start.unwrap_or(END_OF_TIME), job.end);
        }
        for run in &cpu_runs {
            inventory.note_run(&run.nodes, run.start, run.end);
        }
        let named = |reservation: Reservation| match names.len() {
            0 | 1 => Reservation { cluster: name.to_owned(), ..reservation },
            _ => reservation,
        };
        Ok(Roster {
            nodes: inventory.nodes(name, self.as_of, collector),
            outages,
            runs,
            cpu_runs,
            pending: self.demand.pending(&self.jobs, name),
            reservations: self.reservations.into_iter().map(named).collect(),
            as_of: self.as_of,
            ..Roster::default()
        })
    }
}

impl Cluster<'_> {
    fn run(&self, job: &Job) -> Run {
        let detailed =
            job.by_node.iter().flat_map(|(node, all)| all.iter().map(move |gres| (std::slice::from_ref(node), gres)));
        let mut claims: Vec<Claim> =
            detailed.filter(|(_, gres)| gres.count > 0).map(|(nodes, gres)| self.claim(nodes, gres)).collect();
        if claims.is_empty() {
            claims = job.total.iter().map(|gres| self.claim(&job.nodes, gres)).collect();
        }
        let record = SchedulerRecord {
            id: job.raw_id.clone(),
            name: job.name.clone(),
            controller: job.id.split(['_', '+']).next().unwrap_or_default().to_owned(),
            owners: Vec::new(),
            submitted: job.submitted,
            eligible: job.eligible,
            wait_reason: job.wait_reason().to_owned(),
            time_limit: job.time_limit,
            resources: job.resources,
            state: job.state.clone(),
            exit: Exit { code: job.exit_code, ..Exit::default() },
            partition: job.partition.clone(),
            qos: job.qos.clone(),
            priority_class: String::new(),
            reservation: job.reservation.clone(),
            // With no figure for how long, none of its time is safe to call dormant.
            suspended: if job.suspended == 0 && ["SUSPENDED", "S"].contains(&job.state.as_str()) {
                END_OF_TIME
            } else {
                job.suspended
            },
            condition: job.condition(),
            eviction: Default::default(),
            gpu_order: self.gpu_order,
        };
        let owner = job.owner();
        let is_listed = job.is_snapshot && job.end.is_none();
        Run { owner, start: job.start, claims, record, is_snapshot: job.is_snapshot, is_listed, ..Run::default() }
    }

    fn claim(&self, nodes: &[String], gres: &Gres) -> Claim {
        let node = self.nodes.get(nodes[0].as_str());
        let has_implied_mode = node.is_some_and(|node| node.has_implied_mode);
        let listed = |resource: Resource| {
            let all = node.into_iter().flat_map(|node| &node.gres);
            all.filter(move |listed| listed.resource == resource && listed.count > 0)
        };
        let gpus: Vec<&Gres> = listed(Resource::Gpu).collect();
        // Where accounting keeps no types, a node with one type still tells a MIG instance from a whole GPU.
        let kind = match gpus[..] {
            [only] if !gres.is_typed() || has_implied_mode && gres.mig_profile.is_empty() => only,
            _ => gres,
        };
        let per_gpu = listed(gres.resource).next().map(|units| {
            let holders = gpus.iter().filter(|gpu| {
                !units.is_typed() || (&gpu.model, &gpu.mig_profile) == (&units.model, &units.mig_profile)
            });
            units.count / holders.map(|gpu| gpu.count).sum::<u32>().max(1)
        });
        let largest_request = || self.largest_shard_request.get(nodes[0].as_str()).copied().unwrap_or(0);
        let of = match gres.resource {
            Resource::Gpu => None,
            Resource::Mps => Some(per_gpu.unwrap_or(USUAL_MPS)),
            Resource::Shard => self.shards_per_gpu.or(per_gpu.map(|even| even.max(largest_request()))),
        };
        let devices = nodes.len().max(gres.indices.len()) as u32;
        let (count, part) = match (gres.resource, of) {
            (Resource::Gpu, _) => (gres.count, Part::All),
            (_, Some(of)) => {
                let devices = devices.max(gres.count.div_ceil(of.max(1)));
                (devices, Part::Fraction(gres.count, of.max(1).saturating_mul(devices)))
            }
            (_, None) => (devices, Part::Replica),
        };
        Claim {
            nodes: nodes.to_vec(),
            count,
            model: kind.model.clone(),
            mig_profile: kind.mig_profile.clone(),
            part,
            is_generic: !kind.is_typed(),
            devices: gres.indices.iter().copied().filter(|_| nodes.len() == 1).map(DeviceHint::Number).collect(),
        }
    }
}
