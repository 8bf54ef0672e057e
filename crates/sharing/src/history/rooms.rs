//! Finds the first of many shared GPUs that has room, without trying each.

use crate::need::{Need, TOLERANCE};

#[derive(Clone, Copy)]
pub struct Room {
    pub memory_gib: f64,
    pub load: f64,
}

impl Room {
    pub const NONE: Self = Self { memory_gib: f64::NEG_INFINITY, load: f64::NEG_INFINITY };

    pub fn holds(self, need: Need) -> bool {
        need.memory_gib <= self.memory_gib + TOLERANCE && need.load <= self.load + TOLERANCE
    }
}

/// A segment tree. Node `n` has the most memory and the most load of nodes `2n` and `2n + 1`, and the GPUs are the
/// second half.
#[derive(Clone, Default)]
pub struct Rooms(Vec<Room>);

impl Rooms {
    /// No GPU has room at first.
    pub fn new(gpus: usize) -> Self {
        Self(vec![Room::NONE; 2 * gpus.next_power_of_two()])
    }

    pub fn set(&mut self, gpu: usize, room: Room) {
        let mut node = self.0.len() / 2 + gpu;
        self.0[node] = room;
        while node > 1 {
            node /= 2;
            let (left, right) = (self.0[2 * node], self.0[2 * node + 1]);
            self.0[node] = Room { memory_gib: left.memory_gib.max(right.memory_gib), load: left.load.max(right.load) };
        }
    }

    pub fn first_for(&self, need: Need) -> Option<usize> {
        self.first_under(1, need)
    }

    fn first_under(&self, node: usize, need: Need) -> Option<usize> {
        if !self.0[node].holds(need) {
            return None;
        }
        let below = || self.first_under(2 * node, need).or_else(|| self.first_under(2 * node + 1, need));
        node.checked_sub(self.0.len() / 2).or_else(below)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_the_gpu_that_trying_each_would() {
        for gpus in [1, 2, 37] {
            let (mut rooms, mut list) = (Rooms::new(gpus), vec![Room::NONE; gpus]);
            for step in 0..2_000_u32 {
                let room = Room { memory_gib: f64::from(step * 31 % 80), load: f64::from(step * 17 % 11) / 10.0 };
                let gpu = step as usize * 7 % gpus;
                list[gpu] = if step % 5 == 0 { Room::NONE } else { room };
                rooms.set(gpu, list[gpu]);
                let need =
                    Need { memory_gib: f64::from(step * 13 % 81), compute: 1.0, load: f64::from(step % 12) / 10.0 };
                assert_eq!(rooms.first_for(need), list.iter().position(|room| room.holds(need)));
            }
        }
    }
}
