//! The web console: static pages, and the sessions with which they call the public API by Connect.
//!
//! The pages hold no authority. Whatever they show or do is a call of the public API in the name
//! of whoever signed in, and so is authorised, filtered and audited like any other.

mod assets;
mod browser;
mod session;
mod sign_in;
mod tickets;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::response::Redirect;
use axum::routing::{get, post};
use axum::{Router, middleware};
use reins_mesh::error;
use tonic::{Code, Status};

pub(super) use self::session::Session;
pub(crate) use self::tickets::TABLES;
use super::body::within_read_timeout;
use crate::gateway::Gateway;

const MAX_SIGN_IN_BYTES: usize = 64 << 10;

#[derive(Clone)]
struct Console {
    gateway: Arc<Gateway>,
    /// Where this replica serves the console in plain HTTP, if it does.
    loopback: Option<SocketAddr>,
}

pub(super) fn routes(gateway: Arc<Gateway>, loopback: Option<SocketAddr>) -> Router {
    let home = || get(async || Redirect::temporary("/console/"));
    Router::new()
        .route("/console/links", post(sign_in::create_link))
        .route("/console/provider", post(sign_in::describe_provider))
        .route("/console/session", post(sign_in::begin).put(sign_in::renew).delete(sign_in::end))
        .route_layer(middleware::from_fn(browser::refuse_other_sites))
        .route("/", home())
        .route("/console", home())
        .route("/console/", get(assets::serve))
        .route("/console/{*asset}", get(assets::serve))
        .route_layer(middleware::map_response(browser::confine))
        .with_state(Console { gateway, loopback })
}

async fn read_body(body: Body) -> Result<Bytes, Status> {
    within_read_timeout(axum::body::to_bytes(body, MAX_SIGN_IN_BYTES)).await?.map_err(|_| {
        error::status(
            Code::ResourceExhausted,
            "REQUEST_TOO_LARGE",
            "a credential takes at most 64 KiB",
        )
    })
}
