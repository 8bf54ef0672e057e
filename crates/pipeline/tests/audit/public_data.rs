//! On other people's files, which are not in the repository. `GPUTHRIFT_DATA` names their folder.

use std::collections::BTreeSet;
use std::path::PathBuf;

use gputhrift_ledger::Dimension;
use gputhrift_model::roster::Part;
use gputhrift_model::time::{DAY, HOUR};
use gputhrift_model::warning::Code;
use gputhrift_pipeline::period::Period;
use gputhrift_pipeline::plan::PlanRequest;
use gputhrift_pipeline::{Audit, Error, Inputs, Request};
use gputhrift_sources::{Collector, Silent, read_paths};

use crate::planning::{on, plan_for};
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

/// The files below a folder, each with its text.
fn files_in(folder: PathBuf) -> Vec<(PathBuf, String)> {
    let entries = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| !path.ends_with("LICENSE.upstream"));
    let read = |path: PathBuf| {
        vec![(path.clone(), String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned())]
    };
    entries.flat_map(|path| if path.is_dir() { files_in(path) } else { read(path) }).collect()
}

/// The numbers that follow each `marker`.
fn numbers_after(text: &str, marker: &str) -> Vec<usize> {
    let digits = |rest: &str| {
        rest.trim_start_matches([' ', '"'])
            .chars()
            .take_while(char::is_ascii_digit)
            .collect::<String>()
            .parse()
            .ok()
    };
    text.split(marker).skip(1).filter_map(digits).collect()
}

fn distinct_uuids(text: &str) -> usize {
    let words = text.split(|character: char| !character.is_ascii_alphanumeric() && character != '-');
    words.filter(|word| word.starts_with("GPU-")).collect::<BTreeSet<_>>().len()
}

#[test]
#[ignore = "needs GPUTHRIFT_DATA"]
fn every_real_scrape_and_log_gives_the_cards_that_it_names() {
    let files = [files_in(data("dcgm")), files_in(data("nvidia-smi"))].concat();
    assert!(files.len() > 30);
    for (file, text) in files {
        let cards = if text.starts_with("# gpu") { 1 } else { distinct_uuids(&text) };
        if cards == 0 {
            assert_says(&refusal(read(file)), &["DCGM_FI_"]);
            continue;
        }
        let report = by_tenant(&read(file.clone()).unwrap());
        assert_eq!((report.fleet.gpus, codes(&report)), (cards, vec![Code::TooShort]), "{}", file.display());
    }
}

#[test]
#[ignore = "needs GPUTHRIFT_DATA"]
fn every_real_kubernetes_listing_gives_its_cards() {
    let mut listings = 0;
    for (file, text) in files_in(data("kubernetes")) {
        let cards = match file.parent().and_then(|folder| folder.file_name()?.to_str()) {
            Some("aicr") => distinct_uuids(&text),
            Some("runai") => numbers_after(&text, "nvidia.com/gpu.count:").iter().sum(),
            // Four whole cards and seven instances of a fifth, or owners alone.
            Some("local") => 5 * usize::from(text.contains("\"Node\"")),
            _ => {
                refusal(read(file));
                continue;
            }
        };
        assert_eq!(by_tenant(&read(file.clone()).unwrap()).fleet.gpus, cards, "{}", file.display());
        listings += 1;
    }
    assert_eq!(listings, 8);
    let hour = Request {
        period: Period::Between { from: Some(START + 300 * DAY), to: Some(START + 300 * DAY + 7 * HOUR) },
        ..flat_price("")
    };
    let audit = Audit::run(&Inputs::files(vec![data("kubernetes/local")]), hour, &Silent).unwrap();
    let tallies = audit.view().tallies(&[Dimension::Owner]);
    let held: Vec<_> =
        tallies.iter().map(|(owner, tally)| (owner[0].as_str(), tally.capacity().hours())).collect();
    assert_eq!(
        held,
        [
            ("(unallocated)", 12.0),
            ("default/Deployment/infer", 2.0),
            ("default/Job/batch", 7.0),
            ("default/train", 14.0)
        ]
    );
}

/// The GPUs of all runs in a Slurm listing, counted apart from the reader: whole cards, and sevenths of one.
fn gpus_in(text: &str) -> (usize, usize) {
    let counted = |records: Vec<String>| {
        let sum = |marker: &str| {
            records.iter().filter_map(|record| numbers_after(record, marker).last().copied()).sum::<usize>()
        };
        (sum("gres/gpu=") - sum("gres/gpu:1g.10gb="), sum("gres/gpu:1g.10gb="))
    };
    if let Ok(json) = serde_json::from_str::<serde_json::Value>(text) {
        let jobs = json["jobs"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|job| !["", "None assigned"].contains(&job["nodes"].as_str().unwrap()));
        let tres = |job: &serde_json::Value| {
            let listed = job["tres"]["allocated"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|tres| format!("gres/{}={},", tres["name"].as_str().unwrap_or(""), tres["count"]));
            let detail = job["gres_detail"].to_string();
            let detailed: usize = detail
                .split("(IDX")
                .filter_map(|gres| gres.rsplit_once("gpu:")?.1.rsplit(':').next()?.parse::<usize>().ok())
                .sum();
            format!("gres/gpu={detailed},{}{}", listed.collect::<String>(), job["tres_alloc_str"])
        };
        return counted(jobs.map(tres).collect());
    }
    if text.starts_with("JobId=") {
        return counted(
            text.split("\nJobId=")
                .filter(|job| !job.contains("JobState=PENDING"))
                .map(str::to_owned)
                .collect(),
        );
    }
    let header = text.lines().next().unwrap();
    let delimiter = ["|#", "|", "\u{1f}"].into_iter().find(|delimiter| header.contains(delimiter)).unwrap();
    let column = |title: &str| header.split(delimiter).position(|own| own == title).unwrap();
    let rows = text.lines().skip(1).map(|line| line.split(delimiter).collect::<Vec<_>>());
    let jobs = rows.filter(|row| {
        row.len() > column("AllocTRES")
            && row
                .get(column("JobID"))
                .is_some_and(|id| id.starts_with(|c: char| c.is_ascii_digit()) && !id.contains('.'))
    });
    // A name with the delimiter in it moves the later cells along.
    counted(
        jobs.map(|row| {
            row[column("AllocTRES")
                ..=column("AllocTRES") + row.len().saturating_sub(header.split(delimiter).count())]
                .join(",")
        })
        .collect(),
    )
}

#[test]
#[ignore = "needs GPUTHRIFT_DATA"]
fn every_real_slurm_listing_gives_its_gpus() {
    let files = files_in(data("slurm"));
    assert!(files.len() > 35);
    for (file, text) in files {
        let collector = Collector::new(request("").read_options());
        read_paths(std::slice::from_ref(&file), &collector, &Silent).unwrap();
        let telemetry = collector.finish().unwrap();
        assert!(
            telemetry
                .warnings
                .iter()
                .all(|warning| warning.code != Code::BadRow || warning.message.contains("only job steps")),
            "{:?}",
            telemetry.warnings
        );
        let roster = telemetry.roster;
        if file.to_str().is_some_and(|name| {
            name.contains("-node-") || name.ends_with("-node.txt") || name.ends_with("sinfo.json")
        }) {
            // Each has four H100s; the local ones also two instances, of a fifth card.
            assert!(
                !roster.nodes.is_empty()
                    && roster
                        .nodes
                        .iter()
                        .all(|node| node.cards.len() == 4 + usize::from(text.contains("1g.10gb")))
            );
            continue;
        }
        let claims =
            || roster.runs.iter().flat_map(|run| &run.claims).filter(|claim| claim.part == Part::All);
        let count = |is_whole: bool| {
            claims()
                .filter(|claim| claim.mig_profile.is_empty() == is_whole)
                .map(|claim| claim.count as usize)
                .sum()
        };
        assert_eq!((count(true), count(false)), gpus_in(&text), "{}", file.display());
    }
}

/// The measurements and scenarios of ParvaGPU (SC 2024).
#[test]
#[ignore = "needs GPUTHRIFT_DATA"]
fn measured_rates_are_met_on_the_fewest_cards_also_at_ten_times() {
    let throughput = Some(data("planning/parvagpu/throughput.csv"));
    let asked = PlanRequest { throughput, headroom: Some(0.0), ..on("A100-SXM-80GB") };
    for scenario in 1..=6 {
        let table =
            std::fs::read_to_string(data(&format!("planning/parvagpu/scenario-{scenario}.csv"))).unwrap();
        let mut report = plan_for(&table, "", &asked).unwrap();
        report
            .brief
            .workloads
            .iter_mut()
            .flat_map(|one| &mut one.target)
            .for_each(|target| target.rate *= 10.0);
        let tenfold = gputhrift_sharing::solve(&report.brief, Default::default()).plan;
        println!(
            "scenario {scenario}: {} cards, and {} at ten times the rates",
            report.plan.gpus, tenfold.gpus
        );
        assert!(
            report.plan.optimal
                && tenfold.optimal
                && gputhrift_sharing::check(&report.brief, &tenfold).is_empty()
        );
    }
}
