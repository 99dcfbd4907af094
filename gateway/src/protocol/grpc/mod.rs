//! gRPC on the wire. Of a request's headers only the credential and the deadline are read, and
//! none is passed on, so a client cannot supply identity metadata of its own.

pub(super) mod reflection;
pub(super) mod web;

use std::sync::Arc;

use axum::body::Body;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode, Version};
use reins_mesh::{Encoded, VERSION_HEADER};
use tonic::codec::EncodeBody;

use super::body::Framed;
use super::header::bearer;
use crate::gateway::Gateway;
use crate::{methods, pipeline};

const GRPC: &str = "application/grpc";

pub(super) async fn serve(gateway: Arc<Gateway>, request: Request<Body>) -> Response<Body> {
    let (head, body) = request.into_parts();
    // The call would run, and its status would be lost with the trailers.
    if head.version != Version::HTTP_2 {
        let mut response =
            Response::new("gRPC needs HTTP/2. Have the proxy in between use it.\n".into());
        *response.status_mut() = StatusCode::HTTP_VERSION_NOT_SUPPORTED;
        return response;
    }
    let request = pipeline::Request {
        credential: bearer(&head.headers),
        method: methods::find(head.uri.path()),
        message: Framed::new(body, &head.headers, "grpc-encoding"),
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
