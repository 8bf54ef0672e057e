//! Closed months under a filter, and what the monthly report compares.

use gputhrift_ledger::{AccessScope, Filter};
use gputhrift_pipeline::period::Period;
use gputhrift_report::{Audience, CsvTable};
use gputhrift_testbed::on_both_databases;

use super::*;

on_both_databases!(
    a_closed_month_has_its_closed_charges_under_every_filter,
    a_statement_that_a_released_version_closed_follows_a_filter,
    preemptions_idle_hours_and_pue_are_set_against_last_month,
);

fn month(name: &str, settings: &str) -> Request {
    Request { period: Period::month(name, &jiff::tz::TimeZone::UTC).unwrap(), ..request(settings) }
}

fn page(report: &Report, audience: Audience) -> String {
    Report { audience, ..report.clone() }.render(Format::Markdown, 10).replace(['\\', '*'], "")
}

fn one(name: &str) -> Vec<String> {
    vec![name.to_owned()]
}

fn a_closed_month_has_its_closed_charges_under_every_filter(databases: &Databases) {
    let gpus = ["n1,0,H100,vision,ada,a", "n2,0,H100,vision,bob,b", "n3,0,L4,vision,bob,c", "n4,0,L4,speech,eve,d"];
    let rows = (0..30 * 288).flat_map(|step| gpus.map(|gpu| format!("{},{gpu},50\n", START + step * 5 * MINUTE)));
    let table = format!("timestamp,node,gpu,model,tenant,user,workload,gpu_util\n{}", rows.collect::<String>());
    let kept = Kept::of(databases, &file(&table));
    let then = month("2026-04", "charge = [{ rate = 1 }, { model = 'H100', rate = 3 }]");
    stored::close(&mut kept.open(), "2026-04", then, false).unwrap();
    let saved = stored::statement(&mut kept.open(), "2026-04", 0, Format::Html).unwrap().0;
    assert_says(&saved, &["these charges are final"]);

    let today = month("2026-04", "charge = [{ rate = 100 }]");
    let under = |filter| kept.report(Request { filter, ..today.clone() });
    let all = Filter::default;
    for (filter, hourly) in [
        (Filter { models: one("H100"), ..all() }, 6.0),
        (Filter { models: one("L4"), tenants: one("speech"), ..all() }, 1.0),
        (Filter { nodes: one("n2"), ..all() }, 3.0),
        (Filter { users: one("ada"), ..all() }, 7.0),
        (Filter { workloads: one("d"), ..all() }, 1.0),
    ] {
        let report = under(filter.clone());
        assert_near(report.chargeback.revenue, 720.0 * hourly);
        assert!(report.chargeback.is_final());
        let is_wider = !filter.users.is_empty() || !filter.workloads.is_empty();
        assert_eq!(page(&report, Audience::Monthly).contains("cannot be narrowed to"), is_wider, "{filter:?}");
    }
    let csv = under(Filter { users: one("ada"), models: one("L4"), ..all() });
    assert!(csv.chargeback.lines.is_empty(), "ada used no L4");
    let csv =
        under(Filter { users: one("bob"), models: one("L4"), ..all() }).render(Format::Csv(CsvTable::Chargeback), 0);
    assert!(csv.ends_with(",\"model=L4, not narrowed to user=bob\",true\n") && !csv.contains("speech"), "{csv}");

    let of_one_user = under(all().confined(AccessScope::of_user("ada")));
    let of_one_day = kept.report(during(START, START + DAY, "charge = [{ rate = 100 }]"));
    for (report, hours) in [(of_one_user, 720.0), (of_one_day, 96.0)] {
        assert_near(report.chargeback.revenue, hours * 100.0);
        assert!(!report.chargeback.is_final());
        assert_says(&page(&report, Audience::Tenant), &["are not final"]);
    }
}

fn a_statement_that_a_released_version_closed_follows_a_filter(databases: &Databases) {
    for format in 1..=gputhrift_store::FORMAT {
        let kept = super::formats::in_format(databases, format);
        let today = month("2026-04", "charge = [{ rate = 100 }]");
        let under = |filter| kept.report(Request { filter, ..today.clone() });
        let whole = under(Filter::default());
        // The fixture's statement.md has this total.
        assert_says(&page(&whole, Audience::Monthly), &["| Total | $169.33 |"]);
        let of_model = under(Filter { models: one("V100"), ..Filter::default() });
        let lines = whole.chargeback.lines.iter().filter(|line| line.model.as_ref().unwrap().contains("V100"));
        let wanted: f64 = lines.filter_map(|line| line.charge).sum();
        assert!(wanted > 0.0);
        assert_near(of_model.chargeback.revenue, wanted);
        let statement = page(&under(Filter { tenants: one("analytics"), ..Filter::default() }), Audience::Tenant);
        assert_says(&statement, &["Your charge is $37.6", "final", "| $1.00 |"]);
    }
}

fn preemptions_idle_hours_and_pue_are_set_against_last_month(databases: &Databases) {
    let mut jobs = "JobID|Account|User|Start|End|State|NodeList|AllocTRES\n".to_owned();
    for (id, day) in ["04-03", "04-09", "04-20", "05-11"].into_iter().enumerate() {
        jobs += &format!("{}|a|u|2026-{day}T01:00:00|2026-{day}T05:00:00|PREEMPTED|n2|gres/gpu=2\n", id + 1);
    }
    // The GPU is idle on the first 3 days of April, and on none of May.
    let row =
        |step: i64| format!("{},n1,0,H100,b,job,{}\n", START + step * 5 * MINUTE, if step < 3 * 288 { 0 } else { 80 });
    let table =
        format!("timestamp,node,gpu,model,tenant,workload,gpu_util\n{}", (0..61 * 288).map(row).collect::<String>());
    let may = |kept: &Kept, facility: &str| {
        let site = inputs(&[("facility.csv", facility.as_bytes())]).streams;
        let options = AuditOptions::new(&Silent).with_site_data().with_history();
        let audit = Audit::run(&Inputs { site, ..kept.inputs() }, month("2026-05", ""), options).unwrap();
        page(&by_tenant(&audit), Audience::Monthly)
    };
    let kept = Kept::of(databases, &inputs(&[("usage.csv", table.as_bytes()), ("jobs", jobs.as_bytes())]));
    assert_says(
        &may(&kept, "month,pue\n2026-04,1.4\n2026-05,1.55\n"),
        &[
            "| April 2026 | May 2026 | Change |",
            "| Idle share of allocated GPU-hours | 10.0% | 0.0% | -10.0 points |",
            "| Preempted runs | 3 | 1 | -2 |",
            "(PUE) | 1.40 | 1.55 | +0.15 |",
        ],
    );
    let without_a_scheduler = may(&Kept::of(databases, &file(&table)), "month,pue\n2026-04,1.4\n");
    assert_says(&without_a_scheduler, &["(PUE) | 1.40 | unknown |  |"]);
    assert!(!without_a_scheduler.contains("Preempted"));
}
