//! Finds the header among title rows, with its delimiter, and the schema's columns in it.

use std::collections::BTreeMap;

use gputhrift_model::words;

use super::numbers::{Measure, Unit};
use super::records::csv_reader;
use crate::blocks::count_lines;
use crate::{Fault, SourceError, excerpt, text};

pub const DELIMITERS: [u8; 4] = *b",;\t|";
const MOST_TITLE_ROWS: usize = 200;

pub struct Schema {
    /// Such as "telemetry table".
    pub noun: &'static str,
    pub columns: Vec<Column>,
    /// At least one column of each group must be there.
    pub required: &'static [&'static [usize]],
}

pub struct Column {
    pub name: String,
    /// Other names that can mean nothing else, likeliest first.
    pub aliases: &'static [&'static str],
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Text,
    Time,
    Number(Measure),
}

/// Where a column is, and the unit that its title gives.
#[derive(Clone, Copy)]
pub struct ColumnPosition {
    pub cell: usize,
    pub unit: Option<Unit>,
}

pub struct Header {
    pub delimiter: u8,
    pub width: usize,
    /// Those that are not empty.
    pub titles: Vec<String>,
    /// By column of the schema.
    pub places: Vec<Option<ColumnPosition>>,
    /// The bytes up to the first row.
    pub length: usize,
    pub next_line: u64,
    pub notes: Vec<String>,
    pub doubts: Vec<String>,
    /// From a title such as `Timestamp (UTC)`.
    pub zone: Option<String>,
}

/// A record that may be the header.
struct Candidate {
    delimiter: u8,
    end: usize,
    titles: Vec<String>,
    /// By column of the schema: the cells that name it best.
    cells: Vec<Vec<usize>>,
}

impl Header {
    /// `renamed` maps the schema's names to the table's.
    pub fn find(
        place: &str,
        head: &[u8],
        schema: &Schema,
        renamed: &BTreeMap<String, String>,
    ) -> Result<Self, SourceError> {
        let names = || schema.columns.iter().map(|column| column.name.as_str());
        if let Some(unknown) = renamed.keys().find(|name| names().all(|known| known != *name)) {
            let hint = words::closest(unknown, names()).map_or_else(
                || format!("it has {}", names().collect::<Vec<_>>().join(", ")),
                |meant| format!("did you mean `{meant}`?"),
            );
            return Err(SourceError::input(
                place,
                format!("the column mapping names `{unknown}`, which is not a column of a {}; {hint}", schema.noun),
            ));
        }
        let rank = |candidate: &Candidate| {
            let is_complete = candidate.missing(schema).is_empty();
            let found = candidate.cells.iter().filter(|cells| !cells.is_empty()).count();
            // The first complete header wins; failing that, the closest one makes the best message.
            (
                is_complete,
                if is_complete { 0 } else { found },
                candidate.titles.len() > 1,
                std::cmp::Reverse(candidate.end),
                found,
                candidate.titles.len(),
            )
        };
        let candidates = DELIMITERS.into_iter().flat_map(|delimiter| candidates(head, delimiter, schema, renamed));
        let best = candidates
            .max_by_key(rank)
            .ok_or_else(|| SourceError::new(Fault::Unrecognized, place, "the file is empty"))?;
        let line = count_lines(head[..best.end].trim_ascii_end()) + 1;
        best.check(schema, renamed)
            .map_err(|(fault, cause)| SourceError { fault, ..SourceError::at_line(place, line, cause) })?;

        let mut notes = Vec::new();
        let mut places = Vec::new();
        for (column, cells) in schema.columns.iter().zip(&best.cells) {
            let located = cells.first().map(|&cell| locate(column, cell, &best.titles[cell])).transpose();
            places.push(located.map_err(|cause| SourceError::at_line(place, line, cause))?);
            let is_alias = |title: &&String| {
                !renamed.contains_key(&column.name)
                    && key(split_unit(title).0) != key(&column.name)
                    && key(title) != key(&column.name)
            };
            notes.extend(
                cells
                    .first()
                    .map(|&cell| &best.titles[cell])
                    .filter(is_alias)
                    .map(|title| format!("`{title}` was read as `{}`", column.name)),
            );
        }
        Ok(Self {
            delimiter: best.delimiter,
            width: best.titles.len(),
            doubts: best.doubts(schema),
            zone: best.zone(schema),
            titles: best.titles.into_iter().filter(|title| !title.is_empty()).collect(),
            places,
            length: best.end,
            next_line: count_lines(&head[..best.end]) + 1,
            notes,
        })
    }

    /// Where the columns of the wanted kinds are.
    pub fn cells_of(&self, schema: &Schema, is_wanted: impl Fn(Kind) -> bool) -> Vec<usize> {
        let columns = schema.columns.iter().zip(&self.places).filter(|(column, _)| is_wanted(column.kind));
        columns.filter_map(|(_, place)| Some(place.as_ref()?.cell)).collect()
    }
}

fn candidates(head: &[u8], delimiter: u8, schema: &Schema, renamed: &BTreeMap<String, String>) -> Vec<Candidate> {
    let mut reader = csv_reader(head, delimiter);
    let mut record = csv::ByteRecord::new();
    let mut found = Vec::new();
    while found.len() < MOST_TITLE_ROWS && reader.read_byte_record(&mut record).unwrap_or(false) {
        let titles: Vec<String> = record.iter().map(text::name).collect();
        let keys: Vec<[String; 2]> = titles.iter().map(|title| [key(title), key(split_unit(title).0)]).collect();
        let titled = |name: &str| -> Vec<usize> {
            let wanted = key(name);
            let exact: Vec<usize> = (0..titles.len()).filter(|&cell| titles[cell] == name).collect();
            let alike = || (0..keys.len()).filter(|&cell| !wanted.is_empty() && keys[cell].contains(&wanted)).collect();
            if exact.is_empty() { alike() } else { exact }
        };
        let claimed: Vec<usize> = renamed.values().flat_map(|title| titled(title)).collect();
        let cells_of = |column: &Column| {
            let mapped = renamed.get(&column.name).map(|title| titled(title)).filter(|cells| !cells.is_empty());
            let mut names = [column.name.as_str()].into_iter().chain(column.aliases.iter().copied());
            let is_free = |cells: &Vec<usize>| cells.first().is_some_and(|cell| !claimed.contains(cell));
            mapped.or_else(|| names.find_map(|name| Some(titled(name)).filter(is_free))).unwrap_or_default()
        };
        let candidate = Candidate {
            delimiter,
            end: reader.position().byte() as usize,
            cells: schema.columns.iter().map(cells_of).collect(),
            titles,
        };
        let is_complete = candidate.missing(schema).is_empty();
        found.push(candidate);
        if is_complete {
            break;
        }
    }
    found
}

impl Candidate {
    fn missing(&self, schema: &Schema) -> Vec<&'static [usize]> {
        schema
            .required
            .iter()
            .copied()
            .filter(|group| group.iter().all(|&column| self.cells[column].is_empty()))
            .collect()
    }

    fn check(&self, schema: &Schema, renamed: &BTreeMap<String, String>) -> Result<(), (Fault, String)> {
        let has = excerpt(&self.titles.join(", "), 200);
        let missing = self.missing(schema);
        if let Some(first) = missing.first() {
            let either = |group: &&[usize]| {
                group
                    .iter()
                    .map(|&column| format!("`{}`", schema.columns[column].name))
                    .collect::<Vec<_>>()
                    .join(" or ")
            };
            let cause = format!(
                "the file has no column {}, which a {} needs. It has: {has}. If the column has another title, map it \
                 with --column {}=NAME",
                missing.iter().map(either).collect::<Vec<_>>().join(", and no "),
                schema.noun,
                schema.columns[first[0]].name
            );
            return Err((Fault::Unrecognized, cause));
        }
        for (column, cells) in schema.columns.iter().zip(&self.cells) {
            if let [first, second, ..] = cells[..] {
                return Err((
                    Fault::BadInput,
                    format!("columns {} and {} are both `{}`; rename one", first + 1, second + 1, column.name),
                ));
            }
            if let Some(title) = renamed.get(&column.name).filter(|_| cells.is_empty()) {
                return Err((
                    Fault::BadInput,
                    format!(
                        "`{}` is mapped to `{title}`, which is not a column of this table. It has: {has}",
                        column.name
                    ),
                ));
            }
        }
        Ok(())
    }

    fn zone(&self, schema: &Schema) -> Option<String> {
        let (_, cells) = schema.columns.iter().zip(&self.cells).find(|(column, _)| column.kind == Kind::Time)?;
        let name = split_unit(&self.titles[*cells.first()?]).1;
        let is_abbreviation =
            (3..=4).contains(&name.len()) && name.ends_with('T') && name.bytes().all(|byte| byte.is_ascii_uppercase());
        (is_abbreviation || name.eq_ignore_ascii_case("utc")).then(|| name.to_uppercase())
    }

    fn doubts(&self, schema: &Schema) -> Vec<String> {
        let unused = (0..self.titles.len()).filter(|cell| !self.cells.iter().any(|cells| cells.contains(cell)));
        let doubt = |cell: usize| {
            let title = &self.titles[cell];
            let mut absent = schema
                .columns
                .iter()
                .zip(&self.cells)
                .filter(|(_, cells)| cells.is_empty())
                .map(|(column, _)| &column.name);
            let meant =
                absent.find(|name| name.len() > 3 && strsim::damerau_levenshtein(&key(name), &key(title)) == 1)?;
            Some(format!("the column `{title}` was ignored; if it means `{meant}`, add --column {meant}={title}"))
        };
        unused.filter_map(doubt).collect()
    }
}

fn locate(column: &Column, cell: usize, title: &str) -> Result<ColumnPosition, String> {
    let bracketed = split_unit(title).1;
    let unit = match column.kind {
        Kind::Number(measure) => match measure.unit(bracketed) {
            // Brackets may hold a remark such as "mean", but a unit of something else is a mistake.
            None if Measure::ALL.iter().any(|other| other.unit(bracketed).is_some()) => {
                return Err(format!("`{bracketed}` in the title `{title}` is not a unit for `{}`", column.name));
            }
            unit => unit.or_else(|| measure.unit(unit_of_metric(title)?)),
        },
        Kind::Text | Kind::Time => None,
    };
    Ok(ColumnPosition { cell, unit })
}

/// dcgm-exporter's newer names end in their unit. GPU utilization is the exception: it may still be a percentage.
fn unit_of_metric(title: &str) -> Option<&str> {
    let field = title.strip_prefix("DCGM_FI_").filter(|&field| field != "DEV_GPU_UTIL_RATIO")?;
    field.rsplit('_').next()
}

/// `Power [W]` is `Power` and `W`.
pub fn split_unit(title: &str) -> (&str, &str) {
    match title.strip_suffix([')', ']']).and_then(|title| title.rsplit_once(['(', '['])) {
        Some((name, unit)) => (name, unit.trim()),
        None => title.strip_suffix('%').map_or((title, ""), |name| (name, "%")),
    }
}

/// `GPU Util`, `gpu-util` and `gpuUtil` are one name.
pub fn key(title: &str) -> String {
    title.chars().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
