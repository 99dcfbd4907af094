//! A model and its tool, for the benchmarks that run an agent. It is a process of its own, so that its
//! CPU time counts for nobody.
//!
//! For the message `steps=N delay=MS`, the model calls `lookup` N times and then answers. It waits MS
//! before each reply, and streams as OpenAI's chat API does.

use std::convert::Infallible;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::body::Body;
use axum::extract::DefaultBodyLimit;
use axum::response::IntoResponse;
use axum::routing::post;
use axum::serve::ListenerExt;
use axum::{Json, Router};
use futures::stream;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpSocket;
use tokio::process::{Child, Command};

const ANSWER_WORDS: usize = 20;
const BACKLOG: u32 = 16_384;

/// Starts the server, which ends when the child is dropped, and returns its URL.
pub async fn start() -> Result<(Child, String)> {
    let mut command = Command::new(std::env::current_exe()?);
    let mut child =
        command.arg("model-server").stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut output = BufReader::new(child.stdout.take().context("no output")?).lines();
    Ok((child, output.next_line().await?.context("the model server did not start")?))
}

/// Prints its URL, and serves until it is stopped.
pub async fn serve() -> Result<()> {
    reins::allow_more_open_files();
    let routes = Router::new()
        .route("/v1/chat/completions", post(reply).layer(DefaultBodyLimit::disable()))
        .route("/tools/lookup", post(lookup));
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let listener = socket.listen(BACKLOG)?;
    println!("http://{}", listener.local_addr()?);
    Ok(axum::serve(listener.tap_io(|socket| drop(socket.set_nodelay(true))), routes).await?)
}

/// A record of about 1 KB.
async fn lookup(Json(arguments): Json<Value>) -> Json<Value> {
    let item = |number| json!({"item": number, "name": "A celadon teapot with four cups", "status": "shipped"});
    Json(json!({"key": arguments["key"], "items": Value::from_iter((0..14).map(item))}))
}

#[derive(Deserialize)]
struct Request {
    messages: Vec<Message>,
}

#[derive(Deserialize)]
struct Message {
    role: String,
    content: Option<String>,
}

async fn reply(Json(Request { messages }): Json<Request>) -> impl IntoResponse {
    let turn = &messages[messages.iter().rposition(|it| it.role == "user").unwrap_or(0)..];
    let words =
        turn.first().and_then(|it| it.content.as_deref()).unwrap_or_default().split_whitespace();
    let number =
        |name| words.clone().find_map(|word| word.strip_prefix(name)?.parse().ok()).unwrap_or(0);
    if let delay @ 1.. = number("delay=") {
        tokio::time::sleep(Duration::from_millis(delay)).await;
    }

    let done = turn.iter().filter(|it| it.role == "tool").count() as u64;
    let call = |call: Value| json!({"tool_calls": [call]});
    let (deltas, finish_reason) = if done < number("steps=") {
        let opening = json!({"index": 0, "id": format!("call_{done}"), "function": {"name": "lookup", "arguments": ""}});
        let pieces = [r#"{"key":"#.to_owned(), format!(r#""k{done}"}}"#)];
        let rest = pieces.map(|piece| call(json!({"index": 0, "function": {"arguments": piece}})));
        (Vec::from_iter([call(opening)].into_iter().chain(rest)), "tool_calls")
    } else {
        let opening = json!({"content": format!("done after {done} steps")});
        ([vec![opening], vec![json!({"content": " word"}); ANSWER_WORDS]].concat(), "stop")
    };
    let prompt_bytes: usize = messages.iter().flat_map(|it| &it.content).map(String::len).sum();
    let last = [
        json!({"choices": [{"delta": {}, "finish_reason": finish_reason}]}),
        json!({"choices": [], "usage": {"prompt_tokens": prompt_bytes / 4, "completion_tokens": deltas.len()}}),
    ];
    let chunks = deltas.into_iter().map(|delta| json!({"choices": [{"delta": delta}]})).chain(last);
    let events =
        chunks.map(|chunk| format!("data: {chunk}\n\n")).chain(["data: [DONE]\n\n".into()]);
    (
        [("content-type", "text/event-stream")],
        Body::from_stream(stream::iter(events.map(Ok::<_, Infallible>))),
    )
}
