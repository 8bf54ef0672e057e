//! Scores the detector against what the simulator's jobs were meant to be doing.

use std::collections::BTreeSet;
use std::sync::Arc;

use gputhrift_fleetsim::{Behaviour, Device, Fleet, Spec, Truth};
use gputhrift_ledger::{Ledger, Span, State};
use gputhrift_model::finding::Lever;
use gputhrift_model::time::{DAY, Interval, Millis};
use gputhrift_pipeline::{Audit, Inputs, demo};
use gputhrift_sources::Silent;

use crate::scenario::*;

fn spans_of<'a>(ledger: &'a Ledger, device: &Device) -> Vec<&'a Span> {
    let card = ledger
        .cards
        .iter()
        .find(|record| record.card.node == device.node && record.card.index == device.gpu.to_string())
        .unwrap();
    let instance = device.mig.map(|(id, _)| id.to_string());
    let holdings = card
        .holdings
        .iter()
        .filter(|holding| holding.instance.as_ref().map(|own| &own.id) == instance.as_ref());
    holdings.flat_map(|holding| &holding.spans).collect()
}

/// Device time by what was done and what it was called. Time without telemetry is left out.
fn confusion(fleet: &Fleet, ledger: &Ledger) -> Vec<(Behaviour, State, Millis)> {
    let mut cells = Vec::new();
    for device in &fleet.devices {
        for span in
            spans_of(ledger, device).into_iter().filter(|span| !device.outages.contains(span.interval.start))
        {
            let overlaps = device
                .phases
                .iter()
                .filter_map(|phase| Some((phase.behaviour, phase.time.intersect(span.interval)?)));
            cells.extend(overlaps.map(|(behaviour, time)| (behaviour, span.state, time.length())));
        }
    }
    cells
}

#[test]
fn the_detector_finds_the_waste_and_spares_the_look_alikes() {
    // Not the demo's seed or days.
    let fleet =
        Arc::new(Fleet::new(Spec { seed: 7, times: Interval::new(START, START + 8 * DAY), ..Spec::demo() }));
    let inputs = Inputs { streams: vec![demo::table("fleet", fleet.clone())], ..Inputs::default() };
    let audit = Audit::run(&inputs, request(""), &Silent).unwrap();
    let cells = confusion(&fleet, &audit.ledger);
    let time = |counts: &dyn Fn(Behaviour, State) -> bool| {
        cells.iter().filter(|cell| counts(cell.0, cell.1)).map(|cell| cell.2).sum::<Millis>() as f64
    };

    let scored: [(&str, &[Truth], &[State]); 3] = [
        ("idle", &[Truth::Sparse, Truth::Dormant], &[State::Sparse, State::Dormant]),
        ("dormant", &[Truth::Dormant], &[State::Dormant]),
        ("stuck", &[Truth::Stuck], &[State::Stuck]),
    ];
    for (name, truths, states) in scored {
        let right = time(&|behaviour, state| truths.contains(&behaviour.truth()) && states.contains(&state));
        let precision = right / time(&|_, state| states.contains(&state));
        let recall = right / time(&|behaviour, _| truths.contains(&behaviour.truth()));
        println!("{name}: precision {precision:.3}, recall {recall:.3}");
        assert!(precision > 0.95 && recall > 0.97, "{name}: precision {precision}, recall {recall}");
    }

    for look_alike in
        [Behaviour::Fp64, Behaviour::Fp64InCache, Behaviour::Checkpoint, Behaviour::SparseServing]
    {
        let flagged = time(&|behaviour, state| {
            behaviour == look_alike && matches!(state, State::Dormant | State::Stuck)
        });
        // The quiet minutes before a service is abandoned join its dormant run.
        assert!(flagged < 0.001 * time(&|behaviour, _| behaviour == look_alike), "{look_alike:?}");
    }

    // A slow start is dormant by the rule, but must not lead to a finding.
    assert!(time(&|behaviour, state| behaviour == Behaviour::StartUp && state == State::Dormant) > 0.0);
    let phases = fleet.devices.iter().flat_map(|device| &device.phases);
    // A start-up that the data's end cuts short cannot be told from a job that never starts.
    let wasteful = phases.filter(|phase| {
        matches!(phase.behaviour.truth(), Truth::Dormant | Truth::Stuck)
            || phase.behaviour == Behaviour::StartUp && phase.time.end == fleet.spec.times.end
    });
    let guilty: BTreeSet<String> = wasteful
        .filter_map(|phase| phase.job.as_ref())
        .map(|job| format!("{}/{}", job.tenant, job.name))
        .collect();
    let report = by_tenant(&audit);
    let [findings, shareable] =
        [Lever::Idle, Lever::Sharing].map(|lever| crate::levers::found(&report, lever));
    assert_eq!(shareable.iter().map(|finding| &finding.subject).collect::<Vec<_>>(), ["A100-SXM-80GB"]);
    let innocent: Vec<&String> = findings
        .iter()
        .map(|finding| &finding.subject)
        .filter(|subject| !guilty.contains(*subject))
        .collect();
    assert!(findings.len() > 50 && innocent.is_empty(), "{innocent:?}");
}
