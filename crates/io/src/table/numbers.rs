//! Numbers as locales and people write them.

use unicode_normalization::UnicodeNormalization;

use crate::settings::DecimalMark;

/// What a column measures, which decides the units it may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Ratio,
    Mebibytes,
    Gibibytes,
    Watts,
    Megahertz,
    Celsius,
    Milliseconds,
    Seconds,
    Bytes,
    Price,
    /// A count or a rate, without a unit.
    Plain,
}

/// The factor to the measure's own unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Unit(pub f64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantity {
    pub value: f64,
    /// From the cell, or else the column's title.
    pub unit: Option<Unit>,
}

/// A number of up to eight characters, whose point can only be a decimal one.
#[derive(Clone, Copy)]
pub struct Short {
    pub digits: u64,
    pub decimals: usize,
}

impl Short {
    /// The number rounded to at most `most_digits` digits and six decimals, without zeros at the end.
    pub(super) fn nearest(number: f64, most_digits: usize) -> Option<Self> {
        let limit = POWERS[most_digits];
        let mut decimals = (0..=6).rfind(|&decimals| (0.0..limit).contains(&(number * POWERS[decimals])))?;
        let mut digits = (number * POWERS[decimals] + 0.5) as u64;
        while decimals > 0 && digits.is_multiple_of(10) {
            (digits, decimals) = (digits / 10, decimals - 1);
        }
        Some(Self { digits, decimals })
    }

    #[inline]
    pub fn value(self) -> f64 {
        self.digits as i64 as f64 / POWERS[self.decimals]
    }
}

impl Measure {
    pub const ALL: [Self; 3] = [Self::Ratio, Self::Mebibytes, Self::Watts];

    /// GPU tools write MB and GB for MiB and GiB.
    pub fn unit(self, text: &str) -> Option<Unit> {
        Some(Unit(match (self, text.to_lowercase().as_str()) {
            (Self::Ratio, "%" | "percent" | "pct" | "0-100" | "0–100") => 0.01,
            (Self::Ratio, "ratio" | "fraction" | "0-1" | "0–1")
            | (Self::Mebibytes, "mib" | "mb" | "mi")
            | (Self::Watts, "w" | "watt" | "watts") => 1.0,
            (Self::Mebibytes, "b" | "bytes") => 1.0 / 1_048_576.0,
            (Self::Mebibytes, "kib" | "kb" | "ki") => 1.0 / 1024.0,
            (Self::Mebibytes, "gib" | "gb" | "gi") => 1024.0,
            (Self::Gibibytes, unit) => Self::Mebibytes.unit(unit)?.0 / 1024.0,
            (Self::Milliseconds, "ms") | (Self::Price, "$" | "€" | "£" | "usd" | "eur" | "gbp") => 1.0,
            (Self::Milliseconds, "s") => 1e3,
            (Self::Seconds, unit) => Self::Milliseconds.unit(unit)?.0 / 1e3,
            (Self::Bytes, "tib" | "tb" | "ti") => 1024.0_f64.powi(4),
            (Self::Bytes, unit) => Self::Mebibytes.unit(unit)?.0 * 1_048_576.0,
            (Self::Watts, "mw") => 1e-3,
            (Self::Watts, "kw") | (Self::Megahertz, "ghz") => 1e3,
            (Self::Megahertz, "mhz") | (Self::Celsius, "c" | "°c" | "celsius") => 1.0,
            (Self::Megahertz, "hz" | "hertz") => 1e-6,
            _ => return None,
        }))
    }

    /// Whether a value of a thousand or more could be real.
    pub fn allows(self, value: f64) -> bool {
        match self {
            Self::Ratio | Self::Celsius => false,
            Self::Watts => value <= 2_500.0,
            _ => true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Written {
    /// With the decimal mark that it shows the file to use, if any.
    Clear(f64, Option<DecimalMark>),
    /// Such as `1,234`: its mark is a decimal one, or groups thousands.
    Either { mark: DecimalMark, as_decimal: f64, as_grouped: f64 },
}

const POWERS: [f64; 16] = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];

/// As [`plain`], for a cell in the low `length` bytes of a word. It has no loop, since cells of varying
/// length make a processor guess wrongly where one ends.
#[inline]
pub fn plain_word(word: u64, length: usize) -> Option<Short> {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let digits = (word ^ (0x30 * EACH)) << (64 - 8 * length);
    let others = (((digits & (0x7f * EACH)) + 0x76 * EACH) | digits) & (0x80 * EACH);
    let (digits, decimals) = if others == 0 {
        (digits, 0)
    } else {
        let point = others.trailing_zeros() as usize / 8;
        if others & (others - 1) != 0 || (digits >> (8 * point)) as u8 != b'.' ^ 0x30 || point + length == 8 {
            return None;
        }
        let before = (1 << (8 * point)) - 1;
        ((digits & before) << 8 | digits & !before << 8, 7 - point)
    };
    let pairs = (digits.wrapping_mul(10) + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    let value = (fours & 0xffff) * 10_000 + (fours >> 32);
    let could_group = (decimals == 3) & (length <= 7) & (word as u8 != b'0');
    (!could_group).then_some(Short { digits: value, decimals })
}

/// As [`plain_word`], for a cell on its own.
pub fn short_text(cell: &[u8]) -> Option<Short> {
    let mut word = [0; 8];
    word.get_mut(..cell.len()).filter(|_| !cell.is_empty())?.copy_from_slice(cell);
    plain_word(u64::from_le_bytes(word), cell.len())
}

/// Digits with at most one point, which is nearly every cell. The flag is set when the point could group thousands.
#[inline]
pub fn plain(cell: &[u8]) -> Option<(f64, bool)> {
    if cell.len() > 15 {
        // Floats printed in full have more digits than the exact sum below can hold.
        return cell[0].is_ascii_digit().then(|| fast_float2::parse(cell).ok()).flatten().map(|value| (value, false));
    }
    let mut digits = 0_i64;
    let mut point = None;
    for (position, &byte) in cell.iter().enumerate() {
        match byte {
            b'0'..=b'9' => digits = digits * 10 + i64::from(byte - b'0'),
            b'.' if point.is_none() && position > 0 => point = Some(position),
            _ => return None,
        }
    }
    match point {
        None => (!cell.is_empty()).then_some((digits as f64, false)),
        Some(point) => {
            let decimals = cell.len() - point - 1;
            Some((digits as f64 / POWERS[decimals], decimals == 3 && point <= 3 && cell[0] != b'0'))
        }
    }
}

/// How programs and people write that there is no value.
pub fn is_blank(text: &str) -> bool {
    let word = text.trim_matches(['[', ']', '<', '>', '#']).to_lowercase();
    // `nvidia-smi` puts the reason for a missing value in square brackets.
    text.is_empty()
        || text.starts_with('[') && !text.contains(|character: char| character.is_ascii_digit())
        || ["n/a", "na", "n.a.", "null", "none", "nil", "\\n", "-", "--", "–", "—", "not supported"]
            .contains(&word.as_str())
}

/// A number and the text after it, which may be a unit.
pub fn parse(text: &str) -> Option<(Written, String)> {
    // Compatibility forms turn full-width digits and no-break spaces into plain ones.
    let text: String = text.nfkc().map(|character| if character == '−' { '-' } else { character }).collect();
    let text = text.trim().trim_start_matches(['\'', '=']).trim_matches('"');
    if let Ok(value) = fast_float2::parse::<f64, _>(text)
        && !value.is_finite()
    {
        return Some((Written::Clear(value, None), String::new()));
    }
    // `nvidia-smi` writes flags in hexadecimal.
    if let Some(flags) = text.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok()) {
        return Some((Written::Clear(flags as f64, None), String::new()));
    }
    // A currency is the only unit that stands before its number.
    if let Some(amount) = text.strip_prefix(['$', '€', '£']) {
        return Some((figures(amount.trim())?, text[..text.len() - amount.len()].to_owned()));
    }
    let unit_start = text.rfind(|character: char| character.is_ascii_digit())? + 1;
    let (number, unit) = text.split_at(unit_start);
    Some((figures(number)?, unit.trim().to_owned()))
}

fn figures(number: &str) -> Option<Written> {
    let (mantissa, exponent) = number.split_at(number.find(['e', 'E']).unwrap_or(number.len()));
    let (sign, mantissa) = mantissa.split_at(usize::from(mantissa.starts_with(['+', '-'])));
    if !mantissa.ends_with(|character: char| character.is_ascii_digit()) {
        return None;
    }
    let value = |whole: &str, decimals: &str| {
        let groups: Vec<&str> = whole.split(['.', ',', ' ', '\'', '’']).collect();
        let is_grouped_well = groups.len() == 1
            || (1..=3).contains(&groups[0].len())
                && groups[1..].iter().all(|group| (2..=3).contains(&group.len()))
                && groups[groups.len() - 1].len() == 3;
        is_grouped_well
            .then(|| format!("{sign}0{}.{decimals}0{exponent}", groups.concat()).parse::<f64>().ok())
            .flatten()
    };
    let Some(last) = mantissa.rfind(['.', ',']) else {
        return Some(Written::Clear(value(mantissa, "")?, None));
    };
    let whole = &mantissa[..last];
    let decimals = &mantissa[last + 1..];
    let symbol = &mantissa[last..=last];
    let (mark, other) =
        if symbol == "." { (DecimalMark::Point, DecimalMark::Comma) } else { (DecimalMark::Comma, DecimalMark::Point) };
    if whole.contains(symbol) {
        return Some(Written::Clear(value(mantissa, "")?, Some(other)));
    }
    let as_decimal = value(whole, decimals)?;
    let could_group =
        decimals.len() == 3 && (1..=3).contains(&whole.len()) && !whole.starts_with('0') && exponent.is_empty();
    Some(if could_group {
        Written::Either { mark, as_decimal, as_grouped: value(mantissa, "")? }
    } else {
        Written::Clear(as_decimal, Some(mark))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clear_numbers_read_the_same_in_every_locale() {
        for text in [
            "1234.5",
            "1234,5",
            "1,234.5",
            "1.234,5",
            "1 234,5",
            "1\u{202f}234,5",
            "1'234.5",
            "1.2345E+03",
            "1,2345e3",
            "+1234.5 W",
            "'1234.5",
        ] {
            assert!(matches!(parse(text), Some((Written::Clear(1234.5, _), _))), "{text}: {:?}", parse(text));
        }
        assert_eq!(parse("1.234.567 MiB"), Some((Written::Clear(1_234_567.0, Some(DecimalMark::Comma)), "MiB".into())));
        assert_eq!(parse("0,505"), Some((Written::Clear(0.505, Some(DecimalMark::Comma)), String::new())));
    }

    #[test]
    fn three_digits_after_one_mark_may_be_thousands() {
        let either = Written::Either { mark: DecimalMark::Comma, as_decimal: 40.96, as_grouped: 40_960.0 };
        assert_eq!(parse("40,960").unwrap().0, either);
        assert_eq!([&b"40.960"[..], b"0.960", b"40.96"].map(|cell| plain(cell).unwrap().1), [true, false, false]);
    }

    #[test]
    fn a_word_is_read_as_its_bytes_are() {
        let symbols = b"019./:\xb1";
        for length in 1..=8 {
            for choice in (0..7_usize.pow(length as u32)).step_by(if length > 6 { 11 } else { 1 }) {
                let bytes: [u8; 8] = std::array::from_fn(|place| symbols[choice / 7_usize.pow(place as u32) % 7]);
                assert_eq!(
                    plain_word(u64::from_le_bytes(bytes), length).map(|short| (short.value(), false)),
                    plain(&bytes[..length]).filter(|&(_, could_group)| !could_group),
                    "{bytes:?}"
                );
            }
        }
    }

    #[test]
    fn other_text_is_no_number() {
        for text in ["high", "1-2", "12 34", "1,2,3", "1..2", "e5", "2026-04-01", "<5"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
