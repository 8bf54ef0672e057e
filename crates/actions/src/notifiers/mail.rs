//! Notices by SMTP, as plain text.

use std::time::Duration;

use gputhrift_model::settings::{MailSecurity, NotifierSettings};
use gputhrift_reclaim::{Notice, NoticeKind, Undelivered, Who};
use gputhrift_sources::http::install_tls;
use lettre::message::Mailbox;
use lettre::message::header::{ContentType, HeaderName, HeaderValue};
use lettre::transport::smtp::client::{Certificate, CertificateStore, Tls, TlsParameters};
use lettre::{Address, SmtpTransport, Transport};

use super::{rejected, secret};
use crate::wording::Message;

pub struct Mail<'a> {
    settings: &'a NotifierSettings,
    from: Mailbox,
    transport: SmtpTransport,
}

impl<'a> Mail<'a> {
    pub fn new(settings: &'a NotifierSettings) -> Result<Self, String> {
        let mailbox =
            |text: &str| text.parse::<Mailbox>().map_err(|_| format!("`{text}` is not a mail address"));
        let at_the_domain = settings.domain.iter().map(|domain| format!("user@{domain}"));
        let addresses = settings.addresses.values().chain(&settings.operator).cloned().chain(at_the_domain);
        addresses.map(|text| mailbox(&text)).collect::<Result<Vec<_>, _>>()?;
        let server = settings.server.as_deref().unwrap_or_default();
        if server.contains('/') || server.matches(':').count() == 1 {
            return Err("`server` is a host's name alone; `port` gives the port".to_owned());
        }
        let (tls, usual_port) = match settings.tls {
            MailSecurity::Starttls => (Tls::Required(parameters(server, settings)?), 587),
            MailSecurity::Implicit => (Tls::Wrapper(parameters(server, settings)?), 465),
            MailSecurity::None => (Tls::None, 25),
        };
        let mut builder = SmtpTransport::builder_dangerous(server)
            .tls(tls)
            .port(settings.port.unwrap_or(usual_port))
            .timeout(Some(Duration::from_secs_f64(settings.timeout_seconds)));
        if let Some(login) = settings.username.clone().zip(secret(settings.password_file.as_deref())?) {
            builder = builder.credentials(login.into());
        }
        Ok(Self {
            settings,
            from: mailbox(settings.from.as_deref().unwrap_or_default())?,
            transport: builder.build(),
        })
    }

    /// The user's own address, then the one at the site's domain, then the tenant's.
    pub fn recipient(&self, who: Option<&Who>) -> Option<Mailbox> {
        let NotifierSettings { addresses, domain, operator, .. } = self.settings;
        let Some(who) = who else { return operator.as_ref()?.parse().ok() };
        let (listed, user) = (|name: &String| addresses.get(name)?.parse().ok(), &who.owner.user);
        // Any other sign could route the mail elsewhere.
        let is_a_login =
            user.chars().all(|character| character.is_ascii_alphanumeric() || "-._".contains(character));
        let at_the_domain =
            || Address::new(user, domain.as_ref().filter(|_| is_a_login)?).ok().map(Mailbox::from);
        listed(user).or_else(at_the_domain).or_else(|| listed(&who.tenant))
    }

    pub fn send(&self, notice: &Notice, message: &Message) -> Result<(), Undelivered> {
        let to =
            self.recipient(notice.members.first()).ok_or_else(|| rejected("it has no address".to_owned()))?;
        let id = |notice: &Notice| format!("<{}@{}>", notice.id(), self.from.email.domain());
        let mut mail = lettre::Message::builder()
            .from(self.from.clone())
            .to(to)
            .subject(&message.title)
            .message_id(Some(id(notice)))
            .header(ContentType::TEXT_PLAIN)
            .raw_header(HeaderValue::new(
                HeaderName::new_from_ascii_str("Auto-Submitted"),
                "auto-generated".to_owned(),
            ));
        if matches!(notice.kind, NoticeKind::Withdrawn | NoticeKind::Cancelled) {
            mail = mail.in_reply_to(id(&Notice { kind: NoticeKind::Warning, ..notice.clone() }));
        }
        let mail = mail.body(format!("{}\n", message.body)).map_err(|error| rejected(error.to_string()))?;
        // A server that answers may refuse only this recipient.
        self.transport
            .send(&mail)
            .map(drop)
            .map_err(|error| Undelivered { is_down: error.status().is_none(), cause: error.to_string() })
    }
}

fn parameters(server: &str, settings: &NotifierSettings) -> Result<TlsParameters, String> {
    install_tls();
    let mut builder = TlsParameters::builder(server.to_owned());
    if let Some(pem) = secret(settings.ca_file.as_deref())? {
        let root = Certificate::from_pem(pem.as_bytes())
            .map_err(|_| "its `ca_file` holds no certificate in PEM form")?;
        builder = builder.certificate_store(CertificateStore::None).add_root_certificate(root);
    }
    builder.build().map_err(|error| format!("cannot set up TLS: {error}"))
}
