//! The site's notifiers, and which of them a notice goes to.

mod digest;
mod mail;
mod web;

use gputhrift_model::prices::glob_matches;
use gputhrift_model::settings::{NotifierKind, NotifierSettings, Settings};
use gputhrift_model::time::Millis;
use gputhrift_reclaim::{Channel, Notice, NoticeKind, Undelivered};
use gputhrift_sources::read_text;

pub use self::digest::{Digest, Reader};
use self::mail::Mail;
use self::web::Web;
use crate::schedulers::Schedulers;
use crate::wording::{Link, Wording};

pub struct Notifiers<'a> {
    all: Vec<(&'a NotifierSettings, Transport<'a>)>,
    wording: Wording<'a>,
}

enum Transport<'a> {
    Web(Web<'a>),
    Mail(Box<Mail<'a>>),
    Scheduler,
}

impl<'a> Notifiers<'a> {
    /// It reads their secrets and templates, and connects to nothing.
    pub fn new(settings: &'a Settings) -> Result<Self, String> {
        let with_transport = |own: &'a NotifierSettings| {
            let transport = match own.kind {
                NotifierKind::Mail => Mail::new(own).map(Box::new).map(Transport::Mail),
                NotifierKind::KubernetesEvent | NotifierKind::Scontrol => Ok(Transport::Scheduler),
                _ => Web::new(own, &settings.currency).map(Transport::Web),
            };
            transport
                .map(|transport| (own, transport))
                .map_err(|cause| format!("the [[notifier]] `{}`: {cause}", own.name()))
        };
        Ok(Self {
            all: settings.notifier.iter().map(with_transport).collect::<Result<_, _>>()?,
            wording: Wording::new(settings)?,
        })
    }

    pub fn channels(&self, notice: &Notice, schedulers: &Schedulers) -> Vec<Channel> {
        let who = notice.members.first();
        let takes_it = |(own, transport): &&(&NotifierSettings, Transport)| {
            let is_for_it = notice.kind == NoticeKind::Test
                || own
                    .tenant
                    .as_ref()
                    .is_none_or(|pattern| who.is_some_and(|who| glob_matches(pattern, &who.tenant)));
            let is_read_by_machines = matches!(own.kind, NotifierKind::Webhook | NotifierKind::Alertmanager);
            let can_reach = match transport {
                Transport::Web(_) => true,
                Transport::Mail(mail) => mail.recipient(who).is_some(),
                Transport::Scheduler => who.is_some_and(|who| {
                    // A job that has been stopped has no output to write to.
                    let is_its_kind = if who.is_slurm() {
                        own.kind == NotifierKind::Scontrol && notice.kind != NoticeKind::Cancelled
                    } else {
                        own.kind == NotifierKind::KubernetesEvent
                    };
                    is_its_kind && schedulers.has(who)
                }),
            };
            is_for_it && can_reach && (is_read_by_machines || notice.kind != NoticeKind::Closed)
        };
        self.all
            .iter()
            .filter(takes_it)
            .map(|(own, _)| Channel { name: own.name().to_owned(), counts: own.counts() })
            .collect()
    }

    /// Gives each notice that can be answered its link.
    pub fn link_with(&mut self, link: Link) {
        self.wording.link = Some(link);
    }

    /// A chat is shared, so it gets only what all who read it may see.
    pub fn channels_to(&self, reader: &Reader) -> Vec<&str> {
        let takes_it = |(own, transport): &&(&NotifierSettings, Transport)| {
            let is_its_tenant = matches!((&own.tenant, reader), (Some(pattern), Reader::Tenant(name)) if glob_matches(pattern, name));
            match transport {
                _ if own.tenant.is_some() && !is_its_tenant => false,
                Transport::Mail(mail) => mail.address_of(reader).is_some(),
                _ if own.kind == NotifierKind::Slack => {
                    is_its_tenant || own.digests && matches!(reader, Reader::Operator | Reader::Head(_))
                }
                _ => own.kind == NotifierKind::Webhook && own.digests,
            }
        };
        self.all.iter().filter(takes_it).map(|(own, _)| own.name()).collect()
    }

    pub fn send_digest(&self, channel: &str, digest: &Digest) -> Result<(), Undelivered> {
        match self.transport(channel) {
            Some(Transport::Web(web)) => web.send_digest(digest),
            Some(Transport::Mail(mail)) => mail.send_digest(digest),
            _ => Err(rejected("it takes no digests".to_owned())),
        }
    }

    fn transport(&self, channel: &str) -> Option<&Transport<'a>> {
        self.all.iter().find(|(own, _)| own.name() == channel).map(|(_, transport)| transport)
    }

    pub fn send(
        &self,
        channel: &str,
        notice: &Notice,
        schedulers: &Schedulers,
        now: Millis,
    ) -> Result<(), Undelivered> {
        let message = self.wording.message(notice, now).map_err(rejected)?;
        match self.transport(channel) {
            Some(Transport::Web(web)) => web.send(notice, &message, now),
            Some(Transport::Mail(mail)) => mail.send(notice, &message),
            Some(Transport::Scheduler) => notice
                .members
                .iter()
                .try_for_each(|who| schedulers.tell(who, notice, &message, now))
                .map_err(rejected),
            None => Err(rejected("there is no such notifier".to_owned())),
        }
    }
}

/// This notice failed, and the next may not.
fn rejected(cause: String) -> Undelivered {
    Undelivered { cause, is_down: false }
}

fn secret(file: Option<&std::path::Path>) -> Result<Option<String>, String> {
    let text = file.map(read_text).transpose().map_err(|error| error.to_string())?;
    Ok(text.map(|text| text.trim_end_matches(['\r', '\n']).to_owned()))
}
