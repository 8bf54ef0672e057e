use crate::testing::*;
use crate::{Lever, Status};

#[test]
fn the_grace_period_and_the_wait_are_not_saved() {
    let result = job(&[(UTIL, "90*120 0*600")]).analyze(Lever::Idle, "");
    assert_eq!(result.patterns(), ["dormant"]);
    assert_near(result.saving(), 730.0 * 570.0 / 720.0);
    assert_near(result.only().monthly_saving.high, 730.0 * 600.0 / 720.0);
    assert_near(
        job(&[(UTIL, "0*720")]).analyze(Lever::Idle, "idle.grace_minutes = 90").saving(),
        730.0 * 600.0 / 720.0,
    );
}

#[test]
fn waste_after_which_work_resumed_has_a_low_estimate_of_zero() {
    let result = job(&[(UTIL, "90*120 0*300 90*300")]).analyze(Lever::Idle, "");
    assert_eq!(result.only().monthly_saving.low, Some(0.0));
    assert_eq!(job(&[(UTIL, "5*720")]).analyze(Lever::Idle, "").status, Status::Clear);
}

#[test]
fn the_title_of_a_hang_says_how_long_it_lasted() {
    let result =
        job(&[(UTIL, "100*240"), (DRAM, "0.4*120 0*120"), (POWER, "600*120 120*120")]).analyze(Lever::Idle, "");
    assert_eq!(result.only().text().title.as_deref(), Some("Set an NCCL timeout for t/job, which hung for 2 h"));
}
