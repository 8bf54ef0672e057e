//! YAML from values, so that no text is ever spliced into it.

use serde_json::Value;

pub fn text(value: &Value) -> String {
    serde_saphyr::to_string(value).expect("JSON values have a YAML form")
}

/// `note` is the project's own text.
pub fn file(note: &str, documents: impl IntoIterator<Item = Value>) -> String {
    let comment: String = note.lines().map(|line| format!("# {line}\n")).collect();
    comment + &documents.into_iter().map(|document| text(&document)).collect::<Vec<_>>().join("---\n")
}
