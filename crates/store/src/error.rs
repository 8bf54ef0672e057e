#[derive(Debug, thiserror::Error)]
#[error("{}{cause}", .store.as_ref().map(|name| format!("{name}: ")).unwrap_or_default())]
pub struct StoreError {
    store: Option<String>,
    cause: String,
    /// The user named the wrong thing, as against a database that failed.
    pub is_refusal: bool,
}

impl StoreError {
    pub(crate) fn refusal(cause: impl Into<String>) -> Self {
        Self { store: None, cause: cause.into(), is_refusal: true }
    }

    pub(crate) fn failure(cause: impl Into<String>) -> Self {
        Self { is_refusal: false, ..Self::refusal(cause) }
    }

    pub(crate) fn damaged(cause: impl std::fmt::Display) -> Self {
        Self::failure(format!("it is damaged ({cause}); restore a backup into a new store"))
    }

    pub(crate) fn at(mut self, store: &str) -> Self {
        self.store.get_or_insert_with(|| store.to_owned());
        self
    }
}
