//! Warning and stopping idle workloads, and what goes with that: the backtest, the owner's acknowledgment and the audit
//! log.

mod acknowledge;
mod backtest;
mod environment;
mod idle_time;
mod keeping;
mod snapshot;

use std::path::Path;
use std::time::Duration;

use gputhrift_model::patterns::glob_matches;
use gputhrift_model::time::{END_OF_TIME, Interval, Millis};
use gputhrift_notify::settings::NotifierSettings;
use gputhrift_notify::{Notifiers, TEMPLATES};
use gputhrift_reclaim::{AuditEntry, Keepable, Mode, Notice, Round, State};
use gputhrift_report::reclaim::{ReclaimLog, ReclaimReport};
use gputhrift_schedulers::{Controls, has_scheduler};
use gputhrift_sources::Progress;
use gputhrift_store::{Location, Store};

pub use self::acknowledge::{acknowledge, linked_notice};
pub use self::backtest::{backtest, timing};
use self::environment::LiveEnvironment;
pub use self::keeping::{KeepOutcome, keep_for};
use crate::Settings;
use crate::files::Drafts;
use crate::inputs::source_name;
use crate::period::Period;
use crate::{Error, Inputs, Request};

/// Copies for different clusters may share a store, and cron starts them all in the same second.
const WAIT_FOR_A_TURN: Duration = Duration::from_secs(60);

pub struct Reclaimed {
    pub report: ReclaimReport,
    /// A notifier or a scheduler failed.
    pub has_failures: bool,
    /// The subjects that their owners can keep, or have kept.
    pub keepable: Vec<Keepable>,
}

/// A dry run only reads the store, and needs none.
pub fn run(
    inputs: &Inputs,
    request: &Request,
    mode: Mode,
    location: Option<&Location>,
    progress: &dyn Progress,
) -> Result<Reclaimed, Error> {
    inputs.refuse_nothing()?;
    refuse_the_incomplete(inputs, request, mode)?;
    let mut environment = LiveEnvironment::new(inputs, request, mode, progress)?;
    let state: State = match (mode, location) {
        (Mode::DryRun, Some(location)) if environment.is_of_the_present() => {
            Store::open(location)?.reclaim_state()?.into_iter().collect()
        }
        (Mode::DryRun, _) => State::default(),
        (_, location) => environment
            .take_turn(location.ok_or_else(|| Error::BadInput("reclaim needs a store".to_owned()))?, WAIT_FOR_A_TURN)?,
    };
    let mut outcome =
        Round::new(&mut environment, &request.settings.reclaim_config(), mode, &source_name(&inputs.clusters), state)
            .run()?;
    outcome.warnings.append(&mut environment.warnings);
    if mode == Mode::DryRun {
        idle_time::trace_back(&mut outcome, &mut environment, request);
    }
    Ok(Reclaimed {
        has_failures: outcome.has_failures,
        keepable: keeping::keepable(&outcome, &request.settings.reclaim_config()),
        report: ReclaimReport::new(outcome, mode, &request.settings.reclaim_config()),
    })
}

pub fn refuse_the_incomplete(inputs: &Inputs, request: &Request, mode: Mode) -> Result<(), Error> {
    let notifiers = &request.settings.notifier;
    let has_scheduler = inputs.clusters.iter().any(has_scheduler);
    let has_files = !inputs.streams.is_empty() || inputs.clusters.iter().any(|cluster| !cluster.files.is_empty());
    let problem = if !inputs.has_server() && !has_files {
        "reclaim needs telemetry; give --prometheus URL, or name files"
    } else if mode == Mode::DryRun {
        return Ok(());
    } else if request.period != Period::ALL {
        "--notify and --enforce act on the present, so they cannot be combined with a time window"
    } else if notifiers.is_empty() {
        "there is no way to warn owners; add a [[notifier]] to the settings"
    } else if mode == Mode::Enforce && !has_scheduler {
        "--enforce needs a scheduler that can stop workloads; give --slurm or --kubernetes"
    } else if mode == Mode::Enforce && !notifiers.iter().any(NotifierSettings::counts) {
        "--enforce needs a notifier whose warnings owners are likely to see. Add a [[notifier]] of another \
         kind, or set `counts = true` on an existing one"
    } else {
        return Ok(());
    };
    Err(Error::BadInput(problem.to_owned()))
}

/// Ends every halt and allows failed stops again. Returns for how many sources that changed anything.
pub fn resume(request: &Request, location: &Location, progress: &dyn Progress) -> Result<usize, Error> {
    Store::open(location)?;
    let inputs = Inputs::default();
    let mut environment = LiveEnvironment::new(&inputs, request, Mode::DryRun, progress)?;
    let state = environment.take_turn(location, WAIT_FOR_A_TURN)?;
    Ok(Round::new(&mut environment, &request.settings.reclaim_config(), Mode::Notify, "", state).resume()?.len())
}

/// Of the filters, those that name an owner or a cluster apply.
pub fn log(request: &Request, location: &Location) -> Result<ReclaimLog, Error> {
    let (from, to) = request.period.ends(request.now);
    let filter = &request.filter;
    if !(filter.nodes.is_empty() && filter.models.is_empty() && filter.labels.is_empty()) {
        return Err(Error::BadInput(
            "the log can be filtered only by --tenant, --user, --workload and --cluster".to_owned(),
        ));
    }
    let time = Interval::new(from.unwrap_or(0), to.unwrap_or(END_OF_TIME));
    let mut entries: Vec<AuditEntry> = Store::open(location)?.reclaim_log(time)?;
    entries.retain(|entry| {
        let who = entry.who.clone().unwrap_or_default();
        let conditions =
            [(&filter.workloads, [&who.subject, &who.owner.workload]), (&filter.clusters, [&who.cluster; 2])];
        time.contains(entry.at)
            && (filter.confines.is_none() || entry.who.is_some())
            && filter.keeps_user(&who.tenant, &who.owner.user)
            && conditions.iter().all(|(patterns, names)| {
                patterns.is_empty()
                    || patterns.iter().any(|pattern| names.iter().any(|name| glob_matches(pattern, name)))
            })
    });
    Ok(ReclaimLog::new(&entries, &request.settings.timezone))
}

pub fn check_notifiers(settings: &Settings) -> Result<(), Error> {
    notifiers(settings).map(drop)
}

fn notifiers(settings: &Settings) -> Result<Notifiers<'_>, Error> {
    if settings.notifier.is_empty() {
        return Err(Error::BadInput("the settings have no [[notifier]]".to_owned()));
    }
    Notifiers::load(&settings.notifier, &settings.reclaim_config()).map_err(Error::bad_input)
}

/// Whether a notifier took a test, or `None` if it needs a workload to write to.
pub type NotifierTest = Option<Result<(), String>>;

pub fn test_notifiers(settings: &Settings, now: Millis) -> Result<Vec<(&str, NotifierTest)>, Error> {
    let notifiers = notifiers(settings)?;
    let none = Controls::new(&[]);
    let test = Notice { raised: now, ..Notice::default() };
    let channels = notifiers.channels(&test, &none);
    let sent = |name: &str| {
        let channel = channels.iter().find(|channel| channel.name == name)?;
        Some(notifiers.send(&channel.name, &test, &none, now).map_err(|failure| failure.cause))
    };
    Ok(settings.notifier.iter().map(|own| (own.name(), sent(own.name()))).collect())
}

/// Does not overwrite a template that exists. Returns how many were written.
pub fn write_templates(folder: &Path) -> Result<usize, Error> {
    let missing: Vec<_> = TEMPLATES.iter().filter(|(name, _)| !folder.join(name).exists()).collect();
    let mut drafts = Drafts::default();
    for (name, text) in missing.iter() {
        drafts.add_bytes(&folder.join(name), text.as_bytes())?;
    }
    drafts.commit().map(|()| missing.len())
}
