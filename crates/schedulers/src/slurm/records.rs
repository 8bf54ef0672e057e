//! Reads the rows of `sacct`, `squeue` and `sinfo`.

use gputhrift_io::SourceError;
use gputhrift_io::blocks::Skipped;
use gputhrift_model::time::HOUR;
use gputhrift_model::warning::Code;
use jiff::tz::TimeZone;

use super::columns::{Field, Header, Subject};
use super::listings::{Job, Listings, Trust, exit_code_in, is_active, is_pending};
use super::node_state::NodeState;
use super::nodes::NodeRecord;
use super::rows::{self, Row};
use super::{gres, times};
use crate::collector::RosterCollector;

pub const SACCT_FIELDS: &str = "JobID,JobIDRaw,Cluster,User,Account,Partition,QOS,Reservation,\
    State,ExitCode,Submit,Eligible,Start,End,ElapsedRaw,Suspended,Timelimit,NodeList,ReqTRES,AllocTRES,Reason,JobName";

struct RowReader<'a> {
    header: &'a Header,
    zone: &'a TimeZone,
    listings: &'a mut Listings,
    /// Jobs whose times differ by exactly an hour from their elapsed time.
    off_by_an_hour: usize,
    has_local_times: bool,
    steps: u64,
    /// Of the next row.
    trust: Trust,
    tres: gres::TresCache,
}

pub fn read(
    place: &str,
    header: &Header,
    lines: impl Iterator<Item = (u64, Result<String, SourceError>)>,
    collector: &RosterCollector,
    listings: &mut Listings,
    skipped: &mut Skipped,
) -> Result<&'static str, SourceError> {
    let lists_jobs = header.subject == Subject::Jobs;
    let has_gpus = header.has(Field::Tres) || header.has(Field::Gres);
    let has_times =
        header.has(Field::Start) && (header.has(Field::End) || header.has(Field::Elapsed) || header.is_snapshot);
    let (format, is_enough, command) = match (lists_jobs, header.is_snapshot) {
        (true, false) => (
            "sacct",
            has_times,
            format!(
                "sacct -a -D -S FROM -E TO --json, or without JSON, sacct -a -X -D -P -S FROM -E TO -o {SACCT_FIELDS}"
            ),
        ),
        (true, true) => ("squeue", has_times, "squeue --json".to_owned()),
        (false, _) => ("sinfo", true, "sinfo -N -o '%N|%G|%T'".to_owned()),
    };
    if !(is_enough && has_gpus && header.has(Field::Nodes)) {
        let cause = format!(
            "this {format} listing has no columns for the GPUs, the nodes or the times. Save the output of this \
             command instead: {command}"
        );
        return Err(SourceError::at_line(place, header.line, cause));
    }
    let zone = &collector.options.tables.zone;
    let mut reader = RowReader {
        header,
        zone,
        listings,
        off_by_an_hour: 0,
        has_local_times: false,
        steps: 0,
        tres: gres::TresCache::default(),
        trust: if header.can_be_imitated() { Trust::SavedText } else { Trust::Exact },
    };
    rows::read(header, lines, skipped, |row| if lists_jobs { reader.add_job(row) } else { reader.add_nodes(row) })?;
    let zone_name = zone.iana_name().unwrap_or("UTC");
    if reader.off_by_an_hour > 0 {
        let message = format!(
            "In {place}, the start and end times of {} jobs differ from their elapsed time by an hour, so the \
             times are probably not in {zone_name}. Give the cluster's time zone with --timezone.",
            reader.off_by_an_hour
        );
        collector.warn(Code::Ambiguous, message);
    }
    if reader.steps > 0 && reader.steps == reader.listings.records {
        collector.warn(
            Code::BadRow,
            format!(
                "{place} lists only job steps, which are not billed because they repeat their job's GPUs. Use \
                 `sacct -X` to list the jobs."
            ),
        );
    }
    if reader.has_local_times {
        reader.listings.notes.push(format!("Slurm's times were read in the time zone {zone_name}"));
    }
    Ok(format)
}

impl RowReader<'_> {
    fn add_nodes(&mut self, row: &Row) -> Result<(), String> {
        row.refuse_cut_values(&[Field::Nodes], "sinfo")?;
        let record = NodeRecord {
            gres: gres::parse(row.cell(Field::Gres))?,
            state: NodeState::parse(row.cell(Field::State)),
            // For a group of different nodes, sinfo prints `64+`, which is no number.
            resources: gres::resources_of(row.cell(Field::Cpus).parse().ok(), row.cell(Field::Memory).parse().ok()),
            partitions: NodeRecord::partitions_in(row.cell(Field::Partition)),
            reason_time: times::known(row.cell(Field::ReasonTime), self.zone),
            ..NodeRecord::default()
        };
        for name in self.listings.hosts.expand(row.cell(Field::Nodes))? {
            self.listings.add_node(NodeRecord { name, ..record.clone() });
        }
        Ok(())
    }

    fn add_job(&mut self, row: &Row) -> Result<(), String> {
        let cell = |field| row.cell(field);
        let id = if cell(Field::Id).is_empty() { cell(Field::RawId) } else { cell(Field::Id) };
        if id.contains('.') && !id.contains('[') {
            // A step repeats its job's GPUs.
            self.listings.records += 1;
            self.steps += 1;
            return Ok(());
        }
        row.refuse_cut_values(&[Field::Id, Field::Account, Field::User, Field::Nodes, Field::Tres], "sacct")?;
        let nodes = self.listings.hosts.expand(cell(Field::Nodes))?;
        let state = cell(Field::State).split([' ', '+']).next().unwrap_or_default().to_uppercase();
        let has_started = !nodes.is_empty() && !is_pending(&state);
        let mut per_node = gres::parse(cell(Field::Gres))?;
        let node_count = if has_started { nodes.len() as u32 } else { cell(Field::NodeCount).parse().unwrap_or(1) };
        for gres in &mut per_node {
            gres.count = gres.count.saturating_mul(node_count);
        }
        let is_request = !has_started && !cell(Field::RequestedTres).is_empty() && !row.is_cut(Field::RequestedTres);
        let tres = cell(if is_request { Field::RequestedTres } else { Field::Tres });
        let (total, resources) = self.tres.read(tres)?;
        let cpus = gres::resources_of(cell(Field::Cpus).parse().ok(), None);
        // squeue prints the reason in place of the nodes of a job that waits.
        let in_parentheses = cell(Field::Nodes).strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        let reason = in_parentheses.filter(|&reason| reason != "null").unwrap_or(cell(Field::Reason));
        let eligible = times::known(cell(Field::Eligible), self.zone);
        let limit_in_minutes = times::limit_in_minutes(cell(Field::TimeLimitInMinutes).parse().ok());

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
            None if start.is_some() && !is_running && has_started => {
                return Err(format!("job {id} is {state} but has no end time"));
            }
            _ => {}
        }
        self.has_local_times |= cell(Field::Start).contains(':');
        self.off_by_an_hour +=
            usize::from(end.zip(reached).is_some_and(|(end, reached)| (end - reached).abs() == HOUR));
        let text = |field| row.text(field);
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
            exit_code: exit_code_in(cell(Field::ExitCode)),
            submitted: times::earliest(moment(Field::Submit)?),
            eligible,
            is_ineligible: eligible.is_none() && self.header.has(Field::Eligible),
            reason: reason.to_owned(),
            time_limit: times::limit(cell(Field::TimeLimit)).or(limit_in_minutes),
            resources: resources.or(cpus),
            total: if total.is_empty() { per_node } else { total },
            is_snapshot: self.header.is_snapshot,
            as_of: reached.filter(|_| end.is_none()),
            trust: self.trust,
            state,
            start,
            end,
            suspended,
            nodes,
            ..Job::default()
        };
        self.listings.add_job(job);
        if self.header.is_snapshot && self.trust == Trust::SavedText {
            self.trust = Trust::AfterTypedText;
        }
        Ok(())
    }
}
