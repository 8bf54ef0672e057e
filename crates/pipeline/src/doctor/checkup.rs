//! The checks for a server's health page. The slow parts are done ahead, so that a page waits for no source.

use gputhrift_ledger::Filter;
use gputhrift_model::time::{DAY, HOUR};
use gputhrift_report::Check;
use gputhrift_sources::{SeenNames, Silent};

use super::telemetry::{owners, signals};
use super::{identity, inventory, list_prices, one_by_one, scheduler_settings};
use crate::period::Period;
use crate::{Audit, AuditOptions, Error, Inputs, Request};

/// What only the live sources can tell: whether they answer, how they are set up, and which exporters they have.
#[derive(Default)]
pub struct SourceSurvey {
    pub checks: Vec<Check>,
    seen_names: SeenNames,
}

impl SourceSurvey {
    pub fn take(inputs: &Inputs, request: Request) -> Self {
        let request = Request { period: Period::Last(HOUR), ..request };
        let inputs = Inputs { store: None, ..inputs.clone() };
        let audit = Audit::run(&inputs, request.clone(), AuditOptions::new(&Silent).without_bills());
        let Ok(audit) = audit else {
            return Self { checks: one_by_one(&inputs, &request, &Silent), ..Self::default() };
        };
        let sources = inputs.clusters.iter().flat_map(|cluster| cluster.sources());
        let mut checks: Vec<Check> = sources.map(|(name, _)| super::readable(&name)).collect();
        checks.extend(scheduler_settings(&inputs));
        Self { checks, seen_names: audit.seen_names }
    }
}

/// The last day of a store, which is what `doctor` examines.
pub struct LastDay(Audit);

impl LastDay {
    pub fn read(stored: &Inputs, request: Request) -> Result<Self, Error> {
        Audit::run(stored, Request { period: Period::Last(DAY), ..request }, &Silent).map(Self)
    }

    /// Only about the GPUs that the filter's tenants held.
    pub fn checks_within(&self, filter: &Filter, survey: &SourceSurvey) -> Vec<Check> {
        let view = self.0.view_through(filter);
        [signals(&view, &survey.seen_names), owners(&view, &survey.seen_names)].concat()
    }

    /// Without the survey's own checks.
    pub fn fleet_checks(&self, survey: &SourceSurvey) -> Vec<Check> {
        let view = self.0.view();
        let mut checks = self.checks_within(&Filter::default(), survey);
        checks.extend(identity::checks(&view, &survey.seen_names));
        checks.extend(inventory::checks(&view));
        let totals = view.tallies(&[]).into_values().map(|tally| gputhrift_report::totals(&tally));
        checks.extend(totals.filter_map(|totals| list_prices(&totals)));
        checks
    }
}
