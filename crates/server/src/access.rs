//! Who asks, and whether a request that changes something comes from this site's own pages.

use std::net::IpAddr;

use axum::http::{HeaderMap, header};
use gputhrift_model::settings::{Proxy, ServerSettings, Token};
use gputhrift_model::time::{HOUR, Millis};
use gputhrift_pipeline::Error;
use gputhrift_pipeline::signing::{Signer, sha256};

use crate::reply::Failure;
use crate::site::Site;

const COOKIE: &str = "gputhrift";
const SESSION: Millis = 12 * HOUR;

#[derive(Clone, Debug)]
pub struct Viewer {
    pub name: String,
    /// `None` for an operator, who sees all.
    pub tenants: Option<Vec<String>>,
    pub has_session: bool,
}

impl Viewer {
    fn of(token: &Token, has_session: bool) -> Self {
        Self {
            name: token.name.clone(),
            tenants: (!token.operator).then(|| token.tenants.clone()),
            has_session,
        }
    }

    pub fn sees(&self, tenant: &str) -> bool {
        self.tenants.as_ref().is_none_or(|own| own.iter().any(|own| own == tenant))
    }
}

/// With its port.
pub fn host_of(url: &str) -> &str {
    url.split_once("://").map_or(url, |(_, host)| host)
}

pub fn is_local(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(host, |(name, _)| name);
    name == "localhost"
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name).and_then(|value| std::str::from_utf8(value.as_bytes()).ok())
}

/// Only digests are compared, so the time that this takes tells nothing of a token.
pub fn token<'a>(settings: &'a ServerSettings, secret: &str) -> Option<&'a Token> {
    let digest = sha256(secret.trim());
    settings.token.iter().find(|token| token.sha256.eq_ignore_ascii_case(&digest))
}

/// `None` is nobody.
pub fn identify(site: &Site, peer: IpAddr, headers: &HeaderMap) -> Result<Option<Viewer>, Failure> {
    let settings = &site.settings().server;
    if !settings.authenticates() {
        // Another site's page can reach loopback by having its own name resolve to it.
        let is_direct = text(headers, header::HOST).is_some_and(is_local);
        let refusal = || Failure::new(403, "Without authentication, this server answers only as localhost.");
        return is_direct
            .then(|| Some(Viewer { name: "operator".to_owned(), tenants: None, has_session: false }))
            .ok_or_else(refusal);
    }
    let bearer = text(headers, header::AUTHORIZATION)
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let by_token =
        bearer.and_then(|(_, secret)| token(settings, secret)).map(|token| Viewer::of(token, false));
    let proxy = settings
        .proxy
        .as_ref()
        .filter(|proxy| proxy.addresses.iter().any(|network| network.contains(&peer.to_canonical())));
    Ok(by_token.or_else(|| by_proxy(proxy?, headers)).or_else(|| by_session(site, headers)))
}

fn by_proxy(proxy: &Proxy, headers: &HeaderMap) -> Option<Viewer> {
    // A second one would be the client's own.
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
    let named =
        groups.iter().filter_map(|group| Some(group.strip_prefix(proxy.tenant_prefix.as_ref()?)?.to_owned()));
    let mut tenants: Vec<String> = listed.chain(named).filter(|name| !name.is_empty()).collect();
    tenants.sort();
    tenants.dedup();
    Some(Viewer { name: user.to_owned(), tenants: (!is_operator).then_some(tenants), has_session: false })
}

/// A session names its token, and so ends when that is taken out of the settings.
fn by_session(site: &Site, headers: &HeaderMap) -> Option<Viewer> {
    let cookies = headers
        .get_all(header::COOKIE)
        .into_iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|list| list.split(';'));
    let signed =
        cookies.filter_map(|cookie| cookie.trim().split_once('=')).find(|&(name, _)| name == COOKIE)?.1;
    let id = signer(site).ok()?.open("session", signed, site.now())?;
    site.settings()
        .server
        .token
        .iter()
        .find(|token| sha256(&token.sha256) == id)
        .map(|token| Viewer::of(token, true))
}

/// It is read once, so that sessions outlast a store that is down.
fn signer(site: &Site) -> Result<&Signer, Error> {
    if let Some(signer) = site.signer.get() {
        return Ok(signer);
    }
    let signer = Signer::of(&mut site.store_to_write()?)?;
    Ok(site.signer.get_or_init(|| signer))
}

/// The `Set-Cookie` that begins a session, or with `None` ends it.
pub fn cookie(site: &Site, token: Option<&Token>) -> Result<String, Error> {
    let signed = token.map(|token| {
        signer(site).map(|signer| signer.sign("session", &sha256(&token.sha256), site.now() + SESSION))
    });
    let is_secure = site.settings().server.url.as_ref().is_some_and(|url| url.starts_with("https"));
    Ok(format!(
        "{COOKIE}={}; Path=/; HttpOnly; SameSite=Lax; Max-Age={}{}",
        signed.transpose()?.unwrap_or_default(),
        token.map_or(0, |_| SESSION / 1_000),
        if is_secure { "; Secure" } else { "" }
    ))
}

/// Every browser says where a POST comes from. One that says nothing is a program, which has no ambient credentials.
pub fn is_own_request(settings: &ServerSettings, headers: &HeaderMap) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, header::ORIGIN)) {
        (Some(site), _) => ["same-origin", "none"].contains(&site),
        (None, Some(origin)) => {
            settings.url.as_deref() == Some(origin) || text(headers, header::HOST) == Some(host_of(origin))
        }
        (None, None) => true,
    }
}
