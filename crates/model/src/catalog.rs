//! GPU models and their MIG profiles: the built-in list, extended by a site's settings.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::units::Share;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GpuModel {
    /// Its name in reports.
    pub model: String,
    /// As `nvidia-smi` and DCGM spell it.
    #[serde(default)]
    pub names: Vec<String>,
    /// As mig-parted filters by it.
    pub pci_device_id: Option<String>,
    /// As it is sold.
    pub memory_gb: Option<f64>,
    /// What programs can have of it.
    pub usable_gib: Option<f64>,
    /// Its streaming multiprocessors with MIG off, if its largest profile has fewer.
    pub sms: Option<u32>,
    /// The most that MPS takes, if it is not 48.
    pub mps_clients: Option<u32>,
    /// Of its memory.
    pub bandwidth_gb_s: Option<f64>,
    /// Dense tensor arithmetic in FP16.
    pub fp16_tflops: Option<f64>,
    /// The same in FP8.
    pub fp8_tflops: Option<f64>,
    /// The same in INT8.
    pub int8_tops: Option<f64>,
    /// Whether it has FP8.
    #[serde(default)]
    pub fp8: bool,
    /// Its usual limit.
    pub power_limit_w: Option<f64>,
    /// The lowest cap that it takes.
    pub min_power_limit_w: Option<f64>,
    /// Left out if it has no NVLink.
    pub nvlink_gb_s: Option<f64>,
    /// A list price for one hour.
    pub indicative_usd: Option<f64>,
    /// Left out if it has no MIG.
    pub mig_compute_slices: Option<u32>,
    /// The board names in its vGPU profiles, each with that board's memory in GB.
    #[serde(default)]
    pub vgpu_boards: std::collections::BTreeMap<String, u32>,
    /// By board, its time-sliced compute profiles: the framebuffer in GB, and the most machines on a card.
    #[serde(default)]
    pub vgpu_sizes: std::collections::BTreeMap<String, Vec<(u32, u32)>>,
    /// One MIG profile.
    #[serde(default)]
    pub mig: Vec<MigProfile>,
    /// The keys above whose values are not confirmed.
    #[serde(default)]
    pub unverified: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MigProfile {
    /// Such as `1g.10gb`.
    pub profile: String,
    /// As `nvidia-smi mig -lgip` lists it.
    pub id: Option<u32>,
    /// Out of `mig_compute_slices`.
    pub compute_slices: u32,
    /// Of the card's.
    pub memory_slices: Option<u32>,
    /// What programs can have of it.
    pub memory_gib: Option<f64>,
    /// Its streaming multiprocessors.
    pub sms: Option<u32>,
    /// On one card.
    pub max_instances: Option<u32>,
    /// Where it can be placed, as `nvidia-smi mig -lgipp` lists it.
    #[serde(default)]
    pub starts: Vec<u32>,
    /// The length of one placement.
    pub size: Option<u32>,
    /// The keys above whose values are not confirmed.
    #[serde(default)]
    pub unverified: Vec<String>,
}

/// How a reported name was found in the catalog.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Match<'a> {
    Exact(&'a GpuModel),
    /// The first of several models that a short name such as `H100` fits.
    Likely(&'a GpuModel),
    Unknown,
}

impl<'a> Match<'a> {
    pub fn model(self) -> Option<&'a GpuModel> {
        match self {
            Self::Exact(model) | Self::Likely(model) => Some(model),
            Self::Unknown => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Catalog {
    models: Vec<GpuModel>,
}

impl Catalog {
    /// The built-in models, with the site's before them and in place of any of the same name.
    pub fn with(site: &[GpuModel]) -> Self {
        #[derive(Deserialize)]
        struct File {
            gpu: Vec<GpuModel>,
        }
        let built_in: File = toml::from_str(include_str!("../data/catalog.toml")).expect("a test parses it");
        let kept = built_in.gpu.into_iter().filter(|model| site.iter().all(|own| own.model != model.model));
        Self { models: site.iter().cloned().chain(kept).collect() }
    }

    pub fn find(&self, reported: &str) -> Match<'_> {
        if let Some((model, ..)) = self.vgpu(reported) {
            return Match::Exact(model);
        }
        let wanted = name_words(reported);
        if wanted.is_empty() {
            return Match::Unknown;
        }
        let spellings = |model: &GpuModel| -> Vec<Vec<String>> {
            model.names.iter().chain([&model.model]).map(|name| name_words(name)).collect()
        };
        if let Some(model) = self.models.iter().find(|model| spellings(model).contains(&wanted)) {
            return Match::Exact(model);
        }
        let holds_all = |words: &Vec<String>| words.first() == wanted.first() && is_subset(&wanted, words);
        let mut fitting = self.models.iter().filter(|model| spellings(model).iter().any(holds_all));
        match (fitting.next(), fitting.next()) {
            (Some(only), None) => Match::Exact(only),
            (Some(first), Some(_)) => Match::Likely(first),
            (None, _) => Match::Unknown,
        }
    }

    /// For a vGPU such as `GRID A100D-20C`: its card, and its framebuffer out of the card's, in GB. One that is
    /// backed by MIG, such as `A100-3-20C`, gives its compute slices out of the card's.
    pub fn vgpu(&self, name: &str) -> Option<(&GpuModel, u32, u32)> {
        let (board, slices, gb) = vgpu_profile(name)?;
        let (model, memory) =
            self.models.iter().find_map(|model| Some((model, *model.vgpu_boards.get(&board)?)))?;
        Some(
            slices
                .zip(model.mig_compute_slices)
                .map_or((model, gb, memory), |(slices, all)| (model, slices, all)),
        )
    }

    /// The model that a scheduler's type means. A MIG profile alone names one if no other model has it.
    pub fn find_type(&self, model: &str, mig_profile: &str) -> Option<&GpuModel> {
        let mut offering =
            self.models.iter().filter(|known| known.mig.iter().any(|offered| offered.profile == mig_profile));
        self.find(model).model().or_else(|| offering.next().filter(|_| offering.next().is_none()))
    }

    pub fn models(&self) -> &[GpuModel] {
        &self.models
    }

    pub fn highest_power_limit_w(&self) -> f64 {
        self.models.iter().filter_map(|model| model.power_limit_w).fold(0.0, f64::max)
    }
}

/// The board, MIG slices and framebuffer in a vGPU's name.
pub fn vgpu_profile(name: &str) -> Option<(String, Option<u32>, u32)> {
    let name = name.to_uppercase().replace('_', "-");
    let name = ["GRID", "NVIDIA"]
        .iter()
        .fold(name.as_str(), |name, prefix| name.trim_start_matches(prefix).trim_start_matches([' ', '-']));
    let parts: Vec<&str> = name.rsplit(' ').next()?.split('-').collect();
    let gb = parts.last()?.trim_end_matches("ME").strip_suffix(['A', 'B', 'C', 'Q'])?.parse().ok()?;
    match parts[..] {
        [board, _] => Some((board.to_owned(), None, gb)),
        [board, slices, _] => Some((board.to_owned(), Some(slices.parse().ok()?), gb)),
        _ => None,
    }
}

/// Whether a scheduler's name for a type of GPU, such as `a100_80`, can mean the card that reports this name.
pub fn names_agree(catalog: &Catalog, scheduled: &str, reported: &str) -> bool {
    let wanted = name_words(scheduled);
    scheduled == reported
        || is_subset(&wanted, &name_words(reported))
        || catalog.find(reported).model().is_some_and(|model| is_subset(&wanted, &name_words(&model.model)))
}

/// The share of a card that a profile such as `3g.40gb` or `1c.3g.40gb` holds; `None` if it is no profile.
/// A card that the catalog does not know is taken to have seven slices.
pub fn mig_share(model: Option<&GpuModel>, profile: &str) -> Option<Share> {
    let listed = model.and_then(|model| model.mig.iter().find(|known| known.profile == profile));
    let slices = listed.map(|known| known.compute_slices).or_else(|| mig_slices(profile))?;
    Some(Share::of(slices, model.and_then(|model| model.mig_compute_slices).unwrap_or(7)))
}

/// The fewest cards that hold so many instances of each profile.
pub fn mig_cards<'a>(model: Option<&GpuModel>, instances: impl Iterator<Item = (&'a str, u32)>) -> u32 {
    let part_of_a_card = |profile: &str| {
        let listed =
            model.and_then(|model| model.mig.iter().find(|known| known.profile == profile)?.max_instances);
        let by_memory = listed.filter(|_| !profile.contains('+')).map(|most| Share::of(1, most));
        mig_share(model, profile)
            .into_iter()
            .chain(by_memory.filter(|share| share.0 <= Share::of(1, 4).0))
            .max()
            .unwrap_or(Share::WHOLE)
    };
    let instances: Vec<(&str, u32)> = instances.filter(|&(_, count)| count > 0).collect();
    match instances[..] {
        // A card holds a whole number of one profile, and what is left of it stays empty.
        [(profile, count)] => count.div_ceil(Share::WHOLE.0 / part_of_a_card(profile).0.max(1)),
        _ => instances
            .iter()
            .map(|&(profile, count)| {
                u64::from(mig_share(model, profile).unwrap_or(Share::WHOLE).0) * u64::from(count)
            })
            .sum::<u64>()
            .div_ceil(Share::WHOLE.0.into()) as u32,
    }
}

/// Splits `nvidia_a100_3g.20gb` or `NVIDIA-A100-MIG-1g.5gb.me` into the model and the profile, of which either may be empty.
pub fn split_mig_profile(name: &str) -> (String, String) {
    let is_profile = |at: &usize| {
        let mut letters = name[*at..].chars();
        let starts_a_word = !name[..*at].ends_with(char::is_alphanumeric);
        starts_a_word
            && letters.next().is_some_and(|slices| slices.is_ascii_digit())
            && letters.as_str().starts_with("g.")
            && letters.as_str().contains("gb")
    };
    let Some(at) = name.char_indices().map(|(at, _)| at).find(is_profile) else {
        return (name.to_owned(), String::new());
    };
    let model = name[..at]
        .trim_end_matches(['-', '_'])
        .trim_end_matches("MIG")
        .trim_end_matches("mig")
        .trim_end_matches(['-', '_']);
    (model.to_owned(), name[at..].replacen("gb.", "gb+", 1))
}

/// The compute slices in a profile's name.
pub fn mig_slices(profile: &str) -> Option<u32> {
    let mut parts = profile.split(['.', ' ', '-', '_']);
    parts
        .find_map(|part| part.strip_suffix(['g', 'G'])?.parse().ok())
        .filter(|slices| (1..=8).contains(slices))
}

/// The words of a model's name, without case, punctuation, the maker's prefix or the unit of its memory.
pub(crate) fn name_words(name: &str) -> Vec<String> {
    name.split(|character: char| !character.is_alphanumeric())
        .map(str::to_lowercase)
        .map(|word| {
            word.strip_suffix("gb")
                .filter(|size| size.parse::<u16>().is_ok())
                .map_or(word.clone(), str::to_owned)
        })
        .filter(|word| !matches!(word.as_str(), "" | "nvidia" | "tesla"))
        .collect()
}

pub(crate) fn is_subset(few: &[String], many: &[String]) -> bool {
    few.iter().all(|word| many.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(catalog: &Catalog, name: &str) -> Option<String> {
        catalog.find(name).model().map(|model| model.model.clone())
    }

    #[test]
    fn driver_and_node_label_spellings_find_the_model() {
        let catalog = Catalog::with(&[]);
        for name in ["NVIDIA A100-SXM4-80GB", "A100-SXM4-80GB", "nvidia_a100_sxm4_80gb"] {
            assert_eq!(found(&catalog, name).as_deref(), Some("A100-SXM-80GB"), "{name}");
        }
        assert_eq!(found(&catalog, "NVIDIA-H100-PCIe").as_deref(), Some("H100-PCIe-80GB"));
        assert!(matches!(catalog.find("H100"), Match::Likely(model) if model.model == "H100-SXM-80GB"));
    }

    #[test]
    fn a_similar_name_is_another_card() {
        let catalog = Catalog::with(&[]);
        for name in ["NVIDIA A10G", "NVIDIA L40", "GRID Z9-40C", "80GB", "NVIDIA", ""] {
            assert_eq!(found(&catalog, name), None, "{name}");
        }
    }

    #[test]
    fn a_site_adds_and_replaces_models() {
        let model =
            |name: &str| GpuModel { model: name.into(), power_limit_w: Some(99.0), ..Default::default() };
        let catalog = Catalog::with(&[model("Z9000"), model("T4")]);
        for name in ["NVIDIA Z9000", "Tesla T4"] {
            assert_eq!(catalog.find(name).model().unwrap().power_limit_w, Some(99.0));
        }
    }

    #[test]
    fn a_slice_is_its_part_of_that_cards_slices() {
        let catalog = Catalog::with(&[]);
        assert_eq!(mig_share(catalog.find("NVIDIA A30").model(), "1g.6gb"), Some(Share::of(1, 4)));
        assert_eq!(mig_share(catalog.find("NVIDIA H200").model(), "1c.3g.71gb"), Some(Share::of(3, 7)));
        assert_eq!(mig_share(None, "MIG 2g.20gb"), Some(Share::of(2, 7)));
        assert_eq!(mig_share(None, "large"), None);
    }

    #[test]
    fn a_vgpu_is_its_framebuffers_part_of_its_board() {
        let catalog = Catalog::with(&[]);
        let part = |name| catalog.vgpu(name).map(|(model, part, whole)| (model.model.as_str(), part, whole));
        assert_eq!(part("GRID A100D-20C"), Some(("A100-PCIe-80GB", 20, 80)));
        assert_eq!(part("NVIDIA L40S-8Q"), Some(("L40S", 8, 48)));
        assert_eq!(part("grid_a100-3-20c"), Some(("A100-PCIe-40GB", 3, 7)));
        assert_eq!(part("NVIDIA A100-SXM4-80GB"), None);
    }

    #[test]
    fn instances_tell_how_many_cards_they_need() {
        let catalog = Catalog::with(&[]);
        let cards = |instances: &[(&str, u32)]| {
            mig_cards(catalog.find("A100-SXM4-80GB").model(), instances.iter().copied())
        };
        assert_eq!(
            [
                cards(&[("1g.10gb", 56)]),
                cards(&[("3g.40gb", 16)]),
                cards(&[("2g.20gb", 24)]),
                cards(&[("1g.20gb", 32)])
            ],
            [8; 4]
        );
        assert_eq!(cards(&[("1g.10gb", 4), ("2g.20gb", 2), ("3g.40gb", 2)]), 2);
        assert_eq!(
            split_mig_profile("NVIDIA-A100-MIG-1g.5gb.me"),
            ("NVIDIA-A100".to_owned(), "1g.5gb+me".to_owned())
        );
    }

    #[test]
    fn every_listed_profile_agrees_with_its_name() {
        for profile in Catalog::with(&[]).models.iter().flat_map(|model| &model.mig) {
            assert_eq!(mig_slices(&profile.profile), Some(profile.compute_slices), "{}", profile.profile);
        }
    }
}
