//! Options that say how to reach a server and how to read a table. Each overrides its setting.

use std::path::PathBuf;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use gputhrift_io::settings::{DateOrder, DecimalMark, Reduce, Scale};
use gputhrift_pipeline::Inputs;
use gputhrift_pipeline::Settings;
use gputhrift_schedulers::settings::ClusterSettings;
use gputhrift_sources::Secrets;
use gputhrift_sources::encoding::{self, UnknownEncoding};

use super::key_and_value;

const SERVER: &str = "Prometheus, Thanos, Mimir or VictoriaMetrics";
const TABLES: &str = "Tables";

#[derive(Args)]
pub struct Sources {
    /// The stored history: a SQLite file or postgresql://user@host/database. `sync` writes it, and other commands read
    /// it
    #[arg(long, value_name = "PATH|URL", help_heading = "History")]
    pub store: Option<String>,

    /// Read jobs and nodes from Slurm, with its commands or as configured under [slurm]
    #[arg(long, help_heading = "Schedulers")]
    slurm: bool,

    /// Read pods and nodes from Kubernetes, with your kubeconfig or as configured under [kubernetes]
    #[arg(long, help_heading = "Schedulers")]
    kubernetes: bool,

    /// Read GPU metrics from this server. Give its URL without /api/v1
    #[arg(long, value_name = "URL", help_heading = SERVER)]
    prometheus: Option<String>,

    /// Add these label matchers to every query, such as 'cluster="east"'
    #[arg(long, value_name = "MATCHERS", help_heading = SERVER)]
    selector: Option<String>,

    /// Read the bearer token from this file. You can also set GPUTHRIFT_PROMETHEUS_TOKEN
    #[arg(long, value_name = "FILE", help_heading = SERVER)]
    bearer_token_file: Option<PathBuf>,

    /// User name for basic authentication
    #[arg(long, value_name = "NAME", help_heading = SERVER)]
    username: Option<String>,

    /// Read the password for basic authentication from this file. You can also set GPUTHRIFT_PROMETHEUS_PASSWORD
    #[arg(long, value_name = "FILE", help_heading = SERVER)]
    password_file: Option<PathBuf>,

    /// Trust the CA certificates in this PEM file, not those of the system
    #[arg(long, value_name = "FILE", help_heading = SERVER)]
    ca_file: Option<PathBuf>,

    /// PEM file with a client certificate
    #[arg(long, value_name = "FILE", help_heading = SERVER)]
    client_cert: Option<PathBuf>,

    /// PEM file with the client certificate's key, if the certificate's file does not contain it
    #[arg(long, value_name = "FILE", help_heading = SERVER)]
    client_key: Option<PathBuf>,

    /// Add this header to every request, such as 'X-Scope-OrgID: gpu'
    #[arg(long, value_name = "NAME: VALUE", value_parser = header, help_heading = SERVER)]
    header: Vec<(String, String)>,

    /// Accept replies that the server marks as incomplete, with a warning
    #[arg(long, help_heading = SERVER)]
    allow_partial: bool,

    /// When to fetch five-minute summaries in place of most raw samples. Only `always` does so, which sends less
    /// data but takes longer [default: auto]
    #[arg(long, value_name = "WHEN", value_parser = one_of(REDUCTIONS), help_heading = SERVER)]
    reduce: Option<Reduce>,

    /// Say which of your columns holds a value. With gpu_util=Load, the column Load is read as gpu_util
    #[arg(long, value_name = "OURS=THEIRS", value_parser = key_and_value, help_heading = TABLES)]
    column: Vec<(String, String)>,

    /// The encoding of input files, such as windows-1252 or gbk [default: detected for each file]
    #[arg(long, value_name = "LABEL", value_parser = encoding_label, help_heading = TABLES)]
    encoding: Option<String>,

    /// How to read an ambiguous date, such as 04/05/2026
    #[arg(long, value_name = "ORDER", value_parser = one_of(ORDERS), help_heading = TABLES)]
    date_order: Option<DateOrder>,

    /// The decimal separator, for ambiguous numbers such as 1,234
    #[arg(long, value_name = "MARK", value_parser = one_of(MARKS), help_heading = TABLES)]
    decimal: Option<DecimalMark>,

    /// Whether gpu_util or DCGM_FI_DEV_GPU_UTIL_RATIO is a percentage (0 to 100) or a fraction (0 to 1)
    #[arg(long, value_name = "SCALE", value_parser = one_of(SCALES), help_heading = TABLES)]
    util_scale: Option<Scale>,

    /// Whether tensor_active and dram_active are percentages (0 to 100) or fractions (0 to 1)
    #[arg(long, value_name = "SCALE", value_parser = one_of(SCALES), help_heading = TABLES)]
    ratio_scale: Option<Scale>,

    /// Read a table of requests, electricity prices, PUE, power curves, precision or storage. A folder is scanned for
    /// unused data
    #[arg(long, value_name = "FILE|DIR", help_heading = TABLES)]
    site: Vec<PathBuf>,

    /// Skip rows and lines that cannot be read, and report their number in a warning
    #[arg(long, help_heading = TABLES)]
    skip_bad_rows: bool,
}

const ORDERS: [(&str, DateOrder); 2] = [("day-first", DateOrder::DayFirst), ("month-first", DateOrder::MonthFirst)];
const MARKS: [(&str, DecimalMark); 2] = [("point", DecimalMark::Point), ("comma", DecimalMark::Comma)];
const REDUCTIONS: [(&str, Reduce); 3] = [("auto", Reduce::Auto), ("always", Reduce::Always), ("never", Reduce::Never)];
const SCALES: [(&str, Scale); 2] = [("percent", Scale::Percent), ("fraction", Scale::Fraction)];

impl Sources {
    pub fn names_any(&self, paths: &[PathBuf]) -> bool {
        !paths.is_empty() || self.prometheus.is_some() || self.slurm || self.kubernetes
    }

    /// The sources in the settings are read only when none is named here, so that one can be looked at alone.
    pub fn inputs(self, paths: Vec<PathBuf>, settings: &mut Settings) -> Inputs {
        fn override_with<T>(setting: &mut Option<T>, option: Option<T>) {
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
        override_with(&mut server.selector, self.selector);
        override_with(&mut server.bearer_token_file, self.bearer_token_file);
        override_with(&mut server.username, self.username);
        override_with(&mut server.password_file, self.password_file);
        override_with(&mut server.ca_file, self.ca_file);
        override_with(&mut server.client_cert_file, self.client_cert);
        override_with(&mut server.client_key_file, self.client_key);
        server.headers.extend(self.header);
        server.allow_partial |= self.allow_partial;
        if let Some(reduce) = self.reduce {
            server.reduce = reduce;
            for cluster in &mut settings.cluster {
                cluster.prometheus.reduce = reduce;
            }
        }
        table.columns.extend(self.column);
        override_with(&mut table.encoding, self.encoding);
        override_with(&mut table.date_order, self.date_order);
        override_with(&mut table.decimal, self.decimal);
        override_with(&mut table.util_scale, self.util_scale);
        override_with(&mut table.ratio_scale, self.ratio_scale);
        table.skip_bad_rows |= self.skip_bad_rows;

        let (prometheus, slurm, kubernetes) =
            (settings.prometheus.clone(), settings.slurm.clone(), settings.kubernetes.clone());
        let mut clusters = vec![ClusterSettings { name: String::new(), files: paths, prometheus, slurm, kubernetes }];
        if names_none {
            clusters.extend(settings.cluster.iter().cloned());
        } else {
            let named = &mut clusters[0];
            named.prometheus.url = self.prometheus;
            named.slurm.enabled = self.slurm;
            named.kubernetes.enabled = self.kubernetes;
        }
        clusters.retain(ClusterSettings::has_a_source);
        let secret = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let secrets = Secrets {
            bearer_token: secret("GPUTHRIFT_PROMETHEUS_TOKEN"),
            password: secret("GPUTHRIFT_PROMETHEUS_PASSWORD"),
            slurm_token: secret("SLURM_JWT"),
            cloud: gputhrift_sources::http::CloudIdentity::of_this_process(),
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

fn encoding_label(label: &str) -> Result<String, UnknownEncoding> {
    encoding::named(label).map(|_| label.to_owned())
}

fn header(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once([':', '=']).ok_or("a header looks like 'X-Scope-OrgID: gpu'")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}
