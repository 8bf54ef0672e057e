//! The page behind the link in a warning. Mail scanners follow links, so only submitting the form changes anything.

use gputhrift_model::time::{HOUR, Millis, SECOND};
use gputhrift_model::words::{duration, printable};
use gputhrift_pipeline::reclaim::{KeepOutcome, linked_notice};
use gputhrift_reclaim::{Keepable, Notice, RunRef};
use maud::{Markup, html};

use super::{layout, parts};
use crate::context::RequestContext;
use crate::lock::locked;
use crate::reclaiming::{self, USUAL_KEEP};
use crate::reply::{HttpError, HttpResult};

fn notice(context: &RequestContext) -> Result<Notice, HttpError> {
    let found = linked_notice(context.required("link")?, &mut context.config.store()?, context.config.now())?
        .filter(|notice| !notice.members.is_empty());
    found.ok_or_else(|| {
        HttpError::new(
            410,
            "This link has expired, or the warning was withdrawn, or the workload has already been stopped.",
        )
    })
}

/// The latest run knows how the policy changes with the time of day. An instance without one has only the notice.
fn keepable(context: &RequestContext, notice: &Notice) -> Keepable {
    let latest = locked(&context.state.reclaimed).clone();
    let is_it = |one: &&Keepable| one.runs.iter().map(RunRef::key).eq(notice.members.iter().map(RunRef::key));
    let known = latest.as_ref().and_then(|latest| latest.keepable.iter().find(is_it));
    known.cloned().unwrap_or_else(|| Keepable::of_notice(notice))
}

/// Says until when a workload is kept, and why that is not the time that was asked for.
pub fn confirmation(context: &RequestContext, subject: &str, outcome: KeepOutcome) -> Markup {
    html! {
        "Reclaim will not stop " (printable(subject)) " before " strong { (context.moment(outcome.until)) } ". "
        @if outcome.was_kept_longer { "It was already kept until then, so that time stands. " }
        @if outcome.is_limited { "Its policy allows no longer. " }
        "If the workload is still idle then, its owner gets a new warning."
    }
}

pub fn ask(context: &RequestContext) -> HttpResult {
    let notice = notice(context)?;
    let now = context.config.now();
    let longest = keepable(context, &notice).end(None, now, now, &context.config.settings().reclaim_config()) - now;
    let kept = reclaiming::recent_keep(context, &notice.members[0]);
    let value = |length: Millis| format!("{}s", (length / SECOND).max(1));
    let title = |length| format!("{}, until {}", duration(length), context.moment(now + length));
    let lengths = [HOUR, USUAL_KEEP, 12 * HOUR].into_iter().filter(|&length| length < longest).chain([longest]);
    let lengths = lengths.filter(|length| kept.is_none_or(|kept| now + length > kept.until));
    let lengths: Vec<(String, String)> = lengths.map(|length| (value(length), title(length))).collect();
    let lengths: Vec<(&str, &str)> = lengths.iter().map(|(value, name)| (value.as_str(), name.as_str())).collect();
    let body = html! {
        section.narrow {
            @let workload = &notice.members[0];
            h1 { "Keep " (workload.owner.kind.properties().noun) " " (printable(&workload.subject)) "?" }
            p {
                "This workload has been " @if notice.is_stuck { "stuck" } @else { "idle" }
                " since " (context.moment(notice.since))
                "."
                @if let Some(kept) = kept {
                    " It is already kept until " strong { (context.moment(kept.until)) } "."
                } @else if let Some(deadline) = notice.deadline {
                    " Unless you keep it, it will be stopped after " strong { (context.moment(deadline)) } "."
                }
            }
            ul { @for line in notice.evidence.iter().take(8) { li { (printable(line)) } } }
            @if !lengths.is_empty() {
                form.fields.single method="post" action="/keep" {
                    input type="hidden" name="link" value=[context.get("link")];
                    (parts::choice("for", "Keep for", Some(&value(USUAL_KEEP.min(longest))), &lengths))
                    label { "Reason" input name="reason" maxlength="150"; }
                    button.primary { "Keep running" }
                }
            }
        }
    };
    layout::page(context, "Keep a workload", body)
}

pub fn answer(context: &RequestContext) -> HttpResult {
    let notice = notice(context)?;
    let who = &notice.members[0];
    let message = confirmation(context, &who.subject, reclaiming::keep(context, &keepable(context, &notice), who)?);
    layout::page(context, "Workload kept", layout::empty("Workload kept", message))
}
