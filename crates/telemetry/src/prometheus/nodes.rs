//! Lists the nodes of which a server has GPU series, so that a reader can ask for only some of them.

use gputhrift_io::SourceError;
use gputhrift_io::http::{Client, Secrets};
use gputhrift_io::settings::PrometheusSettings;
use gputhrift_model::signal::Signal;
use gputhrift_model::time::Interval;

use super::API;
use super::query::Querier;
use crate::exporters::{Exporters, Profile, node_labels, without_port};
use crate::identity::is_placeholder_host;
use crate::settings::LabelSettings;

/// Some nodes, by the values of the label that names them. Series without that label count as theirs too.
#[derive(Clone, Debug)]
pub struct NodeSelection {
    pub label: String,
    pub values: Vec<String>,
}

impl NodeSelection {
    /// The name of the node that has this value.
    pub fn name<'a>(&self, value: &'a str) -> &'a str {
        if self.label.ends_with("instance") { without_port(value) } else { value }
    }
}

/// All nodes of this time, from the server's index. No samples are read.
pub fn nodes(
    url: &str,
    settings: &PrometheusSettings,
    secrets: &Secrets,
    labels: &LabelSettings,
    times: Interval,
) -> Result<NodeSelection, SourceError> {
    let client = Client::new(API, url, settings, secrets)?;
    let querier = Querier::new(&client, settings)?;
    let exporters = Exporters::built_in();
    let values_of = |label: &str, metrics: &_| {
        let mut values = querier.label_values(label, metrics, times).ok_or_else(|| {
            // A server that is down gives the better message here.
            super::time(url, settings, secrets).err().unwrap_or_else(|| {
                let cause = format!("the server did not list all values of the label `{label}`, which a shard needs");
                SourceError::input(&client.name, cause)
            })
        })?;
        values.remove("");
        Ok::<_, SourceError>(Vec::from_iter(values))
    };
    let names_no_node = |value: &String| {
        let mut own_names = exporters.profiles().iter().flat_map(Profile::own_names);
        labels.node.is_none() && (is_placeholder_host(value) || own_names.any(|own| value.contains(own)))
    };
    // One metric of each GPU is enough to try a label.
    let activity = exporters.metrics().filter(|metric| [Signal::Utilization, Signal::Engine].contains(&metric.signal));
    let activity = querier.select(activity.map(|metric| &metric.name), times);
    let mut label = "instance".to_owned();
    for candidate in node_labels(exporters.profiles(), labels) {
        let values = values_of(&candidate, &activity)?;
        if !values.is_empty() && !values.iter().any(names_no_node) {
            label = candidate;
            break;
        }
    }
    let values = values_of(&label, &querier.select(exporters.metric_names(), times))?;
    Ok(NodeSelection { label, values })
}
