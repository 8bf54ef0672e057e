//! What becomes of a finding, and the saving that is measured after it.

use gputhrift_testbed::{Databases, on_both_databases};

use super::*;

on_both_databases!(a_decision_outlasts_the_month_and_the_process);

fn a_decision_outlasts_the_month_and_the_process(databases: &Databases) {
    let store = databases.fresh();
    let served = Served::start(config(fleet("alpha"), &tokens(), &store, Some(END)));
    let id = served.finding("alpha-shell", "month=2026-03")["id"].as_str().unwrap().to_owned();
    let decide =
        |fields: &[(&str, &str)]| served.post("alpha", "/api/v1/findings", &[&[("id", id.as_str())], fields].concat());
    assert!(decide(&[("stage", "dismissed")]).text.contains("a reason is required"));
    assert_eq!(decide(&[("assignee", "ada")]).status, 200);
    assert_eq!(decide(&[("stage", "dismissed"), ("reason", "on call")]).status, 200);
    drop(served);

    let again = Served::start(config(Inputs::default(), &tokens(), &store, Some(END)));
    let later = again.finding("alpha-shell", "month=2026-04");
    assert_eq!([&later["id"], &later["stage"], &later["assignee"]], [&id, "dismissed", "ada"]);
    assert_eq!([&later["history"][0]["by"], &later["history"][2]["what"]], ["alpha", "noted: on call"]);
    assert!(
        !again.get("alpha", "/findings").text.contains(&id)
            && again.get("alpha", "/findings?stage=dismissed").text.contains(&id)
    );
}

#[test]
fn a_fix_is_measured_and_so_is_one_that_did_nothing() {
    let served = Served::fleet("alpha", "");
    let result = |ending: &str, day: &str| {
        let id = served.finding(ending, "")["id"].as_str().unwrap().to_owned();
        let got = served.post("", "/api/v1/findings", &[("id", &id), ("stage", "done"), ("done_on", day)]);
        serde_json::from_str::<Value>(&got.text).unwrap()["result"].take()
    };
    let (fixed, unfixed) = (result("zebra-notebook", "2026-04-01"), result("zebra-shell", "2026-04-01"));
    // One GPU at 2 an hour is freed, but its node stays.
    let rounded = |key: &str| [&fixed[key], &unfixed[key]].map(|money| money.as_f64().unwrap().round());
    assert_eq!([rounded("measured_capacity"), rounded("measured_cash")], [[1_460.0, 0.0], [0.0, 0.0]]);
    assert_eq!(fixed["measured"], fixed[format!("measured_{}", fixed["kind"].as_str().unwrap())]);
    assert!((1_400.0..=1_460.0).contains(&fixed["predicted"]["expected"].as_f64().unwrap()));
    let today = result("alpha-shell", "");
    assert!(today["measured"].is_null() && today["predicted"]["expected"].is_f64());
    let page = served.get("", "/savings").text;
    assert!(page.contains("$1,460") && page.contains("What was paid did not fall"));
    assert_eq!(result("zebra-notebook", "2026-04-04")["note"], "The workload had ended before the day of the fix.");
}

#[test]
fn a_tenant_does_not_see_what_was_paid_for_the_fleet() {
    let served = Served::fleet("alpha", &tokens());
    let id = served.finding("zebra-notebook", "")["id"].as_str().unwrap().to_owned();
    let result = |token: &str| {
        let got = served.post(token, "/api/v1/findings", &[("id", &id), ("stage", "done"), ("done_on", "2026-04-01")]);
        serde_json::from_str::<Value>(&got.text).unwrap()["result"].take()
    };
    let (whole, own) = (result("operator"), result("zebra"));
    assert_eq!(whole["paid"]["before"].as_f64().unwrap().round(), 5.0 * 1_460.0);
    assert!(own["paid"].is_null() && own["measured_capacity"] == whole["measured_capacity"]);
    let page = |token: &str| served.get(token, &format!("/finding?id={id}")).text;
    assert!(page("operator").contains("$7,300") && !page("zebra").contains("$7,300"));
}

#[test]
fn a_bulk_decision_saves_what_it_can_and_names_the_rest() {
    let served = Served::fleet("alpha", &tokens());
    let id = |ending| served.finding(ending, "")["id"].as_str().unwrap().to_owned();
    let [shell, notebook, foreign] = ["zebra-shell", "zebra-notebook", "alpha-shell"].map(id);
    assert_eq!(served.post("zebra", "/api/v1/findings", &[("id", &notebook), ("stage", "done")]).status, 200);
    let body = json!({ "id": [shell, format!("{notebook}:open"), foreign], "stage": "accepted", "assignee": "ada" });
    let request = served.request(Method::POST, "zebra", "/api/v1/findings/bulk");
    let result: Value =
        serde_json::from_str(&send(request.header("content-type", "application/json").body(body.to_string())).text)
            .unwrap();
    assert_eq!(result["saved"], json!([shell]));
    let error = |id: &str| {
        result["refused"].as_array().unwrap().iter().find(|one| one["id"] == id).unwrap()["error"].to_string()
    };
    assert!(error(&notebook).contains("changed the stage") && error(&foreign).contains("no such finding"), "{result}");
    let stages =
        ["zebra-shell", "zebra-notebook", "alpha-shell"].map(|ending| served.finding(ending, "")["stage"].clone());
    assert_eq!(stages, ["accepted", "done", "open"]);
}
