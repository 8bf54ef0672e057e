//! Turns a pod into a run, a run without GPUs, or pending work: for how long, and what it belongs to.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_model::gpu_resources::Resource;
use gputhrift_model::keep::{Keep, REASON_ANNOTATION, UNTIL_ANNOTATION};
use gputhrift_model::owners::{OwnerRef, QueueMarks};
use gputhrift_model::roster::{Claim, Condition, CpuRun, PendingRun, Roster, Run, SchedulerRecord};
use gputhrift_model::site::Precision;
use gputhrift_model::spelling::HOSTNAME_LABEL;
use gputhrift_model::telemetry::{Labels, Owner, WorkloadKind};
use gputhrift_model::time::Millis;

use super::claims::ClaimReader;
use super::eviction::EvictionReader;
use super::exit;
use super::layout::{Layout, product};
use super::listings::Listings;
use super::nodes::Nodes;
use super::object::{Object, finished_at};
use super::requests::{cpus_and_memory, may_hold_a_gpu};
use crate::collector::ListingOptions;

/// The name of a Slinky worker's Slurm node. On the host's network, that is not the pod's `hostname`.
const SLINKY_NODE: &str = "nodeset.slinky.slurm.net/pod-hostname";

pub struct PodReader<'a> {
    objects: &'a Listings,
    nodes: &'a Nodes,
    claims: ClaimReader<'a>,
    evictions: EvictionReader<'a>,
    /// By the namespace and name of each gang, the topmost owners of its running pods.
    pod_groups: BTreeMap<(&'a str, String), BTreeSet<Option<OwnerRef>>>,
    /// The pods whose end is recorded.
    finished: BTreeSet<Identity<'a>>,
}

/// A pod's namespace, name and start.
type Identity<'a> = (&'a str, &'a str, Option<Millis>);

fn identity(pod: &Object) -> Identity<'_> {
    (namespace(pod), &pod.metadata.name, start(pod))
}

impl<'a> PodReader<'a> {
    pub fn new(objects: &'a Listings, nodes: &'a Nodes, claims: ClaimReader<'a>, options: &ListingOptions) -> Self {
        let mut pod_groups: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for pod in objects.pods.iter().filter(|pod| !pod.has_finished() && !pod.is_from_metrics) {
            if let Some(group) = pod.metadata.marks().pod_group.filter(|_| may_hold_a_gpu(pod, options)) {
                let owners = pod_groups.entry((pod.metadata.namespace.as_str(), group)).or_default();
                owners.insert(objects.owners.above(pod).pop());
            }
        }
        let evictions = EvictionReader::new(objects, |name| nodes.has_gpus(name));
        let has_end = |pod: &&Object| pod.has_finished() && matches!(own_times(pod), Ok(Some(_)));
        let finished = objects.pods.iter().filter(has_end).map(identity).collect();
        Self { objects, nodes, claims, evictions, pod_groups, finished }
    }

    /// Adds the pod to the roster, unless it has nothing to do with GPUs.
    pub fn add(&self, pod: &Object, roster: &mut Roster) -> Result<(), &'static str> {
        let node = &pod.spec.node_name;
        if node.is_empty() {
            roster.pending.extend(self.pending(pod));
            return Ok(());
        }
        let claims = self.claims.claims(pod, self.layout(pod), pod.has_finished())?;
        if !claims.is_empty() {
            roster.runs.extend(self.times(pod)?.map(|(start, end)| self.run(pod, start, end, claims)));
        } else if self.nodes.has_gpus(node)
            && let Ok(Some((start, end))) = self.times(pod)
        {
            roster.cpu_runs.push(CpuRun {
                owner: owner(pod),
                start,
                end,
                nodes: vec![node.clone()],
                resources: cpus_and_memory(pod),
                owner_kind: pod.metadata.controller().map(|owner| owner.kind.clone()).unwrap_or_default(),
                eviction: self.evictions.of(pod),
                ..CpuRun::default()
            });
        }
        Ok(())
    }

    /// The resources that the pod asks for and that look like GPUs, but are not known.
    pub fn unknown_resources<'p>(&self, pod: &'p Object) -> Vec<&'p str> {
        let requests = self.claims.requests(pod, self.layout(pod)).into_iter();
        requests.filter(|(_, resource)| *resource == Resource::Unknown).map(|(name, _)| name).collect()
    }

    /// A finalizer can keep a pod's object long after its node has gone.
    fn times(&self, pod: &Object) -> Result<Option<(Millis, Option<Millis>)>, &'static str> {
        let Some((start, end)) = own_times(pod)? else { return Ok(None) };
        // An earlier listing can only guess at the end, and a guess must not outlast what a later one records.
        if !pod.has_finished() && !pod.is_from_metrics && self.finished.contains(&identity(pod)) {
            return Ok(Some((start, None)));
        }
        let deleted = self.nodes.deleted_at(&pod.spec.node_name).filter(|&at| at > start && !pod.has_finished());
        Ok(Some((start, end.into_iter().chain(deleted).min())))
    }

    fn layout(&self, pod: &Object) -> Option<&'a Layout> {
        // A pod can start moments before the scrape that first shows both it and its node's new layout.
        let at = start(pod).max(pod.observed.map(|(time, _)| time.start));
        self.nodes.layout_at(&pod.spec.node_name, at.unwrap_or(0))
    }

    fn pending(&self, pod: &Object) -> Option<PendingRun> {
        let claims = self.claims.claims(pod, None, false).ok()?;
        let first = claims.iter().find(|claim| claim.count > 0)?;
        let start = pod.metadata.creation_timestamp.0.or(pod.observed.map(|(time, _)| time.start))?;
        let end = match pod.observed {
            Some((time, false)) => Some(time.end),
            _ if pod.has_finished() => pod.latest_time(),
            _ => None,
        };
        let selector = &pod.spec.node_selector;
        let (model, profile, _) = product(selector);
        let scheduling = pod.status.conditions.iter().find(|condition| condition.kind == "PodScheduled");
        Some(PendingRun {
            cluster: String::new(),
            owner: owner(pod),
            start,
            end: end.map(|end| end.max(start)),
            gpus: claims.iter().fold(0, |sum, claim| sum.saturating_add(claim.count)),
            tasks: None,
            model: if model.is_empty() { first.model.clone() } else { model },
            mig_profile: if first.mig_profile.is_empty() { profile } else { first.mig_profile.clone() },
            resources: cpus_and_memory(pod),
            partition: selector.pool().0,
            reason: scheduling.map(|condition| condition.reason.clone()).unwrap_or_default(),
        })
    }

    fn run(&self, pod: &Object, start: Millis, end: Option<Millis>, claims: Vec<Claim>) -> Run {
        let metadata = &pod.metadata;
        let namespace = namespace(pod);
        let owners = self.owners(pod);
        let marks = metadata.marks();
        let controller = match (owners.last(), &marks.pod_group) {
            (Some(top), _) => format!("{namespace}/{}/{}", top.kind, top.name),
            (None, Some(group)) => format!("{namespace}/PodGroup/{group}"),
            (None, None) => String::new(),
        };
        let record = SchedulerRecord {
            id: metadata.uid.clone(),
            controller,
            submitted: metadata.creation_timestamp.0,
            resources: cpus_and_memory(pod),
            state: pod.status.phase.clone(),
            exit: exit::of(pod, start, end),
            priority_class: pod.spec.priority_class_name.clone(),
            condition: Condition {
                keep: Some(metadata.annotations.text(UNTIL_ANNOTATION))
                    .filter(|until| !until.is_empty())
                    .map(|until| Keep::new(&until, &metadata.annotations.text(REASON_ANNOTATION))),
                is_ending: metadata.deletion_timestamp.0.is_some(),
                obstacle: self.obstacle(pod, &owners, &marks),
                ..Condition::default()
            },
            eviction: self.evictions.of(pod),
            owners,
            ..SchedulerRecord::default()
        };
        let on_its_node = |claim| Claim { nodes: vec![pod.spec.node_name.clone()], ..claim };
        Run {
            cluster: String::new(),
            owner: owner(pod),
            start: Some(start),
            end,
            claims: claims.into_iter().map(on_its_node).collect(),
            labels: self.labels(pod),
            record,
            is_snapshot: pod.observed.is_none(),
            is_listed: !pod.is_from_metrics && end.is_none(),
        }
    }

    /// The pod's own labels outrank those of its namespace.
    fn labels(&self, pod: &Object) -> Labels {
        let mut all = pod.metadata.labels.clone();
        if let Some(inherited) = self.objects.namespaces.get(namespace(pod)) {
            all.fill_from(inherited, |_| true);
        }
        let mut labels: Labels =
            precision(pod).into_iter().chain(all.keys().map(|key| (key.to_owned(), all.text(key)))).collect();
        let hostnames = [pod.metadata.labels.text(SLINKY_NODE), pod.spec.hostname.clone()];
        if let Some(hostname) = hostnames.into_iter().find(|name| !name.is_empty()) {
            labels.insert(HOSTNAME_LABEL.to_owned(), hostname);
        }
        labels
    }

    fn owners(&self, pod: &Object) -> Vec<OwnerRef> {
        let mut owners = self.objects.owners.above(pod);
        // A StatefulSet's settings matter only for the volume claims of its pods.
        if let [only] = &mut owners[..]
            && only.kind == "StatefulSet"
            && !(self.objects.is_live || pod.is_from_metrics || pod.spec.has_volume_claims)
        {
            only.is_unchecked = false;
        }
        owners
    }

    fn obstacle(&self, pod: &Object, owners: &[OwnerRef], marks: &QueueMarks) -> Option<String> {
        let is_live = self.objects.is_live && !pod.is_from_metrics;
        if let Some(owner) = owners.iter().find(|owner| is_live && owner.is_unchecked) {
            return Some(format!("the pod's {owner} could not be read; grant `list` on that kind"));
        }
        if let Some(dependent) = self.objects.owners.dependent_of(pod, owners) {
            return Some(format!("the pod owns the {dependent}, which would be deleted with it"));
        }
        let group = marks.pod_group.clone().map(|group| (pod.metadata.namespace.as_str(), group));
        let group_owners = group.and_then(|group| self.pod_groups.get(&group)).map_or(0, BTreeSet::len);
        marks.obstacle(!owners.is_empty() && group_owners <= 1)
    }
}

/// A model server's, as a label. Nothing else of its arguments is kept, since they may hold secrets.
fn precision(pod: &Object) -> Option<(String, String)> {
    let arguments = pod.spec.containers.iter().flat_map(|container| container.command.iter().chain(&container.args));
    let words: Vec<&str> = arguments
        .filter_map(|argument| argument.as_str())
        .flat_map(|text| text.split([' ', '=', '\n']))
        .filter(|word| !word.is_empty())
        .collect();
    let after = |flags: &[&str]| {
        words.windows(2).find(|pair| flags.contains(&pair[0])).map(|pair| pair[1].trim_matches(['"', '\'']))
    };
    // A quantized model's --dtype is only that of its activations.
    let precision = Precision::named(after(&["--quantization", "--quantize"]).or(after(&["--dtype", "--precision"]))?)?;
    let name = if precision == Precision::FourBit { "int4" } else { precision.name() };
    Some(("precision".to_owned(), name.to_lowercase()))
}

fn namespace(pod: &Object) -> &str {
    if pod.metadata.namespace.is_empty() { "default" } else { &pod.metadata.namespace }
}

fn owner(pod: &Object) -> Owner {
    Owner {
        tenant: namespace(pod).to_owned(),
        workload: pod.metadata.name.clone(),
        kind: WorkloadKind::Pod,
        namespace: namespace(pod).to_owned(),
        ..Owner::default()
    }
}

/// When one of these conditions last changed.
fn changed(pod: &Object, kinds: &[&str]) -> Option<Millis> {
    let conditions = pod.status.conditions.iter().filter(|condition| kinds.contains(&condition.kind.as_str()));
    conditions.filter_map(|condition| condition.last_transition_time.0).max()
}

fn start(pod: &Object) -> Option<Millis> {
    let scheduled = || changed(pod, &["PodScheduled"]).or(pod.observed.map(|(time, _)| time.start));
    pod.status.start_time.0.or_else(scheduled).or(pod.metadata.creation_timestamp.0)
}

/// A pod holds its GPUs from when its node takes it, pending or not, until its phase is Succeeded or Failed.
/// `None` for a pod that its node refused.
fn own_times(pod: &Object) -> Result<Option<(Millis, Option<Millis>)>, &'static str> {
    let start = start(pod).ok_or("it has no start time")?;
    let last_seen = pod.observed.map_or(pod.gone_at, |(time, goes_on)| (!goes_on).then_some(time.end));
    if !pod.has_finished() {
        return Ok(Some((start, last_seen.map(|end| end.max(start)))));
    }
    let containers = &pod.status.container_statuses;
    let end = if !containers.is_empty() && containers.iter().all(|status| finished_at(status).is_some()) {
        pod.finished()
    } else {
        // An eviction can leave some or all of the containers without an end.
        let stopped = changed(pod, &["Ready", "ContainersReady", "PodReadyToStartContainers", "DisruptionTarget"]);
        stopped.or(last_seen).max(pod.finished()).or(pod.metadata.deletion_timestamp.0)
    };
    match end {
        Some(end) => Ok(Some((start, Some(end.max(start))))),
        // The kubelet gives a reason, and nothing else, when it does not admit a pod.
        None if containers.is_empty() && !["", "Evicted"].contains(&pod.status.reason.as_str()) => Ok(None),
        None => Err("it has ended, but its end time is unknown"),
    }
}
