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
