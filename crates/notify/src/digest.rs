//! A periodic report or a budget notice, ready to be sent.

/// Who a digest is for.
#[derive(Clone, Debug, PartialEq)]
pub enum Recipient {
    User(String),
    Tenant(String),
    Operator,
    /// The head of the organization. Without an address, the operator's address is used.
    Head(Option<String>),
}

pub struct Digest {
    /// The same at every attempt. It has only letters, digits and hyphens.
    pub id: String,
    /// What a webhook is told that it is: `digest`, `budget-threshold`, `budget-jump` or `unused-gpus`.
    pub kind: &'static str,
    pub reader: Recipient,
    pub title: String,
    pub text: String,
    pub html: String,
    /// A link to the same figures on the dashboard.
    pub link: Option<String>,
}
