//! The waits and the scenarios on the dashboard and in the API.

use gputhrift_testbed::{Databases, samples};

use super::*;

#[test]
fn an_operator_predicts_waits_and_a_tenant_sees_only_its_own() {
    let jobs = samples::queue(["alpha 0 0 60 n1 8", "zebra 0 60 120 n1 8", "alpha 0 120 180 n1 8"]);
    let files = [("sacct.txt", jobs), ("nodes.txt", samples::node("n1", "gpu:h100:8"))];
    let streams = files.map(|(name, text)| Input::bytes(name, text.into_bytes())).into();
    let inputs = Inputs { streams, simulated: true, ..Inputs::default() };
    let databases = Databases::sqlite();
    let served = Served::start(config(inputs, &tokens(), &databases.fresh(), Some(END)));

    let answer: Value = serde_json::from_str(&served.get("operator", "/api/v1/capacity?add=h100%3D8").text).unwrap();
    assert_eq!(answer["recorded"]["mean_wait_seconds"], 3_600.0);
    assert_eq!(answer["scenario"]["mean_wait_seconds"]["expected"], 1_200.0);
    let page = |who, query: &str| served.get(who, &format!("/capacity?run=1&{query}")).text;
    assert!(page("operator", "add=&growth=").contains("<svg"));
    assert!(page("operator", "add=B200%3D8").contains("B200") && page("operator", "growth=30").contains("percentage"));
    assert_eq!(served.get("operator", "/api/v1/capacity?add=B200%3D8").status, 400);
    assert!(
        served.get("operator", "/metrics").text.contains("gputhrift_mean_wait_seconds{pool=\"H100-SXM-80GB\"} 3600")
    );

    let own = page("alpha", "");
    assert!(own.contains("2 runs waited 1 h") && !own.contains("zebra") && !own.contains("Predict"));
    assert_eq!(served.get("alpha", "/api/v1/capacity").status, 403);
}
