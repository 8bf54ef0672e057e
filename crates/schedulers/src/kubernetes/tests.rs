//! The states and runs that objects become, before the roster settles them.

use std::sync::Arc;

use gputhrift_io::table::TableOptions;
use gputhrift_model::catalog::Catalog;
use gputhrift_model::gpu_resources::GpuResources;
use gputhrift_model::roster::{CapacityType, MoveBlocker, Part, PoolKind, Resources, Roster, move_blocker};
use gputhrift_model::spelling::HOSTNAME_LABEL;
use gputhrift_model::time::{self, HOUR, Interval, Millis};
use gputhrift_scenario::START;
use gputhrift_scenario::kubernetes::{node, pod, with};
use serde_json::{Value, json};

use super::listings::Listings;
use super::object::{Moment, Object, quantity};
use crate::collector::{ListingOptions, PendingRecords, RosterCollector};

const SPOT: &str = "karpenter.sh/capacity-type";

fn hour(number: i64) -> Millis {
    START + number * HOUR
}

fn written(number: i64) -> Value {
    time::timestamp(hour(number)).to_string().into()
}

fn listed(object: Value) -> Object {
    serde_json::from_value(object).unwrap()
}

/// A state from kube-state-metrics, of a node that was created at hour 0.
fn seen(hours: std::ops::Range<i64>, labels: Value, capacity: Value) -> Object {
    let object = listed(with(node(labels, capacity), "metadata creationTimestamp", written(0)));
    let observed = Some((Interval::new(hour(hours.start), hour(hours.end)), false));
    Object { is_from_metrics: true, observed, ..object }
}

fn started(at: i64, tenant: &str, limits: Value) -> Object {
    listed(with(pod(tenant, limits), "status startTime", written(at)))
}

fn read(objects: impl IntoIterator<Item = Object>) -> Roster {
    let options = ListingOptions {
        tables: TableOptions { zone: jiff::tz::TimeZone::UTC, table: Default::default(), block_bytes: 1 },
        catalog: Catalog::with(&[]),
        gpu_resources: GpuResources::default(),
        shards_per_gpu: None,
        gpu_order: None,
        card_labels: [SPOT.to_owned()].into(),
    };
    let mut listings = Listings::default();
    for object in objects {
        listings.add(object);
    }
    Box::new(listings).into_roster(&RosterCollector::new(options, Arc::default())).unwrap()
}

fn parts(roster: &Roster) -> Vec<Part> {
    roster.runs.iter().map(|run| run.claims[0].part).collect()
}

fn cards_and_replicas(roster: &Roster) -> Vec<(usize, u32)> {
    roster.nodes.iter().map(|node| (node.cards.len(), node.replicas)).collect()
}

fn one_gpu() -> Value {
    json!({ "nvidia.com/gpu": 1 })
}

#[test]
fn a_pod_keeps_the_share_that_it_got_while_labels_and_units_change_at_different_moments() {
    let labels = |replicas: u32| json!({ "nvidia_com_gpu_count": 1, "nvidia_com_gpu_replicas": replicas });
    let units = |count: u32| json!({ "nvidia_com_gpu": count });
    let states = [(1, 1), (1, 4), (4, 4), (4, 1), (1, 0)].into_iter().zip(0..);
    let nodes = states.map(|((replicas, count), at)| seen(at..at + 1, labels(replicas), units(count)));
    let roster = read(nodes.chain((0..4).map(|at| started(at, "t", one_gpu()))));
    assert_eq!(parts(&roster), [Part::All, Part::Fraction(1, 4), Part::Fraction(1, 4), Part::All]);
    assert_eq!(cards_and_replicas(&roster), [(1, 0), (1, 4), (1, 4), (1, 0), (1, 0)]);
    let last = &roster.nodes[4];
    assert_eq!((last.offers_none, last.since, last.seen), (true, Some(hour(0)), Some(Interval::new(hour(4), hour(5)))));
}

#[test]
fn a_state_without_labels_borrows_the_layout_only_if_it_offers_the_same() {
    let labels = json!({
        "nvidia.com/gpu.product": "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb",
        "nvidia.com/gpu.count": "14",
        SPOT: "spot",
    });
    let roster = read([
        seen(0..1, json!({}), json!({ "nvidia_com_gpu": 2 })),
        seen(1..2, json!({}), json!({ "nvidia_com_gpu": 14 })),
        listed(with(node(labels, json!({ "nvidia.com/gpu": 14 })), "metadata creationTimestamp", written(0))),
        started(0, "before", one_gpu()),
        started(1, "after", one_gpu()),
    ]);
    let profiles: Vec<&str> = roster.runs.iter().map(|run| run.claims[0].mig_profile.as_str()).collect();
    assert_eq!((profiles, cards_and_replicas(&roster)), (vec!["", "1g.5gb"], vec![(2, 0); 3]));
    for node in &roster.nodes {
        assert_eq!((node.cards[0].model.as_str(), node.labels[SPOT].as_str()), ("NVIDIA-A100-SXM4-40GB", "spot"));
    }
}

#[test]
fn a_few_partitions_do_not_hide_the_gpus_that_a_listing_counts() {
    let listing = listed(node(json!({ "nvidia.com/gpu.count": 4 }), json!({ "nvidia.com/gpu": 4 })));
    let roster = read([seen(0..1, json!({}), json!({ "nvidia_com_mig_1g_5gb": 4 })), listing]);
    assert_eq!(cards_and_replicas(&roster), [(4, 0); 2]);
}

#[test]
fn a_listing_lends_nothing_to_an_earlier_lifetime_or_in_place_of_an_exported_label() {
    let listing = |created| {
        listed(with(node(json!({ SPOT: "spot" }), one_gpu()), "metadata creationTimestamp", written(created)))
    };
    let types = |roster: Roster| roster.nodes.iter().map(|node| node.capacity_type).collect::<Vec<_>>();
    let mut gone = seen(0..1, json!({}), one_gpu());
    gone.metadata.deletion_timestamp = Moment(Some(hour(1)));
    assert_eq!(types(read([gone, listing(2)])), [None, Some(CapacityType::Spot)]);

    let labeled_later = seen(1..2, json!({ "karpenter_sh_capacity_type": "spot" }), one_gpu());
    assert_eq!(types(read([seen(0..1, json!({}), one_gpu()), labeled_later, listing(0)]))[0], None);
}

#[test]
fn of_several_saved_listings_each_pod_is_read_by_its_own() {
    let saved = |at, replicas: u32| {
        let labels = json!({ "nvidia.com/gpu.count": 1, "nvidia.com/gpu.replicas": replicas });
        Object { listed_at: Some(hour(at)), ..listed(node(labels, json!({ "nvidia.com/gpu": replicas }))) }
    };
    let roster = read([saved(5, 4), saved(2, 1), started(1, "a", one_gpu()), started(5, "b", one_gpu())]);
    assert_eq!(parts(&roster), [Part::All, Part::Fraction(1, 4)]);
    let times: Vec<_> = roster.nodes.iter().map(|node| node.listed.unwrap().start).collect();
    assert_eq!(times, [hour(2), hour(5)]);
}

#[test]
fn a_node_says_how_sure_its_count_is_and_whether_it_offers_any() {
    let describe = |labels: Value, capacity: Value| {
        let roster = read([listed(node(labels, capacity))]);
        roster.nodes.first().map(|node| (node.cards.len(), node.counts_units, node.offers_none))
    };
    let units = |count: u32| json!({ "nvidia.com/gpu": count });
    let whole = json!({ "nvidia.com/gpu.count": 1, "nvidia.com/gpu.sharing-strategy": "none" });
    let eks = json!({ "eks.amazonaws.com/instance-gpu-name": "l4", "eks.amazonaws.com/instance-gpu-count": "4" });
    assert_eq!(describe(json!({}), units(20)), Some((20, true, false)));
    assert_eq!(describe(whole, units(3)), Some((3, true, false)));
    assert_eq!(describe(eks.clone(), units(8)), Some((4, false, false)));
    assert_eq!(describe(eks, json!({})), Some((4, false, true)));
    assert_eq!(describe(json!({}), units(0)), Some((0, false, true)));
    assert_eq!(describe(json!({}), json!({ "nvidia.com/rdma_shared_device_a": 63 })), None);
    assert_eq!(describe(json!({ "cloud.google.com/gke-accelerator-count": 4 }), json!({ "google.com/tpu": 4 })), None);
}

#[test]
fn each_clouds_labels_give_the_pool_and_how_the_node_is_paid_for() {
    for (labels, wanted) in [
        (json!({ "karpenter.sh/nodepool": "p", SPOT: "reserved" }), CapacityType::Reserved),
        (json!({ "eks.amazonaws.com/nodegroup": "p", "eks.amazonaws.com/capacityType": "SPOT" }), CapacityType::Spot),
        (
            json!({ "eks_amazonaws_com_nodegroup": "p", "eks_amazonaws_com_capacity_type": "on_demand" }),
            CapacityType::OnDemand,
        ),
        (json!({ "cloud.google.com/gke-nodepool": "p", "cloud.google.com/gke-spot": "true" }), CapacityType::Spot),
        (json!({ "agentpool": "p", "kubernetes.azure.com/priority": "regular" }), CapacityType::OnDemand),
    ] {
        let labels = with(labels, "node.kubernetes.io/instance-type", "large".into());
        let object = node(labels, json!({ "nvidia.com/gpu": 1, "cpu": "8", "memory": "64Gi" }));
        let object = with(object, "status allocatable", json!({ "cpu": "7910m", "memory": "62914560Ki" }));
        let node = &read([listed(with(object, "spec providerID", "aws:///z/i-1".into()))]).nodes[0];
        assert_eq!([&node.pool, &node.instance_type, &node.provider_id], ["p", "large", "aws:///z/i-1"]);
        assert_eq!(node.capacity_type, Some(wanted));
        assert_eq!(node.resources, Resources { millicpus: Some(7_910), memory_mib: Some(61_440) });
    }
}

#[test]
fn cpus_and_memory_are_effective_requests_and_pods_without_gpus_count_only_beside_gpus() {
    let asks = |cpu: &str, memory: &str| json!({ "resources": { "requests": { "cpu": cpu, "memory": memory } } });
    let sidecar = with(asks("500m", "1Gi"), "restartPolicy", "Always".into());
    let busy = pod("gpu", json!({ "nvidia.com/gpu": 1, "cpu": "4", "memory": "2Gi" }));
    let busy = with(busy, "spec initContainers", json!([sidecar, asks("1", "8Gi")]));
    let daemon = with(pod("cpu", json!({ "cpu": "2" })), "metadata ownerReferences", json!([{ "kind": "DaemonSet" }]));
    let roster = read([
        listed(node(json!({}), one_gpu())),
        listed(with(node(json!({}), json!({ "cpu": 8 })), "metadata name", "plain".into())),
        listed(with(busy, "spec overhead", json!({ "cpu": "250m" }))),
        listed(with(daemon.clone(), "spec nodeName", "plain".into())),
        listed(daemon),
    ]);
    assert_eq!(roster.runs[0].record.resources, Resources { millicpus: Some(4_750), memory_mib: Some(9_216) });
    let [run] = &roster.cpu_runs[..] else { panic!("{:?}", roster.cpu_runs) };
    assert_eq!((run.owner_kind.as_str(), run.resources.millicpus, roster.nodes.len()), ("DaemonSet", Some(2_000), 1));
}

#[test]
fn a_pod_without_a_node_waits_only_if_it_asks_for_gpus() {
    let waiting = |limits: Value| {
        let status =
            json!({ "phase": "Pending", "conditions": [{ "type": "PodScheduled", "reason": "Unschedulable" }] });
        let object = with(with(pod("t", limits), "status", status), "spec nodeName", "".into());
        let object = with(object, "spec nodeSelector", json!({ "cloud.google.com/gke-accelerator": "nvidia-a100" }));
        listed(with(object, "metadata creationTimestamp", written(1)))
    };
    let roster = read([waiting(json!({ "nvidia.com/mig-1g.5gb": 2, "cpu": 3 })), waiting(json!({ "cpu": 3 }))]);
    let [run] = &roster.pending[..] else { panic!("{:?}", roster.pending) };
    assert_eq!((run.start, run.end, run.gpus, run.resources.millicpus), (hour(1), None, 2, Some(3_000)));
    assert_eq!([&run.model, &run.mig_profile, &run.reason], ["nvidia-a100", "1g.5gb", "Unschedulable"]);
}

#[test]
fn a_pod_ends_with_its_phase() {
    let ended = |at: Value| json!({ "state": { "terminated": { "finishedAt": at } } });
    let ends = |phase: &str, reason: &str, containers: Value, conditions: Value| {
        let status = json!({
            "phase": phase,
            "reason": reason,
            "startTime": written(0),
            "containerStatuses": containers,
            "conditions": conditions,
        });
        let roster = read([listed(with(pod("t", one_gpu()), "status", status))]);
        roster.runs.iter().map(|run| run.end).collect::<Vec<_>>()
    };
    let evicted = || json!([{ "type": "DisruptionTarget", "lastTransitionTime": written(3) }]);
    assert_eq!(ends("Running", "", json!([ended(written(1))]), json!([])), [None]);
    assert_eq!(ends("Failed", "Evicted", json!([]), evicted()), [Some(hour(3))]);
    assert_eq!(ends("Failed", "Evicted", json!([ended(written(1)), ended(Value::Null)]), evicted()), [Some(hour(3))]);
    assert_eq!(ends("Failed", "OutOfnvidia.com/gpu", json!([]), json!([])), []);
}

#[test]
fn a_slurm_workers_host_name_is_kept() {
    let named = with(pod("slurm", one_gpu()), "spec hostname", "gpu-0".into());
    let on_the_host = with(named.clone(), "metadata labels", json!({ "nodeset.slinky.slurm.net/pod-hostname": "n1" }));
    let roster = read([listed(named), listed(on_the_host)]);
    assert_eq!(roster.runs.iter().map(|run| &run.labels[HOSTNAME_LABEL]).collect::<Vec<_>>(), ["gpu-0", "n1"]);
}

#[test]
fn quantities_are_read_in_every_notation() {
    let read = |text: &str| quantity(&text.into());
    assert_eq!(["500m", "3k", "12e3", "1.5Gi"].map(read), [0.5, 3e3, 12e3, 1.5 * 1_073_741_824.0].map(Some));
    assert_eq!(["", "-1", "NaN", "inf", "1GB"].map(read), [None; 5]);
}

/// A pod of the ReplicaSet `web-1`, with the label `app=web`.
fn replica(limits: Value) -> Value {
    let owner = json!([{ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-1", "controller": true }]);
    with(with(pod("t", limits), "metadata ownerReferences", owner), "metadata labels app", "web".into())
}

fn budget(name: &str, mut spec: Value, status: Value) -> Value {
    if spec.get("selector").is_none() {
        spec["selector"] = json!({ "matchLabels": { "app": "web" } });
    }
    let metadata = json!({ "name": name, "namespace": "t" });
    json!({ "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec, "status": status })
}

/// What keeps the replica on its node, which must be the same with and without a GPU.
#[track_caller]
fn blocker(change: impl Fn(Value) -> Value, others: &[Value]) -> Option<MoveBlocker> {
    let [with_gpu, without] = [one_gpu(), json!({ "cpu": 1 })].map(|limits| {
        let objects = [node(json!({}), one_gpu()), change(replica(limits))].into_iter().chain(others.to_vec());
        read(objects.map(listed))
    });
    let blocker = move_blocker(Some(&with_gpu.runs[0].record), None);
    assert_eq!(blocker, without.cpu_runs[0].move_blocker());
    blocker
}

#[test]
fn an_annotation_or_a_local_volume_keeps_a_pod_on_its_node() {
    let annotated = |key: &str, value: &str, volume: Value| {
        let change =
            |pod| with(with(pod, "metadata annotations", json!({ key: value })), "spec volumes", json!([volume]));
        blocker(change, &[])
    };
    let safe = "cluster-autoscaler.kubernetes.io/safe-to-evict";
    let in_memory = || json!({ "name": "shm", "emptyDir": { "medium": "Memory" } });
    for (key, value) in
        [(safe, "false"), ("karpenter.sh/do-not-disrupt", "true"), ("karpenter.sh/do-not-disrupt", "8h")]
    {
        assert_eq!(annotated(key, value, in_memory()), Some(MoveBlocker::Annotation(format!("{key}={value}"))));
    }
    assert_eq!(annotated("karpenter.sh/do-not-disrupt", "false", in_memory()), None);
    let on_disk = || json!({ "name": "cache", "emptyDir": {} });
    let safe_volumes = format!("{safe}-local-volumes");
    assert_eq!(annotated(&safe_volumes, "logs", on_disk()), Some(MoveBlocker::LocalStorage("cache".to_owned())));
    assert_eq!([annotated(&safe_volumes, "logs,cache", on_disk()), annotated(safe, "true", on_disk())], [None, None]);
}

#[test]
fn a_budget_keeps_only_the_pods_that_it_covers_and_only_if_it_allows_no_eviction() {
    let under = |budgets: &[Value]| blocker(|pod| pod, budgets);
    let kept = Some(MoveBlocker::DisruptionBudget("b".to_owned()));
    let allowing = |count: u32| json!({ "disruptionsAllowed": count });
    assert_eq!(under(&[budget("b", json!({ "minAvailable": 1 }), allowing(0))]), kept);
    assert_eq!(under(&[budget("b", json!({ "minAvailable": 1 }), allowing(1))]), None);
    assert_eq!(under(&["a", "b"].map(|name| budget(name, json!({}), allowing(1)))), kept);
    for spec in [json!({ "minAvailable": 1 }), json!({ "minAvailable": "50%" }), json!({ "maxUnavailable": "0%" })] {
        assert_eq!(under(&[budget("b", spec, json!({}))]), kept);
    }
    assert_eq!(under(&[budget("b", json!({ "maxUnavailable": "10%" }), json!({}))]), None);
    let selecting = |selector: Value| budget("b", json!({ "selector": selector }), allowing(0));
    assert_eq!(under(&[selecting(json!({}))]), kept);
    assert_eq!(under(&[selecting(Value::Null)]), None);
    assert_eq!(under(&[selecting(json!({ "matchLabels": { "app": "other" } }))]), None);
    assert_eq!(under(&[with(selecting(json!({})), "metadata namespace", "other".into())]), None);
}

#[test]
fn an_earlier_replica_from_metrics_is_kept_by_what_keeps_the_listed_one() {
    let earlier = with(with(replica(one_gpu()), "metadata name", "earlier".into()), "metadata labels", json!({}));
    let observed = Some((Interval::new(hour(0), hour(1)), false));
    let listing =
        [node(json!({}), one_gpu()), replica(one_gpu()), budget("b", json!({ "maxUnavailable": 0 }), json!({}))];
    let roster =
        read(listing.map(listed).into_iter().chain([Object { is_from_metrics: true, observed, ..listed(earlier) }]));
    assert_eq!(Vec::from_iter(roster.runs.iter().map(|run| run.record.eviction.budget.as_str())), ["b", "b"]);
}

#[test]
fn a_node_names_what_manages_it_and_what_forbids_removing_it() {
    let annotation = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
    let of_gke = node(json!({ "cloud.google.com/gke-nodepool": "gpus" }), one_gpu());
    for (value, wanted) in [("true", format!("{annotation}=true")), ("false", String::new())] {
        let node = &read([listed(with(of_gke.clone(), "metadata annotations", json!({ annotation: value })))]).nodes[0];
        assert_eq!((node.pool_kind, &node.removal_blocker), (Some(PoolKind::Gke), &wanted));
    }
}

#[test]
fn labels_that_arrive_after_the_units_explain_them_from_the_start() {
    let (labels, units) = (json!({ "nvidia_com_gpu_count": 1 }), json!({ "nvidia_com_gpu": 4 }));
    let roster = read([seen(0..1, json!({}), units.clone()), seen(1..2, labels, units), started(0, "t", one_gpu())]);
    assert_eq!((parts(&roster), cards_and_replicas(&roster)), (vec![Part::Fraction(1, 4)], vec![(1, 4); 2]));
}

#[test]
fn resources_that_name_two_models_are_not_replicas_of_one_gpu() {
    let labels = json!({ "nvidia.com/gpu.product": "Tesla-T4", "nvidia.com/gpu.count": 1 });
    let units = json!({ "nvidia.com/h100": 2, "nvidia.com/t4": 1 });
    let roster = read([listed(node(labels, units)), started(0, "t", json!({ "nvidia.com/h100": 1 }))]);
    let models: Vec<&str> = roster.nodes[0].cards.iter().map(|card| card.model.as_str()).collect();
    assert_eq!((models, parts(&roster)), (vec!["h100", "h100", "Tesla-T4"], vec![Part::All]));
}

#[test]
fn a_pod_ends_with_its_node_but_not_with_the_device_plugin() {
    let end = |capacity| {
        let gone = Object { gone_at: Some(hour(1)), ..seen(0..1, json!({}), capacity) };
        read([gone, started(0, "t", one_gpu())]).runs[0].end
    };
    assert_eq!(end(json!({ "cpu": 8, "nvidia_com_gpu": 1 })), Some(hour(1)));
    assert_eq!(end(json!({ "nvidia_com_gpu": 1 })), None);
}

#[test]
fn a_later_listing_ends_what_it_lacks_unless_it_is_another_part_of_the_cluster() {
    let at = |number, object| Object { listed_at: Some(hour(number)), ..object };
    let named = |name: &str| listed(with(node(json!({}), one_gpu()), "metadata name", name.into()));
    let until = |roster: &Roster| roster.nodes.iter().map(|node| node.until).collect::<Vec<_>>();
    let pod = |tenant| started(0, tenant, one_gpu());
    let first = [named("n1"), named("n2"), pod("gone"), pod("stays")].map(|object| at(1, object));
    let roster = read(first.into_iter().chain([at(2, named("n1")), at(2, pod("stays"))]));
    assert_eq!(until(&roster), [None, None, Some(hour(1))]);
    assert_eq!(roster.runs.iter().map(|run| run.end).collect::<Vec<_>>(), [Some(hour(1)), None, None]);
    assert_eq!(until(&read([at(1, named("n1")), at(2, named("n2"))])), [None, None]);
}

#[test]
fn a_recorded_end_holds_after_the_pod_or_its_node_has_left_the_listings() {
    let at = |number, object| Object { listed_at: Some(hour(number)), ..object };
    let named = |name: &str| listed(with(node(json!({}), one_gpu()), "metadata name", name.into()));
    let ended = json!([{ "state": { "terminated": { "finishedAt": written(3) } } }]);
    let status = json!({ "phase": "Succeeded", "startTime": written(1), "containerStatuses": ended });
    let stays = || Vec::from([2, 10, 20].map(|number| at(number, named("other"))));
    let another_pod = || Vec::from([2, 10, 20].map(|number| at(number, started(0, "z", one_gpu()))));
    for mut objects in [stays(), another_pod()] {
        objects.extend([2, 10].map(|number| at(number, listed(node(json!({}), one_gpu())))));
        objects.push(at(2, started(1, "a", one_gpu())));
        objects.push(at(10, listed(with(pod("a", one_gpu()), "status", status.clone()))));
        let mut roster = read(objects);
        roster.settle();
        assert_eq!((roster.runs[0].end, roster.runs[0].record.state.as_str()), (Some(hour(3)), "Succeeded"));
    }
}
