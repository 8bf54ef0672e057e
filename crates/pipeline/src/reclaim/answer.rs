//! The owner's answer, written with the caller's own credentials, or through a signed link.

use gputhrift_actions::Schedulers;
use gputhrift_model::keep::Keep;
use gputhrift_model::settings::{ClusterSettings, Settings};
use gputhrift_model::telemetry::{Owner, WorkloadKind};
use gputhrift_model::time::{self, DAY, Millis, SECOND};
use gputhrift_model::words::{duration, moment_with_zone};
use gputhrift_reclaim::{Hindrance, Notice, State, Who};
use gputhrift_store::Store;

use crate::signing::Signer;
use crate::{Error, Inputs};

/// `answer` is for how long and why, or `None` to take one back. Returns what to tell the owner.
pub fn acknowledge(
    subject: &str,
    answer: Option<(Millis, &str)>,
    settings: &Settings,
    now: Millis,
) -> Result<String, Error> {
    let (cluster, name) = subject.split_once(':').unwrap_or(("", subject));
    let owner = match name.split_once('/') {
        Some((namespace, pod)) => Owner {
            kind: WorkloadKind::Pod,
            namespace: namespace.to_owned(),
            workload: pod.to_owned(),
            ..Owner::default()
        },
        None if name.starts_with(|first: char| first.is_ascii_digit()) => {
            Owner { kind: WorkloadKind::SlurmJob, workload: name.to_owned(), ..Owner::default() }
        }
        None => {
            return Err(Error::BadInput(format!(
                "`{subject}` should be a Slurm job id such as 4711 or 4711_2, or namespace/pod"
            )));
        }
    };
    let clusters = [scheduler(cluster, owner.kind, settings)?];
    let caps: Vec<Millis> = settings.reclaim.all_policies().map(|policy| policy.keep).collect();
    let keep = answer.map(|(length, reason)| request(length, reason, now));
    Schedulers::new(&clusters).keep(&Who { owner, ..Who::default() }, keep.as_ref()).map_err(as_error)?;
    let Some((length, _)) = answer else { return Ok(format!("{subject} is no longer kept.")) };
    // The caller may not have the site's settings, so reclaim applies the cap, and this only tells of it.
    let cap = caps.into_iter().min().filter(|&cap| cap < length).map(|cap| {
        format!(
            " The site may allow less: by the settings here, {} of idleness for each answer.",
            duration(cap)
        )
    });
    Ok(format!(
        "{subject} is kept until {}.{}",
        moment_with_zone(now + length, &settings.timezone),
        cap.unwrap_or_default()
    ))
}

fn request(length: Millis, reason: &str, now: Millis) -> Keep {
    Keep { until: Some(time::floor(now + length, SECOND)), ..Keep::new("", reason) }
}

fn as_error(hindrance: Hindrance) -> Error {
    match hindrance {
        Hindrance::Refused(cause) => Error::BadInput(cause),
        Hindrance::Failed(cause) => Error::Failure(cause),
    }
}

/// For the server, which has checked who asks, and writes with its own credentials to this very run.
pub fn keep_for(who: &Who, length: Millis, reason: &str, inputs: &Inputs, now: Millis) -> Result<(), Error> {
    Schedulers::new(&inputs.clusters).keep(who, Some(&request(length, reason, now))).map_err(as_error)
}

pub(super) fn link(url: &str, signer: &Signer, notice: &Notice, now: Millis) -> String {
    format!("{url}/keep?link={}", signer.sign("keep", &notice.matter(), notice.deadline.unwrap_or(now) + DAY))
}

/// `None` if the link is forged or has expired, or its warning no longer stands.
pub fn linked_notice(link: &str, store: &mut Store, now: Millis) -> Result<Option<Notice>, Error> {
    let Some(matter) = Signer::of(store)?.open("keep", link, now) else { return Ok(None) };
    Ok(store.reclaim_state()?.into_iter().collect::<State>().notice_in(matter).cloned())
}

/// Without any in the settings, it is the one that the caller's own commands reach.
fn scheduler(name: &str, kind: WorkloadKind, settings: &Settings) -> Result<ClusterSettings, Error> {
    let mut usual = ClusterSettings {
        slurm: settings.slurm.clone(),
        kubernetes: settings.kubernetes.clone(),
        ..ClusterSettings::default()
    };
    let has_it = |cluster: &ClusterSettings| {
        if kind == WorkloadKind::Pod { cluster.kubernetes.enabled } else { cluster.slurm.enabled }
    };
    let named: Vec<_> = settings
        .cluster
        .iter()
        .filter(|cluster| has_it(cluster) && (name.is_empty() || cluster.name == name))
        .collect();
    let names = || {
        settings
            .cluster
            .iter()
            .filter(|cluster| has_it(cluster))
            .map(|cluster| cluster.name.as_str())
            .collect::<Vec<_>>()
            .join(", ")
    };
    match named[..] {
        [] if !name.is_empty() => {
            return Err(Error::BadInput(format!(
                "the settings have no [[cluster]] `{name}` with that scheduler"
            )));
        }
        _ if name.is_empty() && has_it(&usual) => {}
        [only] => usual = ClusterSettings { name: String::new(), ..only.clone() },
        [] => (usual.slurm.enabled, usual.kubernetes.enabled) = (true, true),
        _ => {
            return Err(Error::BadInput(format!(
                "write the subject as CLUSTER:SUBJECT, with one of {}",
                names()
            )));
        }
    }
    Ok(usual)
}
