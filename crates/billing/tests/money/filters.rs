//! A filter chooses a statement's lines, and never changes them.

use gputhrift_ledger::{AccessScope, Dimension, Filter};
use gputhrift_pipeline::Audit;
use gputhrift_report::{Audience, CsvTable, Format, Report};
use gputhrift_scenario::*;

use crate::cloud::audit;

const NODES: [&str; 6] =
    ["n1 3 tenant=a", "n2 1 tenant=b", "n3 4", "n4 2 tenant=a model=L4", "n5 1 model=L4", "n6 1 tenant=c model=L4"];

fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

fn through(audit: &Audit, filter: &Filter) -> Report {
    audit.report_of(&audit.view_through(filter), &[Dimension::Tenant])
}

/// Without the last two columns, which describe the report.
fn rows(report: &Report) -> Vec<String> {
    let csv = report.render(Format::Csv(CsvTable::Chargeback), 0);
    csv.lines().skip(1).map(|row| row.split(",gpu-hour,").next().unwrap().to_owned()).collect()
}

#[test]
fn the_lines_of_a_tenant_or_a_model_are_those_of_the_whole_report_to_the_cent() {
    for rule in ["own-line", "by-cost", "by-hours", "evenly"] {
        let audit = audit(
            &NODES,
            &format!(
                "price = [{{ rate = 1.0007 }}, {{ model = 'L4', rate = 0.3333 }}]\nbilling.unallocated = '{rule}'
                reservation = [{{ tenant = 'a', model = 'H100', gpus = 2, rate = 0.7 }}]"
            ),
        );
        let whole = rows(&by_tenant(&audit));
        let of = |word: &str| whole.iter().filter(|row| row.contains(word)).cloned().collect::<Vec<_>>();
        for tenant in ["a", "b", "c"] {
            let mut own = whole.clone();
            own.retain(|row| row.starts_with(&format!("{tenant},")));
            assert!(!own.is_empty());
            let asked = Filter { tenants: names(&[tenant]), ..Filter::default() };
            let signed_in = Filter::default().confined(AccessScope { tenants: names(&[tenant]), user: None });
            assert_eq!(rows(&through(&audit, &asked)), own, "{rule}");
            assert_eq!(rows(&through(&audit, &signed_in)), own, "{rule}");
        }
        for model in ["L4", "H100"] {
            let filter = Filter { models: names(&[model]), ..Filter::default() };
            assert_eq!(rows(&through(&audit, &filter)), of(model), "{rule}");
        }
    }
}

#[test]
fn a_tenant_gets_its_share_of_the_unallocated_cost() {
    let audit = audit(&NODES, "price = [{ rate = 1 }]\nbilling.unallocated = 'by-hours'");
    // `a` holds 50 of the 70 allocated hours, and 50 more are free.
    let report = through(&audit, &Filter { tenants: names(&["a"]), ..Filter::default() });
    assert_near(report.tenants[0].charge, 50.0 + 50.0 * 50.0 / 70.0);
    assert!(report.chargeback.notes.is_empty());

    // A tenant must not learn how busy another node was.
    let on_node = Filter { nodes: names(&["n3"]), ..Filter::default() };
    let report = through(&audit, &on_node.confined(AccessScope { tenants: names(&["a"]), user: None }));
    assert!(report.chargeback.lines.is_empty());
    assert_says(&report.chargeback.notes.concat(), &["belongs to a whole tenant"]);
}

#[test]
fn hours_that_a_reservation_covers_stay_covered_under_a_filter() {
    let audit = audit(&NODES, "charge = [{ rate = 3 }]\nreservation = [{ tenant = 'a', gpus = 2, rate = 2 }]");
    let report = through(&audit, &Filter { nodes: names(&["n1"]), ..Filter::default() });
    assert_near(report.tenants[0].charge, 10.0 * 3.0);
    assert_says(&report.chargeback.notes.concat(), &["Reservations belong to whole tenants"]);
}

#[test]
fn beside_a_rate_card_a_statement_does_not_show_the_price_of_each_model() {
    let settings = "price = [{ rate = 2 }, { model = 'L4', rate = 0.75 }]\ncharge = [{ rate = 3 }]
        billing.unallocated = 'evenly'";
    let report = through(&audit(&NODES, settings), &Filter { tenants: names(&["b"]), ..Filter::default() });
    let page = report.render_for(Audience::Tenant, Format::Markdown, 10).replace('\\', "");
    // A third of 40 free hours at 2, and of 10 at 0.75.
    assert_says(&page, &["| Several | Apr 1 | 16.67 | $1.75 | $29.1"]);
    assert!(!page.contains("$2.00") && !page.contains("$0.75"), "{page}");
}
