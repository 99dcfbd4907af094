//! Statuses that programs can branch on: each has an `ErrorInfo` whose reason never changes.

use std::collections::HashMap;
use std::time::Duration;

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, FieldViolation, StatusExt};

/// The `ErrorInfo.domain` of every error.
pub const DOMAIN: &str = "reins";

fn details(reason: &str) -> ErrorDetails {
    ErrorDetails::with_error_info(reason, DOMAIN, HashMap::new())
}

/// An error with an `UPPER_SNAKE_CASE` reason, and a message that names the cause and the remedy.
pub fn status(code: Code, reason: &str, message: impl Into<String>) -> Status {
    Status::with_error_details(code, message, details(reason))
}

/// INVALID_ARGUMENT for one field, such as `invalid("spec.input", "must not be empty")`.
pub fn invalid(field: &str, problem: impl Into<String>) -> Status {
    invalid_fields(vec![FieldViolation::new(field, problem)])
}

/// INVALID_ARGUMENT with a `BadRequest` that lists every wrong field.
pub fn invalid_fields(violations: Vec<FieldViolation>) -> Status {
    // A status travels in a header, and clients refuse large ones.
    const SHOWN: usize = 10;
    let hidden = violations.len().saturating_sub(SHOWN);
    let violations: Vec<_> = violations.into_iter().take(SHOWN).collect();
    let mut lines: Vec<_> =
        violations.iter().map(|wrong| format!("{}: {}", wrong.field, wrong.description)).collect();
    lines.extend((hidden > 0).then(|| format!("and {hidden} more")));
    let mut details = details("INVALID_FIELD");
    details.set_bad_request(violations);
    Status::with_error_details(Code::InvalidArgument, lines.join("; "), details)
}

/// RESOURCE_EXHAUSTED with a `RetryInfo`.
pub fn exhausted(reason: &str, message: impl Into<String>, retry_after: Duration) -> Status {
    let mut details = details(reason);
    details.set_retry_info(Some(retry_after));
    Status::with_error_details(Code::ResourceExhausted, message, details)
}

/// The reason in a status's `ErrorInfo`.
pub fn reason(status: &Status) -> Option<String> {
    status.get_details_error_info().map(|info| info.reason)
}

/// Whether the same request may well succeed a little later. That does not make it safe to repeat.
pub fn is_transient(status: &Status) -> bool {
    match status.code() {
        Code::Unavailable | Code::DeadlineExceeded | Code::Aborted | Code::Cancelled => true,
        Code::ResourceExhausted => status.get_details_retry_info().is_some(),
        // A connection that breaks in mid-call is reported under these, with its error as source.
        Code::Unknown | Code::Internal => std::error::Error::source(status).is_some(),
        _ => false,
    }
}
