//! What can go wrong, by what the caller should do about it.

use std::sync::Arc;

use reins_contract::Unknown;
use tonic::Status;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// A guard failed or a unique key is taken. Nothing was written: read again and decide again.
    #[error("another change came first")]
    Conflict,
    /// The database is down, full or busy. A commit may or may not have happened.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    #[error("a name or an id contains the NUL character")]
    Nul,
    /// A newer version has stored this, and only one of its replicas can read it.
    #[error(
        "a newer version of Reins has stored {0}, which this replica cannot read; finish the upgrade"
    )]
    Newer(String),
    /// A wrong URL, statement or stored value, which trying again will not cure.
    #[error("database error: {0}")]
    Invalid(String),
}

impl Error {
    /// Whether this very process could not read something. Asking it again is of no use.
    pub fn is_newer(status: &Status) -> bool {
        let source = std::error::Error::source(status).and_then(|source| source.downcast_ref());
        matches!(source, Some(Self::Newer(_)))
    }
}

impl From<prost::DecodeError> for Error {
    fn from(error: prost::DecodeError) -> Self {
        Self::Invalid(format!("a stored message is damaged: {error}"))
    }
}

impl From<Unknown> for Error {
    fn from(unknown: Unknown) -> Self {
        Self::Newer(unknown.to_string())
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::Conflict => Self::aborted("another change came first; try again"),
            Error::Nul => Self::invalid_argument(error.to_string()),
            Error::Unavailable(_) => Self::unavailable(error.to_string()),
            Error::Newer(_) => {
                let mut status = Self::unavailable(error.to_string());
                status.set_source(Arc::new(error));
                status
            }
            Error::Invalid(_) => {
                tracing::error!(%error, "a query failed");
                Self::internal("a database query failed; the service's log has the cause")
            }
        }
    }
}
