//! The program as a user runs it: exit codes, streams, files, and docs that match it.

mod chart;
mod collect;
mod docs;
mod explain;
mod interruptions;
mod limits;
mod prolog;
mod reclaim;
mod serve;
mod shards;
mod store;
mod whatif;

use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;

const USAGE: &str = "timestamp,gpu,tenant,workload,gpu_util\n1775001600,0,t,a,50\n1775001900,0,t,a,50\n";

struct Folder(TempDir);

struct Outcome {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        for (name, text) in files.iter() {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        Self(folder)
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gputhrift"));
        command.args(arguments.split(' ')).current_dir(self.0.path()).env_remove("CLICOLOR_FORCE");
        command
    }

    fn run(&self, arguments: &str) -> Outcome {
        let done = self.command(arguments).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Outcome { code: done.status.code().unwrap(), stdout: text(done.stdout), stderr: text(done.stderr) }
    }

    fn json(&self, arguments: &str) -> serde_json::Value {
        serde_json::from_str(&self.run(&format!("{arguments} --format json")).stdout).unwrap()
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}

fn project_file(path: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)).unwrap()
}

#[test]
fn results_go_to_stdout_and_warnings_to_stderr() {
    let outcome = Folder::with(&[("usage.csv", USAGE)]).run("report usage.csv --format csv");
    assert!(outcome.code == 0 && outcome.stdout.starts_with("tenant,") && outcome.stdout.lines().count() == 2);
    assert!(outcome.stderr.lines().count() == 2 && outcome.stderr.lines().all(|line| line.starts_with("warning: ")));
}

#[test]
fn bad_usage_and_input_exit_with_2_and_other_failures_with_1() {
    let folder = Folder::with(&[("usage.csv", USAGE), ("slip.toml", "\n[[price]]\nrat = 2\n")]);
    let cases = [
        ("report", 2, "nothing to read"),
        ("report absent.csv", 2, "absent.csv"),
        ("report usage.csv --gpu-price NaN", 2, "price"),
        ("report usage.csv --month April", 2, "2026-04"),
        ("report usage.csv --timezone CEST", 2, "Europe/Berlin"),
        ("report usage.csv --config slip.toml", 2, "slip.toml, line 3: unknown key `rat`; did you mean `rate`?"),
        ("report --prometheus ftp://user:hush@127.0.0.1", 2, "should look like"),
        ("report usage.csv -o ./usage.csv", 2, "would replace the input"),
        ("explain b usage.csv", 2, "no workload `b`"),
        ("report usage.csv -o absent/report.json", 1, "cannot write absent/report.json"),
    ];
    for (arguments, code, phrase) in cases {
        let Outcome { code: got, stdout, stderr } = folder.run(arguments);
        assert!(
            got == code && stdout.is_empty() && stderr.contains(phrase) && !stderr.contains("hush"),
            "{arguments}: {stderr}"
        );
    }
}

#[test]
fn the_settings_beside_the_user_apply_and_options_outrank_them() {
    let folder = Folder::with(&[
        ("usage.csv", USAGE),
        ("gputhrift.toml", "\u{feff}currency = 'eur'\r\n[[price]]\r\nrate = 6\r\n"),
    ]);
    let cost = |options: &str| {
        let report = folder.json(&format!("report usage.csv{options}"));
        (report["fleet"]["cost"].as_f64().unwrap(), report["currency"].as_str().unwrap().to_owned())
    };
    assert_eq!([cost(""), cost(" --gpu-price 12 --currency chf")], [(1.0, "EUR".into()), (2.0, "CHF".into())]);
    assert_eq!(folder.run("report usage.csv --currency USD").code, 2);
}

#[test]
fn an_output_file_takes_its_form_from_its_ending_and_survives_a_failure() {
    let folder = Folder::with(&[("usage.csv", USAGE)]);
    assert_eq!(folder.run("report usage.csv -o report.md").stdout, "");
    let written = folder.read("report.md");
    assert!(written.starts_with("# GPU cost report"));
    assert_eq!((folder.run("report absent.csv -o report.md").code, folder.read("report.md")), (2, written));
    folder.run("report usage.csv -o report.txt");
    assert!(!folder.read("report.txt").contains('\u{1b}'));
    assert!(folder.run("report usage.csv -o report.XLSX").stderr.contains("write .csv"));
}

#[test]
fn standard_input_is_read_and_a_closed_pipe_is_no_error() {
    let folder = Folder::with(&[("usage.csv", USAGE)]);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let input = std::fs::File::open(folder.0.path().join("usage.csv")).unwrap();
    let status = folder.command("report -").stdin(input).stdout(writer).stderr(Stdio::null()).status().unwrap();
    assert_eq!(status.code(), Some(0));
}

#[test]
fn init_writes_settings_that_report_and_doctor_then_use() {
    let folder = Folder::with(&[("usage.csv", &USAGE.replace(",t,", ",\"t\"\"\n[x]\","))]);
    // With these, it finds no scheduler of this machine's.
    let init =
        || folder.command("init usage.csv").env("PATH", "").env("KUBECONFIG", "absent").output().unwrap().status.code();
    assert_eq!((init(), init()), (Some(0), Some(2)));
    assert!(folder.read("gputhrift.toml").contains("# Files: 1 GPU"));
    assert_eq!((&folder.json("report")["fleet"]["gpus"], &folder.json("doctor")["judged"]), (&1.into(), &1.0.into()));
    assert_eq!(folder.run("doctor absent.csv").code, 1);
}

#[test]
fn recording_rules_replace_only_earlier_ones() {
    let folder = Folder::with(&[("gputhrift.toml", "timezone = 'UTC'")]);
    let write = |name: &str| folder.run(&format!("init --recording-rules {name}")).code;
    assert_eq!(["rules.yml", "rules.yml", "gputhrift.toml"].map(write), [0, 0, 2]);
    assert_eq!(folder.read("gputhrift.toml"), "timezone = 'UTC'");
}

#[test]
fn a_plan_is_emitted_edited_and_checked() {
    let folder = Folder::with(&[("notes", "mine")]);
    let plan = "plan --gpu h100 --count 32 --memory 12 --compute 0.15 --emit";
    assert_eq!((folder.run(&format!("{plan} .")).code, folder.run(&format!("{plan} out")).code), (2, 0));
    assert_eq!(folder.json("check out/plan.json")["gpus"], 8);
    let edited = folder.read("out/plan.json").replacen("\"start\": 2", "\"start\": 1", 1);
    std::fs::write(folder.0.path().join("edited.json"), edited).unwrap();
    let checked = folder.run("check edited.json --emit again");
    assert!(checked.code == 3 && checked.stdout.contains("cannot start at 1"), "{}", checked.stdout);
    assert!(!folder.0.path().join("again").exists());

    folder.run(&format!("{plan} out --platform vm"));
    assert!(!folder.0.path().join("out/slurm/gres.conf").exists());
}
