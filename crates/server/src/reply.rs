//! What a route answers, or why it cannot.

use std::io::{Cursor, Write};

use gputhrift_pipeline::Error;
use serde::Serialize;

pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub status: u16,
    pub message: String,
    /// The message may name files and servers, so only operators get it.
    pub is_internal: bool,
}

pub type Answer = Result<Reply, Failure>;

impl Failure {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), is_internal: false }
    }

    pub fn bad(message: impl Into<String>) -> Self {
        Self::new(400, message)
    }

    /// Of reading the store, whose refusals name it.
    pub fn of_reading(error: Error) -> Self {
        match error {
            Error::BadInput(message) if !message.starts_with("a period here") => {
                Self { status: 404, message, is_internal: true }
            }
            other => other.into(),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::BadInput(message) | Error::Breach(message) => Self::bad(message),
            Error::Failure(message) => Self { status: 503, message, is_internal: true },
        }
    }
}

impl Reply {
    pub fn new(content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { status: 200, headers: vec![("content-type", content_type.to_owned())], body: body.into() }
    }

    pub fn html(page: String) -> Self {
        Self::new("text/html; charset=utf-8", page)
    }

    pub fn text(text: impl Into<Vec<u8>>) -> Self {
        Self::new("text/plain; charset=utf-8", text)
    }

    pub fn json(document: &impl Serialize) -> Self {
        Self::new("application/json", gputhrift_report::json(document))
    }

    /// `name` is never a user's text.
    pub fn download(name: &str, body: impl Into<Vec<u8>>) -> Self {
        let content_type = match name.rsplit('.').next() {
            Some("csv") => "text/csv; charset=utf-8",
            Some("html") => "text/html; charset=utf-8",
            Some("md") => "text/markdown; charset=utf-8",
            Some("json") => "application/json",
            _ => "application/zip",
        };
        Self::new(content_type, body).with("content-disposition", format!("attachment; filename=\"{name}\""))
    }

    pub fn archive(name: &str, files: &[(&str, String)]) -> Answer {
        let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
        let options =
            zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        let written = files.iter().try_for_each(|(path, text)| {
            archive.start_file(path, options).and_then(|()| Ok(archive.write_all(text.as_bytes())?))
        });
        let bytes =
            written.and_then(|()| archive.finish()).map_err(|error| Error::Failure(error.to_string()))?;
        Ok(Self::download(name, bytes.into_inner()))
    }

    /// `path` is one of this site's, with its query encoded.
    pub fn redirect(path: String) -> Self {
        Self { status: 303, ..Self::text("") }.with("location", path)
    }

    pub fn with(mut self, header: &'static str, value: String) -> Self {
        self.headers.push((header, value));
        self
    }
}
