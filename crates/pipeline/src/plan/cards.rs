//! Card models as the planner takes them: found by name, with the site's figures, a price and a speed.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_model::catalog::{Catalog, GpuModel, Match};
use gputhrift_model::plan::{Brief, CardType, WHOLE};
use gputhrift_model::prices::{Basis, PriceBook, Terms};
use gputhrift_model::telemetry::{Card, Labels};
use gputhrift_model::time::Millis;
use gputhrift_model::warning::{Code, Warning};
use gputhrift_model::words::{closest, some_of};
use gputhrift_sharing::cards::{card_type, relative_speed};
use gputhrift_sources::planning::{MigListing, read_mig_listing};
use gputhrift_sources::{SourceError, read_text};

use super::PlanRequest;
use super::subjects::Subjects;
use crate::{Error, Request};

pub struct Shop {
    catalog: Catalog,
    prices: PriceBook,
    now: Millis,
    /// By the model that they are of, or by none.
    listings: BTreeMap<Option<String>, MigListing>,
    /// Instead of the usual ones.
    pub profiles: Option<Vec<String>>,
    /// By the name of its card type.
    models: BTreeMap<String, GpuModel>,
    /// The card that `compute` is a part of, if it is named.
    pub reference: Option<String>,
    pub is_indicative: bool,
    pub warnings: Vec<Warning>,
}

impl Shop {
    pub fn new(request: &Request, asked: &PlanRequest) -> Result<Self, Error> {
        let catalog = Catalog::with(&request.settings.gpu);
        let mut listings: BTreeMap<Option<String>, MigListing> = BTreeMap::new();
        for (model, path) in &asked.mig_listings {
            let model = model
                .as_ref()
                .map(|name| catalog.find(name).model().map_or(name, |known| &known.model).clone());
            read_mig_listing(&read_text(path)?, listings.entry(model).or_default()).map_err(
                |(line, cause)| SourceError {
                    line,
                    ..SourceError::input(&path.display().to_string(), cause)
                },
            )?;
        }
        Ok(Self {
            catalog,
            prices: PriceBook::new(&request.settings, request.gpu_price),
            now: request.now,
            listings,
            profiles: asked.profiles.clone(),
            models: BTreeMap::new(),
            reference: asked.gpu.clone(),
            is_indicative: false,
            warnings: Vec::new(),
        })
    }

    /// Each once, in the order that they came up.
    pub fn into_warnings(mut self) -> Vec<Warning> {
        let mut seen = BTreeSet::new();
        self.warnings.retain(|warning| seen.insert(warning.clone()));
        self.warnings
    }

    pub fn assume(&mut self, message: impl Into<String>) {
        self.warnings.push(Warning::new(Code::Assumed, message));
    }

    /// With the site's MIG listing in place of the catalog's figures. A listing alone can describe a new card.
    pub fn model(&mut self, name: &str) -> Result<GpuModel, Error> {
        let sizeless = name
            .to_uppercase()
            .strip_suffix("GB")
            .and_then(|_| name.rsplit_once('-'))
            .map(|(model, _)| self.catalog.find(model));
        let found = match (self.catalog.find(name), sizeless) {
            (Match::Unknown, Some(Match::Exact(model))) if model.memory_gb.is_none() => Match::Exact(model),
            (found, _) => found,
        };
        if let Match::Likely(model) = found {
            self.warnings
                .push(Warning::new(Code::Ambiguous, format!("`{name}` was taken as {}.", model.model)));
        }
        let model =
            found.model().cloned().unwrap_or(GpuModel { model: name.to_owned(), ..GpuModel::default() });
        let unnamed = self.listings.get(&None).filter(|_| found == Match::Unknown || !model.mig.is_empty());
        match self.listings.get(&Some(model.model.clone())).or(unnamed) {
            Some(listing) => listing.applied_to(&model).map_err(Error::BadInput),
            None if found != Match::Unknown => Ok(model),
            None => {
                let names = || self.catalog.models().iter().map(|known| known.model.as_str());
                let hint = closest(name, names()).map_or_else(
                    || format!("it has {}", names().collect::<Vec<_>>().join(", ")),
                    |meant| format!("did you mean `{meant}`?"),
                );
                Err(Error::BadInput(format!(
                    "`{name}` is not in the catalog of GPUs; {hint} (A [[gpu]] entry in the settings adds one.)"
                )))
            }
        }
    }

    /// At speed 1, and priced for a card on no node in particular.
    pub fn card(&mut self, name: &str) -> Result<CardType, Error> {
        let model = self.model(name)?;
        let card =
            card_type(&model, name, self.profiles.as_deref(), &mut self.warnings).map_err(Error::BadInput)?;
        self.models.insert(card.model.clone(), model);
        Ok(CardType { price: self.price(&card.model, "", &Labels::new()).map(|(price, _)| price), ..card })
    }

    /// For an hour, and whether that is an indicative rate. Owned hardware is priced at its full power.
    pub fn price(&self, card_type: &str, node: &str, labels: &Labels) -> Option<(f64, bool)> {
        let model = self.models.get(card_type).or_else(|| self.catalog.find(card_type).model());
        let labels = labels.iter().map(|(key, value)| (key.clone(), [value.clone()].into())).collect();
        let card = Card { node: node.to_owned(), model: card_type.to_owned(), labels, ..Card::default() };
        let price = self.prices.schedule(&card, model).at(self.now)?;
        let rate = match price.terms {
            Terms::Rented(rate) => rate,
            Terms::Owned(owned) => owned.rate_at(owned.power_w.or(model?.power_limit_w)?),
        };
        Some((rate.amount(), price.basis == Basis::Indicative))
    }

    /// How many of the target's cards it may take to do what one of this model does.
    pub fn worth(&self, model: &GpuModel, target: &str) -> Option<f64> {
        relative_speed(self.models.get(target)?, model).map(f64::recip)
    }

    /// `stated` are the fleet table's, by card type. Without a named reference it is the fastest, which errs safely.
    pub fn set_speeds(
        &mut self,
        brief: &mut Brief,
        stated: &BTreeMap<String, f64>,
        subjects: &Subjects,
    ) -> Result<(), Error> {
        self.check_choices(brief)?;
        let arithmetic = |card: &&CardType| self.models[&card.model].fp16_tflops.unwrap_or(0.0);
        let fastest = brief
            .card_types
            .iter()
            .max_by(|a, b| arithmetic(a).total_cmp(&arithmetic(b)))
            .map(|card| card.model.clone());
        let named = self.reference.clone();
        let Some(reference) =
            named.clone().or(fastest).filter(|_| named.is_some() || !subjects.stay_on_their_models())
        else {
            return Ok(());
        };
        let reference = self.card(&reference)?.model;
        let mut derived = Vec::new();
        for card in &mut brief.card_types {
            let known = stated
                .get(&card.model)
                .copied()
                .or_else(|| relative_speed(&self.models[&card.model], &self.models[&reference]));
            card.speed = known.filter(|&speed| speed > 0.0).ok_or_else(|| {
                Error::BadInput(format!("the speed of {} against {reference} is unknown; give it in the fleet table's `speed` column", card.model))
            })?;
            derived.extend(
                (card.model != reference && !stated.contains_key(&card.model))
                    .then(|| format!("{} {:.2}", card.model, card.speed)),
            );
        }
        if !derived.is_empty() {
            self.assume(format!(
                "`compute` is a part of one {reference} (--gpu). Against it, data sheets give these speeds, by the worse of \
                 arithmetic and bandwidth: {}. A `speed` column in the fleet table sets them.",
                derived.join(", ")
            ));
        }
        self.reference = Some(reference);
        Ok(())
    }

    /// What the options name must be there, and be there once.
    fn check_choices(&self, brief: &Brief) -> Result<(), Error> {
        let models = || brief.card_types.iter().map(|card| &self.models[&card.model]);
        let offered = || models().flat_map(|model| &model.mig).map(|listed| listed.profile.as_str());
        if let Some(unknown) =
            self.profiles.iter().flatten().find(|&name| name != WHOLE && offered().all(|known| known != name))
        {
            let known = offered().collect::<Vec<_>>().join(", ");
            let hint =
                if known.is_empty() { "there is no MIG".to_owned() } else { format!("there are {known}") };
            return Err(Error::BadInput(format!(
                "`{unknown}` is not a MIG profile of {}; {hint}",
                some_of(models().map(|model| &model.model))
            )));
        }
        let with_mig = models().filter(|model| !model.mig.is_empty()).count();
        let is_used = |model: &Option<String>| {
            model.as_ref().map_or(with_mig == 1, |name| models().any(|model| model.model == *name))
        };
        match self.listings.keys().all(is_used) {
            true => Ok(()),
            false => Err(Error::BadInput(
                "a MIG listing must be of one model of this plan; name it, as in --mig-listing h100=FILE"
                    .to_owned(),
            )),
        }
    }
}
