use crate::testing::*;
use crate::{Lever, Remedy, Status};

const CURVE: &str = "workload,power_limit_w,power_w,throughput\njob,700,550,1000\njob,500,482,998\n";
const TRAINING: &str = "workload = [{ class = 'training' }]\n";

#[test]
fn a_cap_needs_owned_gpus_a_draw_above_it_and_for_training_a_measurement() {
    let drawing = |watts: &str| job(&[(UTIL, "95*720"), (POWER, watts)]);
    let owned = format!("{OWNED}{TRAINING}");
    let per_hour = (550.0 - 482.0 / 0.998) / 1e3 * 0.3 - (1.0 / 0.998 - 1.0);
    assert_near(drawing("550*720").table(CURVE).analyze(Lever::PowerCap, &owned).saving(), 730.0 * per_hour);
    assert_eq!(drawing("450*720").table(CURVE).analyze(Lever::PowerCap, &owned).status, Status::Clear);
    assert_eq!(drawing("550*720").table(CURVE).analyze(Lever::PowerCap, TRAINING).status, Status::Clear);
    assert_eq!(drawing("550*720").analyze(Lever::PowerCap, &owned).status, Status::NeedsData);
}

#[test]
fn no_cap_is_written_for_a_node_with_other_work() {
    let signals = [(UTIL, "95*720"), (POWER, "550*720")];
    let fleet =
        job(&signals).gpu(1, "namespace=t pod=train", &signals).gpu(2, "namespace=t pod=job Hostname=n2", &signals);
    let result = fleet.table(CURVE).analyze(Lever::PowerCap, OWNED);
    let finding = result.only();
    assert!(matches!(&finding.remedy, Remedy::PowerCap(cap) if cap.nodes == ["n2"]), "{finding:?}");
    assert!(finding.text().command.is_none() && finding.text().fix.contains("other work ran on n1"), "{finding:?}");
}
