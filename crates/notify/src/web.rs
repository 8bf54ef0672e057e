//! Notices that are posted as JSON: to a chat, to a program, or to Alertmanager.

use std::io::{BufReader, Read};

use gputhrift_io::excerpt;
use gputhrift_io::http::{root_cause, transport};
use gputhrift_io::settings::PrometheusSettings;
use gputhrift_model::time::Millis;
use gputhrift_model::words::{printable, utc_second};
use gputhrift_reclaim::{DeliveryError, Notice, NoticeKind};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Url, blocking};
use serde_json::{Value, json};

use crate::alertmanager::{self, RoutingError};
use crate::digest::{Digest, Recipient};
use crate::error::NotifierError;
use crate::escape::{escape_name, without_markup};
use crate::secret::secret;
use crate::settings::{NotifierKind, NotifierSettings};
use crate::templates::Message;

/// Slack splits a longer message.
const LONGEST_CHAT_TEXT: usize = 3_500;
const LARGEST_ANSWER: u64 = 32 << 20;

pub struct Web<'a> {
    settings: &'a NotifierSettings,
    currency: String,
    /// A webhook's address is its secret, so no message repeats it.
    url: Url,
    token: Option<String>,
    password: Option<String>,
    client: blocking::Client,
}

impl<'a> Web<'a> {
    pub fn new(settings: &'a NotifierSettings, currency: &str) -> Result<Self, NotifierError> {
        let text = secret(settings.url_file.as_deref())?.or(settings.url.clone()).unwrap_or_default();
        let url = Url::parse(text.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let mut url = url.ok_or(NotifierError::Url)?;
        if settings.kind == NotifierKind::Alertmanager {
            let root = url.path().split("/api/v2").next().unwrap_or_default().trim_end_matches('/').to_owned();
            url.set_path(&format!("{root}/api/v2/alerts"));
        }
        let connection = PrometheusSettings {
            headers: settings.headers.clone(),
            ca_file: settings.ca_file.clone(),
            timeout_seconds: settings.timeout_seconds,
            ..PrometheusSettings::default()
        };
        let client = transport("the connection", url.scheme() == "https", &connection)?;
        let token = secret(settings.bearer_token_file.as_deref())?;
        let password = secret(settings.password_file.as_deref())?;
        Ok(Self { settings, currency: currency.to_owned(), url, token, password, client })
    }

    pub fn send(&self, notice: &Notice, message: &Message, now: Millis) -> Result<(), DeliveryError> {
        let body = match self.settings.kind {
            NotifierKind::Slack => json!({
                "text": format!("{}\n\n{}", message.title, message.body),
                "mrkdwn": false,
                "unfurl_links": false,
            }),
            NotifierKind::Alertmanager => alertmanager::alerts(notice, message, now),
            _ => self.document(notice, message),
        };
        self.post(&body, &notice.id())?;
        let may_allow_a_cancel = matches!(notice.kind, NoticeKind::Warning | NoticeKind::Test);
        if may_allow_a_cancel && self.settings.needs_its_routing_checked() {
            self.check_routing(notice).map_err(|cause| {
                DeliveryError::rejected(format!(
                    "Alertmanager accepted the alert, but {cause}. Route the alert to the workload's owner, or \
                     set `counts` for this notifier"
                ))
            })?;
        }
        Ok(())
    }

    fn check_routing(&self, notice: &Notice) -> Result<(), RoutingError> {
        let mut alert = self.url.clone();
        alert.query_pairs_mut().append_pair("filter", &format!("matter=\"{}\"", notice.matter()));
        let status = self.url.join("status").expect("an HTTP URL can be a base");
        alertmanager::check_routing(&self.get(alert)?, &self.get(status)?)
    }

    /// Null if the answer is not JSON.
    fn get(&self, url: Url) -> Result<Value, RoutingError> {
        let response = self.ask(self.client.get(url)).map_err(RoutingError::Unreadable)?;
        Ok(serde_json::from_reader(BufReader::new(response.take(LARGEST_ANSWER))).unwrap_or_default())
    }

    pub fn send_digest(&self, digest: &Digest) -> Result<(), DeliveryError> {
        let (reader, name) = match &digest.reader {
            Recipient::User(name) => ("user", Some(name)),
            Recipient::Tenant(name) => ("tenant", Some(name)),
            Recipient::Operator => ("operator", None),
            Recipient::Head(_) => ("head", None),
        };
        let Digest { id, title, text, html, link, .. } = digest;
        let body = if self.settings.kind == NotifierKind::Slack {
            // Nothing in the text can close the fence, which keeps its columns in line.
            let (title, text) = (escape_name(title), without_markup(&excerpt(text, LONGEST_CHAT_TEXT)));
            let text = format!("{title}\n```\n{text}\n```\n{}", link.as_deref().unwrap_or_default());
            json!({ "text": text, "unfurl_links": false })
        } else {
            json!({
                "schema_version": 1,
                "id": id,
                "kind": digest.kind,
                "reader": reader,
                "name": name,
                "title": title,
                "text": text,
                "html": html,
                "link": link,
            })
        };
        self.post(&body, id)
    }

    fn post(&self, body: &Value, id: &str) -> Result<(), DeliveryError> {
        let request =
            self.client.post(self.url.clone()).header(CONTENT_TYPE, "application/json").header("Idempotency-Key", id);
        self.ask(request.body(body.to_string())).map(drop)
    }

    fn ask(&self, mut request: blocking::RequestBuilder) -> Result<blocking::Response, DeliveryError> {
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.trim());
        } else if let Some(user) = &self.settings.username {
            request = request.basic_auth(user, self.password.as_ref());
        }
        let sent = request.send();
        let response =
            sent.map_err(|error| DeliveryError { cause: root_cause(&error.without_url()), is_down: true })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let mut said = String::new();
        _ = response.take(120).read_to_string(&mut said);
        let said = Some(said.trim())
            .filter(|said| !said.is_empty() && (self.url.path().len() < 2 || !said.contains(self.url.path())));
        Err(DeliveryError {
            cause: format!(
                "the server answered {status}{}",
                said.map(|said| format!(": {}", printable(said))).unwrap_or_default()
            ),
            is_down: ![400, 413, 422].contains(&status.as_u16()),
        })
    }

    /// Names are not escaped, except in `title` and `text`.
    fn document(&self, notice: &Notice, message: &Message) -> Value {
        let workloads = notice.members.iter().map(|who| {
            json!({
                "subject": who.subject,
                "id": who.id,
                "name": who.name,
                "cluster": who.cluster,
                "tenant": who.tenant,
                "user": who.owner.user,
            })
        });
        let is_about_one = !notice.members.is_empty();
        json!({
            "schema_version": 1,
            "id": notice.id(),
            "matter": notice.matter(),
            "kind": notice.kind.name(),
            "workloads": workloads.collect::<Vec<_>>(),
            "state": is_about_one.then_some(if notice.is_stuck { "stuck" } else { "idle" }),
            "since": is_about_one.then(|| utc_second(notice.since)),
            "deadline": notice.deadline.map(utc_second),
            "action": notice.action,
            "gpus": notice.gpus,
            "cost_per_hour": notice.hourly,
            "currency": self.currency,
            "evidence": notice.evidence,
            "reason": notice.reason,
            "undo": notice.undo,
            "title": message.title,
            "text": message.body,
        })
    }
}
