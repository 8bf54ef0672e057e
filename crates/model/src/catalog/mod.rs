//! GPU models, their MIG profiles and their compute partitions: the built-in list, extended by a site's settings.

mod names;
mod partitions;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::names::is_subset;
use self::names::{is_short_for, telling_words};
pub use self::names::{name_words, names_agree};
pub use self::partitions::{compute_partitions, mig_cards, mig_share, mig_slices, same_profile, split_mig_profile};

/// The maker of a GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    #[default]
    Nvidia,
    Amd,
    Intel,
}

impl Vendor {
    /// The maker that a GPU's name mentions, for models that the catalog lacks.
    pub fn in_name(name: &str) -> Option<Self> {
        name.to_lowercase().split(|character: char| !character.is_alphabetic()).find_map(|word| match word {
            "nvidia" | "tesla" | "geforce" | "quadro" => Some(Self::Nvidia),
            "amd" | "instinct" | "radeon" => Some(Self::Amd),
            "intel" | "habana" | "gaudi" => Some(Self::Intel),
            _ => None,
        })
    }

    /// AMD's drivers have reported no activity on GPUs that were working. So low activity alone proves nothing.
    pub fn needs_second_signal(self) -> bool {
        self == Self::Amd
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Nvidia => "NVIDIA",
            Self::Amd => "AMD",
            Self::Intel => "Intel",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GpuModel {
    /// The name of the GPU model in reports. An entry replaces the built-in model of the same name.
    pub model: String,
    /// The maker of the GPU. If it is not set, it is taken from `names`, or else NVIDIA is assumed.
    pub vendor: Option<Vendor>,
    /// The names that drivers, exporters and node labels give to this model.
    #[serde(default)]
    pub names: Vec<String>,
    /// The model's PCI device ID, as used in mig-parted's `device-filter`.
    pub pci_device_id: Option<String>,
    /// The memory size on the data sheet, in GB.
    pub memory_gb: Option<f64>,
    /// The memory that programs can use, in GiB.
    pub usable_gib: Option<f64>,
    /// The number of streaming multiprocessors (SMs) with MIG off. Set it if the largest MIG profile has fewer.
    pub sms: Option<u32>,
    /// The most MPS clients that one GPU supports. If it is not set, 48 is used.
    pub mps_clients: Option<u32>,
    /// The memory bandwidth, in GB per second.
    pub bandwidth_gb_s: Option<f64>,
    /// The dense tensor throughput in FP16, in TFLOPS.
    pub fp16_tflops: Option<f64>,
    /// The dense tensor throughput in FP8, in TFLOPS.
    pub fp8_tflops: Option<f64>,
    /// The dense tensor throughput in INT8, in TOPS.
    pub int8_tops: Option<f64>,
    /// Whether the model supports FP8 arithmetic.
    #[serde(default)]
    pub fp8: bool,
    /// The highest SM clock, in MHz. If it is not set, the highest clock in the telemetry is used.
    pub max_sm_clock_mhz: Option<f64>,
    /// The default power limit of one GPU, in watts.
    pub power_limit_w: Option<f64>,
    /// The lowest power limit that the GPU accepts, in watts.
    pub min_power_limit_w: Option<f64>,
    /// The NVLink bandwidth, in GB per second. Leave it out if the model has no NVLink.
    pub nvlink_gb_s: Option<f64>,
    /// A public list price for one GPU-hour, in US dollars. It is used when no other price is set.
    pub indicative_usd: Option<f64>,
    /// The number of MIG compute slices of one GPU. Leave it out if the model does not support MIG.
    pub mig_compute_slices: Option<u32>,
    /// The number of compute partitions of one AMD GPU in CPX mode. If it is not set, 8 is used.
    pub cpx_partitions: Option<u32>,
    /// The board names that appear in the model's vGPU profiles, each with that board's memory in GB.
    #[serde(default)]
    pub vgpu_boards: std::collections::BTreeMap<String, u32>,
    /// The time-sliced compute profiles of each board. Each profile is a pair: the framebuffer in GB, and the most
    /// virtual machines on one GPU.
    #[serde(default)]
    pub vgpu_sizes: std::collections::BTreeMap<String, Vec<(u32, u32)>>,
    /// A MIG profile that the model supports. Repeat the table for each profile.
    #[serde(default)]
    pub mig: Vec<MigProfile>,
    /// The keys of this table whose values have not been confirmed.
    #[serde(default)]
    pub unverified: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MigProfile {
    /// The name of the MIG profile, such as `1g.10gb`.
    pub profile: String,
    /// The profile ID that `nvidia-smi mig -lgip` lists.
    pub id: Option<u32>,
    /// The number of compute slices that one instance uses, out of the model's `mig_compute_slices`.
    pub compute_slices: u32,
    /// The number of the GPU's memory slices that one instance uses.
    pub memory_slices: Option<u32>,
    /// The memory that programs can use in one instance, in GiB.
    pub memory_gib: Option<f64>,
    /// The number of streaming multiprocessors (SMs) in one instance.
    pub sms: Option<u32>,
    /// The most instances of this profile that fit on one GPU.
    pub max_instances: Option<u32>,
    /// The positions at which an instance can start, as `nvidia-smi mig -lgipp` lists them.
    #[serde(default)]
    pub starts: Vec<u32>,
    /// The number of positions that one instance occupies, as `nvidia-smi mig -lgipp` lists it.
    pub size: Option<u32>,
    /// The keys of this table whose values have not been confirmed.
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
    /// The telling words of each name of each model.
    spellings: Vec<Vec<Vec<String>>>,
}

impl GpuModel {
    pub fn vendor(&self) -> Vendor {
        let named = || self.names.iter().chain([&self.model]).find_map(|name| Vendor::in_name(name));
        self.vendor.or_else(named).unwrap_or(Vendor::Nvidia)
    }

    /// The MIG profile with this name, or the one that an exporter means by it.
    pub fn mig_profile(&self, name: &str) -> Option<&MigProfile> {
        let exact = self.mig.iter().find(|known| known.profile == name);
        exact.or_else(|| self.mig.iter().find(|known| same_profile(None, &known.profile, name)))
    }

    pub fn has_nvlink(&self) -> bool {
        self.nvlink_gb_s > Some(0.0)
    }
}

impl Catalog {
    /// The built-in models, with the site's before them and in place of any of the same name.
    pub fn with(site: &[GpuModel]) -> Self {
        #[derive(Deserialize)]
        struct File {
            gpu: Vec<GpuModel>,
        }
        let built_in: File = toml::from_str(include_str!("../../data/catalog.toml")).expect("a test parses it");
        let kept = built_in.gpu.into_iter().filter(|model| site.iter().all(|own| own.model != model.model));
        let models: Vec<GpuModel> = site.iter().cloned().chain(kept).collect();
        let spell =
            |model: &GpuModel| model.names.iter().chain([&model.model]).map(|name| telling_words(name)).collect();
        Self { spellings: models.iter().map(spell).collect(), models }
    }

    pub fn find(&self, reported: &str) -> Match<'_> {
        if let Some((model, ..)) = self.vgpu(reported) {
            return Match::Exact(model);
        }
        let wanted = telling_words(reported);
        if wanted.is_empty() {
            return Match::Unknown;
        }
        let models = || self.models.iter().zip(&self.spellings);
        let is_same = |words: &Vec<String>| is_subset(&wanted, words) && is_subset(words, &wanted);
        if let Some((model, _)) = models().find(|(_, spellings)| spellings.iter().any(is_same)) {
            return Match::Exact(model);
        }
        let mut fitting = models()
            .filter(|(model, spellings)| spellings.iter().any(|words| is_short_for(&wanted, words, model.memory_gb)))
            .map(|(model, _)| model);
        match (fitting.next(), fitting.next()) {
            (Some(only), None) => Match::Exact(only),
            (Some(first), Some(_)) => Match::Likely(first),
            (None, _) => Match::Unknown,
        }
    }

    /// For a vGPU such as `GRID A100D-20C`: its GPU, and its framebuffer out of the GPU's, in GB. One that is
    /// backed by MIG, such as `A100-3-20C`, gives its compute slices out of the GPU's.
    pub fn vgpu(&self, name: &str) -> Option<(&GpuModel, u32, u32)> {
        let (board, slices, gb) = vgpu_profile(name)?;
        let (model, memory) = self.models.iter().find_map(|model| Some((model, *model.vgpu_boards.get(&board)?)))?;
        Some(slices.zip(model.mig_compute_slices).map_or((model, gb, memory), |(slices, all)| (model, slices, all)))
    }

    /// The model that a scheduler's type means. A MIG profile alone names one if no other model has it.
    pub fn find_type(&self, model: &str, mig_profile: &str) -> Option<&GpuModel> {
        let mut offering =
            self.models.iter().filter(|known| known.mig.iter().any(|offered| offered.profile == mig_profile));
        self.find(model).model().or_else(|| offering.next().filter(|_| offering.next().is_none()))
    }

    /// The maker of the GPU with this name, if the catalog or the name tells it.
    pub fn vendor(&self, reported: &str) -> Option<Vendor> {
        self.find(reported).model().map(GpuModel::vendor).or_else(|| Vendor::in_name(reported))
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
    fn the_names_that_clouds_and_schedulers_give_find_the_model() {
        let catalog = Catalog::with(&[]);
        for (model, names) in [
            ("H100-SXM-80GB", &["nvidia-h100-mega-80gb", "nvidia-h100-80gb", "H100_NVLINK_80GB", "h100-sxm5"][..]),
            ("A100-SXM-40GB", &["NVlink_A100_40GB", "nvidia-tesla-a100"]),
            ("A100-PCIe-80GB", &["PCIe_A100_80G", "nvidia a100 80gb pcie"]),
            ("A10", &["a10", "NVIDIA-A10"]),
            ("A10G", &["a10g", "NVIDIA A10G", "nvidia-a10g-24gb"]),
            ("L4", &["nvidia-l4", "nvidia-l4-vws"]),
            ("L40", &["l40", "NVIDIA L40"]),
            ("L40S", &["l40s"]),
            ("H20-96GB", &["h20"]),
            ("H200-SXM-141GB", &["nvidia-h200-141gb"]),
            ("V100-SXM2", &["nvidia-tesla-v100", "Tesla_V100_NVLINK"]),
            ("V100S", &["v100s", "Tesla V100S-PCIE-32GB"]),
            ("RTX-A6000", &["a6000", "rtxa6000", "NVIDIA-RTX-A6000"]),
            ("RTX-4090", &["4090", "rtx4090", "NVIDIA GeForce RTX 4090"]),
            ("RTX-PRO-6000-Blackwell-96GB", &["nvidia-rtx-pro-6000", "rtx-pro-server-6000"]),
            ("MI300X", &["mi300x", "AMD_Instinct_MI300X_OAM", "AMD Instinct MI300X VF", "amd-mi300x-192gb"]),
            ("MI250X", &["mi250x", "AMD Instinct MI250X / MI250"]),
            ("MI250", &["mi250"]),
            ("MI300A", &["Aqua Vanjaram [Instinct MI300A]"]),
            ("Gaudi2", &["gaudi2", "Intel-Gaudi-2-96GB", "HL-225"]),
        ] {
            for name in names {
                assert_eq!(found(&catalog, name).as_deref(), Some(model), "{name}");
            }
        }
        assert!(names_agree(&catalog, "NVlink_A100_40GB", "NVIDIA A100-SXM4-40GB"));
        assert!(names_agree(&catalog, "nvidia-h100-mega-80gb", "NVIDIA H100 80GB HBM3"));
        assert!(!names_agree(&catalog, "NVlink_A100_40GB", "NVIDIA A100-PCIE-40GB"));
        assert!(!names_agree(&catalog, "a10", "NVIDIA A10G"));
        assert!(!names_agree(&catalog, "amd", "NVIDIA A10G"));
    }

    #[test]
    fn every_name_finds_its_own_model_and_maker() {
        let catalog = Catalog::with(&[]);
        for model in catalog.models() {
            for name in model.names.iter().chain([&model.model]) {
                assert_eq!(catalog.find(&name.to_lowercase()), Match::Exact(model), "{name}");
                assert!(Vendor::in_name(name).is_none_or(|vendor| Some(vendor) == model.vendor), "{name}");
            }
        }
        assert_eq!(
            ["mi300a", "AMD Instinct MI100", "Z9"].map(|name| catalog.vendor(name)),
            [Some(Vendor::Amd), Some(Vendor::Amd), None]
        );
    }

    #[test]
    fn a_similar_name_is_another_card() {
        let catalog = Catalog::with(&[]);
        for name in [
            "NVIDIA T4G",
            "rtx6000",
            "RTX 6000 Ada",
            "RTX 4090 D",
            "MI300",
            "MI308X",
            "Gaudi",
            "L4-48GB",
            "GRID Z9-40C",
            "80GB",
            "NVIDIA",
            "AMD",
            "",
        ] {
            assert_eq!(found(&catalog, name), None, "{name}");
        }
    }

    #[test]
    fn a_site_adds_and_replaces_models() {
        let model = |name: &str| GpuModel { model: name.into(), power_limit_w: Some(99.0), ..Default::default() };
        let catalog = Catalog::with(&[model("Z9000"), model("T4")]);
        for name in ["NVIDIA Z9000", "Tesla T4"] {
            assert_eq!(catalog.find(name).model().unwrap().power_limit_w, Some(99.0));
        }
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
}
