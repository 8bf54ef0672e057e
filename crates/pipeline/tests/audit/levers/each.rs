//! What each lever finds, what it spares, and what it asks for.

use gputhrift_model::finding::{SavingKind, Status};
use gputhrift_model::remedy::Remedy;
use gputhrift_model::time::{HOUR, MINUTE, SECOND};

use super::*;
use crate::slurm::sacct;

const MEMORY: &str = "DEV_FB_USED";
const SERVING: &str = "[[workload]]\nname = 'web-*'\nservice = 'web'\nclass = 'serving'\n";

#[track_caller]
fn assert_within(got: Option<f64>, wanted: f64, part: f64) {
    assert!(got.is_some_and(|got| (got / wanted - 1.0).abs() <= part), "{got:?} is not about {wanted}");
}

/// Each is busy for two days.
fn replicas(count: u32, labels: &str) -> Scenario {
    (0..count).fold(Scenario::default(), |all, gpu| {
        all.gpu(gpu, &format!("namespace=t pod=web-{gpu} {labels}"), &[(UTIL, "70*2880")])
    })
}

#[test]
fn plain_telemetry_gives_no_saving_that_needs_more() {
    let report = report(&replicas(2, ""), &[], request(""));
    assert!(report.findings.is_empty() && report.levers.len() == 12);
    for lever in [
        Lever::Checkpoint,
        Lever::Autoscaling,
        Lever::Quantization,
        Lever::Spot,
        Lever::OffPeak,
        Lever::PowerCap,
        Lever::Cooling,
        Lever::Tiering,
    ] {
        let state = state(&report, lever);
        assert!(state.status == Status::NeedsData && !state.needs.is_empty(), "{state:?}");
    }
}

#[test]
fn checkpoints_are_read_from_dips_and_failures_from_accounting() {
    let job = |script: &str| Scenario::default().held(0, "t", &[(UTIL, script)]);
    let often = job(&["90*20 0*2"; 130].join(" "));
    let settings = || flat_price("checkpoint.node_mtbf_hours = 24");
    let stated = report(&often, &[], settings());
    let finding = only(&stated, Lever::Checkpoint);
    assert!(matches!(finding.remedy, Remedy::CheckpointEvery { minutes: 74..=78 }), "{finding:?}");
    // 2/20 + 20/1440 falls to 2/76 + 48/1440.
    assert_within(finding.monthly_saving.expected, 730.0 * 0.049, 0.2);
    assert_eq!(
        state(&report(&job(&["90*76 0*2"; 36].join(" ")), &[], settings()), Lever::Checkpoint).status,
        Status::Clear
    );
    let irregular = job("90*100 0*5 90*400 0*5 90*30 0*5 90*800 0*5 90*190 0*5 90*50");
    assert_eq!(state(&report(&irregular, &[], settings()), Lever::Checkpoint).status, Status::NeedsData);

    let failures = sacct(&[
        "1 t 0 1440 n[1-2] gres/gpu=2",
        "2 t 1440 2160 n1 gres/gpu=1",
        "3 t 2160 2880 n1 gres/gpu=1",
    ])
    .replace("COMPLETED", "NODE_FAIL");
    let rule = "workload = [{ checkpoint_minutes = 600, checkpoint_write_minutes = 2, checkpoint_gib = 1200 }]\n[checkpoint]\nnode_mtbf_hours = 9000\nfilesystem_gib_per_second = 8";
    let measured = by_tenant(&with_site(&[&failures], &[], flat_price(rule)).unwrap());
    assert_near(figure(&measured, Lever::Checkpoint, "node_mtbf_days"), 1.0);
    let patterns: Vec<_> =
        found(&measured, Lever::Checkpoint).iter().map(|finding| finding.pattern).collect();
    assert_eq!(patterns, ["too-seldom", "too-seldom", "too-seldom", "write-burst"]);
}

#[test]
fn overhead_counts_slow_starts_waiting_for_data_and_logs() {
    let starts = [5, 25, 25, 25].into_iter().zip(0..).fold(
        Scenario::default().gpu(9, "", &[(UTIL, "0*730")]),
        |all, (wait, gpu)| {
            all.gpu(
                gpu,
                &format!("namespace=t pod=job-{gpu}"),
                &[(UTIL, &format!("-*10 0*{wait} 90*{}", 720 - wait))],
            )
        },
    );
    assert_near(only(&report(&starts, &[], flat_price("")), Lever::Overhead).monthly_saving.expected, 60.0);

    let starved = Scenario::default().held(0, "t", &[(UTIL, "51*720")]);
    let trains = report(&starved, &[], flat_price("workload = [{ class = 'training' }]"));
    assert_near(only(&trains, Lever::Overhead).monthly_saving.high, 0.4 * 730.0);
    assert!(found(&report(&starved, &[], flat_price("")), Lever::Overhead).is_empty());
    let logs = report(
        &starved,
        &[],
        flat_price("workload = [{ log_gib_per_day = 25 }]\noverhead.log_price_per_gib = 0.5"),
    );
    assert_near(only(&logs, Lever::Overhead).monthly_saving.expected, 24.0 * 730.0 / 24.0 * 0.5);
}

fn every_minute(minutes: impl Iterator<Item = i64>) -> String {
    "timestamp,workload,service_seconds\n".to_owned()
        + &minutes
            .map(|minute| format!("{},web,20\n", (START + minute * MINUTE) / SECOND))
            .collect::<String>()
}

#[test]
fn autoscaling_goes_to_zero_only_without_an_sla() {
    let by_day = every_minute((0..2880).filter(|minute| minute % 1440 < 360).chain([2879]));
    let least = |rule: &str| {
        let report = report(&replicas(4, ""), &[&by_day], flat_price(&format!("{SERVING}{rule}")));
        let finding = only(&report, Lever::Autoscaling);
        let Remedy::Autoscale { policy, .. } = &finding.remedy else { panic!("{finding:?}") };
        assert_eq!(finding.pattern, "over-replicated");
        (policy.least, finding.monthly_saving.expected.unwrap())
    };
    let (kept_warm, to_zero) = (least(""), least("sla = false"));
    assert_eq!((kept_warm.0, kept_warm.1.round(), to_zero.0), (1, 3.0 * 730.0, 0));
    assert_within(Some(to_zero.1), 3.7 * 730.0, 0.03);
    assert_eq!(
        state(&report(&replicas(1, ""), &[&by_day], flat_price(SERVING)), Lever::Autoscaling).status,
        Status::Clear
    );
}

/// vLLM's series for each of four pods, which has 8 requests for an hour and then 1.
pub fn vllm_series() -> String {
    let line = |(pod, minute): (i64, i64)| {
        format!(
            "vllm:num_requests_running{{namespace=\"t\",pod=\"web-{pod}\"}} {} {}\n",
            if minute < 60 { 8 } else { 1 },
            START + minute * MINUTE
        )
    };
    (0..4).flat_map(|pod| (0..2880).map(move |minute| (pod, minute))).map(line).collect()
}

#[test]
fn tritons_counters_give_the_load_that_vllms_gauge_does() {
    let counter = |(pod, minute): (i64, i64)| {
        let busy_us = (minute.min(59) * 8 + (minute - 59).max(0)) * 60_000_000;
        let line = |name: &str, value: i64| {
            format!(
                "nv_inference_{name}{{namespace=\"t\",pod=\"web-{pod}\"}} {value} {}\n",
                START + minute * MINUTE
            )
        };
        line("request_duration_us", busy_us + minute * 5_000) + &line("queue_duration_us", minute * 5_000)
    };
    let triton: String =
        (0..4).flat_map(|pod| (0..2880).map(move |minute| (pod, minute))).map(counter).collect();
    let [of_vllm, of_triton] = [vllm_series(), triton].map(|series| {
        only(&report(&replicas(4, ""), &[&series], flat_price(SERVING)), Lever::Autoscaling)
            .monthly_saving
            .expected
    });
    assert_within(of_vllm, 2.93 * 730.0, 0.02);
    assert_within(of_triton, of_vllm.unwrap(), 0.01);
}

#[test]
fn quantization_counts_whole_replicas_and_yields_to_a_measurement() {
    let settings = || flat_price(SERVING);
    let guessed = report(&replicas(7, "precision=bf16"), &[], settings());
    let saving = only(&guessed, Lever::Quantization).monthly_saving;
    assert_eq!((saving.low, saving.expected.map(f64::round)), (Some(0.0), Some(2.0 * 730.0)));
    let slow = "workload,precision,rate\nweb,fp16,100\nweb,fp8,105\n";
    for (telemetry, tables) in [
        (replicas(7, "precision=bf16"), &[slow][..]),
        (replicas(2, "precision=fp16"), &[]),
        (replicas(7, "precision=fp8"), &[]),
        (replicas(7, "precision=fp16 modelName=V100-SXM2"), &[]),
    ] {
        assert_eq!(state(&report(&telemetry, tables, settings()), Lever::Quantization).status, Status::Clear);
    }
    let blunt = report(
        &replicas(7, "precision=fp32"),
        &[],
        flat_price(&format!("charge = [{{ rate = 2, per = 'useful-hour' }}]\n{SERVING}")),
    );
    assert_says(&only(&blunt, Lever::Quantization).evidence.join(" "), &["FP32", "blunts"]);
}

#[test]
fn a_servers_arguments_give_its_precision_and_nothing_else() {
    let pod = serde_json::json!({
        "kind": "Pod", "metadata": { "name": "web-0", "namespace": "t", "creationTimestamp": "2026-04-01T00:00:00Z" },
        "spec": { "nodeName": "n1", "containers": [{ "args": ["--api-key=hush", "--dtype", "half", "--quantization=awq"], "resources": { "limits": { "nvidia.com/gpu": "1" } } }] },
        "status": { "phase": "Running", "startTime": "2026-04-01T00:00:00Z" },
    });
    let audit = with_site(&[&pod.to_string()], &[], first_hours(8, "")).unwrap();
    assert_eq!(audit.ledger.allocations[0].labels, [("precision".to_owned(), "int4".to_owned())].into());
}

#[test]
fn rightsizing_minds_memory_nvlink_fp64_and_the_slowdown() {
    let saving = |gpus: u32, memory: &str, tensor: &str, rule: &str| {
        let signals = [(UTIL, "100*720"), (TENSOR, tensor), (DRAM, "0.1*720"), (MEMORY, memory)];
        let fleet = (0..gpus).fold(Scenario::default(), |all, gpu| all.held(gpu, "t", &signals)).gpu(
            9,
            "modelName=L40S",
            &[(UTIL, "0*720")],
        );
        let settings = format!(
            "price = [{{ model = 'H100', rate = 4 }}, {{ model = 'L40S', rate = 1 }}]\n[[workload]]\n{rule}"
        );
        found(&report(&fleet, &[], request(&settings)), Lever::Rightsizing)
            .first()
            .and_then(|finding| finding.monthly_saving_alone.expected)
    };
    let (small, working, batch) = ("42000*720", "0.5*720", "class = 'batch'\nmemory_gib = 40");
    assert_near(saving(1, small, working, batch), 730.0 * (4.0 - 989.0 / 362.0));
    assert_near(saving(1, small, working, &format!("{batch}\nslowdown = {{ L40S = 1.5 }}")), 730.0 * 2.5);
    let spared = [
        saving(1, "60000*720", working, "class = 'batch'"),
        saving(2, small, working, batch),
        saving(1, small, "0*720", batch),
        saving(1, small, working, "role = 'fine-tuning'\nmemory_gib = 40"),
    ];
    assert_eq!(spared, [None; 4]);
}

#[test]
fn spot_takes_only_what_can_bear_it_and_shows_the_sellers_side() {
    let offer = "[spot]\ndiscount = 0.6\npreemptions_per_day = 1\nsla_preemptions_per_day = 2\n";
    let saving = |rule: &str| {
        let report = report(
            &Scenario::default().held(0, "t", &[(UTIL, "90*720")]),
            &[],
            flat_price(&format!("{offer}[[workload]]\n{rule}")),
        );
        found(&report, Lever::Spot).first().and_then(|finding| finding.monthly_saving.expected)
    };
    assert_within(
        saving("class = 'batch'\ncheckpoint_minutes = 60"),
        730.0 * (1.0 - 0.4 * (1.0 + 40.0 / 1440.0)),
        0.002,
    );
    let spared = [
        "class = 'batch'",
        "class = 'batch'\ncheckpoint_minutes = 60\ndeadline = true",
        "class = 'serving'\npreemptible = true\ncheckpoint_minutes = 60",
    ];
    assert_eq!(spared.map(saving), [None; 3]);

    let reserved = sacct(&["1 a 0 360 n1 gres/gpu=5 normal"]) + &crate::slurm::node("n1", "gpu:8");
    let sold = sacct(&[
        "2 b 360 480 n1 gres/gpu=6 spot",
        "3 b 480 600 n1 gres/gpu=6 spot",
        "4 b 600 720 n1 gres/gpu=6 spot",
    ])
    .replace("COMPLETED", "PREEMPTED");
    let (jobs, nodes) = reserved.split_at(reserved.find("NodeName").unwrap());
    let rates = format!("charge = [{{ rate = 3 }}, {{ qos = 'spot', rate = 1 }}]\n{offer}");
    let report = by_tenant(&with_site(&[jobs, nodes, &sold], &[], flat_price(&rates)).unwrap());
    let figures = ["safe_to_sell", "reserved_revenue", "spot_revenue", "preemptions_per_day"]
        .map(|name| figure(&report, Lever::Spot, name));
    assert_eq!(figures, [2.0, 90.0, 36.0, 12.0].map(Some));
    assert_eq!(
        found(&report, Lever::Spot).iter().map(|finding| finding.pattern).collect::<Vec<_>>(),
        ["oversold", "sla-missed"]
    );
}

#[test]
fn off_peak_moves_runs_only_into_free_hours_within_their_slack() {
    let tariff = "from,price_per_kwh\n08:00,0.3\n20:00,0.1\n";
    let saving = |night: &str, rule: &str| {
        let fleet = Scenario::default()
            .gpu(0, "namespace=t pod=job", &[(UTIL, "-*600 90*240"), (POWER, "-*600 500*240")])
            .gpu(0, "", &[(UTIL, "0*600 -*240 0*360"), (POWER, "60*600 -*240 60*360")])
            .gpu(0, night, &[(UTIL, if night.is_empty() { "-*1200 0*960" } else { "-*1200 90*960" })]);
        let report =
            report(&fleet, &[tariff], request(&format!("{OWNED}[[workload]]\nname = 'job'\n{rule}")));
        found(&report, Lever::OffPeak)
            .first()
            .map(|finding| (finding.kind, finding.monthly_saving.expected.unwrap()))
    };
    let (kind, money) = saving("", "class = 'batch'").unwrap();
    assert_near(money, 4.0 * 0.5 * 1.5 * 0.2 * 730.0 / 36.0);
    assert_eq!(
        (kind, saving("namespace=t pod=other", "class = 'batch'"), saving("", "defer_hours = 2")),
        (SavingKind::Cash, None, None)
    );
}

#[test]
fn a_cap_needs_owned_cards_draw_above_it_and_for_training_a_measurement() {
    let curve = "workload,power_limit_w,power_w,throughput\njob,700,550,1000\njob,500,482,998\n";
    let saving = |draw: &str, tables: &[&str], prices: &str| {
        let report = report(
            &Scenario::default().held(0, "t", &[(UTIL, "95*720"), (POWER, draw)]),
            tables,
            request(&format!("{prices}workload = [{{ class = 'training' }}]")),
        );
        (
            found(&report, Lever::PowerCap).first().map(|finding| finding.monthly_saving.expected.unwrap()),
            state(&report, Lever::PowerCap).status,
        )
    };
    let per_hour = (550.0 - 482.0 / 0.998) / 1e3 * 0.3 - (1.0 / 0.998 - 1.0);
    assert_near(saving("550*720", &[curve], OWNED).0, 730.0 * per_hour);
    assert_eq!(saving("450*720", &[curve], OWNED), (None, Status::Clear));
    assert_eq!(saving("550*720", &[curve], "price = [{ rate = 3 }]\n"), (None, Status::Clear));
    assert_eq!(saving("550*720", &[], OWNED), (None, Status::NeedsData));
}

#[test]
fn cooling_prices_energy_drift_and_payback() {
    let fleet = Scenario::default().held(0, "t", &[(UTIL, "95*720"), (POWER, "700*720")]);
    let option = "cooling.option = [{ name = 'liquid', pue = 1.1, capital_cost = 511, lifetime_years = 5 }]";
    let report =
        report(&fleet, &["month,pue\n2026-03,1.4\n2026-04,1.6\n"], request(&format!("{OWNED}{option}")));
    assert_near(figure(&report, Lever::Cooling, "energy_cost"), 12.0 * 1.12 * 0.2);
    assert_near(figure(&report, Lever::Cooling, "payback_months"), 10.0);
    let together: f64 =
        found(&report, Lever::Cooling).iter().map(|finding| finding.monthly_saving.expected.unwrap()).sum();
    // Both lower the same overhead, so together they cannot beat the better PUE.
    assert!(found(&report, Lever::Cooling).len() == 2 && together <= 51.1 + 1e-9, "{together}");
}

const TIERS: &str =
    "[tiering]\nhot_price_per_gib_month = 0.1\ncold_price_per_gib_month = 0.02\nopted_in = ['a', 'root']\n";

#[test]
fn tiering_leaves_active_datasets_and_distrusts_missing_access_times() {
    let listing = "path,owner,bytes,modified,accessed
/d/a/old/1,a,1000 GiB,2025-01-01,2025-06-01
/d/a/live/1,a,1000 GiB,2025-01-01,2025-06-01
/d/a/live/deep/2,a,1,2025-01-01,2026-03-30
/d/b/old/1,b,500 GiB,2025-01-01,2025-06-01
";
    let trusted = report(&replicas(1, ""), &[listing], flat_price(TIERS));
    let summary =
        |finding: &&Finding| (finding.monthly_saving.expected.unwrap().round(), finding.remedy.clone());
    let wanted = [(80.0, Remedy::Tier { paths: vec!["/d/a/old".into()] }), (40.0, Remedy::Advice)];
    assert_eq!(found(&trusted, Lever::Tiering).iter().map(summary).collect::<Vec<_>>(), wanted);

    let noatime = "path,owner,bytes,modified,accessed\n/d/a/old/1,a,1000 GiB,2025-01-01,2025-01-01\n/d/b/new/1,b,1,2026-03-30,2026-03-30\n";
    let doubted = report(&replicas(1, ""), &[noatime], flat_price(TIERS));
    let finding = only(&doubted, Lever::Tiering);
    assert_eq!(
        (summary(&finding), finding.monthly_saving.high.map(f64::round)),
        ((0.0, Remedy::Tier { paths: vec![] }), Some(80.0))
    );
}

#[test]
fn a_scan_sums_files_and_follows_no_link() {
    let folder = tempfile::TempDir::new().unwrap();
    std::fs::create_dir(folder.path().join("set")).unwrap();
    std::fs::write(folder.path().join("set/shard"), vec![1; 1 << 20]).unwrap();
    std::os::unix::fs::symlink(folder.path(), folder.path().join("set/loop")).unwrap();
    let settings = format!("site.tables = ['{}']\n{TIERS}", folder.path().display());
    assert_near(
        figure(&report(&replicas(1, ""), &[], flat_price(&settings)), Lever::Tiering, "stored_gib"),
        1.0 / 1024.0,
    );
}

#[test]
fn a_wrong_site_table_is_told_by_its_line() {
    let tokens = format!("timestamp,generated_tokens\n{},9\n", START + HOUR);
    let cases = [
        ("month,pue\n2026-04,0.4\n", "from 1 to 5"),
        ("month,pue\n2026-04,1.4\n2026-04-01,1.5\n", "2026-04 is given twice"),
        ("from,price_per_kwh\n07:30,0.2\n", "not a whole hour"),
        ("workload,precision,rate\nweb,fp12,3\n", "is not fp32"),
        (&tokens, "seconds_per_token"),
        ("colour,shape\nred,round\n", "no site table"),
    ];
    for (table, phrase) in cases {
        assert_says(&refusal(with_site(&[&replicas(1, "").0], &[table], request(""))), &[phrase]);
    }
}

#[test]
fn a_table_that_is_given_twice_counts_once() {
    let listing = "path,owner,bytes,modified,accessed\n/d/a/old/1,a,1000 GiB,2025-01-01,2025-06-01\n/d/a/new/1,a,1,2026-03-01,2026-03-30\n";
    let requests = every_minute((0..2880).flat_map(|minute| [minute; 3]));
    let findings =
        |tables: &[&str]| report(&replicas(8, ""), tables, flat_price(&format!("{TIERS}{SERVING}"))).findings;
    let once = findings(&[listing, &requests]);
    assert_eq!((once.len(), findings(&[listing, &requests, listing, &requests])), (2, once));
}

#[test]
fn a_filter_does_not_give_one_tenant_anothers_requests() {
    let both = replicas(4, "").gpu(7, "namespace=other pod=web-0", &[(UTIL, "70*2880")]);
    let mut request = flat_price(SERVING);
    request.filter.tenants = vec!["t".to_owned()];
    assert_eq!(
        state(&report(&both, &[&every_minute(0..2880)], request), Lever::Autoscaling).status,
        Status::NeedsData
    );
}

#[test]
fn autoscaled_replicas_are_not_saved_again_by_quantization() {
    let report = report(&replicas(4, "precision=fp16"), &[&every_minute(0..2880)], flat_price(SERVING));
    let finding = only(&report, Lever::Quantization);
    assert_eq!(
        [finding.monthly_saving, finding.monthly_saving_alone].map(|saving| saving.expected.map(f64::round)),
        [Some(0.0), Some(730.0)]
    );
}

#[test]
fn no_cap_is_written_for_a_node_with_other_work() {
    let signals = [(UTIL, "95*720"), (POWER, "550*720")];
    let fleet = Scenario::default().held(0, "t", &signals).gpu(1, "namespace=t pod=train", &signals).gpu(
        2,
        "namespace=t pod=job Hostname=n2",
        &signals,
    );
    let report = report(
        &fleet,
        &["workload,power_limit_w,power_w,throughput\njob,700,550,1000\njob,500,482,998\n"],
        request(OWNED),
    );
    let finding = only(&report, Lever::PowerCap);
    assert!(
        matches!(&finding.remedy, Remedy::PowerCap { nodes, .. } if nodes == &["n2"])
            && finding.command.is_none()
    );
    assert_says(&finding.fix, &["other work ran on n1"]);
}

#[test]
fn a_measurement_of_no_workload_is_told() {
    let report =
        report(&replicas(2, ""), &["workload,precision,rate\nweb,fp16,1\nWeb,fp8,2\n"], flat_price(SERVING));
    assert_says(&report.warnings[0].message, &["name Web, which no workload"]);
}
