//! The benchmarks of `docs/tools.md`.
//!
//! `bench-tools REINS recall DATA`, `bench-tools REINS latency DATA` and `bench-tools REINS
//! sandbox`, where `REINS` is the binary and `DATA` holds a folder for each of [`SETS`].

mod mesh;

use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use axum::routing::post;
use axum::{Json, Router};
use reins_proto::v1::{Effect, HttpTool, Tool};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::mesh::Mesh;

const SETS: [&str; 3] = ["tools-bfcl", "tools-metatool", "tools-acebench-zh"];
const MANY_TOOLS: usize = 10_000;
const DIMENSIONS: usize = 384;
const CALLS: usize = 500;
const EMBEDDING_TIMEOUT: Duration = Duration::from_secs(1800);

#[derive(Deserialize)]
struct Definition {
    name: String,
    description: String,
    parameters: Value,
}

#[derive(Deserialize)]
struct Query {
    query: String,
    tool: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args: Vec<_> = env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [reins, "recall", data] => recall(reins.as_ref(), data.as_ref()).await,
        [reins, "latency", data] => latency(reins.as_ref(), data.as_ref()).await,
        [reins, "sandbox"] => sandbox(reins.as_ref()).await,
        _ => bail!("usage: bench-tools REINS recall DATA | latency DATA | sandbox"),
    }
}

/// Recall on each set, with the embedding model that the environment selects.
async fn recall(reins: &Path, data: &Path) -> Result<()> {
    let semantic = !env::var("REINS_EMBEDDING_MODEL").is_ok_and(|model| model == "off");
    for set in SETS {
        let mesh = Mesh::start(reins, &[]).await?;
        let definitions: Vec<Definition> = read(data, set, "tools")?;
        mesh.apply(definitions.iter().map(|tool| (tool.name.clone(), tool.spec()))).await?;
        if semantic {
            embedded(&mesh).await?;
        }
        let mut ranks = Vec::new();
        for Query { query, tool } in read(data, set, "queries")? {
            let found = mesh.search(&query).await?;
            ensure!(found.semantic == semantic, "the ranking changed: {:?}", found.warnings);
            ranks.push(found.hits.iter().position(|hit| hit.name == tool).unwrap_or(usize::MAX));
        }
        let at = |k| ranks.iter().filter(|rank| **rank < k).count() as f64 / ranks.len() as f64;
        println!("{set}: recall@5 {:.3}, recall@10 {:.3}, {} queries", at(5), at(10), ranks.len());
    }
    Ok(())
}

/// The time of a search among copies of the sets' tools. An endpoint that answers at once stands
/// in for the model, so that all of a search counts but the embedding itself.
async fn latency(reins: &Path, data: &Path) -> Result<()> {
    let url = serve().await?;
    let env = [("REINS_EMBEDDING_MODEL", "random"), ("REINS_EMBEDDING_URL", url.as_str())];
    let mesh = Mesh::start(reins, &env).await?;
    let (mut definitions, mut queries) = (Vec::<Definition>::new(), Vec::<Query>::new());
    for set in SETS {
        definitions.extend(read(data, set, "tools")?);
        queries.extend(read(data, set, "queries")?);
    }
    let copies = definitions.iter().cycle().take(MANY_TOOLS).enumerate();
    mesh.apply(copies.map(|(n, tool)| (format!("{}_{n}", tool.name), tool.spec()))).await?;
    embedded(&mesh).await?;

    let mut times = Vec::new();
    for Query { query, .. } in &queries {
        times.push(time(mesh.search(query)).await?);
    }
    report(&format!("search among {MANY_TOOLS} tools"), times);
    Ok(())
}

/// A sandboxed program that does nothing, against an HTTP tool that does nothing. The difference
/// is more than the sandbox adds, since it includes starting the program.
async fn sandbox(reins: &Path) -> Result<()> {
    let mesh = Mesh::start(reins, &[("REINS_EMBEDDING_MODEL", "off")]).await?;
    let read = Tool { effect: Effect::Read.into(), ..Default::default() };
    let http = Some(HttpTool { url: serve().await? + "/tool", ..Default::default() });
    let command = Tool { command: vec!["true".into()], ..read.clone() };
    mesh.apply([("command".into(), command), ("http".into(), Tool { http, ..read })]).await?;

    let (mut commands, mut requests) = (Vec::new(), Vec::new());
    for _ in 0..CALLS {
        commands.push(time(mesh.call("command")).await?);
        requests.push(time(mesh.call("http")).await?);
    }
    report("call of a sandboxed command", commands);
    report("call of an HTTP tool", requests);
    Ok(())
}

impl Definition {
    /// A tool that is only searched for.
    fn spec(&self) -> Tool {
        let (description, parameters) = (self.description.clone(), self.parameters.to_string());
        Tool { description, parameters, command: vec!["true".into()], ..Default::default() }
    }
}

fn read<T: DeserializeOwned>(data: &Path, set: &str, file: &str) -> Result<Vec<T>> {
    let path = data.join(set).join(file).with_extension("jsonl");
    let text = fs::read_to_string(&path).with_context(|| path.display().to_string())?;
    Ok(text.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

/// Waits until every tool has its embedding.
async fn embedded(mesh: &Mesh) -> Result<()> {
    let start = Instant::now();
    loop {
        let found = mesh.search("anything").await?;
        if found.semantic {
            return Ok(());
        }
        ensure!(start.elapsed() < EMBEDDING_TIMEOUT, "no embeddings: {:?}", found.warnings);
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Serves a tool and an embedding endpoint that both answer at once, and returns their URL.
async fn serve() -> Result<String> {
    let embed = async |Json(request): Json<Value>| {
        let vector = || Vec::from_iter((0..DIMENSIONS).map(|_| fastrand::i8(..)));
        let texts = 0..request["input"].as_array().map_or(1, Vec::len);
        let data = texts.map(|index| json!({"index": index, "embedding": vector()}));
        Json(json!({"data": Value::from_iter(data)}))
    };
    let routes =
        Router::new().route("/embeddings", post(embed)).route("/tool", post(async || "ok"));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(url)
}

async fn time<T>(work: impl Future<Output = Result<T>>) -> Result<Duration> {
    let start = Instant::now();
    work.await.map(|_| start.elapsed())
}

fn report(what: &str, mut times: Vec<Duration>) {
    times.sort_unstable();
    let at = |percent: usize| times[times.len() * percent / 100];
    println!("{what}: median {:.1?}, p99 {:.1?}, {} times", at(50), at(99), times.len());
}
