//! Each moment's state, useful hours and energy.

use gputhrift_model::time::{HOUR, MINUTE};
use gputhrift_model::warning::Code;
use gputhrift_pipeline::Request;
use gputhrift_pipeline::period::Period;
use gputhrift_scenario::*;

fn judged(metrics: &[(&str, &str)]) -> [i64; 5] {
    minutes(&Scenario::default().held(0, "t", metrics).report().fleet.totals)
}

#[test]
fn idleness_takes_a_quiet_half_hour() {
    let cases = [
        ("80*60 0*20 80*60", [140, 0, 0, 0, 0]),
        ("80*60 0*29 80*60", [120, 29, 0, 0, 0]),
        ("80*60 0*30 80*60", [120, 30, 30, 0, 0]),
        ("20*60", [60, 0, 0, 0, 0]),
        ("19*60", [0, 60, 0, 0, 0]),
        ("2*60", [0, 60, 0, 0, 0]),
        ("1*60", [0, 60, 60, 0, 0]),
        ("0*40 60 0*20", [0, 61, 40, 0, 0]),
        ("0*10", [0, 10, 0, 0, 0]),
    ];
    for (script, wanted) in cases {
        assert_eq!(judged(&[(UTIL, script)]), wanted, "{script}");
    }
}

#[test]
fn a_gap_is_unmeasured_and_breaks_a_run() {
    assert_eq!(judged(&[(UTIL, "0*20 -*4 0*20")]), [0, 44, 44, 0, 0]);
    assert_eq!(judged(&[(UTIL, "0*25 -*5 0*25")]), [0, 50, 0, 0, 5]);
    // No window here is four fifths measured.
    assert_eq!(judged(&[(UTIL, "0*12 -*30 0*12")]), [24, 0, 0, 0, 30]);
}

#[test]
fn other_signals_do_not_measure_activity() {
    let report = Scenario::default().held(0, "t", &[(POWER, "300*60"), ("DEV_ENC_UTIL", "50*60")]).report();
    assert_eq!(minutes(&report.fleet.totals), [0, 0, 0, 0, 60]);
    assert_eq!((report.fleet.totals.gpu_hours.useful, report.fleet.totals.cost_per_useful_gpu_hour), (None, None));
    assert_eq!(judged(&[(UTIL, "50*30"), (POWER, "300*60")]), [30, 0, 0, 0, 30]);
}

#[test]
fn any_sign_of_work_rules_out_a_hang() {
    let hang = [(UTIL, "100*45"), (DRAM, "0.01*45"), (POWER, "150*45")];
    assert_eq!(judged(&hang), [0, 0, 0, 45, 0]);
    for sign in [
        (TENSOR, "0.01*45"),
        (POWER, "280*45"),
        ("DEV_DEC_UTIL", "2*45"),
        (DRAM, "0.02*45"),
        (SM, "0.9*45"),
        ("PROF_PIPE_FP32_ACTIVE", "0.3*45"),
        ("PROF_PIPE_FP64_ACTIVE", "0.3*45"),
    ] {
        let others = hang.into_iter().filter(|&(metric, _)| metric != sign.0);
        assert_eq!(judged(&others.chain([sign]).collect::<Vec<_>>()), [45, 0, 0, 0, 0], "{sign:?}");
    }
    // Without power or SM activity, FP32 work looks the same.
    assert_eq!(judged(&hang[..2]), [45, 0, 0, 0, 0]);
    assert_eq!(judged(&[hang[0], hang[1], (SM, "0.05*45")]), [0, 0, 0, 45, 0]);
    assert_eq!(judged(&[(UTIL, "100*29"), ("DEV_MEM_COPY_UTIL", "0*29")]), [29, 0, 0, 0, 0]);
    assert_eq!(judged(&[(UTIL, "100*30"), ("DEV_MEM_COPY_UTIL", "0*30"), (POWER, "279*30")]), [0, 0, 0, 30, 0]);
    assert_eq!(judged(&[(UTIL, "100*45")]), [45, 0, 0, 0, 0]);
}

#[test]
fn working_power_follows_the_cards_rating_and_has_a_floor() {
    assert_eq!(judged(&[(UTIL, "0*60"), (POWER, "150*60")])[2], 60);
    // A cap does not turn a quiet GPU into a working one, and a GPU that reaches its cap works.
    let under_cap = |watts: &str| judged(&[(UTIL, "0*60"), (POWER, watts), ("DEV_POWER_MGMT_LIMIT", "250*60")])[2];
    assert_eq!([under_cap("150*60"), under_cap("245*60")], [60, 0]);
    let small_card = Scenario::default().gpu(0, "pod=p modelName=Tesla-T4", &[(UTIL, "0*60"), (POWER, "35*60")]);
    assert_eq!(minutes(&small_card.report().fleet.totals)[2], 60);
}

#[test]
fn signals_that_disagree_are_reported() {
    for other in [(POWER, "600*60"), (ENGINE, "0.8*60"), (TENSOR, "0.4*60")] {
        let report = Scenario::default().held(0, "t", &[(UTIL, "0*60"), other]).report();
        assert_eq!((codes(&report), minutes(&report.fleet.totals)[2]), (vec![Code::Contradiction], 0), "{other:?}");
    }
}

#[test]
fn useful_hours_weigh_the_highest_activity() {
    let report = Scenario::default()
        .held(0, "engine", &[(UTIL, "30*60"), (ENGINE, "0.6*60")])
        .held(1, "video", &[(UTIL, "3*60"), ("DEV_ENC_UTIL", "90*60")])
        .held(2, "hung", &[(UTIL, "100*60"), (DRAM, "0*60"), (POWER, "150*60")])
        .report();
    for (name, useful) in [("engine", 0.6), ("video", 0.9), ("hung", 0.0)] {
        assert_near(tenant(&report, name).gpu_hours.useful, useful);
    }
    assert_near(report.fleet.totals.cost_per_useful_gpu_hour, 2.0);
}

#[test]
fn bad_readings_are_dropped_and_counted() {
    let report = Scenario::default().held(0, "t", &[(UTIL, "0*20 NaN 2147483634 -3 101.5 0*36")]).report();
    assert_eq!(minutes(&report.fleet.totals), [0, 60, 60, 0, 0]);
    assert_says(&report.warnings[0].message, &["Dropped 4 readings", "NaN", "n1/gpu0"]);
}

#[test]
fn the_renamed_utilization_is_read_on_the_scale_its_values_show() {
    const RATIO: &str = "DEV_GPU_UTIL_RATIO";
    let report = Scenario::default()
        .held(0, "percent", &[(RATIO, "80*60")])
        .held(1, "fraction", &[(RATIO, "0.6/1*29 0.6 1.02")])
        .report();
    assert_near(tenant(&report, "percent").gpu_hours.useful, 0.8);
    assert_near(tenant(&report, "fraction").gpu_hours.useful, 0.8);
    let ones = Scenario::default().held(0, "t", &[(RATIO, "1*60")]);
    assert_eq!(codes(&ones.report()), [Code::Ambiguous]);
    assert_near(by_tenant(&ones.audit(flat_price("table.util_scale = 'fraction'"))).fleet.totals.gpu_hours.useful, 1.0);
}

#[test]
fn energy_comes_from_power_or_else_the_counter() {
    assert_near(
        Scenario::default().held(0, "t", &[(UTIL, "50*60"), (POWER, "200/400*30")]).report().fleet.energy_kwh,
        0.3,
    );
    // 3.6 MJ is 1 kWh; the fall is a reset.
    let counter = ("DEV_TOTAL_ENERGY_CONSUMPTION", "900000000 936000000 972000000 0 36000000");
    assert_near(Scenario::default().held(0, "t", &[(UTIL, "50*5"), counter]).report().fleet.energy_kwh, 0.03);
    assert_eq!(Scenario::default().held(0, "t", &[(UTIL, "50*60")]).report().fleet.energy_kwh, None);
}

#[test]
fn thresholds_are_settings() {
    let scenario = Scenario::default().held(0, "t", &[(UTIL, "90*30 25*60 0*15 90*30")]);
    let report = by_tenant(&scenario.audit(flat_price("thresholds = { idle_activity = 0.3, dormant_minutes = 10 }")));
    assert_eq!(minutes(&report.fleet.totals), [60, 75, 15, 0, 0]);
}

#[test]
fn the_window_cuts_hours_but_not_verdicts() {
    let scenario = Scenario::default().held(0, "t", &[(UTIL, "90*60 0*60")]);
    let within =
        |period, now| minutes(&by_tenant(&scenario.audit(Request { period, now, ..flat_price("") })).fleet.totals);
    let between = Period::Between { from: Some(START + 55 * MINUTE), to: Some(START + 70 * MINUTE) };
    assert_eq!(within(between, START + 9 * HOUR), [5, 10, 10, 0, 0]);
    assert_eq!(within(Period::Last(30 * MINUTE), START + 9 * HOUR), [0, 30, 30, 0, 0]);
    assert_eq!(within(Period::ALL, START + 45 * MINUTE), [45, 0, 0, 0, 0]);

    let later = Request { period: Period::Between { from: Some(START + 5 * HOUR), to: None }, ..request("") };
    assert_says(
        &refusal(run(&[("f", scenario.0.as_bytes())], later)),
        &["2026-04-01 02:00", "none lies in the window"],
    );
}

#[test]
fn hour_rows_keep_what_later_readers_need() {
    let metrics = [(UTIL, "100*5 0*10 40*45"), ("DEV_FB_USED", "100*6 900*54"), (POWER, "630*5 70*55")];
    let audit = Scenario::default().held(0, "t", &metrics).audit(request(""));
    let card = &audit.ledger.cards[0];
    let (holding, row) = (&card.holdings[0], &card.holdings[0].hours.to_vec()[0]);
    let in_minutes = |time: u32| i64::from(time) / MINUTE;
    assert_eq!(row.five_minutes.map(|five| five.sum / five.time / 100)[..4], [100, 0, 0, 40]);
    assert_eq!(row.activity_histogram.map(in_minutes), [10, 0, 0, 0, 45, 0, 0, 0, 0, 5]);
    assert_eq!(card.hours.to_vec()[0].power_histogram.map(in_minutes), [0, 55, 0, 0, 0, 0, 0, 0, 0, 5]);
    assert_eq!(row.signals[gputhrift_model::signal::Signal::MemoryUsed].max, 900);
    let stills = Vec::from_iter(holding.spans.stills());
    let [still] = &stills[..] else { panic!("one pause: {stills:?}") };
    assert_eq!(
        (still.interval.length(), still.means().power_w, still.memory_mib.map(|(first, last)| last - first)),
        (10 * MINUTE, Some(70.0), Some(800))
    );
}
