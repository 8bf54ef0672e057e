//! Finds when a workload ran, without reading the store's hours.

use gputhrift_ledger::{Filter, RunNames};
use gputhrift_model::roster::SchedulerRecord;
use gputhrift_model::telemetry::Owner;
use gputhrift_model::time::{DAY, Interval};
use gputhrift_store::{DayDetail, Store};

use crate::Error;

/// The newest unbroken series of stored days on which something had this name.
///
/// The tenant rules are not applied here, so the result may be another tenant's workload. Show nothing of it that was
/// not read again through the filter.
pub fn locate(store: &mut Store, name: &str, filter: &Filter) -> Result<Option<Interval>, Error> {
    let only_user = filter.confines.as_ref().and_then(|confines| confines.user.as_ref());
    let is_meant = |owner: &Owner, record: Option<&SchedulerRecord>| {
        let subject = owner.subject().unwrap_or_default();
        RunNames { owner, tenant: owner.tenant_name(), subject: &subject, record, service: "" }.includes(name.trim())
            && only_user.is_none_or(|user| owner.user.is_empty() || *user == owner.user)
    };
    let mut found: Option<Interval> = None;
    for start in store.days()?.iter().rev().map(|day| day.start) {
        let time = Interval::new(start, start + DAY);
        let day = store.select(|day| (day == time).then_some(DayDetail::Holders))?.unpack()?;
        let has_it = day.roster.runs.iter().any(|run| is_meant(&run.owner, Some(&run.record)))
            || day.owners.iter().any(|(owner, _)| is_meant(owner, None));
        if has_it {
            found = Some(found.map_or(time, |later| later.hull(time)));
        } else if found.is_some() {
            break;
        }
    }
    Ok(found)
}
