//! What to read, and reading all of it into one collector.

use std::path::PathBuf;

use gputhrift_model::roster::Roster;
use gputhrift_model::settings::ClusterSettings;
use gputhrift_model::time::{DAY, Interval, MINUTE};
use gputhrift_sources::prometheus::{self, Wanted};
use gputhrift_sources::{
    Collector, Input, Progress, ReadOptions, Secrets, Telemetry, kubernetes, read_inputs, read_paths, slurm,
};

use crate::audit::Request;
use crate::error::Error;
use crate::judging::refuse_the_future;
use crate::period::Period;

/// How far back Slurm is asked when neither a window nor telemetry says.
const USUAL_ACCOUNTING: i64 = 30 * DAY;

#[derive(Clone, Default)]
pub struct Inputs {
    /// One without a name keeps whatever cluster names its sources give, and must come first.
    pub clusters: Vec<ClusterSettings>,
    pub streams: Vec<Input>,
    pub secrets: Secrets,
    pub simulated: bool,
}

impl Inputs {
    pub fn files(files: Vec<PathBuf>) -> Self {
        Self { clusters: vec![ClusterSettings { files, ..ClusterSettings::default() }], ..Self::default() }
    }

    pub(crate) fn has_server(&self) -> bool {
        self.clusters.iter().any(|cluster| cluster.prometheus.url.is_some())
    }

    pub(crate) fn is_live(&self) -> bool {
        self.has_server()
            || self.clusters.iter().any(|cluster| cluster.slurm.enabled || cluster.kubernetes.enabled)
    }

    /// For the nodes that schedulers list now.
    pub(crate) fn inventory(&self, request: &Request, progress: &dyn Progress) -> Result<Roster, Error> {
        let mut request = Request {
            period: Period::Between { from: Some(request.now - MINUTE), to: None },
            ..request.clone()
        };
        Ok(self.read(request.read_options(), &mut request, progress)?.0.roster)
    }

    /// Also returns whether a server has later samples than were fetched. With a live source, `--last` is fixed
    /// to end now.
    pub(crate) fn read(
        &self,
        options: ReadOptions,
        request: &mut Request,
        progress: &dyn Progress,
    ) -> Result<(Telemetry, bool), Error> {
        if self.clusters.is_empty() && self.streams.is_empty() {
            let cause = "there is nothing to read; name files or folders, or give --prometheus URL, --slurm or \
                 --kubernetes. `gputhrift init` looks for them, and `gputhrift demo` needs none";
            return Err(Error::BadInput(cause.to_owned()));
        }
        let now = request.now;
        let (from, to) = request.period.ends(now);
        if self.is_live() {
            request.period = Period::Between { from, to };
            refuse_the_future(from, request)?;
        }
        let (to, margin) = (to.unwrap_or(now).min(now), request.margin());
        let mut collector = Collector::new(options);
        read_inputs(&self.streams, &collector, progress)?;
        for cluster in &self.clusters {
            if !cluster.name.is_empty() {
                collector.enter_cluster(&cluster.name, cluster.slurm.shards_per_gpu.map(u32::from));
            }
            read_paths(&cluster.files, &collector, progress)?;
            if let Some(url) = &cluster.prometheus.url {
                let has_other_sources = cluster.slurm.enabled || cluster.kubernetes.enabled;
                let wanted = Wanted { from, to, margin, now, has_other_sources };
                prometheus::read(url, &cluster.prometheus, &self.secrets, wanted, &collector, progress)?;
            }
            if cluster.slurm.enabled {
                let from = from.or(collector.earliest_sample()).unwrap_or(to - USUAL_ACCOUNTING);
                slurm::live::read(
                    &cluster.slurm,
                    self.secrets.slurm_token.as_deref(),
                    Interval::new(from, to),
                    now,
                    &collector,
                )?;
                // Jobs that began earlier are listed too, but not those that ended earlier.
                if let Period::Between { from: start @ None, .. } = &mut request.period {
                    *start = Some(from);
                }
            }
            if cluster.kubernetes.enabled {
                kubernetes::live::read(&cluster.kubernetes, now, &collector)?;
            }
        }
        Ok((collector.finish()?, self.has_server() && to + margin < now))
    }
}
