//! What passes for a measured saving, and what does not.

use gputhrift_model::finding::{Finding, Lever};
use gputhrift_model::time::{DAY, HOUR};
use gputhrift_pipeline::measuring::{Comparison, Done};
use gputhrift_pipeline::{Audit, Request};
use gputhrift_sources::Silent;

use crate::scenario::*;

/// A job is idle on two cards for two days. Then each card reads so for two more, or is free with `None`, at twice the price.
fn compared(lever: Lever, afterwards: [Option<&str>; 2]) -> Comparison {
    let (fixed, mut table) = (START + 2 * DAY, "timestamp,node,gpu,tenant,workload,gpu_util\n".to_owned());
    for at in (START..fixed + 2 * DAY).step_by(HOUR as usize / 12) {
        let job = |reading: Option<&str>| {
            if at < fixed {
                "t,job,0".to_owned()
            } else {
                reading.map_or(",,0".to_owned(), |reading| format!("t,job,{reading}"))
            }
        };
        let cards = [job(afterwards[0]), job(afterwards[1]), "u,other,90".to_owned()];
        table.extend((0..).zip(cards).map(|(gpu, card)| format!("{},n1,{gpu},{card}\n", at / 1_000)));
    }
    let read =
        |request: Request| Audit::run(&inputs(&[("usage.csv", table.as_bytes())]), request, &Silent).unwrap();
    let before = read(during(START, fixed, "[[price]]\nmodel = '*'\nrate = 1"));
    let after = read(request("[[price]]\nmodel = '*'\nrate = 2"));
    let finding = Finding {
        lever,
        ..before.report(&[]).findings.into_iter().find(|finding| finding.lever == Lever::Idle).unwrap()
    };
    Done::new(&finding, &before.view(), before.settings(), fixed).compare(&after.view(), after.settings())
}

#[test]
fn only_a_change_of_the_same_work_is_a_saving() {
    let cases = [
        (Lever::Idle, [Some("0"), None], Some(730.0)),
        (Lever::Idle, [Some("90"), Some("90")], Some(1_460.0)),
        (Lever::Idle, [Some("N/A"), Some("N/A")], Some(0.0)),
        (Lever::Autoscaling, [Some("50"), None], Some(730.0)),
        (Lever::Autoscaling, [Some("50"), Some("50")], Some(0.0)),
        (Lever::Autoscaling, [None, None], None),
        (Lever::Spot, [Some("50"), Some("50")], Some(-1_460.0)),
        (Lever::Cooling, [Some("50"), None], None),
    ];
    for (lever, afterwards, expected) in cases {
        let Comparison { measured, note, .. } = compared(lever, afterwards);
        assert_eq!(
            measured.map(|money| (money / 10.0).round() * 10.0),
            expected,
            "{lever:?} {afterwards:?}: {note}"
        );
    }
}
