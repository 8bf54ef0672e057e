//! Reads the rows of `sacct`, `squeue` and `sinfo`, of which one may span several lines.

use std::collections::VecDeque;

use gputhrift_model::time::HOUR;
use gputhrift_model::warning::Code;
use jiff::tz::TimeZone;

use super::columns::{Field, Header};
use super::{Job, Listings, Node, gres, is_active, times};
use crate::collector::Collector;
use crate::error::{SourceError, excerpt};
use crate::files::blocks::Skipped;

pub const SACCT_FIELDS: &str = "JobID,JobIDRaw,Cluster,User,Account,Partition,QOS,Reservation,\
    State,Submit,Start,End,ElapsedRaw,Suspended,NodeList,AllocTRES,JobName";
const MOST_LINES: usize = 500;

struct Reader<'a> {
    header: &'a Header,
    zone: &'a TimeZone,
    listings: &'a mut Listings,
    skipped: &'a mut Skipped,
    pending: VecDeque<(u64, String)>,
    /// Jobs whose times differ by exactly an hour from their elapsed time.
    off_by_an_hour: usize,
    has_local_times: bool,
    steps: u64,
}

pub fn read(
    place: &str,
    header: &Header,
    lines: impl Iterator<Item = (u64, Result<String, SourceError>)>,
    collector: &Collector,
    listings: &mut Listings,
    skipped: &mut Skipped,
) -> Result<&'static str, SourceError> {
    let lists_jobs = header.has(Field::Id) || header.has(Field::RawId);
    let has_gpus = header.has(Field::Tres) || header.has(Field::Gres);
    let has_times = header.has(Field::Start)
        && (header.has(Field::End) || header.has(Field::Elapsed) || header.is_snapshot);
    let (format, is_enough, command) = match (lists_jobs, header.is_snapshot) {
        (true, false) => ("sacct", has_times, format!("sacct -a -X -D -P -S FROM -E TO -o {SACCT_FIELDS}")),
        (true, true) => ("squeue", has_times, "scontrol -d show job".to_owned()),
        (false, _) => ("sinfo", true, "sinfo -N -o '%N|%G|%T'".to_owned()),
    };
    if !(is_enough && has_gpus && header.has(Field::Nodes)) {
        let cause = format!(
            "this {format} listing lacks columns for the GPUs, the nodes or the times. Save instead: \
             {command}"
        );
        return Err(SourceError::at_line(place, header.line, cause));
    }
    let zone = &collector.options.zone;
    let mut reader = Reader {
        header,
        zone,
        listings,
        skipped,
        pending: VecDeque::new(),
        off_by_an_hour: 0,
        has_local_times: false,
        steps: 0,
    };
    for (number, line) in lines.skip(header.line as usize) {
        let line = line?;
        let is_decoration =
            line == header.text || line.chars().all(|character| "-|;, \t".contains(character));
        if !is_decoration || !reader.pending.is_empty() {
            reader.pending.push_back((number, line));
            reader.take_whole_records();
        }
    }
    while !reader.pending.is_empty() {
        reader.give_up_first_line();
        reader.take_whole_records();
    }
    let zone_name = zone.iana_name().unwrap_or("UTC");
    if reader.off_by_an_hour > 0 {
        let message = format!(
            "In {place}, {} jobs' times miss their elapsed time by an hour, so they are not in \
             {zone_name}. Give the cluster's zone with --timezone.",
            reader.off_by_an_hour
        );
        collector.warn(Code::Ambiguous, message);
    }
    if reader.steps > 0 && reader.steps == reader.listings.records {
        collector.warn(
            Code::BadRow,
            format!(
                "{place} lists only job steps, which repeat their job's GPUs and are not billed. `sacct -X` \
             lists the jobs."
            ),
        );
    }
    if reader.has_local_times {
        reader.listings.notes.push(format!("Slurm's times were taken as {zone_name}"));
    }
    Ok(format)
}

impl Reader<'_> {
    fn take_whole_records(&mut self) {
        while let Some(&(line, _)) = self.pending.front() {
            let record = self.pending.iter().map(|(_, text)| text.as_str()).collect::<Vec<_>>().join("\n");
            let cells = self.header.split(&record);
            if cells.len() < self.header.fields.len() && self.pending.len() < MOST_LINES {
                return;
            }
            // A short line before a whole record is no part of it, or its cells would pass for a name.
            let last_is_whole = || {
                self.pending
                    .back()
                    .is_some_and(|(_, last)| self.header.align(&self.header.split(last)).is_some())
            };
            match self.header.align(&cells).filter(|_| self.pending.len() == 1 || !last_is_whole()) {
                Some(cells) => {
                    self.pending.clear();
                    if let Err(cause) = self.record(&cells) {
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
            || 2 * cells < self.header.fields.len()
                && !text.starts_with(|character: char| character.is_ascii_digit());
        let continues_a_name = self.header.ends_in_free_text() && self.listings.records > 0 && is_no_row;
        if !continues_a_name && !text.trim().is_empty() {
            self.skipped.add(line, format!("`{}` does not fit the header's columns", excerpt(&text, 60)));
        }
    }

    fn record(&mut self, cells: &[String]) -> Result<(), String> {
        let fields = &self.header.fields;
        let cell = |field: Field| {
            fields.iter().position(|&other| other == field).map_or("", |position| &cells[position])
        };
        let id = if cell(Field::Id).is_empty() { cell(Field::RawId) } else { cell(Field::Id) };
        if id.contains('.') {
            // A step repeats its job's GPUs.
            self.listings.records += 1;
            self.steps += 1;
            return Ok(());
        }
        if let Some(cut) = [Field::Id, Field::Account, Field::User, Field::Nodes, Field::Tres]
            .map(cell)
            .into_iter()
            .find(|cell| cell.ends_with('+') && self.header.cuts_long_values())
        {
            return Err(format!("sacct cut `{cut}` short; -P prints values whole"));
        }
        let nodes = self.listings.hosts.expand(cell(Field::Nodes))?;
        let state = cell(Field::State).split([' ', '+']).next().unwrap_or_default().to_uppercase();
        let mut per_node = gres::parse(cell(Field::Gres))?;
        if id.is_empty() {
            nodes.into_iter().for_each(|name| {
                self.listings.add_node(Node {
                    name,
                    gres: per_node.clone(),
                    state: cell(Field::State).to_owned(),
                })
            });
            return Ok(());
        }
        per_node.iter_mut().for_each(|gres| gres.count = gres.count.saturating_mul(nodes.len() as u32));
        let total = gres::without_repeats(gres::parse(cell(Field::Tres))?);

        let suspended = times::duration(cell(Field::Suspended)).unwrap_or(0);
        let length = times::duration(cell(Field::Elapsed)).map(|elapsed| elapsed + suspended);
        let moment = |field| times::moment(cell(field), self.zone);
        // The controller's end for a running job is only its time limit.
        let is_running =
            is_active(&state) || state.is_empty() && (self.header.is_snapshot || self.header.has(Field::End));
        let listed_end = moment(Field::End)?.filter(|_| !(is_running && self.header.is_snapshot));
        let (start, end) = times::run(moment(Field::Start)?, listed_end, length);
        let reached = start.zip(length).map(|(start, length)| start + length);
        let end = end.or(reached.filter(|_| !is_running));
        match start.zip(end) {
            Some((start, end)) if end < start => return Err(format!("job {id} ends before it starts")),
            None if start.is_some() && !is_running && !nodes.is_empty() && !state.starts_with("PENDING") => {
                return Err(format!("job {id} is {state} and has no end"));
            }
            _ => {}
        }
        self.has_local_times |= cell(Field::Start).contains(':');
        self.off_by_an_hour +=
            usize::from(end.zip(reached).is_some_and(|(end, reached)| (end - reached).abs() == HOUR));
        let text = |field| Some(cell(field)).filter(|&text| text != "(null)").unwrap_or_default().to_owned();
        let job = Job {
            id: id.to_owned(),
            raw_id: text(Field::RawId),
            name: text(Field::Name),
            user: text(Field::User),
            account: text(Field::Account),
            cluster: text(Field::Cluster),
            partition: text(Field::Partition),
            qos: text(Field::Qos),
            reservation: text(Field::Reservation),
            submitted: times::earliest(moment(Field::Submit)?),
            total: if total.is_empty() { per_node } else { total },
            is_snapshot: self.header.is_snapshot,
            as_of: reached.filter(|_| end.is_none()),
            by_node: Vec::new(),
            state,
            start,
            end,
            suspended,
            nodes,
            ..Job::default()
        };
        self.listings.add_job(job);
        Ok(())
    }
}
