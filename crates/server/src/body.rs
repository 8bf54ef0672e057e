//! The body of a reply. A large one is kept compressed until the client reads it, so that a slow download holds neither
//! a worker nor much memory.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper::body::{Bytes, Frame, SizeHint};

use crate::viewers::OpenRequest;

const BLOCK_BYTES: usize = 128 << 10;
const FASTEST_LEVEL: i32 = 1;

#[derive(Default)]
pub struct Body {
    /// Each is compressed by itself.
    blocks: VecDeque<Box<[u8]>>,
    /// What follows the blocks.
    rest: Vec<u8>,
    unsent: usize,
    /// It stays open until the body has been sent.
    pub request: Option<OpenRequest>,
}

impl Body {
    pub fn written(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Self {
        let mut body = Self::default();
        write(&mut body).expect("only a lack of memory can make this fail");
        body
    }

    /// It is 0 for a body that is smaller than one block.
    pub fn compressed_bytes(&self) -> usize {
        self.blocks.iter().map(|block| block.len()).sum()
    }
}

impl Write for Body {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len().min(BLOCK_BYTES - self.rest.len());
        self.rest.extend_from_slice(&bytes[..length]);
        self.unsent += length;
        if self.rest.len() == BLOCK_BYTES {
            self.blocks.push_back(zstd::bulk::compress(&self.rest, FASTEST_LEVEL)?.as_slice().into());
            self.rest.clear();
        }
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let bytes = match self.blocks.pop_front() {
            Some(block) => zstd::bulk::decompress(&block, BLOCK_BYTES)?,
            None => std::mem::take(&mut self.rest),
        };
        self.unsent -= bytes.len();
        Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(bytes.into()))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.unsent as u64)
    }
}
