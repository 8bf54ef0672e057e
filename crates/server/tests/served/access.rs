//! Who may see and do what.

use super::*;

#[test]
fn nobody_gets_nothing_and_a_tenant_only_its_own() {
    let served = Served::fleet("alpha", &tokens());
    let mut telling = std::collections::BTreeSet::new();
    for path in served.every_reading("zebra-shell") {
        let (route, asked) = path.split_once('?').unwrap();
        let access = ROUTES.iter().find(|one| one.path == route && !one.is_post).unwrap().access;
        let [nobody, wrong_token, alpha, operator] =
            ["", "wrong", "alpha", "operator"].map(|token| served.get(token, &path));
        assert!(operator.status < 500 && alpha.status < 500, "{path}: {}", operator.text);
        assert!(
            access == Access::Anyone
                || [nobody.status, wrong_token.status].iter().all(|status| [303, 401].contains(status)),
            "{path}"
        );
        assert!(access != Access::Operators || alpha.status == 403, "{path}");
        // A page may repeat the name that it was asked for.
        let secrets: &[&str] =
            if asked.contains("zebra") { &["zebra-user", "zebra-node", "zebra-training"] } else { &["zebra"] };
        for got in [&nobody, &wrong_token, &alpha] {
            assert!(secrets.iter().all(|secret| !got.text.contains(secret)), "{path}: {}", got.text);
        }
        assert!(!nobody.text.contains("alpha-"), "{path}");
        if operator.text.contains("zebra-") {
            telling.insert(route.to_owned());
        }
    }
    assert!(telling.len() >= 12, "the routes do show what is hidden: {telling:?}");

    let cost = |token| served.json(token, "/api/v1/report")["fleet"]["cost"].as_f64().unwrap();
    assert_eq!([cost("alpha"), cost("operator")], [2.0, 5.0].map(|gpus| gpus * 288.0 * 2.0));
}

#[test]
fn nobody_changes_what_is_not_theirs() {
    let served = Served::fleet("alpha", &tokens());
    let before = served.finding("zebra-shell", "");
    let [id, subject] = ["id", "subject"].map(|field| before[field].as_str().unwrap());
    for route in ROUTES.iter().filter(|route| route.is_post) {
        let fields: &[_] =
            if route.path.contains("finding") { &[("id", id), ("stage", "accepted")] } else { &[("subject", subject)] };
        let statuses = ["", "alpha"].map(|token| served.post(token, route.path, fields).status);
        match route.access {
            Access::Anyone => assert_eq!(statuses[0], statuses[1]),
            Access::SignedIn => assert_eq!(statuses, [401, 404], "{}", route.path),
            Access::Operators => assert_eq!(statuses, [401, 403], "{}", route.path),
        }
        for (header, value) in [("origin", "https://example.org"), ("sec-fetch-site", "cross-site")] {
            let forged = served.request(Method::POST, "operator", route.path).header(header, value).body(query(fields));
            assert_eq!(send(forged).status, 403);
        }
    }
    assert_eq!(served.finding("zebra-shell", ""), before);
    assert_eq!(served.post("zebra", "/api/v1/findings", &[("id", id), ("stage", "accepted")]).status, 200);
    assert_eq!(served.post("zebra", "/finding", &[("reason", &"x".repeat(1_100_000))]).status, 413);
    assert_eq!(served.get("", "/keep?link=a.b.c").status, 410);
}

#[test]
fn a_session_needs_a_token_and_stays_on_the_site() {
    let served = Served::fleet("alpha", &tokens());
    assert_eq!(served.post("", "/login", &[("token", &sha256("alpha"))]).status, 401);
    let begun = served.post("", "/login", &[("token", "alpha"), ("next", "//example.org")]);
    let cookie = begun.headers["set-cookie"].to_str().unwrap();
    assert!(begun.headers["location"] == "/" && cookie.contains("HttpOnly") && !cookie.contains(&sha256("alpha")));
    let with = |cookie: &str| send(served.request(Method::GET, "", "/usage").header("cookie", cookie));
    let own = cookie.split(';').next().unwrap();
    assert!(with(own).text.contains("Sign out alpha"));
    assert_eq!(with(&own[..own.len() - 2]).status, 303);
}

#[test]
fn only_the_proxy_can_say_who_someone_is() {
    let tenants = |address: &str, groups: &[&str]| {
        let proxy =
            format!("[server.proxy]\naddresses = ['{address}']\noperator_groups = ['admins']\ntenant_prefix = 'gpu-'");
        let served = Served::fleet("alpha", &(tokens() + &proxy));
        let see = |groups: &&str| {
            let request = served.request(Method::GET, "", "/api/v1/report").header("x-forwarded-user", "ada");
            let got = send(request.header("x-forwarded-groups", *groups));
            (got.status, got.text.contains("alpha"), got.text.contains("zebra"))
        };
        groups.iter().map(see).collect::<Vec<_>>()
    };
    assert_eq!(
        tenants("127.0.0.1/32", &["staff, admins", "gpu-alpha", "gpu-*", "staff"]),
        [(200, true, true), (200, true, false), (200, false, false), (403, false, false)]
    );
    assert_eq!(tenants("127.0.0.2/32", &["admins"]), [(401, false, false)]);
}

#[test]
fn without_authentication_it_is_only_local() {
    let served = Served::fleet("alpha", "");
    assert_eq!(served.get("", "/").status, 200);
    assert_eq!(send(served.request(Method::GET, "", "/").header("host", "example.org")).status, 403);
    for public in ["listen = '192.0.2.1:1'", "url = 'https://gpus.example.org'"] {
        let refusal =
            Server::bind(config(Inputs::default(), &format!("[server]\n{public}"), "absent.db", None)).err().unwrap();
        assert!(refusal.to_string().contains("needs authentication"));
    }
}
