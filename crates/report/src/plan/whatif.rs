//! The ways of sharing, side by side.

use gputhrift_model::warning::Warning;
use gputhrift_model::words::{count, percent, quantity};
use gputhrift_sharing::whatif::{Answer, Outcome, Way};
use schemars::JsonSchema;
use serde::Serialize;

use crate::csv_tables::{number, table, text};
use crate::page::{Block, Page, Table};
use crate::{Format, json, schema};

/// What `gputhrift whatif sharing --format json` prints.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct SharingWhatIf {
    pub schema_version: u32,
    /// Whether they are virtual machines, for which a whole GPU is pass-through.
    pub virtual_machines: bool,
    #[serde(flatten)]
    pub answer: Answer,
    pub warnings: Vec<Warning>,
}

impl SharingWhatIf {
    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Text { .. } | Format::Markdown | Format::Html => self.page().render(format),
            Format::Json => json(self),
            Format::Csv(_) => self.csv(),
        }
    }

    pub fn schema() -> String {
        schema::<Self>()
    }

    fn title(&self, outcome: &Outcome) -> &'static str {
        if self.virtual_machines && outcome.mode == Way::Whole {
            "Pass-through"
        } else {
            outcome.mode.title()
        }
    }

    fn page(&self) -> Page {
        let (answer, mut page) = (&self.answer, Page::default());
        page.add(Block::Title("Sharing, simulated".to_owned()));
        let who = count(answer.replicas, if self.virtual_machines { "virtual machine" } else { "replica" });
        page.add(Block::Lead(format!(
            "{who} on {} ({}).",
            count(answer.gpus, "GPU"),
            answer.models.join(", ")
        )));
        page.paragraph(format!(
            "If none is slowed, two or more want a card {:.1}% of the time, and an active one meets another {} of its time.",
            answer.two_or_more_active * 100.0,
            percent(answer.active_meets_another)
        ));
        let mut table = Table::new(
            &["Mode", "Profile", "GPUs", "Throughput", "Slowdown", "p50 ms", "p99 ms", "Contention"],
            2..8,
        );
        for outcome in &answer.modes {
            let figures = outcome.speed.map_or(["no fit", "", "", "", ""].map(str::to_owned), |speed| {
                let slowdown = format!("{:.2}×", speed.slowdown);
                [
                    percent(speed.throughput),
                    slowdown,
                    quantity(speed.p50_ms),
                    quantity(speed.p99_ms),
                    percent(speed.contention),
                ]
            });
            let names = [
                self.title(outcome).to_owned(),
                outcome.profile.clone().unwrap_or_default(),
                outcome.gpus.to_string(),
            ];
            table.rows.push(names.into_iter().chain(figures).collect());
        }
        page.add(Block::Table(table));
        if answer.modes.iter().any(|outcome| outcome.speed.is_none()) {
            page.aside("Replicas are dealt evenly to the cards. Where they do not fit, --cards tries more.");
        }
        if !answer.diagnosis.is_empty() {
            page.heading("What it means");
            page.add(Block::Bullets(answer.diagnosis.clone()));
        }
        page.heading("Risks");
        for outcome in answer
            .modes
            .iter()
            .filter(|one| !matches!(one.mode, Way::Whole | Way::VgpuEqualShare | Way::VgpuFixedShare))
        {
            let mut lines = vec![("Memory", outcome.memory_risk.clone())];
            lines.extend(outcome.speed.map(|_| ("A crash", outcome.crash.clone())));
            lines.extend(outcome.objection.clone().map(|objection| ("Avoid", objection)));
            page.add(Block::Entry {
                title: outcome.mode.mode().title().replace("time", "Time"),
                lines,
                command: None,
            });
        }
        if self.virtual_machines && !answer.vgpu_profiles.is_empty() {
            let mut table = Table::new(&["Profile", "Framebuffer, GB", "Machines on a card"], 1..3);
            let rows = answer.vgpu_profiles.iter();
            table.rows = rows
                .map(|one| {
                    vec![one.name.clone(), one.framebuffer_gb.to_string(), one.vms_per_card.to_string()]
                })
                .collect();
            page.heading("vGPU profiles");
            page.add(Block::Table(table));
        }
        page.heading(format!("Assumptions (seed {})", answer.seed));
        let warnings = self.warnings.iter().map(|warning| &warning.message);
        page.add(Block::Bullets(answer.assumptions.iter().chain(warnings).cloned().collect()));
        page
    }

    fn csv(&self) -> String {
        let rows = self.answer.modes.iter().map(|outcome| {
            let speed = outcome
                .speed
                .map(|one| [one.throughput, one.slowdown, one.p50_ms, one.p99_ms, one.contention]);
            let figures = (0..5).map(|index| number(speed.map(|figures| figures[index]), 4));
            let names = [
                self.title(outcome),
                outcome.profile.as_deref().unwrap_or_default(),
                &outcome.gpus.to_string(),
            ]
            .map(text);
            let risks =
                [&outcome.memory_risk, &outcome.crash, outcome.objection.as_deref().unwrap_or_default()]
                    .map(text);
            names.into_iter().chain(figures).chain(risks).collect()
        });
        let titles =
            "mode profile gpus throughput slowdown p50_ms p99_ms contention memory_risk crash objection";
        table(titles.split(' '), rows)
    }
}
