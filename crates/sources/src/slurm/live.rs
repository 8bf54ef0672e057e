//! Asks a running Slurm, through its commands or slurmrestd.

use std::collections::BTreeMap;

use std::hash::{BuildHasher, RandomState};

use gputhrift_model::settings::{PrometheusSettings, SlurmSettings};
use gputhrift_model::time::{self, DAY, Interval, Millis, SECOND};
use serde::de::IgnoredAny;

use super::commands::run;
use super::json::Document;
use super::records::SACCT_FIELDS;
use crate::collector::{Collector, locked};
use crate::error::{Fault, SourceError};
use crate::files::{Content, Input, read_text};
use crate::http::{Api, Client, Refusal, Secrets};
use crate::progress::Silent;

/// Sites limit how long a time one query may ask slurmdbd for.
const LONGEST_QUERY: Millis = 7 * DAY;

const API: Api =
    Api { name: "slurmrestd", root: "/", setting: "slurm", not_found: "check the URL and slurm.api_version" };

/// Reads the jobs that ran during `times`, and the controller's present jobs, nodes and reservations.
pub fn read(
    settings: &SlurmSettings,
    token: Option<&str>,
    times: Interval,
    now: Millis,
    collector: &Collector,
) -> Result<(), SourceError> {
    let pieces = (times.start..times.end)
        .step_by(LONGEST_QUERY as usize)
        .map(|start| Interval::new(start, times.end.min(start + LONGEST_QUERY) + SECOND));
    match &settings.url {
        Some(url) => from_rest(url, settings, token, pieces, collector)?,
        None => from_commands(settings, pieces, collector)?,
    }
    locked(&collector.slurm).as_of = Some(now);
    Ok(())
}

fn from_commands(
    settings: &SlurmSettings,
    pieces: impl Iterator<Item = Interval>,
    collector: &Collector,
) -> Result<(), SourceError> {
    let read = |program: &str, arguments: &[&str]| {
        let place = if program == "sacct" {
            program.to_owned()
        } else {
            format!("{program} {}", arguments.join(" "))
        };
        let output = Input::spooled(&place, |file| {
            run(settings, program, arguments, file)
                .map_err(|cause| SourceError::new(Fault::Failure, &place, cause))
        })?;
        // With nothing to list, scontrol prints a sentence or nothing.
        match output.content() {
            Ok(Content::Text(head)) if super::is_text(&head) => super::read_text(&output, collector, &Silent),
            _ if program == "sacct" => Err(SourceError::new(Fault::Failure, &place, "it printed no listing")),
            _ => Ok(()),
        }
    };
    // The controller goes first: a job that ends in between is then closed by its accounting record.
    for listing in
        [&["--all", "--details", "show", "job"][..], &["--all", "show", "node"], &["show", "reservation"]]
    {
        read("scontrol", listing)?;
    }
    // A delimiter that nobody can guess keeps a job's name from passing for a row.
    let unguessable = RandomState::new().hash_one(0_u8);
    let delimiter: String = (0..16)
        .map(|place| char::from(b"!#%&*+:<=>?@^|~/"[(unguessable >> (4 * place)) as usize % 16]))
        .collect();
    let delimiter = format!("--delimiter={delimiter}");
    for piece in pieces {
        let [from, to] =
            [piece.start, piece.end].map(|at| time::timestamp(at).strftime("%Y-%m-%dT%H:%M:%S").to_string());
        read(
            "sacct",
            &[
                "--allusers",
                "--allocations",
                "--duplicates",
                "--parsable2",
                &delimiter,
                "-S",
                &from,
                "-E",
                &to,
                "-o",
                SACCT_FIELDS,
            ],
        )?;
    }
    Ok(())
}

/// The settings that `scontrol show config` prints.
pub fn configuration(settings: &SlurmSettings) -> Result<BTreeMap<String, String>, SourceError> {
    let failed = |cause| SourceError::new(Fault::Failure, "scontrol show config", cause);
    let output = Input::spooled("scontrol show config", |file| {
        run(settings, "scontrol", &["show", "config"], file).map_err(failed)
    })?;
    let lines: Vec<String> = output.lines(&Silent)?.collect::<Result<_, _>>()?;
    Ok(lines
        .iter()
        .filter_map(|line| line.split_once(" = "))
        .map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()))
        .collect())
}

fn from_rest(
    url: &str,
    settings: &SlurmSettings,
    token: Option<&str>,
    pieces: impl Iterator<Item = Interval>,
    collector: &Collector,
) -> Result<(), SourceError> {
    let token = settings.token_file.as_deref().map(read_text).transpose()?.or(token.map(str::to_owned));
    let token = token.ok_or_else(|| {
        SourceError::input(
            API.name,
            "it needs a token from `scontrol token`, in SLURM_JWT or in slurm.token_file",
        )
    })?;
    let token = ("X-SLURM-USER-TOKEN".to_owned(), token.trim().trim_start_matches("SLURM_JWT=").to_owned());
    let headers = settings
        .user
        .iter()
        .map(|user| ("X-SLURM-USER-NAME".to_owned(), user.clone()))
        .chain([token])
        .collect();
    let transport = PrometheusSettings {
        headers,
        ca_file: settings.ca_file.clone(),
        timeout_seconds: settings.timeout_seconds,
        ..PrometheusSettings::default()
    };
    let client = Client::new(API, url, &transport, &Secrets::default())?;
    let version = settings.api_version.clone().map_or_else(|| newest_version(&client), Ok)?;
    let read = |path: &str, parameters: &[(&str, String)]| {
        let document = client
            .get::<Document>(path, parameters, |_| Ok(()))
            .map_err(|refusal| client.failure(refusal))?;
        document
            .take(&format!("{}/{path}", client.name), collector)
            .map_err(|error| SourceError { fault: Fault::Failure, ..error })
    };
    for listing in ["jobs", "nodes", "reservations"] {
        read(&format!("slurm/{version}/{listing}"), &[])?;
    }
    for piece in pieces {
        // Before v0.0.40, a Unix time needs this prefix.
        let prefix = if version.as_str() < "v0.0.40" { "uts" } else { "" };
        let [from, to] = [piece.start, piece.end].map(|at| format!("{prefix}{}", at / SECOND));
        let duplicates = prefix.is_empty().then(|| ("show_duplicates", "true".to_owned()));
        let parameters: Vec<_> = [("start_time", from), ("end_time", to), ("skip_steps", "true".to_owned())]
            .into_iter()
            .chain(duplicates)
            .collect();
        read(&format!("slurmdb/{version}/jobs"), &parameters)?;
    }
    Ok(())
}

fn newest_version(client: &Client) -> Result<String, SourceError> {
    for version in (37..=44).rev().map(|number| format!("v0.0.{number}")) {
        match client.get::<IgnoredAny>(&format!("slurm/{version}/ping"), &[], |_| Ok(())) {
            Ok(_) => return Ok(version),
            Err(Refusal::NotFound(_)) => {}
            Err(refusal) => return Err(client.failure(refusal)),
        }
    }
    Err(SourceError::new(
        Fault::Failure,
        &client.name,
        "it serves none of the API versions v0.0.37 to v0.0.44; check the URL, or set slurm.api_version",
    ))
}
