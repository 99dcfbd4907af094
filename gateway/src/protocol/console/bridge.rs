//! The public API in its proto3 JSON mapping, for the holder of a session. A stream is one JSON
//! object to a line: `{"message": ...}`, or `{"error": ...}` as its last.

use std::convert::Infallible;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::StreamExt;
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use prost::Message;
use prost_reflect::{DynamicMessage, SerializeOptions};
use reins_mesh::error;
use serde_json::{Value, json};
use tonic::{Code, Status};
use tracing::field::Empty;
use tracing::{Instrument, info_span};

use super::browser::Transport;
use super::failure::Failure;
use super::{Console, malformed, read_body, sign_in};
use crate::methods::{self, Effect, Method};
use crate::pipeline::{self, Request};

/// A page then resumes from its cursor, which shows that it still has its session.
const STREAM_LIFETIME: Duration = Duration::from_mins(5);

pub(super) async fn call(
    State(Console { gateway, .. }): State<Console>,
    Extension(transport): Extension<Transport>,
    Path((service, method)): Path<(String, String)>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Failure> {
    let credential = sign_in::session(transport, &headers)?.read(&gateway.db).await?;
    let method =
        methods::find(&format!("/reins.v1.{service}/{method}")).filter(|method| is_offered(method));
    let method = method.ok_or_else(|| {
        error::status(
            Code::Unimplemented,
            "UNKNOWN_RPC",
            "the console has no such method; use gRPC",
        )
    })?;
    let message = from_json(method, &read_body(body).await?)?;
    let request =
        Request { credential: Some(&credential), method: Some(method), message, timeout: None };

    let name = method.path.path().trim_start_matches('/');
    let span = info_span!("console", otel.name = name, otel.kind = "server", tenant = Empty);
    let messages = pipeline::handle(gateway, request).instrument(span).await?;
    let mut messages = messages.map(|message| to_json(method, message?));
    if !method.descriptor.is_server_streaming() {
        let response = messages.next().await.ok_or_else(|| Status::internal("no response"))?;
        return Ok(axum::Json(response?).into_response());
    }
    let lines = messages.take_until(tokio::time::sleep(STREAM_LIFETIME)).map(|message| {
        let line = message.map_or_else(|end| Failure(end).to_json(), |it| json!({"message": it}));
        Ok::<_, Infallible>(format!("{line}\n"))
    });
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}

/// A session reads, starts and steers runs, and gives feedback. It cannot make a key that would
/// outlast it, nor change configuration.
fn is_offered(method: &Method) -> bool {
    method.effect != Effect::Change || method.descriptor.name() == "SubmitFeedback"
}

fn from_json(method: &Method, json: &[u8]) -> Result<Bytes, Status> {
    let json: Value = serde_json::from_slice(json).map_err(malformed)?;
    let message =
        DynamicMessage::deserialize(method.descriptor.input(), json).map_err(malformed)?;
    Ok(message.encode_to_vec().into())
}

/// With every default spelled out and 64-bit integers as numbers, which is simplest for a page.
fn to_json(method: &Method, encoded: Bytes) -> Result<Value, Status> {
    let options =
        SerializeOptions::new().skip_default_fields(false).stringify_64_bit_integers(false);
    (DynamicMessage::decode(method.descriptor.output(), encoded).ok())
        .and_then(|it| it.serialize_with_options(serde_json::value::Serializer, &options).ok())
        .ok_or_else(|| Status::internal("a response has no JSON form"))
}
