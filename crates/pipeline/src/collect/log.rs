//! The file that `collect` appends to: a telemetry table, of which a crash can cost only the last sample.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use gputhrift_model::time::{self, Millis};
use gputhrift_model::words::printable;
use gputhrift_sources::nvml::Snapshot;

use super::by_holder;
use crate::error::Error;

/// Files in this form are on users' disks, so it can only be added to by a second form.
const HEADER: &str = "timestamp,node,gpu,gpu_uuid,device_file,model,tenant,user,workload,\
    gpu_util (%),memory_copy_util (%),encoder_util (%),decoder_util (%),\
    memory_used_mib,power_w,power_limit_w\n";
/// Far longer than any row.
const TAIL_BYTES: u64 = 64 << 10;

pub struct Log {
    file: File,
    path: PathBuf,
}

fn failed(path: &Path, error: &io::Error) -> Error {
    Error::Failure(format!("cannot write {}: {error}", path.display()))
}

impl Log {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(path)
            .map_err(|error| failed(path, &error))?;
        if matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
            return Err(Error::BadInput(format!(
                "another `gputhrift collect` is writing {}",
                path.display()
            )));
        }
        let mut log = Self { file, path: path.to_owned() };
        match log.mend().map_err(|error| failed(path, &error))? {
            true => Ok(log),
            false => Err(Error::BadInput(format!(
                "{} is not a file that `gputhrift collect` wrote; name a new one",
                path.display()
            ))),
        }
    }

    /// Starts a new file, or cuts off the half row that a crash left. False if it is someone else's file.
    fn mend(&mut self) -> io::Result<bool> {
        let length = self.file.metadata()?.len();
        let read = |from: u64, to: u64| {
            let mut bytes = vec![0; (to - from) as usize];
            self.file.read_exact_at(&mut bytes, from).map(|()| bytes)
        };
        if !HEADER.as_bytes().starts_with(&read(0, length.min(HEADER.len() as u64))?) {
            return Ok(false);
        }
        let tail_start = length.saturating_sub(TAIL_BYTES);
        let whole = tail_start
            + read(tail_start, length)?
                .iter()
                .rposition(|&byte| byte == b'\n')
                .map_or(0, |last| last as u64 + 1);
        self.file.set_len(whole)?;
        if whole == 0 {
            self.file.write_all(HEADER.as_bytes())?;
        }
        Ok(true)
    }

    pub fn append(&mut self, at: Millis, node: &str, cards: &[Snapshot]) -> Result<(), Error> {
        let mut rows = csv::Writer::from_writer(Vec::new());
        let mut write = || {
            for (card, holder) in by_holder(cards) {
                // Slurm's accounting knows a job's tenant. Elsewhere on one machine, each user is one.
                let names = [
                    node,
                    &card.index.to_string(),
                    &card.uuid,
                    &cell(card.device_file),
                    &card.model,
                    &holder.user,
                    &holder.user,
                    &holder.workload,
                ]
                .map(name);
                let percentages =
                    [card.utilisation, card.memory_utilisation, card.encoder, card.decoder].map(cell);
                let rest = [
                    cell(card.memory_used_mib),
                    cell(card.power_w.map(|watts| format!("{watts:.1}"))),
                    cell(card.power_limit_w),
                ];
                rows.write_record(
                    [time::timestamp(at).to_string()].into_iter().chain(names).chain(percentages).chain(rest),
                )?;
            }
            rows.flush()?;
            // One write for the whole sample, so that a reader never sees a part of it.
            self.file.write_all(rows.get_ref())?;
            self.file.sync_data()
        };
        write().map_err(|error| failed(&self.path, &error))
    }
}

fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Any user can name a process, and someone may open this file in a spreadsheet.
fn name(text: &str) -> String {
    let text = printable(text);
    if text.starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}
