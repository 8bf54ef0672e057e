//! Tables in memory, and how they are written as Parquet.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use gputhrift_model::time::Millis;
use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};

const SCHEMA_NAME: &str = "ledger";

#[derive(Clone)]
pub enum Cells {
    Times(Vec<Option<i64>>),
    Texts(Vec<Option<ByteArray>>),
    Numbers(Vec<Option<f64>>),
}

pub type Table = Vec<(String, Cells)>;

pub fn length(table: &Table) -> usize {
    match &table[0].1 {
        Cells::Times(cells) => cells.len(),
        Cells::Texts(cells) => cells.len(),
        Cells::Numbers(cells) => cells.len(),
    }
}

pub fn select(table: &Table, rows: &[usize]) -> Table {
    fn pick<T: Clone>(cells: &[T], rows: &[usize]) -> Vec<T> {
        rows.iter().map(|&row| cells[row].clone()).collect()
    }
    let picked = |cells: &Cells| match cells {
        Cells::Times(cells) => Cells::Times(pick(cells, rows)),
        Cells::Texts(cells) => Cells::Texts(pick(cells, rows)),
        Cells::Numbers(cells) => Cells::Numbers(pick(cells, rows)),
    };
    table.iter().map(|(name, cells)| (name.clone(), picked(cells))).collect()
}

/// Both must have the same columns.
pub fn append(table: &mut Option<Table>, more: Table) {
    let Some(table) = table else {
        *table = Some(more);
        return;
    };
    for ((_, cells), (_, more)) in table.iter_mut().zip(more) {
        match (cells, more) {
            (Cells::Times(cells), Cells::Times(more)) => cells.extend(more),
            (Cells::Texts(cells), Cells::Texts(more)) => cells.extend(more),
            (Cells::Numbers(cells), Cells::Numbers(more)) => cells.extend(more),
            _ => unreachable!("a table's columns never change"),
        }
    }
}

pub fn times<R>(name: &str, rows: &[R], cell: impl Fn(&R) -> Millis) -> (String, Cells) {
    (name.to_owned(), Cells::Times(rows.iter().map(|row| Some(cell(row))).collect()))
}

pub fn numbers<R>(name: &str, rows: &[R], cell: impl Fn(&R) -> Option<f64>) -> (String, Cells) {
    (name.to_owned(), Cells::Numbers(rows.iter().map(cell).collect()))
}

pub fn texts<'a, R>(name: &str, rows: &[R], cell: impl Fn(&R) -> &'a str) -> (String, Cells) {
    let mut last = ("", None);
    // Neighboring rows mostly repeat a text, and then share its bytes.
    let cells = rows.iter().map(cell).map(|text| {
        if text != last.0 {
            last = (text, (!text.is_empty()).then(|| ByteArray::from(text)));
        }
        last.1.clone()
    });
    (name.to_owned(), Cells::Texts(cells.collect()))
}

pub fn writer(file: File, table: &Table) -> Result<SerializedFileWriter<File>, ParquetError> {
    let fields = table.iter().map(|(name, cells)| match cells {
        Cells::Times(_) => format!("optional int64 {name} (TIMESTAMP(MILLIS,true));"),
        Cells::Texts(_) => format!("optional binary {name} (STRING);"),
        Cells::Numbers(_) => format!("optional double {name};"),
    });
    let schema = parquet::schema::parser::parse_message_type(&format!(
        "message {SCHEMA_NAME} {{ {} }}",
        fields.collect::<String>()
    ))?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties))
}

/// Whether an export wrote this file.
pub fn is_exported(path: &Path) -> bool {
    path.is_file()
        && SerializedFileReader::try_from(path)
            .is_ok_and(|reader| reader.metadata().file_metadata().schema().name() == SCHEMA_NAME)
}

pub fn write_group(writer: &mut SerializedFileWriter<File>, table: &Table) -> Result<(), ParquetError> {
    fn write<T: DataType>(mut column: SerializedColumnWriter, cells: &[Option<T::T>]) -> Result<(), ParquetError> {
        let is_present: Vec<i16> = cells.iter().map(|cell| cell.is_some().into()).collect();
        column.typed::<T>().write_batch(
            &cells.iter().flatten().cloned().collect::<Vec<_>>(),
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
    group.close().map(drop)
}
