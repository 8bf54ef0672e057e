//! Fixed-point shares, GPU time and money. Their sums are exact, whatever the order of addition.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Mul, Sub};

use crate::time::{HOUR, Millis};

/// The part of a card that something holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share(pub u32);

impl Share {
    /// Divisible by 1 to 16, so that MIG sevenths and usual replica counts are exact.
    pub const WHOLE: Self = Self(720_720);

    pub fn of(parts: u32, whole: u32) -> Self {
        Self::WHOLE.part(parts.into(), whole.into())
    }

    /// So many of so many parts of this share, and no more than all of it.
    pub fn part(self, parts: u64, whole: u64) -> Self {
        Self((u128::from(self.0) * u128::from(parts.min(whole)) / u128::from(whole.max(1))) as u32)
    }

    pub fn cards(self) -> f64 {
        f64::from(self.0) / f64::from(Self::WHOLE.0)
    }

    pub fn over(self, duration: Millis) -> GpuTime {
        GpuTime(i128::from(self.0) * i128::from(duration))
    }
}

/// Share × time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct GpuTime(pub i128);

const GPU_HOUR: f64 = Share::WHOLE.0 as f64 * HOUR as f64;

impl GpuTime {
    pub const ZERO: Self = Self(0);

    pub fn hours(self) -> f64 {
        self.0 as f64 / GPU_HOUR
    }

    /// For time that was weighted by a ratio in parts per million.
    pub fn per_million(self) -> Self {
        Self(self.0 / 1_000_000)
    }
}

/// The price of one whole GPU for one hour, in millionths of the currency.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rate(i64);

impl Rate {
    /// Leaves room for currencies of small units, and keeps every product inside [`Money`].
    pub const HIGHEST: f64 = 1e9;

    pub fn per_hour(amount: f64) -> Self {
        Self((amount.clamp(0.0, Self::HIGHEST) * 1e6).round() as i64)
    }

    pub fn amount(self) -> f64 {
        self.0 as f64 / 1e6
    }
}

/// A rate × GPU time, unrounded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Money(i128);

impl Money {
    pub const ZERO: Self = Self(0);

    pub fn amount(self) -> f64 {
        self.0 as f64 / GPU_HOUR / 1e6
    }
}

impl Mul<Rate> for GpuTime {
    type Output = Money;

    fn mul(self, rate: Rate) -> Money {
        Money(self.0 * i128::from(rate.0))
    }
}

macro_rules! additive {
    ($($unit:ty),*) => {$(
        impl Add for $unit {
            type Output = Self;

            fn add(self, other: Self) -> Self {
                Self(self.0 + other.0)
            }
        }

        impl Sub for $unit {
            type Output = Self;

            fn sub(self, other: Self) -> Self {
                Self(self.0 - other.0)
            }
        }

        impl AddAssign for $unit {
            fn add_assign(&mut self, other: Self) {
                self.0 += other.0;
            }
        }

        impl Sum for $unit {
            fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
                parts.fold(Self::default(), Add::add)
            }
        }
    )*};
}

additive!(GpuTime, Money);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seven_sevenths_cost_exactly_one_card() {
        let rate = Rate::per_hour(3.9492);
        let slices: Money = (0..7).map(|_| Share::of(1, 7).over(HOUR) * rate).sum();
        assert_eq!(slices, Share::WHOLE.over(HOUR) * rate);
        assert!((slices.amount() - 3.9492).abs() < 1e-12);
    }

    #[test]
    fn a_share_never_exceeds_the_card() {
        assert_eq!(Share::of(9, 7), Share::WHOLE);
    }
}
