//! Every route, and who may use it.

use gputhrift_report::capacity::CapacityReport;
use gputhrift_report::plan::PlanReport;
use gputhrift_report::reclaim::ReclaimReport;
use gputhrift_report::whatif::WhatIf;
use gputhrift_report::{Explanation, Report};

use crate::context::{FILTERS, PERIOD, RequestContext};
use crate::findings::deciding;
use crate::reply::{HttpResult, Reply};
pub use crate::route::Access;
use crate::route::Access::{Anyone, Operators, SignedIn};
use crate::route::{Route, get, post};
use crate::{api, capacity, explaining, findings, metrics, openapi, pages, paging, planning};

fn openapi_document(_: &RequestContext) -> HttpResult {
    Ok(Reply::json(&openapi::document(ROUTES)))
}

pub const ROUTES: &[Route] = &[
    get("/", SignedIn, pages::overview::page),
    get("/usage", SignedIn, pages::usage::page),
    get("/fleet", SignedIn, pages::fleet::page),
    get("/node", SignedIn, pages::node::page),
    get("/search", SignedIn, pages::search::page),
    get("/costs", SignedIn, pages::costs::page),
    get("/capacity", SignedIn, pages::capacity::page),
    get("/workload", SignedIn, pages::workload::page),
    get("/job", Anyone, pages::workload::linked),
    get("/findings", SignedIn, pages::findings::list),
    post("/findings", SignedIn, pages::bulk::decide),
    get("/finding", SignedIn, pages::finding::page),
    post("/finding", SignedIn, pages::finding::decide),
    get("/savings", SignedIn, pages::savings::page),
    get("/fixes.zip", Operators, api::fixes),
    get("/planner", SignedIn, pages::planner::page),
    post("/planner", SignedIn, pages::planner::page),
    get("/planner.zip", SignedIn, planning::configuration),
    post("/planner.zip", SignedIn, planning::configuration),
    get("/whatif", SignedIn, pages::whatif::page),
    get("/reclaim", SignedIn, pages::reclaim::page),
    post("/reclaim/keep", SignedIn, pages::reclaim::keep),
    post("/reclaim/resume", Operators, pages::reclaim::resume),
    get("/keep", Anyone, pages::keep::ask),
    post("/keep", Anyone, pages::keep::answer),
    get("/monthly", SignedIn, pages::monthly::page),
    get("/statement", Operators, pages::monthly::statement),
    get("/health", SignedIn, pages::health::page),
    get("/login", Anyone, pages::session::form),
    post("/login", Anyone, pages::session::begin),
    post("/logout", Anyone, pages::session::end),
    get("/style.css", Anyone, pages::style),
    get("/app.js", Anyone, pages::script),
    get("/icon.svg", Anyone, pages::icon),
    get("/api/v1/report", SignedIn, api::report).gives::<Report>(
        "Get the same report as `gputhrift report`. With a filter, `history` is left out",
        Some(&[&PERIOD, &FILTERS, &["by", "format", "table", "view", "findings"]]),
    ),
    get("/api/v1/explain", SignedIn, explaining::explain).gives::<Explanation>(
        "Get the timeline of one workload",
        Some(&[&["subject", "format", "width"], &PERIOD, &FILTERS]),
    ),
    get("/api/v1/findings", SignedIn, findings::list).gives::<findings::FindingList>(
        "List the findings, with the stage and history of each. Use `limit` to get them in pages",
        Some(&[&PERIOD, &FILTERS, &paging::PARAMETERS]),
    ),
    post("/api/v1/findings", SignedIn, api::decide).gives::<findings::FindingStatus>(
        "Assign, accept or dismiss a finding, or mark it as done",
        Some(&[&deciding::FIELDS, &deciding::SEEN, &PERIOD, &FILTERS]),
    ),
    post("/api/v1/findings/bulk", SignedIn, api::decide_many).gives::<deciding::BulkResult>(
        "Make the same decision about several findings. Each is saved or refused by itself",
        Some(&[&deciding::FIELDS, &PERIOD]),
    ),
    get("/api/v1/plan", SignedIn, api::plan)
        .gives::<PlanReport>("Make a plan for sharing GPUs", Some(&[&planning::PARAMETERS, &PERIOD, &FILTERS])),
    post("/api/v1/plan", SignedIn, api::plan).gives::<PlanReport>(
        "Make a plan from a table that is too long for a URL. It changes nothing",
        Some(&[&planning::PARAMETERS, &PERIOD, &FILTERS]),
    ),
    get("/api/v1/capacity", Operators, api::capacity).gives::<CapacityReport>(
        "Predict the waits on a changed fleet, as `gputhrift capacity` does",
        Some(&[&capacity::PARAMETERS, &PERIOD, &["model", "cluster", "format"]]),
    ),
    get("/api/v1/whatif", SignedIn, api::what_if).gives::<WhatIf>(
        "Run a what-if calculator. `lever` selects it, and the other parameters are the flags of `gputhrift whatif`",
        None,
    ),
    get("/api/v1/reclaim", SignedIn, api::queue)
        .gives::<ReclaimReport>("Get the result of the latest reclaim run", Some(&[&["tenant", "user"]])),
    get("/api/v1/reclaim/log", SignedIn, api::log).gives::<api::LogPage>(
        "Get the reclaim audit log",
        Some(&[&PERIOD, &["tenant", "user", "workload", "cluster"], &paging::PARAMETERS]),
    ),
    post("/api/v1/reclaim/keep", SignedIn, api::keep).gives::<crate::reclaiming::Kept>(
        "Protect an idle workload from reclaim for a limited time",
        Some(&[&["subject", "for", "reason"]]),
    ),
    get("/api/v1/status", SignedIn, api::status)
        .gives::<crate::status::ServerStatus>("Get the age of the data and the health of the server", Some(&[])),
    get("/openapi.json", Anyone, openapi_document),
    get("/metrics", Operators, metrics::page),
    get("/healthz", Anyone, |_| Ok(Reply::text("ok\n"))),
    get("/readyz", Anyone, api::readiness),
];
