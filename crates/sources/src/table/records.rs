//! Splits delimited text into records and cells.

use std::ops::Range;

use crate::error::SourceError;
use crate::files::blocks::{Block, count_lines, whole_lines};

pub struct Record<'a> {
    pub line: u64,
    /// The file ends in this record, without a line break.
    pub is_unfinished: bool,
    spans_lines: bool,
    bytes: &'a [u8],
    cells: &'a [Range<usize>],
}

impl<'a> Record<'a> {
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    /// Without blanks around it; empty past the record's end.
    #[inline]
    pub fn cell(&self, position: usize) -> &'a [u8] {
        self.untrimmed(position).trim_ascii()
    }

    #[inline]
    pub fn untrimmed(&self, position: usize) -> &'a [u8] {
        self.cells.get(position).map_or(&[], |range| &self.bytes[range.clone()])
    }

    /// A stray quote pairs with a later one, and turns the rows between into one cell.
    #[inline]
    pub fn has_swallowed_rows(&self, delimiter: u8, width: usize) -> bool {
        let holds_a_row = |cell: &[u8]| {
            cell.contains(&b'\n') && memchr::memchr_iter(delimiter, cell).count() + 1 >= width.max(4)
        };
        self.spans_lines && (0..self.len()).any(|position| holds_a_row(self.cell(position)))
    }
}

/// The length of the whole records at the start of `bytes`.
pub fn whole(bytes: &[u8], delimiter: u8) -> usize {
    scan_quotes(bytes, delimiter).0
}

/// The length of the whole records, and whether a quote is open at the end.
fn scan_quotes(bytes: &[u8], delimiter: u8) -> (usize, bool) {
    let (mut whole, mut outside_from, mut is_open) = (0, 0, false);
    let mut note_breaks = |outside: Range<usize>| match whole_lines(&bytes[outside.clone()]) {
        0 => {}
        length => whole = outside.start + length,
    };
    for quote in memchr::memchr_iter(b'"', bytes) {
        // A quote opens only at a cell's start, or straight after one that closed, as the pair `""`.
        if is_open {
            (is_open, outside_from) = (false, quote + 1);
        } else if quote == outside_from || [delimiter, b'\n'].contains(&bytes[quote - 1]) {
            note_breaks(outside_from..quote);
            is_open = true;
        }
    }
    if !is_open {
        note_breaks(outside_from..bytes.len());
    }
    (whole, is_open)
}

pub fn each(
    place: &str,
    block: &Block,
    delimiter: u8,
    visit: impl FnMut(&Record) -> Result<(), SourceError>,
) -> Result<(), SourceError> {
    if memchr::memchr(b'"', &block.bytes).is_none() {
        return each_unquoted(block, delimiter, visit);
    }
    let (whole, is_open) = scan_quotes(&block.bytes, delimiter);
    each_quoted(
        place,
        &block.bytes[..if is_open { whole } else { block.bytes.len() }],
        block.first_line,
        delimiter,
        visit,
    )?;
    if is_open {
        let line = block.first_line + count_lines(&block.bytes[..whole]);
        return Err(SourceError::at_line(place, line, "a quote opens here and is never closed"));
    }
    Ok(())
}

/// Nearly all large files have no quotes, and finding their separators eight bytes at a time is what makes
/// reading fast.
fn each_unquoted(
    block: &Block,
    delimiter: u8,
    mut visit: impl FnMut(&Record) -> Result<(), SourceError>,
) -> Result<(), SourceError> {
    let bytes = block.bytes.as_slice();
    let (words, rest) = bytes.as_chunks::<8>();
    let mut padded = [0; 8];
    padded[..rest.len()].copy_from_slice(rest);
    let (mut cells, mut start, mut line) = (Vec::new(), 0, block.first_line);
    for (number, word) in words.iter().chain([&padded]).enumerate() {
        let word = u64::from_le_bytes(*word);
        let mut separators = bytes_equal_to(word, delimiter) | bytes_equal_to(word, b'\n');
        while separators != 0 {
            let position = number * 8 + separators.trailing_zeros() as usize / 8;
            separators &= separators - 1;
            cells.push(start..position);
            start = position + 1;
            if bytes[position] == b'\n' {
                visit(&Record { line, is_unfinished: false, spans_lines: false, bytes, cells: &cells })?;
                cells.clear();
                line += 1;
            }
        }
    }
    if start < bytes.len() || !cells.is_empty() {
        cells.push(start..bytes.len());
        visit(&Record { line, is_unfinished: true, spans_lines: false, bytes, cells: &cells })?;
    }
    Ok(())
}

/// The top bit of each byte of `word` that equals `byte`.
#[inline]
fn bytes_equal_to(word: u64, byte: u8) -> u64 {
    const LOW_BITS: u64 = 0x7f7f_7f7f_7f7f_7f7f;
    let difference = word ^ (u64::from(byte) * 0x0101_0101_0101_0101);
    !(((difference & LOW_BITS) + LOW_BITS) | difference | LOW_BITS)
}

fn each_quoted(
    place: &str,
    bytes: &[u8],
    mut line: u64,
    delimiter: u8,
    mut visit: impl FnMut(&Record) -> Result<(), SourceError>,
) -> Result<(), SourceError> {
    let mut reader = csv_reader(bytes, delimiter);
    let (mut record, mut cells, mut start) = (csv::ByteRecord::new(), Vec::new(), 0);
    while reader.read_byte_record(&mut record).map_err(|error| SourceError::at_line(place, line, error))? {
        let end = reader.position().byte() as usize;
        let blank_lines = bytes[start..end].iter().take_while(|&&byte| byte == b'\n').count();
        let breaks = count_lines(&bytes[start + blank_lines..end]);
        line += blank_lines as u64;
        cells.clear();
        cells.extend((0..record.len()).filter_map(|position| record.range(position)));
        let is_unfinished = !bytes[..end].ends_with(b"\n");
        let spans_lines = breaks > u64::from(!is_unfinished);
        visit(&Record { line, is_unfinished, spans_lines, bytes: record.as_slice(), cells: &cells })?;
        (line, start) = (line + breaks, end);
    }
    Ok(())
}

/// Ends records at LF alone, as the unquoted path does; a CR before it is trimmed with the cell.
pub fn csv_reader(bytes: &[u8], delimiter: u8) -> csv::Reader<&[u8]> {
    let mut builder = csv::ReaderBuilder::new();
    builder
        .delimiter(delimiter)
        .terminator(csv::Terminator::Any(b'\n'))
        .has_headers(false)
        .flexible(true)
        .from_reader(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(text: &str) -> Result<Vec<String>, SourceError> {
        let mut records = Vec::new();
        each("t", &Block { bytes: text.into(), first_line: 1 }, b',', |record| {
            let cells: Vec<_> =
                (0..record.len()).map(|cell| String::from_utf8_lossy(record.cell(cell))).collect();
            records.push(format!("{}:{}", record.line, cells.join("|")));
            Ok(())
        })?;
        Ok(records)
    }

    #[test]
    fn both_paths_give_cells_and_lines() {
        assert_eq!(split("alpha,,é¬\r\n\nb, c ,d").unwrap(), ["1:alpha||é¬", "2:", "3:b|c|d"]);
        assert_eq!(
            split("\"a,\"\"\nb\",5\" disk\r\n\n\nc,\"d\"\r\ne").unwrap(),
            ["1:a,\"\nb|5\" disk", "5:c|d", "6:e"]
        );
    }

    #[test]
    fn a_block_never_ends_inside_quotes() {
        assert_eq!(whole(b"a,5\" disk\n\"b\"\"\nc", b','), 10);
        assert_eq!(split("a\nb,\"c\nd\n").unwrap_err().line, Some(2));
    }
}
