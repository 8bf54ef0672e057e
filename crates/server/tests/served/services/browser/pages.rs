//! Finding things, reading charts, and how every page looks.

use std::process::Command;

use super::driver::ENTER;
use super::*;

const LONG_NAME: &str = "research_platform_multimodal_pretraining_experiments_group42";

#[test]
#[ignore = "needs real servers"]
fn an_operator_walks_the_main_paths_by_keyboard() {
    let (served, browser) = (Served::fleet(HOSTILE, &tokens()), Browser::new(true));
    browser.open(&served, "/usage");
    browser.fill("token", "operator");
    browser.press("Sign in");
    browser.shows(HOSTILE);

    let first = || browser.texts("#usage tbody td")[0].clone();
    assert_eq!(first(), "zebra");
    browser.press("Useful");
    assert_eq!(first(), HOSTILE);
    for link in ["zebra", "zebra-user", "zebra/zebra-shell"] {
        browser.press(link);
    }
    browser.shows("Idle, and for 30 min or more");

    browser.fill("q", "RA-NO");
    browser.press("Search");
    browser.press("zebra-node");
    browser.shows("gpu2");

    browser.open(&served, &format!("/finding?id={}", served.finding("zebra-shell", "")["id"].as_str().unwrap()));
    browser.devtools(
        "Browser.grantPermissions",
        json!({ "permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"] }),
    );
    browser.type_into("//button[.='Copy']", ENTER);
    browser.find("//button[.='Copied']");
    let shown = browser.string("document.querySelector('.copy > :first-child').textContent");
    assert!(!shown.is_empty() && browser.string("navigator.clipboard.readText()") == shown);

    for link in ["gputhrift", "Planner", "Plan"] {
        browser.press(link);
    }
    browser.shows("MIG");
    for link in ["What if", "Sharing", "Calculate"] {
        browser.press(link);
    }
    browser.shows("Time-slicing");

    // A breach of the content security policy would be here, as would a file that is missing.
    assert_eq!(browser.ask("/se/log", json!({ "type": "browser" })), json!([]));
    browser.press("Sign out operator");
    browser.shows("for a token");
}

#[test]
#[ignore = "needs real servers"]
fn chosen_dates_stay_and_a_chart_keeps_its_empty_days() {
    as_everyone("", |site, browser, _| {
        browser.open(&site.served, "/usage?workload=zebra-notebook");
        browser.unfold("Dates and filters");
        browser.fill_date("first_day", "2026-03-29");
        browser.fill_date("last_day", "2026-04-03");
        browser.press("Apply");
        let copied = browser.string("location.pathname + location.search");
        site.advance();
        browser.open(&site.served, &copied);
        browser.shows("2026-03-29 00:00 to 2026-04-04 00:00");

        // The notebook ran on three of the six days.
        let places = browser
            .evaluate("Array.from(document.querySelector('.plot').querySelectorAll('i'), one => one.style.left)");
        assert_eq!(places, json!(["0%", "16.667%", "33.333%", "50%", "66.667%", "83.333%"]));
        browser.click("(//summary[.='Show the values'])[2]");
        let rows = browser.texts("figure details[open] tbody tr");
        assert_eq!([&rows[2], &rows[3]], ["2026-03-31 0 24.0", "2026-04-01 no value 0"]);
        if browser.runs_scripts {
            let reading = || browser.texts("figure output")[1].clone();
            browser.type_into("(//div[@class='plot'])[2]", "\u{e011}\u{e014}");
            assert_eq!(reading(), "2026-03-30. Useful: 0 · Allocated: 24.0");
            for (kind, offset, day) in [("mouse", 30, "2026-04-01"), ("touch", -30, "2026-03-31")] {
                let plot = browser.evaluate("document.querySelectorAll('.plot')[1]");
                let steps = json!([
                    { "type": "pointerMove", "origin": plot, "x": offset, "y": 0 },
                    { "type": "pointerDown", "button": 0 },
                    { "type": "pointerUp", "button": 0 },
                ]);
                let pointer =
                    json!({ "type": "pointer", "id": kind, "parameters": { "pointerType": kind }, "actions": steps });
                browser.ask("/actions", json!({ "actions": [pointer] }));
                assert!(reading().starts_with(day), "{kind}: {}", reading());
            }
        }

        // The filter can be edited without losing the dates, and a period from the list replaces them.
        browser.unfold("Dates and filters");
        browser.fill("workload", "zebra-shell");
        browser.press("Apply");
        browser.shows("Workload: zebra-shell");
        browser.shows("2026-03-29 00:00 to 2026-04-04 00:00");
        browser.choose("period", "2026-04");
        browser.press("Apply");
        browser.shows("2026-04-01 00:00 to");
        let periods = browser.texts("select[name=period] option");
        assert_eq!(periods[periods.len() - 2..], ["April 2026 (so far)", "March 2026"]);
    });
}

pub fn axe() -> String {
    output(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/web-tools.sh")).arg("axe"))
}

/// The page is wider than the window, or a table hides something to its right. Only a heat map may do that.
const OVERFLOWS: &str = "Array.from(document.querySelectorAll('html, .table:not(#nodes)'))\
    .filter(one => one.scrollWidth > one.clientWidth + 1).map(one => one.id || one.tagName)";

const SERIOUS_FAULTS: &str = "axe.run().then(result => result.violations\
    .filter(one => ['serious', 'critical'].includes(one.impact))\
    .map(one => one.id + ': ' + one.nodes.slice(0, 3).map(node => node.html.slice(0, 150))))";

/// Returns what is wrong with the open page, at both widths and in both themes.
pub fn faults(browser: &Browser, axe: &str) -> Vec<String> {
    let mut faults = Vec::new();
    browser.ask("/execute/sync", json!({ "script": axe, "args": [] }));
    for (width, theme) in [(1280, "light"), (1280, "dark"), (390, "light"), (390, "dark")] {
        browser.resize(width);
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": theme }] });
        browser.devtools("Emulation.setEmulatedMedia", features);
        for found in [OVERFLOWS, SERIOUS_FAULTS].map(|check| browser.evaluate(check)) {
            faults.extend(found.as_array().unwrap().iter().map(|fault| format!("{width} px, {theme}: {fault}")));
        }
    }
    browser.resize(1280);
    faults
}

#[test]
#[ignore = "needs real servers"]
fn every_page_fits_and_has_no_serious_accessibility_fault() {
    let (served, browser, axe) = (Served::fleet(LONG_NAME, &tokens()), Browser::new(true), axe());
    let [id, other] =
        ["42-shell", "zebra-notebook"].map(|name| served.finding(name, "")["id"].as_str().unwrap().to_owned());
    served.post("operator", "/api/v1/findings", &[("id", &other), ("stage", "done"), ("done_on", "2026-04-01")]);
    let pages = ROUTES.iter().filter(|route| !route.is_post).map(|route| route.path);
    let pages = pages.filter(|path| served.get("operator", path).text.starts_with("<!DOCTYPE"));
    let mut paths: Vec<String> = pages.map(str::to_owned).collect();
    assert!(paths.len() >= 18, "{paths:?}");
    paths.extend([
        format!("/finding?id={id}"),
        format!("/finding?id={other}"),
        format!("/findings?stage=all&open={id}"),
        format!("/monthly?tenant={LONG_NAME}"),
        format!("/node?name={LONG_NAME}-node"),
        format!("/usage?tenant={LONG_NAME}&by=workload"),
        format!("/workload?subject={LONG_NAME}-shell"),
    ]);
    let others = "/findings?view=table /search?q=e /planner?run=1&count=9&memory=9&gpu=h100 /planner?run=1&count=x \
        /capacity?run=1 /whatif?lever=sharing&run=1&count=9";
    paths.extend(others.split(' ').map(str::to_owned));
    browser.sign_in(&served, "operator");
    let mut all = Vec::new();
    for path in &paths {
        browser.open(&served, path);
        all.extend(faults(&browser, &axe).into_iter().map(|fault| format!("{path} at {fault}")));
    }
    assert!(all.is_empty(), "{}", all.join("\n"));

    browser.evaluate("document.body.insertAdjacentHTML('beforeend', '<input style=\"width:2000px\">')");
    assert_eq!(faults(&browser, &axe).len(), 8, "the checks notice a wide field without a label");
}
