//! One request: its parameters, and the part of the ledger that its viewer may read. Every reading goes through here.

use std::cell::RefCell;
use std::sync::Arc;

use gputhrift_ledger::{Confines, Dimension, Filter};
use gputhrift_model::time::Millis;
use gputhrift_model::words::moment_with_zone;
use gputhrift_pipeline::period::Period;
use gputhrift_pipeline::{Audit, Request};

use crate::access::Viewer;
use crate::reply::Failure;
use crate::site::{Site, locked};
use crate::snapshot::{Question, Reading, Snapshot, USUAL_PERIOD};

pub const PERIOD: [&str; 5] = ["period", "last", "month", "from", "to"];
pub const FILTERS: [&str; 6] = ["tenant", "user", "workload", "node", "model", "cluster"];

pub struct Call<'a> {
    pub site: &'a Site,
    pub viewer: Option<Viewer>,
    pub path: &'static str,
    /// The body's, and then the query's.
    pub parameters: Vec<(String, String)>,
    /// The table that was asked for as CSV, once the page has made it.
    pub export: RefCell<Option<String>>,
}

pub fn link<'a>(path: &str, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}

impl Call<'_> {
    /// A form sends its empty fields too.
    pub fn all<'s>(&'s self, name: &'s str) -> impl Iterator<Item = &'s str> {
        self.parameters
            .iter()
            .filter(move |(key, value)| key == name && !value.is_empty())
            .map(|(_, value)| value.as_str())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.sent(name).filter(|value| !value.is_empty())
    }

    /// Even if it is empty.
    pub fn sent(&self, name: &str) -> Option<&str> {
        self.parameters.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn required(&self, name: &str) -> Result<&str, Failure> {
        self.get(name).ok_or_else(|| Failure::bad(format!("`{name}` is missing")))
    }

    pub fn parsed<T, E: std::fmt::Display>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Failure> {
        self.get(name)
            .map(|text| {
                parse(text.trim())
                    .map_err(|cause| Failure::bad(format!("`{name}` cannot be `{text}`: {cause}")))
            })
            .transpose()
    }

    pub fn is_operator(&self) -> bool {
        self.viewer.as_ref().is_some_and(|viewer| viewer.tenants.is_none())
    }

    pub fn sees(&self, tenant: &str) -> bool {
        self.viewer.as_ref().is_some_and(|viewer| viewer.sees(tenant))
    }

    pub fn viewer_name(&self) -> &str {
        self.viewer.as_ref().map_or("a link", |viewer| &viewer.name)
    }

    pub fn moment(&self, at: Millis) -> String {
        moment_with_zone(at, &self.site.settings().timezone)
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

    /// To another page in the same scope. An empty value takes a parameter out.
    pub fn link_to(&self, path: &str, changes: &[(&str, &str)]) -> String {
        changed(path, self.scope(), changes)
    }

    pub fn link_here(&self, changes: &[(&str, &str)]) -> String {
        changed(self.path, self.kept(|_| true), changes)
    }

    pub fn period(&self) -> Result<Period, Failure> {
        let (zone, chosen) = (&self.site.settings().timezone, self.get("period"));
        let (month, last) =
            (self.get("month").or(chosen.filter(|text| text.contains('-'))), self.get("last").or(chosen));
        let forms = [self.get("month"), self.get("last"), self.get("from").or(self.get("to"))];
        if self.path.starts_with("/api/") && forms.iter().flatten().count() > 1 {
            return Err(Failure::bad(
                "a period is `last`, `month`, or `from` and `to`, and only one of these",
            ));
        }
        let period = match (month, last, self.get("from"), self.get("to")) {
            (Some(month), ..) => Period::month(month, zone),
            (_, Some(last), ..) => Period::last(last),
            (.., None, None) => Ok(USUAL_PERIOD),
            (.., from, to) => Period::between(from, to, zone),
        };
        period.map_err(|cause| Failure::bad(cause.replace("--", "")))
    }

    /// All that the viewer may see, and no more. Nobody sees nothing.
    pub fn confine(&self, filter: Filter) -> Filter {
        match self.viewer.as_ref().map_or(Some(Vec::new()), |viewer| viewer.tenants.clone()) {
            Some(tenants) => filter.confined(Confines { tenants, user: None }),
            None => filter,
        }
    }

    pub fn filter(&self) -> Filter {
        // Breakdowns show a missing name so.
        let [tenants, users, workloads, nodes, models, clusters] = FILTERS.map(|name| {
            self.all(name).map(|value| if value == "(unknown)" { "" } else { value }.to_owned()).collect()
        });
        self.confine(Filter { tenants, users, workloads, nodes, models, clusters, ..Filter::default() })
    }

    pub fn request(&self) -> Result<Request, Failure> {
        Ok(Request { period: self.period()?, filter: self.filter(), ..self.site.request() })
    }

    pub fn question(&self) -> Result<Question, Failure> {
        let usual = Question::new(self.period()?, self.filter());
        let by =
            self.parsed("by", |list| list.split(',').map(str::parse).collect::<Result<Vec<Dimension>, _>>())?;
        if by.as_ref().is_some_and(|by| by.len() > 3) {
            return Err(Failure::bad("`by` takes up to three keys"));
        }
        Ok(Question { by: by.unwrap_or(usual.by), ..usual })
    }

    pub fn snapshot(&self) -> Result<Arc<Snapshot>, Failure> {
        locked(&self.site.snapshot).clone().ok_or_else(|| Failure::new(503, NO_DATA_YET))
    }

    pub fn audit(&self, period: Period) -> Result<Arc<Audit>, Failure> {
        self.snapshot()?.audit(self.site, period).map_err(Failure::of_reading)
    }

    /// Of the request's period and filters, whatever breakdown it asks for.
    pub fn reading_in_scope(&self) -> Result<Arc<Reading>, Failure> {
        self.reading(&Question::new(self.period()?, self.filter()))
    }

    pub fn reading(&self, question: &Question) -> Result<Arc<Reading>, Failure> {
        self.snapshot()?.reading(self.site, question).map_err(Failure::of_reading)
    }
}

pub const NO_DATA_YET: &str =
    "There is no data yet. The first sync reads all that the sources have, which can take some minutes.";

fn changed<'a>(
    path: &str,
    kept: impl Iterator<Item = (&'a str, &'a str)>,
    changes: &[(&'a str, &'a str)],
) -> String {
    let kept = kept.filter(|(key, _)| changes.iter().all(|(changed, _)| changed != key));
    link(path, kept.chain(changes.iter().copied().filter(|(_, value)| !value.is_empty())))
}
