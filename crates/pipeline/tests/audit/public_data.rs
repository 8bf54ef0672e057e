//! On other people's files, which are not in the repository. `GPUTHRIFT_DATA` names their folder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use gputhrift_ledger::Dimension;
use gputhrift_levers::autoscaling::{PolicyKind, Service, always_on, merged, search};
use gputhrift_levers::power_cap::{Curve, USUAL_LOSS};
use gputhrift_model::roster::Part;
use gputhrift_model::site::Load;
use gputhrift_model::time::{DAY, HOUR};
use gputhrift_model::warning::Code;
use gputhrift_pipeline::period::Period;
use gputhrift_pipeline::plan::PlanRequest;
use gputhrift_pipeline::{Audit, Error, Inputs, Request};
use gputhrift_scenario::*;
use gputhrift_sources::{Collector, Silent, read_paths};

use crate::planning::{on, plan_for};

pub fn data(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("GPUTHRIFT_DATA").expect("GPUTHRIFT_DATA names the data folder")).join(path)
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
        .findings
        .iter()
        .map(|finding| finding.monthly_gpu_hours.map(|hours| unscaled(&report, finding, hours)))
        .fold(gputhrift_model::finding::Estimate::default(), gputhrift_model::finding::Estimate::plus);
    let [low, expected, high] = [claimed.low, claimed.expected, claimed.high].map(Option::unwrap);
    println!("of {:.0} dormant GPU-hours: low {low:.0}, expected {expected:.0}, high {high:.0}", hours.dormant);
    assert!(0.0 < low && low < expected / 2.0 && expected < high * 0.6 && high <= hours.dormant);
}

#[test]
#[ignore = "needs GPUTHRIFT_DATA, and real servers"]
fn the_reduced_path_keeps_a_real_traces_hours() {
    use crate::services::{Metrics, reduction};

    let text = gputhrift_sources::read_text(&data("traces/alibaba-genai/telemetry.csv.gz")).unwrap();
    let mut rows = text.lines().map(|line| line.split(',').collect::<Vec<_>>());
    let header = rows.next().unwrap();
    let columns =
        ["workload", "timestamp", "gpu_util"].map(|name| header.iter().position(|&title| title == name).unwrap());
    let samples: BTreeMap<(&str, i64), &str> =
        rows.map(|row| ((row[columns[0]], row[columns[1]].parse::<f64>().unwrap() as i64), row[columns[2]])).collect();
    let lines = samples.iter().map(|((pod, second), value)| {
        format!("DCGM_FI_{UTIL}{{UUID=\"GPU-{pod}\",namespace=\"t\",pod=\"{pod}\"}} {value} {second}\n")
    });
    let openmetrics = lines.collect::<String>() + "# EOF\n";
    for program in reduction::SERVERS {
        let server = gputhrift_testbed::Server::start(program, &openmetrics, &[]);
        let first = samples.keys().map(|(_, second)| second * 1_000).min().unwrap();
        let audit = |settings: &str| server.audit("http", None, during(first, first + DAY, settings)).unwrap();
        assert!(reduction::assert_agree(program, audit).0.fleet.totals.gpu_hours.dormant > 800.0);
    }
}

#[test]
#[ignore = "needs GPUTHRIFT_DATA"]
fn most_cancels_on_a_real_serving_trace_would_have_hit_work() {
    let inputs = gputhrift_pipeline::Inputs::files(vec![data("traces/alibaba-genai/telemetry.csv.gz")]);
    let replay = |settings: &str| {
        gputhrift_pipeline::reclaim::backtest(&inputs, request(settings), &[], 300_000, &gputhrift_sources::Silent)
            .unwrap()
    };
    let own = &replay("").timings[0];
    assert_eq!((own.cancels, own.cancels_of_resumed, own.freed.gpu_hours.round()), (402, 344, 362.0));
    assert!(replay("workload = [{ class = 'serving' }]").timings.iter().all(|one| one.cancels == 0 && one.notices > 0));
}

/// The files below a folder, each with its text.
fn files_in(folder: PathBuf) -> Vec<(PathBuf, String)> {
    let entries = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| !path.ends_with("LICENSE.upstream"));
    let read =
        |path: PathBuf| vec![(path.clone(), String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned())];
    entries.flat_map(|path| if path.is_dir() { files_in(path) } else { read(path) }).collect()
}

/// The numbers that follow each `marker`.
fn numbers_after(text: &str, marker: &str) -> Vec<usize> {
    let digits = |rest: &str| {
        rest.trim_start_matches([' ', '"']).chars().take_while(char::is_ascii_digit).collect::<String>().parse().ok()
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
    let held: Vec<_> = tallies.iter().map(|(owner, tally)| (owner[0].as_str(), tally.capacity().hours())).collect();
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
            text.split("\nJobId=").filter(|job| !job.contains("JobState=PENDING")).map(str::to_owned).collect(),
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
            row[column("AllocTRES")..=column("AllocTRES") + row.len().saturating_sub(header.split(delimiter).count())]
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
        if file
            .to_str()
            .is_some_and(|name| name.contains("-node-") || name.ends_with("-node.txt") || name.ends_with("sinfo.json"))
        {
            // Each has four H100s; the local ones also two instances, of a fifth card.
            assert!(
                !roster.nodes.is_empty()
                    && roster.nodes.iter().all(|node| node.cards.len() == 4 + usize::from(text.contains("1g.10gb")))
            );
            continue;
        }
        let claims = || roster.runs.iter().flat_map(|run| &run.claims).filter(|claim| claim.part == Part::All);
        let count = |is_whole: bool| {
            claims().filter(|claim| claim.mig_profile.is_empty() == is_whole).map(|claim| claim.count as usize).sum()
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
        let table = std::fs::read_to_string(data(&format!("planning/parvagpu/scenario-{scenario}.csv"))).unwrap();
        let mut report = plan_for(&table, "", &asked).unwrap();
        for target in report.input.workloads.iter_mut().flat_map(|one| &mut one.target) {
            target.rate *= 10.0;
        }
        let tenfold = gputhrift_sharing::solve(&report.input, Default::default()).plan;
        println!("scenario {scenario}: {} cards, and {} at ten times the rates", report.plan.gpus, tenfold.gpus);
        assert!(report.plan.optimal && tenfold.optimal && gputhrift_sharing::check(&report.input, &tenfold).is_empty());
    }
}

/// Each of Zeus's jobs by card, network, batch and optimiser, with its time and draw by power limit.
fn zeus() -> BTreeMap<Vec<String>, BTreeMap<u32, (f64, f64)>> {
    let mut jobs: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
    for card in ["a40", "v100"] {
        for row in csv::Reader::from_path(data(&format!("throughput/zeus/summary_power_{card}.csv"))).unwrap().records()
        {
            let row = row.unwrap();
            let number = |column: usize| row[column].parse::<f64>().unwrap();
            jobs.entry([&row[1], card, &row[2], &row[3]].map(str::to_owned).into())
                .or_default()
                .insert(number(4) as u32, (number(5), number(6)));
        }
    }
    jobs
}

#[test]
#[ignore = "needs GPUTHRIFT_DATA"]
fn the_power_curve_is_fitted_to_half_of_zeuss_networks_and_tried_on_the_others() {
    let jobs = zeus();
    let networks: BTreeSet<&String> = jobs.keys().map(|key| &key[0]).collect();
    let fitted: Vec<&String> = networks.into_iter().step_by(2).collect();
    // The cap, the draw without one, and the speed and draw under it.
    let rows = |is_fitted: bool| -> Vec<[f64; 4]> {
        let own = jobs.iter().filter(|(key, _)| fitted.contains(&&key[0]) == is_fitted).flat_map(|(_, limits)| {
            let &(time, draw) = limits.values().next_back().unwrap();
            limits.iter().map(move |(&cap, capped)| [cap.into(), draw, time / capped.0, capped.1])
        });
        own.filter(|[cap, draw, ..]| (0.4..1.0).contains(&(cap / draw))).collect()
    };
    // By least absolute error, since a few baselines are far off.
    let known = rows(true);
    let error = |&[a, b]: &[f64; 2]| {
        known
            .iter()
            .map(|[cap, draw, speed, _]| (1.0 - a * (1.0 - cap / draw) - b * (1.0 - cap / draw).powi(2) - speed).abs())
            .sum::<f64>()
    };
    let grid = (0..20).flat_map(|a| (0..60).map(move |b| [a, b].map(|steps| f64::from(steps) / 20.0)));
    let fit = grid.min_by(|a, b| error(a).total_cmp(&error(b))).unwrap();

    let mean_error = |least: f64| {
        let tried: Vec<_> = rows(false).into_iter().filter(|[cap, draw, ..]| cap / draw >= least).collect();
        let errors = tried.iter().map(|&[cap, draw, speed, capped]| {
            Curve::Usual.under(cap, draw).map(|got| ((got.0 - speed).abs(), (got.1 / capped - 1.0).abs())).unwrap()
        });
        let (of_speed, of_draw) = errors.fold((0.0, 0.0), |sum, error| (sum.0 + error.0, sum.1 + error.1));
        println!(
            "caps from {least}: {} rows, speed off by {:.3}, draw by {:.3}",
            tried.len(),
            of_speed / tried.len() as f64,
            of_draw / tried.len() as f64
        );
        of_speed / tried.len() as f64
    };
    println!("fitted to {} rows of {fitted:?}", rows(true).len());
    assert!(mean_error(0.4) < 0.1 && mean_error(0.8) < 0.05);
    assert_eq!(fit, [USUAL_LOSS.0, USUAL_LOSS.1]);
}

#[test]
#[ignore = "needs GPUTHRIFT_DATA"]
fn real_requests_are_replayed_under_each_policy() {
    let traces = [
        ("alibaba-genai/requests.csv", 1, 23, 30.0),
        ("azure-llm/AzureLLMInferenceTrace_code.csv", 8, 120, 2.0),
        ("azure-llm/AzureLLMInferenceTrace_conv.csv", 8, 120, 2.0),
    ];
    let settings = request("autoscaling = { seconds_per_token = 0.03, seconds_per_context_token = 0.0002 }").settings;
    let options = settings.read_options();
    for (file, slots, cold_start, max_wait) in traces {
        let mut reader = gputhrift_sources::site::SiteReader::new(&options, settings.levers.autoscaling.token_times());
        reader.read_path(&data(&format!("traces/{file}"))).unwrap();
        let load = merged(&reader.finish().0.demands.iter().collect::<Vec<_>>());
        let service = Service {
            load: &load,
            time: Service::extent(&load),
            slots,
            cold_start: cold_start * 1_000,
            strain: 1.0,
            zone: &settings.timezone,
        };
        let found = search(&service, 1, max_wait, true);
        for one in found.iter() {
            println!("{file}: {} {} {:.2?}", one.meets_target, one.describe(), one.replay);
        }
        let Load::Requests(requests) = &load else { panic!() };
        let work = requests.iter().map(|(_, length)| length).sum::<i64>() as f64
            / service.time.length() as f64
            / f64::from(slots);
        let steady = found.iter().find(|one| one.kind == PolicyKind::AlwaysOn).unwrap();
        assert!(found[0].meets_target && (work..=steady.replay.mean_replicas).contains(&found[0].replay.mean_replicas));
        assert!(service.replay(&always_on(steady.policy.least - 1)).p95_wait_seconds > max_wait);
    }
}

/// From the tests of Mila's SARC: a job that accounting has kept running for years.
#[test]
#[ignore = "needs GPUTHRIFT_DATA"]
fn a_real_runaway_job_has_its_time_limit() {
    let collector = Collector::new(Default::default());
    read_paths(&[data("formats/sarc/runaway-23.11.json")], &collector, &Silent).unwrap();
    let run = collector.roster.finish().unwrap().runs.remove(0);
    assert_eq!((run.record.time_limit, run.is_listed), (Some(5 * DAY), false));
    assert_eq!((run.record.resources.millicpus, run.record.resources.memory_mib), (Some(4_000), Some(32_768)));
}
