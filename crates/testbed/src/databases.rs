//! Empty databases of either kind, named as `--store` names them.

use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use rusqlite::types::Value;
use tempfile::TempDir;

use crate::{Server, output};

pub enum Databases {
    Sqlite(TempDir),
    Postgres(Server),
}

/// A file system in memory, with one database on it.
pub struct SmallDisk {
    folder: TempDir,
    pub store: String,
}

fn new_name() -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    format!("store{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

fn url(server: &Server, database: &str) -> String {
    format!("postgresql://postgres@{}/{database}", server.address())
}

impl Databases {
    pub fn sqlite() -> Self {
        Self::Sqlite(TempDir::new().unwrap())
    }

    pub fn postgres() -> Self {
        Self::Postgres(Server::launch("postgres", 1, |_| Vec::new()))
    }

    pub fn fresh(&self) -> String {
        let name = new_name();
        match self {
            Self::Sqlite(folder) => folder.path().join(name).display().to_string(),
            Self::Postgres(server) => {
                self.execute(&url(server, "postgres"), &format!("CREATE DATABASE {name}"));
                url(server, &name)
            }
        }
    }

    pub fn execute(&self, store: &str, statements: &str) {
        self.try_execute(store, statements).unwrap();
    }

    pub fn try_execute(&self, store: &str, statements: &str) -> Result<(), String> {
        match self {
            Self::Sqlite(_) => {
                rusqlite::Connection::open(store).unwrap().execute_batch(statements).map_err(|error| error.to_string())
            }
            Self::Postgres(_) => postgres::Client::connect(store, postgres::NoTls)
                .unwrap()
                .batch_execute(statements)
                .map_err(|error| format!("{error:?}")),
        }
    }

    /// Returns the rows of a query, as text.
    pub fn select(&self, store: &str, query: &str) -> Vec<Vec<String>> {
        if let Self::Postgres(_) = self {
            let messages = postgres::Client::connect(store, postgres::NoTls).unwrap().simple_query(query).unwrap();
            let cells = |message| match message {
                postgres::SimpleQueryMessage::Row(row) => {
                    Some((0..row.len()).map(|column| row.get(column).unwrap_or_default().to_owned()).collect())
                }
                _ => None,
            };
            return messages.into_iter().filter_map(cells).collect();
        }
        let connection = rusqlite::Connection::open(store).unwrap();
        let mut statement = connection.prepare(query).unwrap();
        let columns = statement.column_count();
        let text = |value: Value| match value {
            Value::Integer(number) => number.to_string(),
            Value::Real(number) => number.to_string(),
            Value::Text(text) => text,
            Value::Null | Value::Blob(_) => String::new(),
        };
        let rows = statement.query_map([], |row| (0..columns).map(|column| row.get(column).map(text)).collect());
        rows.unwrap().map(Result::unwrap).collect()
    }

    /// Runs these statements on PostgreSQL, and holds their locks until the result is dropped.
    pub fn hold_locks(store: &str, statements: &str) -> impl Sized + use<> {
        let mut client = postgres::Client::connect(store, postgres::NoTls).unwrap();
        client.batch_execute(&format!("BEGIN; {statements}")).unwrap();
        client
    }

    /// Needs root.
    pub fn on_a_small_disk(&self) -> SmallDisk {
        let mut disk = SmallDisk { folder: TempDir::new().unwrap(), store: String::new() };
        let (path, name) = (disk.folder.path(), new_name());
        output(Command::new("mount").args(["-t", "tmpfs", "-o", "size=32m", "tmpfs"]).arg(path));
        disk.store = match self {
            Self::Sqlite(_) => path.join(name).display().to_string(),
            Self::Postgres(server) => {
                output(Command::new("chown").arg("postgres").arg(path));
                let admin = url(server, "postgres");
                self.execute(&admin, &format!("CREATE TABLESPACE {name} LOCATION '{}'", path.display()));
                self.execute(&admin, &format!("CREATE DATABASE {name} TABLESPACE {name}"));
                url(server, &name)
            }
        };
        disk
    }
}

impl SmallDisk {
    fn ballast(&self) -> PathBuf {
        self.folder.path().join("ballast")
    }

    pub fn leave_free(&self, bytes: u64) {
        let mut ballast = std::fs::File::create(self.ballast()).unwrap();
        std::io::copy(&mut std::io::repeat(1), &mut ballast).unwrap_err();
        ballast.set_len(ballast.metadata().unwrap().len() - bytes).unwrap();
    }

    pub fn make_room(&self) {
        std::fs::remove_file(self.ballast()).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        _ = Command::new("umount").arg("--lazy").arg(self.folder.path()).status();
    }
}
