//! A status as an error of the OpenAI API.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use reins_mesh::error;
use serde_json::{Value, json};
use tonic::{Code, Status};
use tonic_types::StatusExt;

use crate::protocol::header::retry_after;

/// The fields of a run, and the parameters that they come from in Responses and in Chat Completions.
const PARAMETERS: &[(&str, [&str; 2])] = &[
    ("spec.after_run_id", ["previous_response_id", "messages"]),
    ("spec.agent", ["model", "model"]),
    ("spec.attachments", ["input", "messages"]),
    ("spec.client_tools", ["tools", "tools"]),
    ("spec.conversation_id", ["conversation", "conversation"]),
    ("spec.history", ["input", "messages"]),
    ("spec.input", ["input", "messages"]),
    ("spec.instructions", ["instructions", "messages"]),
    ("spec.labels", ["metadata", "metadata"]),
    ("spec.output_schema", ["text.format", "response_format"]),
    ("spec.sampling.max_output_tokens", ["max_output_tokens", "max_completion_tokens"]),
    ("spec.time_zone", ["x-reins-time-zone", "x-reins-time-zone"]),
    ("spec.without_tools", ["tool_choice", "tool_choice"]),
    ("on_behalf_of.user", ["user", "user"]),
];

pub(super) fn response(status: &Status, is_chat: bool) -> Response {
    // The SDKs repeat a request after most errors, unless they are told that it is of no use.
    let should_retry = [("x-should-retry", error::is_transient(status).to_string())];
    let body = Json(json!({"error": to_json(status, is_chat)}));
    (http_status(status), should_retry, retry_after(status), body).into_response()
}

pub(super) fn to_json(status: &Status, is_chat: bool) -> Value {
    let kind = match http_status(status).as_u16() {
        401 => "authentication_error",
        403 => "permission_error",
        429 => "rate_limit_error",
        500.. => "server_error",
        _ => "invalid_request_error",
    };
    let (mut message, mut param) = (status.message().to_owned(), None);
    if let Some(field) = wrong_field(status) {
        let known = PARAMETERS.iter().find(|(name, _)| field.starts_with(name));
        let name = known.map_or_else(
            || field.trim_start_matches("spec.").trim_start_matches("sampling."),
            |(_, names)| names[usize::from(is_chat)],
        );
        // Of the lists, only the tools are numbered as in the request.
        let name = format!("{name}{}", field.strip_prefix("spec.client_tools").unwrap_or_default());
        message = message.replacen(&field, &name, 1);
        param = Some(name);
    }
    let code = match error::reason(status).as_deref() {
        Some("RESOURCE_NOT_FOUND") => "model_not_found".to_owned(),
        Some("INVALID_KEY") => "invalid_api_key".to_owned(),
        reason => reason.unwrap_or(kind).to_ascii_lowercase(),
    };
    json!({"message": message, "type": kind, "param": param, "code": code})
}

/// The first field that a refusal names.
pub(super) fn wrong_field(status: &Status) -> Option<String> {
    Some(status.get_details_bad_request()?.field_violations.into_iter().next()?.field)
}

/// A conflict is a 400, since the SDKs repeat a request after a 409.
fn http_status(status: &Status) -> StatusCode {
    match status.code() {
        Code::InvalidArgument
        | Code::OutOfRange
        | Code::FailedPrecondition
        | Code::AlreadyExists
        | Code::Unimplemented => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::ResourceExhausted => match error::reason(status).as_deref() {
            Some("REQUEST_TOO_LARGE" | "JSON_TOO_DEEP") => StatusCode::PAYLOAD_TOO_LARGE,
            _ => StatusCode::TOO_MANY_REQUESTS,
        },
        _ if error::is_transient(status) => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
