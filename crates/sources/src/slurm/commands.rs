//! Runs Slurm's commands, with the caller's own credentials.

use std::fs::File;
use std::io::{Read, Seek};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use gputhrift_model::roster::Condition;
use gputhrift_model::settings::SlurmSettings;
use gputhrift_model::time::Millis;
use jiff::tz::TimeZone;

use super::{Listings, is_active, scontrol};
use crate::error::excerpt;

/// A job that runs, as the controller has it this moment.
pub struct Running {
    /// As `scancel` takes it.
    pub id: String,
    pub start: Option<Millis>,
    pub user: String,
    pub account: String,
    pub partition: String,
    pub qos: String,
    pub can_be_requeued: bool,
    /// Each node's, where Slurm gives them.
    pub gpu_numbers: Vec<(String, u32)>,
    pub condition: Condition,
}

/// `None` if it does not run.
pub fn running_job(settings: &SlurmSettings, id: &str) -> Result<Option<Running>, String> {
    let listing = match output(settings, "scontrol", &["--details", "show", "job", id]) {
        Err(cause) if cause.contains("Invalid job id") => return Ok(None),
        listing => listing?,
    };
    // What a user wrote can look like another record, but never comes before the first.
    let mut listings = Listings::default();
    scontrol::parse(&listing, &TimeZone::UTC, &mut listings)?;
    Ok(listings.jobs.pop().filter(|job| is_active(&job.state)).map(|job| {
        let numbers = job.by_node.iter().flat_map(|(node, all)| {
            all.iter().flat_map(|gres| &gres.indices).map(|&number| (node.clone(), number))
        });
        Running {
            gpu_numbers: numbers.collect(),
            condition: job.condition(),
            start: job.start,
            id: job.id,
            user: job.user,
            account: job.account,
            partition: job.partition,
            qos: job.qos,
            can_be_requeued: [" BatchFlag=", " Requeue="]
                .iter()
                .all(|flag| listing.split(flag).nth(1).is_some_and(|rest| !rest.starts_with('0'))),
        }
    }))
}

pub fn output(settings: &SlurmSettings, program: &str, arguments: &[&str]) -> Result<String, String> {
    let (mut file, mut bytes) = (tempfile::tempfile().map_err(|error| error.to_string())?, Vec::new());
    run(settings, program, arguments, &file).map_err(|cause| format!("{program}: {cause}"))?;
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map_err(|error| error.to_string())?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Output goes to files, so that neither a full pipe nor a child of the program can hold this up.
pub(super) fn run(
    settings: &SlurmSettings,
    program: &str,
    arguments: &[&str],
    output: &File,
) -> Result<(), String> {
    let mut errors = tempfile::tempfile().map_err(|error| error.to_string())?;
    let to_file = |file: &File| file.try_clone().map(Stdio::from).map_err(|error| error.to_string());
    let mut command =
        Command::new(settings.bin_dir.as_ref().map_or(program.into(), |folder| folder.join(program)));
    // These would narrow or change what a command does.
    let presets = std::env::vars_os().map(|(name, _)| name).filter(|name| {
        ["SCANCEL_", "SQUEUE_"].iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
    });
    presets.for_each(|name| _ = command.env_remove(name));
    command
        .args(arguments)
        .env("TZ", "UTC")
        .env("SLURM_TIME_FORMAT", "%s")
        .envs(settings.conf.iter().map(|conf| ("SLURM_CONF", conf)));
    let spawned = command.stdin(Stdio::null()).stdout(to_file(output)?).stderr(to_file(&errors)?).spawn();
    let mut child = spawned.map_err(|error| {
        format!(
            "cannot run {program} ({error}); run on a node with Slurm's commands, or set slurm.bin_dir or \
         slurm.url"
        )
    })?;
    let deadline = Instant::now() + Duration::from_secs_f64(settings.timeout_seconds);
    let status = loop {
        match child.try_wait().map_err(|error| error.to_string())? {
            Some(status) => break status,
            None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(10)),
            None => {
                _ = child.kill().and_then(|()| child.wait());
                return Err(format!(
                    "no answer in {} s; slurm.timeout_seconds sets how long to wait",
                    settings.timeout_seconds
                ));
            }
        }
    };
    let mut said = Vec::new();
    _ = errors.rewind().and_then(|()| errors.take(4_096).read_to_end(&mut said));
    let said = String::from_utf8_lossy(&said);
    // sacct can lose its database half-way, say so, and still exit with 0.
    let lost_its_server =
        ["Connection refused", "Problem talking to the database", "Too wide of a date range"]
            .iter()
            .any(|phrase| said.contains(phrase));
    if status.success() && !lost_its_server {
        Ok(())
    } else {
        Err(format!("it failed ({status}): {}", excerpt(&said.trim().replace('\n', "; "), 300)))
    }
}
