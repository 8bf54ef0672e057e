//! Lays out an explanation: the totals, a strip for each device, the stretches, and the rules.

use gputhrift_ledger::State;
use gputhrift_model::roster::Outcome;
use gputhrift_model::time::{Interval, Millis, SECOND};
use gputhrift_model::words::{count, duration, percent, some_of};

use crate::explanation::{Device, Explanation, Stretch, state_name};
use crate::figures::{Figures, STAR_NOTE, minute, starred};
use crate::figures::{UNKNOWN, period};
use crate::format::Format;
use crate::page::{Block, Page, Table, capitalized};
use crate::report_page::{entry, states};

const STRIP_CELLS: i64 = 60;
const MOST_STRIPS: usize = 32;
const MOST_DEVICE_TABLES: usize = 4;
const MOST_STRETCHES: usize = 15;
const MOST_NAMESAKES: usize = 15;

fn symbol(state: State) -> char {
    match state {
        State::Working => '█',
        State::Sparse => '▒',
        State::Dormant => '·',
        State::Stuck => '!',
        State::Unmeasured => '?',
    }
}

pub fn lay_out(explanation: &Explanation) -> Page {
    let totals = &explanation.totals;
    let figures = Figures::new(&explanation.currency, totals);
    let is_indicative = totals.indicative_gpu_hours > 0.0;
    let mut page = Page::default();
    page.add(Block::Title(format!(
        "{}{}",
        explanation.title(),
        if explanation.simulated { " (simulated)" } else { "" }
    )));
    let who = some_of(explanation.tenants.iter().chain(&explanation.users));
    let size = format!("{} on {}", count(explanation.runs, "run"), count(explanation.devices.len(), "device"));
    page.aside(format!("{} · {who} · {size}", period(&explanation.window)));
    namesakes(&mut page, explanation, &figures);
    let useful = totals
        .gpu_hours
        .useful
        .map_or("How many were useful is unknown".to_owned(), |hours| format!("{} were useful", figures.hours(hours)));
    let each =
        totals.cost_per_useful_gpu_hour.map(|rate| format!(", at {} each", starred(figures.rate(rate), is_indicative)));
    page.paragraph(format!(
        "It held {} GPU-hours. {useful}{}.",
        figures.hours(totals.gpu_hours.allocated),
        each.unwrap_or_default()
    ));
    let known = explanation.outcomes.iter().filter(|one| one.name != Outcome::Unknown);
    let known: Vec<String> = known.map(|one| format!("{} ({})", one.name.name(), count(one.runs, "run"))).collect();
    if !known.is_empty() && explanation.runs > 1 {
        page.paragraph(format!("Its outcome is {}.", known.join(" and ")));
    }
    if explanation.began_earlier() {
        page.paragraph("It began before this window. The hours and the cost cover only the window.");
    }
    newest_run(&mut page, explanation, &figures);
    page.add(advice(explanation));
    page.add(Block::Table(states(totals, &figures)));

    page.heading("GPUs");
    page.add(Block::Table(devices(explanation)));
    timelines(&mut page, explanation);
    page.heading("How each state is defined");
    let rules = State::ALL
        .into_iter()
        .map(state_name)
        .filter_map(|name| Some(format!("{}: {}", capitalized(name), explanation.rules.get(name)?)));
    page.add(Block::Bullets(rules.collect()));
    if !explanation.findings.is_empty() {
        page.heading("Findings");
    }
    for finding in &explanation.findings {
        let mut block = entry(finding, true);
        if let Block::Entry { lines, .. } = &mut block {
            let expected = starred(figures.saving(finding.monthly_saving.expected), finding.indicative);
            lines.insert(
                1,
                (
                    "Saving",
                    format!(
                        "{expected} of {} {} ({}).",
                        finding.kind.name(),
                        crate::savings_sections::how_often(finding),
                        figures.saving_range(finding.monthly_saving)
                    ),
                ),
            );
        }
        page.add(block);
    }
    if !explanation.warnings.is_empty() {
        page.heading("Warnings and missing data");
        page.add(Block::Bullets(explanation.warnings.iter().map(|warning| warning.message.clone()).collect()));
    }
    if is_indicative {
        page.aside(STAR_NOTE);
    }
    page
}

/// Tells the owner of a running workload that some of its GPUs do nothing.
pub struct UnusedGpusNotice {
    pub title: String,
    page: Page,
}

impl UnusedGpusNotice {
    pub fn new(explanation: &Explanation, used: usize, held: usize) -> Self {
        let title = format!("{} uses {used} of its {held} GPUs", explanation.title());
        let totals = &explanation.totals;
        let figures = Figures::new(&explanation.currency, totals);
        let mut page = Page::default();
        page.add(Block::Title(title.clone()));
        page.paragraph("This notice is sent once. The workload is not stopped for leaving some of its GPUs unused.");
        page.add(advice(explanation));
        page.add(Block::Table(devices(explanation)));
        if totals.cost.is_some() {
            let cost = starred(figures.cost(totals.cost), totals.indicative_gpu_hours > 0.0);
            page.paragraph(format!("Its GPUs have cost {cost} in this period: {}.", period(&explanation.window)));
        }
        if totals.indicative_gpu_hours > 0.0 {
            page.aside(STAR_NOTE);
        }
        Self { title, page }
    }

    pub fn render(&self, format: Format) -> String {
        self.page.render(format)
    }
}

fn namesakes(page: &mut Page, explanation: &Explanation, figures: &Figures) {
    let all = &explanation.namesakes;
    if all.is_empty() {
        return;
    }
    page.paragraph(format!(
        "The name stands for {}. Only {} is explained here. To see another, give its name from this list.",
        count(all.len(), "run"),
        explanation.subject
    ));
    let mut table = Table::new(&["Workload", "Started", "Outcome", "GPU-hours", "Cost"], 3..5);
    for run in all.iter().take(MOST_NAMESAKES) {
        let cost = starred(figures.cost(run.cost), run.indicative);
        let hours = figures.hours(run.gpu_hours);
        table.rows.push(vec![run.subject.clone(), minute(&run.started), run.outcome_in_words(), hours, cost]);
    }
    page.add(Block::Table(table));
    if all.len() > MOST_NAMESAKES {
        page.aside(format!("These are the newest {MOST_NAMESAKES}. To get all of them, use --format json."));
    }
}

fn newest_run(page: &mut Page, explanation: &Explanation, figures: &Figures) {
    let Some(run) = explanation.run_details.first() else { return };
    let lines = vec![
        ("Outcome", capitalized(&run.outcome_in_words())),
        ("Wait", capitalized(&run.wait_in_words())),
        ("Started", format!("{} on {}", minute(&run.started), some_of(&run.nodes))),
        ("Run time", run.length_in_words()),
        ("Cost", starred(figures.cost(run.cost), run.indicative)),
    ];
    let title = if explanation.runs > 1 { "The newest run" } else { "The run" };
    page.add(Block::Entry { title: title.to_owned(), lines, command: None });
}

fn advice(explanation: &Explanation) -> Block {
    let advice = &explanation.advice;
    let lines = vec![("Advice", advice.summary.clone()), ("Evidence", advice.evidence.clone())];
    Block::Entry { title: "What to change".to_owned(), lines, command: advice.flag.clone() }
}

fn devices(explanation: &Explanation) -> Table {
    let ratio = |ratio: Option<f64>| ratio.map_or(UNKNOWN.to_owned(), percent);
    let row = |device: &Device| {
        let memory = device.memory_in_words().unwrap_or(UNKNOWN.to_owned());
        vec![device.name.clone(), ratio(device.measured.activity), ratio(device.measured.sm_activity), memory]
    };
    let rows = explanation.devices.iter().take(MOST_STRIPS).map(row).collect();
    Table { rows, ..Table::new(&["Device", "Activity", "SM activity", "Peak memory"], 1..4) }
}

fn timelines(page: &mut Page, explanation: &Explanation) {
    let strips: Vec<String> = explanation.devices.iter().map(|device| strip(device, explanation.extent)).collect();
    let mark = explanation.extent.length() / STRIP_CELLS;
    let mark = if mark < SECOND { "under a second".to_owned() } else { duration(mark) };
    let mut table = Table::new(&["Device", &format!("One mark is {mark}")], 2..2);
    table.rows = explanation
        .devices
        .iter()
        .zip(&strips)
        .take(MOST_STRIPS)
        .map(|(device, strip)| vec![device.name.clone(), strip.clone()])
        .collect();
    page.heading("Timeline");
    page.add(Block::Table(table));
    let shown = State::ALL.into_iter().filter(|&state| explanation.rules.contains_key(state_name(state)));
    page.aside(shown.map(|state| format!("{} {}", symbol(state), state_name(state))).collect::<Vec<_>>().join("   "));

    // The GPUs of one job mostly do the same, so one speaks for those with its strip.
    let distinct: Vec<usize> =
        (0..strips.len()).filter(|&device| !strips[..device].contains(&strips[device])).collect();
    let mut is_abridged = distinct.len() > MOST_DEVICE_TABLES || strips.len() > MOST_STRIPS;
    for &position in distinct.iter().take(MOST_DEVICE_TABLES) {
        let device = &explanation.devices[position];
        let share = if device.share < 1.0 { format!(", {} of the GPU", percent(device.share)) } else { String::new() };
        let alike = strips.iter().filter(|&strip| *strip == strips[position]).count() - 1;
        let others = if alike > 0 { format!(", and {alike} more like it") } else { String::new() };
        page.heading(format!("{} ({}{share}){others}", device.name, device.model));
        page.add(Block::Table(stretches(&device.timeline)));
        is_abridged |= device.timeline.len() > MOST_STRETCHES;
    }
    if is_abridged {
        page.aside(
            "Only the first GPUs and their longest periods are shown. To get all of them, use --format csv or json.",
        );
    }
}

/// Each cell shows the state that fills most of it.
fn strip(device: &Device, extent: Interval) -> String {
    let edge = |cell: i64| extent.start + extent.length() * cell / STRIP_CELLS;
    let mark = |cell: i64| {
        let cell = Interval::new(edge(cell), edge(cell + 1));
        let time_in = |state: State| -> Millis {
            let spans = device.timeline.iter().filter(|stretch| stretch.span.state == state);
            spans.filter_map(|stretch| stretch.span.interval.intersect(cell)).map(Interval::length).sum()
        };
        let longest = State::ALL.map(|state| (time_in(state), state)).into_iter().max();
        longest.filter(|&(time, _)| time > 0).map_or('\u{a0}', |(_, state)| symbol(state))
    };
    (0..STRIP_CELLS).map(mark).collect()
}

fn stretches(timeline: &[Stretch]) -> Table {
    let mut longest: Vec<&Stretch> = timeline.iter().collect();
    longest.sort_by_key(|stretch| std::cmp::Reverse(stretch.span.interval.length()));
    longest.truncate(MOST_STRETCHES);
    longest.sort_by_key(|stretch| stretch.span.interval);
    let mut table = Table::new(&["From", "Length", "State", "Mean readings"], 1..2);
    let row = |stretch: &Stretch| {
        vec![
            minute(&stretch.from),
            duration(stretch.span.interval.length()),
            stretch.state.to_owned(),
            stretch.span.means().describe(),
        ]
    };
    table.rows = longest.into_iter().map(row).collect();
    table
}
