//! The files that a browser loads, embedded in the binary as they are written.

use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use http::{StatusCode, Uri};

macro_rules! embed {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("assets/", $name)))),*] };
}

static ASSETS: &[(&str, &str)] = embed![
    "api.js",
    "dom.js",
    "format.js",
    "icon.svg",
    "index.html",
    "journal.js",
    "main.js",
    "pages/chat.js",
    "pages/compare.js",
    "pages/experiments.js",
    "pages/inbox.js",
    "pages/overview.js",
    "pages/quality.js",
    "pages/run.js",
    "pages/runs.js",
    "pages/sign-in.js",
    "parts/chart.js",
    "parts/feedback.js",
    "parts/inspector.js",
    "parts/pending.js",
    "parts/shell.js",
    "parts/waterfall.js",
    "parts/widgets.js",
    "spans.js",
    "styles/base.css",
    "styles/pages.css",
    "styles/trace.css",
    "styles/widgets.css",
];

pub(super) async fn serve(uri: Uri) -> Response {
    let name = uri.path().strip_prefix("/console/").filter(|name| !name.is_empty());
    let name = name.unwrap_or("index.html");
    let Some((_, content)) = ASSETS.iter().find(|(known, _)| *known == name) else {
        return (StatusCode::NOT_FOUND, "The console is at /console/.\n").into_response();
    };
    let media_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    ([(CONTENT_TYPE, media_type)], *content).into_response()
}
