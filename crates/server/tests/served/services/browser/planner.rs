//! Planning what is on the screen, while the store goes on syncing.

use super::*;

fn sent_by(browser: &Browser, form: &str) -> String {
    browser.string(&format!("String(new URLSearchParams(new FormData(document.querySelector('{form}'))))"))
}

#[test]
#[ignore = "needs real servers"]
fn the_plan_is_of_the_period_on_the_screen_however_often_it_is_asked_for() {
    as_everyone("", |site, browser, token| {
        browser.press("Planner");
        browser.press("Workloads that ran in the period");
        browser.press("Plan");
        browser.shows("zebra/zebra-notebook");

        // The notebook ended days ago.
        site.advance();
        browser.choose("period", "1d");
        browser.press("Plan");
        browser.shows("Period: 30d → 1d");
        browser.shows("zebra/zebra-notebook: no longer in the plan");
        assert!(!browser.texts(".document").concat().contains("zebra-notebook"));
        assert_eq!(browser.text().contains("alpha-training"), token == "operator");

        // Other presses of the same form arrive at the same time.
        browser.fill("headroom", "20 %");
        let first = format!("/planner?{}", sent_by(browser, "form.fields"));
        let served = &site.served;
        let first = served.get(token, &first).headers["location"].to_str().unwrap().to_owned();
        std::thread::scope(|scope| {
            let presses = [(); 3].map(|()| scope.spawn(|| served.get(token, &first).text));
            browser.press("Plan");
            assert!(presses.into_iter().all(|press| press.join().unwrap().contains("include 20% headroom")));
        });
        browser.shows("include 20% headroom");
        browser.press("Plan");
        browser.shows("include 20% headroom");
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_long_table_survives_a_mistake_and_is_planned() {
    as_everyone("", |site, browser, token| {
        browser.press("Planner");
        browser.press("A table of workloads");
        // Typing it would take minutes.
        browser.evaluate(&format!("void (document.querySelector('textarea').value = {:?})", crate::forms::table(900)));
        browser.fill("headroom", "0,1");
        browser.fill("gpus_per_node", "eight");
        browser.press("Plan");
        assert_eq!(browser.texts("[role=alert] a"), ["Headroom", "GPUs per node"]);

        site.advance();
        for (name, value) in [("headroom", "10%"), ("gpus_per_node", "")] {
            browser.fill(name, value);
        }
        browser.press("Plan");
        browser.shows("900 workloads fit on 129 ×");
        let download = sent_by(browser, "form.downloads");
        assert!(send(site.served.request(Method::POST, token, "/planner.zip").body(download)).text.contains("1g.10gb"));
        browser.press("JSON");
        browser.shows("\"gpus\": 129");
    });
}
