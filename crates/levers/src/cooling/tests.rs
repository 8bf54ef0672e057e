use crate::Lever;
use crate::testing::*;

#[test]
fn a_rise_in_pue_is_found_beyond_what_the_weather_explains() {
    let analyze = |march: f64| {
        let facility = format!("month,pue\n2026-03,{march}\n2026-04,1.6\n");
        job(&[(UTIL, "95*720"), (POWER, "700*720")]).table(&facility).analyze(Lever::Cooling, OWNED)
    };
    let risen = analyze(1.4);
    assert_eq!(risen.only().text().title.as_deref(), Some("Find out why PUE rose from 1.40 to 1.60"));
    assert_near(risen.saving(), 730.0 * 0.7 * (0.2 - 0.05) * 0.2);
    assert!(analyze(1.56).findings.is_empty());
}

#[test]
fn a_node_is_switched_off_after_its_first_free_hour() {
    let fleet =
        job(&[(UTIL, "95*360"), (POWER, "700*360")]).gpu(0, "", &[(UTIL, "-*360 0*360"), (POWER, "-*360 100*360")]);
    let result = fleet.analyze(Lever::Cooling, OWNED);
    assert_eq!(result.only().subject, "1 node");
    assert_near(result.saving(), 5.0 * 0.1 * 1.5 * 0.2 * 730.0 / 12.0);
}
