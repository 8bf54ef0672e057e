//! The settings file, and output that never replaces a good file with half of one.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use gputhrift_model::settings::Settings;
use gputhrift_sources::{SourceError, read_text};

use crate::error::Error;

pub const DEFAULT_SETTINGS: &str = "gputhrift.toml";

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
    settings.paths_mut().into_iter().for_each(|file| *file = folder.join(&file));
    Ok(settings)
}

pub fn write_whole(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Error> {
    let attempt = || {
        let existing = std::fs::metadata(path).ok();
        if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            return write(&mut File::options().write(true).open(path)?);
        }
        // A link keeps pointing at the new content.
        let target = if existing.is_some() { path.canonicalize()? } else { std::path::absolute(path)? };
        let folder = target.parent().unwrap_or(Path::new("."));
        // Made like any other file, so that it gets the usual permissions and not a temporary file's.
        let draft =
            tempfile::Builder::new().prefix(".gputhrift-").make_in(folder, |path| File::create_new(path))?;
        if let Some(metadata) = existing {
            draft.as_file().set_permissions(metadata.permissions())?;
        }
        let mut writer = BufWriter::new(draft.as_file());
        write(&mut writer)?;
        writer.into_inner()?.sync_all()?;
        draft.persist(&target).map(drop).map_err(|failure| failure.error)
    };
    attempt().map_err(|error| {
        let cause = if error.kind() == io::ErrorKind::NotFound {
            "its folder does not exist".to_owned()
        } else {
            error.kind().to_string()
        };
        Error::Failure(format!("cannot write {}: {cause}", path.display()))
    })
}

/// A folder of generated files, which is known again by the start of one of them.
pub struct Folder {
    pub index: &'static str,
    pub title: &'static str,
    /// Every file that may be written, so that those of an earlier run can be cleared.
    pub all_files: &'static [&'static str],
}

impl Folder {
    /// It is written into only if it is new, empty, or an earlier run's.
    pub fn refuse_a_foreign_one(&self, folder: &Path) -> Result<(), Error> {
        let is_empty =
            !folder.exists() || std::fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none());
        if is_empty
            || std::fs::read_to_string(folder.join(self.index)).is_ok_and(|text| text.starts_with(self.title))
        {
            return Ok(());
        }
        Err(Error::BadInput(format!(
            "{} holds other files; give --emit a new or empty folder",
            folder.display()
        )))
    }

    /// Returns how many files it wrote.
    pub fn write(&self, folder: &Path, mut files: Vec<(&str, String)>) -> Result<usize, Error> {
        self.refuse_a_foreign_one(folder)?;
        // The index comes first, so that a write which fails can be repeated.
        files.sort_by_key(|&(name, _)| name != self.index);
        let failed = |path: &Path, error: io::Error| {
            Error::Failure(format!("cannot write {}: {}", path.display(), error.kind()))
        };
        for (name, text) in &files {
            let path = folder.join(name);
            std::fs::create_dir_all(path.parent().unwrap_or(folder)).map_err(|error| failed(&path, error))?;
            write_whole(&path, |file| file.write_all(text.as_bytes()))?;
        }
        let stale = self.all_files.iter().filter(|&name| files.iter().all(|(written, _)| written != name));
        for path in stale.map(|name| folder.join(name)).filter(|path| path.is_file()) {
            std::fs::remove_file(&path).map_err(|error| failed(&path, error))?;
        }
        Ok(files.len())
    }
}
