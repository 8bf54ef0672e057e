//! What pages and the API answer.

use gputhrift_pipeline::Audit;
use gputhrift_report::Format;
use gputhrift_sources::Silent;

use super::*;

#[test]
fn a_hostile_name_stays_text_everywhere() {
    let served = Served::fleet(HOSTILE, "");
    let id = served.finding("&-shell", "")["id"].as_str().unwrap().to_owned();
    let fields = [("id", id.as_str()), ("stage", "done"), ("assignee", HOSTILE), ("reason", HOSTILE)];
    assert_eq!(served.post("", "/finding", &fields).status, 303);
    let names = ["tenant", "period", "sort", "by", "lever", "gpu", "workloads", "subject", "id", "link", "month"];
    let echoes =
        ROUTES.iter().flat_map(|route| names.map(|name| format!("{}?run=1&{}", route.path, query(&[(name, HOSTILE)]))));
    let mut showing = 0;
    for path in served.every_reading("&-shell").into_iter().chain(echoes) {
        let Got { status, headers, text } = served.get("", &path);
        let kind = headers.get("content-type").map_or("", |kind| kind.to_str().unwrap());
        assert!(
            status < 500 && headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"),
            "{path}"
        );
        let text = text.replacen(r#"<script type="module" src="/app.js">"#, "", 1);
        assert!(!kind.contains("html") || !text.contains("<script") && !text.contains("<b x"), "{path}: {text}");
        assert!(
            !kind.contains("csv") || ["\n=", ",=", "\"="].iter().all(|formula| !text.contains(formula)),
            "{path}: {text}"
        );
        showing += usize::from(text.contains("&lt;script&gt;"));
    }
    assert!(showing > 100);
}

#[test]
fn the_api_gives_the_reports_own_figures() {
    let served = Served::fleet("alpha", "");
    let direct =
        Audit::run(&fleet("alpha"), config(Inputs::default(), "", "unused.db", None).request, &Silent).unwrap();
    let direct: Value = serde_json::from_str(&direct.report(&[]).render(Format::Json, 0)).unwrap();
    let report = served.json("", "/api/v1/report");
    assert_eq!([&report["fleet"], &report["savings"]], [&direct["fleet"], &direct["savings"]]);
    assert_eq!(report["fleet"]["cost"], 5.0 * 288.0 * 2.0);
    assert!(served.get("", "/").text.contains("$2,880"));
    assert!(served.get("", "/metrics").text.contains("tenant=\"zebra\""));
}

#[test]
fn unallocated_hours_have_a_cause_that_only_an_operator_sees() {
    let served = Served::fleet("alpha", &tokens());
    // The notebook's GPU is free for six days.
    for path in ["/", "/costs"] {
        let [whole, own] = ["operator", "zebra"].map(|token| served.get(token, path).text);
        let row = "available for new work 144.0 $288.00";
        assert!(words(&whole).contains(row), "{whole}");
        assert!(!own.contains("Why GPUs were not allocated"), "{own}");
    }
    let metrics = served.get("operator", "/metrics").text;
    assert!(metrics.contains("cause=\"free\"} 518400\n"), "{metrics}");
    assert!(metrics.contains("cause=\"free\",currency=\"USD\"} 288\n"), "{metrics}");
}

#[test]
fn an_operator_sees_the_commitments_and_the_bill() {
    let bill = "ChargePeriodStart,ChargePeriodEnd,ProviderName,ResourceId,ChargeDescription,\
        ConsumedQuantity,EffectiveCost\n\
        2026-04-01T00:00:00Z,2026-04-02T00:00:00Z,AWS,i-0stray,p5.48xlarge,24,1320\n";
    let mut inputs = fleet("alpha");
    inputs.streams.push(Input::bytes("bill.csv", bill.as_bytes()));
    let settings = format!("{}[[commitment]]\nmodel = 'H100'\ngpus = 6\nrate = 1\n", tokens());
    let folder = TempDir::new().unwrap();
    let served = Served::start(config(inputs, &settings, folder.path().join("store.db").to_str().unwrap(), Some(END)));
    let [whole, own] = ["operator", "alpha"].map(|token| served.get(token, "/costs").text);
    for part in ["<h2>Commitments", "Unused commitment", "<h2>The bill beside the ledger", "$1,320"] {
        assert!(whole.contains(part) && !own.contains(part), "{part}: {whole}");
    }
}

#[test]
fn a_wrong_parameter_is_named() {
    let served = Served::fleet("alpha", "");
    let cases = [
        ("/api/v1/report?tennant=alpha", "no parameter `tennant`"),
        ("/api/v1/report?month=13", "13"),
        ("/api/v1/report?from=2020-01-01", "93 days"),
        ("/api/v1/plan?count=99999999&memory=1", "from 1 to 10000"),
        ("/api/v1/whatif?lever=nothing", "no calculator"),
        ("/api/v1/whatif?lever=sharing&count=2&dutty=1", "`dutty`"),
        ("/api/v1/report?last=1d&from=2026-04-01", "only one"),
        ("/usage?by=colour", "colour"),
    ];
    for (path, words) in cases {
        let got = served.get("", path);
        assert!(got.status == 400 && got.text.contains(words), "{path}: {}", got.text);
    }
    assert_eq!([served.get("", "/absent").status, served.post("", "/usage", &[]).status], [404, 405]);
}

#[test]
fn the_openapi_document_has_every_route_and_schema_of_the_api() {
    let served = Served::fleet("alpha", "");
    let document = served.json("", "/openapi.json");
    for route in ROUTES.iter().filter(|route| route.path.starts_with("/api/")) {
        assert!(document["paths"][route.path][if route.is_post { "post" } else { "get" }]["summary"].is_string());
    }
    for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
        assert!(document.pointer(reference.split('"').next().unwrap()).is_some(), "{reference:.60}");
    }
}

#[test]
fn a_plan_from_a_past_period_offers_no_configuration() {
    let served = Served::fleet("alpha", "");
    let past = "source=fleet&month=2026-03";
    let page = served.get("", &format!("/planner?run=1&{past}")).text;
    assert!(page.contains("does not know what runs now") && !page.contains("/planner.zip"), "{page}");
    assert_eq!(served.get("", &format!("/planner.zip?{past}")).status, 400);
    assert!(served.get("", "/planner?run=1&source=fleet").text.contains("/planner.zip"));
    assert_eq!(served.get("", "/planner.zip?source=fleet").status, 200);
}

#[test]
fn a_period_without_data_is_not_found_and_a_long_one_is_a_bad_request() {
    let served = Served::fleet("alpha", &tokens());
    let empty = served.get("alpha", "/api/v1/report?month=2025-01");
    assert!(empty.status == 404 && !empty.text.contains("store.db"), "{} {}", empty.status, empty.text);
    let long = served.get("alpha", "/api/v1/report?from=2020-01-01");
    assert!(long.status == 400 && long.text.contains("93 days"), "{} {}", long.status, long.text);
}

#[test]
fn the_metrics_keep_their_released_names_and_types() {
    let page = Served::fleet("alpha", "").get("", "/metrics").text;
    let names = |kind: &str| {
        let declared = page.lines().filter_map(|line| line.strip_prefix("# TYPE gputhrift_")?.strip_suffix(kind));
        let mut names: Vec<&str> = declared.collect();
        names.sort();
        names.join(" ")
    };
    assert_eq!(names(" counter"), "http_request_seconds_total http_requests_total task_failures_total");
    let gauges = "budget_forecast budget_limit budget_spent build_info commitment_gpu_seconds commitment_unused_cost \
        cost coverage_ratio data_timestamp_seconds expected_monthly_saving gpu_seconds \
        gpus health_checks mean_wait_seconds monthly_bill p95_wait_seconds peak_gpus pending_gpu_seconds \
        reclaim_candidate_gpus reclaim_candidates reclaim_halted \
        task_duration_seconds task_halted task_success_timestamp_seconds task_up \
        tenant_allocated_gpu_seconds tenant_cost \
        tenant_idle_gpu_seconds tenant_useful_gpu_seconds unallocated_cost unallocated_gpu_seconds \
        useful_gpu_seconds useful_hour_cost wait_beside_free_ratio window_seconds";
    assert_eq!(names(" gauge"), gauges);
    assert!(
        page.contains("\ngputhrift_gpus 5\n") && page.contains("\ngputhrift_cost{currency=\"USD\"} 2880"),
        "{page}"
    );
}

#[test]
fn the_metrics_show_the_unused_part_of_a_commitment() {
    // Five GPUs run for twelve days.
    let page = Served::fleet("alpha", "commitment = [{ model = 'H100', gpus = 6, rate = 1 }]").get("", "/metrics").text;
    for line in [
        r#"gputhrift_commitment_unused_cost{commitment="commitment-1",currency="USD"} 288"#,
        r#"gputhrift_cost{currency="USD"} 1728"#,
        "gputhrift_gpus 5",
    ] {
        assert!(page.lines().any(|own| own == line), "{line}: {page}");
    }
}
