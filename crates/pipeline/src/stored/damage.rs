//! What a user is told about the parts of a store that cannot be read.

use gputhrift_model::time::{DAY, Millis, utc_date};
use gputhrift_model::warning::{Code, Warning};
use gputhrift_store::DamageReport;

/// Names the day, and the command that reads it again.
pub fn describe_day(day: Millis) -> String {
    format!(
        "The stored day {0} (UTC) is damaged, and some or all of its hours cannot be read. To replace the day, import \
         that day's files, or run `gputhrift sync --from {0}T00:00:00Z --to {1}T00:00:00Z` with the usual sources.",
        utc_date(day),
        utc_date(day + DAY)
    )
}

/// A damaged day counts as a gap, so that its month cannot be closed by mistake.
pub fn day_warning(day: Millis) -> Warning {
    Warning::new(Code::Gap, describe_day(day))
}

pub fn left_out_of_a_copy(damage: &DamageReport) -> Vec<Warning> {
    let mut warnings = Vec::new();
    for &day in &damage.days {
        warnings.push(Warning::new(Code::Gap, format!("One day is missing from the copy. {}", describe_day(day))));
    }
    for record in &damage.records {
        warnings.push(Warning::new(
            Code::Stored,
            format!("The copy does not include {record}, because that record is damaged."),
        ));
    }
    warnings
}
