//! The workload that a request names.

use gputhrift_pipeline::ExplainError;
use gputhrift_report::Explanation;

use crate::api::in_format;
use crate::context::RequestContext;
use crate::reply::{HttpError, HttpResult};

pub fn explanation(context: &RequestContext) -> Result<Explanation, HttpError> {
    let audit = context.audit(context.period()?)?;
    let filter = context.filter();
    let found = audit.explain_in(&audit.view_through(&filter), context.required("subject")?);
    found.map_err(|error| match error {
        ExplainError::NotFound { name } => HttpError::new(
            404,
            format!("no workload `{name}` held a GPU in this window; the Usage page lists those that did"),
        ),
        other => HttpError::new(404, other.to_string()),
    })
}

pub fn explain(context: &RequestContext) -> HttpResult {
    in_format(context, "timeline", |format| Ok(explanation(context)?.render(format)))
}
