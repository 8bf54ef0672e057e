//! What a server remembers about stored days follows the changes to those days.

use gputhrift_ledger::Filter;
use gputhrift_model::time::HOUR;
use gputhrift_pipeline::budgets::SpendingCache;
use gputhrift_pipeline::explain::NameIndex;
use gputhrift_pipeline::period::Period;
use tempfile::TempDir;

use super::*;

fn run(kept: &Kept, workload: &str, gpu: usize, start: Millis) {
    let row = |at| format!("{},n1,{gpu},t,{workload},90\n", (START + start + at) / 1_000);
    let rows: String = (0..2 * HOUR).step_by(MINUTE as usize).map(row).collect();
    kept.add(&file(&format!("timestamp,node,gpu,tenant,workload,gpu_util\n{rows}")));
}

#[test]
fn a_name_is_found_again_and_after_its_day_has_changed() {
    let folder = TempDir::new().unwrap();
    let kept = Kept(folder.path().join("store.db").display().to_string());
    run(&kept, "train-a.1", 0, 0);
    run(&kept, "serve", 0, 2 * DAY);
    let mut index = NameIndex::default();
    let mut day_of = |name| {
        let found = index.locate(&mut kept.open(), name, &Filter::default()).unwrap();
        found.map(|days| (days.start - START) / DAY)
    };
    let names = ["late", "train-a.1", "t/train-a.1", "train", "serve"];
    assert_eq!(names.map(&mut day_of), [None, Some(0), Some(0), None, Some(2)]);
    run(&kept, "late", 1, 6 * HOUR);
    assert_eq!(day_of("late"), Some(0));
}

#[test]
fn a_budget_counts_what_is_added_to_an_earlier_month() {
    let folder = TempDir::new().unwrap();
    let kept = Kept(folder.path().join("store.db").display().to_string());
    run(&kept, "march", 0, -5 * DAY);
    run(&kept, "april", 0, DAY);
    let budget = "[[budget]]\ntenant = 't'\nunit = 'gpu-hours'\ntotal = 99\nfrom = '2026-03-01'\nto = '2026-06-01'";
    let cache = SpendingCache::default();
    let spent = || {
        let request = Request { period: Period::Last(DAY), ..request(budget) };
        let options = AuditOptions::new(&Silent).with_history().with_spending_cache(&cache);
        by_tenant(&Audit::run(&kept.inputs(), request, options).unwrap()).budgets[0].spent
    };
    assert_eq!([spent(), spent()], [Some(4.0); 2]);
    run(&kept, "late", 1, -5 * DAY + 6 * HOUR);
    assert_eq!(spent(), Some(6.0));
}
