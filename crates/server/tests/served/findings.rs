//! What becomes of a finding, and the saving that is measured after it.

use gputhrift_testbed::{Databases, on_both_databases};

use super::*;

on_both_databases!(a_decision_outlasts_the_month_and_the_process);

fn a_decision_outlasts_the_month_and_the_process(databases: &Databases) {
    let store = databases.fresh();
    let served = Served::start(config(fleet("alpha"), &tokens(), &store, Some(END)));
    let id = served.finding("alpha-shell", "month=2026-03")["id"].as_str().unwrap().to_owned();
    let decide = |fields: &[(&str, &str)]| {
        served.post("alpha", "/api/v1/findings", &[&[("id", id.as_str())], fields].concat())
    };
    assert!(decide(&[("stage", "dismissed")]).text.contains("with a reason"));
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
    // One card at 2 an hour.
    assert_eq!(
        [&fixed["measured"], &unfixed["measured"]].map(|money| money.as_f64().unwrap().round()),
        [1_460.0, 0.0]
    );
    assert!((1_400.0..=1_460.0).contains(&fixed["predicted"]["expected"].as_f64().unwrap()));
    let today = result("alpha-shell", "");
    assert!(today["measured"].is_null() && today["predicted"]["expected"].is_f64());
    let page = served.get("", "/savings").text;
    assert!(page.contains("$1,460") && page.contains("It is no longer seen"));
    assert_eq!(result("zebra-notebook", "2026-04-04")["note"], "It had ended before the day of the fix.");
}
