//! Streams the rows of a bill that is a table, and reads the cells that all formats have.

use std::collections::BTreeMap;

use gputhrift_io::table::dates::When;
use gputhrift_io::table::small::{ColumnSpec, schema};
use gputhrift_io::table::{Kind, Measure, Row, RowError, Table, title_key};
use gputhrift_io::{Content, Input, Progress, SourceError};
use gputhrift_model::time::Millis;
use gputhrift_model::warning::{Code, Warning};
use jiff::tz::TimeZone;
use serde_json::Value;

use crate::rows::Rows;
use crate::{BillOptions, KnownNodes};

pub const TEXT: Kind = Kind::Text;
pub const TIME: Kind = Kind::Time;
pub const COST: Kind = Kind::Number(Measure::Price);
pub const COUNT: Kind = Kind::Number(Measure::Plain);

/// Defines a format's `COLUMNS`, and for each a constant with its position. A column's first title is the usual one.
macro_rules! columns {
    ($($constant:ident: $kind:ident $title:literal $(| $alias:literal)*,)*) => {
        const COLUMNS: &[gputhrift_io::table::small::ColumnSpec] =
            &[$(($title, &[$($alias),*], crate::table::$kind)),*];
        crate::table::columns!(@number 0, $($constant)*);
    };
    (@number $position:expr, $constant:ident $($rest:ident)*) => {
        const $constant: usize = $position;
        crate::table::columns!(@number $constant + 1, $($rest)*);
    };
    (@number $position:expr,) => {};
}
pub(crate) use columns;

pub struct Layout {
    pub name: &'static str,
    pub columns: &'static [ColumnSpec],
    /// A table is in this format if it has a column of each group.
    pub required: &'static [&'static [usize]],
    pub read: fn(&mut Row, &mut Rows, &KnownNodes) -> Result<(), RowError>,
}

impl Layout {
    /// The position of a column among titles that are spelled by [`title_key`].
    pub fn find((title, aliases, _): &ColumnSpec, keys: &[String]) -> Option<usize> {
        let mut wanted = [title].into_iter().chain(*aliases).map(|title| title_key(title));
        wanted.find_map(|wanted| keys.iter().position(|key| *key == wanted))
    }

    pub fn fits(&self, keys: &[String]) -> bool {
        self.required.iter().all(|group| group.iter().any(|&column| Self::find(&self.columns[column], keys).is_some()))
    }
}

pub fn read(
    input: &Input,
    content: &Content,
    layout: &Layout,
    renamed: BTreeMap<String, String>,
    options: &BillOptions,
    progress: &dyn Progress,
) -> Result<Rows, SourceError> {
    let mut tables = options.tables.clone();
    tables.table.columns = renamed;
    // Every provider's bill is in UTC, whatever the time zone of the report.
    tables.zone = TimeZone::UTC;
    let schema = schema(layout.name, layout.columns, layout.required);
    // A bill has over a hundred columns, and few of them are needed.
    let is_wanted = |title: &str| {
        let key = [title_key(title)];
        tables.table.columns.values().any(|own| own == title)
            || layout.columns.iter().any(|column| Layout::find(column, &key).is_some())
    };
    let opened = match content {
        Content::Parquet => vec![Table::open_parquet(input, &is_wanted, &schema, &tables)?],
        _ => Table::open(input, content, &schema, &tables, progress)?,
    };
    let mut all = Rows::default();
    for table in opened {
        let outcome = table.read(progress, Rows::default, |rows, row| (layout.read)(row, rows, &options.nodes))?;
        for rows in outcome.states {
            all.merge(rows);
        }
        all.count += outcome.rows;
        all.warnings
            .extend(outcome.skipped.message(&table.input.name).map(|message| Warning::new(Code::BadRow, message)));
    }
    Ok(all)
}

pub fn moment(row: &mut Row, column: usize) -> Result<Millis, RowError> {
    let (When::At(at) | When::Twice(at, _)) = row.time(column)?;
    Ok(at)
}

/// `None` if the cell is empty or the bill lacks the column.
pub fn optional_moment(row: &mut Row, column: usize) -> Result<Option<Millis>, RowError> {
    if row.raw(column).trim_ascii().is_empty() || row.text(column).is_empty() {
        return Ok(None);
    }
    moment(row, column).map(Some)
}

pub fn number(row: &Row, column: usize) -> Result<Option<f64>, RowError> {
    Ok(row.number(column)?.map(|number| number.value))
}

/// A cost that the row must have. Without it, an instance would look free.
pub fn cost(row: &Row, column: usize) -> Result<f64, RowError> {
    number(row, column)?.ok_or_else(|| row.bad(column, "is empty or missing, so the cost of a GPU instance is unknown"))
}

/// A cell with a JSON object, whose braces older Azure exports leave out. Anything else is null.
pub fn object(row: &Row, column: usize) -> Value {
    match row.raw(column).trim_ascii() {
        text @ [b'{' | b'[', ..] => serde_json::from_slice(text).unwrap_or_default(),
        text @ [b'"', ..] => serde_json::from_slice(&[b"{", text, b"}"].concat()).unwrap_or_default(),
        _ => Value::Null,
    }
}

pub fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Some exports write numbers as strings.
pub fn number_of(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}
