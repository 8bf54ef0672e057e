//! Options that choose the time, the prices and the part of the fleet.

use clap::Args;
use gputhrift_ledger::Filter;
use gputhrift_model::settings::values;
use gputhrift_model::time::Millis;
use gputhrift_model::units::Rate;
use gputhrift_pipeline::Settings;
use gputhrift_pipeline::period::Period;
use gputhrift_pipeline::{Error, Request};
use jiff::tz::TimeZone;

use super::key_and_value;

const TIME: &str = "Time window (by default, all of the data)";
const PRICES: &str = "Prices";
const FILTERS: &str = "Filters (repeat an option to match any of its values; * and ? are wildcards)";

#[derive(Args)]
pub struct Scope {
    /// Start of the window, such as 2026-04-01 or '2026-04-01 14:00'
    #[arg(long, value_name = "TIME", help_heading = TIME)]
    from: Option<String>,

    /// End of the window (exclusive)
    #[arg(long, value_name = "TIME", help_heading = TIME)]
    to: Option<String>,

    /// Use one calendar month as the window, such as 2026-04
    #[arg(long, conflicts_with_all = ["from", "to", "last"], help_heading = TIME)]
    month: Option<String>,

    /// Use the most recent data, such as 12h or 7d. The window ends now for a server, and at the end of the data for
    /// files
    #[arg(long, value_name = "LENGTH", conflicts_with_all = ["from", "to"], help_heading = TIME)]
    last: Option<String>,

    /// Time zone for days, months, and times that have no UTC offset [default: UTC]
    #[arg(long, value_name = "ZONE", value_parser = values::parse_zone, help_heading = TIME)]
    timezone: Option<TimeZone>,

    /// Price of one GPU for one hour. It applies to every GPU, and overrides all other prices
    #[arg(long, value_name = "RATE", allow_negative_numbers = true, value_parser = price, help_heading = PRICES)]
    gpu_price: Option<Rate>,

    /// Currency of the prices. Amounts are never converted [default: USD]
    #[arg(long, value_name = "CODE", value_parser = values::parse_currency, help_heading = PRICES)]
    currency: Option<String>,

    /// Include only this tenant's workloads
    #[arg(long, value_name = "NAME", help_heading = FILTERS)]
    tenant: Vec<String>,

    /// Include only this user's workloads
    #[arg(long, value_name = "NAME", help_heading = FILTERS)]
    user: Vec<String>,

    /// Include only this workload: namespace/pod, a Slurm job or array ID, or the name of a job, controller or service
    #[arg(long, value_name = "NAME", help_heading = FILTERS)]
    workload: Vec<String>,

    /// Include only the GPUs of this node, such as n1 or cluster/n1
    #[arg(long, value_name = "NAME", help_heading = FILTERS)]
    node: Vec<String>,

    /// Include only GPUs of this model, such as H100 or 'A100 80GB'
    #[arg(long, value_name = "NAME", help_heading = FILTERS)]
    model: Vec<String>,

    /// Include only this cluster
    #[arg(long, value_name = "NAME", help_heading = FILTERS)]
    cluster: Vec<String>,

    /// Include only series with this label, or table rows with this value in a column
    #[arg(long, value_name = "NAME=VALUE", value_parser = key_and_value, help_heading = FILTERS)]
    label: Vec<(String, String)>,
}

impl Scope {
    /// The same choices as parameters of the server's API.
    pub fn into_parameters(self) -> Result<Vec<(&'static str, String)>, Error> {
        if self.timezone.is_some() || self.gpu_price.is_some() || self.currency.is_some() || !self.label.is_empty() {
            let cause = "the server's own settings apply, so --timezone, --gpu-price, --currency and --label cannot \
                be used when explain asks a server";
            return Err(Error::BadInput(cause.to_owned()));
        }
        let period = [("from", self.from), ("to", self.to), ("month", self.month), ("last", self.last)];
        let filters = [
            ("tenant", self.tenant),
            ("user", self.user),
            ("workload", self.workload),
            ("node", self.node),
            ("model", self.model),
            ("cluster", self.cluster),
        ];
        let period = period.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let filters = filters.into_iter().flat_map(|(name, values)| values.into_iter().map(move |value| (name, value)));
        Ok(period.chain(filters).collect())
    }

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
        Ok(Request { settings, period: period?, gpu_price: self.gpu_price, filter, now })
    }
}

pub fn price(text: &str) -> Result<Rate, String> {
    let amount =
        text.trim().parse().map_err(|_| "a price is a plain number such as 2.50; --currency names its currency")?;
    values::check_price(amount).map(Rate::per_hour)
}
