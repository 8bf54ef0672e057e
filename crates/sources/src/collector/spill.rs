//! One unnamed temporary file, made when first needed and gone when the process ends.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::sync::Mutex;

use super::locked;

/// Some records of one card.
pub enum Chunk {
    InMemory(Vec<u8>),
    Spilled { offset: u64, length: usize },
}

#[derive(Default)]
pub struct Spill(Mutex<Option<File>>);

impl Spill {
    /// Writes each buffer, and puts the chunk that finds it again in the list beside it.
    pub fn write<'a>(&self, buffers: impl Iterator<Item = (Vec<u8>, &'a mut Vec<Chunk>)>) -> io::Result<()> {
        let mut slot = locked(&self.0);
        let file = match slot.take() {
            Some(file) => slot.insert(file),
            None => slot.insert(tempfile::tempfile()?),
        };
        let mut offset = file.seek(SeekFrom::End(0))?;
        let mut writer = BufWriter::with_capacity(256 << 10, file);
        for (bytes, chunks) in buffers.filter(|(bytes, _)| !bytes.is_empty()) {
            writer.write_all(&bytes)?;
            chunks.push(Chunk::Spilled { offset, length: bytes.len() });
            offset += bytes.len() as u64;
        }
        writer.flush()
    }

    pub fn read<'a>(&self, chunk: &'a Chunk, scratch: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
        let (offset, length) = match chunk {
            Chunk::InMemory(bytes) => return Ok(bytes),
            Chunk::Spilled { offset, length } => (*offset, *length),
        };
        scratch.resize(length, 0);
        let mut slot = locked(&self.0);
        let file = slot.as_mut().ok_or(io::ErrorKind::NotFound)?;
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(scratch)?;
        Ok(scratch)
    }
}
