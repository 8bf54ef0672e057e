//! Tests each source, and says what is missing and how to mend it.

mod telemetry;

use std::collections::BTreeSet;

use gputhrift_ledger::Dimension;
use gputhrift_model::settings::ClusterSettings;
use gputhrift_model::telemetry::UNATTRIBUTED;
use gputhrift_model::time::DAY;
use gputhrift_model::warning::Code;
use gputhrift_model::words::{count, some_of};
use gputhrift_report::document::SCHEMA_VERSION;
use gputhrift_report::{Check, Diagnosis, Health};
use gputhrift_sources::{Progress, slurm};
use gputhrift_store::Store;

use self::telemetry::{owners, signals};
use crate::audit::{Audit, Request};
use crate::error::Error;
use crate::inputs::Inputs;
use crate::period::Period;
use crate::stored;

fn check(name: &str, is_ok: bool, detail: String, fix: &str) -> Check {
    let status = if is_ok { Health::Ok } else { Health::Lacking };
    Check { name: name.to_owned(), status, detail, fix: (!is_ok && !fix.is_empty()).then(|| fix.to_owned()) }
}

/// Live sources are asked for their last day, unless the request has a window.
pub fn examine(inputs: &Inputs, request: Request, progress: &dyn Progress) -> Result<Diagnosis, Error> {
    let Some(location) = inputs.store.as_ref() else {
        return examine_sources(inputs, request, progress);
    };
    let status = Store::open(location)
        .map_err(Error::from)
        .and_then(|mut store| stored::status(&mut store, &request.settings.timezone));
    let (store, now) = (inputs.store.clone().filter(|_| inputs.clusters.is_empty()), request.now);
    let mut diagnosis = examine_sources(&Inputs { store, ..inputs.clone() }, request, progress)?;
    let is_behind =
        |end: &String| end.parse::<jiff::Timestamp>().is_ok_and(|end| end.as_millisecond() + DAY < now);
    diagnosis.checks.push(match status {
        Ok(status) if status.to.as_ref().is_none_or(is_behind) => check(
            "Store",
            false,
            status.extent(),
            "It is over a day behind; `gputhrift sync` brings it up to date.",
        ),
        Ok(status) => check(
            "Store",
            status.gaps.is_empty(),
            status.extent(),
            "It has gaps, which `gputhrift store status` lists.",
        ),
        Err(Error::BadInput(cause)) => check("Store", false, cause, ""),
        Err(error) => Check { status: Health::Failed, ..check("Store", false, error.to_string(), "") },
    });
    Ok(diagnosis)
}

fn examine_sources(
    inputs: &Inputs,
    mut request: Request,
    progress: &dyn Progress,
) -> Result<Diagnosis, Error> {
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
    let audit = match Audit::with_site(inputs, request.clone(), progress) {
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
    let (view, checks) = (audit.view(), &mut diagnosis.checks);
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
    inputs
        .clusters
        .iter()
        .filter(|cluster| cluster.slurm.enabled && cluster.slurm.url.is_none())
        .for_each(|cluster| checks.extend(slurm_settings(cluster)));
    checks.extend(signals(&view));
    checks.extend(owners(&view));
    let told_above = [Code::Unmeasured, Code::NoOwners];
    let others = report.warnings.iter().filter(|warning| {
        !told_above.contains(&warning.code) && !warning.message.contains("`gputhrift doctor`")
    });
    checks.extend(others.map(|warning| check(topic(warning.code), false, warning.message.clone(), "")));
    if report.fleet.totals.indicative_gpu_hours > 0.0 {
        checks.push(check(
            "Prices",
            false,
            "Some cards have only an indicative list price.".to_owned(),
            "Add [[price]] rules to the settings.",
        ));
    }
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

/// A warning says its own remedy, and needs only a title.
fn topic(code: Code) -> &'static str {
    match code {
        Code::TooShort | Code::Retention | Code::Coverage | Code::Snapshot | Code::Coarse | Code::Reduced => {
            "History"
        }
        Code::Partial | Code::BadRow | Code::Dropped | Code::SkippedFile => "Whole input",
        Code::Unpriced => "Prices",
        Code::Unmatched => "Rules that match",
        Code::NoInventory | Code::UnknownModel => "Inventory",
        Code::Ambiguous | Code::Contradiction | Code::Assumed | Code::TimeLimit => "Certainty",
        Code::Unmeasured | Code::NoOwners | Code::MissingSignal => "Signals",
        Code::Gap | Code::Stored | Code::Closed | Code::Unspread => "Store",
        Code::Undelivered | Code::NotStopped => "Reclaim",
    }
}

/// Each source alone, so that one failure does not hide another.
fn one_by_one(inputs: &Inputs, request: &Request, progress: &dyn Progress) -> Vec<Check> {
    let test = |(name, cluster): (String, ClusterSettings)| {
        let alone = Inputs { clusters: vec![cluster], ..inputs.clone() };
        match alone.read(request.read_options(), &mut request.clone(), progress) {
            Ok(_) => check(&name, true, "It can be read".to_owned(), ""),
            Err(error) => Check { name, status: Health::Failed, detail: error.to_string(), fix: None },
        }
    };
    inputs.clusters.iter().flat_map(ClusterSettings::sources).map(test).collect()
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
            &format!(
                "Add {} to AccountingStorageTRES in slurm.conf, and restart slurmctld.",
                missing.join(",")
            ),
        ),
        check(
            "Other users' jobs",
            !hides_jobs,
            format!("PrivateData is {}", setting("PrivateData")),
            "Unless this user is an operator, it sees only its own jobs: sacctmgr modify user NAME \
             set AdminLevel=Operator",
        ),
    ]
}
