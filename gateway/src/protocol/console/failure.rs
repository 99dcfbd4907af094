//! A gRPC status as a page receives it.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use reins_mesh::error;
use serde_json::{Value, json};
use tonic::{Code, Status};

pub(super) struct Failure(pub Status);

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl Failure {
    fn http_status(&self) -> StatusCode {
        match self.0.code() {
            Code::InvalidArgument | Code::OutOfRange => StatusCode::BAD_REQUEST,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::NotFound | Code::Unimplemented => StatusCode::NOT_FOUND,
            Code::AlreadyExists | Code::FailedPrecondition => StatusCode::CONFLICT,
            Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
            _ if error::is_transient(&self.0) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    /// It repeats the HTTP status, since a stream that fails has sent its own already.
    pub fn to_json(&self) -> Value {
        let (status, reason) = (self.http_status().as_u16(), error::reason(&self.0));
        json!({"error": {"status": status, "reason": reason, "message": self.0.message()}})
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.http_status(), Json(self.to_json())).into_response()
    }
}
