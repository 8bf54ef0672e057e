//! Cuts text into blocks of whole records, and processes them in parallel.

use std::io::{self, Read};
use std::sync::Mutex;

use crate::stream::Stream;
use crate::{Input, Progress, SourceError, locked, text};

const LONGEST_RECORD: usize = 16 << 20;
const MOST_THREADS: usize = 8;

#[derive(Default)]
pub struct Block {
    pub bytes: Vec<u8>,
    pub first_line: u64,
}

/// Gives the length of the whole records at the start of some bytes.
pub type Cut<'a> = &'a (dyn Fn(&[u8]) -> usize + Sync);

pub fn whole_lines(bytes: &[u8]) -> usize {
    memchr::memrchr(b'\n', bytes).map_or(0, |last| last + 1)
}

pub fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

impl Input {
    /// Reads one line at a time. This suits formats that are much smaller than telemetry.
    pub fn lines<'a>(
        &'a self,
        progress: &'a dyn Progress,
    ) -> Result<impl Iterator<Item = Result<String, SourceError>> + 'a, SourceError> {
        let mut blocks = Blocks::new(self, self.text(progress)?, 1, 1 << 20, &whole_lines);
        let mut block = Block::default();
        let decoded = |line: &[u8]| Ok(text::composed(text::as_str(line).trim_end_matches(['\r', '\n'])));
        let batches = std::iter::from_fn(move || match blocks.next(&mut block) {
            Ok(more) => more.then(|| block.bytes.split_inclusive(|&byte| byte == b'\n').map(decoded).collect()),
            Err(error) => Some(vec![Err(error)]),
        });
        Ok(batches.flatten())
    }
}

pub struct Blocks<'a> {
    input: &'a Input,
    stream: Stream<'a>,
    cut: Cut<'a>,
    block_bytes: usize,
    /// The start of a record that the last block could not finish.
    carried: Vec<u8>,
    line: u64,
    is_done: bool,
}

impl<'a> Blocks<'a> {
    pub fn new(input: &'a Input, stream: Stream<'a>, first_line: u64, block_bytes: usize, cut: Cut<'a>) -> Self {
        Self { input, stream, cut, block_bytes, carried: Vec::new(), line: first_line, is_done: false }
    }

    /// Refills `block`, and returns false at the end of the input. Only the last block can end inside a record.
    pub fn next(&mut self, block: &mut Block) -> Result<bool, SourceError> {
        let Block { bytes, first_line } = block;
        *first_line = self.line;
        // The last block's bytes are overwritten, since fresh room would have to be zeroed.
        let mut length = self.carried.len();
        bytes.resize(bytes.len().max(length), 0);
        bytes[..length].copy_from_slice(&self.carried);
        self.carried.clear();
        while !self.is_done {
            let wanted = length.min(LONGEST_RECORD.saturating_sub(length)).max(self.block_bytes);
            bytes.resize(length + wanted, 0);
            let read = fill(&mut self.stream, &mut bytes[length..]).map_err(|error| self.input.unreadable(error))?;
            (length, self.is_done) = (length + read, read < wanted);
            match (self.cut)(&bytes[..length]) {
                _ if self.is_done => {}
                0 if length > LONGEST_RECORD => {
                    let cause = "the line is longer than 16 MiB, or opens a quote that is never closed";
                    return Err(SourceError::at_line(&self.input.name, self.line, cause));
                }
                0 => {}
                whole => {
                    self.carried.extend_from_slice(&bytes[whole..length]);
                    length = whole;
                    break;
                }
            }
        }
        bytes.truncate(length);
        self.line += count_lines(bytes);
        Ok(length > 0)
    }

    /// Runs `work` on every block, with a state for each thread. Of several errors it gives the first in the file.
    pub fn in_parallel<S: Send>(
        mut self,
        start: impl Fn() -> S + Sync,
        work: impl Fn(&mut S, &Block) -> Result<(), SourceError> + Sync,
    ) -> Result<Vec<S>, SourceError> {
        let mut first = start();
        let mut block = Block::default();
        if self.next(&mut block)? {
            work(&mut first, &block)?;
        }
        let most_threads = if self.is_done { 1 } else { MOST_THREADS };
        let shared = Mutex::new(self);
        let run = |mut state: S| {
            let mut block = Block::default();
            loop {
                let more = locked(&shared).next(&mut block);
                match more.and_then(|more| if more { work(&mut state, &block).map(|()| true) } else { Ok(false) }) {
                    Ok(true) => {}
                    Ok(false) => return Ok(state),
                    Err(error) => {
                        locked(&shared).stop();
                        return Err((block.first_line, error));
                    }
                }
            }
        };
        on_threads(most_threads, first, &start, run)
    }

    fn stop(&mut self) {
        self.is_done = true;
        self.carried.clear();
    }
}

/// Calls `run` on up to `most` threads, each with a state of its own; this thread has `first`. An error comes with its
/// position in the input, and the earliest one is returned.
pub(crate) fn on_threads<S: Send>(
    most: usize,
    first: S,
    start: &(impl Fn() -> S + Sync),
    run: impl Fn(S) -> Result<S, (u64, SourceError)> + Sync,
) -> Result<Vec<S>, SourceError> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(most).min(MOST_THREADS);
    let mut results = std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..threads).map(|_| scope.spawn(|| run(start()))).collect();
        let own = run(first);
        let joined =
            helpers.into_iter().map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        joined.chain([own]).collect::<Vec<_>>()
    });
    results.sort_by_key(|result| result.as_ref().err().map(|(position, _)| *position));
    results.into_iter().map(|result| result.map_err(|(_, error)| error)).collect()
}

/// Reads less than `room` only at the stream's end.
fn fill(stream: &mut Stream, room: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < room.len() {
        match stream.read(&mut room[filled..]) {
            Ok(0) => break,
            Ok(read) => filled += read,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(filled)
}

/// Rows or lines that were left out: how many, and the first with its cause.
#[derive(Debug, Default)]
pub struct Skipped {
    pub count: u64,
    pub first: Option<(u64, String)>,
    /// The numbers count records instead of lines, because a JSON document may be a single line.
    are_records: bool,
}

impl Skipped {
    pub fn add(&mut self, line: u64, cause: String) {
        self.merge(Self { count: 1, first: Some((line, cause)), are_records: false });
    }

    pub fn add_record(&mut self, number: usize, cause: String) {
        self.add(number as u64, cause);
        self.are_records = true;
    }

    pub fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.first = self.first.take().into_iter().chain(other.first).min();
    }

    pub fn message(&self, place: &str) -> Option<String> {
        let (line, cause) = self.first.as_ref()?;
        let unit = if self.are_records { "record" } else { "line" };
        Some(match self.count {
            1 => format!("Left out {unit} {line} of {place}: {cause}."),
            count => format!("Left out {count} {unit}s of {place}. The first is {unit} {line}: {cause}."),
        })
    }
}

pub const SKIP_HINT: &str = "use --skip-bad-rows to skip such lines";
