//! Turns a Parquet file into delimited text.

use std::fmt::Write;
use std::fs::File;

use jiff::{Timestamp, tz::Offset};
use parquet::basic::{LogicalType, TimeUnit};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::Type;

use super::converted::{self, guarded};
use crate::error::SourceError;
use crate::files::expansion::Expansion;
use crate::files::{Input, text};
use crate::progress::Progress;

pub fn as_text(input: &Input, progress: &dyn Progress) -> Result<Input, SourceError> {
    let source = input.seekable(progress)?;
    Input::spooled(&input.name, |file| guarded(&input.name, || convert(input, source, file)))
}

fn convert(input: &Input, source: File, target: &mut File) -> Result<(), SourceError> {
    let (place, packed) = (&input.name, source.metadata().map_err(SourceError::scratch)?.len());
    let check =
        |unpacked: u64| Expansion::PARQUET.check(packed, unpacked).map_err(|error| input.unreadable(error));
    let damaged =
        |error| SourceError::input(place, format!("the Parquet file is damaged or cut off: {error}"));
    let reader = SerializedFileReader::new(source).map_err(damaged)?;
    let schema = reader.metadata().file_metadata().schema();
    let columns: Vec<_> =
        schema.get_fields().iter().filter(|column| column.is_primitive()).cloned().collect();
    let flat =
        Type::group_type_builder(schema.name()).with_fields(columns.clone()).build().map_err(damaged)?;
    let clocks: Vec<Option<Clock>> = columns.iter().map(|column| Clock::of(column)).collect();

    let rows = reader.metadata().file_metadata().num_rows().max(0) as u64;
    check(rows.saturating_mul(columns.len().max(1) as u64))?;

    let mut writer = converted::writer(target);
    writer.write_record(columns.iter().map(|column| column.name())).map_err(SourceError::scratch)?;
    let (mut cell, mut written) = (String::new(), 0);
    for row in reader.get_row_iter(Some(flat)).map_err(damaged)? {
        for ((_, field), clock) in row.map_err(damaged)?.get_column_iter().zip(&clocks) {
            cell.clear();
            write_cell(&mut cell, field, *clock).map_err(SourceError::scratch)?;
            writer.write_field(&cell).map_err(SourceError::scratch)?;
            written += cell.len() as u64 + 1;
        }
        writer.write_record(None::<&[u8]>).map_err(SourceError::scratch)?;
        check(written)?;
    }
    writer.flush().map_err(SourceError::scratch)
}

/// How a timestamp column counts.
#[derive(Clone, Copy)]
struct Clock {
    ticks_per_millisecond: i64,
    is_utc: bool,
}

impl Clock {
    fn of(column: &Type) -> Option<Self> {
        let Some(LogicalType::Timestamp(kind)) = column.get_basic_info().logical_type_ref() else {
            return None;
        };
        let ticks_per_millisecond = match kind.unit {
            TimeUnit::MILLIS => 1,
            TimeUnit::MICROS => 1_000,
            TimeUnit::NANOS => 1_000_000,
        };
        Some(Self { ticks_per_millisecond, is_utc: kind.is_adjusted_to_u_t_c })
    }
}

fn write_cell(cell: &mut String, field: &Field, clock: Option<Clock>) -> std::fmt::Result {
    match (field, clock) {
        (Field::Null, _) => Ok(()),
        (Field::Long(ticks) | Field::TimestampMillis(ticks) | Field::TimestampMicros(ticks), Some(clock)) => {
            let millis = ticks / clock.ticks_per_millisecond;
            match Timestamp::from_millisecond(millis) {
                Ok(at) if !clock.is_utc => write!(cell, "{}", Offset::UTC.to_datetime(at)),
                Ok(at) => write!(cell, "{at}"),
                Err(_) => write!(cell, "{millis}"),
            }
        }
        (Field::TimestampMillis(ticks) | Field::TimestampMicros(ticks), None) => write!(cell, "{ticks}"),
        (Field::Str(text), _) => cell.write_str(text),
        (Field::Bytes(bytes), _) => cell.write_str(&text::decode(bytes.data())),
        // A column of indices with a gap becomes floats in pandas; this writes 0.0 as 0 again.
        (Field::Float(number), _) => write!(cell, "{number}"),
        (Field::Double(number), _) => write!(cell, "{number}"),
        (other, _) => write!(cell, "{other}"),
    }
}
