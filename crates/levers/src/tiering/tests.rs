use super::ColdPaths;
use crate::testing::*;
use crate::{Finding, Lever, Remedy};

const TIERS: &str = "tiering = { hot_price_per_gib_month = 0.1, cold_price_per_gib_month = 0.02, opted_in = ['a'] }";

fn analyze(rows: &[&str]) -> LeverResult {
    replicas(1, "")
        .table(&format!("path,owner,bytes,modified,accessed\n{}\n", rows.join("\n")))
        .analyze(Lever::Tiering, TIERS)
}

fn summary(finding: &Finding) -> (f64, Remedy) {
    (finding.monthly_saving.expected.unwrap().round(), finding.remedy.clone())
}

#[test]
fn one_file_in_use_keeps_its_dataset_and_paths_need_the_owners_consent() {
    let result = analyze(&[
        "/d/a/old/1,a,1000 GiB,2025-01-01,2025-06-01",
        "/d/a/live/1,a,1000 GiB,2025-01-01,2025-06-01",
        "/d/a/live/deep/2,a,1,2025-01-01,2026-03-30",
        "/d/b/old/1,b,500 GiB,2025-01-01,2025-06-01",
    ]);
    let listed = Remedy::Tiering(Box::new(ColdPaths { paths: vec!["/d/a/old".into()] }));
    assert_eq!(Vec::from_iter(result.findings.iter().map(summary)), [(80.0, listed), (40.0, Remedy::Advice)]);
}

#[test]
fn without_access_times_only_the_high_estimate_counts() {
    let result = analyze(&["/d/a/old/1,a,1000 GiB,2025-01-01,2025-01-01", "/d/b/new/1,b,1,2026-03-30,2026-03-30"]);
    assert_eq!(summary(result.only()), (0.0, Remedy::Tiering(Box::new(ColdPaths { paths: Vec::new() }))));
    assert_near(result.only().monthly_saving.high, 80.0);
}
