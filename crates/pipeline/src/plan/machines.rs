//! Virtual machines, as workloads to plan for.

use super::cards::Shop;
use super::subjects::Sketch;
use crate::{Error, Request};
use gputhrift_model::plan::{CardType, Class, Workload};
use gputhrift_model::roster::{DeviceHint, Node, Part, Roster};
use std::collections::BTreeMap;

const INTERACTIVE_DUTY: f64 = 0.1;

/// A virtual machine, whose memory is its framebuffer and whose compute is of its own model.
pub struct Machine {
    pub workload: Workload,
    /// Each card that it has a part of, by host and device.
    pub cards: Vec<(String, Option<DeviceHint>)>,
}

pub fn machines(
    inventory: &Roster,
    request: &Request,
    sketch: Sketch,
    shop: &mut Shop,
) -> Result<Vec<Machine>, Error> {
    let hosts: BTreeMap<&str, &Node> =
        inventory.nodes.iter().map(|node| (node.name.as_str(), node)).collect();
    let mut machines = Vec::new();
    for run in &inventory.runs {
        let Some(claim) = run.claims.first() else { continue };
        let cards =
            claim.nodes.first().and_then(|host| hosts.get(host.as_str())).map_or(&[][..], |host| &host.cards);
        let own = cards.iter().enumerate().find(|(index, card)| {
            claim.devices.iter().any(|hint| {
                *hint == DeviceHint::Number(*index as u32) || *hint == DeviceHint::Uuid(card.uuid.clone())
            })
        });
        let name = run.owner.subject().unwrap_or_default();
        let model = own
            .map(|(_, card)| card.model.clone())
            .filter(|model| !model.is_empty())
            .or(shop.reference.clone());
        let model = model.ok_or_else(|| {
            Error::BadInput(format!("the card of `{name}` is unknown; add a `model` column, or --gpu"))
        })?;
        // The board of a vGPU profile tells the size of a card that comes in several.
        let sized = match (claim.part, shop.model(&model)?.memory_gb) {
            (Part::Fraction(_, gb), None) => format!("{model}-{gb}GB"),
            _ => model,
        };
        let card = shop.card(&sized)?;
        let class = sketch.class.or_else(|| {
            Class::named(run.labels.get(&request.settings.sharing.class_label).or(run.labels.get("class"))?)
        });
        let class = class.unwrap_or(Class::Training);
        let tenant = if run.owner.tenant.is_empty() { format!("({name})") } else { run.owner.tenant.clone() };
        let workload = Workload {
            gpus: run.claims.len() as u32,
            duty: sketch.duty.unwrap_or(if class == Class::Interactive { INTERACTIVE_DUTY } else { 1.0 }),
            model: Some(card.model.clone()),
            ..Workload::new(
                &name,
                &tenant,
                class,
                sketch.memory_gib.unwrap_or(framebuffer(claim.part, &card)),
                sketch.compute.unwrap_or(1.0),
            )
        };
        let cards =
            run.claims.iter().map(|claim| (claim.nodes.concat(), claim.devices.first().cloned())).collect();
        machines.push(Machine { workload, cards });
    }
    shop.assume(
        "A list of machines shows no activity. Each is taken to need its framebuffer (--memory) and a whole card while \
         active (--compute): always, or 10% of the time if it is interactive (--duty). One without a class is taken to train.",
    );
    Ok(machines)
}

/// A part is of the card's GB, or else of its MIG slices.
fn framebuffer(part: Part, card: &CardType) -> f64 {
    match part {
        Part::Fraction(slices, all) if all == card.compute_slices => {
            let profiles = card.profiles.iter().filter(|profile| profile.compute_slices == slices);
            profiles.map(|profile| profile.memory_gib).reduce(f64::max).unwrap_or(card.memory_gib)
        }
        Part::Fraction(gb, _) => f64::from(gb).min(card.memory_gib),
        Part::All | Part::Replica => card.memory_gib,
    }
}
