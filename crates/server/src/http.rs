//! Passes each request to its route's handler, with the checks and headers that all routes share.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::http::request::Parts;
use axum::http::{Method, header};
use axum::response::Response;
use gputhrift_pipeline::listener::{self, BadBody, HttpRequest};
use serde::Deserialize;
use serde_json::json;
use tokio::task::{JoinError, spawn_blocking};

use crate::access::Viewer;
use crate::context::{RequestContext, link};
use crate::reply::{HttpError, HttpResult, Reply};
use crate::route::{Access, Route};
use crate::routes::ROUTES;
use crate::state::ServerState;
use crate::turns::Client;
use crate::viewers::OpenRequest;
use crate::{access, downloads, log, pages, scope};

const WORKERS: usize = 64;
/// They are answered even while every worker is busy.
const PROBES: [&str; 2] = ["/healthz", "/readyz"];
const FILES: [&str; 3] = ["/style.css", "/app.js", "/icon.svg"];
/// Only the server's own script file may run. Charts are sized by `style` attributes.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; style-src-attr 'unsafe-inline'; \
    img-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

pub fn serve(
    state: &Arc<ServerState>,
    socket: TcpListener,
    end: impl Future<Output = ()> + Send + 'static,
    grace: Duration,
) -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(WORKERS).enable_all().build()?;
    let state = state.clone();
    let served = runtime.block_on(listener::serve(socket, move |request| receive(state.clone(), request), end, grace));
    runtime.shutdown_background();
    served
}

/// A request that has arrived whole.
struct Arrival {
    state: Arc<ServerState>,
    head: Parts,
    body: Result<Bytes, HttpError>,
    start: Instant,
}

/// Runs the request on a worker, within its viewer's limits. It is dropped when the client closes the connection.
async fn answer(arrival: Arrival, peer: SocketAddr) -> Result<Reply, JoinError> {
    let (arrival, viewer) = spawn_blocking(move || {
        let viewer = access::identify(&arrival.state, peer.ip(), &arrival.head.headers);
        (arrival, viewer)
    })
    .await?;
    let name = match &viewer {
        Ok(Some(viewer)) => format!("viewer {}", viewer.name),
        _ => format!("address {}", peer.ip()),
    };
    let is_limited = !FILES.contains(&arrival.head.uri.path());
    let request = is_limited.then(|| arrival.state.viewers.open(name)).transpose();
    let worker = match &request {
        Ok(Some(request)) => request.worker().await,
        _ => None,
    };
    let client = Client::default();
    let _presence = client.presence();
    spawn_blocking(move || {
        let _worker = worker;
        dispatch(&arrival, client, viewer, request)
    })
    .await
}

async fn receive(state: Arc<ServerState>, HttpRequest { peer, head, body }: HttpRequest) -> Response {
    let body = body.map_err(|fault| match fault {
        BadBody::TooLarge => HttpError::new(413, "The request body is larger than the limit of 1 MiB."),
        BadBody::TooSlow => HttpError::new(408, "The request body did not arrive in time."),
    });
    let arrival = Arrival { state, head, body, start: Instant::now() };
    let reply = if PROBES.contains(&arrival.head.uri.path()) {
        dispatch(&arrival, Client::default(), Ok(None), Ok(None))
    } else {
        answer(arrival, peer).await.unwrap_or_else(|_| Reply {
            status: 500,
            ..Reply::text("Internal error in gputhrift. The server log has the details.\n")
        })
    };
    let usual = [
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "same-origin"),
        ("cache-control", "no-store"),
    ];
    let headers = usual.into_iter().chain(reply.headers.iter().map(|(name, value)| (*name, value.as_str())));
    let response =
        headers.fold(Response::builder().status(reply.status), |response, (name, value)| response.header(name, value));
    response.body(Body::new(reply.body)).unwrap_or_default()
}

fn dispatch(
    Arrival { state, head, body, start }: &Arrival,
    client: Client,
    viewer: Result<Option<Viewer>, HttpError>,
    request: Result<Option<OpenRequest>, HttpError>,
) -> Reply {
    let on_path = || ROUTES.iter().filter(|route| route.path == head.uri.path());
    let route = on_path().find(|route| {
        if route.is_post { head.method == Method::POST } else { [Method::GET, Method::HEAD].contains(&head.method) }
    });
    let path = on_path().next().map_or("(other)", |route| route.path);
    let mut context = RequestContext {
        state,
        config: &state.config,
        client: &client,
        viewer: None,
        path,
        parameters: Vec::new(),
        export: Default::default(),
    };
    let answer = match route {
        Some(route) => viewer.and_then(|viewer| {
            context.viewer = viewer;
            let request = request?;
            admit(&mut context, route, head, body)?;
            let mut reply = run(&mut context, route)?;
            reply.body.request = request;
            hold(&mut reply, route).map(|()| reply)
        }),
        None if on_path().next().is_some() => Err(HttpError::new(405, "This URL does not support that HTTP method.")),
        None => Err(HttpError::new(404, "There is no such page.")),
    };
    let is_a_page = on_path().next().map_or(!head.uri.path().starts_with("/api/"), Route::is_a_page);
    let reply = answer.unwrap_or_else(|failure| refuse(&context, failure, is_a_page, head));
    let seconds = start.elapsed().as_secs_f64();
    state.count_request(path, reply.status, seconds);
    if reply.status >= 400 || !(PROBES.contains(&path) || FILES.contains(&path) || path == "/metrics") {
        let viewer = context.viewer.as_ref().map(|viewer| &viewer.name);
        let fields = json!({
            "method": head.method.as_str(),
            "path": path,
            "status": reply.status,
            "seconds": seconds,
            "viewer": viewer,
        });
        log::info("request", fields);
    }
    reply
}

/// The result of a POST is never refused, because its change has been made.
fn hold(reply: &mut Reply, route: &Route) -> Result<(), HttpError> {
    let bytes = reply.body.compressed_bytes();
    let held = reply.body.request.as_mut().map_or(Ok(()), |request| request.hold_reply(bytes));
    if route.is_post { Ok(()) } else { held }
}

fn admit(
    context: &mut RequestContext,
    route: &Route,
    head: &Parts,
    body: &Result<Bytes, HttpError>,
) -> Result<(), HttpError> {
    context.client.is_waiting()?;
    match (route.access, &context.viewer) {
        (Access::Anyone, _) => {}
        (_, None) => return Err(HttpError::new(401, "Sign in, or send a token as `Authorization: Bearer`.")),
        (Access::Operators, _) if !context.is_operator() => {
            return Err(HttpError::new(403, "Only operators can use this page or action."));
        }
        (_, Some(viewer)) if viewer.sees_nothing() => {
            return Err(HttpError::new(
                403,
                "You are signed in, but none of your groups belongs to a tenant. Ask the GPU platform's operators.",
            ));
        }
        _ => {}
    }
    if route.is_post {
        if !access::is_own_request(&context.config.settings().server, &head.headers) {
            return Err(HttpError::new(403, "The request was refused because it came from another website."));
        }
        context.parameters = fields(head, &body.clone()?)?;
    }
    context.parameters.extend(form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned());
    let known = route.described.and_then(|described| described.parameters).map(|lists| lists.concat());
    if let Some(known) = known
        && let Some((name, _)) = context.parameters.iter().find(|(name, _)| !known.contains(&name.as_str()))
    {
        return Err(HttpError::bad(format!("this route has no parameter `{name}`; it accepts: {}", known.join(", "))));
    }
    Ok(())
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a string or a list of strings")]
enum JsonField {
    One(String),
    Several(Vec<String>),
}

/// Parses a form or a JSON object. A list stands for a repeated field.
fn fields(head: &Parts, body: &[u8]) -> Result<Vec<(String, String)>, HttpError> {
    if !head.headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/json")) {
        return Ok(form_urlencoded::parse(body).into_owned().collect());
    }
    let object: BTreeMap<String, JsonField> = serde_json::from_slice(body)
        .map_err(|error| HttpError::bad(format!("the body must be a JSON object whose values are strings: {error}")))?;
    let mut fields = Vec::new();
    for (name, field) in object {
        match field {
            JsonField::One(value) => fields.push((name, value)),
            JsonField::Several(values) => fields.extend(values.into_iter().map(|value| (name.clone(), value))),
        }
    }
    Ok(fields)
}

fn run(context: &mut RequestContext, route: &Route) -> HttpResult {
    // The redirect gives a short URL that can be copied.
    if scope::read_form(&mut context.parameters)? && !route.is_post {
        return Ok(Reply::redirect(context.link_here(&[])));
    }
    let reply = (route.handler)(context)?;
    let Some((content, table)) = context.export.take() else { return Ok(reply) };
    Ok(Reply::download(&downloads::file_name(context, &content, "csv"), table))
}

fn refuse(context: &RequestContext, mut failure: HttpError, is_a_page: bool, head: &Parts) -> Reply {
    if failure.is_internal && failure.status >= 500 {
        log::error("request failed", json!({ "path": context.path, "error": failure.message }));
    }
    // The message for a period without data names the store's file, which no page should do.
    if failure.is_internal && (!context.is_operator() || is_a_page && failure.status == 404) {
        let plain = if failure.status == 404 {
            "There is no data for this period."
        } else {
            "The server cannot complete this request right now. An operator can see the details."
        };
        failure.message = plain.to_owned();
    }
    match failure.status {
        401 if is_a_page && head.method == Method::GET && !context.config.settings().server.token.is_empty() => {
            Reply::redirect(link("/login", [("next", head.uri.path_and_query().map_or("/", |target| target.as_str()))]))
        }
        status => {
            let reply = if is_a_page {
                pages::layout::failure(context, &failure)
            } else {
                Reply::json(&json!({ "error": failure.message }))
            };
            let reply = Reply { status, ..reply };
            match status {
                401 => reply.with("www-authenticate", "Bearer".to_owned()),
                429 => reply.with("retry-after", "60".to_owned()),
                _ => reply,
            }
        }
    }
}
