use gputhrift_sources::{Fault, SourceError};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The user can mend it: the options, the settings or the input are wrong.
    #[error("{0}")]
    BadInput(String),
    /// A server or this machine failed.
    #[error("{0}")]
    Failure(String),
    /// What was checked breaks a rule.
    #[error("{0}")]
    Breach(String),
}

impl From<SourceError> for Error {
    fn from(error: SourceError) -> Self {
        match error.fault {
            Fault::BadInput | Fault::Unrecognised => Self::BadInput(error.to_string()),
            Fault::Failure => Self::Failure(error.to_string()),
        }
    }
}

impl From<gputhrift_store::StoreError> for Error {
    fn from(error: gputhrift_store::StoreError) -> Self {
        if error.is_refusal { Self::BadInput(error.to_string()) } else { Self::Failure(error.to_string()) }
    }
}
