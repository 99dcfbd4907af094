//! The gate between versions, on calls.
//!
//! A request that 0.1.0 would misread says that it may be compressed, although it is not. Reins
//! 0.1.0 accepts no compression, so it refuses the call unread. A later version takes the header
//! as a cue to check the request, and refuses in the same way if it cannot read all of it. Either
//! way the caller knows that nothing was done, and tries the next replica.

use std::convert::Infallible;

use bytes::Bytes;
use futures::StreamExt;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use reins_contract::{CURRENT, Contract, FIRST_RELEASE, Unknown};
use tonic::body::Body;
use tonic::codec::EncodeBody;
use tonic::service::Routes;
use tonic::{Code, Status, Streaming};
use tower::ServiceExt;

use crate::{Encoded, MAX_MESSAGE, Service, error};

const ENCODING: &str = "grpc-encoding";
const ACCEPTED_ENCODINGS: &str = "grpc-accept-encoding";
/// Sent by every version that has a gate of its own.
pub const VERSION_HEADER: &str = "reins-version";
/// The bytes before a message in a gRPC body.
const FRAME_PREFIX: usize = 5;

/// Reads a request's one message and sets the gate's headers. It also returns what 0.1.0 would
/// misread in it.
pub(crate) async fn declare(
    request: Request<Body>,
) -> Result<(Request<Full<Bytes>>, Option<Unknown>), Status> {
    let (mut head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let newer = check(&FIRST_RELEASE, head.uri.path(), &body).err();
    head.headers.insert(VERSION_HEADER, HeaderValue::from_static(env!("CARGO_PKG_VERSION")));
    if newer.is_some() {
        head.headers.insert(ENCODING, HeaderValue::from_static("gzip"));
    }
    Ok((Request::from_parts(head, Full::new(body)), newer))
}

/// Whether a response says that the replica cannot read the request.
pub(crate) fn is_refusal(response: &HeaderMap) -> bool {
    let code = response.get(Status::GRPC_STATUS).map(|code| Code::from_bytes(code.as_bytes()));
    code == Some(Code::Unimplemented) && response.contains_key(ACCEPTED_ENCODINGS)
}

/// Whether a call can go to another replica after [`cannot_read_row`]. A registry reads all that
/// it needs before it runs a tool.
pub(crate) fn is_safe_to_pass_on(service: Service, path: &str) -> bool {
    let method = path.rsplit('/').next().unwrap_or_default();
    service == Service::ToolRegistry || method.starts_with("Get") || method.starts_with("List")
}

/// Whether a response says that the replica cannot read what a newer one has stored. The second
/// message is how 0.1.0 reports that.
pub(crate) fn cannot_read_row(response: &HeaderMap) -> bool {
    Status::from_header_map(response).is_some_and(|status| {
        ["a newer version of Reins has stored", "a database query failed"]
            .iter()
            .any(|start| status.message().starts_with(start))
    })
}

pub fn too_old(service: Service, unknown: &Unknown) -> Status {
    let message = format!("the {service} is too old to read {unknown}; finish the upgrade");
    error::status(Code::Unavailable, "NEWER_VERSION", message)
}

/// Passes a call from `peer` to `routes`, unless one of the two sides would misread it.
pub(crate) async fn serve(routes: Routes, peer: Service, request: Request<Body>) -> Response<Body> {
    // Such a gateway passes on, in both directions and unfiltered, the fields that it does not know.
    let is_old_gateway =
        peer == Service::Gateway && !request.headers().contains_key(VERSION_HEADER);
    let outcome = if is_old_gateway {
        serve_old_gateway(routes, request).await
    } else if request.headers().contains_key(ENCODING) {
        serve_checked(routes, request).await
    } else {
        Ok(pass(routes, request).await)
    };
    outcome.unwrap_or_else(Status::into_http)
}

async fn serve_checked(routes: Routes, request: Request<Body>) -> Result<Response<Body>, Status> {
    let (mut request, checked) = read(request, &CURRENT).await?;
    if let Err(unknown) = checked {
        let mut refusal = Status::unimplemented(format!("this replica cannot read {unknown}"));
        refusal.metadata_mut().insert(ACCEPTED_ENCODINGS, "identity".parse().expect("it is ASCII"));
        return Err(refusal);
    }
    request.headers_mut().remove(ENCODING);
    Ok(pass(routes, request).await)
}

async fn serve_old_gateway(
    routes: Routes,
    request: Request<Body>,
) -> Result<Response<Body>, Status> {
    let too_old = |unknown| too_old(Service::Gateway, &unknown);
    let (request, checked) = read(request, &FIRST_RELEASE).await?;
    checked.map_err(too_old)?;
    let types = FIRST_RELEASE.method(request.uri().path());
    let response = pass(routes, request).await;
    let is_error = response.headers().contains_key(Status::GRPC_STATUS);
    let (Some((_, response_type)), false) = (types, is_error) else { return Ok(response) };

    let status = response.status();
    Ok(response.map(|body| {
        let messages = Streaming::new_response(Encoded, body, status, None, Some(MAX_MESSAGE));
        let pruned = messages.map(move |message| {
            let message = message?;
            let pruned = FIRST_RELEASE.prune(response_type, &message).map_err(too_old)?;
            Ok(pruned.map_or(message, Bytes::from))
        });
        Body::new(EncodeBody::new_server(Encoded, pruned, None, Default::default(), None))
    }))
}

async fn read(
    request: Request<Body>,
    contract: &Contract,
) -> Result<(Request<Body>, Result<(), Unknown>), Status> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, FRAME_PREFIX + MAX_MESSAGE).collect().await;
    let body = body.map_err(Status::from_error)?.to_bytes();
    let checked = check(contract, head.uri.path(), &body);
    Ok((Request::from_parts(head, Body::new(Full::new(body))), checked))
}

/// An RPC that a version lacks needs no check, since that version answers UNIMPLEMENTED.
fn check(contract: &Contract, path: &str, body: &[u8]) -> Result<(), Unknown> {
    let request = contract.method(path).zip(body.get(FRAME_PREFIX..));
    request.map_or(Ok(()), |((request_type, _), message)| contract.check(request_type, message))
}

async fn pass(routes: Routes, request: Request<Body>) -> Response<Body> {
    let Ok::<_, Infallible>(response) = routes.oneshot(request).await;
    response
}
