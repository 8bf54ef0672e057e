//! Every key of the settings.

use gputhrift_model::settings::{Key, Section, sections};

use super::table;

const LEAD: &str = "gputhrift reads `--config FILE`, or else `gputhrift.toml` in the current folder. Options outrank \
    settings, and paths are relative to the file. An unknown key is an error. Secrets are named by file.\n";

pub fn page() -> String {
    let section = |Section { path, is_repeated, about, keys }| {
        let lead = match (path.as_str(), is_repeated) {
            ("", _) => LEAD.to_owned(),
            (_, true) => format!("\n## `[[{path}]]`\n\n{about}\n"),
            (_, false) => format!("\n## `[{path}]`\n\n{about}\n"),
        };
        lead + &table(["Key", "Takes", "Default", "Means"], keys.into_iter().map(row))
    };
    sections().into_iter().map(section).collect()
}

fn row(Key { name, about, takes, default, is_required }: Key) -> [String; 4] {
    let otherwise = if is_required { "required" } else { "" };
    [format!("`{name}`"), takes, default.map_or(otherwise.to_owned(), |value| format!("`{value}`")), about]
}
