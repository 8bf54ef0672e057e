//! Applies each lever to what those before it left of each workload, so that the total can be had.

use gputhrift_model::finding::{Estimate, Finding, Lever};

use crate::scene::Scene;

/// The later lever cannot be had on work that the earlier one has moved.
const EXCLUSIVE: [(Lever, &[Lever]); 5] = [
    // Only whole replicas go, and how many would is not replayed.
    (Lever::Autoscaling, &[Lever::Quantization]),
    (Lever::Sharing, &[Lever::Autoscaling, Lever::Quantization, Lever::Rightsizing, Lever::PowerCap]),
    (Lever::Quantization, &[Lever::Rightsizing]),
    (Lever::Rightsizing, &[Lever::OffPeak, Lever::PowerCap]),
    (Lever::Spot, &[Lever::OffPeak, Lever::PowerCap]),
];

/// What a saving comes out of.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Hours,
    /// With the part of the works' energy bill that goes.
    Energy(f64),
    /// Out of the energy bill, for this much a month whatever the load.
    Cooling(f64),
    /// Storage, logs, or cards that nobody holds.
    Elsewhere,
}

pub struct Claim {
    pub finding: Finding,
    pub works: Vec<usize>,
    pub source: Source,
}

/// One work's monthly cost after the idle lever, and the parts of it that are left.
struct Left {
    money: f64,
    weight: f64,
    of_cost: f64,
    of_hours: f64,
    of_energy: f64,
    moved_by: Vec<Lever>,
}

impl Left {
    fn obstacle(&self, lever: Lever) -> Option<Lever> {
        let bars = |earlier: &Lever| {
            EXCLUSIVE.iter().any(|(first, later)| first == earlier && later.contains(&lever))
        };
        self.moved_by.iter().copied().find(bars)
    }
}

/// The claims must come in the levers' order.
pub fn in_order(mut claims: Vec<Claim>, scene: &Scene) -> Vec<Finding> {
    let left = scene.works.iter().map(|work| {
        let money = scene.monthly_cost(work).1;
        let weight = if money > 0.0 { money } else { work.used().hours() };
        Left { money, weight, of_cost: 1.0, of_hours: 1.0, of_energy: 1.0, moved_by: Vec::new() }
    });
    let mut left: Vec<Left> = left.collect();
    claims
        .iter_mut()
        .filter(|claim| claim.source != Source::Elsewhere)
        .for_each(|claim| take_expected(claim, &mut left, scene));
    // The high figures share what all expected ones leave, so that even their sum stays inside the bill.
    for Claim { finding, works, .. } in claims.iter_mut().filter(|claim| claim.source != Source::Elsewhere) {
        let Estimate { expected: Some(expected), high: Some(high), .. } = &mut finding.monthly_saving else {
            continue;
        };
        *high = *expected + draw(*high - *expected, works, &mut left);
    }
    let finish = |Claim { finding, works, source }: Claim| {
        let own = works.iter().filter(|_| source != Source::Elsewhere).map(|&work| &scene.works[work]);
        Finding { covers: own.map(|work| crate::lineage(work.allocation, &work.traits)).collect(), ..finding }
    };
    claims.into_iter().map(finish).collect()
}

/// Returns as much of it as the works have left.
fn draw(wanted: f64, works: &[usize], left: &mut [Left]) -> f64 {
    let available: f64 = works.iter().map(|&work| left[work].money * left[work].of_cost).sum();
    let drawn = wanted.min(available);
    if drawn > 0.0 {
        works.iter().for_each(|&work| left[work].of_cost *= 1.0 - drawn / available);
    }
    drawn.max(0.0)
}

fn take_expected(Claim { finding, works, source }: &mut Claim, left: &mut [Left], scene: &Scene) {
    let lever = finding.lever;
    let all: f64 = works.iter().map(|&work| left[work].weight).sum();
    let obstacle = works.iter().find_map(|&work| left[work].obstacle(lever));
    works.retain(|&work| left[work].obstacle(lever).is_none());
    let part = |of: fn(&Left) -> f64| {
        works.iter().map(|&work| left[work].weight * of(&left[work])).sum::<f64>()
            / all.max(f64::MIN_POSITIVE)
    };
    let of_money =
        if *source == Source::Hours { part(|left| left.of_cost) } else { part(|left| left.of_energy) };
    let of_hours = part(|left| left.of_hours);
    finding.assumptions.extend(
        obstacle.map(|earlier| {
            format!("The total leaves it out for work that `{}` changes first.", earlier.name())
        }),
    );
    if (1e-9..0.995).contains(&of_money) {
        finding.formula += &format!(" Then × {of_money:.2}, the part that earlier levers leave.");
    }

    let outlay = if let Source::Cooling(outlay) = *source { outlay } else { 0.0 };
    let money = finding.monthly_saving.map(|money| ((money + outlay) * of_money - outlay).max(0.0));
    let expected = money.expected.map(|wanted| draw(wanted, works, left));
    finding.monthly_saving =
        Estimate { low: money.low.zip(expected).map(|(low, expected)| low.min(expected)), expected, ..money };
    finding.monthly_gpu_hours = finding.monthly_gpu_hours.map(|hours| hours * of_hours);

    let hours: f64 =
        works.iter().map(|&work| scene.monthly(scene.works[work].used().hours()) * left[work].of_hours).sum();
    let freed = (finding.monthly_gpu_hours.expected.unwrap_or(0.0) / hours.max(f64::MIN_POSITIVE)).min(1.0);
    let has_acted = freed > 0.0 || expected > Some(0.0);
    for &work in works.iter() {
        let left = &mut left[work];
        left.of_hours *= 1.0 - freed;
        left.of_energy *= match *source {
            Source::Energy(cut) => 1.0 - cut,
            // On another card, its power is another.
            _ if has_acted && matches!(lever, Lever::Rightsizing | Lever::Spot) => 0.0,
            _ => 1.0 - freed,
        };
        left.moved_by.extend(has_acted.then_some(lever));
    }
}
