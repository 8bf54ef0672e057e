//! Tells the owner of a running workload, once, that it leaves most of its GPUs unused. Nothing here stops a workload.

use gputhrift_ledger::{Allocation, Ledger, State};
use gputhrift_levers::run_advice::{RunEvidence, Verdict};
use gputhrift_model::signal::FULL;
use gputhrift_model::telemetry::UNATTRIBUTED;
use gputhrift_model::time::{DAY, HOUR, Interval, Millis};
use gputhrift_notify::{Digest, Recipient};
use gputhrift_report::{Format, UnusedGpusNotice};
use gputhrift_sources::Silent;
use gputhrift_store::{Location, Store};

use super::LinkedRun;
use crate::outbox::{Outbox, Sent, plain_text};
use crate::period::Period;
use crate::signing::{Signer, sha256};
use crate::{Audit, Error, Inputs, Request, Settings};

const KIND: &str = "unused-gpus";
/// With older data, the workload may have ended or begun to use its GPUs.
const OLDEST_DATA: Millis = 2 * HOUR;
/// As long as the server's usual period, so that `sync` and `serve` judge a run alike.
const LOOKBACK: Millis = 30 * DAY;

/// Does nothing unless the notices are on and the store has recent data.
pub fn send_from_store(request: &Request, location: &Location) -> Result<Sent, Error> {
    let recent = Interval::new(request.now - OLDEST_DATA, request.now);
    if !request.settings.job_notices.enabled
        || !Store::open(location)?.days()?.iter().any(|day| day.measured.overlaps(recent))
    {
        return Ok(Sent::default());
    }
    let inputs = Inputs { store: Some(location.clone()), ..Inputs::default() };
    send(
        &Audit::run(&inputs, Request { period: Period::Last(LOOKBACK), ..request.clone() }, &Silent)?,
        request,
        location,
    )
}

/// The audit must reach the end of the store.
pub fn send(audit: &Audit, request: &Request, location: &Location) -> Result<Sent, Error> {
    let (settings, ledger) = (&request.settings, &audit.ledger);
    let end = ledger.measured.hull().unwrap_or_default().end;
    if !settings.job_notices.enabled || end + OLDEST_DATA < request.now {
        return Ok(Sent::default());
    }
    let mut outbox = Outbox::open(request, location)?;
    let signer = Signer::of(&mut outbox.store)?;
    for run in &ledger.allocations {
        let Some(unused) = unused_gpus(ledger, run, end, settings) else { continue };
        let user = Some(run.owner.user.clone()).filter(|user| !user.is_empty()).map(Recipient::User);
        let mut readers = user.into_iter().chain([Recipient::Tenant(run.tenant.clone())]);
        let Some(reader) = readers.find(|reader| !outbox.channels_to(reader).is_empty()) else { continue };
        let (id, channels) = (id(run), outbox.channels_to(&reader));
        if outbox.has_sent(&id, &channels)? {
            continue;
        }
        let linked = LinkedRun::of(run);
        let filter = linked.filter();
        let explanation = audit.explain_in(&audit.view_through(&filter), &run.subject)?;
        let notice = UnusedGpusNotice::new(&explanation, run.holdings.len() - unused, run.holdings.len());
        outbox.send_once(&id, &channels, || Digest {
            id: id.clone(),
            kind: KIND,
            reader: reader.clone(),
            title: notice.title.clone(),
            text: plain_text(|format| notice.render(format)),
            html: notice.render(Format::Html),
            link: settings.server.url.as_ref().map(|url| linked.link(url, &signer, request.now)),
        })?;
    }
    Ok(outbox.sent)
}

/// The number of the run's unused GPUs, if that calls for a notice. `end` is the end of the telemetry.
fn unused_gpus(ledger: &Ledger, run: &Allocation, end: Millis, settings: &Settings) -> Option<usize> {
    let (own, limits) = (&settings.job_notices, &settings.thresholds);
    let is_running = !run.has_ended && run.held.end + limits.sample_gap >= end;
    if !is_running || run.holdings.len() < 2 || run.tenant == UNATTRIBUTED {
        return None;
    }
    // Counted from the first work, because a job may prepare its data before it uses any GPU.
    let has_had_time = run.worked.is_some_and(|worked| end - worked.start >= own.after);
    // Once no GPU works, the run is a matter for reclaim, and the notice could not promise that it stays.
    let still_works = run.holdings.iter().any(|&id| {
        ledger
            .holding(id)
            .spans
            .states()
            .last()
            .is_some_and(|span| matches!(span.state, State::Working | State::Sparse))
    });
    let evidence = RunEvidence { ledger, run };
    let unused = evidence.unused_gpus().len();
    let is_enough = unused as i64 * i64::from(FULL) >= i64::from(own.unused_share) * run.holdings.len() as i64;
    let is_due = has_had_time && still_works && unused > 0 && is_enough;
    (is_due && evidence.advice(limits).verdict == Verdict::Change).then_some(unused)
}

/// The tasks of a job array, and the pods of a controller, share one notice. A requeued job gets no second one.
fn id(run: &Allocation) -> String {
    let controller = run.scheduler.as_ref().map(|record| &record.controller).filter(|name| !name.is_empty());
    let job = [&run.cluster, &run.tenant, &run.owner.user, controller.unwrap_or(&run.subject)].map(String::as_str);
    format!("{KIND}-{}", &sha256(&job.join("\0"))[..24])
}
