//! Rates that change on a date.

use gputhrift_model::time::DAY;
use gputhrift_model::warning::Code;
use gputhrift_pipeline::Settings;
use gputhrift_report::Report;
use gputhrift_scenario::*;
use gputhrift_testbed::samples;

use crate::cloud::{cluster, messages};

/// Two GPUs at a cost of 1, from 2026-04-01 00:00 UTC.
fn held_for(days: i64, settings: &str) -> Report {
    let request = during(START, START + days * DAY, &format!("price = [{{ rate = 1 }}]\n{settings}"));
    by_tenant(&Scenario::default().beside(&[&cluster(&["n1 2 tenant=a"])], request))
}

fn lines(report: &Report) -> Vec<(&str, &str, f64, f64)> {
    let lines = report.chargeback.lines.iter();
    lines.map(|line| (&line.from[5..16], &line.to[5..16], line.quantity, line.charge.unwrap())).collect()
}

#[test]
fn a_change_in_the_middle_of_a_month_gives_two_lines() {
    let wanted = [("04-01T00:00", "04-16T00:00", 720.0, 2_160.0), ("04-16T00:00", "05-01T00:00", 720.0, 720.0 * 4.5)];
    for old in ["{ rate = 3 }", "{ rate = 3, to = 2026-04-16 }", "{ rate = 3, from = 2025-01-01 }"] {
        let report = held_for(30, &format!("charge = [{old}, {{ rate = 4.5, from = 2026-04-16 }}]"));
        assert_eq!(lines(&report), wanted, "{old}");
    }
}

#[test]
fn a_rate_changes_at_local_midnight() {
    // The hours from the start to midnight of April 3 in each zone.
    for (zone, before) in [("UTC", 48.0), ("Asia/Tokyo", 39.0), ("Asia/Kolkata", 42.5), ("America/Los_Angeles", 55.0)] {
        let report =
            held_for(4, &format!("timezone = '{zone}'\ncharge = [{{ rate = 3 }}, {{ rate = 5, from = 2026-04-03 }}]"));
        assert_near(report.chargeback.revenue, 2.0 * (before * 3.0 + (96.0 - before) * 5.0));
    }
    // Sydney's April 5 has 25 hours.
    let report = held_for(
        7,
        "timezone = 'Australia/Sydney'\ncharge = [{ rate = 0 }, { rate = 1, from = 2026-04-05, to = 2026-04-06 }]",
    );
    assert_near(report.chargeback.revenue, 2.0 * 25.0);
}

#[test]
fn conditions_outrank_dates_and_days_without_a_rate_are_at_cost() {
    let charge = |rules: &str| held_for(4, &format!("charge = [{rules}]")).chargeback.revenue;
    assert_near(charge("{ model = 'H100', rate = 3 }, { rate = 5, from = 2026-04-03 }"), 192.0 * 3.0);
    assert_near(charge("{ rate = 3 }, { rate = 2, to = 2026-04-02 }"), 48.0 * 2.0 + 144.0 * 3.0);
    assert_near(charge("{ rate = 5, from = 2026-04-02, to = 2026-04-03 }"), 48.0 * 5.0 + 144.0);
}

#[test]
fn a_reservation_covers_hours_at_both_rates() {
    let rules = "charge = [{ rate = 3 }, { rate = 5, from = 2026-04-02 }]
        reservation = [{ tenant = 'a', gpus = 1, rate = 2 }]";
    assert_near(held_for(4, rules).chargeback.revenue, 96.0 * 2.0 + 24.0 * 3.0 + 72.0 * 5.0);
}

#[test]
fn tokens_are_charged_at_the_rate_of_the_day_on_which_they_were_served() {
    // Midnight comes after the first hour, which has 0.6 million tokens. The second has 3 million.
    let counts = (0..=120).map(|minute: i64| (minute * 10_000 + (minute - 60).max(0) * 40_000).to_string());
    let counts = counts.collect::<Vec<_>>().join(" ");
    let mut fleet = Scenario::default().held(0, "a", &[(UTIL, "60*120")]);
    fleet.0 += &samples::series("vllm:", "namespace=a pod=job model_name=m", &[("generation_tokens_total", &counts)]);
    let rules = "timezone = 'Atlantic/Cape_Verde'
        charge = [{ rate = 2, per = 'million-tokens' }, { rate = 7, per = 'million-tokens', from = 2026-04-01 }]";
    assert_near(by_tenant(&fleet.audit(first_hours(2, rules))).chargeback.revenue, 0.6 * 2.0 + 3.0 * 7.0);
}

#[test]
fn past_and_future_rates_are_no_mistake_but_backward_dates_are() {
    let rules = "charge = [{ rate = 2 }, { rate = 3, from = 2026-01-01 }, { rate = 4, from = 2027-01-01 }, \
        { rate = 5, qos = 'x', from = 2026-01-01 }]";
    assert_eq!(messages(&held_for(2, rules), Code::Unmatched), "[[charge]] number 4 applies to no GPU-hour.");
    let error = Settings::parse("charge = [{ rate = 1, from = 2026-05-01, to = 2026-05-01 }]").err().unwrap();
    assert_says(&error.to_string(), &["[[charge]] number 1 must be before its `to`"]);
}
