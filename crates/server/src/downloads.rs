//! Names a download for its content, its filters and its period, so that a part is never taken for the whole.

use crate::access::Viewer;
use crate::context::{FILTERS, RequestContext};
use crate::scope;

const LONGEST_NAME: usize = 40;

/// Only ASCII letters and digits remain, which are safe in a header and in every file system.
fn slug(text: &str) -> String {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").chars().take(LONGEST_NAME).collect()
}

fn period(context: &RequestContext) -> Option<String> {
    if let Some(month) = context.month() {
        return Some(slug(month));
    }
    let [first, last] = scope::days(context, scope::window(context)?);
    Some(if first == last { first.to_string() } else { format!("{first}_to_{last}") })
}

/// Such as `charges_tenant-vision_2026-04.csv`.
pub fn file_name(context: &RequestContext, content: &str, ending: &str) -> String {
    let mut parts = vec![slug(content)];
    parts.extend(context.get("subject").or(context.get("name")).map(slug));
    let scope = context.viewer.as_ref().and_then(Viewer::scope);
    for kind in FILTERS {
        let mut names: Vec<&str> = context.all(kind).collect();
        match scope.as_ref().filter(|_| names.is_empty()) {
            Some(scope) if kind == "tenant" => names.extend(scope.tenants.iter().map(String::as_str)),
            Some(scope) if kind == "user" => names.extend(scope.user.as_deref()),
            _ => {}
        }
        if !names.is_empty() {
            parts.push(slug(&format!("{kind} {}", names.join(" "))));
        }
    }
    parts.extend(period(context));
    format!("{}.{ending}", parts.join("_"))
}
