//! Sums each owner's cold data, and prices it.

use std::collections::BTreeMap;

use gputhrift_model::figure::Unit;
use gputhrift_model::finding::Estimate;
use gputhrift_model::patterns::glob_matches;
use gputhrift_model::telemetry::UNATTRIBUTED;
use gputhrift_model::time::{DAY, Millis};
use gputhrift_model::words::{count, duration, percent, quantity};

use super::datasets::{can_be_moved, datasets};
use super::fix::ColdPaths;
use super::settings::TieringSettings;
use crate::{ActionOwner, ActionTemplate, Analysis, Level, LeverContext, Pattern, Proposal, Remedy};

const COLD_DATA: Pattern = Pattern {
    name: "cold-data",
    label: "cold data",
    action: Some(ActionTemplate {
        title: "Move the cold {} to cheaper storage",
        noun: "dataset group",
        owner: ActionOwner::Tenant,
        effort: Level::Low,
        risk: Level::Low,
    }),
};

/// The saving on one GiB in a month.
pub fn net_saving(hot: f64, cold: f64, retrieval: f64, monthly_recall: f64) -> f64 {
    hot - cold - retrieval * monthly_recall
}

/// One owner's cold data.
#[derive(Default)]
struct ColdData {
    gib: f64,
    /// Data that looks cold, but may be read without that being recorded.
    doubtful_gib: f64,
    /// The time since any of it was last used.
    shortest_age: Option<Millis>,
    paths: Vec<String>,
    datasets: usize,
}

pub fn analyze(context: &LeverContext) -> Analysis {
    let settings = &context.config.levers.tiering;
    let prices = settings.hot_price_per_gib_month.zip(settings.cold_price_per_gib_month);
    let Some((hot, cold)) = prices.filter(|_| !context.site.storage.is_empty()) else {
        return Analysis::needing(
            "a storage listing or a folder to scan, and `hot_price_per_gib_month` and \
             `cold_price_per_gib_month` under [tiering]",
        );
    };
    let filter = context.view.filter;
    if filter.conditions().len() > filter.tenants.len() || filter.subject.is_some() {
        return Analysis::needing("a report with no filter but --tenant");
    }
    let (owners, stored_gib) = cold_data(context);
    let mut analysis = Analysis { monthly_bill: stored_gib * hot, ..Analysis::with_enough_data() };
    analysis.figures = vec![
        Unit::Gibibytes.figure("stored_gib", "Stored", stored_gib),
        Unit::Gibibytes.figure("cold_gib", "Cold", owners.values().map(|data| data.gib).sum::<f64>()),
    ];
    if owners.values().any(|data| data.doubtful_gib > 0.0) {
        analysis.needs.push(
            "a recent listing with access times, which noatime does not keep, to know that old data is not read"
                .to_owned(),
        );
    }
    analysis
        .proposals
        .extend(owners.into_iter().filter_map(|(owner, data)| proposal(owner, data, settings, hot, cold)));
    analysis
}

/// Each owner's cold data, and the GiB of all data.
fn cold_data<'a>(context: &LeverContext<'a>) -> (BTreeMap<&'a str, ColdData>, f64) {
    let settings = &context.config.levers.tiering;
    let folders = &context.site.storage;
    // A listing has no date of its own, and is at least as recent as its newest file.
    let newest = folders.iter().map(|folder| folder.modified.max(folder.accessed.unwrap_or(0))).max();
    let listed = newest.unwrap_or(0).min(context.window.end.max(1));
    let mut owners: BTreeMap<&str, ColdData> = BTreeMap::new();
    let mut stored_gib = 0.0;
    let datasets = datasets(folders, settings.dataset_depth);
    for (path, dataset) in &datasets {
        let is_cold_at = |now: Millis| (now - dataset.touched) as f64 >= settings.cold_after_days * DAY as f64;
        let age = context.window.end - dataset.touched;
        for (&owner, gib) in dataset.gib_by_owner.iter().filter(|(owner, _)| context.view.filter.keeps_tenant(owner)) {
            stored_gib += gib;
            if !is_cold_at(context.window.end) {
                continue;
            }
            let data = owners.entry(owner).or_default();
            data.datasets += 1;
            data.shortest_age = Some(data.shortest_age.map_or(age, |shortest| shortest.min(age)));
            if dataset.is_doubtful || !is_cold_at(listed) {
                data.doubtful_gib += gib;
                continue;
            }
            data.gib += gib;
            if can_be_moved(&datasets, path, owner) {
                data.paths.push(path.clone());
            }
        }
    }
    (owners, stored_gib)
}

fn proposal(owner: &str, data: ColdData, settings: &TieringSettings, hot: f64, cold: f64) -> Option<Proposal> {
    let TieringSettings { monthly_recall, retrieval_price_per_gib, .. } = *settings;
    let per_gib = |recall: f64| net_saving(hot, cold, retrieval_price_per_gib, recall.min(1.0)).max(0.0);
    let all_gib = data.gib + data.doubtful_gib;
    if all_gib * per_gib(monthly_recall) < 1.0 {
        return None;
    }
    let mut evidence = vec![format!(
        "{} GiB in {} have not been read or written for {} or more.",
        quantity(all_gib),
        count(data.datasets, "dataset"),
        duration(data.shortest_age.unwrap_or(0) / DAY * DAY)
    )];
    if data.doubtful_gib > 0.0 {
        evidence.push(format!(
            "{} GiB have no reliable access time, or were listed long ago. They may still be \
            read, so only the high estimate counts them.",
            quantity(data.doubtful_gib)
        ));
    }
    let (fix, remedy) = if settings.opted_in.iter().any(|pattern| glob_matches(pattern, owner)) {
        let fix = "Move these datasets to the cold tier. --emit writes their paths, and a script for Lustre and WEKA.";
        (fix, Remedy::Tiering(Box::new(ColdPaths { paths: data.paths })))
    } else {
        (
            "Ask the data's owner. Once the owner is in `opted_in` under [tiering], --emit lists the paths.",
            Remedy::Advice,
        )
    };
    let name = if owner.is_empty() { UNATTRIBUTED } else { owner };
    Some(Proposal {
        tenant: name.into(),
        money: Estimate::new(
            data.gib * per_gib(2.0 * monthly_recall),
            data.gib * per_gib(monthly_recall),
            all_gib * per_gib(0.0),
        ),
        is_priced_by_month: true,
        evidence,
        formula: format!(
            "{} GiB × ({hot} − {cold} − {monthly_recall} × {retrieval_price_per_gib}).",
            quantity(data.gib)
        ),
        assumptions: vec![format!(
            "Rule of thumb: {} of cold data is read back each month (`monthly_recall`). The low estimate \
             doubles that, and the high estimate assumes none.",
            percent(monthly_recall)
        )],
        risk: "A job that needs cold data has to wait for it, possibly while it holds GPUs.".to_owned(),
        fix: fix.to_owned(),
        remedy,
        ..Proposal::about(&COLD_DATA, format!("data of {name}"))
    })
}
