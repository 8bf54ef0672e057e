//! One HTTP server: how to reach it, and how often to try.

mod refusal;

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use gputhrift_model::settings::PrometheusSettings;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, Identity, Url, blocking, redirect};
use serde::de::DeserializeOwned;

pub use self::refusal::{Refusal, root_cause};
use self::refusal::{status_refusal, transport_refusal};
use crate::error::{Fault, SourceError, excerpt};
use crate::files::read_text;

const ATTEMPTS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LARGEST_REPLY: u64 = 256 << 20;

/// Credentials from the environment. Files named in the settings come first.
#[derive(Clone, Default)]
pub struct Secrets {
    pub bearer_token: Option<String>,
    pub password: Option<String>,
    pub slurm_token: Option<String>,
}

/// Which API a server speaks, for its paths and for messages.
#[derive(Clone, Copy)]
pub struct Api {
    pub name: &'static str,
    pub root: &'static str,
    /// Its table in the settings.
    pub setting: &'static str,
    pub not_found: &'static str,
}

enum Auth {
    None,
    Bearer(String),
    Basic(String, Option<String>),
}

pub struct Client {
    /// The address without credentials or parameters, for messages.
    pub name: String,
    api: Api,
    base: Url,
    auth: Auth,
    http: blocking::Client,
}

impl Client {
    pub fn new(
        api: Api,
        url: &str,
        settings: &PrometheusSettings,
        secrets: &Secrets,
    ) -> Result<Self, SourceError> {
        let with_scheme = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let base = Url::parse(&with_scheme).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        // The text may hold a password, so it is not repeated.
        let base = base.ok_or_else(|| {
            SourceError::input(&format!("the {} URL", api.name), "it should look like http://host:port")
        })?;
        let name = format!("{}{}", base.origin().ascii_serialization(), base.path().trim_end_matches('/'));
        let secret = |file: &Option<_>, fallback: &Option<String>| match file.as_deref() {
            Some(file) => read_text(file).map(|text| Some(text.trim_end_matches(['\r', '\n']).to_owned())),
            None => Ok(fallback.clone()),
        };
        let auth = match (&settings.username, secret(&settings.bearer_token_file, &secrets.bearer_token)?) {
            (Some(_), Some(_)) => {
                return Err(SourceError::input(&name, "give a bearer token or a user name, not both"));
            }
            (Some(user), None) => {
                Auth::Basic(user.clone(), secret(&settings.password_file, &secrets.password)?)
            }
            (None, Some(token)) if HeaderValue::from_str(token.trim()).is_err() => {
                return Err(SourceError::input(
                    &name,
                    "the bearer token has a line break or another character that no token has",
                ));
            }
            (None, Some(token)) => Auth::Bearer(token.trim().to_owned()),
            (None, None) => Auth::None,
        };
        let http = transport(&name, base.scheme() == "https", settings)?;
        Ok(Self { name, api, base, auth, http })
    }

    /// Asks until it has an answer that `check` accepts, or a refusal that asking again will not change.
    pub fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        parameters: &[(&str, String)],
        check: impl Fn(&T) -> Result<(), Refusal>,
    ) -> Result<T, Refusal> {
        let mut attempt = 1;
        loop {
            match self.get_once(path, parameters).and_then(|answer| check(&answer).map(|()| answer)) {
                Err(Refusal::Passing(cause, _)) if attempt == ATTEMPTS => {
                    return Err(Refusal::Final(format!("{cause} (tried {ATTEMPTS} times)")));
                }
                Err(Refusal::Passing(_, asked)) => {
                    std::thread::sleep(asked.unwrap_or(FIRST_PAUSE * (1 << (attempt - 1))).min(LONGEST_PAUSE))
                }
                result => return result,
            }
            attempt += 1;
        }
    }

    pub fn get_once<T: DeserializeOwned>(
        &self,
        path: &str,
        parameters: &[(&str, String)],
    ) -> Result<T, Refusal> {
        let mut url = self.base.clone();
        let root = self.base.path().split("/api/v1").next().unwrap_or_default().trim_end_matches('/');
        url.set_path(&format!("{root}{}{path}", self.api.root));
        let request = self.http.get(url).query(parameters);
        let request = match &self.auth {
            Auth::None => request,
            Auth::Bearer(token) => request.bearer_auth(token),
            Auth::Basic(user, password) => request.basic_auth(user, password.as_ref()),
        };
        let response = request.send().map_err(|error| transport_refusal(&error.without_url()))?;
        let (status, headers) = (response.status(), response.headers().clone());
        let mut body = Vec::new();
        response.take(LARGEST_REPLY).read_to_end(&mut body).map_err(|error| transport_refusal(&error))?;
        if body.len() as u64 == LARGEST_REPLY {
            return Err(Refusal::TooManySamples("the reply is larger than 256 MiB".to_owned()));
        }
        if !status.is_success() {
            return Err(status_refusal(status, &headers, &body));
        }
        serde_json::from_slice(&body).map_err(|error| match body.trim_ascii_start() {
            [] | [b'{', ..] if !error.is_data() => {
                Refusal::Passing(format!("the reply was cut off or garbled: {error}"), None)
            }
            _ => Refusal::Final(format!(
                "the reply is not the {} API's; check the URL. It starts: {}",
                self.api.name,
                excerpt(String::from_utf8_lossy(&body[..body.len().min(400)]).trim(), 80)
            )),
        })
    }

    pub fn failure(&self, refusal: Refusal) -> SourceError {
        let cause = match refusal {
            Refusal::TooManySamples(cause) | Refusal::TooManySeries(cause) => {
                format!("even the smallest query is over the server's limit: {cause}")
            }
            Refusal::TooSlow(cause) => {
                format!("{cause}; {}.timeout_seconds sets how long to wait", self.api.setting)
            }
            Refusal::NotFound(status) => format!("the server answered {status}; {}", self.api.not_found),
            Refusal::Passing(cause, _) | Refusal::Final(cause) => cause,
        };
        SourceError::new(Fault::Failure, &self.name, cause)
    }
}

pub fn install_tls() {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
    let provider = rustls::crypto::ring::default_provider();
    // It fails only when a provider is installed already.
    _ = provider.install_default();
}

pub fn transport(
    name: &str,
    is_https: bool,
    settings: &PrometheusSettings,
) -> Result<blocking::Client, SourceError> {
    install_tls();
    let mut headers = HeaderMap::new();
    for (key, value) in &settings.headers {
        let header = HeaderName::from_bytes(key.as_bytes()).ok().zip(HeaderValue::from_str(value).ok());
        let (key, value) = header.ok_or_else(|| {
            SourceError::input(name, format!("the header `{key}` has a character that headers cannot hold"))
        })?;
        headers.insert(key, value);
    }
    let timeout = Duration::from_secs_f64(settings.timeout_seconds);
    let mut builder = blocking::Client::builder()
        .user_agent(concat!("gputhrift/", env!("CARGO_PKG_VERSION")))
        .default_headers(headers)
        // Prometheus takes several times as long to compress a reply as to make it, which only a slow link repays.
        .gzip(settings.compress.unwrap_or(is_https))
        // A redirect would carry the tenant headers to another host, and usually leads to a login page.
        .redirect(redirect::Policy::none())
        .connect_timeout(timeout.min(Duration::from_secs(10)))
        .timeout(timeout);
    let not_pem = |file: &Path, what: &str| {
        SourceError::input(&file.display().to_string(), format!("it holds no {what} in PEM form"))
    };
    if let Some(file) = &settings.ca_file {
        let roots =
            Certificate::from_pem_bundle(read_text(file)?.as_bytes()).ok().filter(|roots| !roots.is_empty());
        builder = builder.tls_certs_only(roots.ok_or_else(|| not_pem(file, "certificate"))?);
    } else if !is_https {
        // Plain HTTP must work on a machine that has no root certificates.
        builder = builder.tls_certs_only([]);
    }
    match (&settings.client_cert_file, &settings.client_key_file) {
        (Some(certificate), key) => {
            let pem = format!(
                "{}\n{}",
                read_text(certificate)?,
                key.as_deref().map(read_text).transpose()?.unwrap_or_default()
            );
            let identity = Identity::from_pem(pem.as_bytes());
            builder = builder.identity(identity.map_err(|_| {
                not_pem(key.as_ref().unwrap_or(certificate), "client certificate with its unencrypted key")
            })?);
        }
        (None, Some(_)) => return Err(SourceError::input(name, "a client key needs its certificate")),
        (None, None) => {}
    }
    builder
        .build()
        .map_err(|error| SourceError::input(name, format!("cannot set up TLS: {}", root_cause(&error))))
}
