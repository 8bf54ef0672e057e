//! The notice about unused GPUs.

use gputhrift_model::time::DAY;
use gputhrift_pipeline::explain::notices::send_from_store;
use gputhrift_pipeline::{Settings, reclaim, sync};
use gputhrift_reclaim::Mode;
use gputhrift_sources::Silent;
use gputhrift_store::Location;
use gputhrift_testbed::{Databases, Receiver, on_both_databases};

use super::*;
use crate::reclaim::{mail, webhook};

on_both_databases!(the_owner_is_told_once_and_the_job_is_spared);

const ON: &str = "[job_notices]\nenabled = true\n";
const NOW: i64 = START + 3 * HOUR;

fn synced(jobs: &Jobs, settings: &str, databases: &Databases) -> (Request, Location) {
    let (request, store) = (Request { now: NOW, ..flat_price(settings) }, Location::parse(&databases.fresh()).unwrap());
    sync::sync(&inputs_of(jobs), &request, &store, &Silent).unwrap();
    (request, store)
}

fn the_owner_is_told_once_and_the_job_is_spared(databases: &Databases) {
    let (post, jobs) = (Receiver::smtp(), Jobs::of("ada"));
    let (request, store) = synced(&jobs, &format!("{ON}{}", mail(&post)), databases);
    post.refuse(true);
    assert!(send_from_store(&request, &store).unwrap().result().is_err());
    post.refuse(false);
    assert_eq!([(); 2].map(|()| send_from_store(&request, &store).unwrap().result().unwrap()), [1, 0]);
    let letter = post.take().concat().replace("=\n", "").replace("=3D", "=");
    assert_says(&letter, &["RCPT TO:<ada@example.org>", "Subject: train (job 7) uses 1 of its 8 GPUs", "--gres=gpu:1"]);
    assert!(!letter.contains("zebra"));

    let reclaimed = reclaim::run(&inputs_of(&jobs), &request, Mode::Notify, Some(&store), &Silent).unwrap().report;
    let spared = serde_json::to_value(&reclaimed.spared).unwrap();
    assert_eq!((&spared[0]["subject"], &spared[0]["reason"]), (&"7".into(), &"partly-used".into()));
    assert!(reclaimed.candidates.is_empty() && reclaimed.steps.is_empty() && post.take().is_empty());
}

#[test]
fn nobody_is_told_without_cause() {
    let (busy, still) = ("90*180", "0*180");
    let cases: [(&str, &[&str], &str, usize); 9] = [
        ("RUNNING", &[busy, still], ON, 1),
        ("RUNNING", &[busy, still], "", 0),
        ("COMPLETED", &[busy, still], ON, 0),
        ("RUNNING", &[busy, busy, still], ON, 0),
        ("RUNNING", &[busy, busy, still], &format!("{ON}unused_share = 0.3\n"), 1),
        ("RUNNING", &["0*150 90*30", still], ON, 0),
        ("RUNNING", &[busy, "0*60 -*120"], ON, 0),
        ("RUNNING", &["90*100 0*80", still], ON, 0),
        ("RUNNING", &[still, still], ON, 0),
    ];
    for (state, gpus, settings, notices) in cases {
        let (hook, databases) = (Receiver::http(), Databases::sqlite());
        let jobs = Jobs::default().with(&format!("1 ada t train {state} 0 180"), &[gpus]);
        let (request, store) = synced(&jobs, &format!("{settings}{}digests = true", webhook(&hook)), &databases);
        // Old data says nothing about what runs now.
        assert_eq!(send_from_store(&Request { now: NOW + DAY, ..request.clone() }, &store).unwrap().messages, 0);
        send_from_store(&request, &store).unwrap();
        assert_eq!(hook.take().len(), notices, "{state} {gpus:?} {settings}");
    }
    assert_says(&Settings::parse(ON).unwrap_err().cause, &["needs a [[notifier]]"]);
}
