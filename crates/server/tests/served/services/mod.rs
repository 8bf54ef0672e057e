//! Against a real browser, Prometheus and control plane.

mod browser;
mod keeping;
mod live;
mod sign_on;

use gputhrift_testbed::{Receiver, Server as Service, output, script};

use super::*;
