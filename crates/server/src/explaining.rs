//! The workload that a request names.

use gputhrift_ledger::{AccessScope, Filter};
use gputhrift_model::time::{self, DAY, Interval};
use gputhrift_pipeline::ExplainError;
use gputhrift_pipeline::period::Period;
use gputhrift_report::{Explanation, Format};

use crate::api::in_format;
use crate::context::{PERIOD, RequestContext};
use crate::lock::locked;
use crate::memory::on_new_threads;
use crate::reply::{HttpError, HttpResult, Reply};

pub struct Found {
    pub explanation: Explanation,
    /// Set if the workload's own days were read in place of the request's period.
    pub other_period: Option<Interval>,
}

pub struct Lookup<'a> {
    context: &'a RequestContext<'a>,
    name: &'a str,
    /// The first filter under which the name is found applies.
    filters: Vec<Filter>,
    /// A page lists all that a name stands for, where the API may refuse the name.
    is_for_a_page: bool,
}

impl<'a> Lookup<'a> {
    pub fn new(context: &'a RequestContext<'a>, name: &'a str, is_for_a_page: bool) -> Self {
        let mut filters = vec![context.filter()];
        // A member of one tenant may have run a job under another.
        let member =
            context.viewer.as_ref().filter(|viewer| viewer.tenants.as_ref().is_some_and(|own| !own.is_empty()));
        if let Some(user) = member.and_then(|viewer| viewer.user.as_ref()) {
            let asked = Filter { tenants: context.all("tenant").map(str::to_owned).collect(), ..context.filter() };
            filters.push(asked.confined(AccessScope::of_user(user)));
        }
        Self { context, name, filters, is_for_a_page }
    }

    /// For a signed link, whose filter replaces the viewer's.
    pub fn through(context: &'a RequestContext<'a>, name: &'a str, filter: Filter) -> Self {
        Self { context, name, filters: vec![filter], is_for_a_page: true }
    }

    /// The outer error is the server's, and the inner one is about the name.
    pub fn find(&self) -> Result<Result<Found, ExplainError>, HttpError> {
        let has_period = PERIOD.iter().any(|name| self.context.get(name).is_some());
        let first = self.during(self.context.period()?)?;
        let own_days = match &first {
            Ok(found) if !has_period => whole_job(found),
            Err(ExplainError::NotFound { .. } | ExplainError::Misspelled { .. })
                if self.is_for_a_page || !has_period =>
            {
                let RequestContext { state, config, client, .. } = self.context;
                client.wait_in_stored(&state.queues)?;
                locked(&state.name_index).locate(&mut config.store()?, self.name, &self.filters[0])?
            }
            _ => None,
        };
        if let Some(days) = own_days.map(|days| self.within_the_limit(days)) {
            // Those days may be of a workload that the viewer cannot see, so no error about them is passed on.
            if let Ok(Ok(explanation)) = self.during(Period::Between { from: Some(days.start), to: Some(days.end) }) {
                return Ok(Ok(Found { explanation, other_period: Some(days) }));
            }
        }
        Ok(first.map(|explanation| Found { explanation, other_period: None }))
    }

    fn within_the_limit(&self, days: Interval) -> Interval {
        // The page widens these days of UTC to whole local days.
        let longest = (i64::from(self.context.config.settings().server.longest_days.get()) - 1).max(1) * DAY;
        Interval::new(days.start.max(days.end - longest), days.end)
    }

    fn during(&self, period: Period) -> Result<Result<Explanation, ExplainError>, HttpError> {
        let audit = self.context.audit(period)?;
        let Self { name, filters, is_for_a_page, .. } = self;
        let explain = |filter: &Filter| {
            let view = audit.view_through(filter);
            if *is_for_a_page { audit.explain_one_of(&view, name) } else { audit.explain_in(&view, name) }
        };
        let explain_otherwise = |error| filters[1..].iter().find_map(|filter| explain(filter).ok()).ok_or(error);
        Ok(on_new_threads(|| explain(&filters[0]).or_else(explain_otherwise)))
    }
}

/// The days of a job that began before the usual period. A service that runs without a time limit keeps that period.
fn whole_job(found: &Explanation) -> Option<Interval> {
    let (newest, oldest) = found.run_details.first().zip(found.run_details.last())?;
    let is_cut = found.began_earlier() && found.namesakes.is_empty() && oldest.time_limit_seconds.is_some();
    is_cut.then(|| Interval::new(time::floor(oldest.time.start, DAY), time::floor(newest.time.end, DAY) + DAY))
}

pub fn explain(context: &RequestContext) -> HttpResult {
    let found = Lookup::new(context, context.required("subject")?, false).find()?.map_err(|error| match error {
        ExplainError::NotFound { name } => {
            let time =
                if PERIOD.iter().any(|name| context.get(name).is_some()) { "window" } else { "server's history" };
            HttpError::new(404, format!("no workload `{name}` that you may see held a GPU in this {time}"))
        }
        other => HttpError::new(404, other.to_string()),
    })?;
    if context.get("format") == Some("text") {
        let width = context.parsed("width", str::parse::<usize>)?.unwrap_or(100).clamp(60, 200);
        return Ok(Reply::text(found.explanation.render(Format::Text { width })));
    }
    in_format(context, "timeline", |format| Ok(found.explanation.render(format)))
}
