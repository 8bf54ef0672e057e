//! A scheduler and an autoscaler for one pool of nodes. It knows nothing of ledgers or money.

mod host;
mod needed;
mod node_sets;
pub mod queue;
mod simulation;
mod tasks;
#[cfg(test)]
mod tests;

use gputhrift_model::time::{Interval, IntervalSet, MINUTE, Millis};
use gputhrift_model::units::Share;

use self::needed::NeededTimes;
use self::simulation::Simulation;
pub use self::tasks::Tasks;

/// One whole GPU in the unit of [`Size::gpus`].
pub const GPU: u64 = Share::WHOLE.0 as u64;

/// What a node offers, or what a task requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Size {
    /// In the unit of [`Share`]. What is left after the whole GPUs is a share of one GPU.
    pub gpus: u64,
    pub millicpus: u64,
    pub memory_mib: u64,
}

impl Size {
    pub fn new(gpus: f64, millicpus: u64, memory_mib: u64) -> Self {
        Self { gpus: (gpus * GPU as f64).round() as u64, millicpus, memory_mib }
    }

    pub fn gpu_count(self) -> f64 {
        self.gpus as f64 / GPU as f64
    }
}

/// One lifetime of a node.
#[derive(Clone, Debug)]
pub struct Node {
    pub size: Size,
    /// If no other node has room, a removable node is also used outside this time.
    pub lifetime: Interval,
    /// When it takes only the tasks that were recorded on it, as while it is cordoned.
    pub closed: IntervalSet,
    /// A node that cannot be removed is needed for its whole lifetime, so it is filled first and never drained.
    pub is_removable: bool,
    /// The cost of an hour, in any unit. It only decides which nodes are started and drained first.
    pub cost: f64,
}

impl Node {
    pub fn new(size: Size, lifetime: Interval) -> Self {
        Self { size, lifetime, closed: IntervalSet::default(), is_removable: true, cost: 1.0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mobility {
    /// It stays on its recorded node.
    Fixed,
    /// It may start on any node, but it would lose work if it were moved.
    AtStart,
    /// It may be moved at any time.
    Movable,
}

/// What one job or pod holds on one node.
#[derive(Clone, Copy, Debug)]
pub struct Task {
    pub size: Size,
    pub time: Interval,
    /// The node on which it was recorded. It always has room there, whatever its size.
    pub node: Option<usize>,
    pub mobility: Mobility,
    /// The parts of a job on several nodes have the same group, and never share a node.
    pub group: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// Every task stays on its recorded node.
    InPlace,
    /// New tasks go to the fullest node that has room.
    Pack,
    /// As `Pack`, and a node is drained when all of its tasks are movable and fit on the other nodes.
    Consolidate,
    /// As `Consolidate`, as if every task were movable.
    PackAll,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    /// How long a node runs before its first task.
    pub boot: Millis,
    /// How long a node stays after its last task.
    pub scale_down_delay: Millis,
}

impl Timing {
    pub const INSTANT: Self = Self { boot: 0, scale_down_delay: 0 };
}

impl Default for Timing {
    /// The delay is the cluster autoscaler's default. The boot time is a rule of thumb.
    fn default() -> Self {
        Self { boot: 5 * MINUTE, scale_down_delay: 10 * MINUTE }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// When each node must run.
    pub needed: Vec<IntervalSet>,
    /// How often a running task was moved to drain a node.
    pub moves: usize,
    /// The number of tasks without a recorded node that fit nowhere.
    pub unplaced: usize,
}

impl Outcome {
    pub fn node_time(&self) -> Millis {
        self.needed.iter().map(IntervalSet::length).sum()
    }

    /// The most nodes that run at once.
    pub fn peak_nodes(&self) -> usize {
        let times = self.needed.iter().flat_map(IntervalSet::iter);
        let mut changes: Vec<(Millis, isize)> = times.flat_map(|time| [(time.start, 1), (time.end, -1)]).collect();
        changes.sort_unstable();
        let (mut running, mut peak) = (0, 0);
        for (_, change) in changes {
            running += change;
            peak = peak.max(running);
        }
        peak as usize
    }
}

/// Replays the tasks on nodes that can take each other's work.
pub fn replay(nodes: &[Node], tasks: &Tasks, policy: Policy, timing: Timing) -> Outcome {
    if policy == Policy::InPlace && tasks.iter().all(|task| task.node.is_some()) {
        return replay_in_place(nodes, tasks.iter(), timing);
    }
    Simulation::new(nodes, policy, timing).run(tasks)
}

/// [`Policy::InPlace`] for tasks that have nodes. They may come in any order.
pub(crate) fn replay_in_place(nodes: &[Node], tasks: impl Iterator<Item = Task>, timing: Timing) -> Outcome {
    let mut needed = NeededTimes::new(nodes, timing);
    for (task, node) in tasks.filter_map(|task| Some((task, task.node?))) {
        needed.add_stay(&task, node, task.time);
    }
    Outcome { needed: needed.by_node(), ..Outcome::default() }
}
