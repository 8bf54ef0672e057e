//! The titles of a table, for a reader that must see them before it can choose a schema.

use super::header::DELIMITERS;
use super::parquet::ParquetFile;
use super::records::csv_reader;
use super::workbook;
use crate::{Content, Input, Silent, SourceError, text};

/// A header is looked for only this near the start, because every input is searched.
const MOST_ROWS: usize = 20;
const MOST_BYTES: usize = 64 << 10;

/// The rows that may be a header, split at each possible delimiter.
pub fn possible_headers(input: &Input, content: &Content) -> Result<Vec<Vec<String>>, SourceError> {
    match content {
        Content::Text(head) => Ok(first_rows(head)),
        Content::Parquet => Ok(vec![ParquetFile::open(input, &|_| true)?.titles().map(str::to_owned).collect()]),
        Content::Workbook => {
            let mut rows = Vec::new();
            for sheet in workbook::sheets(input, &Silent)? {
                if let Ok(Content::Text(head)) = sheet.content() {
                    rows.extend(first_rows(&head));
                }
            }
            Ok(rows)
        }
    }
}

fn first_rows(head: &[u8]) -> Vec<Vec<String>> {
    let head = &head[..head.len().min(MOST_BYTES)];
    let records =
        DELIMITERS.into_iter().flat_map(|delimiter| csv_reader(head, delimiter).into_byte_records().take(MOST_ROWS));
    records.flatten().filter(|record| record.len() > 1).map(|record| record.iter().map(text::name).collect()).collect()
}
