//! Each edit of a sound plan breaks one rule, and the checker must name it.

use gputhrift_model::plan::{Brief, Class, Mode, Plan, PlannedGpu, Platform, Seat, Unplaced, Workload};
use gputhrift_sharing::check;

use crate::briefs::*;

/// MIG on `a`, a replica of two GPUs on `b`, time-slicing on `c`, and MPS on `d`.
fn sound() -> (Brief, Plan) {
    let workloads = vec![
        Workload::new("small", "x", Class::Serving, 8.0, 0.1),
        Workload::new("large", "y", Class::Training, 35.0, 0.4),
        Workload { gpus: 2, ..Workload::new("pair", "y", Class::Training, 30.0, 0.3) },
        Workload { replicas: 3, duty: 0.2, ..Workload::new("note", "x", Class::Interactive, 20.0, 1.0) },
        Workload::new("sweep", "x", Class::Batch, 30.0, 0.5),
        Workload { replicas: 2, ..Workload::new("api", "x", Class::Serving, 30.0, 0.45) },
    ];
    let nodes =
        [("a", 2), ("b", 2), ("c", 2), ("d", 1)].map(|(name, gpus)| node(name, H100, gpus, &[])).into();
    let seat = |name: &str| Seat { name: name.to_owned(), ..Seat::default() };
    let instance = |name, profile: &str, start| Seat {
        profile: Some(profile.to_owned()),
        start: Some(start),
        ..seat(name)
    };
    let gpu = |node: &str, index, mode: Mode, workloads| PlannedGpu {
        model: H100.to_owned(),
        mode,
        node: Some(node.to_owned()),
        gpu: Some(index),
        replicas: mode.is_shared().then_some(2),
        workloads,
        spare: Vec::new(),
    };
    let layout = vec![
        gpu("a", 0, Mode::Mig, vec![instance("small", "1g.10gb", 0), instance("large", "3g.40gb", 4)]),
        gpu("b", 0, Mode::Whole, vec![seat("pair")]),
        gpu("b", 1, Mode::Whole, vec![seat("pair")]),
        gpu("c", 0, Mode::TimeSlicing, vec![seat("note"), seat("note")]),
        gpu("c", 1, Mode::TimeSlicing, vec![seat("note"), seat("sweep")]),
        gpu("d", 0, Mode::Mps, vec![seat("api"), seat("api")]),
    ];
    let brief =
        Brief { nodes, platform: Platform::Kubernetes, ..Brief::new(vec![card(H100, &[])], workloads, 0.0) };
    (brief, Plan { gpus: layout.len(), layout, ..Plan::default() })
}

type Edit = fn(&mut Brief, &mut Plan);

const EDITS: [(&str, Edit); 25] = [
    ("equal parts of its memory", |brief, plan| {
        (brief.platform, plan.layout[5].replicas) = (Platform::Bare, Some(9))
    }),
    ("cannot start at 1", |_, plan| plan.layout[0].workloads[1].start = Some(1)),
    ("overlaps", |_, plan| plan.layout[0].workloads[0].start = Some(5)),
    ("needs a `profile` and a `start`", |_, plan| plan.layout[0].workloads[0].start = None),
    ("not among the profiles", |_, plan| plan.layout[0].workloads[0].profile = Some("1g.5gb".to_owned())),
    ("`small` needs 9.90 GiB", |brief, _| brief.workloads[0].memory_gib = 9.9),
    ("`small` needs 14.0% of the card", |brief, _| brief.workloads[0].compute = 0.14),
    ("`large` needs 42.00 GiB", |brief, _| brief.headroom = 0.2),
    ("needs whole ones", |brief, _| brief.workloads[1].gpus = 2),
    ("only some GPUs of a replica", |_, plan| plan.layout[2].node = Some("a".to_owned())),
    ("tenants may not share", |brief, _| brief.workloads[4].tenant = "y".to_owned()),
    ("may not share by time-slicing", |brief, _| brief.workloads[4].class = Class::Training),
    ("may not share by MPS", |brief, _| brief.workloads[5].class = Class::Interactive),
    ("memory adds up to 80.00 GiB", |brief, _| brief.workloads[4].memory_gib = 60.0),
    ("adds up to 110.0%", |brief, _| brief.workloads[4].compute = 0.9),
    ("would not fit on one together", |_, plan| {
        plan.layout[3..5].iter_mut().for_each(|gpu| gpu.replicas = Some(4))
    }),
    ("set for a whole node", |_, plan| plan.layout[3].replicas = Some(3)),
    ("equal part for each MPS client", |_, plan| plan.layout[5].replicas = Some(3)),
    ("holds one replica", |_, plan| plan.layout[5].mode = Mode::Whole),
    ("missing, repeated or beyond", |_, plan| plan.layout[2].gpu = Some(0)),
    ("not in the fleet", |_, plan| plan.layout[0].node = Some("z".to_owned())),
    ("`note` gets 2 of 3", |_, plan| _ = plan.layout[3].workloads.pop()),
    ("not among the modes", |brief, _| brief.modes = vec![Mode::Whole, Mode::Mig]),
    ("`gpus` is 5", |_, plan| plan.gpus = 5),
    ("both placed and listed", |_, plan| {
        plan.unplaced.push(Unplaced { name: "api".to_owned(), reason: String::new() });
    }),
];

#[test]
fn every_broken_rule_is_named() {
    assert_eq!(check(&sound().0, &sound().1), [""; 0]);
    for (phrase, edit) in EDITS {
        let (mut brief, mut plan) = sound();
        edit(&mut brief, &mut plan);
        let faults = check(&brief, &plan);
        assert!(faults.iter().any(|fault| fault.contains(phrase)), "`{phrase}` is not in {faults:?}");
    }
}
