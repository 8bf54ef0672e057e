//! Reports through the stand-ins, in front of a real Prometheus.

use std::fmt::Write;
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use gputhrift_fleetsim::formats::{self, Clock};
use gputhrift_model::time::{DAY, HOUR, Interval, MINUTE, Millis, SECOND};
use gputhrift_model::warning::Code;
use gputhrift_pipeline::period::Period;
use gputhrift_pipeline::{Inputs, Request, doctor, reclaim};
use gputhrift_report::Report;
use gputhrift_scenario::*;
use gputhrift_schedulers::settings::ClusterSettings;
use gputhrift_sources::{Secrets, Silent, prometheus};
use gputhrift_testbed::{Server, output};
use serde_json::json;

use super::credentials::{Home, query};
use super::{CLOUDS, Cloud, StandIn};

/// Runs the test for each cloud. It also gets the Prometheus behind the stand-in.
fn with_each_cloud(openmetrics: &str, test: impl Fn(&StandIn, &Server)) {
    let samples: String = openmetrics.split_inclusive('\n').filter(|line| !line.starts_with('#')).collect();
    let [exact, lower] =
        [samples.clone(), samples.to_lowercase()].map(|text| Server::start("prometheus", &(text + "# EOF\n"), &[]));
    for cloud in CLOUDS {
        let behind = if cloud == Cloud::Azure { &lower } else { &exact };
        println!("{cloud:?}");
        test(&StandIn::start(cloud, Some(behind.address())), &exact);
    }
}

fn report(service: &StandIn, request: impl Fn(&str) -> Request, settings: &str) -> Report {
    by_tenant(&from_server(service.url(), service.secrets(&[]), request(&(service.settings() + settings))).unwrap())
}

fn direct(server: &Server, request: Request) -> Report {
    by_tenant(&from_server(server.address(), Secrets::default(), request).unwrap())
}

#[track_caller]
fn assert_same(got: &Report, wanted: &Report) {
    let figures = |report: &Report| (report.fleet.gpus, report.fleet.nodes, minutes(&report.fleet.totals));
    assert_eq!((figures(got), held(got)), (figures(wanted), held(wanted)));
    assert_near(got.fleet.totals.cost, wanted.fleet.totals.cost.unwrap());
    assert!(wanted.tenants.len() > 1);
}

#[test]
#[ignore = "needs real servers"]
fn each_service_gives_the_hours_and_costs_that_prometheus_does() {
    let mut fleet = small_fleet(5, 8 * HOUR, MINUTE);
    fleet.devices = fleet.devices.into_iter().step_by(3).collect();
    with_each_cloud(&formats::exposition(&fleet, Clock::Seconds), |service, server| {
        let window = |settings: &str| during(START, START + 8 * HOUR, settings);
        assert_same(&report(service, window, ""), &direct(server, window("")));
        // Without a window, the oldest sample is searched for.
        assert_same(&report(service, request, ""), &direct(server, request("")));
        let reduce = "prometheus.reduce = 'always'";
        let reduced = report(service, window, reduce);
        assert_same(&reduced, &direct(server, window(reduce)));
        assert!(codes(&reduced).contains(&Code::Reduced));
        assert_eq!(service.count(|path, status| path.contains("/query") && status != 200), 0);

        let settings = request(&service.settings()).settings.prometheus;
        let oldest = prometheus::oldest(&service.url(), &settings, &service.secrets(&[]), START + 400 * DAY);
        assert!((START - DAY..=START + MINUTE).contains(&oldest.unwrap().unwrap()));
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_proxy_that_adds_the_credentials_needs_no_setting() {
    let scenario = Scenario::default().held(0, "a", &[(UTIL, "90*120")]).held(1, "b", &[(UTIL, "0*120")]);
    with_each_cloud(&scenario.in_seconds(0), |service, server| {
        if service.cloud == Cloud::Google {
            let token = service.with(|state| state.issuer.issue().0);
            let secrets = Secrets { bearer_token: Some(token), ..service.secrets(&[]) };
            assert_same(
                &by_tenant(&from_server(service.url(), secrets, request("")).unwrap()),
                &direct(server, request("")),
            );
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn pods_and_their_load_are_fetched_in_parts_that_fit_a_limit_on_series() {
    let mut text = String::new();
    for pod in 0..12 {
        let of_pod = format!("namespace=\"t{}\",pod=\"web-{pod:x}\"", pod % 3);
        let gpu = format!("node=\"n{pod:x}\",resource=\"nvidia_com_gpu\",unit=\"integer\"");
        for series in [
            format!("kube_node_status_capacity{{{gpu}}} 2"),
            format!("kube_pod_container_resource_requests{{{of_pod},uid=\"u{pod:x}\",container=\"c\",{gpu}}} 1"),
            format!("kube_pod_info{{{of_pod},uid=\"u{pod:x}\",node=\"n{pod:x}\"}} 1"),
            format!("sglang:num_running_reqs{{{of_pod}}} 3"),
        ] {
            for minute in 0..=60 {
                writeln!(text, "{series} {}", (START + minute * MINUTE) / SECOND).unwrap();
            }
        }
    }
    with_each_cloud(&text, |service, server| {
        service.with(|state| state.most_series = 5);
        let refusals = || service.count(|_, status| status == 422);
        let got = report(service, |settings| first_hours(1, settings), "");
        assert_same(&got, &direct(server, first_hours(1, "")));
        assert_eq!(held(&got), (vec![("t0", 240), ("t1", 240), ("t2", 240)], 720));
        let of_pods = refusals();

        let settings = request(&service.settings()).settings.prometheus;
        let hour = Interval::new(START, START + HOUR);
        let load = prometheus::read_serving(&service.url(), &settings, &service.secrets(&[]), hour).unwrap();
        assert_eq!(load.demands().len(), 12);
        assert!(0 < of_pods && of_pods < refusals());
    });
}

#[test]
#[ignore = "needs real servers"]
fn doctor_and_reclaim_read_each_service() {
    let clock = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as Millis;
    let now = clock();
    let signals = [(UTIL, "0*240"), (ENGINE, "0*240"), (POWER, "70/71*120")];
    let scenario = Scenario::default().held(0, "a", &signals).held(1, "b", &[(UTIL, "90/91*120")]);
    with_each_cloud(&scenario.in_seconds(now - 239 * MINUTE - START), |service, _| {
        let request = Request { now, period: Period::Last(3 * HOUR), ..flat_price(&service.settings()) };
        let mut prometheus = request.settings.prometheus.clone();
        prometheus.url = Some(service.url());
        let secrets = service.secrets(&[]);
        let lead = prometheus::clock_lead(&service.url(), &prometheus, &secrets, &clock).unwrap();
        assert!(lead.is_some_and(|lead| lead.abs() < 2 * SECOND), "{lead:?}");

        let clusters = vec![ClusterSettings { prometheus, ..ClusterSettings::default() }];
        let inputs = Inputs { clusters, secrets, ..Inputs::default() };
        let diagnosis = serde_json::to_string(&doctor::examine(&inputs, request.clone(), &Silent).unwrap()).unwrap();
        assert_says(&diagnosis, &["2 GPUs"]);
        let round = reclaim::run(&inputs, &request, gputhrift_reclaim::Mode::DryRun, None, &Silent).unwrap();
        assert_eq!(round.keepable.len(), 1);
    });
}

#[test]
#[ignore = "needs openssl"]
fn a_google_service_accounts_key_signs_its_request_for_a_token() {
    let (service, home) = (StandIn::start(Cloud::Google, None), Home::new());
    let key = output(Command::new("openssl").args(["genpkey", "-algorithm", "RSA"]));
    let (private, public) = (home.file("key.pem", &key), home.file("key.der", ""));
    let export = ["rsa", "-in", &private, "-RSAPublicKey_out", "-outform", "DER", "-out", &public];
    output(Command::new("openssl").args(export));
    let account = json!({
        "type": "service_account",
        "client_email": "reader@p.example",
        "private_key": key,
        "token_uri": format!("{}/google", service.origin),
    });
    let secrets = service.secrets(&[("GOOGLE_APPLICATION_CREDENTIALS", &home.file("key.json", &account.to_string()))]);
    assert_says(&query(&service, &secrets).unwrap_err(), &["cannot get Google Cloud credentials"]);
    service.with(|state| state.issuer.google_public_key = std::fs::read(&public).unwrap());
    assert_eq!(query(&service, &secrets), Ok(()));
}
