//! Builds the result of one check.

use gputhrift_report::{Check, Health};

/// `fix` is shown only if the check fails. It may be empty.
pub fn check(name: &str, is_ok: bool, detail: String, fix: &str) -> Check {
    let status = if is_ok { Health::Ok } else { Health::Lacking };
    let fix = (!is_ok && !fix.is_empty()).then(|| fix.to_owned());
    Check { name: name.to_owned(), status, detail, fix, gpus: Vec::new() }
}
