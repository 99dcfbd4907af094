//! Who a request is from: the service on the other end, and the user that it acts for.

use http::HeaderMap;
use prost::Message;
use reins_fair::Flow;
use reins_proto::v1::Caller;
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::{Request, Status};
use tracing::Span;

use crate::Service;

/// The metadata that carries an encoded [`Caller`] between services.
pub const CALLER_METADATA: &str = "reins-caller-bin";

/// A request that is made for `caller`.
pub fn request<T>(caller: &Caller, message: T) -> Request<T> {
    let mut request = Request::new(message);
    let encoded = MetadataValue::from_bytes(&caller.encode_to_vec());
    request.metadata_mut().insert_bin(CALLER_METADATA, encoded);
    request
}

/// The caller that a request from another service is made for.
pub fn caller<T>(request: &Request<T>) -> Result<Caller, Status> {
    (request.metadata().get_bin(CALLER_METADATA))
        .and_then(|encoded| Caller::decode(encoded.to_bytes().ok()?).ok())
        .filter(|caller| !caller.tenant.is_empty())
        .inspect(|caller| _ = Span::current().record("tenant", &caller.tenant))
        .ok_or_else(|| {
            Status::unauthenticated(format!("the request has no valid `{CALLER_METADATA}`"))
        })
}

/// Whose share the work for a caller is taken from.
pub fn flow(caller: &Caller) -> Flow {
    Flow::new(&caller.tenant, &caller.user)
}

/// The flow of a request from another service. One that names no caller is background work.
pub(crate) fn flow_of(headers: &HeaderMap) -> Flow {
    let caller = headers.get(CALLER_METADATA).and_then(|value| {
        let name = http::HeaderName::from_static(CALLER_METADATA);
        let metadata = MetadataMap::from_headers(HeaderMap::from_iter([(name, value.clone())]));
        Caller::decode(metadata.get_bin(CALLER_METADATA)?.to_bytes().ok()?).ok()
    });
    caller.as_ref().map(flow).unwrap_or_default()
}

/// The service whose certificate a request came with.
pub fn peer<T>(request: &Request<T>) -> Option<Service> {
    request.extensions().get().copied()
}
