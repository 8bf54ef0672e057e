//! The times that a report is asked for.

use gputhrift_model::time::{self, DAY, END_OF_TIME, HOUR, MINUTE, Millis, SECOND};
use gputhrift_sources::table::dates::{Spelled, When, from_epoch};
use jiff::{civil::Date, tz::TimeZone};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    /// An open end is the data's.
    Between { from: Option<Millis>, to: Option<Millis> },
    /// Up to now for a server, and up to the end of the data for files.
    Last(Millis),
}

impl Period {
    pub const ALL: Self = Self::Between { from: None, to: None };

    pub fn between(from: Option<&str>, to: Option<&str>, zone: &TimeZone) -> Result<Self, String> {
        let parse = |option: &str, text: Option<&str>| {
            text.map(|text| instant(text, zone).map_err(|cause| format!("{option} `{text}` {cause}")))
                .transpose()
        };
        match (parse("--from", from)?, parse("--to", to)?) {
            (Some(from), Some(to)) if from >= to => {
                Err("--from must be before --to, which is the first moment left out".to_owned())
            }
            (from, to) => Ok(Self::Between { from, to }),
        }
    }

    pub fn month(text: &str, zone: &TimeZone) -> Result<Self, String> {
        let bounds = || {
            let first = Date::strptime("%Y-%m-%d", format!("{text}-01")).ok()?;
            let from = time::midnight(first, zone).filter(|from| (0..END_OF_TIME).contains(from))?;
            Some(Self::Between {
                from: Some(from),
                to: time::midnight(first.last_of_month().tomorrow().ok()?, zone),
            })
        };
        bounds().ok_or_else(|| format!("--month `{text}` should look like 2026-04"))
    }

    pub fn last(text: &str) -> Result<Self, String> {
        length(text).map(Self::Last).map_err(|form| format!("--last `{text}`: {form}"))
    }

    pub(crate) fn ends(self, latest: Millis) -> (Option<Millis>, Option<Millis>) {
        match self {
            Self::Between { from, to } => (from, to),
            Self::Last(length) => (Some(latest - length), Some(latest)),
        }
    }
}

pub fn length(text: &str) -> Result<Millis, &'static str> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let units = [("s", SECOND), ("m", MINUTE), ("min", MINUTE), ("h", HOUR), ("d", DAY), ("w", 7 * DAY)];
    let unit = units.into_iter().find(|(name, _)| *name == unit).map(|(_, unit)| unit);
    let length =
        unit.zip(number.trim().parse::<f64>().ok()).map(|(unit, number)| (number * unit as f64) as Millis);
    length
        .filter(|length| (SECOND / 10..=3_660 * DAY).contains(length))
        .ok_or("a length should look like 30s, 90m, 12h, 7d or 2w, and be under ten years")
}

pub fn instant(text: &str, zone: &TimeZone) -> Result<Millis, String> {
    const FORM: &str = "should look like 2026-04-01, '2026-04-01 14:00' or 2026-04-01T12:00:00Z";
    match Spelled::parse(text) {
        Some(spelled) if spelled.needs_order() => {
            Err(format!("could have the day or the month first; it {FORM}"))
        }
        Some(spelled) => {
            match spelled.resolve(None, zone).map_err(|cause| format!("is no usable time: {cause}"))? {
                When::At(at) | When::Twice(at, _) => Ok(at),
            }
        }
        // A small number is more likely a year or a slip than a time in 1970.
        None => text
            .parse()
            .ok()
            .filter(|&number: &f64| number == 0.0 || number > 1e8)
            .and_then(from_epoch)
            .ok_or_else(|| FORM.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_is_local_and_may_have_a_short_day() {
        let Ok(Period::Between { from: Some(from), to: Some(to) }) =
            Period::month("2026-03", &TimeZone::get("Europe/Berlin").unwrap())
        else {
            panic!("March is a month");
        };
        assert_eq!((from % DAY, to - from), (23 * HOUR, 31 * DAY - HOUR));
    }

    #[test]
    fn doubtful_times_are_refused() {
        for text in ["04/05/2026", "2026", "soon", "2026-02-30"] {
            assert!(Period::between(Some(text), None, &TimeZone::UTC).unwrap_err().contains(text));
        }
        assert!(Period::between(Some("2026-04-02"), Some("2026-04-01"), &TimeZone::UTC).is_err());
        assert_eq!(Period::last("1.5d"), Ok(Period::Last(36 * HOUR)));
        assert!(["7", "-1d", "1e99d", "d"].iter().all(|text| Period::last(text).is_err()));
    }
}
