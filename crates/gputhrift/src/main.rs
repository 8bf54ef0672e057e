//! The `gputhrift` command.

mod args;
mod output;
mod progress;

use std::process::ExitCode;

use clap::Parser;
use gputhrift_model::settings::Settings;
use gputhrift_model::words::printable;
use gputhrift_pipeline::demo::{Demo, MONTH_FILE};
use gputhrift_pipeline::files::load_settings;
use gputhrift_pipeline::{Audit, Error, Inputs, Request};
use gputhrift_report::{Explanation, Report};

use crate::args::{Cli, Command, Document, Layout};
use crate::output::Output;
use crate::progress::Bar;

fn main() -> ExitCode {
    hide_caught_panics();
    let Err(error) = run(Cli::parse()) else { return ExitCode::SUCCESS };
    output::note(&format!("error: {}", printable(&error.to_string())));
    ExitCode::from(match error {
        Error::BadInput(_) => 2,
        Error::Failure(_) => 1,
    })
}

fn run(cli: Cli) -> Result<(), Error> {
    let output = Output::new(cli.format, cli.output);
    let settings = || load_settings(cli.config.as_deref());
    let now = jiff::Timestamp::now().as_millisecond();
    match cli.command {
        Command::Report { files, sources, scope, layout } => {
            output.spare(&files)?;
            let mut settings = settings()?;
            let inputs = sources.inputs(files, &mut settings);
            output.report(&audit(&inputs, scope.request(settings, now)?)?, &layout)
        }
        Command::Explain { subject, files, sources, scope } => {
            output.spare(&files)?;
            let mut settings = settings()?;
            let inputs = sources.inputs(files, &mut settings);
            output.explanation(&audit(&inputs, scope.request(settings, now)?)?.explain(&subject)?)
        }
        Command::Demo { write, explain, scope, layout } => {
            // A site's own gputhrift.toml says nothing about the simulated fleet, unless it is asked for.
            let settings = if cli.config.is_some() { settings()? } else { Settings::default() };
            let demo = Demo::default();
            let request = scope.request(settings, demo.now())?;
            write.iter().try_for_each(|folder| demo.write(folder))?;
            show_demo(&audit(&demo.inputs(), request)?, explain.as_deref(), &layout, &output)?;
            if let Some(folder) = write {
                output::note(&format!(
                    "Wrote the inputs. Try: gputhrift report {}",
                    folder.join(MONTH_FILE).display()
                ));
            }
            Ok(())
        }
        Command::Schema { document: Document::Report } => output.write(&Report::schema()),
        Command::Schema { document: Document::Explain } => output.write(&Explanation::schema()),
    }
}

fn audit(inputs: &Inputs, request: Request) -> Result<Audit, Error> {
    Audit::run(inputs, request, &Bar::default())
}

fn show_demo(audit: &Audit, subject: Option<&str>, layout: &Layout, output: &Output) -> Result<(), Error> {
    match subject {
        Some(subject) => output.explanation(&audit.explain(subject)?),
        None => output.report(audit, layout),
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
