//! The warnings as readers other than the operator get them.

use gputhrift_model::warning::{Code, Warning};

/// A message may name any workload, node or file, so a tenant gets a fixed message for the code, or none.
pub fn for_a_tenant(all: &[Warning]) -> Vec<Warning> {
    let fixed = |warning: &Warning| {
        let message = match warning.code {
            Code::Unmeasured => "Some hours have no telemetry. They are billed, but never counted as idle.",
            Code::Unpriced => "Some hours have no price, so the costs do not include them.",
            Code::Gap | Code::Coverage | Code::Retention => "The data does not cover all of this period.",
            Code::TooShort => "The period is too short to judge whether a GPU was idle.",
            Code::Contradiction => "Some GPU metrics contradict each other. That time is never counted as dormant.",
            _ => return None,
        };
        Some(Warning::new(warning.code, message))
    };
    let mut warnings: Vec<Warning> = all.iter().filter_map(fixed).collect();
    warnings.sort();
    warnings.dedup();
    warnings
}

/// Leaves out the sentences that name a flag, a setting or a file, or that tell the operator to set something up.
pub(crate) fn without_hints(text: &str) -> String {
    let is_a_hint = |sentence: &str| {
        let is_technical = |word: &str| word.starts_with(['/', '[']) || word.starts_with("--") || word.contains("://");
        sentence.contains('`')
            || sentence.split(' ').any(is_technical)
            || ["Add ", "Set ", "Run ", "Enable ", "Pass ", "Export "].iter().any(|verb| sentence.starts_with(verb))
    };
    // A sentence keeps its fact if it names a setting only in parentheses.
    let mut text = text.to_owned();
    while let Some((start, length)) = text.find(" (`").and_then(|start| Some((start, text[start..].find(')')?))) {
        text.replace_range(start..=start + length, "");
    }
    text.split_inclusive(". ").filter(|sentence| !is_a_hint(sentence)).collect::<String>().trim_end().to_owned()
}

/// What a warning says about the figures. `None` if it is only about the setup.
pub(crate) fn for_finance(warning: &Warning) -> Option<String> {
    let first = warning.message.split_inclusive(". ").next()?;
    if without_hints(first).is_empty() {
        // The other sentences make no sense without the first.
        return for_a_tenant(std::slice::from_ref(warning)).pop().map(|fixed| fixed.message);
    }
    Some(without_hints(&warning.message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_keeps_its_fact_and_loses_its_advice() {
        let shown = |code, message| for_finance(&Warning::new(code, message));
        let unpriced = "2.5 GPU-hours have no price. Set a price with --gpu-price, or with [[price]] in the settings.";
        assert_eq!(shown(Code::Unpriced, unpriced).unwrap(), "2.5 GPU-hours have no price.");
        assert_eq!(shown(Code::Unmatched, "[[charge]] number 3 applies to no GPU-hour. It may be wrong."), None);
        let assumed = "5% is read again (`recall` under [tiering]). The low estimate doubles that.";
        assert_eq!(without_hints(assumed), "5% is read again. The low estimate doubles that.");
        let gap = shown(Code::Gap, "http://prometheus:9090 has no data for 2 d.").unwrap();
        assert_eq!(gap, "The data does not cover all of this period.");
    }
}
