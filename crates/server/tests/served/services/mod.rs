//! Against a real browser, Prometheus and control plane.

mod browser;
mod live;

use gputhrift_testbed::{Receiver, Server as Service, output, script};

use super::*;
