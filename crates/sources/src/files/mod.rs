//! Finds the files, tells from their content what each is, and hands it to its reader.

pub(crate) mod blocks;
mod input;
pub(crate) mod text;

use std::path::{Path, PathBuf};

use gputhrift_model::warning::Code;
use gputhrift_model::words;

pub(crate) use input::Content;
pub use input::Input;
pub use text::read_text;

use crate::collector::Collector;
use crate::error::{Fault, SourceError};
use crate::progress::{Progress, Work};
use crate::{dcgm, telemetry_table};

/// Reads files, and folders with all below them. `-` is standard input.
pub fn read_paths(
    paths: &[PathBuf],
    collector: &Collector,
    progress: &dyn Progress,
) -> Result<(), SourceError> {
    let mut inputs = Vec::new();
    for path in paths {
        if path.is_dir() {
            let mut files = Vec::new();
            walk(path, &mut files)?;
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
                "Passed over {} without GPU telemetry: {}. Name one on the command line to see why, such as {}.",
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
    match input.content()? {
        Content::Text(head) if head.trim_ascii_start().starts_with(b"{") => {
            dcgm::read_replies(input, collector, progress)
        }
        Content::Text(head) if dcgm::is_exposition(&head) => {
            dcgm::read_exposition(input, collector, progress)
        }
        content => telemetry_table::read(input, &content, collector, progress),
    }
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
