//! The cards to plan on: as many as it takes, a fleet table's, or a scheduler's.

use std::collections::BTreeMap;
use std::path::Path;

use gputhrift_model::plan::{Brief, CardType, FleetNode, Mode, Objective, Platform, Sharing};
use gputhrift_model::prices::glob_matches;
use gputhrift_model::roster::{Node, Roster};
use gputhrift_model::telemetry::Labels;
use gputhrift_model::warning::{Code, Warning};
use gputhrift_model::words::{count, some_of};
use gputhrift_sharing::geometry::{self, Geometry};
use gputhrift_sources::planning::{has_title, read_fleet};
use gputhrift_sources::{Fault, Input, Progress};

use super::cards::Shop;
use super::subjects::Subjects;
use super::{FleetSource, PlanRequest};
use crate::{Error, Inputs, Request};

/// The speeds that the fleet table states, by card type.
pub type Speeds = BTreeMap<String, f64>;

struct Builder<'a> {
    shop: &'a mut Shop,
    brief: Brief,
    speeds: Speeds,
    /// By the name that an input gives it.
    known: BTreeMap<String, usize>,
    has_flat_price: bool,
    /// The patterns of `--cluster`.
    clusters: &'a [String],
}

/// The nodes that have cards now.
fn of_one_cluster<'a>(roster: &'a Roster, patterns: &[String]) -> Result<Vec<&'a Node>, Error> {
    let mut clusters: BTreeMap<&str, Vec<&Node>> = BTreeMap::new();
    for node in roster.nodes.iter().filter(|node| !node.cards.is_empty() && node.until.is_none()) {
        clusters.entry(&node.cluster).or_default().push(node);
    }
    let is_named = |name: &str| patterns.iter().any(|pattern| glob_matches(pattern, name));
    if clusters.keys().any(|name| is_named(name)) {
        clusters.retain(|name, _| is_named(name));
    }
    if clusters.len() > 1 {
        return Err(Error::BadInput(format!(
            "these nodes are of several clusters ({}); plan one at a time, with --cluster, --slurm or --kubernetes",
            some_of(clusters.keys().map(|&name| if name.is_empty() { "one without a name" } else { name }))
        )));
    }
    Ok(clusters.into_values().next().unwrap_or_default())
}

/// A brief with everything but its workloads.
pub fn read(
    inputs: &Inputs,
    request: &Request,
    asked: &PlanRequest,
    subjects: &Subjects,
    shop: &mut Shop,
    progress: &dyn Progress,
) -> Result<(Brief, Speeds), Error> {
    let brief =
        Brief::new(Vec::new(), Vec::new(), asked.headroom.unwrap_or(request.settings.sharing.headroom));
    let mut fleet = Builder {
        shop,
        brief,
        speeds: Speeds::new(),
        known: BTreeMap::new(),
        has_flat_price: request.gpu_price.is_some(),
        clusters: &request.filter.clusters,
    };
    let listed = |inputs: &Inputs| inputs.inventory(request, progress);
    let scheduler = match &asked.fleet {
        Some(FleetSource::File(path)) => fleet.add_file(path, request, &listed)?,
        Some(FleetSource::Scheduler) => {
            let only_schedulers = inputs.only_schedulers();
            let roster = match subjects.inventory() {
                Some(inventory) => inventory.clone(),
                None if only_schedulers.is_live() => listed(&only_schedulers)?,
                None => Roster::default(),
            };
            fleet.add_inventory(
                &roster,
                "no scheduler lists a node with GPUs; add --slurm or --kubernetes, or name a fleet table",
            )?
        }
        None => {
            for name in asked.gpu.clone().map_or_else(|| subjects.models(), |name| vec![name]) {
                let index = fleet.card(&name)?;
                let price = fleet.shop.price(&fleet.brief.card_types[index].model, "", &Labels::new());
                fleet.shop.is_indicative |= price.is_some_and(|(_, is_indicative)| is_indicative);
            }
            None
        }
    };
    let Builder { shop, mut brief, speeds, .. } = fleet;
    if brief.card_types.is_empty() {
        return Err(Error::BadInput(
            "name the cards to plan on, with --gpu MODEL or --fleet FILE".to_owned(),
        ));
    }
    let of_machines = matches!(subjects, Subjects::Machines { .. }).then_some(Platform::Vm);
    brief.platform = asked.platform.or(of_machines).or(scheduler).unwrap_or(Platform::Bare);
    if asked.platform.or(of_machines).or(scheduler).is_none()
        && (asked.fleet.is_some() || asked.gpus_per_node.is_some())
    {
        brief.platform = Platform::Kubernetes;
        shop.assume("Nodes are taken to run Kubernetes' device plugin; --platform chooses Slurm, virtual machines or bare ones.");
    }
    brief
        .modes
        .retain(|mode| *mode == Mode::Whole || asked.modes.as_ref().is_none_or(|modes| modes.contains(mode)));
    if let Subjects::Listed { throughput, .. } = subjects {
        brief.throughput.clone_from(throughput);
    }
    if !brief.throughput.is_empty() && brief.card_types.len() > 1 {
        let name = asked.gpu.as_ref().ok_or(Error::BadInput(
            "--gpu must name the model that the throughput was measured on".to_owned(),
        ))?;
        let model = shop.card(name)?.model;
        brief.card_types.retain(|card| card.model == model);
        brief.nodes.retain(|node| node.model == model);
    }
    if let Some(name) = asked.gpu.as_ref().filter(|_| !brief.throughput.is_empty())
        && brief.card_type(&shop.card(name)?.model).is_none()
    {
        return Err(Error::BadInput(format!(
            "the throughput was measured on {name}, and the fleet has none"
        )));
    }
    brief.objective = objective(asked, &brief, shop)?;
    Ok((brief, speeds))
}

/// Money, where cards differ in price.
fn objective(asked: &PlanRequest, brief: &Brief, shop: &mut Shop) -> Result<Objective, Error> {
    let prices: Vec<Option<f64>> = match &brief.nodes[..] {
        [] => brief.card_types.iter().map(|card| card.price).collect(),
        nodes => nodes.iter().map(|node| node.price).collect(),
    };
    let (is_priced, differ) =
        (prices.iter().all(|price| *price > Some(0.0)), prices.iter().any(|price| *price != prices[0]));
    let remedy = "give each a price above 0, in the fleet table or the settings";
    match asked.objective {
        Some(Objective::Money) if !is_priced => {
            Err(Error::BadInput(format!("money cannot be minimised; {remedy}")))
        }
        None if differ && !is_priced => {
            shop.warnings
                .push(Warning::new(Code::Unpriced, format!("Cards are minimised, and not money; {remedy}.")));
            Ok(Objective::Cards)
        }
        chosen => Ok(chosen.unwrap_or(if differ { Objective::Money } else { Objective::Cards })),
    }
}

/// More nodes of each model than a plan of so many cards could want.
pub fn ample(brief: &Brief, size: u32, cards: usize) -> Vec<FleetNode> {
    let nodes =
        brief.card_types.iter().flat_map(|card| std::iter::repeat_n(card, 2 * cards / size as usize + 2));
    let node = |(number, card): (usize, &CardType)| FleetNode {
        name: number.to_string(),
        model: card.model.clone(),
        price: card.price,
        cards: vec![Vec::new(); size as usize],
        sharing: None,
    };
    nodes.enumerate().map(node).collect()
}

impl Builder<'_> {
    fn card(&mut self, name: &str) -> Result<usize, Error> {
        if !self.known.contains_key(name) {
            let (card, cards) = (self.shop.card(name)?, &mut self.brief.card_types);
            let index = cards.iter().position(|known| known.model == card.model).unwrap_or(cards.len());
            cards.extend((index == cards.len()).then_some(card));
            self.known.insert(name.to_owned(), index);
        }
        Ok(self.known[name])
    }

    fn add_node(&mut self, mut node: FleetNode, labels: &Labels) -> Result<(), Error> {
        let index = self.card(&node.model)?;
        node.model.clone_from(&self.brief.card_types[index].model);
        if node.price.is_none() || self.has_flat_price {
            let price = self.shop.price(&node.model, &node.name, labels);
            self.shop.is_indicative |= price.is_some_and(|(_, is_indicative)| is_indicative);
            node.price = price.map(|(price, _)| price);
        }
        self.brief.nodes.push(node);
        Ok(())
    }

    fn add_file(
        &mut self,
        path: &Path,
        request: &Request,
        listed: &dyn Fn(&Inputs) -> Result<Roster, Error>,
    ) -> Result<Option<Platform>, Error> {
        let empty = format!("{} lists no node with GPUs", path.display());
        if path.is_dir() {
            return self.add_inventory(&listed(&Inputs::files(vec![path.to_owned()]))?, &empty);
        }
        let input = Input::file(path)?;
        let nodes = match read_fleet(&input, &request.read_options(), &mut self.shop.warnings) {
            Err(error)
                if error.fault == Fault::Unrecognised
                    && (has_title(&input, &["vm"]) || !has_title(&input, &["model", "gpus"])) =>
            {
                return self
                    .add_inventory(&listed(&Inputs { streams: vec![input], ..Inputs::default() })?, &empty);
            }
            nodes => nodes?,
        };
        if nodes.is_empty() {
            return Err(Error::BadInput(empty));
        }
        for listed in nodes {
            let place =
                |error: Error| Error::BadInput(format!("{}, node {}: {error}", input.name, listed.node.name));
            let model = self.shop.model(&listed.node.model).map_err(place)?;
            let unknown = listed
                .node
                .cards
                .iter()
                .flatten()
                .find(|&name| model.mig.iter().all(|known| known.profile != *name));
            if let Some(profile) = unknown {
                return Err(place(Error::BadInput(format!("{profile} is not a profile of {}", model.model))));
            }
            self.add_node(listed.node.clone(), &Labels::new()).map_err(place)?;
            self.speeds.extend(
                listed.speed.map(|speed| {
                    (self.brief.card_types[self.known[&listed.node.model]].model.clone(), speed)
                }),
            );
        }
        Ok(None)
    }

    fn add_inventory(&mut self, roster: &Roster, if_empty: &str) -> Result<Option<Platform>, Error> {
        let nodes = of_one_cluster(roster, self.clusters)?;
        let mut left_out: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        let mut guessed = Vec::new();
        for &node in &nodes {
            let first = &node.cards[0].model;
            let model = if first.is_empty() {
                self.shop.reference.clone().unwrap_or_default()
            } else {
                first.clone()
            };
            let card = match () {
                () if !node.unavailable.is_empty() => Err(format!("they are {}", node.unavailable)),
                () if node.cards.iter().any(|card| card.model != *first) => Err("they mix models".to_owned()),
                () if model.is_empty() => Err("their model is not listed; name it with --gpu".to_owned()),
                () => self
                    .card(&model)
                    .map_err(|_| format!("{model} is not in the catalog, or its memory is unknown")),
            };
            let Ok(card) = card.map_err(|why| left_out.entry(why).or_default().push(&node.name)) else {
                continue;
            };
            let cards = dealt(node, &self.brief.card_types[card]);
            guessed.extend(cards.iter().any(|card| *card != cards[0]).then_some(&node.name));
            let mode = if node.has_mps { Mode::Mps } else { Mode::TimeSlicing };
            let sharing = (node.replicas > 1).then_some(Sharing { mode, replicas: node.replicas });
            self.add_node(
                FleetNode { name: node.name.clone(), model, price: None, cards, sharing },
                &node.labels,
            )?;
        }
        let reasons: Vec<String> = left_out
            .iter()
            .map(|(why, names)| {
                format!("Left out {} ({}): {why}.", count(names.len(), "node"), some_of(names))
            })
            .collect();
        if self.brief.nodes.is_empty() {
            return Err(Error::BadInput(if reasons.is_empty() {
                if_empty.to_owned()
            } else {
                format!("no node can be planned on. {}", reasons.join(" "))
            }));
        }
        reasons.into_iter().for_each(|reason| self.shop.assume(reason));
        if !guessed.is_empty() {
            self.shop.assume(format!(
                "The scheduler counts MIG instances by node, so which card has which is a guess on {}; a fleet table states it.",
                some_of(guessed)
            ));
        }
        Ok(nodes[0].platform)
    }
}

/// A node's instances, dealt evenly to its last cards, largest first.
fn dealt(node: &Node, card: &CardType) -> Vec<Vec<String>> {
    let geometry = Geometry::of(card);
    let mut cards = vec![Vec::<String>::new(); node.cards.len()];
    let first = cards.len().saturating_sub(node.mig_cards as usize);
    let fits = |held: &[String], added: &String| {
        let profiles: Option<Vec<usize>> = held
            .iter()
            .chain([added])
            .map(|name| card.profiles.iter().position(|one| one.name == *name))
            .collect();
        profiles.is_some_and(|profiles| geometry.place(&geometry::count(card, profiles)).is_some())
    };
    let mut instances = node.instances.clone();
    instances.sort_by(|a, b| b.cmp(a));
    for (profile, count) in instances {
        for _ in 0..count.min(8 * cards.len() as u32) {
            let emptiest = cards[first..].iter_mut().min_by_key(|held| (!fits(held, &profile), held.len()));
            emptiest.into_iter().for_each(|held| held.push(profile.clone()));
        }
    }
    cards.iter_mut().for_each(|held| held.sort());
    cards
}
