//! Options of `serve` and `token`.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use gputhrift_model::settings::values;
use gputhrift_model::units::Rate;
use jiff::tz::TimeZone;

use super::{Sources, scope};

#[derive(Args)]
pub struct ServeOptions {
    /// Files or directories to read at every sync [default: the sources in the settings; with no sources, only the
    /// existing store is shown]
    #[arg(value_name = "FILE|DIR", help_heading = "Arguments")]
    pub files: Vec<PathBuf>,

    /// Address and port to listen on. Any address other than loopback requires tokens or a proxy in the settings
    /// [default: 127.0.0.1:8420]
    #[arg(long, value_name = "ADDRESS")]
    pub listen: Option<SocketAddr>,

    /// Time zone for days, months and digests [default: UTC]
    #[arg(long, value_name = "ZONE", value_parser = values::parse_zone)]
    pub timezone: Option<TimeZone>,

    /// Price per GPU-hour for every GPU. Overrides all other prices
    #[arg(long, value_name = "RATE", value_parser = scope::price)]
    pub gpu_price: Option<Rate>,

    #[command(flatten)]
    pub sources: Sources,
}

#[derive(Args)]
pub struct TokenOptions {
    /// Name of the token's owner, shown in the log and in the history of findings
    pub name: String,

    /// Give access only to this tenant's data. Can be repeated
    #[arg(long, value_name = "NAME", required_unless_present_any = ["operator", "user"])]
    pub tenant: Vec<String>,

    /// Give access only to this user's own workloads, under any tenant
    #[arg(long, value_name = "NAME", conflicts_with_all = ["tenant", "operator"])]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub user: Option<String>,

    /// Give access to all tenants and to administrative pages
    #[arg(long, conflicts_with = "tenant")]
    pub operator: bool,
}
