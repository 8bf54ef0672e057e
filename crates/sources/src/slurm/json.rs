//! The JSON of `--json` and of slurmrestd, from 21.08 to 25.11. Over those versions, numbers became objects
//! with a `set` flag and states became lists.

use std::io::BufReader;

use gputhrift_model::keep::Keep;
use gputhrift_model::time::{END_OF_TIME, Millis, SECOND};
use serde::Deserialize;
use serde_json::Value;

use super::{Job, Listings, Node, gres, hostlist, is_active, suspension};
use crate::collector::Collector;
use crate::error::SourceError;
use crate::files::Input;
use crate::files::blocks::Skipped;
use crate::progress::Progress;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Document {
    errors: Vec<Value>,
    jobs: Vec<JsonJob>,
    nodes: Vec<Value>,
    sinfo: Vec<Value>,
    reservations: Vec<Value>,
}

/// Accounting's fields, then the controller's. Naming them keeps the steps, which are most of a file, out of memory.
#[derive(Default, Deserialize)]
#[serde(default)]
struct JsonJob {
    job_id: Value,
    name: Value,
    account: Value,
    cluster: Value,
    partition: Value,
    qos: Value,
    nodes: Value,
    user: Value,
    state: Value,
    time: Value,
    tres: Value,
    array: Value,
    het: Value,
    reservation: Value,

    user_name: Value,
    job_state: Value,
    submit_time: Value,
    start_time: Value,
    end_time: Value,
    suspend_time: Value,
    pre_sus_time: Value,
    tres_alloc_str: Value,
    gres_detail: Value,
    array_job_id: Value,
    array_task_id: Value,
    het_job_id: Value,
    het_job_offset: Value,
    resv_name: Value,
    comment: Value,
}

/// Slurm's own marks for "no value" and "infinite" are the highest 32-bit numbers.
fn number(value: &Value) -> Option<i64> {
    let plain = if value.is_object() {
        value["number"].as_i64().filter(|_| value["set"] != false)
    } else {
        value.as_i64()
    };
    plain.filter(|number| (0..0xffff_fffe).contains(number))
}

fn moment(value: &Value) -> Option<Millis> {
    number(value).map(|seconds| seconds * SECOND).filter(|at| (1..END_OF_TIME).contains(at))
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => crate::files::text::composed(text),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join("+"),
        _ => String::new(),
    }
}

pub fn read(input: &Input, collector: &Collector, progress: &dyn Progress) -> Result<(), SourceError> {
    for document in
        serde_json::Deserializer::from_reader(BufReader::new(input.text(progress)?)).into_iter::<Document>()
    {
        let document =
            document.map_err(|error| SourceError::in_json(&input.name, "Slurm listing", &error))?;
        document.take(&input.name, collector)?;
    }
    Ok(())
}

impl Document {
    pub fn take(self, place: &str, collector: &Collector) -> Result<(), SourceError> {
        let said = |error: &Value| {
            format!("{} {}", text(&error["error"]), text(&error["description"])).trim().to_owned()
        };
        // Old versions report an empty result as an error.
        if let Some(error) = self.errors.iter().map(said).find(|error| !error.contains("Nothing found")) {
            return Err(SourceError::input(place, format!("Slurm's reply is an error: {error}")));
        }
        let (mut listings, mut skipped) = (Listings::default(), Skipped::default());
        let mut note = |position: usize, result: Result<(), String>| {
            result.unwrap_or_else(|cause| skipped.add_record(position + 1, cause))
        };
        for (position, job) in self.jobs.iter().enumerate() {
            note(position, job.read(&listings.hosts).map(|job| listings.add_job(job)));
        }
        let listed = self.nodes.iter().map(|node| {
            (
                vec![&node["name"]],
                &node["gres"],
                format!("{}+{}", text(&node["state"]), text(&node["state_flags"])),
            )
        });
        let grouped = self.sinfo.iter().map(|group| {
            (
                group["nodes"]["nodes"].as_array().into_iter().flatten().collect(),
                &group["gres"]["total"],
                text(&group["node"]["state"]),
            )
        });
        for (position, (names, gres, state)) in listed.chain(grouped).enumerate() {
            let add = |gres: Vec<_>| {
                names.into_iter().for_each(|name| {
                    listings.add_node(Node { name: text(name), gres: gres.clone(), state: state.clone() })
                })
            };
            note(position, gres::parse(&text(gres)).map(add));
        }
        for (position, entry) in self.reservations.iter().enumerate() {
            let times = moment(&entry["start_time"]).zip(moment(&entry["end_time"]));
            note(
                position,
                listings
                    .hosts
                    .expand(&text(&entry["node_list"]))
                    .map(|nodes| listings.add_reservation(&text(&entry["name"]), times, nodes)),
            );
        }
        listings.hand_over(place, "Slurm JSON", &skipped, collector)
    }
}

impl JsonJob {
    fn read(&self, hosts: &hostlist::Budget) -> Result<Job, String> {
        let raw_id = number(&self.job_id).ok_or("a job has no id")?;
        let either = |accounting: &Value, controller: &Value| {
            if accounting.is_null() { controller.clone() } else { accounting.clone() }
        };
        let group = |id: Value, member: Value| number(&id).filter(|&id| id > 0).zip(number(&member));
        let array = group(
            either(&self.array["job_id"], &self.array_job_id),
            either(&self.array["task_id"], &self.array_task_id),
        );
        let het = group(
            either(&self.het["job_id"], &self.het_job_id),
            either(&self.het["job_offset"], &self.het_job_offset),
        );
        let id = match (array, het) {
            (Some((array, task)), _) => format!("{array}_{task}"),
            (_, Some((leader, offset))) => format!("{leader}+{offset}"),
            _ => raw_id.to_string(),
        };
        let is_snapshot = self.time.is_null();
        let state = text(&either(&self.state["current"], &self.job_state))
            .split('+')
            .next()
            .unwrap_or_default()
            .to_owned();
        let start = moment(&either(&self.time["start"], &self.start_time));
        let end = moment(&either(&self.time["end"], &self.end_time))
            .filter(|_| !(is_snapshot && is_active(&state)));
        if start.zip(end).is_some_and(|(start, end)| end < start) {
            return Err(format!("job {id} ends before it starts"));
        }
        let seconds = |value: &Value| number(value).unwrap_or(0) * SECOND;
        let suspended = if is_snapshot {
            suspension(&state, start, moment(&self.suspend_time), seconds(&self.pre_sus_time))
        } else {
            seconds(&self.time["suspended"])
        };
        let allocated =
            self.tres["allocated"].as_array().into_iter().flatten().filter(|tres| tres["type"] == "gres");
        let tres: Vec<String> = allocated
            .map(|tres| format!("{}={}", text(&tres["name"]), number(&tres["count"]).unwrap_or(0)))
            .chain([text(&self.tres_alloc_str)])
            .collect();
        let nodes = hosts.expand(&text(&self.nodes))?;
        let details =
            self.gres_detail.as_array().filter(|details| details.len() == nodes.len()).into_iter().flatten();
        let by_node =
            nodes.iter().zip(details).map(|(node, detail)| Ok((node.clone(), gres::parse(&text(detail))?)));
        Ok(Job {
            id,
            raw_id: raw_id.to_string(),
            name: text(&self.name),
            user: text(&either(&self.user, &self.user_name)),
            account: text(&self.account),
            cluster: text(&self.cluster),
            partition: text(&self.partition),
            qos: text(&self.qos),
            reservation: text(&either(&self.reservation["name"], &self.resv_name)),
            submitted: moment(&either(&self.time["submission"], &self.submit_time)),
            as_of: start
                .filter(|_| end.is_none() && !is_snapshot)
                .map(|start| start + seconds(&self.time["elapsed"]) + suspended),
            total: gres::without_repeats(gres::parse(&tres.join(","))?),
            by_node: by_node.collect::<Result<_, String>>()?,
            state,
            start,
            end,
            suspended,
            nodes,
            is_snapshot,
            changed_at: moment(&self.suspend_time),
            keep: Keep::in_comment(&text(&either(&self.comment["job"], &self.comment))),
        })
    }
}
