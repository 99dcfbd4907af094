//! The headers that several protocols share.

use http::HeaderMap;
use http::header::{AUTHORIZATION, AsHeaderName};
use tonic::Status;
use tonic_types::StatusExt;

/// A header's value, if it is UTF-8.
pub(super) fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok()
}

/// The credential in an `authorization` header.
pub(super) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = text(headers, AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// `Retry-After`, for a refusal that says how long to wait.
pub(super) fn retry_after(status: &Status) -> Option<[(&'static str, String); 1]> {
    let delay = status.get_details_retry_info()?.retry_delay?;
    Some([("retry-after", delay.as_secs_f64().ceil().to_string())])
}

/// A content type without its parameters, in lower case.
pub(super) fn essence(content_type: &str) -> String {
    content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}
