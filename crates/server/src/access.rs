//! Authentication, and protection against cross-site request forgery.

use std::net::IpAddr;

use axum::http::{HeaderMap, header};
use gputhrift_ledger::AccessScope;
use gputhrift_model::time::SECOND;
use gputhrift_pipeline::settings::{Proxy, ServerSettings, Token};
use gputhrift_pipeline::signing::sha256;
use gputhrift_pipeline::{Error, munge};

use crate::reply::HttpError;
use crate::sessions::{self, Session};
use crate::state::ServerState;

const COOKIE: &str = "gputhrift";

#[derive(Clone, Debug)]
pub struct Viewer {
    pub name: String,
    /// `None` for an operator, who sees all tenants.
    pub tenants: Option<Vec<String>>,
    /// The viewer's name in the scheduler, if the viewer may see their own workloads under any tenant.
    pub user: Option<String>,
    pub session: Option<Session>,
}

impl Viewer {
    fn of(token: &Token, session: Option<Session>) -> Self {
        let tenants = (!token.operator).then(|| token.tenants.clone());
        Self { name: token.name.clone(), tenants, user: token.user.clone(), session }
    }

    /// `None` for an operator. A viewer without tenants sees only their own workloads.
    pub fn scope(&self) -> Option<AccessScope> {
        let tenants = self.tenants.clone()?;
        Some(match &self.user {
            Some(user) if tenants.is_empty() => AccessScope::of_user(user),
            _ => AccessScope { tenants, user: None },
        })
    }

    pub fn sees_nothing(&self) -> bool {
        self.user.is_none() && self.tenants.as_ref().is_some_and(Vec::is_empty)
    }
}

/// The host of a URL, including its port.
pub fn host_of(url: &str) -> &str {
    url.split_once("://").map_or(url, |(_, host)| host)
}

pub fn is_local(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(host, |(name, _)| name);
    name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name).and_then(|value| std::str::from_utf8(value.as_bytes()).ok())
}

/// Only digests are compared, so the timing reveals nothing about a token.
pub fn token<'a>(settings: &'a ServerSettings, secret: &str) -> Option<&'a Token> {
    let digest = sha256(secret.trim());
    settings.token.iter().find(|token| token.sha256.eq_ignore_ascii_case(&digest))
}

/// Returns `None` if the client is not signed in.
pub fn identify(state: &ServerState, peer: IpAddr, headers: &HeaderMap) -> Result<Option<Viewer>, HttpError> {
    let settings = &state.config.settings().server;
    if !settings.authenticates() {
        // The check of the host prevents DNS rebinding, in which another site makes its name resolve to loopback.
        if !text(headers, header::HOST).is_some_and(is_local) {
            return Err(HttpError::new(
                403,
                "This server has no authentication, so it only accepts requests for localhost.",
            ));
        }
        return Ok(Some(Viewer { name: "operator".to_owned(), tenants: None, user: None, session: None }));
    }
    let credential = |wanted: &str| {
        let (scheme, credential) = text(headers, header::AUTHORIZATION)?.split_once(' ')?;
        scheme.eq_ignore_ascii_case(wanted).then_some(credential)
    };
    if let Some(credential) = credential(munge::SCHEME).filter(|_| settings.munge.enabled) {
        let user = munge::user_of(settings.munge.socket.as_deref(), credential)?;
        return Ok(user.map(|name| Viewer {
            user: Some(name.clone()),
            name,
            tenants: Some(Vec::new()),
            session: None,
        }));
    }
    let by_token = credential("bearer").and_then(|secret| token(settings, secret)).map(|token| Viewer::of(token, None));
    let proxy = settings
        .proxy
        .as_ref()
        .filter(|proxy| proxy.addresses.iter().any(|network| network.contains(&peer.to_canonical())));
    Ok(by_token.or_else(|| by_proxy(proxy?, headers)).or_else(|| by_session(state, headers)))
}

fn by_proxy(proxy: &Proxy, headers: &HeaderMap) -> Option<Viewer> {
    // A second user header would have come from the client, not the proxy.
    let is_single = headers.get_all(&proxy.user_header).iter().count() == 1;
    let user = text(headers, &proxy.user_header).filter(|user| is_single && !user.is_empty())?;
    let lists = headers
        .get_all(&proxy.groups_header)
        .into_iter()
        .filter_map(|value| std::str::from_utf8(value.as_bytes()).ok());
    let groups: Vec<&str> = lists.flat_map(|list| list.split(',')).map(str::trim).collect();
    let is_operator = proxy.operator_users.iter().any(|name| name == user)
        || proxy.operator_groups.iter().any(|name| groups.contains(&name.as_str()));
    let listed = groups.iter().filter_map(|&group| proxy.tenants.get(group)).flatten().cloned();
    let named = groups.iter().filter_map(|group| Some(group.strip_prefix(proxy.tenant_prefix.as_ref()?)?.to_owned()));
    let mut tenants: Vec<String> = listed.chain(named).filter(|name| !name.is_empty()).collect();
    tenants.sort();
    tenants.dedup();
    Some(Viewer {
        name: user.to_owned(),
        tenants: (!is_operator).then_some(tenants),
        user: proxy.own_workloads.then(|| user.to_owned()),
        session: None,
    })
}

fn by_session(state: &ServerState, headers: &HeaderMap) -> Option<Viewer> {
    let cookies = headers
        .get_all(header::COOKIE)
        .into_iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|list| list.split(';'));
    let signed = cookies.filter_map(|cookie| cookie.trim().split_once('=')).find(|&(name, _)| name == COOKIE)?.1;
    let (session, token) = state.sessions.open(&state.config, signed)?;
    Some(Viewer::of(token, Some(session)))
}

/// The `Set-Cookie` that begins a session, or with `None` ends it.
pub fn cookie(state: &ServerState, token: Option<&Token>) -> Result<String, Error> {
    let signed = token.map(|token| state.sessions.begin(&state.config, token));
    let is_secure = state.config.settings().server.url.as_ref().is_some_and(|url| url.starts_with("https"));
    Ok(format!(
        "{COOKIE}={}; Path=/; HttpOnly; SameSite=Lax; Max-Age={}{}",
        signed.transpose()?.unwrap_or_default(),
        token.map_or(0, |_| sessions::LENGTH / SECOND),
        if is_secure { "; Secure" } else { "" }
    ))
}

/// Browsers always say where a POST comes from. A client that does not is a program, which sends no cookie by itself.
pub fn is_own_request(settings: &ServerSettings, headers: &HeaderMap) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, header::ORIGIN)) {
        (Some(site), _) => ["same-origin", "none"].contains(&site),
        (None, Some(origin)) => {
            settings.url.as_deref() == Some(origin) || text(headers, header::HOST) == Some(host_of(origin))
        }
        (None, None) => true,
    }
}
