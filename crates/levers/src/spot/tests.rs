use crate::Lever;
use crate::testing::*;

const OFFER: &str = "[spot]\ndiscount = 0.6\npreemptions_per_day = 1\nsla_preemptions_per_day = 2\n";

#[test]
fn only_work_that_tolerates_preemption_is_moved() {
    let saving =
        |rule: &str| job(&[(UTIL, "90*720")]).analyze(Lever::Spot, &format!("{OFFER}[[workload]]\n{rule}")).saving();
    assert_within(
        saving("class = 'batch'\ncheckpoint_minutes = 60"),
        730.0 * (1.0 - 0.4 * (1.0 + 40.0 / 1440.0)),
        0.002,
    );
    assert_eq!(saving("class = 'batch'"), None);
    assert_eq!(saving("class = 'batch'\ncheckpoint_minutes = 60\ndeadline = true"), None);
    assert_eq!(saving("class = 'serving'\npreemptible = true\ncheckpoint_minutes = 60"), None);
}

#[test]
fn a_seller_sees_revenue_and_broken_promises() {
    let sold = ["2 b 360 480 n1 gres/gpu=6 spot", "3 b 480 600 n1 gres/gpu=6 spot", "4 b 600 720 n1 gres/gpu=6 spot"];
    let result = Fleet::default()
        .file(&samples::sacct(&["1 a 0 360 n1 gres/gpu=5 normal"]))
        .file(&samples::node("n1", "gpu:8"))
        .file(&samples::sacct(&sold).replace("COMPLETED", "PREEMPTED"))
        .analyze(Lever::Spot, &format!("charge = [{{ rate = 3 }}, {{ qos = 'spot', rate = 1 }}]\n{OFFER}"));
    let figures = ["safe_to_sell", "on_demand_revenue", "spot_revenue", "preemptions_per_day"];
    assert_eq!(figures.map(|name| result.figure(name)), [2.0, 90.0, 36.0, 12.0].map(Some));
    assert_eq!(result.patterns(), ["oversold", "sla-missed"]);
}

#[test]
fn spot_saves_nothing_on_spot_or_on_gpus_that_are_paid_for_anyway() {
    let saving = |price: &str| {
        let settings =
            format!("price = [{{ {price} }}]\n{OFFER}[[workload]]\nclass = 'batch'\ncheckpoint_minutes = 60");
        job(&[(UTIL, "90*720")]).analyze(Lever::Spot, &settings).saving()
    };
    assert!(saving("rate = 2") > Some(0.0));
    assert_eq!(saving("rate = 2, spot = true"), None);
    assert_eq!(saving("rate = 2, committed = true"), None);
    assert_eq!(saving("owned = { purchase_price = 30000, lifetime_years = 4, pue = 1.5, tariff_per_kwh = 0 }"), None);
}

#[test]
fn pods_get_the_selector_and_the_toleration_of_their_own_cloud() {
    let files = |label: &str| {
        let node = serde_json::json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": { "name": "n1", "labels": { label: "gpus" } },
            "status": { "capacity": { "nvidia.com/gpu": 1 } },
        });
        let settings = format!("{OFFER}[[workload]]\nclass = 'batch'\ncheckpoint_minutes = 60");
        let findings = job(&[(UTIL, "90*720")]).file(&node.to_string()).analyze(Lever::Spot, &settings).findings;
        let config = config("").0;
        crate::fix::Selection::new(&findings, &config).files(&config)
    };
    for (label, phrases) in [
        ("karpenter.sh/nodepool", ["karpenter.sh/capacity-type: spot", "NoSchedule"]),
        ("cloud.google.com/gke-nodepool", ["gke-spot: \"true\"", "key: cloud.google.com/gke-spot"]),
        ("kubernetes.azure.com/agentpool", ["azure.com/priority: spot", "key: kubernetes.azure.com/scalesetpriority"]),
    ] {
        let [file] = &files(label)[..] else { panic!("{label}") };
        assert!(phrases.iter().all(|phrase| file.text.contains(phrase)), "{}", file.text);
    }
    assert!(files("example.org/pool").is_empty());
}

#[test]
fn the_discount_is_at_most_that_of_the_fleets_own_spot_gpus() {
    let saving = |spot_rate: f64| {
        let prices = format!("price = [{{ rate = 4 }}, {{ node = 'n2', rate = {spot_rate}, spot = true }}]");
        let settings = format!("{prices}\n{OFFER}[[workload]]\nclass = 'batch'\ncheckpoint_minutes = 60");
        let fleet = job(&[(UTIL, "90*720")]).gpu(0, "Hostname=n2 UUID=other", &[(UTIL, "0*720")]);
        fleet.analyze(Lever::Spot, &settings).saving()
    };
    let kept = |share: f64| 4.0 * 730.0 * (1.0 - share * (1.0 + 40.0 / 1440.0));
    assert_within(saving(3.0), kept(0.75), 0.005);
    assert_within(saving(1.0), kept(0.4), 0.005);
}

#[test]
fn a_cluster_that_was_full_for_a_while_still_has_spot_to_sell() {
    let safe = |submitted: &str, settings: &str| {
        let jobs = samples::queue(["a 0 0 1000 n1 2".to_owned(), format!("b {submitted} 900 950 n1 6")]);
        let fleet = Fleet::default().file(&jobs).file(&samples::node("n1", "gpu:h100:8"));
        fleet.analyze(Lever::Spot, &format!("{OFFER}{settings}")).figure("safe_to_sell")
    };
    assert_eq!([safe("900", ""), safe("900", "availability = 1"), safe("600", "")], [5.0, 0.0, 0.0].map(Some));
}
