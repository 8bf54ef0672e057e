//! What `gputhrift doctor` found: each source and signal, with the change that fixes it.

use gputhrift_levers::LeverStatus;
use gputhrift_model::words::percent;
use schemars::JsonSchema;
use serde::Serialize;

use crate::csv_cells::{table, text};
use crate::page::{Block, Page, Table};

/// What `gputhrift doctor --format json` prints.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Diagnosis {
    /// The version of this JSON format.
    pub schema_version: u32,
    /// The share of the allocated GPU-hours that have a known tenant, from 0 to 1.
    pub attributed: Option<f64>,
    /// The share of the allocated GPU-hours that have enough telemetry to be classified, from 0 to 1.
    pub judged: Option<f64>,
    /// The result of each check.
    pub checks: Vec<Check>,
    /// For each way to save money, whether the input has the data that it needs.
    pub levers: Vec<LeverStatus>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Check {
    /// What was checked, such as a source or a signal.
    pub name: String,
    /// Whether the check passed, found something missing, or could not read a source.
    pub status: Health,
    /// What the check found.
    pub detail: String,
    /// How to fix the problem. Null if the check passed, or if `detail` already says what to do.
    pub fix: Option<String>,
    /// The GPUs that lack what the check is about. It is empty if the check passed, or is not about single GPUs.
    pub gpus: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Health {
    Ok,
    Lacking,
    /// A source cannot be read.
    Failed,
}

impl Health {
    fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Lacking => "lacking",
            Self::Failed => "FAILED",
        }
    }
}

impl Diagnosis {
    pub fn has_failed(&self) -> bool {
        self.checks.iter().any(|check| check.status == Health::Failed)
    }

    pub(crate) fn page(&self) -> Page {
        let mut page = Page::default();
        page.add(Block::Title("What gputhrift can see".to_owned()));
        page.add(Block::Lead(match self.attributed.zip(self.judged) {
            _ if self.has_failed() => "A source cannot be read.".to_owned(),
            Some((attributed, judged)) => format!(
                "{} of the allocated GPU-hours have a tenant, and {} have enough telemetry to be classified.",
                percent(attributed),
                percent(judged)
            ),
            None if self.checks.iter().any(|check| check.name == "History") => {
                "gputhrift needs history: samples or accounting that cover some time. This input has too little."
                    .to_owned()
            }
            None => "There are no allocated GPU-hours to analyze.".to_owned(),
        }));
        let (fine, failing): (Vec<&Check>, Vec<&Check>) =
            self.checks.iter().partition(|check| check.status == Health::Ok);
        if !fine.is_empty() {
            let mut table = Table::new(&["Check", "Result"], 0..0);
            table.rows = fine.iter().map(|check| vec![check.name.clone(), check.detail.clone()]).collect();

            page.heading("Working");
            page.add(Block::Table(table));
        }
        if !failing.is_empty() {
            page.heading("To fix");
        }
        for check in failing {
            let lines = [("Problem", check.detail.clone())]
                .into_iter()
                .chain(check.fix.clone().map(|fix| ("Fix", fix)))
                .collect();
            page.add(Block::Entry { title: format!("{}: {}", check.name, check.status.name()), lines, command: None });
        }
        let blind: Vec<String> = self
            .levers
            .iter()
            .flat_map(|lever| lever.needs.iter().map(|need| format!("The {} lever needs {need}.", lever.name.name())))
            .collect();
        if !blind.is_empty() {
            page.heading("Savings that cannot be checked");
            page.add(Block::Bullets(blind));
        }
        page
    }

    pub(crate) fn csv(&self) -> String {
        let row = |check: &Check| {
            [&check.name, &check.status.name().to_lowercase(), &check.detail, &check.fix.clone().unwrap_or_default()]
                .map(|cell| text(cell))
                .into()
        };
        table(["check", "status", "detail", "fix"], self.checks.iter().map(row))
    }
}
