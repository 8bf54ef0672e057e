//! Against real servers on loopback: `scripts/services.sh install`, then
//! `cargo test --workspace -- --ignored services::`.

mod fixes;
mod focus;
mod kubernetes;
mod plans;
mod postgres;
mod prometheus;
mod reclaim;
pub mod reduction;
mod slurm;

use gputhrift_model::settings::{ClusterSettings, PrometheusSettings};
use gputhrift_model::time::Millis;
use gputhrift_pipeline::{Audit, Error, Inputs, Request};
use gputhrift_sources::Secrets;
use gputhrift_testbed::{Server, output, script, wait_until};

use crate::scenario::from_server;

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
