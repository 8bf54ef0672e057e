//! How a long read tells a person that it is getting on.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    ReadingBytes,
    FetchingSeconds,
    JudgingCards,
}

pub trait Progress: Sync {
    fn start(&self, work: Work, total: u64);
    fn advance(&self, done: u64);
}

pub struct Silent;

impl Progress for Silent {
    fn start(&self, _: Work, _: u64) {}
    fn advance(&self, _: u64) {}
}
