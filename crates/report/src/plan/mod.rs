//! A plan with its explanation, a checked plan, and a simulation of sharing, as documents.

mod page;
mod whatif;

use gputhrift_model::plan::{Brief, Plan};
use gputhrift_model::warning::Warning;
use gputhrift_model::words::count;
use gputhrift_sharing::explain::Explanation;
use gputhrift_sharing::history::Replay;
use schemars::JsonSchema;
use serde::Serialize;

pub use whatif::SharingWhatIf;

use crate::csv_tables::{table, text};
use crate::page::{Block, Page};
use crate::{Format, json, schema};

/// What `gputhrift plan --format json` prints.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PlanReport {
    pub schema_version: u32,
    #[serde(flatten)]
    pub plan: Plan,
    pub currency: String,
    /// Of its cards for 730 hours; null if one has no price.
    pub monthly_cost: Option<f64>,
    /// No plan that places as much costs less.
    pub monthly_cost_lower_bound: Option<f64>,
    /// Whether the money rests on an indicative rate.
    pub indicative: bool,
    #[serde(flatten)]
    pub explanation: Explanation,
    /// Null unless the workloads come from telemetry.
    pub replay: Option<Replay>,
    /// Null unless less preallocated memory would save cards.
    pub conditional: Option<Conditional>,
    pub warnings: Vec<Warning>,
    /// What was asked, so that `gputhrift check` needs only this document.
    pub brief: Brief,
}

/// The plan if servers that seem to preallocate their memory fit in half of a card.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Conditional {
    pub workloads: Vec<String>,
    pub gpus: usize,
    pub monthly_cost: Option<f64>,
    /// What to change.
    pub flags: String,
}

/// What `gputhrift check --format json` prints.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PlanCheck {
    pub schema_version: u32,
    pub gpus: usize,
    pub workloads: usize,
    /// How many of them the plan says that it leaves out.
    pub unplaced: usize,
    /// Empty if the plan holds.
    pub faults: Vec<String>,
}

impl PlanReport {
    /// Text and Markdown list the `top` layouts, choices and steps; JSON and CSV list all.
    pub fn render(&self, format: Format, top: usize) -> String {
        match format {
            Format::Text { .. } | Format::Markdown | Format::Html => page::lay_out(self, top).render(format),
            Format::Json => json(self),
            Format::Csv(_) => self.csv(),
        }
    }

    pub fn schema() -> String {
        schema::<Self>()
    }

    fn csv(&self) -> String {
        let workloads = self.brief.workloads_by_name();
        let number = |number: Option<u32>| number.map(|number| number.to_string()).unwrap_or_default();
        let seats = self
            .plan
            .layout
            .iter()
            .enumerate()
            .flat_map(|(card, gpu)| gpu.workloads.iter().map(move |seat| (card, gpu, seat)));
        let rows = seats.map(|(card, gpu, seat)| {
            let tenant = workloads.get(seat.name.as_str()).map_or("", |workload| &workload.tenant);
            let (node, profile) =
                (gpu.node.as_deref().unwrap_or_default(), seat.profile.as_deref().unwrap_or_default());
            let names = [&seat.name, tenant, &gpu.model, gpu.mode.name(), profile, node].map(text);
            let numbers = [gpu.gpu, Some(card as u32), seat.start, seat.batch, seat.processes].map(number);
            names.into_iter().chain(numbers).collect()
        });
        table(
            [
                "workload",
                "tenant",
                "model",
                "mode",
                "profile",
                "node",
                "gpu",
                "card",
                "start",
                "batch",
                "processes",
            ],
            rows,
        )
    }
}

impl PlanCheck {
    pub fn render(&self, format: Format) -> String {
        let mut page = Page::default();
        page.add(Block::Title("Plan check".to_owned()));
        let left_out = if self.unplaced > 0 {
            format!(", apart from the {} that it lists as unplaced", self.unplaced)
        } else {
            String::new()
        };
        page.add(Block::Lead(match self.faults.len() {
            0 => format!(
                "The plan holds: {} on {}{left_out}.",
                count(self.workloads, "workload"),
                count(self.gpus, "GPU")
            ),
            faults => format!("The plan breaks {}.", count(faults, "rule")),
        }));
        if !self.faults.is_empty() {
            page.add(Block::Bullets(self.faults.clone()));
        }
        match format {
            Format::Text { .. } | Format::Markdown | Format::Html => page.render(format),
            Format::Json => json(self),
            Format::Csv(_) => table(["fault"], self.faults.iter().map(|fault| vec![text(fault)])),
        }
    }

    pub fn schema() -> String {
        schema::<Self>()
    }
}
