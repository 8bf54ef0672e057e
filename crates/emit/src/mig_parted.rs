//! NVIDIA's mig-parted, which the GPU Operator's MIG Manager also runs.

use serde_json::{Map, Value, json};

use crate::pools::{Setup, Site};
use crate::yaml;

pub const FILE: &str = "mig-parted.yaml";

pub fn config(site: &Site) -> String {
    let mut configs = Map::new();
    // The operator gives this one to a node without a label.
    configs.insert("all-disabled".to_owned(), json!([{ "devices": "all", "mig-enabled": false }]));
    for pool in site.configurations() {
        let entries = pool.alike(Setup::profiles).into_iter().map(|(profiles, cards)| {
            let mut entry = json!({ "devices": pool.devices(&cards), "mig-enabled": !profiles.is_empty() });
            if !profiles.is_empty() {
                entry["mig-devices"] = json!(profiles);
            }
            entry
        });
        configs.insert(pool.name.clone(), entries.collect::<Value>());
    }
    let note = "On a drained node: nvidia-mig-parted apply -f mig-parted.yaml -c POOL";
    yaml::file(note, [json!({ "version": "v1", "mig-configs": configs })])
}
