//! Against real servers on loopback: `scripts/services.sh install`, then
//! `cargo test --workspace -- --ignored services::`.

mod alerts;
mod fixes;
mod fixes_on_kubernetes;
mod fixes_on_slurm;
mod kubernetes;
mod nodes;
mod plans;
mod postgres;
mod prometheus;
mod queue;
mod reclaim;
pub mod reduction;
mod slurm;

use gputhrift_io::settings::PrometheusSettings;
use gputhrift_model::time::Millis;
use gputhrift_pipeline::{Audit, Error, Inputs, Request};
use gputhrift_scenario::from_server;
use gputhrift_schedulers::settings::ClusterSettings;
use gputhrift_sources::Secrets;
use gputhrift_testbed::{Server, output, script, wait_until};

fn services(arguments: &[&str]) -> String {
    output(script().args(arguments))
}

fn now() -> Millis {
    jiff::Timestamp::now().as_millisecond()
}

pub trait Metrics {
    fn audit(&self, scheme: &str, password: Option<&str>, request: Request) -> Result<Audit, Error>;
    /// This metrics server, beside a cluster's scheduler.
    fn beside(&self, cluster: &ClusterSettings) -> Inputs;
}

impl Metrics for Server {
    fn audit(&self, scheme: &str, password: Option<&str>, request: Request) -> Result<Audit, Error> {
        let secrets = Secrets { password: password.map(str::to_owned), ..Secrets::default() };
        from_server(format!("{scheme}://{}", self.address()), secrets, request)
    }

    fn beside(&self, cluster: &ClusterSettings) -> Inputs {
        let prometheus = PrometheusSettings { url: Some(self.address()), ..PrometheusSettings::default() };
        Inputs { clusters: vec![ClusterSettings { prometheus, ..cluster.clone() }], ..Inputs::default() }
    }
}
