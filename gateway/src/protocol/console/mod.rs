//! The web console: static pages, sessions, and a JSON bridge to the public API.
//!
//! The pages hold no authority. Whatever they show or do is a call of the public API in the name
//! of whoever signed in, and so is authorised, filtered and audited like any other.

mod assets;
mod bridge;
mod browser;
mod failure;
mod loopback;
mod sessions;
mod sign_in;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::response::Redirect;
use axum::routing::{get, post};
use axum::{Extension, Router, middleware};
use reins_mesh::error;
use tonic::{Code, Status};

use self::browser::Transport;
pub(crate) use self::sessions::TABLES;
use crate::gateway::Gateway;

const MAX_REQUEST_BYTES: usize = 1 << 20;

#[derive(Clone)]
struct Console {
    gateway: Arc<Gateway>,
    /// Where this replica serves the console in plain HTTP, if it does.
    loopback: Option<SocketAddr>,
}

/// Starts the plain listener, if there is to be one, and returns the routes for the TLS listener.
pub(crate) async fn start(
    gateway: Arc<Gateway>,
    loopback: Option<SocketAddr>,
) -> anyhow::Result<Router> {
    let mut console = Console { gateway, loopback: None };
    if let Some(address) = loopback {
        let listener = loopback::bind(address).await?;
        console.loopback = Some(listener.local_addr()?);
        let shutdown = console.gateway.node.shutdown().clone();
        tokio::spawn(loopback::serve(listener, console.routes(Transport::Loopback), shutdown));
    }
    Ok(console.routes(Transport::Tls))
}

impl Console {
    fn routes(&self, transport: Transport) -> Router {
        let home = || get(async || Redirect::temporary("/console/"));
        Router::new()
            .route("/console/links", post(sign_in::create_link))
            .route("/console/session", post(sign_in::begin).delete(sign_in::end))
            .route("/console/api/{service}/{method}", post(bridge::call))
            .route_layer(middleware::from_fn(browser::refuse_other_sites))
            .route("/", home())
            .route("/console", home())
            .route("/console/", get(assets::serve))
            .route("/console/{*asset}", get(assets::serve))
            .route_layer(middleware::map_response(browser::confine))
            .route_layer(Extension(transport))
            .with_state(self.clone())
    }
}

async fn read_body(body: Body) -> Result<Bytes, Status> {
    let read = axum::body::to_bytes(body, MAX_REQUEST_BYTES);
    super::within_read_timeout(read).await?.map_err(|_| {
        let message = "the console takes requests of up to 1 MiB; use the command line for more";
        error::status(Code::ResourceExhausted, "REQUEST_TOO_LARGE", message)
    })
}

fn malformed(cause: serde_json::Error) -> Status {
    error::status(Code::InvalidArgument, "MALFORMED_REQUEST", cause.to_string())
}
