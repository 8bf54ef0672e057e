//! Hands a request's window and settings to the ledger builder.

use std::ops::{Deref, DerefMut};

use gputhrift_ledger::{CardRecord, Ledger};
use gputhrift_model::catalog::Catalog;
use gputhrift_model::telemetry::Card;
use gputhrift_model::time::{Interval, Millis};
use gputhrift_sources::judging::{JudgingError, JudgingOptions, LedgerBuilder, refuse_decades};
use gputhrift_sources::{Progress, Telemetry};

use crate::caveats;
use crate::error::Error;
use crate::request::Request;

impl From<JudgingError> for Error {
    fn from(error: JudgingError) -> Self {
        match error {
            JudgingError::Source(error) => error.into(),
            other => Self::BadInput(other.to_string()),
        }
    }
}

fn options(request: &Request) -> JudgingOptions<'_> {
    let settings = &request.settings;
    JudgingOptions {
        now: request.now,
        zone: &settings.timezone,
        thresholds: &settings.thresholds,
        limits: &settings.limits,
    }
}

pub fn refuse_the_future(from: Option<Millis>, request: &Request) -> Result<(), Error> {
    Ok(options(request).refuse_the_future(from)?)
}

/// `to` is the end that was asked for, or else that of the data.
pub fn refuse_long_window(from: Option<Millis>, to: Millis, request: &Request) -> Result<(), Error> {
    Ok(refuse_decades(from, to.min(request.now))?)
}

/// Corrects the schedulers' records by the other sources. Call this once all records are in the roster.
pub fn reconcile(telemetry: &mut Telemetry, request: &Request) {
    let mut roster = std::mem::take(&mut telemetry.roster);
    let census = telemetry.census();
    let data_end = roster.as_of.max(census.sampled.map(|sampled| sampled.end));
    let horizon = request.period.ends(request.now).1.max(data_end).unwrap_or(request.now).min(request.now);
    let reconciled = gputhrift_ledger::reconcile(census, &mut roster, horizon);
    telemetry.roster = roster;
    telemetry.warnings.extend(caveats::of_reconciled(&reconciled, &request.settings.timezone));
}

/// A [`LedgerBuilder`] that returns the pipeline's errors.
pub struct Frame<'a>(LedgerBuilder<'a>);

impl<'a> Frame<'a> {
    pub fn new(telemetry: &'a Telemetry, request: &'a Request) -> Result<Self, Error> {
        Ok(Self(LedgerBuilder::new(telemetry, options(request), |data_end| request.period.ends(data_end))?))
    }

    pub fn ledger(&self, catalog: &Catalog, progress: &dyn Progress) -> Result<Ledger, Error> {
        Ok(self.0.ledger(catalog, progress)?)
    }

    pub fn window(&self, cards: &[CardRecord]) -> Result<Option<Interval>, Error> {
        Ok(self.0.window(cards)?)
    }

    pub fn judge(
        &self,
        catalog: &Catalog,
        to_store: Option<&(dyn Fn(&Card) -> Interval + Sync)>,
        progress: &dyn Progress,
    ) -> Result<Vec<CardRecord>, Error> {
        Ok(self.0.judge(catalog, to_store, progress)?)
    }
}

impl<'a> Deref for Frame<'a> {
    type Target = LedgerBuilder<'a>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Frame<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
