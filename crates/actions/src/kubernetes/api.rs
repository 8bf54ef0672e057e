//! Single requests to the API server.

use std::cell::OnceCell;
use std::time::Duration;

use gputhrift_model::settings::KubernetesSettings;
use gputhrift_reclaim::Hindrance;
use gputhrift_sources::http::{install_tls, root_cause};
use gputhrift_sources::kubernetes::live::configuration;
use http::Method;
use serde_json::Value;
use tokio::runtime::Runtime;

pub struct Api<'a> {
    settings: &'a KubernetesSettings,
    connection: OnceCell<Result<(kube::Client, Runtime), String>>,
}

pub struct Failure {
    /// 0 if the server gave none.
    pub status: u16,
    pub cause: String,
}

impl From<Failure> for Hindrance {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure.cause)
    }
}

impl<'a> Api<'a> {
    pub fn new(settings: &'a KubernetesSettings) -> Self {
        Self { settings, connection: OnceCell::new() }
    }

    fn connect(&self) -> Result<(kube::Client, Runtime), String> {
        install_tls();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|error| error.to_string())?;
        let client = runtime.block_on(async {
            let mut config = configuration(self.settings).await?;
            // A disruption budget answers 429, which is no reason to ask again at once.
            config.default_retry = false;
            kube::Client::try_from(config).map_err(|error| root_cause(&error))
        })?;
        Ok((client, runtime))
    }

    fn request(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, Failure> {
        let failed = |cause: String| Failure { status: 0, cause: format!("Kubernetes: {cause}") };
        let (client, runtime) =
            self.connection.get_or_init(|| self.connect()).as_ref().map_err(|cause| failed(cause.clone()))?;
        let form = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request =
            http::Request::builder().method(method).uri(path).header(http::header::CONTENT_TYPE, form);
        let request = request
            .body(body.map(Value::to_string).unwrap_or_default().into_bytes())
            .map_err(|error| failed(error.to_string()))?;
        let patience = Duration::from_secs_f64(self.settings.timeout_seconds);
        match runtime.block_on(async { tokio::time::timeout(patience, client.request(request)).await }) {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(kube::Error::Api(status))) => {
                Err(Failure { status: status.code, ..failed(status.message.clone()) })
            }
            Ok(Err(error)) => Err(failed(root_cause(&error))),
            Err(_) => Err(failed(format!("no answer in {} s", self.settings.timeout_seconds))),
        }
    }

    /// `None` if there is no such thing.
    pub fn get(&self, path: &str) -> Result<Option<Value>, Failure> {
        match self.request(Method::GET, path, None) {
            Err(Failure { status: 404, .. }) => Ok(None),
            answer => answer.map(Some),
        }
    }

    pub fn post(&self, path: &str, body: &Value) -> Result<Value, Failure> {
        self.request(Method::POST, path, Some(body))
    }

    pub fn patch(&self, path: &str, body: &Value) -> Result<Value, Failure> {
        self.request(Method::PATCH, path, Some(body))
    }
}

/// Owner references are written by users, so nothing in a path is taken on trust.
pub fn segment(name: &str) -> Result<&str, Hindrance> {
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || "-.".contains(character));
    is_plain
        .then_some(name)
        .ok_or_else(|| Hindrance::Refused(format!("`{name}` is not a name that Kubernetes gives")))
}
