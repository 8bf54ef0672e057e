//! A filter narrows the hours. For a tenant's eyes, this also takes out the words that may name what is not theirs.

use gputhrift_ledger::Confines;
use gputhrift_model::settings::{Settings, Spread};
use gputhrift_model::warning::{Code, Warning};
use gputhrift_report::{Context, Report};

/// A message may name any workload, node or file, so each becomes one that names none.
pub fn warnings(all: &mut Vec<Warning>) {
    let plain = |warning: &Warning| {
        let message = match warning.code {
            Code::Unmeasured => "Some hours have no telemetry. They are billed, and never called idle.",
            Code::Unpriced => "Some hours have no price, and are in no cost.",
            Code::Gap | Code::Coverage | Code::Retention => "The data does not cover all of this period.",
            Code::TooShort => "The period is too short to judge.",
            Code::Contradiction => "Some signals disagree. That time is never called dormant.",
            _ => return None,
        };
        Some(Warning::new(warning.code, message))
    };
    *all = all.iter().filter_map(plain).collect();
}

pub fn context(context: &mut Context, confines: &Confines) {
    let assessment = &mut context.assessment;
    assessment.findings.retain(|finding| {
        confines.tenants.contains(&finding.tenant)
            && (confines.user.is_none() || finding.user == confines.user)
    });
    for lever in &mut assessment.levers {
        lever.figures.clear();
        lever.needs.truncate(1);
        lever.needs.fill("more data, which the operators can add".to_owned());
    }
    // It includes the site's storage.
    assessment.monthly_bill = None;
    context.sources.clear();
}

pub fn report(report: &mut Report, settings: &Settings) {
    (report.unplaced, report.unavailable) = Default::default();
    if settings.billing.unallocated != Spread::OwnLine {
        let message = "The bill also has a share of the cost of unallocated GPUs. It shows here only for a whole month that is closed.";
        report.warnings.push(Warning::new(Code::Unspread, message));
    }
}
