//! The history of the nodes, from repeated syncs of Slurm.

use gputhrift_model::time::HOUR;
use gputhrift_pipeline::period::Period;
use gputhrift_scenario::slurm::node;
use gputhrift_testbed::on_both_databases;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::RowAccessor;
use tempfile::TempDir;

use super::cluster::Slurm;
use super::*;

on_both_databases!(
    a_change_of_the_nodes_leaves_the_past_alone,
    a_runaway_job_is_cut_back_to_its_limit,
    the_causes_are_those_of_the_files
);

fn at(hour: i64) -> Request {
    Request { now: START + hour * HOUR, ..request("") }
}

fn from_the_start(hour: i64) -> Request {
    Request { period: Period::Between { from: Some(START), to: None }, ..at(hour) }
}

/// The stored GPU-hours of each model.
fn capacity(kept: &Kept) -> Vec<(String, i64)> {
    let mut hours = std::collections::BTreeMap::<String, i64>::new();
    for record in &kept.audit(request("")).ledger.cards {
        *hours.entry(record.card.model.clone()).or_default() += record.present.length() / HOUR;
    }
    hours.into_iter().collect()
}

fn a_change_of_the_nodes_leaves_the_past_alone(databases: &Databases) {
    let (slurm, kept) = (Slurm::scripts(), Kept::new(databases));
    let sync = |request: Request| kept.sync(&slurm.inputs(), &request).unwrap();
    slurm.record(1, "a", 0.0, Some(1.0));
    sync(from_the_start(10));
    // gpu1 gets other GPUs, and gpu2 is removed.
    slurm.list(&node("gpu1", "gpu:l4:2"));
    for hour in [11, 30] {
        sync(at(hour));
    }
    let expected = [("h100".to_owned(), 4 * 11 + 4 * 10), ("l4".to_owned(), 2 * 19)];
    assert_eq!(capacity(&kept), expected);
    assert_eq!(sync(at(30)).changed_days, 0);

    // The stored history describes the past also once the saved listings are gone.
    databases.execute(&kept.0, "DELETE FROM gputhrift_notes");
    sync(from_the_start(30));
    assert_eq!(capacity(&kept), expected);

    let folder = TempDir::new().unwrap();
    stored::export(stored::ExportLayout::Both, &mut kept.open(), &request(""), folder.path()).unwrap();
    let reader = SerializedFileReader::try_from(folder.path().join("nodes.parquet").as_path()).unwrap();
    let states = reader.get_row_iter(None).unwrap().map(Result::unwrap).map(|row| {
        let [start, end] = [0, 1].map(|column| (row.get_timestamp_millis(column).unwrap() - START) / HOUR);
        format!("{} {start}-{end} {}", row.get_string(3).unwrap(), row.get_double(4).unwrap())
    });
    assert_eq!(states.collect::<Vec<_>>(), ["gpu1 0-11 4", "gpu2 0-10 4", "gpu1 11-30 2"]);
}

fn a_runaway_job_is_cut_back_to_its_limit(databases: &Databases) {
    let (slurm, kept) = (Slurm::scripts(), Kept::new(databases));
    let script = r#"for word; do case $word in --delimiter=*) between=${word#*=} ;; esac; done
        printf '%s\n' 'JobID|Account|State|Start|End|Timelimit|NodeList|AllocTRES' \
            '1|a|RUNNING|2026-04-01T00:00:00|Unknown|05:00:00|gpu1|gres/gpu=1' |
            awk -F'|' -v OFS="$between" '{ $1 = $1; print }'"#;
    slurm.script("sacct", script);
    let billed = |request: Request| {
        kept.sync(&slurm.inputs(), &request).unwrap();
        held(&kept.report(flat_price(""))).0[0].1 / 60
    };
    assert_eq!([from_the_start(4), at(20), at(40), at(60)].map(billed), [4, 20, 5, 5]);
}

fn the_causes_are_those_of_the_files(databases: &Databases) {
    let nodes = ["n1", "n2"].map(|name| node(name, "gpu:h100:4").replace("State=", "CPUTot=32\n   State=")).concat();
    // The job without GPUs, the outage and the reservation all cross midnight.
    let jobs = "JobID|User|Account|State|Start|End|NodeList|AllocTRES\n\
        1|u|a|COMPLETED|2026-04-01T00:00:00|2026-04-03T00:00:00|n1|cpu=8,gres/gpu=1\n\
        2|u|a|COMPLETED|2026-04-01T20:30:00|2026-04-02T06:30:00|n1|cpu=20\n";
    let events = "Cluster|NodeName|TimeStart|TimeEnd|State|Reason|User\n\
        hpc|n2|2026-04-01T23:00:00|2026-04-02T01:00:00|DRAIN|Xid 79|root(0)\n";
    let reservation = "ReservationName=course StartTime=2026-04-01T22:00:00 EndTime=2026-04-02T03:00:00\n   Nodes=n2\n";
    let files = [nodes.as_str(), jobs, events, reservation].map(|text| ("input", text.as_bytes()));
    let kept = Kept::of(databases, &inputs(&files));
    for (from, expected) in [(0, [8.0, 12.0, 30.0]), (24, [4.0, 8.0, 19.5])] {
        let request = during(START + from * HOUR, START + 48 * HOUR, "");
        let stored = kept.report(request.clone()).fleet.unallocated;
        assert_eq!(stored, by_tenant(&run(&files, request).unwrap()).fleet.unallocated);
        let hours = stored.unallocated_by_cause;
        assert_eq!([hours.down, hours.reserved, hours.stranded], expected);
    }
}
