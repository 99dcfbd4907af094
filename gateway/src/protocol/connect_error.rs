//! A status in the form of the Connect protocol, which the console's own routes use too.

use axum::Json;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use http::StatusCode;
use prost::Message;
use reins_mesh::error;
use serde_json::{Value, json};
use tonic::{Code, Status};

pub(super) struct ConnectError(pub Status);

impl From<Status> for ConnectError {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl ConnectError {
    /// The code's name, and the HTTP status that the protocol gives it.
    fn code(&self) -> (&'static str, u16) {
        match self.0.code() {
            Code::Cancelled => ("canceled", 499),
            Code::Ok | Code::Unknown => ("unknown", 500),
            Code::InvalidArgument => ("invalid_argument", 400),
            Code::DeadlineExceeded => ("deadline_exceeded", 504),
            Code::NotFound => ("not_found", 404),
            Code::AlreadyExists => ("already_exists", 409),
            Code::PermissionDenied => ("permission_denied", 403),
            Code::ResourceExhausted => ("resource_exhausted", 429),
            Code::FailedPrecondition => ("failed_precondition", 400),
            Code::Aborted => ("aborted", 409),
            Code::OutOfRange => ("out_of_range", 400),
            Code::Unimplemented => ("unimplemented", 501),
            Code::Internal => ("internal", 500),
            Code::Unavailable => ("unavailable", 503),
            Code::DataLoss => ("data_loss", 500),
            Code::Unauthenticated => ("unauthenticated", 401),
        }
    }

    /// The `ErrorInfo` also comes as JSON, so that a client without protobuf has its reason.
    pub fn to_json(&self) -> Value {
        let details = tonic_types::Status::decode(self.0.details()).unwrap_or_default().details;
        let details = details.into_iter().map(|any| {
            let name = any.type_url.rsplit('/').next().unwrap_or_default();
            let mut detail =
                json!({"type": name, "value": BASE64_STANDARD_NO_PAD.encode(&any.value)});
            if name == "google.rpc.ErrorInfo" {
                detail["debug"] =
                    json!({"reason": error::reason(&self.0), "domain": error::DOMAIN});
            }
            detail
        });
        json!({"code": self.code().0, "message": self.0.message(), "details": Vec::from_iter(details)})
    }
}

impl IntoResponse for ConnectError {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.code().1).expect("each is a valid status");
        (status, super::header::retry_after(&self.0), Json(self.to_json())).into_response()
    }
}
