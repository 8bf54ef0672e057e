//! Why the ledger cannot be built. Times are already formatted in the user's time zone.

use gputhrift_io::SourceError;
use gputhrift_model::words::count;

#[derive(Debug, thiserror::Error)]
pub enum JudgingError {
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error("the window starts at {0}, which is in the future")]
    WindowInFuture(String),
    #[error("the window is over ten years; choose a shorter one")]
    WindowTooLong,
    #[error("the data runs from {from} to {to}, {problem}")]
    Data { from: String, to: String, problem: DataProblem },
    #[error(
        "the job or pod `{workload}` holds {} on {}, and no node has over {}",
        count(*.gpus, "GPU"),
        count(*.nodes, "node"),
        count(*.most, "GPU")
    )]
    TooManyGpus { workload: String, gpus: usize, nodes: usize, most: usize },
    #[error(
        "the scheduler's records hold more than {} of a device and a holder; shorten the window, or raise \
         `series` under [limits]",
        count(*.0, "pair")
    )]
    TooManySeries(usize),
    #[error(
        "the scheduler's records hold {}, and {} of a device and a holder; read less at once, or give gputhrift more \
         memory: it needs over {}, and this process can have {}",
        count(*.gpus, "GPU"),
        count(*.holdings, "pair"),
        gibibytes(*.needed),
        gibibytes(*.available)
    )]
    TooManyDevices { gpus: usize, holdings: usize, needed: u64, available: u64 },
}

#[derive(Debug, thiserror::Error)]
pub enum DataProblem {
    #[error("and the window would be over ten years; if a timestamp is wrong, exclude it with --from and --to")]
    TooLong,
    #[error("which is in the future; check --timezone")]
    InFuture,
    #[error("and none lies in the window asked for")]
    OutsideWindow,
    #[error(
        "and the window would hold at least {}; shorten it with --from and --to, or raise `gpu_hours` under \
         [limits] from {limit}",
        count(*.hours as usize, "GPU-hour")
    )]
    TooManyHours { hours: u64, limit: u64 },
}

fn gibibytes(bytes: u64) -> String {
    format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))
}
