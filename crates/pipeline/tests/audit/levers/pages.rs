//! The views, the budget, and names that must stay text.

use gputhrift_pipeline::fixes::{self, Budget};
use gputhrift_report::{Audience, Format};

use super::simulated::BEFORE;
use super::*;

pub const HOSTILE: &str = "<script>a</script>$(touch x)`id`'&\u{1b}[2J";

/// A tenant of that name, with a finding of each kind that has a file.
pub fn hostile() -> Audit {
    let (fleet, ..) = &*BEFORE;
    let mut table = String::new();
    std::io::Read::read_to_string(
        &mut gputhrift_fleetsim::formats::CsvStream::new(fleet.clone().into(), b','),
        &mut table,
    )
    .unwrap();
    let table = ["search", "assistant", "vision"]
        .iter()
        .fold(table, |table, name| table.replace(&format!(",{name},"), &format!(",{HOSTILE},")));
    let tables = gputhrift_fleetsim::site::tables(1, fleet.spec.times, false);
    let request = Request::new(gputhrift_pipeline::demo::Demo::settings(), fleet.spec.times.end);
    with_site(&[&table], &tables.iter().map(|(_, text)| text.as_str()).collect::<Vec<_>>(), request).unwrap()
}

#[test]
fn a_hostile_name_stays_text_in_every_view_and_file() {
    let audit = hostile();
    let mut report = by_tenant(&audit);
    for audience in
        [Audience::Operator, Audience::Monthly, Audience::Weekly, Audience::Daily, Audience::Tenant]
    {
        report.audience = audience;
        let [html, markdown, text] = [Format::Html, Format::Markdown, Format::Text { width: 200 }]
            .map(|format| report.render(format, 10));
        assert!(
            html.contains("&lt;script&gt;")
                && !html.contains("<script")
                && !markdown.contains("<script>")
                && !text.contains("\u{1b}[2J"),
            "{audience:?}"
        );
    }
    let folder = tempfile::TempDir::new().unwrap();
    assert!(fixes::emit(folder.path(), &audit, &report).unwrap() > 12);
    for script in ["spot/qos.sh", "off-peak/slurm.sh", "power-cap/cap-node.sh"] {
        let text = std::fs::read_to_string(folder.path().join(script)).unwrap();
        assert!(text.lines().all(|line| line.starts_with('#') || !line.contains("touch x")), "{text}");
    }
}

#[test]
fn the_monthly_pages_come_in_order_and_load_nothing() {
    let html = BEFORE.2.render(Format::Html, 10);
    let headings = [
        "Per useful GPU-hour",
        "Do these first",
        "Top offenders",
        "Savings by lever",
        ">Quantization",
        ">Cooling",
        ">Checklist",
        "By tenant",
    ];
    assert!(headings.map(|heading| html.find(heading).unwrap()).is_sorted());
    assert!(["src=", "href=", "url(", "@import"].iter().all(|link| !html.contains(link)));
    let of_actions: f64 = BEFORE.2.actions.iter().filter_map(|action| action.cash.expected).sum();
    assert_near(BEFORE.2.savings.cash.expected, of_actions);
}

#[test]
fn a_budget_is_breached_kept_or_not_known() {
    let check = |budget: &str, script: &str, request: Request| {
        Budget::parse(budget).unwrap().check(&report(
            &Scenario::default().held(0, "t", &[(UTIL, script)]),
            &[],
            request,
        ))
    };
    let half_idle = "90*300 0*300";
    assert!(
        ["300", "40%"]
            .iter()
            .all(|budget| matches!(check(budget, half_idle, flat_price("")), Err(Error::Breach(_))))
    );
    assert!(["400", "50%"].iter().all(|budget| check(budget, half_idle, flat_price("")).is_ok()));
    for unknown in
        [check("400", half_idle, request("indicative_prices = false")), check("400", "0*9", flat_price(""))]
    {
        assert!(matches!(unknown, Err(Error::Failure(_))));
    }
}
