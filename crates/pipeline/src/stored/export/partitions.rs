//! One folder for each table, in the Hive layout: `hours/day=2026-04-01/cluster=east/data.parquet`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use gputhrift_model::time::{Millis, utc_date};
use parquet::file::writer::SerializedFileWriter;

use super::columns::{Table, length, write_group, writer};
use super::tables;
use crate::signing::sha256;

/// The new partitions are written here, and the old ones are moved here. Query engines skip a hidden folder.
const DRAFTS: &str = ".gputhrift-export";
const FILE: &str = "data.parquet";
/// What Hive, Spark, Trino and DuckDB read as null.
const NO_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";
/// DuckDB reads these as dates, and some of its versions read the last one as null.
const SPECIAL_WORDS: [&str; 4] = ["epoch", "inf", "infinity", "null"];
/// A folder's name may have 255 bytes, of which `cluster=` takes eight.
const LONGEST_VALUE: usize = 247;

pub struct Partitions {
    folder: PathBuf,
    /// By table, the partition that is being written.
    open: BTreeMap<&'static str, (PathBuf, SerializedFileWriter<File>)>,
    rows: BTreeMap<&'static str, usize>,
}

impl Partitions {
    /// No other export may be using the folder.
    pub fn new(folder: &Path) -> io::Result<Self> {
        // An export that was killed has left its drafts.
        if folder.join(DRAFTS).exists() {
            fs::remove_dir_all(folder.join(DRAFTS))?;
        }
        Ok(Self { folder: folder.to_owned(), open: BTreeMap::new(), rows: BTreeMap::new() })
    }

    fn drafts(&self, kind: &str) -> PathBuf {
        self.folder.join(DRAFTS).join(kind)
    }

    /// The rows of one partition must come one after the other.
    pub fn add(&mut self, name: &'static str, day: Millis, cluster: Option<&str>, table: &mut Table) -> io::Result<()> {
        if length(table) == 0 {
            return Ok(());
        }
        let mut folder = self.drafts("new").join(name).join(day_folder(day));
        folder.extend(cluster.map(|cluster| format!("cluster={}", path_value(cluster))));
        // Some engines refuse a column that has the name of a partition key.
        rename(table, "cluster", "cluster_name");
        if self.open.get(name).is_none_or(|(open, _)| *open != folder) {
            fs::create_dir_all(&folder)?;
            let writer = writer(File::create_new(folder.join(FILE))?, table)?;
            if let Some((_, earlier)) = self.open.insert(name, (folder, writer)) {
                earlier.into_inner()?.sync_all()?;
            }
        }
        write_group(&mut self.open.get_mut(name).expect("it has just been opened").1, table)?;
        rename(table, "cluster_name", "cluster");
        *self.rows.entry(name).or_default() += length(table);
        Ok(())
    }

    /// Returns the name and the number of rows of each folder. They replace nothing yet.
    pub fn finish(&mut self) -> io::Result<Vec<(String, usize)>> {
        for (_, writer) in std::mem::take(&mut self.open).into_values() {
            writer.into_inner()?.sync_all()?;
        }
        Ok(tables::ALL.iter().filter_map(|name| Some((format!("{name}/"), *self.rows.get(name)?))).collect())
    }

    /// Replaces these days of a table, or else the whole table. What has no draft is removed.
    pub fn replace(&self, table: &str, days: Option<&[Millis]>) -> io::Result<()> {
        let Some(days) = days else { return self.swap(Path::new(table)) };
        days.iter().try_for_each(|&day| self.swap(&Path::new(table).join(day_folder(day))))
    }

    fn swap(&self, part: &Path) -> io::Result<()> {
        let [new, current, old] = [self.drafts("new"), self.folder.clone(), self.drafts("old")].map(|at| at.join(part));
        for (from, to) in [(&current, &old), (&new, &current)] {
            if from.exists() {
                to.parent().map_or(Ok(()), fs::create_dir_all)?;
                fs::rename(from, to)?;
            }
        }
        Ok(())
    }
}

impl Drop for Partitions {
    fn drop(&mut self) {
        // The next export tries again.
        _ = fs::remove_dir_all(self.folder.join(DRAFTS));
    }
}

/// Something at or under a table's path that no export has written, and that must therefore not be removed.
pub fn foreign_file(path: &Path) -> Option<PathBuf> {
    if !path.symlink_metadata().ok()?.is_dir() {
        return Some(path.to_owned());
    }
    let Ok(entries) = fs::read_dir(path) else { return Some(path.to_owned()) };
    let is_partition = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("day=") || name.starts_with("cluster=")
    };
    entries.flatten().map(|entry| entry.path()).find_map(|inner| {
        if is_partition(&inner) {
            return foreign_file(&inner);
        }
        let is_own = is_partition(path) && inner.ends_with(FILE) && inner.is_file();
        (!is_own).then_some(inner)
    })
}

fn rename(table: &mut Table, from: &str, to: &str) {
    if let Some((name, _)) = table.iter_mut().find(|(name, _)| name == from) {
        to.clone_into(name);
    }
}

fn day_folder(day: Millis) -> String {
    format!("day={}", utc_date(day))
}

/// Percent-encodes a name. Its first letter is also encoded if it could otherwise pass for a number, a date or null.
fn path_value(name: &str) -> String {
    if name.is_empty() {
        return NO_VALUE.to_owned();
    }
    let is_plainly_text = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && !SPECIAL_WORDS.iter().any(|word| name.eq_ignore_ascii_case(word));
    let mut value = String::new();
    for letter in name.chars() {
        let is_safe = letter.is_ascii_alphanumeric() || "-_.".contains(letter);
        if is_safe && (is_plainly_text || !value.is_empty()) {
            value.push(letter);
        } else {
            value.extend(letter.to_string().bytes().map(|byte| format!("%{byte:02X}")));
        }
    }
    if value.len() > LONGEST_VALUE { format!("sha256-{}", sha256(name)) } else { value }
}
