//! YAML documents, with those that ConfigMaps and lists hold, and the GPU workloads among them.

use std::collections::BTreeMap;

use gputhrift_model::plan::Class;
use gputhrift_sources::yaml::{self, YamlError};
use serde_json::Value;

use crate::Place;

const TRAINING_KINDS: [&str; 5] = ["PyTorchJob", "TFJob", "MPIJob", "TrainJob", "JobSet"];
const SERVING_KINDS: [&str; 3] = ["InferenceService", "Service", "LeaderWorkerSet"];
pub const TRAINING_WORDS: [&str; 5] =
    ["torchrun", "deepspeed", "accelerate launch", "torch.distributed", "train.py"];

pub struct Document<'a> {
    pub place: Place<'a>,
    /// Its key, if a ConfigMap holds it.
    pub key: String,
    pub value: Value,
}

#[derive(Default)]
pub struct Manifests<'a>(pub Vec<Document<'a>>);

pub struct Workload<'a> {
    pub place: Place<'a>,
    pub kind: &'a str,
    pub name: &'a str,
    pub namespace: &'a str,
    /// Its label's, or else its namespace.
    pub tenant: &'a str,
    pub class: Option<Class>,
    pub pod: &'a Value,
    /// The most that one container asks for, by resource.
    pub gpus: BTreeMap<&'a str, f64>,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

pub fn is_yaml(file: &str, text: &str) -> bool {
    let starts_an_object =
        |line: &str| ["apiVersion:", "kind:", "version: v1", "{"].iter().any(|start| line.starts_with(start));
    [".yaml", ".yml", ".json"].iter().any(|ending| file.ends_with(ending))
        || !text.starts_with("#!") && text.lines().any(starts_an_object)
}

/// All that lies in it, itself too.
pub fn within(value: &Value) -> Vec<&Value> {
    let mut all = vec![value];
    let mut next = 0;
    while let Some(&value) = all.get(next) {
        all.extend(items(value).chain(fields(value).map(|(_, inner)| inner)));
        next += 1;
    }
    all
}

impl Document<'_> {
    pub fn kind(&self) -> &str {
        text(&self.value["kind"])
    }

    pub fn name(&self) -> &str {
        text(&self.value["metadata"]["name"])
    }

    pub fn namespace(&self) -> &str {
        self.value["metadata"]["namespace"].as_str().unwrap_or("default")
    }
}

impl<'a> Manifests<'a> {
    /// Returns whether it had anything that a rule looks at.
    pub fn read(&mut self, file: &'a str, all: &str) -> Result<bool, String> {
        let (before, mut line) = (self.0.len(), 1);
        let lines: Vec<&str> = all.lines().collect();
        for part in lines.split(|line| line.trim_end() == "---") {
            let values = yaml::documents(&part.join("\n")).map_err(|YamlError { cause, .. }| {
                let hint =
                    if all.contains("{{") { "; render a Helm chart first, with `helm template`" } else { "" };
                format!("{file}: the YAML from line {line} on cannot be read: {cause}{hint}")
            })?;
            let lead = part.iter().take_while(|line| line.trim().is_empty() || line.starts_with('#')).count();
            values
                .into_iter()
                .for_each(|value| self.add(Place { file, line: line + lead }, String::new(), value));
            line += part.len() + 1;
        }
        Ok(self.0.len() > before)
    }

    fn add(&mut self, place: Place<'a>, key: String, mut value: Value) {
        if text(&value["kind"]).ends_with("List") {
            return items(&value["items"].take())
                .for_each(|item| self.add(place, String::new(), item.clone()));
        }
        // Helm values hold the same files as a ConfigMap does.
        for (key, inner) in [&value["data"], &value["config"]["map"]]
            .into_iter()
            .flat_map(fields)
            .filter(|(_, inner)| text(inner).contains("version:"))
        {
            yaml::documents(text(inner))
                .into_iter()
                .flatten()
                .for_each(|inner| self.add(place, key.clone(), inner));
        }
        if ["kind", "sharing", "flags", "mig-configs", "vgpu-configs"]
            .iter()
            .any(|field| value.get(field).is_some())
        {
            self.0.push(Document { place, key, value });
        }
    }

    pub fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Document<'a>> {
        self.0.iter().filter(move |document| document.kind() == kind)
    }

    /// Each pod template that asks for a GPU, whatever kind of object has it.
    pub fn workloads(&self, class_label: &str) -> Vec<Workload<'_>> {
        let mut workloads = Vec::new();
        for document in &self.0 {
            let inside = within(&document.value);
            let label = |keys: &[&str]| {
                inside.iter().find_map(|value| keys.iter().find_map(|&key| value["labels"][key].as_str()))
            };
            // KServe's predictor has a model in place of containers.
            for &pod in inside
                .iter()
                .filter(|value| value["containers"].is_array() || value["model"]["resources"].is_object())
            {
                let containers = || items(&pod["containers"]).chain([&pod["model"]]);
                let mut gpus: BTreeMap<&str, f64> = BTreeMap::new();
                let asked = containers()
                    .flat_map(|container| ["limits", "requests"].map(|side| &container["resources"][side]))
                    .flat_map(fields);
                for (resource, count) in asked.filter_map(|(resource, count)| {
                    Some((resource.strip_prefix("nvidia.com/")?, number(count).filter(|&count| count > 0.0)?))
                }) {
                    gpus.entry(resource).and_modify(|most| *most = count.max(*most)).or_insert(count);
                }
                gpus.retain(|resource, _| {
                    resource.starts_with("mig-") || ["gpu", "gpu.shared"].contains(resource)
                });
                let takes_traffic = containers().any(|container| {
                    container["readinessProbe"].is_object() || container["ports"].is_array()
                });
                let by_kind = match document.kind() {
                    kind if TRAINING_KINDS.contains(&kind)
                        || TRAINING_WORDS.iter().any(|word| pod.to_string().contains(word)) =>
                    {
                        Some(Class::Training)
                    }
                    kind if SERVING_KINDS.contains(&kind) || kind == "Deployment" && takes_traffic => {
                        Some(Class::Serving)
                    }
                    _ => None,
                };
                workloads.extend((!gpus.is_empty()).then(|| Workload {
                    place: document.place,
                    kind: document.kind(),
                    name: document.name(),
                    namespace: document.namespace(),
                    tenant: label(&["tenant", "team"]).unwrap_or(document.namespace()),
                    class: label(&[class_label]).and_then(Class::named).or(by_kind),
                    pod,
                    gpus,
                }));
            }
        }
        workloads
    }
}

impl Workload<'_> {
    pub fn title(&self) -> String {
        format!("{} {}/{}", self.kind, self.namespace, self.name)
    }

    /// Unless its node selector contradicts these labels.
    pub fn may_run_with(&self, labels: &Value) -> bool {
        fields(&self.pod["nodeSelector"])
            .all(|(key, value)| labels.get(key).is_none_or(|other| other == value))
    }
}
