//! Scores the detector against what the simulator's jobs were meant to be doing.

use std::collections::BTreeSet;
use std::sync::Arc;

use gputhrift_fleetsim::{Behavior, Clusters, Device, Fleet, Manager, Run, Spec, Truth};
use gputhrift_ledger::{Dimension, Ledger, Span, State};
use gputhrift_levers::Lever;
use gputhrift_model::catalog::mig_slices;
use gputhrift_model::telemetry::{UNATTRIBUTED, WorkloadKind};
use gputhrift_model::time::{DAY, HOUR, Interval, Millis};
use gputhrift_pipeline::demo::{self, Demo};
use gputhrift_pipeline::{Audit, Inputs, Request};
use gputhrift_scenario::*;
use gputhrift_sources::Silent;

fn spans_of(ledger: &Ledger, device: &Device) -> Vec<Span> {
    let card = ledger
        .cards
        .iter()
        .find(|record| record.card.node == device.node && record.card.index == device.gpu.to_string())
        .unwrap();
    let instance = device.mig.map(|(id, _)| id.to_string());
    let holdings =
        card.holdings.iter().filter(|holding| holding.instance.as_ref().map(|own| &own.id) == instance.as_ref());
    holdings.flat_map(|holding| holding.spans.states()).collect()
}

/// Device time by what was done and what it was called. Time without telemetry is left out.
fn confusion(fleet: &Fleet, ledger: &Ledger) -> Vec<(Behavior, State, Millis)> {
    let mut cells = Vec::new();
    for device in &fleet.devices {
        for span in spans_of(ledger, device).into_iter().filter(|span| !device.outages.contains(span.interval.start)) {
            let overlaps =
                device.phases.iter().filter_map(|phase| Some((phase.behavior, phase.time.intersect(span.interval)?)));
            cells.extend(overlaps.map(|(behavior, time)| (behavior, span.state, time.length())));
        }
    }
    cells
}

#[test]
fn the_detector_finds_the_waste_and_spares_the_look_alikes() {
    // Not the demo's seed or days.
    let fleet = Arc::new(Fleet::new(Spec { seed: 7, times: Interval::new(START, START + 8 * DAY), ..Spec::demo() }));
    let inputs = Inputs { streams: vec![demo::table("fleet", fleet.clone())], ..Inputs::default() };
    let audit = Audit::run(&inputs, request(""), &Silent).unwrap();
    let cells = confusion(&fleet, &audit.ledger);
    let time = |counts: &dyn Fn(Behavior, State) -> bool| {
        cells.iter().filter(|cell| counts(cell.0, cell.1)).map(|cell| cell.2).sum::<Millis>() as f64
    };

    let scored: [(&str, &[Truth], &[State]); 3] = [
        ("idle", &[Truth::Sparse, Truth::Dormant], &[State::Sparse, State::Dormant]),
        ("dormant", &[Truth::Dormant], &[State::Dormant]),
        ("stuck", &[Truth::Stuck], &[State::Stuck]),
    ];
    for (name, truths, states) in scored {
        let right = time(&|behavior, state| truths.contains(&behavior.truth()) && states.contains(&state));
        let precision = right / time(&|_, state| states.contains(&state));
        let recall = right / time(&|behavior, _| truths.contains(&behavior.truth()));
        println!("{name}: precision {precision:.3}, recall {recall:.3}");
        assert!(precision > 0.95 && recall > 0.97, "{name}: precision {precision}, recall {recall}");
    }

    for look_alike in [Behavior::Fp64, Behavior::Fp64InCache, Behavior::Checkpoint, Behavior::SparseServing] {
        let flagged = time(&|behavior, state| behavior == look_alike && matches!(state, State::Dormant | State::Stuck));
        // The quiet minutes before a service is abandoned join its dormant run.
        assert!(flagged < 0.001 * time(&|behavior, _| behavior == look_alike), "{look_alike:?}");
    }

    // A slow start is dormant by the rule, but must not lead to a finding.
    assert!(time(&|behavior, state| behavior == Behavior::StartUp && state == State::Dormant) > 0.0);
    let phases = fleet.devices.iter().flat_map(|device| &device.phases);
    // A start-up that the data's end cuts short cannot be told from a job that never starts.
    let wasteful = phases.filter(|phase| {
        matches!(phase.behavior.truth(), Truth::Dormant | Truth::Stuck)
            || phase.behavior == Behavior::StartUp && phase.time.end == fleet.spec.times.end
    });
    let guilty: BTreeSet<String> =
        wasteful.filter_map(|phase| phase.job.as_ref()).map(|job| format!("{}/{}", job.tenant, job.name)).collect();
    let report = by_tenant(&audit);
    let [findings, shareable] =
        [Lever::Idle, Lever::Sharing].map(|lever| gputhrift_scenario::site::found(&report, lever));
    assert_eq!(shareable.iter().map(|finding| &finding.subject).collect::<Vec<_>>(), ["A100-SXM-80GB"]);
    let innocent: Vec<&String> =
        findings.iter().map(|finding| &finding.subject).filter(|subject| !guilty.contains(*subject)).collect();
    assert!(findings.len() > 50 && innocent.is_empty(), "{innocent:?}");
}

#[test]
fn the_demos_clusters_come_through_the_readers_as_they_were_simulated() {
    let demo = Demo(Clusters::new(Spec { seed: 7, nodes_per_pool: 2, ..site::spec() }));
    let Clusters { nodes, runs, .. } = &demo.0;
    let audit = Audit::run(&demo.inputs(), Request::new(Demo::settings(), demo.now()), &Silent).unwrap();
    let report = audit.report(&[Dimension::Node]);
    let by_holder = audit.report(&[Dimension::Node, Dimension::Tenant]).breakdown.rows;
    let hours = |time: Interval| time.length() as f64 / HOUR as f64;
    assert!(nodes.iter().filter(|node| node.manager == Manager::Autoscaler).count() > 4);
    for (number, node) in nodes.iter().enumerate() {
        let share = |run: &Run| run.mig_profile.and_then(mig_slices).map_or(1.0, |slices| f64::from(slices) / 7.0);
        let own = runs.iter().filter(|run| run.node == number);
        let held: f64 = own.map(|run| run.devices as f64 * share(run) * hours(run.time)).sum();
        let found =
            &report.breakdown.rows.iter().find(|row| row.key["node"].ends_with(&node.name)).unwrap().totals.gpu_hours;
        // A node's end is known only to within a scrape.
        let is_near = |found: f64, truth: f64| (found - truth).abs() <= node.gpus as f64 * 4.0 / 60.0;
        let capacity = node.gpus as f64 * hours(node.time);
        let rows = by_holder.iter().filter(|row| row.key["node"].ends_with(&node.name));
        let billed = rows.filter(|row| row.key["tenant"] != UNATTRIBUTED).map(|row| row.totals.gpu_hours.allocated);
        let billed: f64 = billed.sum();
        assert!(is_near(billed, held), "{}: {billed} and {held}", node.name);
        assert!(is_near(found.allocated + found.unallocated, capacity), "{}: {found:?} and {capacity}", node.name);
        assert!(found.unmeasured < 0.1 * held && found.working > 0.0, "{}: {found:?}", node.name);
    }
    // During an exporter's outage, the time between two runs is free.
    assert!(by_holder.iter().all(|row| row.key["tenant"] != UNATTRIBUTED));
    let billed = serde_json::to_value(&report).unwrap()["reconciliation"]["billed"].as_f64().unwrap();
    assert!((billed - demo.0.bill().total()).abs() < 0.01, "{billed}");
    // Only the schedulers know these.
    let kinds: BTreeSet<_> = audit
        .ledger
        .allocations
        .iter()
        .filter(|allocation| allocation.tenant != UNATTRIBUTED)
        .map(|allocation| allocation.owner.kind)
        .collect();
    assert_eq!(kinds, WorkloadKind::SCHEDULED.iter().copied().collect());
}
