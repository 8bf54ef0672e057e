//! From inputs to a ledger, and from there to a report or an explanation.

use std::collections::BTreeSet;
use std::path::PathBuf;

use gputhrift_ledger::{Calendar, Dimension, Filter, Judge, Ledger, View, cadence};
use gputhrift_levers::Horizon;
use gputhrift_model::catalog::Catalog;
use gputhrift_model::prices::PriceBook;
use gputhrift_model::settings::Settings;
use gputhrift_model::time::{DAY, END_OF_TIME, HOUR, Interval, Millis};
use gputhrift_model::units::Rate;
use gputhrift_model::warning::{Code, Warning};
use gputhrift_model::words;
use gputhrift_report::{Context, Explanation, Report, Source};
use gputhrift_sources::prometheus::{self, Secrets, Wanted};
use gputhrift_sources::{Collector, Input, Progress, ReadOptions, Telemetry, Work, read_inputs, read_paths};
use rayon::prelude::*;

use crate::caveats;
use crate::error::Error;
use crate::period::Period;

/// One stray timestamp would otherwise fill memory with decades of unmeasured hours.
const LONGEST_WINDOW: Millis = 3_660 * DAY;

#[derive(Clone, Default)]
pub struct Inputs {
    pub paths: Vec<PathBuf>,
    pub streams: Vec<Input>,
    pub prometheus: Option<(String, Secrets)>,
    pub simulated: bool,
}

#[derive(Clone)]
pub struct Request {
    pub settings: Settings,
    pub period: Period,
    pub gpu_price: Option<Rate>,
    pub filter: Filter,
    pub now: Millis,
}

pub struct Audit {
    pub ledger: Ledger,
    request: Request,
    catalog: Catalog,
    prices: PriceBook,
    sources: Vec<Source>,
    warnings: Vec<Warning>,
    simulated: bool,
    horizon: Horizon,
}

impl Request {
    pub fn new(settings: Settings, now: Millis) -> Self {
        Self { settings, period: Period::ALL, gpu_price: None, filter: Filter::default(), now }
    }

    pub fn read_options(&self) -> ReadOptions {
        let mut options = ReadOptions::new(&self.settings);
        options.card_labels.extend(self.filter.labels.iter().map(|(key, _)| key.clone()));
        options
    }

    /// How much time beside the window can change a verdict or a saving inside it.
    fn margin(&self) -> Millis {
        let Settings { thresholds, idle, .. } = &self.settings;
        let longest_rule = thresholds.idle_window.max(thresholds.dormant_after).max(thresholds.stuck_after);
        (idle.grace + idle.wait + longest_rule).max(2 * HOUR)
    }
}

impl Audit {
    pub fn run(inputs: &Inputs, request: Request, progress: &dyn Progress) -> Result<Self, Error> {
        Self::run_with(inputs, request.read_options(), request, progress)
    }

    pub fn run_with(
        inputs: &Inputs,
        options: ReadOptions,
        mut request: Request,
        progress: &dyn Progress,
    ) -> Result<Self, Error> {
        let collector = Collector::new(options);
        read_paths(&inputs.paths, &collector, progress)?;
        read_inputs(&inputs.streams, &collector, progress)?;
        let mut more_follows = false;
        if let Some((url, secrets)) = &inputs.prometheus {
            let (from, to) = request.period.ends(request.now);
            request.period = Period::Between { from, to };
            refuse_the_future(from, &request)?;
            let wanted =
                Wanted { from, to: to.unwrap_or(request.now), margin: request.margin(), now: request.now };
            more_follows = wanted.to + wanted.margin < wanted.now;
            prometheus::read(url, &request.settings.prometheus, secrets, wanted, &collector, progress)?;
        }
        let mut telemetry = collector.finish()?;
        let catalog = Catalog::with(&request.settings.gpu);
        let ledger = judge(&telemetry, &catalog, &request, progress)?;
        let mut warnings = std::mem::take(&mut telemetry.warnings);
        warnings.extend(telemetry.collisions());
        if inputs.prometheus.is_some() && request.period != Period::ALL {
            warnings.extend(caveats::cut_at_the_edges(&ledger, telemetry.census()));
        }
        let horizon =
            Horizon { at: telemetry.census().sampled.unwrap_or_default().end.min(request.now), more_follows };
        if let Some(sampled) =
            telemetry.census().sampled.filter(|sampled| sampled.end > request.now + HOUR / 4)
        {
            let last = words::moment(sampled.end, &request.settings.timezone);
            warnings.push(Warning::new(Code::Coverage, format!("The samples run to {last}, which is in the future; those after now are left out. Check --timezone.")));
        }
        let sources = telemetry.origins.into_iter().map(|origin| Source {
            name: origin.name,
            format: origin.format,
            samples: origin.samples,
            notes: origin.notes,
        });
        let prices = PriceBook::new(&request.settings, request.gpu_price);
        Ok(Self {
            ledger,
            request,
            catalog,
            prices,
            sources: sources.collect(),
            warnings,
            simulated: inputs.simulated,
            horizon,
        })
    }

    pub fn view(&self) -> View<'_> {
        View::new(&self.ledger, &self.prices, &self.request.filter, &self.request.settings.timezone)
    }

    pub fn report(&self, by: &[Dimension]) -> Report {
        let view = self.view();
        Report::new(&view, by, self.context(&view))
    }

    /// `name` is a subject, or a workload's name where only one subject has it.
    pub fn explain(&self, name: &str) -> Result<Explanation, Error> {
        let whole = self.view();
        let allocations =
            || whole.holdings().map(|(_, holding)| &self.ledger.allocations[holding.allocation]);
        let subjects: BTreeSet<&str> = allocations().map(|allocation| allocation.subject.as_str()).collect();
        let namesakes: BTreeSet<&str> = allocations()
            .filter(|allocation| allocation.owner.workload == name)
            .map(|allocation| allocation.subject.as_str())
            .collect();
        let subject = match namesakes.first() {
            _ if subjects.contains(name) => name,
            Some(only) if namesakes.len() == 1 => only,
            Some(_) => {
                return Err(Error::BadInput(format!(
                    "several workloads are called `{name}`: {}",
                    words::some_of(&namesakes)
                )));
            }
            None => name,
        };
        let filter = Filter { subject: Some(subject.to_owned()), ..self.request.filter.clone() };
        let view = View::new(&self.ledger, &self.prices, &filter, whole.zone);
        Explanation::new(&view, &self.request.settings.thresholds, self.context(&view)).ok_or_else(|| {
            let hint = match words::closest(name, subjects.iter().copied()) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => "`gputhrift report --by workload` lists those that did".to_owned(),
            };
            Error::BadInput(format!("no workload `{name}` held a GPU in this window; {hint}"))
        })
    }

    fn context(&self, view: &View) -> Context {
        let mut warnings = self.warnings.clone();
        warnings.extend(caveats::of(view, &self.request.settings, &self.catalog, &self.warnings));
        warnings.sort();
        warnings.dedup();
        Context {
            assessment: gputhrift_levers::assess(view, &self.request.settings, self.horizon),
            sources: self.sources.clone(),
            warnings,
            simulated: self.simulated,
        }
    }
}

fn refuse_the_future(from: Option<Millis>, request: &Request) -> Result<(), Error> {
    match from.filter(|&from| from >= request.now) {
        Some(from) => Err(Error::BadInput(format!(
            "the window starts at {}, which is in the future",
            words::moment(from, &request.settings.timezone)
        ))),
        None => Ok(()),
    }
}

fn judge(
    telemetry: &Telemetry,
    catalog: &Catalog,
    request: &Request,
    progress: &dyn Progress,
) -> Result<Ledger, Error> {
    let (census, zone) = (telemetry.census(), &request.settings.timezone);
    let mut cadences = (0..census.cards.len())
        .filter_map(|card| telemetry.series(card).map(|series| cadence(&series)).transpose());
    let fleet_cadence = cadences.next().transpose()?;
    let sampled = census.sampled.unwrap_or_default();
    let (from, to) = request.period.ends((sampled.end - 1 + fleet_cadence.unwrap_or(1)).min(request.now));
    refuse_the_future(from, request)?;
    let bounds = Interval::new(from.unwrap_or(0), to.unwrap_or(END_OF_TIME).min(request.now));
    let data = format!(
        "the samples run from {} to {}",
        words::moment(sampled.start, zone),
        words::moment(sampled.end, zone)
    );
    if sampled.intersect(bounds).is_some_and(|used| used.length() > LONGEST_WINDOW) {
        return Err(Error::BadInput(format!(
            "{data}, which is over ten years; if one has a wrong time, --from and --to leave it out"
        )));
    }

    // A last sample stands for one interval, which is no longer than all the samples' time.
    let reach =
        Interval::new(sampled.start, sampled.end + sampled.length()).intersect(bounds).unwrap_or_default();
    let calendar = Calendar::new(reach, zone);
    let names_owners = !census.owners.is_empty();
    let judge = Judge {
        thresholds: &request.settings.thresholds,
        catalog,
        calendar: &calendar,
        bounds,
        names_owners,
        fleet_cadence,
    };
    progress.start(Work::JudgingCards, census.cards.len() as u64);
    let judged = census.cards.par_iter().enumerate().map(|(number, card)| {
        let judged = judge.card(card, &telemetry.series(number)?);
        progress.advance(1);
        Ok(judged)
    });
    let (cards, presences): (Vec<_>, Vec<_>) = judged.collect::<Result<_, Error>>()?;

    let present = presences.into_iter().flatten().reduce(Interval::hull);
    if present.is_none() && fleet_cadence.is_some() {
        let cause = if sampled.start >= request.now {
            "which is in the future; check --timezone"
        } else {
            "and none lies in the window asked for"
        };
        return Err(Error::BadInput(format!("{data}, {cause}")));
    }
    let window = present
        .map(|present| Interval::new(from.unwrap_or(present.start), to.map_or(present.end, |_| bounds.end)));
    Ok(Ledger::assemble(cards, census, window))
}
