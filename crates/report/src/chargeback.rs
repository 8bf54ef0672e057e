//! What each tenant pays, as a part of the report and as files for finance.

use gputhrift_ledger::{Item, Line, LineKey, View};
use gputhrift_model::settings::{ChargeBasis, Settings, Spread};
use gputhrift_model::time::Interval;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::build::rfc3339;
use crate::csv_tables::{number, table, text};
use crate::rounding::apportion;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Chargeback {
    /// Without a rate card or reservations, each charge is its cost.
    pub has_rate_card: bool,
    /// Who bears the unallocated hours, in words.
    pub unallocated: &'static str,
    /// The sum of the known charges.
    pub revenue: Option<f64>,
    /// Revenue less the fleet's cost; null unless there is a rate card and every hour has a cost.
    pub margin: Option<f64>,
    pub lines: Vec<ChargeLine>,
    /// The months whose lines are those of their statements.
    pub closed_months: Vec<String>,
    #[serde(skip)]
    pub(crate) provider: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ChargeLine {
    pub tenant: String,
    pub cost_centre: Option<String>,
    /// The part of one calendar month that lies in the window.
    pub from: String,
    pub to: String,
    /// `usage`, `reservation` or `unallocated`.
    pub kind: String,
    pub description: String,
    pub cluster: Option<String>,
    pub model: Option<String>,
    pub gpu_hours: f64,
    /// What the rate is paid on: the GPU-hours, or the useful ones.
    pub quantity: f64,
    /// Null for a line that is passed on at cost.
    pub rate: Option<f64>,
    pub charge: Option<f64>,
    pub cost: Option<f64>,
    /// Whether the cost rests on an indicative price.
    pub indicative: bool,
    #[serde(skip)]
    pub(crate) month: Interval,
    #[serde(skip)]
    pub(crate) period: Interval,
    /// Names the line's terms, such as `rate-2`.
    #[serde(skip)]
    pub(crate) terms: String,
}

pub fn known_sum(figures: impl Iterator<Item = Option<f64>>) -> Option<f64> {
    figures.flatten().reduce(|a, b| a + b)
}

impl Chargeback {
    pub fn new(view: &View, settings: &Settings) -> Self {
        let statement = view.statement(settings);
        let is_all_priced = statement.iter().all(|(key, line)| {
            matches!(key.item, Item::Reservation(_)) || line.priced_hours + 1e-9 >= line.gpu_hours
        });
        let lines: Vec<ChargeLine> =
            statement.into_iter().map(|(key, line)| charge_line(key, &line, view, settings)).collect();
        let revenue = known_sum(lines.iter().map(|line| line.charge));
        let cost = known_sum(lines.iter().map(|line| line.cost))
            .filter(|_| is_all_priced && settings.has_rate_card());
        let unallocated = match settings.billing.unallocated {
            Spread::OwnLine => "a line of their own",
            Spread::ByCost => "spread over the tenants by their cost",
            Spread::ByHours => "spread over the tenants by their GPU-hours",
            Spread::Evenly => "spread evenly over the tenants",
        };
        let margin = revenue.zip(cost).map(|(revenue, cost)| revenue - cost);
        Self {
            has_rate_card: settings.has_rate_card(),
            unallocated,
            revenue,
            margin,
            lines,
            closed_months: Vec::new(),
            provider: settings.billing.provider.clone(),
        }
    }

    pub fn of_tenant<'a>(&'a self, tenant: &'a str) -> impl Iterator<Item = &'a ChargeLine> {
        self.lines.iter().filter(move |line| line.tenant == tenant)
    }

    /// In cents that add up to the rounded total.
    pub(crate) fn rounded(&self, figure: fn(&ChargeLine) -> Option<f64>) -> Vec<Option<f64>> {
        let cents: Vec<f64> = self.lines.iter().map(|line| figure(line).unwrap_or(0.0) * 100.0).collect();
        let units = apportion(&cents, cents.iter().sum::<f64>().round() as i64);
        self.lines.iter().zip(units).map(|(line, units)| figure(line).map(|_| units as f64 / 100.0)).collect()
    }

    pub fn csv(&self, currency: &str) -> String {
        let titles = [
            "tenant",
            "cost_centre",
            "from",
            "to",
            "kind",
            "description",
            "cluster",
            "model",
            "gpu_hours",
            "quantity",
            "rate",
            "charge",
            "cost",
            "currency",
            "indicative_price",
        ];
        let money = self.rounded(|line| line.charge).into_iter().zip(self.rounded(|line| line.cost));
        let rows = self.lines.iter().zip(money).map(|(line, (charge, cost))| {
            let [cost_centre, cluster, model] = [&line.cost_centre, &line.cluster, &line.model]
                .map(|name| text(name.as_deref().unwrap_or_default()));
            let names = [
                text(&line.tenant),
                cost_centre,
                line.from.clone(),
                line.to.clone(),
                line.kind.clone(),
                text(&line.description),
                cluster,
                model,
            ];
            let figures = [
                number(Some(line.gpu_hours), 4),
                number(Some(line.quantity), 4),
                number(line.rate, 4),
                number(charge, 2),
                number(cost, 2),
            ];
            names
                .into_iter()
                .chain(figures)
                .chain([currency.to_owned(), line.indicative.to_string()])
                .collect()
        });
        table(titles, rows)
    }
}

fn charge_line(key: LineKey, line: &Line, view: &View, settings: &Settings) -> ChargeLine {
    let terms = key.item.terms(settings);
    let is_by_use = terms.is_some_and(|(_, basis)| basis == ChargeBasis::UsefulHour);
    let quantity = if is_by_use { line.useful_hours } else { line.gpu_hours };
    let (kind, description) = match key.item {
        Item::Usage(None) => ("usage", "Allocated GPU-hours at cost".to_owned()),
        Item::Usage(Some(rule)) => (
            "usage",
            format!(
                "{} GPU-hours at rate {} of the rate card",
                if is_by_use { "Useful" } else { "Allocated" },
                rule + 1
            ),
        ),
        Item::Covered(number) => ("usage", format!("GPU-hours covered by reservation {}", number + 1)),
        Item::Reservation(number) => {
            ("reservation", format!("Reservation {}, billed used or not", number + 1))
        }
        Item::Unallocated => ("unallocated", "GPU-hours that nobody held".to_owned()),
    };
    let cost = (line.priced_hours > 0.0 || kind == "reservation").then_some(line.cost);
    let period = key.month.intersect(view.ledger.window.unwrap_or_default()).unwrap_or_default();
    let named = |name: String| Some(name).filter(|name| !name.is_empty());
    ChargeLine {
        tenant: key.tenant,
        cost_centre: named(key.cost_centre),
        from: rfc3339(period.start, view.zone),
        to: rfc3339(period.end, view.zone),
        kind: kind.to_owned(),
        description,
        cluster: named(key.cluster),
        model: named(key.model),
        gpu_hours: line.gpu_hours,
        quantity,
        rate: terms.map(|(rate, _)| rate),
        charge: terms.map(|(rate, _)| rate * quantity).or(cost),
        cost,
        indicative: line.is_indicative,
        terms: match key.item {
            Item::Usage(None) => "at-cost".to_owned(),
            Item::Usage(Some(rule)) => format!("rate-{}", rule + 1),
            Item::Covered(number) => format!("covered-{}", number + 1),
            Item::Reservation(number) => format!("reservation-{}", number + 1),
            Item::Unallocated => "unallocated".to_owned(),
        },
        month: key.month,
        period,
    }
}
