//! The ways in. Each translates its own wire format for the pipeline, and has no policy of its own.

pub(crate) mod console;
pub(crate) mod grpc;

use std::time::Duration;

use http::HeaderMap;
use tonic::Status;

/// How long a client may take to send its request.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

async fn within_read_timeout<T>(read: impl Future<Output = T>) -> Result<T, Status> {
    let late = |_| Status::deadline_exceeded("the request did not arrive within a minute");
    tokio::time::timeout(READ_TIMEOUT, read).await.map_err(late)
}

/// The credential in an `authorization` header.
fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) =
        headers.get(http::header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
