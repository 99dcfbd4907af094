//! The OpenAI API, with an agent as the model. Each request becomes calls of the public API.
//!
//! A request is read into a [`request::Request`], whichever of the two APIs it came by. [`turn`]
//! starts a run for it, or [`pause`] continues one that waits. A *response* is the part of that run's
//! journal up to its next pause or its end, which [`output`] turns into items. Nothing is stored here:
//! each id names a place in a journal.

mod chat;
mod client;
mod content;
mod error;
mod follower;
mod history;
mod ids;
mod models;
mod notice;
mod output;
mod params;
mod pause;
mod repeat;
mod request;
mod responses;
mod sse;
mod transcript;
mod turn;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::{MethodFilter, MethodRouter, any, on};
use reins_mesh::Served;
use reins_proto::v1::EarlierMessage;
use tonic::{Code, Status};
use tracing::Instrument;

use self::client::Client;
use self::params::Params;
use crate::gateway::Gateway;

pub(super) fn routes() -> Router<Arc<Gateway>> {
    use MethodFilter as M;
    Router::new()
        .route("/v1/responses", route(M::POST, "openai.responses.create", responses::create))
        .route("/v1/responses/{id}", route(M::GET, "openai.responses.get", responses::retrieve))
        .route(
            "/v1/responses/{id}/cancel",
            route(M::POST, "openai.responses.cancel", responses::cancel),
        )
        .route("/v1/chat/completions", route(M::POST, "openai.chat.create", chat::create))
        .route("/v1/models", route(M::GET, "openai.models.list", models::list))
        .route("/v1/models/{*id}", route(M::GET, "openai.models.get", models::retrieve))
        .route("/v1/{*rest}", any(no_such_route))
}

/// The messages in a body for Chat Completions, or else for Responses, as a run would get them.
pub fn read_openai_body(body: &[u8], is_chat: bool) -> Result<Vec<EarlierMessage>, Status> {
    let read = if is_chat { chat::read } else { responses::read };
    let request = read(&http::HeaderMap::new(), Params::parse(body)?)?;
    Ok(history::Reading::of(request.input)?.history)
}

/// `name` stands for the request in metrics and, unless it gets as far as an RPC, in the audit log.
fn route<F: Future<Output = Result<Response, Status>> + Send + 'static>(
    method: MethodFilter,
    name: &'static str,
    handler: fn(Arc<Client>, Params) -> F,
) -> MethodRouter<Arc<Gateway>> {
    let serve = move |State(gateway): State<Arc<Gateway>>, request: Request| async move {
        let mut served = Served::over("openai", Some(name), request.headers());
        let handling = async {
            let (client, params) = Client::open(gateway, name, request).await?;
            handler(client.clone(), params).await.map_err(|status| client.refuse(status))
        };
        let result = handling.instrument(served.span()).await;
        served.report(result.as_ref().map_or_else(Status::code, |_| Code::Ok));
        result.unwrap_or_else(|status| error::response(&status, name.contains("chat")))
    };
    on(method, serve).fallback(no_such_route)
}

async fn no_such_route() -> Response {
    let message = "Reins serves POST /v1/responses, GET /v1/responses/ID, POST /v1/responses/ID/cancel, \
                   POST /v1/chat/completions and GET /v1/models";
    error::response(&reins_mesh::error::status(Code::NotFound, "UNKNOWN_URL", message), false)
}
