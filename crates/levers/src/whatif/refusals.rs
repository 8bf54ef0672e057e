//! Every calculator refuses inputs that contradict each other, and prints no absurd figure for extreme ones.

use super::*;
use crate::testing::config;

fn answer(lever: Lever, pairs: &[(&str, &str)]) -> Result<Answer, CalculatorError> {
    Calculation::from_text(lever, pairs.iter().copied())?.answer(&config("").0, &SiteData::default())
}

fn pairs(query: &str) -> Vec<(&str, &str)> {
    query.split(' ').filter_map(|pair| pair.split_once('=')).collect()
}

#[test]
fn contradictions_are_refused_in_words() {
    let spot = "discount=0.6 preemptions-per-day=2 interval-minutes=30";
    let storage = "gib=1000 cold-share=0.5 hot-price=0.1";
    let night = "hours-per-day=8 peak-price=2";
    let cases = [
        (Lever::Spot, "discount=0.6 preemptions-per-day=24 interval-minutes=800".to_owned(), "almost never finish"),
        (Lever::Spot, format!("{spot} capacity=8 reserved-peak=9"), "more than --capacity"),
        (Lever::Spot, format!("{spot} gpus=0"), "from 0.01"),
        (Lever::Quantization, "replicas=8 from=fp8 to=fp16 speedup=2".to_owned(), "more bits than FP8"),
        (Lever::Quantization, "replicas=8 from=fp8 to=fp8 speedup=2".to_owned(), "already"),
        (Lever::Quantization, "replicas=8 from=int8 to=fp8 speedup=2 gpu=a100".to_owned(), "no fast FP8"),
        (Lever::Quantization, "replicas=8 gpu=h100 memory=500 weights=400".to_owned(), "does not fit"),
        (Lever::Tiering, format!("{storage} cold-price=0.2"), "not cheaper"),
        (Lever::Tiering, format!("{storage} cold-price=0.01 retrieval-price=900"), "over 10 times"),
        (Lever::OffPeak, format!("{night} off-peak-price=3"), "not lower"),
        (Lever::OffPeak, format!("{night} off-peak-price=1 pue=1.5"), "needs --watts"),
        (Lever::Overhead, "boot-minutes=60 starts-per-day=25".to_owned(), "whole day"),
        (Lever::Idle, "idle-hours=24 stretches=3".to_owned(), "idle all day"),
        (Lever::PowerCap, "draw=400 capped-draw=600".to_owned(), "cannot raise"),
        (Lever::PowerCap, "draw=700 cap=300 capped-draw=600".to_owned(), "did not hold"),
        (Lever::PowerCap, "draw=300 cap=600 throughput-loss=0.2".to_owned(), "cannot slow"),
        (Lever::PowerCap, "draw=2000 cap=500 gpu=h100".to_owned(), "cannot draw"),
        (Lever::Rightsizing, "rate=1000000 to-rate=1 gpu-price=2 to-price=1".to_owned(), "same unit"),
        (Lever::Rightsizing, "rate=1 to-rate=1 gpu-price=2 to-price=70000".to_owned(), "Check --to-price"),
        (Lever::Rightsizing, "rate=100 to-rate=300 slices=7".to_owned(), "faster than the whole"),
        (Lever::Rightsizing, "gpu=h100 to=h100".to_owned(), "already"),
        (Lever::Rightsizing, "gpu=h100 to=a100 activity=0.2 tensor=0.9".to_owned(), "more than --activity"),
        (Lever::Efficiency, "gpu=h100 sm-activity=0.1 memory=500".to_owned(), "does not fit"),
        (Lever::Checkpoint, "write-minutes=2 interruptions-per-day=9 interval-minutes=90000".to_owned(), "never"),
        (Lever::Checkpoint, "write-minutes=2 interruptions-per-day=0.0000001".to_owned(), "ten years"),
        (Lever::Cooling, "watts=700 pue=1.5 tariff=0.1 capital-cost=9".to_owned(), "needs a change"),
        (Lever::Cooling, "watts=700 pue=1.5 tariff=0.1 new-tariff=12".to_owned(), "same unit"),
        (Lever::Failures, "runs=1000000 minutes=40000 gpus=1000".to_owned(), "million GPUs"),
        (Lever::Nodes, "nodes=2 used-gpus=17".to_owned(), "do not fit"),
    ];
    for (lever, query, words) in &cases {
        let error = answer(*lever, &pairs(query)).err().expect(query).to_string();
        assert!(error.contains(words), "{query}: {error}");
    }
}

/// Starts from a sensible question, and moves every pair of numbers to the ends of their ranges.
#[test]
fn extreme_inputs_give_a_refusal_or_figures_of_a_believable_size() {
    let sensible = [
        (Lever::Nodes, "nodes=10 used-gpus=30 cpus-per-node=96 cpus-per-gpu=8 gpu-price=2"),
        (Lever::Idle, "idle-hours=10 gpu-price=2"),
        (Lever::Failures, "runs=10 minutes=5 gpu-price=2"),
        (Lever::Efficiency, "gpu=h100 sm-activity=0.1 memory=8 gpu-price=2"),
        (Lever::Overhead, "boot-minutes=5 gpu-price=2"),
        (Lever::Checkpoint, "write-minutes=2 interruptions-per-day=1 interval-minutes=300 gpu-price=2"),
        (Lever::Quantization, "replicas=8 gpu-price=2"),
        (Lever::Rightsizing, "rate=2 to-rate=1 gpu-price=4 to-price=1"),
        (Lever::Rightsizing, "gpu=h100 to=a100 gpu-price=4 to-price=1"),
        (Lever::Spot, "discount=0.6 preemptions-per-day=2 interval-minutes=30 gpu-price=2"),
        (Lever::OffPeak, "hours-per-day=8 peak-price=2 off-peak-price=1"),
        (Lever::PowerCap, "draw=700 cap=500 tariff=0.1 gpu-price=2"),
        (Lever::Cooling, "watts=700 pue=1.5 tariff=0.1 new-pue=1.2 capital-cost=1000"),
        (Lever::Tiering, "gib=1000 cold-share=0.5 hot-price=0.1 cold-price=0.02"),
    ];
    for (lever, query) in sensible {
        assert_eq!(answer(lever, &pairs(query)).err(), None, "{query}");
        let mut ends = Vec::new();
        for field in lever.calculator().fields() {
            let range = match field.rule.kind {
                FieldKind::Number { min, max } => [min, max],
                FieldKind::WholeNumber { min, max } => [min, max].map(f64::from),
                _ => continue,
            };
            ends.extend(range.map(|end| (field.name.clone(), end.to_string())));
        }
        for (first, second) in ends.iter().flat_map(|first| ends.iter().map(move |second| (first, second))) {
            let mut question = pairs(query);
            for (name, value) in [first, second] {
                question.retain(|(own, _)| own != name);
                question.push((name, value));
            }
            let Ok(answer) = answer(lever, &question) else { continue };
            assert!(!answer.summary.contains("NaN") && !answer.summary.contains("inf"), "{question:?}");
            for figure in answer.figures {
                let most = match figure.unit {
                    Unit::Ratio => 10.0,
                    Unit::Factor => 100.0,
                    Unit::Months => 1_200.0,
                    _ => 1e15,
                };
                assert!(figure.value.is_none_or(|value| value.abs() <= most), "{question:?}: {figure:?}");
            }
        }
    }
}
