//! The chargeback as FOCUS 1.2, the FinOps Foundation's format for billing data.

mod parts;
mod rows;

use gputhrift_model::time;
use serde_json::json;

use self::parts::Category;
pub(crate) use self::parts::ChargePart;
use self::rows::Row;
use crate::chargeback::QuantityUnit;
use crate::chargeback::{ChargeLine, Chargeback};
use crate::csv_cells::{number, table, text};

const UNIT: &str = "GPU-Hours";

/// Columns that have the same value, and that value.
type Cells = Vec<(&'static [&'static str], String)>;

pub fn export(chargeback: &Chargeback, currency: &str) -> String {
    let cells = |row: &Row| {
        let groups = [account(row.line, &chargeback.provider, currency), charge(row), commitment(row), resource(row)];
        let mut cells = Vec::new();
        for (titles, cell) in groups.into_iter().flatten() {
            cells.extend(titles.iter().map(|&title| (title, cell.clone())));
        }
        cells.sort_by_key(|&(title, _)| title);
        cells
    };
    let blank = ChargeLine::default();
    let titles = cells(&Row::new(&blank, ChargePart::whole(&blank), 0)).into_iter().map(|(title, _)| title);
    table(titles, rows::of(chargeback).iter().map(|row| cells(row).into_iter().map(|(_, cell)| cell).collect()))
}

fn account(line: &ChargeLine, provider: &str, currency: &str) -> Cells {
    let utc = |at| time::timestamp(at).strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    vec![
        (&["BillingAccountId", "BillingAccountName"], text(&line.tenant)),
        (&["SubAccountId", "SubAccountName"], text(line.cost_centre.as_deref().unwrap_or_default())),
        (&["InvoiceIssuerName", "ProviderName", "PublisherName"], text(provider)),
        (&["BillingCurrency"], currency.to_owned()),
        (&["BillingPeriodStart"], utc(line.month.start)),
        (&["BillingPeriodEnd"], utc(line.month.end)),
        (&["ChargePeriodStart"], utc(line.period.start)),
        (&["ChargePeriodEnd"], utc(line.period.end)),
        (&["x_Filter"], text(&line.filter)),
        (&["ServiceCategory"], "Compute".to_owned()),
        (&["ServiceName"], "GPU".to_owned()),
        // A GPU fleet has nothing to put in these, but the Foundation's validator requires them.
        (&["ChargeClass", "RegionId", "RegionName", "Tags"], String::new()),
    ]
}

fn charge(row: &Row) -> Cells {
    let Row { line, part, .. } = row;
    let money = |cents: i64| number(Some(cents as f64 / 100.0), 2);
    let is_consumed = !row.is_purchase && !part.is_unused;
    let if_consumed = |cell: String| if is_consumed { cell } else { String::new() };
    let model = line.model.as_deref().unwrap_or("GPU");
    let price_id = match (line.rate, part.category, &part.commitment) {
        (None, _, Some(id)) => format!("{model}/{}/{id}", line.terms),
        (None, Category::Dynamic, _) => format!("{model}/{}/spot", line.terms),
        (None, Category::Other, _) => format!("{model}/{}/owned", line.terms),
        _ => format!("{model}/{}", line.terms),
    };
    let is_per_token = line.unit == QuantityUnit::MillionTokens;
    vec![
        (&["BilledCost", "ContractedCost", "ListCost"], money(row.billed_cents)),
        (&["EffectiveCost"], money(row.effective_cents)),
        (&["ContractedUnitPrice", "ListUnitPrice"], number(Some(row.unit_price), 6)),
        (&["ChargeCategory"], if row.is_purchase { "Purchase" } else { "Usage" }.to_owned()),
        (&["ChargeFrequency"], if row.is_purchase { "Recurring" } else { "Usage-Based" }.to_owned()),
        (&["ChargeDescription"], text(if part.is_unused { "Unused part of a commitment" } else { &line.description })),
        (&["ConsumedQuantity"], if_consumed(number(Some(part.gpu_hours), 6))),
        (&["ConsumedUnit"], if_consumed(UNIT.to_owned())),
        (&["PricingQuantity"], number(Some(part.quantity), 6)),
        (&["PricingUnit"], if is_per_token { "1000000 Tokens" } else { UNIT }.to_owned()),
        (&["PricingCategory"], part.category.name().to_owned()),
        (&["SkuId"], text(model)),
        (&["SkuMeter"], "GPU Usage".to_owned()),
        (&["SkuPriceId"], text(&price_id)),
        // A numeric property describes one pricing unit, which is one GPU for an hour.
        (&["SkuPriceDetails"], if is_per_token { String::new() } else { json!({ "GpuCount": 1 }).to_string() }),
        (&["x_IndicativePrice"], (part.is_indicative && line.rate.is_none()).to_string()),
    ]
}

fn commitment(row: &Row) -> Cells {
    let part = &row.part;
    let cell = |value: &str| if part.commitment.is_some() { text(value) } else { String::new() };
    let status = match (row.is_purchase, part.is_unused) {
        (true, _) => "",
        (_, true) => "Unused",
        (_, false) => "Used",
    };
    vec![
        (&["CommitmentDiscountId", "CommitmentDiscountName"], cell(part.commitment.as_deref().unwrap_or_default())),
        (&["CommitmentDiscountCategory"], cell("Usage")),
        (&["CommitmentDiscountType"], cell("GPU Commitment")),
        (&["CommitmentDiscountStatus"], cell(status)),
        (&["CommitmentDiscountQuantity"], cell(&number(Some(part.gpu_hours), 6))),
        (&["CommitmentDiscountUnit"], cell(UNIT)),
    ]
}

/// The purchase of a commitment and its unused part have the commitment as their resource.
fn resource(row: &Row) -> Cells {
    let part = &row.part;
    let (id, name, kind) = match &part.commitment {
        Some(id) if row.is_purchase || part.is_unused => (id.as_str(), id.as_str(), "GPU Commitment"),
        _ if part.resource_id.is_empty() => ("", "", ""),
        _ => (part.resource_id.as_str(), part.node.as_str(), "GPU Node"),
    };
    vec![
        (&["ResourceId"], text(id)),
        (&["ResourceName"], text(name)),
        (&["ResourceType"], kind.to_owned()),
        (&["x_InstanceType"], text(&part.instance_type)),
        (&["x_Cluster"], text(row.line.cluster.as_deref().unwrap_or_default())),
    ]
}
