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
    let names =
        ["tenant", "period", "sort", "by", "lever", "gpu", "workloads", "subject", "id", "link", "month"];
    let echoes = ROUTES
        .iter()
        .flat_map(|route| names.map(|name| format!("{}?run=1&{}", route.path, query(&[(name, HOSTILE)]))));
    let mut showing = 0;
    for path in served.every_reading("&-shell").into_iter().chain(echoes) {
        let Got { status, headers, text } = served.get("", &path);
        let kind = headers.get("content-type").map_or("", |kind| kind.to_str().unwrap());
        assert!(
            status < 500
                && headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"),
            "{path}"
        );
        assert!(
            !kind.contains("html") || !text.contains("<script") && !text.contains("<b x"),
            "{path}: {text}"
        );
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
        Audit::run(&fleet("alpha"), config(Inputs::default(), "", "unused.db", None).request, &Silent)
            .unwrap();
    let direct: Value = serde_json::from_str(&direct.report(&[]).render(Format::Json, 0)).unwrap();
    let report = served.json("", "/api/v1/report");
    assert_eq!([&report["fleet"], &report["savings"]], [&direct["fleet"], &direct["savings"]]);
    assert_eq!(report["fleet"]["cost"], 5.0 * 288.0 * 2.0);
    assert!(served.get("", "/").text.contains("$2,880"));
    assert!(served.get("", "/metrics").text.contains("tenant=\"zebra\""));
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
        assert!(
            document["paths"][route.path][if route.is_post { "post" } else { "get" }]["summary"].is_string()
        );
    }
    for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
        assert!(document.pointer(reference.split('"').next().unwrap()).is_some(), "{reference:.60}");
    }
}

#[test]
fn a_tenant_is_told_what_its_statement_lacks() {
    let served = Served::fleet("alpha", &format!("billing.unallocated = 'by-cost'\n{}", tokens()));
    let [own, whole] = ["alpha", "operator"].map(|token| served.get(token, "/monthly").text);
    assert!(
        own.contains("also has a share")
            && !whole.contains("also has a share")
            && !own.contains("Read 0 records")
    );
}
