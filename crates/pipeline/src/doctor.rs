//! Tests each source, and says what is missing and how to mend it.

use std::collections::BTreeSet;

use gputhrift_ledger::{Attribution, Dimension, Holding, View};
use gputhrift_model::settings::ClusterSettings;
use gputhrift_model::signal::Signal;
use gputhrift_model::telemetry::{UNATTRIBUTED, WorkloadKind};
use gputhrift_model::time::DAY;
use gputhrift_model::warning::Code;
use gputhrift_model::words::{count, percent, some_of};
use gputhrift_report::document::SCHEMA_VERSION;
use gputhrift_report::{Check, Diagnosis, Health};
use gputhrift_sources::{Progress, slurm};
use gputhrift_store::Store;

use crate::audit::{Audit, Request};
use crate::error::Error;
use crate::inputs::Inputs;
use crate::period::Period;
use crate::stored;

/// A signal counts as there when this much of the time has it.
const ENOUGH: f64 = 0.95;

/// What is lost without it, the signals of which one will do, and the line for dcgm-exporter's counters file.
const SIGNALS: [(&str, &[Signal], &str); 4] = [
    (
        "Activity",
        &[Signal::Utilisation, Signal::Engine],
        "DCGM_FI_PROF_GR_ENGINE_ACTIVE, gauge, Engine activity",
    ),
    (
        "Memory traffic, to find hangs",
        &[Signal::Dram, Signal::MemoryCopy],
        "DCGM_FI_PROF_DRAM_ACTIVE, gauge, DRAM activity",
    ),
    (
        "Tensor activity, to spare light work",
        &[Signal::Tensor],
        "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE, gauge, Tensor activity",
    ),
    (
        "Power, for energy and as a second opinion",
        &[Signal::Power],
        "DCGM_FI_DEV_POWER_USAGE, gauge, Power draw",
    ),
];

const SLURM_LABELS: &str = "Install the script that `gputhrift init --slurm-hooks DIR` writes as Slurm's Prolog and Epilog, \
     and run dcgm-exporter with --hpc-job-mapping-dir=/run/dcgm-job-map. Saved sacct output needs the \
     column JobIDRaw, by which array tasks are labelled. MIG nodes need a site's own prolog.";
const POD_LABELS: &str = "Run dcgm-exporter with DCGM_EXPORTER_KUBERNETES=true, and for shared cards with \
     --kubernetes-virtual-gpus.";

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
    let hides_jobs = setting("PrivateData").split(',').any(|private| private == "jobs");
    vec![
        check(
            "GPUs in Slurm's accounting",
            missing.is_empty(),
            format!("AccountingStorageTRES is {}", setting("AccountingStorageTRES")),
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

fn held_hours<'a>(holdings: impl Iterator<Item = &'a Holding>) -> f64 {
    holdings.flat_map(|holding| &holding.hours).map(|row| row.held().hours()).sum()
}

fn signals(view: &View) -> Vec<Check> {
    let silent: BTreeSet<String> = view
        .cards()
        .filter(|(_, record)| record.hours.iter().all(|hour| hour.reporting == 0))
        .map(|(_, record)| record.card.name())
        .collect();
    let detail = if silent.is_empty() {
        "Every card reports".to_owned()
    } else {
        format!("No samples came from {}.", some_of(&silent))
    };
    let mut checks = vec![check(
        "Telemetry",
        silent.is_empty(),
        detail,
        "Run dcgm-exporter or `gputhrift collect` for all cards of those nodes, and give the samples \
         with --prometheus or as files.",
    )];
    // Time for which the device is known, and that has any sample at all.
    let rows = || {
        view.cards()
            .flat_map(|(_, record)| record.holdings.iter().chain(&record.beside))
            .flat_map(|holding| holding.hours.iter().map(move |row| (holding, row)))
    };
    let reporting: f64 = rows()
        .map(|(_, row)| f64::from(row.signals.iter().map(|summary| summary.time).max().unwrap_or(0)))
        .sum();
    for (name, wanted, line) in SIGNALS.into_iter().filter(|_| reporting > 0.0) {
        let says_something = |holding: &Holding, signal: Signal| {
            holding.instance.is_none() || !matches!(signal, Signal::Utilisation | Signal::MemoryCopy)
        };
        let times = rows().map(|(holding, row)| {
            wanted
                .iter()
                .filter(|&&signal| says_something(holding, signal))
                .map(|&signal| row.signals[signal as usize].time)
                .max()
                .unwrap_or(0)
        });
        let share = times.map(f64::from).sum::<f64>() / reporting;
        let limit = if line.contains("_PROF_") {
            " It needs a data-centre card, and nvidia-smi does not have it."
        } else {
            ""
        };
        let fix = format!("Add the line `{line}` to dcgm-exporter's counters file.{limit}");
        checks.push(check(
            name,
            share >= ENOUGH,
            format!("In {} of the held time that has samples", percent(share)),
            &fix,
        ));
    }
    checks
}

fn owners(view: &View) -> Vec<Check> {
    let all = held_hours(view.holdings().map(|(_, holding)| holding));
    let share = |is_it: &dyn Fn(&Holding, WorkloadKind) -> bool| {
        let holdings = view.holdings().map(|(_, holding)| holding);
        held_hours(
            holdings.filter(|holding| is_it(holding, view.ledger.allocations[holding.allocation].owner.kind)),
        ) / all
    };
    let mut checks = Vec::new();
    if all == 0.0 {
        return checks;
    }
    for (kind, name, fix) in [
        (WorkloadKind::SlurmJob, "The card of each job", SLURM_LABELS),
        (WorkloadKind::Pod, "The card of each pod", POD_LABELS),
    ] {
        let of_kind = share(&|_, own| own == kind);
        if of_kind > 0.0 {
            let known = 1.0
                - share(&|holding, own| own == kind && holding.attribution == Attribution::Unplaced)
                    / of_kind;
            checks.push(check(
                name,
                known >= ENOUGH,
                format!("Known for {} of their GPU-hours", percent(known)),
                fix,
            ));
        }
    }
    let named = 1.0 - share(&|holding, _| holding.attribution == Attribution::Unattributed);
    let fix = match view.holdings().any(|(_, holding)| holding.run.is_some()) {
        true => "Cards were busy while no known run held them. Check that the scheduler's records cover the \
         window, and their --timezone."
            .to_owned(),
        false => format!(
            "Add --slurm or --kubernetes. To label the series under Kubernetes: {POD_LABELS} Under Slurm: \
         {SLURM_LABELS}"
        ),
    };
    checks.push(check(
        "Owners",
        named >= ENOUGH,
        format!("Named for {} of the allocated GPU-hours", percent(named)),
        &fix,
    ));
    let tenantless = share(&|holding, kind| kind == WorkloadKind::SlurmJob && holding.run.is_none());
    if tenantless > 1.0 - ENOUGH {
        let detail =
            format!("{} of the allocated GPU-hours are jobs that only a label names.", percent(tenantless));
        checks.push(check(
            "Slurm accounts",
            false,
            detail,
            "Add --slurm, or saved sacct output for the same time.",
        ));
    }
    checks
}
