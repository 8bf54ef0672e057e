//! The quantization lever: serving in a wider format than its card can do faster.

use gputhrift_model::catalog::GpuModel;
use gputhrift_model::finding::Estimate;
use gputhrift_model::plan::Class;
use gputhrift_model::prices::glob_matches;
use gputhrift_model::remedy::Remedy;
use gputhrift_model::settings::{ChargeBasis, QuantizationSettings};
use gputhrift_model::site::{Precision, PrecisionRate};
use gputhrift_model::words::{count, quantity};

use crate::proposal::{Outcome, Proposal};
use crate::scene::Scene;
use crate::work::Work;

/// The high figure takes a rule of thumb to be this much too low, and the low one a measurement this much too high.
const DOUBT: f64 = 1.1;

const MOST_QUALITY_LOST: f64 = 0.05;

/// Best first.
pub fn supported(model: &GpuModel) -> Vec<Precision> {
    // Some cards have INT8 only in name.
    let has_int8 = model.int8_tops.zip(model.fp16_tflops).is_some_and(|(int8, fp16)| int8 > fp16);
    [(model.fp8, Precision::Fp8), (has_int8, Precision::Int8)]
        .into_iter()
        .filter_map(|(has, precision)| has.then_some(precision))
        .collect()
}

pub fn usual_speedup(settings: &QuantizationSettings, to: Precision) -> f64 {
    if to == Precision::Fp8 { settings.fp8_speedup } else { settings.int8_speedup }
}

pub fn replicas_after(replicas: u32, speedup: f64) -> u32 {
    ((f64::from(replicas) / speedup - 1e-9).ceil() as u32).clamp(1, replicas.max(1))
}

/// The smallest MIG profile that holds it afterwards, if that is smaller than before.
pub fn opened_profile(
    model: &GpuModel,
    memory_gib: f64,
    weights_gib: f64,
    from: Precision,
    to: Precision,
) -> Option<&str> {
    let smallest = |gib: f64| {
        let parts = model.mig.iter().filter(|one| {
            Some(one.compute_slices) < model.mig_compute_slices && !one.profile.contains(['+', '-'])
        });
        parts
            .filter(|one| one.memory_gib >= Some(gib))
            .min_by_key(|one| (one.memory_slices, one.compute_slices))
    };
    let after = smallest(memory_gib - weights_gib.min(memory_gib) * (1.0 - to.bits() / from.bits()))?;
    smallest(memory_gib)
        .is_none_or(|before| after.memory_slices < before.memory_slices)
        .then_some(&after.profile)
}

pub fn assess(scene: &Scene) -> Outcome {
    let mut outcome = Outcome::default();
    let mut unknown = Vec::new();
    let serves = |work: &Work| {
        work.is(Class::Serving)
            || work.traits.class.is_none() && work.traits.precision.is_some() && work.replicas() > 1
    };
    for (number, work) in scene.each().filter(|(_, work)| serves(work)) {
        match (work.traits.precision, &work.card.model) {
            (_, Some(model)) if supported(model).is_empty() => outcome.has_looked = true,
            (Some(from), Some(model)) => {
                outcome.has_looked = true;
                outcome.proposals.extend(
                    (from <= Precision::Fp16).then(|| proposal(scene, number, model, from)).flatten(),
                );
            }
            _ => unknown.push(work.name.as_str()),
        }
    }
    outcome
        .need_for("the precision, as a `precision` label, a server's --dtype, or in [[workload]]", &unknown);
    if !outcome.has_looked && unknown.is_empty() {
        outcome.has_looked =
            !scene.works.is_empty() && scene.works.iter().all(|work| work.traits.class.is_some());
        outcome.needs.extend((!outcome.has_looked).then(|| "to know which workloads serve, and in what precision (`class` and `precision` in [[workload]])".to_owned()));
    }
    outcome
}

/// Why the tenant would gain little from it.
fn blunted(scene: &Scene, work: &Work) -> Option<&'static str> {
    let rules =
        || {
            scene.settings.charge.iter().filter(|rule| {
                rule.tenant.as_ref().is_none_or(|pattern| glob_matches(pattern, work.tenant()))
            })
        };
    match () {
        () if scene.settings.reservation.iter().any(|rule| rule.tenant == work.tenant()) => {
            Some("Its tenant pays for a reservation whether it is used or not")
        }
        () if rules().any(|rule| rule.per != ChargeBasis::AllocatedHour) => {
            Some("Its tenant may pay by the useful hour, and so nothing for a spare replica")
        }
        () if rules().any(|rule| rule.rate == 0.0) => Some("Its tenant may pay nothing for these hours"),
        () => None,
    }
}

fn proposal(scene: &Scene, number: usize, model: &GpuModel, from: Precision) -> Option<Proposal> {
    let work = &scene.works[number];
    let row = |precision| {
        scene.site.precision.iter().find(|row| row.precision == precision && work.answers_to(&row.workload))
    };
    let measured: Option<(&PrecisionRate, &PrecisionRate)> =
        row(from).zip(supported(model).into_iter().filter_map(row).max_by(|a, b| a.rate.total_cmp(&b.rate)));
    let to = measured.map_or(supported(model)[0], |(_, after)| after.precision);
    let speedup = measured
        .map_or(usual_speedup(&scene.settings.quantization, to), |(before, after)| after.rate / before.rate);
    let replicas = work.replicas();
    let part = |speedup: f64| 1.0 - f64::from(replicas_after(replicas, speedup)) / f64::from(replicas);
    let (low, high) = if measured.is_some() {
        (part(speedup / DOUBT), part(speedup))
    } else {
        (0.0, part(speedup * DOUBT))
    };
    let memory = work.memory_gib().zip(work.traits.weights_gib).filter(|_| work.gpus() == 1);
    let profile = memory.and_then(|(memory, weights)| opened_profile(model, memory, weights, from, to));
    (part(speedup) > 0.0 || profile.is_some()).then_some(())?;

    let (after, [from_name, to_name]) = (replicas_after(replicas, speedup), [from, to].map(Precision::name));
    let quality = measured.and_then(|(before, after)| before.quality.zip(after.quality));
    quality.is_none_or(|(before, after)| after >= (1.0 - MOST_QUALITY_LOST) * before).then_some(())?;
    let evidence = [
        Some(format!(
            "It serves {from_name} from {} on {}. At {speedup:.2} times the throughput in {to_name}, {after} would do.",
            count(replicas as usize, "replica"),
            model.model
        )),
        profile.map(|profile| {
            format!("Its memory would then fit a {profile} MIG instance, which is not priced here.")
        }),
        blunted(scene, work).map(|reason| format!("{reason}, which blunts its reason to change.")),
    ];
    Some(Proposal {
        evidence: evidence.into_iter().flatten().collect(),
        formula: format!(
            "{} GPU-hours × {} of {replicas} replicas × the rate {}.",
            quantity(work.used().hours()),
            replicas - after,
            scene.scaling()
        ),
        assumptions: vec![
            match measured {
                Some(_) => "The speed-up is the site's own measurement.".to_owned(),
                None => format!(
                    "Rule of thumb: {to_name} is {speedup} times as fast ([quantization]). Until a precision table says so, the low figure is nothing."
                ),
            },
            "Its number of replicas is set by throughput.".to_owned(),
        ],
        risk: match quality {
            Some((before, after)) => format!("Its measured quality goes from {before} to {after}."),
            None => format!("{to_name} changes its answers a little, and nobody has measured by how much."),
        },
        fix: format!("Ask its owners to try {to_name} against their own tests. It is their call."),
        remedy: Remedy::Quantize { from, to, speedup, is_measured: measured.is_some() },
        ..Proposal::freeing(scene, "wide-precision", &[number], Estimate::new(low, part(speedup), high))
    })
}
