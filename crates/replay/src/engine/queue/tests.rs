use super::*;
use crate::engine::GPU;

fn cluster(nodes: usize) -> Cluster {
    let up = IntervalSet::from_iter([Interval::new(0, 1 << 40)]);
    let node = Node { size: Size::new(8.0, 0, 0), up, ..Node::default() };
    Cluster { nodes: vec![node; nodes], pools: 1, reaches: vec![vec![0]], limits: Vec::new() }
}

fn job(arrival: Millis, nodes: u32, gpus: f64, length: Millis) -> Job {
    let request = Request { size: Size::new(gpus, 0, 0), nodes, reach: 0 };
    Job { request, arrival, length, time_limit: length, ..Job::default() }
}

#[test]
fn each_policy_lets_other_jobs_pass() {
    // The second job needs both nodes. The third would delay it, and the fourth would not.
    let mut jobs = [job(0, 1, 8.0, 10), job(1, 2, 8.0, 10), job(2, 1, 8.0, 20), job(3, 1, 8.0, 5)];
    for (job, recorded) in jobs.iter_mut().zip([0, 40, 2, 10]) {
        job.recorded_start = recorded;
    }
    let starts = Policy::ALL.map(|policy| cluster(2).schedule(&jobs, &[policy]));
    assert_eq!(starts, [[0, 10, 20, 3], [0, 22, 2, 10], [0, 22, 2, 10], [0, 10, 20, 20]]);
}

#[test]
fn backfill_goes_by_the_time_limit_and_uses_spare_nodes() {
    let long_limit = Job { time_limit: 100, ..job(2, 1, 8.0, 1) };
    assert_eq!(cluster(2).schedule(&[job(0, 1, 8.0, 10), job(1, 2, 8.0, 10), long_limit], &[Policy::Backfill])[2], 20);
    assert_eq!(cluster(3).schedule(&[job(0, 2, 8.0, 10), job(1, 2, 8.0, 10), long_limit], &[Policy::Backfill])[2], 2);
}

#[test]
fn small_jobs_do_not_starve_a_job_that_needs_a_whole_node() {
    let mut jobs = vec![job(0, 1, 1.0, 10), job(1, 1, 8.0, 10)];
    jobs.extend((1..20).map(|number| job(number * 5, 1, 1.0, 10)));
    assert_eq!([Policy::Backfill, Policy::FirstFit].map(|policy| cluster(1).schedule(&jobs, &[policy])[1]), [10, 105]);
}

#[test]
fn limits_outages_and_reservations_hold_jobs_back() {
    let limited = Job { limits: [Some(0), None, None], ..job(0, 1, 4.0, 10) };
    let with_limit = Cluster { limits: vec![4 * GPU], ..cluster(2) };
    assert_eq!(
        with_limit.schedule(&[limited, limited, limited, job(1, 1, 8.0, 1)], &[Policy::InOrder]),
        [0, 10, 20, 1]
    );

    let mut closed = cluster(1);
    closed.nodes[0].up = [Interval::new(0, 5), Interval::new(20, 1_000)].into_iter().collect();
    closed.nodes[0].reserved = [Interval::new(30, 40)].into_iter().collect();
    let jobs = [job(0, 1, 1.0, 10), job(6, 1, 1.0, 15), job(7, 1, 1.0, 10), job(2_000, 1, 1.0, 1)];
    assert_eq!(closed.schedule(&jobs, &[Policy::Backfill]), [0, 40, 20, 2_000]);
}

#[test]
fn no_schedule_holds_more_than_the_nodes_and_limits_allow() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let cluster = Cluster { limits: vec![16 * GPU, 16 * GPU], ..cluster(4) };
        let one = |number: Millis| Job {
            time_limit: 60,
            recorded_start: random.i64(0..1_000),
            limits: [random.bool().then_some(0), random.bool().then_some(1), None],
            ..job(number * 3, random.u32(1..3), [0.5, 1.0, 3.0, 8.0][random.usize(..4)], random.i64(0..60))
        };
        let jobs: Vec<Job> = (0..200).map(one).collect();
        let starts = cluster.schedule(&jobs, &[Policy::ALL[seed as usize % 4]]);
        for (&at, job) in starts.iter().zip(&jobs) {
            let running =
                || jobs.iter().zip(&starts).filter(|&(job, &start)| (start..start + job.length).contains(&at));
            let limited = running().filter(|(job, _)| job.limits[1].is_some());
            assert!(at >= job.arrival && running().map(|(job, _)| job.request.gpus()).sum::<u64>() <= 32 * GPU);
            assert!(limited.map(|(job, _)| job.request.gpus()).sum::<u64>() <= 16 * GPU);
        }
    }
}

/// Erlang's C formula gives the mean wait of this queue, and shares nothing with the scheduler.
#[test]
fn random_arrivals_wait_as_queueing_theory_says() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut exponential = |mean: f64| (-mean * (1.0 - random.f64()).ln()) as Millis;
    let mut now = 0;
    let next = || {
        now += exponential(10_000.0 / 6.0);
        job(now, 1, 1.0, exponential(10_000.0))
    };
    let jobs: Vec<Job> = std::iter::repeat_with(next).take(300_000).collect();
    let starts = cluster(1).schedule(&jobs, &[Policy::Backfill]);
    let mean = starts.iter().zip(&jobs).map(|(start, job)| start - job.arrival).sum::<Millis>() as f64 / 3e5;
    let blocked = (1..=8).fold(1.0, |blocked, servers| 6.0 * blocked / (f64::from(servers) + 6.0 * blocked));
    let expected = blocked / (1.0 - 0.75 * (1.0 - blocked)) * 10_000.0 / (8.0 - 6.0);
    assert!((mean / expected - 1.0).abs() < 0.05, "{mean} against {expected}");
}

#[test]
fn a_wait_is_divided_by_what_was_free() {
    let mut cluster = Cluster { pools: 2, ..cluster(3) };
    cluster.nodes[1].reserved = [Interval::new(20, 30)].into_iter().collect();
    cluster.nodes[2].pool = 1;
    let [half, whole] = [4, 8].map(|gpus| gpus * GPU as u32);
    let (halves, first, both) = ([(0, half), (1, half)], [(0, whole)], [(0, whole), (1, whole)]);
    let stay = |from, to, nodes| Stay { time: Interval::new(from, to), size: Size::default(), nodes };
    let other = [(2, whole)];
    let stays = [stay(0, 7, &halves), stay(20, 30, &first), stay(30, 100, &both), stay(35, 100, &other)];
    let wait = |from, to, nodes| Wait {
        time: Interval::new(from, to),
        request: job(0, nodes, 8.0, 1).request,
        is_in_line: true,
    };
    let waits = [wait(0, 100, 1), wait(15, 100, 1), wait(10, 12, 3)];
    let usual = Beside { reservations: 10, other_pools: 5, ..Beside::default() };
    let wanted = [
        Beside { room: 11, larger_jobs: 2, fragments: 7, ..usual },
        Beside { room: 5, ..usual },
        Beside { other_pools: 2, ..Beside::default() },
    ];
    assert_eq!(beside_waits(&cluster, &[vec![0, 1]], &stays, &waits), wanted);
}
