//! What is handed to people: notes, a sheet to fill in, and a list of paths.

use gputhrift_model::finding::Finding;
use gputhrift_model::remedy::Remedy;
use gputhrift_model::settings::Settings;
use gputhrift_model::words::{markdown, spreadsheet_text};

use super::lines;

pub fn checkpoints(findings: &[Finding], _: &Settings) -> Option<String> {
    let line = |finding: &Finding| match finding.remedy {
        Remedy::CheckpointEvery { minutes } => {
            Some(format!("- {}: every {minutes} minutes", markdown(&finding.subject)))
        }
        Remedy::WriteQuota { gib_per_second } => {
            Some(format!("- Every job: at most {gib_per_second:.2} GiB/s to the shared file system"))
        }
        _ => None,
    };
    lines("# Checkpoints\n\n", findings.iter().filter_map(line))
}

pub fn quantization(findings: &[Finding], _: &Settings) -> Option<String> {
    let note = |finding: &Finding| {
        let Remedy::Quantize { from, to, speedup, is_measured } = finding.remedy else { return None };
        Some(format!(
            "\n## To {}\n\nHello! {} serves in {}, on cards that also run {}. {} {speedup:.1} times the throughput, so fewer replicas would carry \
             the same load.\nIt changes a model's answers a little, so whether to switch is your call. If you try it, please put the rate and your own \
             quality score\nfor both into the attached sheet.",
            markdown(&finding.tenant),
            markdown(&finding.subject),
            from.name(),
            to.name(),
            if is_measured { "It was measured at" } else { "Others have seen about" },
        ))
    };
    lines("# Notes about precision\n", findings.iter().filter_map(note))
}

pub fn precision_sheet(findings: &[Finding], _: &Settings) -> Option<String> {
    let rows = |finding: &Finding| {
        let Remedy::Quantize { from, to, is_measured: false, .. } = finding.remedy else { return None };
        let name = spreadsheet_text(&finding.subject).replace('"', "\"\"");
        Some([from, to].map(|precision| format!("\"{name}\",{},,", precision.name().to_lowercase())))
    };
    lines("workload,precision,rate,quality\n", findings.iter().filter_map(rows).flatten())
}

/// A path that is not one plain line is left out, since a tool would read it as others.
pub fn cold_paths(findings: &[Finding], _: &Settings) -> Option<String> {
    let paths = findings
        .iter()
        .filter_map(|finding| if let Remedy::Tier { paths } = &finding.remedy { Some(paths) } else { None })
        .flatten();
    let plain =
        paths.filter(|path| !path.contains(char::is_control) && !path.trim_matches(['.', '/']).is_empty());
    lines("", plain.map(|path| if path.starts_with('-') { format!("./{path}") } else { path.clone() }))
}
