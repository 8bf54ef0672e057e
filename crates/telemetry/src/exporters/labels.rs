//! Reads the GPU, the partition and the owner from the labels of a series.

use gputhrift_io::text::composed;
use gputhrift_model::patterns::glob_matches;
use gputhrift_model::telemetry::{Labels, Owner, WorkloadKind};

use super::device;
use super::profile::Profile;
use crate::identity::{Identity, Oddity, is_placeholder_host};
use crate::options::SampleOptions;
use crate::settings::LabelSettings;

/// How many times a label can have been moved behind `exported_`.
pub(super) const MOST_SCRAPES: usize = 3;
/// Service discovery adds these, whichever exporter is scraped.
pub(super) const NODE: [&str; 5] = ["node", "kubernetes_node", "node_name", "nodename", "k8s_node_name"];
/// These describe the scrape, so they are not kept with an allocation.
const SCRAPE: [&str; 8] =
    ["job", "instance", "endpoint", "service", "prometheus", "prometheus_replica", "replica", "cluster"];

/// Checks a series that [`identify`] cannot place. An exporter may also describe switches and CPUs, but not with the
/// metrics that its profile lists.
pub(super) fn check_without_gpu(profile: &Profile, metric: &[u8]) -> Result<(), String> {
    if profile.shares_prefix || profile.metric(metric).is_none() {
        return Ok(());
    }
    let names = [profile.labels.uuid.first(), profile.labels.index.first()];
    let names: Vec<&str> = names.into_iter().flatten().map(String::as_str).collect();
    Err(format!("the series has no {} label, so its GPU is unknown", names.join(" or ")))
}

/// Each scrape that finds a label taken moves it behind another `exported_`.
pub(super) fn exported(name: &str, depth: usize) -> String {
    format!("{}{name}", "exported_".repeat(depth))
}

/// The pod that the scraper or the exporter names, without any `exported_`.
pub(super) fn plain_pod<'a>(labels: &'a Labels, profile: &Profile) -> &'a str {
    Lookup(labels).at(0, &profile.labels.pod)
}

pub(super) struct Lookup<'a>(&'a Labels);

impl<'a> Lookup<'a> {
    /// Azure Monitor returns the names of labels in lower case.
    fn at(&self, depth: usize, names: &[impl AsRef<str>]) -> &'a str {
        let values = names.iter().filter_map(|name| {
            let mut name = exported(name.as_ref(), depth);
            self.0.get(&name).or_else(|| {
                name.make_ascii_lowercase();
                self.0.get(&name)
            })
        });
        values.map(String::as_str).find(|value| !value.is_empty()).unwrap_or_default()
    }

    /// The number of `exported_` prefixes in front of the exporter's own label with one of these names.
    fn depth(&self, names: &[impl AsRef<str>]) -> usize {
        (1..=MOST_SCRAPES).rev().find(|&depth| !self.at(depth, names).is_empty()).unwrap_or(0)
    }

    pub(super) fn deepest(&self, names: &[impl AsRef<str>]) -> &'a str {
        self.at(self.depth(names), names)
    }

    fn chosen(&self, setting: &Option<String>) -> Option<&'a str> {
        setting.as_deref().map(|name| self.deepest(&[name])).filter(|value| !value.is_empty())
    }
}

/// Returns `None` when the labels name no GPU.
pub fn identify(labels: &Labels, profile: &Profile, options: &SampleOptions) -> Option<Identity> {
    let find = Lookup(labels);
    let names = &profile.labels;
    let node = composed(node(&find, profile, options));
    let mut identity = device::identify(&find, node, profile, &options.catalog)?;
    identity.card.cluster = composed(find.at(0, &["cluster"]));
    identity.card.labels =
        options.card_labels.iter().map(|key| (key.clone(), [composed(find.deepest(&[key]))].into())).collect();
    if is_placeholder_host(find.deepest(&names.host)) && !is_placeholder_host(&identity.card.node) {
        identity.oddities.push(Oddity::PlaceholderHost);
    }
    let depth = find.depth(&names.pod).max(find.depth(&names.namespace));
    let scraped_pod = find.at(0, &names.pod);
    // A relabeling rule may have copied the workload into the plain labels.
    let was_scraped_there = depth > 0 && !scraped_pod.is_empty() && scraped_pod != find.at(depth, &names.pod);
    if !find.deepest(&names.slurm_job).is_empty() && !holding_pod(&find, depth, profile, options).1.is_empty() {
        identity.oddities.push(Oddity::JobInPod);
    }
    Some(Identity {
        owner: owner(&find, depth, profile, options),
        owner_labels: owner_labels(labels, profile),
        exporter: was_scraped_there.then(|| (find.at(0, &names.namespace).to_owned(), scraped_pod.to_owned())),
        may_be_exporter: depth == 0,
        ..identity
    })
}

pub fn without_port(address: &str) -> &str {
    address.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(address, |(host, _)| host)
}

/// The labels that may name a series' node, in the order in which [`node`] usually prefers them.
pub fn node_labels(profiles: &[Profile], settings: &LabelSettings) -> Vec<String> {
    let hosts = profiles.iter().flat_map(|profile| &profile.labels.host).map(String::as_str);
    let mut labels = Vec::new();
    for name in settings.node.as_deref().into_iter().chain(hosts).chain(NODE).chain(["instance"]) {
        if !labels.iter().any(|known| known == name) {
            labels.extend([exported(name, 1), name.to_owned()]);
        }
    }
    labels
}

/// An exporter that was not told its node's name reports its pod's name, its container's id or `localhost`.
fn node<'a>(find: &Lookup<'a>, profile: &Profile, options: &SampleOptions) -> &'a str {
    if let Some(chosen) = find.chosen(&options.labels.node) {
        return chosen;
    }
    let host = find.deepest(&profile.labels.host);
    let node = find.deepest(&NODE);
    let address = without_port(find.deepest(&["instance"]));
    let is_pod = names_the_exporter(host, profile, options) || host == find.at(0, &profile.labels.pod);
    let is_container = host.len() == 12 && host.bytes().all(|byte| byte.is_ascii_hexdigit());
    let candidates = if is_container {
        [node, address, host]
    } else if is_pod {
        [node, host, address]
    } else {
        [host, node, address]
    };
    let mut names = candidates.into_iter().filter(|name| !name.is_empty());
    let usable = names.clone().find(|name| !is_placeholder_host(name));
    usable.or_else(|| names.next()).unwrap_or_default()
}

/// The namespace and the name of the pod that holds the device. They are empty if the labels name the exporter's pod.
fn holding_pod<'a>(find: &Lookup<'a>, depth: usize, profile: &Profile, options: &SampleOptions) -> (&'a str, &'a str) {
    let names = &profile.labels;
    let pod = find.at(depth, &names.pod);
    let service = find.at(depth, &["service"]);
    let is_exporter = names_the_exporter(pod, profile, options)
        || names_the_exporter(find.at(depth, &names.container), profile, options)
        || !pod.is_empty() && pod == find.deepest(&names.host)
        // A ServiceMonitor labels its target with the service's name and namespace, and the port's name.
        || !service.is_empty() && !find.at(depth, &["endpoint"]).is_empty() && pod.starts_with(service)
        || pod.is_empty() && depth == 0 && names_the_exporter(service, profile, options);
    if is_exporter { ("", "") } else { (find.at(depth, &names.namespace), pod) }
}

/// Where Slurm runs inside Kubernetes, the pod is only the job's node, so the job is the owner.
fn owner(find: &Lookup, depth: usize, profile: &Profile, options: &SampleOptions) -> Owner {
    let names = &profile.labels;
    let (namespace, pod) = holding_pod(find, depth, profile, options);
    let job = find.deepest(&names.slurm_job);
    // On a machine that `gputhrift collect` serves, each user is a tenant.
    let user = find.deepest(&["gputhrift_user"]);
    let collected = Some(find.deepest(&["gputhrift_workload"])).filter(|name| !name.is_empty());
    let (kind, workload, namespace) = match find.chosen(&options.labels.workload).or(collected) {
        Some(workload) => (WorkloadKind::Other, workload, namespace),
        None if !job.is_empty() => (WorkloadKind::SlurmJob, job, ""),
        None => (WorkloadKind::Pod, pod, namespace),
    };
    let usual_tenant = if namespace.is_empty() { user } else { namespace };
    let user = if user.is_empty() { find.deepest(&names.user) } else { user };
    let is_pod = kind == WorkloadKind::Pod && !pod.is_empty();
    Owner {
        tenant: composed(find.chosen(&options.labels.tenant).unwrap_or(usual_tenant)),
        workload: composed(workload),
        user: composed(find.chosen(&options.labels.user).unwrap_or(user)),
        kind,
        namespace: composed(namespace),
        uid: if is_pod { find.deepest(&names.pod_uid) } else { "" }.to_owned(),
    }
}

fn names_the_exporter(name: &str, profile: &Profile, options: &SampleOptions) -> bool {
    profile.own_names().any(|own| name.contains(own))
        || options.labels.exporter_pods.iter().any(|pattern| glob_matches(pattern, name))
}

fn owner_labels(labels: &Labels, profile: &Profile) -> Labels {
    let names = &profile.labels;
    let of_gpu = [&names.uuid, &names.serial, &names.index, &names.device_file, &names.model, &names.part_number];
    let of_part = [&names.instance_id, &names.instance_profile, &names.engine];
    let of_place = [&names.host, &names.namespace, &names.pod, &names.container, &names.slurm_job];
    let of_partition = profile.partitions.iter().flat_map(|own| [&own.id_label, &own.mode_label]);
    let own = of_gpu.into_iter().chain(of_part).chain(of_place).flatten().chain(of_partition);
    let is_known = |name: &str| {
        name.starts_with("__")
            || NODE.contains(&name)
            || SCRAPE.contains(&name)
            || own.clone().any(|known| known.eq_ignore_ascii_case(name))
            || names.ignored.iter().any(|pattern| glob_matches(pattern, name))
    };
    let kept = labels.iter().filter(|(key, value)| !value.is_empty() && !is_known(key.trim_start_matches("exported_")));
    kept.map(|(key, value)| (key.clone(), composed(value))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity(settings: &str, labels: &str) -> Identity {
        let pairs = labels.split(' ').chain(["gpu=0"]).filter_map(|pair| pair.split_once('='));
        let labels = pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        let options = SampleOptions { labels: toml::from_str(settings).unwrap(), ..SampleOptions::default() };
        identify(&labels, options.exporters.profile_of(b"DCGM_FI_").unwrap(), &options).unwrap()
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
            assert_eq!((owner.subject().as_deref(), owner.is_nobody()), (subject, subject.is_none()), "{labels}");
        }
    }

    #[test]
    fn a_host_that_is_the_exporters_pod_gives_way_to_the_node() {
        assert_eq!(identity("", "Hostname=dcgm-exporter-x7k2p node=n7").card.node, "n7");
        assert_eq!(identity("", "Hostname=n1 node=n7").card.node, "n1");
        assert_eq!(identity("", "instance=10.0.0.7:9400").card.node, "10.0.0.7");
    }

    #[test]
    fn a_host_name_that_any_machine_could_have_gives_way() {
        let cases = [
            ("Hostname=localhost instance=n2:9400", "n2"),
            ("hostname=LOCALHOST.localdomain node=n7 instance=10.0.0.7:9400", "n7"),
            ("Hostname=127.0.0.1 node=localhost instance=10.0.0.7:9400", "10.0.0.7"),
            ("Hostname=3f9a1c0b77de instance=n2:9400", "n2"),
            ("Hostname=3f9a1c0b77de instance=localhost:9400", "3f9a1c0b77de"),
            ("Hostname=localhost instance=[::1]:9400", "localhost"),
            ("Hostname=localhost-7 instance=n2:9400", "localhost-7"),
        ];
        for (labels, node) in cases {
            assert_eq!(identity("", labels).card.node, node, "{labels}");
        }
    }

    #[test]
    fn settings_choose_the_labels() {
        let found = identity("tenant = 'team'\nuser = 'who'", "namespace=a pod=p team=vision who=u1 job=x");
        assert_eq!((found.owner.tenant.as_str(), found.owner.user.as_str()), ("vision", "u1"));
        assert_eq!(found.owner.subject().as_deref(), Some("a/p"));
        assert_eq!(found.owner_labels.keys().collect::<Vec<_>>(), ["team", "who"]);
    }
}
