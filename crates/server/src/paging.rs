//! Pages of the API's long lists. Without `limit`, a list is sent whole.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use gputhrift_levers::whatif::whole_between;
use schemars::JsonSchema;
use serde::Serialize;

use crate::context::RequestContext;
use crate::reply::HttpError;

pub const PARAMETERS: [&str; 2] = ["limit", "cursor"];
const MOST_ITEMS: u32 = 1_000;

/// The fields that a paged list has beside its items.
#[derive(Serialize, JsonSchema)]
pub struct Page {
    /// The number of items on all pages together.
    total: usize,
    /// The path and query of the next page. Null on the last page, and without `limit`.
    next: Option<String>,
}

/// A cursor has the position and a hash of the list's order, so that a refresh between two pages cannot make a client
/// miss an item or get it twice.
pub fn page(context: &RequestContext, ids: &[impl Hash]) -> Result<(Range<usize>, Page), HttpError> {
    let total = ids.len();
    let Some(limit) = context.parsed("limit", whole_between(1, MOST_ITEMS))? else {
        return match context.get("cursor") {
            Some(_) => Err(HttpError::bad("`cursor` needs `limit`")),
            None => Ok((0..total, Page { total, next: None })),
        };
    };
    let mut hasher = DefaultHasher::new();
    ids.hash(&mut hasher);
    let order = hasher.finish();
    let (start, seen) = context.parsed("cursor", read_cursor)?.unwrap_or((0, order));
    if seen != order {
        return Err(HttpError::new(409, "the list has changed since its first page; start again without `cursor`"));
    }
    let start = start.min(total);
    let end = (start + limit as usize).min(total);
    let next = (end < total).then(|| context.link_here(&[("cursor", &format!("{end}-{order:x}"))]));
    Ok((start..end, Page { total, next }))
}

fn read_cursor(text: &str) -> Result<(usize, u64), &'static str> {
    let read = |(start, order): (&str, &str)| start.parse().ok().zip(u64::from_str_radix(order, 16).ok());
    text.split_once('-').and_then(read).ok_or("take it from `next` in the previous page")
}
