//! Money and hours as a page shows them.

use gputhrift_model::figure::{Figure, Unit};
use gputhrift_model::finding::Estimate;
use gputhrift_model::time::{HOUR, Millis};
use gputhrift_model::words::duration;
use gputhrift_model::words::{grouped, quantity};
use jiff::civil::Date;

use crate::totals::{Totals, Window};

pub const UNKNOWN: &str = "unknown";

/// The precision for one document, chosen from the size of its totals.
pub struct Figures {
    currency: String,
    hour_decimals: usize,
    money_decimals: usize,
}

impl Figures {
    pub fn new(currency: &str, total: &Totals) -> Self {
        let hour_decimals = match total.gpu_hours.capacity {
            ..100.0 => 2,
            ..10_000.0 => 1,
            _ => 0,
        };
        let money_decimals = if total.cost.unwrap_or(0.0) < 10_000.0 { 2 } else { 0 };
        Self { currency: currency.to_owned(), hour_decimals, money_decimals }
    }

    pub fn whole(currency: &str) -> Self {
        Self { currency: currency.to_owned(), hour_decimals: 0, money_decimals: 0 }
    }

    pub fn hour_scale(&self) -> f64 {
        10_f64.powi(self.hour_decimals as i32)
    }

    pub fn money_scale(&self) -> f64 {
        10_f64.powi(self.money_decimals as i32)
    }

    pub fn hours(&self, hours: f64) -> String {
        self.hour_units((hours * self.hour_scale()).round() as i64)
    }

    pub fn hour_units(&self, units: i64) -> String {
        grouped(units as f64 / self.hour_scale(), self.hour_decimals)
    }

    pub fn cost(&self, amount: Option<f64>) -> String {
        self.cost_units(amount.map(|amount| (amount * self.money_scale()).round() as i64))
    }

    pub fn cost_units(&self, units: Option<i64>) -> String {
        units.map_or(UNKNOWN.to_owned(), |units| self.money(units as f64 / self.money_scale(), self.money_decimals))
    }

    pub fn rate(&self, amount: f64) -> String {
        self.money(amount, if amount < 1_000.0 { 2 } else { 0 })
    }

    /// For a price that may be far below one cent.
    pub fn unit_price(&self, amount: f64) -> String {
        if amount < 0.1 { self.money(amount, 4) } else { self.rate(amount) }
    }

    /// With the digits that hours must be multiplied by to give the cost.
    pub fn exact_rate(&self, amount: f64) -> String {
        let is_in_cents = (amount * 100.0 - (amount * 100.0).round()).abs() < 1e-6;
        self.money(amount, if is_in_cents { 2 } else { 4 })
    }

    /// To the cent.
    pub fn exact(&self, amount: Option<f64>) -> String {
        amount.map_or(UNKNOWN.to_owned(), |amount| self.money(amount, 2))
    }

    pub fn of(&self, figure: &Figure) -> String {
        let Some(value) = figure.value else {
            return if figure.unit == Unit::Months { "never" } else { UNKNOWN }.to_owned();
        };
        let number = if value.fract() == 0.0 {
            grouped(value, 0)
        } else {
            format!("{}{}", if value < 0.0 { "-" } else { "" }, quantity(value.abs()))
        };
        let unit = match figure.unit {
            Unit::Count => return number,
            Unit::Factor => return grouped(value, 2),
            Unit::Ratio => return format!("{}%", grouped(value * 100.0, 1)),
            Unit::Money => return self.money(value, if value.abs() < 100.0 { 2 } else { 0 }),
            Unit::Seconds => "s",
            Unit::Minutes => "min",
            Unit::Days => "days",
            Unit::Months => "months",
            Unit::GpuMinutes => "GPU-minutes",
            Unit::GpuHours => "GPU-hours",
            Unit::Watts => "W",
            Unit::Kilowatts => "kW",
            Unit::KilowattHours => "kWh",
            Unit::Gibibytes => "GiB",
        };
        format!("{number} {unit}")
    }

    /// Estimates are shown without cents.
    pub fn saving(&self, amount: Option<f64>) -> String {
        amount.map_or(UNKNOWN.to_owned(), |amount| self.money(amount.round(), 0))
    }

    pub fn saving_range(&self, estimate: Estimate) -> String {
        format!("{} to {}", self.saving(estimate.low), self.saving(estimate.high))
    }

    /// The cost of a useful hour, or why there is none.
    pub fn per_useful_hour(&self, totals: &Totals) -> String {
        match (totals.cost_per_useful_gpu_hour, totals.gpu_hours.useful) {
            (Some(rate), _) => self.rate(rate),
            _ if totals.gpu_hours.allocated == 0.0 => String::new(),
            (None, Some(0.0)) => "no useful work".to_owned(),
            (None, _) => UNKNOWN.to_owned(),
        }
    }

    fn money(&self, amount: f64, decimals: usize) -> String {
        let (sign, number) = (if amount < 0.0 { "-" } else { "" }, grouped(amount.abs(), decimals));
        match self.currency.as_str() {
            "USD" => format!("{sign}${number}"),
            "EUR" => format!("{sign}€{number}"),
            "GBP" => format!("{sign}£{number}"),
            code => format!("{sign}{number} {code}"),
        }
    }
}

/// Marks money that rests on an indicative price.
pub fn starred(figure: String, is_indicative: bool) -> String {
    if is_indicative && figure.contains(|character: char| character.is_ascii_digit()) { figure + "*" } else { figure }
}

pub const STAR_NOTE: &str = "* These amounts assume indicative on-demand list prices. Set your own with \
    --gpu-price, or [[price]] in the settings.";

/// `2026-04-01T10:05:00+02:00` as `2026-04-01 10:05`.
pub fn minute(rfc3339: &str) -> String {
    rfc3339.chars().take(16).collect::<String>().replace('T', " ")
}

pub fn length(hours: f64) -> String {
    duration((hours * HOUR as f64).round() as Millis)
}

/// A wait in seconds.
pub fn wait(seconds: Option<f64>) -> String {
    seconds.map_or(UNKNOWN.to_owned(), |seconds| length(seconds / 3_600.0))
}

pub fn period(window: &Window) -> String {
    format!("{} to {} {} ({})", minute(&window.from), minute(&window.to), window.timezone, length(window.hours))
}

/// `2026-04` as `April 2026`.
pub fn month_name(month: &str) -> String {
    format!("{month}-01").parse::<Date>().map_or(month.to_owned(), |first| first.strftime("%B %Y").to_string())
}

/// The local day of an RFC 3339 time.
pub(crate) fn day_of(rfc3339: &str) -> Option<Date> {
    rfc3339.get(.."2026-04-01".len())?.parse().ok()
}

/// The last local day before an exclusive end.
pub(crate) fn last_day_before(rfc3339: &str) -> Option<Date> {
    let day = day_of(rfc3339)?;
    if rfc3339.contains("T00:00:00") { day.yesterday().ok() } else { Some(day) }
}

/// Such as `April 2026`, if the window is one whole calendar month.
pub(crate) fn whole_month(window: &Window) -> Option<String> {
    let first = day_of(&window.from).filter(|day| day.day() == 1 && window.from.contains("T00:00:00"))?;
    let is_whole = day_of(&window.to) == first.last_of_month().tomorrow().ok() && window.to.contains("T00:00:00");
    is_whole.then(|| first.strftime("%B %Y").to_string())
}

/// Blank where there is nothing of that kind.
pub fn money(figures: &Figures, amount: Option<f64>, is_indicative: bool) -> String {
    amount.map(|_| starred(figures.saving(amount), is_indicative)).unwrap_or_default()
}
