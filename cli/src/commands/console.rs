//! `reins console`

use std::net::SocketAddr;

use anyhow::{Context as _, Result, anyhow, bail};
use axum::http::Request;
use axum::http::header::CONTENT_TYPE;
use serde::Deserialize;
use serde_json::json;
use tower::ServiceExt;

use crate::client::Context;
use crate::output::{self, Style};

const MAX_RESPONSE_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
#[serde(untagged)]
enum Response {
    Link { path: String, loopback: Option<SocketAddr> },
    Refusal { message: String },
}

pub async fn run(cx: &Context) -> Result<()> {
    let url = link(cx, cx.server.as_deref()).await?;
    if cx.json {
        output::print_json(&json!({"url": url}));
    } else {
        outln!("{url}");
        output::note(Style::Faint, "The link signs you in once, within 15 minutes.");
    }
    Ok(())
}

/// A one-time link that signs in with the credential of `cx`: to the TLS port of a `remote`
/// gateway, or else to the local one's plain listener.
pub async fn link(cx: &Context, remote: Option<&str>) -> Result<String> {
    let request = Request::post("/console/links").header(CONTENT_TYPE, "application/json");
    let response = cx.connect().await?.oneshot(request.body(tonic::body::Body::empty())?).await?;
    let body = axum::body::Body::new(response.into_body());
    let body = axum::body::to_bytes(body, MAX_RESPONSE_BYTES).await?;
    let response = serde_json::from_slice(&body)
        .map_err(|_| anyhow!("the server has no console; a proxy must pass /console/ on"))?;
    match (response, remote) {
        (Response::Refusal { message }, _) => bail!(message),
        (Response::Link { path, .. }, Some(server)) => {
            let server = server.trim_start_matches("https://").trim_end_matches('/');
            Ok(format!("https://{server}{path}"))
        }
        (Response::Link { path, loopback }, None) => {
            let address = loopback.context("the gateway has no --console-listen; use --server")?;
            Ok(format!("http://{address}{path}"))
        }
    }
}
