//! Builds what a tenant may see.
//!
//! A confined filter already limits the ledger's hours to the tenant's own. Everything else reaches a tenant only by
//! being listed here. No struct below is completed with `..`, so a new field does not compile until someone decides
//! what a tenant gets in it.

use gputhrift_billing::Spread;
use gputhrift_ledger::AccessScope;
use gputhrift_levers::{Finding, LeverStatus};
use gputhrift_model::warning::{Code, Warning};
use gputhrift_report::{Context, Report};
use gputhrift_savings::Assessment;

/// A message may name any workload, node or file, so a tenant gets a fixed message for the code, or none.
pub fn warnings(all: &[Warning]) -> Vec<Warning> {
    let for_a_tenant = |warning: &Warning| {
        let message = match warning.code {
            Code::Unmeasured => "Some hours have no telemetry. They are billed, but never counted as idle.",
            Code::Unpriced => "Some hours have no price, so the costs do not include them.",
            Code::Gap | Code::Coverage | Code::Retention => "The data does not cover all of this period.",
            Code::TooShort => "The period is too short to judge whether a GPU was idle.",
            Code::Contradiction => "Some GPU metrics contradict each other. That time is never counted as dormant.",
            _ => return None,
        };
        Some(Warning::new(warning.code, message))
    };
    let mut warnings: Vec<Warning> = all.iter().filter_map(for_a_tenant).collect();
    warnings.sort();
    warnings.dedup();
    warnings
}

/// What a tenant's report or explanation is made from, in addition to its own hours.
pub fn context(full: Context, confines: &AccessScope) -> Context {
    let is_own = |finding: &Finding| {
        confines.tenants.contains(&finding.tenant) && (confines.user.is_none() || finding.user == confines.user)
    };
    let assessment = Assessment {
        findings: full.assessment.findings.into_iter().filter(is_own).collect(),
        levers: full.assessment.levers.into_iter().map(lever_status).collect(),
        // The bill includes the whole site's storage.
        monthly_bill: None,
        month: full.assessment.month,
        // These come from the tenant's own runs.
        token_costs: full.assessment.token_costs,
        trainings: full.assessment.trainings,
        // It is summed from findings that the tenant may not see.
        recoverable_gpus: Vec::new(),
    };
    Context { assessment, sources: Vec::new(), warnings: warnings(&full.warnings), simulated: full.simulated }
}

/// A lever's needs and figures may describe the whole site.
fn lever_status(full: LeverStatus) -> LeverStatus {
    let needs =
        if full.needs.is_empty() { Vec::new() } else { vec!["more data, which the operators can add".to_owned()] };
    LeverStatus { name: full.name, status: full.status, needs, figures: Vec::new() }
}

/// `made` must come from a confined view and from [`context`].
pub fn report(made: Report, unallocated: Spread) -> Report {
    let mut warnings = made.warnings;
    if unallocated != Spread::OwnLine {
        let message = "Your bill also includes a share of the cost of unallocated GPUs. That share is shown here only \
            for a whole month that has been closed.";
        warnings.push(Warning::new(Code::Unspread, message));
    }
    Report {
        // These describe the report itself.
        schema_version: made.schema_version,
        simulated: made.simulated,
        currency: made.currency,
        window: made.window,
        filters: made.filters,
        audience: made.audience,
        // These are summed from the tenant's own hours.
        fleet: made.fleet,
        tenants: made.tenants,
        outcomes: made.outcomes,
        trainings: made.trainings,
        tokens: made.tokens,
        demand: made.demand,
        budgets: made.budgets,
        breakdown: made.breakdown,
        chargeback: made.chargeback,
        history: made.history,
        inventory: made.inventory,
        prices: made.prices,
        // These follow from the tenant's context.
        savings: made.savings,
        actions: made.actions,
        offenders: made.offenders,
        findings: made.findings,
        levers: made.levers,
        warnings,
        // These describe the operator's nodes and servers.
        reconciliation: None,
        commitments: Vec::new(),
        unplaced: Vec::new(),
        unavailable: Vec::new(),
        sources: Vec::new(),
    }
}
