//! All that is remembered from one round to the next.

use std::collections::BTreeMap;

use gputhrift_model::keep::Keep;
use gputhrift_model::roster::control::RunRef;
use gputhrift_model::time::Millis;
use serde::{Deserialize, Serialize};

use crate::breaker::Breaker;
use crate::case::Case;
use crate::notice::{Notice, OutgoingNotice};
use crate::subject::key_of;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    /// By their subjects' keys.
    pub(crate) cases: BTreeMap<String, Case>,
    /// The notices that belong to no open warning, by their ids.
    pub(crate) outbox: BTreeMap<String, (String, OutgoingNotice)>,
    /// By source.
    pub(crate) breakers: BTreeMap<String, Breaker>,
}

/// One row of the store, which keeps it by the names of its fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Record {
    Case(String, Box<Case>),
    /// With the source that it is about.
    Letter(String, Box<OutgoingNotice>),
    Breaker(String, Breaker),
}

impl FromIterator<Record> for State {
    fn from_iter<I: IntoIterator<Item = Record>>(records: I) -> Self {
        let mut state = Self::default();
        for record in records {
            match record {
                Record::Case(key, case) => _ = state.cases.insert(key, *case),
                Record::Letter(source, letter) => state.post(&source, *letter),
                Record::Breaker(source, breaker) => _ = state.breakers.insert(source, breaker),
            }
        }
        state
    }
}

impl State {
    pub(crate) fn post(&mut self, source: &str, letter: OutgoingNotice) {
        self.outbox.insert(letter.notice.id(), (source.to_owned(), letter));
    }

    /// The open warning or notice with this [`Notice::matter`].
    pub fn notice_in(&self, matter: &str) -> Option<&Notice> {
        self.cases
            .values()
            .filter_map(|case| Some(&case.warning.as_ref()?.letter.notice))
            .find(|notice| notice.matter() == matter)
    }

    /// When exactly these requests to keep the runs of one subject first took effect, if they have.
    pub fn kept_since(&self, runs: &[RunRef], requests: &[Keep]) -> Option<Millis> {
        self.cases.get(&key_of(runs))?.kept_since(requests)
    }

    /// The rows that differ from those of `saved`, each with its name. `None` is one that has gone.
    pub fn changes_since(&self, saved: &Self) -> Vec<(String, Option<Record>)> {
        [
            changes("case", &self.cases, &saved.cases, |key, case| Record::Case(key, Box::new(case))),
            changes("letter", &self.outbox, &saved.outbox, |_, (source, letter)| {
                Record::Letter(source, Box::new(letter))
            }),
            changes("breaker", &self.breakers, &saved.breakers, Record::Breaker),
        ]
        .concat()
    }
}

fn changes<T: Clone + PartialEq>(
    kind: &str,
    now: &BTreeMap<String, T>,
    before: &BTreeMap<String, T>,
    record: impl Fn(String, T) -> Record,
) -> Vec<(String, Option<Record>)> {
    let changed = now.iter().filter(|&(key, value)| before.get(key) != Some(value));
    let changed = changed.map(|(key, value)| (key, Some(record(key.clone(), value.clone()))));
    let gone = before.keys().filter(|&key| !now.contains_key(key)).map(|key| (key, None));
    changed.chain(gone).map(|(key, record)| (format!("{kind} {}", crate::notice::digest([key])), record)).collect()
}
