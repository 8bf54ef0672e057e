//! Records what someone decided about one finding, or about many at once.

use std::collections::BTreeMap;

use gputhrift_ledger::Filter;
use gputhrift_model::time::{DAY, Millis};
use gputhrift_pipeline::period::{Period, instant};
use gputhrift_pipeline::tracking;
use gputhrift_savings::measuring::Baseline;
use gputhrift_savings::tracking::{Decision, DecisionError, Edit, LONGEST_TEXT, Stage, TrackedFinding};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Entry, by_id, decisions, missing};
use crate::context::RequestContext;
use crate::form::{Form, FormErrors};
use crate::reply::HttpError;
use crate::reports::ReportQuery;
use crate::snapshot::DEFAULT_PERIOD;

pub const FIELDS: [&str; 5] = ["id", "stage", "assignee", "reason", "done_on"];
/// What the sender saw in each field.
pub const SEEN: [&str; 4] = ["seen_stage", "seen_assignee", "seen_reason", "seen_done_on"];

pub enum Refusal {
    Missing,
    NotMeasurable,
    Decision(DecisionError),
}

impl From<Refusal> for HttpError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Missing => missing(),
            Refusal::NotMeasurable => Self::bad(
                "this finding does not appear in the 30 days before the fix, so its saving cannot be measured; give \
                 the date on which the fix was made",
            ),
            Refusal::Decision(error @ DecisionError::Conflict(_)) => Self::new(409, error.to_string()),
            Refusal::Decision(error) => Self::bad(error.to_string()),
        }
    }
}

pub struct Asked {
    pub decision: Decision,
    pub day: Option<Millis>,
}

fn stage_named(name: &str) -> Result<Stage, &'static str> {
    Stage::ALL.into_iter().find(|stage| stage.name() == name).ok_or("it must be open, accepted, done or dismissed")
}

fn text(form: &mut Form, context: &RequestContext, name: &str) -> Edit<String> {
    // A text field of a browser drops line breaks, which must not count as a change.
    let [new, seen] = [name, &format!("seen_{name}")].map(|name| context.sent(name).map(|text| text.trim().to_owned()));
    let is_unchanged =
        new.as_ref().zip(seen.as_ref()).is_some_and(|(new, seen)| *new == seen.replace(['\r', '\n'], ""));
    if new.as_ref().is_some_and(|text| text.chars().count() > LONGEST_TEXT) {
        form.refuse(name, DecisionError::TextTooLong);
    }
    Edit { new: new.filter(|_| !is_unchanged), seen }
}

pub fn asked(context: &RequestContext) -> Result<Asked, FormErrors> {
    let mut form = Form::new(context);
    let decision = Decision {
        stage: Edit { new: form.optional("stage", stage_named), seen: form.optional("seen_stage", stage_named) },
        assignee: text(&mut form, context, "assignee"),
        reason: text(&mut form, context, "reason"),
        baseline: None,
    };
    let day = form.optional("done_on", |text| match instant(text, &context.config.settings().timezone) {
        Ok(day) if day > context.config.now() => Err("it cannot be in the future".to_owned()),
        day => day.map_err(|cause| format!("it {cause}")),
    });
    if decision.stage.new == Some(Stage::Dismissed)
        && context.sent("seen_reason").is_some()
        && form.text("reason").is_none()
    {
        form.refuse("reason", DecisionError::DismissedWithoutReason);
    }
    form.finish()?;
    Ok(Asked { decision, day: day.filter(|_| context.get("done_on") != context.get("seen_done_on")) })
}

/// The prediction and the cost are those of the 30 days before the fix, whatever period the page shows. A finding that
/// does not appear in those days gets none.
fn baselines(
    context: &RequestContext,
    ids: &[&str],
    day: Option<Millis>,
) -> Result<BTreeMap<String, Baseline>, HttpError> {
    let first = context.snapshot()?.extent.start;
    if ids.is_empty() || day.is_some_and(|day| day <= first) {
        return Ok(BTreeMap::new());
    }
    let period =
        day.map_or(DEFAULT_PERIOD, |day| Period::Between { from: Some(first.max(day - 30 * DAY)), to: Some(day) });
    let audit = context.audit(period)?;
    let cached = context.cached_report(&ReportQuery::new(period, Filter::default()))?;
    let decisions = context.snapshot()?.decisions.latest();
    let earlier = by_id(&cached, &decisions);
    let (view, config) = (audit.view(), context.config.settings().lever_config());
    let at = day.unwrap_or(context.config.now());
    let baseline = |&id: &&str| Some((id.to_owned(), Baseline::new(earlier.get(id)?.finding?, &view, &config, at)));
    Ok(ids.iter().filter_map(baseline).collect())
}

/// `targets` has the id of each finding, and the stage in which the sender saw it. Returns a result for each.
fn apply(
    context: &RequestContext,
    Asked { decision, day }: &Asked,
    targets: &[(&str, Option<Stage>)],
) -> Result<Vec<Result<TrackedFinding, Refusal>>, HttpError> {
    let (decisions, cached) = (decisions::read(context)?, context.unfiltered_report()?);
    let visible = by_id(&cached, &decisions);
    let needs_baseline = |entry: &Entry| {
        let is_done = decision.stage.change().map_or(entry.stage(), |&stage| stage) == Stage::Done;
        is_done && (day.is_some() || entry.tracked.is_none_or(|tracked| tracked.baseline.is_none()))
    };
    let entries = targets.iter().filter_map(|(id, _)| visible.get(id));
    let newly_done: Vec<&str> = entries.filter(|entry| needs_baseline(entry)).map(|entry| entry.id).collect();
    let baselines = baselines(context, &newly_done, *day)?;
    context.client.end_turn();
    let mut store = context.config.store_to_write()?;
    let mut results = Vec::new();
    for &(id, seen) in targets {
        results.push(match visible.get(id) {
            None => Err(Refusal::Missing),
            Some(entry) if needs_baseline(entry) && !baselines.contains_key(entry.id) => Err(Refusal::NotMeasurable),
            Some(entry) => {
                let stage = Edit { seen: seen.or(decision.stage.seen), ..decision.stage };
                let own = Decision { stage, baseline: baselines.get(entry.id).cloned(), ..decision.clone() };
                let (by, now) = (context.viewer_name(), context.config.now());
                tracking::decide(&entry.record(), own, by, now, &mut store)?.map_err(Refusal::Decision)
            }
        });
    }
    context.snapshot()?.decisions.reload(&mut store)?;
    Ok(results)
}

pub fn decide_one(context: &RequestContext, asked: &Asked) -> Result<Result<TrackedFinding, Refusal>, HttpError> {
    apply(context, asked, &[(context.required("id")?, None)])?.pop().ok_or_else(missing)
}

/// The result of one decision about several findings.
#[derive(Serialize, JsonSchema)]
pub struct BulkResult {
    /// The IDs of the findings that were updated.
    pub saved: Vec<String>,
    /// The findings that were left as they were.
    pub refused: Vec<RefusedFinding>,
}

#[derive(Serialize, JsonSchema)]
pub struct RefusedFinding {
    pub id: String,
    pub error: String,
}

/// Each `id` may be a list with commas, and each of those may end in `:` and the stage in which it was seen.
pub fn targets<'a>(context: &'a RequestContext) -> Result<Vec<(&'a str, Option<Stage>)>, HttpError> {
    let mut targets = BTreeMap::new();
    for text in context.all("id").flat_map(|list| list.split(',')).map(str::trim).filter(|text| !text.is_empty()) {
        let (id, seen) = text.split_once(':').map_or((text, None), |(id, seen)| (id, Some(seen)));
        let invalid = |cause| HttpError::bad(format!("the stage in `{text}` is wrong: {cause}"));
        targets.insert(id, seen.map(stage_named).transpose().map_err(invalid)?);
    }
    Ok(targets.into_iter().collect())
}

/// Each finding is saved or refused by itself.
pub fn decide_many(context: &RequestContext, asked: &Asked) -> Result<BulkResult, HttpError> {
    context.required("id")?;
    let targets = targets(context)?;
    let results = apply(context, asked, &targets)?;
    if results.iter().all(|result| matches!(result, Err(Refusal::Missing))) {
        return Err(missing());
    }
    let mut all = BulkResult { saved: Vec::new(), refused: Vec::new() };
    for ((id, _), result) in targets.into_iter().zip(results) {
        match result {
            Ok(_) => all.saved.push(id.to_owned()),
            Err(refusal) => {
                all.refused.push(RefusedFinding { id: id.to_owned(), error: HttpError::from(refusal).message })
            }
        }
    }
    Ok(all)
}
