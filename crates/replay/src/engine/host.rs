//! What is in use on one node at one moment.

use super::{GPU, Size};

/// The weight of GPUs in a node's score, where CPUs and memory have 1 each.
const GPU_WEIGHT: f64 = 5.0;

pub struct Host {
    size: Size,
    used: Size,
    whole_gpus: u64,
    /// The load of each GPU that has been shared. One without load is free.
    shared: Vec<u64>,
}

impl Host {
    pub fn new(size: Size) -> Self {
        Self { size, used: Size::default(), whole_gpus: 0, shared: Vec::new() }
    }

    pub fn free(&self) -> Size {
        Size {
            gpus: self.free_gpus(),
            millicpus: self.size.millicpus.saturating_sub(self.used.millicpus),
            memory_mib: self.size.memory_mib.saturating_sub(self.used.memory_mib),
        }
    }

    pub fn used_gpus(&self) -> u64 {
        self.used.gpus
    }

    pub fn free_gpus(&self) -> u64 {
        self.size.gpus.saturating_sub(self.used.gpus)
    }

    /// The fullest shared GPU that has room for this share.
    fn shared_gpu_for(&self, share: u64) -> Option<usize> {
        let with_room = self.shared.iter().enumerate().filter(|&(_, &load)| load > 0 && load + share <= GPU);
        with_room.max_by_key(|&(_, &load)| load).map(|(gpu, _)| gpu)
    }

    pub fn fits(&self, request: Size) -> bool {
        let has_room = request.gpus <= self.free_gpus()
            && self.used.millicpus + request.millicpus <= self.size.millicpus
            && self.used.memory_mib + request.memory_mib <= self.size.memory_mib;
        if !has_room {
            return false;
        }
        let share = request.gpus % GPU;
        let wanted = request.gpus / GPU + u64::from(share > 0 && self.shared_gpu_for(share).is_none());
        let taken = self.whole_gpus + self.shared.iter().filter(|&&load| load > 0).count() as u64;
        taken + wanted <= self.size.gpus.div_ceil(GPU)
    }

    /// How full the node would be with the request, as in kube-scheduler's `MostAllocated` strategy.
    pub fn score(&self, request: Size) -> f64 {
        let part = |used: u64, all: u64| used as f64 / all.max(1) as f64;
        GPU_WEIGHT * part(self.used.gpus + request.gpus, self.size.gpus)
            + part(self.used.millicpus + request.millicpus, self.size.millicpus)
            + part(self.used.memory_mib + request.memory_mib, self.size.memory_mib)
    }

    /// Takes the request even if it does not fit. Returns the GPU that has its share, for [`Self::release`].
    pub fn take(&mut self, request: Size) -> Option<usize> {
        self.used.gpus += request.gpus;
        self.used.millicpus += request.millicpus;
        self.used.memory_mib += request.memory_mib;
        self.whole_gpus += request.gpus / GPU;
        let share = request.gpus % GPU;
        if share == 0 {
            return None;
        }
        let free_gpu = || self.shared.iter().position(|&load| load == 0);
        let gpu = self.shared_gpu_for(share).or_else(free_gpu).unwrap_or(self.shared.len());
        if gpu == self.shared.len() {
            self.shared.push(0);
        }
        self.shared[gpu] += share;
        Some(gpu)
    }

    pub fn release(&mut self, request: Size, shared_gpu: Option<usize>) {
        self.used.gpus -= request.gpus;
        self.used.millicpus -= request.millicpus;
        self.used.memory_mib -= request.memory_mib;
        self.whole_gpus -= request.gpus / GPU;
        if let Some(gpu) = shared_gpu {
            self.shared[gpu] -= request.gpus % GPU;
        }
    }
}
