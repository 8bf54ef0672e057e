//! Encodes integers as LEB128, and short arrays without their zeros and their most common value.
//!
//! The store uses these encodings too, so they must not change.

#[derive(Default)]
pub struct Writer(pub Vec<u8>);

/// Returns zeros after the end of its bytes, so a caller needs to check [`Reader::is_used_up`] only once.
#[derive(Clone)]
pub struct Reader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl Writer {
    #[inline]
    pub fn put(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
    }

    /// Small numbers of either sign are short.
    pub fn put_signed(&mut self, number: i64) {
        self.put((number << 1 ^ number >> 63) as u64);
    }

    #[inline]
    pub fn put_bytes<const N: usize>(&mut self, bytes: [u8; N]) {
        self.0.extend_from_slice(&bytes);
    }

    /// Writes a mask of the values that equal `usual`, a mask of the other nonzero values, and then those values.
    #[inline]
    pub fn put_array<const N: usize>(&mut self, values: [u32; N], usual: u32) {
        let (mut usual_ones, mut others) = (0, 0);
        for (position, value) in values.into_iter().enumerate() {
            usual_ones |= u64::from(value != 0 && value == usual) << position;
            others |= u64::from(value != 0 && value != usual) << position;
        }
        self.put(usual_ones);
        self.put(others);
        while others != 0 {
            self.put(values[others.trailing_zeros() as usize].into());
            others &= others - 1;
        }
    }

    /// Writes a length and then the bytes, so that a reader can skip the section.
    pub fn put_section(&mut self, write: impl FnOnce(&mut Self)) {
        let mut section = Self::default();
        write(&mut section);
        self.put(section.0.len() as u64);
        self.0.extend(section.0);
    }
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    /// Decodes up to eight bytes at once, without a branch for each byte.
    #[inline(always)]
    pub fn take(&mut self) -> u64 {
        let word = self
            .bytes
            .get(self.position..)
            .and_then(<[u8]>::first_chunk)
            .map_or(u64::MAX, |bytes| u64::from_le_bytes(*bytes));
        if word & 0x80 == 0 {
            self.position += 1;
            return word & 0x7f;
        }
        let ends = !word & 0x8080_8080_8080_8080;
        if ends == 0 {
            return self.take_byte_by_byte();
        }
        self.position += ends.trailing_zeros() as usize / 8 + 1;
        let sevens = word & (ends ^ (ends - 1));
        let pairs = sevens & 0x007f_007f_007f_007f | (sevens & 0x7f00_7f00_7f00_7f00) >> 1;
        let fours = pairs & 0x0000_3fff_0000_3fff | (pairs & 0x3fff_0000_3fff_0000) >> 2;
        fours & 0x0fff_ffff | (fours & 0x0fff_ffff_0000_0000) >> 4
    }

    #[inline]
    pub fn take_signed(&mut self) -> i64 {
        let number = self.take();
        (number >> 1) as i64 ^ -((number & 1) as i64)
    }

    #[inline]
    pub fn take_bytes<const N: usize>(&mut self) -> [u8; N] {
        let bytes = self.bytes.get(self.position..).and_then(<[u8]>::first_chunk).copied();
        self.position += N;
        bytes.unwrap_or([0; N])
    }

    pub fn position(&self) -> usize {
        self.position
    }

    #[cold]
    fn take_byte_by_byte(&mut self) -> u64 {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.bytes.get(self.position).copied().unwrap_or(0);
            self.position += 1;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        number
    }

    #[inline(always)]
    pub fn take_array<const N: usize>(&mut self, usual: u32) -> [u32; N] {
        let (usual_ones, mut others) = (self.take(), self.take() & ((1 << N) - 1));
        let mut values = std::array::from_fn(|position| if usual_ones as u32 & 1 << position != 0 { usual } else { 0 });
        while others != 0 {
            values[others.trailing_zeros() as usize] = self.take() as u32;
            others &= others - 1;
        }
        values
    }

    /// Each item takes a byte or more, which bounds what a wrong count can allocate.
    pub fn take_count(&mut self) -> usize {
        self.take().min(self.bytes.len() as u64) as usize
    }

    /// Returns the byte range of each section.
    pub fn sections(mut self) -> Option<Vec<std::ops::Range<usize>>> {
        let mut sections = Vec::new();
        while self.position < self.bytes.len() {
            let length = self.take() as usize;
            sections.push(self.position..self.position.checked_add(length)?);
            self.position += length;
        }
        self.is_used_up().then_some(sections)
    }

    pub fn is_used_up(&self) -> bool {
        self.position == self.bytes.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_every_length_come_back() {
        let numbers = Vec::from_iter((0..64).flat_map(|bits| [1 << bits, u64::MAX >> bits]));
        let mut out = Writer::default();
        for &number in &numbers {
            out.put(number);
        }
        let mut from = Reader::new(&out.0);
        assert!(numbers.iter().all(|&number| from.take() == number) && from.is_used_up());
    }
}
