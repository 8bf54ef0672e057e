//! The `Key=Value` records of `scontrol show job`, `node` and `reservation`.

use gputhrift_model::keep::Keep;
use jiff::tz::TimeZone;

use super::{Job, Listings, Node, gres, hostlist, is_active, times};
use crate::error::SourceError;
use crate::files::blocks::Skipped;

const STARTS: [&str; 3] = ["JobId=", "NodeName=", "ReservationName="];

fn starts_record(line: &str) -> bool {
    STARTS.iter().any(|start| line.starts_with(start))
}

pub fn is_listing(head: &str) -> bool {
    head.lines().take(20).any(starts_record)
}

pub fn read(
    lines: impl Iterator<Item = (u64, Result<String, SourceError>)>,
    zone: &TimeZone,
    listings: &mut Listings,
    skipped: &mut Skipped,
) -> Result<&'static str, SourceError> {
    let mut finish = |record: Option<(u64, String)>| {
        if let Some((line, Err(cause))) = record.map(|(line, text)| (line, parse(&text, zone, listings))) {
            skipped.add(line, cause);
        }
    };
    let mut record: Option<(u64, String)> = None;
    for (number, line) in lines {
        let line = line?;
        // Until its user is given, a job's record is still in its name, which may hold anything.
        let is_in_name =
            record.as_ref().is_some_and(|(_, text)| text.starts_with("JobId=") && !text.contains("UserId="));
        match &mut record {
            _ if starts_record(&line) && !is_in_name => finish(record.replace((number, line))),
            Some((_, text)) => *text += &format!("\n{line}"),
            None => {}
        }
    }
    finish(record);
    Ok("scontrol")
}

struct Pairs<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Pairs<'a> {
    /// The first value, since later text such as a comment may look like any key.
    fn get(&self, key: &str) -> &'a str {
        self.0
            .iter()
            .find(|(known, _)| *known == key)
            .map_or("", |&(_, value)| if value == "(null)" { "" } else { value })
    }
}

pub fn parse(record: &str, zone: &TimeZone, listings: &mut Listings) -> Result<(), String> {
    let (before, rest) = record.split_once(" JobName=").unwrap_or((record, ""));
    let (name, after) =
        rest.split_at(rest.find("\n   UserId=").or_else(|| rest.find(" UserId=")).unwrap_or(0));
    let pairs = Pairs(
        before
            .split_whitespace()
            .chain(after.split_whitespace())
            .filter_map(|word| word.split_once('='))
            .collect(),
    );
    let moment = |key| times::moment(pairs.get(key), zone);
    match pairs.0.first() {
        Some(&("NodeName", name)) => listings.add_node(Node {
            name: name.to_owned(),
            gres: gres::parse(pairs.get("Gres"))?,
            state: pairs.get("State").to_owned(),
        }),
        Some(&("ReservationName", name)) => {
            let times = times::earliest(moment("StartTime")?).zip(times::earliest(moment("EndTime")?));
            listings.add_reservation(name, times, listings.hosts.expand(pairs.get("Nodes"))?);
        }
        _ => listings
            .add_job(Job { keep: Keep::in_comment(after), ..job(&pairs, name, zone, &listings.hosts)? }),
    }
    Ok(())
}

fn job(pairs: &Pairs, name: &str, zone: &TimeZone, hosts: &hostlist::Budget) -> Result<Job, String> {
    let (raw_id, state) = (pairs.get("JobId"), pairs.get("JobState"));
    if state.is_empty() || pairs.get("StartTime").is_empty() {
        return Err(format!("the record of job {raw_id} is cut off"));
    }
    let id = match (pairs.get("ArrayJobId"), pairs.get("HetJobId")) {
        ("", "") => raw_id.to_owned(),
        ("", leader) => format!("{leader}+{}", pairs.get("HetJobOffset")),
        (array, _) => format!("{array}_{}", pairs.get("ArrayTaskId")),
    };
    let moment = |key| times::moment(pairs.get(key), zone);
    let elapsed = times::duration(pairs.get("RunTime"));
    let (start, end) = times::run(
        moment("StartTime")?,
        moment("EndTime")?.filter(|_| !is_active(state) || state == "COMPLETING"),
        elapsed,
    );
    let suspend_time = times::earliest(moment("SuspendTime")?);
    let mut by_node = Vec::new();
    let mut nodes = "";
    // The details come before any text that a user wrote.
    for &(key, value) in
        pairs.0.iter().take_while(|(key, _)| !["Command", "Comment", "WorkDir"].contains(key))
    {
        match key {
            "Nodes" => nodes = value,
            "GRES" | "GRES_IDX" => {
                let gres = gres::parse(value)?;
                by_node.extend(hosts.expand(nodes)?.into_iter().map(|node| (node, gres.clone())));
            }
            _ => {}
        }
    }
    let total = [pairs.get("AllocTRES"), pairs.get("TRES"), pairs.get("JOB_GRES")]
        .map(gres::parse)
        .into_iter()
        .collect::<Result<Vec<_>, _>>()?;
    Ok(Job {
        id,
        raw_id: raw_id.to_owned(),
        name: name.trim().to_owned(),
        user: pairs.get("UserId").split('(').next().unwrap_or_default().to_owned(),
        account: pairs.get("Account").to_owned(),
        cluster: String::new(),
        partition: pairs.get("Partition").to_owned(),
        qos: pairs.get("QOS").to_owned(),
        reservation: pairs.get("Reservation").to_owned(),
        state: state.to_owned(),
        submitted: times::earliest(moment("SubmitTime")?),
        start,
        end,
        suspended: super::suspension(
            state,
            start,
            suspend_time,
            times::duration(pairs.get("SecsPreSuspend")).unwrap_or(0),
        ),
        as_of: start.zip(elapsed).map(|(start, elapsed)| start + elapsed),
        nodes: hosts.expand(pairs.get("NodeList"))?,
        total: total.into_iter().map(gres::without_repeats).find(|gres| !gres.is_empty()).unwrap_or_default(),
        by_node,
        is_snapshot: true,
        changed_at: suspend_time,
        keep: None,
    })
}
