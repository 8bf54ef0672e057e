//! What `gputhrift doctor` found: each source and signal, with the change that mends it.

use gputhrift_model::finding::LeverStatus;
use gputhrift_model::words::percent;
use schemars::JsonSchema;
use serde::Serialize;

use crate::csv_tables::{table, text};
use crate::page::{Block, Page, Table};

/// What `gputhrift doctor --format json` prints.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Diagnosis {
    pub schema_version: u32,
    /// The part of the allocated GPU-hours with a known tenant.
    pub attributed: Option<f64>,
    /// The part of the allocated GPU-hours that could be judged.
    pub judged: Option<f64>,
    pub checks: Vec<Check>,
    pub levers: Vec<LeverStatus>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Check {
    pub name: String,
    pub status: Health,
    pub detail: String,
    pub fix: Option<String>,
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
                "{} of the allocated GPU-hours have a tenant, and {} can be judged.",
                percent(attributed),
                percent(judged)
            ),
            None => "There are no allocated GPU-hours to judge.".to_owned(),
        }));
        let (fine, ailing): (Vec<&Check>, Vec<&Check>) =
            self.checks.iter().partition(|check| check.status == Health::Ok);
        if !fine.is_empty() {
            // A long finding must not shorten the checks' names, as it would those before figures.
            let mut table = Table::new(&["Check", "Found"], 0..0);
            table.rows = fine.iter().map(|check| vec![check.name.clone(), check.detail.clone()]).collect();

            page.heading("In order");
            page.add(Block::Table(table));
        }
        if !ailing.is_empty() {
            page.heading("To mend");
        }
        for check in ailing {
            let lines = [("Seen", check.detail.clone())]
                .into_iter()
                .chain(check.fix.clone().map(|fix| ("Fix", fix)))
                .collect();
            page.add(Block::Entry {
                title: format!("{}: {}", check.name, check.status.name()),
                lines,
                command: None,
            });
        }
        let blind: Vec<String> = self
            .levers
            .iter()
            .flat_map(|lever| {
                lever.needs.iter().map(|need| format!("The {} lever needs {need}.", lever.name.name()))
            })
            .collect();
        if !blind.is_empty() {
            page.heading("What that leaves blind");
            page.add(Block::Bullets(blind));
        }
        page
    }

    pub(crate) fn csv(&self) -> String {
        let row = |check: &Check| {
            [
                &check.name,
                &check.status.name().to_lowercase(),
                &check.detail,
                &check.fix.clone().unwrap_or_default(),
            ]
            .map(|cell| text(cell))
            .into()
        };
        table(["check", "status", "detail", "fix"], self.checks.iter().map(row))
    }
}
