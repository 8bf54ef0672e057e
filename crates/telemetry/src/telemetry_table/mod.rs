//! The telemetry table: one row for each device and moment.

mod columns;
mod fast_path;
pub(crate) mod one_gpu;
mod repeated_hour;
pub(crate) mod scales;
mod series_cache;

use gputhrift_io::table::dates::When;
use gputhrift_io::table::{Quantity, Row, RowError, Table};
use gputhrift_io::{Content, Fault, Input, Origin, Progress, SourceError, locked};
use gputhrift_model::catalog::mig_share;
use gputhrift_model::signal::{Readings, Signal};
use gputhrift_model::telemetry::{Card, MigInstance, Owner};
use gputhrift_model::warning::Code;

use self::columns::*;
use self::fast_path::{FastPath, Values};
use self::one_gpu::Moments;
use self::repeated_hour::AmbiguousTimeRow;
use self::scales::Observed;
use self::series_cache::{RowTarget, SeriesCache};
use crate::collector::{SampleCollector, Sink};
use crate::identity::Identity;
use crate::options::SampleOptions;

pub fn read(
    input: &Input,
    content: &Content,
    collector: &SampleCollector,
    progress: &dyn Progress,
) -> Result<(), SourceError> {
    let schema = schema(content, &collector.options);
    let mut all_rows = 0;
    for table in Table::open(input, content, &schema, &collector.options.tables, progress)? {
        let place = table.input.name.as_str();
        let number_columns: Vec<usize> = (GPU_UTIL..CLUSTER).filter(|&column| table.has(column)).collect();
        let rows_name = match [GPU, UUID, WORKLOAD].map(|column| table.has(column)) {
            [false, false, false] => RowsName::Nothing,
            [false, false, true] => RowsName::Workloads,
            _ => RowsName::Gpus,
        };
        let plain =
            FastPath::of(&table, &number_columns, &collector.options).filter(|_| rows_name != RowsName::Nothing);
        let start = || Reader {
            plain: plain.as_ref(),
            is_dated: table.has(TIMESTAMP),
            number_columns: &number_columns,
            sink: collector.sink(),
            options: &collector.options,
            rows_name,
            moments: Moments::default(),
            numbers: [None; SIGNALS.len()],
            key: Vec::new(),
            known: SeriesCache::default(),
            observed: Observed::default(),
            folded: Vec::new(),
        };
        let outcome = table.read(progress, start, Reader::row)?;
        let mut folded = Vec::new();
        let mut moments = Moments::default();
        for mut reader in outcome.states {
            moments.merge(reader.moments);
            locked(&collector.scales).add(place, &reader.observed);
            folded.append(&mut reader.folded);
        }
        let mut notes = table.notes().to_vec();
        if rows_name == RowsName::Nothing {
            locked(&collector.one_gpu_tables).add(place, moments)?;
            notes.push(one_gpu::NOTE.to_owned());
        }
        repeated_hour::push(folded, place, collector)?;
        if let Some(message) = outcome.skipped.message(place) {
            collector.warn(Code::BadRow, message);
        }
        for doubt in table.doubts().iter() {
            collector.warn(Code::Ambiguous, format!("In {place}, {doubt}."));
        }
        collector.add_origin(Origin { name: place.to_owned(), format: table.format, samples: outcome.rows, notes });
        all_rows += outcome.rows;
    }
    if all_rows == 0 {
        return Err(SourceError::new(Fault::Unrecognized, &input.name, "the table has a header and no rows"));
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum RowsName {
    Gpus,
    /// Each workload counts as one GPU.
    Workloads,
    /// All rows of a node describe one GPU.
    Nothing,
}

struct Reader<'a> {
    sink: Sink<'a>,
    options: &'a SampleOptions,
    plain: Option<&'a FastPath>,
    is_dated: bool,
    number_columns: &'a [usize],
    rows_name: RowsName,
    moments: Moments,
    numbers: [Option<Quantity>; SIGNALS.len()],
    key: Vec<u8>,
    /// By a row's text cells, which say whose reading it is.
    known: SeriesCache,
    observed: Observed,
    folded: Vec<AmbiguousTimeRow>,
}

impl Reader<'_> {
    #[inline(always)]
    fn row(&mut self, row: &mut Row) -> Result<(), RowError> {
        if !self.is_dated {
            return self.series(row).map(drop);
        }
        let when = row.time(TIMESTAMP)?;
        let mut values = Values::default();
        match (self.plain, when) {
            (Some(plain), When::At(at)) if plain.read(row, &mut values) => {
                let (series, activity) = self.series(row)?;
                let (mask, values) = plain.accept(&values, activity, &mut self.observed);
                self.sink.push_values(series, at, mask, values).map_err(RowError::Fatal)
            }
            _ => self.row_of_any_form(row, when),
        }
    }

    #[inline(never)]
    fn row_of_any_form(&mut self, row: &Row, when: When) -> Result<(), RowError> {
        if self.number_columns.first() == Some(&GPU_UTIL) && !row.reaches(GPU_UTIL) {
            return Err(RowError::Bad("the row ends before its `gpu_util`".to_owned()));
        }
        // All is read before any of it is kept, so that a bad row leaves no trace.
        for (number, &column) in self.numbers.iter_mut().zip(self.number_columns) {
            *number = row.number(column)?;
        }
        let (series, activity) = self.series(row)?;
        let (When::At(at) | When::Twice(at, _)) = when;
        if self.rows_name == RowsName::Nothing && matches!(when, When::At(_)) {
            let values = self.numbers.iter().flatten().map(|number| number.value);
            self.moments.note(row, at, values.filter(|value| value.is_finite()).sum());
        }
        let mut readings = Readings::NONE;
        for (position, &column) in self.number_columns.iter().enumerate() {
            if let Some(quantity) = self.numbers[position] {
                let signal = if column == GPU_UTIL { activity } else { SIGNALS[column - GPU_UTIL] };
                let (factor, watched) = scales::factor(column, quantity.unit, &self.options.tables.table);
                if let Some(watched) = watched {
                    self.observed.note(watched, quantity.value, row.line());
                }
                self.sink.read(&mut readings, signal, quantity.value * factor, (at, series, quantity.value));
            }
        }
        match when {
            When::At(at) => return self.sink.push(series, at, readings).map_err(RowError::Fatal),
            When::Twice(earlier, later) => {
                self.folded.push(AmbiguousTimeRow { series, line: row.line(), earlier, later, readings })
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn series(&mut self, row: &Row) -> Result<RowTarget, RowError> {
        self.known.get(row.key(&mut self.key), || {
            let identity = identify(row, self.rows_name, self.options)?;
            let activity = if identity.instance.is_some() { Signal::Engine } else { Signal::Utilization };
            Ok((self.sink.series(identity).map_err(RowError::Fatal)?, activity))
        })
    }
}

#[cold]
fn identify(row: &Row, rows_name: RowsName, options: &SampleOptions) -> Result<Identity, RowError> {
    let owner =
        Owner { tenant: row.text(TENANT), workload: row.text(WORKLOAD), user: row.text(USER), ..Owner::default() };
    let gpu = if rows_name == RowsName::Nothing { "0".to_owned() } else { row.index(GPU) };
    let implied_by = match (rows_name != RowsName::Workloads, owner.subject()) {
        (true, _) if gpu.is_empty() && row.text(UUID).is_empty() => {
            return Err(RowError::Bad("`gpu` is empty, so the row's GPU is unknown".to_owned()));
        }
        (true, _) if gpu.contains([',', ';']) => {
            return Err(row.bad(GPU, "lists several GPUs; each needs a row of its own"));
        }
        (true, _) => None,
        (false, None) => {
            return Err(RowError::Bad("`workload` is empty, and there is no `gpu` column".to_owned()));
        }
        (false, subject) => subject,
    };
    let profile = row.text(MIG_PROFILE);
    let id = row.index(MIG_INSTANCE);
    let is_whole = ["", "none", "disabled", "off", "spx"].contains(&profile.to_lowercase().as_str());
    if !is_whole && mig_share(None, &profile).is_none() {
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
    let (uuid, index) = if is_uuid { (gpu, String::new()) } else { (row.text(UUID), gpu) };
    let card = Card {
        cluster: row.text(CLUSTER),
        node: row.text(NODE),
        index,
        uuid,
        device_file: row.index(DEVICE_FILE).parse().ok(),
        model: row.text(MODEL),
        made_by: None,
        implied_by,
        listed_model: String::new(),
        labels: label_cells.clone().map(|(name, value)| (name, [value].into())).collect(),
    };
    let owner_labels = label_cells.filter(|(_, value)| !value.is_empty()).collect();
    Ok(Identity { card, instance, owner, owner_labels, ..Identity::default() })
}
