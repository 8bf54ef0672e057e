//! The chargeback as FOCUS 1.2, the FinOps Foundation's form for billing data.

use gputhrift_model::time;

use crate::chargeback::{ChargeLine, Chargeback};
use crate::csv_tables::{number, table, text};

/// A GPU fleet has nothing to put in these, and the Foundation's validator wants them there.
const EMPTY_COLUMNS: [&str; 12] = [
    "ChargeClass",
    "CommitmentDiscountCategory",
    "CommitmentDiscountId",
    "CommitmentDiscountName",
    "CommitmentDiscountStatus",
    "CommitmentDiscountType",
    "RegionId",
    "RegionName",
    "ResourceId",
    "ResourceName",
    "ResourceType",
    "Tags",
];

/// FOCUS cannot say that a cost is unknown, so lines without a charge are left out.
pub fn export(chargeback: &Chargeback, currency: &str) -> String {
    let row = |line: &ChargeLine, charge: f64| {
        let mut cells = filled(line, charge, &chargeback.provider, currency);
        cells.extend(EMPTY_COLUMNS.map(|title| (title, String::new())));
        cells.sort_by_key(|&(title, _)| title);
        cells
    };
    let rows = chargeback
        .lines
        .iter()
        .zip(chargeback.rounded(|line| line.charge))
        .filter_map(|(line, charge)| Some(row(line, charge?)));
    let titles = row(&ChargeLine::default(), 0.0).into_iter().map(|(title, _)| title);
    table(titles, rows.map(|row| row.into_iter().map(|(_, cell)| cell).collect()))
}

fn filled(line: &ChargeLine, charge: f64, provider: &str, currency: &str) -> Vec<(&'static str, String)> {
    let utc = |at| time::timestamp(at).strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let is_purchase = line.kind == "reservation";
    let unless_purchase = |value: String| if is_purchase { String::new() } else { value };
    let [cost_centre, cluster] =
        [&line.cost_centre, &line.cluster].map(|name| text(name.as_deref().unwrap_or_default()));
    let sku = text(line.model.as_deref().unwrap_or("GPU"));
    let unit_price = line.rate.or(line.charge.map(|charge| charge / line.quantity));
    let groups: [(&[&str], String); 22] = [
        (&["BilledCost", "ContractedCost", "EffectiveCost", "ListCost"], number(Some(charge), 2)),
        (&["ContractedUnitPrice", "ListUnitPrice"], number(unit_price, 6)),
        (&["BillingAccountId", "BillingAccountName"], text(&line.tenant)),
        (&["SubAccountId", "SubAccountName"], cost_centre),
        (&["InvoiceIssuerName", "ProviderName", "PublisherName"], text(provider)),
        (&["BillingCurrency"], currency.to_owned()),
        (&["BillingPeriodStart"], utc(line.month.start)),
        (&["BillingPeriodEnd"], utc(line.month.end)),
        (&["ChargePeriodStart"], utc(line.period.start)),
        (&["ChargePeriodEnd"], utc(line.period.end)),
        (&["ChargeCategory"], if is_purchase { "Purchase" } else { "Usage" }.to_owned()),
        (&["ChargeFrequency"], if is_purchase { "Recurring" } else { "Usage-Based" }.to_owned()),
        (&["ChargeDescription"], text(&line.description)),
        (&["ConsumedQuantity"], unless_purchase(number(Some(line.gpu_hours), 6))),
        (&["ConsumedUnit"], unless_purchase("GPU-Hours".to_owned())),
        (&["PricingQuantity"], number(Some(line.quantity), 6)),
        (&["PricingUnit"], "GPU-Hours".to_owned()),
        (&["PricingCategory"], "Standard".to_owned()),
        (&["ServiceCategory"], "Compute".to_owned()),
        (&["ServiceName"], "GPU".to_owned()),
        (&["SkuPriceId"], format!("{sku}/{}", line.terms)),
        (&["SkuId"], sku),
    ];
    let own =
        [("x_Cluster", cluster), ("x_IndicativePrice", (line.indicative && line.rate.is_none()).to_string())];
    groups
        .into_iter()
        .flat_map(|(titles, cell)| titles.iter().map(move |&title| (title, cell.clone())))
        .chain(own)
        .collect()
}
