//! Packed data, which is either in memory or in a scratch file.

use std::borrow::Cow;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Storage that is removed when it is dropped. The ledger itself does no I/O.
pub trait ScratchFile: Send + Sync {
    fn write_at(&self, start: u64, bytes: &[u8]) -> io::Result<()>;
    fn read_at(&self, start: u64, bytes: &mut [u8]) -> io::Result<()>;
}

pub(crate) struct Scratch {
    file: Box<dyn ScratchFile>,
    length: AtomicU64,
}

#[derive(Clone)]
pub(crate) enum Bytes {
    InMemory(Box<[u8]>),
    InScratch { scratch: Arc<Scratch>, start: u64, length: u32 },
}

impl Scratch {
    pub fn new(file: impl ScratchFile + 'static) -> Arc<Self> {
        Arc::new(Self { file: Box::new(file), length: 0.into() })
    }

    /// Moves the bytes to the file with one write.
    pub fn take(self: &Arc<Self>, parts: Vec<&mut Bytes>) {
        let all = Vec::from_iter(parts.iter().map(|part| part.all())).concat();
        let mut start = self.length.fetch_add(all.len() as u64, Ordering::Relaxed);
        // A server may have no writable folder. The bytes then stay in memory, which gives the same results.
        if self.file.write_at(start, &all).is_err() {
            return;
        }
        for part in parts {
            let length = part.len() as u32;
            *part = Bytes::InScratch { scratch: self.clone(), start, length };
            start += u64::from(length);
        }
    }
}

impl Bytes {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::InMemory(bytes) => bytes.len(),
            Self::InScratch { length, .. } => *length as usize,
        }
    }

    pub fn is_in_memory(&self) -> bool {
        matches!(self, Self::InMemory(_))
    }

    #[inline]
    pub fn read(&self, range: Range<usize>) -> Cow<'_, [u8]> {
        match self {
            Self::InMemory(bytes) => Cow::Borrowed(&bytes[range]),
            Self::InScratch { scratch, start, .. } => {
                let mut bytes = vec![0; range.len()];
                let result = scratch.file.read_at(start + range.start as u64, &mut bytes);
                result.expect("the temporary file with the ledger's rows can be read");
                bytes.into()
            }
        }
    }

    #[inline]
    pub fn all(&self) -> Cow<'_, [u8]> {
        self.read(0..self.len())
    }
}

impl Default for Bytes {
    fn default() -> Self {
        Self::InMemory(Box::default())
    }
}

/// A copy has no spare capacity, which an allocator may keep when asked to shrink.
impl From<&[u8]> for Bytes {
    fn from(bytes: &[u8]) -> Self {
        Self::InMemory(bytes.into())
    }
}

impl PartialEq for Bytes {
    fn eq(&self, other: &Self) -> bool {
        self.all() == other.all()
    }
}
