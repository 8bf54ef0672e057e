//! The question about capacity that a request's parameters ask.

use std::sync::Arc;

use gputhrift_capacity::{Question, QuestionError, Resize, Statistic};
use gputhrift_pipeline::{Error, period};
use gputhrift_report::capacity::CapacityReport;

use crate::context::RequestContext;
use crate::form::{Form, FormErrors};
use crate::memory::on_new_threads;
use crate::reply::HttpError;

pub const PARAMETERS: [&str; 8] =
    ["add", "remove", "apply", "growth", "merge", "target_wait", "target_of", "commitment_discount"];

fn question(context: &RequestContext) -> Result<Question, FormErrors> {
    let statistic = |name: &str| match name {
        "mean" => Ok(Statistic::Mean),
        "p95" => Ok(Statistic::P95),
        _ => Err("it must be mean or p95"),
    };
    let mut form = Form::new(context);
    let statistic = form.optional("target_of", statistic).unwrap_or(Statistic::Mean);
    let target_wait = form.optional("target_wait", |text| period::length(text).map_err(|cause| format!("it {cause}")));
    // A parameter may be repeated, or have commas between its values.
    let pools = context.all("merge").flat_map(|list| list.split(',')).map(str::trim);
    let question = Question {
        add: form.each("add", Resize::parse_list).concat(),
        remove: form.each("remove", Resize::parse_list).concat(),
        apply: form.each("apply", Question::parse_levers).concat(),
        growth: form.optional("growth", Question::parse_growth).unwrap_or(0.0),
        merge: pools.filter(|pool| !pool.is_empty()).map(str::to_owned).collect(),
        target: target_wait.map(|wait| (statistic, wait)),
        commitment_discount: form.optional("commitment_discount", Question::parse_discount),
        wants_curve: true,
    };
    form.finish().map(|()| question)
}

/// The parameter that the replay could not follow, if it is one of them.
fn at_fault(error: &Error, question: &Question) -> Option<&'static str> {
    let Error::Other { source, .. } = error else { return None };
    let naming = |name: &str| {
        let has = |changes: &[Resize]| changes.iter().any(|change| change.name == name);
        match (has(&question.add), has(&question.remove)) {
            (true, _) => "add",
            (_, true) => "remove",
            _ => "merge",
        }
    };
    match source.downcast_ref()? {
        QuestionError::Unknown { name, .. } => Some(naming(name)),
        QuestionError::Ambiguous { what, .. } => Some(naming(what.split('`').nth(1).unwrap_or_default())),
        QuestionError::TooFew { .. } | QuestionError::FitsNowhere { .. } => Some("remove"),
        QuestionError::NothingToMerge { .. } => Some("merge"),
        QuestionError::Filter | QuestionError::NothingKept => None,
    }
}

pub fn predicted(context: &RequestContext) -> Result<Arc<CapacityReport>, FormErrors> {
    let question = question(context)?;
    let (period, filter) = (context.period()?, context.filter());
    let query = (period, filter.clone(), question.clone());
    if let Some(answer) = context.snapshot()?.answers.get(&query) {
        return Ok(answer);
    }
    let _turn = context.solver_turn()?;
    // The usual period's pages do not wait for a prediction.
    if !context.snapshot()?.is_usual(period) {
        context.take_turn(period)?;
    }
    let snapshot = context.snapshot()?;
    snapshot.answers.get_or_make(&query, || {
        let audit = context.audit_of(&snapshot, period)?;
        on_new_threads(|| audit.capacity(&audit.view_through(&filter), &question)).map_err(|error| {
            match at_fault(&error, &question) {
                Some(field) => FormErrors::at(field, error),
                None => HttpError::bad(error.to_string()).into(),
            }
        })
    })
}

pub fn answer(context: &RequestContext) -> Result<Arc<CapacityReport>, HttpError> {
    Ok(predicted(context)?)
}
