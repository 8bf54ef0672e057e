//! Every way of dealing a few replicas to cards, by the rules as the manual states them.

use fastrand::Rng;
use gputhrift_model::plan::{Brief, CardType, Class, FleetNode, Objective, Workload};

use crate::briefs::*;

fn needs(one: &Workload, card: &CardType, headroom: f64) -> (f64, f64) {
    (one.memory_gib * (1.0 + headroom), (one.compute * (1.0 + headroom)).min(1.0) / card.speed)
}

/// `taken` has a bit for each memory slice.
fn fit_instances(needs: &[(f64, f64)], card: &CardType, taken: u32, slices: u32) -> bool {
    let Some((&(memory, compute), others)) = needs.split_first() else { return true };
    card.profiles.iter().any(|profile| {
        let slices = slices + profile.compute_slices;
        memory <= profile.memory_gib
            && compute <= f64::from(profile.sms) / f64::from(card.sms)
            && slices <= card.compute_slices
            && profile.starts.iter().any(|start| {
                let bits = ((1 << profile.size) - 1) << start;
                bits & taken == 0 && fit_instances(others, card, taken | bits, slices)
            })
    })
}

fn fit_one_card(members: &[&Workload], card: &CardType, headroom: f64) -> bool {
    let needs: Vec<_> = members.iter().map(|one| needs(one, card, headroom)).collect();
    let first = members[0];
    let take_turns = members
        .iter()
        .all(|one| one.tenant == first.tenant && matches!(one.class, Class::Batch | Class::Interactive));
    let are_one_service = members.iter().all(|one| one.name == first.name && one.class == Class::Serving);
    let duty = |one: &Workload| if one.class == Class::Serving { 1.0 } else { one.duty };
    let has_room = needs.iter().map(|need| need.0).sum::<f64>() <= card.memory_gib
        && needs.iter().all(|need| need.1 <= 1.0)
        && needs.iter().zip(members).map(|(need, one)| need.1 * duty(one)).sum::<f64>() <= 1.0;
    has_room && (members.len() == 1 || take_turns || are_one_service) || fit_instances(&needs, card, 0, 0)
}

/// The least that these replicas cost, given so many cards of each type.
fn cheapest(replicas: &[&Workload], brief: &Brief, stock: &mut [usize]) -> f64 {
    let Some((&first, others)) = replicas.split_first() else { return 0.0 };
    let mut best = f64::INFINITY;
    for companions in 0..1_u32 << others.len() {
        let (mut together, mut rest) = (vec![first], Vec::new());
        for (bit, &other) in others.iter().enumerate() {
            if companions >> bit & 1 == 1 { &mut together } else { &mut rest }.push(other);
        }
        for (index, card) in brief.card_types.iter().enumerate() {
            if stock[index] > 0 && fit_one_card(&together, card, brief.headroom) {
                stock[index] -= 1;
                best = best.min(card.price.unwrap_or(1.0) + cheapest(&rest, brief, stock));
                stock[index] += 1;
            }
        }
    }
    best
}

fn few_workloads(dice: &mut Rng, count: usize) -> Vec<Workload> {
    let tenants = dice.usize(1..=2);
    let mut workloads = random_workloads(dice, count, tenants);
    workloads[0].replicas = dice.u32(1..=3);
    workloads
}

fn replicas(brief: &Brief) -> Vec<&Workload> {
    brief.workloads.iter().flat_map(|one| std::iter::repeat_n(one, one.replicas as usize)).collect()
}

#[test]
fn small_plans_take_as_few_cards_as_brute_force() {
    let cards = [card(H100, &[]), card(A100, &CLASSIC)];
    for seed in 0..120 {
        let dice = &mut Rng::with_seed(seed);
        let brief = Brief::new(vec![cards[dice.usize(..2)].clone()], few_workloads(dice, 5), 0.1);
        let fewest = cheapest(&replicas(&brief), &brief, &mut [usize::MAX]) as usize;
        let plan = planned(&brief);
        assert_eq!((plan.gpus, plan.lower_bound, plan.optimal), (fewest, fewest, true), "seed {seed}");
    }
}

#[test]
fn small_plans_on_a_finite_mixed_fleet_cost_as_little_as_brute_force() {
    let cards = [(H100, 1.0, 4.0), (A100, 0.6, 2.5), ("L40S", 0.4, 1.25)]
        .map(|(name, speed, price)| CardType { speed, price: Some(price), ..card(name, &[]) });
    let mut placeable = 0;
    for seed in 0..80 {
        let dice = &mut Rng::with_seed(seed);
        let mut stock = [dice.usize(1..=3), dice.usize(1..=2), dice.usize(1..=2)];
        let nodes: Vec<FleetNode> =
            cards.iter().zip(stock).map(|(card, gpus)| node(&card.model, &card.model, gpus, &[])).collect();
        let brief = Brief {
            objective: Objective::Money,
            nodes,
            ..Brief::new(cards.to_vec(), few_workloads(dice, 4), 0.1)
        };
        let (least, solved) = (cheapest(&replicas(&brief), &brief, &mut stock), checked(&brief));
        assert_eq!(solved.plan.unplaced.is_empty(), least.is_finite(), "seed {seed}");
        if least.is_finite() {
            assert_eq!((solved.cost, solved.plan.optimal), (Some(least), true), "seed {seed}");
            placeable += 1;
        }
    }
    assert!((40..80).contains(&placeable), "{placeable}");
}
