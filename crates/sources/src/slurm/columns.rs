//! The columns of `sacct`, `squeue` and `sinfo`. Slurm escapes nothing, so a job's name can hold the delimiter.

use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Id,
    RawId,
    Name,
    User,
    Account,
    Cluster,
    Partition,
    Qos,
    Reservation,
    State,
    Submit,
    Start,
    End,
    Elapsed,
    Suspended,
    Nodes,
    Tres,
    /// For a job, on each of its nodes.
    Gres,
    /// Free text that is not used.
    Remark,
    Other,
}

#[derive(Clone, Debug, PartialEq)]
enum Layout {
    Delimited(String),
    /// `sacct` without `-P`: the columns' starts, from the rule under the titles.
    Ruled(Vec<usize>),
    Spaced,
}

#[derive(Clone, Debug)]
pub struct Header {
    pub line: u64,
    pub text: String,
    pub fields: Vec<Field>,
    /// Only `squeue` and `sinfo` write their titles in capitals.
    pub is_snapshot: bool,
    layout: Layout,
}

fn field(title: &str) -> Field {
    match title.trim().trim_matches('"').to_uppercase().replace('_', "").as_str() {
        "JOBID" => Field::Id,
        "JOBIDRAW" => Field::RawId,
        "JOBNAME" | "NAME" => Field::Name,
        "USER" => Field::User,
        "ACCOUNT" => Field::Account,
        "CLUSTER" => Field::Cluster,
        "PARTITION" => Field::Partition,
        "QOS" => Field::Qos,
        "RESERVATION" => Field::Reservation,
        "STATE" | "ST" => Field::State,
        "SUBMIT" | "SUBMITTIME" => Field::Submit,
        "START" | "STARTTIME" => Field::Start,
        "END" | "ENDTIME" => Field::End,
        "ELAPSED" | "ELAPSEDRAW" | "TIME" => Field::Elapsed,
        "SUSPENDED" => Field::Suspended,
        "NODELIST" | "NODELIST(REASON)" | "HOSTNAMES" => Field::Nodes,
        "ALLOCTRES" | "TRESALLOC" => Field::Tres,
        "GRES" | "TRESPERNODE" => Field::Gres,
        "COMMENT" | "ADMINCOMMENT" | "SYSTEMCOMMENT" | "CONSTRAINTS" | "SUBMITLINE" | "WORKDIR"
        | "REASON" | "EXTRA" | "FEATURES" | "COMMAND" => Field::Remark,
        _ => Field::Other,
    }
}

impl Field {
    fn is_free_text(self) -> bool {
        matches!(self, Self::Name | Self::Remark)
    }

    /// Enough to tell whether the cells have slipped.
    fn admits(self, cell: &str) -> bool {
        let starts_with_digit = cell.starts_with(|character: char| character.is_ascii_digit());
        match self {
            _ if self.is_free_text() => true,
            _ if cell.contains('\n') => false,
            Self::Id | Self::RawId => starts_with_digit && !cell.contains(' '),
            Self::Submit | Self::Start | Self::End => {
                cell.contains(|c: char| c.is_ascii_digit())
                    || ["", "Unknown", "None", "N/A", "NONE"].contains(&cell)
            }
            Self::State => cell.starts_with(|character: char| character.is_ascii_alphabetic()),
            Self::Tres => cell.is_empty() || cell.contains('=') || ["(null)", "N/A"].contains(&cell),
            _ => true,
        }
    }
}

impl Header {
    pub fn find(head: &str) -> Option<Self> {
        let lines: Vec<&str> = head.lines().take(20).collect();
        (0..lines.len()).find_map(|number| {
            Self::parse(number as u64 + 1, lines[number], lines.get(number + 1).copied().unwrap_or_default())
        })
    }

    fn parse(line: u64, text: &str, next: &str) -> Option<Self> {
        let is_title = |character: char| character.is_alphanumeric() || "_()\"".contains(character);
        let after_first = text.trim_start().trim_start_matches(is_title);
        let delimiter = after_first[..after_first.find(is_title)?].trim_matches(' ');
        let is_rule = next.contains("--") && next.chars().all(|character| "- ".contains(character));
        let layout = match delimiter {
            "" if is_rule => Layout::Ruled(
                (0..next.len())
                    .filter(|&at| next[at..].starts_with('-') && !next[..at].ends_with('-'))
                    .collect(),
            ),
            "" => Layout::Spaced,
            delimiter => Layout::Delimited(delimiter.to_owned()),
        };
        let mut header = Self {
            line,
            text: text.to_owned(),
            fields: Vec::new(),
            is_snapshot: !text.contains(char::is_lowercase),
            layout,
        };
        let titles = header.split(text);
        let is_telemetry = titles.iter().any(|title| title.to_lowercase().contains("util"));
        header.fields = titles.iter().map(|title| field(title)).collect();
        let has = |field| header.fields.contains(&field);
        let lists_jobs = (has(Field::Id) || has(Field::RawId))
            && [Field::State, Field::Start, Field::Tres].into_iter().any(has);
        let lists_nodes = has(Field::Nodes) && (has(Field::Gres) || has(Field::State));
        (!is_telemetry && (lists_jobs || lists_nodes)).then_some(header)
    }

    pub fn has(&self, field: Field) -> bool {
        self.fields.contains(&field)
    }

    pub fn ends_in_free_text(&self) -> bool {
        self.fields.last().is_some_and(|field| field.is_free_text())
    }

    pub fn cuts_long_values(&self) -> bool {
        matches!(self.layout, Layout::Ruled(_))
    }

    pub fn split(&self, record: &str) -> Vec<String> {
        match &self.layout {
            // A spreadsheet that saved the listing again has quoted what needs it.
            Layout::Delimited(delimiter)
                if [",", ";", "\t"].contains(&delimiter.as_str()) && record.contains('"') =>
            {
                let mut reader = csv::ReaderBuilder::new()
                    .delimiter(delimiter.as_bytes()[0])
                    .has_headers(false)
                    .from_reader(record.as_bytes());
                reader.records().next().and_then(Result::ok).iter().flatten().map(str::to_owned).collect()
            }
            Layout::Delimited(delimiter) => record.split(delimiter.as_str()).map(str::to_owned).collect(),
            Layout::Ruled(starts) => {
                let ends = starts.iter().skip(1).copied().chain([usize::MAX]);
                starts
                    .iter()
                    .zip(ends)
                    .map(|(&start, end)| record.chars().skip(start).take(end - start).collect())
                    .collect()
            }
            Layout::Spaced => record.split_whitespace().map(str::to_owned).collect(),
        }
    }

    /// One cell for each column, with any surplus given back to the columns of free text.
    pub fn align(&self, cells: &[String]) -> Option<Vec<String>> {
        let surplus = cells.len().checked_sub(self.fields.len()).filter(|&surplus| surplus <= 256)?;
        let mut widths = Vec::new();
        self.fit(cells, surplus, &mut widths, &mut BTreeSet::new()).then_some(())?;
        let joint = if let Layout::Delimited(delimiter) = &self.layout { delimiter } else { " " };
        let mut rest = cells;
        Some(
            widths
                .into_iter()
                .map(|width| rest.split_off(..width).unwrap_or_default().join(joint).trim().to_owned())
                .collect(),
        )
    }

    fn fit(
        &self,
        cells: &[String],
        surplus: usize,
        widths: &mut Vec<usize>,
        tried: &mut BTreeSet<(usize, usize)>,
    ) -> bool {
        let Some(field) = self.fields.get(widths.len()) else { return surplus == 0 };
        if !field.admits(cells[0].trim()) || surplus > 0 && !tried.insert((widths.len(), surplus)) {
            return false;
        }
        (0..=if field.is_free_text() { surplus } else { 0 }).rev().any(|extra| {
            widths.push(1 + extra);
            self.fit(&cells[1 + extra..], surplus - extra, widths, tried) || widths.pop().is_none()
        })
    }
}
