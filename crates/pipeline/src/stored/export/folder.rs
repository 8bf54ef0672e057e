//! The folder of an export. Nothing in it is replaced until every new file is complete.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use gputhrift_model::time::{Interval, Millis};

use super::columns::Table;
use super::flat::{self, FlatFiles};
use super::partitions::{Partitions, foreign_file};
use super::{ExportLayout, tables};
use crate::Error;

pub struct ExportFolder {
    path: PathBuf,
    layout: ExportLayout,
    flat: FlatFiles,
    partitions: Partitions,
    /// It comes last, so that the drafts are removed while it is still held.
    _lock: File,
}

fn failure(path: &Path, error: &io::Error) -> Error {
    Error::Failure(format!("cannot write into {}: {error}", path.display()))
}

impl ExportFolder {
    pub fn open(path: &Path, layout: ExportLayout) -> Result<Self, Error> {
        let foreign = tables::ALL.iter().find_map(|table| foreign_file(&path.join(table)));
        if let Some(file) = foreign.filter(|_| layout != ExportLayout::Flat) {
            return Err(Error::BadInput(format!(
                "{} is not part of an export, and would be removed; move it, or choose another folder",
                file.display()
            )));
        }
        let failed = |error| failure(path, &error);
        let lock = std::fs::create_dir_all(path).and_then(|()| File::open(path)).map_err(failed)?;
        // Some network file systems cannot lock a folder, which is no reason to fail.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Error::Failure(format!("another export is writing into {}", path.display())));
        }
        let partitions = Partitions::new(path).map_err(failed)?;
        Ok(Self { path: path.to_owned(), layout, flat: FlatFiles::new(path), partitions, _lock: lock })
    }

    pub fn add(
        &mut self,
        name: &'static str,
        day: Interval,
        cluster: Option<&str>,
        mut table: Table,
    ) -> Result<(), Error> {
        let failed = |error| failure(&self.path, &error);
        if self.layout != ExportLayout::Flat {
            self.partitions.add(name, day.start, cluster, &mut table).map_err(failed)?;
        }
        if matches!(self.layout, ExportLayout::Flat | ExportLayout::Both) {
            self.flat.add(name, day, table).map_err(failed)?;
        }
        Ok(())
    }

    pub fn end_day(&mut self) -> Result<(), Error> {
        self.flat.end_day().map_err(|error| failure(&self.path, &error))
    }

    /// Also removes the layout that was not written, which would otherwise go stale. `days` are those that were read.
    pub fn commit(mut self, days: &[Millis]) -> Result<Vec<(String, usize)>, Error> {
        let failed = |error| failure(&self.path, &error);
        let folders = self.partitions.finish().map_err(failed)?;
        let (drafts, files) = self.flat.finish()?;
        drafts.commit()?;
        flat::remove_stale(&self.path, &files).map_err(failed)?;
        let days = Some(days).filter(|_| self.layout == ExportLayout::SomePartitions);
        for table in tables::ALL {
            match foreign_file(&self.path.join(table)) {
                None => self.partitions.replace(table, days).map_err(failed)?,
                Some(_) if self.layout == ExportLayout::Flat => {}
                Some(file) => return Err(failed(io::Error::other(format!("{} has appeared", file.display())))),
            }
        }
        Ok([folders, files].concat())
    }
}
