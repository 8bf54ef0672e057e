//! Viewers who ask for much, leave early or read slowly, and what the server keeps for them.

use std::io::{Cursor, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, RwLock};
use std::time::Duration;

use super::*;

fn start(inputs: Inputs, settings: &str) -> (Served, TempDir) {
    let folder = TempDir::new().unwrap();
    let store = folder.path().join("store.db").display().to_string();
    (Served::start(config(inputs, &format!("server.reclaim = 'off'\n{settings}"), &store, Some(END))), folder)
}

/// Sends a request, and reads nothing.
fn ask(served: &Served, token: &str, path: &str) -> TcpStream {
    let mut stream = TcpStream::connect(served.url.trim_start_matches("http://")).unwrap();
    let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

/// Unused GPUs, each with a workload of its own.
fn idle_gpus(count: usize) -> Inputs {
    let mut table = "timestamp,node,gpu,model,tenant,workload,gpu_util\n".to_owned();
    for at in (END - 3 * HOUR..END).step_by(5 * MINUTE as usize) {
        table.extend((0..count).map(|gpu| format!("{},n{},{},H100,t,job{gpu},0\n", at / 1_000, gpu / 8, gpu % 8)));
    }
    Inputs { streams: vec![Input::bytes("usage.csv", table.into_bytes())], simulated: true, ..Inputs::default() }
}

#[test]
fn one_viewer_cannot_hold_up_the_others_and_what_it_abandons_is_dropped() {
    // The site's table is read with every period, so it can hold that work up and count it.
    let (gate, reads) = (Arc::new(RwLock::new(())), Arc::new(AtomicUsize::new(0)));
    let shared = (gate.clone(), reads.clone());
    let table = Input::new("facility.csv", 0, move || {
        shared.1.fetch_add(1, Ordering::SeqCst);
        drop(shared.0.read());
        Ok(Cursor::new("month,pue\n2026-03,1.3\n"))
    });
    let (served, _folder) = start(Inputs { site: vec![table], ..fleet("alpha") }, &tokens());
    let reads_for = |hours: u32| {
        assert_eq!(served.get("zebra", &format!("/?last={hours}h")).status, 200);
        reads.swap(0, Ordering::SeqCst)
    };
    reads_for(100);
    let one_period = reads_for(101);

    let closed = gate.write().unwrap();
    let open: Vec<TcpStream> = (1..=65).map(|hours| ask(&served, "alpha", &format!("/?last={hours}h"))).collect();
    let is_refused = |stream: &&TcpStream| {
        let mut start = [0; 12];
        stream.set_nonblocking(true).unwrap();
        stream.peek(&mut start).is_ok() && &start == b"HTTP/1.1 429"
    };
    wait_until("a request is refused", || open.iter().any(|stream| is_refused(&stream)));
    wait_until("a period is being read", || reads.load(Ordering::SeqCst) > 0);
    for path in ["/", "/usage?by=user", "/api/v1/findings", "/?last=101h"] {
        assert_eq!(served.get("zebra", path).status, 200, "{path}");
    }
    assert_eq!(open.iter().filter(is_refused).count(), 1);

    drop(open);
    wait_until("the viewer is served again", || served.get("alpha", "/").status == 200);
    let abandoned = |line: &str| line.contains("requests_total") && line.contains("499") && !line.ends_with(" 1");
    wait_until("the waiting requests end", || served.get("operator", "/metrics").text.lines().any(abandoned));
    drop(closed);
    // Only the period that was already being read is finished.
    assert_eq!(reads_for(102), 2 * one_period);
}

#[test]
fn the_pages_of_the_findings_make_up_the_whole_list() {
    let (served, _folder) = start(idle_gpus(100), "");
    let whole = served.json("", "/api/v1/findings?tenant=t");
    let (mut next, mut pages) = (json!("/api/v1/findings?tenant=t&limit=30"), Vec::new());
    while let Some(path) = next.as_str() {
        let page = served.json("", path);
        assert_eq!(page["total"], whole["total"]);
        pages.push(page["findings"].as_array().unwrap().clone());
        next = page["next"].clone();
    }
    assert_eq!((pages.len(), json!(pages.concat())), (4, whole["findings"].clone()));
    assert!(whole["next"].is_null() && whole["total"] == pages.concat().len());

    let short = served.json("", "/api/v1/report?findings=2");
    let mut full = served.json("", "/api/v1/report");
    full["findings"].as_array_mut().unwrap().truncate(2);
    assert_eq!(short, full);
    let log = served.json("", "/api/v1/reclaim/log?limit=5");
    assert_eq!(log, json!({ "total": 0, "next": null, "schema_version": 1, "entries": [] }));

    let second = served.json("", "/api/v1/findings?limit=30")["next"].as_str().unwrap().to_owned();
    assert_eq!(served.get("", &format!("{second}&node=n1")).status, 409);
    for bad in ["limit=0", "limit=1001", "limit=x", "cursor=30-0", "limit=1&cursor=x"] {
        assert_eq!(served.get("", &format!("/api/v1/findings?{bad}")).status, 400, "{bad}");
    }
}

#[test]
fn a_download_that_nobody_reads_is_closed() {
    // The reply must be larger than the kernel's buffers.
    let (served, _folder) = start(idle_gpus(5_000), "");
    let mut stalled = ask(&served, "", "/api/v1/findings");
    stalled.peek(&mut [0]).unwrap();
    let whole = served.get("", "/api/v1/findings");
    assert_eq!(whole.headers["content-length"], whole.text.len().to_string());
    assert!(serde_json::from_str::<Value>(&whole.text).unwrap()["total"].as_u64() >= Some(5_000));
    std::thread::sleep(Duration::from_secs(45));
    let mut received = Vec::new();
    _ = stalled.read_to_end(&mut received);
    assert!(received.len() < whole.text.len(), "{} bytes", received.len());
}

#[test]
fn documents_in_memory_are_served_while_the_store_is_down() {
    let (served, folder) = start(fleet("alpha"), "");
    let paths = ["/monthly", "/api/v1/report?format=html", "/api/v1/report?format=markdown&view=monthly"];
    let statuses = || paths.map(|path| served.get("", path).status);
    assert_eq!(statuses(), [200; 3]);
    std::fs::remove_file(folder.path().join("store.db")).unwrap();
    assert_ne!(served.get("", "/findings").status, 200);
    assert_eq!(statuses(), [200; 3]);
}
