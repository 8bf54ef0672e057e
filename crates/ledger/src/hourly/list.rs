//! A list of rows in the order of their slots. Equal rows in successive hours are one entry, however many they are.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use gputhrift_model::time::{HOUR, Interval, IntervalSet, Millis};

use super::packer::Scratch;
use crate::varint::{Reader, Writer};

/// A reader can start at every entry whose number is a multiple of this.
const ENTRIES_PER_MARK: usize = 32;

/// A row, or the first part of one.
pub trait Decode: Clone {
    fn decode(slot: Millis, from: &mut Reader) -> Self;
    fn set_slot(&mut self, slot: Millis);
}

pub trait Row: Decode {
    type Totals: Clone + Default;

    fn slot(&self) -> Millis;
    /// Writes everything but the slot.
    fn encode(&self, out: &mut Writer);
    fn add_to(&self, totals: &mut Self::Totals);
}

#[derive(Clone)]
enum Bytes {
    InMemory(Box<[u8]>),
    InScratch { scratch: Arc<Scratch>, start: u64, length: u32 },
}

/// A place where decoding can start.
#[derive(Clone, Copy)]
struct Mark {
    /// The slot of the row before it.
    previous: Millis,
    offset: usize,
}

/// Each entry has its distance from the row before it, its number of repeats, its length, and then the row.
#[derive(Clone)]
pub struct Rows<T: Row> {
    bytes: Bytes,
    marks: Box<[Mark]>,
    /// The first slot and the last.
    slots: (Millis, Millis),
    count: u32,
    totals: T::Totals,
}

impl<T: Row> Rows<T> {
    pub fn len(&self) -> usize {
        self.count as usize
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The first slot and the last.
    pub fn slots(&self) -> Option<(Millis, Millis)> {
        (!self.is_empty()).then_some(self.slots)
    }

    pub fn totals(&self) -> &T::Totals {
        &self.totals
    }

    pub fn iter(&self) -> Iter<'_, T> {
        self.decode()
    }

    pub fn first(&self) -> Option<T> {
        self.at(self.slots.0)
    }

    pub fn last(&self) -> Option<T> {
        self.during(Interval::new(self.slots.1, self.slots.1 + 1)).last()
    }

    /// The first row of this slot.
    pub fn at(&self, slot: Millis) -> Option<T> {
        self.during(Interval::new(slot, slot + 1)).next()
    }

    /// The rows whose slots start in this time.
    pub fn during(&self, time: Interval) -> Iter<'_, T> {
        self.decode_during(time)
    }

    pub fn to_vec(&self) -> Vec<T> {
        let mut rows = Vec::with_capacity(self.len());
        rows.extend(self.iter());
        rows
    }

    /// Drops the rows whose slots do not start in these times.
    pub(crate) fn keep(&mut self, times: &IntervalSet) {
        let all = Interval::new(self.slots.0, self.slots.1 + 1);
        if times.within(all).next() != Some(all) {
            *self = times.within(all).flat_map(|time| self.during(time)).collect();
        }
    }

    pub(super) fn decode<V: Decode>(&self) -> Iter<'_, V> {
        self.decode_during(Interval::new(Millis::MIN, Millis::MAX))
    }

    pub(super) fn decode_during<V: Decode>(&self, time: Interval) -> Iter<'_, V> {
        if time.end <= time.start.max(self.slots.0) || time.start > self.slots.1 {
            return Iter { bytes: Cow::Borrowed(&[]), position: 0, slot: 0, repeated: None, repeats: 0, time };
        }
        let before = &self.marks[..self.marks.partition_point(|mark| mark.previous < time.start)];
        let first = before.last().copied().unwrap_or(Mark { previous: self.slots.0 - HOUR, offset: 0 });
        let later = self.marks[before.len()..].iter().find(|mark| mark.previous >= time.end);
        let bytes = self.read(first.offset..later.map_or(self.byte_length(), |mark| mark.offset));
        Iter { bytes, position: 0, slot: first.previous, repeated: None, repeats: 0, time }
    }

    fn byte_length(&self) -> usize {
        match &self.bytes {
            Bytes::InMemory(bytes) => bytes.len(),
            Bytes::InScratch { length, .. } => *length as usize,
        }
    }

    fn read(&self, range: Range<usize>) -> Cow<'_, [u8]> {
        match &self.bytes {
            Bytes::InMemory(bytes) => Cow::Borrowed(&bytes[range]),
            Bytes::InScratch { scratch, start, .. } => scratch.read(start + range.start as u64, range.len()).into(),
        }
    }

    fn bytes(&self) -> Cow<'_, [u8]> {
        self.read(0..self.byte_length())
    }

    /// The bytes, unless they are in the scratch file.
    pub(super) fn in_memory(&self) -> Option<&[u8]> {
        if let Bytes::InMemory(bytes) = &self.bytes { Some(bytes) } else { None }
    }

    /// Frees any bytes in memory, which have been written to the scratch file at `start`. Returns where they end there.
    pub(super) fn move_to(&mut self, scratch: &Arc<Scratch>, start: u64) -> u64 {
        let Some(bytes) = self.in_memory() else { return start };
        let length = bytes.len() as u32;
        self.bytes = Bytes::InScratch { scratch: scratch.clone(), start, length };
        start + u64::from(length)
    }
}

impl<T: Row> Default for Rows<T> {
    fn default() -> Self {
        let bytes = Bytes::InMemory(Box::default());
        Self { bytes, marks: Box::default(), slots: (0, 0), count: 0, totals: T::Totals::default() }
    }
}

impl<T: Row> FromIterator<T> for Rows<T> {
    fn from_iter<I: IntoIterator<Item = T>>(rows: I) -> Self {
        let mut list = Self::default();
        let mut out = Writer::default();
        let mut marks = Vec::new();
        let mut entries = 0;
        let mut last_entry = 0..0;
        for row in rows {
            if list.is_empty() {
                list.slots = (row.slot(), row.slot() - HOUR);
                out.0.reserve(1_024);
            }
            let (offset, previous) = (out.0.len(), list.slots.1);
            let gap = row.slot() - previous - HOUR;
            out.put_signed(gap);
            out.put_bytes([0; 4]);
            let start = out.0.len();
            row.encode(&mut out);
            row.add_to(&mut list.totals);
            list.count += 1;
            list.slots.1 = row.slot();

            let follows = gap == 0 && entries > 0 && out.0[last_entry.clone()] == out.0[start..];
            if follows && repeat(&mut out.0[last_entry.start - 4..]) {
                out.0.truncate(offset);
                continue;
            }
            if entries > 0 && entries % ENTRIES_PER_MARK == 0 {
                marks.push(Mark { previous, offset });
            }
            entries += 1;
            last_entry = start..out.0.len();
            out.0[start - 2..start].copy_from_slice(&(last_entry.len() as u16).to_le_bytes());
        }
        // A copy has no spare capacity, which an allocator may keep when asked to shrink.
        Self { bytes: Bytes::InMemory(out.0.as_slice().into()), marks: marks.into(), ..list }
    }
}

/// Adds one to the count at the start of these bytes, unless it is full.
fn repeat(entry: &mut [u8]) -> bool {
    let Some(repeats) = u16::from_le_bytes([entry[0], entry[1]]).checked_add(1) else { return false };
    entry[..2].copy_from_slice(&repeats.to_le_bytes());
    true
}

impl<T: Row> From<Vec<T>> for Rows<T> {
    fn from(rows: Vec<T>) -> Self {
        rows.into_iter().collect()
    }
}

impl<T: Row> PartialEq for Rows<T> {
    fn eq(&self, other: &Self) -> bool {
        self.slots() == other.slots() && self.bytes() == other.bytes()
    }
}

impl<T: Row + fmt::Debug> fmt::Debug for Rows<T> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_list().entries(self).finish()
    }
}

impl<'a, T: Row> IntoIterator for &'a Rows<T> {
    type Item = T;
    type IntoIter = Iter<'a, T>;

    fn into_iter(self) -> Iter<'a, T> {
        self.iter()
    }
}

pub struct Iter<'a, V> {
    bytes: Cow<'a, [u8]>,
    position: usize,
    /// The slot of the last row that was returned or skipped.
    slot: Millis,
    repeated: Option<V>,
    repeats: Millis,
    time: Interval,
}

impl<V: Decode> Iter<'_, V> {
    /// Skips the entries that end before the wanted time.
    fn next_entry(&mut self) -> Option<V> {
        while self.position < self.bytes.len() {
            let mut from = Reader::new(&self.bytes[self.position..]);
            let first = self.slot + HOUR + from.take_signed();
            let repeats = Millis::from(u16::from_le_bytes(from.take_bytes()));
            let length = usize::from(u16::from_le_bytes(from.take_bytes()));
            self.position += from.position() + length;
            self.slot = first + repeats * HOUR;
            if self.slot < self.time.start {
                continue;
            }
            let skipped = if first < self.time.start { (self.time.start - first + HOUR - 1) / HOUR } else { 0 };
            self.slot = first + skipped * HOUR;
            self.repeats = repeats - skipped;
            let row = V::decode(self.slot, &mut from);
            if self.repeats > 0 {
                self.repeated = Some(row.clone());
            }
            return Some(row);
        }
        None
    }
}

impl<V: Decode> Iterator for Iter<'_, V> {
    type Item = V;

    #[inline]
    fn next(&mut self) -> Option<V> {
        let row = if self.repeats > 0 {
            self.repeats -= 1;
            self.slot += HOUR;
            let mut row = self.repeated.clone()?;
            row.set_slot(self.slot);
            row
        } else {
            self.next_entry()?
        };
        (self.slot < self.time.end).then_some(row)
    }
}

#[cfg(test)]
mod tests {
    use gputhrift_model::time::MINUTE;

    use super::*;
    use crate::CardHour;

    fn hour(slot: Millis, present: u32) -> CardHour {
        CardHour { slot, present, ..CardHour::default() }
    }

    #[test]
    fn any_stretch_of_a_list_comes_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut slot = 0;
            let mut rows = Vec::new();
            for _ in 0..random.usize(..400) {
                slot += [HOUR, HOUR, HOUR, HOUR, 0, 30 * MINUTE, 9 * HOUR][random.usize(..7)];
                rows.push(hour(slot, random.u32(..5) / 4));
            }
            let list = Rows::from(rows.clone());
            assert_eq!((list.to_vec(), list.last(), list.len()), (rows.clone(), rows.last().cloned(), rows.len()));
            let [start, length] =
                [(); 2].map(|()| random.i64(..=slot).rem_euclid(slot / MINUTE / 15 + 1) * 15 * MINUTE);
            let time = Interval::new(start, start + length);
            rows.retain(|row| time.contains(row.slot));
            assert_eq!(Vec::from_iter(list.during(time)), rows);
        }
    }

    #[test]
    fn ten_years_of_equal_hours_take_a_few_bytes() {
        let rows = || (0..87_600).map(|number| hour(number * HOUR, HOUR as u32));
        let list: Rows<CardHour> = rows().collect();
        assert!(list.byte_length() < 64, "{}", list.byte_length());
        assert!(list.iter().eq(rows()));
        assert_eq!(list.totals().present, 87_600 * HOUR);
    }
}
