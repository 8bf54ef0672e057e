//! Times the main pages with 20 clients, which ask again as soon as they are answered.
//!
//! `cargo bench -p gputhrift-server -- PATH|URL`, on the store that the pipeline's benchmark has filled.

use std::time::{Duration, Instant};

use gputhrift_pipeline::Settings;
use gputhrift_pipeline::{Inputs, Request};
use gputhrift_server::{Server, ServerConfig};
use gputhrift_store::Location;

/// As in the program.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const CLIENTS: usize = 20;
const LENGTH: Duration = Duration::from_secs(20);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let store = std::env::args().skip(1).find(|argument| !argument.starts_with("--")).ok_or("name a store")?;
    // The store is read anew every ten seconds, so that the times include that.
    let settings = Settings::parse("[server]\nlisten = '127.0.0.1:0'\nevery_minutes = 0.1667")?;
    let config = ServerConfig {
        inputs: Inputs::default(),
        request: Request::new(settings, 0),
        store: Location::parse(&store)?,
        fixed_time: None,
    };
    let (start, server) = (Instant::now(), Server::bind(config)?);
    let url = format!("http://{}", server.address());
    std::thread::spawn(|| server.run());
    gputhrift_sources::http::install_tls();
    let client = reqwest::blocking::Client::builder().no_proxy().build()?;
    let get = |path: &str| client.get(format!("{url}{path}")).send()?.error_for_status()?.text();
    while get("/readyz").is_err() {
        std::thread::sleep(Duration::from_millis(100));
    }
    println!("Ready after {:.1} s", start.elapsed().as_secs_f64());

    let report: serde_json::Value = serde_json::from_str(&get("/api/v1/report")?)?;
    let tenants = report["tenants"].as_array().into_iter().flatten().filter_map(|tenant| tenant["name"].as_str());
    let tenants: Vec<&str> = tenants.collect();
    let pages = ["/", "/usage", "/findings"];
    let own = |page| tenants.iter().map(move |name| format!("{page}?tenant={name}"));
    let mut paths: Vec<String> = pages.into_iter().flat_map(own).collect();
    // The fleet's pages are the largest, and are asked for as often as those of all tenants together.
    let of_fleet = ["/", "/usage", "/findings", "/fleet", "/search?q=train"];
    paths = paths.into_iter().zip(of_fleet.into_iter().cycle()).flat_map(|(own, all)| [own, all.to_owned()]).collect();
    let start = Instant::now();
    let ask = |first: usize| {
        let turns = paths.iter().cycle().skip(first).take_while(|_| start.elapsed() < LENGTH);
        turns
            .map(|path| (Instant::now(), path))
            .map(|(asked, path)| get(path).map(|_| (asked.elapsed(), path.split('?').next().unwrap_or_default())))
            .collect::<Vec<_>>()
    };
    let mut times = std::thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|first| scope.spawn(move || ask(first))).collect();
        clients
            .into_iter()
            .flat_map(|client| client.join().expect("a client does not panic"))
            .collect::<Result<Vec<_>, _>>()
    })?;
    times.sort();
    for page in ["", "/", "/usage", "/findings", "/fleet", "/search"] {
        let times: Vec<Duration> =
            times.iter().filter(|one| page.is_empty() || one.1 == page).map(|one| one.0).collect();
        let [median, p95, longest] =
            [50, 95, 100].map(|percent| times[(times.len() - 1) * percent / 100].as_secs_f64() * 1e3);
        let name = if page.is_empty() { "All" } else { page };
        println!("{name}: {} pages, median {median:.0} ms, p95 {p95:.0} ms, longest {longest:.0} ms", times.len());
    }
    Ok(())
}
