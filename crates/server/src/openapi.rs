//! The OpenAPI document, from the routes and the documents' own schemas.

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use crate::route::{Described, Route};

const REQUIRED: [&str; 3] = ["subject", "id", "lever"];

const ERRORS: &str = "An error: 400 for a bad request, 401 or 403 if access is denied, 404 if there is no data, \
    409 for a conflict, 429 while too many requests are waiting, or 503 if the server failed";

fn description(parameter: &str) -> &'static str {
    match parameter {
        "period" => "Accepts a value of `last` or of `month`. The default period is the last 30 days of data",
        "last" => "Length of a period that ends where the data ends, such as 12h or 7d",
        "month" => "A calendar month, such as 2026-04",
        "from" => "Start of the period, in the server's time zone unless the value has an offset",
        "to" => "End of the period (exclusive)",
        "tenant" | "user" | "workload" | "node" | "model" | "cluster" => {
            "Include only matching names. Repeat the parameter to match several; * and ? are wildcards"
        }
        "by" => "Up to three keys to group the breakdown by, such as tenant,day",
        "format" => "json (the default), or a download in html, markdown, csv or focus",
        "findings" => "List only this many of the largest findings in the JSON. All figures still count every finding",
        "limit" => "The most items on one page, up to 1000. Without it, the whole list is sent",
        "cursor" => {
            "Where the page starts. It is part of `next` in the previous page. If the list has changed since then, the \
             answer is 409"
        }
        "view" => "The kind of document: full, monthly, or statement for the one to send to a tenant",
        "table" => "The table to export as CSV: breakdown, findings or chargeback",
        "subject" => "The workload, as namespace/pod, a Slurm job ID, or tenant/workload",
        "id" => {
            "The ID of the finding. A bulk decision takes several, with commas between them. If one is written as \
             ID:STAGE, its stage is changed only if it is still that one"
        }
        "seen_stage" | "seen_assignee" | "seen_reason" | "seen_done_on" => {
            "The value that you last read in that field. If you send the same value as the new one, the field is \
             left alone. If someone else has changed the stage, the assignee or the reason that you change, the \
             answer is 409"
        }
        "stage" => "The finding's new stage: open, accepted, dismissed or done",
        "assignee" => "The person who is responsible for the finding. An empty value removes the assignee",
        "reason" => "The reason for the decision. Required when dismissing a finding",
        "done_on" => "When the fix was made. The default is now, unless the finding already has such a date",
        "for" => {
            "How long to keep the workload, such as 90m. The default is 4h. The workload's policy sets a limit, and \
             an earlier, longer request stands"
        }
        "lever" => "The calculator, such as checkpoint. `sharing` returns the document of `gputhrift whatif sharing`",
        "source" => {
            "What to plan for: alike (`count` identical replicas), table (the `workloads` parameter), or fleet \
             (what ran in the period)"
        }
        "workloads" => "A table of workloads, as CSV",
        _ => "Same as the flag of `gputhrift plan` with this name",
    }
}

pub fn document(routes: &[Route]) -> Value {
    let settings = SchemaSettings::draft2020_12()
        .for_serialize()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut generator = settings.into_generator();
    let mut paths = Map::new();
    for route in routes {
        if let Some(described) = route.described {
            paths.entry(route.path).or_insert(json!({}))[method(route)] = operation(route, described, &mut generator);
        }
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "gputhrift",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Later versions may add routes, parameters and fields, but will not rename or remove any.",
        },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "schemas": generator.take_definitions(true),
        },
    })
}

fn method(route: &Route) -> &'static str {
    if route.is_post { "post" } else { "get" }
}

fn content(schema: Value) -> Value {
    json!({ "application/json": { "schema": schema } })
}

fn operation(route: &Route, described: Described, generator: &mut SchemaGenerator) -> Value {
    let names = described.parameters.map_or(vec!["lever"], |lists| lists.concat());
    let error = json!({ "type": "object", "required": ["error"], "properties": { "error": { "type": "string" } } });
    let mut operation = json!({
        "operationId": format!("{}{}", method(route), route.path.replace("/api/v1", "").replace('/', "_")),
        "summary": described.summary,
        "responses": {
            "200": {
                "description": "Success. A tenant gets only its own data",
                "content": content((described.schema)(generator).into()),
            },
            "default": { "description": ERRORS, "content": content(error) },
        },
    });
    if route.is_post {
        operation["requestBody"] = request_body(&names);
    } else {
        operation["parameters"] = names.into_iter().map(query_parameter).collect();
    }
    operation
}

/// The first field is required.
fn request_body(names: &[&str]) -> Value {
    let property = |name: &&str| (name.to_string(), json!({ "type": "string", "description": description(name) }));
    let schema = json!({
        "type": "object",
        "required": [names[0]],
        "properties": names.iter().map(property).collect::<Map<_, _>>(),
        "additionalProperties": false,
    });
    json!({ "required": true, "content": content(schema) })
}

fn query_parameter(name: &str) -> Value {
    json!({
        "name": name,
        "in": "query",
        "required": REQUIRED.contains(&name),
        "description": description(name),
        "schema": { "type": "string" },
    })
}
