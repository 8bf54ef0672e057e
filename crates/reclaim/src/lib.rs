//! Decides which idle workloads are warned and stopped, and when. Internal to gputhrift.
//!
//! [`subjects`] finds what could be stopped in a ledger, a [`Rule`] judges each subject at one moment, and a [`Round`]
//! takes the steps that follow. All input and output, including the clock, goes through an [`Environment`].

pub mod backtest;
mod breaker;
mod case;
mod config;
mod environment;
mod keeping;
mod log;
mod notice;
mod policy;
mod round;
mod rule;
pub mod settings;
mod snapshot;
mod state;
mod subject;
mod verdict;

pub use gputhrift_model::roster::control::{ActionError, RunRef, StopMethod, StopProgress, StopStep};

pub use crate::snapshot::FleetSnapshot;
pub use breaker::Halt;
pub use case::{Case, Mode};
pub use config::ReclaimConfig;
pub use environment::{Channel, DeliveryError, Environment};
pub use keeping::Keepable;
pub use log::{AuditEntry, Event};
pub use notice::{Notice, NoticeKind};
pub use policy::policy_for;
pub use round::{Assessment, Round, RoundOutcome};
pub use rule::Rule;
pub use state::{Record, State};
pub use subject::{Member, Subject, subjects};
pub use verdict::{Idle, Reason, Verdict};
