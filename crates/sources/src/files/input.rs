//! Something to read, as often as needed, with compression and text encodings taken off.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::blocks::{Block, Blocks, whole_lines};
use super::expansion::Unpacked;
use super::text;
use crate::error::{Fault, SourceError};
use crate::progress::{Progress, Silent};

/// Enough to hold any title rows and the header.
const HEAD_BYTES: u64 = 256 << 10;

pub(crate) type Stream<'a> = Box<dyn Read + Send + 'a>;

#[derive(Clone)]
pub struct Input {
    pub name: String,
    /// Before decompression; only progress depends on it.
    pub size: u64,
    open: Arc<dyn Fn() -> io::Result<Stream<'static>> + Send + Sync>,
}

pub(crate) enum Content {
    /// With its first bytes.
    Text(Vec<u8>),
    Workbook,
    Parquet,
}

impl Input {
    pub fn new<R: Read + Send + 'static>(
        name: &str,
        size: u64,
        open: impl Fn() -> io::Result<R> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.to_owned(), size, open: Arc::new(move || Ok(Box::new(open()?))) }
    }

    pub fn bytes(name: &str, bytes: impl Into<Arc<[u8]>>) -> Self {
        let bytes = bytes.into();
        Self::new(name, bytes.len() as u64, move || Ok(Cursor::new(bytes.clone())))
    }

    /// A pipe can be read only once, so it is first copied to a temporary file.
    pub fn file(path: &Path) -> Result<Self, SourceError> {
        Self::file_or_pipe(path, u64::MAX)
    }

    /// A pipe can be read only once, so up to `most` bytes of it are copied first.
    pub(super) fn file_or_pipe(path: &Path, most: u64) -> Result<Self, SourceError> {
        if path == Path::new("-") {
            return Self::spooled("standard input", |file| {
                io::copy(&mut io::stdin().take(most), file).map_err(SourceError::scratch)
            });
        }
        let name = path.display().to_string();
        let failed = |error| SourceError::input(&name, error);
        let metadata = std::fs::metadata(path).map_err(failed)?;
        if !metadata.is_file() {
            return Self::spooled(&name, |file| {
                io::copy(&mut File::open(path).map_err(failed)?.take(most), file).map_err(failed)
            });
        }
        let path = path.to_owned();
        Ok(Self::new(&name, metadata.len(), move || File::open(&path)))
    }

    pub(crate) fn spooled<T>(
        name: &str,
        write: impl FnOnce(&mut File) -> Result<T, SourceError>,
    ) -> Result<Self, SourceError> {
        let mut spool = tempfile::tempfile().map_err(SourceError::scratch)?;
        write(&mut spool)?;
        let (size, file) = (spool.metadata().map_err(SourceError::scratch)?.len(), Arc::new(spool));
        Ok(Self::new(name, size, move || Ok(SpoolReader { file: file.clone(), offset: 0 })))
    }

    pub(crate) fn content(&self) -> Result<Content, SourceError> {
        let unrecognised = |cause| Err(SourceError::new(Fault::Unrecognised, &self.name, cause));
        let (magic, _) = self
            .decompressed(&Silent)
            .and_then(|stream| peek(stream, 4))
            .map_err(|error| self.unreadable(error))?;
        match magic.as_slice() {
            b"PAR1" => return Ok(Content::Parquet),
            b"SQLi" => return unrecognised("this is a SQLite database; a store is read with --store"),
            b"PK\x03\x04" | b"\xd0\xcf\x11\xe0" => return Ok(Content::Workbook),
            _ => {}
        }
        let (head, _) = peek(self.text(&Silent)?, HEAD_BYTES).map_err(|error| self.unreadable(error))?;
        match head.trim_ascii() {
            [] => unrecognised("the file is empty"),
            text if text.iter().take(512).filter(|&&byte| byte == 0).count() > 2 => {
                unrecognised("this is not text, xlsx or Parquet, plain or under gzip or zstd")
            }
            _ => Ok(Content::Text(head)),
        }
    }

    /// Without a byte-order mark, never UTF-16, and with lines that end in LF or CRLF.
    pub(crate) fn text<'a>(&self, progress: &'a dyn Progress) -> Result<Stream<'a>, SourceError> {
        self.decompressed(progress).and_then(text::normalised).map_err(|error| self.unreadable(error))
    }

    /// For formats that are small beside telemetry, and read a line at a time.
    pub(crate) fn lines<'a>(
        &'a self,
        progress: &'a dyn Progress,
    ) -> Result<impl Iterator<Item = Result<String, SourceError>> + 'a, SourceError> {
        let mut blocks = Blocks::new(self, self.text(progress)?, 1, 1 << 20, &whole_lines);
        let mut block = Block::default();
        let decoded = |line: &[u8]| Ok(text::composed(text::decode(line).trim_end_matches(['\r', '\n'])));
        let batches = std::iter::from_fn(move || match blocks.next(&mut block) {
            Ok(more) => {
                more.then(|| block.bytes.split_inclusive(|&byte| byte == b'\n').map(decoded).collect())
            }
            Err(error) => Some(vec![Err(error)]),
        });
        Ok(batches.flatten())
    }

    /// The content in a file of its own, for formats that are read by seeking.
    pub(crate) fn seekable(&self, progress: &dyn Progress) -> Result<File, SourceError> {
        let mut file = tempfile::tempfile().map_err(SourceError::scratch)?;
        self.decompressed(progress)
            .and_then(|mut stream| io::copy(&mut stream, &mut file))
            .map_err(|error| self.unreadable(error))?;
        file.rewind().map_err(SourceError::scratch)?;
        Ok(file)
    }

    pub(crate) fn unreadable(&self, error: io::Error) -> SourceError {
        match error.kind() {
            io::ErrorKind::StorageFull => SourceError::scratch(error),
            io::ErrorKind::UnexpectedEof => {
                SourceError::input(&self.name, "the compressed data ends early; the file is cut off")
            }
            _ => SourceError::input(&self.name, format!("cannot be read: {error}")),
        }
    }

    fn decompressed<'a>(&self, progress: &'a dyn Progress) -> io::Result<Stream<'a>> {
        let packed = Arc::default();
        let counted = Counted { inner: (self.open)()?, progress, total: Arc::clone(&packed) };
        let (magic, stream) = peek(Box::new(counted), 4)?;
        let decoder: Stream = match magic.as_slice() {
            [0x1f, 0x8b, ..] => {
                Box::new(flate2::bufread::MultiGzDecoder::new(BufReader::with_capacity(64 << 10, stream)))
            }
            // A zstd file may start with a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
                Box::new(zstd::Decoder::new(stream)?)
            }
            _ => return Ok(stream),
        };
        Ok(Box::new(Unpacked { decoder, packed, unpacked: 0 }))
    }
}

/// The first bytes, and the stream with those bytes still in it.
pub(super) fn peek(mut stream: Stream, length: u64) -> io::Result<(Vec<u8>, Stream)> {
    let mut head = Vec::new();
    stream.by_ref().take(length).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(stream))))
}

struct Counted<'a> {
    inner: Stream<'static>,
    progress: &'a dyn Progress,
    total: Arc<AtomicU64>,
}

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.progress.advance(length as u64);
        self.total.fetch_add(length as u64, Ordering::Relaxed);
        Ok(length)
    }
}

/// A spool has no name, so that nothing is left of it after a kill. Each reader keeps its own place in it.
struct SpoolReader {
    file: Arc<File>,
    offset: u64,
}

impl Read for SpoolReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.offset).inspect(|&length| self.offset += length as u64)
    }
}
