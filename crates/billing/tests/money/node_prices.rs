//! Prices for whole nodes, by instance type and capacity type, and for owned GPUs without telemetry.

use std::fmt::Write;

use gputhrift_billing::Payment;
use gputhrift_model::time::{HOUR, MINUTE};
use gputhrift_model::warning::Code;
use gputhrift_pipeline::Settings;
use gputhrift_scenario::*;

use crate::cloud::{assert_costs, audit, messages, report, ten_hours};

#[test]
fn a_nodes_price_is_spread_over_the_gpus_that_it_has() {
    let nodes = ["n1 8 tenant=a type=p5.48xlarge", "n2 4 tenant=b type=p5.48xlarge since=30", "n3 1 tenant=c type=g6"];
    let settings = "price = [{ instance_type = 'P5.*', node_rate = 40 }, { model = 'H100', rate = 3 }]";
    assert_costs(&report(&nodes, settings), &[("a", 400.0), ("b", 380.0), ("c", 30.0)], 810.0);
}

#[test]
fn a_node_keeps_its_price_when_one_of_its_gpus_is_replaced() {
    let telemetry = Scenario::default().held(0, "a", &[(UTIL, "50*120")]).held(1, "b", &[(UTIL, "50*90")]).gpu(
        1,
        "UUID=GPU-new namespace=b pod=job",
        &[(UTIL, "-*90 50*30")],
    );
    let report = by_tenant(&telemetry.audit(request("price = [{ node_rate = 10 }]")));
    assert_costs(&report, &[("a", 10.0), ("b", 10.0)], 20.0);
}

#[test]
fn accounting_alone_does_not_put_a_whole_nodes_price_on_one_job() {
    let jobs = slurm::sacct(&["1 a 0 120 n1 gres/gpu=1"]);
    let report = |settings| by_tenant(&Scenario::default().beside(&[&jobs], ten_hours(settings)));
    let unknown = report("price = [{ node_rate = 40 }]");
    assert_eq!(unknown.fleet.totals.cost, None);
    assert_says(&messages(&unknown, Code::Unpriced), &["number 1", "`node_gpus`"]);
    assert_costs(&report("price = [{ node_rate = 40, node_gpus = 8 }]"), &[("a", 10.0)], 10.0);
}

#[test]
fn the_capacity_type_chooses_the_price_and_the_payment() {
    let nodes = ["n1 1 tenant=a type=p5", "n2 1 tenant=b type=p5 capacity=spot", "n3 1 tenant=c capacity=reserved"];
    let settings = "price = [
        { instance_type = 'p5', rate = 9 }, { capacity_type = 'spot', rate = 1, billed_singly = true },
        { capacity_type = 'on-demand', rate = 4 }, { rate = 2 },
    ]";
    let audit = audit(&nodes, settings);
    assert_costs(&by_tenant(&audit), &[("a", 40.0), ("b", 10.0), ("c", 20.0)], 70.0);
    let view = audit.view();
    let paid = [0, 1, 2].map(|card| view.charge_at(card, START).map(|charge| (charge.payment, charge.billed_singly)));
    assert_eq!(paid, [(Payment::OnDemand, false), (Payment::Spot, true), (Payment::Reserved, false)].map(Some));
}

#[test]
fn a_node_that_comes_back_as_spot_changes_its_price_then() {
    let mut series = String::new();
    for minute in 0..180 {
        let capacity = if minute < 90 { "on-demand" } else { "spot" };
        let labels =
            format!(r#"label_nvidia_com_gpu_product="NVIDIA-L4",label_karpenter_sh_capacity_type="{capacity}""#);
        let at = START + minute * MINUTE;
        writeln!(series, r#"kube_node_status_capacity{{node="n1",resource="nvidia_com_gpu"}} 1 {at}"#).unwrap();
        writeln!(series, r#"kube_node_labels{{node="n1",{labels}}} 1 {at}"#).unwrap();
    }
    let request = during(START, START + 3 * HOUR, "price = [{ rate = 4 }, { capacity_type = 'spot', rate = 1 }]");
    assert_costs(&by_tenant(&Scenario::default().beside(&[&series], request)), &[], 7.5);
}

#[test]
fn spot_nodes_without_a_price_and_prices_without_labels_are_named() {
    let report = report(&["n1 1 capacity=spot"], "price = [{ rate = 4 }, { instance_type = 'p5', rate = 5 }]");
    assert_says(&messages(&report, Code::Assumed), &["spot nodes (n1)"]);
    assert_says(&messages(&report, Code::Unmatched), &["number 2", "No node in the input has the label"]);
}

#[test]
fn a_free_owned_gpu_without_telemetry_is_not_costed_at_full_power() {
    let report = |more: &str| {
        let settings = format!(
            "[[price]]\nowned = {{ purchase_price = 8760, lifetime_years = 1, pue = 2, tariff_per_kwh = 0.5{more} }}"
        );
        let nodes = slurm::node("n1", "gpu:h100:1") + &slurm::node("n2", "gpu:h100:2");
        let jobs = slurm::sacct(&["1 a 0 600 n2 gres/gpu=1"]);
        let metered = Scenario::default().gpu(0, "", &[(UTIL, "0*600"), (POWER, "70*600")]);
        by_tenant(&metered.beside(&[&nodes, &jobs], ten_hours(&settings)))
    };
    let unknown = report("");
    assert_costs(&unknown, &[("a", 17.0)], 17.0 + 10.7 + 10.0);
    assert_says(&messages(&unknown, Code::Assumed), &["10", "leaves out electricity", "`idle_power_w`", "drew 70 W"]);

    let stated = report(", idle_power_w = 50");
    assert_costs(&stated, &[("a", 17.0)], 17.0 + 10.7 + 10.5);
    assert_eq!(messages(&stated, Code::Assumed), "");
    assert_costs(&report(", power_w = 300"), &[("a", 13.0)], 13.0 + 10.7 + 13.0);
}

#[test]
fn settings_that_contradict_themselves_are_refused() {
    let commitment = |keys: &str| format!("commitment = [{{ rate = 2, {keys} }}]");
    for (settings, words) in [
        ("price = [{ rate = 1, node_rate = 8 }]".to_owned(), "exactly one price"),
        ("price = [{ rate = 1, node_gpus = 8 }]".to_owned(), "no `node_rate`"),
        ("price = [{ node_rate = 1, node_gpus = 0 }]".to_owned(), "nonzero"),
        ("price = [{ node_rate = 8, billed_singly = true }]".to_owned(), "one rented GPU"),
        ("price = [{ rate = 1, spot = true, committed = true }]".to_owned(), "spot capacity"),
        ("price = [{ rate = 1, capacity_type = 'ondemand' }]".to_owned(), "did you mean `on-demand`?"),
        ("billing.spread_within = 'pool'".to_owned(), "needs `unallocated`"),
        (commitment("gpus = 8"), "missing key `model`"),
        (commitment("gpus = 8, model = ' '"), "needs a `model`"),
        (commitment("gpus = 0, model = 'H100'"), "more than 0"),
        (commitment("gpus = -8, model = 'H100'"), "a number of GPUs"),
        (commitment("gpus = 8, model = 'H100', from = 2027-01-01, to = 2026-01-01"), "before its `to`"),
    ] {
        assert_says(&Settings::parse(&settings).unwrap_err().cause, &[words]);
    }
}
