use super::CheckpointChange;
use crate::testing::*;
use crate::{Lever, Remedy, Status};

#[test]
fn checkpoints_are_read_from_regular_dips() {
    let analyze = |script: &str| job(&[(UTIL, script)]).analyze(Lever::Checkpoint, "checkpoint.node_mtbf_hours = 24");
    let often = analyze(&["90*20 0*2"; 130].join(" "));
    assert!(
        matches!(&often.only().remedy, Remedy::Checkpoint(change)
            if matches!(**change, CheckpointChange::Interval { minutes: 74..=78 })),
        "{often:?}"
    );
    // The lost time falls from 2/20 + 20/1440 to 2/76 + 48/1440.
    assert_within(often.saving(), 730.0 * 0.049, 0.2);
    assert_eq!(analyze(&["90*76 0*2"; 36].join(" ")).status, Status::Clear);
    assert_eq!(analyze("90*100 0*5 90*400 0*5 90*30 0*5 90*800 0*5 90*190 0*5 90*50").status, Status::NeedsData);
}

#[test]
fn failures_in_accounting_replace_the_stated_mtbf() {
    let jobs = ["1 t 0 1440 n[1-2] gres/gpu=2", "2 t 1440 2160 n1 gres/gpu=1", "3 t 2160 2880 n1 gres/gpu=1"];
    let settings = "workload = [{ checkpoint_minutes = 600, checkpoint_write_minutes = 2, checkpoint_gib = 1200 }]
        checkpoint = { node_mtbf_hours = 9000, filesystem_gib_per_second = 8 }";
    let failures = samples::sacct(&jobs).replace("COMPLETED", "NODE_FAIL");
    let result = Fleet::default().file(&failures).analyze(Lever::Checkpoint, settings);
    assert_near(result.figure("node_mtbf_days"), 1.0);
    assert_eq!(result.patterns(), ["too-seldom", "too-seldom", "too-seldom", "write-burst"]);
}
