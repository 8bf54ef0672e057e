use gputhrift_model::time::HOUR;

use super::*;

const DAY: Interval = Interval::new(0, 24 * HOUR);

fn hours(start: i64, end: i64) -> Interval {
    Interval::new(start * HOUR, end * HOUR)
}

fn nodes(count: usize) -> Vec<Node> {
    vec![Node::new(Size::new(8.0, 96_000, 1_000), DAY); count]
}

fn task(node: usize, gpus: f64, time: Interval, mobility: Mobility) -> Task {
    Task { size: Size::new(gpus, 1_000, 10), time, node: Some(node), mobility, group: None }
}

fn replay(nodes: &[Node], tasks: &[Task], policy: Policy, timing: Timing) -> Outcome {
    super::replay(nodes, &tasks.iter().copied().collect(), policy, timing)
}

/// The node-hours under each policy.
fn node_hours(nodes: &[Node], tasks: &[Task]) -> [i64; 4] {
    [Policy::InPlace, Policy::Pack, Policy::Consolidate, Policy::PackAll]
        .map(|policy| replay(nodes, tasks, policy, Timing::INSTANT).node_time() / HOUR)
}

#[test]
fn each_policy_moves_only_what_it_may() {
    let scattered = |mobility| [0, 1, 2, 3].map(|node| task(node, 2.0, DAY, mobility));
    assert_eq!(node_hours(&nodes(5), &scattered(Mobility::Fixed)), [96, 96, 96, 24]);
    assert_eq!(node_hours(&nodes(5), &scattered(Mobility::AtStart)), [96, 24, 24, 24]);

    // Both nodes are full at first, and half empty from the sixth hour.
    let thinning = |mobility| {
        [(0, hours(0, 6)), (0, DAY), (1, hours(0, 6)), (1, DAY)].map(|(node, time)| task(node, 4.0, time, mobility))
    };
    assert_eq!(node_hours(&nodes(2), &thinning(Mobility::AtStart)), [48, 48, 48, 30]);
    assert_eq!(node_hours(&nodes(2), &thinning(Mobility::Movable)), [48, 48, 30, 30]);
}

#[test]
fn cpus_and_memory_limit_packing() {
    for size in [Size::new(1.0, 50_000, 1), Size::new(1.0, 1, 501)] {
        let tasks = [0, 1].map(|node| Task { size, ..task(node, 1.0, DAY, Mobility::Movable) });
        assert_eq!(node_hours(&nodes(2), &tasks), [48; 4]);
    }
}

#[test]
fn a_share_must_fit_on_one_gpu() {
    let two_gpus = vec![Node::new(Size::new(2.0, 96_000, 1_000), DAY); 3];
    let shares = |share| [0, 1, 2].map(|node| task(node, share, DAY, Mobility::Movable));
    assert_eq!(node_hours(&two_gpus, &shares(0.6))[3], 48);
    assert_eq!(node_hours(&two_gpus, &shares(0.5))[3], 24);
}

#[test]
fn a_node_boots_before_its_work_and_waits_after_it() {
    let tasks = [hours(0, 1), hours(5, 6), hours(23, 24)].map(|time| task(0, 1.0, time, Mobility::Fixed));
    let outcome = replay(&nodes(1), &tasks, Policy::InPlace, Timing::default());
    assert_eq!(outcome.node_time(), 3 * HOUR + 30 * MINUTE);
}

#[test]
fn a_node_that_stays_is_filled_first_unless_it_is_closed() {
    let mut nodes = nodes(2);
    nodes[1].is_removable = false;
    let tasks = [task(0, 2.0, DAY, Mobility::Movable)];
    assert_eq!(node_hours(&nodes, &tasks), [48, 24, 24, 24]);
    nodes[1].closed.push(DAY);
    assert_eq!(node_hours(&nodes, &tasks), [48; 4]);
}

#[test]
fn work_leaves_a_kept_node_at_the_end_of_its_lifetime() {
    let mut nodes = nodes(2);
    nodes[1] = Node { is_removable: false, lifetime: hours(0, 10), ..nodes[1].clone() };
    let outcome = replay(&nodes, &[task(0, 2.0, DAY, Mobility::AtStart)], Policy::Pack, Timing::INSTANT);
    assert_eq!(
        outcome.needed.iter().map(IntervalSet::hull).collect::<Vec<_>>(),
        [hours(10, 24), hours(0, 10)].map(Some)
    );
}

#[test]
fn a_fixed_task_gets_its_node_back() {
    let tasks = [
        task(0, 4.0, DAY, Mobility::Fixed),
        task(1, 4.0, DAY, Mobility::AtStart),
        task(0, 4.0, hours(12, 24), Mobility::Fixed),
    ];
    assert_eq!(node_hours(&nodes(2), &tasks)[1], 36);
}

#[test]
fn the_more_expensive_node_is_drained() {
    let mut nodes = nodes(2);
    nodes[0].cost = 2.0;
    let tasks = [(0, hours(0, 6)), (0, DAY), (1, hours(0, 6)), (1, DAY)]
        .map(|(node, time)| task(node, 4.0, time, Mobility::Movable));
    let outcome = replay(&nodes, &tasks, Policy::Consolidate, Timing::INSTANT);
    assert_eq!((outcome.needed[0].length(), outcome.moves, outcome.peak_nodes()), (6 * HOUR, 1, 2));
}

#[test]
fn a_task_that_fits_nowhere_is_counted() {
    let tasks = [8.0, 9.0].map(|gpus| Task { node: None, ..task(0, gpus, DAY, Mobility::Movable) });
    assert_eq!(replay(&nodes(2), &tasks, Policy::Pack, Timing::INSTANT).unplaced, 1);
}

/// Each node runs two lanes of tasks, so the recorded placement is feasible.
fn random_tasks(random: &mut fastrand::Rng, nodes: usize) -> Vec<Task> {
    let mut tasks = Vec::new();
    for lane in 0..2 * nodes {
        let mut start = random.i64(0..HOUR);
        while start < 20 * HOUR {
            let time = Interval::new(start, start + random.i64(MINUTE..4 * HOUR));
            let size = Size::new([0.3, 0.7, 1.0, 2.0, 4.0][random.usize(..5)], random.u64(..48_000), random.u64(..500));
            let mobility = [Mobility::Fixed, Mobility::AtStart, Mobility::Movable][random.usize(..3)];
            tasks.push(Task { size, time, node: Some(lane / 2), mobility, group: None });
            start = time.end + random.i64(0..HOUR);
        }
    }
    tasks
}

#[test]
fn the_running_nodes_always_cover_the_demand() {
    for seed in 0..20 {
        let (nodes, tasks) = (nodes(8), random_tasks(&mut fastrand::Rng::with_seed(seed), 8));
        for policy in [Policy::InPlace, Policy::Pack, Policy::Consolidate, Policy::PackAll] {
            let outcome = replay(&nodes, &tasks, policy, Timing::INSTANT);
            for at in tasks.iter().map(|task| task.time.start) {
                let running = outcome.needed.iter().filter(|needed| needed.contains(at)).count() as u64;
                let live = || tasks.iter().filter(|task| task.time.contains(at)).map(|task| task.size);
                assert!(live().map(|size| size.gpus).sum::<u64>() <= running * 8 * GPU, "{seed} {policy:?}");
                assert!(live().map(|size| size.millicpus).sum::<u64>() <= running * 96_000, "{seed} {policy:?}");
                assert!(live().map(|size| size.memory_mib).sum::<u64>() <= running * 1_000, "{seed} {policy:?}");
            }
        }
        let [in_place, .., all] = node_hours(&nodes, &tasks);
        assert!(all < in_place, "{seed}");
    }
}

#[test]
fn the_parts_of_one_job_stay_on_separate_nodes() {
    let part = |job: usize, node: usize| Task { group: Some(job), ..task(node, 2.0, DAY, Mobility::AtStart) };
    assert_eq!(node_hours(&nodes(4), &[part(0, 0), part(0, 1), part(0, 2), part(0, 3)]), [96; 4]);
    assert_eq!(node_hours(&nodes(4), &[part(0, 0), part(0, 1), part(1, 2), part(1, 3)]), [96, 48, 48, 48]);
}
