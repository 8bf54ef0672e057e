//! From inputs to a ledger, and from there to a report or an explanation.

use std::collections::BTreeSet;

use gputhrift_ledger::{Dimension, Filter, Ledger, View};
use gputhrift_levers::Horizon;
use gputhrift_model::catalog::Catalog;
use gputhrift_model::prices::PriceBook;
use gputhrift_model::roster::{Roster, Run};
use gputhrift_model::settings::Settings;
use gputhrift_model::site::Site;
use gputhrift_model::telemetry::{Labels, Owner};
use gputhrift_model::time::{HOUR, Millis};
use gputhrift_model::units::Rate;
use gputhrift_model::warning::{Code, Warning};
use gputhrift_model::words;
use gputhrift_report::history::{Before, History, Previous};
use gputhrift_report::statement::Statement;
use gputhrift_report::{Context, Explanation, Report, Source};
use gputhrift_sources::{Progress, ReadOptions};
use gputhrift_store::{ClosedMonth, Store};

use crate::error::Error;
use crate::inputs::Inputs;
use crate::judging::Frame;
use crate::period::Period;
use crate::stored::{self, Found};
use crate::{caveats, confine, site};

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
    /// The roster without its jobs and pods: nodes, virtual machines, and the use of KV caches.
    pub(crate) inventory: Roster,
    request: Request,
    catalog: Catalog,
    prices: PriceBook,
    sources: Vec<Source>,
    warnings: Vec<Warning>,
    simulated: bool,
    horizon: Horizon,
    closed: Vec<ClosedMonth<Statement>>,
    /// Set when a store was asked about the period before.
    before: Option<Option<Before>>,
    site: Site,
    pub(crate) origin: Origin,
}

/// What the ledger was assembled from. It is kept only for reclaim.
#[derive(Default)]
pub(crate) struct Origin {
    pub owners: Vec<(Owner, Labels)>,
    pub runs: Vec<Run>,
    /// Even if that is in the future.
    pub last_sample: Millis,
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
    pub(crate) fn margin(&self) -> Millis {
        let Settings { thresholds, idle, .. } = &self.settings;
        let longest_rule = thresholds.idle_window.max(thresholds.dormant_after).max(thresholds.stuck_after);
        (idle.grace + idle.wait + longest_rule).max(2 * HOUR)
    }
}

impl Audit {
    pub fn run(inputs: &Inputs, request: Request, progress: &dyn Progress) -> Result<Self, Error> {
        Self::run_with(inputs, request.read_options(), request, progress)
    }

    /// As [`Self::run`], with the site's tables and servers' series, which some levers need.
    pub fn with_site(inputs: &Inputs, request: Request, progress: &dyn Progress) -> Result<Self, Error> {
        Self::beside_the_site(inputs, request, |request| Self::run(inputs, request, progress))
    }

    /// The tables are read first, so that a wrong one is told at once.
    pub(crate) fn beside_the_site(
        inputs: &Inputs,
        request: Request,
        run: impl FnOnce(Request) -> Result<Self, Error>,
    ) -> Result<Self, Error> {
        let options = request.read_options();
        let mut reader = site::read_tables(inputs, &request.settings, &options)?;
        let mut audit = run(request.clone())?;
        site::ask_servers(&mut reader, inputs, &audit.ledger, &request.settings);
        let (site, warnings) = reader.finish();
        audit.warnings.extend(warnings);
        let strangers = gputhrift_levers::strangers(&site, &audit.ledger, &request.settings);
        let message = format!(
            "The site's measurements name {}, which no workload in this window is called.",
            words::some_of(&strangers)
        );
        audit.warnings.extend(
            (!strangers.is_empty() && request.filter.conditions().is_empty())
                .then(|| Warning::new(Code::Unmatched, message)),
        );
        Ok(Self { site, simulated: inputs.simulated, ..audit })
    }

    pub fn run_with(
        inputs: &Inputs,
        options: ReadOptions,
        mut request: Request,
        progress: &dyn Progress,
    ) -> Result<Self, Error> {
        if let Some(location) = &inputs.store {
            return Self::from_store(&mut Store::open(location)?, request);
        }
        let (mut telemetry, more_follows) = inputs.read(options, &mut request, progress)?;
        let catalog = Catalog::with(&request.settings.gpu);
        let mut frame = Frame::new(&telemetry, &request)?;
        frame.watches = inputs.for_reclaim;
        let mut ledger = frame.ledger(&catalog, progress)?;
        let origin = inputs.for_reclaim.then(|| Origin {
            owners: telemetry.census().owners.clone(),
            runs: telemetry.roster.runs.clone(),
            last_sample: telemetry.census().sampled.unwrap_or_default().end,
        });
        let mut warnings = std::mem::take(&mut telemetry.warnings);
        warnings.extend(telemetry.collisions());
        warnings.extend(caveats::of_tenant_rules(&ledger.assign_tenants(&request.settings.tenant)));
        warnings.extend(caveats::of_roster(
            inputs,
            &telemetry.roster,
            &ledger.cards,
            ledger.window,
            &request.settings.timezone,
        ));
        if inputs.has_server() && request.period != Period::ALL && telemetry.roster.nodes.is_empty() {
            warnings.extend(caveats::cut_at_the_edges(&ledger, telemetry.census()));
        }
        let horizon =
            Horizon { at: telemetry.census().sampled.unwrap_or_default().end.min(request.now), more_follows };
        if let Some(sampled) =
            telemetry.census().sampled.filter(|sampled| sampled.end > request.now + HOUR / 4)
        {
            let last = words::moment(sampled.end, &request.settings.timezone);
            warnings.push(Warning::new(
                Code::Coverage,
                format!(
                    "The samples run to {last}, which is in the future; those after now are left out. Check \
                 --timezone."
                ),
            ));
        }
        let sources = telemetry.origins.into_iter().map(|origin| Source {
            name: origin.name,
            format: origin.format,
            samples: origin.samples,
            notes: origin.notes,
        });
        let prices = PriceBook::new(&request.settings, request.gpu_price);
        telemetry.roster.runs.retain(|run| run.start.is_none());
        Ok(Self {
            ledger,
            inventory: telemetry.roster,
            request,
            catalog,
            prices,
            sources: sources.collect(),
            warnings,
            simulated: inputs.simulated,
            horizon,
            closed: Vec::new(),
            origin: origin.unwrap_or_default(),
            before: None,
            site: Site::default(),
        })
    }

    pub(crate) fn from_store(store: &mut Store, request: Request) -> Result<Self, Error> {
        let catalog = Catalog::with(&request.settings.gpu);
        let Found { mut ledger, inventory, horizon, source, mut warnings } =
            stored::read(store, &request, &catalog)?;
        warnings.extend(caveats::of_tenant_rules(&ledger.assign_tenants(&request.settings.tenant)));
        let (prices, closed) = (PriceBook::new(&request.settings, request.gpu_price), store.closed_months()?);
        let sources = vec![source];
        Ok(Self {
            ledger,
            inventory,
            request,
            catalog,
            prices,
            sources,
            warnings,
            simulated: false,
            horizon,
            closed,
            origin: Origin::default(),
            before: None,
            site: Site::default(),
        })
    }

    /// As [`Self::with_site`]; and from a store, its report also has the trend and the period before.
    pub fn with_history(inputs: &Inputs, request: Request, progress: &dyn Progress) -> Result<Self, Error> {
        Self::beside_the_site(inputs, request, |request| match &inputs.store {
            Some(location) => Self::from_store_with_history(&mut Store::open(location)?, request),
            None => Self::run(inputs, request, progress),
        })
    }

    pub(crate) fn from_store_with_history(store: &mut Store, request: Request) -> Result<Self, Error> {
        let catalog = Catalog::with(&request.settings.gpu);
        let earlier = stored::before(store, &request, &catalog)?;
        let (own, before) = rayon::join(
            || Self::from_store(store, request.clone()),
            || earlier.map(|earlier| earlier.sum(&request)).transpose(),
        );
        Ok(Self { before: Some(before?), ..own? })
    }

    pub fn settings(&self) -> &Settings {
        &self.request.settings
    }

    pub fn view(&self) -> View<'_> {
        self.view_through(&self.request.filter)
    }

    /// One ledger serves any number of filters, if it was read without one.
    pub fn view_through<'a>(&'a self, filter: &'a Filter) -> View<'a> {
        View::new(&self.ledger, &self.prices, filter, &self.request.settings.timezone)
    }

    pub fn report(&self, by: &[Dimension]) -> Report {
        self.report_of(&self.view(), by)
    }

    /// The period before was summed through the request's filter, so no other gets a history.
    pub fn report_of(&self, view: &View, by: &[Dimension]) -> Report {
        let before = self.before.as_ref().filter(|_| *view.filter == self.request.filter);
        let (mut report, history) = rayon::join(
            || Report::new(view, by, &self.request.settings, || self.context(view)),
            || before.map(|before| History::new(view, before.as_ref())),
        );
        report.history = history;
        self.closed.iter().for_each(|month| stored::keep_statement(&mut report, month, view));
        if view.filter.confines.is_some() {
            confine::report(&mut report, self.settings());
        }
        report
    }

    pub fn previous(&self) -> Option<&Previous> {
        Some(&self.before.as_ref()?.as_ref()?.previous)
    }

    /// `name` is a subject, or a workload's name where only one subject has it.
    pub fn explain(&self, name: &str) -> Result<Explanation, Error> {
        self.explain_in(&self.view(), name)
    }

    pub fn explain_in(&self, whole: &View, name: &str) -> Result<Explanation, Error> {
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
        let filter = Filter { subject: Some(subject.to_owned()), ..whole.filter.clone() };
        let view = View::new(&self.ledger, &self.prices, &filter, whole.zone);
        Explanation::new(&view, &self.request.settings.thresholds, self.context(&view)).ok_or_else(|| {
            let hint = match words::closest(name, subjects.iter().copied()) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => "`gputhrift report --by workload` lists those that did".to_owned(),
            };
            Error::BadInput(format!("no workload `{name}` held a GPU in this window; {hint}"))
        })
    }

    pub(crate) fn caveats(&self, view: &View) -> Vec<Warning> {
        let mut warnings = self.warnings.clone();
        warnings.extend(caveats::of(view, &self.request.settings, &self.catalog, &self.warnings));
        if view.filter.confines.is_some() {
            confine::warnings(&mut warnings);
        }
        warnings.sort();
        warnings.dedup();
        warnings
    }

    fn context(&self, view: &View) -> Context {
        let assess = || {
            gputhrift_levers::assess(
                view,
                &self.request.settings,
                &self.site,
                self.horizon,
                &self.inventory.kv_cache_peaks,
            )
        };
        let (assessment, warnings) = rayon::join(assess, || self.caveats(view));
        let mut context =
            Context { assessment, sources: self.sources.clone(), warnings, simulated: self.simulated };
        view.filter.confines.iter().for_each(|confines| confine::context(&mut context, confines));
        context
    }
}
