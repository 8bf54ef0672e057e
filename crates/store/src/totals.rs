//! Hourly and daily GPU time as plain rows, for other tools to query with SQL.
//!
//! Each part has its own rows, so that writers of different groups never change the same row. The views add them up.
//! The views are a supported interface: a column may be added, but none may be renamed or removed.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_ledger::{CardRecord, Holding, LedgerChunk, State, UNALLOCATED};
use gputhrift_model::catalog::Catalog;
use gputhrift_model::telemetry::UNATTRIBUTED;
use gputhrift_model::time::{self, DAY, HOUR, Millis};
use gputhrift_model::units::{GpuTime, Share};

use crate::database::{Database, Row, Value, insert_rows, placeholders, plain_text};
use crate::error::StoreError;
use crate::parts::PartKey;

pub(crate) const HOURLY_TABLE: &str = "gputhrift_hourly_by_group";
pub(crate) const DAILY_TABLE: &str = "gputhrift_daily_by_group";

/// The cluster, the model, the tenant, the user, the partition and the QOS.
type Names<'a> = [&'a str; 6];
/// The hourly rows have only the first of those names, which keeps them few.
const HOURLY_NAMES: usize = 3;

#[derive(Clone, Copy, Default)]
struct Sums {
    unallocated: GpuTime,
    states: [GpuTime; State::ALL.len()],
    /// Weighted by activity in parts per million.
    useful: GpuTime,
}

/// One part's rows, each with its start. A row holds the names, and then the GPU time in milliseconds.
#[derive(Default)]
pub(crate) struct Totals {
    hourly: Vec<(Millis, Row)>,
    daily: Vec<(Millis, Row)>,
}

impl Sums {
    fn add(&mut self, other: &Self) {
        self.unallocated += other.unallocated;
        for (own, more) in self.states.iter_mut().zip(other.states) {
            *own += more;
        }
        self.useful += other.useful;
    }

    fn row(&self, names: &[&str]) -> Row {
        let whole = i128::from(Share::WHOLE.0);
        let times = [self.unallocated].into_iter().chain(self.states).chain([self.useful.per_million()]);
        let times = times.map(|time| Value::Integer(((time.0 + whole / 2) / whole) as i64));
        names.iter().map(|name| Value::Text(plain_text(name))).chain(times).collect()
    }
}

/// The scheduler's record outranks the labels, as it does for an allocation.
fn names_of<'a>(chunk: &'a LedgerChunk, cluster: &'a str, model: &'a str, holding: &Holding) -> Names<'a> {
    let run = holding.run.map(|run| &chunk.roster.runs[run]);
    let labeled = holding.owner.map(|id| &chunk.owners[id.0 as usize].0);
    let owners = || run.map(|run| &run.owner).into_iter().chain(labeled);
    let tenant = owners().map(|owner| owner.tenant.as_str()).find(|name| !name.is_empty()).unwrap_or(UNATTRIBUTED);
    let user = owners().map(|owner| owner.user.as_str()).find(|name| !name.is_empty()).unwrap_or_default();
    let Some(record) = run.map(|run| &run.record) else { return [cluster, model, tenant, user, "", ""] };
    let qos = if record.qos.is_empty() { &record.priority_class } else { &record.qos };
    [cluster, model, tenant, user, &record.partition, qos]
}

impl Totals {
    pub fn of(chunk: &LedgerChunk, catalog: &Catalog) -> Self {
        let mut models: BTreeMap<&str, String> = BTreeMap::new();
        for CardRecord { card, .. } in &chunk.cards {
            models.entry(&card.model).or_insert_with(|| {
                let model = catalog.find(&card.model).model().cloned().map(Into::into);
                CardRecord { card: card.clone(), model, ..CardRecord::default() }.model_name().to_owned()
            });
        }
        let mut by_names: BTreeMap<Names, BTreeMap<Millis, Sums>> = BTreeMap::new();
        for record in &chunk.cards {
            let (cluster, model) = (record.card.cluster.as_str(), models[record.card.model.as_str()].as_str());
            let free = by_names.entry([cluster, model, UNALLOCATED, "", "", ""]).or_default();
            for hour in record.hours.iter().filter(|hour| hour.unallocated != GpuTime::ZERO) {
                free.entry(time::floor(hour.slot, HOUR)).or_default().unallocated += hour.unallocated;
            }
            for holding in &record.holdings {
                let held = by_names.entry(names_of(chunk, cluster, model, holding)).or_default();
                for row in holding.hours.times() {
                    held.entry(time::floor(row.slot, HOUR)).or_default().add(&Sums {
                        unallocated: GpuTime::ZERO,
                        states: row.sums.states.map(|time| row.share.over(time)),
                        useful: row.share.over(row.sums.useful),
                    });
                }
            }
        }
        let rows = |step: Millis, kept_names: usize| {
            let mut all: BTreeMap<(Millis, &[&str]), Sums> = BTreeMap::new();
            for (names, hours) in &by_names {
                for (&hour, sums) in hours {
                    all.entry((time::floor(hour, step), &names[..kept_names])).or_default().add(sums);
                }
            }
            all.into_iter().map(|((start, names), sums)| (start, sums.row(names))).collect()
        };
        Self { hourly: rows(HOUR, HOURLY_NAMES), daily: rows(DAY, Names::default().len()) }
    }

    pub fn put(self, database: &mut dyn Database, part: PartKey) -> Result<(), StoreError> {
        replace(database, HOURLY_TABLE, part, HOUR, self.hourly)?;
        replace(database, DAILY_TABLE, part, DAY, self.daily)
    }
}

/// Rewrites only the hours that changed. A sync changes few, and PostgreSQL has to vacuum each row that is deleted.
fn replace(
    database: &mut dyn Database,
    table: &str,
    part: PartKey,
    step: Millis,
    rows: Vec<(Millis, Row)>,
) -> Result<(), StoreError> {
    let mut run = |verb: &str, starts: BTreeSet<Value>| {
        let condition = format!("group_id = $1 AND start_ms IN ({})", placeholders(2, starts.len()));
        let values: Row = [part.group.into()].into_iter().chain(starts).collect();
        database.query(&format!("{verb} FROM {table} WHERE {condition}"), &values)
    };
    let starts = (part.day..part.day + DAY).step_by(step as usize).map(Value::Integer);
    let old: BTreeSet<Row> = run("SELECT *", starts.collect())?.into_iter().collect();
    let keyed = |(start, row): (Millis, Row)| [start.into(), part.group.into()].into_iter().chain(row).collect();
    let new: BTreeSet<Row> = rows.into_iter().map(keyed).collect();
    let changed: BTreeSet<Value> = old.symmetric_difference(&new).map(|row| row[0].clone()).collect();
    if changed.is_empty() {
        return Ok(());
    }
    let rows = new.into_iter().filter(|row| changed.contains(&row[0])).collect();
    run("DELETE", changed)?;
    insert_rows(database, table, rows, "")
}
