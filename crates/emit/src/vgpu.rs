//! NVIDIA's vgpu-device-manager, and the device that each machine is given.

use std::collections::BTreeMap;
use std::fmt::Write;

use gputhrift_model::plan::CardType;
use serde_json::{Map, Value, json};

use crate::names::identifier;
use crate::pools::{Setup, Site};
use crate::{Files, yaml};

pub const FILE: &str = "vgpu/vgpu-device-manager.yaml";
pub const MACHINES: &str = "vgpu/machines.txt";

const NOTE: &str =
    "On a host whose machines are stopped: nvidia-vgpu-dm apply -f vgpu-device-manager.yaml -c POOL
Cards that are not listed are for pass-through. Compare the names with `nvidia-smi vgpu -s`.";

pub fn files(site: &Site) -> Files {
    let mut configs = Map::new();
    let mut machines = "# Each machine, its pool, its device, and how many such machines.\n".to_owned();
    for pool in &site.pools {
        let groups = pool
            .alike(|setup| devices(setup, pool.card))
            .into_iter()
            .filter(|(devices, _)| !devices.is_empty());
        let entries: Vec<Value> = groups
            .map(|(devices, cards)| json!({ "devices": pool.devices(&cards), "vgpu-devices": devices }))
            .collect();
        if !entries.is_empty() {
            configs.insert(pool.name.clone(), entries.into());
        }
        for request in &pool.requests {
            let device = match &request.seat.profile {
                Some(profile) if request.mode.is_shared() => profile.clone(),
                Some(profile) => backed_by_mig(profile, pool.card),
                None => format!("pass-through:{}", request.gpus),
            };
            _ = writeln!(
                machines,
                "{} {} {device} {}",
                identifier(&request.workload.name),
                pool.name,
                request.count
            );
        }
    }
    vec![
        (FILE, yaml::file(NOTE, [json!({ "version": "v1", "vgpu-configs": configs })])),
        (MACHINES, machines),
    ]
}

fn devices(setup: &Setup, card: &CardType) -> BTreeMap<String, usize> {
    let sliced = setup.vgpu.clone().zip(setup.sharing.map(|sharing| sharing.replicas as usize));
    setup
        .profiles()
        .into_iter()
        .map(|(profile, count)| (backed_by_mig(profile, card), count))
        .chain(sliced)
        .collect()
}

/// `3g.40gb` on the board `A100D` is `A100D-3-40C`.
fn backed_by_mig(profile: &str, card: &CardType) -> String {
    let numbers =
        profile.split(|character: char| !character.is_ascii_digit()).filter(|number| !number.is_empty());
    let media = if profile.ends_with("+me") { "ME" } else { "" };
    format!(
        "{}-{}C{media}",
        card.vgpu_board.as_deref().unwrap_or("BOARD"),
        numbers.collect::<Vec<_>>().join("-")
    )
}
