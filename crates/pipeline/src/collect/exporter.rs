//! Serves the latest sample under dcgm-exporter's names.

use std::fmt::Write;
use std::net::SocketAddr;
use std::time::Instant;

use gputhrift_sources::nvml::Snapshot;
use tiny_http::{Header, Response, Server};

use super::by_holder;
use crate::error::Error;

type Value = fn(&Snapshot) -> Option<f64>;

const METRICS: [(&str, Value); 7] = [
    ("DCGM_FI_DEV_GPU_UTIL", |card| card.utilisation.map(f64::from)),
    ("DCGM_FI_DEV_MEM_COPY_UTIL", |card| card.memory_utilisation.map(f64::from)),
    ("DCGM_FI_DEV_ENC_UTIL", |card| card.encoder.map(f64::from)),
    ("DCGM_FI_DEV_DEC_UTIL", |card| card.decoder.map(f64::from)),
    ("DCGM_FI_DEV_FB_USED", |card| card.memory_used_mib.map(|mib| mib as f64)),
    ("DCGM_FI_DEV_POWER_USAGE", |card| card.power_w),
    ("DCGM_FI_DEV_POWER_MGMT_LIMIT", |card| card.power_limit_w),
];

pub struct Exporter(Server);

impl Exporter {
    pub fn bind(address: SocketAddr) -> Result<Self, Error> {
        Server::http(address)
            .map(Self)
            .map_err(|error| Error::Failure(format!("cannot listen on {address}: {error}")))
    }

    pub fn address(&self) -> String {
        self.0.server_addr().to_string()
    }

    pub fn serve(&self, node: &str, cards: &[Snapshot], until: Instant) {
        let page = page(node, cards);
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            let Ok(Some(request)) = self.0.recv_timeout(left) else { continue };
            let response = match request.url().split('?').next() {
                Some("/metrics") => Response::from_string(&page),
                _ => Response::from_string("The metrics are at /metrics.\n").with_status_code(404),
            };
            let kind: Header = "Content-Type: text/plain; version=0.0.4; charset=utf-8"
                .parse()
                .expect("the header is well formed");
            // A scraper that has gone away is no reason to stop sampling.
            _ = request.respond(response.with_header(kind));
        }
    }
}

fn page(node: &str, cards: &[Snapshot]) -> String {
    let mut page = String::new();
    for (name, value) in METRICS {
        _ = writeln!(page, "# TYPE {name} gauge");
        for (card, holder, value) in
            by_holder(cards).filter_map(|(card, holder)| Some((card, holder, value(card)?)))
        {
            let labels = [
                ("gpu", card.index.to_string()),
                ("UUID", card.uuid.clone()),
                ("device", card.device_file.map(|number| format!("nvidia{number}")).unwrap_or_default()),
                ("modelName", card.model.clone()),
                ("Hostname", node.to_owned()),
                ("gputhrift_user", holder.user),
                (if holder.is_slurm_job { "hpc_job" } else { "gputhrift_workload" }, holder.workload),
            ];
            let escaped = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            let labels: Vec<String> = labels
                .iter()
                .filter(|(_, text)| !text.is_empty())
                .map(|(key, text)| format!("{key}=\"{}\"", escaped(text)))
                .collect();
            _ = writeln!(page, "{name}{{{}}} {value}", labels.join(","));
        }
    }
    page
}
