//! The OpenAPI document, from the routes and the documents' own schemas.

use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use crate::routes::ROUTES;

const REQUIRED: [&str; 3] = ["subject", "id", "lever"];

fn meaning(parameter: &str) -> &'static str {
    match parameter {
        "period" => {
            "A value of `last` or of `month`. Without any, the period is the last 30 days of the data"
        }
        "last" => "Such as 12h or 7d, up to the end of the data",
        "month" => "Such as 2026-04",
        "from" => "The first moment, in the site's time zone unless it has an offset",
        "to" => "The first moment left out",
        "tenant" | "user" | "workload" | "node" | "model" | "cluster" => {
            "Only these. Repeat it for alternatives; * and ? are wildcards"
        }
        "by" => "The breakdown's keys, such as tenant,day",
        "format" => "json, or as a download html, markdown, csv or focus",
        "table" => "Which a CSV holds: breakdown, findings or chargeback",
        "subject" => "namespace/pod, a Slurm job id, or tenant/workload",
        "id" => "The finding's",
        "stage" => "open, accepted, dismissed or done",
        "assignee" => "Empty for nobody",
        "reason" => "Dismissing a finding needs one",
        "done_on" => "When the fix was made, if not now",
        "for" => "Such as 90m; 4h unless given. The site caps it",
        "lever" => "Such as checkpoint. `sharing` gives the document of `gputhrift whatif sharing`",
        "source" => {
            "alike, for `count` replicas; table, for `workloads`; or fleet, for what ran in the period"
        }
        "workloads" => "A table of workloads, as CSV",
        _ => "As the flag of `gputhrift plan`",
    }
}

pub fn document() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .for_serialize()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let (mut generator, mut paths) = (settings.into_generator(), Map::new());
    let content = |schema: Value| json!({ "application/json": { "schema": schema } });
    let error =
        json!({ "type": "object", "required": ["error"], "properties": { "error": { "type": "string" } } });
    for (route, described) in ROUTES.iter().filter_map(|route| Some((route, route.described?))) {
        let names = described.parameters.map_or(vec!["lever"], |lists| lists.concat());
        let mut operation = json!({
            "operationId": format!("{}{}", if route.is_post { "post" } else { "get" }, route.path.replace("/api/v1", "").replace('/', "_")),
            "summary": described.summary,
            "responses": {
                "200": { "description": "A tenant gets only its own rows", "content": content((described.schema)(&mut generator).into()) },
                "default": { "description": "400 for a bad request, 401 and 403 for access, 404 for no data, 429 while the solver is busy, 503 for a failure", "content": content(error.clone()) },
            },
        });
        if route.is_post {
            let properties: Map<_, _> = names
                .iter()
                .map(|&name| (name.to_owned(), json!({ "type": "string", "description": meaning(name) })))
                .collect();
            let schema = json!({ "type": "object", "required": [names[0]], "properties": properties, "additionalProperties": false });
            operation["requestBody"] = json!({ "required": true, "content": content(schema) });
        } else {
            let parameter = |name: &&str| json!({ "name": name, "in": "query", "required": REQUIRED.contains(name), "description": meaning(name), "schema": { "type": "string" } });
            operation["parameters"] = names.iter().map(parameter).collect();
        }
        paths.entry(route.path).or_insert(json!({}))[if route.is_post { "post" } else { "get" }] = operation;
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "gputhrift", "version": env!("CARGO_PKG_VERSION"), "description": "Later versions add routes, parameters and fields, and rename or remove none." },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": { "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } }, "schemas": generator.take_definitions(true) },
    })
}
