//! Input past each limit is refused by a process that has 1.5 GiB for data and a minute on the processor.

use std::io::{Cursor, Write};
use std::process::{Command, Output};

use super::{Folder, USAGE};

fn run_capped(input: impl AsRef<[u8]>, arguments: &str, data_kib: usize) -> Output {
    let folder = Folder::with(&[("few.toml", "limits.series = 1000")]);
    std::fs::write(folder.0.path().join("input"), input).unwrap();
    let script = format!(r#"ulimit -d {data_kib} -t 60 && exec "$@""#);
    let mut command = Command::new("bash");
    command.args(["-c", &script, "-", env!("CARGO_BIN_EXE_gputhrift")]).args(arguments.split(' '));
    command.current_dir(folder.0.path()).env("RAYON_NUM_THREADS", "2").output().unwrap()
}

#[track_caller]
fn assert_refused(input: impl AsRef<[u8]>, arguments: &str, phrase: &str) {
    let done = run_capped(input, arguments, 1_536 << 10);
    let said = String::from_utf8_lossy(&done.stderr);
    assert!(
        done.status.code() == Some(2) && said.contains(phrase) && said.len() < 1_000,
        "{}: {said:.1000}",
        done.status
    );
}

fn jobs(count: usize, end: &str, nodes: &str, gpus: usize) -> String {
    let row = |id| format!("{id}|a|COMPLETED|2016-06-01T00:00:00|{end}T00:00:00|{nodes}|gres/gpu={gpus}\n");
    "JobID|Account|State|Start|End|NodeList|AllocTRES\n".to_owned() + &(1..=count).map(row).collect::<String>()
}

#[test]
fn a_long_line() {
    let long = "x".repeat(17 << 20) + "\n";
    for start in [USAGE, "DCGM_FI_DEV_GPU_UTIL{gpu=\"0\"} 1 1775001600\n", &jobs(1, "2016-06-02", "n", 1)] {
        assert_refused(format!("{start}{long}"), "report input", "longer than 16 MiB");
    }
    assert_refused(format!("# {long}"), "report --config input", "larger than 16 MiB");
    assert_refused("", "lint /dev/zero", "larger than 16 MiB");
}

#[test]
fn deep_nesting() {
    let deep = |open: &str, close: &str| open.repeat(100_000) + &close.repeat(100_000);
    let cases = [
        (format!("{{\"jobs\":[{{\"name\":{}}}]}}", deep("[", "]")), "report input", "128 deep"),
        (deep("{\"items\":[", "]}"), "report input", "128 deep"),
        (format!("kind: List\nitems: {}", deep("[{items: ", "}]")), "report input", "nested"),
        (format!("kind: Pod\nspec: {}", deep("[", "]")), "lint input", "nested"),
        (format!("<?xml version=\"1.0\" ?>\n<nvidia_smi_log>{}", deep("<a>", "</a>")), "report input", "64 deep"),
        (format!("price = {}", deep("[", "]")), "report --config input", "recurs"),
    ];
    for (input, arguments, phrase) in cases {
        assert_refused(input, arguments, phrase);
    }
}

#[test]
fn a_label_that_changes_with_every_sample() {
    let rows: String = (0..5_000).map(|number| format!("{},0,t,job{number},50\n", 1_775_001_600 + number)).collect();
    let lines: String =
        (0..5_000).map(|pod| format!("DCGM_FI_DEV_GPU_UTIL{{gpu=\"0\",pod=\"p{pod}\"}} 1 1775001600\n")).collect();
    for input in [USAGE.to_owned() + &rows, lines] {
        assert_refused(input, "report input --config few.toml --skip-bad-rows", "more than 1,000 pairs");
    }
}

#[test]
fn vast_lists_of_nodes() {
    let long_names = format!("{}[1-100000]", "n".repeat(100_000));
    for nodes in ["n[0-999999999]", "a[0-999]b[0-999]c[0-999]", &long_names] {
        assert_refused(jobs(100, "2016-06-02", nodes, 1), "report input", "more than 200,000");
    }
    assert_refused(jobs(10_000, "2016-06-02", "n[1-200000]", 1), "report input", "more than 5 million nodes");
    assert_refused("NodeName=n[1-200000] Gres=shard:8\n".repeat(10_000), "lint input", "more than 5 million nodes");
}

#[test]
fn yaml_whose_aliases_multiply() {
    let level =
        |number: usize| format!("l{number}: &l{number} {{items: [{}]}}\n", format!("*l{},", number - 1).repeat(9));
    let text = format!("kind: List\nl0: &l0 {{kind: Pod}}\n{}items: [*l11]\n", (1..12).map(level).collect::<String>());
    for command in ["report input", "lint input"] {
        assert_refused(&text, command, "aliases");
    }
}

#[test]
fn packed_data_that_unpacks_without_end() {
    let mebibyte = format!("# {}\n", "0".repeat(1 << 20));
    let frame = zstd::encode_all(mebibyte.as_bytes(), 3).unwrap();
    let stream = [zstd::encode_all(USAGE.as_bytes(), 3).unwrap(), frame.repeat(100_000)].concat();
    assert_refused(stream, "report input", "over 1,000 times its size");
    let blank_lines = zstd::encode_all("\n".repeat(1 << 20).as_bytes(), 3).unwrap().repeat(100_000);
    assert_refused(
        [zstd::encode_all(USAGE.as_bytes(), 3).unwrap(), blank_lines].concat(),
        "report input",
        "over 1,000 times",
    );

    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Deflated);
    archive.start_file("xl/sharedStrings.xml", options).unwrap();
    for _ in 0..300 {
        archive.write_all(mebibyte.as_bytes()).unwrap();
    }
    assert_refused(archive.finish().unwrap().into_inner(), "report input", "over 100 times its size");
}

#[test]
fn a_workbook_with_two_cells_far_apart() {
    let mut workbook = rust_xlsxwriter::Workbook::new();
    workbook.add_worksheet().write(0, 0, "timestamp").unwrap().write(999_999, 90, "stray").unwrap();
    assert_refused(workbook.save_to_buffer().unwrap(), "report input", "stray cells");
}

#[test]
fn a_window_of_decades_or_of_too_many_hours() {
    assert_refused(format!("{USAGE}975001600,0,t,a,50\n"), "report input", "over ten years");
    let server = gputhrift_testbed::Receiver::http();
    assert_refused("", &format!("report --prometheus {} --from 1990-01-01", server.url()), "over ten years");
    assert_refused(jobs(1, "2026-01-01", "n[1-2000]", 16_000), "report input", "`gpu_hours` under [limits]");
    let charge = |year| format!("USD,{year}-01-01,{year}-01-02,Usage,AWS,i-1,p5.48xlarge,24,Hours,10\n");
    let titles = "BillingCurrency,ChargePeriodStart,ChargePeriodEnd,ChargeCategory,ProviderName,ResourceId,\
        ChargeDescription,ConsumedQuantity,ConsumedUnit,EffectiveCost\n";
    assert_refused(format!("{titles}{}{}", charge(1971), charge(2026)), "report input", "over ten years");
}

#[test]
fn a_window_of_decades_around_little_data() {
    let folder = Folder::with(&[("usage.csv", &format!("{USAGE}1775001600,0,t,a,50\n1775001660,0,t,a,50\n"))]);
    assert_eq!(folder.run("sync usage.csv --store kept.db").code, 0);
    let server = gputhrift_testbed::Receiver::http();
    let from_server = format!("sync --prometheus {} --store kept.db", server.url());
    let others = ["report usage.csv", "report --store kept.db", "capacity usage.csv", "plan usage.csv --gpu h100"];
    for command in others.into_iter().chain(["sync usage.csv --store kept.db", &from_server]) {
        let done = folder.run(&format!("{command} --from 1990-01-01"));
        assert!(done.code == 2 && done.stderr.contains("over ten years"), "{command}: {}", done.stderr);
    }
    for source in ["usage.csv", "--store kept.db"] {
        assert_eq!(folder.run(&format!("report {source} --from 2017-01-01")).code, 0, "{source}");
    }
}

/// As a row for each GPU and hour, this would take 680 MB.
#[test]
fn a_year_without_telemetry_takes_little_memory() {
    let done = run_capped(jobs(1, "2017-06-01", "n[1-32]", 256), "report input --gpu-price 2 --format json", 384 << 10);
    assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
    let report: serde_json::Value = serde_json::from_slice(&done.stdout).unwrap();
    assert_eq!(report["fleet"]["gpu_hours"]["unmeasured"], 256.0 * 8_760.0);
    assert_eq!(report["fleet"]["cost"], 2.0 * 256.0 * 8_760.0);
}

#[test]
fn days_without_telemetry_are_stored_hour_by_hour() {
    // A stray sample lies six days back, and local days start in the middle of an hour.
    let folder = Folder::with(&[("usage.csv", &format!("{USAGE}1774483300,0,t,a,50\n"))]);
    assert_eq!(folder.run("sync usage.csv --store kept.db --timezone Asia/Kolkata").code, 0);
    let hours = |source: &str, window: &str| {
        let done = folder.run(&format!("report {source} --timezone Asia/Kolkata --format json{window}"));
        serde_json::from_str::<serde_json::Value>(&done.stdout).unwrap()["fleet"]["gpu_hours"].take()
    };
    assert_eq!(hours("--store kept.db", ""), hours("usage.csv", ""));
    assert_eq!(hours("--store kept.db", " --from 2026-03-28 --to 2026-03-30")["unmeasured"], 48.0);
}

#[test]
fn jobs_with_more_gpus_than_there_can_be() {
    assert_refused(jobs(1, "2016-06-02", "n", 90_000), "report input", "no node has over 4,096");
    assert_refused(jobs(2_000, "2016-06-02", "n", 4_000), "report input", "`series` under [limits]");
}

#[test]
fn a_few_lines_that_name_more_gpus_than_fit_in_memory() {
    let listing = |rows: &str| format!("NODELIST|GRES|STATE\n{rows}");
    let report = "report input --from 2026-01-01 --to 2026-01-01T00:10";
    assert_refused(listing("n[1-200000]|gpu:h100:1024|idle\n"), report, "more than 2 million GPUs");
    let node = |number| {
        format!(r#"{{"metadata":{{"name":"n{number}"}},"status":{{"capacity":{{"nvidia.com/gpu":"1024"}}}}}}"#)
    };
    let nodes = Vec::from_iter((0..20_000).map(node)).join(",");
    assert_refused(
        format!(r#"{{"apiVersion":"v1","kind":"NodeList","items":[{nodes}]}}"#),
        report,
        "more than 2 million GPUs",
    );
    assert_refused(listing(&"n[1-200000]|(null)|idle\n".repeat(24)), report, "more than a million records");
    assert_refused(listing("n[1-2000]|gpu:h100:500|idle\n"), report, "1,000,000 GPUs");
    let report = "report input --from 2016-06-01 --to 2016-06-01T00:10";
    assert_refused(jobs(1, "2016-06-02", "n[1-1000]", 900_000), report, "this process can have 1.5 GiB");
}

#[test]
fn too_many_replicas() {
    let table = "name,replicas,gpus,memory_gib,compute\na,1000000,100000,10,0.1\n";
    assert_refused(table, "plan input --gpu h100", "more than a million");
    assert_refused("", "plan --gpu h100 --count 4000000000 --memory 1 --compute 0.1", "--count");
    assert_refused("", "whatif autoscaling --rate 1000 --service-seconds 3600", "16,384 replicas");
    assert_refused("", "whatif sharing --gpu h100 --count 100000 --memory 1 --duty 0.1", "5,000");
}
