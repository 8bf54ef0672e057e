//! What holds for every plan, and the preferences among plans of one cost.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use gputhrift_model::plan::{Brief, CardType, Class, Mode, Objective, Platform, Workload};
use gputhrift_sharing::explain::migration;
use gputhrift_sharing::{Options, check, solve};

use crate::briefs::*;

fn random_brief(seed: u64) -> Brief {
    let dice = &mut Rng::with_seed(seed);
    let (count, tenants) = (dice.usize(3..40), dice.usize(1..4));
    let mut workloads = random_workloads(dice, count, tenants);
    for workload in &mut workloads {
        workload.replicas = if dice.u8(..4) == 0 { dice.u32(2..12) } else { 1 };
        workload.gpus = if dice.u8(..12) == 0 { dice.u32(2..=6) } else { 1 };
    }
    let cards = [(A100, 1.0, 2.5), ("L40S", 0.7, 1.5)].map(|(name, speed, price)| CardType {
        speed,
        price: Some(price),
        ..card(name, &[])
    });
    let nodes = (0..dice.usize(..16)).map(|number| {
        let (model, instances) = [(A100, &[][..]), (A100, &["3g.40gb"; 2]), ("L40S", &[])][dice.usize(..3)];
        node(&format!("n{number}"), model, 1 << dice.u32(1..=2), instances)
    });
    Brief {
        nodes: nodes.collect(),
        platform: Platform::ALL[seed as usize % 4],
        objective: Objective::ALL[dice.usize(..2)],
        ..Brief::new(cards.into(), workloads, dice.f64() * 0.2)
    }
}

#[test]
fn no_plan_shares_a_card_across_tenants_without_mig_or_overcommits_memory() {
    let options = Options { time_limit: Duration::from_millis(500), ..Options::default() };
    let mut modes = BTreeSet::new();
    for seed in 0..80 {
        let brief = random_brief(seed);
        let (plan, workloads) = (solve(&brief, options).plan, brief.workloads_by_name());
        assert_eq!(check(&brief, &plan), [""; 0], "seed {seed}");
        assert!(plan.lower_bound <= plan.gpus, "seed {seed}");
        for gpu in &plan.layout {
            let members = || gpu.workloads.iter().map(|seat| workloads[seat.name.as_str()]);
            let tenants: BTreeSet<&String> = members().map(|one| &one.tenant).collect();
            let memory = members().map(|one| one.memory_gib).sum::<f64>() * (1.0 + brief.headroom);
            let card = brief.card_type(&gpu.model).unwrap();
            // Framebuffers divide a card's nominal memory.
            let framebuffer = card
                .vgpu_sizes
                .last()
                .filter(|_| gpu.mode == Mode::Vgpu)
                .map(|size| f64::from(size.gb * size.max_vms));
            assert!(tenants.len() <= 1 || gpu.mode == Mode::Mig, "seed {seed}");
            assert!(memory <= framebuffer.unwrap_or(card.memory_gib), "seed {seed}");
            modes.insert(gpu.mode);
        }
    }
    assert_eq!(modes, Mode::ALL.into());
}

#[test]
fn the_same_input_gives_the_same_plan() {
    let options = Options { time_limit: Duration::from_secs(3), ..Options::default() };
    let runs = (0..8).map(random_brief).map(|brief| [solve(&brief, options), solve(&brief, options)]);
    let finished: Vec<_> = runs.filter(|pair| pair.iter().all(|one| !one.ran_out_of_time)).collect();
    assert!(!finished.is_empty() && finished.iter().all(|[first, second]| first.plan == second.plan));
}

#[test]
fn without_time_the_greedy_plan_stands_and_the_bound_stays_true() {
    let brief = Brief::new(vec![card(H100, &[])], random_workloads(&mut Rng::with_seed(1), 300, 9), 0.1);
    let hasty = solve(&brief, Options { time_limit: Duration::ZERO, ..Options::default() });
    let patient = planned(&brief);
    assert_eq!(
        (check(&brief, &hasty.plan).len(), hasty.ran_out_of_time, hasty.plan.optimal),
        (0, true, false)
    );
    assert!(
        hasty.plan.unplaced.is_empty() && (hasty.plan.lower_bound..=hasty.plan.gpus).contains(&patient.gpus)
    );
}

#[test]
fn among_equally_cheap_plans_the_stronger_isolation_wins() {
    let mode = |class, replicas, memory, compute| {
        let workload = Workload { replicas, ..Workload::new("w", "t", class, memory, compute) };
        let plan = planned(&Brief::new(vec![card(H100, &[])], vec![workload], 0.0));
        assert_eq!(plan.gpus, 1);
        plan.layout[0].mode
    };
    assert_eq!(mode(Class::Batch, 1, 5.0, 0.1), Mode::Whole);
    assert_eq!(mode(Class::Batch, 7, 5.0, 0.1), Mode::Mig);
    assert_eq!(mode(Class::Batch, 9, 5.0, 0.1), Mode::Mps);
    assert_eq!(mode(Class::Interactive, 9, 5.0, 0.1), Mode::TimeSlicing);
}

#[test]
fn a_node_that_already_has_the_layout_is_not_drained() {
    let workloads = vec![Workload { replicas: 12, ..Workload::new("w", "t", Class::Training, 30.0, 0.3) }];
    let nodes = vec![
        node("whole", H100, 4, &[]),
        node("small", H100, 4, &["1g.10gb"; 7]),
        node("halves", H100, 4, &["3g.40gb"; 2]),
    ];
    let brief =
        Brief { nodes, platform: Platform::Kubernetes, ..Brief::new(vec![card(H100, &[])], workloads, 0.1) };
    let way = migration(&brief, &planned(&brief));
    assert_eq!(
        (way.unchanged_nodes, way.freed_nodes.len(), way.steps.len()),
        (vec!["halves".to_owned()], 1, 1)
    );
    assert_eq!((way.steps[0].gpus_out_of_service, way.steps[0].gpus_in_service), (4, 8));
}

#[test]
fn a_time_sliced_node_takes_all_its_cards_and_one_tenant() {
    let notebooks = |tenant| Workload {
        replicas: 16,
        duty: 0.1,
        ..Workload::new(tenant, tenant, Class::Interactive, 10.0, 1.0)
    };
    let alone = Brief::new(vec![card(H100, &[])], vec![notebooks("a"), notebooks("b")], 0.1);
    let nodes = ["n1", "n2", "n3"].map(|name| node(name, H100, 4, &[])).into();
    let bound = Brief { nodes, platform: Platform::Kubernetes, ..alone.clone() };
    assert_eq!((planned(&alone).gpus, planned(&bound).gpus), (6, 8));
}

#[test]
fn a_fleet_that_has_a_plans_layout_is_planned_again_without_a_drain() {
    for seed in 0..25 {
        let workloads = random_workloads(&mut Rng::with_seed(seed), 30, 30);
        let nodes = (0..10).map(|number| node(&number.to_string(), H100, 4, &[])).collect();
        let modes = vec![Mode::Whole, Mode::Mig];
        let mut brief = Brief { nodes, modes, ..Brief::new(vec![card(H100, &[])], workloads, 0.1) };
        for gpu in planned(&brief).layout {
            let node: usize = gpu.node.as_ref().unwrap().parse().unwrap();
            brief.nodes[9 - node].cards[gpu.gpu.unwrap() as usize] = gpu.profiles();
        }
        assert_eq!(migration(&brief, &planned(&brief)).steps.len(), 0, "seed {seed}");
    }
}

#[test]
fn whole_cards_that_are_there_are_used_before_any_node_is_drained() {
    let one = Workload::new("one", "t", Class::Training, 34.0, 0.9);
    let workloads = vec![Workload { name: "pair".to_owned(), gpus: 2, ..one.clone() }, one];
    let halves = ["3g.40gb"; 2];
    let nodes = vec![node("a", H100, 1, &halves), node("b", H100, 1, &halves), node("c", A100, 4, &[])];
    let brief = Brief { nodes, ..Brief::new(vec![card(H100, &[]), card(A100, &[])], workloads, 0.1) };
    assert_eq!(migration(&brief, &planned(&brief)).unchanged_nodes, ["c"]);
}
