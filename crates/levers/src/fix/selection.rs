//! Which findings get fix files, and why the others do not.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_model::words::grouped;

use crate::fix::{Effect, WrittenFile};
use crate::{Finding, Lever, LeverConfig};

pub struct Selection<'a> {
    kept: Vec<&'a Finding>,
    /// Each finding that gets no file, with the reason as a sentence.
    pub left_out: Vec<(&'a Finding, String)>,
}

impl<'a> Selection<'a> {
    pub fn new(findings: impl IntoIterator<Item = &'a Finding>, config: &LeverConfig) -> Self {
        let mut selection = Self { kept: Vec::new(), left_out: Vec::new() };
        for finding in findings {
            match too_small(finding, config).or_else(|| finding.remedy.obstacle().map(str::to_owned)) {
                Some(reason) => selection.left_out.push((finding, reason)),
                None => selection.kept.push(finding),
            }
        }
        selection.leave_out_mixed_clusters();
        selection
    }

    pub fn files(&self, config: &LeverConfig) -> Vec<WrittenFile> {
        crate::write_fix_files(&self.kept, config)
    }

    /// A file is applied to one cluster. There it would also change objects that share a name with another cluster's.
    fn leave_out_mixed_clusters(&mut self) {
        let mut clusters: BTreeMap<Lever, BTreeSet<&str>> = BTreeMap::new();
        for finding in &self.kept {
            let of_lever = clusters.entry(finding.lever).or_default();
            if let Effect::ChangesCluster(cluster) = finding.remedy.effect() {
                of_lever.insert(cluster);
            }
        }
        let reason = "One file would mix several clusters. Run the report once for each cluster, with --cluster.";
        for finding in self.kept.extract_if(.., |finding| clusters[&finding.lever].len() > 1) {
            self.left_out.push((finding, reason.to_owned()));
        }
    }
}

/// A saving without a price is unknown, not small.
fn too_small(finding: &Finding, config: &LeverConfig) -> Option<String> {
    let saving = finding.worth()?;
    let minimum = config.fixes.min_monthly_saving;
    if finding.remedy.effect() == Effect::Note || saving > 0.0 && saving >= minimum {
        return None;
    }
    if saving <= 0.0 && finding.monthly_saving_alone.expected > Some(0.0) {
        return Some("This change is expected to save nothing once the other fixes are applied.".to_owned());
    }
    if saving <= 0.0 {
        return Some("No saving is expected yet. The finding explains what a saving depends on.".to_owned());
    }
    Some(format!(
        "This change is expected to save {} {currency} a month, which is less than {} {currency} \
         (min_monthly_saving under [fixes]).",
        grouped(saving, 2),
        grouped(minimum, 2),
        currency = config.currency
    ))
}
