//! What gputhrift says about itself: schemas, completions, man pages and references.

mod commands;
mod levers;
mod settings;

use std::path::Path;

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;
use gputhrift_pipeline::Error;
use gputhrift_pipeline::files::Drafts;
use gputhrift_report::capacity::CapacityReport;
use gputhrift_report::plan::{PlanCheck, PlanReport, SharingWhatIf};
use gputhrift_report::reclaim::{BacktestReport, ReclaimLog, ReclaimReport};
use gputhrift_report::store::{StoreStatus, Synced};
use gputhrift_report::{Diagnosis, Explanation, Report};

use crate::args::{Cli, Document, ReferencePage};
use crate::output::{self, Output};

pub fn schema(document: Document) -> String {
    match document {
        Document::Report => Report::schema(),
        Document::Explain => Explanation::schema(),
        Document::Capacity => CapacityReport::schema(),
        Document::Doctor => Diagnosis::schema(),
        Document::Plan => PlanReport::schema(),
        Document::Check => PlanCheck::schema(),
        Document::Whatif => gputhrift_report::whatif::WhatIf::schema(),
        Document::Lint => gputhrift_report::lint::LintReport::schema(),
        Document::WhatifSharing => SharingWhatIf::schema(),
        Document::Sync => Synced::schema(),
        Document::StoreStatus => StoreStatus::schema(),
        Document::Reclaim => ReclaimReport::schema(),
        Document::Backtest => BacktestReport::schema(),
        Document::ReclaimLog => ReclaimLog::schema(),
    }
}

pub fn completions(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "gputhrift", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

pub fn man(folder: Option<&Path>, output: &Output) -> Result<(), Error> {
    let root = root_command();
    let Some(folder) = folder else { return output.write(&man_page(&root).1) };
    let (pages, mut drafts) = (with_descendants(&root), Drafts::default());
    for (name, text) in pages.iter().map(|command| man_page(command)) {
        drafts.add_bytes(&folder.join(name), text.as_bytes())?;
    }
    drafts.commit()?;
    output::note(&format!("Wrote {} pages into {}.", pages.len(), folder.display()));
    Ok(())
}

pub fn reference(subject: ReferencePage) -> String {
    let (title, body) = match subject {
        ReferencePage::Commands => ("Commands", commands::page(&root_command())),
        ReferencePage::Settings => ("Settings", settings::page()),
        ReferencePage::Levers => ("Levers", levers::page()),
    };
    format!("# {title}\n\n`gputhrift reference {}` prints this page.\n\n{body}", title.to_lowercase())
}

fn root_command() -> Command {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    root
}

fn with_descendants(command: &Command) -> Vec<&Command> {
    [command].into_iter().chain(command.get_subcommands().flat_map(with_descendants)).collect()
}

/// With its file's name.
fn man_page(command: &Command) -> (String, String) {
    // Examples are a line each, and roff would run them together.
    let notes = command.get_after_help().map(|notes| notes.to_string().replace('\n', "\n\n"));
    let command = notes.into_iter().fold(command.clone(), Command::after_help);
    let (page, mut text) = (Man::new(command).source(concat!("gputhrift ", env!("CARGO_PKG_VERSION"))), Vec::new());
    page.render(&mut text).expect("memory can be written to");
    // Options would be hyphenated like words.
    let text =
        String::from_utf8_lossy(&text).replace(".SH NAME", ".nh\n.ad l\n.SH NAME").replace(".SH EXTRA", ".SH EXAMPLES");
    (page.get_filename(), text + include_str!("ending.roff"))
}

/// A Markdown table; nothing if it has no rows.
fn table<const N: usize>(titles: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let line = |cells: [String; N]| format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "));
    let rows: String = rows.into_iter().map(line).collect();
    if rows.is_empty() { rows } else { format!("\n| {} |\n|{}\n{rows}", titles.join(" | "), "---|".repeat(N)) }
}
