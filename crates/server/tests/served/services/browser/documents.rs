//! The monthly report and the statements, while the store goes on syncing.

use gputhrift_pipeline::stored;
use gputhrift_store::Store;

use super::*;

#[test]
#[ignore = "needs real servers"]
fn a_statement_has_the_share_of_the_unallocated_cost() {
    as_everyone("billing.unallocated = 'by-hours'", |site, browser, token| {
        // In April, zebra holds two GPUs and pays for half of a free one, at 2 an hour.
        for charge in [720.0, 725.0] {
            let whole = site.served.json("operator", "/api/v1/report?month=2026-04");
            let zebra = whole["tenants"].as_array().unwrap().iter().find(|one| one["name"] == "zebra").unwrap();
            assert_eq!(zebra["charge"], charge);
            browser.open(&site.served, "/monthly");
            if token == "operator" {
                browser.choose("tenant", "zebra");
                browser.press("Show");
            }
            browser.shows(&format!("Your charge is ${charge:.2}."));
            browser.shows("Share of unallocated GPU-hours");
            assert!(!browser.texts(".document").concat().contains("alpha"));
            if charge == 720.0 {
                site.advance();
            }
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_closed_month_has_its_closed_charges_under_a_filter() {
    as_everyone("charge = [{ rate = 70 }]", |site, browser, _| {
        let store = site.file.with_file_name("store.db");
        let then = config(Inputs::default(), "charge = [{ rate = 3 }]", store.to_str().unwrap(), None);
        stored::close(&mut Store::open(&then.store).unwrap(), "2026-03", then.request, true).unwrap();
        site.advance();
        for filter in ["model=H100", "user=zebra-user"] {
            browser.open(&site.served, &format!("/monthly?month=2026-03&tenant=zebra&{filter}"));
            browser.shows("its charges are final");
            // Three GPUs for six days.
            browser.shows("Your charge is $1,296.00.");
            browser.lacks("$70.00");
            assert_eq!(browser.text().contains("cannot be narrowed"), filter.starts_with("user"));
        }
        browser.open(&site.served, "/monthly?month=2026-04&tenant=zebra&model=H100");
        browser.shows("$70.00");
        browser.lacks("final");
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_filter_from_the_overview_and_an_unfinished_month_show_in_the_downloads() {
    as_everyone("", |site, browser, token| {
        let charges = || {
            let got = site.served.get(token, &browser.target("Charges as CSV"));
            (got.headers["content-disposition"].to_str().unwrap().to_owned(), got.text)
        };
        browser.unfold("Dates and filters");
        browser.fill("workload", "zebra-shell");
        browser.press("Apply");
        site.advance();
        browser.press("Monthly");
        for words in ["Workload: zebra-shell", "This is not the whole bill", "April 2026 is not over", "Still to come"]
        {
            browser.shows(words);
        }
        let (name, part) = charges();
        assert!(name.contains("charges_") && name.contains("workload-zebra-shell_2026-04.csv"), "{name}");
        // One GPU for 145 hours.
        assert!(
            part.contains(",290.00,") && part.contains("workload=zebra-shell") && part.ends_with(",false\n"),
            "{part}"
        );

        browser.follow("//p[@class='chips']/a");
        browser.lacks("This is not the whole bill");
        let (name, whole) = charges();
        assert!(!name.contains("workload") && whole.contains(",580.00,") && !whole.contains("workload="), "{whole}");

        browser.resize(390);
        assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= 390"), true);
        browser.resize(1280);
        browser.press("March 2026");
        browser.lacks("is not over");
        browser.lacks("Still to come");
    });
}
