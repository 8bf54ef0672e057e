//! Text as editors and spreadsheets save it.

use std::borrow::Cow;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;
use unicode_normalization::UnicodeNormalization;

use super::input::{Input, Stream, peek};
use crate::error::SourceError;
use crate::progress::Silent;

/// A small file, such as the settings, in any encoding that telemetry may have.
pub fn read_text(path: &Path) -> Result<String, SourceError> {
    const LONGEST: u64 = 16 << 20;
    let input = Input::file_or_pipe(path, LONGEST)?;
    let mut bytes = Vec::new();
    input.text(&Silent)?.take(LONGEST).read_to_end(&mut bytes).map_err(|error| input.unreadable(error))?;
    if bytes.len() as u64 == LONGEST {
        return Err(SourceError::input(&input.name, "the file is larger than 16 MiB"));
    }
    Ok(composed(&decode(&bytes)))
}

pub(super) fn normalised(stream: Stream) -> io::Result<Stream> {
    let (start, mut stream) = peek(stream, 4)?;
    let utf16 = match start.as_slice() {
        [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0] => Some(UTF_16LE),
        [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255] => Some(UTF_16BE),
        _ => None,
    };
    if utf16.is_some() {
        stream = Box::new(DecodeReaderBytesBuilder::new().encoding(utf16).strip_bom(true).build(stream));
    } else if start.starts_with(b"\xef\xbb\xbf") {
        stream.read_exact(&mut [0; 3])?;
    }
    let (head, stream) = peek(stream, 16 << 10)?;
    let count = |byte: u8| memchr::memchr_iter(byte, &head).count();
    // CRLF has as many of one as of the other, and some programs double the CR.
    Ok(if count(b'\r') > 2 * count(b'\n') + 1 { Box::new(ReturnsAsNewlines(stream)) } else { stream })
}

/// For files whose lines end in CR alone, as Excel for Mac saves them.
struct ReturnsAsNewlines<'a>(Stream<'a>);

impl Read for ReturnsAsNewlines<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        buffer[..length].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        Ok(length)
    }
}

/// UTF-8 where it is valid, and otherwise Windows-1252.
pub(crate) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| WINDOWS_1252.decode_without_bom_handling(bytes).0, Cow::Borrowed)
}

/// One spelling for an accented name, whichever system wrote it.
pub(crate) fn composed(text: &str) -> String {
    if text.is_ascii() { text.to_owned() } else { text.nfc().collect() }
}

/// A cell as a name: decoded, composed, and without the blanks and invisible marks around it.
pub(crate) fn name(bytes: &[u8]) -> String {
    let is_blank = |character: char| {
        character.is_whitespace() || matches!(character, '\u{feff}' | '\u{200b}' | '\u{1a}')
    };
    composed(decode(bytes).trim_matches(is_blank))
}

/// As `==`, without the call, which costs more than comparing a name or a time does.
#[inline(always)]
pub fn same(a: &[u8], b: &[u8]) -> bool {
    match (a.last_chunk::<16>(), b.last_chunk::<16>()) {
        _ if a.len() != b.len() => false,
        (Some(a_end), Some(b_end)) => {
            a_end == b_end && a.as_chunks::<16>().0.iter().zip(b.as_chunks::<16>().0).all(|(a, b)| a == b)
        }
        _ => a == b,
    }
}
