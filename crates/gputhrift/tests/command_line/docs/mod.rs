//! The manual says what the program does.

mod services;

use std::path::Path;
use std::process::Command;

use super::{Folder, project_file};

/// The README and the manual's pages, each with its path.
fn pages() -> Vec<(String, String)> {
    let mut paths = ["README.md", "CONTRIBUTING.md", "SECURITY.md"].map(str::to_owned).to_vec();
    for folder in ["docs", "docs/guides"] {
        let entries = std::fs::read_dir(project().join(folder)).unwrap();
        paths.extend(entries.map(|entry| format!("{folder}/{}", entry.unwrap().file_name().display())));
    }
    paths.retain(|path| path.ends_with(".md"));
    paths.sort();
    paths.into_iter().map(|path| (project_file(&path), path)).map(|(text, path)| (path, text)).collect()
}

fn project() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

/// The contents of a document's code blocks in one language.
fn code_blocks<'a>(document: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    document.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn the_readme_shows_the_demos_real_output_and_its_files_give_the_same() {
    let folder = Folder::with(&[]);
    let demo = folder.run("demo --write example");
    let readme = project_file("README.md");
    let shown = code_blocks(&readme, "text").next().unwrap();
    assert!(
        shown.lines().count() > 15 && demo.stdout.starts_with(shown),
        "the README is stale; run scripts/regenerate.sh"
    );

    let from_files =
        folder.run("report example/month.csv.gz example/clusters example/bill.csv --config example/gputhrift.toml");
    let body = |page: &str| {
        page.lines().skip(1).take_while(|line| !line.contains("explain WORKLOAD")).collect::<Vec<_>>().join("\n")
    };
    assert_eq!(body(&from_files.stdout), body(&demo.stdout));
    let priced = folder.json("report example/formats/table.xlsx --config example/gputhrift.toml");
    assert_eq!(priced["prices"][0]["basis"], "owned, model A100");
    let plan = folder.json("plan example/planning/workloads.csv --fleet example/planning/fleet.csv");
    assert_eq!((&plan["optimal"], &plan["unplaced"]), (&true.into(), &serde_json::json!([])));
    assert_eq!(folder.run("demo --write example").code, 2);
}

#[test]
fn the_published_schemas_are_current() {
    for document in [
        "report",
        "explain",
        "capacity",
        "doctor",
        "plan",
        "check",
        "whatif",
        "whatif-sharing",
        "lint",
        "sync",
        "store-status",
        "reclaim",
        "backtest",
        "reclaim-log",
    ] {
        let printed = Folder::with(&[]).run(&format!("schema {document}")).stdout;
        let path = format!("docs/schemas/{document}.json");
        assert!(printed == project_file(&path), "{path} is stale; run scripts/regenerate.sh");
    }
}

#[test]
fn the_references_are_current() {
    for (subject, page) in [("commands", "commands"), ("settings", "settings"), ("levers", "lever-reference")] {
        let (printed, path) =
            (Folder::with(&[]).run(&format!("reference {subject}")).stdout, format!("docs/{page}.md"));
        assert!(printed == project_file(&path), "{path} is stale; run scripts/regenerate.sh");
        assert!(!printed.contains("|  |\n"), "something in {path} is not explained");
    }
}

#[test]
fn every_warning_code_is_explained() {
    let schema: serde_json::Value = serde_json::from_str(&Folder::with(&[]).run("schema report").stdout).unwrap();
    let page = project_file("docs/output.md");
    for code in schema["$defs"]["Code"]["oneOf"].as_array().unwrap() {
        let code = code["const"].as_str().unwrap();
        assert!(page.contains(&format!("`{code}`")), "docs/output.md lacks the warning code {code}");
    }
}

#[test]
fn every_settings_example_is_valid() {
    let pages = pages();
    let examples: Vec<&str> = pages.iter().flat_map(|(_, text)| code_blocks(text, "toml")).collect();
    assert!(examples.len() >= 10);
    for example in examples {
        assert!(gputhrift_pipeline::Settings::parse(example).is_ok(), "{example}");
    }
}

#[test]
fn every_link_within_the_project_leads_somewhere() {
    let anchor = |title: &str| -> String {
        let kept =
            title.trim_start_matches(['#', ' ']).chars().filter(|&sign| sign.is_alphanumeric() || " -_".contains(sign));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    for (path, text) in pages() {
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let own = project().join(&path);
            let target = if file.is_empty() { own } else { own.with_file_name(file) };
            let has_part = || {
                let page = std::fs::read_to_string(&target).unwrap();
                page.lines().any(|line| line.starts_with('#') && anchor(line) == part)
            };
            assert!(target.exists() && (part.is_empty() || has_part()), "{path}: {link}");
        }
    }
}

#[test]
fn bash_completes_commands_and_options() {
    let folder = Folder::with(&[]);
    folder.run("completions bash -o script");
    let complete = |words: &str| {
        let ask = r#". ./script; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _gputhrift "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}""#;
        let mut bash = Command::new("bash");
        gputhrift_testbed::output(bash.args(["-c", ask, "-"]).args(words.split(' ')).current_dir(folder.0.path()))
    };
    assert_eq!([complete("gputhrift recl"), complete("gputhrift report --reduce ne")], ["reclaim", "never"]);
}

/// Such commands are often parts or patterns, so only their options are tried.
#[test]
fn every_command_named_in_the_text_has_options_that_exist() {
    let (folder, pages) = (Folder::with(&[]), pages());
    let prose = pages.iter().flat_map(|(_, text)| text.split("```").step_by(2));
    let spans = prose.flat_map(|text| text.split('`').skip(1).step_by(2));
    let commands: Vec<&str> =
        spans.filter_map(|span| span.strip_prefix("gputhrift")).filter(|rest| rest.starts_with([' ', '\n'])).collect();
    assert!(commands.len() > 20);
    for command in commands {
        let outcome = folder.run(&format!("{} --help", command.split_whitespace().collect::<Vec<_>>().join(" ")));
        assert!(!["unexpected", "unrecognized"].iter().any(|word| outcome.stderr.contains(word)), "{command}");
    }
}
