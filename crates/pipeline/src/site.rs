//! Reads what a site knows beside its telemetry, for the levers and their calculators.

use gputhrift_ledger::Ledger;
use gputhrift_levers::traits;
use gputhrift_levers::whatif::Question;
use gputhrift_model::plan::Class;
use gputhrift_model::settings::Settings;
use gputhrift_model::warning::{Code, Warning};
use gputhrift_report::whatif::WhatIf;
use gputhrift_sources::site::SiteReader;
use gputhrift_sources::{Input, ReadOptions, prometheus};

use crate::{Error, Inputs};

pub(crate) fn read_tables<'a>(
    inputs: &Inputs,
    settings: &'a Settings,
    options: &'a ReadOptions,
) -> Result<SiteReader<'a>, Error> {
    let mut reader = SiteReader::new(options, &settings.autoscaling);
    inputs.site.iter().try_for_each(|input| reader.read(input))?;
    settings.site.tables.iter().try_for_each(|path| reader.read_path(path))?;
    Ok(reader)
}

/// Only if something serves. A report does not fail for want of these series.
pub(crate) fn ask_servers(reader: &mut SiteReader, inputs: &Inputs, ledger: &Ledger, settings: &Settings) {
    let serves = || {
        ledger.allocations.iter().any(|allocation| traits(settings, allocation).class == Some(Class::Serving))
    };
    let Some(window) = ledger.window.filter(|_| inputs.has_server() && serves()) else { return };
    for (url, server) in inputs
        .clusters
        .iter()
        .filter_map(|cluster| Some((cluster.prometheus.url.as_ref()?, &cluster.prometheus)))
    {
        if let Err(error) =
            prometheus::read_serving(url, server, &inputs.secrets, window, &mut reader.serving)
        {
            reader.warnings.push(Warning::new(
                Code::MissingSignal,
                format!("vLLM's and Triton's series could not all be read: {error}."),
            ));
        }
    }
}

pub fn what_if(question: &Question, mut settings: Settings) -> Result<WhatIf, Error> {
    let mut file = None;
    if let Question::Autoscaling(flags) = question {
        let own = &mut settings.autoscaling;
        own.seconds_per_token = flags.seconds_per_token.or(own.seconds_per_token);
        own.seconds_per_context_token =
            flags.seconds_per_context_token.unwrap_or(own.seconds_per_context_token);
        file = flags.requests.as_deref();
    }
    let options = ReadOptions::new(&settings);
    let mut reader = SiteReader::new(&options, &settings.autoscaling);
    file.iter().try_for_each(|path| reader.read(&Input::file(path)?))?;
    let (site, warnings) = reader.finish();
    let (lever, answer) = question.answer(&settings, &site.demands).map_err(Error::BadInput)?;
    Ok(WhatIf::new(lever, answer, &settings.currency, warnings))
}
