//! An embedding endpoint, tools and a model that take next to no time themselves, so that only the mesh is timed.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use axum::body::Body;
use axum::extract::DefaultBodyLimit;
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Json, Router};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::mesh::Mesh;

const DIMENSIONS: usize = 384;
pub const WORDS: usize = 300;

/// Returns the base URL.
pub async fn serve() -> Result<String> {
    let routes = Router::new()
        .route("/embeddings", post(noise))
        .route("/tool", post(async || "ok"))
        .route("/slow", post(|| tokio::time::sleep(Duration::from_secs(10))))
        .route("/large", post(large_result))
        .route("/talking/chat/completions", post(talk))
        .route("/chat/completions", post(reply).layer(DefaultBodyLimit::disable()));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(url)
}

/// A mesh whose embeddings are noise, so that all of a search counts but the embedding itself.
pub async fn mesh_with_noise(reins: &Path) -> Result<Mesh> {
    let url = serve().await?;
    Mesh::start(reins, &[("REINS_EMBEDDING_MODEL", "noise"), ("REINS_EMBEDDING_URL", &url)]).await
}

/// No two are the same, since memory counts the tokens of a text only once.
async fn large_result() -> String {
    fastrand::u64(..).to_string() + &" the order was shipped".repeat(700)
}

async fn noise(Json(request): Json<Value>) -> Json<Value> {
    let vector = || Vec::from_iter((0..DIMENSIONS).map(|_| fastrand::i8(..)));
    let texts = 0..request["input"].as_array().map_or(1, Vec::len);
    let data = texts.map(|index| json!({"index": index, "embedding": vector()}));
    Json(json!({"data": Value::from_iter(data)}))
}

/// Does as the user says, in words such as `steps=3 tool=lookup delay=500`. It counts its steps by
/// the ids of its calls, so it also gets through summaries.
async fn reply(request: String) -> impl IntoResponse {
    let setting = |name: &str| {
        let (_, rest) = request.rsplit_once(name)?;
        rest.split(|c: char| !c.is_ascii_alphanumeric()).next()
    };
    let number = |name| setting(name).and_then(|it| it.parse::<u64>().ok()).unwrap_or(0);
    if let delay @ 1.. = number("delay=") {
        tokio::time::sleep(Duration::from_millis(delay)).await;
    }
    let next = number(r#""call_n"#) + 1;
    let choice = if next <= number("steps=") && request.contains(r#""tools":"#) {
        let tool = format!(
            "{}_{}",
            setting("tool=").unwrap_or("lookup"),
            setting("user=").unwrap_or_default()
        );
        let function = json!({"name": tool, "arguments": json!({"key": next}).to_string()});
        let call = json!({"index": 0, "id": format!("call_n{next}"), "function": function});
        json!({"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"})
    } else {
        json!({"delta": {"content": "Done."}, "finish_reason": "stop"})
    };
    let events = format!(
        "data: {}\n\ndata: [DONE]\n\n",
        json!({"choices": [choice], "usage": {"prompt_tokens": request.len() / 5, "completion_tokens": 20}})
    );
    ([("content-type", "text/event-stream")], events)
}

/// Streams an answer of [`WORDS`] words, at the pace of a fast model.
async fn talk() -> impl IntoResponse {
    let event = |choice: Value| format!("data: {}\n\n", json!({"choices": [choice]}));
    let words = stream::iter(0..WORDS).then(move |_| async move {
        tokio::time::sleep(Duration::from_millis(5)).await;
        event(json!({"delta": {"content": "word "}}))
    });
    let end = event(json!({"delta": {}, "finish_reason": "stop"})) + "data: [DONE]\n\n";
    let events = words.chain(stream::iter([end])).map(Ok::<_, Infallible>);
    ([("content-type", "text/event-stream")], Body::from_stream(events))
}

/// Serves from a thread of its own, so that a busy client does not hold its answers up.
pub async fn serve_apart() -> Result<String> {
    let (send, url) = tokio::sync::oneshot::channel();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    std::thread::spawn(move || {
        runtime.block_on(async {
            let _ = send.send(serve().await);
            std::future::pending::<()>().await;
        });
    });
    url.await?
}
