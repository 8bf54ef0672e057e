//! The columns of `sacct`, `squeue`, `sinfo` and `sacctmgr`. Slurm escapes nothing, so a name can hold the delimiter.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::quoting::{self, unquoted};

/// What the rows of a listing are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Jobs,
    Nodes,
    Events,
    Reservations,
}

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
    /// A node's state as a number.
    RawState,
    ExitCode,
    Submit,
    Eligible,
    Start,
    End,
    Elapsed,
    Suspended,
    TimeLimit,
    TimeLimitInMinutes,
    Nodes,
    NodeCount,
    Cpus,
    Memory,
    Tres,
    RequestedTres,
    /// For a job, on each of its nodes.
    Gres,
    Reason,
    /// When a node got its reason.
    ReasonTime,
    /// Free text that is not used.
    Remark,
    Other,
}

#[derive(Clone, Debug, PartialEq)]
enum Layout {
    Delimited(String),
    /// A spreadsheet or a CSV tool has saved the listing again, and has quoted what needs it.
    Csv(u8),
    /// `sacct` without `-P`: the columns' starts, from the rule under the titles.
    Ruled(Vec<usize>),
    Spaced,
}

/// The most delimiters that the free text of one row may hold. A job's name has up to 1,024 characters.
const MOST_SURPLUS: usize = 1_024;

/// Which column of free text gets the cells that a row has too many.
#[derive(Clone, Copy, PartialEq)]
enum Surplus {
    ToFirst,
    ToLast,
}

#[derive(Clone, Debug)]
pub struct Header {
    pub line: u64,
    pub text: String,
    pub subject: Subject,
    pub fields: Vec<Field>,
    /// Only `squeue` and `sinfo` write their titles in capitals.
    pub is_snapshot: bool,
    layout: Layout,
}

fn plain(title: &str) -> String {
    title.trim().trim_matches('"').to_uppercase().replace('_', "")
}

fn sacctmgr_field(title: &str) -> Field {
    match title {
        "NODENAME" => Field::Nodes,
        "TIMESTART" => Field::Start,
        "TIMEEND" => Field::End,
        "STATERAW" => Field::RawState,
        "TRES" => Field::Tres,
        _ => field(title),
    }
}

fn field(title: &str) -> Field {
    match title {
        "JOBID" => Field::Id,
        "JOBIDRAW" => Field::RawId,
        "JOBNAME" | "NAME" => Field::Name,
        "USER" => Field::User,
        "ACCOUNT" => Field::Account,
        "CLUSTER" => Field::Cluster,
        "PARTITION" => Field::Partition,
        "QOS" => Field::Qos,
        "RESERVATION" => Field::Reservation,
        "STATE" | "ST" | "STATECOMPLETE" => Field::State,
        "EXITCODE" => Field::ExitCode,
        "SUBMIT" | "SUBMITTIME" => Field::Submit,
        "ELIGIBLE" | "ELIGIBLETIME" => Field::Eligible,
        "START" | "STARTTIME" => Field::Start,
        "END" | "ENDTIME" => Field::End,
        "ELAPSED" | "ELAPSEDRAW" | "TIME" => Field::Elapsed,
        "SUSPENDED" => Field::Suspended,
        "NODELIST" | "NODELIST(REASON)" | "HOSTNAMES" => Field::Nodes,
        "TIMELIMIT" => Field::TimeLimit,
        "TIMELIMITRAW" => Field::TimeLimitInMinutes,
        "NODES" => Field::NodeCount,
        "CPUS" | "NCPUS" | "ALLOCCPUS" => Field::Cpus,
        "MEMORY" => Field::Memory,
        "REASON" => Field::Reason,
        "TIMESTAMP" => Field::ReasonTime,
        "REQTRES" => Field::RequestedTres,
        "ALLOCTRES" | "TRESALLOC" => Field::Tres,
        "GRES" | "TRESPERNODE" => Field::Gres,
        "COMMENT" | "ADMINCOMMENT" | "SYSTEMCOMMENT" | "CONSTRAINTS" | "SUBMITLINE" | "WORKDIR" | "EXTRA"
        | "FEATURES" | "COMMAND" | "WCKEY" | "STDOUT" | "STDERR" | "STDIN" | "CONTAINER" => Field::Remark,
        _ => Field::Other,
    }
}

/// Whether a cell such as `CANCELLED by 7` begins with a state that a job which held GPUs can have.
fn is_job_state(cell: &str) -> bool {
    const OVER: [&str; 11] = [
        "COMPLETED",
        "FAILED",
        "CANCELLED",
        "TIMEOUT",
        "OUT_OF_MEMORY",
        "NODE_FAIL",
        "BOOT_FAIL",
        "DEADLINE",
        "PREEMPTED",
        "REQUEUED",
        "RESIZING",
    ];
    let state = cell.split([' ', '+']).next().unwrap_or_default();
    super::listings::is_active(state) || OVER.contains(&state)
}

impl Field {
    fn is_free_text(self) -> bool {
        matches!(self, Self::Name | Self::Reason | Self::Remark)
    }

    /// A job is billed without it.
    fn is_detail(self) -> bool {
        matches!(
            self,
            Self::Eligible
                | Self::ExitCode
                | Self::TimeLimit
                | Self::TimeLimitInMinutes
                | Self::NodeCount
                | Self::Cpus
                | Self::Memory
                | Self::RequestedTres
                | Self::ReasonTime
                | Self::Other
        )
    }

    /// Enough to tell whether the cells have slipped.
    fn admits(self, cell: &str, subject: Subject) -> bool {
        let starts_with_digit = cell.starts_with(|character: char| character.is_ascii_digit());
        match self {
            _ if self.is_free_text() => true,
            _ if cell.contains('\n') => false,
            Self::Id | Self::RawId => starts_with_digit && !cell.contains(' '),
            Self::Submit | Self::Start | Self::End => {
                cell.contains(|c: char| c.is_ascii_digit()) || ["", "Unknown", "None", "N/A", "NONE"].contains(&cell)
            }
            // An event of the whole cluster has no state.
            Self::State if subject == Subject::Events => true,
            Self::State => cell.starts_with(|character: char| character.is_ascii_alphabetic()),
            Self::Tres => cell.is_empty() || cell.contains('=') || ["(null)", "N/A"].contains(&cell),
            _ => true,
        }
    }
}

impl Layout {
    fn split(&self, record: &str) -> Vec<String> {
        match self {
            Self::Csv(delimiter) if record.contains('"') => quoting::split(record, *delimiter),
            Self::Csv(delimiter) => record.split(char::from(*delimiter)).map(str::to_owned).collect(),
            // A spreadsheet that took each row for one cell has quoted the rows with commas.
            Self::Delimited(delimiter) => match *delimiter.as_bytes() {
                // Searching for a character is much faster than searching for a string.
                [only] => unquoted(record).split(char::from(only)).map(str::to_owned).collect(),
                _ => unquoted(record).split(delimiter.as_str()).map(str::to_owned).collect(),
            },
            Self::Ruled(starts) => {
                let ends = starts.iter().skip(1).copied().chain([usize::MAX]);
                starts
                    .iter()
                    .zip(ends)
                    .map(|(&start, end)| record.chars().skip(start).take(end - start).collect())
                    .collect()
            }
            Self::Spaced => record.split_whitespace().map(str::to_owned).collect(),
        }
    }

    fn joint(&self) -> Cow<'_, str> {
        match self {
            Self::Delimited(delimiter) => Cow::Borrowed(delimiter),
            Self::Csv(delimiter) => Cow::Owned(char::from(*delimiter).to_string()),
            Self::Ruled(_) | Self::Spaced => Cow::Borrowed(" "),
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
        let whole = text;
        let text = &*unquoted(text);
        let is_title = |character: char| character.is_alphanumeric() || "_()\"".contains(character);
        let after_first = text.trim_start().trim_start_matches(is_title);
        let delimiter = after_first[..after_first.find(is_title)?].trim_matches(' ');
        let is_rule = next.contains("--") && next.chars().all(|character| "- ".contains(character));
        let is_snapshot = !text.contains(char::is_lowercase);
        let layout = match delimiter {
            "" if is_rule => Layout::Ruled(
                (0..next.len()).filter(|&at| next[at..].starts_with('-') && !next[..at].ends_with('-')).collect(),
            ),
            "" => Layout::Spaced,
            // Unless the titles have quotes too, a quote is what a user typed, and must not hide the rows after it.
            // Only commas are different: sacct's resources contain them, so Slurm cannot have written such a listing.
            _ if delimiter.len() == 1 && (text.contains('"') || delimiter == "," && !is_snapshot) => {
                Layout::Csv(delimiter.as_bytes()[0])
            }
            delimiter => Layout::Delimited(delimiter.to_owned()),
        };
        let words = Layout::Spaced.split(text);
        let titles = match &layout {
            // A listing that was copied may have lost the spaces before its first title.
            Layout::Ruled(starts) if starts.len() == words.len() => words,
            _ => layout.split(text),
        };
        let titles: Vec<String> = titles.iter().map(|title| plain(title)).collect();
        let is_from_sacctmgr = titles.iter().any(|title| title == "TIMESTART");
        let field_of = if is_from_sacctmgr { sacctmgr_field } else { field };
        let fields: Vec<Field> = titles.iter().map(|title| field_of(title)).collect();
        let has_any = |wanted: &[Field]| wanted.iter().any(|field| fields.contains(field));
        let subject = if titles.iter().any(|title| title.contains("UTIL")) {
            return None;
        } else if has_any(&[Field::Id, Field::RawId]) && has_any(&[Field::State, Field::Start, Field::Tres]) {
            Subject::Jobs
        } else if is_from_sacctmgr && has_any(&[Field::Name]) {
            Subject::Reservations
        } else if is_from_sacctmgr && has_any(&[Field::Nodes]) {
            let is_event = has_any(&[Field::State, Field::RawState, Field::Reason]);
            if is_event { Subject::Events } else { Subject::Reservations }
        } else if has_any(&[Field::Nodes]) && has_any(&[Field::Gres, Field::State]) {
            Subject::Nodes
        } else {
            return None;
        };
        Some(Self { line, text: whole.to_owned(), subject, fields, is_snapshot, layout })
    }

    pub fn has(&self, field: Field) -> bool {
        self.fields.contains(&field)
    }

    /// Whether a user can type a row, since a column holds free text and the delimiter is short enough to guess.
    pub fn can_be_imitated(&self) -> bool {
        let is_secret = matches!(&self.layout, Layout::Delimited(delimiter) if delimiter.len() >= 12);
        !is_secret && self.fields.iter().any(|field| field.is_free_text())
    }

    pub fn ends_in_free_text(&self) -> bool {
        self.fields.last().is_some_and(|field| field.is_free_text())
    }

    pub fn cuts_long_values(&self) -> bool {
        matches!(self.layout, Layout::Ruled(_))
    }

    /// Whether a record goes on after this line, because a cell's quotes are still open.
    pub fn ends_inside_quotes(&self, line: &str, starts_inside: bool) -> bool {
        matches!(self.layout, Layout::Csv(delimiter) if quoting::ends_inside_quotes(line, delimiter, starts_inside))
    }

    pub fn split(&self, record: &str) -> Vec<String> {
        match &self.layout {
            // These may be Slurm's own commas, so the quotes count only if they close and give one cell for each
            // column.
            Layout::Delimited(delimiter) if delimiter == "," && !quoting::ends_inside_quotes(record, b',', false) => {
                let cells = Layout::Csv(b',').split(record);
                if cells.len() == self.fields.len() { cells } else { self.layout.split(record) }
            }
            layout => layout.split(record),
        }
    }

    /// One cell for each column, with any surplus given back to the columns of free text. `None` if the cells do
    /// not fit, and an error if they fit in ways that give different records.
    pub fn align(&self, cells: Vec<String>) -> Option<Result<Vec<String>, String>> {
        if cells.len() == self.fields.len() {
            let fits = self.fields.iter().zip(&cells).all(|(&field, cell)| self.admits(field, cell));
            return fits.then(|| Ok(cells.into_iter().map(|cell| self.cleaned(cell)).collect()));
        }
        let mut aligned = self.align_from(Surplus::ToFirst, &cells)?;
        let other = self.align_from(Surplus::ToLast, &cells)?;
        let state = self.fields.iter().position(|&field| field == Field::State);
        let has_real_state = |cells: &[String]| state.is_some_and(|state| is_job_state(&cells[state]));
        let is_used = |field: Field| !field.is_free_text() && !field.is_detail();
        let mut columns = self.fields.iter().zip(aligned.iter().zip(&other));
        let differ = columns.any(|(&field, (one, other))| is_used(field) && one != other);
        Some(match (has_real_state(&aligned), has_real_state(&other)) {
            (true, false) => Ok(aligned),
            (false, true) => Ok(other),
            _ if differ => {
                Err("the row can be read in two ways, because a job's name or comment looks like other columns"
                    .to_owned())
            }
            _ => {
                for ((field, cell), other) in self.fields.iter().zip(&mut aligned).zip(&other) {
                    if field.is_detail() && cell != other {
                        cell.clear();
                    }
                }
                Ok(aligned)
            }
        })
    }

    fn align_from(&self, preference: Surplus, cells: &[String]) -> Option<Vec<String>> {
        if !(self.fields.len()..=self.fields.len() + MOST_SURPLUS).contains(&cells.len()) {
            return None;
        }
        let mut widths = Vec::new();
        if !self.fit(preference, cells, &mut widths, &mut BTreeSet::new()) {
            return None;
        }
        let joint = self.layout.joint();
        let mut rest = cells;
        let cell = |width: usize| self.cleaned(rest.split_off(..width).unwrap_or_default().join(&joint));
        Some(widths.into_iter().map(cell).collect())
    }

    fn admits(&self, field: Field, cell: &str) -> bool {
        field.admits(&unquoted(cell.trim()), self.subject)
    }

    /// Without the spaces and quotes around it.
    fn cleaned(&self, cell: String) -> String {
        let text = if let Layout::Csv(_) = self.layout { Cow::Borrowed(cell.trim()) } else { unquoted(cell.trim()) };
        if text.len() == cell.len() { cell } else { text.into_owned() }
    }

    /// `cells` are those that `widths` has not taken yet.
    fn fit(
        &self,
        preference: Surplus,
        cells: &[String],
        widths: &mut Vec<usize>,
        tried: &mut BTreeSet<(usize, usize)>,
    ) -> bool {
        let surplus = cells.len() - (self.fields.len() - widths.len());
        let Some(field) = self.fields.get(widths.len()) else { return surplus == 0 };
        if !self.admits(*field, &cells[0]) || surplus > 0 && !tried.insert((widths.len(), surplus)) {
            return false;
        }
        let most = if field.is_free_text() { surplus } else { 0 };
        (0..=most).any(|step| {
            let extra = if preference == Surplus::ToFirst { most - step } else { step };
            widths.push(1 + extra);
            self.fit(preference, &cells[1 + extra..], widths, tried) || widths.pop().is_none()
        })
    }
}
