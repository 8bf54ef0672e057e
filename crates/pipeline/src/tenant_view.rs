//! Builds what a tenant may see.
//!
//! A confined filter already limits the ledger's hours to the tenant's own. Everything else reaches a tenant only by
//! being listed here. No struct below is completed with `..`, so a new field does not compile until someone decides
//! what a tenant gets in it.

use gputhrift_ledger::AccessScope;
use gputhrift_levers::{Finding, LeverStatus};
pub use gputhrift_report::warnings::for_a_tenant as warnings;
use gputhrift_report::{Context, Report};
use gputhrift_savings::Assessment;

/// What a tenant's report or explanation is made from, in addition to its own hours.
pub fn context(full: Context, confines: &AccessScope) -> Context {
    let is_own = |finding: &Finding| confines.allows(&finding.tenant, finding.user.as_deref().unwrap_or_default());
    let assessment = Assessment {
        findings: full.assessment.findings.into_iter().filter(|finding| is_own(finding)).collect(),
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
pub fn report(made: Report) -> Report {
    Report {
        // These describe the report itself.
        schema_version: made.schema_version,
        simulated: made.simulated,
        currency: made.currency,
        window: made.window,
        filters: made.filters,
        audience: made.audience,
        unfinished_month: made.unfinished_month,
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
        days: made.days,
        inventory: made.inventory,
        prices: made.prices,
        // These follow from the tenant's context.
        savings: made.savings,
        actions: made.actions,
        offenders: made.offenders,
        offenders_by_owner: made.offenders_by_owner,
        findings: made.findings,
        levers: made.levers,
        warnings: made.warnings,
        // These describe the operator's nodes and servers.
        reconciliation: None,
        facility: None,
        commitments: Vec::new(),
        unplaced: Vec::new(),
        unavailable: Vec::new(),
        sources: Vec::new(),
    }
}
