//! What follows a report: its fixes as files, and its budget.

use std::collections::BTreeMap;
use std::path::Path;

use gputhrift_emit::fixes::{self, INDEX};
use gputhrift_model::finding::Lever;
use gputhrift_model::words::{grouped, percent};
use gputhrift_report::{FIXES_TITLE, Report};
use gputhrift_sources::Progress;

use crate::files::Folder;
use crate::plan::files::SavedPlan;
use crate::plan::{self, PlanRequest};
use crate::{Audit, Error, Inputs, Request};

pub const FIXES: Folder = Folder { index: INDEX, title: FIXES_TITLE, all_files: &fixes::ALL_FILES };

/// Returns how many files it wrote.
pub fn emit(folder: &Path, audit: &Audit, report: &Report) -> Result<usize, Error> {
    FIXES.write(folder, files(audit, report))
}

pub use fixes::{of_findings, purpose};

pub fn files(audit: &Audit, report: &Report) -> gputhrift_emit::Files {
    let cards = audit.ledger.cards.iter();
    let limits: BTreeMap<&str, f64> = cards
        .filter_map(|record| Some((record.card.model.as_str(), record.model.as_deref()?.power_limit_w?)))
        .collect();
    let mut files = fixes::files(&report.findings, audit.settings(), &limits);
    let index =
        report.fixes(&files.iter().map(|&(name, _)| (name, fixes::purpose(name))).collect::<Vec<_>>());
    files.push((INDEX, index));
    files
}

/// Sharing's fix is a plan, in a folder of its own. Returns how many files that has.
pub fn emit_plan(
    folder: &Path,
    report: &Report,
    inputs: &Inputs,
    request: &Request,
    progress: &dyn Progress,
) -> Result<usize, Error> {
    if report.findings.iter().all(|finding| finding.lever != Lever::Sharing) {
        return Ok(0);
    }
    plan::files::emit(
        &folder.join("sharing"),
        SavedPlan::of(plan::plan(inputs, request, &PlanRequest::default(), progress)?),
    )
}

/// The most that the expected savings of a month may come to.
#[derive(Clone, Copy, Debug)]
pub enum Budget {
    Money(f64),
    PartOfTheBill(f64),
}

impl Budget {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let number = text
            .trim_end_matches('%')
            .trim()
            .parse::<f64>()
            .ok()
            .filter(|number| (0.0..1e15).contains(number));
        let budget = number.map(|number| {
            if text.ends_with('%') { Self::PartOfTheBill(number / 100.0) } else { Self::Money(number) }
        });
        budget.ok_or("it should be money for a month, such as 5000, or a part of the bill, such as 10%")
    }

    /// A report that could see no waste does not pass for one without any.
    pub fn check(self, report: &Report) -> Result<(), Error> {
        let (savings, totals) = (&report.savings, &report.fleet.totals);
        let waste = savings.cash.plus(savings.capacity).expected.unwrap_or(0.0);
        let (most, shown) = match self {
            Self::Money(most) => (most, grouped(most, 2)),
            Self::PartOfTheBill(part) => {
                (part * savings.bill.unwrap_or(0.0), format!("{} of the bill", percent(part)))
            }
        };
        let is_judged = report.levers.iter().any(|lever| {
            lever.name == Lever::Idle && lever.status != gputhrift_model::finding::Status::NeedsData
        });
        match () {
            () if waste > most => Err(Error::Breach(format!(
                "{} {} a month could be saved, which is over the budget of {shown}",
                grouped(waste, 2),
                report.currency
            ))),
            () if !is_judged => Err(Error::Failure(
                "the budget cannot be checked: there is too little telemetry to judge".to_owned(),
            )),
            () if totals.unpriced_gpu_hours > 0.0 => {
                Err(Error::Failure("the budget cannot be checked: some GPUs have no price".to_owned()))
            }
            () => Ok(()),
        }
    }
}
