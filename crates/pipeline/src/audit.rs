//! From inputs to a ledger, and from there to a report or an explanation.

use std::sync::OnceLock;

use gputhrift_billing::budgets::Spending;
use gputhrift_billing::{PriceBook, View};
use gputhrift_capacity::{Demand, History as QueueHistory, Question, Study};
use gputhrift_ledger::{Dimension, Filter, Ledger};
use gputhrift_levers::Horizon;
use gputhrift_levers::Lever;
use gputhrift_model::catalog::Catalog;
use gputhrift_model::roster::{Roster, Run};
use gputhrift_model::serving::{ServingHistory, TOKEN_STEP};
use gputhrift_model::site::SiteData;
use gputhrift_model::telemetry::{Labels, Owner};
use gputhrift_model::time::{HOUR, Interval, Millis};
use gputhrift_model::warning::{Code, Warning};
use gputhrift_model::words;
use gputhrift_report::capacity::CapacityReport;
use gputhrift_report::chargeback::WholeBill;
use gputhrift_report::history::{Before, History, Previous};
use gputhrift_report::statement::Statement;
use gputhrift_report::{Context, Report, Source};
use gputhrift_savings::ReplayCache;
use gputhrift_sources::{Progress, ReadOptions, SeenNames};
use gputhrift_store::{ClosedMonth, Store};

use crate::error::Error;
use crate::inputs::Inputs;
use crate::judging::{Frame, reconcile, refuse_long_window};
use crate::period::Period;
use crate::request::Request;
use crate::settings::Settings;
use crate::{bills, budgets, caveats, serving, site, stored, tenant_view};

/// A ledger, with everything else that a report of it needs.
pub struct Audit {
    pub ledger: Ledger,
    /// Nodes, virtual machines, the use of KV caches, and the running work that started after the window.
    pub(crate) inventory: Roster,
    /// How the series that were read are named.
    pub(crate) seen_names: SeenNames,
    pub(crate) request: Request,
    catalog: Catalog,
    prices: PriceBook,
    sources: Vec<Source>,
    warnings: Vec<Warning>,
    simulated: bool,
    pub(crate) horizon: Horizon,
    pub(crate) closed_months: Vec<ClosedMonth<Statement>>,
    history: Option<StoredHistory>,
    pub(crate) site: SiteData,
    /// It is moved into the ledger and into `site` once every source has been read.
    serving: ServingHistory,
    replay: ReplayCache,
    queue: OnceLock<QueueHistory>,
    whole_bill: WholeBill,
    /// What the budgets count. It is empty unless the history was read.
    pub(crate) spending: Spending,
    pub(crate) origin: ReclaimData,
}

/// The records that the ledger was assembled from. They are empty unless the inputs are read for reclaim.
#[derive(Default)]
pub(crate) struct ReclaimData {
    pub owners: Vec<(Owner, Labels)>,
    pub runs: Vec<Run>,
    /// The time of the last sample, even if that is in the future.
    pub last_sample: Millis,
}

struct StoredHistory {
    /// `None` if the store has no data for the previous period.
    previous_period: Option<Before>,
}

/// How an audit is read. A reference to a [`Progress`] converts to the default options.
pub struct AuditOptions<'a> {
    pub progress: &'a dyn Progress,
    /// Also read the site's tables and the inference servers' metrics, which some levers need.
    pub site_data: bool,
    /// Also read the previous period, for the report's trend, which only a store has. Also read what the budgets
    /// count from before the window.
    pub history: bool,
    /// Read the bills among the files.
    pub bills: bool,
    /// Replaces the read options that follow from the request.
    pub read_options: Option<ReadOptions>,
    /// A store that is already open. It replaces the sources and the store in the inputs.
    pub store: Option<&'a mut Store>,
    pub spending_cache: Option<&'a budgets::SpendingCache>,
}

impl<'a> AuditOptions<'a> {
    pub fn new(progress: &'a dyn Progress) -> Self {
        Self {
            progress,
            site_data: false,
            history: false,
            bills: true,
            read_options: None,
            store: None,
            spending_cache: None,
        }
    }

    pub fn with_site_data(self) -> Self {
        Self { site_data: true, ..self }
    }

    pub fn with_history(self) -> Self {
        Self { history: true, ..self }
    }

    pub fn without_bills(self) -> Self {
        Self { bills: false, ..self }
    }

    pub fn with_read_options(self, options: ReadOptions) -> Self {
        Self { read_options: Some(options), ..self }
    }

    pub fn with_spending_cache(self, cache: &'a budgets::SpendingCache) -> Self {
        Self { spending_cache: Some(cache), ..self }
    }

    pub fn with_store(self, store: &'a mut Store) -> Self {
        Self { store: Some(store), ..self }
    }
}

impl<'a, P: Progress> From<&'a P> for AuditOptions<'a> {
    fn from(progress: &'a P) -> Self {
        Self::new(progress)
    }
}

impl<'a, 'p: 'a> From<&'a (dyn Progress + 'p)> for AuditOptions<'a> {
    fn from(progress: &'a (dyn Progress + 'p)) -> Self {
        Self::new(progress)
    }
}

impl Audit {
    /// Reads the inputs and builds the ledger.
    pub fn run<'a>(inputs: &Inputs, request: Request, options: impl Into<AuditOptions<'a>>) -> Result<Self, Error> {
        let options: AuditOptions = options.into();
        let AuditOptions { history: reads_history, progress, spending_cache, .. } = options;
        let mut audit = read(inputs, request, options)?;
        if reads_history && !audit.settings().budget.is_empty() {
            audit.spending = budgets::spending(inputs, &audit, spending_cache, progress)?;
        }
        Ok(audit)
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

    pub fn report_of(&self, view: &View, by: &[Dimension]) -> Report {
        // The previous period was summed through the request's filter, so no other filter gets a history.
        let stored = self.history.as_ref().filter(|_| *view.filter == self.request.filter);
        let outlook = (Demand::new(self.queue(), view), budgets::visible(self, view.filter));
        let billing = (&self.settings().billing_config(), &self.whole_bill);
        let mut report = Report::new(view, by, billing, outlook, || self.context(view));
        report.history = stored.map(|stored| History::new(view, stored.previous_period.as_ref()));
        crate::documents::complete(self, view, &mut report);
        if view.filter.confines.is_some() {
            return tenant_view::report(report);
        }
        report
    }

    fn queue(&self) -> &QueueHistory {
        self.queue.get_or_init(|| QueueHistory::new(&self.ledger, &self.settings().queue_limit))
    }

    pub fn capacity(&self, view: &View, question: &Question) -> Result<CapacityReport, Error> {
        let config = self.settings().lever_config();
        let Self { site, horizon, inventory, replay, .. } = self;
        let cuts =
            |levers: &[Lever]| gputhrift_savings::freed_time(view, &config, site, *horizon, inventory, replay, levers);
        let study = Study::new(self.queue(), view, &config, question, cuts).map_err(Error::bad_input)?;
        let mut warnings = self.caveats(view);
        // The study says itself what it lacks without telemetry or a list of nodes.
        warnings.retain(|warning| !matches!(warning.code, Code::Unmeasured | Code::NoInventory));
        Ok(CapacityReport::new(view, study, warnings, self.simulated))
    }

    pub fn previous(&self) -> Option<&Previous> {
        Some(&self.history.as_ref()?.previous_period.as_ref()?.previous)
    }

    /// The data-quality warnings that the view's reader may see.
    pub(crate) fn caveats(&self, view: &View) -> Vec<Warning> {
        let warnings = self.all_warnings(view);
        if view.filter.confines.is_some() { tenant_view::warnings(&warnings) } else { warnings }
    }

    fn all_warnings(&self, view: &View) -> Vec<Warning> {
        let mut warnings = self.warnings.clone();
        warnings.extend(caveats::of(view, &self.request.settings, &self.catalog, &self.warnings));
        warnings.sort();
        warnings.dedup();
        warnings
    }

    pub(crate) fn context(&self, view: &View) -> Context {
        let assess = || {
            let config = self.request.settings.lever_config();
            gputhrift_savings::assess(view, &config, &self.site, self.horizon, &self.inventory, &self.replay)
        };
        let (assessment, warnings) = rayon::join(assess, || self.all_warnings(view));
        let context = Context { assessment, sources: self.sources.clone(), warnings, simulated: self.simulated };
        match &view.filter.confines {
            Some(confines) => tenant_view::context(context, confines),
            None => context,
        }
    }
}

fn read(inputs: &Inputs, request: Request, options: AuditOptions) -> Result<Audit, Error> {
    // The site's tables are read first, so that a mistake in one is reported before the slow part.
    let read_options = request.read_options();
    let reader = options.site_data.then(|| site::read_tables(inputs, &request.settings, &read_options)).transpose()?;
    let is_stored = options.store.is_some() || inputs.store.is_some();
    let mut audit = read_ledger(inputs, request.clone(), options)?;
    let mut serving = std::mem::take(&mut audit.serving);
    let Some(reader) = reader else {
        audit.ledger.assign_tokens(&serving);
        return Ok(audit);
    };
    let (mut site, of_tables, warnings) = reader.finish_apart();
    audit.warnings.extend(warnings);
    serving.merge(of_tables);
    if let Some(window) = audit.ledger.window.filter(|_| !is_stored) {
        // A counter's rise at each edge needs a sample beyond it.
        let time = Interval::new(window.start - TOKEN_STEP, (window.end + TOKEN_STEP).min(request.now));
        let mut live = serving::ask_servers(inputs, time, &mut audit.warnings);
        live.keep_within(window);
        serving.merge(live);
    }
    audit.warnings.extend(serving::assign(&serving, &mut audit.ledger));
    site.demands.extend(serving.demands());
    let unmatched = gputhrift_levers::unmatched_names(&site, &audit.ledger, &request.settings.lever_config());
    if !unmatched.is_empty() && request.filter.conditions().is_empty() {
        let names = words::some_of(&unmatched);
        let message = format!("The site's measurements name {names}, but no workload in this window has such a name.");
        audit.warnings.push(Warning::new(Code::Unmatched, message));
    }
    Ok(Audit { site, simulated: inputs.simulated, ..audit })
}

fn read_ledger(inputs: &Inputs, request: Request, options: AuditOptions) -> Result<Audit, Error> {
    match (options.store, &inputs.store) {
        (Some(store), _) => read_store(store, request, options.history),
        (None, Some(location)) => read_store(&mut Store::open(location)?, request, options.history),
        (None, None) => {
            let read_options = options.read_options.unwrap_or_else(|| request.read_options());
            read_sources(inputs, read_options, options.bills, request, options.progress)
        }
    }
}

fn read_sources(
    inputs: &Inputs,
    options: ReadOptions,
    reads_bills: bool,
    mut request: Request,
    progress: &dyn Progress,
) -> Result<Audit, Error> {
    let (mut telemetry, more_follows) = inputs.read(options, &mut request, progress)?;
    let catalog = Catalog::with(&request.settings.gpu);
    if !reads_bills {
        telemetry.bills.clear();
    }
    let billed = bills::read(&telemetry.bills, bills::known_nodes(&telemetry), &request, progress)?;
    if request.period == Period::ALL {
        request.period = bills::default_period(&billed.bill, &telemetry);
    }
    telemetry.origins.extend(billed.origins);
    telemetry.warnings.extend(billed.warnings);
    reconcile(&mut telemetry, &request);
    let mut frame = Frame::new(&telemetry, &request)?;
    frame.watches = inputs.for_reclaim;
    let mut ledger = frame.ledger(&catalog, progress)?;
    let last_sample = telemetry.census().sampled.unwrap_or_default().end;
    let origin = if inputs.for_reclaim {
        ReclaimData { owners: telemetry.census().owners.clone(), runs: telemetry.roster.runs.clone(), last_sample }
    } else {
        ReclaimData::default()
    };

    let zone = &request.settings.timezone;
    let mut warnings = std::mem::take(&mut telemetry.warnings);
    warnings.extend(telemetry.collisions());
    warnings.extend(caveats::of_tenant_rules(&request.settings.assign_owners(&mut ledger)));
    warnings.extend(caveats::frozen_exporters(&ledger.cards, zone));
    warnings.extend(caveats::of_roster(inputs, &telemetry.roster, &ledger.cards, ledger.window, zone));
    if inputs.has_server() && request.period != Period::ALL && telemetry.roster.nodes.is_empty() {
        warnings.extend(caveats::cut_at_the_edges(&ledger, telemetry.census()));
    }
    if last_sample > request.now + HOUR / 4 {
        let last = words::moment(last_sample, zone);
        let message = format!(
            "The samples run to {last}, which is in the future. Samples after the current time are left out. \
             Check --timezone."
        );
        warnings.push(Warning::new(Code::Coverage, message));
    }

    // A bill without any other input gives the window itself.
    if let Some(covered) = billed.bill.covered().hull().filter(|_| ledger.window.is_none()) {
        let (from, to) = request.period.ends(covered.end);
        refuse_long_window(from.or(Some(covered.start)), to.unwrap_or(covered.end), &request)?;
    }
    warnings.extend(caveats::bill_outside_window(&billed.bill, ledger.window, zone));
    let prices = bills::price(&mut ledger, &billed.bill, &request, &catalog);

    let sources = telemetry.origins.into_iter().map(|origin| Source {
        name: origin.name,
        format: origin.format,
        samples: origin.samples,
        notes: origin.notes,
    });
    let end = ledger.window.unwrap_or_default().end;
    telemetry.roster.runs.retain(|run| run.start.is_none_or(|start| start >= end && run.end.is_none()));
    // The last sample stays valid for one interval. A store counts that time too, and both must give the same figures.
    let data_end = last_sample.max(ledger.measured.hull().unwrap_or_default().end);
    Ok(Audit {
        ledger,
        inventory: telemetry.roster,
        seen_names: telemetry.seen_names,
        horizon: Horizon { at: data_end.min(request.now), more_follows },
        origin,
        catalog,
        prices,
        sources: sources.collect(),
        warnings,
        simulated: inputs.simulated,
        closed_months: Vec::new(),
        history: None,
        site: SiteData::default(),
        serving: telemetry.serving,
        replay: ReplayCache::default(),
        queue: OnceLock::new(),
        whole_bill: WholeBill::default(),
        spending: Spending::default(),
        request,
    })
}

fn read_store(store: &mut Store, request: Request, with_history: bool) -> Result<Audit, Error> {
    let catalog = Catalog::with(&request.settings.gpu);
    let earlier = if with_history { stored::before(store, &request, &catalog)? } else { None };
    // It is summed first, so that the two periods are never in memory together.
    let history = StoredHistory { previous_period: earlier.map(|earlier| earlier.sum(&request)).transpose()? };
    let stored::Found { mut ledger, inventory, horizon, source, mut warnings } =
        stored::read(store, &request, &catalog)?;
    warnings.extend(caveats::of_tenant_rules(&request.settings.assign_owners(&mut ledger)));
    let (bill, of_bill) = bills::stored(store, ledger.window.unwrap_or_default(), &request)?;
    warnings.extend(of_bill);
    let serving = serving::stored(store, &ledger, &mut warnings)?;
    let prices = bills::price(&mut ledger, &bill, &request, &catalog);
    Ok(Audit {
        ledger,
        inventory,
        seen_names: SeenNames::default(),
        horizon,
        origin: ReclaimData::default(),
        catalog,
        prices,
        sources: vec![source],
        warnings,
        simulated: false,
        closed_months: store.closed_months()?,
        history: with_history.then_some(history),
        serving,
        site: SiteData::default(),
        replay: ReplayCache::default(),
        queue: OnceLock::new(),
        whole_bill: WholeBill::default(),
        spending: Spending::default(),
        request,
    })
}
