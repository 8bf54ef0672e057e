//! Options that say how to reach a server and how to read a table. Each outranks its setting.

use std::path::PathBuf;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use gputhrift_model::settings::{ClusterSettings, DateOrder, DecimalMark, Reduce, Scale, Settings};
use gputhrift_pipeline::Inputs;
use gputhrift_sources::Secrets;

use super::key_and_value;

const SERVER: &str = "Prometheus, Thanos, Mimir or VictoriaMetrics";
const TABLES: &str = "Tables";

#[derive(Args)]
pub struct Sources {
    /// A SQLite file, or postgresql://user@host/database; `sync` fills it, and the others read it
    #[arg(long, value_name = "PATH|URL", help_heading = "History")]
    pub store: Option<String>,

    /// Ask Slurm, through sacct and scontrol or as the settings say
    #[arg(long, help_heading = "Schedulers")]
    slurm: bool,

    /// Ask Kubernetes, as kubectl would or as the settings say
    #[arg(long, help_heading = "Schedulers")]
    kubernetes: bool,

    /// The server's address, without /api/v1
    #[arg(long, value_name = "URL", help_heading = SERVER)]
    prometheus: Option<String>,

    /// Label matchers for every query, such as 'cluster="east"'
    #[arg(long, value_name = "MATCHERS", help_heading = SERVER)]
    selector: Option<String>,

    /// A file with the bearer token; or set GPUTHRIFT_PROMETHEUS_TOKEN
    #[arg(long, value_name = "FILE", help_heading = SERVER)]
    bearer_token_file: Option<PathBuf>,

    /// The user for basic authentication
    #[arg(long, value_name = "NAME", help_heading = SERVER)]
    username: Option<String>,

    /// A file with that user's password; or set GPUTHRIFT_PROMETHEUS_PASSWORD
    #[arg(long, value_name = "FILE", help_heading = SERVER)]
    password_file: Option<PathBuf>,

    /// The CA certificates to trust in place of the system's, as PEM
    #[arg(long, value_name = "FILE", help_heading = SERVER)]
    ca_file: Option<PathBuf>,

    /// A client certificate, as PEM
    #[arg(long, value_name = "FILE", help_heading = SERVER)]
    client_cert: Option<PathBuf>,

    /// Its key, unless the same file holds it
    #[arg(long, value_name = "FILE", help_heading = SERVER)]
    client_key: Option<PathBuf>,

    /// A header for every request, such as 'X-Scope-OrgID: gpu'
    #[arg(long, value_name = "NAME: VALUE", value_parser = header, help_heading = SERVER)]
    header: Vec<(String, String)>,

    /// Accept replies that the server marks as incomplete, with a warning
    #[arg(long, help_heading = SERVER)]
    allow_partial: bool,

    /// Whether the server sends five-minute summaries in place of most samples [default: auto, for long windows of large fleets that are scraped often]
    #[arg(long, value_name = "WHEN", value_parser = one_of(REDUCTIONS), help_heading = SERVER)]
    reduce: Option<Reduce>,

    /// Read a column under another name, such as gpu_util=Load
    #[arg(long, value_name = "OURS=THEIRS", value_parser = key_and_value, help_heading = TABLES)]
    column: Vec<(String, String)>,

    /// How to read 04/05/2026
    #[arg(long, value_name = "ORDER", value_parser = one_of(ORDERS), help_heading = TABLES)]
    date_order: Option<DateOrder>,

    /// The decimal mark, where numbers such as 1,234 leave it open
    #[arg(long, value_name = "MARK", value_parser = one_of(MARKS), help_heading = TABLES)]
    decimal: Option<DecimalMark>,

    /// Whether gpu_util, or DCGM_FI_DEV_GPU_UTIL_RATIO, runs to 100 or to 1
    #[arg(long, value_name = "SCALE", value_parser = one_of(SCALES), help_heading = TABLES)]
    util_scale: Option<Scale>,

    /// Whether tensor_active and dram_active run to 100 or to 1
    #[arg(long, value_name = "SCALE", value_parser = one_of(SCALES), help_heading = TABLES)]
    ratio_scale: Option<Scale>,

    /// A table of requests, tariffs, PUE, power curves, precision or storage; or a folder to scan for cold data
    #[arg(long, value_name = "FILE|DIR", help_heading = TABLES)]
    site: Vec<PathBuf>,

    /// Leave out rows and lines that cannot be read, and count them in a warning
    #[arg(long, help_heading = TABLES)]
    skip_bad_rows: bool,
}

const ORDERS: [(&str, DateOrder); 2] =
    [("day-first", DateOrder::DayFirst), ("month-first", DateOrder::MonthFirst)];
const MARKS: [(&str, DecimalMark); 2] = [("point", DecimalMark::Point), ("comma", DecimalMark::Comma)];
const REDUCTIONS: [(&str, Reduce); 3] =
    [("auto", Reduce::Auto), ("always", Reduce::Always), ("never", Reduce::Never)];
const SCALES: [(&str, Scale); 2] = [("percent", Scale::Percent), ("fraction", Scale::Fraction)];

impl Sources {
    pub fn names_any(&self, paths: &[PathBuf]) -> bool {
        !paths.is_empty() || self.prometheus.is_some() || self.slurm || self.kubernetes
    }

    /// The sources in the settings are read only when none is named here, so that one can be looked at alone.
    pub fn inputs(self, paths: Vec<PathBuf>, settings: &mut Settings) -> Inputs {
        fn outrank<T>(setting: &mut Option<T>, option: Option<T>) {
            *setting = option.or(setting.take());
        }
        let names_none = !self.names_any(&paths);
        let named = self.site.into_iter().filter(|path| {
            settings
                .site
                .tables
                .iter()
                .all(|known| known.canonicalize().ok() != path.canonicalize().ok() || !path.exists())
        });
        settings.site.tables.extend(named.collect::<Vec<_>>());
        let Settings { prometheus: server, table, .. } = settings;
        outrank(&mut server.selector, self.selector);
        outrank(&mut server.bearer_token_file, self.bearer_token_file);
        outrank(&mut server.username, self.username);
        outrank(&mut server.password_file, self.password_file);
        outrank(&mut server.ca_file, self.ca_file);
        outrank(&mut server.client_cert_file, self.client_cert);
        outrank(&mut server.client_key_file, self.client_key);
        server.headers.extend(self.header);
        server.allow_partial |= self.allow_partial;
        if let Some(reduce) = self.reduce {
            server.reduce = reduce;
            settings.cluster.iter_mut().for_each(|cluster| cluster.prometheus.reduce = reduce);
        }
        table.columns.extend(self.column);
        outrank(&mut table.date_order, self.date_order);
        outrank(&mut table.decimal, self.decimal);
        outrank(&mut table.util_scale, self.util_scale);
        outrank(&mut table.ratio_scale, self.ratio_scale);
        table.skip_bad_rows |= self.skip_bad_rows;

        let (prometheus, slurm, kubernetes) =
            (settings.prometheus.clone(), settings.slurm.clone(), settings.kubernetes.clone());
        let mut clusters =
            vec![ClusterSettings { name: String::new(), files: paths, prometheus, slurm, kubernetes }];
        if names_none {
            clusters.extend(settings.cluster.iter().cloned());
        } else {
            let named = &mut clusters[0];
            (named.prometheus.url, named.slurm.enabled, named.kubernetes.enabled) =
                (self.prometheus, self.slurm, self.kubernetes);
        }
        clusters.retain(ClusterSettings::has_a_source);
        let secret = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let secrets = Secrets {
            bearer_token: secret("GPUTHRIFT_PROMETHEUS_TOKEN"),
            password: secret("GPUTHRIFT_PROMETHEUS_PASSWORD"),
            slurm_token: secret("SLURM_JWT"),
        };
        Inputs { clusters, secrets, ..Inputs::default() }
    }
}

fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    choices: [(&'static str, T); N],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.map(|(name, _)| name))
        .map(move |name| choices[choices.iter().position(|choice| choice.0 == name).unwrap_or(0)].1)
}

fn header(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once([':', '=']).ok_or("a header looks like 'X-Scope-OrgID: gpu'")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}
