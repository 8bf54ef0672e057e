//! What to read, and reading all of it into one collector.

use std::fmt::Write;
use std::path::PathBuf;

use gputhrift_model::roster::Roster;
use gputhrift_model::time::{DAY, Interval, MINUTE, Millis, SECOND};
use gputhrift_schedulers::settings::ClusterSettings;
use gputhrift_schedulers::{LiveQuery, has_accounting, has_scheduler, read_live};
use gputhrift_sources::prometheus::FetchWindow;
use gputhrift_sources::{Collector, Input, Progress, ReadOptions, Secrets, Telemetry, read_inputs, read_paths};
use gputhrift_store::Location;

use crate::error::Error;
use crate::judging::{refuse_long_window, refuse_the_future};
use crate::period::Period;
use crate::request::Request;

/// How far back Slurm is asked when neither a window nor telemetry says.
pub const USUAL_ACCOUNTING: i64 = 30 * DAY;

#[derive(Clone, Default)]
pub struct Inputs {
    /// One without a name keeps whatever cluster names its sources give, and must come first.
    pub clusters: Vec<ClusterSettings>,
    pub streams: Vec<Input>,
    /// Site tables, beside those that the settings name.
    pub site: Vec<Input>,
    pub secrets: Secrets,
    pub simulated: bool,
    /// If set, the store is read instead of all other sources.
    pub store: Option<Location>,
    /// A server without samples in the window is no error.
    pub may_be_empty: bool,
    /// Devices are watched moment by moment, and nothing is fetched beside the window.
    pub for_reclaim: bool,
    /// Slurm's accounting is asked only about the jobs that run at the end of the window.
    pub skips_ended_jobs: bool,
}

impl Inputs {
    pub fn files(files: Vec<PathBuf>) -> Self {
        Self { clusters: vec![ClusterSettings { files, ..ClusterSettings::default() }], ..Self::default() }
    }

    pub fn has_server(&self) -> bool {
        self.clusters.iter().any(|cluster| cluster.prometheus.url.is_some())
    }

    pub fn is_live(&self) -> bool {
        self.has_server() || self.clusters.iter().any(has_scheduler)
    }

    pub fn has_a_source(&self) -> bool {
        !self.clusters.is_empty() || !self.streams.is_empty()
    }

    pub(crate) fn refuse_nothing(&self) -> Result<(), Error> {
        if !self.has_a_source() {
            let cause = "there is nothing to read; name files or folders, or give --prometheus URL, --slurm or \
                 --kubernetes. `gputhrift init` looks for sources, and `gputhrift demo` runs without any";
            return Err(Error::BadInput(cause.to_owned()));
        }
        Ok(())
    }

    pub(crate) fn only_schedulers(&self) -> Self {
        let mut clusters = self.clusters.clone();
        for cluster in &mut clusters {
            cluster.files.clear();
            cluster.prometheus.url = None;
        }
        Self { clusters, secrets: self.secrets.clone(), ..Self::default() }
    }

    /// Reads the nodes and workloads that the schedulers list now.
    pub(crate) fn inventory(&self, request: &Request, progress: &dyn Progress) -> Result<Roster, Error> {
        let mut request =
            Request { period: Period::Between { from: Some(request.now - MINUTE), to: None }, ..request.clone() };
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
        self.refuse_nothing()?;
        let now = request.now;
        let (from, to) = request.period.ends(now);
        if self.is_live() {
            request.period = Period::Between { from, to };
            refuse_the_future(from, request)?;
            refuse_long_window(from, to.unwrap_or(now), request)?;
        }
        let to = to.unwrap_or(now).min(now);
        let margin = if self.for_reclaim { 0 } else { request.margin() };
        let mut collector = Collector::new(options);
        read_inputs(&self.streams, &collector, progress)?;
        for cluster in &self.clusters {
            if !cluster.name.is_empty() {
                collector.enter_cluster(&cluster.name, &cluster.slurm);
            }
            read_paths(&cluster.files, &collector, progress)?;
            let present = LiveQuery { now, history: None, secrets: &self.secrets };
            read_live(cluster, present, &collector.roster)?;
            let read_accounting = |from: Millis, lead: Millis| {
                let from = if self.skips_ended_jobs { to - SECOND } else { from };
                let times = Interval::new(from - lead, (to + lead).min(now));
                read_live(cluster, LiveQuery { history: Some(times), ..present }, &collector.roster)
            };
            if let Some(from) = from {
                // The jobs beside a window explain the labels at its edges.
                read_accounting(from, if cluster.prometheus.url.is_some() { margin } else { 0 })?;
            }
            // Without a start, the samples say how far back accounting is read.
            let accounting_follows = has_accounting(cluster) && from.is_none();
            if let Some(url) = &cluster.prometheus.url {
                let may_be_empty = self.may_be_empty || has_scheduler(cluster);
                let may_reduce = !self.for_reclaim && !accounting_follows;
                let wanted = FetchWindow { from, to, margin, now, may_be_empty, may_reduce };
                collector.read_prometheus(url, &cluster.prometheus, &self.secrets, wanted, progress)?;
            }
            if accounting_follows {
                let from = collector.earliest_sample().unwrap_or(to - USUAL_ACCOUNTING);
                read_accounting(from, 0)?;
                // Jobs that began earlier are listed too, but not those that ended earlier.
                if let Period::Between { from: start @ None, .. } = &mut request.period {
                    *start = Some(from);
                }
            }
        }
        Ok((collector.finish()?, self.has_server() && to + margin < now))
    }
}

/// The key under which the store keeps its sync position, so that other servers start from the beginning.
/// A URL may hold a secret, so only its host and path count.
pub fn source_name(clusters: &[ClusterSettings]) -> String {
    let mut name = String::new();
    for ClusterSettings { name: cluster, prometheus, slurm, kubernetes, .. } in clusters {
        let url = prometheus
            .url
            .as_deref()
            .map(|url| url.split('?').next().unwrap_or(url))
            .and_then(|url| url.rsplit(['@']).next());
        let schedulers = [(slurm.enabled, " slurm"), (kubernetes.enabled, " kubernetes")]
            .map(|(is_on, word)| if is_on { word } else { "" });
        let narrowed = [prometheus.selector.as_deref(), kubernetes.context.as_deref()].map(Option::unwrap_or_default);
        if url.is_some() || slurm.enabled || kubernetes.enabled {
            _ = write!(
                name,
                "{cluster}({}{} {narrowed:?})",
                url.unwrap_or_default().trim_end_matches('/'),
                schedulers.concat()
            );
        }
    }
    name
}
