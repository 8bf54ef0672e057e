//! What follows a report: its fixes as files, and its budget.

use std::collections::BTreeMap;
use std::path::Path;

use gputhrift_emit::fixes::alerts::{self, AlertSeries};
use gputhrift_emit::fixes::{ALERTS_PATH, ALERTS_PURPOSE};
use gputhrift_levers::Lever;
use gputhrift_levers::fix::{Selection, WrittenFile};
use gputhrift_model::words::{grouped, percent};
use gputhrift_report::{FIXES_TITLE, Report};
use gputhrift_sources::Progress;

use crate::files::OutputFolder;
use crate::plan::files::SavedPlan;
use crate::plan::{self, FleetSource, PlanRequest};
use crate::{Audit, Error, Inputs};

const INDEX: &str = "FIXES.md";

pub const FIXES: OutputFolder =
    OutputFolder { index: INDEX, title: FIXES_TITLE, all_files: gputhrift_levers::fix_paths };

/// Returns how many files it wrote.
pub fn emit(folder: &Path, audit: &Audit, report: &Report) -> Result<usize, Error> {
    FIXES.write(folder, files(audit, report))
}

pub fn files(audit: &Audit, report: &Report) -> gputhrift_emit::Files {
    let cards = audit.ledger.gpus();
    let limits: BTreeMap<&str, f64> = cards
        .filter_map(|record| Some((record.card.model.as_str(), record.model.as_deref()?.power_limit_w?)))
        .collect();
    let vendors = audit.ledger.gpus().map(|record| record.vendor()).collect();
    let series =
        AlertSeries { names: audit.seen_names.names(&audit.settings().labels, &vendors), power_limits: limits };
    let config = audit.settings().lever_config();
    let selection = Selection::new(report.findings.iter().map(AsRef::as_ref), &config);
    let mut written = vec![WrittenFile {
        path: ALERTS_PATH,
        purpose: ALERTS_PURPOSE,
        text: alerts::rules(&config.thresholds, &series),
    }];
    written.extend(selection.files(&config));
    let mut purposes: Vec<_> = written.iter().map(|file| (file.path, file.purpose)).collect();
    let mut files: Vec<_> = written.into_iter().map(|file| (file.path, file.text)).collect();
    if has_sharing(report) {
        purposes.push((
            "sharing/",
            "A plan for sharing GPUs, if a safe one was found. Its runbook says how to run and undo each step.",
        ));
    }
    files.push((INDEX, report.fixes(&purposes, &selection.left_out)));
    files
}

/// Sharing's fix is a plan, in a folder of its own. Returns how many files that has.
pub fn emit_plan(
    folder: &Path,
    audit: &Audit,
    report: &Report,
    inputs: &Inputs,
    progress: &dyn Progress,
) -> Result<usize, Error> {
    if !has_sharing(report) {
        return Ok(0);
    }
    // Where the nodes are known, files for other nodes would be wrong.
    let has_nodes = audit.inventory.nodes.iter().any(|node| !node.cards.is_empty());
    let asked = PlanRequest { fleet: has_nodes.then_some(FleetSource::Scheduler), ..PlanRequest::default() };
    let plan = plan::plan(inputs, &audit.request, &asked, progress)?;
    plan::files::emit(&folder.join("sharing"), SavedPlan::of(plan))
}

fn has_sharing(report: &Report) -> bool {
    report.findings.iter().any(|finding| finding.lever == Lever::Sharing)
}

/// The most that a month's expected cash saving may come to, and likewise its freed capacity.
#[derive(Clone, Copy, Debug)]
pub enum SavingsBudget {
    Money(f64),
    PartOfTheBill(f64),
}

impl SavingsBudget {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let number =
            text.trim_end_matches('%').trim().parse::<f64>().ok().filter(|number| (0.0..1e15).contains(number));
        let budget = number
            .map(|number| if text.ends_with('%') { Self::PartOfTheBill(number / 100.0) } else { Self::Money(number) });
        budget.ok_or("it should be money for a month, such as 5000, or a part of the bill, such as 10%")
    }

    /// A report that could see no waste does not pass for one without any.
    pub fn check(self, report: &Report) -> Result<(), Error> {
        let (savings, totals) = (&report.savings, &report.fleet.totals);
        let cash = savings.cash.expected.unwrap_or(0.0);
        let capacity = savings.capacity.expected.unwrap_or(0.0);
        let (most, shown) = match self {
            Self::Money(most) => (most, grouped(most, 2)),
            Self::PartOfTheBill(part) => {
                (part * savings.bill.unwrap_or(0.0), format!("{} of the monthly bill", percent(part)))
            }
        };
        let is_judged = report
            .levers
            .iter()
            .any(|lever| lever.name == Lever::Idle && lever.status != gputhrift_levers::Status::NeedsData);
        let breach = |amount: f64, what: &str| {
            let amount = grouped(amount, 2);
            Err(Error::Breach(format!("{amount} {} {what}, which is over the budget of {shown}", report.currency)))
        };
        if cash > most {
            breach(cash, "of cash a month could be saved")
        } else if capacity > most {
            breach(capacity, "of capacity a month could be freed")
        } else if !is_judged {
            Err(Error::Failure("the budget cannot be checked: there is too little telemetry to judge".to_owned()))
        } else if totals.unpriced_gpu_hours > 0.0 {
            Err(Error::Failure("the budget cannot be checked: some GPUs have no price".to_owned()))
        } else {
            Ok(())
        }
    }
}
