//! The Health page, and the same facts in the API and the metrics.

use super::forms::visible;
use super::*;

/// Twenty workloads, which all go idle just before the end if there is an outage. GPU 3 reports no memory use.
fn start(has_outage: bool) -> (Served, TempDir) {
    let mut table = "timestamp,node,gpu,model,tenant,workload,gpu_util,memory_used_mib\n".to_owned();
    for at in (END - 3 * HOUR..END).step_by(MINUTE as usize) {
        let activity = if has_outage && at >= END - 20 * MINUTE { 0 } else { 90 };
        for (tenant, gpu) in ["alpha", "zebra"].into_iter().flat_map(|name| (0..10).map(move |gpu| (name, gpu))) {
            let memory = if gpu == 3 { "" } else { "4000" };
            table += &format!("{},{tenant}-node,{gpu},H100,{tenant},{tenant}-{gpu},{activity},{memory}\n", at / 1_000);
        }
    }
    let streams = vec![Input::bytes("usage.csv", table.into_bytes())];
    let inputs = Inputs { streams, simulated: true, ..Inputs::default() };
    let folder = TempDir::new().unwrap();
    let served = Served::start(config(inputs, &tokens(), folder.path().join("store.db").to_str().unwrap(), Some(END)));
    wait_until("reclaim has run", || served.get("operator", "/api/v1/reclaim").status == 200);
    wait_until("it is checked", || served.json("operator", "/api/v1/status")["checks"] != json!([]));
    (served, folder)
}

#[test]
fn an_open_breaker_is_an_alert() {
    for is_open in [true, false] {
        let (served, _folder) = start(is_open);
        for token in ["operator", "alpha"] {
            let page = served.get(token, "/health").text;
            assert_eq!([page.contains("Reclaim is halted"), page.contains("✕ halted")], [is_open; 2], "{page}");
            assert_eq!(page.contains("20 workloads went idle together"), is_open && token == "operator");
            assert!(!visible(&page).contains("--resume"));
            let status = served.json(token, "/api/v1/status");
            let reclaim = status["tasks"].as_array().unwrap().iter().find(|task| task["name"] == "reclaim").unwrap();
            assert_eq!([status["reclaim_halted"].is_string(), reclaim["is_halted"] == true], [is_open; 2]);
        }
        let metrics = served.get("operator", "/metrics").text;
        for series in ["gputhrift_task_halted{task=\"reclaim\"}", "gputhrift_reclaim_halted"] {
            assert!(metrics.contains(&format!("\n{series} {}\n", u8::from(is_open))), "{metrics}");
        }
    }
}

#[test]
fn the_checks_name_the_gpus_and_the_change_but_not_another_tenants_names() {
    let (served, _folder) = start(false);
    let memory = |token| {
        let status = served.json(token, "/api/v1/status");
        let is_it = |check: &&Value| check["name"] == "Memory use, to plan sharing";
        status["checks"].as_array().unwrap().iter().find(is_it).unwrap().clone()
    };
    assert_eq!(memory("operator")["gpus"], json!(["alpha-node/gpu3", "zebra-node/gpu3"]));
    assert_eq!(memory("alpha")["gpus"], json!(["alpha-node/gpu3"]));
    let [all, own] = ["operator", "alpha"].map(|token| visible(&served.get(token, "/health").text));
    assert!(all.contains("Which GPUs alpha-node/gpu3, zebra-node/gpu3 What to change"), "{all}");
    assert!(all.contains("DCGM_FI_DEV_FB_USED") && !all.contains('`'), "{all}");
    assert!(own.contains("Which GPUs alpha-node/gpu3") && !own.contains("zebra"), "{own}");
    assert!(!served.get("alpha", "/api/v1/status").text.contains("zebra"));
    assert!(!served.get("operator", "/metrics").text.contains("gputhrift_health_checks{status=\"lacking\"} 0"));
}
