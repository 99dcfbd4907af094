//! What can go wrong, by what the caller should do about it.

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
    /// A wrong URL, statement or stored value, which trying again will not cure.
    #[error("database error: {0}")]
    Invalid(String),
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::Conflict => Self::aborted("another change came first; try again"),
            Error::Nul => Self::invalid_argument(error.to_string()),
            Error::Unavailable(_) => Self::unavailable(error.to_string()),
            Error::Invalid(_) => {
                tracing::error!(%error, "a query failed");
                Self::internal("a database query failed; the service's log has the cause")
            }
        }
    }
}
