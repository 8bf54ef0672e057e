//! Warnings about what the store cannot provide for a window.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_ledger::{Calendar, Ledger, Listing};
use gputhrift_model::spelling::label;
use gputhrift_model::time::{DAY, HOUR, Interval, Millis};
use gputhrift_model::warning::{Code, Warning};
use gputhrift_model::words::{count, duration, moment, some_of};
use gputhrift_store::{DaySummary, ShardGap, StoredWindow, telemetry_gaps};
use jiff::tz::TimeZone;

use crate::Request;
use crate::period::Period;

const WARNINGS_OF_A_KIND: usize = 3;

/// Says whether the window's telemetry was synced as raw samples or as aggregates. `None` without telemetry.
pub fn path_note(window: &StoredWindow) -> Option<String> {
    let measured = || window.own_days().filter(|day| !day.measured.is_empty());
    let is_reduced = |day: &&DaySummary| day.warnings.iter().any(|warning| warning.code == Code::Reduced);
    measured().next().map(|_| match measured().filter(is_reduced).count() {
        0 => "synced as raw samples".to_owned(),
        reduced => {
            format!("synced by the reduced path on {reduced} of {}", count(measured().count(), "day"))
        }
    })
}

pub fn of_window(window: &StoredWindow, request: &Request, is_synced: bool) -> Vec<Warning> {
    let zone = &request.settings.timezone;
    let given = window.given();
    let mut warnings: Vec<Warning> = Vec::new();
    for warning in window.own_days().rev().flat_map(|day| &day.warnings) {
        if !warnings.contains(warning)
            && warnings.iter().filter(|known| known.code == warning.code).count() < WARNINGS_OF_A_KIND
        {
            warnings.push(warning.clone());
        }
    }
    let mut warn = |code: Code, message: String| warnings.push(Warning::new(code, message));
    if given != window.asked && !matches!(request.period, Period::Last(_)) {
        let [from, to] = [given.start, given.end].map(|at| moment(at, zone));
        warn(
            Code::Stored,
            format!("The store keeps whole hours, so the window was widened to run from {from} to {to}."),
        );
    }
    let calendar = Calendar::new(given, zone);
    let is_cut = |slot: Millis| {
        slot % HOUR == 0 || !window.present.contains(slot) || window.own_days().any(|day| day.odd_slots.contains(&slot))
    };
    if !calendar.cut(given).all(|(slot, _)| is_cut(slot)) {
        warn(
            Code::Stored,
            "In this time zone, days start in the middle of stored hours. Each hour is counted in the day on \
             which it starts. For exact days, sync with this time zone."
                .to_owned(),
        );
    }
    let thresholds = serde_json::to_value(request.settings.thresholds).unwrap_or_default();
    let differs =
        |used: &serde_json::Value| used.as_object().into_iter().flatten().any(|(key, value)| thresholds[key] != *value);
    let misjudged = window.own_days().filter(|day| day.thresholds.iter().any(differs)).count();
    if misjudged > 0 {
        warn(
            Code::Stored,
            format!(
                "The store has {} that used other thresholds than the current settings. Run `gputhrift sync \
                 --from` to reclassify the data that the sources still have.",
                count(misjudged, "day")
            ),
        );
    }
    let missing: Vec<Interval> = telemetry_gaps(&window.days).within(given).collect();
    if !missing.is_empty() {
        let listed = missing.iter().map(|gap| format!("{} from {}", duration(gap.length()), moment(gap.start, zone)));
        warn(
            Code::Gap,
            format!("The store has no telemetry for {}. GPU activity during that time is unknown.", some_of(listed)),
        );
    }
    let read_to = window.days.last().and_then(|day| day.read.hull()).map_or(0, |time| time.end);
    let wanted_to =
        if let Period::Between { to: Some(to), .. } = request.period { to.min(request.now) } else { request.now };
    if is_synced && wanted_to > read_to + 2 * HOUR {
        warn(
            Code::Gap,
            format!("The store ends at {}; run `gputhrift sync` to bring the store up to date.", moment(read_to, zone)),
        );
    }
    warnings
}

/// A shard that is behind counts as a gap, so that its month cannot be closed by mistake.
pub fn missing_shards(gaps: &[ShardGap], zone: &TimeZone) -> Vec<Warning> {
    let warning = |gaps: &[ShardGap]| {
        let ShardGap { cluster, time, .. } = &gaps[0];
        let message = format!(
            "The store lacks {} of the {} {}{}, starting at {}. The GPUs of {} are left out for that time, or have \
             unknown activity. Check that the sync of each shard is running. If that time is in the past, \
             sync it again with --from, for each of the shards that you now use.",
            duration(time.length()),
            if gaps.len() == 1 { "shard" } else { "shards" },
            some_of(gaps.iter().map(|gap| gap.shard.to_string())),
            if cluster.is_empty() { String::new() } else { format!(" of the cluster {cluster}") },
            moment(time.hull().unwrap_or_default().start, zone),
            if gaps.len() == 1 { "that shard" } else { "those shards" },
        );
        Warning::new(Code::Gap, message)
    };
    gaps.chunk_by(|a, b| (&a.cluster, &a.time) == (&b.cluster, &b.time)).map(warning).collect()
}

/// Each cluster may have a sync of its own, and one can stop unnoticed.
pub fn silent_clusters(ledger: &Ledger, zone: &TimeZone) -> Vec<Warning> {
    let mut ends: BTreeMap<&str, Millis> = BTreeMap::new();
    for record in ledger.cards.iter().filter(|record| record.listing != Listing::Implied) {
        let end = ends.entry(&record.card.cluster).or_default();
        *end = record.present.hull().unwrap_or_default().end.max(*end);
    }
    let latest = ends.values().copied().max().unwrap_or(0);
    let silent = ends.into_iter().filter(|&(cluster, end)| !cluster.is_empty() && end + DAY < latest);
    silent
        .map(|(cluster, end)| {
            Warning::new(
                Code::Gap,
                format!("The store has no data for the cluster {cluster} after {}.", moment(end, zone)),
            )
        })
        .collect()
}

pub fn lacking_labels(ledger: &Ledger, request: &Request) -> Vec<Warning> {
    let on_a_card = |key: &String| ledger.cards.iter().any(|record| record.card.labels.contains_key(key));
    let on_a_workload =
        |key: &String| ledger.allocations.iter().any(|allocation| label(&allocation.labels, key).is_some());
    let on_a_node = |key: &String| ledger.nodes.iter().any(|state| state.node.labels.contains_key(key));
    let filtered = request.filter.labels.iter().map(|(key, _)| key.clone()).filter(|key| !on_a_workload(key));
    let wanted: BTreeSet<String> = request.settings.price_labels().into_iter().chain(filtered).collect();
    let message = |key| {
        format!(
            "The store has not kept the label `{key}`. Add the label to `labels` in [store], then run \
             `gputhrift sync --from` to read the data again."
        )
    };
    wanted
        .iter()
        .filter(|key| !on_a_card(key) && !on_a_node(key))
        .map(|key| Warning::new(Code::Stored, message(key)))
        .collect()
}
