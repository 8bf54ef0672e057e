//! A plan as a page: the verdict, the layouts, the reasons, and the way there.

use std::collections::BTreeMap;

use gputhrift_model::plan::{Mode, Objective};
use gputhrift_model::time::MINUTE;
use gputhrift_model::words::{count, duration, grouped, percent, some_of};
use gputhrift_sharing::explain::{Baseline, Choice, Isolation, Migration, Shape, shortfall};

use super::PlanReport;
use crate::figures::{Figures, STAR_NOTE, starred};
use crate::page::{Block, Page, Table, capitalised};

pub fn lay_out(report: &PlanReport, top: usize) -> Page {
    let mut page = Page::default();
    let figures = Figures::whole(&report.currency);
    let money = |amount: Option<f64>| starred(figures.saving(amount), report.indicative);
    verdict(&mut page, report, &money);
    let unplaced = &report.plan.unplaced;
    if !unplaced.is_empty() {
        page.heading("Not placed");
        page.add(Block::Bullets(listed(
            unplaced.iter().map(|one| format!("{}: {}.", one.name, one.reason)),
            top,
        )));
    }
    if report.plan.gpus > 0 {
        page.heading("Against the alternatives");
        page.add(Block::Table(alternatives(report, &money)));
        layouts(&mut page, report, top);
        reasons(&mut page, report, top);
    }
    let misses = report
        .explanation
        .near_misses
        .iter()
        .map(|miss| format!("{}: {}", some_of(&miss.workloads), miss.message));
    let conditional = report.conditional.iter().map(|conditional| {
        format!(
            "The memory of {} looks preallocated. If each can do with half a card, the plan takes {} ({} a month). Set \
             {}, then state `memory_gib` in a [[workload]] table or measure again.",
            some_of(&conditional.workloads),
            count(conditional.gpus, "GPU"),
            money(conditional.monthly_cost),
            conditional.flags
        )
    });
    let misses: Vec<String> = conditional.chain(listed(misses, top)).collect();
    if !misses.is_empty() {
        page.heading("Near misses");
        page.add(Block::Bullets(misses));
    }
    replay(&mut page, report, top);
    report.explanation.migration.iter().for_each(|migration| way_there(&mut page, migration, top));
    page.heading("Basis");
    let headroom =
        format!("Needs include {} of headroom. The plan passed the checker.", percent(report.brief.headroom));
    page.add(Block::Bullets(
        [headroom].into_iter().chain(report.warnings.iter().map(|warning| warning.message.clone())).collect(),
    ));
    if report.indicative {
        page.aside(STAR_NOTE);
    }
    page
}

fn listed(items: impl ExactSizeIterator<Item = String>, top: usize) -> Vec<String> {
    let more = items.len().saturating_sub(top);
    items
        .take(top)
        .chain((more > 0).then(|| format!("And {more} more: --top or --format json lists them.")))
        .collect()
}

fn verdict(page: &mut Page, report: &PlanReport, money: &dyn Fn(Option<f64>) -> String) {
    let (plan, brief) = (&report.plan, &report.brief);
    page.add(Block::Title("GPU sharing plan".to_owned()));
    let cards = brief.card_types.iter().filter_map(|card| {
        let used = plan.layout.iter().filter(|gpu| gpu.model == card.model).count();
        (used > 0).then(|| format!("{} × {}", grouped(used as f64, 0), card.model))
    });
    let cards = cards.collect::<Vec<_>>().join(", ");
    let (all, who) =
        match (shortfall(brief, plan), brief.workloads.iter().map(|one| one.replicas as usize).sum()) {
            (0, _) if report.replay.is_some() => {
                (2, format!("Places for {} at once", count(brief.workloads.len(), "workload")))
            }
            (0, _) => (brief.workloads.len(), count(brief.workloads.len(), "workload")),
            (missing, all) => (all - missing, format!("{} of {}", all - missing, count(all, noun(report)))),
        };
    let cost =
        report.monthly_cost.map(|cost| format!(", at {} a month", money(Some(cost)))).unwrap_or_default();
    if plan.gpus == 0 {
        return page.add(Block::Lead("Nothing was placed.".to_owned()));
    }
    page.add(Block::Lead(format!("{who} {} on {cards}{cost}.", if all == 1 { "fits" } else { "fit" })));
    let gap = |figure: f64, bound: f64| {
        if bound > 0.0 {
            format!(", so this one is at most {:.1}% above the best", (figure / bound - 1.0) * 100.0)
        } else {
            String::new()
        }
    };
    page.paragraph(
        match (plan.optimal, brief.objective, report.monthly_cost.zip(report.monthly_cost_lower_bound)) {
            (true, Objective::Cards, _) => "That is proven to be the fewest.".to_owned(),
            (true, Objective::Money, _) => "That is proven to be the cheapest.".to_owned(),
            (false, Objective::Money, Some((cost, bound))) => {
                format!(
                    "Not proven best: no plan costs less than {}{}.",
                    money(Some(bound.floor())),
                    gap(cost, bound)
                )
            }
            (false, ..) => format!(
                "Not proven best: no plan takes fewer than {}{}.",
                count(plan.lower_bound, "GPU"),
                gap(plan.gpus as f64, plan.lower_bound as f64)
            ),
        },
    );
}

fn noun(report: &PlanReport) -> &'static str {
    if report.brief.throughput.is_empty() { "replica" } else { "workload" }
}

fn alternatives(report: &PlanReport, money: &dyn Fn(Option<f64>) -> String) -> Table {
    let mut table = Table::new(&["", "GPUs", "A month", "The plan saves", ""], 1..4);
    let own_shortfall = shortfall(&report.brief, &report.plan);
    for other in &report.explanation.comparisons {
        let name = match other.against {
            Baseline::Today if report.replay.is_some() => "Today, for the hours held",
            Baseline::Today => "Today",
            Baseline::WholeFleet => "The whole fleet",
            Baseline::WholeGpus => "Whole GPUs",
            Baseline::OneProfilePerCard => "One profile per card",
        };
        let worse = other.unplaced.saturating_sub(own_shortfall);
        let is_comparable = other.unplaced == own_shortfall && other.against != Baseline::WholeFleet;
        let saving =
            other.monthly_cost.zip(report.monthly_cost).map(|(other, own)| other.round() - own.round());
        table.rows.push(vec![
            name.to_owned(),
            grouped(other.gpus as f64, 0),
            money(other.monthly_cost),
            if is_comparable { money(saving) } else { String::new() },
            if worse > 0 {
                format!("leaves out {}", count(worse, &format!("more {}", noun(report))))
            } else {
                String::new()
            },
        ]);
    }
    let own = [
        "This plan".to_owned(),
        grouped(report.plan.gpus as f64, 0),
        money(report.monthly_cost),
        String::new(),
        String::new(),
    ];
    table.total = Some(own.into());
    table
}

fn layouts(page: &mut Page, report: &PlanReport, top: usize) {
    let (shapes, usage) = (&report.explanation.shapes, report.explanation.usage);
    page.heading("Layouts");
    let mut sentences: Vec<String> = usage
        .compute_idle
        .zip(usage.memory_idle)
        .into_iter()
        .map(|(compute, memory)| {
            format!(
                "Of these cards, {} of the compute and {} of the memory stay idle.",
                percent(compute),
                percent(memory)
            )
        })
        .collect();
    sentences.extend(
        stranded(usage.stranded_compute_slices as usize, usage.stranded_memory_slices as usize)
            .map(|slices| format!("In all, {slices}.")),
    );
    if shapes.len() > top {
        sentences.push(format!("These are the commonest {top} of {}.", count(shapes.len(), "layout")));
    }
    if !sentences.is_empty() {
        page.paragraph(sentences.join(" "));
    }
    for shape in shapes.iter().take(top) {
        page.add(Block::Picture { title: caption(shape), picture: shape.picture.clone() });
    }
}

fn stranded(compute: usize, memory: usize) -> Option<String> {
    let kinds = [(compute, "compute slice"), (memory, "memory slice")].into_iter().filter(|kind| kind.0 > 0);
    let slices: Vec<String> = kinds.map(|(slices, noun)| count(slices, noun)).collect();
    let verb = if compute + memory == 1 { "is" } else { "are" };
    (compute + memory > 0).then(|| format!("{} {verb} stranded", slices.join(" and ")))
}

fn caption(shape: &Shape) -> String {
    let each = |slices: u32| slices as usize / shape.gpus;
    let idle = shape.usage.compute_idle.map(|idle| format!("{} of compute idle", percent(idle)));
    let stranded =
        stranded(each(shape.usage.stranded_compute_slices), each(shape.usage.stranded_memory_slices));
    let name = format!("{} × {}, {}", grouped(shape.gpus as f64, 0), shape.model, shape.mode.title());
    [name]
        .into_iter()
        .chain(idle)
        .chain(stranded.map(|slices| slices + " on each"))
        .collect::<Vec<_>>()
        .join("; ")
}

fn reasons(page: &mut Page, report: &PlanReport, top: usize) {
    let mut groups: Vec<Vec<&Choice>> = Vec::new();
    let mut positions = BTreeMap::new();
    for choice in &report.explanation.choices {
        let position = *positions
            .entry((&choice.model, choice.mode, &choice.profile, &choice.why, &choice.reversed_by))
            .or_insert(groups.len());
        groups.resize(groups.len().max(position + 1), Vec::new());
        groups[position].push(choice);
    }
    let places = |group: &[&Choice]| group.iter().map(|choice| choice.places).sum::<usize>();
    groups.sort_by_key(|group| std::cmp::Reverse(places(group)));
    page.heading("Why");
    if groups.len() > top {
        page.paragraph(format!(
            "The {top} commonest of {}; --top or --format json lists all.",
            count(groups.len(), "case")
        ));
    }
    for group in groups.iter().take(top) {
        let first = group[0];
        let place = match (&first.profile, first.mode) {
            (Some(profile), mode) => format!("{} × {} {profile}", places(group), mode.title()),
            (None, Mode::Whole) => count(places(group), "whole GPU"),
            (None, mode) => format!("{} under {}", count(places(group), "replica"), mode.title()),
        };
        let model =
            if report.brief.card_types.len() > 1 { format!(" ({})", first.model) } else { String::new() };
        page.add(Block::Entry {
            title: format!("{}: {place}{model}", some_of(group.iter().map(|choice| &choice.name))),
            lines: vec![
                ("Because", first.why.clone()),
                ("Isolates", isolation(first.isolates)),
                ("Undone by", first.reversed_by.clone()),
            ],
            command: None,
        });
    }
}

fn isolation(isolates: Isolation) -> String {
    let all =
        [(isolates.memory, "memory"), (isolates.faults, "faults"), (isolates.performance, "performance")];
    let those =
        |wanted: bool| all.iter().filter(|part| part.0 == wanted).map(|part| part.1).collect::<Vec<_>>();
    match those(false)[..] {
        [] => "Memory, faults and performance.".to_owned(),
        ref others => {
            capitalised(&format!("{}, but not {}.", those(true).join(" and "), others.join(" or ")))
        }
    }
}

fn replay(page: &mut Page, report: &PlanReport, top: usize) {
    let Some(replay) = &report.replay else { return };
    page.heading("The history, replayed on this layout");
    let runs = count(replay.runs, "run");
    let mut lines = vec![match replay.runs_that_wait {
        0 => format!("Of {runs}, none would have waited."),
        waiting => format!(
            "Of {runs}, {waiting} would have waited, for {} of all running time, and {} at the longest.",
            percent(replay.waiting_share),
            duration((replay.longest_wait_minutes * MINUTE as f64) as i64)
        ),
    }];
    lines.extend(
        (replay.runs_without_place > 0)
            .then(|| format!("{} would have found no place.", count(replay.runs_without_place, "run"))),
    );
    lines.push(match &replay.slowest {
        Some(name) => format!(
            "Work would have taken {:.2} times as long, and at worst {:.2} times ({name}).",
            replay.mean_slowdown, replay.worst_slowdown
        ),
        None => "No work would have been slowed.".to_owned(),
    });
    page.paragraph(lines.join(" "));
    if !replay.off_peak.is_empty() {
        page.paragraph("These have no place of their own, and take one that is free when they run:");
        let asks = replay.off_peak.iter().map(|one| format!("{}: {}.", one.name, one.request()));
        page.add(Block::Bullets(listed(asks, top)));
    }
    page.aside(
        "Slowdown comes from five-minute means, which hide short bursts, and it does not lengthen the runs.",
    );
}

fn way_there(page: &mut Page, migration: &Migration, top: usize) {
    page.heading("From today's layout");
    let (unchanged, freed) = (&migration.unchanged_nodes, &migration.freed_nodes);
    let names = if freed.is_empty() { String::new() } else { format!(" ({})", some_of(freed)) };
    page.paragraph(format!(
        "Nodes to drain: {}. Used as they are: {}. Not needed: {}{names}.",
        migration.steps.len(),
        unchanged.len(),
        freed.len()
    ));
    if migration.steps.is_empty() {
        return;
    }
    let steps = migration.steps.iter().enumerate().map(|(index, step)| {
        format!(
            "Step {}: {}, from {} to {}. Meanwhile {} out of service, and {} with {} in it.",
            index + 1,
            step.node,
            step.from,
            step.to,
            count(step.gpus_out_of_service, "GPU"),
            grouped(step.gpus_in_service as f64, 0),
            count(step.places_in_service, "place")
        )
    });
    page.add(Block::Bullets(listed(steps, top)));
    page.aside("To go back, take the steps last first. --emit DIR writes both ways as a runbook.");
}
