//! The `gputhrift` command.

mod args;
mod keeping;
mod output;
mod planning;
mod progress;
mod reclaiming;
mod repeat;
mod reporting;
mod serving;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use gputhrift_model::settings::Settings;
use gputhrift_model::time::Millis;
use gputhrift_model::words::printable;
use gputhrift_pipeline::collect::{self, Collection};

use gputhrift_pipeline::files::{DEFAULT_SETTINGS, load_settings, write_whole};
use gputhrift_pipeline::{Error, Request, doctor, init, site};
use gputhrift_report::plan::{PlanCheck, PlanReport, SharingWhatIf};
use gputhrift_report::reclaim::{BacktestReport, ReclaimLog, ReclaimReport};
use gputhrift_report::store::{StoreStatus, Synced};
use gputhrift_report::{Diagnosis, Explanation, Report};
use gputhrift_sources::ReadOptions;

use crate::args::{Cli, Command, Document, Form, Reading, Sources, StoreOptions, Task, WhatIf};
use crate::output::Output;
use crate::progress::Bar;

/// A ledger is many small allocations on every core, which the system's allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    hide_caught_panics();
    let Err(error) = run(Cli::parse()) else { return ExitCode::SUCCESS };
    output::note(&format!("error: {}", printable(&error.to_string())));
    ExitCode::from(match error {
        Error::BadInput(_) => 2,
        Error::Failure(_) => 1,
        Error::Breach(_) => 3,
    })
}

fn run(cli: Cli) -> Result<(), Error> {
    if cli.format == Some(Form::Focus)
        && !matches!(
            cli.command,
            Command::Report { .. }
                | Command::Demo { explain: None, .. }
                | Command::Store(StoreOptions { task: Task::Close { .. } | Task::Statement { .. }, .. })
        )
    {
        return Err(Error::BadInput("only a report can be written as FOCUS".to_owned()));
    }
    let output = Output::new(cli.format, cli.output.clone());
    let settings = || load_settings(cli.config.as_deref());
    let now = now();
    let prepare = |Reading { files, scope, sources }: Reading| {
        output.spare(&files)?;
        let mut settings = settings()?;
        let inputs = keeping::inputs(files, sources, &mut settings, &output)?;
        output.spare(&settings.site.tables)?;
        scope.request(settings, now).map(|request| (inputs, request))
    };
    match cli.command {
        Command::Report { reading, layout } => {
            let (inputs, request) = prepare(reading)?;
            reporting::report(&inputs, request, &layout, &output)
        }
        Command::Explain { subject, reading } => {
            let (inputs, request) = prepare(reading)?;
            reporting::explain(&inputs, request, &subject, &output)
        }
        Command::Doctor { reading } => {
            let (inputs, request) = prepare(reading)?;
            let diagnosis = doctor::examine(&inputs, request, &Bar::default())?;
            output.diagnosis(&diagnosis)
        }
        Command::Init { slurm_hooks: Some(folder), .. } => {
            let path = init::write_slurm_hook(&folder)?;
            output::note(&format!("Wrote {}. Its first lines say how to install it.", path.display()));
            Ok(())
        }
        Command::Init { files, sources, .. } => {
            write_settings(&cli.output.or(cli.config).unwrap_or(DEFAULT_SETTINGS.into()), files, sources, now)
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
        Command::Check { plan, workloads, emit } => planning::check(
            &plan,
            workloads.as_deref(),
            emit.as_deref(),
            &ReadOptions::new(&settings()?),
            &output,
        ),
        Command::Whatif(WhatIf::Sharing(options)) => planning::what_if(*options, &prepare, &output),
        Command::Whatif(WhatIf::Other(question)) => {
            let answer = site::what_if(&question, settings()?)?;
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
        Command::Schema { document } => output.write(&match document {
            Document::Report => Report::schema(),
            Document::Explain => Explanation::schema(),
            Document::Doctor => Diagnosis::schema(),
            Document::Plan => PlanReport::schema(),
            Document::Check => PlanCheck::schema(),
            Document::Whatif => gputhrift_report::whatif::WhatIf::schema(),
            Document::Lint => gputhrift_report::lint::LintReport::schema(),
            Document::WhatifSharing => SharingWhatIf::schema(),
            Document::Sync => Synced::schema(),
            Document::StoreStatus => StoreStatus::schema(),
            Document::Reclaim => ReclaimReport::schema(),
            Document::Backtest => BacktestReport::schema(),
            Document::ReclaimLog => ReclaimLog::schema(),
        }),
    }
}

fn now() -> Millis {
    jiff::Timestamp::now().as_millisecond()
}

fn write_settings(path: &Path, files: Vec<PathBuf>, sources: Sources, now: Millis) -> Result<(), Error> {
    if path.is_file() {
        return Err(Error::BadInput(format!("{} exists; name another file with --output", path.display())));
    }
    let mut settings = Settings { timezone: jiff::tz::TimeZone::system(), ..Settings::default() };
    if sources.store.is_some() {
        return Err(Error::BadInput(
            "init looks for sources; name the store under [store] in the file that it writes".to_owned(),
        ));
    }
    let inputs = sources.inputs(files, &mut settings);
    let (text, found) = init::settings(inputs, Request::new(settings, now), &Bar::default());
    write_whole(path, |file| file.write_all(text.as_bytes()))?;
    found.iter().for_each(|line| output::note(&printable(line)));
    output::note(&format!("Wrote {}. Fill in its prices, then run `gputhrift doctor`.", path.display()));
    Ok(())
}

fn lint(files: &[PathBuf], settings: &Settings, output: &Output) -> Result<(), Error> {
    output.spare(files)?;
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
