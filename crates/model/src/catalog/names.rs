//! Compares the many spellings of a GPU model's name.

use super::{Catalog, Match, Vendor};

/// Whether a scheduler's name for a type of GPU, such as `a100_80`, can mean the GPU that reports this name.
pub fn names_agree(catalog: &Catalog, scheduled: &str, reported: &str) -> bool {
    if scheduled == reported || is_subset(&name_words(scheduled), &name_words(reported)) {
        return true;
    }
    catalog.find(reported).model().is_some_and(|model| {
        is_subset(&telling_words(scheduled), &telling_words(&model.model))
            && Vendor::in_name(scheduled).is_none_or(|vendor| vendor == model.vendor())
            || matches!(catalog.find(scheduled), Match::Exact(meant) if meant.model == model.model)
    })
}

/// The words of a model's name, without case, punctuation, the maker's prefix or the unit of its memory.
pub fn name_words(name: &str) -> Vec<String> {
    name.split(|character: char| !character.is_alphanumeric())
        .map(str::to_lowercase)
        .map(|word| {
            word.strip_suffix("gb").filter(|size| size.parse::<u16>().is_ok()).map_or(word.clone(), str::to_owned)
        })
        .filter(|word| !matches!(word.as_str(), "" | "nvidia" | "tesla"))
        .collect()
}

/// The words that tell one model from another, in one spelling. Brands and the like are left out.
pub(super) fn telling_words(name: &str) -> Vec<String> {
    const UNTELLING: [&str; 12] =
        ["", "amd", "instinct", "intel", "habana", "geforce", "gpu", "oam", "vf", "vws", "shared", "accelerator"];
    let plain = |word: &str| {
        let is_socket = word == "nvlink" || word.trim_end_matches(|digit: char| digit.is_ascii_digit()) == "sxm";
        let size = word.strip_suffix('g').filter(|size| size.parse::<u16>().is_ok());
        if is_socket { "sxm" } else { size.or(word.strip_prefix("rtx")).unwrap_or(word) }.to_owned()
    };
    // The PCI database puts the chip's code name first, as in `Aqua Vanjaram [Instinct MI300X]`.
    let name = name.strip_suffix(']').and_then(|name| name.rsplit_once('[')).map_or(name, |(_, product)| product);
    name_words(name).iter().map(|word| plain(word)).filter(|word| !UNTELLING.contains(&word.as_str())).collect()
}

/// Whether `wanted` names the chip of a model's `full` name, and adds only its other words or its memory size. The
/// chip is the start of the name up to the first number, so `RTX 6000` is not an `RTX PRO 6000`.
pub(super) fn is_short_for(wanted: &[String], full: &[String], memory_gb: Option<f64>) -> bool {
    let numbered = full.iter().position(|word| word.contains(|character: char| character.is_ascii_digit()));
    let Some(chip) = full.get(..=numbered.unwrap_or(0)) else { return false };
    let is_memory = |word: &String| memory_gb.is_some() && word.parse().ok() == memory_gb;
    is_subset(chip, wanted) && wanted.iter().all(|word| full.contains(word) || is_memory(word))
}

pub(crate) fn is_subset(few: &[String], many: &[String]) -> bool {
    few.iter().all(|word| many.contains(word))
}
