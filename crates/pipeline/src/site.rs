//! Reads what a site knows beside its telemetry, for the levers and their calculators.

use gputhrift_levers::whatif::Calculation;
use gputhrift_model::catalog::Catalog;
use gputhrift_model::site::SiteData;
use gputhrift_model::telemetry::Card;
use gputhrift_report::whatif::WhatIf;
use gputhrift_sources::site::SiteReader;
use gputhrift_sources::{Input, ReadOptions};

use crate::Settings;
use crate::{Error, Inputs, plan};

pub(crate) fn read_tables<'a>(
    inputs: &Inputs,
    settings: &'a Settings,
    options: &'a ReadOptions,
) -> Result<SiteReader<'a>, Error> {
    let mut reader = SiteReader::new(options, settings.levers.autoscaling.token_times());
    for input in &inputs.site {
        reader.read(input)?;
    }
    for path in &settings.site.tables {
        reader.read_path(path)?;
    }
    Ok(reader)
}

pub fn what_if(calculation: &Calculation, settings: &Settings) -> Result<WhatIf, Error> {
    let config = settings.lever_config();
    let catalog = Catalog::with(&settings.gpu);
    let prices = plan::price_lookup(settings.price_book(None), jiff::Timestamp::now().as_millisecond());
    let own_price = |name: &str| {
        let price = prices(&Card { model: name.to_owned(), ..Card::default() }, catalog.find(name).model())?;
        (!price.is_indicative).then_some(price.amount)
    };
    let (calculation, about_prices) = calculation.with_prices(own_price).map_err(Error::bad_input)?;
    let (site, warnings) = match calculation.inputs.table(&config) {
        Some(table) => {
            let options = settings.read_options();
            let mut reader = SiteReader::new(&options, table.tokens);
            reader.read(&Input::file(table.path)?)?;
            reader.finish()
        }
        None => (SiteData::default(), Vec::new()),
    };
    let mut answer = calculation.answer(&config, &site).map_err(Error::bad_input)?;
    answer.assumptions.extend(about_prices);
    Ok(WhatIf::new(calculation.lever, answer, &settings.currency, warnings))
}
