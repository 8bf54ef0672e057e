//! A Parquet file must read as the CSV file of the same values does, however it is encoded.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::tz::TimeZone;
use parquet::basic::Encoding;
use parquet::data_type::{ByteArray, ByteArrayType, DataType, DoubleType, FloatType, Int64Type};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;

use super::PART_ROWS;
use crate::table::small::{self, ColumnSpec};
use crate::table::{Kind, Measure, Row, Table, TableOptions};
use crate::{Input, Silent};

const COLUMNS: [ColumnSpec; 4] = [
    ("at", &[], Kind::Time),
    ("name", &[], Kind::Text),
    ("double", &[], Kind::Number(Measure::Plain)),
    ("float", &[], Kind::Number(Measure::Plain)),
];
const START: i64 = 1_775_001_600_000;
const UTC: &str = "(TIMESTAMP(MILLIS,true))";

#[derive(Clone)]
struct Sample {
    at: Option<i64>,
    name: Option<String>,
    number: Option<f64>,
}

fn samples(count: usize) -> Vec<Sample> {
    let odd = [0.1 + 0.2, 312.345, -4.5, 1e-7, 1e21, 99_999_999.0, 16_777_217.0, 0.123_456_7, 0.0, -0.0];
    let sample = |row: usize| Sample {
        at: Some(START + row as i64 / 7 * 1_500),
        name: (row % 11 != 4).then(|| format!("é{}", row / 3 % 500)),
        number: (row % 13 != 5).then(|| odd.get(row % 50).copied().unwrap_or((row * 37 % 9_000) as f64 / 100.0)),
    };
    (0..count).map(sample).collect()
}

fn write_column<T: DataType>(
    group: &mut SerializedRowGroupWriter<&mut Vec<u8>>,
    cells: impl Iterator<Item = Option<T::T>> + Clone,
) {
    let levels: Vec<i16> = cells.clone().map(|cell| cell.is_some().into()).collect();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<T>().write_batch(&cells.flatten().collect::<Vec<_>>(), Some(&levels), None).unwrap();
    column.close().unwrap();
}

fn parquet(samples: &[Sample], time_type: &str, group_rows: usize, properties: WriterPropertiesBuilder) -> Vec<u8> {
    let schema = format!(
        "message rows {{ optional int64 at {time_type}; optional binary name (UTF8); optional double double;
         optional float float; required int64 unused; }}"
    );
    let schema = Arc::new(parse_message_type(&schema).unwrap());
    let mut bytes = Vec::new();
    let mut writer = SerializedFileWriter::new(&mut bytes, schema, Arc::new(properties.build())).unwrap();
    for rows in samples.chunks(group_rows) {
        let mut group = writer.next_row_group().unwrap();
        write_column::<Int64Type>(&mut group, rows.iter().map(|row| row.at));
        write_column::<ByteArrayType>(&mut group, rows.iter().map(|row| row.name.as_deref().map(ByteArray::from)));
        write_column::<DoubleType>(&mut group, rows.iter().map(|row| row.number));
        write_column::<FloatType>(&mut group, rows.iter().map(|row| Some(row.number? as f32)));
        write_column::<Int64Type>(&mut group, rows.iter().map(|_| Some(7)));
        group.close().unwrap();
    }
    writer.close().unwrap();
    bytes
}

fn csv(samples: &[Sample], time: impl Fn(i64) -> String) -> Vec<u8> {
    let line = |row: &Sample| {
        let (at, name) = (row.at.map(&time).unwrap_or_default(), row.name.clone().unwrap_or_default());
        let numbers = row.number.map_or(",".to_owned(), |number| format!("{number},{}", number as f32));
        format!("{at},{name},{numbers},7\n")
    };
    ("at,name,double,float,unused\n".to_owned() + &samples.iter().map(line).collect::<String>()).into()
}

fn iso(at: i64) -> String {
    jiff::Timestamp::from_millisecond(at).unwrap().to_string()
}

/// Every row and then every warning, or the error.
fn read(bytes: Vec<u8>, options: &TableOptions) -> Result<Vec<String>, String> {
    let describe = |row: &mut Row| {
        let numbers = [row.number(2)?, row.number(3)?].map(|number| number.map(|number| number.value));
        Ok(format!("{:?} {} {numbers:?}", row.time(0)?, row.text(1)))
    };
    let mut warnings = Vec::new();
    let schema = small::schema("table", &COLUMNS, &[&[0]]);
    let rows = small::rows(&Input::bytes("file", bytes), &schema, options, &mut warnings, describe);
    let rows = rows.map_err(|error| error.to_string())?.into_iter().map(|(line, row)| format!("{line}: {row}"));
    Ok(rows.chain(warnings.into_iter().map(|warning| warning.message)).collect())
}

fn small_pages() -> WriterPropertiesBuilder {
    WriterProperties::builder().set_write_batch_size(100).set_data_page_row_count_limit(700)
}

#[test]
fn every_encoding_reads_as_the_text_does() {
    let (samples, options) = (samples(6_000), TableOptions::default());
    let expected = read(csv(&samples, iso), &options).unwrap();
    assert_eq!(expected.len(), samples.len());
    let second_version = || small_pages().set_writer_version(WriterVersion::PARQUET_2_0);
    for properties in [
        WriterProperties::builder(),
        small_pages(),
        small_pages().set_dictionary_page_size_limit(1_000),
        small_pages().set_dictionary_enabled(false),
        second_version(),
        second_version()
            .set_dictionary_enabled(false)
            .set_column_encoding("double".into(), Encoding::BYTE_STREAM_SPLIT),
    ] {
        assert!(read(parquet(&samples, UTC, 2_500, properties), &options).unwrap() == expected);
    }
}

#[test]
fn a_row_group_that_threads_divide_gives_each_row_once() {
    let (samples, options) = (samples(2 * PART_ROWS + 900), TableOptions::default());
    let properties = small_pages().set_dictionary_page_size_limit(200_000);
    let typed = read(parquet(&samples, UTC, usize::MAX, properties), &options).unwrap();
    assert!(typed == read(csv(&samples, iso), &options).unwrap());
}

#[test]
fn times_of_every_type_read_as_the_text_does() {
    let options = TableOptions { zone: TimeZone::get("Europe/Berlin").unwrap(), ..TableOptions::default() };
    let at = |times: &[i64]| -> Vec<Sample> {
        times.iter().map(|&at| Sample { at: Some(at), name: None, number: Some(1.0) }).collect()
    };
    // The second time comes twice in Berlin.
    let local = at(&[START + 250, 1_792_895_400_000]);
    let typed = read(parquet(&local, "(TIMESTAMP(MILLIS,false))", 9, small_pages()), &options).unwrap();
    assert_eq!(typed, read(csv(&local, |at| iso(at).replace('Z', "")), &options).unwrap());
    assert!(typed[1].contains("Twice"), "{typed:?}");
    for times in [&[START, START / 1_000, START * 1_000_000, 20_260_401, 202_604_011_000][..], &[46_113], &[46_113, 5]]
    {
        let typed = read(parquet(&at(times), "", 9, small_pages()), &options).unwrap();
        assert_eq!(typed, read(csv(&at(times), |at| at.to_string()), &options).unwrap());
    }
}

#[test]
fn a_bad_value_gets_the_same_error_or_warning() {
    for bad in [None, Some(-5_000), Some(START * 10)] {
        let mut samples = samples(3_000);
        for row in [1_501, 1_503, 2_900] {
            samples[row] = Sample { at: bad, name: None, number: None };
        }
        for skip_bad_rows in [false, true] {
            let mut options = TableOptions::default();
            options.table.skip_bad_rows = skip_bad_rows;
            let typed = read(parquet(&samples, UTC, 2_000, small_pages()), &options);
            assert!(typed == read(csv(&samples, iso), &options));
            let message = typed.map_or_else(|error| error, |mut rows| rows.pop().unwrap());
            assert!(message.contains("1503"), "{message}");
        }
    }
}

#[test]
fn a_name_keeps_its_key_from_one_dictionary_to_the_next() {
    let input = Input::bytes("file", parquet(&samples(6_000), UTC, 1_000, small_pages()));
    let (schema, options) = (small::schema("table", &COLUMNS, &[&[0]]), TableOptions::default());
    let tables = Table::open(&input, &input.content().unwrap(), &schema, &options, &Silent).unwrap();
    let visit = |seen: &mut Vec<(Vec<u8>, String)>, row: &mut Row| {
        seen.push((row.key(&mut Vec::new()).to_vec(), row.text(1)));
        Ok(())
    };
    for seen in tables[0].read(&Silent, Vec::new, visit).unwrap().states {
        let (keys, names): (BTreeSet<_>, BTreeSet<_>) = seen.iter().cloned().unzip();
        let pairs = BTreeSet::from_iter(seen).len();
        assert_eq!((keys.len(), names.len()), (pairs, pairs));
    }
}

#[test]
fn a_damaged_file_is_refused_or_read_but_never_panics() {
    let whole = parquet(&samples(60), UTC, 40, small_pages());
    let mut refused = 0;
    for position in (4..whole.len()).step_by(3) {
        let mut bytes = whole.clone();
        bytes[position] ^= 0xa5;
        refused += usize::from(read(bytes, &TableOptions::default()).is_err_and(|error| error.contains("damaged")));
    }
    assert!(refused > 50, "{refused}");
}

#[test]
fn a_long_string_that_a_dictionary_repeats_is_refused() {
    let mut samples = samples(3);
    samples[0].name = Some("x".repeat(1 << 20));
    let input = Input::bytes("file", parquet(&samples, UTC, 9, small_pages()));
    let file = super::ParquetFile { size: 1, ..super::ParquetFile::open(&input, &|_| true).unwrap() };
    let unpacked = (256 << 20).into();
    let error = file.scan(&[1], &unpacked).each(&file.parts().unwrap()[0], &mut |_, _| Ok(())).unwrap_err();
    assert!(error.to_string().contains("over 10,000 times its size"), "{error}");
}
