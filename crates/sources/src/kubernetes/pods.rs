//! What a pod holds, for how long, and what it belongs to.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_model::keep::{Keep, REASON_ANNOTATION, UNTIL_ANNOTATION};
use gputhrift_model::roster::{Claim, Condition, DeviceHint, Part, Run, SchedulerRecord};
use gputhrift_model::site::Precision;
use gputhrift_model::telemetry::{Owner, WorkloadKind};
use gputhrift_model::time::Millis;

use super::Objects;
use super::nodes::{self, DRA_DRIVER, Described, GPU, Nodes};
use super::object::{Container, Object};

const KAI_GROUP: &str = "runai-gpu-group";
const KAI_FRACTION: &str = "gpu-fraction";
const KAI_MEMORY: &str = "gpu-memory";
const HAMI_LIMITS: [&str; 3] = ["nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores"];
const MILLION: u32 = 1_000_000;

fn all_containers(pod: &Object) -> impl Iterator<Item = &Container> {
    pod.spec.containers.iter().chain(&pod.spec.init_containers)
}

fn resources(pod: &Object) -> BTreeSet<&str> {
    let named = all_containers(pod)
        .flat_map(|container| container.resources.limits.keys().chain(container.resources.requests.keys()));
    named.filter(|resource| nodes::is_gpu_resource(resource)).collect()
}

pub fn may_hold_a_gpu(pod: &Object) -> bool {
    let has_fraction = pod.metadata.annotations.keys().any(|key| [KAI_FRACTION, KAI_MEMORY].contains(&key));
    has_fraction || !resources(pod).is_empty() || !pod.spec.resource_claims.is_empty()
}

/// It holds a card on behalf of the fractional pods that KAI or Run:ai put on it.
fn is_placeholder(pod: &Object) -> bool {
    ["runai-reservation", "kai-resource-reservation"].contains(&pod.metadata.namespace.as_str())
}

fn asked(container: &Container, resource: &str) -> f64 {
    container
        .resources
        .limits
        .number(resource)
        .or(container.resources.requests.number(resource))
        .unwrap_or(0.0)
}

/// Init containers run one at a time beside the sidecars before them; then the rest run beside all sidecars.
fn effective_request(pod: &Object, resource: &str) -> u32 {
    let (mut sidecars, mut peak) = (0.0, 0.0_f64);
    for container in &pod.spec.init_containers {
        peak = peak.max(sidecars + asked(container, resource));
        if container.restart_policy == "Always" {
            sidecars += asked(container, resource);
        }
    }
    peak.max(sidecars + pod.spec.containers.iter().map(|container| asked(container, resource)).sum::<f64>())
        as u32
}

/// An amount of memory on a card of unknown size is an equal part among those present.
fn fraction(part: Option<f64>) -> Part {
    let Some(part) = part else { return Part::Replica };
    if part > 0.0 && part < 1.0 {
        Part::Fraction((part * f64::from(MILLION)).round() as u32, MILLION)
    } else {
        Part::All
    }
}

pub struct Context<'a> {
    objects: &'a Objects,
    nodes: &'a Nodes,
    /// The card of each of KAI's groups.
    groups: BTreeMap<String, String>,
    /// By the namespace and name of each pod that they are reserved for.
    claims: BTreeMap<(&'a str, &'a str), Vec<&'a Object>>,
}

impl<'a> Context<'a> {
    pub fn new(objects: &'a Objects, nodes: &'a Nodes) -> Self {
        let placeholders = objects.pods.iter().filter(|pod| is_placeholder(pod)).map(|pod| &pod.metadata);
        let groups = placeholders
            .map(|pod| (pod.labels.text(KAI_GROUP), pod.annotations.text("run.ai/reserve_for_gpu_index")));
        let mut claims: BTreeMap<_, Vec<&Object>> = BTreeMap::new();
        for claim in &objects.claims {
            for pod in &claim.status.reserved_for {
                let known = claims.entry((claim.metadata.namespace.as_str(), pod.name.as_str())).or_default();
                known.retain(|other| other.metadata.name != claim.metadata.name);
                known.push(claim);
            }
        }
        Self {
            objects,
            nodes,
            groups: groups.filter(|(group, uuid)| !group.is_empty() && uuid.starts_with("GPU-")).collect(),
            claims,
        }
    }

    /// `None` for a pod that was never given a node.
    pub fn run(&self, pod: &Object) -> Result<Option<Run>, &'static str> {
        if pod.spec.node_name.is_empty() {
            return Ok(None);
        }
        let (start, end) = times(pod)?;
        let metadata = &pod.metadata;
        let namespace = if metadata.namespace.is_empty() { "default" } else { &metadata.namespace };
        let record = SchedulerRecord {
            id: metadata.uid.clone(),
            controller: self
                .controller(pod)
                .map(|(kind, name)| format!("{namespace}/{kind}/{name}"))
                .unwrap_or_default(),
            submitted: metadata.creation_timestamp.0,
            state: pod.status.phase.clone(),
            priority_class: pod.spec.priority_class_name.clone(),
            condition: Condition {
                keep: Some(metadata.annotations.text(UNTIL_ANNOTATION))
                    .filter(|until| !until.is_empty())
                    .map(|until| Keep::new(&until, &metadata.annotations.text(REASON_ANNOTATION))),
                is_ending: metadata.deletion_timestamp.0.is_some(),
                ..Condition::default()
            },
            ..SchedulerRecord::default()
        };
        let claims = self
            .claims_of(pod, end.is_some())?
            .into_iter()
            .map(|claim| Claim { nodes: vec![pod.spec.node_name.clone()], ..claim });
        Ok(Some(Run {
            cluster: String::new(),
            owner: Owner {
                tenant: namespace.to_owned(),
                workload: metadata.name.clone(),
                kind: WorkloadKind::Pod,
                namespace: namespace.to_owned(),
                ..Owner::default()
            },
            start: Some(start),
            end,
            claims: claims.collect(),
            labels: precision(pod)
                .into_iter()
                .chain(metadata.labels.keys().map(|key| (key.to_owned(), metadata.labels.text(key))))
                .collect(),
            record,
            is_snapshot: pod.observed.is_none(),
        }))
    }

    fn claims_of(&self, pod: &Object, has_ended: bool) -> Result<Vec<Claim>, &'static str> {
        let (annotations, node) = (&pod.metadata.annotations, self.nodes.get(&pod.spec.node_name));
        let of_memory = |mib: f64| node.and_then(|node| node.memory_mib).map(|all| mib / all);
        if is_placeholder(pod) {
            // A claim of nothing, so that the labels which name it are not billed either.
            return Ok(vec![Claim::default()]);
        }
        if let Some(part) =
            annotations.number(KAI_FRACTION).map(Some).or(annotations.number(KAI_MEMORY).map(of_memory))
        {
            let card = self.groups.get(&pod.metadata.labels.text(KAI_GROUP)).cloned();
            let count = annotations.count("gpu-fraction-num-devices").max(1);
            return Ok(vec![Claim {
                count,
                part: fraction(part),
                devices: card.map(DeviceHint::Uuid).into_iter().filter(|_| count == 1).collect(),
                ..Claim::default()
            }]);
        }
        if let Some(claims) = hami_claims(pod, node, &of_memory)? {
            return Ok(claims);
        }
        let plugin = resources(pod).into_iter().filter_map(|resource| {
            let unit = nodes::unit(node, resource)?;
            let part = unit.replicas.map_or(Part::Replica, |replicas| {
                if replicas > 1 { Part::Fraction(1, replicas) } else { Part::All }
            });
            Some(Claim {
                count: effective_request(pod, resource),
                is_generic: node.is_none() && unit.mig_profile.is_empty(),
                mig_profile: unit.mig_profile,
                part,
                ..Claim::default()
            })
        });
        let mut claims: Vec<Claim> = plugin.filter(|claim| claim.count > 0).collect();
        let allocated = self.claims.get(&(pod.metadata.namespace.as_str(), pod.metadata.name.as_str()));
        if allocated.is_none() && !pod.spec.resource_claims.is_empty() && claims.is_empty() {
            return Err(if has_ended {
                "its resource claims were released"
            } else {
                "its resource claims are not listed; add resourceclaims and resourceslices"
            });
        }
        claims.extend(allocated.into_iter().flatten().flat_map(|claim| self.dra_claims(claim)));
        Ok(claims)
    }

    fn dra_claims(&self, claim: &Object) -> Vec<Claim> {
        let results = claim.status.allocation["devices"]["results"].as_array().into_iter().flatten();
        let part = if claim.status.reserved_for.len() > 1 { Part::Replica } else { Part::All };
        let device = |result: &serde_json::Value| {
            let [pool, name] =
                ["pool", "device"].map(|key| result[key].as_str().unwrap_or_default().to_owned());
            let (uuid, mig_profile) = self.nodes.dra_devices.get(&(pool, name)).cloned().unwrap_or_default();
            Claim {
                count: 1,
                mig_profile,
                part,
                devices: Some(uuid)
                    .filter(|uuid| !uuid.is_empty())
                    .map(DeviceHint::Uuid)
                    .into_iter()
                    .collect(),
                ..Claim::default()
            }
        };
        // A claim with admin access only watches its devices.
        results
            .filter(|result| result["driver"] == DRA_DRIVER && result["adminAccess"] != true)
            .map(device)
            .collect()
    }

    /// The kind and name at the top of the pod's owner references, as far as they are listed.
    fn controller(&self, pod: &Object) -> Option<(String, String)> {
        let first = pod.metadata.controller()?;
        let owner_of = |kind: &str, name: &str| {
            self.objects.controllers.get(&(pod.metadata.namespace.clone(), kind.to_owned(), name.to_owned()))
        };
        let chain = std::iter::successors(Some(first), |owner| owner_of(&owner.kind, &owner.name)?.as_ref());
        let top = chain.take(16).last()?;
        // A Deployment names each ReplicaSet after itself and the hash on its pods.
        let deployment =
            top.name.strip_suffix(&format!("-{}", pod.metadata.labels.text("pod-template-hash")));
        Some(match deployment.filter(|_| top.kind == "ReplicaSet") {
            Some(name) => ("Deployment".to_owned(), name.to_owned()),
            None => (top.kind.clone(), top.name.clone()),
        })
    }
}

/// A model server's, as a label. Nothing else of its arguments is kept, since they may hold secrets.
fn precision(pod: &Object) -> Option<(String, String)> {
    let arguments =
        pod.spec.containers.iter().flat_map(|container| container.command.iter().chain(&container.args));
    let words: Vec<&str> = arguments
        .filter_map(|argument| argument.as_str())
        .flat_map(|text| text.split([' ', '=', '\n']))
        .filter(|word| !word.is_empty())
        .collect();
    let after = |flags: &[&str]| {
        words.windows(2).find(|pair| flags.contains(&pair[0])).map(|pair| pair[1].trim_matches(['"', '\'']))
    };
    // A quantized model's --dtype is only that of its activations.
    let precision =
        Precision::named(after(&["--quantization", "--quantize"]).or(after(&["--dtype", "--precision"]))?)?;
    let name = if precision == Precision::FourBit { "int4" } else { precision.name() };
    Some(("precision".to_owned(), name.to_lowercase()))
}

/// A HAMi fraction is the larger of its memory and core parts. `None` for a pod that HAMi has no hand in.
fn hami_claims(
    pod: &Object,
    node: Option<&Described>,
    of_memory: &dyn Fn(f64) -> Option<f64>,
) -> Result<Option<Vec<Claim>>, &'static str> {
    let claim = |count: u32, memory: Option<f64>, cores: f64, devices| Claim {
        count,
        part: fraction(memory.map(|memory| memory.max(cores / 100.0))),
        devices,
        ..Claim::default()
    };
    let allocated = pod.metadata.annotations.text("hami.io/vgpu-devices-allocated");
    let mut claims = Vec::new();
    for device in allocated.split([':', ';']) {
        if let [uuid, _, mib, cores] = device.split(',').collect::<Vec<_>>()[..] {
            let [mib, cores] = [mib, cores]
                .map(|number| number.trim().parse().map_err(|_| "its HAMi annotation cannot be read"));
            claims.push(claim(1, of_memory(mib?), cores?, vec![DeviceHint::Uuid(uuid.to_owned())]));
        }
    }
    let has_limits =
        all_containers(pod).any(|container| HAMI_LIMITS.iter().any(|limit| asked(container, limit) > 0.0));
    if claims.is_empty() && (has_limits || node.is_some_and(|node| node.has_hami)) {
        for container in pod.spec.containers.iter().filter(|container| asked(container, GPU) > 0.0) {
            let [mib, percent, cores] = HAMI_LIMITS.map(|limit| asked(container, limit));
            // Without a limit on memory, HAMi gives all of it.
            let memory = if mib > 0.0 {
                of_memory(mib)
            } else {
                Some(if percent > 0.0 { percent / 100.0 } else { 1.0 })
            };
            claims.push(claim(asked(container, GPU) as u32, memory, cores, Vec::new()));
        }
    }
    Ok(Some(claims).filter(|claims| !claims.is_empty()))
}

/// A pod holds its GPUs from when its node takes it, pending or not, until its last container ends.
fn times(pod: &Object) -> Result<(Millis, Option<Millis>), &'static str> {
    let status = &pod.status;
    let changed = |kinds: &[&str]| {
        status
            .conditions
            .iter()
            .filter(|condition| kinds.contains(&condition.kind.as_str()))
            .filter_map(|condition| condition.last_transition_time.0)
            .max()
    };
    let start = status
        .start_time
        .0
        .or(changed(&["PodScheduled"]))
        .or(pod.observed.map(|(time, _)| time.start))
        .or(pod.metadata.creation_timestamp.0);
    let start = start.ok_or("it has no start time")?;
    let end = match (status.phase.as_str(), pod.observed) {
        ("Succeeded" | "Failed", _) => Some(
            pod.finished()
                .or(changed(&["Ready", "ContainersReady", "DisruptionTarget"]))
                .ok_or("it has ended, at an unknown time")?,
        ),
        (_, Some((time, false))) => Some(time.end),
        _ => None,
    };
    Ok((start, end.map(|end| end.max(start))))
}
