//! What must hold for any input, tried on seeded, unruly telemetry.

use fastrand::Rng;
use gputhrift_ledger::{Dimension, State, Tally};
use gputhrift_model::finding::{Estimate, Lever};
use gputhrift_model::time::{HOUR, Millis, SECOND};
use gputhrift_model::units::{GpuTime, Share};
use gputhrift_pipeline::period::Period;
use gputhrift_pipeline::{Audit, Request};
use gputhrift_sources::{ReadOptions, Silent};

use crate::scenario::*;

const SEEDS: std::ops::Range<u64> = 0..40;
pub const PRICES: &str = "timezone = 'Asia/Kathmandu'
price = [
    { model = 'H100', rate = 3.17 },
    { model = 'H100', rate = 2.03, from = 2026-04-02, committed = true },
    { model = 'A30', owned = { purchase_price = 9000, lifetime_years = 3, pue = 1.3, tariff_per_kwh = 0.21 } },
]";
const TABLE_HEADER: &str =
    "timestamp,node,gpu,model,mig_profile,mig_instance,tenant,workload,gpu_util,dram_active,power_w\n";

/// Series that overlap, share cards, change MIG layout, skip beats and carry sentinels, around a local midnight.
/// Returns the lines of OpenMetrics, and those of a table.
pub fn unruly(dice: &mut Rng) -> [Vec<String>; 2] {
    let (mut metrics, mut table) = (Vec::new(), Vec::new());
    for _ in 0..dice.usize(4..14) {
        let gpu = dice.usize(..3);
        let model = ["NVIDIA H100 PCIe", "NVIDIA A30", "Z9"][gpu];
        let (instance, profile) = *dice
            .choice(&[("", ""), ("", ""), ("", ""), ("1", "2g.20gb"), ("2", "3g.40gb"), ("3", "4g.40gb")])
            .unwrap();
        let (tenant, pod) = *dice.choice(&[("", ""), ("a", "p"), ("a", "q"), ("b", "p"), ("", "r")]).unwrap();
        let labels = format!(
            r#"gpu="{gpu}",Hostname="n",modelName="{model}",GPU_I_ID="{instance}",GPU_I_PROFILE="{profile}",namespace="{tenant}",pod="{pod}""#
        );
        let step = *dice.choice(&[30, 57, 60, 420]).unwrap() * SECOND;
        let mut at = START + 16 * HOUR + dice.i64(0..4 * HOUR);
        for _ in 0..dice.usize(1..5) {
            let (level, dram) =
                *dice.choice(&[(0, 0.0), (0, 0.0), (10, 0.1), (60, 0.3), (100, 0.0)]).unwrap();
            for _ in 0..dice.usize(1..70) {
                let util =
                    if dice.u8(..60) == 0 { *dice.choice(&[35, 2_147_483_632]).unwrap() } else { level };
                let power = dice.u32(20..44);
                metrics.push(format!("DCGM_FI_{ENGINE}{{{labels}}} {} {at}\n", f64::from(util) / 100.0));
                for (name, value) in
                    [(DRAM, dram), (POWER, power.into())].into_iter().filter(|_| dice.u8(..20) > 0)
                {
                    metrics.push(format!("DCGM_FI_{name}{{{labels}}} {value} {at}\n"));
                }
                table.push(format!(
                    "{at},n,{gpu},{model},{profile},{instance},{tenant},{pod},{util}%,{dram},{power}\n"
                ));
                at += step;
            }
            at += if dice.bool() { 0 } else { dice.i64(0..HOUR) };
        }
    }
    [metrics, table]
}

fn audit(files: &[String], request: Request, tune: impl Fn(&mut ReadOptions)) -> Audit {
    let files: Vec<(&str, &[u8])> = files.iter().map(|text| ("input", text.as_bytes())).collect();
    let mut options = request.read_options();
    tune(&mut options);
    Audit::run_with(&inputs(&files), options, request, &Silent).unwrap()
}

fn sum<'a>(tallies: impl IntoIterator<Item = &'a Tally>) -> Tally {
    let mut total = Tally::default();
    tallies.into_iter().for_each(|tally| total.merge(tally));
    total
}

#[test]
fn hours_and_money_add_up() {
    let mut seen = Tally::default();
    for seed in SEEDS {
        let [metrics, _] = unruly(&mut Rng::with_seed(seed));
        let audit = audit(&[metrics.concat()], request(PRICES), |_| ());
        let (view, report) = (audit.view(), by_tenant(&audit));
        let total = view.total();
        for by in Dimension::ALL.iter().map(std::slice::from_ref).chain([&Dimension::ALL[..]]) {
            assert_eq!(sum(view.tallies(by).values()), total, "seed {seed}, by {by:?}");
        }
        let hours = || audit.ledger.cards.iter().flat_map(|card| &card.hours);
        assert_eq!(
            total.capacity().time,
            hours().map(|hour| Share::WHOLE.over(hour.present.into())).sum(),
            "seed {seed}"
        );
        assert!(
            hours().all(|hour| hour.unallocated >= GpuTime::ZERO && hour.metered <= hour.present),
            "seed {seed}"
        );
        assert!(
            total.useful_hours().unwrap()
                <= total.state(State::Working).hours() + total.idle().hours() + 1e-9,
            "seed {seed}"
        );
        for (_, holding) in view.holdings() {
            let spanned: Millis = holding.spans.iter().map(|span| span.interval.length()).sum();
            assert_eq!(
                spanned,
                holding.hours.iter().flat_map(|row| row.states).map(Millis::from).sum::<Millis>(),
                "seed {seed}"
            );
        }
        let claimed = crate::levers::found(&report, Lever::Idle)
            .iter()
            .map(|finding| finding.monthly_gpu_hours)
            .fold(Estimate::default(), Estimate::plus)
            .map(|monthly| monthly / 730.0 * report.window.as_ref().unwrap().measured_hours);
        let wasted = total.state(State::Dormant).hours() + total.state(State::Stuck).hours();
        assert!(
            claimed.low <= claimed.expected
                && claimed.expected <= claimed.high
                && claimed.high <= Some(wasted + 1e-9),
            "seed {seed}"
        );
        assert!(
            report.savings.cash.plus(report.savings.capacity).high
                <= report.savings.bill.map(|bill| bill + 1e-6).or(Some(0.0)),
            "seed {seed}"
        );
        seen.merge(&total);
    }
    assert!(
        State::ALL.iter().all(|&state| seen.state(state).hours() > 1.0) && seen.unallocated.hours() > 1.0,
        "{seen:?}"
    );
}

#[test]
fn order_duplicates_and_splitting_change_nothing() {
    for seed in SEEDS {
        let mut dice = Rng::with_seed(seed);
        for (mut lines, header) in unruly(&mut dice).into_iter().zip(["", TABLE_HEADER]) {
            let file = |lines: &[String]| header.to_owned() + &lines.concat();
            let wanted = audit(&[file(&lines)], request(PRICES), |_| ()).ledger;

            let again: Vec<String> = lines
                .iter()
                .filter(|_| dice.bool())
                .map(|line| line.replace("{gpu", "{prometheus_replica=\"1\",gpu"))
                .collect();
            lines.extend(again);
            dice.shuffle(&mut lines);
            let files: Vec<String> =
                lines.chunks(dice.usize(lines.len() / 4..lines.len())).map(file).collect();
            // Small enough that blocks are cut everywhere, threads interleave and buffers spill.
            let (block_bytes, buffer_bytes) = (dice.usize(50..5_000), dice.usize(500..20_000));
            let got = audit(&files, request(PRICES), |options| {
                (options.block_bytes, options.buffer_bytes) = (block_bytes, buffer_bytes)
            });
            assert!(got.ledger == wanted, "seed {seed}");
        }
    }
}

#[test]
fn two_windows_add_up_to_the_whole() {
    for seed in SEEDS {
        let mut dice = Rng::with_seed(seed);
        let files = [unruly(&mut dice)[0].concat()];
        let within = |from, to| {
            audit(&files, Request { period: Period::Between { from, to }, ..flat_price("") }, |_| ())
        };
        let whole = within(None, None);
        let window = whole.ledger.window.unwrap();
        let cut = Some(dice.i64(window.start + 1..window.end));
        assert_eq!(
            sum(&[within(None, cut).view().total(), within(cut, None).view().total()]),
            whole.view().total(),
            "seed {seed}"
        );
    }
}

/// Jobs that overlap, overfill their nodes, and carry labels that may be stale or on the wrong card.
pub fn unruly_cluster(dice: &mut Rng) -> (Vec<String>, Scenario, f64) {
    let (mut jobs, mut telemetry, mut gpu_minutes) = (Vec::new(), Scenario::default(), 0.0);
    for gpu in 0..3 {
        telemetry = telemetry.gpu(
            gpu,
            "",
            &[(UTIL, &format!("-*{} 0*{} 70*{}", dice.u8(..), dice.u8(2..), dice.u8(2..)))],
        );
    }
    for id in 0..dice.usize(2..12) {
        let (start, length, count) = (dice.usize(..400), dice.usize(1..200), dice.u32(1..4));
        let (tres, each) =
            *dice.choice(&[("gpu", 1.0), ("gpu", 1.0), ("shard", 0.25), ("gpu:2g.20gb", 2.0 / 7.0)]).unwrap();
        let nodes = if count > 1 && tres == "gpu" && dice.bool() { "n[1-2]" } else { "n1" };
        jobs.push(format!("{id} t{} {start} {} {nodes} gres/{tres}={count}", id % 3, start + length));
        gpu_minutes += f64::from(count) * each * length as f64;
        for _ in 0..dice.u8(..3) {
            telemetry = telemetry.gpu(
                dice.u32(..3),
                &format!("hpc_job={}", id + dice.usize(..2) * 100),
                &[(UTIL, &format!("-*{start} 40*{}", length + dice.usize(..30)))],
            );
        }
    }
    (jobs, telemetry, gpu_minutes)
}

#[test]
fn every_job_is_billed_exactly_and_no_card_is_held_twice() {
    for seed in SEEDS {
        let mut dice = Rng::with_seed(seed);
        let (mut jobs, telemetry, gpu_minutes) = unruly_cluster(&mut dice);
        let nodes = if dice.bool() { crate::slurm::node("n1", "gpu:4") } else { String::new() };
        let ledger = |jobs: &[String]| {
            let sacct = crate::slurm::sacct(&jobs.iter().map(String::as_str).collect::<Vec<_>>());
            telemetry.beside(&[&sacct, &nodes], flat_price("slurm.shards_per_gpu = 4")).ledger
        };
        let wanted = ledger(&jobs);
        let scheduled =
            wanted.cards.iter().flat_map(|card| &card.holdings).filter(|holding| holding.run.is_some());
        assert_near(
            scheduled.flat_map(|holding| &holding.hours).map(|row| row.held().hours() * 60.0).sum::<f64>(),
            gpu_minutes,
        );
        for card in &wanted.cards {
            let shares: Vec<_> = card.holdings.iter().flat_map(|holding| &holding.shares).collect();
            let load = |at: Millis| {
                shares.iter().filter(|(time, _)| time.contains(at)).map(|(_, share)| share.0).sum::<u32>()
            };
            assert!(shares.iter().all(|(time, _)| load(time.start) <= Share::WHOLE.0), "seed {seed}");
        }
        jobs.extend_from_within(..2);
        dice.shuffle(&mut jobs);
        assert!(ledger(&jobs) == wanted, "seed {seed}");
    }
}
