//! The ledger as three Parquet files, for other tools. They hold no money.

use std::fs::File;
use std::io::Seek;
use std::path::Path;
use std::sync::Arc;

use gputhrift_ledger::{Holding, HoldingId, Ledger, State, View};
use gputhrift_model::catalog::Catalog;
use gputhrift_model::prices::PriceBook;
use gputhrift_model::signal::Signal;
use gputhrift_model::time::{self, DAY, Interval, Millis};
use gputhrift_store::Store;
use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};

use super::reading::read;
use crate::files::Drafts;
use crate::period::Period;
use crate::{Error, Request};

/// So much is in memory at once, and is one row group.
const AT_ONCE: Millis = 14 * DAY;
const FILES: [&str; 3] = ["hours.parquet", "cards.parquet", "spans.parquet"];
const STATES: [&str; 5] = ["working", "sparse", "dormant", "stuck", "unmeasured"];

enum Cells {
    Times(Vec<Option<i64>>),
    Texts(Vec<Option<ByteArray>>),
    Numbers(Vec<Option<f64>>),
}

type Table = Vec<(String, Cells)>;

/// Returns the rows of each file.
pub fn export(
    store: &mut Store,
    request: &Request,
    folder: &Path,
) -> Result<[(&'static str, usize); 3], Error> {
    let failed = |error: &dyn std::fmt::Display| {
        Error::Failure(format!("cannot write into {}: {error}", folder.display()))
    };
    let (catalog, prices) = (Catalog::with(&request.settings.gpu), PriceBook::new(&request.settings, None));
    let all =
        store.days()?.iter().filter_map(|day| day.present.hull()).reduce(Interval::hull).unwrap_or_default();
    let (from, to) = request.period.ends(all.end);
    let wanted = Interval::new(from.unwrap_or(all.start), to.unwrap_or(all.end).min(request.now));
    let (mut writers, mut counts) = (Vec::new(), FILES.map(|name| (name, 0)));
    for start in (time::floor(all.start, DAY)..all.end).step_by(AT_ONCE as usize) {
        let Some(piece) = Interval::new(start, start + AT_ONCE).intersect(wanted) else { continue };
        let request = Request {
            period: Period::Between { from: Some(piece.start), to: Some(piece.end) },
            ..request.clone()
        };
        let mut ledger = match read(store, &request, &catalog) {
            Err(Error::BadInput(_)) => continue,
            found => found?.ledger,
        };
        ledger.assign_tenants(&request.settings.tenant);
        let view = View::new(&ledger, &prices, &request.filter, &request.settings.timezone);
        for (number, table) in [hours, cards, spans].into_iter().map(|table| table(&view)).enumerate() {
            if number == writers.len() {
                std::fs::create_dir_all(folder).map_err(|error| failed(&error))?;
                let draft = tempfile::tempfile_in(folder).map_err(|error| failed(&error))?;
                writers.push(writer(draft, &table).map_err(|error| failed(&error))?);
            }
            counts[number].1 += write_group(&mut writers[number], table).map_err(|error| failed(&error))?;
        }
    }
    if writers.is_empty() {
        return Err(Error::BadInput(format!("{} has nothing in the window asked for", store.name)));
    }
    let mut drafts = Drafts::default();
    for (writer, name) in writers.into_iter().zip(FILES) {
        let mut draft = writer.into_inner().map_err(|error| failed(&error))?;
        drafts.add(&folder.join(name), |file| {
            draft.rewind().and_then(|()| std::io::copy(&mut draft, file)).map(drop)
        })?;
    }
    drafts.commit().map(|()| counts)
}

fn times<R>(name: &str, rows: &[R], cell: impl Fn(&R) -> Millis) -> (String, Cells) {
    (name.to_owned(), Cells::Times(rows.iter().map(|row| Some(cell(row))).collect()))
}

fn numbers<R>(name: &str, rows: &[R], cell: impl Fn(&R) -> Option<f64>) -> (String, Cells) {
    (name.to_owned(), Cells::Numbers(rows.iter().map(cell).collect()))
}

fn texts<'a, R>(name: &str, rows: &[R], cell: impl Fn(&R) -> &'a str) -> (String, Cells) {
    let mut last = ("", None);
    // Neighbouring rows mostly repeat a text, and then share its bytes.
    let cells = rows.iter().map(cell).map(|text| {
        if text != last.0 {
            last = (text, (!text.is_empty()).then(|| ByteArray::from(text)));
        }
        last.1.clone()
    });
    (name.to_owned(), Cells::Texts(cells.collect()))
}

fn card_columns<R>(ledger: &Ledger, rows: &[R], card: impl Fn(&R) -> usize) -> Table {
    let record = |row: &R| &ledger.cards[card(row)];
    vec![
        texts("cluster", rows, |row| &record(row).card.cluster),
        texts("node", rows, |row| &record(row).card.node),
        texts("gpu", rows, |row| &record(row).card.index),
        texts("gpu_uuid", rows, |row| &record(row).card.uuid),
        texts("model", rows, |row| record(row).model_name()),
    ]
}

/// Some rows of every holding, and the columns that say whose they are.
fn held<'a, T>(view: &View<'a>, of: fn(&Holding) -> &Vec<T>) -> (Vec<(HoldingId, &'a T)>, Table) {
    let rows: Vec<(HoldingId, &T)> =
        view.holdings().flat_map(|(id, holding)| of(holding).iter().map(move |row| (id, row))).collect();
    let ledger = view.ledger;
    let allocation = |row: &(HoldingId, &T)| &ledger.allocations[ledger.holding(row.0).allocation];
    let mut table = card_columns(ledger, &rows, |row| row.0.card);
    table.extend([
        texts("mig_profile", &rows, |row| {
            ledger.holding(row.0).instance.as_ref().map_or("", |one| &one.profile)
        }),
        texts("tenant", &rows, |row| &allocation(row).tenant),
        texts("cost_centre", &rows, |row| &allocation(row).cost_centre),
        texts("user", &rows, |row| &allocation(row).owner.user),
        texts("subject", &rows, |row| &allocation(row).subject),
        texts("partition", &rows, |row| allocation(row).scheduler.as_ref().map_or("", |run| &run.partition)),
        texts("qos", &rows, |row| allocation(row).scheduler.as_ref().map_or("", |run| &run.qos)),
    ]);
    (rows, table)
}

fn hours(view: &View) -> Table {
    let (rows, mut table) = held(view, |holding| &holding.hours);
    table.insert(0, times("hour", &rows, |(_, row)| row.slot));
    table.push(numbers("share", &rows, |(_, row)| Some(row.share.cards())));
    table.extend(STATES.into_iter().zip(State::ALL).map(|(name, state)| {
        numbers(&format!("{name}_gpu_hours"), &rows, |(_, row)| {
            Some(row.share.over(row.states[state as usize].into()).hours())
        })
    }));
    table.push(numbers("useful_gpu_hours", &rows, |(_, row)| {
        (row.activity_histogram != [0; 10]).then(|| row.share.over(row.useful as i64).per_million().hours())
    }));
    let signals = [
        ("utilisation", Signal::Utilisation),
        ("engine_active", Signal::Engine),
        ("tensor_active", Signal::Tensor),
        ("dram_active", Signal::Dram),
        ("memory_used_mib", Signal::MemoryUsed),
        ("power_w", Signal::Power),
    ];
    for (name, signal) in signals {
        let summary = |row: &gputhrift_ledger::HourRow| {
            Some(row.signals[signal as usize]).filter(|summary| summary.time > 0)
        };
        table.push(numbers(&format!("mean_{name}"), &rows, |(_, row)| {
            summary(row).map(|one| signal.decode(one.sum as f64 / f64::from(one.time)))
        }));
        table.push(numbers(&format!("max_{name}"), &rows, |(_, row)| {
            summary(row).map(|one| signal.decode(one.max.into()))
        }));
    }
    table
}

fn cards(view: &View) -> Table {
    let whole = view.cards().filter(|(_, record)| view.filter.keeps_whole(record));
    let rows: Vec<_> =
        whole.flat_map(|(card, record)| record.hours.iter().map(move |hour| (card, hour))).collect();
    let mut table = card_columns(view.ledger, &rows, |row| row.0);
    table.insert(0, times("hour", &rows, |(_, hour)| hour.slot));
    table.extend([
        numbers("present_hours", &rows, |(_, hour)| Some(time::hours(hour.present.into()))),
        numbers("reporting_hours", &rows, |(_, hour)| Some(time::hours(hour.reporting.into()))),
        numbers("unallocated_gpu_hours", &rows, |(_, hour)| Some(hour.unallocated.hours())),
        numbers("energy_kwh", &rows, |(_, hour)| hour.kwh()),
    ]);
    table
}

fn spans(view: &View) -> Table {
    let ((rows, mut table), window) =
        (held(view, |holding| &holding.spans), view.ledger.window.unwrap_or_default());
    table.extend([
        times("start", &rows, |(_, span)| span.interval.start.max(window.start)),
        times("end", &rows, |(_, span)| span.interval.end.min(window.end)),
        texts("state", &rows, |(_, span)| STATES[span.state as usize]),
    ]);
    table
}

fn writer(file: File, table: &Table) -> Result<SerializedFileWriter<File>, ParquetError> {
    let fields = table.iter().map(|(name, cells)| match cells {
        Cells::Times(_) => format!("optional int64 {name} (TIMESTAMP(MILLIS,true));"),
        Cells::Texts(_) => format!("optional binary {name} (STRING);"),
        Cells::Numbers(_) => format!("optional double {name};"),
    });
    let schema = parquet::schema::parser::parse_message_type(&format!(
        "message ledger {{ {} }}",
        fields.collect::<String>()
    ))?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties))
}

fn write_group(writer: &mut SerializedFileWriter<File>, table: Table) -> Result<usize, ParquetError> {
    fn write<T: DataType>(
        mut column: SerializedColumnWriter,
        cells: Vec<Option<T::T>>,
    ) -> Result<(), ParquetError> {
        let is_present: Vec<i16> = cells.iter().map(|cell| cell.is_some().into()).collect();
        column.typed::<T>().write_batch(
            &cells.into_iter().flatten().collect::<Vec<_>>(),
            Some(&is_present),
            None,
        )?;
        column.close()
    }
    let mut group = writer.next_row_group()?;
    for (_, cells) in table {
        let column = group.next_column()?.expect("the schema was made from this table");
        match cells {
            Cells::Times(cells) => write::<Int64Type>(column, cells),
            Cells::Texts(cells) => write::<ByteArrayType>(column, cells),
            Cells::Numbers(cells) => write::<DoubleType>(column, cells),
        }?;
    }
    Ok(group.close()?.num_rows() as usize)
}
