//! A node's physical cards, from what it advertises: whole, shared, sliced by either MIG strategy, or through DRA.

use std::collections::BTreeMap;

use gputhrift_model::catalog::{mig_cards, split_mig_profile};
use gputhrift_model::plan::Platform;
use gputhrift_model::roster::{ListedCard, Node};
use serde_json::Value;

use super::Objects;
use super::object::{Object, Values};
use crate::collector::ReadOptions;

pub const GPU: &str = "nvidia.com/gpu";
pub const DRA_DRIVER: &str = "gpu.nvidia.com";
const PRODUCT_LABELS: [&str; 4] = [
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    "k8s.amazonaws.com/accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
];

/// What one unit of a resource is on some node.
#[derive(Clone, Debug, Default)]
pub struct Unit {
    pub mig_profile: String,
    /// 1 when the device is not shared; `None` when it is, among an unknown number.
    pub replicas: Option<u32>,
}

#[derive(Default)]
pub struct Described {
    node: Node,
    labels: Values,
    /// Under the `single` strategy, the profile that `nvidia.com/gpu` stands for.
    single_profile: String,
    pub memory_mib: Option<f64>,
    pub has_hami: bool,
}

pub struct Nodes {
    described: BTreeMap<String, Described>,
    /// By DRA pool and device: the UUID of its card, and its MIG profile.
    pub dra_devices: BTreeMap<(String, String), (String, String)>,
}

/// `nvidia.com/mig-1g.10gb.me.shared` is the profile `1g.10gb+me`, shared.
fn resource_kind(resource: &str) -> Option<(String, bool)> {
    let name = resource.trim_end_matches(".shared");
    let profile =
        if name == GPU { String::new() } else { split_mig_profile(name.strip_prefix("nvidia.com/mig-")?).1 };
    (name == GPU || !profile.is_empty()).then_some((profile, name != resource))
}

pub fn is_gpu_resource(resource: &str) -> bool {
    resource_kind(resource).is_some()
}

impl Nodes {
    pub fn new(objects: &Objects, options: &ReadOptions) -> Self {
        let mut nodes = Self { described: BTreeMap::new(), dra_devices: BTreeMap::new() };
        // A listing knows more about a node than metrics do, and they know better when it was there.
        let mut ordered: Vec<&Object> = objects.nodes.iter().collect();
        ordered.sort_by_key(|node| (node.observed.is_none(), node.latest_time()));
        for object in ordered {
            let described = describe(object, options);
            if !described.node.cards.is_empty() || !nodes.described.contains_key(&object.metadata.name) {
                nodes.described.insert(object.metadata.name.clone(), described);
            }
        }
        let mut dra_cards: BTreeMap<&str, BTreeMap<(usize, &str), ListedCard>> = BTreeMap::new();
        for slice in objects.slices.iter().filter(|slice| slice.spec.driver == DRA_DRIVER) {
            for device in slice.spec.devices.as_array().into_iter().flatten() {
                let attributes = if device["basic"].is_null() {
                    &device["attributes"]
                } else {
                    &device["basic"]["attributes"]
                };
                let text = |key: &str| attributes[key]["string"].as_str().unwrap_or_default().to_owned();
                let (name, profile) = (device["name"].as_str().unwrap_or_default(), text("profile"));
                let uuid = text(if profile.is_empty() { "uuid" } else { "parentUUID" });
                let cards = dra_cards.entry(&slice.spec.node_name).or_default();
                if !uuid.is_empty() && cards.values().all(|card| card.uuid != uuid) {
                    cards.insert(
                        (name.len(), name),
                        ListedCard { model: text("productName"), uuid: uuid.clone() },
                    );
                }
                nodes.dra_devices.insert(
                    (slice.spec.pool["name"].as_str().unwrap_or_default().to_owned(), name.to_owned()),
                    (uuid, profile),
                );
            }
            let first_seen = Node {
                name: slice.spec.node_name.clone(),
                since: slice.metadata.creation_timestamp.0,
                ..Node::default()
            };
            nodes
                .described
                .entry(first_seen.name.clone())
                .or_insert(Described { node: first_seen, ..Described::default() });
        }
        for (name, cards) in dra_cards {
            nodes.described.entry(name.to_owned()).or_default().node.cards = cards.into_values().collect();
        }
        nodes
    }

    pub fn get(&self, name: &str) -> Option<&Described> {
        self.described.get(name)
    }

    pub fn listed(self) -> Vec<Node> {
        self.described
            .into_values()
            .map(|described| Node { platform: Some(Platform::Kubernetes), ..described.node })
            .filter(|node| !node.cards.is_empty())
            .collect()
    }
}

/// `None` for a resource that is no GPU.
pub fn unit(node: Option<&Described>, resource: &str) -> Option<Unit> {
    let (profile, is_renamed) = resource_kind(resource)?;
    let listed = node.map_or(0, |node| match profile.as_str() {
        "" => node.node.replicas,
        _ => node.labels.count(&format!("{}.replicas", resource.trim_end_matches(".shared"))),
    });
    let is_shared = is_renamed
        || node.is_some_and(|node| {
            profile.is_empty() && node.labels.text(PRODUCT_LABELS[0]).ends_with("-SHARED")
        });
    let mig_profile = node.filter(|_| profile.is_empty()).map_or(profile, |node| node.single_profile.clone());
    Some(Unit { mig_profile, replicas: if listed > 1 { Some(listed) } else { (!is_shared).then_some(1) } })
}

fn describe(object: &Object, options: &ReadOptions) -> Described {
    let (labels, status) = (&object.metadata.labels, &object.status);
    let product = PRODUCT_LABELS
        .iter()
        .map(|key| labels.text(key))
        .find(|product| !product.is_empty())
        .unwrap_or_default();
    let (model, single_profile) = split_mig_profile(product.trim_end_matches("-SHARED"));
    let a_profile = status
        .capacity
        .keys()
        .filter_map(resource_kind)
        .map(|(profile, _)| profile)
        .max()
        .unwrap_or_default();
    let catalogued = options.catalog.find_type(&model, &a_profile);
    // Capacity keeps counting a card that has failed, and also instances that were removed.
    let advertised = |resource: &str| {
        if resource.starts_with(GPU) || status.allocatable.0.is_none() {
            &status.capacity
        } else {
            &status.allocatable
        }
        .count(resource)
    };
    let units = advertised(GPU) + advertised(&format!("{GPU}.shared"));
    let labelled = labels.count("nvidia.com/gpu.count");
    let (hami, hami_mib): (Vec<ListedCard>, Vec<Option<f64>>) =
        hami_cards(&object.metadata.annotations.text("hami.io/node-nvidia-register")).into_iter().unzip();
    let stated = labels
        .count("nvidia.com/gpu.replicas")
        .max(labels.count("cloud.google.com/gke-max-shared-clients-per-gpu"));
    let replicas = if stated > 1 {
        stated
    } else {
        units / labelled.max(hami.len() as u32).max(1) * u32::from(labelled > 0 || !hami.is_empty())
    };

    let mut described = Described {
        labels: labels.clone(),
        single_profile,
        has_hami: !hami.is_empty(),
        ..Described::default()
    };
    described.node.replicas = replicas;
    described.memory_mib = hami_mib
        .first()
        .copied()
        .flatten()
        .or(labels.number("nvidia.com/gpu.memory"))
        .or(catalogued.and_then(|model| model.memory_gb).map(|gb| gb * 1024.0));
    let devices = |resource: &str| {
        unit(Some(&described), resource)
            .map(|unit| (unit.mig_profile, advertised(resource) / unit.replicas.unwrap_or(1)))
    };
    let (whole, instances): (Vec<_>, Vec<_>) =
        status.capacity.keys().filter_map(devices).partition(|(profile, _)| profile.is_empty());
    let mig_cards =
        mig_cards(catalogued, instances.iter().map(|(profile, count)| (profile.as_str(), *count)));
    let counted = whole.iter().map(|(_, count)| count).sum::<u32>() + mig_cards;
    // Under the `single` strategy the label counts instances.
    let count = if described.single_profile.is_empty() { counted.max(labelled) } else { counted };
    let is_not_ready = status
        .conditions
        .iter()
        .any(|condition| condition.kind == "Ready" && condition.status != "True" && condition.status != true);
    let wanted = options.card_labels.iter().map(|key| (key.clone(), labels.text(key)));
    described.node = Node {
        cluster: String::new(),
        name: object.metadata.name.clone(),
        cards: if hami.is_empty() {
            vec![
                ListedCard { model, uuid: String::new() };
                count.min(gputhrift_model::roster::Node::MOST_CARDS) as usize
            ]
        } else {
            hami
        },
        platform: None,
        replicas,
        has_mps: labels.text("nvidia.com/gpu.sharing-strategy") == "mps",
        instances,
        mig_cards,
        since: object.metadata.creation_timestamp.0.or(object.observed.map(|(time, _)| time.start)),
        until: object.observed.filter(|&(_, goes_on)| !goes_on).map(|(time, _)| time.end),
        unavailable: [(is_not_ready, "not ready"), (object.spec.unschedulable, "cordoned")]
            .iter()
            .find(|(is, _)| *is)
            .map_or("", |&(_, why)| why)
            .to_owned(),
        labels: wanted.filter(|(_, value)| !value.is_empty()).collect(),
    };
    described
}

/// HAMi registers cards as `UUID,splits,MiB,cores,model,…:`, and in later versions as JSON.
fn hami_cards(register: &str) -> Vec<(ListedCard, Option<f64>)> {
    let card =
        |uuid: &str, model: &str, mib| (ListedCard { uuid: uuid.to_owned(), model: model.to_owned() }, mib);
    if let Ok(Value::Array(devices)) = serde_json::from_str(register) {
        return devices
            .iter()
            .filter_map(|device| {
                Some(card(device["id"].as_str()?, device["type"].as_str()?, device["devmem"].as_f64()))
            })
            .collect();
    }
    let fields = register.split(':').map(|device| device.split(',').collect::<Vec<_>>());
    fields.filter_map(|fields| Some(card(fields.first()?, fields.get(4)?, fields[2].parse().ok()))).collect()
}
