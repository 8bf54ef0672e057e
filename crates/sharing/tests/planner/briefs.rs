//! Cards, nodes and workloads in a few words.

use fastrand::Rng;
use gputhrift_model::catalog::Catalog;
use gputhrift_model::plan::{Brief, CardType, Class, FleetNode, Plan, Workload};
use gputhrift_sharing::{Options, Solved, cards, check, solve};

pub const H100: &str = "H100-SXM-80GB";
pub const A100: &str = "A100-SXM-80GB";
pub const CLASSIC: [&str; 5] = ["1g.10gb", "2g.20gb", "3g.40gb", "4g.40gb", "7g.80gb"];

/// Without profiles, it has the usual ones.
pub fn card(name: &str, profiles: &[&str]) -> CardType {
    let profiles: Vec<String> = profiles.iter().map(|&name| name.to_owned()).collect();
    let catalog = Catalog::with(&[]);
    let wanted = (!profiles.is_empty()).then_some(&profiles[..]);
    cards::card_type(catalog.find(name).model().unwrap(), name, wanted, &mut Vec::new()).unwrap()
}

pub fn node(name: &str, model: &str, gpus: usize, instances: &[&str]) -> FleetNode {
    FleetNode {
        name: name.to_owned(),
        model: model.to_owned(),
        cards: vec![instances.iter().map(|&name| name.to_owned()).collect(); gpus],
        ..FleetNode::default()
    }
}

/// Mostly small, so that there is something to pack.
pub fn random_workloads(dice: &mut Rng, count: usize, tenants: usize) -> Vec<Workload> {
    let workload = |index: usize| {
        let (name, tenant) = (format!("w{index}"), format!("t{}", dice.usize(..tenants)));
        let (memory, compute) = (3.0 * 24_f64.powf(dice.f64()), 0.05 * 18_f64.powf(dice.f64()));
        Workload {
            duty: if dice.bool() { 1.0 } else { dice.f64() },
            ..Workload::new(&name, &tenant, Class::ALL[dice.usize(..4)], memory, compute)
        }
    };
    (0..count).map(workload).collect()
}

#[track_caller]
pub fn checked(brief: &Brief) -> Solved {
    let solved = solve(brief, Options::default());
    assert_eq!(check(brief, &solved.plan), [""; 0], "{:?}", brief.workloads);
    solved
}

#[track_caller]
pub fn planned(brief: &Brief) -> Plan {
    checked(brief).plan
}
