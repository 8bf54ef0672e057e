//! The views, the budget, and names that must stay text.

use gputhrift_pipeline::fixes::{self, SavingsBudget};
use gputhrift_report::{Audience, Format};
use gputhrift_scenario::site::hostile;

use super::simulated::BEFORE;
use super::*;

#[test]
fn a_hostile_name_stays_text_in_every_view_and_file() {
    let audit = hostile();
    let mut report = by_tenant(&audit);
    for audience in [Audience::Operator, Audience::Monthly, Audience::Weekly, Audience::Daily, Audience::Tenant] {
        report.audience = audience;
        let [html, markdown, text] =
            [Format::Html, Format::Markdown, Format::Text { width: 200 }].map(|format| report.render(format, 10));
        assert!(
            html.contains("&lt;script&gt;")
                && !html.contains("<script")
                && !markdown.contains("<script>")
                && !text.contains("\u{1b}[2J"),
            "{audience:?}"
        );
    }
    let mut scripts = fixes::files(&audit, &report);
    scripts.retain(|(name, _)| name.ends_with(".sh"));
    assert!(scripts.iter().any(|(name, _)| *name == "off-peak/slurm.sh"));
    for (name, text) in scripts {
        assert!(!text.contains("touch x"), "{name}");
    }
}

#[test]
fn the_monthly_pages_come_in_order_and_load_nothing() {
    let html = BEFORE.2.render(Format::Html, 10);
    let headings = [
        "The GPUs cost",
        "a month can be cut, which is",
        "Do these first",
        "Cost per useful GPU-hour",
        "Idle share of allocated",
        "Top offenders",
        "Savings by lever",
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
        SavingsBudget::parse(budget).unwrap().check(&report(
            &Scenario::default().held(0, "t", &[(UTIL, script)]),
            &[],
            request,
        ))
    };
    let half_idle = "90*300 0*300";
    assert!(
        ["300", "40%"].iter().all(|budget| matches!(check(budget, half_idle, flat_price("")), Err(Error::Breach(_))))
    );
    assert!(["400", "50%"].iter().all(|budget| check(budget, half_idle, flat_price("")).is_ok()));
    for unknown in [check("400", half_idle, request("indicative_prices = false")), check("400", "0*9", flat_price(""))]
    {
        assert!(matches!(unknown, Err(error) if error.is_failure()));
    }
}
