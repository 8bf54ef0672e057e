//! Single requests to the Prometheus API.

use std::collections::BTreeSet;

use gputhrift_model::time::{DAY, Interval, Millis, SECOND};
use serde::Deserialize;

use super::selector::Selector;
use crate::dcgm::{Reply, TimeSeries};
use crate::http::{Client, Refusal};

/// VictoriaMetrics ignores the times of a search of its index that is much longer than this.
pub const STRIDE: Millis = 30 * DAY;

pub struct Querier<'a> {
    pub client: &'a Client,
    pub allow_partial: bool,
}

/// The samples of one piece of a fetch, and what it took to get them.
#[derive(Default)]
pub struct Answer {
    pub series: Vec<TimeSeries>,
    pub tally: Tally,
}

#[derive(Default)]
pub struct Tally {
    pub queries: u64,
    /// The numbers that the server sent.
    pub values: u64,
    /// Of each card, on the reduced path.
    pub intervals: u64,
    pub raw_intervals: u64,
    pub used_rules: bool,
    /// Why a reply was incomplete, where the settings let that pass.
    pub partial: Option<String>,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.queries += other.queries;
        self.values += other.values;
        self.intervals += other.intervals;
        self.raw_intervals += other.raw_intervals;
        self.used_rules |= other.used_rules;
        self.partial = self.partial.take().or(other.partial);
    }

    fn count(&mut self, reply: Reply) -> Vec<TimeSeries> {
        let partial = reply.incompleteness();
        let series: Vec<TimeSeries> = reply.into_series().collect();
        let values = series.iter().map(|series| series.points.len() as u64).sum();
        self.add(Self { queries: 1, values, partial, ..Self::default() });
        series
    }
}

impl Querier<'_> {
    pub fn instant(&self, promql: &str, at: Millis) -> Result<Reply, Refusal> {
        self.get("query", promql, &[("time", at)])
    }

    pub fn raw(&self, selector: &Selector, times: Interval, answer: &mut Answer) -> Result<(), Refusal> {
        // Servers differ on whether a range holds its left edge, and VictoriaMetrics misses a series that begins on
        // its right edge at midnight. So ask for more, and cut it off.
        let end = (times.end + SECOND - 1) / SECOND * SECOND;
        let reply = self.instant(&format!("{selector}[{}s]", (end - times.start) / SECOND + 1), end)?;
        for mut series in answer.tally.count(reply) {
            series.points.retain(|&(at, _)| times.contains(at));
            answer.series.push(series);
        }
        Ok(())
    }

    /// The value at each step, from the first time to the last.
    pub fn steps(
        &self,
        promql: &str,
        (first, last): (Millis, Millis),
        step: Millis,
        tally: &mut Tally,
    ) -> Result<std::vec::IntoIter<TimeSeries>, Refusal> {
        let series = tally.count(self.get(
            "query_range",
            promql,
            &[("start", first), ("end", last), ("step", step)],
        )?);
        if series.iter().flat_map(|series| &series.points).any(|(at, _)| (at - first) % step != 0) {
            return Err(Refusal::Final(
                "the server moved the steps of a query; --reduce never avoids such queries".to_owned(),
            ));
        }
        Ok(series.into_iter())
    }

    /// From the server's index. `None` unless it surely gave them all. Some servers give more than is selected.
    pub fn label_values(
        &self,
        label: &str,
        selector: &Selector,
        times: Interval,
    ) -> Option<BTreeSet<String>> {
        #[derive(Deserialize)]
        struct Listing {
            data: Option<Vec<String>>,
            #[serde(default)]
            warnings: Vec<String>,
            #[serde(default, rename = "isPartial")]
            is_partial: bool,
        }
        /// VictoriaMetrics stops here without a word.
        const CUT_OFF: usize = 100_000;
        let mut values = BTreeSet::new();
        for start in (times.start..times.end).step_by(STRIDE as usize) {
            let search = search(selector, Interval::new(start, times.end.min(start + STRIDE)));
            let listing: Listing = self.client.get_once(&format!("label/{label}/values"), &search).ok()?;
            values.extend(listing.data.unwrap_or_default());
            (listing.warnings.is_empty() && !listing.is_partial && values.len() < CUT_OFF).then_some(())?;
        }
        Some(values)
    }

    fn get(&self, path: &str, promql: &str, times: &[(&str, Millis)]) -> Result<Reply, Refusal> {
        let allow_partial = self.allow_partial;
        let mut parameters = vec![("query", promql.to_owned())];
        parameters.extend(times.iter().map(|&(name, time)| (name, (time / SECOND).to_string())));
        parameters.extend([
            // Thanos, then VictoriaMetrics. Each server ignores the other's.
            ("partial_response", allow_partial.to_string()),
            ("max_source_resolution", "0s".to_owned()),
            ("deny_partial_response", u8::from(!allow_partial).to_string()),
            ("nocache", "1".to_owned()),
        ]);
        self.client.get(path, &parameters, |reply: &Reply| match reply.incompleteness() {
            _ if reply.status == "error" => Err(Refusal::Final(format!("the query failed: {}", reply.error))),
            _ if !reply.has_result() => {
                Err(Refusal::Final("the reply is not the Prometheus API's; check the URL".to_owned()))
            }
            Some(reason) if !allow_partial => Err(Refusal::Passing(
                format!("the reply is incomplete: {reason}; --allow-partial accepts that, with a warning"),
                None,
            )),
            _ => Ok(()),
        })
    }
}

/// The parameters of a search of the index.
pub fn search(selector: &Selector, times: Interval) -> [(&'static str, String); 3] {
    [
        ("match[]", selector.to_string()),
        ("start", (times.start / SECOND).to_string()),
        ("end", (times.end / SECOND + 1).to_string()),
    ]
}
