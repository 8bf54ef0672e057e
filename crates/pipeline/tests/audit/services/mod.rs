//! Against real servers on loopback: `scripts/services.sh install`, then
//! `cargo test --workspace -- --ignored services::`.

mod focus;
mod kubernetes;
mod plans;
mod prometheus;
mod slurm;

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use gputhrift_model::settings::{ClusterSettings, PrometheusSettings};
use gputhrift_model::time::Millis;
use gputhrift_pipeline::{Audit, Error, Inputs, Request};
use gputhrift_sources::Secrets;
use tempfile::TempDir;

use crate::scenario::from_server;

fn script() -> Command {
    Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/services.sh"))
}

#[track_caller]
fn output(command: &mut Command) -> String {
    let done = command.output().unwrap();
    assert!(done.status.success(), "{command:?}: {}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8_lossy(&done.stdout).trim().to_owned()
}

fn services(arguments: &[&str]) -> String {
    output(script().args(arguments))
}

fn now() -> Millis {
    jiff::Timestamp::now().as_millisecond()
}

#[track_caller]
fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// Stopped when it is dropped.
struct Server {
    folder: TempDir,
    ports: Vec<u16>,
}

impl Server {
    fn launch(program: &str, ports: usize, arguments: impl FnOnce(&Self) -> Vec<String>) -> Self {
        let listeners: Vec<TcpListener> =
            (0..ports).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
        let server = Self {
            folder: TempDir::new().unwrap(),
            ports: listeners.iter().map(|listener| listener.local_addr().unwrap().port()).collect(),
        };
        let arguments = arguments(&server);
        drop(listeners);
        output(
            script()
                .args(["start", program])
                .arg(server.folder.path())
                .args(server.ports.iter().map(u16::to_string))
                .args(arguments),
        );
        server
    }

    /// A metrics server that holds this text.
    fn start(program: &str, openmetrics: &str, flags: &[&str]) -> Self {
        Self::launch(program, 1, |server| {
            std::fs::write(server.path("dcgm.om"), openmetrics).unwrap();
            [server.path("dcgm.om").to_str().unwrap()]
                .iter()
                .chain(flags)
                .map(|&argument| argument.to_owned())
                .collect()
        })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn audit(&self, scheme: &str, password: Option<&str>, request: Request) -> Result<Audit, Error> {
        let secrets = Secrets { password: password.map(str::to_owned), ..Secrets::default() };
        from_server(format!("{scheme}://127.0.0.1:{}", self.ports[0]), secrets, request)
    }

    /// This metrics server, beside a cluster's scheduler.
    fn beside(&self, cluster: &ClusterSettings) -> Inputs {
        let prometheus = PrometheusSettings {
            url: Some(format!("127.0.0.1:{}", self.ports[0])),
            ..PrometheusSettings::default()
        };
        Inputs { clusters: vec![ClusterSettings { prometheus, ..cluster.clone() }], ..Inputs::default() }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = script().arg("stop").arg(self.folder.path()).status();
    }
}
