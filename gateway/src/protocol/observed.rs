//! A call by Connect or gRPC-Web, with the span and the metrics that the server gives one by gRPC.

use std::sync::Arc;

use futures::StreamExt;
use http::HeaderMap;
use reins_mesh::Served;
use reins_mesh::error::invalid;
use tonic::{Code, Status};
use tracing::Instrument;

use crate::gateway::Gateway;
use crate::pipeline::{self, Messages, Payload, Request};

/// How many messages that are ready at once share one write.
pub(super) const BATCH: usize = 64;

pub(super) async fn handle(
    gateway: Arc<Gateway>,
    protocol: &'static str,
    headers: &HeaderMap,
    request: Request<'_, impl Payload>,
) -> Result<Messages, Status> {
    let method = request.method;
    let mut served = Served::over(protocol, method.map(|it| &it.path.path()[1..]), headers);
    // To ignore this header would be to act with the key's own rights and memories.
    let handled = if headers.contains_key("x-reins-user") {
        Err(invalid("x-reins-user", "is only for the OpenAI API; set `on_behalf_of`"))
    } else {
        pipeline::handle(gateway, request).instrument(served.span()).await
    };
    let mut messages = handled.inspect_err(|status| served.report(status.code()))?;
    if !method.is_some_and(|method| method.descriptor.is_server_streaming()) {
        served.report(Code::Ok);
        return Ok(messages);
    }
    Ok(Box::pin(async_stream::try_stream! {
        while let Some(message) = messages.next().await {
            yield message.inspect_err(|status| served.report(status.code()))?;
        }
        served.report(Code::Ok);
    }))
}
