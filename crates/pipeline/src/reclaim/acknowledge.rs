//! The owner's acknowledgment, written with the caller's own credentials or through a signed link.

use gputhrift_model::keep::Keep;
use gputhrift_model::time::{self, DAY, Millis, SECOND};
use gputhrift_model::words::{duration, moment_with_zone};
use gputhrift_reclaim::{ActionError, Notice, RunRef, State};
use gputhrift_schedulers::settings::ClusterSettings;
use gputhrift_schedulers::{Controls, Scheduler, parse_subject};
use gputhrift_store::Store;

use crate::signing::Signer;
use crate::{Error, Settings};

/// `answer` is the duration and the reason, or `None` to withdraw an acknowledgment. Returns what to tell the owner.
pub fn acknowledge(
    subject: &str,
    answer: Option<(Millis, &str)>,
    settings: &Settings,
    now: Millis,
) -> Result<String, Error> {
    let (cluster, name) = subject.split_once(':').unwrap_or(("", subject));
    let Some((scheduler, owner)) = parse_subject(name) else {
        return Err(Error::BadInput(format!(
            "`{subject}` must be a Slurm job id such as 4711 or 4711_2, or namespace/pod"
        )));
    };
    let clusters = [cluster_for(cluster, scheduler, settings)?];
    let caps: Vec<Millis> = settings.reclaim.all_policies().map(|policy| policy.keep).collect();
    let keep = answer.map(|(length, reason)| request(length, reason, now));
    let who = RunRef { owner, ..RunRef::default() };
    Controls::new(&clusters).of(&who).and_then(|control| control.keep(&who, keep.as_ref())).map_err(from_action)?;
    let Some((length, _)) = answer else {
        return Ok(format!("The acknowledgment for {subject} is withdrawn, so reclaim can warn about it again."));
    };
    // The caller may not have the site's settings, so reclaim applies the cap, and this only mentions it.
    let cap = caps.into_iter().min().filter(|&cap| cap < length).map(|cap| {
        format!(
            " The reclaim policy may shorten this: the settings on this machine allow {} for each acknowledgment.",
            duration(cap)
        )
    });
    Ok(format!(
        "{subject} is acknowledged, and will be kept until {}.{}",
        moment_with_zone(now + length, &settings.timezone),
        cap.unwrap_or_default()
    ))
}

pub(super) fn request(length: Millis, reason: &str, now: Millis) -> Keep {
    Keep { until: Some(time::floor(now + length, SECOND)), ..Keep::new("", reason) }
}

pub(super) fn from_action(error: ActionError) -> Error {
    match error {
        ActionError::Refused(reason) => Error::BadInput(reason),
        ActionError::Failed(source) => Error::Failure(source.to_string()),
    }
}

pub(super) fn link(url: &str, signer: &Signer, notice: &Notice, now: Millis) -> String {
    format!("{url}/keep?link={}", signer.sign("keep", &notice.matter(), notice.deadline.unwrap_or(now) + DAY))
}

/// `None` if the link is forged or has expired, or its warning no longer stands.
pub fn linked_notice(link: &str, store: &mut Store, now: Millis) -> Result<Option<Notice>, Error> {
    let Some(matter) = Signer::of(store)?.open("keep", link, now) else { return Ok(None) };
    Ok(store.reclaim_state()?.into_iter().collect::<State>().notice_in(matter).cloned())
}

/// If the settings enable no such scheduler, this is the cluster that the caller's own commands reach.
fn cluster_for(name: &str, scheduler: &dyn Scheduler, settings: &Settings) -> Result<ClusterSettings, Error> {
    let mut unnamed = ClusterSettings {
        slurm: settings.slurm.clone(),
        kubernetes: settings.kubernetes.clone(),
        ..ClusterSettings::default()
    };
    if name.is_empty() && scheduler.is_enabled(&unnamed) {
        return Ok(unnamed);
    }
    let is_meant =
        |cluster: &&ClusterSettings| scheduler.is_enabled(cluster) && (name.is_empty() || cluster.name == name);
    let matching: Vec<_> = settings.cluster.iter().filter(is_meant).collect();
    match matching[..] {
        [only] => Ok(ClusterSettings { name: String::new(), ..only.clone() }),
        [] if name.is_empty() => {
            scheduler.set_enabled(&mut unnamed, true);
            Ok(unnamed)
        }
        [] => Err(Error::BadInput(format!("the settings have no [[cluster]] `{name}` that uses {}", scheduler.name()))),
        _ => {
            let names: Vec<&str> = matching.iter().map(|cluster| cluster.name.as_str()).collect();
            Err(Error::BadInput(format!(
                "write the subject as CLUSTER:SUBJECT, where CLUSTER is one of {}",
                names.join(", ")
            )))
        }
    }
}
