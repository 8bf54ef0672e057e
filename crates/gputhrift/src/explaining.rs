//! `explain`, which must also work from a user's home directory, with no options.

use std::path::{Path, PathBuf};

use gputhrift_ledger::AccessScope;
use gputhrift_model::time::DAY;
use gputhrift_pipeline::explain::{locate, remote};
use gputhrift_pipeline::files::{DEFAULT_SETTINGS, SITE_SETTINGS, load_settings};
use gputhrift_pipeline::period::Period;
use gputhrift_pipeline::stored::DEFAULT_STORE;
use gputhrift_pipeline::{Audit, AuditOptions, Error, ExplainError, Inputs, Request, Settings};
use gputhrift_store::Store;

use crate::args::InputOptions;
use crate::output::Output;
use crate::progress::Bar;
use crate::{keeping, now};

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// `own` are the settings of `--config` or of the current folder. `names_settings` is whether `--config` was given.
pub fn explain(
    subject: &str,
    InputOptions { files, scope, sources }: InputOptions,
    (own, names_settings): (Settings, bool),
    output: &Output,
) -> Result<(), Error> {
    let names_a_source = sources.names_any(&files) || sources.store.is_some();
    let has_own = names_settings || [DEFAULT_SETTINGS, DEFAULT_STORE].iter().any(|file| Path::new(file).exists());
    let site = if names_a_source || has_own { None } else { site_settings(output)? };
    let is_from_the_site = site.is_some();
    let mut settings = site.unwrap_or(own);

    if let Some(server) = settings.explain.server.as_ref().filter(|_| !names_a_source) {
        let mut parameters = scope.into_parameters()?;
        parameters.push(("subject", subject.to_owned()));
        let token = variable("GPUTHRIFT_TOKEN");
        let answer = remote::ask(server, &settings.explain, token.as_deref(), parameters, output.usual_format())?;
        return output.write(&answer);
    }

    output.protect_inputs(&files)?;
    let inputs = keeping::inputs(files, sources, &mut settings, output)?;
    output.protect_inputs(&settings.site.tables)?;
    let request = scope.request(settings, now())?;
    if is_from_the_site {
        own_workload(&inputs, request, subject, output)
    } else {
        show(&inputs, request, subject, output)
    }
}

pub fn show(inputs: &Inputs, request: Request, subject: &str, output: &Output) -> Result<(), Error> {
    let explanation =
        Audit::run(inputs, request, AuditOptions::new(&Bar::default()).with_site_data())?.explain(subject)?;
    output.show(&explanation.warnings, |format| explanation.render(format))
}

/// A file that the environment names must exist, and the usual one may be absent.
fn site_settings(output: &Output) -> Result<Option<Settings>, Error> {
    let path = match std::env::var_os("GPUTHRIFT_SITE_CONFIG") {
        Some(named) => Some(PathBuf::from(named)).filter(|path| !path.as_os_str().is_empty()),
        None => Some(PathBuf::from(SITE_SETTINGS)).filter(|path| path.exists()),
    };
    let Some(path) = path else { return Ok(None) };
    output.protect_inputs(std::slice::from_ref(&path))?;
    load_settings(Some(&path)).map(Some)
}

/// This only keeps other people's work out of the way. Whoever can read the site's sources can read all of them.
fn own_workload(inputs: &Inputs, mut request: Request, subject: &str, output: &Output) -> Result<(), Error> {
    let user = variable("USER").or_else(|| variable("LOGNAME")).ok_or_else(|| {
        Error::BadInput("cannot tell whose workloads to show, because neither USER nor LOGNAME is set".to_owned())
    })?;
    if user != "root" {
        request.filter = request.filter.confined(AccessScope::of_user(&user));
    }
    // A site's store can hold years, of which only the workload's days are needed.
    if let Some(location) = inputs.store.as_ref().filter(|_| request.period == Period::ALL) {
        request.period = match locate(&mut Store::open(location)?, subject, &request.filter)? {
            Some(days) => Period::Between { from: Some(days.start), to: Some(days.end) },
            // The name may be one that only the settings give, such as a service's.
            None => Period::Last(30 * DAY),
        };
    }
    show(inputs, request, subject, output).map_err(|error| match error {
        Error::Explain(ExplainError::NotFound { .. }) => {
            Error::BadInput(format!("no workload `{subject}` that {user} may see has held a GPU"))
        }
        other => other,
    })
}
