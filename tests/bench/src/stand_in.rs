//! An embedding endpoint and a tool that answer at once, so that only the mesh is timed.

use std::path::Path;

use anyhow::Result;
use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::mesh::Mesh;

const DIMENSIONS: usize = 384;

/// Serves `/embeddings` and `/tool`, and returns their base URL.
pub async fn serve() -> Result<String> {
    let routes =
        Router::new().route("/embeddings", post(noise)).route("/tool", post(async || "ok"));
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

async fn noise(Json(request): Json<Value>) -> Json<Value> {
    let vector = || Vec::from_iter((0..DIMENSIONS).map(|_| fastrand::i8(..)));
    let texts = 0..request["input"].as_array().map_or(1, Vec::len);
    let data = texts.map(|index| json!({"index": index, "embedding": vector()}));
    Json(json!({"data": Value::from_iter(data)}))
}
