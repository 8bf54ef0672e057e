//! Finds the rows of a listing in its lines. One row may span several lines.

use std::collections::VecDeque;

use gputhrift_io::blocks::Skipped;
use gputhrift_io::{SourceError, excerpt};

use super::columns::{Field, Header, Subject};

const MOST_LINES: usize = 500;

pub struct Row<'a> {
    header: &'a Header,
    cells: Vec<String>,
}

impl Row<'_> {
    /// Empty if the listing has no such column.
    pub fn cell(&self, field: Field) -> &str {
        self.header.fields.iter().position(|&other| other == field).map_or("", |position| &self.cells[position])
    }

    pub fn text(&self, field: Field) -> String {
        Some(self.cell(field)).filter(|&text| text != "(null)").unwrap_or_default().to_owned()
    }

    pub fn is_cut(&self, field: Field) -> bool {
        self.header.cuts_long_values() && self.cell(field).ends_with('+')
    }

    pub fn refuse_cut_values(&self, fields: &[Field], program: &str) -> Result<(), String> {
        match fields.iter().find(|&&field| self.is_cut(field)) {
            Some(&field) => {
                Err(format!("{program} truncated `{}`; use `{program} -P` to print complete values", self.cell(field)))
            }
            None => Ok(()),
        }
    }
}

struct RowFinder<'a, F> {
    header: &'a Header,
    take: F,
    skipped: &'a mut Skipped,
    pending: VecDeque<(u64, String)>,
    has_rows: bool,
}

/// Gives each row to `take`. The rows that it refuses, and the lines that are no rows, are counted in `skipped`.
pub fn read(
    header: &Header,
    lines: impl Iterator<Item = (u64, Result<String, SourceError>)>,
    skipped: &mut Skipped,
    take: impl FnMut(&Row) -> Result<(), String>,
) -> Result<(), SourceError> {
    let mut finder = RowFinder { header, take, skipped, pending: VecDeque::new(), has_rows: false };
    // A line inside quotes is text, however much it looks like a row.
    let mut quoted: Option<(u64, String)> = None;
    for (number, line) in lines.skip(header.line as usize) {
        let line = line?;
        let is_open = header.ends_inside_quotes(&line, quoted.is_some());
        let (number, text) = match quoted.take() {
            Some((first, text)) => (first, text + "\n" + &line),
            None => (number, line),
        };
        if is_open {
            quoted = Some((number, text));
            continue;
        }
        let is_decoration = text == header.text || text.chars().all(|character| "-|;, \t\"".contains(character));
        if !is_decoration || !finder.pending.is_empty() {
            finder.pending.push_back((number, text));
            finder.take_whole_rows();
        }
    }
    while !finder.pending.is_empty() {
        finder.give_up_first_line();
        finder.take_whole_rows();
    }
    if let Some((first, text)) = quoted {
        for line in (first..).take(text.lines().count()) {
            finder.skipped.add(line, "a quote opens in this row and is never closed".to_owned());
        }
    }
    Ok(())
}

impl<F: FnMut(&Row) -> Result<(), String>> RowFinder<'_, F> {
    fn take_whole_rows(&mut self) {
        let header = self.header;
        while let Some(&(line, _)) = self.pending.front() {
            let record = self.pending.iter().map(|(_, text)| text.as_str()).collect::<Vec<_>>().join("\n");
            let cells = header.split(&record);
            if cells.len() < header.fields.len() && self.pending.len() < MOST_LINES {
                return;
            }
            // A short line before a whole job is no part of it, or its cells would pass for a name. An event has
            // nothing of value after its reason, so there the whole row is taken to be the rest of the reason.
            let last_stands_alone = || {
                let is_whole = |(_, last): &(u64, String)| header.align(header.split(last)).is_some();
                header.subject != Subject::Events && self.pending.back().is_some_and(is_whole)
            };
            match header.align(cells).filter(|_| self.pending.len() == 1 || !last_stands_alone()) {
                Some(cells) => {
                    self.pending.clear();
                    self.has_rows = true;
                    if let Err(cause) = cells.and_then(|cells| (self.take)(&Row { header, cells })) {
                        self.skipped.add(line, cause);
                    }
                }
                None => self.give_up_first_line(),
            }
        }
    }

    fn give_up_first_line(&mut self) {
        let Some((line, text)) = self.pending.pop_front() else { return };
        let cells = self.header.split(&text).len();
        let is_no_row = cells <= 1
            || 2 * cells < self.header.fields.len() && !text.starts_with(|character: char| character.is_ascii_digit());
        let continues_a_name = self.header.ends_in_free_text() && self.has_rows && is_no_row;
        if !continues_a_name && !text.trim().is_empty() {
            self.skipped.add(line, format!("`{}` does not fit the header's columns", excerpt(&text, 60)));
        }
    }
}
