//! Warn, acknowledge, cancel. Internal to gputhrift.
//!
//! [`subjects`] finds what could be stopped in a ledger, a [`Rule`] judges each at one moment, and a [`Round`] takes the
//! steps that follow. All that it sees and does goes through a [`World`], the clock included.

pub mod backtest;
mod breaker;
mod case;
mod log;
mod notice;
mod policy;
mod round;
mod rule;
mod state;
mod subject;
mod verdict;
mod world;

pub use breaker::Halt;
pub use case::{Case, Mode};
pub use log::{Entry, Event};
pub use notice::{Notice, NoticeKind};
pub use policy::policy_for;
pub use round::{Assessed, Outcome, Round};
pub use rule::Rule;
pub use state::{Record, State};
pub use subject::{Member, Subject, Who, subjects};
pub use verdict::{Idle, Reason, Verdict};
pub use world::{Channel, Hindrance, Means, Sight, Step, Undelivered, World};
