//! Counts the replicas that each service would need in a faster format.

use gputhrift_billing::{BillingConfig, ChargeBasis, ChargeRule};
use gputhrift_model::catalog::GpuModel;
use gputhrift_model::finding::Estimate;
use gputhrift_model::patterns::glob_matches;
use gputhrift_model::plan::Class;
use gputhrift_model::site::{Precision, PrecisionRate};
use gputhrift_model::words::{count, quantity};

use super::fix::Quantize;
use crate::{
    ActionOwner, ActionTemplate, Analysis, Level, LeverContext, Pattern, Proposal, Remedy, WorkChange, Workload,
};

const FULL_PRECISION: Pattern = Pattern {
    name: "wide-precision",
    label: "not quantized",
    action: Some(ActionTemplate {
        title: "Try serving {} in FP8 or INT8",
        noun: "workload",
        owner: ActionOwner::Tenant,
        effort: Level::Medium,
        risk: Level::Medium,
    }),
};

/// The low figure takes a measurement to be this much too high, because real traffic differs from a test.
const DOUBT: f64 = 1.1;

/// Best first.
pub fn supported(model: &GpuModel) -> Vec<Precision> {
    // Some GPUs have INT8 only in name.
    let has_int8 = model.int8_tops.zip(model.fp16_tflops).is_some_and(|(int8, fp16)| int8 > fp16);
    let mut formats = Vec::new();
    if model.fp8 {
        formats.push(Precision::Fp8);
    }
    if has_int8 {
        formats.push(Precision::Int8);
    }
    formats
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
        let parts = model
            .mig
            .iter()
            .filter(|one| Some(one.compute_slices) < model.mig_compute_slices && !one.profile.contains(['+', '-']));
        parts.filter(|one| one.memory_gib >= Some(gib)).min_by_key(|one| (one.memory_slices, one.compute_slices))
    };
    let after = smallest(memory_gib - weights_gib.min(memory_gib) * (1.0 - to.bits() / from.bits()))?;
    smallest(memory_gib).is_none_or(|before| after.memory_slices < before.memory_slices).then_some(&after.profile)
}

pub fn analyze(context: &LeverContext) -> Analysis {
    let mut analysis = Analysis::default();
    let mut unknown = Vec::new();
    let serves = |workload: &Workload| {
        workload.is(Class::Serving)
            || workload.settings.class.is_none() && workload.settings.precision.is_some() && workload.replicas() > 1
    };
    for (number, workload) in context.each().filter(|(_, workload)| serves(workload)) {
        match (workload.settings.precision, &workload.card.model) {
            (_, Some(model)) if supported(model).is_empty() => analysis.had_enough_data = true,
            (Some(from), Some(model)) => {
                analysis.had_enough_data = true;
                if from <= Precision::Fp16 {
                    analysis.proposals.extend(proposal(context, number, model, from));
                }
            }
            _ => unknown.push(&*workload.name),
        }
    }
    analysis.need_for("the precision, as a `precision` label, a server's --dtype, or in [[workload]]", &unknown);
    if !analysis.had_enough_data && unknown.is_empty() {
        if context.knows_every_class() {
            return Analysis::with_enough_data();
        }
        return Analysis::needing(
            "to know which workloads serve, and in what precision (`class` and `precision` in [[workload]])",
        );
    }
    analysis
}

/// The reason why the tenant's own bill would fall little or not at all.
fn weak_incentive(billing: &BillingConfig, tenant: &str) -> Option<&'static str> {
    let applies = |rule: &&ChargeRule| rule.tenant.as_ref().is_none_or(|pattern| glob_matches(pattern, tenant));
    let rules = || billing.charge.iter().filter(applies);
    if billing.reservation.iter().any(|rule| rule.tenant == tenant) {
        Some("The tenant pays for a reservation whether it is used or not")
    } else if rules().any(|rule| rule.per.is_tokens()) && rules().all(|rule| rule.served_model.is_none()) {
        Some("The tenant may pay the same for a token of any model, because no [[charge]] has a `served_model`")
    } else if rules().any(|rule| rule.per == ChargeBasis::UsefulHour) {
        Some("The tenant may pay by the useful hour, which makes a spare replica free")
    } else if rules().any(|rule| rule.rate == 0.0) {
        Some("The tenant may pay nothing for these hours")
    } else {
        None
    }
}

fn proposal(context: &LeverContext, number: usize, model: &GpuModel, from: Precision) -> Option<Proposal> {
    let workload = &context.workloads[number];
    let row = |precision| {
        context.site.precision.iter().find(|row| row.precision == precision && workload.matches_name(&row.workload))
    };
    let measured: Option<(&PrecisionRate, &PrecisionRate)> =
        row(from).zip(supported(model).into_iter().filter_map(row).max_by(|a, b| a.rate.total_cmp(&b.rate)));
    let to = measured.map_or(supported(model)[0], |(_, after)| after.precision);
    let settings = &context.config.levers.quantization;
    let predicted = settings.speedup(to);
    let speedup = measured.map_or(predicted.expected, |(before, after)| after.rate / before.rate);
    let replicas = workload.replicas();
    let part = |speedup: f64| 1.0 - f64::from(replicas_after(replicas, speedup)) / f64::from(replicas);
    let (low, high) =
        if measured.is_some() { (part(speedup / DOUBT), part(speedup)) } else { (0.0, part(predicted.high)) };
    let memory = workload.memory_gib().zip(workload.settings.weights_gib).filter(|_| workload.gpus() == 1);
    let profile = memory.and_then(|(memory, weights)| opened_profile(model, memory, weights, from, to));
    if part(speedup) <= 0.0 && profile.is_none() {
        return None;
    }

    let after = replicas_after(replicas, speedup);
    let [from_name, to_name] = [from, to].map(Precision::name);
    let quality = measured.and_then(|(before, after)| before.quality.zip(after.quality));
    if quality.is_some_and(|(before, after)| after < (1.0 - settings.max_quality_loss) * before) {
        return None;
    }
    let mut evidence = vec![format!(
        "The service runs {} in {from_name} on {}. At {speedup:.2} times the throughput in {to_name}, {after} \
         would be enough.",
        count(replicas as usize, "replica"),
        model.model
    )];
    if let Some(profile) = profile {
        evidence.push(format!("Its memory would then fit a {profile} MIG instance, which is not priced here."));
    }
    if let Some(reason) = weak_incentive(&context.config.billing, workload.tenant()) {
        evidence.push(format!("{reason}, so it has little incentive to change."));
    }
    Some(Proposal {
        title: Some(format!("Try serving {} in {to_name} instead of {from_name}", workload.display_name())),
        evidence,
        formula: format!(
            "{} GPU-hours × {} of {replicas} replicas × the rate {}.",
            quantity(workload.used().hours()),
            replicas - after,
            context.scaling()
        ),
        assumptions: vec![
            match measured {
                Some(_) => "The speedup is your own measurement.".to_owned(),
                None => format!(
                    "{to_name} is assumed to be {speedup} times as fast, and most measurements lie between {:.2} and \
                     {:.2}. Some models gain nothing, so the low estimate is zero until a precision table confirms \
                     this.",
                    predicted.low, predicted.high
                ),
            },
            "Throughput decides the number of replicas.".to_owned(),
        ],
        risk: match quality {
            Some((before, after)) => format!("The measured quality changes from {before} to {after}."),
            None => format!("{to_name} changes the model's answers a little, and nobody has measured by how much."),
        },
        fix: format!("Ask the service's owners to try {to_name} against their own tests. The decision is theirs."),
        remedy: Remedy::Quantization(Box::new(Quantize { from, to, speedup, is_measured: measured.is_some() })),
        change: WorkChange::FewerReplicas,
        ..Proposal::freeing(context, &FULL_PRECISION, &[number], Estimate::new(low, part(speedup), high))
    })
}
