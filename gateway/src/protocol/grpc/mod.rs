//! gRPC on the wire. Of a request's headers only the credential and the deadline are read, and
//! none is passed on, so a client cannot supply identity metadata of its own.

mod reflection;

use std::convert::Infallible;
use std::io::Read;
use std::sync::Arc;

use axum::body::Body;
use bytes::{Buf, Bytes, BytesMut};
use flate2::read::MultiGzDecoder;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode, Version};
use http_body_util::BodyExt;
use reins_mesh::{Encoded, VERSION_HEADER};
use tonic::Status;
use tonic::codec::EncodeBody;

use super::{bearer, within_read_timeout};
use crate::gateway::Gateway;
use crate::limits::Admission;
use crate::methods;
use crate::pipeline::{self, Payload};

const GRPC: &str = "application/grpc";

/// The API and its reflection, under any path that has no route of its own.
pub(crate) fn routes(gateway: Arc<Gateway>) -> axum::Router {
    let api = tower::service_fn(move |request| {
        let response = serve(gateway.clone(), request);
        async { Ok::<_, Infallible>(response.await) }
    });
    axum::Router::new().merge(reflection::routes()).fallback_service(api)
}

async fn serve(gateway: Arc<Gateway>, request: Request<Body>) -> Response<Body> {
    let (head, body) = request.into_parts();
    let content_type = head.headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes);
    if !content_type.is_some_and(|value| value.starts_with(GRPC.as_bytes())) {
        let mut response = Response::new("This is a gRPC server.\n".into());
        *response.status_mut() = StatusCode::NOT_FOUND;
        return response;
    }
    // The call would run, and its status would be lost with the trailers.
    if head.version != Version::HTTP_2 {
        let mut response =
            Response::new("gRPC needs HTTP/2. Have the proxy in between use it.\n".into());
        *response.status_mut() = StatusCode::HTTP_VERSION_NOT_SUPPORTED;
        return response;
    }
    let is_gzip = head.headers.get("grpc-encoding").is_some_and(|name| name == "gzip");
    let request = pipeline::Request {
        credential: bearer(&head.headers),
        method: methods::find(head.uri.path()),
        message: Framed { body: tonic::body::Body::new(body), is_gzip },
        timeout: reins_mesh::grpc_timeout(&head.headers),
    };
    let mut response = match pipeline::handle(gateway, request).await {
        Ok(messages) => {
            let body = EncodeBody::new_server(Encoded, messages, None, Default::default(), None);
            let mut response = Response::new(Body::new(body));
            let headers = response.headers_mut();
            headers.insert(CONTENT_TYPE, HeaderValue::from_static(GRPC));
            headers.insert(VERSION_HEADER, HeaderValue::from_static(env!("CARGO_PKG_VERSION")));
            response
        }
        Err(status) => status.into_http(),
    };
    response
        .headers_mut()
        .insert("grpc-accept-encoding", HeaderValue::from_static("identity,gzip"));
    response
}

/// A body with one message. Its length comes first, so one that is too large is refused unread.
struct Framed {
    body: tonic::body::Body,
    is_gzip: bool,
}

impl Payload for Framed {
    async fn read(self, admission: &mut Admission) -> Result<Bytes, Status> {
        const PREFIX: usize = 5;
        let Self { mut body, is_gzip } = self;
        let read = async {
            let mut buffer = BytesMut::new();
            fill(&mut buffer, &mut body, PREFIX).await?;
            let is_compressed = buffer.get_u8() != 0;
            if is_compressed && !is_gzip {
                return Err(Status::unimplemented("requests may be compressed only with gzip"));
            }
            let length = buffer.get_u32();
            admission.reserve(length)?;
            fill(&mut buffer, &mut body, length as usize).await?;
            // Leaving the end of the body unread would reset the stream.
            if buffer.len() > length as usize || body.frame().await.is_some_and(has_data) {
                return Err(Status::invalid_argument("send exactly one request message"));
            }
            if is_compressed { decompress(&buffer, admission) } else { Ok(buffer.freeze()) }
        };
        within_read_timeout(read).await?
    }
}

/// Stops at the limit on a request's size, which applies to the message as it is unpacked.
fn decompress(packed: &[u8], admission: &mut Admission) -> Result<Bytes, Status> {
    let mut message = Vec::new();
    let mut unpacked =
        MultiGzDecoder::new(packed).take(u64::from(admission.max_request_bytes()) + 1);
    unpacked.read_to_end(&mut message).map_err(|error| {
        Status::invalid_argument(format!("the request is not valid gzip: {error}"))
    })?;
    admission.reserve(message.len().try_into().unwrap_or(u32::MAX))?;
    Ok(message.into())
}

fn has_data(frame: Result<http_body::Frame<Bytes>, Status>) -> bool {
    frame.is_ok_and(|frame| frame.data_ref().is_some_and(|data| !data.is_empty()))
}

async fn fill(
    buffer: &mut BytesMut,
    body: &mut tonic::body::Body,
    length: usize,
) -> Result<(), Status> {
    while buffer.len() < length {
        let cut_short = || Status::invalid_argument("the request ended before its message did");
        if let Some(data) = body.frame().await.ok_or_else(cut_short)??.data_ref() {
            buffer.extend_from_slice(data);
        }
    }
    Ok(())
}
