//! Dates and times as programs, spreadsheets and people write them.

use gputhrift_model::time::{self, DAY, END_OF_TIME, Millis};
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{Offset, TimeZone};

use crate::settings::DateOrder;

/// Spreadsheet day numbers from 2000 to 2099.
pub(super) const SERIAL_DAYS: std::ops::Range<f64> = 36_526.0..73_051.0;

const MONTHS: [&[&str]; 12] = [
    &["january", "januar", "janvier", "enero"],
    &["february", "februar", "février", "febrero"],
    &["march", "märz", "mrz", "mars", "marzo"],
    &["april", "avril", "abril"],
    &["may", "mai", "mayo"],
    &["june", "juni", "juin", "junio"],
    &["july", "juli", "juillet", "julio"],
    &["august", "août", "agosto"],
    &["september", "septembre", "septiembre"],
    &["october", "oktober", "octobre", "octubre"],
    &["november", "novembre", "noviembre"],
    &["december", "dezember", "décembre", "diciembre"],
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    At(Millis),
    /// A local time in the hour that repeats when daylight saving time ends.
    Twice(Millis, Millis),
}

/// A date and time as far as the text alone tells.
#[derive(Clone, Debug, PartialEq)]
pub struct WrittenTime {
    year: i16,
    /// Month and day, unless `is_order_open`: then the two as written.
    pair: (i8, i8),
    is_order_open: bool,
    time: Time,
    zone: ZoneMark,
}

#[derive(Clone, Debug, PartialEq)]
enum ZoneMark {
    None,
    Offset(Offset),
    Abbreviation(String),
}

/// Reads the local times of a log, which only moves forward, even through the hour that comes twice.
pub struct LogClock<'a> {
    zone: &'a TimeZone,
    latest: Millis,
}

impl<'a> LogClock<'a> {
    pub fn new(zone: &'a TimeZone) -> Self {
        Self { zone, latest: 0 }
    }

    pub fn read(&mut self, text: &str) -> Result<Millis, String> {
        let when = WrittenTime::parse(text)
            .filter(|spelled| !spelled.needs_order())
            .and_then(|spelled| spelled.resolve(None, self.zone).ok());
        self.latest = match when.ok_or_else(|| format!("`{text}` is not a time"))? {
            When::Twice(earlier, later) if earlier < self.latest => later,
            When::At(at) | When::Twice(at, _) => at,
        };
        Ok(self.latest)
    }
}

/// Seconds, milliseconds, microseconds or nanoseconds since 1970, told apart by size.
#[inline]
pub fn from_epoch(number: f64) -> Option<Millis> {
    let millis = match number {
        0.0..1e11 => number * 1e3,
        1e11..1e14 => number,
        1e14..1e17 => number / 1e3,
        1e17.. => number / 1e6,
        _ => return None,
    };
    Some((millis + 0.5) as Millis).filter(|&at| at < END_OF_TIME)
}

/// A spreadsheet's day number, to the second.
pub(super) fn from_serial(days: f64) -> WrittenTime {
    const UNIX_EPOCH: f64 = 25_569.0;
    from_local_millis(((days - UNIX_EPOCH) * DAY as f64 / 1e3).round() as Millis * 1_000)
}

/// A local time that is counted as if it were UTC.
pub(super) fn from_local_millis(local: Millis) -> WrittenTime {
    WrittenTime::exact(Offset::UTC.to_datetime(time::timestamp(local)), ZoneMark::None)
}

/// Whether its digits may be a date and time without separators, such as 202604011000.
pub(super) fn could_be_compact_date(number: f64) -> bool {
    matches!(number, 2e7..2.1e7 | 2e11..2.1e11 | 2e13..2.1e13)
}

/// The usual form from programs, without the cost of [`WrittenTime::parse`].
pub(super) fn iso(cell: &[u8]) -> Option<WrittenTime> {
    let (text, zone) = match cell.strip_suffix(b"Z").or(cell.strip_suffix(b"+00:00")) {
        Some(text) => (text, ZoneMark::Offset(Offset::UTC)),
        None => (cell, ZoneMark::None),
    };
    // jiff would accept an offset here and ignore it.
    let is_plain = text.len() >= 16 && text[4] == b'-' && !text[10..].iter().any(|byte| b"+-[".contains(byte));
    let parsed = is_plain.then(|| jiff::fmt::temporal::DateTimeParser::new().parse_datetime(text).ok())??;
    Some(WrittenTime::exact(parsed, zone))
}

impl WrittenTime {
    fn exact(at: DateTime, zone: ZoneMark) -> Self {
        Self { year: at.year(), pair: (at.month(), at.day()), is_order_open: false, time: at.time(), zone }
    }

    pub fn parse(text: &str) -> Option<Self> {
        // Slurm writes several times for each job in this form.
        if let [_, _, _, _, b'-', _, _, b'-', _, _, b'T', _, _, b':', _, _, b':', b'0'..=b'5', _] = text.as_bytes()
            && let Some(plain) = iso(text.as_bytes())
        {
            return Some(plain);
        }
        let text = text.trim_start_matches(['\'', '=']).trim_matches('"').to_lowercase();
        let text = with_separators(&text).unwrap_or(text);
        let (date, time, zone) = match text.find(':') {
            Some(colon) => {
                let (date, clock) = text.split_at(text[..colon].trim_end_matches(|c: char| c.is_ascii_digit()).len());
                let (time, zone, trailing_year) = clock_and_zone(clock)?;
                (format!("{date} {trailing_year}"), time, zone)
            }
            None => (text, Time::midnight(), ZoneMark::None),
        };
        let (year, pair, is_order_open) = calendar_day(&date)?;
        Some(Self { year, pair, is_order_open, time, zone })
    }

    /// Takes the zone that a column's title names, unless the cell has its own.
    pub(super) fn or_in_zone(mut self, name: Option<&str>) -> Self {
        self.zone = match (self.zone, name) {
            (ZoneMark::None, Some("UTC" | "GMT")) => ZoneMark::Offset(Offset::UTC),
            (ZoneMark::None, Some(name)) => ZoneMark::Abbreviation(name.to_owned()),
            (own, _) => own,
        };
        self
    }

    /// The order that this date proves its file to have.
    pub(super) fn shown_order(&self) -> Option<DateOrder> {
        match self.pair {
            (13.., ..=12) if self.is_order_open => Some(DateOrder::DayFirst),
            (..=12, 13..) if self.is_order_open => Some(DateOrder::MonthFirst),
            _ => None,
        }
    }

    /// Whether day and month could be taken for each other, with a different result.
    pub fn needs_order(&self) -> bool {
        self.is_order_open && self.pair.0 != self.pair.1
    }

    /// `None` for a day that does not exist, or an abbreviation that is not `local`'s.
    pub fn resolve(&self, order: Option<DateOrder>, local: &TimeZone) -> Result<When, String> {
        let is_swapped = self.is_order_open && order == Some(DateOrder::DayFirst);
        let (month, day) = if is_swapped { (self.pair.1, self.pair.0) } else { self.pair };
        let date = Date::new(self.year, month, day).map_err(|_| format!("month {month} has no day {day}"))?;
        let civil = date.to_datetime(self.time);
        let (earlier, later) = match &self.zone {
            ZoneMark::Offset(offset) => (offset.to_timestamp(civil), offset.to_timestamp(civil)),
            _ => (local.to_ambiguous_timestamp(civil).compatible(), local.to_ambiguous_timestamp(civil).later()),
        };
        let in_range = |at: &jiff::Timestamp| (0..END_OF_TIME).contains(&at.as_millisecond());
        let (earlier, later) =
            earlier.ok().filter(in_range).zip(later.ok()).ok_or("it is not between 1970 and 2199")?;
        if let ZoneMark::Abbreviation(name) = &self.zone {
            let named = [earlier, later]
                .into_iter()
                .find(|&at| local.to_offset_info(at).abbreviation().eq_ignore_ascii_case(name));
            let unknown = || format!("{} can mean several time zones; choose one with --timezone", name.to_uppercase());
            return named.map(|at| When::At(at.as_millisecond())).ok_or_else(unknown);
        }
        let earlier = earlier.as_millisecond();
        let later = later.as_millisecond();
        Ok(if earlier == later { When::At(earlier) } else { When::Twice(earlier, later) })
    }
}

/// `20260401`, `202604011000` and `20260401t100000z` with their separators put back.
fn with_separators(text: &str) -> Option<String> {
    let (date, rest) = text.split_at_checked(8)?;
    let rest = rest.trim_start_matches(['t', ' ', '_', '-']);
    let (clock, zone) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    if !date.starts_with("20") || !date.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let day = format!("{}-{}-{}", &date[..4], &date[4..6], &date[6..]);
    match clock.len() {
        4 => Some(format!("{day} {}:{}{zone}", &clock[..2], &clock[2..])),
        6 => Some(format!("{day} {}:{}:{}{zone}", &clock[..2], &clock[2..4], &clock[4..])),
        _ => (zone.starts_with(':') || rest.is_empty()).then(|| format!("{day} {rest}")),
    }
}

/// Reads `10:05:30.5 pm +02:00`, and the year that C's `ctime` puts after the time.
fn clock_and_zone(text: &str) -> Option<(Time, ZoneMark, &str)> {
    let (clock, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(text.len()));
    let mut parts = clock.splitn(3, ':');
    let (mut hour, minute): (i8, i8) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
    let seconds: f64 = parts.next().unwrap_or("0").replace(',', ".").parse().ok()?;
    let mut zone = ZoneMark::None;
    let mut year = "";
    for word in rest.split(|c: char| c.is_whitespace() || "[]()".contains(c)).filter(|word| !word.is_empty()) {
        let signed = word.trim_start_matches("utc").trim_start_matches("gmt");
        match word {
            "am" | "a.m." | "pm" | "p.m." if hour <= 12 => {
                hour = hour % 12 + if word.starts_with('p') { 12 } else { 0 }
            }
            "uhr" | "h" => {}
            _ if word.len() == 4 && word.bytes().all(|byte| byte.is_ascii_digit()) => year = word,
            // A name after an offset only repeats it.
            _ if matches!(zone, ZoneMark::Offset(_)) => {}
            "z" | "utc" | "gmt" => zone = ZoneMark::Offset(Offset::UTC),
            _ if signed.starts_with(['+', '-']) => zone = ZoneMark::Offset(offset(signed)?),
            _ if (3..=5).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_lowercase()) => {
                zone = ZoneMark::Abbreviation(word.to_owned())
            }
            _ => return None,
        }
    }
    let millis = ((seconds * 1e3).round() as i32).min(59_999);
    if seconds.is_nan() || seconds >= 61.0 {
        return None;
    }
    Some((Time::new(hour, minute, (millis / 1_000) as i8, millis % 1_000 * 1_000_000).ok()?, zone, year))
}

/// `+2`, `+02`, `+0200` or `+02:00`.
fn offset(text: &str) -> Option<Offset> {
    let digits = text[1..].replace(':', "");
    let number = i32::from(digits.parse::<u16>().ok()?);
    let minutes = if digits.len() <= 2 { number * 60 } else { number / 100 * 60 + number % 100 };
    Offset::from_seconds(minutes * if text.starts_with('-') { -60 } else { 60 }).ok()
}

fn calendar_day(text: &str) -> Option<(i16, (i8, i8), bool)> {
    let numbers: Vec<&str> = text.split(|c: char| !c.is_ascii_digit()).filter(|part| !part.is_empty()).collect();
    let mut month = None;
    for word in text.split(|c: char| !c.is_alphabetic()).filter(|word| word.chars().count() >= 3) {
        match MONTHS.iter().position(|names| names.iter().any(|name| name.starts_with(word))) {
            Some(position) => month = Some(position as i8 + 1),
            None if WEEKDAYS.iter().any(|name| name.starts_with(word)) => {}
            None => return None,
        }
    }
    let year = |digits: &str| match digits.len() {
        2 => digits.parse::<i16>().ok().map(|year| year + 2000),
        4 => digits.parse().ok(),
        _ => None,
    };
    let small = |digits: &str| digits.parse::<i8>().ok();
    match (month, numbers.as_slice()) {
        (Some(month), &[first, day]) if first.len() == 4 => Some((year(first)?, (month, small(day)?), false)),
        (Some(month), &[day, last]) => Some((year(last)?, (month, small(day)?), false)),
        (None, &[first, month, day]) if first.len() == 4 => Some((year(first)?, (small(month)?, small(day)?), false)),
        // Nobody puts the month first between points.
        (None, &[day, month, last]) if text.contains('.') => Some((year(last)?, (small(month)?, small(day)?), false)),
        // 26-04-13 may well have the year first.
        (None, &[_, _, last]) if last.len() == 2 && text.contains('-') => None,
        (None, &[first, second, last]) => Some((year(last)?, (small(first)?, small(second)?), true)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use gputhrift_model::time::HOUR;

    use super::*;

    /// 2026-04-01 14:05 in Berlin.
    const MOMENT: Millis = 1_775_045_100_000;

    fn read(text: &str, order: Option<DateOrder>) -> Option<Result<When, String>> {
        let spelled = iso(text.as_bytes()).or_else(|| WrittenTime::parse(text))?;
        Some(spelled.resolve(order, &TimeZone::get("Europe/Berlin").unwrap()))
    }

    #[test]
    fn one_moment_in_many_spellings() {
        let spellings = [
            "2026-04-01T12:05:00Z",
            "2026-04-01 14:05",
            "2026-04-01 14:05:00.000",
            "2026-04-01T17:35:00+05:30",
            "2026-04-01 08:05:00-04",
            "2026-04-01 12:05:00 +0000 UTC",
            "2026-04-01 14:05 CEST",
            "2026/4/1 14:05",
            "01.04.2026 14:05",
            "1.4.26 14:05:00",
            "1 April 2026 14:05",
            "Apr 1, 2026 2:05 PM",
            "01-Apr-26 14:05",
            "April 1st, 2026 at 2:05pm",
            "Wed, 01 Apr 2026 12:05:00 GMT",
            "Wed Apr  1 14:05:00 CEST 2026",
            "1. Apr. 2026 14:05",
            "1 avril 2026 14:05",
            "2026年4月1日 14:05",
            "20260401T120500Z",
            "202604011405",
            "2026-04-01T14:05:00+02:00[Europe/Berlin]",
            "2026-04-01 14:05 GMT+2",
        ];
        for text in spellings {
            assert_eq!(read(text, None), Some(Ok(When::At(MOMENT))), "{text}");
        }
        assert_eq!(read("1/4/2026 14:05", Some(DateOrder::DayFirst)), Some(Ok(When::At(MOMENT))));
        assert_eq!(read("4/1/26 2:05 PM", Some(DateOrder::MonthFirst)), Some(Ok(When::At(MOMENT))));
        assert_eq!([1e-3, 1.0, 1e3, 1e6].map(|unit| from_epoch(MOMENT as f64 * unit)), [Some(MOMENT); 4]);
    }

    #[test]
    fn what_is_no_time_is_refused() {
        for text in [
            "yesterday",
            "14:05",
            "26-04-13 10:00",
            "2026-04",
            "2026-04-01 25:00",
            "2026-04-01 14:05 pm",
            "1 Smarch 2026",
            ":",
            "é:é",
        ] {
            assert_eq!(read(text, None), None, "{text}");
        }
        for text in ["2026-02-30 10:00", "2026-04-01 10:00 IST", "9999-01-01 10:00"] {
            assert!(read(text, None).unwrap().is_err(), "{text}");
        }
    }

    #[test]
    fn the_hour_that_comes_twice_is_left_open() {
        let Some(Ok(When::Twice(earlier, later))) = read("2026-10-25 02:30", None) else { panic!("clocks go back") };
        assert_eq!(later - earlier, HOUR);
        assert_eq!(read("2026-10-25 02:30 CET", None), Some(Ok(When::At(later))));
    }
}
