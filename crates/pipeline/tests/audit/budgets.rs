//! Budgets, their forecasts and their notices.

use gputhrift_billing::budgets::{Budget, BudgetState};
use gputhrift_ledger::{AccessScope, Filter};
use gputhrift_model::time::{DAY, HOUR};
use gputhrift_pipeline::{Audit, AuditOptions, Inputs, Request, budgets, stored, sync};
use gputhrift_scenario::*;
use gputhrift_sources::Silent;
use gputhrift_store::{Location, Store};
use gputhrift_testbed::{Databases, Receiver, on_both_databases, samples};
use serde_json::Value;

on_both_databases!(each_threshold_and_each_jump_gets_one_notice, a_grant_counts_earlier_months_as_they_were_closed);

const PRICE: &str = "price = [{ rate = 1 }]\n";

/// From 1 April, the tenant `a` holds 8 GPUs and `b` holds 2.
fn days(days: i64, more: &[String]) -> Inputs {
    let daily = (0..days).flat_map(|day| {
        ["a 8 n1", "b 2 n2"].map(|job| {
            let (start, [tenant, gpus, node]) = (day * 1_440, job.split(' ').collect::<Vec<_>>().try_into().unwrap());
            format!("{tenant} {start} {start} {} {node} {gpus}", start + 1_440)
        })
    });
    let nodes = ["n1", "n2"].map(|name| samples::node(name, "gpu:h100:8")).concat();
    inputs(&[
        ("sacct.txt", samples::queue(more.iter().cloned().chain(daily)).as_bytes()),
        ("nodes.txt", nodes.as_bytes()),
    ])
}

fn audit(inputs: &Inputs, days: std::ops::Range<i64>, settings: &str) -> Audit {
    let request = Request { gpu_price: None, ..during(START + days.start * DAY, START + days.end * DAY, settings) };
    Audit::run(inputs, request, AuditOptions::new(&Silent).with_history()).unwrap()
}

fn budget(inputs: &Inputs, days: std::ops::Range<i64>, settings: &str) -> Budget {
    by_tenant(&audit(inputs, days, settings)).budgets.remove(0)
}

#[test]
fn the_spend_is_that_of_the_whole_month_whatever_the_window() {
    let settings = format!("{PRICE}budget = [{{ tenant = 'a', monthly = 4000 }}]");
    for window in [0..10, 8..10, -20..10] {
        let budget = budget(&days(20, &[]), window, &settings);
        assert_eq!((budget.spent, budget.forecast, budget.missing_days), (Some(1_920.0), Some(5_760.0), 0.0));
        assert_eq!((budget.state, budget.runs_out_on.as_deref()), (BudgetState::AtRisk, Some("2026-04-21")));
        assert!(budget.forecast_low < budget.forecast && budget.forecast_low > budget.spent);
    }
    let over = budget(&days(30, &[]), 0..30, &settings);
    assert_eq!((over.state, over.runs_out_on.as_deref()), (BudgetState::UsedUp, Some("2026-04-21")));
    assert_eq!([over.forecast_low, over.forecast_high], [over.spent; 2]);
}

#[test]
fn money_is_what_the_statement_charges() {
    let extra = ["b 0 0 1440 n2 6".to_owned()];
    for rules in [
        "charge = [{ rate = 3 }]\nreservation = [{ tenant = 'b', gpus = 4, rate = 2 }]",
        "billing.unallocated = 'by-cost'",
    ] {
        let settings = format!("{PRICE}{rules}\nbudget = [{{ tenant = 'b', monthly = 1 }}]");
        let report = by_tenant(&audit(&days(10, &extra), 0..10, &settings));
        assert_near(report.budgets[0].spent, report.tenants[1].charge.unwrap());
        assert!(report.budgets[0].spent > report.tenants[1].totals.cost);
    }
}

#[test]
fn what_is_unknown_is_not_zero() {
    let of = |rule: &str| budget(&days(10, &[]), 0..10, &format!("indicative_prices = false\nbudget = [{{ {rule} }}]"));
    let unpriced = of("tenant = 'a', monthly = 1");
    assert_eq!((unpriced.spent, unpriced.forecast, unpriced.state), (None, None, BudgetState::Unknown));
    let grant = of("tenant = 'a', total = 9000, unit = 'gpu-hours', from = 2026-03-01, to = 2026-04-21");
    assert_eq!((grant.spent, grant.forecast, grant.missing_days), (Some(1_920.0), Some(3_840.0), 31.0));
    let misspelled = of("tenant = 'A', monthly = 1, unit = 'gpu-hours'");
    assert_eq!(
        (misspelled.is_matched, misspelled.state, grant.state),
        (false, BudgetState::Unknown, BudgetState::Unknown)
    );
}

#[test]
fn a_reader_sees_only_the_budgets_of_their_tenant() {
    let rules = "[{ tenant = 'a', monthly = 1 }, { tenant = 'b', monthly = 1 }, { cost_center = 'lab', monthly = 1 }]";
    let audit = audit(&days(2, &[]), 0..2, &format!("{PRICE}tenant = [{{ cost_center = 'lab' }}]\nbudget = {rules}"));
    let spent = |filter: Filter| -> Vec<f64> {
        audit.report_of(&audit.view_through(&filter), &[]).budgets.iter().map(|one| one.spent.unwrap()).collect()
    };
    let of_b = |user: Option<&str>| {
        Filter::default().confined(AccessScope { tenants: vec!["b".to_owned()], user: user.map(str::to_owned) })
    };
    assert_eq!(spent(Filter { nodes: vec!["n2".to_owned()], ..Filter::default() }), [384.0, 96.0, 480.0]);
    assert_eq!((spent(of_b(None)), spent(of_b(Some("b")))), (vec![96.0], vec![]));
}

fn a_grant_counts_earlier_months_as_they_were_closed(databases: &Databases) {
    let (location, request) = (Location::parse(&databases.fresh()).unwrap(), request(PRICE));
    sync::sync(&days(40, &[]), &request, &location, &Silent).unwrap();
    let inputs = Inputs { store: Some(location.clone()), ..Inputs::default() };
    let settings =
        "price = [{ rate = 2 }]\nbudget = [{ tenant = 'a', total = 1e6, from = 2026-04-01, to = 2027-04-01 }]";
    assert_eq!(budget(&inputs, 38..40, settings).spent, Some(40.0 * 384.0));
    stored::close(&mut Store::open(&location).unwrap(), "2026-04", request, true).unwrap();
    assert_near(budget(&inputs, 38..40, settings).spent, 30.0 * 192.0 + 10.0 * 384.0);
    assert_eq!(by_tenant(&audit(&inputs, 38..40, settings)).demand.waits.runs, 4);
}

fn each_threshold_and_each_jump_gets_one_notice(databases: &Databases) {
    let (hook, location) = (Receiver::http(), Location::parse(&databases.fresh()).unwrap());
    let notifier = format!("notifier = [{{ kind = 'webhook', url = '{}', digests = true }}]", hook.url());
    let in_hours = "{ name = 'hours', tenant = 'b', monthly = 1000, unit = 'gpu-hours', thresholds = [] }";
    let settings = format!("{PRICE}{notifier}\nbudget = [{{ tenant = 'b', monthly = 1000 }}, {in_hours}]");
    let sweep = [format!("b {0} {0} {1} n2 6", 12 * 1_440, 14 * 1_440)];
    let sent_after = |day: i64| {
        let request = Request { now: START + day * DAY + HOUR, ..request(&settings) };
        sync::sync(&days(day, &sweep[..usize::from(day > 12)]), &request, &location, &Silent).unwrap();
        budgets::send_notices_from_store(&request, &location).unwrap();
        hook.take().iter().map(|body| serde_json::from_str(body).unwrap()).collect::<Vec<Value>>()
    };
    let titles = |day| sent_after(day).iter().map(|one| one["title"].as_str().unwrap().to_owned()).collect::<Vec<_>>();
    assert!(titles(10).is_empty());
    hook.refuse(true);
    assert!(titles(11).is_empty());
    hook.refuse(false);
    assert_eq!(titles(11), ["The GPU budget of b has reached 53% of its limit"]);
    assert!(titles(12).is_empty());
    let [jump] = &sent_after(13)[..] else { panic!("one notice") };
    assert_eq!((&jump["kind"], &jump["name"]), (&"budget-jump".into(), &"b".into()));
    assert_says(jump["text"].as_str().unwrap(), &["2026-04-13", "$192", "$48", " 144"]);
    assert_eq!(titles(14), ["The GPU budget of b has reached 96% of its limit"]);
    assert_eq!(titles(15), ["The GPU budget of b has reached 101% of its limit"]);
    assert!(titles(16).is_empty());
}
