//! `gputhrift serve`. Internal to gputhrift.
//!
//! Two background threads update the store and run reclaim. Requests are answered from a snapshot that is published
//! after each sync, so a page never waits for a source. The router, the access checks and the OpenAPI document all
//! come from one list, [`routes::ROUTES`].

mod access;
mod api;
mod body;
mod cache;
mod calculating;
mod capacity;
mod config;
mod context;
mod downloads;
mod explaining;
mod findings;
mod form;
mod http;
mod lock;
pub mod log;
mod memory;
mod metrics;
mod names;
mod openapi;
mod pages;
mod paging;
mod planning;
mod reading;
mod reclaiming;
mod reply;
mod reports;
mod route;
pub mod routes;
mod scope;
mod sessions;
mod snapshot;
mod state;
mod status;
mod tasks;
mod turns;
mod viewers;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use gputhrift_pipeline::settings::Reclaiming;
use gputhrift_pipeline::{Error, reclaim};
use gputhrift_store::Store;
use serde_json::json;

pub use self::config::ServerConfig;
use self::state::ServerState;

/// Kubernetes and systemd wait at least 30 seconds before they kill.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(12);

pub struct Server {
    state: Arc<ServerState>,
    listener: TcpListener,
}

impl Server {
    /// Checks the settings and opens the socket, so that mistakes are reported before anything runs.
    pub fn bind(config: ServerConfig) -> Result<Self, Error> {
        let settings = &config.request.settings;
        let own = &settings.server;
        let address = own.listen;
        let is_public = !address.ip().is_loopback()
            || own.url.as_deref().is_some_and(|url| !access::is_local(access::host_of(url)));
        if is_public && !own.authenticates() {
            let cause = "other machines could reach this server, so it needs authentication. Create a token \
                with `gputhrift token NAME`, or configure [server.proxy] for single sign-on";
            return Err(Error::BadInput(cause.to_owned()));
        }
        if matches!(own.reclaim, Reclaiming::Notify | Reclaiming::Enforce) {
            reclaim::refuse_the_incomplete(&config.inputs, &config.request, tasks::mode(own.reclaim))?;
        }
        if settings.digests.are_on() || matches!(own.reclaim, Reclaiming::Notify | Reclaiming::Enforce) {
            reclaim::check_notifiers(settings)?;
        }
        let listener = TcpListener::bind(address).map_err(|error| Error::io(format!("listen on {address}"), error))?;
        let opened = if config.inputs.has_a_source() {
            Store::open_or_create(&config.store)
        } else {
            Store::open(&config.store)
        };
        // A database that is down may come back, so only a store that can never be used stops the start.
        if let Err(error) = opened.map_err(Error::from)
            && error.is_bad_input()
        {
            return Err(error);
        }
        Ok(Self { state: Arc::new(ServerState::new(config)), listener })
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.local_addr().unwrap_or(self.state.config.settings().server.listen)
    }

    /// Runs until SIGTERM or SIGINT.
    pub fn run(self) -> Result<(), Error> {
        log::log_panics();
        self.run_until(async {
            let terminated = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate());
            let mut terminated = terminated.expect("SIGTERM can be handled");
            tokio::select! { _ = terminated.recv() => {}, _ = tokio::signal::ctrl_c() => {} }
        })
    }

    /// After `end`, it finishes the open requests and the current reclaim run. A sync can safely be interrupted.
    pub fn run_until(self, end: impl Future<Output = ()> + Send + 'static) -> Result<(), Error> {
        log::info("listening", json!({ "address": self.address().to_string(), "version": env!("CARGO_PKG_VERSION") }));
        tasks::start(&self.state);
        let served = http::serve(&self.state, self.listener, end, SHUTDOWN_TIMEOUT);
        self.state.stop(SHUTDOWN_TIMEOUT);
        log::info("stopped", json!({}));
        served.map_err(|error| Error::io("serve", error))
    }
}
