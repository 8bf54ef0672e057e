//! GPUs, shards, MPS, CPUs and memory in TRES and GRES strings.

use foldhash::HashMap;
use gputhrift_model::catalog::split_mig_profile;
use gputhrift_model::hostlist;
use gputhrift_model::roster::Resources;

use super::amd;

/// More than any job or node has, and few enough to count without overflow.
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
    /// A MIG profile, or AMD's partition mode.
    pub mig_profile: String,
    pub count: u32,
    pub indices: Vec<u32>,
}

impl Gres {
    pub fn is_typed(&self) -> bool {
        !self.model.is_empty() || !self.mig_profile.is_empty()
    }
}

/// Reads `gres/gpu:h100=2`, `gpu:h100:2(IDX:0-1)` and similar forms, and skips all other resources.
pub fn parse(list: &str) -> Result<Vec<Gres>, String> {
    let mut found = Vec::new();
    for item in hostlist::split_outside(list, '(', ')') {
        let (spec, detail) = split_detail(item);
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
            .ok_or_else(|| format!("`{}` does not have a valid count", gputhrift_io::excerpt(item, 40)))?;
        let kind = parts.get(1).copied().filter(|&kind| kind != "(null)").unwrap_or_default();
        let (model, mig_profile) = amd::split_mode(kind).unwrap_or_else(|| split_mig_profile(kind));
        found.push(Gres { resource, model, mig_profile, count: count as u32, indices });
    }
    Ok(found)
}

/// Remembers what TRES lists mean, because many jobs have the same one.
#[derive(Default)]
pub struct TresCache(HashMap<String, (Vec<Gres>, Resources)>);

impl TresCache {
    pub fn read(&mut self, tres: &str) -> Result<(Vec<Gres>, Resources), String> {
        const MOST_LISTS: usize = 10_000;
        if let Some(known) = self.0.get(tres) {
            return Ok(known.clone());
        }
        if self.0.len() == MOST_LISTS {
            self.0.clear();
        }
        let meaning = (without_repeats(parse(tres)?), resources(tres));
        self.0.insert(tres.to_owned(), meaning.clone());
        Ok(meaning)
    }
}

/// Splits before `(IDX:0-1)` or `(S:0)`. A detected type can have parentheses too, as `radeon_(tm)_pro_vii` does.
fn split_detail(item: &str) -> (&str, &str) {
    let starts_detail = |&at: &usize| item[..at].ends_with(char::is_alphanumeric) && item.ends_with(')');
    item.split_at(item.match_indices('(').map(|(at, _)| at).find(starts_detail).unwrap_or(item.len()))
}

/// The CPUs and the memory in a list such as `cpu=8,mem=62.50G,node=1`.
pub fn resources(tres: &str) -> Resources {
    let value = |key: &str| tres.split(',').find_map(|item| item.strip_prefix(key));
    resources_of(value("cpu=").and_then(count), value("mem=").and_then(mebibytes))
}

/// Slurm gives zero for what it does not track.
pub fn resources_of(cpus: Option<u64>, memory_mib: Option<u64>) -> Resources {
    Resources {
        millicpus: cpus.filter(|&cpus| cpus > 0).map(|cpus| cpus.saturating_mul(1_000)),
        memory_mib: memory_mib.filter(|&memory| memory > 0),
    }
}

fn mebibytes(text: &str) -> Option<u64> {
    let units = [('K', -1), ('M', 0), ('G', 1), ('T', 2), ('P', 3)];
    let with_unit = units.iter().find_map(|&(unit, power)| Some((text.strip_suffix(unit)?, power)));
    let (number, power) = with_unit.unwrap_or((text, 0));
    let number = number.parse::<f64>().ok().filter(|number| number.is_finite())?;
    Some((number * 1024_f64.powi(power)).round() as u64)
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
            format!("{:?}/{}/{}={}{:?}", gres.resource, gres.model, gres.mig_profile, gres.count, gres.indices)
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
            ("gpu:amd_radeon_(tm)_pro_vii:2(S:0)", "Gpu/amd_radeon_(tm)_pro_vii/=2[]"),
            ("gres/gpu=2,gres/gpu:aldebaran/mi200_[instinct_mi210]=2", "Gpu/aldebaran/mi200_[instinct_mi210]/=2[]"),
            ("gpu:(null):2(IDX:0,2)", "Gpu//=2[0, 2]"),
            ("gpu:mi300x_CPX_nps4:64,gpu:mi300x-spx:8,gpu:dpx:2", "Gpu/mi300x/cpx=64[] Gpu/mi300x/=8[] Gpu//dpx=2[]"),
            ("(null)", ""),
        ];
        for (list, wanted) in cases {
            assert_eq!(counted(list), wanted);
        }
        assert!(parse("gres/gpu=many").is_err());
    }

    #[test]
    fn memory_has_a_unit_and_is_not_gpu_memory() {
        let read = |tres| (resources(tres).millicpus, resources(tres).memory_mib);
        assert_eq!(read("billing=9,cpu=8,gres/gpumem=9G,mem=62.50G"), (Some(8_000), Some(64_000)));
        assert_eq!(read("cpu=2K,mem=500"), (Some(2_048_000), Some(500)));
        assert_eq!(read("mem=0,gres/gpu=1"), (None, None));
    }
}
