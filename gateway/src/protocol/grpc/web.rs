//! gRPC-Web: gRPC for browsers, with its trailers in the body.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use reins_mesh::VERSION_HEADER;
use tonic::Status;

use crate::gateway::Gateway;
use crate::limits::Admission;
use crate::message::malformed;
use crate::methods;
use crate::pipeline::{self, Payload};
use crate::protocol::body::{Framed, Whole, put_frame};
use crate::protocol::codec::Codec;
use crate::protocol::header::{bearer, essence};
use crate::protocol::observed::{self, BATCH};

/// The flag of the frame that holds the trailers.
const TRAILERS: u8 = 0x80;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Proto,
    Json,
    /// Protobuf frames in base64.
    Text,
}

impl Format {
    pub fn of(content_type: &str) -> Option<Self> {
        match essence(content_type).strip_prefix("application/grpc-web")? {
            "" | "+proto" => Some(Self::Proto),
            "+json" => Some(Self::Json),
            "-text" | "-text+proto" => Some(Self::Text),
            _ => None,
        }
    }

    fn content_type(self) -> &'static str {
        match self {
            Self::Proto => "application/grpc-web+proto",
            Self::Json => "application/grpc-web+json",
            Self::Text => "application/grpc-web-text+proto",
        }
    }

    fn chunk(self, frames: Vec<u8>) -> Result<Bytes, Infallible> {
        Ok(if self == Self::Text { BASE64_STANDARD.encode(frames).into() } else { frames.into() })
    }
}

pub(crate) async fn serve(gateway: Arc<Gateway>, format: Format, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let (headers, method) = (&head.headers, methods::find(head.uri.path()));
    let codec = if format == Format::Json { Codec::json(headers) } else { Codec::Proto };
    let request = pipeline::Request {
        credential: bearer(headers),
        method,
        message: codec.request(method, WebBody { body, headers, format }),
        timeout: reins_mesh::grpc_timeout(headers),
    };
    let messages = observed::handle(gateway, "grpc-web", headers, request).await;
    let mut batches =
        messages.unwrap_or_else(|status| stream::iter([Err(status)]).boxed()).ready_chunks(BATCH);
    let chunks = async_stream::stream! {
        let (mut frames, mut ending) = (Vec::new(), Ok(()));
        while let Some(batch) = batches.next().await {
            ending = codec.put_frames(&mut frames, method, batch);
            if ending.is_err() {
                break;
            }
            yield format.chunk(std::mem::take(&mut frames));
        }
        put_frame(&mut frames, TRAILERS, &trailers(&ending.err().unwrap_or_else(|| Status::ok(""))));
        yield format.chunk(frames);
    };
    let headers = [
        (CONTENT_TYPE.as_str(), format.content_type()),
        (VERSION_HEADER, env!("CARGO_PKG_VERSION")),
    ];
    (headers, Body::from_stream(chunks)).into_response()
}

fn trailers(status: &Status) -> Vec<u8> {
    let mut fields = HeaderMap::new();
    // It escapes the message and encodes the details, so no value is invalid.
    let _ = status.add_header(&mut fields);
    let lines = fields
        .iter()
        .map(|(name, value)| [name.as_ref(), b": ".as_slice(), value.as_bytes(), b"\r\n"].concat());
    lines.flatten().collect()
}

struct WebBody<'a> {
    body: Body,
    headers: &'a HeaderMap,
    format: Format,
}

impl Payload for WebBody<'_> {
    async fn read(self, admission: &mut Admission) -> Result<Bytes, Status> {
        let Self { mut body, headers, format } = self;
        if format == Format::Text {
            let text = Whole::new(body, headers).read(admission).await?;
            body = BASE64_STANDARD.decode(text.trim_ascii()).map_err(malformed)?.into();
        }
        Framed::new(body, headers, "grpc-encoding").read(admission).await
    }
}
