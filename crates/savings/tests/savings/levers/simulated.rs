//! On the simulator: every lever finds something, a well-run fleet is clear, and fixes save what was predicted.

use std::collections::{BTreeSet, VecDeque};
use std::sync::LazyLock;

use gputhrift_fleetsim::{Behavior, Fleet, Phase, site};
use gputhrift_ledger::{AccessScope, Filter};
use gputhrift_levers::Remedy;
use gputhrift_levers::Status;
use gputhrift_levers::autoscaling::ScalePolicy;
use gputhrift_model::finding::Estimate;
use gputhrift_model::time::{DAY, Interval, MINUTE, SECOND};
use gputhrift_pipeline::AuditOptions;
use gputhrift_pipeline::demo::{self, Demo};
use gputhrift_scenario::site::{DAYS, spec};

use super::*;

fn audit(fleet: &Fleet, is_well_run: bool) -> Audit {
    let site = site::tables(1, fleet.spec.times, is_well_run)
        .into_iter()
        .map(|(name, text)| Input::bytes(name, text.into_bytes()));
    let inputs =
        Inputs { streams: vec![demo::table("fleet", fleet.clone().into())], site: site.collect(), ..Inputs::default() };
    let mut settings = Demo::settings();
    settings.levers.cooling.option.retain(|_| !is_well_run);
    Audit::run(&inputs, Request::new(settings, START + 99 * DAY), AuditOptions::new(&Silent).with_site_data()).unwrap()
}

pub static BEFORE: LazyLock<(Fleet, Audit, Report)> = LazyLock::new(|| {
    let fleet = Fleet::new(spec());
    let audit = audit(&fleet, false);
    let report = by_tenant(&audit);
    (fleet, audit, report)
});

#[track_caller]
fn assert_predicted(lever: Lever, saved_in_the_window: f64) {
    // Compared as a month of such windows, so that waste which happened once is in both figures.
    let month = 730.0 / (DAYS * 24) as f64;
    let saved = saved_in_the_window * month;
    let range = found(&BEFORE.2, lever)
        .iter()
        .map(|finding| {
            let alone = finding.cash_alone.plus(finding.capacity_alone);
            alone.map(|money| unscaled(&BEFORE.2, finding, money) * month)
        })
        .fold(Estimate::default(), Estimate::plus);
    println!("{lever:?} saved {saved:.0} of {range:?}");

    assert!(saved > 0.0 && (range.low.unwrap()..=range.high.unwrap()).contains(&saved), "{saved} is outside {range:?}");
}

/// This fleet has no scheduler and no SM activity. The levers that need them have a simulated fleet of their own.
fn levers_that_are_not(report: &Report, status: Status) -> Vec<(Lever, Status)> {
    report.levers.iter().filter(|lever| lever.status != status).map(|lever| (lever.name, lever.status)).collect()
}

const WITHOUT_DATA: [(Lever, Status); 2] =
    [(Lever::Failures, Status::NeedsData), (Lever::Efficiency, Status::NeedsData)];

#[test]
fn every_lever_finds_something_and_the_total_stays_inside_the_bill() {
    let report = &BEFORE.2;
    assert_eq!(levers_that_are_not(report, Status::Findings), WITHOUT_DATA);
    assert!(report.savings.cash.plus(report.savings.capacity).high < report.savings.bill);
    for finding in &report.findings {
        let Estimate { low, expected, high } = finding.monthly_saving;
        assert!(
            low <= expected
                && expected <= high
                && expected.unwrap() <= finding.monthly_saving_alone.expected.unwrap() + 1e-6,
            "{finding:?}"
        );
    }
}

#[test]
fn levers_that_each_take_most_of_one_workload_do_not_take_more_than_all() {
    let signals = [(UTIL, "25*700 0*20"), (TENSOR, "0.2*720"), (DRAM, "0.1*720"), ("DEV_FB_USED", "42000*720")];
    let fleet = Scenario::default().held(0, "t", &signals).gpu(1, "modelName=L40S", &[(UTIL, "0*720")]);
    let settings = "price = [{ model = 'H100', rate = 9 }, { model = 'L40S', rate = 0.01 }]
        spot = { discount = 0.9, preemptions_per_day = 0.1 }
        checkpoint.node_mtbf_hours = 500
        workload = [{ class = 'training', preemptible = true, memory_gib = 40, checkpoint_minutes = 5, \
        checkpoint_write_minutes = 5 }]";
    let report = report(&fleet, &[], request(settings));
    let alone: f64 = report.savings.by_lever.iter().map(|lever| lever.cash_alone.expected.unwrap()).sum();
    assert!(
        alone > 2.0 * 9.0 * 730.0 && report.savings.cash.high.unwrap() <= 9.01 * 730.0 + 1e-4,
        "{:?}",
        report.savings
    );
}

#[test]
fn a_well_run_fleet_is_clear() {
    let report = by_tenant(&audit(&Fleet::well_run(spec()), true));
    assert_eq!(levers_that_are_not(&report, Status::Clear), WITHOUT_DATA, "{:?}", report.findings);
}

fn held_cost(fleet: &Fleet) -> f64 {
    by_tenant(&audit(fleet, false)).tenants.iter().filter_map(|tenant| tenant.totals.cost).sum()
}

#[test]
fn reclaiming_saves_what_was_predicted() {
    let mut fleet = BEFORE.0.clone();
    for device in &mut fleet.devices {
        let reclaimed = device.phases.iter().flat_map(|phase| {
            let cut = if matches!(phase.behavior, Behavior::Abandoned | Behavior::Hang) {
                phase.time.end.min(phase.time.start + 30 * MINUTE)
            } else {
                phase.time.end
            };
            [
                Phase { time: Interval::new(phase.time.start, cut), ..phase.clone() },
                Phase { time: Interval::new(cut, phase.time.end), behavior: Behavior::Free, job: None },
            ]
        });
        device.phases = reclaimed.filter(|phase| phase.time.length() > 0).collect();
    }
    assert_predicted(Lever::Idle, held_cost(&BEFORE.0) - held_cost(&fleet));
}

#[test]
fn sharing_saves_what_was_predicted() {
    let mut before = BEFORE.0.clone();
    before.devices.retain(|device| device.node == "embed-01");
    let inputs = Inputs { streams: vec![demo::table("fleet", before.clone().into())], ..Inputs::default() };
    let plan = gputhrift_pipeline::plan::plan(&inputs, &request(""), &Default::default(), &Silent).unwrap();
    let plan: serde_json::Value = serde_json::from_str(&plan.render(gputhrift_report::Format::Json, 0)).unwrap();
    let mut after = before.clone();
    let seats = plan["layout"]
        .as_array()
        .unwrap()
        .iter()
        .enumerate()
        .flat_map(|(gpu, card)| card["workloads"].as_array().unwrap().iter().map(move |seat| (gpu, seat)));
    let mut moved = 0;
    for (device, (gpu, seat)) in after.devices.iter_mut().zip(seats) {
        let profile: &str = seat["profile"].as_str().unwrap().to_owned().leak();
        (device.gpu, device.mig, moved) = (gpu, Some((seat["start"].as_u64().unwrap() as u32, profile)), moved + 1);
    }
    let [before, after] = [&before, &after].map(|fleet| by_tenant(&audit(fleet, false)).fleet.totals.cost.unwrap());
    assert_eq!(moved, 8);
    assert_predicted(Lever::Sharing, before - after);
}

/// A plain second-by-second service, apart from the lever's. Returns its mean replicas, and the part of requests that
/// waited over 2 s.
fn run_under(policy: &ScalePolicy, requests: &[(i64, i64)]) -> (f64, f64) {
    let (mut ready_at, mut running, mut queue) = (vec![0; policy.most as usize], Vec::new(), VecDeque::new());
    let (mut next, mut loads, mut wishes, mut paid, mut late) = (0, VecDeque::new(), VecDeque::new(), 0, 0);
    for now in 0..DAYS * 86_400 {
        while let Some(&(_, length)) = requests.get(next).filter(|(at, _)| (at - START) / SECOND <= now) {
            queue.push_back((now, length / SECOND));
            next += 1;
        }
        running.retain(|&end| end > now);
        let slots = 3 * ready_at.iter().filter(|&&at| at <= now).count();
        while let Some((came, length)) = queue.pop_front_if(|_| running.len() < slots) {
            running.push(now + length);
            late += i32::from(now - came > 2);
        }
        paid += ready_at.len();
        if now % 15 == 0 {
            loads.push_front(running.len() + queue.len());
            loads.truncate(4);
            let (wanted, current) = (loads.iter().sum::<usize>() as f64 / 4.0 / policy.target, ready_at.len());
            let peak = policy
                .peak
                .filter(|&(from, to, _)| (from..to).contains(&((now / 3_600 % 24) as u8)))
                .map_or(0, |peak| peak.2);
            wishes.push_front(
                (if (wanted / current as f64 - 1.0).abs() <= 0.1 { current } else { wanted.ceil() as usize })
                    .max(peak as usize),
            );
            wishes.truncate(policy.down_window_seconds as usize / 15 + 1);
            let wanted = if wishes[0] > current { wishes[0] } else { current.min(*wishes.iter().max().unwrap()) };
            ready_at.resize(wanted.clamp(policy.least as usize, policy.most as usize), now + 120);
        }
    }
    (paid as f64 / (DAYS * 86_400) as f64, f64::from(late) / requests.len() as f64)
}

#[test]
fn autoscaling_saves_what_was_predicted_on_other_requests() {
    let finding = only(&BEFORE.2, Lever::Autoscaling);
    let Remedy::Autoscaling(remedy) = &finding.remedy else { panic!("{finding:?}") };
    let (replicas, late) = run_under(&remedy.policy, &site::requests(2, spec().times, 0.05, 60.0));
    assert!(late < 0.06, "{late}");
    assert_predicted(Lever::Autoscaling, finding.observed_cost.unwrap() * (1.0 - replicas / 8.0));
}

#[test]
fn a_filter_chooses_among_the_fleets_findings_and_changes_none() {
    let (_, audit, whole) = &*BEFORE;
    let findings = |filter: Filter| audit.report_of(&audit.view_through(&filter), &[]).findings;
    for tenant in whole.tenants.iter().map(|tenant| &tenant.name) {
        let own: Vec<_> = whole.findings.iter().filter(|finding| finding.tenant == *tenant).cloned().collect();
        let filter = Filter { tenants: vec![tenant.clone()], ..Filter::default() };
        assert_eq!(findings(filter), own, "{tenant}");
        let signed_in = Filter::default().confined(AccessScope { tenants: vec![tenant.clone()], user: None });
        assert_eq!(findings(signed_in), own, "{tenant}");
    }
    let mut wider = 0;
    for node in audit.ledger.cards.iter().map(|record| &record.card.node).collect::<BTreeSet<_>>() {
        for shown in findings(Filter { nodes: vec![node.clone()], ..Filter::default() }) {
            let original = whole.findings.iter().find(|finding| finding.key == shown.key).unwrap();
            assert_eq!(
                [shown.monthly_cash, shown.monthly_capacity],
                [original.monthly_cash, original.monthly_capacity]
            );
            wider += usize::from(shown.beyond_filter);
        }
    }
    assert!(wider > 0);
}
