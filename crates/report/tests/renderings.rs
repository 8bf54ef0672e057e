//! What the renderings show: sums that hold, stars on assumptions, and names that stay text.

use std::sync::Arc;

use gputhrift_ledger::Dimension;
use gputhrift_model::time::{HOUR, MINUTE};
use gputhrift_pipeline::{Audit, Inputs, demo};
use gputhrift_report::{Audience, CsvTable, Format, Report};
use gputhrift_scenario::*;
use gputhrift_sources::Silent;

fn simulated(seed: u64) -> Audit {
    let fleet = Arc::new(small_fleet(seed, 31 * HOUR + 7 * MINUTE, 7 * MINUTE));
    Audit::run(&Inputs { streams: vec![demo::table("fleet", fleet)], ..Inputs::default() }, request(""), &Silent)
        .unwrap()
}

/// A figure in units of its last digit.
fn units(cell: &str) -> i64 {
    cell.chars().filter(char::is_ascii_digit).collect::<String>().parse().unwrap_or(0)
}

#[test]
fn displayed_parts_add_up_to_displayed_totals() {
    for seed in 0..6 {
        let report = simulated(seed).report(&[Dimension::Workload]);
        let markdown = report.render(Format::Markdown, 3);
        for (first_title, columns) in [("| State", 2..4), ("| Workload | GPU-hours", 1..6)] {
            let table = markdown.split("\n\n").find(|block| block.starts_with(first_title)).unwrap();
            let rows: Vec<Vec<&str>> = table.lines().skip(2).map(|line| line[1..].split('|').collect()).collect();
            let (total, parts) = rows.split_last().unwrap();
            for column in columns {
                assert_eq!(
                    parts.iter().map(|row| units(row[column])).sum::<i64>(),
                    units(total[column]),
                    "seed {seed}\n{table}"
                );
            }
        }
        let csv = report.render(Format::Csv(CsvTable::Breakdown), 3);
        let rows: Vec<Vec<i64>> = csv.lines().skip(1).map(|line| line.split(',').map(units).collect()).collect();
        assert!(
            rows.iter().all(|row| row[1] == row[2] + row[3] && row[3] == row[4] + row[5] + row[7] + row[8]),
            "{csv}"
        );
        assert_eq!(
            rows.iter().map(|row| row[11]).sum::<i64>(),
            (report.fleet.totals.cost.unwrap() * 100.0).round() as i64
        );
    }
}

#[test]
fn indicative_money_is_starred_and_a_sites_own_is_not() {
    let scenario = Scenario::default().held(0, "t", &[(UTIL, "90*60 0*120")]);
    let assumed = by_tenant(&scenario.audit(request(""))).render(Format::Text { width: 200 }, 10);
    assert!(assumed.lines().filter(|line| line.contains('$')).all(|line| line.contains('*')), "{assumed}");
    assert_says(&assumed, &["* These amounts assume"]);
    assert!(!scenario.report().render(Format::Text { width: 200 }, 10).contains('*'));
}

#[test]
fn hostile_names_stay_text() {
    let name = "=cmd|<img/src=x>[a](b)\u{1b}[2J\\n@all";
    let audit =
        Scenario::default().gpu(0, &format!("namespace={name} pod=p"), &[(UTIL, "0*120")]).audit(flat_price(""));
    let report = by_tenant(&audit);
    let explanation = audit.explain("p").unwrap();
    let text = Format::Text { width: 200 };
    for page in [report.render(text, 10), explanation.render(text)] {
        assert!(!page.contains("\u{1b}[2J") && page.contains("\\u{1b}[2J\\n@all"), "{page}");
    }
    assert_says(&report.render(Format::Markdown, 10), &[r"| =cmd\|\<img/src=x\>\[a\](b)\\u{1b}\[2J\\n\@all |"]);
    for table in [CsvTable::Breakdown, CsvTable::Findings] {
        assert_says(&report.render(Format::Csv(table), 10), &["\"'=cmd|"]);
    }
    let json: serde_json::Value = serde_json::from_str(&report.render(Format::Json, 10)).unwrap();
    assert_eq!(json["tenants"][0]["name"], name.replace("\\n", "\n"));
}

#[test]
fn an_explanation_gives_the_timeline_and_the_rules() {
    let metrics = [(UTIL, "90*60 100*60 -*30 0*90"), (DRAM, "0.4*60 0*60"), (POWER, "500*60 150*60")];
    let audit = Scenario::default().held(0, "a", &metrics).held(1, "b", &[(UTIL, "50*10")]).audit(flat_price(""));
    let explanation = audit.explain("a/job").unwrap();
    let timeline: Vec<_> =
        explanation.devices[0].timeline.iter().map(|stretch| (stretch.state, stretch.hours)).collect();
    assert_eq!(timeline, [("working", 1.0), ("stuck", 1.0), ("unmeasured", 0.5), ("dormant", 1.5)]);
    assert_eq!(explanation.totals.cost, tenant(&by_tenant(&audit), "a").cost);
    let strip = format!("{}{}", "█".repeat(15), "!".repeat(15));
    assert_says(&explanation.render(Format::Text { width: 200 }), &[&strip, "memory traffic under 2%", "tell its"]);
    assert_says(&refusal(audit.explain("job")), &["a/job, b/job"]);
    assert_says(&refusal(audit.explain("a/jbo")), &["did you mean `a/job`?"]);
}

#[test]
fn a_narrow_table_wraps_its_words_and_loses_none() {
    let bill = bills::Focus::default().on_demand("i-1", 0..24, 24.0, 240.0);
    let cluster = bills::cluster(&[("a", "i-1", 0), ("the-first-of-two-nodes", "i-2", 0), ("the-second", "i-3", 0)]);
    let report = by_tenant(&Scenario::default().beside(&[&cluster, &bill.csv()], first_hours(24, "")));
    let text = report.render(Format::Text { width: 72 }, 0);
    let table = text.split("\n\n").find(|block| block.contains("Mainly from")).unwrap();
    assert!(table.lines().all(|line| line.chars().count() <= 76) && !table.contains('…'), "{table}");
    assert_says(table, &["Nodes without a", "price", "the-first-of-two-nodes", "the-second"]);
}

#[test]
fn the_monthly_report_has_no_hints_no_empty_sections_and_no_actions_that_save_nothing() {
    for seed in 0..3 {
        let report = Report { audience: Audience::Monthly, ..by_tenant(&simulated(seed)) };
        let page = report.render(Format::Markdown, 10).replace('\\', "");
        for hint in ["`", " --g", "[[", "Read ", "It needs", "nothing to gain"] {
            assert!(!page.contains(hint), "{hint} in {page}");
        }
        let blocks: Vec<&str> = page.split("\n\n").collect();
        assert!(blocks.windows(2).all(|pair| !pair.iter().all(|block| block.starts_with("## "))), "{page}");
        let after = |heading: &str| blocks[blocks.iter().position(|block| *block == heading).unwrap() + 1];
        let first: Vec<&str> = after("## Do these first").lines().collect();
        assert!(
            first.len() == 3 && first.iter().all(|line| line.contains(" should ") && line.ends_with('.')),
            "{page}"
        );
        assert!(!after("## Checklist").contains("$0"), "{page}");
    }
}

#[test]
fn offenders_are_users_and_causes() {
    let mut table = "timestamp,gpu,model,tenant,user,workload,gpu_util\n".to_owned();
    for minute in 0..360 {
        let at = START + minute * MINUTE;
        table += &format!("{at},0,H100,t,ada,run-{},0\n", minute / 120);
        table += &format!("{at},1,H100,t,bob,long,{}\n", if minute < 240 { 0 } else { 90 });
    }
    let report = by_tenant(&Scenario::default().beside(&[&table], flat_price("")));
    let owners = report.offenders_by_owner.iter().map(|one| (one.user.as_deref(), one.findings, one.cost));
    assert_eq!(owners.collect::<Vec<_>>(), [(Some("ada"), 3, Some(6.0)), (Some("bob"), 1, Some(4.0))]);
    assert_eq!(report.offenders[0].subject, "t/long");
}

#[test]
fn a_chart_keeps_the_place_of_days_without_use() {
    let mut table = "timestamp,model,tenant,workload,gpu_util\n".to_owned();
    for (day, minute) in [0, 1, 5].into_iter().flat_map(|day| (0..60).map(move |minute| (day, minute))) {
        table += &format!("{},H100,t,run-{day},50\n", START + day * 24 * HOUR + minute * MINUTE);
    }
    let html = by_tenant(&Scenario::default().beside(&[&table], flat_price(""))).render(Format::Html, 10);
    let place = |day: &str| -> f64 {
        let bar = html.split_once(&format!("<title>2026-04-{day}")).unwrap().1.split_once("<rect x=\"").unwrap().1;
        bar.split('"').next().unwrap().parse().unwrap()
    };
    assert!(((place("06") - place("01")) / (place("02") - place("01")) - 5.0).abs() < 0.02, "{html}");
    assert_says(&html, &["2026-04-03\nWorking: no hours</title></g>", ">Day (UTC)<", ">USD per useful hour<"]);
}

#[test]
fn the_most_expensive_node_comes_first_even_if_it_is_empty() {
    let mut table = "timestamp,node,gpu,model,tenant,workload,gpu_util\n".to_owned();
    for at in (0..60).map(|minute| START + minute * MINUTE) {
        table.extend((0..6).map(|node| format!("{at},busy-{node},0,H100,t,job-{node},90\n")));
        table.extend((0..4).map(|gpu| format!("{at},empty-large,{gpu},H100,,,0\n")));
        table.extend((0..2).map(|gpu| format!("{at},empty-small,{gpu},H100,,,0\n")));
    }
    let report = Scenario::default().beside(&[&table], flat_price("")).report(&[Dimension::Node]);
    let page = report.render(Format::Markdown, 1);
    let table = page.split("\n\n").find(|block| block.starts_with("| Node | GPU-hours | Useful")).unwrap();
    let names: Vec<&str> = table.lines().skip(2).map(|row| row.split('|').nth(1).unwrap().trim()).collect();
    assert_eq!(names, ["empty-large", "empty-small", "(6 others)", "**Total**"]);
}
