//! Prints the time and the memory of one scenario, apart from those of reading its jobs into the ledger.
//!
//! `cargo bench -p gputhrift-pipeline --bench capacity -- FILE...`. It needs Linux, for the peak of the memory.

use std::error::Error;
use std::path::PathBuf;
use std::time::Instant;

use gputhrift_capacity::Question;
use gputhrift_pipeline::{Audit, Inputs, Request, Settings};
use gputhrift_sources::Silent;

/// As in the program.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn mebibytes(field: &str) -> Result<u64, Box<dyn Error>> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).ok_or("the kernel does not report memory")?;
    Ok(line.trim_end_matches("kB").trim().parse::<u64>()? / 1_024)
}

fn measured<T>(name: &str, work: impl FnOnce() -> T) -> Result<T, Box<dyn Error>> {
    // This sets the peak back to the present size.
    std::fs::write("/proc/self/clear_refs", "5")?;
    let (before, start) = (mebibytes("VmRSS:")?, Instant::now());
    let result = work();
    println!(
        "{name}: {:.1} s, and {} MiB more at the peak",
        start.elapsed().as_secs_f64(),
        mebibytes("VmHWM:")? - before
    );
    Ok(result)
}

fn main() -> Result<(), Box<dyn Error>> {
    let files = std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).map(PathBuf::from).collect();
    let request = Request::new(Settings::default(), jiff::Timestamp::now().as_millisecond());
    let audit = measured("Reading", || Audit::run(&Inputs::files(files), request, &Silent))??;
    let (view, question) = (audit.view(), Question { add: vec!["64".parse()?], ..Question::default() });
    let study = measured("One scenario", || audit.capacity(&view, &question))??.study;
    let [before, after] = [study.recorded.mean_wait_seconds, study.scenario.waits.mean_wait_seconds.expected];
    println!("{} runs; with 64 more GPUs, the mean wait goes from {before:.0?} to {after:.0?} s", study.recorded.runs);
    Ok(())
}
