//! A report as the server keeps it, with what the pages need beside it.

use std::sync::OnceLock;

use gputhrift_billing::{Tally, View};
use gputhrift_ledger::{CardRecord, Dimension, Filter};
use gputhrift_model::time::{self, Interval};
use gputhrift_pipeline::Audit;
use gputhrift_pipeline::period::Period;
use gputhrift_report::document::Totals;
use gputhrift_report::{Report, totals};
use gputhrift_savings::tracking::FindingId;
use jiff::civil::Date;

use crate::memory::Size;

const FINDING_BYTES: usize = 3_000;
/// A finding's pointer, its ID, and its subject in an action.
const SHARED_FINDING_BYTES: usize = 120;
const ROW_BYTES: usize = 1_000;
const OTHER_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq)]
pub struct ReportQuery {
    pub period: Period,
    pub filter: Filter,
    pub by: Vec<Dimension>,
}

pub struct Day {
    pub date: Date,
    /// The part of the day that is in the window.
    pub time: Interval,
    pub is_whole: bool,
    pub totals: Totals,
}

pub struct CachedReport {
    pub report: Report,
    pub filter: Filter,
    finding_ids: OnceLock<Vec<FindingId>>,
    /// Every local day of the window, also one without any use.
    pub days: Vec<Day>,
    /// The name, the model and the totals of each GPU. It is empty unless the filter names nodes.
    pub gpus: Vec<(String, String, Totals)>,
    /// Totals of the previous period. They are known only for the whole fleet or for one tenant.
    pub previous: Option<Totals>,
    /// Its ledger stays in memory as long as it does, and has the same findings.
    shares_findings: bool,
}

impl CachedReport {
    pub fn new(audit: &Audit, query: &ReportQuery, shares_findings: bool) -> Self {
        let filter = &query.filter;
        let view = audit.view_through(filter);
        let previous = audit.previous().and_then(|previous| match (&filter.tenants[..], filter.conditions().len()) {
            (_, 0) => Some(&previous.fleet),
            ([tenant], 1) if filter.keeps_tenant(tenant) => previous.tenants.get(tenant),
            _ => None,
        });
        let report = audit.report_of(&view, &query.by);
        Self {
            days: days(&view, &report),
            report,
            filter: filter.clone(),
            finding_ids: OnceLock::new(),
            gpus: if filter.nodes.is_empty() { Vec::new() } else { gpus(&view) },
            previous: previous.cloned(),
            shares_findings,
        }
    }

    /// In the order of the report's findings.
    pub fn finding_ids(&self) -> &[FindingId] {
        self.finding_ids.get_or_init(|| self.report.findings.iter().map(|one| FindingId::of(&one.key)).collect())
    }
}

impl Size for CachedReport {
    fn bytes(&self) -> usize {
        let Report { findings, breakdown, chargeback, tenants, trainings, offenders_by_owner, .. } = &self.report;
        let own = findings.iter().filter(|finding| finding.beyond_filter || !self.shares_findings).count();
        let lists = [breakdown.rows.len(), chargeback.lines.len(), tenants.len(), trainings.len()];
        let rows = lists.iter().sum::<usize>() + offenders_by_owner.len() + self.gpus.len() + self.days.len();
        OTHER_BYTES + own * FINDING_BYTES + findings.len() * SHARED_FINDING_BYTES + rows * ROW_BYTES
    }
}

impl ReportQuery {
    /// Chooses a breakdown one level below the filter: by tenant, by user, or by workload.
    pub fn new(period: Period, filter: Filter) -> Self {
        let by = match (&filter.tenants[..], filter.users.is_empty() && filter.workloads.is_empty()) {
            (_, false) => Dimension::Workload,
            ([_], true) => Dimension::User,
            _ => Dimension::Tenant,
        };
        Self { period, filter, by: vec![by] }
    }
}

fn days(view: &View, report: &Report) -> Vec<Day> {
    let Some(window) = view.ledger.window else { return Vec::new() };
    let day = |whole: Interval| {
        let (date, time) = (time::zoned(whole.start, view.zone).date(), whole.intersect(window)?);
        let totals = report.days.get(&date.to_string()).cloned().unwrap_or_default();
        Some(Day { date, time, is_whole: time == whole, totals })
    };
    time::days_in(window, view.zone).filter_map(day).collect()
}

fn gpus(view: &View) -> Vec<(String, String, Totals)> {
    let gpu = |(card, record): (usize, &CardRecord)| {
        let mut tally = Tally::default();
        if view.filter.keeps_whole(record) {
            tally.unallocated = view.unallocated_on(card);
        }
        for (id, _) in view.holdings_on(card) {
            view.add_holding(id, &mut tally);
        }
        (record.card.name(), record.model_name().to_owned(), totals(&tally))
    };
    view.cards().map(gpu).collect()
}
