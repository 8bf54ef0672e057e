//! The `gputhrift` command.

mod args;
mod explaining;
mod init;
mod keeping;
mod logging;
mod manual;
mod output;
mod planning;
mod progress;
mod reclaiming;
mod repeat;
mod reporting;
mod serving;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use gputhrift_model::time::Millis;
use gputhrift_model::words::printable;
use gputhrift_pipeline::Settings;
use gputhrift_pipeline::collect::{self, Collection};
use gputhrift_pipeline::files::{DEFAULT_SETTINGS, load_settings};
use gputhrift_pipeline::{Error, ErrorKind, doctor, site};

use crate::args::{Cli, Command, InputOptions, OutputFormat, StoreOptions, Task, WhatIf};
use crate::output::Output;
use crate::progress::Bar;

/// Building a ledger makes many small allocations on every core, which is slow with the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    hide_caught_panics();
    let outcome = match Cli::try_parse() {
        Ok(cli) => run(cli),
        Err(usage) if usage.use_stderr() => usage.exit(),
        Err(help) => output::after_writing(help.print()),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    output::note(&format!("error: {}", printable(&error.to_string())));
    ExitCode::from(match error.kind() {
        ErrorKind::BadInput => 2,
        ErrorKind::Failure => 1,
        ErrorKind::Breach => 3,
    })
}

fn run(cli: Cli) -> Result<(), Error> {
    let is_server = matches!(cli.command, Command::Serve(_) | Command::Demo { serve: true, .. });
    logging::start(cli.verbose, is_server)?;
    if cli.format == Some(OutputFormat::Focus)
        && !matches!(
            cli.command,
            Command::Report { .. }
                | Command::Demo { explain: None, .. }
                | Command::Store(StoreOptions { task: Task::Close { .. } | Task::Statement { .. }, .. })
        )
    {
        return Err(Error::BadInput("only a report or a statement can be written as FOCUS".to_owned()));
    }
    let output = Output::new(cli.format, cli.output.clone());
    if !matches!(cli.command, Command::Init { .. }) {
        output.protect_inputs(&[cli.config.clone().unwrap_or(DEFAULT_SETTINGS.into())])?;
    }
    let settings = || {
        let mut settings = load_settings(cli.config.as_deref())?;
        let named = settings.paths_mut().into_iter().map(|path| path.clone());
        output
            .protect_inputs(&named.chain([gputhrift_pipeline::stored::DEFAULT_STORE.into()]).collect::<Vec<_>>())
            .map(|()| settings)
    };
    let now = now();
    let prepare = |InputOptions { files, scope, sources }: InputOptions| {
        output.protect_inputs(&files)?;
        let mut settings = settings()?;
        let inputs = keeping::inputs(files, sources, &mut settings, &output)?;
        output.protect_inputs(&settings.site.tables)?;
        scope.request(settings, now).map(|request| (inputs, request))
    };
    match cli.command {
        Command::Report { input, layout } => {
            let (inputs, request) = prepare(input)?;
            reporting::report(&inputs, request, &layout, &output)
        }
        Command::Explain { subject, input } => {
            explaining::explain(&subject, input, (settings()?, cli.config.is_some()), &output)
        }
        Command::Capacity { options, input } => {
            let (inputs, request) = prepare(input)?;
            reporting::capacity(&inputs, request, options, &output)
        }
        Command::Doctor { input } => {
            let (inputs, request) = prepare(input)?;
            let diagnosis = doctor::examine(&inputs, request, &Bar::default())?;
            output.diagnosis(&diagnosis)
        }
        Command::Init { slurm_hooks: Some(folder), .. } => init::slurm_hook(&folder),
        Command::Init { recording_rules: Some(path), .. } => init::recording_rules(&path),
        Command::Init { files, sources, .. } => {
            init::settings(&cli.output.or(cli.config).unwrap_or(DEFAULT_SETTINGS.into()), files, sources, now)
        }
        Command::Collect { file, interval, length, listen, library } => {
            let collection = Collection { file: file.or(cli.output), listen, library, interval, length };
            collect::run(&collection, &|line| output::note(&printable(line)))
        }
        Command::Reclaim(options) => reclaiming::reclaim(*options, settings()?, &output),
        Command::Ack(options) => reclaiming::ack(&options, &settings()?, &output),
        Command::Sync(options) => keeping::sync(options, settings()?, &output),
        Command::Serve(options) => serving::serve(options, settings()?, &output),
        Command::Token(options) => serving::token(&options, &output),
        Command::Store(options) => keeping::store(options, settings()?, &output),
        Command::Plan(options) => planning::plan(*options, &prepare, &output),
        Command::Check { plan, workloads, emit } => {
            planning::check(&plan, workloads.as_deref(), emit.as_deref(), &settings()?.read_options(), &output)
        }
        Command::Whatif(WhatIf::Sharing(options)) => planning::what_if(*options, &prepare, &output),
        Command::Whatif(WhatIf::Other(calculator)) => {
            let answer = site::what_if(&calculator.0, &settings()?)?;
            output.show_with_warnings(&answer.warnings, |format| answer.render(format))
        }
        Command::Lint { files } => lint(&files, &settings()?, &output),
        Command::Demo { write, explain, serve, listen, scope, layout } => {
            let settings = cli.config.as_ref().map(|_| settings()).transpose()?;
            if serve {
                return serving::demo(settings, listen, scope);
            }
            reporting::demo(settings, write.as_deref(), explain.as_deref(), scope, &layout, &output)
        }
        Command::Schema { document } => output.write(&manual::schema(document)),
        Command::Completions { shell } => output.write(&manual::completions(shell)),
        Command::Man { write } => manual::man(write.as_deref(), &output),
        Command::Reference { subject } => output.write(&manual::reference(subject)),
    }
}

fn now() -> Millis {
    jiff::Timestamp::now().as_millisecond()
}

fn lint(files: &[PathBuf], settings: &Settings, output: &Output) -> Result<(), Error> {
    output.protect_inputs(files)?;
    let report = gputhrift_pipeline::lint::lint(files, settings)?;
    output.show(&[], |format| report.render(format))?;
    if report.linted.mistakes.is_empty() {
        Ok(())
    } else {
        Err(Error::Breach("the configuration has known mistakes".to_owned()))
    }
}

/// The table reader turns its libraries' panics on damaged files into errors, which need no backtrace.
fn hide_caught_panics() {
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !gputhrift_sources::table::is_catching_panics() {
            usual(panic);
        }
    }));
}
