//! Turns a cluster's listings into runs with claims, and nodes with cards.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_model::catalog::{Catalog, mig_cards};
use gputhrift_model::plan::Platform;
use gputhrift_model::roster::{
    self, Claim, DeviceHint, ListedCard, Part, Reservation, Roster, Run, SchedulerRecord,
};
use gputhrift_model::telemetry::{Owner, WorkloadKind};
use gputhrift_model::time::END_OF_TIME;
use gputhrift_model::warning::Code;
use gputhrift_model::words::count;

use super::gres::{Gres, Resource};
use super::{Job, Listings, Node};
use crate::collector::Collector;

/// What Slurm's manual sets `mps` to for each GPU.
const USUAL_MPS: u32 = 100;

struct Cluster<'a> {
    nodes: BTreeMap<&'a str, &'a Node>,
    shards_per_gpu: Option<u32>,
    /// By node. One request lies on one GPU, so none has fewer shards than this.
    largest_shard_request: BTreeMap<&'a str, u32>,
}

impl Listings {
    pub fn into_roster(self, collector: &Collector) -> Roster {
        let mut cluster = Cluster {
            nodes: self.nodes.iter().map(|node| (node.name.as_str(), node)).collect(),
            shards_per_gpu: collector.options.shards_per_gpu,
            largest_shard_request: BTreeMap::new(),
        };
        for job in &self.jobs {
            for shards in job.total.iter().filter(|gres| gres.resource == Resource::Shard) {
                let each = shards.count.div_ceil(job.nodes.len() as u32);
                job.nodes.iter().for_each(|node| {
                    _ = cluster
                        .largest_shard_request
                        .entry(node)
                        .and_modify(|most| *most = each.max(*most))
                        .or_insert(each)
                });
            }
        }
        let names: BTreeSet<&str> =
            self.jobs.iter().map(|job| job.cluster.as_str()).filter(|name| !name.is_empty()).collect();
        let name = names.first().copied().filter(|_| names.len() == 1).unwrap_or_default();
        let ends: BTreeMap<_, _> =
            self.others.iter().map(|(id, start, end)| ((id.as_str(), Some(*start)), *end)).collect();
        let run = |job: &Job| {
            let end = job.end.or_else(|| ends.get(&(job.id.as_str(), job.start)).copied().flatten());
            Run {
                end,
                cluster: if job.cluster.is_empty() { name } else { &job.cluster }.to_owned(),
                ..cluster.run(job)
            }
        };
        let runs: Vec<Run> = self.jobs.iter().map(run).collect();

        if runs.is_empty() && !self.others.is_empty() {
            let jobs = count(self.others.len(), "job");
            collector.warn(
                Code::MissingSignal,
                format!(
                    "Slurm shows no GPU in the {jobs} read. If any had one, add gres/gpu to \
                 AccountingStorageTRES in slurm.conf."
                ),
            );
        }
        let unsized_jobs =
            runs.iter().filter(|run| run.claims.iter().any(|claim| claim.part == Part::Replica)).count();
        if unsized_jobs > 0 {
            let message = format!(
                "How many shards make a GPU is unknown, so {} got an equal part among those present. \
                 Add `scontrol show node`, or set slurm.shards_per_gpu.",
                count(unsized_jobs, "job")
            );
            collector.warn(Code::Ambiguous, message);
        }
        let nodes = cluster
            .nodes
            .values()
            .map(|node| listed(node, name, &collector.options.catalog))
            .filter(|node| !node.cards.is_empty());
        let reservations = self.reservations.iter().cloned().map(|(title, time, nodes)| Reservation {
            cluster: name.to_owned(),
            name: title,
            time,
            nodes,
        });
        Roster {
            nodes: nodes.collect(),
            runs,
            reservations: reservations.collect(),
            as_of: self.as_of,
            ..Roster::default()
        }
    }
}

impl Cluster<'_> {
    fn run(&self, job: &Job) -> Run {
        let detailed = job
            .by_node
            .iter()
            .flat_map(|(node, all)| all.iter().map(move |gres| (std::slice::from_ref(node), gres)));
        let mut claims: Vec<Claim> = detailed
            .filter(|(_, gres)| gres.count > 0)
            .map(|(nodes, gres)| self.claim(nodes, gres))
            .collect();
        if claims.is_empty() {
            claims = job.total.iter().map(|gres| self.claim(&job.nodes, gres)).collect();
        }
        let record = SchedulerRecord {
            id: job.raw_id.clone(),
            name: job.name.clone(),
            controller: job.id.split(['_', '+']).next().unwrap_or_default().to_owned(),
            submitted: job.submitted,
            state: job.state.clone(),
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
        };
        let owner = Owner {
            tenant: job.account.clone(),
            workload: job.id.clone(),
            user: job.user.clone(),
            kind: WorkloadKind::SlurmJob,
            ..Owner::default()
        };
        Run { owner, start: job.start, claims, record, is_snapshot: job.is_snapshot, ..Run::default() }
    }

    fn claim(&self, nodes: &[String], gres: &Gres) -> Claim {
        let listed = |resource: Resource| {
            let all = self.nodes.get(nodes[0].as_str()).into_iter().flat_map(|node| &node.gres);
            all.filter(move |listed| listed.resource == resource && listed.count > 0)
        };
        let gpus: Vec<&Gres> = listed(Resource::Gpu).collect();
        // Where accounting keeps no types, a node with one type still tells a slice from a card.
        let kind = match gpus[..] {
            [only] if !gres.is_typed() => only,
            _ => gres,
        };
        let per_gpu = listed(gres.resource).next().map(|units| {
            let holders = gpus.iter().filter(|gpu| {
                !units.is_typed() || (&gpu.model, &gpu.mig_profile) == (&units.model, &units.mig_profile)
            });
            units.count / holders.map(|gpu| gpu.count).sum::<u32>().max(1)
        });
        let of = match gres.resource {
            Resource::Gpu => None,
            Resource::Mps => Some(per_gpu.unwrap_or(USUAL_MPS)),
            Resource::Shard => self.shards_per_gpu.or(per_gpu.map(|even| {
                even.max(self.largest_shard_request.get(nodes[0].as_str()).copied().unwrap_or(0))
            })),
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
            devices: gres
                .indices
                .iter()
                .copied()
                .filter(|_| nodes.len() == 1)
                .map(DeviceHint::Number)
                .collect(),
        }
    }
}

fn listed(node: &Node, cluster: &str, catalog: &Catalog) -> roster::Node {
    let (instances, whole): (Vec<&Gres>, Vec<&Gres>) = node
        .gres
        .iter()
        .filter(|gres| gres.resource == Resource::Gpu)
        .partition(|gres| !gres.mig_profile.is_empty());
    let mig_model = instances
        .iter()
        .chain(&whole)
        .map(|gres| gres.model.as_str())
        .find(|model| !model.is_empty())
        .unwrap_or_default();
    let catalogued = instances.first().and_then(|gres| catalog.find_type(mig_model, &gres.mig_profile));
    let mig_model = catalogued.filter(|_| mig_model.is_empty()).map_or(mig_model, |known| &known.model);
    let partitioned =
        mig_cards(catalogued, instances.iter().map(|gres| (gres.mig_profile.as_str(), gres.count)));
    let models = whole.iter().map(|gres| (gres.model.as_str(), gres.count)).chain([(mig_model, partitioned)]);
    let cards = models.flat_map(|(model, count)| {
        vec![
            ListedCard { model: model.to_owned(), uuid: String::new() };
            count.min(roster::Node::MOST_CARDS) as usize
        ]
    });
    let state = node.state.to_lowercase();
    let reasons = [
        ("down", "down"),
        ("drain", "drained"),
        ("drng", "drained"),
        ("fail", "failing"),
        ("maint", "in maintenance"),
        ("not_responding", "not responding"),
    ];
    // A cloud node that is powered down exists only as a name, and costs nothing.
    let is_absent = state.contains("future") || state.contains("cloud") && state.contains("powered_down");
    let unavailable = reasons
        .iter()
        .find(|(word, _)| state.replace("powered_down", "").contains(word))
        .map_or("", |&(_, reason)| reason);
    roster::Node {
        cluster: cluster.to_owned(),
        name: node.name.clone(),
        cards: cards.filter(|_| !is_absent).collect(),
        unavailable: unavailable.to_owned(),
        instances: instances.iter().map(|gres| (gres.mig_profile.clone(), gres.count)).collect(),
        mig_cards: partitioned,
        platform: Some(Platform::Slurm),
        ..roster::Node::default()
    }
}
