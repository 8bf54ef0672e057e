//! The planner, from a request's parameters. No parameter can name a file.

use std::sync::Arc;
use std::time::Duration;

use gputhrift_ledger::Filter;
use gputhrift_levers::whatif::{between, whole_between};
use gputhrift_model::plan::{Class, Platform};
use gputhrift_model::time::HOUR;
use gputhrift_model::warning::Code;
use gputhrift_pipeline::Inputs;
use gputhrift_pipeline::plan::files::{self, SavedPlan};
use gputhrift_pipeline::plan::{self, PlanRequest, UniformWorkloads};
use gputhrift_pipeline::signing::sha256;
use gputhrift_report::plan::PlanReport;
use gputhrift_sources::planning::read_workloads;
use gputhrift_sources::{Input, Silent};

use crate::context::RequestContext;
use crate::downloads;
use crate::form::{Form, FormErrors};
use crate::lock::locked;
use crate::memory::{MIB, Size, json_size, on_new_threads};
use crate::reply::{HttpError, HttpResult, Reply};
use crate::state::Task;

pub const PARAMETERS: [&str; 12] = [
    "source",
    "gpu",
    "count",
    "memory",
    "compute",
    "duty",
    "class",
    "tenants",
    "workloads",
    "headroom",
    "platform",
    "gpus_per_node",
];
pub const MAX_REPLICAS: u32 = 10_000;
/// What messages call the table of workloads.
const TABLE: &str = "the table";
pub const PLAN_CACHE_BYTES: usize = 16 * MIB;

pub struct Planned {
    /// The same for the same question about the same data.
    pub id: String,
    /// The parameters that it was made from, including the period and the filters.
    pub parameters: Vec<(String, String)>,
    pub report: PlanReport,
}

impl Size for Planned {
    fn bytes(&self) -> usize {
        json_size(&self.parameters) + json_size(&self.report)
    }
}

pub fn uniform(form: &mut Form) -> UniformWorkloads {
    let class = |name: &str| Class::named(name).ok_or("it must be training, serving, batch or interactive");
    UniformWorkloads {
        count: form.required("count", whole_between(1, MAX_REPLICAS)),
        memory_gib: form.required("memory", between(0.0, 4_096.0)),
        compute: form.optional("compute", between(0.0, 1.0)),
        duty: form.optional("duty", between(0.0, 1.0)),
        class: form.optional("class", class),
        tenants: form.optional("tenants", whole_between(1, MAX_REPLICAS)),
    }
}

pub fn gpu_model(context: &RequestContext, form: &mut Form) -> Option<String> {
    form.optional("gpu", |name| {
        plan::check_gpu_model(&context.config.current_request(), name).map(|()| name.to_owned())
    })
}

/// `alike`, `table` or `fleet`, unless the request is wrong.
pub fn source<'a>(context: &'a RequestContext) -> &'a str {
    context.get("source").unwrap_or(if context.get("workloads").is_some() { "table" } else { "alike" })
}

/// The parameters that decide the plan.
pub fn question(context: &RequestContext) -> Vec<(String, String)> {
    let own = PARAMETERS.iter().filter_map(|&name| Some((name, context.get(name)?.trim())));
    let scope = context.scope().filter(|_| source(context) == "fleet");
    // A browser sends the lines of a text area with CRLF.
    own.chain(scope).map(|(name, value)| (name.to_owned(), value.replace("\r\n", "\n"))).collect()
}

/// A plan leaves out the rows that it cannot read, with a warning. On a form they are an error that is quick to fix.
fn check_table(context: &RequestContext, table: &Input, form: &mut Form) {
    let mut warnings = Vec::new();
    if let Err(error) = read_workloads(table, false, &context.config.settings().read_options(), &mut warnings) {
        form.refuse("workloads", error);
    }
    if let Some(skipped) = warnings.iter().find(|warning| warning.code == Code::BadRow) {
        form.refuse("workloads", &skipped.message);
    }
}

pub fn planned(context: &RequestContext) -> Result<Arc<Planned>, FormErrors> {
    let platform = |name: &str| {
        Platform::ALL.into_iter().find(|one| one.name() == name).ok_or("it must be bare, kubernetes, slurm or vm")
    };
    let mut form = Form::new(context);
    let mut asked = PlanRequest {
        gpu: gpu_model(context, &mut form),
        platform: form.optional("platform", platform),
        gpus_per_node: form.optional("gpus_per_node", whole_between(1, 1_024)),
        headroom: form.optional("headroom", between(0.0, 1.0)),
        time_limit: Some(Duration::from_secs_f64(context.config.settings().server.solver_seconds)),
        most_replicas: Some(MAX_REPLICAS as usize),
        ..PlanRequest::default()
    };
    let mut inputs = Inputs::default();
    let mut request = context.config.current_request();
    match source(context) {
        "alike" => {
            asked.uniform = Some(uniform(&mut form));
            form.require("gpu");
        }
        "table" => {
            form.require("workloads");
            let table = Input::bytes(TABLE, context.get("workloads").unwrap_or_default().as_bytes());
            if context.path == "/planner" {
                check_table(context, &table, &mut form);
            }
            inputs.streams.push(table);
        }
        "fleet" => inputs = context.config.stored_inputs(),
        _ => form.refuse("source", "`source` must be alike, table or fleet"),
    }
    form.finish()?;
    // Prices can change with time, and the fleet changes with every refresh.
    let mut version = Some(request.now / HOUR);
    if inputs.store.is_some() {
        request = context.request()?;
        version = locked(&context.state.tasks).get(&Task::Refresh).and_then(|refresh| refresh.succeeded);
    }
    let parameters = question(context);
    let id = sha256(&format!("{parameters:?} {version:?}"));
    let key = (id.clone(), context.confine(Filter::default()));
    if let Some(planned) = context.state.plans.get(&key) {
        return Ok(planned);
    }
    let _turn = context.solver_turn()?;
    let make = || -> Result<Planned, HttpError> {
        if inputs.store.is_some() {
            // This reports a period that is too long or empty, with a message that any viewer may read.
            context.audit(request.period)?;
            // The planner reads a ledger of its own.
            context.client.wait_in_stored(&context.state.queues)?;
            context.snapshot()?.forget_other_ledger();
        }
        Ok(Planned { id, parameters, report: on_new_threads(|| plan::plan(&inputs, &request, &asked, &Silent))? })
    };
    Ok(context.state.plans.get_or_make(&key, make)?)
}

/// The plan that was on the page when the form was sent, if the server still has it.
pub fn previous(context: &RequestContext) -> Option<Arc<Planned>> {
    context.state.plans.get(&(context.get("previous")?.to_owned(), context.confine(Filter::default())))
}

pub fn plan(context: &RequestContext) -> Result<PlanReport, HttpError> {
    Ok(planned(context)?.report.clone())
}

pub fn configuration(context: &RequestContext) -> HttpResult {
    let report = plan(context)?;
    let name = match source(context) {
        "fleet" => downloads::file_name(context, "sharing-plan", "zip"),
        _ => format!("sharing-plan-{}-gpus.zip", report.plan.gpus),
    };
    Reply::archive(&name, &files::configuration(SavedPlan::of(report))?)
}
