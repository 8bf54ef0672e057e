//! Replays policies over past data.

use gputhrift_model::settings::Policy;
use gputhrift_model::time::{MINUTE, Millis};
use gputhrift_model::warning::{Code, Warning};
use gputhrift_reclaim::backtest::{Backtest, Timing};
use gputhrift_report::reclaim::BacktestReport;
use gputhrift_sources::Progress;

use super::sight::watching;
use crate::period::length;
use crate::{Audit, Error, Inputs, Request};

/// Minutes before the warning. The cancel follows after as many again.
const USUAL_WARNINGS: [Millis; 5] = [15, 30, 60, 120, 240];

/// Such as `15m/30m`.
pub fn timing(text: &str) -> Result<Timing, &'static str> {
    let lengths = text
        .split_once('/')
        .and_then(|(warn, cancel)| length(warn.trim()).ok().zip(length(cancel.trim()).ok()));
    let timing = lengths.filter(|(warn, cancel)| warn < cancel).map(|(warn, cancel)| Timing { warn, cancel });
    timing.ok_or(
        "a timing is the stillness before the warning, and a longer one before the cancel, such as 15m/30m",
    )
}

pub fn backtest(
    inputs: &Inputs,
    request: Request,
    timings: &[Timing],
    every: Millis,
    progress: &dyn Progress,
) -> Result<BacktestReport, Error> {
    if every < MINUTE / 6 {
        return Err(Error::BadInput("a backtest takes --every 10s or longer".to_owned()));
    }
    let (mut audit, settings) =
        (Audit::run(&watching(inputs), request.clone(), progress)?, &request.settings);
    if inputs.store.is_some() {
        audit
            .ledger
            .cards
            .iter_mut()
            .for_each(|record| record.watch_by_spans(settings.thresholds.still_activity));
    }
    let (view, policy) = (audit.view(), settings.reclaim.over(Policy::default()));
    let backtest = Backtest { view: &view, settings, subjects: &audit.subjects(&view, None), every };
    let own = Timing { warn: policy.warn, cancel: policy.cancel.max(policy.warn + policy.notice) };
    let usual = USUAL_WARNINGS.map(|minutes| Timing { warn: minutes * MINUTE, cancel: 2 * minutes * MINUTE });
    let others = if timings.is_empty() { &usual } else { timings }
        .iter()
        .filter(|&&timing| timing != own || !settings.reclaim.policy.is_empty());
    let replays = [(own, backtest.replay(None))]
        .into_iter()
        .chain(others.map(|&timing| (timing, backtest.replay(Some(timing)))));

    let mut warnings = audit.caveats_for_reclaim(
        &view,
        &[Code::Unmeasured, Code::Gap, Code::Stored, Code::Retention, Code::Snapshot],
    );
    warnings.extend(inputs.store.is_some().then(|| {
        let message = "The store keeps spans and not samples, so this sees neither memory that grows nor a few missing samples. \
            A live run would spare those, and so cancel somewhat less.";
        Warning::new(Code::Stored, message)
    }));
    Ok(BacktestReport::new(&view, every, replays.collect(), warnings))
}
