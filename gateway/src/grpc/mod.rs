//! gRPC on the wire. Of a request's headers only the credential and the deadline are read, and
//! none is passed on, so a client cannot supply identity metadata of its own.

mod reflection;

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures::future::BoxFuture;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::BodyExt;
use tonic::Status;
use tonic::body::Body;
use tonic::codec::EncodeBody;
use tower::ServiceExt;

use crate::limits::Admission;
use crate::{Gateway, call};

const GRPC: &str = "application/grpc";
/// How long a client may take to send its request.
pub(crate) const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// The public API as a tower service.
#[derive(Clone)]
pub(crate) struct Door(pub Arc<Gateway>);

impl Door {
    /// The API and its reflection, under any path that has no route of its own.
    pub fn routes(self) -> axum::Router {
        let door = self.map_request(|request: Request<axum::body::Body>| request.map(Body::new));
        axum::Router::new().merge(reflection::routes()).fallback_service(door)
    }

    async fn serve(self, request: Request<Body>) -> Response<Body> {
        let content_type = request.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes);
        if !content_type.is_some_and(|value| value.starts_with(GRPC.as_bytes())) {
            let mut response = Response::new(Body::new("This is a gRPC server.\n".to_owned()));
            *response.status_mut() = StatusCode::NOT_FOUND;
            return response;
        }
        match call::handle(self.0, None, request).await {
            Ok(messages) => {
                let body = EncodeBody::new_server(
                    reins_mesh::Encoded,
                    messages,
                    None,
                    Default::default(),
                    None,
                );
                let mut response = Response::new(Body::new(body));
                response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(GRPC));
                response
            }
            Err(status) => status.into_http(),
        }
    }
}

impl tower::Service<Request<Body>> for Door {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let door = self.clone();
        Box::pin(async move { Ok(door.serve(request).await) })
    }
}

/// Reads the request's one message. Its length comes first, so one that is too large is refused
/// before it is read.
pub(crate) async fn read_message(
    mut body: Body,
    admission: &mut Admission,
) -> Result<Bytes, Status> {
    const PREFIX: usize = 5;
    let read = async {
        let mut buffer = BytesMut::new();
        fill(&mut buffer, &mut body, PREFIX).await?;
        if buffer.get_u8() != 0 {
            return Err(Status::unimplemented("compressed requests are not supported"));
        }
        let length = buffer.get_u32();
        admission.reserve(length)?;
        fill(&mut buffer, &mut body, length as usize).await?;
        // Leaving the end of the body unread would reset the stream.
        if buffer.len() > length as usize || body.frame().await.is_some_and(has_data) {
            return Err(Status::invalid_argument("send exactly one request message"));
        }
        Ok(buffer.freeze())
    };
    let late = |_| Status::deadline_exceeded("the request did not arrive within a minute");
    tokio::time::timeout(READ_TIMEOUT, read).await.map_err(late)?
}

fn has_data(frame: Result<http_body::Frame<Bytes>, Status>) -> bool {
    frame.is_ok_and(|frame| frame.data_ref().is_some_and(|data| !data.is_empty()))
}

async fn fill(buffer: &mut BytesMut, body: &mut Body, length: usize) -> Result<(), Status> {
    while buffer.len() < length {
        let cut_short = || Status::invalid_argument("the request ended before its message did");
        if let Some(data) = body.frame().await.ok_or_else(cut_short)??.data_ref() {
            buffer.extend_from_slice(data);
        }
    }
    Ok(())
}
