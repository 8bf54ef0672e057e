//! What must hold for any input, tried on seeded, unruly telemetry.

use fastrand::Rng;
use gputhrift_billing::Tally;
use gputhrift_ledger::{Dimension, State};
use gputhrift_levers::Lever;
use gputhrift_model::finding::Estimate;
use gputhrift_model::time::Millis;
use gputhrift_model::units::{GpuTime, Share};
use gputhrift_pipeline::period::Period;
use gputhrift_pipeline::{Audit, AuditOptions, Request};
use gputhrift_scenario::unruly::{self, PRICES, TABLE_HEADER};
use gputhrift_scenario::*;
use gputhrift_sources::{ReadOptions, Silent};
use gputhrift_testbed::properties::check;
use gputhrift_testbed::samples;
use proptest::prelude::*;
use proptest::sample::Index;

const CASES: u32 = 40;

fn audit(files: &[String], request: Request, tune: impl Fn(&mut ReadOptions)) -> Audit {
    let files: Vec<(&str, &[u8])> = files.iter().map(|text| ("input", text.as_bytes())).collect();
    let mut options = request.read_options();
    tune(&mut options);
    Audit::run(&inputs(&files), request, AuditOptions::new(&Silent).with_read_options(options)).unwrap()
}

fn sum<'a>(tallies: impl IntoIterator<Item = &'a Tally>) -> Tally {
    let mut total = Tally::default();
    for tally in tallies {
        total.merge(tally);
    }
    total
}

#[test]
fn hours_and_money_add_up() {
    let mut seen = Tally::default();
    check(CASES, unruly::telemetry(), |series| {
        let [metrics, _] = unruly::lines(&series);
        let audit = audit(&[metrics.concat()], request(PRICES), |_| ());
        let (view, report) = (audit.view(), by_tenant(&audit));
        let total = view.total();
        for by in Dimension::ALL.iter().map(std::slice::from_ref).chain([&Dimension::ALL[..]]) {
            assert_eq!(sum(view.tallies(by).values()), total, "by {by:?}");
        }
        let hours = || audit.ledger.cards.iter().flat_map(|card| &card.hours);
        assert_eq!(total.capacity().time, hours().map(|hour| Share::WHOLE.over(hour.present.into())).sum());
        assert!(hours().all(|hour| hour.unallocated >= GpuTime::ZERO && hour.metered <= hour.present));
        assert!(total.useful_hours().unwrap() <= total.state(State::Working).hours() + total.idle().hours() + 1e-9);
        for (_, holding) in view.holdings() {
            let spanned: Millis = holding.spans.states().map(|span| span.interval.length()).sum();
            assert_eq!(spanned, holding.hours.iter().flat_map(|row| row.states).map(Millis::from).sum::<Millis>());
        }
        let claimed = gputhrift_scenario::site::found(&report, Lever::Idle)
            .iter()
            .map(|finding| finding.monthly_gpu_hours.map(|hours| unscaled(&report, finding, hours)))
            .fold(Estimate::default(), Estimate::plus);
        let wasted = total.state(State::Dormant).hours() + total.state(State::Stuck).hours();
        assert!(
            claimed.low <= claimed.expected && claimed.expected <= claimed.high && claimed.high <= Some(wasted + 1e-9)
        );
        let (cash, capacity) = (report.savings.cash, report.savings.capacity);
        for saving in [cash.high, capacity.high, cash.plus(capacity).expected] {
            assert!(saving <= report.savings.bill.map(|bill| bill + 1e-4).or(Some(0.0)));
        }
        seen.merge(&total);
    });
    assert!(
        State::ALL.iter().all(|&state| seen.state(state).hours() > 1.0) && seen.unallocated.hours() > 1.0,
        "{seen:?}"
    );
}

#[test]
fn order_duplicates_and_splitting_change_nothing() {
    // The buffers are small enough that blocks are cut everywhere, threads interleave and buffers spill.
    check(
        CASES,
        (unruly::telemetry(), 50..5_000_usize, 500..20_000_usize, any::<u64>()),
        |(series, block_bytes, buffer_bytes, order)| {
            let mut dice = Rng::with_seed(order);
            for (mut lines, header) in unruly::lines(&series).into_iter().zip(["", TABLE_HEADER]) {
                let file = |lines: &[String]| header.to_owned() + &lines.concat();
                let wanted = audit(&[file(&lines)], request(PRICES), |_| ()).ledger;

                let again: Vec<String> = lines
                    .iter()
                    .filter(|_| dice.bool())
                    .map(|line| line.replace("{gpu", "{prometheus_replica=\"1\",gpu"))
                    .collect();
                lines.extend(again);
                dice.shuffle(&mut lines);
                let files: Vec<String> = lines.chunks(dice.usize(lines.len() / 4..lines.len())).map(file).collect();
                let got = audit(&files, request(PRICES), |options| {
                    (options.block_bytes, options.buffer_bytes) = (block_bytes, buffer_bytes)
                });
                assert!(got.ledger == wanted);
            }
        },
    );
}

#[test]
fn two_windows_add_up_to_the_whole() {
    check(CASES, (unruly::telemetry(), any::<Index>()), |(series, cut)| {
        let files = [unruly::lines(&series)[0].concat()];
        let within =
            |from, to| audit(&files, Request { period: Period::Between { from, to }, ..flat_price("") }, |_| ());
        let whole = within(None, None);
        let window = whole.ledger.window.unwrap();
        let cut = Some(window.start + 1 + cut.index(window.length() as usize - 1) as Millis);
        assert_eq!(sum(&[within(None, cut).view().total(), within(cut, None).view().total()]), whole.view().total());
    });
}

#[test]
fn every_job_is_billed_exactly_and_no_gpu_is_held_twice() {
    check(CASES, (unruly::cluster(), any::<bool>(), any::<u64>()), |(cluster, lists_nodes, order)| {
        let mut jobs = cluster.jobs();
        let telemetry = cluster.telemetry();
        let nodes = if lists_nodes { samples::node("n1", "gpu:4") } else { String::new() };
        let ledger = |jobs: &[String]| {
            let sacct = unruly::sacct(jobs);
            telemetry.beside(&[&sacct, &nodes], flat_price("slurm.shards_per_gpu = 4")).ledger
        };
        let wanted = ledger(&jobs);
        let scheduled = wanted.cards.iter().flat_map(|card| &card.holdings).filter(|holding| holding.run.is_some());
        assert_near(
            scheduled.flat_map(|holding| &holding.hours).map(|row| row.held().hours() * 60.0).sum::<f64>(),
            cluster.gpu_minutes(),
        );
        for card in &wanted.cards {
            let shares: Vec<_> = card.holdings.iter().flat_map(|holding| &holding.shares).collect();
            let load =
                |at: Millis| shares.iter().filter(|(time, _)| time.contains(at)).map(|(_, share)| share.0).sum::<u32>();
            assert!(shares.iter().all(|(time, _)| load(time.start) <= Share::WHOLE.0));
        }
        jobs.extend_from_within(..2);
        Rng::with_seed(order).shuffle(&mut jobs);
        assert!(ledger(&jobs) == wanted);
    });
}
