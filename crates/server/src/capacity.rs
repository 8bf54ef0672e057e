//! The question about capacity that a request's parameters ask.

use std::sync::Arc;

use gputhrift_capacity::{Question, Resize, Statistic};
use gputhrift_pipeline::period;
use gputhrift_report::capacity::CapacityReport;

use crate::context::RequestContext;
use crate::reply::HttpError;

pub const PARAMETERS: [&str; 8] =
    ["add", "remove", "apply", "growth", "merge", "target_wait", "target_of", "commitment_discount"];

fn question(context: &RequestContext) -> Result<Question, HttpError> {
    // A parameter may be repeated, or have commas between its values.
    let list = |name: &'static str| context.all(name).flat_map(|list| list.split(',')).map(str::trim);
    let invalid =
        |name: &str, text: &str, cause: String| HttpError::bad(format!("`{name}` cannot be `{text}`: {cause}"));
    let resized = |name: &'static str| -> Result<Vec<Resize>, HttpError> {
        list(name).map(|text| text.parse().map_err(|cause| invalid(name, text, cause))).collect()
    };
    let levers = list("apply").map(|text| Question::parse_levers(text).map_err(|cause| invalid("apply", text, cause)));
    let statistic = context.parsed("target_of", |name| match name {
        "mean" => Ok(Statistic::Mean),
        "p95" => Ok(Statistic::P95),
        _ => Err("it must be mean or p95"),
    })?;
    let target_wait =
        context.parsed("target_wait", |text| period::length(text).map_err(|cause| format!("it {cause}")))?;
    Ok(Question {
        add: resized("add")?,
        remove: resized("remove")?,
        apply: levers.collect::<Result<Vec<_>, _>>()?.concat(),
        growth: context.parsed("growth", Question::parse_growth)?.unwrap_or(0.0),
        merge: list("merge").map(str::to_owned).collect(),
        target: target_wait.map(|wait| (statistic.unwrap_or(Statistic::Mean), wait)),
        commitment_discount: context.parsed("commitment_discount", Question::parse_discount)?,
        wants_curve: true,
    })
}

pub fn answer(context: &RequestContext) -> Result<Arc<CapacityReport>, HttpError> {
    Ok(context.snapshot()?.capacity(context.config, (context.period()?, context.filter(), question(context)?))?)
}
