//! Finds the files, tells from their content what each is, and hands it to its reader.

pub(crate) mod blocks;
pub(crate) mod expansion;
mod input;
pub(crate) mod text;
pub mod yaml;

use std::path::{Path, PathBuf};

use gputhrift_model::warning::Code;
use gputhrift_model::words;

pub(crate) use input::Content;
pub use input::Input;
pub use text::read_text;

use crate::collector::Collector;
use crate::error::{Fault, SourceError};
use crate::progress::{Progress, Work};
use crate::{dcgm, kubernetes, machines, nvidia_smi, planning, slurm, telemetry_table};

/// Reads files, and folders with all below them. `-` is standard input.
pub fn read_paths(
    paths: &[PathBuf],
    collector: &Collector,
    progress: &dyn Progress,
) -> Result<(), SourceError> {
    let mut inputs = Vec::new();
    for path in paths {
        if path.is_dir() {
            let files = files_below(path)?;
            if files.is_empty() {
                return Err(SourceError::input(&path.display().to_string(), "the folder holds no files"));
            }
            for file in files {
                inputs.push((Input::file(&file)?, true));
            }
        } else {
            inputs.push((Input::file(path)?, false));
        }
    }
    progress.start(Work::ReadingBytes, inputs.iter().map(|(input, _)| input.size).sum());
    let mut passed_over = Vec::new();
    for (input, is_in_folder) in &inputs {
        match read(input, collector, progress) {
            Err(error) if *is_in_folder && error.fault == Fault::Unrecognised => passed_over.push(error),
            result => result?,
        }
    }
    match passed_over.first() {
        None => Ok(()),
        Some(first) if passed_over.len() == inputs.len() => Err(first.clone()),
        Some(first) => {
            let message = format!(
                "Passed over {} without GPU telemetry or a listing: {}. Name one on the command line \
                 to see why, such as {}.",
                words::count(passed_over.len(), "file"),
                words::some_of(passed_over.iter().map(|error| &error.place)),
                first.place
            );
            collector.warn(Code::SkippedFile, message);
            Ok(())
        }
    }
}

pub fn read_inputs(
    inputs: &[Input],
    collector: &Collector,
    progress: &dyn Progress,
) -> Result<(), SourceError> {
    progress.start(Work::ReadingBytes, inputs.iter().map(|input| input.size).sum());
    inputs.iter().try_for_each(|input| read(input, collector, progress))
}

fn read(input: &Input, collector: &Collector, progress: &dyn Progress) -> Result<(), SourceError> {
    let content = input.content()?;
    let read = match &content {
        Content::Text(head) if head.trim_ascii_start().starts_with(b"{") => match first_key(head) {
            b"apiVersion" | b"kind" | b"items" | b"metadata" => kubernetes::read_json,
            b"meta" | b"errors" | b"jobs" | b"nodes" | b"sinfo" | b"reservations" | b"last_update" => {
                slurm::read_json
            }
            _ => dcgm::read_replies,
        },
        Content::Text(head) if dcgm::is_exposition(head) => dcgm::read_exposition,
        Content::Text(head) if kubernetes::is_yaml(head) => kubernetes::read_yaml,
        Content::Text(head) if slurm::is_text(head) => slurm::read_text,
        Content::Text(head) if let Some(read) = nvidia_smi::reader_for(head) => read,
        // Both kinds of table are told by their columns.
        _ => {
            return telemetry_table::read(input, &content, collector, progress).or_else(|error| match error
                .fault
            {
                Fault::Unrecognised => machines::read_table(input, &content, collector).map_err(|other| {
                    if other.fault == Fault::Unrecognised && !planning::has_title(input, &["vm"]) {
                        error
                    } else {
                        other
                    }
                }),
                _ => Err(error),
            });
        }
    };
    read(input, collector, progress)
}

pub(crate) type Reader = fn(&Input, &Collector, &dyn Progress) -> Result<(), SourceError>;

fn first_key(json: &[u8]) -> &[u8] {
    json.split(|&byte| byte == b'"').nth(1).unwrap_or_default()
}

pub fn files_below(folder: &Path) -> Result<Vec<PathBuf>, SourceError> {
    let mut files = Vec::new();
    walk(folder, &mut files).map(|()| files)
}

/// Hidden files, office programs' lock files and links to folders are left out.
fn walk(folder: &Path, files: &mut Vec<PathBuf>) -> Result<(), SourceError> {
    let failed = |error| SourceError::input(&folder.display().to_string(), error);
    let mut entries =
        std::fs::read_dir(folder).map_err(failed)?.collect::<Result<Vec<_>, _>>().map_err(failed)?;
    entries.sort_by_key(std::fs::DirEntry::file_name);
    for entry in entries {
        if entry.file_name().to_string_lossy().starts_with(['.', '~']) {
            continue;
        }
        if entry.file_type().map_err(failed)?.is_dir() {
            walk(&entry.path(), files)?;
        } else if entry.path().is_file() {
            files.push(entry.path());
        }
    }
    Ok(())
}
