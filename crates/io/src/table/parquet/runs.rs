//! Decodes Parquet's hybrid of run-length encoding and bit packing, which holds dictionary indices and null flags.
//!
//! The parquet crate keeps its decoder private, and hands out a copy of the dictionary's value for each row.

use parquet::errors::{ParquetError, Result};

/// Lets the last value be loaded as a whole word too.
const PADDING: [u8; 8] = [0; 8];

pub struct Runs {
    bytes: Vec<u8>,
    width: usize,
    /// Where the header of the next run is.
    next: usize,
    run: Run,
    /// The values that are left in this run.
    left: usize,
}

enum Run {
    Repeated(u32),
    Packed { next_bit: usize },
}

pub fn cut_off() -> ParquetError {
    ParquetError::EOF("a column has fewer values than the file has rows".to_owned())
}

impl Runs {
    pub fn new(bytes: &[u8], width: u8) -> Result<Self> {
        if width > 32 {
            return Err(ParquetError::General(format!("a page has indices of {width} bits")));
        }
        Ok(Self { bytes: [bytes, &PADDING].concat(), width: width.into(), next: 0, run: Run::Repeated(0), left: 0 })
    }

    pub fn read(&mut self, count: usize) -> Result<Vec<u32>> {
        let mut values = Vec::with_capacity(count);
        while values.len() < count {
            if self.left == 0 {
                self.start_run()?;
            }
            let taken = self.left.min(count - values.len());
            match self.run {
                Run::Repeated(value) => values.resize(values.len() + taken, value),
                Run::Packed { next_bit } => {
                    values.extend((0..taken).map(|number| self.value_at(next_bit + number * self.width)));
                    self.run = Run::Packed { next_bit: next_bit + taken * self.width };
                }
            }
            self.left -= taken;
        }
        Ok(values)
    }

    #[inline(always)]
    fn value_at(&self, bit: usize) -> u32 {
        let word = self.bytes[bit / 8..].first_chunk().map_or(0, |&word| u64::from_le_bytes(word));
        (word >> (bit % 8) & ((1 << self.width) - 1)) as u32
    }

    fn start_run(&mut self) -> Result<()> {
        let rest = self.bytes.get(self.next..self.bytes.len() - PADDING.len()).ok_or_else(cut_off)?;
        let header_length = 1 + rest.iter().take(5).position(|&byte| byte < 0x80).ok_or_else(cut_off)?;
        let (header, body) = rest.split_at(header_length);
        let header = header.iter().rev().fold(0, |number, &byte| number << 7 | usize::from(byte & 0x7f));
        let (length, start) = (header >> 1, self.next + header_length);
        if header & 1 == 1 {
            // Some writers leave out the unused end of the last group of eight.
            self.left = (8 * length).min((8 * body.len()).checked_div(self.width).unwrap_or(usize::MAX));
            self.run = Run::Packed { next_bit: 8 * start };
            self.next = start + length * self.width;
        } else {
            let value = body.get(..self.width.div_ceil(8)).ok_or_else(cut_off)?;
            self.left = length;
            self.run = Run::Repeated(value.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte)));
            self.next = start + value.len();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_kinds_of_run_are_read_in_any_portions() {
        // The numbers 0 to 7 in three bits each, and then 200 fives.
        let mut runs = Runs::new(&[0b11, 0b1000_1000, 0b1100_0110, 0b1111_1010, 0x90, 0x03, 5], 3).unwrap();
        assert_eq!(runs.read(3).unwrap(), [0, 1, 2]);
        assert_eq!(runs.read(7).unwrap(), [3, 4, 5, 6, 7, 5, 5]);
        assert_eq!(runs.read(198).unwrap(), [5; 198]);
        assert!(runs.read(1).is_err());
    }

    #[test]
    fn a_run_that_is_cut_off_gives_only_the_values_that_it_has() {
        let mut runs = Runs::new(&[0b11, 0b1000_1000], 3).unwrap();
        assert_eq!(runs.read(2).unwrap(), [0, 1]);
        assert!(runs.read(1).is_err());
    }
}
