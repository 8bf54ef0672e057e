//! `serve`, `demo --serve` and `token`.

use std::io::IsTerminal;
use std::net::SocketAddr;

use gputhrift_ledger::Filter;
use gputhrift_pipeline::Settings;
use gputhrift_pipeline::demo::Demo;
use gputhrift_pipeline::period::Period;
use gputhrift_pipeline::settings::Reclaiming;
use gputhrift_pipeline::signing::{new_token, sha256};
use gputhrift_pipeline::{Error, Request};
use gputhrift_server::{Server, ServerConfig};
use gputhrift_store::Location;

use crate::args::{Scope, ServeOptions, TokenOptions};
use crate::keeping::locate_or_default;
use crate::now;
use crate::output::{Output, note};

pub fn serve(options: ServeOptions, mut settings: Settings, output: &Output) -> Result<(), Error> {
    let ServeOptions { files, listen, timezone, gpu_price, sources } = options;
    settings.timezone = timezone.unwrap_or(settings.timezone);
    settings.server.listen = listen.unwrap_or(settings.server.listen);
    let store = locate_or_default(sources.store.as_deref(), &settings, output)?;
    let inputs = sources.inputs(files, &mut settings);
    run(ServerConfig {
        inputs,
        request: Request { gpu_price, ..Request::new(settings, now()) },
        store,
        fixed_time: None,
    })
}

/// A site's settings may price the simulated fleet, but nothing is sent or cancelled for it.
pub fn demo(settings: Option<Settings>, listen: Option<SocketAddr>, scope: Scope) -> Result<(), Error> {
    let demo = Demo::default();
    let mut settings = settings.unwrap_or_else(Demo::settings);
    let mut inputs = demo.inputs();
    inputs.site.retain(|_| settings.site.tables.is_empty());
    settings.server.listen = listen.unwrap_or(settings.server.listen);
    settings.server.reclaim = Reclaiming::DryRun;
    settings.digests = Default::default();
    settings.job_notices = Default::default();
    let request = scope.request(settings, demo.now())?;
    if request.period != Period::ALL || request.filter != Filter::default() {
        return Err(Error::BadInput(
            "--serve cannot be combined with a period or a filter; choose those on the page".to_owned(),
        ));
    }
    let folder = tempfile::tempdir().map_err(|error| Error::io("create a temporary directory", error))?;
    run(ServerConfig {
        inputs,
        request,
        store: Location::Sqlite(folder.path().join("demo.db")),
        fixed_time: Some(demo.now()),
    })
}

fn run(config: ServerConfig) -> Result<(), Error> {
    let server = Server::bind(config)?;
    // Unless it is a terminal, standard error contains only the JSON log.
    if std::io::stderr().is_terminal() {
        note(&format!("Open http://{}/ in a browser. Press Ctrl-C to stop the server.", server.address()));
    }
    server.run()
}

pub fn token(options: &TokenOptions, output: &Output) -> Result<(), Error> {
    let secret = new_token()?;
    let text = |text: &String| toml::Value::from(text.as_str()).to_string();
    let rights = if options.operator {
        "operator = true".to_owned()
    } else if let Some(user) = &options.user {
        format!("user = {}", text(user))
    } else {
        format!("tenants = [{}]", options.tenant.iter().map(text).collect::<Vec<_>>().join(", "))
    };
    output.write(&format!(
        "\n[[server.token]]\nname = {}\nsha256 = \"{}\"\n{rights}\n",
        text(&options.name),
        sha256(&secret)
    ))?;
    note(&format!("Add those lines to the settings, and restart the server. The token is shown only once:\n{secret}"));
    Ok(())
}
