//! Where the link in a warning leads. Mail scanners follow links, so only the form changes anything.

use gputhrift_model::time::HOUR;
use gputhrift_model::words::{duration, printable};
use gputhrift_pipeline::reclaim::linked_notice;
use gputhrift_reclaim::Notice;
use maud::html;

use super::{layout, parts};
use crate::call::Call;
use crate::reclaiming;
use crate::reply::{Answer, Failure};

fn notice(call: &Call) -> Result<Notice, Failure> {
    let found = linked_notice(call.required("link")?, &mut call.site.store()?, call.site.now())?
        .filter(|notice| !notice.members.is_empty());
    found.ok_or_else(|| {
        Failure::new(410, "This link has expired, or its warning has been withdrawn or carried out.")
    })
}

pub fn ask(call: &Call) -> Answer {
    let notice = notice(call)?;
    let lengths =
        [HOUR, 4 * HOUR, 12 * HOUR].into_iter().filter(|&length| length < notice.keep).chain([notice.keep]);
    let lengths: Vec<(String, String)> =
        lengths.map(|length| (format!("{}s", length / 1_000), duration(length))).collect();
    let lengths: Vec<(&str, &str)> =
        lengths.iter().map(|(value, name)| (value.as_str(), name.as_str())).collect();
    let body = html! {
        section.narrow {
            h1 { "Keep " @if notice.members[0].is_slurm() { "job " } (printable(&notice.members[0].subject)) "?" }
            p {
                "It has been " @if notice.is_stuck { "stuck" } @else { "idle" } " since " (call.moment(notice.since))
                @if let Some(deadline) = notice.deadline { ", and will be stopped after " strong { (call.moment(deadline)) } } "."
            }
            ul { @for line in notice.evidence.iter().take(8) { li { (printable(line)) } } }
            form.fields method="post" action="/keep" {
                input type="hidden" name="link" value=[call.get("link")];
                (parts::choice("for", "For", Some("14400s"), &lengths))
                label { "Why" input name="reason" maxlength="150"; }
                button.primary { "Keep it" }
            }
        }
    };
    layout::page(call, "Keep a workload", body)
}

pub fn answer(call: &Call) -> Answer {
    let notice = notice(call)?;
    let until = reclaiming::keep(call, &notice.members[0], notice.keep)?;
    let told = html! { (printable(&notice.members[0].subject)) " is kept until " (call.moment(until)) ". If it is still idle then, you get a new warning." };
    layout::page(call, "Kept", layout::empty("Kept", told))
}
