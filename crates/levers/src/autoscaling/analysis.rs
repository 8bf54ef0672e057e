//! Matches requests to services, and compares each service's replicas with the cheapest policy.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use gputhrift_ledger::Allocation;
use gputhrift_model::figure::Unit;
use gputhrift_model::finding::Estimate;
use gputhrift_model::plan::Class;
use gputhrift_model::site::{Demand, Load};
use gputhrift_model::telemetry;
use gputhrift_model::time::{Interval, Millis};
use gputhrift_model::words::{count, duration, quantity, some_of};
use gputhrift_sharing::history::peak;

use super::fix::Autoscale;
use super::load::{merged, token_assumption};
use super::policy::ScalePolicy;
use super::replay::{Service, Tail};
use super::search::{PolicyKind, PolicyResult, always_on, search};
use super::target::{Scaler, replica_times};
use crate::workload::{matches_name, workload_name};
use crate::{
    ActionOwner, ActionTemplate, Analysis, Level, LeverContext, Pattern, Proposal, Remedy, USUAL_MIN_HISTORY,
    WorkChange, Workload, WorkloadRun, workload_settings,
};

const ALWAYS_ON: Pattern = Pattern {
    name: "always-on",
    label: "always on",
    action: Some(ActionTemplate {
        title: "Autoscale {}",
        noun: "workload",
        owner: ActionOwner::Tenant,
        effort: Level::Medium,
        risk: Level::Medium,
    }),
};

const OVER_REPLICATED: Pattern = Pattern { name: "over-replicated", label: "too many replicas", ..ALWAYS_ON };

/// A cluster, a tenant and a workload.
type Owner = (String, String, String);

/// The workloads that each demand may belong to. They come from the whole ledger, so that a filter cannot make a name
/// seem unique.
fn owners<'a>(context: &LeverContext<'a>) -> Vec<(&'a Demand, BTreeSet<Owner>)> {
    let mut owners: Vec<_> = context.site.demands.iter().map(|demand| (demand, BTreeSet::new())).collect();
    if owners.is_empty() {
        return owners;
    }
    for allocation in &context.view.ledger.allocations {
        let settings = workload_settings(context.config, allocation);
        let name = workload_name(allocation, &settings);
        for (demand, owners) in &mut owners {
            let is_own = match demand.name.as_str() {
                "" => settings.class == Some(Class::Serving),
                pattern => allocation.subject == pattern || matches_name(&name, allocation, pattern),
            };
            if is_own {
                owners.insert((allocation.cluster.clone(), allocation.tenant.clone(), name.to_string()));
            }
        }
    }
    owners
}

pub fn analyze(context: &LeverContext) -> Analysis {
    let all_owners = owners(context);
    let requested: HashSet<&str> = all_owners.iter().flat_map(|(_, all)| all).map(|(.., name)| name.as_str()).collect();
    let services = context.grouped(|workload| {
        let is_service = workload.is(Class::Serving) || requested.contains(&*workload.name);
        is_service.then(|| (workload.cluster(), workload.tenant(), &*workload.name))
    });
    let mut demands: BTreeMap<&Vec<usize>, Vec<&Demand>> = BTreeMap::new();
    let mut unmatched = Vec::new();
    for (demand, owners) in &all_owners {
        let [(cluster, tenant, name)] = Vec::from_iter(owners)[..] else {
            unmatched.push(if demand.name.is_empty() { "(no name)" } else { &demand.name });
            continue;
        };
        if let Some(workloads) = services.get(&(telemetry::key(cluster), tenant.as_str(), name.as_str())) {
            demands.entry(workloads).or_default().push(demand);
        }
    }
    let mut analysis = Analysis::default();
    let without_requests = services.values().filter(|workloads| !demands.contains_key(workloads));
    let firsts = without_requests.map(|workloads| &context.workloads[workloads[0]]);
    let names: Vec<&str> = firsts.filter(|one| one.is(Class::Serving)).map(|one| &*one.name).collect();
    analysis.need_for("a table of requests, or the metrics of vLLM, SGLang, TGI or Triton", &names);
    if !unmatched.is_empty() && context.view.filter.conditions().is_empty() {
        analysis.needs.push(format!(
            "exactly one workload for the requests of {}: write tenant/name in the table, and join replicas \
             with `service` in [[workload]]",
            some_of(unmatched)
        ));
    }
    if demands.is_empty() && analysis.needs.is_empty() {
        if context.knows_every_class() {
            return Analysis::with_enough_data();
        }
        return Analysis::needing("a table of requests, or to know which workloads serve (`class` in [[workload]])");
    }
    for (workloads, demands) in demands {
        analyze_service(context, workloads, &demands, &mut analysis);
    }
    analysis
}

/// A service as it ran.
struct Today {
    mean: f64,
    most: u32,
    is_same_time: bool,
}

fn slots(workload: &Workload, demands: &[&Demand], today: u32) -> (u32, String) {
    if let Some(stated) = workload.settings.concurrency {
        return (stated.get().into(), format!("A replica serves {} at once.", count(stated.get().into(), "request")));
    }
    let highest = |demand: &&Demand| match &demand.load {
        Load::Series(samples) => samples.iter().map(|sample| sample.running).fold(0.0, f32::max),
        Load::Requests(_) => 0.0,
    };
    let sharers = if demands.len() == 1 { today as f32 } else { 1.0 };
    let seen = ((demands.iter().map(highest).fold(0.0, f32::max) / sharers).ceil() as u32).max(1);
    (
        seen,
        format!(
            "A replica serves {} at once, which is the most that was seen. `concurrency` in [[workload]] may \
             allow more.",
            count(seen as usize, "request")
        ),
    )
}

fn most_at_once(times: &[Interval]) -> u32 {
    (peak(times.iter().map(|&time| (time, 1.0))).0.round() as u32).max(1)
}

/// From the whole ledger, so that neither a filter nor a short table of requests makes the service seem smaller.
fn all_pods<'a>(context: &LeverContext<'a>, service: &Workload) -> Vec<&'a Allocation> {
    let is_its_own = |one: &&Allocation| {
        one.tenant == service.tenant()
            && one.cluster == service.allocation.cluster
            && workload_name(one, &workload_settings(context.config, one)) == service.name
    };
    context.view.ledger.allocations.iter().filter(is_its_own).collect()
}

fn analyze_service(context: &LeverContext, workloads: &[usize], demands: &[&Demand], analysis: &mut Analysis) {
    let first = &context.workloads[workloads[0]];
    let settings = &context.config.levers.autoscaling;
    let load = merged(demands);
    let runs: BTreeMap<usize, &WorkloadRun> =
        context.select(workloads).flat_map(|workload| &workload.runs).map(|run| (run.number, run)).collect();
    let life = runs.values().map(|run| run.time).reduce(Interval::hull).unwrap_or_default();
    let shared = Service::extent(&load).intersect(life).filter(|time| time.length() >= USUAL_MIN_HISTORY);
    let (time, ran) = (shared.unwrap_or(Service::extent(&load)), shared.unwrap_or(life));
    if time.length() < USUAL_MIN_HISTORY {
        return analysis.need_for(&format!("at least {} of requests", duration(USUAL_MIN_HISTORY)), &[&first.name]);
    }
    let held = replica_times(runs.values().filter_map(|run| Some((run.allocation, run.time.intersect(ran)?))));
    let today = Today {
        mean: held.iter().map(|time| time.length()).sum::<Millis>() as f64 / ran.length() as f64,
        most: most_at_once(&held),
        is_same_time: shared.is_some(),
    };
    let (slots, about_slots) = slots(first, demands, today.most);
    let cold_start = (first.settings.cold_start_seconds.unwrap_or(settings.cold_start_seconds) * 1e3) as Millis;
    let service = Service { load: &load, time, slots, cold_start, strain: 1.0, zone: context.view.zone };
    let pods = all_pods(context, first);
    let scaler = Scaler::of(&pods);
    let size = most_at_once(&replica_times(pods.iter().map(|&pod| (pod, pod.held)))).max(today.most);
    let candidates = search(&service, size, settings.max_wait_seconds, first.settings.sla == Some(false));
    // A fixed, smaller size could never grow back, so it is not advised.
    let can_be_set = |one: &PolicyResult| match scaler {
        Scaler::Owner(_) => one.kind == PolicyKind::Minimum,
        _ => one.kind != PolicyKind::AlwaysOn,
    };
    let Some(best) = candidates.into_iter().find(can_be_set) else { return };
    analysis.had_enough_data = true;
    analysis.figures.push(Unit::Count.figure("replicas_today", "Replicas today", today.mean).of(&first.name));
    analysis.figures.extend(best.replay.figures(&first.name));

    let waiting = match &load {
        Load::Requests(_) => service.replay(&always_on(today.most)).p95_waiting,
        Load::Series(samples) => {
            let mut depths = Tail::default();
            for sample in samples.iter().filter(|sample| time.contains(sample.at)) {
                depths.add(sample.waiting.into(), 1.0);
            }
            depths.p95()
        }
    };
    let depth = waiting / f64::from(today.most);
    let is_over = today.most > 3 && today.mean >= 0.9 * f64::from(today.most) && depth < 0.3 * settings.queue_depth;
    if best.meets_target && best.replay.mean_replicas <= (1.0 - context.config.levers.autoscaling.min_gain) * today.mean
    {
        let mut proposal = proposal(context, workloads, &service, &today, &best, scaler);
        proposal.assumptions.push(about_slots);
        proposal.assumptions.extend(token_assumption(demands.iter().copied(), settings.token_times()));
        if is_over {
            proposal.pattern = &OVER_REPLICATED;
            proposal.evidence.push(format!(
                "Its p95 queue depth is {} for each replica, where {} is acceptable.",
                quantity(depth),
                settings.queue_depth
            ));
        }
        analysis.proposals.push(proposal);
    }
}

fn proposal(
    context: &LeverContext,
    workloads: &[usize],
    service: &Service,
    today: &Today,
    best: &PolicyResult,
    scaler: Scaler,
) -> Proposal {
    let max_wait = context.config.levers.autoscaling.max_wait_seconds;
    let with = |strain: f64, policy: &ScalePolicy| Service { strain, ..service.clone() }.replay(policy);
    let strained = with(context.config.levers.autoscaling.load_swing, &best.policy);
    let raised = ScalePolicy { least: best.policy.least + 1, ..best.policy };
    let wary = if strained.p95_wait_seconds <= max_wait {
        strained
    } else {
        with(context.config.levers.autoscaling.load_swing, &raised)
    };
    let [low, expected, high] =
        [wary, best.replay, with(context.config.levers.autoscaling.load_swing.recip(), &best.policy)]
            .map(|replay| 1.0 - replay.mean_replicas / today.mean);
    let part = Estimate::new(low, expected, high);
    // The replicas that it needs are needed even after the idle lever has taken the dormant ones.
    let held = context.allocated(workloads);
    let of_used = part.map(|part| (1.0 - (1.0 - part) * held.hours() / context.used(workloads).hours()).max(0.0));
    let policy = format!("Run {}.", best.describe());
    let (fix, target) = match scaler {
        Scaler::Autoscaler(target) => {
            (format!("{policy} Give its {} {} an autoscaler.", target.kind, target.name), Some(target))
        }
        Scaler::Owner(advice) => (format!("{policy} {advice}"), None),
        Scaler::Unknown => (policy, None),
    };
    let mut assumptions = vec![format!(
        "A new replica is ready after {}, and 95% of requests may wait up to {max_wait} s.",
        duration(service.cold_start)
    )];
    if matches!(service.load, Load::Series(_)) {
        assumptions.push("The load is known only for each minute, so shorter bursts are not replayed.".to_owned());
    }
    if !today.is_same_time {
        assumptions.push(
            "The requests are from a different period than the report, and are assumed to be typical.".to_owned(),
        );
    }
    Proposal {
        alone: held.cost().map(|cost| part.map(|part| context.monthly(part * cost))),
        evidence: vec![
            format!("The service ran {} replicas on average, and up to {}.", quantity(today.mean), today.most),
            format!(
                "In a replay of {}, an average of {} replicas is enough: 95% of requests wait at most {} s, \
                 and scaling changes direction {} times a day.",
                duration(service.time.length()),
                quantity(best.replay.mean_replicas),
                quantity(best.replay.p95_wait_seconds),
                quantity(best.replay.flaps_per_day)
            ),
        ],
        formula: format!(
            "{} GPU-hours × (1 − {:.2} ÷ {:.2} replicas), less any dormant hours, × the rate {}. The low and \
             high estimates replay 20% more and less work.",
            quantity(held.hours()),
            best.replay.mean_replicas,
            today.mean,
            context.scaling()
        ),
        assumptions,
        risk: "A burst that is larger than any in the past has to wait for a cold start, and for a free GPU."
            .to_owned(),
        fix,
        remedy: Remedy::Autoscaling(Box::new(Autoscale { target, policy: best.policy.clone() })),
        change: WorkChange::FewerReplicas,
        ..Proposal::freeing(context, &ALWAYS_ON, workloads, of_used)
    }
}
