//! Presents the charges that `billing` calculates, as a part of the report and as CSV.

use std::sync::{Arc, OnceLock};

use gputhrift_billing::{BillingConfig, ChargeBasis, ChargeRule, ChargeTotals, Item, LineFilter, ReservationRule};
use gputhrift_billing::{Spread, SpreadScope, StatementLine, View};
use gputhrift_ledger::{Filter, UNALLOCATED};
use gputhrift_model::time::Interval;
use gputhrift_model::units::Money;
use gputhrift_model::warning::{Code, Warning};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::csv_cells::{number, table, text};
use crate::document::Audience;
use crate::focus::ChargePart;
use crate::rounding::apportion;
use crate::totals::rfc3339;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Chargeback {
    /// Whether the settings have a rate card or reservations. If not, each charge equals the cost.
    pub has_rate_card: bool,
    /// A description of how the unallocated GPU-hours are billed.
    pub unallocated: &'static str,
    /// The sum of all known charges. Null if no charge is known.
    pub revenue: Option<f64>,
    /// Revenue minus the fleet's cost. Null unless there is a rate card and every GPU-hour has a price.
    pub margin: Option<f64>,
    /// One line for each month, tenant, cost center, cluster, GPU model and rate.
    pub lines: Vec<ChargeLine>,
    /// The closed months in the window. Their lines come from the saved statements, and are not recalculated.
    pub closed_months: Vec<String>,
    /// What a reader must know about these charges, such as a filter that a closed month's statement cannot follow.
    pub notes: Vec<String>,
    /// The conditions that a closed month's statement cannot follow. Its lines are then those of whole tenants.
    pub unapplied_filters: Vec<String>,
    #[serde(skip)]
    pub(crate) provider: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ChargeLine {
    pub tenant: String,
    pub cost_centre: Option<String>,
    /// Start of the line's period, in RFC 3339. The period is the part of one calendar month that is in the window,
    /// and in which the rate applies.
    pub from: String,
    /// End of the line's period (exclusive), in RFC 3339.
    pub to: String,
    /// The type of the line: `usage`, `reservation` or `unallocated`.
    pub kind: String,
    pub description: String,
    pub cluster: Option<String>,
    pub model: Option<String>,
    pub gpu_hours: f64,
    /// What the rate applies to: all GPU-hours, only the useful GPU-hours, or millions of tokens.
    pub quantity: f64,
    #[serde(default)]
    pub unit: QuantityUnit,
    /// The rate for one `unit`. Null if the line is charged at cost.
    pub rate: Option<f64>,
    /// What the tenant pays. Null if the line is charged at cost and the cost is unknown.
    pub charge: Option<f64>,
    /// What the priced GPU-hours cost the operator. Null if none of the hours has a price.
    pub cost: Option<f64>,
    /// Whether the cost is based on an indicative (built-in) price.
    pub indicative: bool,
    #[serde(skip)]
    pub(crate) month: Interval,
    #[serde(skip)]
    pub(crate) period: Interval,
    /// Names the line's terms, such as `rate-2`.
    #[serde(skip)]
    pub(crate) terms: String,
    #[serde(skip)]
    pub(crate) parts: Arc<[ChargePart]>,
    /// The charge and the cost in whole cents. They are rounded among the whole fleet's lines, so that a line has the
    /// same cents under every filter.
    #[serde(skip)]
    pub(crate) billed: Option<f64>,
    #[serde(skip)]
    pub(crate) rounded_cost: Option<f64>,
    /// The conditions that chose or narrowed the line.
    #[serde(skip)]
    pub(crate) filter: String,
    #[serde(skip)]
    pub(crate) is_fully_priced: bool,
    /// Whether the report covers all of the line's month.
    #[serde(skip)]
    pub(crate) is_whole_month: bool,
    /// Whether the line is from the statement of a closed month.
    #[serde(skip)]
    pub(crate) is_final: bool,
}

/// The unit of a line's quantity and rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum QuantityUnit {
    #[default]
    GpuHour,
    MillionTokens,
}

/// The whole fleet's lines of one ledger. They are calculated once, and every filter chooses among them.
#[derive(Default)]
pub struct WholeBill(OnceLock<Vec<ChargeLine>>);

impl Chargeback {
    pub fn new(view: &View, settings: &BillingConfig, whole: &WholeBill) -> Self {
        let filter = LineFilter::new(view);
        let present = |statement: Vec<StatementLine>| {
            let mut lines: Vec<ChargeLine> = statement.iter().map(|line| charge_line(line, view, settings)).collect();
            round_to_cents(&mut lines);
            lines
        };
        let mut lines: Vec<ChargeLine> = if filter.chooses_whole_lines() {
            let all = whole.0.get_or_init(|| present(view.whole_statement(settings)));
            all.iter().filter(|line| line.is_kept_by(&filter)).cloned().collect()
        } else {
            present(view.statement_lines(settings))
        };
        for line in &mut lines {
            line.filter = view.filter.conditions().join(", ");
        }
        let has_margin = settings.has_rate_card() && lines.iter().all(|line| line.is_fully_priced);
        let ChargeTotals { revenue, margin } = totals(&lines, has_margin);
        let unallocated = match (settings.billing.unallocated, settings.billing.spread_within) {
            (Spread::OwnLine, _) => "a line of their own",
            (Spread::ByCost, SpreadScope::Fleet) => "spread over the tenants by their cost",
            (Spread::ByHours, SpreadScope::Fleet) => "spread over the tenants by their GPU-hours",
            (Spread::Evenly, SpreadScope::Fleet) => "spread evenly over the tenants",
            (Spread::ByCost, SpreadScope::Pool) => "spread over the tenants of the same pool by their cost",
            (Spread::ByHours, SpreadScope::Pool) => "spread over the tenants of the same pool by their GPU-hours",
            (Spread::Evenly, SpreadScope::Pool) => "spread evenly over the tenants of the same pool",
        };
        Self {
            has_rate_card: settings.has_rate_card(),
            unallocated,
            revenue,
            margin,
            lines,
            closed_months: Vec::new(),
            unapplied_filters: Vec::new(),
            notes: left_out(view, settings).into_iter().map(|note| note.message).collect(),
            provider: settings.billing.provider.clone(),
        }
    }

    pub fn of_tenant<'a>(&'a self, tenant: &'a str) -> impl Iterator<Item = &'a ChargeLine> {
        self.lines.iter().filter(move |line| line.tenant == tenant)
    }

    /// Whether every line is from a closed month's statement.
    pub fn is_final(&self) -> bool {
        !self.closed_months.is_empty() && self.lines.iter().all(|line| line.is_final)
    }

    /// Marks the lines as those of a month that is being closed.
    pub fn close(&mut self, month: &str) {
        self.closed_months.push(month.to_owned());
        for line in &mut self.lines {
            line.is_final = true;
        }
    }

    /// A tenant's statement does not say what the operator pays, so its `cost` column is empty.
    pub fn csv(&self, currency: &str, audience: Audience) -> String {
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
            "unit",
            "filter",
            "whole_month",
        ];
        let rows = self.lines.iter().map(|line| {
            let [cost_centre, cluster, model] =
                [&line.cost_centre, &line.cluster, &line.model].map(|name| text(name.as_deref().unwrap_or_default()));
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
                number(line.billed, 2),
                number(line.rounded_cost.filter(|_| audience != Audience::Tenant), 2),
            ];
            let unit = match line.unit {
                QuantityUnit::GpuHour => "gpu-hour",
                QuantityUnit::MillionTokens => "million-tokens",
            };
            let rest = [
                currency.to_owned(),
                line.indicative.to_string(),
                unit.to_owned(),
                text(&line.filter),
                line.is_whole_month.to_string(),
            ];
            names.into_iter().chain(figures).chain(rest).collect()
        });
        table(titles, rows)
    }
}

pub(crate) fn totals(lines: &[ChargeLine], has_margin: bool) -> ChargeTotals {
    ChargeTotals::new(lines.iter().map(|line| (line.charge, line.cost)), has_margin)
}

impl ChargeLine {
    pub(crate) fn is_kept_by(&self, filter: &LineFilter) -> bool {
        let [cluster, model] = [&self.cluster, &self.model].map(|name| name.as_deref().unwrap_or_default());
        filter.keeps(&self.tenant, cluster, model, self.kind == "reservation")
    }
}

/// The rounded lines add up to the rounded total.
pub(crate) fn round_to_cents(lines: &mut [ChargeLine]) {
    let rounded = |figure: fn(&ChargeLine) -> Option<f64>| -> Vec<Option<f64>> {
        let cents: Vec<f64> = lines.iter().map(|line| figure(line).unwrap_or(0.0) * 100.0).collect();
        let units = apportion(&cents, cents.iter().sum::<f64>().round() as i64);
        lines.iter().zip(units).map(|(line, units)| figure(line).map(|_| units as f64 / 100.0)).collect()
    };
    let amounts = rounded(|line| line.charge).into_iter().zip(rounded(|line| line.cost));
    for (line, (charge, cost)) in lines.iter_mut().zip(amounts) {
        line.billed = charge;
        line.rounded_cost = cost;
    }
}

/// Whether the filter keeps a reservation's tenant, but asks for a cluster or a model that the reservation lacks.
pub(crate) fn hides_reservation(filter: &Filter, tenant: &str, has_model: bool) -> bool {
    filter.keeps_tenant(tenant) && (!filter.clusters.is_empty() || !filter.models.is_empty() && !has_model)
}

/// Sentences about the charges that belong to a whole tenant, and that this filter cannot show.
pub fn left_out(view: &View, settings: &BillingConfig) -> Vec<Warning> {
    let filter = view.filter;
    let divides_lines = !LineFilter::new(view).chooses_whole_lines();
    let is_hidden = |rule: &ReservationRule| {
        divides_lines && filter.keeps_tenant(&rule.tenant)
            || hides_reservation(filter, &rule.tenant, rule.model.is_some())
    };
    let mut notes = Vec::new();
    // An explanation of one workload shows no charges.
    if filter.subject.is_some() {
        return notes;
    }
    if settings.reservation.iter().any(is_hidden) {
        let note = "Reservations belong to whole tenants, so under this filter the charges leave them out.";
        notes.push(Warning::new(Code::Unmatched, note));
    }
    let has_whole_gpus = || view.ledger.cards.iter().any(|record| filter.keeps_whole(record));
    if settings.billing.unallocated != Spread::OwnLine && divides_lines && !has_whole_gpus() {
        let note = "A share of the unallocated cost belongs to a whole tenant, so this filter leaves it out.";
        notes.push(Warning::new(Code::Unspread, note));
    }
    notes
}

/// What the rate is for, apart from the GPU model, which has its own field.
fn describe_rate(rule: &ChargeRule) -> String {
    let mut words = match rule.per {
        ChargeBasis::AllocatedHour => "Allocated GPU-hours",
        ChargeBasis::UsefulHour => "Useful GPU-hours",
        ChargeBasis::MillionTokens => "Millions of tokens",
        ChargeBasis::MillionOutputTokens => "Millions of generated tokens",
    }
    .to_owned();
    let conditions = [
        ("QOS", &rule.qos),
        ("partition", &rule.partition),
        ("priority class", &rule.priority_class),
        ("served model", &rule.served_model),
    ];
    for (name, value) in conditions {
        if let Some(value) = value {
            words += &format!(", {name} {value}");
        }
    }
    words
}

fn charge_line(line: &StatementLine, view: &View, settings: &BillingConfig) -> ChargeLine {
    let (kind, terms, description) = match line.key.item {
        Item::Usage(None) => ("usage", "at-cost".to_owned(), "Allocated GPU-hours at cost".to_owned()),
        Item::Usage(Some(rule)) => ("usage", format!("rate-{}", rule + 1), describe_rate(&settings.charge[rule])),
        Item::Covered(rule) => ("usage", format!("covered-{}", rule + 1), "GPU-hours covered by a reservation".into()),
        Item::Reservation(rule) => {
            ("reservation", format!("reservation-{}", rule + 1), "Reserved GPU-hours, used or not".to_owned())
        }
        Item::Unallocated if line.key.tenant == UNALLOCATED => {
            ("unallocated", "unallocated".to_owned(), "GPU-hours that nobody held".to_owned())
        }
        Item::Unallocated => ("unallocated", "unallocated".to_owned(), "Share of unallocated GPU-hours".to_owned()),
    };
    let (month, period) = (line.key.month, line.period);
    let named = |name: &String| Some(name.clone()).filter(|name| !name.is_empty());
    ChargeLine {
        from: rfc3339(period.start, view.zone),
        to: rfc3339(period.end, view.zone),
        kind: kind.to_owned(),
        description,
        gpu_hours: line.usage.time.hours(),
        quantity: line.quantity_of(&line.usage),
        unit: if line.is_per_token() { QuantityUnit::MillionTokens } else { QuantityUnit::GpuHour },
        rate: line.rate(),
        charge: line.charge().map(Money::amount),
        cost: line.cost().map(Money::amount),
        indicative: line.usage.is_indicative,
        parts: ChargePart::all_of(line).into(),
        terms,
        period,
        month,
        tenant: line.key.tenant.clone(),
        cost_centre: named(&line.key.cost_centre),
        cluster: named(&line.key.cluster),
        model: named(&line.key.model),
        billed: None,
        rounded_cost: None,
        filter: String::new(),
        is_fully_priced: line.is_fully_priced(),
        is_whole_month: view.ledger.window.and_then(|window| window.intersect(month)) == Some(month),
        is_final: false,
    }
}
