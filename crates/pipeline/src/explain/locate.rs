//! Finds when a workload ran, without reading the store's hours.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use gputhrift_ledger::{Filter, RunNames};
use gputhrift_model::roster::SchedulerRecord;
use gputhrift_model::telemetry::Owner;
use gputhrift_model::time::{DAY, Interval, Millis};
use gputhrift_store::{DayDetail, Store};

use crate::Error;
use crate::stored::DaysSeen;

/// The newest unbroken series of stored days on which something had this name.
///
/// The tenant rules are not applied here, so the result may be another tenant's workload. Show nothing of it that was
/// not read again through the filter.
pub fn locate(store: &mut Store, name: &str, filter: &Filter) -> Result<Option<Interval>, Error> {
    NameIndex::default().locate(store, name, filter)
}

/// For each day that has been searched, the sorted hashes of the words in its names. A day is read again only if it
/// has every word of the name.
#[derive(Default)]
pub struct NameIndex(BTreeMap<Millis, (DaysSeen, Box<[u32]>)>);

impl NameIndex {
    /// See [`locate`].
    pub fn locate(&mut self, store: &mut Store, name: &str, filter: &Filter) -> Result<Option<Interval>, Error> {
        let only_user = filter.confines.as_ref().and_then(|confines| confines.user.as_ref());
        let is_meant = |owner: &Owner, record: Option<&SchedulerRecord>| {
            let subject = owner.subject().unwrap_or_default();
            RunNames { owner, tenant: owner.tenant_name(), subject: &subject, record, service: "" }
                .includes(name.trim())
                && only_user.is_none_or(|user| owner.user.is_empty() || *user == owner.user)
        };
        let mut found: Option<Interval> = None;
        let wanted: Vec<u32> = words(name).collect();
        for summary in store.days()?.chunks(1).rev() {
            let time = Interval::new(summary[0].start, summary[0].start + DAY);
            let known = self.0.get(&time.start).filter(|(seen, _)| seen.still_holds(summary));
            if known.is_some_and(|(_, words)| wanted.iter().any(|word| words.binary_search(word).is_err())) {
                if found.is_some() {
                    break;
                }
                continue;
            }
            let day = store.select(|day| (day == time).then_some(DayDetail::Holders))?.unpack()?;
            let runs = day.roster.runs.iter().map(|run| (&run.owner, Some(&run.record)));
            let mut all = runs.chain(day.owners.iter().map(|(owner, _)| (owner, None)));
            self.0.insert(time.start, (DaysSeen::now(summary), words_of(all.clone())));
            let has_it = all.any(|(owner, record)| is_meant(owner, record));
            if has_it {
                found = Some(found.map_or(time, |later| later.hull(time)));
            } else if found.is_some() {
                break;
            }
        }
        Ok(found)
    }
}

/// Every name of a run is made of these parts, with punctuation or spaces between them.
fn words_of<'a>(runs: impl Iterator<Item = (&'a Owner, Option<&'a SchedulerRecord>)>) -> Box<[u32]> {
    let mut all = Vec::new();
    for (owner, record) in runs {
        let subject = owner.subject().unwrap_or_default();
        let own = [&subject, &owner.workload, owner.tenant_name(), owner.kind.properties().noun];
        let recorded = record.into_iter().flat_map(|record| [&record.id, &record.name, &record.controller]);
        all.extend(own.into_iter().chain(recorded.map(String::as_str)).flat_map(words));
    }
    all.sort_unstable();
    all.dedup();
    all.as_slice().into()
}

fn words(text: &str) -> impl Iterator<Item = u32> {
    text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).map(|word| {
        let mut hasher = DefaultHasher::new();
        word.hash(&mut hasher);
        hasher.finish() as u32
    })
}
