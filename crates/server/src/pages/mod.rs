//! The dashboard. It is rendered here and needs no script: filters, sorting and export are all in the URL.

mod breakdown;
pub mod bulk;
pub mod capacity;
mod causes;
mod charts;
pub mod costs;
mod fields;
pub mod finding;
pub mod findings;
pub mod fleet;
mod grid;
pub mod health;
pub mod keep;
pub mod layout;
pub mod monthly;
mod names;
pub mod node;
pub mod overview;
mod parts;
mod plan_changes;
pub mod planner;
pub mod reclaim;
mod results;
pub mod savings;
mod scope;
pub mod search;
pub mod session;
pub mod usage;
pub mod whatif;
mod wording;
pub mod workload;

use crate::context::RequestContext;
use crate::reply::{HttpResult, Reply};

pub fn style(_: &RequestContext) -> HttpResult {
    let sheets = [
        include_str!("style.css"),
        include_str!("tables.css"),
        include_str!("charts.css"),
        include_str!("forms.css"),
        include_str!("findings.css"),
        include_str!("documents.css"),
        include_str!("workload.css"),
    ];
    Ok(Reply::new("text/css; charset=utf-8", sheets.concat()))
}

pub fn icon(_: &RequestContext) -> HttpResult {
    Ok(Reply::new("image/svg+xml", include_str!("icon.svg")))
}

pub fn script(_: &RequestContext) -> HttpResult {
    Ok(Reply::new("text/javascript; charset=utf-8", include_str!("app.js")))
}
