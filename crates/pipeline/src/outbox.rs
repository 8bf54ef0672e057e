//! Sends a message once through each channel, also when several instances share the store.

use std::collections::{BTreeMap, BTreeSet};

use gputhrift_model::time::{HOUR, Millis};
use gputhrift_notify::{Digest, Notifiers, Recipient};
use gputhrift_report::Format;
use gputhrift_store::{Location, Store};
use serde::{Deserialize, Serialize};

use crate::{Error, Request};

/// An instance that claimed a message this long ago, and has not recorded it as sent, is assumed to have died.
const CLAIM_TIMEOUT: Millis = HOUR;

/// This is stored as JSON, so the fields cannot be renamed.
#[derive(Serialize, Deserialize)]
struct Receipt {
    at: Millis,
    is_sent: bool,
}

#[derive(Debug, Default)]
pub struct Sent {
    pub messages: usize,
    /// The error for each channel that failed. The next run retries them.
    pub failures: BTreeMap<String, String>,
}

impl Sent {
    /// The number of messages, or the first failure.
    pub fn result(self) -> Result<usize, Error> {
        match self.failures.first_key_value() {
            Some((channel, cause)) => Err(Error::Failure(format!("{channel}: {cause}"))),
            None => Ok(self.messages),
        }
    }
}

pub struct Outbox<'a> {
    pub store: Store,
    notifiers: Notifiers<'a>,
    now: Millis,
    down: BTreeSet<String>,
    pub sent: Sent,
}

/// As wide as a mail, and without styles.
pub fn plain_text(render: impl FnOnce(Format) -> String) -> String {
    anstream::adapter::strip_str(&render(Format::Text { width: 76 })).to_string()
}

impl<'a> Outbox<'a> {
    pub fn open(Request { settings, now, .. }: &'a Request, location: &Location) -> Result<Self, Error> {
        Ok(Self {
            notifiers: Notifiers::load(&settings.notifier, &settings.reclaim_config()).map_err(Error::bad_input)?,
            store: Store::open_or_create(location)?,
            now: *now,
            down: BTreeSet::new(),
            sent: Sent::default(),
        })
    }

    pub fn channels_to(&self, reader: &Recipient) -> Vec<String> {
        self.notifiers.channels_to(reader).into_iter().map(str::to_owned).collect()
    }

    /// Whether every channel has it from an earlier run. Unlike `send_once`, this does not write to the store.
    pub fn has_sent(&mut self, id: &str, channels: &[String]) -> Result<bool, Error> {
        let receipts: Vec<Receipt> = self.store.records(&format!("digest {id} "))?;
        Ok(receipts.iter().filter(|receipt| receipt.is_sent).count() >= channels.len())
    }

    /// Returns whether every channel has it, now or from an earlier run. It is written only if it is needed.
    pub fn send_once(&mut self, id: &str, channels: &[String], write: impl Fn() -> Digest) -> Result<bool, Error> {
        let (mut digest, mut all_sent, now) = (None, true, self.now);
        for channel in channels {
            let name = format!("digest {id} {channel}");
            let earlier = self.store.change_record(&name, |receipt: &mut Option<Receipt>| match receipt {
                Some(Receipt { at, is_sent }) if *is_sent || now < *at + CLAIM_TIMEOUT => Some(*is_sent),
                _ if self.down.contains(channel) => Some(false),
                _ => receipt.replace(Receipt { at: now, is_sent: false }).and(None),
            })?;
            if let Some(is_sent) = earlier {
                all_sent &= is_sent;
                continue;
            }
            let failure = self.notifiers.send_digest(channel, digest.get_or_insert_with(&write)).err();
            self.store.change_record(&name, |receipt| {
                *receipt = failure.is_none().then_some(Receipt { at: now, is_sent: true })
            })?;
            all_sent &= failure.is_none();
            self.sent.messages += usize::from(failure.is_none());
            if let Some(failure) = failure {
                if failure.is_down {
                    self.down.insert(channel.clone());
                }
                self.sent.failures.insert(channel.clone(), failure.cause);
            }
        }
        Ok(all_sent)
    }
}
