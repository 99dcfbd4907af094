//! The files that a browser loads, embedded in the binary as they are written.

use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use http::{StatusCode, Uri};

macro_rules! embed {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("assets/", $name)))),*] };
}

static ASSETS: &[(&str, &str)] = embed![
    "api.js",
    "calls.js",
    "conversation.js",
    "dom.js",
    "format.js",
    "i18n.js",
    "icon.svg",
    "inbox.js",
    "index.html",
    "journal.js",
    "locales/zh.js",
    "main.js",
    "markdown.js",
    "pages/agents.js",
    "pages/chat.js",
    "pages/compare.js",
    "pages/deliveries.js",
    "pages/documents.js",
    "pages/experiments.js",
    "pages/fork.js",
    "pages/inbox.js",
    "pages/memories.js",
    "pages/overview.js",
    "pages/quality.js",
    "pages/run.js",
    "pages/runs.js",
    "pages/schedules.js",
    "pages/sign-in.js",
    "pages/tools.js",
    "pages/usage.js",
    "parts/action.js",
    "parts/alerts.js",
    "parts/attachments.js",
    "parts/call.js",
    "parts/chart.js",
    "parts/chat-log.js",
    "parts/composer.js",
    "parts/context.js",
    "parts/differences.js",
    "parts/exact.js",
    "parts/feedback.js",
    "parts/fork-form.js",
    "parts/icons.js",
    "parts/inspector.js",
    "parts/panel.js",
    "parts/pending-card.js",
    "parts/pending.js",
    "parts/schema-form.js",
    "parts/settings.js",
    "parts/shell.js",
    "parts/transcript.js",
    "parts/turn.js",
    "parts/waterfall.js",
    "parts/widgets.js",
    "periods.js",
    "scale.js",
    "session.js",
    "spans.js",
    "styles/base.css",
    "styles/chat.css",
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
