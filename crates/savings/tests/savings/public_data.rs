//! The replay on Alibaba's openb pods, which are not in the repository. `GPUTHRIFT_DATA` names their folder.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

use flate2::read::GzDecoder;
use gputhrift_model::time::{DAY, HOUR, Interval, MINUTE, Millis, SECOND};
use gputhrift_replay::{Mobility, Node, Policy, Size, Task, Timing, replay};

/// Thousandths of a GPU, thousandths of a CPU, and MiB.
type Amounts = [i64; 3];

const NODE: Amounts = [8_000, 128_000, 768 * 1024];

/// The GPU pods that were scheduled, from day 116 to the last creation. Before that day, the trace has almost none.
fn pods() -> (Interval, Vec<(Interval, Amounts)>) {
    let folder = PathBuf::from(std::env::var_os("GPUTHRIFT_DATA").expect("GPUTHRIFT_DATA names the data folder"));
    let file = File::open(folder.join("queues/alibaba-openb/pods.csv.gz")).unwrap();
    let text = std::io::read_to_string(GzDecoder::new(file)).unwrap();
    let mut lines = text.lines().map(|line| line.split(','));
    let titles = lines.next().unwrap();
    let mut last_creation = 0;
    let mut pods = Vec::new();
    for cells in lines {
        let numbers = titles.clone().zip(cells).filter_map(|(title, cell)| Some((title, cell.parse().ok()?)));
        let row: BTreeMap<&str, i64> = numbers.collect();
        last_creation = last_creation.max(row["creation_time"] * SECOND);
        if let Some(start) = row.get("scheduled_time").filter(|_| row["num_gpu"] > 0) {
            let time = Interval::new(start * SECOND, row["deletion_time"] * SECOND);
            pods.push((time, [row["num_gpu"] * row["gpu_milli"], row["cpu_milli"], row["memory_mib"]]));
        }
    }
    let period = Interval::new(116 * DAY, last_creation);
    (period, pods.into_iter().filter_map(|(time, amounts)| Some((time.intersect(period)?, amounts))).collect())
}

/// At each moment, the whole nodes that the scarcest resource needs.
fn lower_bound(pods: &[(Interval, Amounts)]) -> Millis {
    let mut events: Vec<_> =
        pods.iter().flat_map(|&(time, amounts)| [(time.start, 1, amounts), (time.end, -1, amounts)]).collect();
    events.sort_unstable();
    let mut demand = [0; 3];
    let mut bound = 0;
    for (&(at, sign, amounts), &(next, ..)) in events.iter().zip(&events[1..]) {
        demand = std::array::from_fn(|resource| demand[resource] + sign * amounts[resource]);
        let nodes = demand.iter().zip(NODE).map(|(wanted, room)| (wanted + room - 1) / room);
        bound += nodes.max().unwrap() * (next - at);
    }
    bound
}

fn size([milligpus, millicpus, memory_mib]: Amounts) -> Size {
    Size::new(milligpus as f64 / 1e3, millicpus as u64, memory_mib as u64)
}

#[test]
#[ignore = "needs GPUTHRIFT_DATA"]
fn the_replay_of_real_pods_stays_close_above_the_lower_bound() {
    let (period, pods) = pods();
    let bound = lower_bound(&pods);
    println!("{} pods need at least {} node-hours", pods.len(), bound / HOUR);
    assert!(pods.len() > 6_000);

    let nodes: Vec<_> = (0..40).map(|_| Node::new(size(NODE), period)).collect();
    let task = |&(time, amounts): &(Interval, Amounts)| Task {
        group: None,
        size: size(amounts),
        time,
        node: None,
        mobility: Mobility::Movable,
    };
    let tasks = pods.iter().map(task).collect();
    let ratios = [Policy::Pack, Policy::Consolidate, Policy::PackAll].map(|policy| {
        let outcome = replay(&nodes, &tasks, policy, Timing { boot: 0, scale_down_delay: 10 * MINUTE });
        assert_eq!(outcome.unplaced, 0);
        let ratio = outcome.node_time() as f64 / bound as f64;
        println!("{policy:?}: {} node-hours, {ratio:.3} times the bound", outcome.node_time() / HOUR);
        ratio
    });
    assert!(ratios.iter().all(|&ratio| ratio >= 1.0) && ratios[0] <= 1.16 && ratios[1] <= 1.07, "{ratios:?}");
}
