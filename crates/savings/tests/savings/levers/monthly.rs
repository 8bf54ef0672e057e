//! How a window is scaled to a month: the bill, waste that goes on, and waste that happened once.

use gputhrift_model::finding::{Estimate, SavingKind};
use gputhrift_model::time::{self, MINUTE};
use gputhrift_pipeline::period::Period;
use gputhrift_scenario::slurm::node;
use gputhrift_testbed::properties::check;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;

const MEMORY: &str = "DEV_FB_USED";

/// Utilization, DRAM activity, memory use and power.
type Behavior = [&'static str; 4];
const WORKING: Behavior = ["95", "0.5", "70000", "600"];
const DORMANT: Behavior = ["0", "0", "70000", "110"];
const HUNG: Behavior = ["100", "0", "70000", "150"];
const STARVED: Behavior = ["45", "0.2", "70000", "300"];
const SMALL: Behavior = ["22", "0.1", "4000", "200"];

/// A Slurm job on one GPU. Times are in minutes.
#[derive(Clone)]
struct Job {
    gpu: u32,
    user: String,
    name: String,
    start: i64,
    end: i64,
    is_running: bool,
    behavior: Behavior,
}

fn job(user: &str, name: &str, hours: std::ops::Range<i64>, behavior: Behavior) -> Job {
    Job {
        gpu: 0,
        user: user.to_owned(),
        name: name.to_owned(),
        start: hours.start * 60,
        end: hours.end * 60,
        is_running: false,
        behavior,
    }
}

/// The accounting, the node and the telemetry, which exists only in the `measured` minutes.
fn files(jobs: &[Job], gpus: u32, measured: std::ops::Range<i64>) -> Vec<String> {
    let at = |minute: i64| time::timestamp(START + minute * MINUTE).strftime("%Y-%m-%dT%H:%M:%S").to_string();
    let mut sacct = "JobID|User|Account|State|Start|End|NodeList|AllocTRES|JobName\n".to_owned();
    let mut telemetry = Scenario::default();
    for (id, job) in (1..).zip(jobs) {
        let state = if job.is_running { "RUNNING" } else { "COMPLETED" };
        let end = if job.is_running { "Unknown".to_owned() } else { at(job.end) };
        sacct += &format!("{id}|{}|t|{state}|{}|{end}|n1|gres/gpu=1|{}\n", job.user, at(job.start), job.name);
        let first = job.start.max(measured.start);
        let samples = job.end.min(measured.end) - first;
        if samples > 0 {
            let [util, dram, memory, power] = job.behavior.map(|value| format!("-*{first} {value}*{samples}"));
            let signals = [(UTIL, util.as_str()), (DRAM, &dram), (MEMORY, &memory), (POWER, &power)];
            telemetry = telemetry.gpu(job.gpu, &format!("hpc_job={id}"), &signals);
        }
    }
    let all = [sacct, node("n1", &format!("gpu:h100:{gpus}")), telemetry.0];
    all.into_iter().filter(|text| !text.is_empty()).collect()
}

fn audit(files: &[String], request: Request) -> Audit {
    with_site(&files.iter().map(String::as_str).collect::<Vec<_>>(), &[], request).unwrap()
}

/// One GPU for 20 hours, at 1 an hour.
fn twenty_hours(jobs: &[Job], settings: &str) -> Audit {
    let period = first_hours(20, "").period;
    audit(&files(jobs, 1, 0..1_200), Request { period, ..billed_singly(settings) })
}

const TO_A_MONTH: f64 = 730.0 / 20.0;

#[test]
fn the_bill_and_the_headline_do_not_depend_on_the_coverage() {
    let jobs =
        [job("u", "a", 0..10, ["100", "0.5", "70000", "600"]), job("u", "a", 10..20, ["100", "0.5", "70000", "600"])];
    for first_sample in [0, 600, 1_080] {
        let report = by_tenant(&audit(&files(&jobs, 2, first_sample..1_200), first_hours(20, "")));
        assert_near(report.savings.bill, 2.0 * 730.0);
        assert_near(report.fleet.totals.cost_per_useful_gpu_hour, 2.0);
        assert_near(gputhrift_report::history::useful_share(&report.fleet.totals), 0.5);
    }
}

#[test]
fn waste_is_scaled_only_if_it_goes_on_or_was_repeated() {
    let training = "workload = [{ class = 'training' }]";
    // With the most that five hours of it can save.
    for (lever, waste, once) in [(Lever::Idle, HUNG, 5.0), (Lever::Overhead, STARVED, 5.0 * (1.0 - 45.0 / 85.0))] {
        let first = job("ann", "x", 0..5, waste);
        let filler = job("cy", "z", 10..20, WORKING);
        let cases = [
            ("others waste too", job("bo", "y", 5..10, waste), 1.0),
            ("the same user and name, healthy", job("ann", "x", 5..10, WORKING), 1.0),
            ("the same user, another pattern", job("ann", "x", 5..10, DORMANT), 1.0),
            ("the same user", job("ann", "y", 5..10, waste), TO_A_MONTH),
            ("the same name", job("bo", "x", 5..10, waste), TO_A_MONTH),
        ];
        for (case, second, factor) in cases {
            let audit = twenty_hours(&[first.clone(), second, filler.clone()], training);
            // An explanation sees one job only, and must give the same figure.
            for findings in [by_tenant(&audit).findings, audit.explain("1").unwrap().findings] {
                let finding = findings.iter().find(|one| one.lever == lever && one.subject == "1").unwrap();
                assert_eq!(finding.one_off, factor == 1.0, "{lever:?}: {case}");
                assert_near(finding.monthly_saving.high, once * factor);
            }
        }
        for (is_running, factor) in [(true, TO_A_MONTH), (false, 1.0)] {
            let last = Job { is_running, ..job("ann", "x", 15..20, waste) };
            let report = by_tenant(&twenty_hours(&[job("cy", "z", 0..15, WORKING), last], training));
            assert_near(only(&report, lever).monthly_saving.high, once * factor);
        }
    }
}

#[test]
fn a_running_workload_that_paused_once_is_not_scaled() {
    let high = |script: &str| Scenario::default().held(0, "t", &[(UTIL, script)]).report().savings.gpu_hours.high;
    assert_near(high("90*120 0*120 90*360"), 2.0);
    assert_near(high("90*120 0*60 90*120 0*60 90*240"), 2.0 * 73.0);
}

#[test]
fn pods_that_waste_side_by_side_are_one_event() {
    let high = |second: &str| {
        let fleet = Scenario::default()
            .gpu(0, "namespace=t pod=rank-0", &[(UTIL, "0*120")])
            .gpu(1, "namespace=t pod=rank-1", &[(UTIL, second)])
            .held(2, "other", &[(UTIL, "90*600")]);
        let one_job = flat_price("workload = [{ name = 'rank-*', service = 'train' }]");
        report(&fleet, &[], one_job).savings.gpu_hours.high
    };
    assert_near(high("-*2 0*120"), 4.0);
    assert_near(high("-*200 0*120"), 4.0 * 73.0);
}

/// A job's wait before it starts, its length, its owner and its behavior.
type JobShape = (i64, i64, usize, Behavior);

/// The jobs of each of one to four GPUs.
fn job_shapes() -> impl Strategy<Value = Vec<Vec<JobShape>>> {
    let behavior = select(&[WORKING, DORMANT, DORMANT, HUNG, STARVED, SMALL, SMALL][..]);
    vec(vec((prop_oneof![Just(0), 0..120_i64], 40..600_i64, 0..3_usize, behavior), 6), 1..=4)
}

/// Unless `repeats`, each job has its own user and name, and has ended.
fn jobs_from(shapes: &[Vec<JobShape>], minutes: i64, repeats: bool) -> Vec<Job> {
    let mut jobs = Vec::new();
    for (gpu, shapes) in (0..).zip(shapes) {
        let mut end = 0;
        for &(wait, length, owner, behavior) in shapes {
            let start = end + wait;
            if start >= minutes {
                break;
            }
            end = minutes.min(start + length);
            let who = if repeats { owner } else { jobs.len() };
            let is_running = repeats && end == minutes;
            jobs.push(Job {
                gpu,
                user: format!("user{who}"),
                name: format!("name{who}"),
                start,
                end,
                is_running,
                behavior,
            });
        }
    }
    jobs
}

#[track_caller]
fn assert_at_most(saving: Estimate, most: f64) {
    let Estimate { low, expected, high } = saving.map(|money| money - 1e-6);
    assert!(low <= expected && expected <= high && high <= Some(most), "{saving:?} is over {most}");
}

#[test]
fn no_saving_exceeds_the_bill_and_the_bill_does_not_exceed_the_rent() {
    let mut levers = std::collections::BTreeSet::new();
    let mut largest_share: f64 = 0.0;
    let prices = (1..=40_u32, proptest::bool::weighted(0.25), any::<bool>());
    let measured = (prop_oneof![Just(0), 0..400_i64], prop_oneof![Just(1_000), 0..1_000_i64]);
    // Some windows are longer than a month.
    let window = (-200..200_i64, prop_oneof![9 => 300..1_300_i64, 1 => Just(60 * 24 * 45)]);
    let inputs = (job_shapes(), 400..1_000_i64, proptest::bool::weighted(0.66), prices, measured, window);
    check(60, inputs, |(shapes, minutes, repeats, price, (first_sample, sampled), (from, to))| {
        let (quarters, is_committed, is_billed_singly) = price;
        let gpus = shapes.len() as u32;
        let rate = f64::from(quarters) / 4.0;
        let jobs = jobs_from(&shapes, minutes, repeats);
        let last_sample = minutes.min(first_sample + sampled);
        let settings = format!(
            "price = [{{ rate = {rate}, committed = {is_committed}, billed_singly = {is_billed_singly} }}]
            spot = {{ discount = 0.7, preemptions_per_day = 0.2 }}
            checkpoint.node_mtbf_hours = 500
            workload = [{{ class = 'training', preemptible = true, checkpoint_minutes = 10, \
            checkpoint_write_minutes = 3 }}]"
        );
        let period = Period::Between { from: Some(START + from * MINUTE), to: Some(START + to * MINUTE) };
        let inputs = files(&jobs, gpus, first_sample..last_sample);
        let report = by_tenant(&audit(&inputs, Request { period, ..request(&settings) }));

        let rent = f64::from(gpus) * rate * 730.0;
        let savings = &report.savings;
        let bill = savings.bill.unwrap();
        assert!(bill <= rent + 1e-6, "the bill is {bill}, and the rent {rent}");
        let held: i64 = jobs.iter().map(|job| (job.end.min(to) - job.start.max(from)).max(0)).sum();
        assert_at_most(savings.cash, bill);
        assert_at_most(savings.capacity, bill);
        assert!(savings.cash.plus(savings.capacity).expected <= Some(bill + 1e-6), "{savings:?}");
        for finding in &report.findings {
            assert_at_most(finding.monthly_saving, bill);
            assert_at_most(finding.monthly_saving_alone, bill);
            levers.insert(finding.lever);
        }

        // Waste that is not repeated saves at most its own hours, and the other GPUs of its node during those.
        let most_hours = (bill / rate).min(if repeats { f64::MAX } else { held as f64 / 60.0 });
        let of_runs = |figure: fn(&Finding) -> Estimate| {
            let findings = report.findings.iter().filter(|finding| finding.lever >= Lever::Idle);
            findings.map(AsRef::as_ref).map(figure).fold(Estimate::default(), Estimate::plus)
        };
        assert_at_most(of_runs(|finding| finding.monthly_gpu_hours), most_hours);
        let billed_together = if is_billed_singly { 1.0 } else { f64::from(gpus) };
        assert_at_most(of_runs(|finding| finding.monthly_cash), most_hours * rate * billed_together);
        largest_share = largest_share.max(savings.cash_share_of_bill.high.unwrap_or(0.0));
    });
    // The bounds mean little unless several levers press against them.
    assert!(levers.len() >= 5 && largest_share > 0.7, "{levers:?} {largest_share}");
}

#[test]
fn energy_at_the_sites_tariff_saves_no_more_than_the_bill() {
    let free_node = Scenario::default().held(0, "t", &[(UTIL, "90*30"), (POWER, "90*30")]).gpu(
        0,
        "",
        &[(UTIL, "-*30 0*690"), (POWER, "-*30 90*690")],
    );
    let report = report(&free_node, &["month,pue,tariff_per_kwh\n2026-04,2,50\n"], request(OWNED));
    let finding = only(&report, Lever::Cooling);
    assert_eq!((finding.pattern, finding.kind), ("idle-power", SavingKind::Cash));
    assert_at_most(finding.monthly_saving, report.savings.bill.unwrap());
    assert_at_most(finding.monthly_saving_alone, report.savings.bill.unwrap());
}

#[test]
fn nights_without_gpus_count_towards_the_month_and_long_gaps_do_not() {
    let bill = |days: [usize; 3]| {
        let mut fleet = Scenario::default();
        for day in days {
            let node = format!("Hostname=n{day} UUID=GPU-{day} namespace=t pod=p{day}");
            fleet = fleet.gpu(0, &node, &[(UTIL, &format!("-*{} 90*480", day * 1_440))]);
        }
        by_tenant(&fleet.beside(&[], flat_price(""))).savings.bill
    };
    assert_near(bill([0, 1, 2]), 24.0 * 730.0 / 56.0);
    assert_near(bill([0, 1, 20]), 24.0 * 730.0 / 40.0);
}
