//! The planner and the calculators, from a request's parameters. None of them names a file.

use std::time::Duration;

use clap::{Command, FromArgMatches, Subcommand};
use gputhrift_levers::whatif::{Question, between};
use gputhrift_model::plan::{Class, Platform};
use gputhrift_pipeline::plan::files::{self, SavedPlan};
use gputhrift_pipeline::plan::whatif::{self, Trial};
use gputhrift_pipeline::plan::{self, PlanRequest, Sketch};
use gputhrift_pipeline::{Inputs, site};
use gputhrift_report::Format;
use gputhrift_report::plan::PlanReport;
use gputhrift_sources::{Input, Silent};

use crate::call::Call;
use crate::reply::{Answer, Failure, Reply};

pub const PARAMETERS: [&str; 12] = [
    "source",
    "gpu",
    "count",
    "memory",
    "compute",
    "duty",
    "class",
    "tenants",
    "workloads",
    "headroom",
    "platform",
    "gpus_per_node",
];
pub const SHARING: &str = "sharing";
const MOST_REPLICAS: f64 = 10_000.0;

fn alone<T>(call: &Call, work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    let _turn = call
        .site
        .solver
        .try_acquire()
        .map_err(|_| Failure::new(429, "Another plan is being made. Try again in a few seconds."))?;
    work()
}

fn count(call: &Call, name: &str, most: f64) -> Result<Option<u32>, Failure> {
    call.parsed(name, |text| {
        text.parse::<u32>()
            .ok()
            .filter(|&count| (1.0..=most).contains(&f64::from(count)))
            .ok_or(format!("it is a whole number from 1 to {most}"))
    })
}

fn sketch(call: &Call) -> Result<Sketch, Failure> {
    Ok(Sketch {
        count: Some(count(call, "count", MOST_REPLICAS)?.ok_or_else(|| Failure::bad("`count` is missing"))?),
        memory_gib: call.parsed("memory", between(0.0, 4_096.0))?,
        compute: call.parsed("compute", between(0.0, 1.0))?,
        duty: call.parsed("duty", between(0.0, 1.0))?,
        class: call.parsed("class", |name| {
            Class::named(name).ok_or("it is training, serving, batch or interactive")
        })?,
        tenants: count(call, "tenants", MOST_REPLICAS)?,
    })
}

pub fn plan(call: &Call) -> Result<PlanReport, Failure> {
    let platform = |name: &str| {
        Platform::ALL.into_iter().find(|one| one.name() == name).ok_or("it is bare, kubernetes, slurm or vm")
    };
    let mut asked = PlanRequest {
        gpu: call.get("gpu").map(str::to_owned),
        platform: call.parsed("platform", platform)?,
        gpus_per_node: count(call, "gpus_per_node", 1_024.0)?,
        headroom: call.parsed("headroom", between(0.0, 1.0))?,
        time_limit: Some(Duration::from_secs_f64(call.site.settings().server.solver_seconds)),
        most_replicas: Some(MOST_REPLICAS as usize),
        ..PlanRequest::default()
    };
    let (mut inputs, mut request) = (Inputs::default(), call.site.request());
    match call.get("source").unwrap_or(if call.get("workloads").is_some() { "table" } else { "alike" }) {
        "alike" => asked.sketch = Some(sketch(call)?),
        "table" => inputs.streams.push(Input::bytes("the table", call.required("workloads")?.as_bytes())),
        "fleet" => {
            // This tells of a period that is too long or empty, in words that any viewer may read.
            call.audit(call.period()?)?;
            (inputs, request) = (call.site.stored(), call.request()?);
        }
        _ => return Err(Failure::bad("`source` is alike, table or fleet")),
    }
    alone(call, || Ok(plan::plan(&inputs, &request, &asked, &Silent)?))
}

pub fn configuration(call: &Call) -> Answer {
    Reply::archive("plan.zip", &files::configuration(SavedPlan::of(plan(call)?))?)
}

/// Each with the flags that the command line has, but for those that name a file.
pub fn calculators() -> Vec<Command> {
    let flag = |name: &'static str, help: &'static str, usual: &'static str| {
        clap::Arg::new(name).long(name).help(help).default_value(usual)
    };
    let sharing =
        Command::new(SHARING).about("The same workloads on whole GPUs, MIG, MPS and time-slicing").args([
            flag("gpu", "The card", "h100"),
            flag("count", "How many workloads", "4"),
            flag("memory", "The memory of each, in GiB", "10"),
            flag("compute", "The part of a card that each needs while active", "1"),
            flag("duty", "The part of the time that each is active", "0.1"),
            flag("cards", "On how many cards", "1"),
        ]);
    let mut all: Vec<Command> =
        Question::augment_subcommands(Command::new("whatif")).get_subcommands().cloned().collect();
    all.insert(1, sharing);
    all
}

pub fn what_if(call: &Call, format: Format) -> Result<String, Failure> {
    let lever = call.required("lever")?;
    if lever == SHARING {
        let known =
            ["lever", "run", "gpu", "count", "memory", "compute", "duty", "class", "tenants", "cards"];
        if let Some((name, _)) = call.parameters.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            return Err(Failure::bad(format!("`{lever}` has no flag `{name}`")));
        }
        let own = sketch(call)?;
        let sketch =
            Sketch { tenants: own.tenants.or(Some(1)), class: own.class.or(Some(Class::Interactive)), ..own };
        let asked = PlanRequest {
            sketch: Some(sketch),
            gpu: call.get("gpu").map(str::to_owned),
            ..PlanRequest::default()
        };
        let cards = count(call, "cards", MOST_REPLICAS)?.map(|cards| cards as usize);
        let trial = Trial { cards, as_machines: false, switch_overhead: None, work_ms: 100.0, seed: 1 };
        return alone(call, || {
            Ok(whatif::sharing(&Inputs::default(), &call.site.request(), &asked, trial, &Silent)?
                .render(format))
        });
    }
    let command = Question::augment_subcommands(Command::new("whatif")).disable_help_subcommand(true);
    let own = command
        .find_subcommand(lever)
        .ok_or_else(|| Failure::bad(format!("there is no calculator `{lever}`")))?;
    let mut arguments = vec!["whatif".to_owned(), own.get_name().to_owned()];
    for (name, value) in call
        .parameters
        .iter()
        .filter(|(name, value)| !["lever", "run"].contains(&name.as_str()) && !value.is_empty())
    {
        // Only named flags, so that no value can be taken for a file.
        let flag = own
            .get_arguments()
            .find(|flag| flag.get_long() == Some(name))
            .ok_or_else(|| Failure::bad(format!("`{lever}` has no flag `{name}`")))?;
        match (flag.get_action().takes_values(), value.as_str()) {
            (true, _) => arguments.push(format!("--{name}={value}")),
            (false, "false") => {}
            (false, _) => arguments.push(format!("--{name}")),
        }
    }
    let question = command
        .clone()
        .try_get_matches_from(arguments)
        .and_then(|matches| Question::from_arg_matches(&matches));
    let question = question.map_err(|error| Failure::bad(first_paragraph(&error.to_string())))?;
    alone(call, || Ok(site::what_if(&question, call.site.settings().clone())?.render(format)))
}

/// The rest tells how to use the command line.
fn first_paragraph(message: &str) -> String {
    let words =
        message.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default().split_whitespace();
    words
        .collect::<Vec<_>>()
        .join(" ")
        .replace("<REQUESTS>", "--rate and --service-seconds")
        .replace("--", "")
}
