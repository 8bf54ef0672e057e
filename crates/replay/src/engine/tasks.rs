//! A long list of tasks in little room.

use foldhash::HashMap;
use gputhrift_model::time::Interval;

use super::{Mobility, Size, Task};

/// Stands for a missing node or group.
const NONE: u32 = u32::MAX;

/// In the order of their starts. Tasks that start together keep the order in which they were given.
#[derive(Default)]
pub struct Tasks {
    sizes: Vec<Size>,
    entries: Vec<Entry>,
}

struct Entry {
    time: Interval,
    /// A position in `sizes`.
    size: u32,
    node: u32,
    group: u32,
    mobility: Mobility,
}

impl Tasks {
    pub fn iter(&self) -> impl Iterator<Item = Task> {
        let number = |number: u32| (number != NONE).then_some(number as usize);
        self.entries.iter().map(move |entry| Task {
            size: self.sizes[entry.size as usize],
            time: entry.time,
            node: number(entry.node),
            mobility: entry.mobility,
            group: number(entry.group),
        })
    }
}

impl FromIterator<Task> for Tasks {
    fn from_iter<I: IntoIterator<Item = Task>>(tasks: I) -> Self {
        let mut sizes = Vec::new();
        let mut positions: HashMap<Size, u32> = HashMap::default();
        let number = |number: Option<usize>| number.map_or(NONE, |number| number as u32);
        let entry = |Task { size, time, node, mobility, group }| {
            let size = *positions.entry(size).or_insert_with(|| {
                sizes.push(size);
                sizes.len() as u32 - 1
            });
            Entry { time, size, node: number(node), group: number(group), mobility }
        };
        let mut entries: Vec<Entry> = tasks.into_iter().map(entry).collect();
        entries.sort_by_key(|entry| entry.time.start);
        Self { sizes, entries }
    }
}
