//! Reads numbers as people type them.

use gputhrift_model::words::grouped;

/// Accepts spaces around a number, and commas or spaces between its thousands. `Ok(None)` is text that is no number.
/// The error is for a comma that could be a decimal comma.
pub fn typed_number(text: &str) -> Result<Option<f64>, String> {
    let text = text.trim();
    let (whole, fraction) = text.split_at(text.find('.').unwrap_or(text.len()));
    let is_separator = |character: char| character == ',' || character.is_whitespace();
    let groups: Vec<&str> = whole.trim_start_matches(['-', '+']).split(is_separator).collect();
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let is_grouped = (1..=3).contains(&groups[0].len())
        && !groups[0].starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3 && is_digits(group));
    let plain = if is_grouped { whole.replace(is_separator, "") + fraction } else { text.to_owned() };
    if plain.contains(',') && is_digits(&plain.replace([',', '.', '-', ' '], "")) {
        return Err("the comma could mean more than one thing. Use a point for decimals, as in 2.5, and commas only \
            between thousands, as in 1,024"
            .to_owned());
    }
    Ok(plain.parse().ok().filter(|number: &f64| number.is_finite()))
}

fn limit(number: f64) -> String {
    if number >= 1e5 { grouped(number, 0) } else { number.to_string() }
}

/// Parses a number in a range. If the maximum is at most 1, it also accepts a percentage.
pub fn between(min: f64, max: f64) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = match text.trim().strip_suffix('%') {
            Some(percentage) if max <= 1.0 => typed_number(percentage)?.map(|number| number / 100.0),
            _ => typed_number(text)?,
        };
        let example = if max <= 1.0 { ", such as 0.15 or 15%" } else { "" };
        let number = number.filter(|number| (min..=max).contains(number));
        number.ok_or_else(|| format!("it must be a number from {} to {}{example}", limit(min), limit(max)))
    }
}

pub fn whole_between(min: u32, max: u32) -> impl Fn(&str) -> Result<u32, String> + Clone {
    let (min, max) = (f64::from(min), f64::from(max));
    move |text| {
        // In much of the world, 1.000 is a thousand.
        let number = typed_number(text)?.filter(|_| !text.contains('.'));
        match number {
            Some(number) if number.fract() == 0.0 && (min..=max).contains(&number) => Ok(number as u32),
            _ => Err(format!("it must be a whole number from {} to {}", limit(min), limit(max))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thousands_and_spaces_are_read() {
        let cases = [(" 2.50 ", 2.5), ("1,024", 1_024.0), ("1 024", 1_024.0), ("-12,345,678.5", -12_345_678.5)];
        for (text, number) in cases {
            assert_eq!(typed_number(text), Ok(Some(number)), "{text}");
        }
        assert_eq!(between(0.0, 1.0)(" 30 % "), Ok(0.3));
        assert_eq!(whole_between(1, 10_000)("1,024"), Ok(1_024));
    }

    #[test]
    fn what_is_ambiguous_is_refused() {
        for text in ["2,5", "0,500", "1,02", "1024,000", "1.024,5", "1,024,5", ",5", "5,"] {
            assert!(typed_number(text).unwrap_err().contains("comma"), "{text}");
        }
        for text in ["2 5", "", "inf", "NaN", "1e999", "--1", "ten", "1.2.3", "a,b"] {
            assert_eq!(typed_number(text), Ok(None), "{text}");
        }
        assert!(whole_between(1, 10_000)("1.000").is_err() && between(0.0, 24.0)("30%").is_err());
    }
}
