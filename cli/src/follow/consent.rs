//! A user's consent at the terminal: the browser comes back to a listener on this machine.

use anyhow::{Context as _, Result};
use axum::http::Uri;
use reins_proto::v1::grant_service_client::GrantServiceClient;
use reins_proto::v1::{BeginConsentRequest, FinishConsentRequest, FinishConsentResponse};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};

use crate::client::Context;
use crate::output::{self, Style};

/// An authorisation server must know the redirect URL in advance, so the port does not vary.
pub const DEFAULT_PORT: u16 = 7445;

/// Returns the page on which the user gives consent.
pub async fn begin(cx: &Context, resource: &str, loopback_url: String) -> Result<String> {
    let request = BeginConsentRequest {
        resource: resource.into(),
        loopback_url,
        on_behalf_of: cx.on_behalf_of(),
    };
    Ok(GrantServiceClient::new(cx.connect().await?)
        .begin_consent(request)
        .await?
        .into_inner()
        .authorization_url)
}

pub async fn finish(cx: &Context, redirect_url: String) -> Result<FinishConsentResponse> {
    let request = FinishConsentRequest { redirect_url, on_behalf_of: cx.on_behalf_of() };
    Ok(GrantServiceClient::new(cx.connect().await?).finish_consent(request).await?.into_inner())
}

/// Prints the page to open, and waits until the browser is back.
pub async fn ask(cx: &Context, resource: &str, port: u16) -> Result<FinishConsentResponse> {
    let listener = TcpListener::bind(("127.0.0.1", port))
        .await
        .with_context(|| format!("cannot listen on port {port}"))?;
    let origin = format!("http://{}", listener.local_addr()?);
    let page = begin(cx, resource, format!("{origin}/callback")).await?;
    output::note(Style::Attention, "Open this page in a browser on this machine:");
    output::note(Style::Plain, &page);

    let (arrivals, mut arrived) = mpsc::channel(1);
    let callback = async move |uri: Uri| {
        let (answer, answered) = oneshot::channel::<&str>();
        let _ = arrivals.send((uri, answer)).await;
        answered.await.unwrap_or("Reins is no longer waiting.")
    };
    let (done, is_done) = oneshot::channel::<()>();
    let routes = axum::Router::new().route("/callback", axum::routing::get(callback));
    let server = tokio::spawn(
        axum::serve(listener, routes)
            .with_graceful_shutdown(async { drop(is_done.await) })
            .into_future(),
    );
    let (uri, answer) = arrived.recv().await.context("the listener has stopped")?;
    let finished = finish(cx, format!("{origin}{uri}")).await;
    let _ = answer.send(if finished.is_ok() {
        "Done. You can close this page."
    } else {
        "That failed. The terminal says why."
    });
    drop((done, arrived));
    // A browser may keep a spare connection open.
    let _ = tokio::time::timeout(std::time::Duration::from_secs(1), server).await;
    finished
}
