//! A report on its way to its reader.

/// Who a digest is for.
#[derive(Clone, Debug, PartialEq)]
pub enum Reader {
    User(String),
    Tenant(String),
    Operator,
    /// With an address of their own, or else the operator's.
    Head(Option<String>),
}

pub struct Digest {
    /// The same at every attempt. It has only letters, digits and hyphens.
    pub id: String,
    pub reader: Reader,
    pub title: String,
    pub text: String,
    pub html: String,
    /// To the same figures on the dashboard.
    pub link: Option<String>,
}
