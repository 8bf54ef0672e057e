//! What a report shows, and what follows it.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use gputhrift_ledger::Dimension;
use gputhrift_pipeline::fixes::SavingsBudget;

#[derive(Clone, Copy, ValueEnum)]
pub enum Rows {
    Breakdown,
    Findings,
    Chargeback,
}

#[derive(Args)]
#[command(next_help_heading = "Layout")]
pub struct Layout {
    /// The kind of report. By default, `weekly` covers the last 7 days and `daily` the last day
    #[arg(long, default_value = "full")]
    pub view: ReportView,

    /// Group hours and costs by these keys [default: tenant, or user and tenant in the daily view]
    #[arg(long, value_delimiter = ',', value_name = "KEY,...", value_parser = dimension())]
    pub by: Vec<Dimension>,

    /// Show this many findings, and twice as many rows of the breakdown. JSON and CSV always have all of them
    #[arg(long, default_value_t = 10, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub top: u32,

    /// The table to write with --format csv
    #[arg(long, default_value = "breakdown")]
    pub table: Rows,

    /// Write the fixes and Prometheus alert rules to this folder. Nothing is applied
    #[arg(long, value_name = "DIR", help_heading = "After the report")]
    pub emit: Option<PathBuf>,

    /// Exit with 3 if the expected monthly cash saving, or the value of freed capacity, exceeds this budget. Give an
    /// amount such as 5000, or a share of the monthly bill such as 10%
    #[arg(long, value_name = "BUDGET", value_parser = SavingsBudget::parse, help_heading = "After the report")]
    pub fail_over: Option<SavingsBudget>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ReportView {
    /// Savings, hours, tenants and the largest findings
    Full,
    /// A summary for management, followed by the details
    Monthly,
    /// Each tenant's idle ratio, and the workloads that waste most
    Weekly,
    /// Idle and stuck hours by user
    Daily,
    /// The charges of one tenant, chosen with --tenant
    Statement,
}

fn dimension() -> impl TypedValueParser<Value = Dimension> {
    PossibleValuesParser::new(Dimension::ALL.map(Dimension::name)).try_map(|name| name.parse::<Dimension>())
}
