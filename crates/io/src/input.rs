//! A file or other input that can be read many times, decompressed and decoded.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use encoding_rs::{Encoding, UTF_8};
use gputhrift_model::warning::{Code, Warning};

use crate::encoding::{self, InputEncoding};
use crate::expansion::Unpacked;
use crate::stream::{Stream, peek, with_usual_line_endings};
use crate::{Fault, Progress, Silent, SourceError};

/// Enough to hold any title rows and the header.
const HEAD_BYTES: u64 = 256 << 10;
const PARQUET_MAGIC: &[u8] = b"PAR1";

#[derive(Clone)]
pub struct Input {
    pub name: String,
    /// The size before decompression. Only the progress bar uses it.
    pub size: u64,
    open: Arc<dyn Fn() -> io::Result<Stream<'static>> + Send + Sync>,
    encoding: Arc<InputEncoding>,
    /// Set if the input is a regular file.
    path: Option<PathBuf>,
}

pub enum Content {
    /// Holds the start of the text, as UTF-8.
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
        Self {
            name: name.to_owned(),
            size,
            open: Arc::new(move || Ok(Box::new(open()?))),
            encoding: Arc::default(),
            path: None,
        }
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
    pub(crate) fn file_or_pipe(path: &Path, most: u64) -> Result<Self, SourceError> {
        tracing::debug!(file = %path.display(), "opening a file");
        if path == Path::new("-") {
            return Self::copied("standard input", |file| {
                io::copy(&mut io::stdin().take(most), file).map_err(SourceError::scratch)
            });
        }
        let name = path.display().to_string();
        let failed = |error| SourceError::input(&name, error);
        let metadata = std::fs::metadata(path).map_err(failed)?;
        if !metadata.is_file() {
            return Self::copied(&name, |file| {
                io::copy(&mut File::open(path).map_err(failed)?.take(most), file).map_err(failed)
            });
        }
        let opened = path.to_owned();
        Ok(Self { path: Some(path.to_owned()), ..Self::new(&name, metadata.len(), move || File::open(&opened)) })
    }

    /// Keeps UTF-8 text in a temporary file, such as a command's output or a converted sheet.
    pub fn spooled<T>(
        name: &str,
        write: impl FnOnce(&mut File) -> Result<T, SourceError>,
    ) -> Result<Self, SourceError> {
        Ok(Self::copied(name, write)?.encoded_as(UTF_8))
    }

    /// The temporary file has no name, so nothing remains if the process is killed.
    fn copied<T>(name: &str, write: impl FnOnce(&mut File) -> Result<T, SourceError>) -> Result<Self, SourceError> {
        let mut spool = tempfile::tempfile().map_err(SourceError::scratch)?;
        write(&mut spool)?;
        let size = spool.metadata().map_err(SourceError::scratch)?.len();
        let file = Arc::new(spool);
        Ok(Self::new(name, size, move || Ok(OffsetReader { file: file.clone(), offset: 0 })))
    }

    /// Applies the user's `--encoding`, unless the encoding of this input is already known.
    pub fn with_encoding(&self, label: Option<&str>) -> Result<Self, SourceError> {
        let Some(label) = label.filter(|_| !self.encoding.is_chosen()) else { return Ok(self.clone()) };
        let encoding = encoding::named(label).map_err(|error| SourceError::input("table.encoding", error))?;
        Ok(self.clone().encoded_as(encoding))
    }

    pub(crate) fn encoded_as(self, encoding: &'static Encoding) -> Self {
        Self { encoding: InputEncoding::chosen(encoding), ..self }
    }

    /// The encoding of the text that was read so far.
    pub fn encoding(&self) -> &'static Encoding {
        self.encoding.used()
    }

    /// Names any encoding other than UTF-8. Call it after reading.
    pub fn encoding_note(&self) -> Option<String> {
        let name = self.encoding().name();
        (self.encoding() != UTF_8).then(|| format!("Text was read as {name}, which --encoding can change"))
    }

    /// Reports characters that could not be decoded. Call it after reading.
    pub fn encoding_warning(&self) -> Option<Warning> {
        if !self.encoding.has_invalid_bytes() {
            return None;
        }
        let message = format!(
            "{} contains characters that are not valid {}, so some names may be garbled. If the file has \
             another encoding, give it with --encoding.",
            self.name,
            self.encoding().name()
        );
        Some(Warning::new(Code::Ambiguous, message))
    }

    /// Both of the above as warnings, for an input that a report does not list among its sources.
    pub fn encoding_warnings(&self) -> impl Iterator<Item = Warning> {
        let note = self.encoding_note().map(|note| Warning::new(Code::Assumed, format!("{}: {note}.", self.name)));
        note.into_iter().chain(self.encoding_warning())
    }

    pub fn content(&self) -> Result<Content, SourceError> {
        let unrecognised = |cause| Err(SourceError::new(Fault::Unrecognized, &self.name, cause));
        let (magic, _) =
            self.decompressed(&Silent).and_then(|stream| peek(stream, 4)).map_err(|error| self.unreadable(error))?;
        match magic.as_slice() {
            PARQUET_MAGIC => return Ok(Content::Parquet),
            b"SQLi" => return unrecognised("this is a SQLite database; use --store to read a store"),
            b"PK\x03\x04" | b"\xd0\xcf\x11\xe0" => return Ok(Content::Workbook),
            _ => {}
        }
        let (head, _) = peek(self.text(&Silent)?, HEAD_BYTES).map_err(|error| self.unreadable(error))?;
        match head.trim_ascii() {
            [] => unrecognised("the file is empty"),
            text if text.iter().take(512).filter(|&&byte| byte == 0).count() > 2 => unrecognised(
                "this is not text, xlsx or Parquet (plain, gzip or zstd); for UTF-16 without a byte-order mark, \
                 add --encoding utf-16le",
            ),
            _ => Ok(Content::Text(head)),
        }
    }

    /// The content as UTF-8 without a byte-order mark, with lines that end in LF or CRLF.
    pub fn text<'a>(&self, progress: &'a dyn Progress) -> Result<Stream<'a>, SourceError> {
        let decoded = self.decompressed(progress).and_then(|stream| self.encoding.clone().decode(stream));
        decoded.and_then(with_usual_line_endings).map_err(|error| self.unreadable(error))
    }

    /// The content in a file of its own, for formats that are read by seeking.
    pub fn seekable(&self, progress: &dyn Progress) -> Result<File, SourceError> {
        let mut file = tempfile::tempfile().map_err(SourceError::scratch)?;
        self.decompressed(progress)
            .and_then(|mut stream| io::copy(&mut stream, &mut file))
            .map_err(|error| self.unreadable(error))?;
        file.rewind().map_err(SourceError::scratch)?;
        Ok(file)
    }

    /// As [`Self::seekable`], but an uncompressed Parquet file is used where it is.
    pub fn random_access(&self) -> Result<File, SourceError> {
        let (magic, _) = self.raw().and_then(|stream| peek(stream, 4)).map_err(|error| self.unreadable(error))?;
        match &self.path {
            Some(path) if magic == PARQUET_MAGIC => File::open(path).map_err(|error| self.unreadable(error)),
            _ => self.seekable(&Silent),
        }
    }

    pub fn unreadable(&self, error: io::Error) -> SourceError {
        match error.kind() {
            io::ErrorKind::StorageFull => SourceError::scratch(error),
            io::ErrorKind::UnexpectedEof => {
                SourceError::input(&self.name, "the compressed data ends early; the file is cut off")
            }
            _ => SourceError::input(&self.name, format!("cannot be read: {error}")),
        }
    }

    pub(crate) fn raw(&self) -> io::Result<Stream<'static>> {
        (self.open)()
    }

    pub(crate) fn decompressed<'a>(&self, progress: &'a dyn Progress) -> io::Result<Stream<'a>> {
        let packed = Arc::default();
        let counted = Counted { inner: self.raw()?, progress, total: Arc::clone(&packed) };
        let (magic, stream) = peek(Box::new(counted), 4)?;
        let decoder: Stream = match magic.as_slice() {
            [0x1f, 0x8b, ..] => {
                Box::new(flate2::bufread::MultiGzDecoder::new(BufReader::with_capacity(64 << 10, stream)))
            }
            // A zstd file may start with a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => Box::new(zstd::Decoder::new(stream)?),
            _ => return Ok(stream),
        };
        Ok(Box::new(Unpacked { decoder, packed, unpacked: 0 }))
    }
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

/// One of several readers of a file, each with its own offset.
pub(crate) struct OffsetReader {
    pub file: Arc<File>,
    pub offset: u64,
}

impl Read for OffsetReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.offset).inspect(|&length| self.offset += length as u64)
    }
}
