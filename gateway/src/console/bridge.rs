//! The public API in its proto3 JSON mapping, for the holder of a session. A stream is one JSON
//! object to a line: `{"message": ...}`, or `{"error": ...}` as its last.

use std::convert::Infallible;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use bytes::{BufMut, Bytes};
use futures::StreamExt;
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use http_body_util::Full;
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
use crate::api::{self, Effect, Rpc};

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
    let principal = gateway.identities.recognise(&credential).await?;
    let rpc = api::find(&format!("/reins.v1.{service}/{method}")).filter(|rpc| is_offered(rpc));
    let rpc = rpc.ok_or_else(|| {
        error::status(
            Code::Unimplemented,
            "UNKNOWN_RPC",
            "the console has no such method; use gRPC",
        )
    })?;
    let request = to_grpc(rpc, &read_body(body).await?)?;

    let name = rpc.path.path().trim_start_matches('/');
    let span = info_span!("console", otel.name = name, otel.kind = "server", tenant = Empty);
    let messages = crate::call::handle(gateway, Some(principal), request).instrument(span).await?;
    let mut messages = messages.map(|message| to_json(rpc, message?));
    if !rpc.method.is_server_streaming() {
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
fn is_offered(rpc: &Rpc) -> bool {
    rpc.effect != Effect::Change || rpc.method.name() == "SubmitFeedback"
}

fn to_grpc(rpc: &Rpc, json: &[u8]) -> Result<http::Request<tonic::body::Body>, Status> {
    let json: Value = serde_json::from_slice(json).map_err(malformed)?;
    let message = DynamicMessage::deserialize(rpc.method.input(), json).map_err(malformed)?;
    let mut frame = vec![0];
    frame.put_u32(message.encoded_len() as u32);
    frame.extend(message.encode_to_vec());
    let mut request = http::Request::new(tonic::body::Body::new(Full::new(Bytes::from(frame))));
    *request.uri_mut() = rpc.path.clone().into();
    Ok(request)
}

/// With every default spelled out and 64-bit integers as numbers, which is simplest for a page.
fn to_json(rpc: &Rpc, encoded: Bytes) -> Result<Value, Status> {
    let options =
        SerializeOptions::new().skip_default_fields(false).stringify_64_bit_integers(false);
    (DynamicMessage::decode(rpc.method.output(), encoded).ok())
        .and_then(|it| it.serialize_with_options(serde_json::value::Serializer, &options).ok())
        .ok_or_else(|| Status::internal("a response has no JSON form"))
}
