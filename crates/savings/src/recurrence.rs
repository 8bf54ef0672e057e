//! Tells waste that will go on from waste that happened once. Only the first kind is scaled up to a month.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use gputhrift_ledger::Allocation;
use gputhrift_levers::{Finding, Lever, LeverContext, MonthScale, Occurrence, SavingClaim};
use gputhrift_levers::{workload_name, workload_settings};
use gputhrift_model::time::{self, Interval, Millis};
use gputhrift_model::words::{percent, quantity};
use rayon::prelude::*;
use smallvec::SmallVec;

/// What the runs that repeat a waste have in common, within one tenant.
#[derive(PartialEq, Eq, Hash)]
enum Link<'a> {
    User(&'a str),
    JobName(&'a str),
    Origin(Cow<'a, str>),
}

/// The service or controller that started the run, or else the run itself.
fn origin<'a>(allocation: &'a Allocation, context: &LeverContext) -> Cow<'a, str> {
    workload_name(allocation, &workload_settings(context.config, allocation))
}

fn links<'a>(allocation: &'a Allocation, context: &LeverContext) -> impl Iterator<Item = Link<'a>> + use<'a> {
    let user = Some(allocation.owner.user.as_str()).filter(|user| !user.is_empty());
    let job = allocation.scheduler.as_ref().map(|record| record.name.as_str()).filter(|name| !name.is_empty());
    [Link::Origin(origin(allocation, context))].into_iter().chain(user.map(Link::User)).chain(job.map(Link::JobName))
}

/// The pods of one distributed job waste their GPUs at the same time, which counts as one event.
fn is_repeated(group: &[&Occurrence], context: &LeverContext) -> bool {
    let middle = |time: Interval| time.start + (time.length() + 1) / 2;
    let first_middle = group.iter().map(|one| middle(one.time)).min().unwrap_or(Millis::MAX);
    let origin = |one: &Occurrence| origin(&context.view.ledger.allocations[one.allocation], context);
    group.iter().any(|one| one.time.start >= first_middle) || !group.is_sorted_by(|a, b| origin(a) == origin(b))
}

/// By lever and pattern, the allocations whose waste the same user, job name or controller repeated.
pub struct Repeats(HashSet<(Lever, &'static str, usize)>);

impl Repeats {
    pub fn new(claims: &[SavingClaim], context: &LeverContext) -> Self {
        let allocations = &context.view.ledger.allocations;
        let mut by_tenant: HashMap<_, Vec<&Occurrence>> = HashMap::default();
        for SavingClaim { finding, occurrences, .. } in claims {
            for one in occurrences {
                by_tenant
                    .entry((finding.lever, finding.pattern, &allocations[one.allocation].tenant))
                    .or_default()
                    .push(one);
            }
        }
        let repeated = Vec::from_iter(by_tenant).into_par_iter().flat_map_iter(|((lever, pattern, _), occurrences)| {
            let mut groups: HashMap<Link, SmallVec<[&Occurrence; 2]>> = HashMap::default();
            for one in occurrences {
                for link in links(&allocations[one.allocation], context) {
                    groups.entry(link).or_default().push(one);
                }
            }
            let repeated = groups.into_values().filter(|group| is_repeated(group, context));
            repeated.flatten().map(move |one| (lever, pattern, one.allocation))
        });
        Self(repeated.collect())
    }

    /// The part of the finding, from 0 to 1, whose waste has ended and was not repeated.
    pub fn one_off_part(&self, claim: &SavingClaim) -> f64 {
        let SavingClaim { finding, occurrences, .. } = claim;
        if let Some(stated) = claim.one_off_part {
            return stated;
        }
        let mut all = 0.0;
        let mut once = 0.0;
        for one in occurrences {
            // A run with no weight still decides, if it is the only one.
            let weight = one.weight.max(1e-12);
            all += weight;
            if !one.is_ongoing && !self.0.contains(&(finding.lever, finding.pattern, one.allocation)) {
                once += weight;
            }
        }
        if all > 0.0 { once / all } else { 0.0 }
    }
}

/// Undoes the scaling to a month for the part of a finding, from 0 to 1, whose waste has ended and was not repeated.
pub fn count_once(finding: &mut Finding, part: f64, month: MonthScale) {
    finding.one_off = part >= 1.0;
    let scale = month.scale(1.0);
    if part <= 0.0 || scale <= 1.0 {
        return;
    }
    let factor = 1.0 - part + part / scale;
    finding.monthly_gpu_hours = finding.monthly_gpu_hours.map(|hours| hours * factor);
    for estimate in finding.savings_mut() {
        *estimate = estimate.map(|figure| figure * factor);
    }
    finding.wording.amend(move |text| {
        text.formula += &if part >= 1.0 {
            let hours = quantity(time::hours(month.length));
            format!(" Then × {hours} h ÷ 730 h: this waste has ended and was not repeated, so it counts once.")
        } else {
            let part = percent(part);
            format!(
                " Then × {factor:.3}: {part} of this waste has ended and was not repeated, so that part counts once."
            )
        };
    });
}
