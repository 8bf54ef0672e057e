//! Tests each source, and says what is missing and how to fix it.

mod advice;
mod check;
mod checkup;
mod identity;
mod inventory;
mod telemetry;

use std::collections::BTreeSet;

use gputhrift_ledger::Dimension;
use gputhrift_model::telemetry::UNATTRIBUTED;
use gputhrift_model::time::DAY;
use gputhrift_model::warning::{Code, Warning};
use gputhrift_model::words::{count, some_of};
use gputhrift_report::document::{SCHEMA_VERSION, Totals};
use gputhrift_report::store::Damaged;
use gputhrift_report::{Check, Diagnosis, Health};
use gputhrift_schedulers::settings::ClusterSettings;
use gputhrift_sources::{Progress, slurm};
use gputhrift_store::{Location, Store};

use self::check::check;
pub use self::checkup::{LastDay, SourceSurvey};
use self::telemetry::{owners, signals};
use crate::caveats;
use crate::error::Error;
use crate::inputs::Inputs;
use crate::period::Period;
use crate::stored;
use crate::{Audit, AuditOptions, Request};

/// Live sources are asked for their last day, unless the request has a window.
pub fn examine(inputs: &Inputs, request: Request, progress: &dyn Progress) -> Result<Diagnosis, Error> {
    let Some(location) = inputs.store.as_ref() else {
        return examine_sources(inputs, request, progress);
    };
    let store_check = examine_store(location, &request);
    let store = inputs.store.clone().filter(|_| inputs.clusters.is_empty());
    let mut diagnosis = examine_sources(&Inputs { store, ..inputs.clone() }, request, progress)?;
    diagnosis.checks.push(store_check);
    Ok(diagnosis)
}

fn examine_store(location: &Location, request: &Request) -> Check {
    let status = Store::open(location)
        .map_err(Error::from)
        .and_then(|mut store| stored::status(&mut store, &request.settings.timezone));
    let status = match status {
        Ok(status) => status,
        Err(error) if error.is_bad_input() => return check("Store", false, error.to_string(), ""),
        Err(error) => return Check { status: Health::Failed, ..check("Store", false, error.to_string(), "") },
    };
    let is_behind =
        |end: &String| end.parse::<jiff::Timestamp>().is_ok_and(|end| end.as_millisecond() + DAY < request.now);
    let fix = if status.damaged.as_ref().is_some_and(|damaged| *damaged != Damaged::default()) {
        "Part of the store is damaged. `gputhrift store status` lists that part."
    } else if status.to.as_ref().is_none_or(is_behind) {
        "The store is over a day behind. Run `gputhrift sync` to bring it up to date."
    } else if !status.gaps.is_empty() {
        "The store has gaps, which `gputhrift store status` lists."
    } else {
        ""
    };
    check("Store", fix.is_empty(), status.extent(), fix)
}

fn examine_sources(inputs: &Inputs, mut request: Request, progress: &dyn Progress) -> Result<Diagnosis, Error> {
    if request.period == Period::ALL && (inputs.is_live() || inputs.store.is_some()) {
        request.period = Period::Last(DAY);
    }
    let mut diagnosis = Diagnosis {
        schema_version: SCHEMA_VERSION,
        attributed: None,
        judged: None,
        checks: Vec::new(),
        levers: Vec::new(),
    };
    let audit = match Audit::run(inputs, request.clone(), AuditOptions::new(progress).with_site_data()) {
        Ok(audit) => audit,
        Err(error) if inputs.clusters.is_empty() => return Err(error),
        Err(error) => {
            diagnosis.checks = one_by_one(inputs, &request, progress);
            if !diagnosis.has_failed() {
                return Err(error);
            }
            return Ok(diagnosis);
        }
    };
    let report = audit.report(&[Dimension::Tenant]);
    let view = audit.view();
    let checks = &mut diagnosis.checks;
    for format in report.sources.iter().map(|source| source.format).collect::<BTreeSet<_>>() {
        let sources = || report.sources.iter().filter(|source| source.format == format);
        let names: BTreeSet<&String> = sources().map(|source| &source.name).collect();
        let from = if names.len() > 1 { count(names.len(), "input") } else { some_of(names) };
        checks.push(check(
            format,
            true,
            format!("{} from {from}", count(sources().map(|source| source.samples as usize).sum(), "record")),
            "",
        ));
    }
    checks.extend(scheduler_settings(inputs));
    checks.extend(signals(&view, &audit.seen_names));
    checks.extend(owners(&view, &audit.seen_names));
    checks.extend(identity::checks(&view, &audit.seen_names));
    checks.extend(inventory::checks(&view));
    // The checks above already cover these warnings, in more detail.
    let unplaced = caveats::unplaced_jobs(&view);
    let is_covered = |warning: &Warning| {
        [Code::Unmeasured, Code::NoOwners].contains(&warning.code) || Some(warning) == unplaced.as_ref()
    };
    let others = report.warnings.iter().filter(|warning| !is_covered(warning));
    checks.extend(others.map(|warning| check(topic(warning.code), false, warning.message.clone(), "")));
    checks.extend(list_prices(&report.fleet.totals));
    let allocated = Some(report.fleet.totals.gpu_hours.allocated).filter(|&hours| hours > 0.0);
    let nameless: f64 = report
        .tenants
        .iter()
        .filter(|tenant| tenant.name == UNATTRIBUTED)
        .map(|tenant| tenant.totals.gpu_hours.allocated)
        .sum();
    Ok(Diagnosis {
        attributed: allocated.map(|hours| 1.0 - nameless / hours),
        judged: report.fleet.coverage,
        levers: report.levers,
        ..diagnosis
    })
}

/// A warning already says how to fix the problem, so it needs only a title.
fn topic(code: Code) -> &'static str {
    match code {
        Code::TooShort | Code::Retention | Code::Coverage | Code::Snapshot | Code::Coarse | Code::Reduced => "History",
        Code::Partial | Code::BadRow | Code::Dropped | Code::SkippedFile => "Skipped input",
        Code::Unpriced => "Prices",
        Code::Unmatched => "Unused rules",
        Code::NoInventory | Code::UnknownModel | Code::UnknownResource | Code::Uncounted => "Inventory",
        Code::Runaway => "Accounting",
        Code::TenantCase => "Tenants",
        Code::Ambiguous | Code::Contradiction | Code::Assumed | Code::TimeLimit => "Assumptions",
        Code::Unmeasured | Code::NoOwners | Code::MissingSignal | Code::Frozen => "Signals",
        Code::Gap | Code::Stored | Code::Closed | Code::Unspread => "Store",
        Code::Undelivered | Code::NotStopped => "Reclaim",
        Code::Bill => "Bill",
    }
}

/// Reads each source on its own, so that one failure does not hide another.
fn one_by_one(inputs: &Inputs, request: &Request, progress: &dyn Progress) -> Vec<Check> {
    let test = |(name, cluster): (String, ClusterSettings)| {
        let alone = Inputs { clusters: vec![cluster], ..inputs.clone() };
        match alone.read(request.read_options(), &mut request.clone(), progress) {
            Ok(_) => readable(&name),
            Err(error) => Check { status: Health::Failed, ..check(&name, false, error.to_string(), "") },
        }
    };
    inputs.clusters.iter().flat_map(ClusterSettings::sources).map(test).collect()
}

fn readable(source: &str) -> Check {
    check(source, true, "This source can be read".to_owned(), "")
}

fn list_prices(totals: &Totals) -> Option<Check> {
    let detail = "Some GPUs have only an indicative list price.".to_owned();
    (totals.indicative_gpu_hours > 0.0).then(|| check("Prices", false, detail, "Add [[price]] rules to the settings."))
}

fn scheduler_settings(inputs: &Inputs) -> Vec<Check> {
    let clusters = inputs.clusters.iter().filter(|cluster| cluster.slurm.enabled && cluster.slurm.url.is_none());
    clusters.flat_map(slurm_settings).collect()
}

fn slurm_settings(cluster: &ClusterSettings) -> Vec<Check> {
    let Ok(config) = slurm::live::configuration(&cluster.slurm) else { return Vec::new() };
    let setting = |key: &str| config.get(key).map_or("", String::as_str);
    let recorded: Vec<&str> = setting("AccountingStorageTRES").split(',').collect();
    let missing: Vec<String> = setting("GresTypes")
        .split(',')
        .filter(|gres| ["gpu", "shard", "mps"].contains(gres))
        .map(|gres| format!("gres/{gres}"))
        .filter(|tres| !recorded.contains(&tres.as_str()))
        .collect();
    let gres = some_of(recorded.iter().filter(|tres| tres.starts_with("gres/")));
    let hides_jobs = setting("PrivateData").split(',').any(|private| private == "jobs");
    vec![
        check(
            "GPUs in Slurm's accounting",
            missing.is_empty(),
            format!("AccountingStorageTRES has {}", if gres.is_empty() { "no gres" } else { &gres }),
            &format!("Add {} to AccountingStorageTRES in slurm.conf, and restart slurmctld.", missing.join(",")),
        ),
        check(
            "Other users' jobs",
            !hides_jobs,
            format!("PrivateData is {}", setting("PrivateData")),
            "A user who is not an operator sees only their own jobs. To change that, run: sacctmgr modify user NAME \
             set AdminLevel=Operator",
        ),
    ]
}
