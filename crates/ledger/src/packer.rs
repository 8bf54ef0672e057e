//! Keeps a large ledger's rows out of memory, and gives the GPUs of a run without telemetry one holding to share.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use gputhrift_model::roster::Roster;

use crate::bytes::{Bytes, Scratch, ScratchFile};
use crate::rows::{CardRecord, Holding, HoldingData};

/// Spans are read more often than rows are, so the few of a short run stay in memory.
const SPAN_BYTES_IN_MEMORY: usize = 1_024;

/// Takes each finished record of one ledger.
pub struct Packer {
    scratch: Arc<Scratch>,
    /// The rows go to the file once there are more bytes than this.
    memory_bytes: usize,
    packed_bytes: Arc<AtomicUsize>,
    /// For each run, its first holding without any reading.
    unmeasured: Vec<OnceLock<Holding>>,
}

impl Packer {
    pub fn new(file: impl ScratchFile + 'static, memory_bytes: usize) -> Self {
        Self { scratch: Scratch::new(file), memory_bytes, packed_bytes: Arc::default(), unmeasured: Vec::new() }
    }

    /// A packer with the same file, for the records that refer to this roster.
    pub fn for_runs_of(&self, roster: &Roster) -> Self {
        Self {
            scratch: self.scratch.clone(),
            memory_bytes: self.memory_bytes,
            packed_bytes: self.packed_bytes.clone(),
            unmeasured: vec![OnceLock::new(); roster.runs.len()],
        }
    }

    pub fn pack(&self, record: &mut CardRecord) {
        let mut parts: Vec<&mut Bytes> = vec![&mut record.hours.bytes];
        for holding in record.holdings.iter_mut().chain(&mut record.beside) {
            if !holding.hours.totals().has_signals() {
                self.share(holding);
            } else if holding.hours.bytes.is_in_memory() {
                let HoldingData { hours, spans, .. } = &mut **holding;
                parts.push(&mut hours.bytes);
                parts.extend(Some(&mut spans.bytes).filter(|bytes| bytes.len() > SPAN_BYTES_IN_MEMORY));
            }
        }
        parts.retain(|part| part.is_in_memory());
        let length = parts.iter().map(|part| part.len()).sum();
        if self.packed_bytes.fetch_add(length, Ordering::Relaxed) + length > self.memory_bytes {
            self.scratch.take(parts);
        }
    }

    /// A holding of this run that has no readings, if one was packed.
    pub(crate) fn unmeasured(&self, run: usize) -> Option<&Holding> {
        self.unmeasured.get(run)?.get()
    }

    fn share(&self, holding: &mut Holding) {
        let Some(first) = holding.run.and_then(|run| self.unmeasured.get(run)) else { return };
        let first = first.get_or_init(|| holding.clone());
        if !first.is_shared_with(holding) && first == holding {
            *holding = first.clone();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io;
    use std::sync::Mutex;

    use gputhrift_model::roster::Run;
    use gputhrift_model::signal::Signal;
    use gputhrift_model::time::HOUR;

    use super::*;
    use crate::{CardHour, HourRow, Summary};

    /// It is full beyond its length.
    impl ScratchFile for Arc<Mutex<Vec<u8>>> {
        fn write_at(&self, start: u64, bytes: &[u8]) -> io::Result<()> {
            let mut file = self.lock().unwrap();
            let room = file.get_mut(start as usize..start as usize + bytes.len());
            room.map(|room| room.copy_from_slice(bytes)).ok_or(io::ErrorKind::StorageFull.into())
        }

        fn read_at(&self, start: u64, bytes: &mut [u8]) -> io::Result<()> {
            bytes.copy_from_slice(&self.lock().unwrap()[start as usize..][..bytes.len()]);
            Ok(())
        }
    }

    fn record(seed: u32) -> CardRecord {
        let slots = || (0..100).map(|number| (i64::from(number) * HOUR, seed + number));
        let row = |(slot, time)| {
            let mut row = HourRow { slot, ..HourRow::default() };
            row.signals.add(Signal::Power, Summary { sum: 7, time, max: 3 });
            row
        };
        let measured = HoldingData { hours: slots().map(row).collect(), ..HoldingData::default() };
        CardRecord {
            hours: slots().map(|(slot, present)| CardHour { slot, present, ..CardHour::default() }).collect(),
            holdings: vec![Holding::new(None, None, measured), Holding::new(None, Some(0), HoldingData::default())],
            ..CardRecord::default()
        }
    }

    #[test]
    fn records_stay_the_same_in_memory_in_the_file_and_when_the_file_is_full() {
        let file = Arc::new(Mutex::new(vec![0; 20_000]));
        let packer =
            Packer::new(file.clone(), 10_000).for_runs_of(&Roster { runs: vec![Run::default()], ..Roster::default() });
        let mut records = Vec::from_iter((1..20).map(record));
        for record in &mut records {
            packer.pack(record);
        }
        assert_eq!(records, Vec::from_iter((1..20).map(record)));
        assert_eq!(records[5].hours.at(70 * HOUR).unwrap().present, 76);
        assert!(file.lock().unwrap()[10_000..].iter().any(|&byte| byte > 0));
        assert!(records[18].hours.bytes.is_in_memory());
        assert!(records.iter().all(|record| record.holdings[1].is_shared_with(&records[0].holdings[1])));
    }
}
