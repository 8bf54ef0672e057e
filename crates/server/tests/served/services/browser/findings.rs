//! Reading and deciding findings while the store goes on syncing.

use super::*;

fn link_of(site: &Site, ending: &str) -> String {
    format!("/finding?id={}", site.served.finding(ending, "")["id"].as_str().unwrap())
}

#[test]
#[ignore = "needs real servers"]
fn a_tenants_findings_are_the_fleets_and_leave_the_lists_when_done() {
    as_everyone("", |site, browser, token| {
        site.advance();
        let all = site.served.json("operator", "/api/v1/report");
        let own = all["findings"].as_array().unwrap().iter().filter(|finding| finding["tenant"] == "zebra");
        let own: Vec<&Value> = own.collect();
        browser.open(&site.served, "/findings?view=table");
        browser.unfold("Dates and filters");
        browser.fill("tenant", " zebra ");
        browser.press("Apply");
        let (names, amounts) = (browser.texts("#findings tbody .ticked"), browser.texts("[data-title='Per month']"));
        assert!(own.len() >= 2 && own.len() == names.len(), "{names:?}");
        for ((finding, name), amount) in own.iter().zip(names).zip(amounts) {
            let expected = finding["monthly_saving"]["expected"].as_f64().unwrap();
            let shown: f64 = amount.replace(['$', ','], "").parse().unwrap();
            assert!(finding["subject"] == name && (shown - expected).abs() <= 0.5, "{name}: {amount}, {expected}");
        }

        let fixes = || site.served.get("operator", "/fixes.zip?tenant=zebra").text;
        assert!(fixes().contains("zebra-shell") && fixes().contains("zebra-notebook"));
        browser.press("zebra/zebra-shell");
        site.advance();
        browser.choose("stage", "done");
        browser.press("Save");
        browser.press("Back to the list");
        browser.shows("Tenant: zebra");
        browser.find("//*[@id='findings']");
        browser.lacks("zebra/zebra-shell");
        browser.press("Overview");
        assert!(browser.texts(".actions").concat().contains("Release the idle GPUs of zebra/zebra-notebook"));

        browser.press("Findings");
        if browser.runs_scripts {
            browser.unfold("Decide on the selected");
            browser.click("//button[.='Select all shown']");
        } else {
            for number in 1..=browser.texts(".groups > li").len() {
                browser.click(&format!("(//ul[@class='groups']/li/input)[{number}]"));
            }
            browser.unfold("Decide on the selected");
        }
        browser.choose("new_stage", "dismissed");
        browser.press("Save for the selected findings");
        assert_eq!(browser.texts(".field .error"), ["A reason is required to dismiss a finding."]);
        browser.fill("reason", "kept for a demo");
        browser.press("Save for the selected findings");
        browser.shows("No matching findings");
        site.advance();
        browser.press("Overview");
        browser.shows("Nothing is left to do.");
        assert!(!fixes().contains("zebra-shell") && !fixes().contains("zebra-notebook"), "{token}");

        browser.press("Savings");
        browser.shows("Tenant: zebra");
        browser.shows("zebra/zebra-shell");
    });
}

#[test]
#[ignore = "needs real servers"]
fn two_people_keep_both_changes_or_get_a_conflict() {
    as_everyone("", |site, browser, _| {
        let stored = || site.served.finding("zebra-notebook", "");
        let id = stored()["id"].as_str().unwrap().to_owned();
        let colleague = |fields: &[(&str, &str)]| {
            let got = site.served.post("operator", "/api/v1/findings", &[&[("id", id.as_str())], fields].concat());
            assert_eq!(got.status, 200, "{}", got.text);
        };
        browser.open(&site.served, &link_of(site, "zebra-notebook"));
        colleague(&[("stage", "done"), ("done_on", "2026-04-01")]);
        site.advance();
        browser.fill("reason", "asked the owner");
        browser.press("Save");
        let both = stored();
        assert_eq!([&both["stage"], &both["reason"]], ["done", "asked the owner"]);
        browser.shows("Measured capacity per month $1,460");

        colleague(&[("assignee", "ada"), ("reason", "she will do it")]);
        browser.fill("assignee", "grace");
        browser.press("Save");
        browser.shows("Someone else has changed this to “ada”");
        assert_eq!(stored()["assignee"], "ada");
        browser.press("Save");
        assert_eq!([&stored()["assignee"], &stored()["reason"]], ["grace", "she will do it"]);

        for stage in ["open", "done"] {
            browser.choose("stage", stage);
            browser.press("Save");
            browser.shows("Done on 2026-04-01");
            browser.shows("Measured capacity per month $1,460");
        }
    });
}
