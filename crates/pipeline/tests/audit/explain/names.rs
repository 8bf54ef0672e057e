//! Every name that a report prints is accepted by the filters and by `explain`.

use std::collections::BTreeSet;

use gputhrift_ledger::{AccessScope, Dimension, Filter, UNALLOCATED};
use gputhrift_pipeline::AuditOptions;
use gputhrift_pipeline::demo::Demo;
use gputhrift_sources::Silent;

use super::*;

fn filter(dimension: Dimension, name: &str) -> Filter {
    let mut filter = Filter::default();
    let values = match dimension {
        Dimension::Tenant => &mut filter.tenants,
        Dimension::User => &mut filter.users,
        Dimension::Node => &mut filter.nodes,
        Dimension::Model => &mut filter.models,
        Dimension::Cluster => &mut filter.clusters,
        _ => &mut filter.workloads,
    };
    values.push(name.to_owned());
    filter
}

fn keeps_something(audit: &Audit, filter: &Filter) -> bool {
    audit.ledger.cards.iter().any(|record| {
        let mut runs = record.holdings.iter().map(|holding| &audit.ledger.allocations[holding.allocation]);
        filter.keeps_whole(record) || runs.any(|run| filter.keeps_holding(record, run))
    })
}

#[test]
fn the_demos_names_are_all_accepted() {
    use Dimension::*;
    let demo = Demo::default();
    let request = Request::new(Demo::settings(), demo.now());
    let audit = Audit::run(&demo.inputs(), request, AuditOptions::new(&Silent).with_site_data()).unwrap();
    let (view, report) = (audit.view(), audit.report(&[Tenant]));

    let mut workloads = BTreeSet::new();
    for dimension in [Tenant, User, Node, Model, Cluster, Workload, Owner] {
        for (key, tally) in view.tallies(&[dimension]).into_iter().filter(|(key, _)| key[0] != UNALLOCATED) {
            let filter = filter(dimension, &key[0]);
            assert!(keeps_something(&audit, &filter), "{dimension:?} {key:?}");
            if [Workload, Owner].contains(&dimension) {
                workloads.extend(key);
            } else {
                assert_eq!(audit.view_through(&filter).total(), tally, "{dimension:?} {key:?}");
            }
        }
    }
    let mut others = BTreeSet::new();

    // Some findings are about a pool, a GPU model, the site, or a number of workloads, and so name no workload.
    let mut unnamed = BTreeSet::new();
    for finding in &report.findings {
        if keeps_something(&audit, &filter(Workload, &finding.subject)) {
            others.insert(finding.subject.clone());
        } else if !keeps_something(&audit, &filter(Node, &finding.subject))
            && !finding.subject.contains(" workloads on ")
        {
            unnamed.insert(finding.pattern);
        }
    }
    let about_hardware =
        ["cold-data", "commitment-too-large", "empty-nodes", "idle-power", "pays-back", "pue-drift", "shareable"];
    assert_eq!(Vec::from_iter(unnamed), about_hardware);

    // An action's title calls a job `llama-sft (job 880785)`.
    let titles = report.findings.iter().filter_map(|finding| finding.text().title.clone());
    let titled: BTreeSet<String> = titles
        .filter_map(|title| {
            let (before, after) = title.split_once(" (job ")?;
            Some(format!("{} (job {})", before.rsplit(' ').next()?, after.split_once(')')?.0))
        })
        .collect();
    assert!(titled.len() > 10);

    let all: Vec<&String> = workloads.iter().chain(&others).chain(&titled).collect();
    for name in &all {
        assert!(keeps_something(&audit, &filter(Workload, name)), "{name}");
    }
    // `explain` finds a name by the filter's rule, but takes much longer. The thousands of single runs are all alike.
    let of_several_runs = others.iter().filter(|name| !workloads.contains(*name));
    for name in all.iter().copied().step_by(all.len() / 30).chain(of_several_runs) {
        assert!(audit.explain_in(&view, name).is_ok(), "{name}");
    }
}

/// The demo has neither.
#[test]
fn the_names_of_token_services_and_trainings_are_accepted() {
    let services =
        crate::tokens::two_services().audit(first_hours(2, "workload = [{ tenant = 'a', service = 'chat' }]"));
    let of_services: Vec<String> = by_tenant(&services).tokens.services.into_iter().map(|one| one.name).collect();
    let runs = gputhrift_testbed::samples::runs(["u train NODE_FAIL 0 600 n1", "u train COMPLETED 720 1200 n1"]);
    let trainings = Scenario::default().beside(&[&runs], flat_price(""));
    let of_trainings = by_tenant(&trainings).trainings.into_iter().flat_map(|one| [one.name, one.first_run]).collect();
    for (audit, names) in [(services, of_services), (trainings, of_trainings)] {
        assert_eq!(names.len(), 2);
        for name in names {
            assert!(keeps_something(&audit, &filter(Dimension::Workload, &name)), "{name}");
            audit.explain(&name).unwrap();
        }
    }
}

#[test]
fn a_name_of_several_jobs_explains_one_and_lists_all() {
    let jobs = Jobs::of("ada");
    let array =
        "20_1|ada|t|grid|COMPLETED|0:0|Unknown|2026-04-01T00:00:00|2026-04-01T01:00:00|n9|gres/gpu=1|01:00:00\n";
    let sacct = [&jobs.sacct, array, &array.replace("20_1", "20_2").replace("n9", "n8")].concat();
    let request = flat_price("[[workload]]\nname = 'sweep'\nservice = 'tuning'");
    let audit = run(&[("dcgm", jobs.telemetry.as_bytes()), ("sacct", sacct.as_bytes())], request).unwrap();
    let meant = |name: &str| {
        let explanation = audit.explain(name).unwrap();
        let all: Vec<&str> = explanation.namesakes.iter().map(|run| run.subject.as_str()).collect();
        let filter = filter(Dimension::Workload, name);
        assert_eq!(audit.view_through(&filter).tallies(&[Dimension::Workload]).len(), all.len().max(1), "{name}");
        format!("{} of [{}]", explanation.subject, all.join(" "))
    };
    for name in ["sweep", "language/sweep", "tuning", "language/tuning"] {
        assert_eq!(meant(name), "9 of [10 9]");
    }
    assert_eq!(
        ["20", "20_1", "train", "train (job 7)", "job 7"].map(meant)[1..],
        ["20_1 of []", "7 of []", "7 of []", "7 of []"]
    );
    assert_eq!(["train (7)", "7 (train)"].map(meant), ["7 of []"; 2]);
    for array in ["20", "20 (grid)", "grid (job 20)"] {
        assert_says(&meant(array), &["of [20_2 20_1]"]);
    }
    assert_says(&refusal(audit.explain("sweep (7)")), &["no workload"]);
    assert_says(&audit.explain("sweep").unwrap().render(Format::Markdown), &["stands for 2 runs", "| 10 "]);
    assert_says(&refusal(audit.explain("vision/sweep")), &["no workload"]);
}

#[test]
fn a_user_sees_their_own_jobs_under_any_tenant_and_no_other() {
    let audit = audit(&Jobs::of("ada"));
    let subjects = |asked: Filter, user: &str| {
        let filter = asked.confined(AccessScope::of_user(user));
        audit.view_through(&filter).tallies(&[Dimension::Workload]).into_keys().flatten().collect::<Vec<_>>().join(" ")
    };
    assert_eq!(subjects(Filter::default(), "ada"), "10 7 9");
    assert_eq!(subjects(filter(Dimension::Tenant, "vision"), "ada"), "7");
    assert_eq!(subjects(filter(Dimension::User, "*"), "ada"), "10 7 9");
    assert_eq!(subjects(filter(Dimension::User, "zebra-user"), "ada"), "");
    assert_eq!(["*", "", "(unknown)"].map(|user| subjects(Filter::default(), user)), [""; 3]);
}
