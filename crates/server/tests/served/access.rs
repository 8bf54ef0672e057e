//! Who may see and do what.

use super::*;

/// Every route that reads, asked about the other tenant's workload, and searches that would find its names.
fn readings(served: &Served) -> Vec<String> {
    let mut paths = served.every_reading("zebra-shell");
    let searches = ["/search?q=zebra-sh", "/search?q=-", "/node?name=z*", "/workload?subject=zebra/zebra-trainin"];
    paths.extend(searches.map(str::to_owned));
    paths
}

#[test]
fn nobody_gets_nothing_and_a_tenant_only_its_own() {
    let served = Served::fleet("alpha", &tokens());
    let mut telling = std::collections::BTreeSet::new();
    for path in readings(&served) {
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

/// The other user is in the same tenant, so a check of the tenant alone would let everything through.
#[test]
fn a_user_gets_only_their_own_work() {
    let settings = format!(
        "{}[[server.token]]\nname = 'own'\nsha256 = '{}'\nuser = 'alpha-user'\n\
         [[tenant]]\naccount = 'zebra'\nname = 'alpha'\n[[budget]]\ntenant = 'alpha'\nmonthly = 987654\n",
        tokens(),
        sha256("own")
    );
    let served = Served::fleet("alpha", &settings);
    let [others, own] = ["zebra-shell", "alpha-shell"].map(|ending| served.finding(ending, ""));
    let decide = |token, finding: &Value| {
        let fields = [("id", finding["id"].as_str().unwrap()), ("stage", "accepted"), ("assignee", token)];
        served.post(token, "/api/v1/findings", &fields).status
    };
    assert_eq!([decide("own", &others), decide("operator", &others), decide("own", &own)], [404, 200, 200]);
    assert_eq!(decide("own", &others), 404);

    let mut telling = std::collections::BTreeSet::new();
    for path in readings(&served) {
        let (route, asked) = path.split_once('?').unwrap();
        let access = ROUTES.iter().find(|one| one.path == route && !one.is_post).unwrap().access;
        let got = served.get("own", &path);
        assert!(got.status < 500 && (got.status == 403) == (access == Access::Operators), "{path}: {}", got.text);
        let secrets: &[&str] =
            if asked.contains("zebra") { &["zebra-user", "zebra-node", "zebra-training"] } else { &["zebra"] };
        for secret in secrets.iter().chain(&["987654", "987,654"]) {
            assert!(!got.text.contains(secret), "{path}: {}", got.text);
        }
        if got.text.contains("alpha-shell") {
            telling.insert(route.to_owned());
        }
    }
    for route in ["/usage", "/findings", "/reclaim", "/api/v1/report", "/api/v1/findings", "/api/v1/reclaim"] {
        assert!(telling.contains(route), "{route} does not show the user's own work: {telling:?}");
    }
    let report = served.json("own", "/api/v1/report");
    assert_eq!(report["fleet"]["cost"], 2.0 * 288.0 * 2.0);
    let listed = served.json("own", "/api/v1/findings");
    let listed = listed["findings"].as_array().unwrap().iter().find(|one| one["id"] == own["id"]).unwrap();
    assert_eq!(listed["stage"], "accepted");

    // 409 says that the workload was found, and that this server stops nothing.
    let keep = |finding: &Value| {
        served.post("own", "/api/v1/reclaim/keep", &[("subject", finding["subject"].as_str().unwrap())]).status
    };
    assert_eq!([keep(&others), keep(&own)], [404, 409]);
}

#[test]
fn another_tenants_node_looks_like_one_that_does_not_exist() {
    let served = Served::fleet("alpha", &tokens());
    let [own, other] = ["zebra", "alpha"].map(|token| served.get(token, "/node?name=zebra-node"));
    assert!(own.status == 200 && own.text.contains("zebra-training"));
    let absent = served.get("alpha", "/node?name=absent-node");
    assert_eq!((other.status, other.text.replace("zebra-node", "absent-node")), (absent.status, absent.text));
}

#[test]
fn nobody_changes_what_is_not_theirs() {
    let served = Served::fleet("alpha", &tokens());
    let before = served.finding("zebra-shell", "");
    let [id, subject] = ["id", "subject"].map(|field| before[field].as_str().unwrap());
    // The planner takes its long form by POST, and changes nothing.
    let is_the_planner = |path: &str| path.starts_with("/planner") || path.ends_with("/plan");
    for route in ROUTES.iter().filter(|route| route.is_post && !is_the_planner(route.path)) {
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
