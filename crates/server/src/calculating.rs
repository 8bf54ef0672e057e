//! The calculators, from a request's parameters. No parameter can name a file.

use gputhrift_levers::Lever;
use gputhrift_levers::whatif::{
    Argument, Calculation, CalculatorError, FieldKind, find_model, read_arguments, whole_between,
};
use gputhrift_model::plan::Class;
use gputhrift_pipeline::plan::whatif::{self, SimulationOptions};
use gputhrift_pipeline::plan::{PlanRequest, UniformWorkloads};
use gputhrift_pipeline::{Inputs, site};
use gputhrift_report::Format;
use gputhrift_sources::Silent;

use crate::context::RequestContext;
use crate::form::{Form, FormErrors, Problem, without_currency};
use crate::planning::{MAX_REPLICAS, gpu_model, uniform};
use crate::reply::HttpError;

const SHARING_PARAMETERS: [&str; 8] = ["gpu", "count", "memory", "compute", "duty", "class", "tenants", "cards"];

pub fn what_if(context: &RequestContext, format: Format) -> Result<String, HttpError> {
    Ok(answer(context, format)?)
}

pub fn answer(context: &RequestContext, format: Format) -> Result<String, FormErrors> {
    let name = context.required("lever")?;
    let lever = Lever::named(name).ok_or_else(|| HttpError::bad(format!("there is no calculator `{name}`")))?;
    if lever.calculator().uses_planner() {
        return sharing(context, lever, format);
    }
    let calculation = calculation(context, lever)?;
    // Only autoscaling simulates. The others are arithmetic, and need not wait for a plan.
    let _turn = (lever == Lever::Autoscaling).then(|| context.solver_turn()).transpose()?;
    Ok(site::what_if(&calculation, context.config.settings()).map_err(HttpError::from)?.render(format))
}

fn inputs<'a>(context: &'a RequestContext) -> impl Iterator<Item = (&'a str, &'a str)> {
    let pairs = context.parameters.iter().map(|(name, value)| (name.as_str(), value.trim()));
    pairs.filter(|(name, value)| !["lever", "run"].contains(name) && !value.is_empty())
}

fn calculation(context: &RequestContext, lever: Lever) -> Result<Calculation, FormErrors> {
    let settings = context.config.settings();
    let fields = lever.calculator().fields();
    let mut form = Form::new(context);
    let mut pairs = Vec::new();
    for (name, text) in inputs(context) {
        let is_money = fields.iter().any(|field| field.name == name && field.rule.is_money);
        match without_currency(text, &settings.currency) {
            Ok(number) if is_money => pairs.push((name, number)),
            Err(cause) if is_money => {
                form.add(name, Problem::Invalid { text: text.to_owned(), cause });
                pairs.push((name, text));
            }
            _ => pairs.push((name, text)),
        }
    }
    let (arguments, errors) = read_arguments(lever, pairs);
    for error in errors {
        let message = error.to_string();
        match error {
            CalculatorError::BadValue { name, text, reason } => {
                form.add(&name, Problem::Invalid { text, cause: reason });
            }
            CalculatorError::Missing(name) => form.add(&name, Problem::Missing),
            // A request cannot give a file, so it must give the other field.
            CalculatorError::MissingBoth(name, other) => {
                match fields.iter().any(|field| field.name == name && field.rule.is_about_a_file) {
                    true => form.add(other, Problem::Missing),
                    false => form.refuse(&name, message),
                }
            }
            CalculatorError::Requires(_, missing) => form.refuse(missing, message),
            CalculatorError::UnknownField { name, .. }
            | CalculatorError::Repeated(name)
            | CalculatorError::Conflicts(name, _) => form.refuse(&name, message),
            CalculatorError::NoCalculator(_) | CalculatorError::NoAnswer(_) => form.refuse("", message),
        }
    }
    for field in fields.iter().filter(|field| matches!(field.rule.kind, FieldKind::GpuModel)) {
        if let Some(Argument::Text(model)) = arguments.get(&field.name)
            && let Err(error) = find_model(&settings.lever_config(), Some(model))
        {
            form.refuse(&field.name, error);
        }
    }
    form.finish()?;
    Ok(Calculation::new(lever, arguments).map_err(|error| HttpError::bad(error.to_string()))?)
}

fn sharing(context: &RequestContext, lever: Lever, format: Format) -> Result<String, FormErrors> {
    let mut form = Form::new(context);
    for (name, _) in inputs(context).filter(|(name, _)| !SHARING_PARAMETERS.contains(name)) {
        form.refuse(name, CalculatorError::UnknownField { lever: lever.name(), name: name.to_owned() });
    }
    let own = uniform(&mut form);
    let uniform =
        UniformWorkloads { tenants: own.tenants.or(Some(1)), class: own.class.or(Some(Class::Interactive)), ..own };
    form.require("gpu");
    let asked = PlanRequest { uniform: Some(uniform), gpu: gpu_model(context, &mut form), ..PlanRequest::default() };
    let cards = form.optional("cards", whole_between(1, MAX_REPLICAS)).map(|cards| cards as usize);
    form.finish()?;
    let trial = SimulationOptions { cards, as_machines: false, switch_overhead: None, work_ms: 100.0, seed: 1 };
    let request = context.config.current_request();
    let _turn = context.solver_turn()?;
    let answer = whatif::sharing(&Inputs::default(), &request, &asked, trial, &Silent).map_err(HttpError::from)?;
    Ok(answer.render(format))
}
