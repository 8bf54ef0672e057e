//! Reads the names of MIG profiles and of AMD's compute partitions, and finds their shares of a GPU.

use super::GpuModel;
use crate::units::Share;

/// The number of equal parts of an AMD GPU in a compute partition mode such as `cpx` or `CPX_NPS4`. It is `None` for
/// `spx`, which is the whole GPU, and for a MIG profile.
pub fn compute_partitions(model: Option<&GpuModel>, profile: &str) -> Option<u32> {
    let mode = profile.split(['_', '-']).next()?;
    let most = model.and_then(|model| model.cpx_partitions).unwrap_or(8).max(1);
    let modes = [("dpx", 2), ("tpx", 3), ("qpx", 4), ("cpx", most)];
    modes.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(mode)).map(|(_, parts)| parts)
}

/// Whether two names mean one profile of a GPU. Exporters round an instance's memory in their own way, so `1g.11gb` is
/// `1g.12gb`. Two real profiles with the same compute slices differ about twofold, as `1g.10gb` and `1g.20gb` do.
pub fn same_profile(model: Option<&GpuModel>, one: &str, other: &str) -> bool {
    if one.eq_ignore_ascii_case(other) {
        return true;
    }
    if let Some(parts) = compute_partitions(model, one) {
        return compute_partitions(model, other) == Some(parts);
    }
    let is_listed = |name: &str| model.is_some_and(|model| model.mig.iter().any(|known| known.profile == name));
    let parts = |name: &str| {
        let name = name.to_lowercase();
        let (sized, extras) = name.split_once("gb")?;
        let (slices, gb) = sized.split_once("g.")?;
        Some(((slices.to_owned(), extras.replacen('.', "+", 1)), gb.parse::<f64>().ok()?))
    };
    let (Some((kind, gb)), Some((other_kind, other_gb))) = (parts(one), parts(other)) else { return false };
    kind == other_kind && gb.max(other_gb) <= 1.25 * gb.min(other_gb) && !(is_listed(one) && is_listed(other))
}

/// The share of a GPU that a profile such as `3g.40gb`, `1c.3g.40gb` or `cpx` holds; `None` if it is no profile.
/// A GPU that the catalog does not know is taken to have seven slices, or eight compute partitions.
pub fn mig_share(model: Option<&GpuModel>, profile: &str) -> Option<Share> {
    if let Some(parts) = compute_partitions(model, profile) {
        return Some(Share::of(1, parts));
    }
    let listed = model.and_then(|model| model.mig.iter().find(|known| known.profile == profile));
    let slices = listed.map(|known| known.compute_slices).or_else(|| mig_slices(profile))?;
    Some(Share::of(slices, model.and_then(|model| model.mig_compute_slices).unwrap_or(7)))
}

/// The fewest GPUs that hold so many instances of each profile.
pub fn mig_cards<'a>(model: Option<&GpuModel>, instances: impl Iterator<Item = (&'a str, u32)>) -> u32 {
    let part_of_a_card = |profile: &str| {
        let listed = model.and_then(|model| model.mig_profile(profile)?.max_instances);
        let by_memory = listed.filter(|_| !profile.contains('+')).map(|most| Share::of(1, most));
        mig_share(model, profile)
            .into_iter()
            .chain(by_memory.filter(|share| share.0 <= Share::of(1, 4).0))
            .max()
            .unwrap_or(Share::WHOLE)
    };
    let instances: Vec<(&str, u32)> = instances.filter(|&(_, count)| count > 0).collect();
    // An AMD GPU is in one mode at a time.
    let partitioned = |&(profile, count): &(&str, u32)| Some(count.div_ceil(compute_partitions(model, profile)?));
    if let Some(cards) = instances.iter().map(partitioned).sum() {
        return cards;
    }
    match instances[..] {
        // A GPU holds a whole number of one profile, and what is left of it stays empty.
        [(profile, count)] => count.div_ceil(Share::WHOLE.0 / part_of_a_card(profile).0.max(1)),
        _ => instances
            .iter()
            .map(|&(profile, count)| u64::from(mig_share(model, profile).unwrap_or(Share::WHOLE).0) * u64::from(count))
            .sum::<u64>()
            .div_ceil(Share::WHOLE.0.into()) as u32,
    }
}

/// Splits `nvidia_a100_3g.20gb` or `NVIDIA-A100-MIG-1g.5gb.me` into the model and the profile, of which either may be
/// empty.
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
    parts.find_map(|part| part.strip_suffix(['g', 'G'])?.parse().ok()).filter(|slices| (1..=8).contains(slices))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::Catalog;

    #[test]
    fn compute_partitions_are_equal_parts() {
        let catalog = Catalog::with(&[]);
        let mi300a = catalog.find("MI300A").model();
        let mi300x = catalog.find("MI300X").model();
        assert_eq!(mig_share(mi300x, "CPX_NPS4"), Some(Share::of(1, 8)));
        assert_eq!(["tpx", "cpx"].map(|mode| mig_share(mi300a, mode)), [3, 6].map(|parts| Some(Share::of(1, parts))));
        assert_eq!(mig_share(mi300x, "spx"), None);
        assert_eq!(mig_cards(mi300x, [("cpx", 64)].into_iter()), 8);
        assert_eq!(mig_cards(mi300a, [("cpx", 24)].into_iter()), 4);
        assert_eq!(mig_cards(mi300x, [("cpx", 4), ("dpx", 1)].into_iter()), 2);
    }

    #[test]
    fn a_profile_with_a_rounded_size_is_the_same_profile() {
        let catalog = Catalog::with(&[]);
        let nvl = catalog.find("NVIDIA H100 NVL").model();
        for model in [nvl, None] {
            assert!(same_profile(model, "1g.11gb", "1g.12gb") && same_profile(model, "1g.24gb", "1g.22gb"));
            for other in ["1g.24gb", "1g.22gb", "2g.12gb", "1g.12gb+me", "cpx", ""] {
                assert!(!same_profile(model, "1g.12gb", other), "{other}");
            }
            assert!(!same_profile(model, "1g.10gb", "1g.20gb"));
        }
        assert_eq!(mig_share(nvl, "1g.11gb"), mig_share(nvl, "1g.12gb"));
        assert_eq!(mig_cards(nvl, [("1g.22gb", 8)].into_iter()), 2);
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
    fn instances_tell_how_many_cards_they_need() {
        let catalog = Catalog::with(&[]);
        let cards =
            |instances: &[(&str, u32)]| mig_cards(catalog.find("A100-SXM4-80GB").model(), instances.iter().copied());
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
        assert_eq!(split_mig_profile("NVIDIA-A100-MIG-1g.5gb.me"), ("NVIDIA-A100".to_owned(), "1g.5gb+me".to_owned()));
    }

    #[test]
    fn every_listed_profile_agrees_with_its_name() {
        for profile in Catalog::with(&[]).models.iter().flat_map(|model| &model.mig) {
            assert_eq!(mig_slices(&profile.profile), Some(profile.compute_slices), "{}", profile.profile);
        }
    }
}
