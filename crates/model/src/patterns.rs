//! The patterns with which settings and filters select names and GPU models.

use wildmatch::WildMatch;

use crate::catalog::{GpuModel, is_subset, name_words};
use crate::telemetry::Card;

/// `*` stands for any text and `?` for one character.
pub fn glob_matches(pattern: &str, text: &str) -> bool {
    let is_glob = pattern.bytes().any(|byte| byte == b'*' || byte == b'?');
    if is_glob { WildMatch::new(pattern).matches(text) } else { pattern == text }
}

/// Whether a glob, or some words of a name, match the GPU's model. `A100 80GB` matches both the PCIe and the SXM
/// version, and `A10` matches no A100.
pub fn model_matches(pattern: &str, card: &Card, model: Option<&GpuModel>) -> bool {
    let mut names = [Some(card.model.as_str()), model.map(|model| model.model.as_str())].into_iter().flatten();
    if pattern.contains(['*', '?']) {
        return names.any(|name| WildMatch::new_case_insensitive(pattern).matches(name));
    }
    let wanted = name_words(pattern);
    !wanted.is_empty() && names.any(|name| is_subset(&wanted, &name_words(name)))
}
