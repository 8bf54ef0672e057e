//! A saved plan, its check, and the folder of configuration.

use std::path::Path;

use gputhrift_model::plan::{Brief, OffPeak, Plan};
use gputhrift_report::Format;
use gputhrift_report::document::SCHEMA_VERSION;
use gputhrift_report::plan::{PlanCheck, PlanReport};
use gputhrift_sources::planning::read_workloads;
use gputhrift_sources::{Input, ReadOptions, SourceError, read_text};
use serde::Deserialize;

use crate::Error;
use crate::files::Folder;

pub const PLAN_FILE: &str = "plan.json";

pub struct SavedPlan {
    pub brief: Brief,
    pub plan: Plan,
    pub off_peak: Vec<OffPeak>,
    /// As it is written beside the configuration.
    pub text: String,
}

impl SavedPlan {
    /// `workloads` is a table to hold the plan to, in place of the workloads that it was made for.
    pub fn read(path: &Path, workloads: Option<&Path>, options: &ReadOptions) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Envelope {
            schema_version: u32,
            brief: Brief,
        }
        let (text, place) = (read_text(path)?, path.display().to_string());
        let unreadable =
            |error| SourceError::in_json(&place, "plan from `gputhrift plan --format json`", &error);
        let Envelope { schema_version, mut brief } = serde_json::from_str(&text).map_err(unreadable)?;
        let plan: Plan = serde_json::from_str(&text).map_err(unreadable)?;
        if schema_version > SCHEMA_VERSION {
            return Err(SourceError::input(&place, "a newer gputhrift wrote this plan").into());
        }
        if let Some(table) = workloads {
            let pinned: std::collections::HashMap<String, Option<String>> =
                brief.workloads.drain(..).map(|one| (one.name, one.model)).collect();
            brief.workloads =
                read_workloads(&Input::file(table)?, !brief.throughput.is_empty(), options, &mut Vec::new())?;
            brief
                .workloads
                .iter_mut()
                .filter(|one| one.model.is_some())
                .for_each(|one| one.model = pinned.get(&one.name).cloned().flatten());
        }
        validate(&brief).map_err(|cause| SourceError::input(&place, format!("in `brief`, {cause}")))?;
        let mut document: serde_json::Map<String, serde_json::Value> =
            serde_json::from_str(&text).map_err(unreadable)?;
        let off_peak = document.get("replay").and_then(|replay| Vec::deserialize(&replay["off_peak"]).ok());
        // An edit may have made the bound, the costs and the reasons false, and the check does not renew them.
        document.retain(|key, _| {
            ["schema_version", "gpus", "unplaced", "layout", "brief"].contains(&key.as_str())
        });
        let text = format!("{:#}\n", serde_json::Value::Object(document));
        Ok(Self { brief, plan, off_peak: off_peak.unwrap_or_default(), text })
    }

    pub fn of(report: PlanReport) -> Self {
        let text = report.render(Format::Json, 0);
        let off_peak = report.replay.map(|replay| replay.off_peak).unwrap_or_default();
        Self { brief: report.brief, plan: report.plan, off_peak, text }
    }

    pub fn check(&self) -> PlanCheck {
        PlanCheck {
            schema_version: SCHEMA_VERSION,
            gpus: self.plan.layout.len(),
            workloads: self.brief.workloads.len(),
            unplaced: self.plan.unplaced.len(),
            faults: gputhrift_sharing::check(&self.brief, &self.plan),
        }
    }
}

fn validate(brief: &Brief) -> Result<(), String> {
    brief.card_types.iter().try_for_each(gputhrift_sharing::cards::validate)?;
    let is_part = |ratio: f64| (0.0..=1.0).contains(&ratio);
    match brief
        .workloads
        .iter()
        .find(|one| one.gpus == 0 || one.memory_gib < 0.0 || !is_part(one.compute) || !is_part(one.duty))
    {
        Some(workload) => Err(format!("the needs of `{}` are impossible", workload.name)),
        None if !is_part(brief.headroom) => Err("the headroom is not from 0 to 1".to_owned()),
        None => Ok(()),
    }
}

pub const PLAN: Folder = Folder {
    index: gputhrift_emit::RUNBOOK,
    title: gputhrift_emit::RUNBOOK_TITLE,
    all_files: &gputhrift_emit::ALL_FILES,
};

/// Replaces an earlier plan's files, and returns how many it wrote. The plan must have passed the checker.
pub fn emit(folder: &Path, saved: SavedPlan) -> Result<usize, Error> {
    PLAN.write(folder, configuration(saved)?)
}

pub fn configuration(saved: SavedPlan) -> Result<gputhrift_emit::Files, Error> {
    let mut files =
        gputhrift_emit::emit(&saved.brief, &saved.plan, &saved.off_peak).map_err(Error::BadInput)?;
    files.push((PLAN_FILE, saved.text));
    Ok(files)
}
