//! The HTTP server of both `serve` and `collect --listen`. A connection carries one request, and each step has a
//! timeout.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::{SocketAddr, TcpListener};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::request::Parts;
use axum::response::Response;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_io_timeout::TimeoutStream;

const MAX_BODY_BYTES: usize = 1 << 20;
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// A client that reads nothing of its reply for this long is disconnected.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// Covers everything until the client has read the last byte of the reply.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(300);
/// A quarter of the usual limit on open files, so that the store and the sources can still be opened.
const MAX_CONNECTIONS: usize = 256;
const PAUSE_AFTER_AN_ERROR: Duration = Duration::from_millis(50);

pub struct HttpRequest {
    pub peer: SocketAddr,
    pub head: Parts,
    pub body: Result<Bytes, BadBody>,
}

pub enum BadBody {
    TooLarge,
    TooSlow,
}

struct Connection {
    task: JoinHandle<()>,
    /// Its whole request has arrived.
    has_request: Arc<AtomicBool>,
}

/// Answers requests until `end`. Then it waits up to `grace` for the requests that have already arrived.
///
/// The future from `answer` is dropped if its client closes the connection.
pub async fn serve<F: Future<Output = Response> + Send + 'static>(
    listener: TcpListener,
    answer: impl Fn(HttpRequest) -> F + Clone + Send + Sync + 'static,
    end: impl Future<Output = ()>,
    grace: Duration,
) -> std::io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let mut open: VecDeque<Connection> = VecDeque::new();
    let mut end = pin!(end);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut end => break,
        };
        open.retain(|connection| !connection.task.is_finished());
        match accepted {
            Ok((stream, peer)) => {
                if open.len() >= MAX_CONNECTIONS {
                    make_room(&mut open).await;
                }
                let has_request = Arc::new(AtomicBool::new(false));
                let task = tokio::spawn(serve_connection(stream, peer, answer.clone(), has_request.clone()));
                open.push_back(Connection { task, has_request });
                // The open connections get their turn before the next one can displace any.
                tokio::task::yield_now().await;
            }
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
            // Most likely the process has too many open files.
            Err(_) if !open.is_empty() => make_room(&mut open).await,
            Err(_) => tokio::time::sleep(PAUSE_AFTER_AN_ERROR).await,
        }
    }
    drop(listener);
    let answered = async {
        for connection in open.into_iter().filter(|connection| connection.has_request.load(Ordering::Relaxed)) {
            _ = connection.task.await;
        }
    };
    _ = timeout(grace, answered).await;
    Ok(())
}

/// Closes the oldest connection that has not sent its request, or else the oldest of all.
async fn make_room(open: &mut VecDeque<Connection>) {
    let silent = open.iter().position(|connection| !connection.has_request.load(Ordering::Relaxed));
    if let Some(connection) = open.remove(silent.unwrap_or(0)) {
        connection.task.abort();
        _ = connection.task.await;
    }
}

async fn serve_connection<F: Future<Output = Response>>(
    stream: TcpStream,
    peer: SocketAddr,
    answer: impl Fn(HttpRequest) -> F,
    has_request: Arc<AtomicBool>,
) {
    let service = service_fn(|request: hyper::Request<Incoming>| async {
        let (head, body) = request.into_parts();
        let body = match timeout(BODY_TIMEOUT, axum::body::to_bytes(Body::new(body), MAX_BODY_BYTES)).await {
            Ok(read) => read.map_err(|_| BadBody::TooLarge),
            Err(_) => Err(BadBody::TooSlow),
        };
        has_request.store(true, Ordering::Relaxed);
        Ok::<_, Infallible>(answer(HttpRequest { peer, head, body }).await)
    });
    let mut stream = TimeoutStream::new(stream);
    stream.set_write_timeout(Some(STALL_TIMEOUT));
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .keep_alive(false)
        .serve_connection(TokioIo::new(Box::pin(stream)), service);
    // A client that has gone away or is too slow is not a server error.
    _ = timeout(CONNECTION_TIMEOUT, connection).await;
}
