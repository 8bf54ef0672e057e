//! Reads the card, the device and the owner out of a series' labels.

use gputhrift_model::prices::glob_matches;
use gputhrift_model::telemetry::{Card, Labels, MigInstance, Owner, WorkloadKind};

use crate::collector::{Identity, ReadOptions};
use crate::files::text::composed;

pub const NO_CARD: &str = "the series has neither a UUID nor a gpu label, so its card is unknown";

const HOST: [&str; 2] = ["Hostname", "hostname"];
const NODE: [&str; 5] = ["node", "kubernetes_node", "node_name", "nodename", "k8s_node_name"];
const POD: [&str; 2] = ["pod", "pod_name"];
const NAMESPACE: [&str; 2] = ["namespace", "pod_namespace"];
const CONTAINER: [&str; 2] = ["container", "container_name"];

/// Labels that describe the card or the scrape, and so are not kept with an allocation.
const NOT_THE_OWNERS: [&str; 18] = [
    "gpu",
    "UUID",
    "uuid",
    "device",
    "modelName",
    "pci_bus_id",
    "GPU_I_ID",
    "GPU_I_PROFILE",
    "job",
    "instance",
    "endpoint",
    "service",
    "prometheus",
    "prometheus_replica",
    "replica",
    "cluster",
    "vgpu",
    "hpc_job",
];

struct Lookup<'a>(&'a Labels);

impl<'a> Lookup<'a> {
    /// Each scrape that finds a label taken moves it behind another `exported_`.
    fn at(&self, depth: usize, names: &[&str]) -> &'a str {
        let values =
            names.iter().filter_map(|name| self.0.get(&format!("{}{name}", "exported_".repeat(depth))));
        values.map(String::as_str).find(|value| !value.is_empty()).unwrap_or_default()
    }

    /// How far behind `exported_` the exporter's own value of any of these is.
    fn depth(&self, names: &[&str]) -> usize {
        (1..=3).rev().find(|&depth| !self.at(depth, names).is_empty()).unwrap_or(0)
    }

    fn deepest(&self, names: &[&str]) -> &'a str {
        self.at(self.depth(names), names)
    }

    fn chosen(&self, setting: &Option<String>) -> Option<&'a str> {
        setting.as_deref().map(|name| self.deepest(&[name])).filter(|value| !value.is_empty())
    }
}

/// `None` when the labels name no card.
pub fn identify(labels: &Labels, options: &ReadOptions) -> Option<Identity> {
    let find = Lookup(labels);
    let (uuid, index) = (find.deepest(&["UUID", "uuid"]), find.deepest(&["gpu"]));
    if uuid.is_empty() && index.is_empty() {
        return None;
    }
    let card = Card {
        cluster: composed(find.at(0, &["cluster"])),
        node: composed(node(&find, options)),
        index: index.to_owned(),
        uuid: uuid.to_owned(),
        device_file: find.deepest(&["device"]).strip_prefix("nvidia").and_then(|number| number.parse().ok()),
        model: find.deepest(&["modelName"]).to_owned(),
        implied_by: None,
        labels: options
            .card_labels
            .iter()
            .map(|key| (key.clone(), [composed(find.deepest(&[key]))].into()))
            .collect(),
    };
    let instance = MigInstance {
        id: find.deepest(&["GPU_I_ID"]).to_owned(),
        profile: find.deepest(&["GPU_I_PROFILE"]).to_owned(),
    };
    let depth = find.depth(&POD).max(find.depth(&NAMESPACE));
    let scraped = (find.at(0, &NAMESPACE).to_owned(), find.at(0, &POD).to_owned());
    // A relabelling rule may have copied the workload into the plain labels.
    let was_scraped_there = depth > 0 && !scraped.1.is_empty() && scraped.1 != find.at(depth, &POD);
    Some(Identity {
        card,
        instance: Some(instance).filter(|instance| *instance != MigInstance::default()),
        owner: owner(&find, depth, options),
        owner_labels: owner_labels(labels),
        exporter: was_scraped_there.then_some(scraped),
        may_be_exporter: depth == 0,
    })
}

/// Without `NODE_NAME`, the exporter gives its own pod's name as the host's.
fn node<'a>(find: &Lookup<'a>, options: &ReadOptions) -> &'a str {
    let host = find.deepest(&HOST);
    let is_pod = names_the_exporter(host, options) || host == find.at(0, &POD);
    let address = find.deepest(&["instance"]);
    let address = address
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map_or(address, |(host, _)| host);
    let candidates = [if is_pod { "" } else { host }, find.deepest(&NODE), host, address];
    find.chosen(&options.labels.node)
        .or(candidates.into_iter().find(|name| !name.is_empty()))
        .unwrap_or_default()
}

fn owner(find: &Lookup, depth: usize, options: &ReadOptions) -> Owner {
    let (namespace, pod) = (find.at(depth, &NAMESPACE), find.at(depth, &POD));
    let service = find.at(depth, &["service"]);
    let is_exporter = names_the_exporter(pod, options)
        || names_the_exporter(find.at(depth, &CONTAINER), options)
        || !pod.is_empty() && pod == find.deepest(&HOST)
        // A ServiceMonitor labels its target with the service's name and namespace, and the port's name.
        || !service.is_empty() && !find.at(depth, &["endpoint"]).is_empty() && pod.starts_with(service)
        || pod.is_empty() && depth == 0 && names_the_exporter(service, options);
    let (namespace, pod) = if is_exporter { ("", "") } else { (namespace, pod) };
    let job = find.deepest(&["hpc_job"]);
    // On a machine that `gputhrift collect` serves, each user is a tenant.
    let user = find.deepest(&["gputhrift_user"]);
    let (kind, workload, namespace) = match find
        .chosen(&options.labels.workload)
        .or(Some(find.deepest(&["gputhrift_workload"])).filter(|name| !name.is_empty()))
    {
        Some(workload) => (WorkloadKind::Other, workload, namespace),
        None if !job.is_empty() => (WorkloadKind::SlurmJob, job, ""),
        None => (WorkloadKind::Pod, pod, namespace),
    };
    Owner {
        tenant: composed(find.chosen(&options.labels.tenant).unwrap_or(if namespace.is_empty() {
            user
        } else {
            namespace
        })),
        workload: composed(workload),
        user: composed(find.chosen(&options.labels.user).unwrap_or(user)),
        kind,
        namespace: composed(namespace),
        uid: if kind == WorkloadKind::Pod && !is_exporter { find.deepest(&["pod_uid"]) } else { "" }
            .to_owned(),
    }
}

fn names_the_exporter(name: &str, options: &ReadOptions) -> bool {
    name.contains("dcgm-exporter")
        || options.labels.exporter_pods.iter().any(|pattern| glob_matches(pattern, name))
}

fn owner_labels(labels: &Labels) -> Labels {
    let known = [&HOST[..], &NODE, &POD, &NAMESPACE, &CONTAINER, &NOT_THE_OWNERS].concat();
    let kept = labels.iter().filter(|(key, value)| {
        let name = key.trim_start_matches("exported_");
        !value.is_empty() && !known.contains(&name) && !name.starts_with("__") && !name.starts_with("DCGM_")
    });
    kept.map(|(key, value)| (key.clone(), composed(value))).collect()
}

#[cfg(test)]
mod tests {
    use gputhrift_model::settings::Settings;

    use super::*;

    fn identity(settings: &str, labels: &str) -> Identity {
        let pairs = labels.split(' ').chain(["gpu=0"]).filter_map(|pair| pair.split_once('='));
        let labels = pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        identify(&labels, &ReadOptions::new(&Settings::parse(settings).unwrap())).unwrap()
    }

    #[test]
    fn the_owner_is_the_workload_and_never_the_exporter() {
        let cases = [
            ("namespace=a pod=p", Some("a/p")),
            ("pod_namespace=a pod_name=p", Some("a/p")),
            ("namespace=ops pod=nvidia-dcgm-exporter-x7k2p exported_namespace=a exported_pod=p", Some("a/p")),
            (
                "pod=prom-0 exported_pod=dcgm-exporter-1 exported_exported_pod=p exported_exported_namespace=a",
                Some("a/p"),
            ),
            ("namespace=ops pod=nvidia-dcgm-exporter-x7k2p", None),
            ("pod=prom-0 exported_namespace=ops exported_pod=dcgm-exporter-x7k2p", None),
            ("namespace=ops pod=gpumon-x7k2p container=dcgm-exporter", None),
            ("namespace=ops pod=gpumon-x7k2p Hostname=gpumon-x7k2p", None),
            ("namespace=ops pod=gpumon-x7k2p service=gpumon endpoint=metrics", None),
            ("namespace=a pod=p service=nvidia-dcgm-exporter endpoint=metrics", Some("a/p")),
            ("namespace=slurm pod=slurmd-0 hpc_job=42", Some("42")),
        ];
        for (labels, subject) in cases {
            let owner = identity("", labels).owner;
            assert_eq!(
                (owner.subject().as_deref(), owner.is_nobody()),
                (subject, subject.is_none()),
                "{labels}"
            );
        }
    }

    #[test]
    fn a_host_that_is_the_exporters_pod_gives_way_to_the_node() {
        assert_eq!(identity("", "Hostname=dcgm-exporter-x7k2p node=n7").card.node, "n7");
        assert_eq!(identity("", "Hostname=n1 node=n7").card.node, "n1");
        assert_eq!(identity("", "instance=10.0.0.7:9400").card.node, "10.0.0.7");
    }

    #[test]
    fn settings_choose_the_labels() {
        let found = identity(
            "labels = { tenant = 'team', user = 'who' }",
            "namespace=a pod=p team=vision who=u1 job=x",
        );
        assert_eq!((found.owner.tenant.as_str(), found.owner.user.as_str()), ("vision", "u1"));
        assert_eq!(found.owner.subject().as_deref(), Some("a/p"));
        assert_eq!(found.owner_labels.keys().collect::<Vec<_>>(), ["team", "who"]);
    }
}
