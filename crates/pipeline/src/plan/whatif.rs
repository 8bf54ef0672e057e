//! `whatif sharing`: puts workloads on cards, and asks the simulation.

use std::collections::BTreeMap;

use gputhrift_model::plan::{Brief, CardType, Workload};
use gputhrift_model::words::{count, some_of};
use gputhrift_report::document::SCHEMA_VERSION;
use gputhrift_report::plan::SharingWhatIf;
use gputhrift_sharing::whatif::{MOST_ON_A_CARD, Question, answer, deal};
use gputhrift_sharing::{Options, solve};
use gputhrift_sources::Progress;

use super::PlanRequest;
use super::cards::Shop;
use super::subjects::Subjects;
use crate::{Error, Inputs, Request};

const MOST_REPLICAS: usize = 5_000;
/// The simulation needs every workload to do something, sometime.
const LEAST: f64 = 1e-3;

#[derive(Clone, Copy)]
pub struct Trial {
    /// Without it: one for flags, those of today for machines, and else as many as a plan takes.
    pub cards: Option<usize>,
    pub as_machines: bool,
    pub switch_overhead: Option<f64>,
    pub work_ms: f64,
    pub seed: u64,
}

pub fn sharing(
    inputs: &Inputs,
    request: &Request,
    asked: &PlanRequest,
    trial: Trial,
    progress: &dyn Progress,
) -> Result<SharingWhatIf, Error> {
    let refuse = |cause: String| Err(Error::BadInput(cause));
    let mut shop = Shop::new(request, asked)?;
    let subjects = Subjects::read(inputs, request, asked, &mut shop, progress)?;
    let mut models = asked.gpu.clone().map_or_else(|| subjects.models(), |name| vec![name]);
    models.dedup();
    let mut cards: Vec<(CardType, Vec<Workload>)> = match (&subjects, &models[..]) {
        (Subjects::Machines { machines, .. }, _) if trial.cards.is_none() => {
            let mut on_cards: BTreeMap<_, Vec<Workload>> = BTreeMap::new();
            for machine in machines {
                machine
                    .cards
                    .iter()
                    .for_each(|card| on_cards.entry(card).or_default().push(machine.workload.clone()));
            }
            let with_card = |members: Vec<Workload>| {
                Ok((shop.card(members[0].model.as_deref().unwrap_or_default())?, members))
            };
            on_cards.into_values().map(with_card).collect::<Result<_, Error>>()?
        }
        (_, [name]) => {
            let card = shop.card(name)?;
            shop.reference = Some(card.model.clone());
            let history = subjects.history(&mut shop, &Brief::new(Vec::new(), Vec::new(), 0.0), false)?;
            let mut workloads =
                if subjects.has_history() { history.at_its_busiest() } else { history.workloads };
            let large: Vec<String> =
                workloads.extract_if(.., |one| one.gpus > 1).map(|one| one.name).collect();
            if !large.is_empty() {
                shop.assume(format!(
                    "Left out, since work on several GPUs needs whole ones: {}.",
                    some_of(large)
                ));
            }
            if workloads.iter().map(|one| one.replicas as usize).sum::<usize>() > MOST_REPLICAS {
                return refuse(format!(
                    "at most {} can be simulated; take a sample of them",
                    count(MOST_REPLICAS, "replica")
                ));
            }
            let planned = || {
                let brief =
                    Brief::new(vec![card.clone()], workloads.clone(), request.settings.sharing.headroom);
                solve(&brief, Options { is_estimate: true, ..Options::default() }).plan.gpus.max(1)
            };
            let is_sketch = asked.sketch.is_some_and(|sketch| sketch.count.is_some());
            deal(&card, &workloads, trial.cards.unwrap_or_else(|| if is_sketch { 1 } else { planned() }))
        }
        _ => return refuse("name the card to share, with --gpu MODEL".to_owned()),
    };
    cards.retain(|(_, members)| !members.is_empty());
    match cards.iter().map(|(_, members)| members.len()).max() {
        None => return refuse("there is no replica to simulate".to_owned()),
        Some(most) if most > MOST_ON_A_CARD => {
            return refuse(format!(
                "{most} on one card is more than the {MOST_ON_A_CARD} that can be simulated; raise --cards"
            ));
        }
        Some(_) => {}
    }
    for member in cards.iter_mut().flat_map(|(_, members)| members) {
        (member.compute, member.duty) = (member.compute.max(LEAST), member.duty.max(LEAST));
    }
    let are_machines = trial.as_machines || matches!(subjects, Subjects::Machines { .. });
    let switch_overhead = trial.switch_overhead.unwrap_or(request.settings.sharing.switch_overhead);
    let answer =
        answer(&Question { cards, are_machines, switch_overhead, work_ms: trial.work_ms, seed: trial.seed });
    Ok(SharingWhatIf {
        schema_version: SCHEMA_VERSION,
        virtual_machines: are_machines,
        answer,
        warnings: shop.into_warnings(),
    })
}
