//! `plan`: reads the workloads and the fleet, calls the planner in `gputhrift_sharing`, and builds the document.

mod cash;
mod catalog;
pub mod files;
mod fleet;
mod telemetry;
pub mod whatif;
mod workloads;

pub(crate) use self::catalog::price_lookup;
use gputhrift_levers::sharing::PREALLOCATION_FLAGS;
use gputhrift_model::finding::HOURS_PER_MONTH;
use gputhrift_report::document::SCHEMA_VERSION;
use gputhrift_report::plan::{ConditionalPlan, PlanReport};
use gputhrift_sharing::planning::{CheckedPlan, PlanError, make_plan};
pub use gputhrift_sharing::planning::{FleetSource, PlanRequest, UniformWorkloads};
use gputhrift_sharing::readiness::obstacles;
use gputhrift_sources::Progress;

use crate::{Error, Inputs, Request};

impl From<PlanError> for Error {
    fn from(error: PlanError) -> Self {
        match error {
            PlanError::FailedCheck { .. } => Self::Failure(error.to_string()),
            _ => Self::BadInput(error.to_string()),
        }
    }
}

/// Fails as a plan for this GPU model would, so that a form can say so before it plans.
pub fn check_gpu_model(request: &Request, name: &str) -> Result<(), Error> {
    catalog::read(request, &PlanRequest::default())?.gpu_type(name)?;
    Ok(())
}

pub fn plan(
    inputs: &Inputs,
    request: &Request,
    asked: &PlanRequest,
    progress: &dyn Progress,
) -> Result<PlanReport, Error> {
    let mut catalog = catalog::read(request, asked)?;
    let (source, recorded) = workloads::read(inputs, request, asked, &mut catalog, progress)?;
    let fleet = fleet::read(inputs, request, asked, &source, &mut catalog, progress)?;
    let CheckedPlan { input, solution, explanation, replay, without_preallocation } =
        make_plan(asked, &source, fleet, &request.settings.sharing, &mut catalog)?;
    let monthly = |cost: Option<f64>| cost.map(|cost| cost * HOURS_PER_MONTH);
    let conditional = without_preallocation.map(|smaller| ConditionalPlan {
        workloads: source.preallocating(),
        gpus: smaller.plan.gpus,
        monthly_cost: monthly(smaller.cost),
        flags: PREALLOCATION_FLAGS.to_owned(),
    });
    Ok(PlanReport {
        schema_version: SCHEMA_VERSION,
        currency: request.settings.currency.clone(),
        monthly_cost: monthly(solution.cost),
        monthly_cost_lower_bound: monthly(solution.cost_bound),
        savings: recorded.and_then(|recorded| recorded.savings(&solution.plan)),
        indicative: catalog.is_indicative,
        no_configuration: obstacles(&input, &solution.plan),
        plan: solution.plan,
        explanation,
        replay,
        conditional,
        warnings: catalog.into_warnings(),
        input,
    })
}
