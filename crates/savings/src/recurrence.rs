//! Tells waste that will go on from waste that happened once. Only the first kind is scaled up to a month.

use foldhash::{HashMap, HashSet};
use gputhrift_ledger::{Allocation, Ledger};
use gputhrift_levers::{Finding, Lever, MonthScale, Occurrence, SavingClaim};
use gputhrift_model::time::{self, Interval, Millis};
use gputhrift_model::words::{percent, quantity};

/// What the runs that repeat a waste have in common, within one tenant.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Link<'a> {
    User(&'a str),
    JobName(&'a str),
    Origin(&'a str),
}

fn links<'a>(occurrence: &'a Occurrence, allocation: &'a Allocation) -> Vec<Link<'a>> {
    let mut links = vec![Link::Origin(&occurrence.origin)];
    if !allocation.owner.user.is_empty() {
        links.push(Link::User(&allocation.owner.user));
    }
    if let Some(record) = allocation.scheduler.as_ref().filter(|record| !record.name.is_empty()) {
        links.push(Link::JobName(&record.name));
    }
    links
}

/// The pods of one distributed job waste their GPUs at the same time, which counts as one event.
fn is_repeated(group: &[&Occurrence]) -> bool {
    let middle = |time: Interval| time.start + (time.length() + 1) / 2;
    let first_middle = group.iter().map(|one| middle(one.time)).min().unwrap_or(Millis::MAX);
    group.iter().any(|one| one.origin != group[0].origin || one.time.start >= first_middle)
}

/// By lever and pattern, the allocations whose waste the same user, job name or controller repeated.
pub struct Repeats(HashSet<(Lever, &'static str, usize)>);

impl Repeats {
    pub fn new(claims: &[SavingClaim], ledger: &Ledger) -> Self {
        let mut groups: HashMap<_, Vec<&Occurrence>> = HashMap::default();
        for SavingClaim { finding, occurrences, .. } in claims {
            for occurrence in occurrences {
                let allocation = &ledger.allocations[occurrence.allocation];
                for link in links(occurrence, allocation) {
                    let key = (finding.lever, finding.pattern, allocation.tenant.as_str(), link);
                    groups.entry(key).or_insert_with(|| Vec::with_capacity(1)).push(occurrence);
                }
            }
        }
        let mut repeated = HashSet::default();
        for ((lever, pattern, ..), group) in groups {
            if is_repeated(&group) {
                repeated.extend(group.iter().map(|one| (lever, pattern, one.allocation)));
            }
        }
        Self(repeated)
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
    finding.formula += &if finding.one_off {
        let hours = quantity(time::hours(month.length));
        format!(" Then × {hours} h ÷ 730 h: this waste has ended and was not repeated, so it counts once.")
    } else {
        let part = percent(part);
        format!(" Then × {factor:.3}: {part} of this waste has ended and was not repeated, so that part counts once.")
    };
}
