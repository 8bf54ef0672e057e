//! One request: its parameters, and the part of the ledger that its viewer may read.

use std::cell::RefCell;

use gputhrift_ledger::{AccessScope, Dimension, Filter};
use gputhrift_model::time::Millis;
use gputhrift_model::words::moment_with_zone;
use gputhrift_pipeline::Request;
use gputhrift_pipeline::period::Period;

use crate::access::Viewer;
use crate::config::ServerConfig;
use crate::reply::HttpError;
use crate::reports::ReportQuery;
use crate::snapshot::DEFAULT_PERIOD;
use crate::state::ServerState;
use crate::turns::Client;

pub const PERIOD: [&str; 5] = ["period", "last", "month", "from", "to"];
pub const FILTERS: [&str; 6] = ["tenant", "user", "workload", "node", "model", "cluster"];

pub struct RequestContext<'a> {
    pub state: &'a ServerState,
    pub config: &'a ServerConfig,
    pub client: &'a Client,
    pub viewer: Option<Viewer>,
    pub path: &'static str,
    /// The body's fields, followed by the query string's.
    pub parameters: Vec<(String, String)>,
    /// The name and the text of the table that was asked for as CSV, once the page has made it.
    pub export: RefCell<Option<(String, String)>>,
}

pub fn link<'a>(path: &str, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}

impl RequestContext<'_> {
    /// The same request with other parameters.
    pub fn with(&self, parameters: Vec<(String, String)>) -> Self {
        Self { viewer: self.viewer.clone(), parameters, export: RefCell::default(), ..*self }
    }

    /// Every value of a parameter. Empty values are skipped, because a form also sends its empty fields.
    pub fn all<'s>(&'s self, name: &'s str) -> impl Iterator<Item = &'s str> {
        self.parameters
            .iter()
            .filter(move |(key, value)| key == name && !value.is_empty())
            .map(|(_, value)| value.as_str())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.sent(name).filter(|value| !value.is_empty())
    }

    /// Like `get`, but also returns an empty value.
    pub fn sent(&self, name: &str) -> Option<&str> {
        self.parameters.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn required(&self, name: &str) -> Result<&str, HttpError> {
        self.get(name).ok_or_else(|| HttpError::bad(format!("the parameter `{name}` is required")))
    }

    pub fn parsed<T, E: std::fmt::Display>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, HttpError> {
        self.get(name)
            .map(|text| {
                parse(text.trim()).map_err(|cause| HttpError::bad(format!("`{name}` cannot be `{text}`: {cause}")))
            })
            .transpose()
    }

    pub fn is_operator(&self) -> bool {
        self.viewer.as_ref().is_some_and(|viewer| viewer.tenants.is_none())
    }

    pub fn viewer_name(&self) -> &str {
        self.viewer.as_ref().map_or("a link", |viewer| &viewer.name)
    }

    pub fn moment(&self, at: Millis) -> String {
        moment_with_zone(at, &self.config.settings().timezone)
    }

    fn kept(&self, keeps: impl Fn(&str) -> bool) -> impl Iterator<Item = (&str, &str)> {
        self.parameters
            .iter()
            .filter(move |(key, value)| keeps(key) && !value.is_empty())
            .map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The period and the filters, which follow the viewer from page to page.
    pub fn scope(&self) -> impl Iterator<Item = (&str, &str)> {
        // A calculator's `from` and `to` are its own.
        self.kept(|key| self.path != "/whatif" && (PERIOD.contains(&key) || FILTERS.contains(&key)))
    }

    /// A link to another page with the same period and filters. An empty value removes a parameter.
    pub fn link_to(&self, path: &str, changes: &[(&str, &str)]) -> String {
        changed(path, self.scope(), changes)
    }

    pub fn link_here(&self, changes: &[(&str, &str)]) -> String {
        changed(self.path, self.kept(|key| key != "saved"), changes)
    }

    /// Like `link_to`, but without the filters.
    pub fn link_in_period(&self, path: &str, pairs: &[(&str, &str)]) -> String {
        changed(path, self.scope().filter(|(key, _)| PERIOD.contains(key)), pairs)
    }

    pub fn month(&self) -> Option<&str> {
        self.get("month").or(self.get("period").filter(|text| text.contains('-')))
    }

    pub fn period(&self) -> Result<Period, HttpError> {
        let zone = &self.config.settings().timezone;
        let (month, last) = (self.month(), self.get("last").or(self.get("period")));
        let forms = [self.get("month"), self.get("last"), self.get("from").or(self.get("to"))];
        if self.path.starts_with("/api/") && forms.iter().flatten().count() > 1 {
            return Err(HttpError::bad("give the period in only one way: `last`, `month`, or `from` and `to`"));
        }
        let period = match (month, last, self.get("from"), self.get("to")) {
            (Some(month), ..) => Period::month(month, zone),
            (_, Some(last), ..) => Period::last(last),
            (.., None, None) => Ok(DEFAULT_PERIOD),
            (.., from, to) => Period::between(from, to, zone),
        };
        Ok(period?)
    }

    /// Limits a filter to the viewer's tenants. A client that is not signed in has no tenants.
    pub fn confine(&self, filter: Filter) -> Filter {
        match self.viewer.as_ref().map_or(Some(AccessScope { tenants: Vec::new(), user: None }), Viewer::scope) {
            Some(scope) => filter.confined(scope),
            None => filter,
        }
    }

    pub fn filter(&self) -> Filter {
        let [tenants, users, workloads, nodes, models, clusters] =
            FILTERS.map(|name| self.all(name).map(str::to_owned).collect());
        self.confine(Filter { tenants, users, workloads, nodes, models, clusters, ..Filter::default() })
    }

    pub fn request(&self) -> Result<Request, HttpError> {
        Ok(Request { period: self.period()?, filter: self.filter(), ..self.config.current_request() })
    }

    pub fn query(&self) -> Result<ReportQuery, HttpError> {
        let usual = ReportQuery::new(self.period()?, self.filter());
        let by = self.parsed("by", |list| list.split(',').map(str::parse).collect::<Result<Vec<Dimension>, _>>())?;
        if by.as_ref().is_some_and(|by| by.len() > 3) {
            return Err(HttpError::bad("`by` accepts up to three keys"));
        }
        Ok(ReportQuery { by: by.unwrap_or(usual.by), ..usual })
    }
}

fn changed<'a>(path: &str, kept: impl Iterator<Item = (&'a str, &'a str)>, changes: &[(&'a str, &'a str)]) -> String {
    let kept = kept.filter(|(key, _)| changes.iter().all(|(changed, _)| changed != key));
    link(path, kept.chain(changes.iter().copied().filter(|(_, value)| !value.is_empty())))
}
