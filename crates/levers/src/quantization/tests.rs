use crate::testing::*;
use crate::{Lever, Status};

#[test]
fn the_usual_speedup_saves_whole_replicas_and_has_a_low_estimate_of_zero() {
    let result = replicas(7, "precision=bf16").analyze(Lever::Quantization, SERVING);
    assert_eq!(result.only().monthly_saving.low, Some(0.0));
    assert_near(result.saving(), 730.0);
    assert_near(result.only().monthly_saving.high, 2.0 * 730.0);
}

#[test]
fn nothing_is_proposed_where_no_replica_would_go() {
    for fleet in [
        replicas(7, "precision=bf16").table("workload,precision,rate\nweb,fp16,100\nweb,fp8,105\n"),
        replicas(2, "precision=fp16"),
        replicas(7, "precision=fp8"),
        replicas(7, "precision=fp16 modelName=V100-SXM2"),
    ] {
        assert_eq!(fleet.analyze(Lever::Quantization, SERVING).status, Status::Clear);
    }
}

#[test]
fn a_charge_by_the_useful_hour_is_named_as_a_weak_incentive() {
    let settings = format!("charge = [{{ rate = 2, per = 'useful-hour' }}]\n{SERVING}");
    let evidence =
        replicas(7, "precision=fp32").analyze(Lever::Quantization, &settings).only().text().evidence.join(" ");
    assert!(evidence.contains("FP32") && evidence.contains("little incentive"), "{evidence}");
}
