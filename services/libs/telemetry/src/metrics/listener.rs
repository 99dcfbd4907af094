//! The plain HTTP listener for Prometheus and for probes.

use std::io;
use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use futures::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio::net::TcpListener;

/// Past this, a scrape reports the earlier values: metrics matter most when a database hangs.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(2);

type Refresh = Box<dyn Fn() -> BoxFuture<'static, ()> + Send>;

static REFRESHES: Mutex<Vec<Refresh>> = Mutex::new(Vec::new());

/// Runs `refresh` before each scrape, to set gauges that would be costly to keep up to date.
pub fn on_scrape<F>(refresh: impl Fn() -> F + Send + 'static)
where
    F: Future<Output = ()> + Send + 'static,
{
    REFRESHES.lock().push(Box::new(move || Box::pin(refresh())));
}

/// Answers `/metrics`, `/livez` and `/readyz` until the future is dropped.
pub async fn serve(
    listener: TcpListener,
    ready: impl Fn() -> bool + Clone + Send + Sync + 'static,
) -> io::Result<()> {
    let readiness = async move || {
        if ready() {
            (StatusCode::OK, "ready\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
        }
    };
    let routes = Router::new()
        .route("/metrics", get(scrape))
        .route("/livez", get(async || "alive\n"))
        .route("/readyz", get(|| async move { readiness().await }));
    axum::serve(listener, routes).await
}

async fn scrape() -> impl IntoResponse {
    super::process::refresh();
    let refreshes = join_all(REFRESHES.lock().iter().map(|refresh| refresh()));
    if tokio::time::timeout(REFRESH_TIMEOUT, refreshes).await.is_err() {
        tracing::warn!("some gauges are stale, since refreshing them timed out");
    }
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], super::render())
}
