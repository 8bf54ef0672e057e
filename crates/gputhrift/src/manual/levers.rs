//! Every lever, with its calculator and its settings.

use std::fmt::Write;

use clap::Command;
use gputhrift_levers::about;
use gputhrift_model::settings::sections;

pub fn page(root: &Command) -> String {
    let mut text = "They are [applied in this order](levers.md).\n".to_owned();
    let sections = sections();
    for about in about::all() {
        let name = about.lever.name();
        _ = writeln!(text, "\n## {name}\n\n- **Finds:** {}.\n- **Needs:** {}.", about.finds, about.needs);
        let calculator = root.find_subcommand("whatif").and_then(|whatif| whatif.find_subcommand(name));
        if let Some(does) = calculator.and_then(Command::get_about) {
            _ = writeln!(text, "- **[`whatif {name}`](commands.md#gputhrift-whatif-{name}):** {does}.");
        }
        if let Some(section) = sections.iter().find(|section| section.path == name.replace('-', "_")) {
            let keys: Vec<String> = section.keys.iter().map(|key| format!("`{}`", key.name)).collect();
            _ = writeln!(text, "- **[Settings](settings.md#{}):** {}.", section.path, keys.join(", "));
        }
    }
    text
}
