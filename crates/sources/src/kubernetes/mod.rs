//! Kubernetes' nodes and pods: saved, live, or from kube-state-metrics.

pub mod live;
mod nodes;
mod object;
mod pods;
pub(crate) mod state_metrics;

use std::collections::BTreeMap;
use std::io::{BufReader, Read};

use gputhrift_model::roster::Roster;
use gputhrift_model::time::Millis;
use gputhrift_model::warning::Code;
use gputhrift_model::words::{count, some_of};

use self::object::{Object, Reference};
use self::state_metrics::StateMetrics;
use crate::collector::{Collector, Origin, locked};
use crate::error::{Fault, SourceError};
use crate::files::{Input, text, yaml};
use crate::progress::Progress;

/// A namespace, a kind and a name.
type Key = (String, String, String);

/// All that has been read of one cluster.
#[derive(Default)]
pub struct Objects {
    nodes: Vec<Object>,
    /// Only those that may hold a GPU.
    pods: Vec<Object>,
    slices: Vec<Object>,
    claims: Vec<Object>,
    controllers: BTreeMap<Key, Option<Reference>>,
    as_of: Option<Millis>,
    pub(crate) state_metrics: StateMetrics,
}

impl Objects {
    /// Returns how many objects it was, since a list holds many.
    fn add(&mut self, mut object: Object) -> u64 {
        if let Some(kind) = object.kind.strip_suffix("List") {
            // The API leaves the kind out of a list's items.
            let items = object.items.into_iter().map(|item| Object {
                kind: if item.kind.is_empty() { kind } else { &item.kind }.to_owned(),
                ..item
            });
            return items.map(|item| self.add(item)).sum();
        }
        self.as_of = self.as_of.max(object.latest_time());
        match object.kind.as_str() {
            "Node" => self.nodes.push(object),
            "Pod" if pods::may_hold_a_gpu(&object) => self.pods.push(object),
            "Pod" => {}
            "ResourceSlice" => self.slices.push(object),
            "ResourceClaim" => self.claims.push(object),
            _ => {
                let owner = object.metadata.controller().cloned();
                self.controllers.insert(
                    (std::mem::take(&mut object.metadata.namespace), object.kind, object.metadata.name),
                    owner,
                );
            }
        }
        1
    }

    pub fn into_roster(mut self, collector: &Collector) -> Roster {
        let mut roster =
            Roster { kv_cache_peaks: self.state_metrics.take_kv_cache_peaks(), ..Roster::default() };
        let history = std::mem::take(&mut self.state_metrics).into_objects();
        // Series can come from several clusters, and each is read beside the listing only if it may be the same one.
        let is_one_cluster = history.len() == 1;
        for (cluster, objects) in history {
            let mut own = Objects::default();
            let target = if is_one_cluster { &mut self } else { &mut own };
            objects.into_iter().for_each(|object| _ = target.add(object));
            roster.extend(std::mem::take(target).roster_of(&cluster, collector));
        }
        roster.extend(self.roster_of("", collector));
        roster
    }

    fn roster_of(self, cluster: &str, collector: &Collector) -> Roster {
        let nodes = nodes::Nodes::new(&self, &collector.options);
        let context = pods::Context::new(&self, &nodes);
        let (mut runs, mut unread) = (Vec::new(), Vec::new());
        for pod in &self.pods {
            match context.run(pod) {
                Ok(run) => runs.extend(run),
                Err(cause) => {
                    unread.push(format!("{}/{} ({cause})", pod.metadata.namespace, pod.metadata.name))
                }
            }
        }
        if !unread.is_empty() {
            collector.warn(
                Code::BadRow,
                format!("Left out {}: {}.", count(unread.len(), "GPU pod"), some_of(&unread)),
            );
        }
        let mut roster = Roster { nodes: nodes.listed(), runs, as_of: self.as_of, ..Roster::default() };
        let clusters = roster
            .nodes
            .iter_mut()
            .map(|node| &mut node.cluster)
            .chain(roster.runs.iter_mut().map(|run| &mut run.cluster));
        clusters.for_each(|name| cluster.clone_into(name));
        roster
    }
}

pub fn is_yaml(head: &[u8]) -> bool {
    head.split(|&byte| byte == b'\n')
        .any(|line| line.starts_with(b"apiVersion:") || line.starts_with(b"kind:"))
}

pub fn read_json(input: &Input, collector: &Collector, progress: &dyn Progress) -> Result<(), SourceError> {
    let documents =
        serde_json::Deserializer::from_reader(BufReader::new(input.text(progress)?)).into_iter::<Object>();
    let objects = documents
        .collect::<Result<Vec<_>, _>>()
        .map_err(|error| SourceError::in_json(&input.name, "Kubernetes listing", &error))?;
    take(&input.name, objects, collector)
}

pub fn read_yaml(input: &Input, collector: &Collector, progress: &dyn Progress) -> Result<(), SourceError> {
    let mut bytes = Vec::new();
    input.text(progress)?.read_to_end(&mut bytes).map_err(|error| input.unreadable(error))?;
    let objects = yaml::documents(&text::decode(&bytes)).map_err(|error| SourceError {
        line: error.line,
        ..SourceError::input(&input.name, format!("this is not a whole Kubernetes listing: {}", error.cause))
    })?;
    take(&input.name, objects, collector)
}

fn take(place: &str, objects: Vec<Object>, collector: &Collector) -> Result<(), SourceError> {
    // Whatever a server lists has a time of creation; a manifest that is yet to be applied has none.
    let is_listed = |object: &Object| {
        object.kind.ends_with("List")
            || ["Node", "Pod"].contains(&object.kind.as_str())
            || object.latest_time().is_some()
    };
    if !objects.iter().any(is_listed) {
        return Err(SourceError::new(
            Fault::Unrecognised,
            place,
            "this is a manifest, not a listing; save `kubectl get nodes,pods -A -o json`",
        ));
    }
    let mut all = locked(&collector.kubernetes);
    let samples = objects.into_iter().map(|object| all.add(object)).sum();
    collector.add_origin(Origin {
        name: place.to_owned(),
        format: "Kubernetes listing",
        samples,
        notes: Vec::new(),
    });
    Ok(())
}
