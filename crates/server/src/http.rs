//! From a connection to a route's handler and back, with the checks and headers that all routes share.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{ConnectInfo, Request};
use axum::http::request::Parts;
use axum::http::{Method, header};
use axum::response::Response;
use serde_json::json;
use tokio::sync::Notify;

use crate::call::{Call, link};
use crate::reply::{Answer, Failure, Reply};
use crate::routes::{Access, ROUTES, Route};
use crate::site::{Site, locked};
use crate::{access, log, pages};

const LARGEST_BODY: usize = 64 << 10;
const SLOWEST_BODY: Duration = Duration::from_secs(10);
const WORKERS: usize = 32;
/// No script runs on any page. Charts are sized by `style` attributes.
const POLICY: &str = "default-src 'none'; style-src 'self'; style-src-attr 'unsafe-inline'; img-src 'self'; form-action 'self'; \
    frame-ancestors 'none'; base-uri 'none'";

pub fn serve(
    site: &Arc<Site>,
    listener: TcpListener,
    end: impl Future<Output = ()> + Send + 'static,
    patience: Duration,
) -> std::io::Result<()> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().max_blocking_threads(WORKERS).enable_all().build()?;
    let (site, ending) = (site.clone(), Arc::new(Notify::new()));
    let router =
        Router::new().fallback(move |ConnectInfo(peer): ConnectInfo<SocketAddr>, request: Request| {
            receive(site.clone(), peer, request)
        });
    let served = runtime.block_on(async {
        listener.set_nonblocking(true)?;
        let (listener, told) = (tokio::net::TcpListener::from_std(listener)?, ending.clone());
        let server = axum::serve(listener, router.into_make_service_with_connect_info::<SocketAddr>())
            .with_graceful_shutdown(async move {
                end.await;
                told.notify_one();
            });
        tokio::select! {
            served = server => served,
            () = async { ending.notified().await; tokio::time::sleep(patience).await } => Ok(()),
        }
    });
    runtime.shutdown_background();
    served
}

async fn receive(site: Arc<Site>, peer: SocketAddr, request: Request) -> Response {
    let (start, (head, body)) = (Instant::now(), request.into_parts());
    let body = match tokio::time::timeout(SLOWEST_BODY, axum::body::to_bytes(body, LARGEST_BODY)).await {
        Ok(read) => read.map_err(|_| Failure::new(413, "A request's body may have 64 KiB.")),
        Err(_) => Err(Failure::new(408, "The request's body did not arrive.")),
    };
    // Probes are answered even while every worker is busy.
    let reply = if ["/healthz", "/readyz"].contains(&head.uri.path()) {
        dispatch(&site, peer, &head, body, start)
    } else {
        let work = tokio::task::spawn_blocking(move || dispatch(&site, peer, &head, body, start));
        work.await.unwrap_or_else(|_| Reply {
            status: 500,
            ..Reply::text("This is a fault in gputhrift; its log has the details.\n")
        })
    };
    let usual = [
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "same-origin"),
        ("cache-control", "no-store"),
    ];
    let headers = usual.into_iter().chain(reply.headers.iter().map(|(name, value)| (*name, value.as_str())));
    let response = headers.fold(Response::builder().status(reply.status), |response, (name, value)| {
        response.header(name, value)
    });
    response.body(Body::from(reply.body)).unwrap_or_default()
}

fn dispatch(
    site: &Site,
    peer: SocketAddr,
    head: &Parts,
    body: Result<Bytes, Failure>,
    start: Instant,
) -> Reply {
    let on_path = || ROUTES.iter().filter(|route| route.path == head.uri.path());
    let route = on_path().find(|route| {
        if route.is_post {
            head.method == Method::POST
        } else {
            [Method::GET, Method::HEAD].contains(&head.method)
        }
    });
    let path = on_path().next().map_or("(other)", |route| route.path);
    let mut call = Call { site, viewer: None, path, parameters: Vec::new(), export: Default::default() };
    let answer = match route {
        Some(route) => admit(&mut call, route, peer, head, body).and_then(|()| run(&call, route)),
        None if on_path().next().is_some() => {
            Err(Failure::new(405, "This address does not take that method."))
        }
        None => Err(Failure::new(404, "There is no such page.")),
    };
    let is_a_page = on_path().next().map_or(!head.uri.path().starts_with("/api/"), Route::is_a_page);
    let reply = answer.unwrap_or_else(|failure| refuse(&call, failure, is_a_page, head));
    let seconds = start.elapsed().as_secs_f64();
    locked(&site.requests)
        .entry((path, reply.status))
        .and_modify(|all| *all = (all.0 + 1, all.1 + seconds))
        .or_insert((1, seconds));
    if reply.status >= 400 || !["/healthz", "/readyz", "/metrics", "/style.css", "/icon.svg"].contains(&path)
    {
        let viewer = call.viewer.as_ref().map(|viewer| &viewer.name);
        log::info(
            "request",
            json!({ "method": head.method.as_str(), "path": path, "status": reply.status, "seconds": seconds, "viewer": viewer }),
        );
    }
    reply
}

fn admit(
    call: &mut Call,
    route: &Route,
    peer: SocketAddr,
    head: &Parts,
    body: Result<Bytes, Failure>,
) -> Result<(), Failure> {
    if !["/healthz", "/readyz"].contains(&route.path) {
        call.viewer = access::identify(call.site, peer.ip(), &head.headers)?;
    }
    match (route.access, &call.viewer) {
        (Access::Anyone, _) => {}
        (_, None) => return Err(Failure::new(401, "Sign in, or send a token as `Authorization: Bearer`.")),
        (Access::Operators, _) if !call.is_operator() => {
            return Err(Failure::new(403, "This is for operators."));
        }
        (_, Some(viewer)) if viewer.tenants.as_ref().is_some_and(Vec::is_empty) => {
            return Err(Failure::new(
                403,
                "You are signed in, but none of your groups belongs to a tenant. Ask the GPU platform's operators.",
            ));
        }
        _ => {}
    }
    if route.is_post {
        if !access::is_own_request(&call.site.settings().server, &head.headers) {
            return Err(Failure::new(403, "This request came from another site's page."));
        }
        call.parameters = fields(head, &body?)?;
    }
    call.parameters
        .extend(form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned());
    let known = route.described.and_then(|described| described.parameters).map(|lists| lists.concat());
    match known.as_ref().and_then(|known| {
        Some((call.parameters.iter().find(|(name, _)| !known.contains(&name.as_str()))?, known))
    }) {
        Some(((name, _), known)) => {
            Err(Failure::bad(format!("there is no parameter `{name}` here; it takes: {}", known.join(", "))))
        }
        None => Ok(()),
    }
}

/// A form, or a JSON object of texts.
fn fields(head: &Parts, body: &[u8]) -> Result<Vec<(String, String)>, Failure> {
    if !head
        .headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"))
    {
        return Ok(form_urlencoded::parse(body).into_owned().collect());
    }
    let object = serde_json::from_slice::<std::collections::BTreeMap<String, String>>(body);
    object
        .map(Vec::from_iter)
        .map_err(|error| Failure::bad(format!("the body should be a JSON object of texts: {error}")))
}

fn run(call: &Call, route: &Route) -> Answer {
    let reply = (route.handler)(call)?;
    Ok(call.export.take().map_or(reply, |table| Reply::download("gputhrift.csv", table)))
}

fn refuse(call: &Call, mut failure: Failure, is_a_page: bool, head: &Parts) -> Reply {
    if failure.is_internal && failure.status >= 500 {
        log::error("request failed", json!({ "path": call.path, "error": failure.message }));
    }
    if failure.is_internal && !call.is_operator() {
        let plain = if failure.status == 404 {
            "There is no data for this period."
        } else {
            "This cannot be done just now. The operators can see why."
        };
        failure.message = plain.to_owned();
    }
    match failure.status {
        401 if is_a_page && head.method == Method::GET && !call.site.settings().server.token.is_empty() => {
            Reply::redirect(link(
                "/login",
                [("next", head.uri.path_and_query().map_or("/", |target| target.as_str()))],
            ))
        }
        status => {
            let reply = if is_a_page {
                pages::layout::failure(call, &failure)
            } else {
                Reply::json(&json!({ "error": failure.message }))
            };
            let reply = Reply { status, ..reply };
            if status == 401 { reply.with("www-authenticate", "Bearer".to_owned()) } else { reply }
        }
    }
}
