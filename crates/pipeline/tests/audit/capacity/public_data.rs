//! On the job logs of Theta and ThetaGPU, at the Argonne Leadership Computing Facility.

use std::collections::BTreeMap;

use gputhrift_capacity::document::Fit;
use gputhrift_pipeline::period::Period;
use gputhrift_pipeline::{AuditOptions, Inputs, Request};
use gputhrift_sources::{Silent, read_text};
use jiff::civil::{DateTime, date};
use jiff::tz::TimeZone;

use super::*;
use crate::public_data::data;

fn inputs(log: &str) -> Inputs {
    Inputs::files(["jobs.txt.gz", "nodes.txt"].map(|file| data(&format!("queues/{log}/{file}"))).into())
}

/// The account, submission, start, end and nodes of each job, read without the product. Times are in seconds.
fn rows(log: &str) -> Vec<(String, [f64; 3], f64)> {
    let text = read_text(&data(&format!("queues/{log}/jobs.txt.gz"))).unwrap();
    let mut reader = csv::ReaderBuilder::new().delimiter(b'|').from_reader(text.as_bytes());
    let row = |row: BTreeMap<String, String>| {
        let times = ["Submit", "Start", "End"].map(|column| second(row[column].parse().unwrap()));
        (row["Account"].clone(), times, row["NNodes"].parse().unwrap())
    };
    reader.deserialize().map(Result::unwrap).map(row).collect()
}

fn second(time: DateTime) -> f64 {
    time.duration_since(date(1970, 1, 1).into()).as_secs_f64()
}

fn replayed(log: &str) -> (Study, Fit) {
    let study = study(&Audit::run(&inputs(log), flat_price(""), &Silent).unwrap(), adding("8"));
    let rows = rows(log);
    let waited: f64 = rows.iter().map(|(_, [submitted, start, _], _)| start - submitted).sum();
    assert_near(study.recorded.mean_wait_seconds, waited / rows.len() as f64);
    let fit = study.fit.clone().unwrap();
    println!("{log}: {:?}\n{fit:#?}", study.recorded);
    assert!((fit.gpu_hours_ratio - 1.0).abs() < 0.01);
    (study, fit)
}

#[test]
#[ignore = "needs GPUTHRIFT_DATA"]
fn thetagpus_jobs_mostly_waited_beside_free_nodes() {
    let (study, fit) = replayed("alcf-thetagpu");
    assert!(study.recorded.wait_beside_free_share > Some(0.8) && fit.weekly_occupancy_error_points < 2.0);
    println!("{:?}", study.reasons);
    assert!(study.reasons[0].share > 0.5 && !study.reasons[0].reason.is_crowding());
    assert_eq!((fit.verdict, study.gpus), (Verdict::Poor, 192.0));
}

#[test]
#[ignore = "needs GPUTHRIFT_DATA"]
fn thetas_waits_are_replayed() {
    let (study, fit) = replayed("alcf-theta");
    assert!(study.recorded.wait_beside_free_share < Some(0.3) && fit.weekly_occupancy_error_points < 5.0);
    assert!((fit.replayed_mean_wait_seconds / fit.recorded_mean_wait_seconds - 1.0).abs() < 0.3);
    assert!((fit.replayed_p95_wait_seconds / fit.recorded_p95_wait_seconds - 1.0).abs() < 0.3);
}

#[test]
#[ignore = "needs GPUTHRIFT_DATA"]
fn forecasts_on_the_tenth_are_scored_against_the_months_end() {
    let rows = rows("alcf-thetagpu");
    let mut accounts: Vec<&String> = rows.iter().map(|(account, ..)| account).collect();
    accounts.sort();
    accounts.dedup();
    let budget = |payer: String| format!("[[budget]]\n{payer}\nmonthly = 1\nunit = 'gpu-hours'\n");
    let payers = accounts.iter().map(|name| format!("tenant = '{name}'")).chain(["cost_center = 'all'".to_owned()]);
    let settings = "tenant = [{ cost_center = 'all' }]\n".to_owned() + &payers.map(budget).collect::<String>();
    let mut scores: BTreeMap<bool, Vec<(f64, bool)>> = BTreeMap::new();
    // The log ends in July.
    for month in 1..=6 {
        let [from, to] = [1, 11].map(|day| date(2023, month, day).to_string());
        let period = Period::between(Some(&from), Some(&to), &TimeZone::UTC).unwrap();
        let options = AuditOptions::new(&Silent).with_history();
        let audit = Audit::run(&inputs("alcf-thetagpu"), Request { period, ..flat_price(&settings) }, options).unwrap();
        let [first, last] = [month, month + 1].map(|month| second(date(2023, month, 1).into()));
        for budget in by_tenant(&audit).budgets.iter().filter(|budget| budget.spent > Some(0.0)) {
            let own = rows.iter().filter(|(account, ..)| budget.tenant.iter().all(|tenant| tenant == account));
            let held = own.map(|(_, [_, start, end], nodes)| 8.0 * nodes * (end.min(last) - start.max(first)).max(0.0));
            let truth = held.sum::<f64>() / 3_600.0;
            let held = budget.forecast_low <= Some(truth + 1e-6) && budget.forecast_high >= Some(truth);
            scores
                .entry(budget.tenant.is_some())
                .or_default()
                .push(((budget.forecast.unwrap() / truth - 1.0).abs(), held));
        }
    }
    for (is_one_project, mut scores) in scores {
        scores.sort_by(|a, b| a.0.total_cmp(&b.0));
        let last = scores.len() - 1;
        let (median, worst) = (scores[last / 2].0.midpoint(scores[last.div_ceil(2)].0), scores[last].0);
        let held = scores.iter().filter(|&&(_, held)| held).count();
        let whose = if is_one_project { "projects" } else { "fleet" };
        println!(
            "{whose}: median error {median:.2}, worst {worst:.2}; the range held {held} of {} times",
            scores.len()
        );
        assert!(median < if is_one_project { 0.9 } else { 0.25 } && 10 * held >= 7 * scores.len());
    }
}
