//! Shards beside a live Slurm. The tests of whole processes are in the program's crate.

mod services {
    use gputhrift_model::time::{HOUR, SECOND};
    use gputhrift_scenario::slurm::node;
    use gputhrift_testbed::Server;

    use super::super::cluster::Slurm;
    use super::super::live::at;
    use super::super::*;
    use crate::services::Metrics;

    /// Twelve hours of one GPU for each set of labels.
    fn prometheus(gpus: &[&str]) -> Server {
        let mut text = String::new();
        for labels in gpus {
            for at in (START..START + 12 * HOUR).step_by(5 * MINUTE as usize) {
                text += &format!("DCGM_FI_DEV_GPU_UTIL{{{labels},gpu=\"0\"}} 50 {}\n", at / SECOND);
            }
        }
        Server::start("prometheus", &(text + "# EOF\n"), &[])
    }

    fn as_shard(shard: &str, hours: i64) -> Request {
        let mut request = at(hours * HOUR);
        request.settings.store.shard = Some(shard.parse().unwrap());
        request
    }

    /// The node of the jobs, gpu1, is in the second shard. The first shard sees each change before the second does.
    #[test]
    #[ignore = "needs real servers"]
    fn each_shard_finds_late_and_corrected_records_for_itself() {
        let (slurm, databases) = (Slurm::scripts(), Databases::sqlite());
        let names = (0..64).map(|number| format!("a{number:02}")).chain(["gpu1".to_owned()]);
        slurm.list(&names.map(|name| node(&name, "gpu:h100:1")).collect::<String>());
        let server = prometheus(&["instance=\"a00:9400\"", "instance=\"gpu1.example.com:9400\""]);
        let inputs = server.beside(&slurm.cluster());
        let (sharded, whole) = (Kept::new(&databases), Kept::new(&databases));
        let sync_all = |hours| {
            for (kept, shard) in [(&sharded, "1/2"), (&sharded, "2/2"), (&whole, "1/1")] {
                kept.sync(&inputs, &as_shard(shard, hours)).unwrap();
            }
        };
        slurm.record(1, "vision", 0.0, Some(1.0));
        slurm.record(2, "vision", 3.0, None);
        sync_all(8);
        slurm.record(1, "speech", 0.0, Some(1.0));
        slurm.record(2, "vision", 3.0, Some(4.0));
        slurm.record(3, "late", 1.0, Some(3.0));
        sync_all(10);

        let audit = sharded.audit(at(10 * HOUR));
        let hours = ["speech", "vision", "late"].map(|name| tenant(&by_tenant(&audit), name).gpu_hours.working);
        assert_eq!(hours, [1.0, 1.0, 2.0]);
        assert_same(&audit, &whole.audit(at(10 * HOUR)));
    }

    #[test]
    #[ignore = "needs real servers"]
    fn a_label_that_does_not_name_every_node_is_refused() {
        let server = prometheus(&["Hostname=\"n1\",node=\"n1\"", "node=\"n2\""]);
        let (inputs, databases) = (server.beside(&Default::default()), Databases::sqlite());
        let (kept, mut request) = (Kept::new(&databases), as_shard("1/2", 10));
        assert_says(&refusal(kept.sync(&inputs, &request)), &["`Hostname`", "`n2`", "labels.node"]);
        request.settings.labels.node = Some("node".to_owned());
        kept.sync(&inputs, &request).unwrap();
        assert_near(kept.report(at(10 * HOUR)).fleet.totals.gpu_hours.capacity, 20.0);

        let without_prometheus = refusal(kept.sync(&Slurm::scripts().inputs(), &request));
        assert_says(&without_prometheus, &["one cluster, with a Prometheus server"]);
    }
}
