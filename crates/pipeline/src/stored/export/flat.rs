//! One file for each table, such as `hours.parquet`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use gputhrift_model::time::Interval;
use parquet::file::writer::SerializedFileWriter;

use super::columns::{Table, append, is_exported, length, write_group, writer};
use super::joining::Joiner;
use super::tables::{self, NODES, SPANS};
use crate::Error;
use crate::files::{Drafts, cannot_write};

/// Rows are gathered up to this number, because every row group adds to the footer, which stays in memory.
const GROUP_ROWS: usize = 20_000;

pub struct FlatFiles {
    folder: PathBuf,
    files: BTreeMap<&'static str, FlatFile>,
}

struct FlatFile {
    writer: SerializedFileWriter<File>,
    joiner: Option<Joiner>,
    unwritten: Option<Table>,
}

pub fn file_name(table: &str) -> String {
    format!("{table}.parquet")
}

impl FlatFiles {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), files: BTreeMap::new() }
    }

    pub fn add(&mut self, name: &'static str, day: Interval, table: Table) -> io::Result<()> {
        if !self.files.contains_key(name) {
            let writer = writer(tempfile::tempfile_in(&self.folder)?, &table)?;
            let joiner = [SPANS, NODES].contains(&name).then(Joiner::default);
            self.files.insert(name, FlatFile { writer, joiner, unwritten: None });
        }
        let file = self.files.get_mut(name).expect("it has just been added");
        let rows = match &mut file.joiner {
            Some(joiner) => joiner.add(table, day),
            None => table,
        };
        file.add(rows)
    }

    pub fn end_day(&mut self) -> io::Result<()> {
        for file in self.files.values_mut() {
            if let Some(ended) = file.joiner.as_mut().and_then(Joiner::end_day) {
                file.add(ended)?;
            }
        }
        Ok(())
    }

    /// Returns the complete files, which replace nothing yet, and the name and the number of rows of each.
    pub fn finish(mut self) -> Result<(Drafts, Vec<(String, usize)>), Error> {
        // No day follows that could continue a period.
        self.end_day().map_err(|error| cannot_write(&self.folder, &error))?;
        let (mut drafts, mut counts) = (Drafts::default(), Vec::new());
        for table in tables::ALL {
            let Some(mut file) = self.files.remove(table) else { continue };
            drafts.add(&self.folder.join(file_name(table)), |to| {
                file.flush()?;
                let rows: i64 = file.writer.flushed_row_groups().iter().map(|group| group.num_rows()).sum();
                counts.push((file_name(table), rows as usize));
                let mut draft = file.writer.into_inner()?;
                draft.rewind()?;
                io::copy(&mut draft, to).map(drop)
            })?;
        }
        Ok((drafts, counts))
    }
}

impl FlatFile {
    fn add(&mut self, rows: Table) -> io::Result<()> {
        append(&mut self.unwritten, rows);
        if self.unwritten.as_ref().is_some_and(|table| length(table) >= GROUP_ROWS) { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self.unwritten.take().filter(|table| length(table) > 0) {
            Some(table) => Ok(write_group(&mut self.writer, &table)?),
            None => Ok(()),
        }
    }
}

/// Removes an earlier export's files, apart from those that have just been written.
pub fn remove_stale(folder: &Path, written: &[(String, usize)]) -> io::Result<()> {
    for name in tables::ALL.map(file_name) {
        let path = folder.join(&name);
        if written.iter().all(|(written, _)| *written != name) && is_exported(&path) {
            std::fs::remove_file(path)?;
        }
    }
    Ok(())
}
