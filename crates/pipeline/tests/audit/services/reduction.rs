//! The reduced path against the raw one, on real Prometheus and VictoriaMetrics.

use gputhrift_fleetsim::formats::{self, Clock};
use gputhrift_fleetsim::{Behavior, Phase};
use gputhrift_model::time::{DAY, HOUR, MINUTE, Millis, SECOND};
use gputhrift_model::warning::Code;
use gputhrift_pipeline::{Audit, Request};
use gputhrift_report::Report;
use gputhrift_scenario::*;
use gputhrift_sources::{Input, Silent};

use super::kubernetes::moved;
use super::{Metrics, Server, services};

pub const SERVERS: [&str; 2] = ["prometheus", "victoria-metrics"];

/// Each state is within 1% of its own hours. Returns the reduced report, and the percentage that came raw.
#[track_caller]
pub fn assert_agree(name: &str, audit: impl Fn(&str) -> Audit) -> (Report, f64) {
    let [raw, reduced] =
        ["never", "always"].map(|choice| by_tenant(&audit(&format!("prometheus.reduce = '{choice}'"))));
    let note = |report: &Report| report.sources.iter().flat_map(|source| source.notes.clone()).collect::<String>();
    assert!(note(&raw).contains("as raw samples") && !codes(&raw).contains(&Code::Reduced));
    assert!(note(&reduced).contains("reduced by") && codes(&reduced).contains(&Code::Reduced), "{}", note(&reduced));
    let states = |report: &Report| {
        let hours = &report.fleet.totals.gpu_hours;
        let sparse = hours.idle - hours.dormant;
        [hours.working, sparse, hours.dormant, hours.stuck, hours.unmeasured, hours.unallocated, hours.useful.unwrap()]
    };
    println!("{name}: {}\n  raw     {:.2?}\n  reduced {:.2?}", note(&reduced), states(&raw), states(&reduced));
    for (got, wanted) in states(&reduced).into_iter().zip(states(&raw)) {
        assert!((got - wanted).abs() <= 0.01 * wanted, "{name}: {got} against {wanted}");
    }
    let percent = note(&reduced).split(' ').find_map(|word| word.strip_suffix('%')?.trim_matches('<').parse().ok());
    (reduced, percent.unwrap())
}

fn telemetry(length: Millis, step: Millis) -> String {
    let is_long_hang = |phase: &Phase| phase.behavior == Behavior::Hang && phase.time.length() > 2 * HOUR;
    let mut fleets = (0..100).map(|seed| small_fleet(seed, length, step));
    let fleet = fleets.find(|fleet| fleet.devices.iter().flat_map(|device| &device.phases).any(is_long_hang));
    formats::exposition(&fleet.unwrap(), Clock::Seconds)
}

#[test]
#[ignore = "needs real servers"]
fn a_simulated_fleet_has_the_same_hours_in_each_state() {
    let openmetrics = telemetry(3 * DAY, MINUTE);
    for program in SERVERS {
        let server = Server::start(program, &openmetrics, &[]);
        let (report, raw_percent) = assert_agree(program, |settings| {
            server.audit("http", None, during(START + 7 * MINUTE, START + 3 * DAY, settings)).unwrap()
        });
        assert!(raw_percent < 25.0 && minutes(&report.fleet.totals)[..4].iter().all(|&minutes| minutes > 60));
    }
}

/// A day of cards that change at random among habits near each threshold. The first few have no owner.
fn restless_cards(seed: u64) -> String {
    let (mut dice, mut text) = (fastrand::Rng::with_seed(seed), String::new());
    for card in 0..12 {
        let owner = if card < 4 { String::new() } else { format!(",namespace=\"t\",pod=\"p{card}\"") };
        let (mut habit, mut until) = (0, 0);
        for at in (START + 7 * SECOND..START + DAY).step_by(15 * SECOND as usize) {
            if at >= until {
                (habit, until) = (dice.u8(..8), at + dice.i64(15 * MINUTE..4 * HOUR));
            }
            let value = match habit {
                0 => dice.u8(..=25),
                1 => dice.u8(5..=32),
                2 => 90 * u8::from(dice.u8(..30) == 0),
                3..=5 => dice.u8(50..=100),
                _ => 0,
            };
            let labels = format!("UUID=\"GPU-{card}\",Hostname=\"n1\"{owner}");
            text += &format!("DCGM_FI_{UTIL}{{{labels}}} {value} {}\n", at / SECOND);
        }
    }
    text + "# EOF\n"
}

#[test]
#[ignore = "needs real servers"]
fn light_and_broken_work_agrees_with_an_owner_and_without() {
    for (seed, program) in (0..4).zip(SERVERS.iter().cycle()) {
        let server = Server::start(program, &restless_cards(seed), &[]);
        assert_agree(program, |settings| server.audit("http", None, first_hours(24, settings)).unwrap());
    }
}

#[test]
#[ignore = "needs real servers"]
fn recording_rules_give_what_the_server_would_work_out() {
    let server = Server::start("prometheus", &telemetry(DAY, 30 * SECOND), &[]);
    let audit = |settings: &str| server.audit("http", None, during(START, START + DAY, settings)).unwrap();
    let (_, raw_without) = assert_agree("without rules", audit);

    let [rules, data] = ["rules.yml", "data"].map(|name| server.path(name).display().to_string());
    std::fs::write(&rules, gputhrift_sources::prometheus::recording_rules()).unwrap();
    services(&["run", "promtool", "check", "rules", &rules]);
    // They begin late, as on a server that has only just been given them.
    let times = [START + 2 * HOUR, START + 25 * HOUR].map(|at| (at / SECOND).to_string());
    let url = format!("http://{}", server.address());
    let options = ["--quiet", "--start", &times[0], "--end", &times[1], "--url", &url, "--output-dir", &data, &rules];
    services(&[&["run", "promtool", "tsdb", "create-blocks-from", "rules"][..], &options].concat());
    server.crash();
    server.resume();

    let (report, raw_with) = assert_agree("with rules", audit);
    assert_says(&report.sources[0].notes[0], &["reduced by recording rules"]);
    assert!(raw_with < raw_without + 12.0, "{raw_with}% raw against {raw_without}%");
}

/// Without labels, only the scheduler shows where one job's work ends and the next one's stillness begins.
#[test]
#[ignore = "needs real servers"]
fn the_edges_of_a_schedulers_jobs_are_read_raw() {
    let scenario = Scenario::default().gpu(0, "", &[(UTIL, "40*247 100*3 90*470")]);
    let jobs = "JobID|Account|State|Start|End|NodeList|AllocTRES\n\
        1|early|COMPLETED|2026-04-01T00:00:00|2026-04-01T04:07:00|n1|gres/gpu=1\n\
        2|late|COMPLETED|2026-04-01T04:07:00|2026-04-01T12:00:00|n1|gres/gpu=1\n";
    let server = Server::start("prometheus", &moved(&scenario.0, START), &[]);
    let (report, _) = assert_agree("jobs", |settings| {
        let request: Request = first_hours(12, settings);
        let mut inputs = server.beside(&Default::default());
        inputs.clusters[0].prometheus.reduce = request.settings.prometheus.reduce;
        inputs.streams.push(Input::bytes("sacct", jobs.as_bytes()));
        Audit::run(&inputs, request, &Silent).unwrap()
    });
    assert_near(tenant(&report, "early").gpu_hours.useful, 0.4 * 247.0 / 60.0);
}

#[test]
#[ignore = "needs real servers"]
fn groups_of_nodes_hold_each_card_once_whatever_its_name() {
    let odd = ["a.b", "aXb", "c|d", "(e", "f\\\\g", "h\\\"i", "ü+", ""].map(str::to_owned);
    let names = odd.into_iter().chain((0..70).map(|number| format!("node{number}")));
    let scenario = (0..).zip(names).fold(Scenario::default(), |scenario, (index, name)| {
        scenario.gpu(index, &format!("Hostname={name} namespace=t pod=p{index}"), &[(UTIL, "90*122 0*118")])
    });
    let openmetrics = moved(&scenario.0, START).replace("Hostname=\"\",", "");
    for program in SERVERS {
        let server = Server::start(program, &openmetrics, &[]);
        let (report, _) =
            assert_agree(program, |settings| server.audit("http", None, first_hours(4, settings)).unwrap());
        assert_eq!((report.fleet.gpus, report.sources[0].samples), (78, 78 * 240), "{program}");
    }
}

#[test]
#[ignore = "needs real servers"]
fn even_a_large_fleet_that_is_scraped_often_is_reduced_only_when_asked() {
    let lines = (0..513).flat_map(|node| {
        let times = ((START + 3 * HOUR) / SECOND..(START + 5 * HOUR) / SECOND).step_by(15);
        times.map(move |at| format!("DCGM_FI_{UTIL}{{UUID=\"GPU-{node}\",Hostname=\"n{node}\"}} 90 {at}\n"))
    });
    let server = Server::start("prometheus", &(lines.collect::<String>() + "# EOF\n"), &[]);
    for (choice, is_reduced) in [("auto", false), ("always", true)] {
        let request = first_hours(8, &format!("prometheus.reduce = '{choice}'"));
        let report = by_tenant(&server.audit("http", None, request).unwrap());
        assert_eq!(codes(&report).contains(&Code::Reduced), is_reduced, "{choice}");
    }
}
