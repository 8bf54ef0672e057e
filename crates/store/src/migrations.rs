//! The migrations that create the tables and upgrade them. A released migration never changes; a new format adds one.
//!
//! Readers and backups use the rows of older formats without migrating them. So the code that reads
//! a row must still understand each older form of that row.

use crate::database::{Access, Database, transaction};
use crate::error::{Cause, StoreError};
use crate::totals::{DAILY_TABLE, HOURLY_TABLE};

enum Step {
    /// Statements that both databases accept.
    Sql(&'static str),
    Rust(fn(&mut dyn Database) -> Result<(), StoreError>),
}

/// The steps that lead to each format, starting with format 1.
const MIGRATIONS: &[&[Step]] = &[
    &[Step::Sql(LEDGER_TABLES)],
    &[Step::Sql(RECLAIM_TABLES), Step::Rust(|database| database.allow_only_inserts("gputhrift_log"))],
    // From format 3 on, each day states its encoding and its signals, and a program that ignores them must be kept out.
    // Older days are not rewritten here: that would need disk space for a second copy, and would fail on a damaged
    // page.
    &[],
    // A sync splits the older days afterwards, each in its own transaction.
    &[Step::Sql(PART_TABLES), Step::Rust(create_totals)],
];

const LEDGER_TABLES: &str = "
    CREATE TABLE gputhrift_format (version BIGINT NOT NULL);
    INSERT INTO gputhrift_format VALUES (0);
    CREATE TABLE gputhrift_days (
        day BIGINT PRIMARY KEY, summary TEXT NOT NULL,
        names BYTEA NOT NULL, times BYTEA NOT NULL, hours BYTEA NOT NULL, signals BYTEA NOT NULL, pieces BYTEA NOT NULL
    );
    CREATE TABLE gputhrift_cursors (source TEXT PRIMARY KEY, state TEXT NOT NULL);
    CREATE TABLE gputhrift_notes (
        day BIGINT NOT NULL, source TEXT NOT NULL, notes BYTEA NOT NULL, PRIMARY KEY (day, source)
    );
    CREATE TABLE gputhrift_months (
        closed BIGINT NOT NULL, month TEXT NOT NULL, reopened BIGINT NOT NULL,
        statement BYTEA NOT NULL, documents BYTEA NOT NULL,
        PRIMARY KEY (closed, month)
    );";

/// `gputhrift_desk` is the server's key-value table.
const RECLAIM_TABLES: &str = "
    CREATE TABLE gputhrift_reclaim (name TEXT PRIMARY KEY, state TEXT NOT NULL);
    CREATE TABLE gputhrift_desk (name TEXT PRIMARY KEY, state TEXT NOT NULL);
    CREATE TABLE gputhrift_log (
        day BIGINT NOT NULL, number BIGINT PRIMARY KEY, entry TEXT NOT NULL
    );
    CREATE INDEX gputhrift_log_by_day ON gputhrift_log (day);";

/// The summaries have their own table, because SQLite would otherwise read a page for each of them.
/// `gputhrift_readings` has the time that each shard of a cluster has read.
const PART_TABLES: &str = "
    CREATE TABLE gputhrift_nodes (
        name TEXT NOT NULL, arrival BIGINT NOT NULL, cluster TEXT NOT NULL, group_id BIGINT NOT NULL,
        uuid TEXT NOT NULL, PRIMARY KEY (name, arrival)
    );
    CREATE INDEX gputhrift_nodes_by_group ON gputhrift_nodes (group_id);
    CREATE INDEX gputhrift_nodes_by_uuid ON gputhrift_nodes (uuid);
    CREATE TABLE gputhrift_parts (
        day BIGINT NOT NULL, group_id BIGINT NOT NULL,
        names BYTEA NOT NULL, times BYTEA NOT NULL, hours BYTEA NOT NULL, signals BYTEA NOT NULL, pieces BYTEA NOT NULL,
        PRIMARY KEY (day, group_id)
    );
    CREATE INDEX gputhrift_parts_by_group ON gputhrift_parts (group_id, day);
    CREATE TABLE gputhrift_summaries (
        day BIGINT NOT NULL, group_id BIGINT NOT NULL, summary TEXT NOT NULL, bytes BIGINT NOT NULL,
        PRIMARY KEY (day, group_id)
    );
    CREATE TABLE gputhrift_readings (
        day BIGINT NOT NULL, cluster TEXT NOT NULL, shard TEXT NOT NULL, times TEXT NOT NULL,
        PRIMARY KEY (day, cluster, shard)
    );";

/// Creates the tables that `totals` fills, and the views that add them up.
fn create_totals(database: &mut dyn Database) -> Result<(), StoreError> {
    let stored = ["unallocated", "working", "sparse", "dormant", "stuck", "unmeasured", "useful"];
    let allocated = "working_ms + sparse_ms + dormant_ms + stuck_ms + unmeasured_ms";
    let shown = [
        ("capacity", format!("unallocated_ms + {allocated}")),
        ("unallocated", "unallocated_ms".to_owned()),
        ("allocated", allocated.to_owned()),
        ("working", "working_ms".to_owned()),
        ("idle", "sparse_ms + dormant_ms".to_owned()),
        ("dormant", "dormant_ms".to_owned()),
        ("stuck", "stuck_ms".to_owned()),
        ("unmeasured", "unmeasured_ms".to_owned()),
        ("useful", "useful_ms".to_owned()),
    ];
    let times = stored.map(|name| format!("{name}_ms BIGINT NOT NULL")).join(", ");
    let sums = shown.map(|(name, ms)| format!("CAST(sum({ms}) AS DOUBLE PRECISION) / 3600000 AS {name}_gpu_hours"));
    let (sums, start_time) = (sums.join(", "), database.as_time("start_ms"));
    for (view, names) in [
        ("gputhrift_hourly", "cluster, model, tenant"),
        ("gputhrift_daily", "cluster, model, tenant, user_name, partition_name, qos"),
    ] {
        let texts = names.replace(',', " TEXT NOT NULL,") + " TEXT NOT NULL";
        database.batch(&format!(
            "CREATE TABLE {view}_by_group (start_ms BIGINT NOT NULL, group_id BIGINT NOT NULL, {texts}, {times});
            CREATE INDEX {view}_by_start ON {view}_by_group (start_ms, group_id);
            CREATE VIEW {view} AS SELECT {start_time} AS start_time, start_ms, {names}, {sums}
                FROM {view}_by_group GROUP BY start_ms, {names}"
        ))?;
    }
    Ok(())
}

/// The format that split the days by groups of nodes.
const WITH_PARTS: usize = 4;
/// The format that added the tables of reclaim and of the server.
pub const WITH_RECLAIM: usize = 2;
/// A reader does not migrate a store of this format or a later one, so it needs no write permission.
const OLDEST_READABLE: usize = 1;

/// Each data table, with the columns by which it can be read a few rows at a time, and the format that added it.
pub const TABLES: [(&str, &str, usize); 13] = [
    ("gputhrift_days", "day", 1),
    ("gputhrift_parts", "day, group_id", WITH_PARTS),
    ("gputhrift_summaries", "day", WITH_PARTS),
    ("gputhrift_nodes", "group_id", WITH_PARTS),
    ("gputhrift_readings", "day", WITH_PARTS),
    (HOURLY_TABLE, "start_ms", WITH_PARTS),
    (DAILY_TABLE, "start_ms", WITH_PARTS),
    ("gputhrift_cursors", "source", 1),
    ("gputhrift_notes", "day", 1),
    ("gputhrift_months", "closed", 1),
    ("gputhrift_reclaim", "name", WITH_RECLAIM),
    ("gputhrift_log", "day", WITH_RECLAIM),
    ("gputhrift_desk", "name", WITH_RECLAIM),
];

pub const FORMAT: usize = MIGRATIONS.len();

/// Returns the store's format, and refuses a format that is newer than this program.
pub fn supported_format(database: &mut dyn Database) -> Result<usize, StoreError> {
    let rows = database.query("SELECT version FROM gputhrift_format", &[])?;
    let found = rows.first().ok_or_else(|| StoreError::damaged("the format number is missing"))?[0].integer()? as usize;
    if found > FORMAT {
        return Err(StoreError::refusal(Cause::NewerFormat { found, supported: FORMAT }));
    }
    Ok(found)
}

/// Whether the store has the tables for parts. A sync may migrate the store while a reader has it open.
pub fn is_split(database: &mut dyn Database) -> Result<bool, StoreError> {
    Ok(supported_format(database)? >= WITH_PARTS)
}

/// Creates or migrates the tables if that is needed and allowed. Returns the format that the store then has.
pub fn prepare(database: &mut dyn Database, may_create: bool) -> Result<usize, StoreError> {
    let current_format = |database: &mut dyn Database| {
        if database.has_table("gputhrift_format")? {
            supported_format(database)
        } else if may_create {
            Ok(0)
        } else {
            Err(StoreError::refusal(Cause::NoTables))
        }
    };
    let format = transaction(database, Access::Read, current_format)?;
    if format == FORMAT || !may_create && format >= OLDEST_READABLE {
        return Ok(format);
    }
    // All steps share one transaction, so an interrupted upgrade leaves the old format.
    transaction(database, Access::Exclusive, |database| {
        // Another process may have migrated the store in the meantime.
        let from = current_format(database)?;
        tracing::debug!(from, to = FORMAT, "migrating the store");
        for step in MIGRATIONS[from..].iter().copied().flatten() {
            match step {
                Step::Sql(statements) => database.batch(statements)?,
                Step::Rust(run) => run(database)?,
            }
        }
        database.query("UPDATE gputhrift_format SET version = $1", &[(FORMAT as i64).into()])?;
        Ok(FORMAT)
    })
}
