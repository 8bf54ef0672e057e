//! The forms of the Planner, What if and Capacity pages.

use gputhrift_levers::Lever;
use gputhrift_testbed::{Databases, samples};

use super::*;

pub fn table(rows: usize) -> String {
    let row = |number| {
        format!("a-service-with-a-name-of-the-usual-length-{number},team-{},serving,1,8,0.1,1\r\n", number % 9)
    };
    "name,tenant,class,replicas,memory_gib,compute,duty\r\n".to_owned() + &(0..rows).map(row).collect::<String>()
}

fn between<'a>(page: &'a str, start: &str, end: &str) -> &'a str {
    let rest = page.split_once(start).unwrap_or_else(|| panic!("no {start} in {page}")).1;
    rest.split_once(end).unwrap().0
}

/// What a reader sees of the page's own content.
pub fn visible(page: &str) -> String {
    let pieces = between(page, "<main", "</main>").split('<').filter_map(|piece| Some(piece.split_once('>')?.1));
    pieces.filter(|text| !text.is_empty()).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_plain(page: &str) {
    let text = visible(page);
    for mark in ["--", "`", "[[", ".db", ".toml", "gputhrift "] {
        assert!(!text.contains(mark), "{mark} in {text}");
    }
}

/// These fields, and no others, are marked as wrong, are described by their errors, and keep what was entered.
#[track_caller]
fn assert_errors(page: &str, wanted: &[(&str, &str, &str)]) {
    assert_plain(page);
    for (name, entered, words) in wanted {
        let input = between(page, &format!(" id=\"field-{name}\""), ">");
        assert!(input.contains("aria-invalid=\"true\"") && input.contains(&format!("describedby=\"error-{name}")));
        assert!(input.contains(&format!("value=\"{entered}\"")), "{input}");
        let error = between(page, &format!("id=\"error-{name}\">"), "</span>");
        assert!(error.contains(words), "{name}: {error}");
    }
    assert_eq!(page.matches("aria-invalid").count(), wanted.len(), "{}", visible(page));
}

#[test]
fn every_error_appears_at_its_field() {
    let served = Served::fleet("alpha", "");
    let page = |path: &str| served.get("", path).text;
    assert_errors(
        &page("/planner?run=1&count=0&memory=2,5&compute=150%25&gpu=h1000x&headroom=0.1"),
        &[
            ("count", "0", "whole number from 1"),
            ("memory", "2,5", "Use a point for decimals"),
            ("compute", "150%", "from 0 to 1"),
            ("gpu", "h1000x", "not in the catalog"),
        ],
    );
    assert_errors(
        &page("/planner?run=1&count=+&gpu="),
        &[("count", " ", "required"), ("memory", "", "required"), ("gpu", "", "required")],
    );
    assert_errors(
        &page("/whatif?run=1&lever=quantization&to=fp12&gpu=nothing&weights=3&gpu-price=%E2%82%AC2"),
        &[
            ("replicas", "", "required"),
            ("to", "fp12", "is not fp32"),
            ("gpu", "nothing", "not in the catalog"),
            ("memory", "", "“Weights (GiB)” can only be used together with “Memory (GiB)”"),
            ("gpu-price", "€2", "amount in USD"),
        ],
    );
    assert_errors(
        &page("/whatif?run=1&lever=quantization&replicas=8&from=fp8&to=fp16&speedup=2"),
        &[("to", "fp16", "saves nothing")],
    );
    assert_errors(
        &page("/whatif?run=1&lever=spot&discount=60%25&preemptions-per-day=24&interval-minutes=800"),
        &[("interval-minutes", "800", "fewer “Preemptions per day”")],
    );
    assert_errors(&page("/planner?run=1&count=1&memory=1&gpu=MI300X"), &[("gpu", "MI300X", "made by AMD")]);
    assert_errors(&page("/whatif?run=1&lever=sharing&gpu=h100&count=9000&memory=1&cards=1"), &[]);
    assert_errors(
        &page("/capacity?run=1&add=H100%3D2,5&apply=idel&growth=30&target_wait=soon"),
        &[
            ("add", "H100=2,5", "H100=16"),
            ("apply", "idel", "no lever"),
            ("growth", "30", "percentage"),
            ("target_wait", "soon", "The value"),
        ],
    );
    let api = served.get("", "/api/v1/plan?count=0&memory=x&gpu=h100");
    assert!(api.status == 400 && api.text.contains("`count` cannot") && api.text.contains("`memory` cannot"));
}

#[test]
fn numbers_are_read_as_people_type_them() {
    let served = Served::fleet("alpha", "");
    let answer = |fields: &[(&str, &str)]| served.json("", &format!("/api/v1/whatif?lever=overhead&{}", query(fields)));
    assert_eq!(
        answer(&[("gpus", " 1,024 "), ("gpu-price", "$ 2.50"), ("data-wait", "30 %"), ("boot-minutes", " ")]),
        answer(&[("gpus", "1024"), ("gpu-price", "2.5"), ("data-wait", "0.3")])
    );
    assert_eq!(served.get("", "/api/v1/whatif?lever=overhead&gpus=$8").status, 400);
    let plan = served.json("", "/api/v1/plan?gpu=+h100+&count=1,024&memory=8&compute=10%25&tenants=1");
    assert_eq!(plan["brief"]["workloads"][0]["replicas"], 1_024);
}

#[test]
fn no_form_or_result_speaks_of_the_command_line() {
    let served = Served::fleet("alpha", "");
    for lever in Lever::ALL {
        let page = served.get("", &format!("/whatif?lever={}", lever.name())).text;
        assert_plain(&page);
        assert_eq!(page.matches("(required)").count(), page.matches(" required").count());
        assert_plain(&served.get("", &format!("/whatif?run=1&lever={}", lever.name())).text);
    }
    let calculations = "nodes&nodes=9&used-gpus=20 idle&idle-hours=9 failures&runs=9&minutes=5 overhead \
        efficiency&gpu=h100&sm-activity=0.1&memory=8 sharing&gpu=h100&count=9&memory=20&cards=1 \
        checkpoint&write-minutes=20&interruptions-per-day=0.01 autoscaling&rate=0.01&service-seconds=9 \
        quantization&replicas=8 rightsizing&gpu=h100&to=a100&to-price=1 power-cap&draw=700&cap=500 \
        spot&discount=0.5&preemptions-per-day=1&interval-minutes=30 cooling&watts=700&pue=1.5 \
        off-peak&hours-per-day=8&peak-price=2&off-peak-price=1 tiering&gib=9&cold-share=1&hot-price=2&cold-price=1";
    let plans = "source=fleet source=fleet&gpu=a100&platform=slurm gpu=h100&count=4&memory=78 \
        gpu=t4&count=40&memory=2&gpus_per_node=4 gpu=h100&count=30&memory=900 gpu=h100&count=9&memory=8&platform=vm \
        gpu=l4&count=9&memory=8&class=batch";
    let paths = calculations.split(' ').map(|query| format!("/whatif?run=1&lever={query}"));
    for path in paths.chain(plans.split(' ').map(|query| format!("/planner?run=1&{query}"))) {
        let page = served.get("", &path).text;
        assert!(page.contains("class=\"lead\""), "{path}: {}", visible(&page));
        assert_plain(&page);
    }
    assert_plain(&served.get("", "/capacity?run=1").text);
}

#[test]
fn a_long_table_is_planned_and_downloaded() {
    let served = Served::fleet("alpha", "");
    let table = table(900);
    let fields = [("source", "table"), ("gpu", "h100"), ("workloads", &table)];
    let page = served.post("", "/planner", &[&fields[..], &[("run", "1")]].concat()).text;
    assert!(page.contains("900 workloads fit") && page.contains("formaction=\"/planner.zip\""), "{}", visible(&page));
    assert!(page.split("href=\"").skip(1).all(|link| link.find('"').unwrap() < 500));
    assert_plain(&page);
    assert!(served.post("", "/planner.zip", &fields).text.contains("1g.10gb"));
    let plan: Value = serde_json::from_str(&served.post("", "/api/v1/plan", &fields).text).unwrap();
    assert_eq!(plan["gpus"], 129);

    let short = self::table(7);
    let page = served.get("", &format!("/planner?run=1&gpu=h100&{}", query(&[("workloads", &short)]))).text;
    assert!(page.contains("7 workloads fit on 1 ×"), "{}", visible(&page));
    let wrong = format!("{short}late,team-1,urgent,1,8,0.1,1\n");
    let page = served.post("", "/planner", &[("run", "1"), ("headroom", "2"), ("workloads", &wrong)]).text;
    assert!(between(&page, "id=\"error-workloads\"", "</span>").contains("line 9"), "{}", visible(&page));
    assert!(page.contains("id=\"error-headroom\"") && between(&page, "<textarea", "</textarea>").ends_with(&wrong));
    assert_plain(&page);
    for table in ["name,size\na,8", "name,memory,compute,dutty\na,8,1,1", "name;memory;compute\na;1,024;1", " "] {
        assert_plain(&served.post("", "/planner", &[("run", "1"), ("gpu", "h100"), ("workloads", table)]).text);
    }
    let pasted = [("run", "1"), ("gpu", "h100"), ("workloads", &short.replace(',', "\t"))];
    assert!(served.post("", "/planner", &pasted).text.contains("7 workloads fit"));
}

#[test]
fn a_changed_plan_shows_its_difference_to_those_who_may_see_the_last_one() {
    let served = Served::fleet("alpha", &tokens());
    let plan = |token, query: &str| served.get(token, &format!("/planner?run=1&gpu=h100&compute=0.1&{query}")).text;
    let id = |page: &str| between(page, "name=\"previous\" value=\"", "\"").to_owned();
    let first = id(&plan("zebra", "count=14&memory=8"));
    let mistaken = id(&plan("zebra", &format!("count=14&memory=x&previous={first}")));
    let changed = format!("count=14&memory=30&previous={mistaken}");
    let text = visible(&plan("zebra", &changed));
    let wanted = [
        "GPUs 2 7 +5 Monthly cost $2,920 $10,220 +$7,300",
        "Memory each (GiB): 8 → 30",
        "14 workloads: MIG 1g.10gb on H100-SXM-80GB → MIG 3g.40gb",
        "GPU layouts",
    ];
    let positions = wanted.map(|words| text.find(words).unwrap_or_else(|| panic!("no {words} in {text}")));
    assert!(positions.is_sorted());
    assert!(!plan("alpha", &changed).contains("Last plan"));
    assert!(plan("zebra", &format!("count=14&memory=8&previous={first}")).contains("Nothing has changed"));
}

#[test]
fn viewers_who_plan_at_once_each_get_their_own_plan() {
    let served = Served::fleet("alpha", &tokens());
    let plan = |token| served.get(token, "/api/v1/plan?source=fleet");
    std::thread::scope(|scope| {
        let viewers = ["operator", "alpha", "zebra", "operator", "alpha", "zebra", "alpha", "zebra"];
        for (token, request) in viewers.map(|token| (token, scope.spawn(move || plan(token)))) {
            let got = request.join().unwrap();
            assert_eq!(got.status, 200, "{}", got.text);
            let names = [got.text.contains("alpha-training"), got.text.contains("zebra-training")];
            assert_eq!(names, [token != "zebra", token != "alpha"]);
        }
    });
}

#[test]
fn a_thousand_gpus_are_one_change_to_the_fleet() {
    let jobs = samples::queue(["alpha 0 0 60 n1 8", "alpha 0 60 120 n1 8"]);
    let files = [("sacct.txt", jobs), ("nodes.txt", samples::node("n1", "gpu:h100:8"))];
    let streams = files.map(|(name, text)| Input::bytes(name, text.into_bytes())).into();
    let databases = Databases::sqlite();
    let inputs = Inputs { streams, simulated: true, ..Inputs::default() };
    let served = Served::start(config(inputs, "", &databases.fresh(), Some(END)));
    let scenario = |add: &str| served.json("", &format!("/api/v1/capacity?add=h100%3D{add}"))["scenario"].clone();
    assert_eq!(scenario("1,024"), scenario("1024"));
    let page = |query: &str| served.get("", &format!("/capacity?run=1&{query}")).text;
    assert_errors(&page("add=B200%3D8"), &[("add", "B200=8", "no GPU model or pool")]);
    assert_errors(&page("remove=h100%3D1,024"), &[("remove", "h100=1,024", "Cannot remove 1024 GPUs")]);
    assert_plain(&page("growth=30%25&target_wait=30m"));
}

#[test]
fn the_period_is_in_the_form_that_plans() {
    let served = Served::fleet("alpha", "");
    for path in ["/planner?source=fleet", "/capacity"] {
        let page = served.get("", path).text;
        assert_eq!(page.matches("name=\"period\"").count(), 1, "{path}");
        assert!(between(&page, "novalidate", "</form>").contains("<select name=\"period\""), "{path}");
    }
    let has_notebook = |period: &str| {
        let page = served.get("", &format!("/planner?run=1&source=fleet&period={period}")).text;
        let json = between(between(&page, "class=\"downloads\"", "JSON"), "href=\"/api", "\"").replace("&amp;", "&");
        served.get("", &format!("/api{json}")).text.contains("zebra-notebook")
    };
    assert_eq!([has_notebook("30d"), has_notebook("1d")], [true, false]);
}
