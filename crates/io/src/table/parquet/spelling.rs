//! Writes a typed value as the text that a CSV file would have for it.

use std::fmt::Write;

use gputhrift_model::time::Millis;
use jiff::{Timestamp, tz::Offset};
use parquet::basic::{LogicalType, TimeUnit};
use parquet::record::Field;
use parquet::schema::types::Type;
use serde_json::Value;

use crate::text;

/// How a timestamp column counts.
#[derive(Clone, Copy)]
pub struct Clock {
    ticks_per_millisecond: i64,
    pub is_utc: bool,
}

impl Clock {
    pub fn of(column: &Type) -> Option<Self> {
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

    pub fn millis(self, ticks: i64) -> Millis {
        ticks / self.ticks_per_millisecond
    }
}

pub fn spelled(field: &Field, clock: Option<Clock>) -> String {
    let mut cell = String::new();
    // Writing to a string cannot fail.
    _ = write_cell(&mut cell, field, clock);
    cell
}

fn write_cell(cell: &mut String, field: &Field, clock: Option<Clock>) -> std::fmt::Result {
    match (field, clock) {
        (Field::Null, _) => Ok(()),
        (Field::Long(ticks) | Field::TimestampMillis(ticks) | Field::TimestampMicros(ticks), Some(clock)) => {
            let millis = clock.millis(*ticks);
            match Timestamp::from_millisecond(millis) {
                Ok(at) if !clock.is_utc => write!(cell, "{}", Offset::UTC.to_datetime(at)),
                Ok(at) => write!(cell, "{at}"),
                Err(_) => write!(cell, "{millis}"),
            }
        }
        (Field::TimestampMillis(ticks) | Field::TimestampMicros(ticks), None) => write!(cell, "{ticks}"),
        (Field::Str(text), _) => cell.write_str(text),
        (Field::Bytes(bytes), _) => cell.write_str(&text::as_str(bytes.data())),
        // A column of indices with a gap becomes floats in pandas; this writes 0.0 as 0 again.
        (Field::Float(number), _) => write!(cell, "{number}"),
        (Field::Double(number), _) => write!(cell, "{number}"),
        (Field::Group(_) | Field::ListInternal(_) | Field::MapInternal(_), _) => write!(cell, "{}", as_json(field)),
        (other, _) => write!(cell, "{other}"),
    }
}

/// Every single value is a string, spelled as in a cell of its own.
fn as_json(field: &Field) -> Value {
    match field {
        Field::Null => Value::Null,
        Field::Group(row) => row.get_column_iter().map(|(name, field)| (name.clone(), as_json(field))).collect(),
        Field::ListInternal(list) => list.elements().iter().map(as_json).collect(),
        Field::MapInternal(map) => {
            map.entries().iter().map(|(key, field)| (spelled(key, None), as_json(field))).collect()
        }
        single => Value::String(spelled(single, None)),
    }
}
