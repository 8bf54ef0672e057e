//! Tables that are read whole, row by row.

use gputhrift_model::warning::{Code, Warning};

use super::TableOptions;
use super::{Column, Kind, Row, RowError, Schema, Table, non_data};
use crate::{Input, Silent, SourceError};

pub type ColumnSpec = (&'static str, &'static [&'static str], Kind);

pub fn schema(noun: &'static str, columns: &[ColumnSpec], required: &'static [&'static [usize]]) -> Schema {
    let columns = columns.iter().map(|&(name, aliases, kind)| Column { name: name.to_owned(), aliases, kind });
    Schema { noun, columns: columns.collect(), required }
}

/// Every row in order, with its line.
pub fn rows<T: Send>(
    input: &Input,
    schema: &Schema,
    options: &TableOptions,
    warnings: &mut Vec<Warning>,
    read: impl Fn(&mut Row) -> Result<T, RowError> + Sync,
) -> Result<Vec<(u64, T)>, SourceError> {
    // One mapping serves every table of a run, so each takes the part that names its own columns.
    let mut options = options.clone();
    options.table.columns.retain(|name, _| schema.columns.iter().any(|column| column.name == *name));
    let input = &input.with_encoding(options.table.encoding.as_deref())?;
    let mut all = Vec::new();
    for table in Table::open(input, &input.content()?, schema, &options, &Silent)? {
        let visit = |rows: &mut Vec<(u64, T)>, row: &mut Row| match non_data::is_surely_a_total(row.cells.trimmed(0)) {
            true => Err(RowError::Bad("the row is a total".to_owned())),
            false => read(row).map(|one| rows.push((row.line(), one))),
        };
        let outcome = table.read(&Silent, Vec::new, visit)?;
        let mut rows: Vec<(u64, T)> = outcome.states.into_iter().flatten().collect();
        rows.sort_by_key(|&(line, _)| line);
        all.extend(rows);
        let name = &table.input.name;
        warnings.extend(outcome.skipped.message(name).map(|message| Warning::new(Code::BadRow, message)));
        warnings.extend(table.doubts().iter().map(|doubt| Warning::new(Code::Ambiguous, format!("{name}: {doubt}."))));
    }
    if all.is_empty() {
        return Err(SourceError::input(&input.name, format!("the {} has no rows", schema.noun)));
    }
    warnings.extend(input.encoding_warnings());
    Ok(all)
}

/// In the column's own unit, from 0 to `most`.
pub fn amount(row: &Row, column: usize, most: f64, fault: &str) -> Result<Option<f64>, RowError> {
    let value = row.number(column)?.map(|number| number.value * number.unit.map_or(1.0, |unit| unit.0));
    match value {
        Some(value) if !(0.0..=most).contains(&value) => Err(row.bad(column, fault)),
        value => Ok(value),
    }
}

pub fn whole_number(row: &Row, column: usize, least: u32, most: u32) -> Result<Option<u32>, RowError> {
    let fault = format!("is not a whole number from {least} to {most}");
    match amount(row, column, most.into(), &fault)? {
        Some(value) if value.fract() != 0.0 || value < least.into() => Err(row.bad(column, &fault)),
        value => Ok(value.map(|value| value as u32)),
    }
}

pub fn required<T>(value: Option<T>, column: &str) -> Result<T, RowError> {
    value.ok_or_else(|| RowError::Bad(format!("`{column}` is missing")))
}

pub fn filled(row: &Row, column: usize) -> Option<String> {
    Some(row.text(column)).filter(|text| !text.is_empty())
}
