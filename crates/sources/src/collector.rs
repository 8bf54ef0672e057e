//! Gathers the samples and the roster of one run side by side.

use std::sync::{Arc, Mutex};

use gputhrift_io::http::Secrets;
use gputhrift_io::settings::PrometheusSettings;
use gputhrift_io::{Input, Progress, ReadLog, SourceError, locked};
use gputhrift_model::time::Millis;
use gputhrift_schedulers::RosterCollector;
use gputhrift_schedulers::settings::SlurmSettings;
use gputhrift_telemetry::Telemetry;
use gputhrift_telemetry::prometheus::{self, FetchWindow};

use crate::ReadOptions;

pub struct Collector {
    pub roster: RosterCollector,
    pub(crate) samples: gputhrift_telemetry::SampleCollector,
    pub(crate) log: Arc<ReadLog>,
    pub(crate) bills: Mutex<Vec<Input>>,
    /// The encoding that the user chose for input files.
    pub(crate) encoding: Option<String>,
}

impl Collector {
    pub fn new(options: ReadOptions) -> Self {
        let log = Arc::<ReadLog>::default();
        Self {
            roster: RosterCollector::new(options.listings(), log.clone()),
            samples: gputhrift_telemetry::SampleCollector::new(options.samples(), log.clone()),
            log,
            bills: Mutex::default(),
            encoding: options.table.encoding,
        }
    }

    /// Everything read from now on belongs to this cluster, whatever it says itself.
    pub fn enter_cluster(&mut self, name: &str, slurm: &SlurmSettings) {
        self.hand_over_state_metrics();
        self.roster.enter_cluster(name, slurm);
        self.samples.enter_cluster(name);
    }

    pub fn read_prometheus(
        &self,
        url: &str,
        settings: &PrometheusSettings,
        secrets: &Secrets,
        wanted: FetchWindow,
        progress: &dyn Progress,
    ) -> Result<(), SourceError> {
        let allocation_edges = || {
            self.hand_over_state_metrics();
            self.roster.allocation_edges()
        };
        prometheus::read(url, settings, secrets, wanted, &self.samples, &allocation_edges, progress)
    }

    pub fn earliest_sample(&self) -> Option<Millis> {
        self.samples.earliest_sample()
    }

    pub fn finish(self) -> Result<Telemetry, SourceError> {
        self.hand_over_state_metrics();
        let mut telemetry = self.samples.finish(self.roster.finish()?)?;
        telemetry.bills = std::mem::take(&mut *locked(&self.bills));
        Ok(telemetry)
    }

    /// kube-state-metrics arrives among the samples, but describes pods and nodes.
    fn hand_over_state_metrics(&self) {
        self.roster.add_state_metrics(self.samples.take_state_metrics());
    }
}
