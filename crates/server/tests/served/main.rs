//! The server as browsers and programs meet it, on loopback.

mod access;
mod browsing;
mod capacity;
mod deadlines;
mod digests;
mod documents;
mod findings;
mod forms;
mod health;
mod load;
mod pages;
mod services;
mod sessions;
mod workload;

use std::thread::JoinHandle;

use gputhrift_model::time::{DAY, HOUR, MINUTE, Millis};
use gputhrift_pipeline::Settings;
use gputhrift_pipeline::signing::sha256;
use gputhrift_pipeline::{Inputs, Request};
use gputhrift_server::routes::{Access, ROUTES};
use gputhrift_server::{Server, ServerConfig};
use gputhrift_sources::Input;
use gputhrift_store::Location;
use gputhrift_testbed::wait_until;
use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::oneshot;

/// 2026-03-26, a Thursday.
const START: Millis = 1_774_483_200_000;
const END: Millis = START + 12 * DAY;
const HOSTILE: &str = "=<script>a</script><b x='y'>&";
const PRICE: &str = "[[price]]\nmodel = '*'\nrate = 2\n";

/// Every name of the tenant `zebra` has that word in it. Its notebook lets go of its GPU after six days.
fn usage(name: &str, end: Millis) -> String {
    let mut table = "timestamp,node,gpu,model,tenant,user,workload,gpu_util,memory_used_mib\n".to_owned();
    for at in (START..end).step_by(5 * MINUTE as usize) {
        let notebook = if at < START + 6 * DAY { "zebra,zebra-user,zebra-notebook" } else { ",," };
        let gpus = [
            format!("{name}-node,0,H100,{name},{name}-user,{name}-training,90"),
            format!("{name}-node,1,H100,{name},{name}-user,{name}-shell,0"),
            "zebra-node,0,H100,zebra,zebra-user,zebra-training,80".to_owned(),
            format!("zebra-node,1,H100,{notebook},0"),
            "zebra-node,2,H100,zebra,zebra-user,zebra-shell,0".to_owned(),
        ];
        table.extend(gpus.map(|gpu| format!("{},{gpu},4000\n", at / 1_000)));
    }
    table
}

fn fleet(name: &str) -> Inputs {
    let streams = vec![Input::bytes("usage.csv", usage(name, END).into_bytes())];
    Inputs { streams, simulated: true, ..Inputs::default() }
}

/// Each is its own secret: `operator`, and the tenants `alpha` and `zebra`.
fn tokens() -> String {
    let rights = [("operator", "operator = true"), ("alpha", "tenants = ['alpha']"), ("zebra", "tenants = ['zebra']")];
    rights
        .map(|(name, rights)| format!("[[server.token]]\nname = '{name}'\nsha256 = '{}'\n{rights}\n", sha256(name)))
        .concat()
}

fn config(inputs: Inputs, settings: &str, store: &str, fixed_time: Option<Millis>) -> ServerConfig {
    let mut settings = Settings::parse(&format!("{settings}\n{PRICE}")).unwrap();
    settings.server.listen.set_port(0);
    ServerConfig { inputs, request: Request::new(settings, END), store: Location::parse(store).unwrap(), fixed_time }
}

fn client() -> Client {
    gputhrift_sources::http::install_tls();
    Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build().unwrap()
}

struct Served {
    url: String,
    client: Client,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
    _folder: Option<TempDir>,
}

struct Got {
    status: u16,
    headers: reqwest::header::HeaderMap,
    text: String,
}

fn send(request: RequestBuilder) -> Got {
    let response = request.send().unwrap();
    let (status, headers, bytes) = (response.status().as_u16(), response.headers().clone(), response.bytes().unwrap());
    let text = match zip::ZipArchive::new(std::io::Cursor::new(&bytes)) {
        Ok(mut files) => {
            (0..files.len()).map(|file| std::io::read_to_string(files.by_index(file).unwrap()).unwrap()).collect()
        }
        Err(_) => String::from_utf8(bytes.to_vec()).unwrap(),
    };
    Got { status, headers, text }
}

/// A page's text without its tags.
fn words(page: &str) -> String {
    let texts = page.split('<').filter_map(|part| Some(part.split_once('>')?.1));
    texts.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

fn query(pairs: &[(&str, &str)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

impl Served {
    fn start(config: ServerConfig) -> Self {
        let (server, (end, ended)) = (Server::bind(config).unwrap(), oneshot::channel());
        let url = format!("http://{}", server.address());
        let thread = std::thread::spawn(move || server.run_until(async { _ = ended.await }).unwrap());
        let served = Self { url, client: client(), running: Some((end, thread)), _folder: None };
        wait_until("it is ready", || served.get("", "/readyz").status == 200);
        served
    }

    /// With the first tenant under this name.
    fn fleet(name: &str, settings: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let mut served =
            Self::start(config(fleet(name), settings, folder.path().join("store.db").to_str().unwrap(), Some(END)));
        wait_until("reclaim has run", || served.get("operator", "/api/v1/reclaim").status == 200);
        served._folder = Some(folder);
        served
    }

    fn request(&self, method: Method, token: &str, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.url));
        if token.is_empty() { request } else { request.bearer_auth(token) }
    }

    fn get(&self, token: &str, path: &str) -> Got {
        send(self.request(Method::GET, token, path))
    }

    fn post(&self, token: &str, path: &str, fields: &[(&str, &str)]) -> Got {
        send(self.request(Method::POST, token, path).body(query(fields)))
    }

    #[track_caller]
    fn json(&self, token: &str, path: &str) -> Value {
        let got = self.get(token, path);
        assert_eq!(got.status, 200, "{path}: {}", got.text);
        serde_json::from_str(&got.text).unwrap()
    }

    /// The idle finding about the workload whose name ends so.
    fn finding(&self, ending: &str, period: &str) -> Value {
        let all = self.json("operator", &format!("/api/v1/findings?{period}"));
        let is_it = |one: &&Value| one["lever"] == "idle" && one["subject"].as_str().unwrap().ends_with(ending);
        all["findings"].as_array().unwrap().iter().find(is_it).unwrap().clone()
    }

    /// Every route that reads, with each parameter that changes what it reads, about the workload whose name ends so.
    fn every_reading(&self, ending: &str) -> Vec<String> {
        let finding = self.finding(ending, "");
        let [id, subject, tenant] = ["id", "subject", "tenant"].map(|field| finding[field].as_str().unwrap());
        let mut queries = vec![query(&[("id", id)]), query(&[("subject", subject)]), query(&[("tenant", tenant)])];
        let others = "tenant=* user=* node=* workload=* month=2026-03 by=user by=workload by=node \
            by=tenant,user source=fleet&run=1 source=fleet \
            format=html format=markdown format=focus format=csv format=csv&table=findings \
            format=csv&table=chargeback subject=z stage=all \
            export=findings export=candidates export=usage lever=idle q=e name=* view=table";
        queries.extend(others.split(' ').chain([""]).map(str::to_owned));
        let routes = ROUTES.iter().filter(|route| !route.is_post);
        routes.flat_map(|route| queries.iter().map(|query| format!("{}?{query}", route.path))).collect()
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        if let Some((end, thread)) = self.running.take() {
            drop(end);
            assert!(thread.join().is_ok() || std::thread::panicking());
        }
    }
}
