//! A list of rows in the order of their slots. Equal rows in successive hours are one entry, however many they are.

use std::borrow::Cow;
use std::fmt;
use std::ops::{AddAssign, Range};

use gputhrift_model::time::{HOUR, Interval, IntervalSet, Millis};

use crate::bytes::Bytes;
use crate::varint::{Reader, Writer};

/// A reader can start at every entry whose number is a multiple of this.
const ENTRIES_PER_MARK: usize = 32;

/// A row, or the first part of one.
pub trait Decode: Clone {
    fn decode(slot: Millis, from: &mut Reader) -> Self;
    fn set_slot(&mut self, slot: Millis);
}

pub trait Row: Decode {
    type Totals: Copy + Default + AddAssign;

    fn slot(&self) -> Millis;
    /// Writes everything but the slot.
    fn encode(&self, out: &mut Writer);
    fn totals(&self) -> Self::Totals;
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
    pub(crate) bytes: Bytes,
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
        let bytes = self.bytes.read(first.offset..later.map_or(self.bytes.len(), |mark| mark.offset));
        Iter { bytes, position: 0, slot: first.previous, repeated: None, repeats: 0, time }
    }

    /// Joins the lists without decoding their rows. `None` unless each starts after the one before it has ended.
    pub(crate) fn concatenate<'a>(lists: impl Iterator<Item = &'a Self> + Clone) -> Option<Self>
    where
        T: 'a,
    {
        let lists = lists.filter(|list| !list.is_empty());
        if !lists.clone().is_sorted_by(|a, b| a.slots.1 < b.slots.0) {
            return None;
        }
        let mut builder = Builder::with_capacity(lists.clone().map(|list| list.bytes.len()).sum());
        for list in lists {
            let bytes = list.bytes.all();
            let (mut position, mut previous) = (0, list.slots.0 - HOUR);
            while position < bytes.len() {
                let entry = Entry::at(&bytes, position, previous);
                builder.push(entry.first, entry.repeats, |out| out.0.extend_from_slice(&bytes[entry.row.clone()]));
                (position, previous) = (entry.row.end, entry.last());
            }
            builder.list.totals += list.totals;
        }
        Some(builder.finish())
    }
}

impl<T: Row> Default for Rows<T> {
    fn default() -> Self {
        Self { bytes: Bytes::default(), marks: Box::default(), slots: (0, 0), count: 0, totals: T::Totals::default() }
    }
}

impl<T: Row> FromIterator<T> for Rows<T> {
    fn from_iter<I: IntoIterator<Item = T>>(rows: I) -> Self {
        let mut builder = Builder::with_capacity(2_048);
        for row in rows {
            builder.push(row.slot(), 0, |out| row.encode(out));
            builder.list.totals += row.totals();
        }
        builder.finish()
    }
}

struct Entry {
    /// The slot of its first row.
    first: Millis,
    repeats: u32,
    /// Where the row's bytes are.
    row: Range<usize>,
}

impl Entry {
    /// The bytes of the number of repeats and of the length.
    const HEAD: usize = 6;

    /// `previous` is the slot of the row before it.
    #[inline]
    fn at(bytes: &[u8], position: usize, previous: Millis) -> Self {
        let mut from = Reader::new(&bytes[position..]);
        let first = previous + HOUR + from.take_signed();
        let repeats = u32::from_le_bytes(from.take_bytes());
        let length = usize::from(u16::from_le_bytes(from.take_bytes()));
        let start = position + from.position();
        Self { first, repeats, row: start..start + length }
    }

    #[inline]
    fn last(&self) -> Millis {
        self.first + Millis::from(self.repeats) * HOUR
    }

    fn write_head(&self, bytes: &mut [u8]) {
        let head = &mut bytes[self.row.start - Self::HEAD..self.row.start];
        head[..4].copy_from_slice(&self.repeats.to_le_bytes());
        head[4..].copy_from_slice(&(self.row.len() as u16).to_le_bytes());
    }
}

struct Builder<T: Row> {
    list: Rows<T>,
    out: Writer,
    marks: Vec<Mark>,
    entries: usize,
    last: Option<Entry>,
}

impl<T: Row> Builder<T> {
    fn with_capacity(bytes: usize) -> Self {
        Self {
            list: Rows::default(),
            out: Writer(Vec::with_capacity(bytes)),
            marks: Vec::new(),
            entries: 0,
            last: None,
        }
    }

    /// Adds a row, and its repeats in the hours after it. The totals are left to the caller.
    #[inline]
    fn push(&mut self, first: Millis, repeats: u32, encode: impl FnOnce(&mut Writer)) {
        let Self { list, out, .. } = self;
        if list.is_empty() {
            list.slots = (first, first - HOUR);
        }
        let (offset, previous) = (out.0.len(), list.slots.1);
        let gap = first - previous - HOUR;
        out.put_signed(gap);
        out.put_bytes([0; Entry::HEAD]);
        let start = out.0.len();
        encode(out);
        let entry = Entry { first, repeats, row: start..out.0.len() };
        list.count += 1 + repeats;
        list.slots.1 = entry.last();

        if let Some(last) = self.last.as_mut().filter(|last| gap == 0 && out.0[last.row.clone()] == out.0[start..]) {
            last.repeats += 1 + repeats;
            last.write_head(&mut out.0);
            return out.0.truncate(offset);
        }
        if self.entries > 0 && self.entries.is_multiple_of(ENTRIES_PER_MARK) {
            self.marks.push(Mark { previous, offset });
        }
        self.entries += 1;
        self.last.insert(entry).write_head(&mut out.0);
    }

    fn finish(self) -> Rows<T> {
        Rows { bytes: self.out.0.as_slice().into(), marks: self.marks.as_slice().into(), ..self.list }
    }
}

impl<T: Row> From<Vec<T>> for Rows<T> {
    fn from(rows: Vec<T>) -> Self {
        rows.into_iter().collect()
    }
}

impl<T: Row> PartialEq for Rows<T> {
    fn eq(&self, other: &Self) -> bool {
        self.slots() == other.slots() && self.bytes == other.bytes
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
            let entry = Entry::at(&self.bytes, self.position, self.slot);
            (self.position, self.slot) = (entry.row.end, entry.last());
            if self.slot < self.time.start {
                continue;
            }
            let first = entry.first;
            let skipped = if first < self.time.start { (self.time.start - first + HOUR - 1) / HOUR } else { 0 };
            self.slot = first + skipped * HOUR;
            self.repeats = Millis::from(entry.repeats) - skipped;
            let row = V::decode(self.slot, &mut Reader::new(&self.bytes[entry.row.start..]));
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
            let (early, late) = rows.split_at(rows.partition_point(|row| row.slot < start));
            let halves = [early, late].map(|half| Rows::from(half.to_vec()));
            let joined = Rows::concatenate(halves.iter()).unwrap();
            assert_eq!((&joined, joined.len(), joined.totals()), (&list, list.len(), list.totals()));
            assert!(joined.during(time).eq(list.during(time)));
            assert!(list.is_empty() || Rows::concatenate([&list, &list].into_iter()).is_none());
            rows.retain(|row| time.contains(row.slot));
            assert_eq!(Vec::from_iter(list.during(time)), rows);
        }
    }

    #[test]
    fn ten_years_of_equal_hours_take_a_few_bytes() {
        let rows = || (0..87_600).map(|number| hour(number * HOUR, HOUR as u32));
        let list: Rows<CardHour> = rows().collect();
        assert!(list.bytes.len() < 64, "{}", list.bytes.len());
        assert!(list.iter().eq(rows()));
        assert_eq!(list.totals().present, 87_600 * HOUR);
    }
}
