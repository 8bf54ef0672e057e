//! Warning and stopping idle workloads, and what goes with that: the backtest, the owner's answer and the log.

mod answer;
mod backtest;
mod sight;
mod world;

use std::path::Path;
use std::time::Duration;

use gputhrift_actions::{Notifiers, Schedulers, TEMPLATES};
use gputhrift_model::prices::glob_matches;
use gputhrift_model::settings::{NotifierSettings, Settings};
use gputhrift_model::time::{END_OF_TIME, Interval, Millis};
use gputhrift_reclaim::{Entry, Mode, Notice, Round, State, Who};
use gputhrift_report::reclaim::{ReclaimLog, ReclaimReport};
use gputhrift_sources::Progress;
use gputhrift_store::{Location, Store};

pub use self::answer::{acknowledge, keep_for, linked_notice};
pub use self::backtest::{backtest, timing};
use self::world::Site;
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
    /// Those that an answer could keep.
    pub idle: Vec<Who>,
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
    let mut site = Site::new(inputs, request, mode, progress)?;
    let state: State = match (mode, location) {
        (Mode::DryRun, Some(location)) if site.is_of_the_present() => {
            Store::open(location)?.reclaim_state()?.into_iter().collect()
        }
        (Mode::DryRun, _) => State::default(),
        (_, location) => site.take_turn(
            location.ok_or_else(|| Error::BadInput("reclaim needs a store".to_owned()))?,
            WAIT_FOR_A_TURN,
        )?,
    };
    let mut outcome =
        Round::new(&mut site, &request.settings, mode, &source_name(&inputs.clusters), state).run()?;
    outcome.warnings.append(&mut site.warnings);
    let idle = outcome
        .assessed
        .iter()
        .filter(|one| one.verdict.idle().is_some())
        .flat_map(|one| &one.subject.members);
    Ok(Reclaimed {
        idle: idle.map(|member| member.who.clone()).collect(),
        has_failures: outcome.has_failures,
        report: ReclaimReport::new(outcome, mode, &request.settings),
    })
}

pub fn refuse_the_incomplete(inputs: &Inputs, request: &Request, mode: Mode) -> Result<(), Error> {
    let notifiers = &request.settings.notifier;
    let has_scheduler =
        inputs.clusters.iter().any(|cluster| cluster.slurm.enabled || cluster.kubernetes.enabled);
    let has_files =
        !inputs.streams.is_empty() || inputs.clusters.iter().any(|cluster| !cluster.files.is_empty());
    Err(Error::BadInput(
        match mode {
            _ if !inputs.has_server() && !has_files => "reclaim needs telemetry; give --prometheus URL, or files",
            Mode::DryRun => return Ok(()),
            _ if request.period != Period::ALL => "--notify and --enforce act on the present, and take no window",
            _ if notifiers.is_empty() => "nobody could be warned; add a [[notifier]] to the settings",
            Mode::Enforce if !has_scheduler => "--enforce needs a scheduler to act through; give --slurm or --kubernetes",
            Mode::Enforce if !notifiers.iter().any(NotifierSettings::counts) => {
                "nothing is cancelled without a warning that its owner is likely to see. Add a [[notifier]] of another kind, or \
                 give this one `counts = true`"
            }
            _ => return Ok(()),
        }
        .to_owned(),
    ))
}

/// Ends every halt, and returns how many there were.
pub fn resume(request: &Request, location: &Location, progress: &dyn Progress) -> Result<usize, Error> {
    Store::open(location)?;
    let inputs = Inputs::default();
    let mut site = Site::new(&inputs, request, Mode::DryRun, progress)?;
    let state = site.take_turn(location, WAIT_FOR_A_TURN)?;
    Ok(Round::new(&mut site, &request.settings, Mode::Notify, "", state).resume()?.len())
}

/// Of the filters, those that name an owner or a cluster apply.
pub fn log(request: &Request, location: &Location) -> Result<ReclaimLog, Error> {
    let ((from, to), filter) = (request.period.ends(request.now), &request.filter);
    if !(filter.nodes.is_empty() && filter.models.is_empty() && filter.labels.is_empty()) {
        return Err(Error::BadInput(
            "the log can be narrowed by --tenant, --user, --workload and --cluster".to_owned(),
        ));
    }
    let time = Interval::new(from.unwrap_or(0), to.unwrap_or(END_OF_TIME));
    let mut entries: Vec<Entry> = Store::open(location)?.reclaim_log(time)?;
    entries.retain(|entry| {
        let who = entry.who.clone().unwrap_or_default();
        let conditions = [
            (&filter.tenants, [&who.tenant; 2]),
            (&filter.users, [&who.owner.user; 2]),
            (&filter.workloads, [&who.subject, &who.owner.workload]),
            (&filter.clusters, [&who.cluster; 2]),
        ];
        time.contains(entry.at)
            && (filter.confines.is_none() || entry.who.is_some() && filter.keeps_tenant(&who.tenant))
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
    Notifiers::new(settings).map_err(Error::BadInput)
}

/// Whether a notifier took a test, or `None` if it needs a workload to write to.
pub type Trial = Option<Result<(), String>>;

pub fn test_notifiers(settings: &Settings, now: Millis) -> Result<Vec<(&str, Trial)>, Error> {
    let (notifiers, none) = (notifiers(settings)?, Schedulers::new(&[]));
    let test = Notice { raised: now, ..Notice::default() };
    let channels = notifiers.channels(&test, &none);
    let sent = |name: &str| {
        let channel = channels.iter().find(|channel| channel.name == name)?;
        Some(notifiers.send(&channel.name, &test, &none, now).map_err(|failure| failure.cause))
    };
    Ok(settings.notifier.iter().map(|own| (own.name(), sent(own.name()))).collect())
}

/// One that is there already is left as it is. Returns how many it wrote.
pub fn write_templates(folder: &Path) -> Result<usize, Error> {
    let missing: Vec<_> = TEMPLATES.iter().filter(|(name, _)| !folder.join(name).exists()).collect();
    let mut drafts = Drafts::default();
    missing.iter().try_for_each(|(name, text)| drafts.add_bytes(&folder.join(name), text.as_bytes()))?;
    drafts.commit().map(|()| missing.len())
}
