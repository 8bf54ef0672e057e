//! The autoscaling lever: services that keep more replicas than their requests need.

mod controller;
mod replay;
mod search;

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_ledger::Amount;
use gputhrift_model::figure::{Figure, Unit};
use gputhrift_model::finding::Estimate;
use gputhrift_model::plan::Class;
use gputhrift_model::remedy::{Remedy, ScalePolicy, ScaleTarget};
use gputhrift_model::settings::AutoscalingSettings;
use gputhrift_model::site::{Demand, Load, LoadSample};
use gputhrift_model::time::{DAY, Interval, MINUTE, Millis};
use gputhrift_model::words::{count, duration, quantity, some_of};
use gputhrift_sharing::history::peak;

use self::replay::Tail;
pub use self::replay::{Replay, Service};
pub use self::search::{Candidate, Kind, MOST_REPLICAS, always_on, search};
use crate::SHORTEST;
use crate::proposal::{Outcome, Proposal};
use crate::scene::Scene;
use crate::work::{self, Run, Work};

/// A replay is too rough for a smaller gain to be believed.
const WORTHWHILE: f64 = 0.1;
/// How much more, or less, work the low and high figures replay.
const SWING: f64 = 1.2;

/// Requests that come at random and last an exponential time. Their rate peaks at noon, at so many times its mean.
pub fn poisson(
    per_second: f64,
    peak_factor: f64,
    mean_seconds: f64,
    length: Millis,
    seed: u64,
) -> Vec<(Millis, Millis)> {
    let mut dice = fastrand::Rng::with_seed(seed);
    let (mut requests, mut at) = (Vec::new(), 0.0);
    loop {
        at -= (1.0 - dice.f64()).ln() * 1e3 / (per_second * peak_factor);
        if at >= length as f64 {
            return requests;
        }
        let level = 1.0 - (peak_factor - 1.0) * (at / DAY as f64 * std::f64::consts::TAU).cos();
        if dice.f64() * peak_factor < level {
            requests.push((at as Millis, (-(1.0 - dice.f64()).ln() * mean_seconds * 1e3).round() as Millis));
        }
    }
}

/// The demands of a service's pods, or of its files, as one.
pub fn merged(demands: &[&Demand]) -> Load {
    let (mut requests, mut minutes) = (Vec::new(), BTreeMap::<Millis, LoadSample>::new());
    for demand in demands {
        match &demand.load {
            Load::Requests(own) => requests.extend(own),
            Load::Series(own) if demands.len() == 1 => return Load::Series(own.clone()),
            Load::Series(own) => {
                for minute in own.chunk_by(|a, b| a.at / MINUTE == b.at / MINUTE) {
                    let at = minute[0].at / MINUTE * MINUTE;
                    let sum = minutes.entry(at).or_insert(LoadSample { at, ..LoadSample::default() });
                    (sum.running, sum.waiting) =
                        (sum.running + minute[0].running, sum.waiting + minute[0].waiting);
                }
            }
        }
    }
    requests.sort_unstable();
    if requests.is_empty() { Load::Series(minutes.into_values().collect()) } else { Load::Requests(requests) }
}

/// The assumption to state, if any service time comes from tokens.
pub fn about_tokens<'a>(
    demands: impl IntoIterator<Item = &'a Demand>,
    settings: &AutoscalingSettings,
) -> Option<String> {
    demands.into_iter().any(|demand| demand.is_from_tokens).then(|| {
        format!(
            "A generated token takes {} s, and one of context {} s.",
            settings.seconds_per_token.unwrap_or(0.0),
            settings.seconds_per_context_token
        )
    })
}

pub fn figures_of(name: &str, replay: &Replay) -> [Figure; 3] {
    [
        Unit::Count.figure("mean_replicas", "Mean replicas", replay.mean_replicas),
        Unit::Seconds.figure("p95_wait_seconds", "95% wait at most", replay.p95_wait_seconds),
        Unit::Count.figure("flaps_per_day", "Flaps a day", replay.flaps_per_day),
    ]
    .map(|figure| figure.of(name))
}

/// A cluster, a tenant and a workload.
type Owner = (String, String, String);

/// Those that each demand may be of. They are sought in the whole ledger, so that a filter cannot make a name seem unique.
fn owners<'a>(scene: &Scene<'a>) -> Vec<(&'a Demand, BTreeSet<Owner>)> {
    let mut owners: Vec<_> = scene.site.demands.iter().map(|demand| (demand, BTreeSet::new())).collect();
    for allocation in scene.view.ledger.allocations.iter().filter(|_| !scene.site.demands.is_empty()) {
        let traits = work::traits(scene.settings, allocation);
        let name = work::name(allocation, &traits);
        for (demand, owners) in &mut owners {
            let is_own = match demand.name.as_str() {
                "" => traits.class == Some(Class::Serving),
                pattern => allocation.subject == pattern || work::answers_to(&name, allocation, pattern),
            };
            owners.extend(
                is_own.then(|| (allocation.cluster.clone(), allocation.tenant.clone(), name.clone())),
            );
        }
    }
    owners
}

pub(crate) fn assess(scene: &Scene) -> Outcome {
    let services = scene.grouped(|work| Some((work.cluster(), work.tenant(), &work.name)));
    let mut demands: BTreeMap<&Vec<usize>, Vec<&Demand>> = BTreeMap::new();
    let mut strays = Vec::new();
    let all_owners = owners(scene);
    for (demand, owners) in &all_owners {
        match Vec::from_iter(owners)[..] {
            [(cluster, tenant, name)] => services
                .get(&(gputhrift_model::telemetry::key(cluster), tenant.as_str(), name))
                .into_iter()
                .for_each(|works| demands.entry(works).or_default().push(demand)),
            _ => strays.push(if demand.name.is_empty() { "(no name)" } else { &demand.name }),
        }
    }
    let mut outcome = Outcome::default();
    let serving = services.values().filter(|works| scene.works[works[0]].is(Class::Serving));
    let unknown: Vec<&str> = serving
        .filter(|works| !demands.contains_key(works))
        .map(|works| scene.works[works[0]].name.as_str())
        .collect();
    outcome.need_for("a table of requests, or vLLM's or Triton's series", &unknown);
    if !strays.is_empty() && scene.view.filter.conditions().is_empty() {
        outcome.needs.push(format!(
            "exactly one workload for the requests of {}: write tenant/name in the table, and join replicas with `service` in [[workload]]",
            some_of(strays)
        ));
    }
    if demands.is_empty() && outcome.needs.is_empty() {
        outcome.has_looked =
            !scene.works.is_empty() && scene.works.iter().all(|work| work.traits.class.is_some());
        outcome.needs.extend((!outcome.has_looked).then(|| {
            "a table of requests, or to know which workloads serve (`class` in [[workload]])".to_owned()
        }));
    }
    for (works, demands) in demands {
        judge(scene, works, &demands, &mut outcome);
    }
    outcome
}

/// A service as it ran.
struct Today {
    mean: f64,
    most: u32,
    is_same_time: bool,
}

fn slots(work: &Work, demands: &[&Demand], today: u32) -> (u32, String) {
    if let Some(stated) = work.traits.concurrency {
        return (
            stated.get().into(),
            format!("A replica serves {} at once.", count(stated.get().into(), "request")),
        );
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
            "A replica serves {} at once, the most that is known; `concurrency` in [[workload]] may allow more.",
            count(seen as usize, "request")
        ),
    )
}

fn judge(scene: &Scene, works: &[usize], demands: &[&Demand], outcome: &mut Outcome) {
    let (first, settings, load) = (&scene.works[works[0]], &scene.settings.autoscaling, merged(demands));
    let runs: BTreeMap<usize, &Run> =
        works.iter().flat_map(|&work| &scene.works[work].runs).map(|run| (run.number, run)).collect();
    let life = runs.values().map(|run| run.time).reduce(Interval::hull).unwrap_or_default();
    let shared = Service::extent(&load).intersect(life).filter(|time| time.length() >= SHORTEST);
    let (time, ran) = (shared.unwrap_or(Service::extent(&load)), shared.unwrap_or(life));
    if time.length() < SHORTEST {
        return outcome.need_for(&format!("at least {} of requests", duration(SHORTEST)), &[&first.name]);
    }
    let held = || runs.values().filter_map(|run| run.time.intersect(ran));
    let today = Today {
        mean: held().map(Interval::length).sum::<Millis>() as f64 / ran.length() as f64,
        most: (peak(held().map(|time| (time, 1.0))).0.round() as u32).max(1),
        is_same_time: shared.is_some(),
    };
    let (slots, about_slots) = slots(first, demands, today.most);
    let cold_start = (first.traits.cold_start_seconds.unwrap_or(settings.cold_start_seconds) * 1e3) as Millis;
    let service = Service { load: &load, time, slots, cold_start, strain: 1.0, zone: scene.view.zone };
    let best = search(&service, today.most, settings.max_wait_seconds, first.traits.sla == Some(false))
        .swap_remove(0);
    outcome.has_looked = true;
    outcome.figures.push(Unit::Count.figure("replicas_today", "Replicas today", today.mean).of(&first.name));
    outcome.figures.extend(figures_of(&first.name, &best.replay));

    let waiting = match &load {
        Load::Requests(_) => service.replay(&always_on(today.most)).p95_waiting,
        Load::Series(samples) => {
            let mut depths = Tail::default();
            samples
                .iter()
                .filter(|sample| time.contains(sample.at))
                .for_each(|sample| depths.add(sample.waiting.into(), 1.0));
            depths.p95()
        }
    };
    let depth = waiting / f64::from(today.most);
    let is_over =
        today.most > 3 && today.mean >= 0.9 * f64::from(today.most) && depth < 0.3 * settings.queue_depth;
    if best.meets_target && best.replay.mean_replicas <= (1.0 - WORTHWHILE) * today.mean {
        let mut proposal = proposal(scene, works, &service, &today, &best);
        proposal.assumptions.push(about_slots);
        proposal.assumptions.extend(about_tokens(demands.iter().copied(), settings));
        if is_over {
            proposal.pattern = "over-replicated";
            proposal.evidence.push(format!(
                "Its p95 queue depth is {} for each replica, where {} is acceptable.",
                quantity(depth),
                settings.queue_depth
            ));
        }
        outcome.proposals.push(proposal);
    }
}

fn proposal(scene: &Scene, works: &[usize], service: &Service, today: &Today, best: &Candidate) -> Proposal {
    let (first, max_wait) = (&scene.works[works[0]], scene.settings.autoscaling.max_wait_seconds);
    let with = |strain: f64, policy: &ScalePolicy| Service { strain, ..service.clone() }.replay(policy);
    let strained = with(SWING, &best.policy);
    let raised = ScalePolicy { least: best.policy.least + 1, ..best.policy };
    let wary = if strained.p95_wait_seconds <= max_wait { strained } else { with(SWING, &raised) };
    let [low, expected, high] = [wary, best.replay, with(SWING.recip(), &best.policy)]
        .map(|replay| 1.0 - replay.mean_replicas / today.mean);
    let part = Estimate::new(low, expected, high);
    // The replicas that it needs are needed even after the idle lever has taken the dormant ones.
    let held: Amount = works.iter().map(|&work| scene.works[work].tally().allocated()).sum();
    let of_used = part.map(|part| (1.0 - (1.0 - part) * held.hours() / scene.used(works).hours()).max(0.0));
    let owner = &first.allocation.owner;
    let target = ScaleTarget {
        namespace: if owner.namespace.is_empty() { first.tenant() } else { &owner.namespace }.to_owned(),
        name: first.name.rsplit('/').next().unwrap_or_default().to_owned(),
    };
    Proposal {
        alone: held.cost().map(|cost| part.map(|part| scene.monthly(part * cost))),
        evidence: vec![
            format!("It ran {} replicas on average, and up to {}.", quantity(today.mean), today.most),
            format!(
                "Replayed over {}, {} are enough: 95% of requests wait at most {} s, with {} flaps a day.",
                duration(service.time.length()),
                quantity(best.replay.mean_replicas),
                quantity(best.replay.p95_wait_seconds),
                quantity(best.replay.flaps_per_day)
            ),
        ],
        formula: format!(
            "{} GPU-hours × (1 − {:.2} ÷ {:.2} replicas), less any dormant hours, × the rate {}. Low and high replay a fifth more and less work.",
            quantity(held.hours()),
            best.replay.mean_replicas,
            today.mean,
            scene.scaling()
        ),
        assumptions: [
            Some(format!(
                "A new replica is ready after {}, and 95% of requests may wait {max_wait} s.",
                duration(service.cold_start)
            )),
            matches!(service.load, Load::Series(_))
                .then(|| "Load is known by the minute, so shorter bursts are not replayed.".to_owned()),
            (!today.is_same_time).then(|| {
                "The requests are from another time than the report, and are taken as typical.".to_owned()
            }),
        ]
        .into_iter()
        .flatten()
        .collect(),
        risk: "A burst that the past did not have waits for a cold start, and for a free GPU.".to_owned(),
        fix: format!("Run {}.", best.describe()),
        remedy: Remedy::Autoscale { target, policy: best.policy.clone() },
        ..Proposal::freeing(scene, "always-on", works, of_used)
    }
}
