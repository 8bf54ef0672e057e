//! The monthly report and the statements, as pages and as downloads.

use gputhrift_pipeline::stored;
use gputhrift_store::Store;

use super::*;

const SPREAD: &str = "[billing]\nunallocated = 'by-hours'\n";

/// The target of the link with this text.
fn link_named(page: &str, name: &str) -> String {
    let before = page.split_once(&format!("\">{name}</a>")).unwrap_or_else(|| panic!("no `{name}` in {page}")).0;
    before.rsplit_once("href=\"").unwrap().1.replace("&amp;", "&")
}

#[track_caller]
fn assert_has(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no `{phrase}` in {text}");
    }
}

#[test]
fn a_statement_has_the_tenants_charge_in_the_whole_report() {
    let served = Served::fleet("alpha", &(tokens() + SPREAD));
    // In the 144 hours of April, each tenant holds two GPUs and one is free, at 2 an hour.
    let charge = 144.0 * 2.5 * 2.0;
    for (token, filter) in [("operator", ""), ("operator", "&tenant=alpha"), ("alpha", "")] {
        let report = served.json(token, &format!("/api/v1/report?month=2026-04{filter}"));
        let alpha = report["tenants"].as_array().unwrap().iter().find(|one| one["name"] == "alpha").unwrap();
        assert_eq!(alpha["charge"], charge, "{token} {filter}");
    }
    for (token, filter) in [("operator", "&tenant=alpha"), ("alpha", "")] {
        let page = served.get(token, &format!("/monthly?month=2026-04{filter}")).text;
        let download = |name| served.get(token, &link_named(&page, name)).text;
        for text in [&page, &download("Printable HTML")] {
            assert_has(text, &["GPU statement for alpha", "Your charge is $720.00.", "Share of unallocated GPU-hours"]);
            assert_eq!(text.matches("<h1").count(), 1);
        }
        for name in ["Printable HTML", "Charges as CSV", "FOCUS"] {
            assert!(!download(name).contains("zebra"), "{name}");
        }
    }
    assert_eq!(served.get("operator", "/api/v1/report?view=statement&format=html").status, 400);
    assert_eq!(served.get("operator", "/api/v1/report?view=statement&tenant=*&format=html").status, 400);
}

#[test]
fn a_statement_names_rates_and_hides_what_the_operator_pays() {
    let rates = "[[charge]]\nrate = 3\n[[charge]]\nrate = 5\nfrom = 2026-04-03\n";
    let served = Served::fleet("alpha", &(tokens() + rates));
    let page = served.get("operator", "/monthly?month=2026-04&tenant=alpha").text;
    let [html, csv] =
        ["Printable HTML", "Charges as CSV"].map(|name| served.get("operator", &link_named(&page, name)).text);
    assert_has(&html, &["$1,248.00", ">H100", ">$3.00<", ">$5.00<", "Apr 1 to 2<", "Apr 3 to 6<"]);
    assert_has(&html, &["Release the idle GPUs of alpha/alpha-shell."]);
    for secret in ["$2.00", "$576", "store.db", "rate card", "Cost"] {
        assert!(!html.contains(secret), "{secret} in {html}");
    }
    assert_has(&csv, &[",288.00,,USD,", ",960.00,,USD,"]);
}

#[test]
fn a_filter_and_an_unfinished_month_show_in_the_page_and_in_its_downloads() {
    let served = Served::fleet("alpha", &tokens());
    let get = |path: &str| served.get("operator", path).text;
    let page = get("/monthly?month=2026-04&node=alpha-node");
    for text in [&page, &get(&link_named(&page, "Printable HTML"))] {
        assert_has(
            text,
            &["This is not the whole bill. It is filtered to node alpha-node.", "April 2026 is not over."],
        );
    }
    assert_has(&page, &["Remove this filter"]);
    assert_has(&get(&link_named(&page, "Charges as CSV")), &[",filter,whole_month\n", ",node=alpha-node,false\n"]);
    assert_has(&get(&link_named(&page, "FOCUS")), &["x_Filter", ",node=alpha-node,"]);
    assert!(!page.contains("The data covers only"), "{page}");
    assert_has(&get("/monthly?from=2026-03-27&to=2026-03-29"), &["Monthly GPU report: March 2026"]);
    let march = get("/monthly?month=2026-03");
    assert_has(&march, &["The data covers only 6 d of this period of 31 d.", "in the 6 d with data in March 2026"]);
    assert_has(&get("/monthly?month=2026-04"), &[">March 2026 (part)<", ">April 2026 so far<"]);
    assert_has(&served.get("alpha", "/monthly?month=2026-03").text, &["The data covers only 6 d"]);
    assert!(!march.contains("is not over") && !march.contains("not the whole bill"), "{march}");
}

#[test]
fn only_closed_charges_are_called_final() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("store.db");
    let with = |inputs, settings: &str| {
        config(inputs, &format!("{settings}\n{}", tokens()), path.to_str().unwrap(), Some(END))
    };
    let then = with(fleet("alpha"), "[[charge]]\nrate = 3");
    gputhrift_pipeline::sync::sync(&then.inputs, &then.request, &then.store, &gputhrift_sources::Silent).unwrap();
    stored::close(&mut Store::open(&then.store).unwrap(), "2026-03", then.request, true).unwrap();

    let served = Served::start(with(Inputs::default(), "[[charge]]\nrate = 70"));
    for (token, filter) in
        [("operator", "tenant=alpha&model=H100"), ("alpha", "model=H100"), ("alpha", "user=alpha-user")]
    {
        let page = served.get(token, &format!("/monthly?month=2026-03&{filter}")).text;
        // Two GPUs for six days.
        assert_has(&page, &["its charges are final", "Your charge is $864.00."]);
        assert_eq!(page.contains("cannot be narrowed to user=alpha-user"), filter.starts_with("user"));
        assert!(!page.contains("$70.00") && (token == "operator" || !page.contains("zebra")));
    }
    assert_has(&served.get("operator", "/monthly?month=2026-03&model=H100").text, &["are final", "$2,160.00"]);
    let wider = served.get("operator", "/api/v1/report?month=2026-03&user=alpha-user&format=csv&table=chargeback");
    assert_has(wider.headers["content-disposition"].to_str().unwrap(), &["whole-tenant-charges"]);
    assert_has(&wider.text, &[",864.00,", ",not narrowed to user=alpha-user,"]);
    assert!(!served.get("alpha", "/monthly?month=2026-03&user=alpha-user").text.contains("not the whole bill"));
    drop(served);

    let served = Served::start(with(Inputs::default(), "timezone = 'Asia/Tokyo'\n[[charge]]\nrate = 70"));
    let page = served.get("alpha", "/monthly?month=2026-03").text;
    assert_has(&page, &["recalculated, and are not final", "uses another time zone"]);
    assert!(!page.contains("are final") && !page.contains("is final"), "{page}");
}

#[test]
fn a_dismissed_finding_leaves_the_actions_of_the_report() {
    let served = Served::fleet("alpha", &tokens());
    let paths = ["/monthly?month=2026-04&node=alpha-node", "/api/v1/report?month=2026-04&node=alpha-node&format=html"];
    let is_advised = || paths.map(|path| served.get("operator", path).text.contains("should release the idle GPUs"));
    assert_eq!(is_advised(), [true, true]);
    let finding = served.finding("alpha-shell", "month=2026-04");
    let fields = [("id", finding["id"].as_str().unwrap()), ("stage", "dismissed"), ("reason", "on call")];
    assert_eq!(served.post("operator", "/api/v1/findings", &fields).status, 200);
    assert_eq!(is_advised(), [false, false]);
    assert_has(&served.get("operator", paths[1]).text, &["leave out 1 finding marked as done or dismissed"]);
}
