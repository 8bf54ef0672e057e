//! Extends the recent pace of spending, with a range from how much the days differ.

/// The range in standard errors. It is wide because busy days follow each other. See docs/accuracy.md.
const STANDARD_ERRORS: f64 = 3.0;
/// Even steady work can change, so the range is at least this part of what is still to be spent.
const LEAST_RANGE: f64 = 0.1;
/// With fewer whole days, their deviation is taken to be as large as their mean.
const FEWEST_DAYS: usize = 3;

#[derive(Clone, Copy)]
pub struct Pace {
    pub daily: f64,
    deviation: f64,
    days: f64,
}

impl Pace {
    /// Takes each day's spend, with the part of the day that the data covers. `None` with less than a day in all.
    pub fn new(days: impl Iterator<Item = (f64, f64)>) -> Option<Self> {
        let days: Vec<(f64, f64)> = days.collect();
        let length = Some(days.iter().map(|&(_, known)| known).sum::<f64>()).filter(|&length| length >= 1.0 - 1e-9)?;
        let daily = days.iter().map(|&(spend, _)| spend).sum::<f64>() / length;
        let whole = days.iter().filter(|&&(_, known)| known == 1.0);
        let squares: Vec<f64> = whole.map(|(spend, _)| (spend - daily).powi(2)).collect();
        let deviation = match squares.len() {
            ..FEWEST_DAYS => daily,
            count => (squares.iter().sum::<f64>() / (count - 1) as f64).sqrt(),
        };
        Some(Self { daily, deviation, days: length })
    }

    /// The low, the expected and the high spend in this many more days.
    pub fn over(self, days: f64) -> [f64; 3] {
        let expected = self.daily * days;
        // The coming days vary, and the pace itself is only an estimate.
        let error = self.deviation * (days + days * days / self.days).sqrt();
        let range = (STANDARD_ERRORS * error).max(LEAST_RANGE * expected);
        [(expected - range).max(0.0), expected, expected + range]
    }
}
