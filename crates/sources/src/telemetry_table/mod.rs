//! The telemetry table: one row for each device and moment.

mod folds;
mod scales;

use foldhash::HashMap;
use gputhrift_model::catalog::mig_slices;
use gputhrift_model::settings::Scale;
use gputhrift_model::signal::{Readings, Signal};
use gputhrift_model::telemetry::{Card, MigInstance, Owner};
use gputhrift_model::warning::Code;

pub use scales::Scales;

use self::folds::Folded;
use self::scales::Observed;
use crate::collector::{Collector, Identity, Origin, ReadOptions, SeriesRef, Sink, locked};
use crate::error::{Fault, SourceError};
use crate::files::{Content, Input};
use crate::progress::Progress;
use crate::table::dates::When;
use crate::table::{Column, Kind, Measure, Quantity, Row, RowError, Schema, Table};

const TIMESTAMP: usize = 0;
const GPU_UTIL: usize = 1;
const TENSOR_ACTIVE: usize = 2;
const DRAM_ACTIVE: usize = 3;
const MEMORY_USED: usize = 4;
const POWER: usize = 5;
/// This column and all after it say whose reading the row is.
const CLUSTER: usize = 6;
const NODE: usize = 7;
const GPU: usize = 8;
const MODEL: usize = 9;
const MIG_PROFILE: usize = 10;
const MIG_INSTANCE: usize = 11;
const TENANT: usize = 12;
const USER: usize = 13;
const WORKLOAD: usize = 14;

const COLUMNS: [(&str, &[&str], Kind); 15] = [
    ("timestamp", &["datetime", "time", "ts", "date"], Kind::Time),
    (
        "gpu_util",
        &["gpu_utilization", "gpu_utilisation", "utilization_gpu", "DCGM_FI_DEV_GPU_UTIL"],
        Kind::Number(Measure::Ratio),
    ),
    ("tensor_active", &["DCGM_FI_PROF_PIPE_TENSOR_ACTIVE"], Kind::Number(Measure::Ratio)),
    ("dram_active", &["DCGM_FI_PROF_DRAM_ACTIVE"], Kind::Number(Measure::Ratio)),
    ("memory_used_mib", &["memory_used", "DCGM_FI_DEV_FB_USED"], Kind::Number(Measure::Mebibytes)),
    ("power_w", &["power", "power_draw", "DCGM_FI_DEV_POWER_USAGE"], Kind::Number(Measure::Watts)),
    ("cluster", &[], Kind::Text),
    ("node", &["hostname", "host", "server", "machine"], Kind::Text),
    ("gpu", &["gpu_uuid", "gpu_index", "gpu_id"], Kind::Text),
    ("model", &["gpu_model", "gpu_name"], Kind::Text),
    ("mig_profile", &["GPU_I_PROFILE"], Kind::Text),
    ("mig_instance", &["GPU_I_ID"], Kind::Text),
    ("tenant", &["namespace", "account"], Kind::Text),
    ("user", &["username"], Kind::Text),
    ("workload", &["pod", "job_id"], Kind::Text),
];

/// Labels that prices or filters ask for are columns too.
fn schema(options: &ReadOptions) -> Schema {
    let fixed =
        COLUMNS.into_iter().map(|(name, aliases, kind)| Column { name: name.to_owned(), aliases, kind });
    let labels =
        options.card_labels.iter().map(|name| Column { name: name.clone(), aliases: &[], kind: Kind::Text });
    Schema {
        noun: "telemetry table",
        columns: fixed.chain(labels).collect(),
        required: &[&[TIMESTAMP], &[GPU_UTIL], &[GPU, WORKLOAD]],
    }
}

pub fn read(
    input: &Input,
    content: &Content,
    collector: &Collector,
    progress: &dyn Progress,
) -> Result<(), SourceError> {
    let schema = schema(&collector.options);
    let mut all_rows = 0;
    for table in Table::open(input, content, &schema, &collector.options, progress)? {
        let place = table.input.name.as_str();
        let identity_columns: Vec<usize> =
            (CLUSTER..schema.columns.len()).filter(|&column| table.has(column)).collect();
        let start = || Reader {
            sink: collector.sink(),
            options: &collector.options,
            identity_columns: &identity_columns,
            key: Vec::new(),
            known: HashMap::default(),
            observed: Observed::default(),
            folded: Vec::new(),
        };
        let outcome = table.read(progress, start, Reader::row)?;
        let mut folded = Vec::new();
        for mut reader in outcome.states {
            locked(&collector.scales).add(place, &reader.observed);
            folded.append(&mut reader.folded);
        }
        folds::push(folded, place, collector)?;
        if let Some(message) = outcome.skipped.message(place) {
            collector.warn(Code::BadRow, message);
        }
        table
            .doubts()
            .iter()
            .for_each(|doubt| collector.warn(Code::Ambiguous, format!("In {place}, {doubt}.")));
        collector.add_origin(Origin {
            name: place.to_owned(),
            format: table.format,
            samples: outcome.rows,
            notes: table.notes().to_vec(),
        });
        all_rows += outcome.rows;
    }
    if all_rows == 0 {
        return Err(SourceError::new(Fault::Unrecognised, &input.name, "the table has a header and no rows"));
    }
    Ok(())
}

struct Reader<'a> {
    sink: Sink<'a>,
    options: &'a ReadOptions,
    identity_columns: &'a [usize],
    key: Vec<u8>,
    /// By a row's identity cells: its series, and what its `gpu_util` is.
    known: HashMap<Box<[u8]>, (SeriesRef, Signal)>,
    observed: Observed,
    folded: Vec<Folded>,
}

impl Reader<'_> {
    #[inline]
    fn row(&mut self, row: &mut Row) -> Result<(), RowError> {
        let when = row.time(TIMESTAMP)?;
        if !row.reaches(GPU_UTIL) {
            return Err(RowError::Bad("the row ends before its `gpu_util`".to_owned()));
        }
        let numbers = [
            row.number(GPU_UTIL)?,
            row.number(TENSOR_ACTIVE)?,
            row.number(DRAM_ACTIVE)?,
            row.number(MEMORY_USED)?,
            row.number(POWER)?,
        ];
        let (series, activity) = self.series(row)?;
        let (When::At(at) | When::Twice(at, _)) = when;
        let mut readings = Readings::NONE;
        let signals = [activity, Signal::Tensor, Signal::Dram, Signal::MemoryUsed, Signal::Power];
        for ((column, signal), number) in (GPU_UTIL..).zip(signals).zip(numbers) {
            if let Some(quantity) = number {
                let value = quantity.value * self.factor(column, quantity, row.line());
                self.sink.read(&mut readings, signal, value, (at, series, quantity.value));
            }
        }
        match when {
            When::At(at) => return self.sink.push(series, at, readings).map_err(RowError::Fatal),
            When::Twice(earlier, later) => {
                self.folded.push(Folded { series, line: row.line(), earlier, later, readings })
            }
        }
        Ok(())
    }

    /// What brings a number to its signal's unit. A ratio with nothing to state its scale is watched.
    #[inline]
    fn factor(&mut self, column: usize, quantity: Quantity, line: u64) -> f64 {
        let table = &self.options.table;
        let scale = match (quantity.unit, column) {
            (Some(unit), _) => return unit.0,
            (None, GPU_UTIL) => {
                table.util_scale.unwrap_or_else(|| self.observed.utilisation(quantity.value, line))
            }
            (None, TENSOR_ACTIVE | DRAM_ACTIVE) => table
                .ratio_scale
                .unwrap_or_else(|| self.observed.ratio(column - TENSOR_ACTIVE, quantity.value, line)),
            _ => return 1.0,
        };
        if scale == Scale::Percent { 0.01 } else { 1.0 }
    }

    #[inline]
    fn series(&mut self, row: &Row) -> Result<(SeriesRef, Signal), RowError> {
        self.key.clear();
        for &column in self.identity_columns {
            self.key.extend_from_slice(row.raw(column));
            self.key.push(0);
        }
        if let Some(&known) = self.known.get(self.key.as_slice()) {
            return Ok(known);
        }
        let identity = identify(row, self.identity_columns.contains(&GPU), self.options)?;
        let activity = if identity.instance.is_some() { Signal::Engine } else { Signal::Utilisation };
        Ok(*self.known.entry(self.key.as_slice().into()).or_insert((self.sink.series(identity), activity)))
    }
}

#[cold]
fn identify(row: &Row, has_gpu_column: bool, options: &ReadOptions) -> Result<Identity, RowError> {
    let owner = Owner {
        tenant: row.text(TENANT),
        workload: row.text(WORKLOAD),
        user: row.text(USER),
        ..Owner::default()
    };
    let gpu = whole_number(row.text(GPU));
    let implied_by = match (has_gpu_column, owner.subject()) {
        (true, _) if gpu.is_empty() => {
            return Err(RowError::Bad("`gpu` is empty, so the row's card is unknown".to_owned()));
        }
        (true, _) if gpu.contains([',', ';']) => {
            return Err(row.bad(GPU, "lists several cards; each needs a row of its own"));
        }
        (true, _) => None,
        (false, None) => {
            return Err(RowError::Bad("`workload` is empty, and there is no `gpu` column".to_owned()));
        }
        (false, subject) => subject,
    };
    let (profile, id) = (row.text(MIG_PROFILE), whole_number(row.text(MIG_INSTANCE)));
    let is_whole = ["", "none", "disabled", "off"].contains(&profile.to_lowercase().as_str());
    if !is_whole && mig_slices(&profile).is_none() {
        return Err(row.bad(MIG_PROFILE, "is not a MIG profile such as 1g.10gb"));
    }
    // Without an instance id, only the workload tells two slices of one size apart.
    let instance = (!is_whole).then(|| MigInstance {
        id: if id.is_empty() { owner.subject().unwrap_or(id) } else { id },
        profile: profile.to_lowercase(),
    });
    let label_cells =
        (COLUMNS.len()..).zip(&options.card_labels).map(|(column, name)| (name.clone(), row.text(column)));
    let is_uuid = gpu.starts_with("GPU-") && gpu.len() >= 36;
    let (uuid, index) = if is_uuid { (gpu, String::new()) } else { (String::new(), gpu) };
    let card = Card {
        cluster: row.text(CLUSTER),
        node: row.text(NODE),
        index,
        uuid,
        model: row.text(MODEL),
        implied_by,
        labels: label_cells.clone().map(|(name, value)| (name, [value].into())).collect(),
    };
    let owner_labels = label_cells.filter(|(_, value)| !value.is_empty()).collect();
    Ok(Identity { card, instance, owner, owner_labels, ..Identity::default() })
}

/// An index that a spreadsheet or pandas wrote as `0.0` or `0,00`.
fn whole_number(text: String) -> String {
    match text.split_once(['.', ',']) {
        Some((whole, zeros)) if whole.parse::<u16>().is_ok() && zeros.bytes().all(|byte| byte == b'0') => {
            whole.to_owned()
        }
        _ => text,
    }
}
