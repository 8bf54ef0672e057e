//! Options of `serve` and `token`.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Args;
use gputhrift_model::settings::values;
use gputhrift_model::units::Rate;
use jiff::tz::TimeZone;

use super::{Sources, scope};

#[derive(Args)]
pub struct ServeOptions {
    /// What `sync` reads, at every run [default: the settings' sources; without any, it shows the store]
    #[arg(value_name = "FILE|DIR", help_heading = "Arguments")]
    pub files: Vec<PathBuf>,

    /// Any address but loopback needs tokens or a proxy in the settings [default: 127.0.0.1:8420]
    #[arg(long, value_name = "ADDRESS")]
    pub listen: Option<SocketAddr>,

    /// For days, months and digests [default: UTC]
    #[arg(long, value_name = "ZONE", value_parser = values::parse_zone)]
    pub timezone: Option<TimeZone>,

    /// One rate per whole-GPU-hour for every card, in place of all other prices
    #[arg(long, value_name = "RATE", value_parser = scope::price)]
    pub gpu_price: Option<Rate>,

    #[command(flatten)]
    pub sources: Sources,
}

#[derive(Args)]
pub struct TokenOptions {
    /// Whose it is, for the logs and a finding's history
    pub name: String,

    /// It sees only these tenants' rows
    #[arg(long, value_name = "NAME", required_unless_present = "operator")]
    pub tenant: Vec<String>,

    /// It sees all
    #[arg(long, conflicts_with = "tenant")]
    pub operator: bool,
}
