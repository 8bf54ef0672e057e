//! The tiering lever: datasets that nobody has touched for long, on storage priced for daily use.

use std::collections::BTreeMap;

use gputhrift_model::figure::Unit;
use gputhrift_model::finding::Estimate;
use gputhrift_model::prices::glob_matches;
use gputhrift_model::remedy::Remedy;
use gputhrift_model::site::Folder;
use gputhrift_model::telemetry::UNATTRIBUTED;
use gputhrift_model::time::{DAY, Millis};
use gputhrift_model::words::{count, duration, quantity};

use crate::proposal::{Outcome, Proposal};
use crate::scene::Scene;

const GIB: f64 = (1_u64 << 30) as f64;

/// For a GiB and a month.
pub fn net_saving(hot: f64, cold: f64, retrieval: f64, monthly_recall: f64) -> f64 {
    hot - cold - retrieval * monthly_recall
}

#[derive(Default)]
struct Dataset<'a> {
    gib_by_owner: BTreeMap<&'a str, f64>,
    touched: Millis,
    /// It may be read without that being recorded.
    is_doubtful: bool,
}

/// One file in use keeps all of its dataset where it is.
fn datasets(folders: &[Folder], depth: usize) -> BTreeMap<String, Dataset<'_>> {
    let mut datasets: BTreeMap<String, Dataset> = BTreeMap::new();
    for folder in folders {
        let mut levels = 0;
        let parts = folder.path.split('/').take_while(|part| {
            levels += usize::from(!part.is_empty());
            levels <= depth.max(1)
        });
        let dataset = datasets.entry(parts.collect::<Vec<_>>().join("/")).or_default();
        *dataset.gib_by_owner.entry(&folder.owner).or_default() += folder.bytes / GIB;
        dataset.touched = dataset.touched.max(folder.modified).max(folder.accessed.unwrap_or(0));
        dataset.is_doubtful |= folder.accessed.is_none();
    }
    // A folder's path stands for all below it, so it is as recent as the most recent of those.
    let below = |path: &String| {
        datasets.range(format!("{path}/")..format!("{path}0")).map(|(_, inner)| inner.touched).max()
    };
    let latest: Vec<Option<Millis>> = datasets.keys().map(below).collect();
    datasets
        .values_mut()
        .zip(latest)
        .for_each(|(dataset, latest)| dataset.touched = dataset.touched.max(latest.unwrap_or(0)));
    datasets
}

#[derive(Default)]
struct Cold {
    gib: f64,
    doubtful_gib: f64,
    youngest: Option<Millis>,
    paths: Vec<String>,
    datasets: usize,
}

pub fn assess(scene: &Scene) -> Outcome {
    let (settings, filter, folders) = (&scene.settings.tiering, scene.view.filter, &scene.site.storage);
    let (false, Some(hot), Some(cold)) =
        (folders.is_empty(), settings.hot_price_per_gib_month, settings.cold_price_per_gib_month)
    else {
        return Outcome::lacking(
            "a storage listing or a folder to scan, and `hot_price_per_gib_month` and `cold_price_per_gib_month` under [tiering]",
        );
    };
    if filter.conditions().len() > filter.tenants.len() || filter.subject.is_some() {
        return Outcome::lacking("a report with no filter but --tenant");
    }
    // A listing has no date of its own, and is at least as recent as its newest file.
    let now = folders
        .iter()
        .map(|folder| folder.modified.max(folder.accessed.unwrap_or(0)))
        .max()
        .unwrap_or(0)
        .min(scene.window.end.max(1));
    let (mut owners, mut all_gib) = (BTreeMap::<&str, Cold>::new(), 0.0);
    for (path, dataset) in datasets(folders, settings.dataset_depth) {
        for (&owner, gib) in dataset.gib_by_owner.iter().filter(|(owner, _)| filter.keeps_tenant(owner)) {
            all_gib += gib;
            let is_cold_by =
                |now: Millis| (now - dataset.touched) as f64 >= settings.cold_after_days * DAY as f64;
            let (age, is_doubtful) =
                (scene.window.end - dataset.touched, dataset.is_doubtful || !is_cold_by(now));
            if is_cold_by(scene.window.end) {
                let own = owners.entry(owner).or_default();
                *if is_doubtful { &mut own.doubtful_gib } else { &mut own.gib } += gib;
                (own.datasets, own.youngest) =
                    (own.datasets + 1, Some(own.youngest.map_or(age, |youngest| youngest.min(age))));
                own.paths.extend((!is_doubtful && dataset.gib_by_owner.len() == 1).then(|| path.clone()));
            }
        }
    }
    let mut outcome = Outcome { has_looked: true, monthly_bill: all_gib * hot, ..Outcome::default() };
    outcome.figures = vec![
        Unit::Gibibytes.figure("stored_gib", "Stored", all_gib),
        Unit::Gibibytes.figure("cold_gib", "Cold", owners.values().map(|own| own.gib).sum::<f64>()),
    ];
    outcome.needs.extend(
        owners.values().any(|own| own.doubtful_gib > 0.0).then(|| {
            "a recent listing with access times, which noatime does not keep, to know that old data is not read".to_owned()
        }),
    );
    let each =
        |recall: f64| net_saving(hot, cold, settings.retrieval_price_per_gib, recall.min(1.0)).max(0.0);
    for (owner, own) in owners
        .into_iter()
        .filter(|(_, own)| (own.gib + own.doubtful_gib) * each(settings.monthly_recall) >= 1.0)
    {
        let has_opted_in = settings.opted_in.iter().any(|pattern| glob_matches(pattern, owner));
        let name = if owner.is_empty() { UNATTRIBUTED } else { owner };
        let evidence = [
            Some(format!("{} GiB in {} have not been touched for {} or more.", quantity(own.gib + own.doubtful_gib), count(own.datasets, "dataset"), duration(own.youngest.unwrap_or(0) / DAY * DAY))),
            (own.doubtful_gib > 0.0).then(|| format!("{} GiB have no access time to trust, or were listed long ago. They may still be read, so they count only in the high figure.", quantity(own.doubtful_gib))),
        ];
        outcome.proposals.push(Proposal {
            tenant: name.to_owned(),
            money: Estimate::new(own.gib * each(2.0 * settings.monthly_recall), own.gib * each(settings.monthly_recall), (own.gib + own.doubtful_gib) * each(0.0)),
            evidence: evidence.into_iter().flatten().collect(),
            formula: format!("{} GiB × ({hot} − {cold} − {} × {}).", quantity(own.gib), settings.monthly_recall, settings.retrieval_price_per_gib),
            assumptions: vec![format!("Rule of thumb: {} of cold data is read again each month (`monthly_recall`). Low doubles that, and high has none.", settings.monthly_recall)],
            risk: "A job that wants cold data waits for it, perhaps while holding GPUs.".to_owned(),
            fix: if has_opted_in { "Move these datasets to the cold tier; --emit lists their paths." } else { "Ask its owner. Once they are in `opted_in` under [tiering], --emit lists the paths." }.to_owned(),
            remedy: if has_opted_in { Remedy::Tier { paths: own.paths } } else { Remedy::Advice },
            ..Proposal::about("cold-data", &format!("data of {name}"))
        });
    }
    outcome
}
