//! On other people's files, which are not in the repository. `GPUTHRIFT_DATA` names their folder.

use std::collections::BTreeSet;
use std::path::PathBuf;

use gputhrift_model::warning::Code;
use gputhrift_pipeline::{Audit, Error, Inputs};
use gputhrift_sources::Silent;

use crate::scenario::*;

pub fn data(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("GPUTHRIFT_DATA").expect("GPUTHRIFT_DATA names the data folder"))
        .join(path)
}

fn read(path: PathBuf) -> Result<Audit, Error> {
    Audit::run(&Inputs::files(vec![path]), flat_price(""), &Silent)
}

/// Alibaba's cluster-trace-v2026-GenAI.
#[test]
#[ignore = "needs GPUTHRIFT_DATA"]
fn a_real_serving_trace_is_mostly_idle_and_little_of_that_is_claimed() {
    let report = by_tenant(&read(data("traces/alibaba-genai/telemetry.csv.gz")).unwrap());
    let hours = &report.fleet.totals.gpu_hours;
    let percent = |part: f64| (part / hours.allocated * 100.0).round();
    assert_eq!([hours.idle, hours.dormant, hours.useful.unwrap()].map(percent), [97.0, 32.0, 7.0]);
    let claimed = report
        .savings
        .gpu_hours
        .map(|monthly| monthly / 730.0 * report.window.as_ref().unwrap().measured_hours);
    let [low, expected, high] = [claimed.low, claimed.expected, claimed.high].map(Option::unwrap);
    println!(
        "of {:.0} dormant GPU-hours: low {low:.0}, expected {expected:.0}, high {high:.0}",
        hours.dormant
    );
    assert!(0.0 < low && low < expected / 2.0 && expected < high * 0.6 && high <= hours.dormant);
}

#[test]
#[ignore = "needs GPUTHRIFT_DATA"]
fn every_real_scrape_gives_the_cards_that_it_names() {
    let folders = std::fs::read_dir(data("dcgm")).unwrap().map(|entry| entry.unwrap().path());
    let files =
        folders.flat_map(|folder| std::fs::read_dir(folder).unwrap()).map(|entry| entry.unwrap().path());
    let mut checked = 0;
    for file in files.filter(|file| !file.ends_with("LICENSE.upstream")) {
        let text = std::fs::read_to_string(&file).unwrap();
        let uuids: BTreeSet<&str> = text.split('"').filter(|word| word.starts_with("GPU-")).collect();
        if uuids.is_empty() {
            assert_says(&refusal(read(file)), &["DCGM_FI_"]);
            continue;
        }
        let audit = read(file.clone()).unwrap();
        let report = by_tenant(&audit);
        assert_eq!(
            (report.fleet.gpus, codes(&report)),
            (uuids.len(), vec![Code::TooShort]),
            "{}",
            file.display()
        );
        checked += 1;
    }
    assert!(checked >= 10);
}
