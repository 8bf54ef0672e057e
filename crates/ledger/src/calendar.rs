//! The slots that rows are kept in: UTC hours, cut again where a local day starts inside one.
//! A slot therefore lies in one local day and under one price.

use gputhrift_model::time::{self, HOUR, Interval, Millis};
use jiff::{civil::Date, tz::TimeZone};

#[derive(Clone, Debug, Default)]
pub struct Calendar {
    days: Vec<(Millis, Date)>,
}

impl Calendar {
    pub fn new(span: Interval, zone: &TimeZone) -> Self {
        let first = time::zoned(span.start, zone).date();
        let dates = std::iter::successors(Some(first), |date| date.tomorrow().ok());
        let days = dates.map_while(|date| Some((time::midnight(date, zone)?, date)));
        Self { days: days.take_while(|&(start, _)| start <= span.end).collect() }
    }

    pub fn slot_at(&self, at: Millis) -> Interval {
        let hour = at - at.rem_euclid(HOUR);
        let (today, tomorrow) = self.days.split_at(self.days.partition_point(|&(start, _)| start <= at));
        Interval::new(
            today.last().map_or(hour, |&(start, _)| start.max(hour)),
            tomorrow.first().map_or(hour + HOUR, |&(start, _)| start.min(hour + HOUR)),
        )
    }

    /// Cuts an interval into its slots: each slot's start, and the part of the interval inside it.
    pub fn cut(&self, interval: Interval) -> impl Iterator<Item = (Millis, Interval)> + '_ {
        let mut from = interval.start;
        let mut next_day = Millis::MIN;
        std::iter::from_fn(move || {
            // Within a day, each slot after the first starts on the hour.
            let slot = if from < next_day {
                Interval::new(from, next_day.min(from + HOUR))
            } else {
                next_day = self.next_day(from);
                self.slot_at(from)
            };
            let part = slot.intersect(Interval::new(from, interval.end))?;
            from = part.end;
            Some((slot.start, part))
        })
    }

    /// When the day after this moment's starts.
    pub fn next_day(&self, at: Millis) -> Millis {
        self.days.get(self.days.partition_point(|&(start, _)| start <= at)).map_or(Millis::MAX, |&(start, _)| start)
    }

    pub fn day_of(&self, at: Millis) -> Option<Date> {
        self.days[..self.days.partition_point(|&(start, _)| start <= at)].last().map(|&(_, date)| date)
    }
}

#[cfg(test)]
mod tests {
    use gputhrift_model::time::{DAY, MINUTE};

    use super::*;

    #[test]
    fn an_hour_is_cut_where_a_local_day_starts() {
        let calendar = Calendar::new(Interval::new(0, 2 * DAY), &TimeZone::get("Asia/Kolkata").unwrap());
        let midnight = 18 * HOUR + 30 * MINUTE;
        let slots: Vec<_> = calendar.cut(Interval::new(18 * HOUR + 1, 19 * HOUR + 1)).map(|(slot, _)| slot).collect();
        assert_eq!(slots, [18 * HOUR, midnight, 19 * HOUR]);
        assert_eq!([midnight - 1, midnight].map(|at| calendar.day_of(at).unwrap().day()), [1, 2]);
    }
}
