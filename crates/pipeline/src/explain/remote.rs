//! Asks the site's server for an explanation. The server decides what the caller may see.

use gputhrift_io::http::{root_cause, transport};
use gputhrift_io::settings::PrometheusSettings;
use gputhrift_model::words::excerpt;
use gputhrift_report::Format;

use crate::settings::ExplainSettings;
use crate::{Error, munge};

/// `parameters` are those of `/api/v1/explain`. Without a token, the caller is identified with MUNGE.
pub fn ask(
    server: &str,
    settings: &ExplainSettings,
    token: Option<&str>,
    mut parameters: Vec<(&str, String)>,
    format: Format,
) -> Result<String, Error> {
    let name = match format {
        Format::Text { width } => {
            parameters.push(("width", width.to_string()));
            "text"
        }
        Format::Json => "json",
        Format::Markdown => "markdown",
        Format::Html => "html",
        Format::Csv(_) => "csv",
    };
    parameters.push(("format", name.to_owned()));
    let connection = PrometheusSettings { ca_file: settings.ca_file.clone(), ..PrometheusSettings::default() };
    let client = transport(server, server.starts_with("https"), &connection)?;
    let request = client.get(format!("{server}/api/v1/explain")).query(&parameters);
    let request = match (token, &settings.munge_user) {
        (Some(token), _) => request.bearer_auth(token.trim()),
        (None, Some(reader)) => {
            let credential = munge::encode(settings.munge_socket.as_deref(), reader)?;
            request.header("authorization", format!("{} {credential}", munge::SCHEME))
        }
        (None, None) => request,
    };
    let answer = request.send().and_then(|response| Ok((response.status().as_u16(), response.text()?)));
    let (status, body) =
        answer.map_err(|error| Error::Failure(format!("cannot ask {server}: {}", root_cause(&error.without_url()))))?;
    let said = serde_json::from_str::<serde_json::Value>(&body).ok();
    let said = said.as_ref().and_then(|said| said["error"].as_str()).map(|message| excerpt(message, 500));
    match (status, said) {
        (200, _) => Ok(body),
        (401, Some(_)) => Err(Error::BadInput(match (token, &settings.munge_user) {
            (Some(_), _) => format!("{server} does not know the token in GPUTHRIFT_TOKEN"),
            (None, Some(_)) => format!(
                "{server} did not accept your MUNGE credential; ask its operators to check server.munge there, and \
                 explain.munge_user here"
            ),
            (None, None) => format!("{server} needs a token; ask its operators for one, and set GPUTHRIFT_TOKEN"),
        })),
        (400..500, Some(message)) => Err(Error::BadInput(message)),
        (_, Some(message)) => Err(Error::Failure(format!("{server}: {message}"))),
        (_, None) => Err(Error::Failure(format!(
            "{server} answered with HTTP {status}, and not as a gputhrift server does; explain.server must reach the \
             API without a sign-in page"
        ))),
    }
}
