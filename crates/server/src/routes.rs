//! Every route, and who may use it.

use gputhrift_report::plan::PlanReport;
use gputhrift_report::reclaim::{ReclaimLog, ReclaimReport};
use gputhrift_report::whatif::WhatIf;
use gputhrift_report::{Explanation, Report};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use crate::call::{Call, FILTERS, PERIOD};
use crate::reply::{Answer, Reply};
use crate::{api, findings, metrics, openapi, pages, planning};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Anyone,
    /// A tenant gets only its own rows.
    SignedIn,
    Operators,
}

#[derive(Clone, Copy)]
pub struct Route {
    pub path: &'static str,
    /// Only these change anything.
    pub is_post: bool,
    pub access: Access,
    pub(crate) handler: fn(&Call) -> Answer,
    /// For the API's own.
    pub(crate) described: Option<Described>,
}

#[derive(Clone, Copy)]
pub(crate) struct Described {
    pub summary: &'static str,
    /// Any other is refused, since a misspelt filter would pass for the whole fleet. `None` leaves that to the handler.
    pub parameters: Option<&'static [&'static [&'static str]]>,
    pub schema: fn(&mut SchemaGenerator) -> Schema,
}

const fn get(path: &'static str, access: Access, handler: fn(&Call) -> Answer) -> Route {
    Route { path, is_post: false, access, handler, described: None }
}

const fn post(path: &'static str, access: Access, handler: fn(&Call) -> Answer) -> Route {
    Route { is_post: true, ..get(path, access, handler) }
}

impl Route {
    const fn gives<T: JsonSchema>(
        self,
        summary: &'static str,
        parameters: Option<&'static [&'static [&'static str]]>,
    ) -> Self {
        Self {
            described: Some(Described { summary, parameters, schema: SchemaGenerator::subschema_for::<T> }),
            ..self
        }
    }

    pub(crate) fn is_a_page(&self) -> bool {
        self.described.is_none() && !["/metrics", "/healthz", "/readyz"].contains(&self.path)
    }
}

use Access::{Anyone, Operators, SignedIn};

pub const ROUTES: &[Route] = &[
    get("/", SignedIn, pages::overview::page),
    get("/usage", SignedIn, pages::usage::page),
    get("/fleet", SignedIn, pages::fleet::page),
    get("/workload", SignedIn, pages::workload::page),
    get("/findings", SignedIn, pages::findings::list),
    get("/finding", SignedIn, pages::findings::one),
    post("/finding", SignedIn, pages::findings::decide),
    get("/savings", SignedIn, pages::savings::page),
    get("/fixes.zip", Operators, api::fixes),
    get("/planner", SignedIn, pages::planner::page),
    get("/planner.zip", SignedIn, planning::configuration),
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
    get("/icon.svg", Anyone, pages::icon),
    get("/api/v1/report", SignedIn, api::report).gives::<Report>(
        "The report, as `gputhrift report` gives it, but without `history` under a filter",
        Some(&[&PERIOD, &FILTERS, &["by", "format", "table"]]),
    ),
    get("/api/v1/explain", SignedIn, api::explain)
        .gives::<Explanation>("One workload's timeline", Some(&[&["subject", "format"], &PERIOD, &FILTERS])),
    get("/api/v1/findings", SignedIn, api::findings)
        .gives::<findings::Findings>("The findings, with what became of each", Some(&[&PERIOD, &FILTERS])),
    post("/api/v1/findings", SignedIn, api::decide).gives::<findings::Standing>(
        "Assign, accept, dismiss or finish a finding",
        Some(&[&["id", "stage", "assignee", "reason", "done_on"], &PERIOD, &FILTERS]),
    ),
    get("/api/v1/plan", SignedIn, api::plan)
        .gives::<PlanReport>("A plan for sharing", Some(&[&planning::PARAMETERS, &PERIOD, &FILTERS])),
    get("/api/v1/whatif", SignedIn, api::what_if).gives::<WhatIf>(
        "A calculator: `lever` names it, and the other parameters are the flags of `gputhrift whatif`",
        None,
    ),
    get("/api/v1/reclaim", SignedIn, api::queue)
        .gives::<ReclaimReport>("Reclaim's latest run", Some(&[&["tenant", "user"]])),
    get("/api/v1/reclaim/log", SignedIn, api::log).gives::<ReclaimLog>(
        "Reclaim's audit log",
        Some(&[&PERIOD, &["tenant", "user", "workload", "cluster"]]),
    ),
    post("/api/v1/reclaim/keep", SignedIn, api::keep)
        .gives::<api::Kept>("Keep an idle workload", Some(&[&["subject", "for", "reason"]])),
    get("/api/v1/status", SignedIn, api::status)
        .gives::<api::Status>("The age of the data, and the process's health", Some(&[])),
    get("/openapi.json", Anyone, |_| Ok(Reply::json(&openapi::document()))),
    get("/metrics", Operators, metrics::page),
    get("/healthz", Anyone, |_| Ok(Reply::text("ok\n"))),
    get("/readyz", Anyone, api::readiness),
];
