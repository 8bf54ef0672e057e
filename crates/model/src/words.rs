//! Numbers, durations and lists as they appear in sentences.

use jiff::tz::TimeZone;

use crate::time::{self, DAY, HOUR, MINUTE, Millis, SECOND};

/// `1234567.891` with two decimals is `1,234,567.89`.
pub fn grouped(value: f64, decimals: usize) -> String {
    let plain = format!("{:.decimals$}", value.abs());
    let whole = plain.find('.').unwrap_or(plain.len());
    let mut text = String::from(if value < 0.0 { "-" } else { "" });
    for (position, digit) in plain.char_indices() {
        if position > 0 && position < whole && (whole - position).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// About three significant digits, and never `0` for something that is not.
pub fn quantity(value: f64) -> String {
    match value {
        0.0 => "0".to_owned(),
        ..0.005 => "<0.01".to_owned(),
        ..10.0 => grouped(value, 2),
        ..100.0 => grouped(value, 1),
        _ => grouped(value, 0),
    }
}

/// A ratio as a percentage that says `0%` and `100%` only when it means them.
pub fn percent(ratio: f64) -> String {
    match ratio * 100.0 {
        value if value > 0.0 && value < 0.5 => "<1%".to_owned(),
        value if (99.5..100.0 - 1e-7).contains(&value) => ">99%".to_owned(),
        value => format!("{}%", value.round()),
    }
}

pub fn duration(length: Millis) -> String {
    let pair = |large: Millis, large_unit: &str, small: Millis, small_unit: &str| {
        let rounded = length.saturating_add(small / 2) / small * small;
        match rounded % large / small {
            0 => format!("{} {large_unit}", rounded / large),
            rest => format!("{} {large_unit} {rest} {small_unit}", rounded / large),
        }
    };
    match length {
        _ if length < MINUTE - SECOND / 2 => format!("{} s", (length + SECOND / 2) / SECOND),
        _ if length < HOUR - MINUTE / 2 => format!("{} min", (length + MINUTE / 2) / MINUTE),
        _ if length < 2 * DAY => pair(HOUR, "h", MINUTE, "min"),
        _ => pair(DAY, "d", HOUR, "h"),
    }
}

pub fn moment(at: Millis, zone: &TimeZone) -> String {
    time::zoned(at, zone).strftime("%Y-%m-%d %H:%M").to_string()
}

/// For a reader who may be elsewhere.
pub fn moment_with_zone(at: Millis, zone: &TimeZone) -> String {
    time::zoned(at, zone).strftime("%Y-%m-%d %H:%M %Z").to_string()
}

/// RFC 3339 in UTC, without a fraction, as schedulers and webhooks take it.
pub fn utc_second(at: Millis) -> String {
    time::timestamp(time::floor(at, time::SECOND)).to_string()
}

/// `1 card`, `1,200 cards`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number as f64, 0), if number == 1 { "" } else { "s" })
}

/// The first three items, and how many more there are.
pub fn some_of<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(3).map(|item| item.as_ref().to_owned()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The candidate that `word` is most likely a slip for.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&word, &candidate.to_lowercase()), candidate))
        .filter(|&(likeness, _)| likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// Spells out control characters and bidirectional overrides, so that a name cannot drive a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || reorders {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// As Markdown that shows the text. It also keeps names from turning into links, mentions or formulas.
pub fn markdown(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in printable(text).chars() {
        let starts_a_list = safe.is_empty() && "-+".contains(character);
        if "\\`*_[]<>|#~&$@".contains(character) || starts_a_list {
            safe.push('\\');
        }
        safe.push(character);
    }
    safe
}

/// An apostrophe keeps a spreadsheet from running a name as a formula.
pub fn spreadsheet_text(cell: &str) -> String {
    let is_formula = cell.starts_with(['\t', '\r']) || cell.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{cell}") } else { cell.to_owned() }
}

/// The start of some input, short enough for a message.
pub fn excerpt(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped_and_never_falsely_zero() {
        assert_eq!(grouped(1_234_567.891, 2), "1,234,567.89");
        assert_eq!(grouped(999.6, 0), "1,000");
        assert_eq!([0.0, 0.001, 1.5, 820.4].map(quantity), ["0", "<0.01", "1.50", "820"]);
        assert_eq!([0.0, 0.001, 0.32, 0.999, 1.0].map(percent), ["0%", "<1%", "32%", ">99%", "100%"]);
    }

    #[test]
    fn durations_keep_two_units() {
        let lengths = [30 * SECOND, 30 * MINUTE, 90 * MINUTE, 2 * HOUR - SECOND, 3 * DAY + 4 * HOUR];
        assert_eq!(lengths.map(duration), ["30 s", "30 min", "1 h 30 min", "2 h", "3 d 4 h"]);
        assert_eq!([MINUTE - 1, HOUR - 1].map(duration), ["1 min", "1 h"]);
    }

    #[test]
    fn escape_sequences_are_spelled_out() {
        assert_eq!(printable("É\u{1b}[2J\n"), "É\\u{1b}[2J\\n");
    }
}
