//! Options that choose the time, the prices and the part of the fleet.

use clap::Args;
use gputhrift_ledger::Filter;
use gputhrift_model::settings::{Settings, values};
use gputhrift_model::time::Millis;
use gputhrift_model::units::Rate;
use gputhrift_pipeline::period::Period;
use gputhrift_pipeline::{Error, Request};
use jiff::tz::TimeZone;

use super::key_and_value;

const TIME: &str = "Time (by default, all of the data)";
const PRICES: &str = "Prices";
const FILTERS: &str = "Filters (repeat one for alternatives; * and ? are wildcards)";

#[derive(Args)]
pub struct Scope {
    /// The first moment, such as 2026-04-01 or '2026-04-01 14:00'
    #[arg(long, value_name = "TIME", help_heading = TIME)]
    from: Option<String>,

    /// The first moment left out
    #[arg(long, value_name = "TIME", help_heading = TIME)]
    to: Option<String>,

    /// A calendar month, such as 2026-04
    #[arg(long, conflicts_with_all = ["from", "to", "last"], help_heading = TIME)]
    month: Option<String>,

    /// Such as 12h or 7d: up to now from a server, and else up to the end of the data
    #[arg(long, value_name = "LENGTH", conflicts_with_all = ["from", "to"], help_heading = TIME)]
    last: Option<String>,

    /// For days, months and times without an offset [default: UTC]
    #[arg(long, value_name = "ZONE", value_parser = values::parse_zone, help_heading = TIME)]
    timezone: Option<TimeZone>,

    /// One rate per whole-GPU-hour for every card, in place of all other prices
    #[arg(long, value_name = "RATE", allow_negative_numbers = true, value_parser = price, help_heading = PRICES)]
    gpu_price: Option<Rate>,

    /// The currency that the prices are in; nothing is converted [default: USD]
    #[arg(long, value_name = "CODE", value_parser = values::parse_currency, help_heading = PRICES)]
    currency: Option<String>,

    /// Only what this tenant held
    #[arg(long, value_name = "NAME", help_heading = FILTERS)]
    tenant: Vec<String>,

    /// Only what this user held
    #[arg(long, value_name = "NAME", help_heading = FILTERS)]
    user: Vec<String>,

    /// Only this workload, by its name or its subject
    #[arg(long, value_name = "NAME", help_heading = FILTERS)]
    workload: Vec<String>,

    /// Only this node's cards
    #[arg(long, value_name = "NAME", help_heading = FILTERS)]
    node: Vec<String>,

    /// Only cards of this model, such as H100 or 'A100 80GB'
    #[arg(long, value_name = "NAME", help_heading = FILTERS)]
    model: Vec<String>,

    /// Only this cluster
    #[arg(long, value_name = "NAME", help_heading = FILTERS)]
    cluster: Vec<String>,

    /// Only series with this label, or rows with this value in a column
    #[arg(long, value_name = "NAME=VALUE", value_parser = key_and_value, help_heading = FILTERS)]
    label: Vec<(String, String)>,
}

impl Scope {
    pub fn request(self, mut settings: Settings, now: Millis) -> Result<Request, Error> {
        settings.timezone = self.timezone.unwrap_or(settings.timezone);
        if let Some(currency) = self.currency.filter(|currency| *currency != settings.currency) {
            if self.gpu_price.is_none() && !settings.price.is_empty() {
                let cause = format!(
                    "the prices in the settings are in {}, and --currency {currency} cannot convert them",
                    settings.currency
                );
                return Err(Error::BadInput(cause));
            }
            settings.currency = currency;
        }
        let period = match (&self.month, &self.last) {
            (Some(month), _) => Period::month(month, &settings.timezone),
            (_, Some(length)) => Period::last(length),
            _ => Period::between(self.from.as_deref(), self.to.as_deref(), &settings.timezone),
        };
        let filter = Filter {
            tenants: self.tenant,
            users: self.user,
            workloads: self.workload,
            nodes: self.node,
            models: self.model,
            clusters: self.cluster,
            labels: self.label,
            ..Filter::default()
        };
        Ok(Request {
            settings,
            period: period.map_err(Error::BadInput)?,
            gpu_price: self.gpu_price,
            filter,
            now,
        })
    }
}

pub fn price(text: &str) -> Result<Rate, String> {
    let amount = text
        .trim()
        .parse()
        .map_err(|_| "a price is a plain number such as 2.50; --currency names its currency")?;
    values::check_price(amount).map(Rate::per_hour)
}
