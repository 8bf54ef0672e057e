//! Keeps a wrong clock from skipping days or removing them.

use gputhrift_model::time::{self, DAY, MINUTE, Millis, utc_date};
use gputhrift_model::warning::{Code, Warning};
use gputhrift_model::words::{duration, moment};
use gputhrift_sources::clock;
use gputhrift_store::Rewind;

use super::run::SyncRun;
use crate::{Error, Inputs, Request};

/// Far less than the hours that every sync judges again, so a smaller difference loses nothing.
const TOLERANCE: Millis = 5 * MINUTE;

/// If this machine's clock is ahead of every source's, the request gets the latest of theirs.
pub fn check(inputs: &Inputs, request: &mut Request) -> Option<Warning> {
    let times = inputs.clusters.iter().filter_map(|cluster| clock::read(cluster, &inputs.secrets));
    let (source, theirs) = times.max_by_key(|&(_, time)| time)?;
    if request.now - theirs <= TOLERANCE {
        return None;
    }
    let message = format!(
        "This machine's clock is {} ahead of {source}'s clock, which says {}. The sync used {source}'s clock. \
         Correct the clock that is wrong.",
        duration(request.now - theirs),
        moment(theirs, &request.settings.timezone)
    );
    request.now = theirs;
    Some(Warning::new(Code::Stored, message))
}

impl SyncRun<'_> {
    /// A cursor in the future would make every sync skip the time up to it.
    pub(super) fn repair_cursor(&mut self) -> Result<(), Error> {
        let now = self.request.now;
        let Some(settled) = self.cursor.settled.filter(|&settled| settled > now) else { return Ok(()) };
        let zone = &self.request.settings.timezone;
        match self.store.rewind(&self.source, now, self.request.margin(), &self.catalog)? {
            Rewind::Done(cursor) => self.cursor = cursor,
            Rewind::Refused(last) => {
                return Err(Error::Failure(format!(
                    "the clock says {}, but the store has samples or jobs up to {}, so nothing was changed. \
                     Correct the clock. If the clock is right, `gputhrift store prune --from {}T00:00:00Z \
                     --before {}T00:00:00Z` removes those days",
                    moment(now, zone),
                    moment(last, zone),
                    utc_date(time::floor(last, DAY).min(time::floor(now, DAY) + DAY)),
                    utc_date(last + DAY)
                )));
            }
        }
        let message = format!(
            "An earlier sync ran with a clock that was ahead, and marked the time up to {} as read. This sync \
             undid that, and read the skipped time.",
            moment(settled, zone)
        );
        self.notices.push(Warning::new(Code::Stored, message));
        Ok(())
    }
}
