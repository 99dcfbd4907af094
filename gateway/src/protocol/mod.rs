//! The ways in. Each translates its own wire format for the pipeline, and has no policy of its own.

mod body;
mod codec;
mod connect;
mod connect_error;
pub(crate) mod console;
mod cors;
mod grpc;
mod header;
mod loopback;
mod observed;
mod openai;
mod trigger;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use http::header::CONTENT_TYPE;
use http::{Method, StatusCode};

use self::loopback::Transport;
pub use self::openai::read_openai_body;
use crate::config::Config;
use crate::gateway::Gateway;

/// Starts the plain listener, if there is to be one, and returns the routes for the TLS listener.
pub(crate) async fn start(gateway: Arc<Gateway>, config: &Config) -> anyhow::Result<Router> {
    let listener = match config.console_listen {
        Some(address) => Some(loopback::bind(address).await?),
        None => None,
    };
    let plain_address = listener.as_ref().map(|listener| listener.local_addr()).transpose()?;
    let routes = |transport: Transport| {
        let api = openai::routes().fallback(rpc).with_state(gateway.clone());
        cors::allow(api, &config.allowed_origins)
            .merge(trigger::routes().with_state(gateway.clone()))
            .merge(console::routes(gateway.clone(), plain_address))
            .layer(Extension(transport))
    };
    if let Some(listener) = listener {
        let shutdown = gateway.node.shutdown().clone();
        tokio::spawn(loopback::serve(listener, routes(Transport::Loopback), shutdown));
    }
    Ok(grpc::reflection::routes().merge(routes(Transport::Tls)))
}

/// Serves a path that has no route of its own. The content type tells the protocols of RPCs apart.
async fn rpc(
    State(gateway): State<Arc<Gateway>>,
    Extension(transport): Extension<Transport>,
    request: Request,
) -> Response {
    let content_type = header::text(request.headers(), CONTENT_TYPE).unwrap_or_default();
    if reins_mesh::is_grpc(content_type.as_bytes()) && transport == Transport::Tls {
        grpc::serve(gateway, request).await
    } else if let Some(format) = grpc::web::Format::of(content_type) {
        grpc::web::serve(gateway, format, request).await
    } else if reins_mesh::is_grpc(content_type.as_bytes())
        || !request.uri().path().starts_with("/reins.")
    {
        let routes = "Reins serves RPCs under /reins.v1.SERVICE/METHOD, gRPC only with TLS. The OpenAI \
                      API is under /v1, and the console is at /console/.\n";
        (StatusCode::NOT_FOUND, routes).into_response()
    } else if request.method() != Method::POST {
        (StatusCode::METHOD_NOT_ALLOWED, [("allow", "POST")], "An RPC is a POST.\n").into_response()
    } else {
        connect::serve(gateway, transport, request).await
    }
}
