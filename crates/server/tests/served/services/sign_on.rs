//! Single sign-on through a real oauth2-proxy, with the configuration in the manual.

use std::collections::BTreeMap;

use reqwest::header::{COOKIE, LOCATION, SET_COOKIE};

use super::*;

const MANUAL: &str = include_str!("../../../../../docs/sign-on.md");
const PUBLIC_URL: &str = "https://gpus.example.org";

fn from_the_manual(language: &str) -> &'static str {
    MANUAL.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap()
}

/// One browser's cookies, and the proxy's address.
struct Visitor {
    url: String,
    cookies: BTreeMap<String, String>,
}

impl Visitor {
    fn new(proxy: &Service) -> Self {
        Self { url: format!("http://{}", proxy.address()), cookies: BTreeMap::new() }
    }

    fn signed_in(proxy: &Service, user: &str) -> Self {
        let mut visitor = Self::new(proxy);
        let to_provider = visitor.get("/findings?stage=all", &[]);
        let at_provider = send(client().get(format!("{}&user={user}", location(&to_provider))));
        let callback = location(&at_provider).strip_prefix(&visitor.url).unwrap();
        assert_eq!(location(&visitor.get(callback, &[])), "/findings?stage=all");
        visitor
    }

    fn send(&mut self, request: RequestBuilder, headers: &[(&str, &str)]) -> Got {
        let cookies: Vec<String> = self.cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        let got = send(request.header(COOKIE, cookies.join("; ")));
        for cookie in got.headers.get_all(SET_COOKIE) {
            let (name, value) = cookie.to_str().unwrap().split(';').next().unwrap().split_once('=').unwrap();
            self.cookies.insert(name.to_owned(), value.to_owned());
        }
        got
    }

    fn get(&mut self, path: &str, headers: &[(&str, &str)]) -> Got {
        self.send(client().get(format!("{}{path}", self.url)), headers)
    }

    fn post(&mut self, path: &str, fields: &[(&str, &str)], origin: &str) -> Got {
        let headers = [("origin", origin), ("content-type", "application/x-www-form-urlencoded")];
        self.send(client().post(format!("{}{path}", self.url)).body(query(fields)), &headers)
    }
}

#[track_caller]
fn location(got: &Got) -> &str {
    assert_eq!(got.status, 302, "{}", got.text);
    got.headers[LOCATION].to_str().unwrap()
}

fn start() -> (Served, Service) {
    let served = Served::fleet("alpha", &format!("{}{}", from_the_manual("toml"), tokens()));
    let proxy = Service::launch("sign-on", 2, |proxy| {
        let configuration = from_the_manual("ini")
            .replace(PUBLIC_URL, &format!("http://{}", proxy.address()))
            .replace("https://login.example.org", &format!("http://127.0.0.1:{}", proxy.ports[1]))
            .replace("http://127.0.0.1:8420", &served.url)
            .replace("cookie_secure = true", "cookie_secure = false");
        let users = json!({ "olga": ["staff", "gpu-admins"], "tara": ["staff", "gpu-alpha"], "nils": [] });
        std::fs::write(proxy.path("oauth2-proxy.cfg"), configuration).unwrap();
        std::fs::write(proxy.path("users.json"), users.to_string()).unwrap();
        Vec::new()
    });
    (served, proxy)
}

#[test]
#[ignore = "needs real servers"]
fn an_operator_and_a_tenant_sign_on_and_send_forms() {
    let (served, proxy) = start();
    let [mut operator, mut tenant] = ["olga", "tara"].map(|user| Visitor::signed_in(&proxy, user));
    let [all, own] = [&mut operator, &mut tenant].map(|visitor| visitor.get("/usage?by=workload", &[]).text);
    assert!(all.contains("olga") && all.contains("alpha-shell") && all.contains("zebra-shell"), "{all}");
    assert!(own.contains("tara") && own.contains("alpha-shell") && !own.contains("zebra"), "{own}");
    assert_eq!([operator.get("/metrics", &[]).status, tenant.get("/metrics", &[]).status], [200, 403]);
    let download = tenant.get("/api/v1/report?format=csv", &[]).text;
    assert!(download.contains("alpha") && !download.contains("zebra"), "{download}");

    let origin = tenant.url.clone();
    let [own, other] = ["alpha-shell", "zebra-shell"].map(|name| served.finding(name, ""));
    let accept = |visitor: &mut Visitor, finding: &Value, origin: &str| {
        visitor.post("/finding", &[("id", finding["id"].as_str().unwrap()), ("stage", "accepted")], origin).status
    };
    assert_eq!(accept(&mut tenant, &own, "https://elsewhere.example"), 403);
    assert_eq!([accept(&mut tenant, &own, &origin), accept(&mut tenant, &other, &origin)], [303, 404]);
    assert_eq!(accept(&mut operator, &other, &origin), 303);
    for (name, user) in [("alpha-shell", "tara"), ("zebra-shell", "olga")] {
        let finding = served.finding(name, "");
        assert!(finding["stage"] == "accepted" && finding["history"].to_string().contains(user), "{finding}");
    }
    let table = crate::forms::table(900);
    let plan = tenant.post("/planner", &[("run", "1"), ("gpu", "h100"), ("workloads", &table)], &origin);
    assert!(plan.text.contains("900 workloads fit"), "{}", plan.text);

    operator.get("/oauth2/sign_out", &[]);
    assert!(location(&operator.get("/", &[])).contains("/authorize"));
}

#[test]
#[ignore = "needs real servers"]
fn a_client_cannot_claim_another_identity_through_the_proxy() {
    let (_served, proxy) = start();
    let claims = [
        ("X-Forwarded-User", "olga"),
        ("X-Forwarded-Preferred-Username", "olga"),
        ("X-Forwarded-Groups", "gpu-admins"),
        ("x-forwarded-groups", "gpu-zebra"),
        ("X_Forwarded_Groups", "gpu-admins"),
    ];
    let mut anonymous = Visitor::new(&proxy);
    assert!(location(&anonymous.get("/usage", &claims)).contains("/authorize"));
    assert_eq!(["/api/v1/report", "/metrics"].map(|path| anonymous.get(path, &claims).status), [401, 401]);

    let mut tenant = Visitor::signed_in(&proxy, "tara");
    for path in ["/usage", "/api/v1/report"] {
        let got = tenant.get(path, &claims);
        assert!(got.status == 200 && !got.text.contains("zebra") && !got.text.contains("olga"), "{}", got.text);
    }
    assert_eq!(tenant.get("/metrics", &claims).status, 403);
    // The proxy has no groups to send for this user, and must still remove the client's.
    assert_eq!(Visitor::signed_in(&proxy, "nils").get("/usage", &claims).status, 403);

    // Tokens and the links in warnings need no sign-on.
    assert_eq!(anonymous.get("/metrics", &[("authorization", "Bearer operator")]).status, 200);
    assert_eq!(["/keep?link=expired", "/style.css"].map(|path| anonymous.get(path, &[]).status), [410, 200]);
}
