//! Simulated sites whose scheduler the replay does not have: fair share, backfill that delays no earlier job, and a
//! limit for each user that nothing records. Each site runs its jobs on two fleets.

use std::collections::BTreeMap;

use super::*;

const NODES: usize = 16;
const USERS: usize = 12;
const DAYS: i64 = 14;

#[derive(Clone, Copy)]
struct Job {
    user: usize,
    submitted: i64,
    nodes: usize,
    minutes: i64,
    limit: i64,
}

fn jobs(random: &mut fastrand::Rng) -> Vec<Job> {
    let mut work = (0.65 + 0.25 * random.f64()) * (NODES as i64 * DAYS * 1_440) as f64;
    let mut jobs = Vec::new();
    while work > 0.0 {
        let (nodes, minutes) = ([1, 1, 1, 1, 2, 2, 4, 8][random.usize(..8)], 4.0 * 200_f64.powf(random.f64()));
        let submitted = random.i64(0..DAYS) * 1_440 + random.i64(0..720) + random.i64(0..720);
        let (user, limit) = (random.usize(..USERS).min(random.usize(..USERS)), minutes * (1.0 + 3.0 * random.f64()));
        for _ in 0..[1, 1, 1, 4][random.usize(..4)] {
            jobs.push(Job { user, submitted, nodes, minutes: minutes as i64, limit: limit as i64 });
            work -= nodes as f64 * minutes;
        }
    }
    jobs.sort_by_key(|job| job.submitted);
    jobs
}

/// Returns each job's start and nodes.
fn schedule(jobs: &[Job], nodes: usize, most_per_user: usize) -> Vec<(i64, Vec<usize>)> {
    let mut placed = vec![(0, Vec::new()); jobs.len()];
    let (mut free, mut usage): (Vec<usize>, _) = ((0..nodes).collect(), [0.0; USERS]);
    let (mut waiting, mut running, mut next, mut now) = (Vec::<usize>::new(), Vec::<usize>::new(), 0, 0);
    while let Some(at) = running
        .iter()
        .map(|&job| placed[job].0 + jobs[job].minutes)
        .chain(jobs.get(next).map(|job| job.submitted))
        .min()
    {
        usage = usage.map(|used: f64| used * 0.5_f64.powf((at - now) as f64 / 2_880.0));
        now = at;
        for job in running.extract_if(.., |&mut job| placed[job].0 + jobs[job].minutes <= now) {
            free.extend(&placed[job].1);
            usage[jobs[job].user] += jobs[job].nodes as f64 * jobs[job].minutes as f64;
        }
        while jobs.get(next).is_some_and(|job| job.submitted <= now) {
            waiting.push(next);
            next += 1;
        }
        waiting.sort_by_key(|&job| jobs[job].submitted + (usage[jobs[job].user] / 20.0) as i64);
        // The change in the number of free nodes at each time.
        let mut plan = BTreeMap::from([(now, free.len() as i64)]);
        running
            .iter()
            .for_each(|&job| *plan.entry(placed[job].0 + jobs[job].limit).or_default() += jobs[job].nodes as i64);
        for number in std::mem::take(&mut waiting) {
            let job = jobs[number];
            if free.is_empty() || running.iter().filter(|&&other| jobs[other].user == job.user).count() >= most_per_user
            {
                waiting.push(number);
                continue;
            }
            let (mut level, mut start) = (0, None);
            for (&at, change) in &plan {
                if start.is_some_and(|start| at >= start + job.limit) {
                    break;
                }
                level += change;
                start = start.or(Some(at)).filter(|_| level >= job.nodes as i64);
            }
            let start = start.unwrap();
            *plan.entry(start).or_default() -= job.nodes as i64;
            *plan.entry(start + job.limit).or_default() += job.nodes as i64;
            if start == now {
                placed[number] = (now, free.split_off(free.len() - job.nodes));
                running.push(number);
            } else {
                waiting.push(number);
            }
        }
    }
    placed
}

fn accounting(jobs: &[Job], placed: &[(i64, Vec<usize>)]) -> String {
    let row = |(job, (start, nodes)): (&Job, &(i64, Vec<usize>))| {
        let names = nodes.iter().map(|node| format!("n{node}")).collect::<Vec<_>>().join(",");
        format!(
            "u{} {} {start} {} {names} {} gpu None {}",
            job.user,
            job.submitted,
            start + job.minutes,
            8 * job.nodes,
            job.limit
        )
    };
    samples::queue(jobs.iter().zip(placed).map(row))
}

/// The errors of the predicted mean waits, and whether each range held.
fn score(seeds: std::ops::Range<u64>) -> Vec<(f64, bool)> {
    let mut scores = Vec::new();
    for seed in seeds {
        let mut random = fastrand::Rng::with_seed(seed);
        let (jobs, most_per_user) = (jobs(&mut random), [3, 5, 100][random.usize(..3)]);
        let files = [
            accounting(&jobs, &schedule(&jobs, NODES, most_per_user)),
            nodes((0..NODES).map(|node| format!("n{node}"))),
        ];
        let audit = Scenario::default().beside(&files.each_ref().map(String::as_str), flat_price(""));
        for (nodes, question) in [(NODES + 4, adding("32")), (NODES - 2, removing("16"))] {
            let placed = schedule(&jobs, nodes, most_per_user);
            let waited: i64 = jobs.iter().zip(placed).map(|(job, (start, _))| start - job.submitted).sum();
            let truth = 60.0 * waited as f64 / jobs.len() as f64;
            let study = study(&audit, question);
            let (wait, recorded) = (study.scenario.waits.mean_wait_seconds, study.recorded.mean_wait_seconds.unwrap());
            assert_eq!(wait.expected < Some(recorded), truth < recorded, "{seed}");
            scores.push((wait.expected.unwrap() / truth - 1.0, wait.low <= Some(truth) && wait.high >= Some(truth)));
        }
    }
    scores
}

#[test]
fn predictions_hold_under_a_scheduler_that_the_replay_does_not_know() {
    // The width of the range was chosen on the seeds below 24.
    let scores = score(100..124);
    let near = scores.iter().filter(|(error, _)| error.abs() <= 0.25).count();
    let held = scores.iter().filter(|&&(_, held)| held).count();
    let worst = scores.iter().map(|(error, _)| error.abs()).fold(0.0, f64::max);
    println!("of {}: {near} within 25%, the range held {held} times, and the worst error is {worst:.2}", scores.len());
    assert!(near >= 36 && held >= 38);
}
