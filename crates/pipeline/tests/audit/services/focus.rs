//! The FOCUS export, through the FinOps Foundation's validator.

use gputhrift_report::{CsvTable, Format};

use super::services;
use crate::billing::busy_cluster;
use crate::scenario::*;

#[test]
#[ignore = "needs focus-validator"]
fn the_export_fails_only_the_rules_that_focus_has_since_renamed() {
    let settings =
        "charge = [{ qos = 'spot', rate = 0.5 }]\nreservation = [{ tenant = 'a', gpus = 1, rate = 2 }]";
    let export = by_tenant(&busy_cluster(settings)).render(Format::Csv(CsvTable::Focus), 10);
    let validate = |text: &str| {
        let file = tempfile::Builder::new().suffix(".csv").tempfile().unwrap();
        std::fs::write(file.path(), text).unwrap();
        let said = services(&["validate-focus", file.path().to_str().unwrap()]);
        said.lines().filter_map(|line| line.strip_suffix(" failed:")).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        validate(&export),
        "InvoiceIssuer_Required Provider_Required Publisher_Required ResourceID_Required SkuPriceId_Nullable"
    );
    assert_says(&validate(&export.replace(",Compute,", ",Computing,")), &["ServiceCategory"]);
}
