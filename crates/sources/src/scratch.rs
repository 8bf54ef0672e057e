//! The temporary file that holds a large ledger's hourly rows.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

use gputhrift_ledger::{Packer, ScratchFile};

/// The rows of a smaller ledger stay in memory, so that it needs no temporary folder.
const ROWS_IN_MEMORY: usize = 32 << 20;

/// The packer of one ledger.
pub fn packer() -> Packer {
    Packer::new(TemporaryFile::default(), ROWS_IN_MEMORY)
}

/// It is created when it is first written. It has no name, so it is removed even if the process is killed.
#[derive(Default)]
struct TemporaryFile(OnceLock<io::Result<File>>);

impl TemporaryFile {
    fn file(&self) -> io::Result<&File> {
        self.0.get_or_init(tempfile::tempfile).as_ref().map_err(|error| error.kind().into())
    }
}

impl ScratchFile for TemporaryFile {
    fn write_at(&self, start: u64, bytes: &[u8]) -> io::Result<()> {
        self.file()?.write_all_at(bytes, start)
    }

    fn read_at(&self, start: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file()?.read_exact_at(bytes, start)
    }
}
