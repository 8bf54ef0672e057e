//! Notices that are posted as JSON: to a chat, to a program, or to Alertmanager.

use std::io::Read;

use gputhrift_model::settings::{NotifierKind, NotifierSettings, PrometheusSettings};
use gputhrift_model::time::{DAY, HOUR, Millis};
use gputhrift_model::words::printable;
use gputhrift_model::words::utc_second;
use gputhrift_reclaim::{Notice, NoticeKind, Undelivered};
use gputhrift_sources::excerpt;
use gputhrift_sources::http::{root_cause, transport};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Url, blocking};
use serde_json::{Value, json};

use super::{Digest, Reader, secret};
use crate::wording::{Message, harmless, without_markup};

/// Slack splits a longer message.
const LONGEST_CHAT_TEXT: usize = 3_500;

pub struct Web<'a> {
    settings: &'a NotifierSettings,
    currency: &'a str,
    /// A webhook's address is its secret, so no message repeats it.
    url: Url,
    token: Option<String>,
    password: Option<String>,
    client: blocking::Client,
}

impl<'a> Web<'a> {
    pub fn new(settings: &'a NotifierSettings, currency: &'a str) -> Result<Self, String> {
        let text = secret(settings.url_file.as_deref())?.or(settings.url.clone()).unwrap_or_default();
        let url = Url::parse(text.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let mut url = url.ok_or("its URL should look like https://host/path")?;
        if settings.kind == NotifierKind::Alertmanager {
            let root =
                url.path().split("/api/v2").next().unwrap_or_default().trim_end_matches('/').to_owned();
            url.set_path(&format!("{root}/api/v2/alerts"));
        }
        let connection = PrometheusSettings {
            headers: settings.headers.clone(),
            ca_file: settings.ca_file.clone(),
            timeout_seconds: settings.timeout_seconds,
            ..PrometheusSettings::default()
        };
        let client = transport("its connection", url.scheme() == "https", &connection)
            .map_err(|error| error.to_string())?;
        let (token, password) =
            (secret(settings.bearer_token_file.as_deref())?, secret(settings.password_file.as_deref())?);
        Ok(Self { settings, currency, url, token, password, client })
    }

    pub fn send(&self, notice: &Notice, message: &Message, now: Millis) -> Result<(), Undelivered> {
        let body = match self.settings.kind {
            NotifierKind::Slack => json!({
                "text": format!("{}\n\n{}", message.title, message.body),
                "mrkdwn": false,
                "unfurl_links": false,
            }),
            NotifierKind::Alertmanager => alerts(notice, message, now),
            _ => self.document(notice, message),
        };
        self.post(&body, &notice.id())
    }

    pub fn send_digest(&self, digest: &Digest) -> Result<(), Undelivered> {
        let (reader, name) = match &digest.reader {
            Reader::User(name) => ("user", Some(name)),
            Reader::Tenant(name) => ("tenant", Some(name)),
            Reader::Operator => ("operator", None),
            Reader::Head(_) => ("head", None),
        };
        let Digest { id, title, text, html, link, .. } = digest;
        let body = if self.settings.kind == NotifierKind::Slack {
            // Nothing in the text can close the fence, which keeps its columns in line.
            let (title, text) = (harmless(title), without_markup(&excerpt(text, LONGEST_CHAT_TEXT)));
            json!({ "text": format!("{title}\n```\n{text}\n```\n{}", link.as_deref().unwrap_or_default()), "unfurl_links": false })
        } else {
            json!({ "schema_version": 1, "id": id, "kind": "digest", "reader": reader, "name": name, "title": title, "text": text, "html": html, "link": link })
        };
        self.post(&body, id)
    }

    fn post(&self, body: &Value, id: &str) -> Result<(), Undelivered> {
        let mut request = self
            .client
            .post(self.url.clone())
            .header(CONTENT_TYPE, "application/json")
            .header("Idempotency-Key", id);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.trim());
        } else if let Some(user) = &self.settings.username {
            request = request.basic_auth(user, self.password.as_ref());
        }
        let sent = request.body(body.to_string()).send();
        let response =
            sent.map_err(|error| Undelivered { cause: root_cause(&error.without_url()), is_down: true })?;
        let (status, mut said) = (response.status(), String::new());
        if status.is_success() {
            return Ok(());
        }
        _ = response.take(120).read_to_string(&mut said);
        let said = Some(said.trim()).filter(|said| {
            !said.is_empty() && (self.url.path().len() < 2 || !said.contains(self.url.path()))
        });
        Err(Undelivered {
            cause: format!(
                "the server answered {status}{}",
                said.map(|said| format!(": {}", printable(said))).unwrap_or_default()
            ),
            is_down: ![400, 413, 422].contains(&status.as_u16()),
        })
    }

    /// Names are as their users wrote them, but for those in `title` and `text`.
    fn document(&self, notice: &Notice, message: &Message) -> Value {
        let workloads = notice.members.iter().map(|who| {
            json!({ "subject": who.subject, "id": who.id, "name": who.name, "cluster": who.cluster, "tenant": who.tenant, "user": who.owner.user })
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

/// An alert is posted once, with its end. What settles the matter posts it again, as ended.
fn alerts(notice: &Notice, message: &Message, now: Millis) -> Value {
    let alert = |name: &str, severity: &str, from: Millis, until: Millis| {
        let mut labels = json!({ "alertname": name, "severity": severity, "matter": notice.matter() });
        for who in notice.members.iter().take(1) {
            let names = [
                ("subject", &who.subject),
                ("tenant", &who.tenant),
                ("user", &who.owner.user),
                ("cluster", &who.cluster),
                ("namespace", &who.owner.namespace),
            ];
            names
                .into_iter()
                .filter(|(_, value)| !value.is_empty())
                .for_each(|(key, value)| labels[key] = harmless(value).into());
        }
        let annotations = json!({ "summary": message.title, "description": message.body });
        json!({ "labels": labels, "annotations": annotations, "startsAt": utc_second(from.min(until)), "endsAt": utc_second(until) })
    };
    let idle = |until| {
        alert(
            "GpuWorkloadIdle",
            if notice.deadline.is_some() { "warning" } else { "info" },
            notice.raised,
            until,
        )
    };
    match notice.kind {
        NoticeKind::Warning | NoticeKind::Notice => {
            json!([idle(notice.deadline.unwrap_or(now).max(now) + DAY)])
        }
        NoticeKind::Withdrawn | NoticeKind::Closed => json!([idle(now)]),
        NoticeKind::Cancelled => json!([idle(now), alert("GpuWorkloadStopped", "info", now, now + HOUR)]),
        NoticeKind::Halted => json!([alert("GpuReclaimHalted", "warning", now, now + HOUR)]),
        NoticeKind::Test => json!([alert("GpuReclaimTest", "info", now, now + HOUR / 12)]),
    }
}
