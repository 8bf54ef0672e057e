//! GPUs, shards and MPS in TRES and GRES strings.

use gputhrift_model::catalog::split_mig_profile;

use super::hostlist;

/// More than any job or node has, and few enough to book.
const MOST: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Gpu,
    Shard,
    Mps,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gres {
    pub resource: Resource,
    /// Empty when untyped.
    pub model: String,
    pub mig_profile: String,
    pub count: u32,
    pub indices: Vec<u32>,
}

impl Gres {
    pub fn is_typed(&self) -> bool {
        !self.model.is_empty() || !self.mig_profile.is_empty()
    }
}

/// Reads `gres/gpu:h100=2`, `gpu:h100:2(IDX:0-1)` and their kin, and passes over all other resources.
pub fn parse(list: &str) -> Result<Vec<Gres>, String> {
    let mut found = Vec::new();
    for item in hostlist::split_outside(list, '(', ')') {
        let (spec, detail) = item.split_once('(').unwrap_or((item, ""));
        let spec = spec.trim_start_matches("gres/").trim_start_matches("gres:");
        let mut parts: Vec<&str> = spec.split([':', '=']).filter(|&part| part != "no_consume").collect();
        let resource = match parts.first() {
            Some(&"gpu") => Resource::Gpu,
            Some(&"shard") => Resource::Shard,
            Some(&"mps") => Resource::Mps,
            _ => continue,
        };
        let ranges = detail.split_once("IDX:").map(|(_, ranges)| ranges.trim_end_matches(')'));
        let indices: Vec<u32> = ranges
            .and_then(|ranges| hostlist::numbers(ranges, 1_024))
            .iter()
            .flatten()
            .filter_map(|index| index.parse().ok())
            .collect();
        let count = match parts[1..].last().and_then(|last| count(last)) {
            Some(count) => parts.pop().map(|_| count),
            None if spec.contains('=') => None,
            None => Some(indices.len().max(1) as u64),
        };
        let count = count
            .filter(|&count| count <= MOST)
            .ok_or_else(|| format!("`{}` has no sensible count", crate::error::excerpt(item, 40)))?;
        let (model, mig_profile) =
            split_mig_profile(parts.get(1).copied().filter(|&kind| kind != "(null)").unwrap_or_default());
        found.push(Gres { resource, model, mig_profile, count: count as u32, indices });
    }
    Ok(found)
}

/// Slurm writes 1024 as `1K`.
fn count(text: &str) -> Option<u64> {
    match text.strip_suffix(['K', 'k']) {
        Some(kibi) => kibi.parse::<f64>().ok().filter(|kibi| *kibi >= 0.0).map(|kibi| (kibi * 1024.0) as u64),
        None => text.parse().ok(),
    }
}

/// TRES lists the untyped count beside the typed ones, and it is their total. What the types leave of it stays untyped.
pub fn without_repeats(mut all: Vec<Gres>) -> Vec<Gres> {
    for resource in [Resource::Gpu, Resource::Shard, Resource::Mps] {
        let is_total = |gres: &Gres| gres.resource == resource && !gres.is_typed();
        let Some(total) = all.iter().position(is_total) else { continue };
        let mut left = all[total].count;
        for typed in all.iter_mut().filter(|gres| gres.resource == resource && gres.is_typed()) {
            typed.count = typed.count.min(left);
            left -= typed.count;
        }
        all[total].count = left;
    }
    all.retain(|gres| gres.count > 0);
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counted(list: &str) -> String {
        let describe = |gres: Gres| {
            format!(
                "{:?}/{}/{}={}{:?}",
                gres.resource, gres.model, gres.mig_profile, gres.count, gres.indices
            )
        };
        without_repeats(parse(list).unwrap()).into_iter().map(describe).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn every_spelling_counts_each_gpu_once() {
        let cases = [
            ("cpu=4,gres/gpu:a100=4,gres/gpu=4,gres/gpumem=9G,gres/gpuutil=80", "Gpu/a100/=4[]"),
            ("gres/gpu=3,gres/gpu:a100=1", "Gpu//=2[] Gpu/a100/=1[]"),
            ("gres/gpu=2K", "Gpu//=2048[]"),
            ("gres/gpu:nvidia_a100_3g.20gb=1", "Gpu/nvidia_a100/3g.20gb=1[]"),
            ("gpu:h100:3(IDX:0-1,3),gpu:1g.10gb:0(IDX:N/A)", "Gpu/h100/=3[0, 1, 3]"),
            ("gpu:4(S:0-1),mps:400", "Gpu//=4[] Mps//=400[]"),
            ("gpu(IDX:2-3)", "Gpu//=2[2, 3]"),
            ("gres:shard:2", "Shard//=2[]"),
            ("(null)", ""),
        ];
        for (list, wanted) in cases {
            assert_eq!(counted(list), wanted);
        }
        assert!(parse("gres/gpu=many").is_err());
    }
}
