//! The settings file, and output that never replaces a good file with half of one.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use gputhrift_sources::{SourceError, read_text};

use crate::Settings;
use crate::error::Error;

pub const DEFAULT_SETTINGS: &str = "gputhrift.toml";
/// Only `explain` looks here. Another command could change a cluster with settings that its caller never saw.
pub const SITE_SETTINGS: &str = "/etc/gputhrift/gputhrift.toml";

/// Reads the named file, or else `gputhrift.toml` if there is one. Paths in it are relative to its folder.
pub fn load_settings(named: Option<&Path>) -> Result<Settings, Error> {
    let Some(path) = named.or(Some(Path::new(DEFAULT_SETTINGS)).filter(|path| path.exists())) else {
        return Ok(Settings::default());
    };
    let mut settings = Settings::parse(&read_text(path)?).map_err(|error| SourceError {
        line: error.line.map(|line| line as u64),
        ..SourceError::input(&path.display().to_string(), error.cause)
    })?;
    let folder = path.parent().unwrap_or(Path::new(""));
    for file in settings.paths_mut() {
        *file = folder.join(&file);
    }
    Ok(settings)
}

pub fn write_whole(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Error> {
    let mut drafts = Drafts::default();
    drafts.add(path, write)?;
    drafts.commit()
}

/// Files that replace others only once all of them are on the disk. Where the file system allows, they have no
/// names until then, so that an interruption leaves nothing behind.
#[derive(Default)]
pub struct Drafts(Vec<(PathBuf, AtomicWriteFile)>);

impl Drafts {
    pub fn add(&mut self, path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Error> {
        let attempt = || {
            // A link keeps pointing at the new content.
            let target = match std::fs::metadata(path) {
                Ok(found) if !found.is_file() => return write(&mut File::options().write(true).open(path)?),
                Ok(_) => path.canonicalize()?,
                Err(_) => std::path::absolute(path)?,
            };
            let draft = AtomicWriteFile::open(target)?;
            let mut writer = BufWriter::new(draft.as_file());
            write(&mut writer)?;
            writer.into_inner()?.sync_all()?;
            self.0.push((path.to_owned(), draft));
            Ok(())
        };
        attempt().map_err(|error| cannot_write(path, &error))
    }

    /// Makes its folder too.
    pub fn add_bytes(&mut self, path: &Path, bytes: &[u8]) -> Result<(), Error> {
        path.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(|error| cannot_write(path, &error))?;
        self.add(path, |file| file.write_all(bytes))
    }

    pub fn commit(self) -> Result<(), Error> {
        self.0.into_iter().try_for_each(|(path, draft)| draft.commit().map_err(|error| cannot_write(&path, &error)))
    }
}

pub(crate) fn cannot_write(path: &Path, error: &io::Error) -> Error {
    let cause = match error.kind() {
        io::ErrorKind::NotFound => "its folder does not exist".to_owned(),
        kind => kind.to_string(),
    };
    Error::Failure(format!("cannot write {}: {cause}", path.display()))
}

/// A folder of generated files, which is known again by the start of one of them.
pub struct OutputFolder {
    pub index: &'static str,
    pub title: &'static str,
    /// Every file that may be written, so that those of an earlier run can be cleared.
    pub all_files: fn() -> Vec<&'static str>,
}

impl OutputFolder {
    /// It is written into only if it is new, empty, or an earlier run's.
    pub fn refuse_a_foreign_one(&self, folder: &Path) -> Result<(), Error> {
        let is_empty = !folder.exists() || holds_no_files(folder);
        if is_empty || std::fs::read_to_string(folder.join(self.index)).is_ok_and(|text| text.starts_with(self.title)) {
            return Ok(());
        }
        Err(Error::BadInput(format!("{} holds other files; give --emit a new or empty folder", folder.display())))
    }

    /// Returns how many files it wrote.
    pub fn write(&self, folder: &Path, mut files: Vec<(&str, String)>) -> Result<usize, Error> {
        self.refuse_a_foreign_one(folder)?;
        // The index comes first, so that a write which fails can be repeated.
        files.sort_by_key(|&(name, _)| name != self.index);
        let mut drafts = Drafts::default();
        for (name, text) in files.iter() {
            drafts.add_bytes(&folder.join(name), text.as_bytes())?;
        }
        drafts.commit()?;
        let stale = (self.all_files)().into_iter().filter(|name| files.iter().all(|(written, _)| written != name));
        for path in stale.map(|name| folder.join(name)).filter(|path| path.is_file()) {
            std::fs::remove_file(&path).map_err(|error| cannot_write(&path, &error))?;
        }
        Ok(files.len())
    }
}

/// A run that failed may have left empty folders.
fn holds_no_files(folder: &Path) -> bool {
    let is_empty_folder = |entry: io::Result<std::fs::DirEntry>| {
        entry.is_ok_and(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()) && holds_no_files(&entry.path()))
    };
    std::fs::read_dir(folder).is_ok_and(|mut entries| entries.all(is_empty_folder))
}
