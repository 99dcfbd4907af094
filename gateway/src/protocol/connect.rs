//! The Connect protocol: a unary call is a plain POST, and a stream is a series of frames.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, StatusCode};
use reins_mesh::{VERSION_HEADER, error};
use serde_json::json;
use tonic::{Code, Status};

use super::body::{Framed, Whole, put_frame};
use super::codec::Codec;
use super::connect_error::ConnectError;
use super::console::Session;
use super::header::{self, bearer, essence};
use super::loopback::Transport;
use super::observed::{self, BATCH};
use crate::gateway::Gateway;
use crate::methods::{self, Method};
use crate::pipeline::{self, Messages, Payload};

/// The flag of a stream's last frame.
const END_OF_STREAM: u8 = 2;

pub(super) async fn serve(
    gateway: Arc<Gateway>,
    transport: Transport,
    request: Request,
) -> Response {
    let (head, body) = request.into_parts();
    let (headers, method) = (&head.headers, methods::find(head.uri.path()));
    let content_type = essence(header::text(headers, CONTENT_TYPE).unwrap_or_default());
    let is_stream =
        method.map_or(content_type.contains("connect+"), |it| it.descriptor.is_server_streaming());
    let prefix = if is_stream { "application/connect+" } else { "application/" };
    let codec = match content_type.strip_prefix(prefix) {
        Some("json") => Codec::json(headers),
        Some("proto") => Codec::Proto,
        _ => return unsupported_type(prefix),
    };
    let call = Call { gateway, transport, headers, method, codec };
    let body = if is_stream {
        let messages = call.send(Framed::new(body, headers, "connect-content-encoding")).await;
        frames(messages.unwrap_or_else(|status| stream::iter([Err(status)]).boxed()), method, codec)
    } else {
        match call.unary(Whole::new(body, headers)).await {
            Ok(message) => message.into(),
            Err(status) => return ConnectError(status).into_response(),
        }
    };
    let headers =
        [(CONTENT_TYPE.as_str(), &*content_type), (VERSION_HEADER, env!("CARGO_PKG_VERSION"))];
    (headers, body).into_response()
}

struct Call<'a> {
    gateway: Arc<Gateway>,
    transport: Transport,
    headers: &'a HeaderMap,
    method: Option<&'static Method>,
    codec: Codec,
}

impl Call<'_> {
    async fn unary(self, payload: Whole) -> Result<Bytes, Status> {
        let (codec, method) = (self.codec, self.method);
        let response = self.send(payload).await?.next().await;
        codec.response(method, response.ok_or_else(|| Status::internal("no response"))??)
    }

    async fn send(self, payload: impl Payload + Send) -> Result<Messages, Status> {
        let Self { gateway, transport, headers, method, codec } = self;
        let session = Session::claimed_by(&gateway, transport, headers, method).await?;
        let request = pipeline::Request {
            credential: session.as_ref().map(Session::credential).or(bearer(headers)),
            method,
            message: codec.request(method, payload),
            timeout: timeout(headers)?,
        };
        let messages = observed::handle(gateway, "connectrpc", headers, request).await?;
        Ok(if session.is_some() { Session::limit(messages) } else { messages })
    }
}

fn timeout(headers: &HeaderMap) -> Result<Option<Duration>, Status> {
    const NAME: &str = "connect-timeout-ms";
    let millis = header::text(headers, NAME).map(str::parse::<u64>).transpose();
    let millis = millis.map_err(|_| error::invalid(NAME, "must be a number of milliseconds"))?;
    Ok(millis.map(|millis| Duration::from_millis(millis.min(u32::MAX.into()))))
}

fn frames(messages: Messages, method: Option<&'static Method>, codec: Codec) -> Body {
    let mut batches = messages.ready_chunks(BATCH);
    Body::from_stream(async_stream::stream! {
        let (mut frames, mut ending) = (Vec::new(), json!({}));
        while let Some(batch) = batches.next().await {
            if let Err(status) = codec.put_frames(&mut frames, method, batch) {
                ending["error"] = ConnectError(status).to_json();
                break;
            }
            yield Ok::<_, Infallible>(std::mem::take(&mut frames));
        }
        put_frame(&mut frames, END_OF_STREAM, ending.to_string().as_bytes());
        yield Ok(frames);
    })
}

fn unsupported_type(prefix: &str) -> Response {
    let message = format!("send this method `content-type: {prefix}json` or `{prefix}proto`");
    let refusal =
        ConnectError(error::status(Code::InvalidArgument, "UNSUPPORTED_CONTENT_TYPE", message));
    let accepted = [("accept-post", format!("{prefix}json, {prefix}proto"))];
    (StatusCode::UNSUPPORTED_MEDIA_TYPE, accepted, refusal).into_response()
}
