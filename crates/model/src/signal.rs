//! What a GPU reports, as integers: ratios in parts per million, MiB, milliwatts and joules.

use std::ops::RangeInclusive;

/// A ratio of 1.
pub const FULL: i32 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Signal {
    Utilisation,
    Engine,
    Tensor,
    Dram,
    MemoryCopy,
    Encoder,
    Decoder,
    MemoryUsed,
    MemoryFree,
    Power,
    PowerLimit,
    /// A counter in joules, modulo 2³¹.
    Energy,
}

impl Signal {
    pub const COUNT: usize = 12;
    pub const ALL: [Self; Self::COUNT] = [
        Self::Utilisation,
        Self::Engine,
        Self::Tensor,
        Self::Dram,
        Self::MemoryCopy,
        Self::Encoder,
        Self::Decoder,
        Self::MemoryUsed,
        Self::MemoryFree,
        Self::Power,
        Self::PowerLimit,
        Self::Energy,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Utilisation => "GPU utilisation",
            Self::Engine => "engine activity",
            Self::Tensor => "tensor activity",
            Self::Dram => "DRAM activity",
            Self::MemoryCopy => "memory-copy use",
            Self::Encoder => "encoder use",
            Self::Decoder => "decoder use",
            Self::MemoryUsed => "memory used",
            Self::MemoryFree => "memory free",
            Self::Power => "power",
            Self::PowerLimit => "power limit",
            Self::Energy => "energy",
        }
    }

    /// The lowest and highest real value, and the encoding of 1.
    #[inline]
    fn scale(self) -> (f64, f64, f64) {
        match self {
            Self::MemoryUsed | Self::MemoryFree => (0.0, 4_194_304.0, 1.0),
            Self::Power => (0.0, 2_500.0, 1e3),
            Self::PowerLimit => (1.0, 2_500.0, 1e3),
            Self::Energy => (0.0, 1.4e11, 1.0),
            _ => (0.0, 1.0, 1e6),
        }
    }

    /// Encodes a ratio (0 to 1), MiB, watts or joules. `None` for NaN, DCGM's sentinels and the impossible.
    #[inline]
    pub fn encode(self, value: f64) -> Option<i32> {
        let (lowest, highest, one) = self.scale();
        let rounded = (value * one + 0.5) as i32;
        match self {
            Self::Energy => (lowest..highest).contains(&value).then_some((value as i64 & 0x7fff_ffff) as i32),
            _ if self < Self::MemoryUsed => (lowest..=1.01).contains(&value).then_some(rounded.min(FULL)),
            _ => (lowest..=highest).contains(&value).then_some(rounded),
        }
    }

    /// The encodings that are plain multiples of their values, and that multiple.
    pub fn plain_encodings(self) -> (RangeInclusive<u64>, f64) {
        let (lowest, highest, one) = self.scale();
        ((lowest * one) as u64..=(highest * one).min(i32::MAX.into()) as u64, one)
    }

    pub fn decode(self, value: f64) -> f64 {
        match self {
            Self::MemoryUsed | Self::MemoryFree | Self::Energy => value,
            Self::Power | Self::PowerLimit => value / 1e3,
            _ => value / 1e6,
        }
    }
}

/// One encoded value per signal. A missing one is negative, so `max` prefers any reading to none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Readings(pub [i32; Signal::COUNT]);

impl Readings {
    pub const MISSING: i32 = -1;
    pub const NONE: Self = Self([Self::MISSING; Signal::COUNT]);

    #[inline]
    pub fn get(&self, signal: Signal) -> Option<i32> {
        Some(self.raw(signal)).filter(|&value| value >= 0)
    }

    /// The value, or [`Readings::MISSING`].
    #[inline]
    pub fn raw(&self, signal: Signal) -> i32 {
        self.0[signal as usize]
    }

    #[inline]
    pub fn set(&mut self, signal: Signal, value: i32) {
        self.0[signal as usize] = value;
    }

    /// A bit for each signal that is present.
    #[inline]
    pub fn mask(&self) -> u16 {
        self.0.iter().enumerate().fold(0, |mask, (bit, &value)| mask | u16::from(value >= 0) << bit)
    }

    /// Merges a report of the same moment. The higher value wins: it is independent of order, and errs
    /// towards calling a card busy.
    #[inline]
    pub fn merge(&mut self, other: &Self) {
        for (own, &theirs) in self.0.iter_mut().zip(&other.0) {
            *own = (*own).max(theirs);
        }
    }

    /// Takes from `other` only the signals that are missing here.
    pub fn fill(&mut self, other: &Self) {
        for (own, &theirs) in self.0.iter_mut().zip(&other.0) {
            if *own < 0 {
                *own = theirs;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sentinels_and_impossible_readings_do_not_encode() {
        for signal in Signal::ALL {
            for value in [f64::NAN, f64::INFINITY, -1.0, 9.223_372_036_854_776e15, 140_737_488_355.328] {
                assert_eq!(signal.encode(value), None, "{signal:?} {value}");
            }
        }
        assert_eq!(Signal::Utilisation.encode(31.07), None);
        assert_eq!(Signal::MemoryUsed.encode(2_147_483_632.0), None);
    }

    #[test]
    fn a_rounding_overshoot_is_full_activity() {
        assert_eq!(Signal::Engine.encode(1.000_3), Some(FULL));
        assert_eq!(Signal::Utilisation.encode(0.505), Some(505_000));
    }
}
