//! HTTP replies and errors.

use std::io::{Cursor, Write};

use gputhrift_pipeline::period::PeriodError;
use gputhrift_pipeline::{Error, ErrorKind};
use serde::Serialize;

use crate::body::Body;

pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Body,
}

#[derive(Clone, Debug)]
pub struct HttpError {
    pub status: u16,
    pub message: String,
    /// The message may name files and servers, so only operators get it.
    pub is_internal: bool,
    /// The first sync has not finished, so the error page should reload itself.
    pub is_waiting: bool,
}

pub type HttpResult = Result<Reply, HttpError>;

impl HttpError {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), is_internal: false, is_waiting: false }
    }

    pub fn bad(message: impl Into<String>) -> Self {
        Self::new(400, message)
    }

    pub fn busy(message: impl Into<String>) -> Self {
        Self::new(429, message)
    }

    /// Only the log and the metrics show it. The status is the one that nginx logs for the same case.
    pub fn abandoned() -> Self {
        Self::new(499, "The client closed the connection.")
    }

    pub fn no_data_yet() -> Self {
        let message =
            "There is no data yet. The first sync reads all available history, which can take several minutes.";
        Self { is_waiting: true, ..Self::new(503, message) }
    }

    pub fn internal(status: u16, error: &Error) -> Self {
        Self { is_internal: true, ..Self::new(status, error.to_string()) }
    }
}

impl From<Error> for HttpError {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::BadInput | ErrorKind::Breach => Self::bad(error.to_string()),
            ErrorKind::Failure => Self::internal(503, &error),
        }
    }
}

impl From<PeriodError> for HttpError {
    fn from(error: PeriodError) -> Self {
        Self::bad(error.message(""))
    }
}

impl Reply {
    pub fn new(content_type: &str, body: impl AsRef<[u8]>) -> Self {
        Self::of(content_type, Body::written(|to| to.write_all(body.as_ref())))
    }

    fn of(content_type: &str, body: Body) -> Self {
        Self { status: 200, headers: vec![("content-type", content_type.to_owned())], body }
    }

    pub fn html(page: String) -> Self {
        Self::new("text/html; charset=utf-8", page)
    }

    pub fn text(text: impl AsRef<[u8]>) -> Self {
        Self::new("text/plain; charset=utf-8", text)
    }

    pub fn json(document: &impl Serialize) -> Self {
        Self::of("application/json", Body::written(|to| gputhrift_report::write_json(document, to)))
    }

    /// `name` goes into a header unescaped, so it must never come from a user.
    pub fn download(name: &str, body: impl AsRef<[u8]>) -> Self {
        let content_type = match name.rsplit('.').next() {
            Some("csv") => "text/csv; charset=utf-8",
            Some("html") => "text/html; charset=utf-8",
            Some("md") => "text/markdown; charset=utf-8",
            Some("json") => "application/json",
            _ => "application/zip",
        };
        Self::new(content_type, body).with("content-disposition", format!("attachment; filename=\"{name}\""))
    }

    pub fn archive(name: &str, files: &[(&str, String)]) -> HttpResult {
        let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
        let options = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        let written = files.iter().try_for_each(|(path, text)| {
            archive.start_file(path, options).and_then(|()| Ok(archive.write_all(text.as_bytes())?))
        });
        let bytes = written.and_then(|()| archive.finish()).map_err(Error::failure)?;
        Ok(Self::download(name, bytes.into_inner()))
    }

    /// `path` is a path on this server, with its query encoded.
    pub fn redirect(path: String) -> Self {
        Self { status: 303, ..Self::text("") }.with("location", path)
    }

    pub fn with(mut self, header: &'static str, value: String) -> Self {
        self.headers.push((header, value));
        self
    }
}
