//! The search, the periods, the ranking by waste, and the names of downloads.

use super::*;

#[test]
fn the_search_finds_any_part_of_a_name_and_each_result_has_a_page() {
    let served = Served::fleet("alpha", &tokens());
    let results = |token: &str, text: &str| {
        let page = served.get(token, &format!("/search?{}", query(&[("q", text)]))).text;
        let links = page.split("<td class=\"\" data-title=\"Name\"><a href=\"").skip(1);
        links.map(|rest| rest.split('"').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(
        results("operator", " A-SHE "),
        ["/workload?subject=alpha%2Falpha-shell", "/workload?subject=zebra%2Fzebra-shell"]
    );
    assert_eq!(results("alpha", "shell").len(), 1);
    assert_eq!(results("operator", "zebra-node/gpu1"), ["/node?name=zebra-node"]);
    let earlier = served.get("operator", "/search?q=zebra-notebook&last=1d");
    assert_eq!(earlier.headers["location"], "/workload?subject=zebra-notebook");
    assert!(served.get("alpha", "/search?q=zebra-notebook&last=1d").text.contains("Nothing was found"));
    let all = results("operator", "zebra");
    assert_eq!((all.len(), all[0].as_str()), (6, "/usage?tenant=zebra"));
    for link in all {
        let page = served.get("operator", &link);
        assert!(page.status == 200 && !page.text.contains("Nothing to show"), "{link}");
    }
}

#[test]
fn the_form_for_the_period_leads_to_a_plain_link() {
    let served = Served::fleet("alpha", "");
    let sent = |fields: &str| served.get("", &format!("/usage?by=user&{fields}"));
    let target = |fields: &str| sent(fields).headers["location"].to_str().unwrap().to_owned();
    let days = "period=30d&shown_days=/&first_day=2026-03-30&last_day=2026-03-31&user=+&tenant=+alpha";
    assert_eq!(target(days), "/usage?by=user&tenant=alpha&from=2026-03-30&to=2026-04-01");
    let unchanged = "from=2026-03-30T12&shown_days=2026-03-30/2026-04-06&first_day=2026-03-30&last_day=2026-04-06";
    assert_eq!(target(&format!("period=&{unchanged}")), "/usage?by=user&from=2026-03-30T12");
    assert_eq!(target(&format!("period=7d&{unchanged}")), "/usage?by=user&period=7d");
    let reversed = sent("shown_days=/&first_day=2026-04-02&last_day=2026-04-01");
    assert!(reversed.status == 400 && reversed.text.contains("cannot be before the first day"));
    assert!(reversed.text.contains(r#"name="first_day" value="2026-04-02" aria-invalid="true""#));
}

#[test]
fn waste_counts_dormant_and_unallocated_hours_and_ranks_the_nodes() {
    let served = Served::fleet("alpha", "");
    // At 2 an hour, each shell wastes 576. The notebook wastes 288, and its GPU is then free for as long.
    let table = served.get("", "/usage?export=usage").text;
    let waste: Vec<&str> = table.lines().map(|line| line.split(',').nth(5).unwrap()).collect();
    assert_eq!(waste, ["Wasted", "864.0000", "576.0000", "288.0000"]);
    let map = words(&served.get("", "/fleet").text);
    let rows = "zebra-node $1,728.00 $1,152.00 27% alpha-node $1,152.00 $576.00 45% Total $2,880.00 $1,728.00";
    assert!(map.contains(rows), "{map}");
    assert!(words(&served.get("", "/fleet?sort=nodes.3.down").text).contains("45% zebra-node"));
    let node = words(&served.get("", "/node?name=zebra-node&from=2026-04-02&to=2026-04-03").text);
    assert!(node.contains("gpu1 H100") && node.contains("Total 72.00 27% 33% $144.00 $96.00"), "{node}");
}

#[test]
fn a_download_is_named_for_its_content_its_filter_and_its_period() {
    let served = Served::fleet("alpha", &tokens());
    let cases = [
        ("operator", "/api/v1/report?month=2026-03&format=csv&table=chargeback", "charges_2026-03.csv"),
        ("zebra", "/api/v1/report?month=2026-03&format=csv&table=chargeback", "charges_tenant-zebra_2026-03.csv"),
        ("operator", "/usage?by=user&export=usage&last=7d", "usage-by-user_2026-03-31_to_2026-04-06.csv"),
        ("operator", "/fixes.zip?user=a%22%0D%0Ab&month=2026-04", "fixes_user-a-b_2026-04.zip"),
    ];
    for (token, path, name) in cases {
        assert_eq!(served.get(token, path).headers["content-disposition"], format!("attachment; filename=\"{name}\""));
    }
}

#[test]
fn a_month_that_runs_past_its_data_has_the_same_live_findings() {
    let folder = TempDir::new().unwrap();
    let store = folder.path().join("store.db");
    let mut table = "timestamp,node,gpu,model,tenant,workload,gpu_util\n".to_owned();
    for at in (END - 2 * DAY..END).step_by(5 * MINUTE as usize) {
        table += &format!("{at},busy,0,H100,alpha,training,90\n{at},empty,0,H100,,,0\n");
    }
    let inputs = Inputs { streams: vec![Input::bytes("usage.csv", table.into_bytes())], ..Inputs::default() };
    let served = Served::start(config(inputs, "", store.to_str().unwrap(), Some(END + 2 * HOUR)));
    for period in ["last=30d", "month=2026-04"] {
        let finding = served.json("", &format!("/api/v1/report?{period}"))["findings"][0].clone();
        assert_eq!(
            [&finding["pattern"], &finding["ongoing"], &finding["one_off"]],
            [&json!("empty-nodes"), &json!(true), &json!(false)]
        );
        assert!((finding["monthly_cash"]["expected"].as_f64().unwrap() - 1_460.0).abs() < 30.0, "{period}: {finding}");
    }
}

#[test]
fn the_names_in_the_monthly_report_lead_somewhere() {
    let served = Served::fleet("alpha", "");
    let page = served.get("", "/monthly?month=2026-03").text;
    let links = page.split_once("class=\"document\"").unwrap().1.split("<a href=\"").skip(1);
    let links: Vec<String> = links.map(|rest| rest.split('"').next().unwrap().replace("&amp;", "&")).collect();
    for name in ["tenant=zebra", "q=zebra-user+%28zebra%29", "q=alpha%2Falpha-shell"] {
        assert!(links.iter().any(|link| link.ends_with(name)), "{name}: {links:?}");
    }
    for link in links {
        let found = served.get("", &link);
        assert!(found.status == 200 && !found.text.contains("Nothing"), "{link}");
    }
}
