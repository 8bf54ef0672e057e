//! What a report shows, and what follows it.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use gputhrift_ledger::Dimension;
use gputhrift_pipeline::fixes::Budget;

#[derive(Clone, Copy, ValueEnum)]
pub enum Rows {
    Breakdown,
    Findings,
    Chargeback,
}

#[derive(Args)]
#[command(next_help_heading = "Layout")]
pub struct Layout {
    /// Who the page is for. Without a window, `weekly` and `daily` take the last 7 days and the last day
    #[arg(long, default_value = "full")]
    pub view: View,

    /// Break the hours down by these, together [default: tenant; for the daily view, user and tenant]
    #[arg(long, value_delimiter = ',', value_name = "KEY,...", value_parser = dimension())]
    pub by: Vec<Dimension>,

    /// List this many findings, and twice as many rows of the breakdown; JSON and CSV list all
    #[arg(long, default_value_t = 10, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub top: u32,

    /// Which table --format csv holds
    #[arg(long, default_value = "breakdown")]
    pub table: Rows,

    /// Write every fix, and Prometheus alerts, into this folder
    #[arg(long, value_name = "DIR", help_heading = "Afterwards")]
    pub emit: Option<PathBuf>,

    /// Exit with 3 if a month's expected savings are over this much money, or over a part of the bill such as 10%
    #[arg(long, value_name = "BUDGET", value_parser = Budget::parse, help_heading = "Afterwards")]
    pub fail_over: Option<Budget>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum View {
    Full,
    /// Two pages for the head of platform, and then the detail
    Monthly,
    Weekly,
    Daily,
    /// For the one --tenant
    Statement,
}

fn dimension() -> impl TypedValueParser<Value = Dimension> {
    PossibleValuesParser::new(Dimension::ALL.map(Dimension::name)).try_map(|name| name.parse::<Dimension>())
}
