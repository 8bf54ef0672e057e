//! `gputhrift serve`. Internal to gputhrift.
//!
//! Two threads keep the store and run reclaim. After each sync they publish a snapshot, from which requests are answered,
//! so a page never waits for a source. [`routes::ROUTES`] is the one list from which the router, the access checks and
//! the OpenAPI document follow.

mod access;
mod api;
mod call;
mod findings;
mod http;
mod keeper;
mod log;
mod metrics;
mod openapi;
mod pages;
mod planning;
mod reclaiming;
mod reply;
pub mod routes;
mod site;
mod snapshot;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use gputhrift_model::settings::Reclaiming;
use gputhrift_model::time::Millis;
use gputhrift_pipeline::{Error, Inputs, Request, reclaim};
use gputhrift_store::{Location, Store};
use serde_json::json;

use self::site::Site;

/// Kubernetes and systemd wait at least 30 seconds before they kill.
const LAST_WAIT: Duration = Duration::from_secs(12);

pub struct Config {
    /// Without any source, it shows a store that something else keeps.
    pub inputs: Inputs,
    pub request: Request,
    pub store: Location,
    /// For a fleet whose present is not this machine's.
    pub fixed_time: Option<Millis>,
}

pub struct Server {
    site: Arc<Site>,
    listener: TcpListener,
}

impl Server {
    /// Whatever is wrong with the settings is told here, before anything runs.
    pub fn bind(config: Config) -> Result<Self, Error> {
        let settings = &config.request.settings;
        let (own, address) = (&settings.server, settings.server.listen);
        let is_public = !address.ip().is_loopback()
            || own.url.as_deref().is_some_and(|url| !access::is_local(access::host_of(url)));
        if is_public && !own.authenticates() {
            let cause = "others could reach this server, so it needs to know who they are. Add a token, which `gputhrift token NAME` \
                makes, or [server.proxy] for single sign-on";
            return Err(Error::BadInput(cause.to_owned()));
        }
        if matches!(own.reclaim, Reclaiming::Notify | Reclaiming::Enforce) {
            reclaim::refuse_the_incomplete(&config.inputs, &config.request, keeper::mode(own.reclaim))?;
        }
        if settings.digests.are_on() || matches!(own.reclaim, Reclaiming::Notify | Reclaiming::Enforce) {
            reclaim::check_notifiers(settings)?;
        }
        let listener = TcpListener::bind(address)
            .map_err(|error| Error::Failure(format!("cannot listen on {address}: {}", error.kind())))?;
        let opened = if config.inputs.has_a_source() {
            Store::open_or_create(&config.store)
        } else {
            Store::open(&config.store)
        };
        // A database that is down may come back, and one that is not ours will not.
        opened.err().filter(|error| error.is_refusal).map_or(Ok(()), Err)?;
        Ok(Self { site: Arc::new(Site::new(config)), listener })
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.local_addr().unwrap_or(self.site.settings().server.listen)
    }

    /// Until SIGTERM or SIGINT.
    pub fn run(self) -> Result<(), Error> {
        log::start();
        self.run_until(async {
            let terminated = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate());
            let mut terminated = terminated.expect("SIGTERM can be handled");
            tokio::select! { _ = terminated.recv() => {}, _ = tokio::signal::ctrl_c() => {} }
        })
    }

    /// Then it answers the requests that it has, and lets reclaim finish its run. A sync loses nothing by being cut short.
    pub fn run_until(self, end: impl Future<Output = ()> + Send + 'static) -> Result<(), Error> {
        log::info(
            "listening",
            json!({ "address": self.address().to_string(), "version": env!("CARGO_PKG_VERSION") }),
        );
        keeper::start(&self.site);
        let served = http::serve(&self.site, self.listener, end, LAST_WAIT);
        self.site.stop(LAST_WAIT);
        log::info("stopped", json!({}));
        served.map_err(|error| Error::Failure(format!("cannot serve: {error}")))
    }
}
