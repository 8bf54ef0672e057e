//! The telemetry table: one row for each device and moment.

mod columns;
mod folds;
mod known;
mod plain;
mod scales;

use gputhrift_model::catalog::mig_slices;
use gputhrift_model::signal::{Readings, Signal};
use gputhrift_model::telemetry::{Card, MigInstance, Owner};
use gputhrift_model::warning::Code;

pub use scales::Scales;

use self::columns::*;
use self::folds::Folded;
use self::known::{Known, Meaning};
use self::plain::{Plain, Values};
use self::scales::Observed;
use crate::collector::{Collector, Identity, Origin, ReadOptions, Sink, locked};
use crate::error::{Fault, SourceError};
use crate::files::{Content, Input};
use crate::progress::Progress;
use crate::table::dates::When;
use crate::table::{Quantity, Row, RowError, Stretches, Table};

pub fn read(
    input: &Input,
    content: &Content,
    collector: &Collector,
    progress: &dyn Progress,
) -> Result<(), SourceError> {
    let schema = schema(content, &collector.options);
    let mut all_rows = 0;
    for table in Table::open(input, content, &schema, &collector.options, progress)? {
        let place = table.input.name.as_str();
        let identity_cells = table.stretches(CLUSTER..schema.columns.len());
        let number_columns: Vec<usize> = (GPU_UTIL..CLUSTER).filter(|&column| table.has(column)).collect();
        let plain = Plain::of(&table, &number_columns, &collector.options);
        let start = || Reader {
            plain: plain.as_ref(),
            is_dated: table.has(TIMESTAMP),
            number_columns: &number_columns,
            sink: collector.sink(),
            options: &collector.options,
            identity_cells: &identity_cells,
            names_cards: table.has(GPU) || table.has(UUID),
            numbers: [None; SIGNALS.len()],
            key: Vec::new(),
            known: Known::default(),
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
    plain: Option<&'a Plain>,
    is_dated: bool,
    number_columns: &'a [usize],
    identity_cells: &'a Stretches,
    names_cards: bool,
    numbers: [Option<Quantity>; SIGNALS.len()],
    key: Vec<u8>,
    /// By a row's identity cells.
    known: Known,
    observed: Observed,
    folded: Vec<Folded>,
}

impl Reader<'_> {
    #[inline]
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
        let mut readings = Readings::NONE;
        for (position, &column) in self.number_columns.iter().enumerate() {
            if let Some(quantity) = self.numbers[position] {
                let signal = if column == GPU_UTIL { activity } else { SIGNALS[column - GPU_UTIL] };
                let (factor, watched) = scales::factor(column, quantity.unit, &self.options.table);
                watched
                    .into_iter()
                    .for_each(|watched| self.observed.note(watched, quantity.value, row.line()));
                self.sink.read(&mut readings, signal, quantity.value * factor, (at, series, quantity.value));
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

    #[inline(always)]
    fn series(&mut self, row: &Row) -> Result<Meaning, RowError> {
        self.known.get(row.key(self.identity_cells, &mut self.key), || {
            let identity = identify(row, self.names_cards, self.options)?;
            let activity = if identity.instance.is_some() { Signal::Engine } else { Signal::Utilisation };
            Ok((self.sink.series(identity).map_err(RowError::Fatal)?, activity))
        })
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
    let gpu = row.index(GPU);
    let implied_by = match (has_gpu_column, owner.subject()) {
        (true, _) if gpu.is_empty() && row.text(UUID).is_empty() => {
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
    let (profile, id) = (row.text(MIG_PROFILE), row.index(MIG_INSTANCE));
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
    let (uuid, index) = if is_uuid { (gpu, String::new()) } else { (row.text(UUID), gpu) };
    let card = Card {
        cluster: row.text(CLUSTER),
        node: row.text(NODE),
        index,
        uuid,
        device_file: row.index(DEVICE_FILE).parse().ok(),
        model: row.text(MODEL),
        implied_by,
        labels: label_cells.clone().map(|(name, value)| (name, [value].into())).collect(),
    };
    let owner_labels = label_cells.filter(|(_, value)| !value.is_empty()).collect();
    Ok(Identity { card, instance, owner, owner_labels, ..Identity::default() })
}
