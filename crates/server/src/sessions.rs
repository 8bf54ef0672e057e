//! Browser sessions. Cookies are signed, so a session is stored only when the user signs out early.

use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use gputhrift_model::time::{HOUR, Millis};
use gputhrift_pipeline::Error;
use gputhrift_pipeline::settings::Token;
use gputhrift_pipeline::signing::{Signer, new_token, sha256};

use crate::config::ServerConfig;
use crate::lock::locked;

pub const LENGTH: Millis = 12 * HOUR;
const PURPOSE: &str = "session";
const RECORD: &str = "signed out";
/// How soon a sign-out on another instance of the server takes effect on this one.
const REREAD_AFTER: Duration = Duration::from_secs(1);

/// Maps the hash of each ended session to a time at which the session has expired anyway.
type Ended = BTreeMap<String, Millis>;

/// The key and the ended sessions are also kept in memory, so that sessions work while the store is down.
#[derive(Default)]
pub struct Sessions {
    signer: OnceLock<Signer>,
    ended: Mutex<Ended>,
    /// `None` while a request is reading the store again.
    next_reload: Mutex<Option<Instant>>,
}

#[derive(Clone, Debug)]
pub struct Session(String);

impl Sessions {
    /// Returns the cookie's value. The session ends if its token is removed from the settings.
    pub fn begin(&self, config: &ServerConfig, token: &Token) -> Result<String, Error> {
        let text = format!("{}-{}", sha256(&token.sha256), &new_token()?[..32]);
        Ok(self.signer(config)?.sign(PURPOSE, &text, config.now() + LENGTH))
    }

    pub fn open<'a>(&self, config: &'a ServerConfig, cookie: &str) -> Option<(Session, &'a Token)> {
        let text = self.signer(config).ok()?.open(PURPOSE, cookie, config.now())?;
        let token_id = text.split('-').next()?;
        let token = config.settings().server.token.iter().find(|token| sha256(&token.sha256) == token_id)?;
        // Without the signature, which can be spelled in more than one way.
        let session = Session(sha256(cookie.rsplit_once('.')?.0));
        let is_due = locked(&self.next_reload).take_if(|next| *next <= Instant::now()).is_some();
        if is_due {
            _ = self.exchange(config);
            *locked(&self.next_reload) = Some(Instant::now() + REREAD_AFTER);
        }
        let has_ended = locked(&self.ended).contains_key(&session.0);
        (!has_ended).then_some((session, token))
    }

    /// If the store cannot be written, the session still ends on this instance, which stores that as soon as it can.
    pub fn end(&self, config: &ServerConfig, session: &Session) -> Result<(), Error> {
        locked(&self.ended).insert(session.0.clone(), config.now() + LENGTH);
        self.exchange(config)
    }

    /// No session is accepted until the ended ones have been read once.
    pub fn signer(&self, config: &ServerConfig) -> Result<&Signer, Error> {
        if let Some(signer) = self.signer.get() {
            return Ok(signer);
        }
        let signer = Signer::of(&mut config.store_to_write()?)?;
        self.exchange(config)?;
        *locked(&self.next_reload) = Some(Instant::now() + REREAD_AFTER);
        Ok(self.signer.get_or_init(|| signer))
    }

    /// Merges the ended sessions of the store and of this instance.
    fn exchange(&self, config: &ServerConfig) -> Result<(), Error> {
        let now = config.now();
        let stored: Ended = config.store()?.records(RECORD)?.pop().unwrap_or_default();
        let mut ended = locked(&self.ended);
        ended.extend(stored.clone());
        ended.retain(|_, until| *until > now);
        let all = ended.clone();
        drop(ended);
        if all.keys().any(|session| !stored.contains_key(session)) {
            config.store_to_write()?.change_record(RECORD, |record: &mut Option<Ended>| {
                let record = record.get_or_insert_default();
                record.extend(all);
                record.retain(|_, until| *until > now);
            })?;
        }
        Ok(())
    }
}
