//! Who gets which digest, and when.

use gputhrift_pipeline::{digests, sync};
use gputhrift_sources::Silent;
use gputhrift_testbed::{Databases, Receiver, on_both_databases};

use super::*;

on_both_databases!(each_reader_gets_their_part_once_at_the_local_hour);

fn settings(notifier: &str) -> String {
    format!(
        "timezone = 'Asia/Tokyo'\n[digests]\ndaily = true\nweekly = true\nmonthly = true\nhead = \
         'head@example.org'\n[[notifier]]\ndigests = true\n{notifier}"
    )
}

fn each_reader_gets_their_part_once_at_the_local_hour(databases: &Databases) {
    let hook = Receiver::http();
    let notifier = format!("kind = 'webhook'\nurl = '{}'", hook.url());
    let ServerConfig { inputs, request, store, .. } =
        config(fleet("alpha"), &settings(&notifier), &databases.fresh(), None);
    sync::sync(&inputs, &request, &store, &Silent).unwrap();
    let sent_at = |now| {
        digests::send(&inputs, &Request { now, ..request.clone() }, &store).unwrap();
        let digests = hook.take().into_iter().map(|body| {
            let digest: Value = serde_json::from_str(&body).unwrap();
            let reader = digest["name"].as_str().or(digest["reader"].as_str()).unwrap();
            assert_eq!(
                [body.contains("alpha"), body.contains("zebra")],
                [!reader.contains("zebra"), !reader.contains("alpha")],
                "{body}"
            );
            format!("{reader}: {}", digest["title"].as_str().unwrap())
        });
        digests.collect::<Vec<_>>()
    };
    // Eight o'clock in Tokyo on Monday, 6 April.
    let monday = START + 11 * DAY - HOUR;
    assert_eq!(sent_at(monday - 1).last().unwrap(), "head: GPU fleet usage in March 2026");
    assert!(sent_at(monday - 1).is_empty());
    hook.refuse(true);
    assert!(sent_at(monday).is_empty());
    hook.refuse(false);
    let expected = [
        "alpha-user: Your GPU usage on 2026-04-05",
        "zebra-user: Your GPU usage on 2026-04-05",
        "alpha: GPU usage of alpha in the week starting 2026-03-30",
        "zebra: GPU usage of zebra in the week starting 2026-03-30",
        "operator: GPU fleet usage in the week starting 2026-03-30",
    ];
    assert_eq!(sent_at(monday + MINUTE), expected);
    assert!(sent_at(monday + 2 * HOUR).is_empty());
    // The store does not reach to the end of those days.
    assert!(sent_at(END + 20 * DAY).is_empty());
}

#[test]
fn the_server_mails_them() {
    let post = Receiver::smtp();
    let notifier = format!(
        "kind = 'mail'\nserver = '127.0.0.1'\nport = {}\ntls = 'none'\nfrom = 'gpus@example.org'\ndomain = \
         'example.org'",
        post.port
    );
    let (_served, mut mails) = (Served::fleet("alpha", &settings(&notifier)), Vec::new());
    wait_until("both users and the head have theirs", || {
        mails.extend(post.take());
        mails.len() == 3
    });
    for (mail, address) in mails.iter().zip(["alpha-user", "zebra-user", "head"]) {
        assert!(mail.contains(&format!("To: {address}@example.org")) && mail.contains("text/html"), "{mail}");
    }
}

#[test]
fn a_budget_is_mailed_and_shown_only_to_its_tenant_and_the_operator() {
    let post = Receiver::smtp();
    let settings = format!(
        "{}[[notifier]]\nkind = 'mail'\nserver = '127.0.0.1'\nport = {}\ntls = 'none'\nfrom = 'gpus@example.org'\n\
         operator = 'ops@example.org'\naddresses = {{ alpha = 'lead@example.org', zebra = 'other@example.org' }}\n\
         [[budget]]\nname = 'grant-one'\ntenant = 'alpha'\nmonthly = 1000\n",
        tokens(),
        post.port
    );
    let (served, mut mails) = (Served::fleet("alpha", &settings), Vec::new());
    wait_until("the tenant and the operator have theirs", || {
        mails.extend(post.take());
        mails.len() == 2
    });
    for (mail, address) in mails.iter().zip(["lead", "ops"]) {
        assert!(mail.contains(&format!("To: {address}@example.org")) && mail.contains("reached 58%"), "{mail}");
    }
    assert_eq!(
        ["operator", "alpha", "zebra"].map(|who| served.get(who, "/").text.contains("grant-one")),
        [true, true, false]
    );
    // Two GPUs for six days of April, at $2.
    let metrics = served.get("operator", "/metrics").text;
    assert!(metrics.contains(r#"gputhrift_budget_spent{budget="grant-one",unit="USD"} 576"#), "{metrics}");
}
