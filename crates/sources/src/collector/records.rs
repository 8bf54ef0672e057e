//! The byte form of waiting samples. It lives only as long as the process.
//!
//! A record is a byte of flags, then whichever of its series, time step and signal mask differ from the
//! record before, then its values.

use gputhrift_model::signal::{Readings, Signal};
use gputhrift_model::time::Millis;

const NEW_SERIES: u8 = 1;
const NEW_STEP: u8 = 2;
const NEW_MASK: u8 = 4;
const SCALE_UNSETTLED: u8 = 8;
const LONGEST: usize = 1 + 4 + 8 + 2 + 4 * Signal::COUNT;

#[derive(Clone, Copy)]
pub struct Record {
    pub series: u32,
    pub at: Millis,
    pub readings: Readings,
    /// Its utilisation was taken as a percentage, and may turn out to be a fraction.
    pub scale_unsettled: bool,
}

#[derive(Clone, Copy, Default)]
struct Previous {
    series: u32,
    at: Millis,
    step: Millis,
    mask: u16,
}

#[derive(Default)]
pub struct Writer {
    bytes: Vec<u8>,
    previous: Previous,
}

impl Writer {
    /// Returns how many bytes it took.
    #[inline]
    pub fn push(&mut self, record: &Record) -> usize {
        let Self { bytes, previous } = self;
        let start = bytes.len();
        let (step, mask) = (record.at - previous.at, record.readings.mask());
        let flag = |set: bool, flag: u8| if set { flag } else { 0 };
        let flags = flag(record.series != previous.series, NEW_SERIES)
            | flag(step != previous.step, NEW_STEP)
            | flag(mask != previous.mask, NEW_MASK)
            | flag(record.scale_unsettled, SCALE_UNSETTLED);
        // One resize and one truncation cost less than a check of the capacity for each part.
        bytes.extend_from_slice(&[flags; LONGEST]);
        let (room, mut length) = (&mut bytes[start..start + LONGEST], 1);
        let mut put = |part: &[u8], is_wanted: bool| {
            room[length..length + part.len()].copy_from_slice(part);
            length += if is_wanted { part.len() } else { 0 };
        };
        put(&record.series.to_ne_bytes(), flags & NEW_SERIES != 0);
        put(&step.to_ne_bytes(), flags & NEW_STEP != 0);
        put(&mask.to_ne_bytes(), flags & NEW_MASK != 0);
        set_bits(mask).for_each(|signal| put(&record.readings.0[signal].to_ne_bytes(), true));
        bytes.truncate(start + length);
        *previous = Previous { series: record.series, at: record.at, step, mask };
        length
    }

    /// The records so far, which can be read without any before them.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// Keeps room for at most this many bytes.
    pub fn clear(&mut self, room: usize) {
        self.previous = Previous::default();
        self.bytes.clear();
        self.bytes.shrink_to(room);
    }
}

pub fn read(mut bytes: &[u8]) -> impl Iterator<Item = Record> {
    let mut previous = Previous::default();
    std::iter::from_fn(move || {
        let [flags] = next(&mut bytes)?;
        if flags & NEW_SERIES != 0 {
            previous.series = u32::from_ne_bytes(next(&mut bytes)?);
        }
        if flags & NEW_STEP != 0 {
            previous.step = Millis::from_ne_bytes(next(&mut bytes)?);
        }
        if flags & NEW_MASK != 0 {
            previous.mask = u16::from_ne_bytes(next(&mut bytes)?);
        }
        previous.at += previous.step;
        let mut readings = Readings::NONE;
        for signal in set_bits(previous.mask) {
            readings.0[signal] = i32::from_ne_bytes(next(&mut bytes)?);
        }
        Some(Record {
            series: previous.series,
            at: previous.at,
            readings,
            scale_unsettled: flags & SCALE_UNSETTLED != 0,
        })
    })
}

#[inline]
fn next<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}

#[inline]
fn set_bits(mut mask: u16) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = mask.trailing_zeros() as usize;
        mask &= mask.wrapping_sub(1);
        (bit < Signal::COUNT).then_some(bit)
    })
}
