//! Whole numbers as LEB128, and short arrays with their zeros and their usual value left out.

#[derive(Default)]
pub struct Writer(pub Vec<u8>);

/// Past the end it gives zeros, so that only the whole is checked.
pub struct Reader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl Writer {
    pub fn put(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
    }

    /// Two masks, of the usual values and of the other ones that are not zero; then those others.
    pub fn put_array<const N: usize>(&mut self, values: [u32; N], usual: u32) {
        let is_other = |value: u32| value != 0 && value != usual;
        let mask = |holds: &dyn Fn(u32) -> bool| {
            values.iter().rev().fold(0, |mask, &value| mask << 1 | u64::from(holds(value)))
        };
        self.put(mask(&|value| value == usual && value != 0));
        self.put(mask(&is_other));
        values.into_iter().filter(|&value| is_other(value)).for_each(|value| self.put(value.into()));
    }

    /// With its length, so that a reader can step over it.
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

    /// Up to eight bytes at once, without a branch for each.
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
        let mut values =
            std::array::from_fn(|position| if usual_ones as u32 & 1 << position != 0 { usual } else { 0 });
        while others != 0 {
            values[others.trailing_zeros() as usize] = self.take() as u32;
            others &= others - 1;
        }
        values
    }

    /// Each item takes a byte or more, which bounds what a wrong count can allocate.
    #[inline]
    pub fn take_list<T>(&mut self, mut take: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.take_count()).map(|_| take(self)).collect()
    }

    pub fn take_count(&mut self) -> usize {
        self.take().min(self.bytes.len() as u64) as usize
    }

    /// Where each section lies.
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
        let (numbers, mut out) =
            (Vec::from_iter((0..64).flat_map(|bits| [1 << bits, u64::MAX >> bits])), Writer::default());
        numbers.iter().for_each(|&number| out.put(number));
        let mut from = Reader::new(&out.0);
        assert!(numbers.iter().all(|&number| from.take() == number) && from.is_used_up());
    }
}
