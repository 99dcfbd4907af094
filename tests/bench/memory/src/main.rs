//! The benchmarks of `docs/memory.md`: `bench-memory REINS recall|latency DATA`, where `REINS` is
//! the binary and `DATA` holds a folder for each of [`SETS`].

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context as _, Result, bail, ensure};
use axum::Json;
use reins::client::{Connection, Context};
use reins_proto::v1::long_term_memory_service_client::LongTermMemoryServiceClient;
use reins_proto::v1::{GetSearchStatusRequest, Memory, SearchMemoriesRequest};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

const SETS: [&str; 2] = ["memory-locomo", "memory-madial-zh"];
const MANY: usize = 100_000;
const DIMENSIONS: usize = 384;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match &env::args().collect::<Vec<_>>()[1..] {
        [reins, mode, data] if mode == "recall" => recall(reins, data.as_ref()).await,
        [reins, mode, data] if mode == "latency" => latency(reins, data.as_ref()).await,
        _ => bail!("usage: bench-memory REINS recall|latency DATA"),
    }
}

/// Recall on each set, with the embedding model that the environment selects.
async fn recall(reins: &str, data: &Path) -> Result<()> {
    let mut mesh = Mesh::start(reins, &[]).await?;
    for set in SETS {
        let mut by_user = BTreeMap::<String, Vec<Value>>::new();
        for memory in read(data, set, "memories")? {
            by_user.entry(text(&memory["conversation"])).or_default().push(memory);
        }
        let started = Instant::now();
        for (user, memories) in &by_user {
            mesh.import(user, memories).await?;
        }
        let (importing, mut shares) = (started.elapsed(), Vec::new());
        for question in read(data, set, "questions")? {
            let found =
                mesh.search(&text(&question["conversation"]), &question["question"]).await?;
            let evidence = question["evidence"].as_array().context("no evidence")?;
            let among =
                |k| found.iter().take(k).filter(|it| evidence.contains(&json!(it.id))).count();
            shares.push([5, 10].map(|k| among(k) as f64 / evidence.len() as f64));
        }
        let count = shares.len();
        let [five, ten] = [0, 1].map(|k| shares.iter().map(|it| it[k]).sum::<f64>() / count as f64);
        println!("{set}: recall@5 {five:.3}, recall@10 {ten:.3}, {count} questions");
        println!(
            "  imported in {importing:.1?}, searched in {:.1?}",
            started.elapsed() - importing
        );
    }
    Ok(())
}

/// The time of a search among one user's copies of the sets. An endpoint that answers at once with
/// noise stands in for the model, so all of a search counts but the embedding itself.
async fn latency(reins: &str, data: &Path) -> Result<()> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(noise)).into_future());
    let settings = [("REINS_EMBEDDING_MODEL", "noise"), ("REINS_EMBEDDING_URL", &url)];
    let mut mesh = Mesh::start(reins, &settings).await?;

    let (mut memories, mut questions) = (Vec::new(), Vec::new());
    for set in SETS {
        memories.extend(read(data, set, "memories")?);
        questions.extend(read(data, set, "questions")?);
    }
    let mut copies: Vec<_> = memories.into_iter().cycle().take(MANY).collect();
    copies.iter_mut().enumerate().for_each(|(id, memory)| memory["id"] = json!(id));
    let started = Instant::now();
    mesh.import("one", &copies).await?;
    println!("imported {MANY} memories in {:.1?}", started.elapsed());

    let mut times = Vec::new();
    for question in &questions {
        let started = Instant::now();
        ensure!(mesh.search("one", &question["question"]).await?.len() == 10, "too few hits");
        times.push(started.elapsed());
    }
    let first = times[0];
    times.sort_unstable();
    let [median, p95, p99] = [50, 95, 99].map(|percent| times[times.len() * percent / 100]);
    println!("search: median {median:.1?}, p95 {p95:.1?}, p99 {p99:.1?}, the first {first:.1?}");
    Ok(())
}

async fn noise(Json(request): Json<Value>) -> Json<Value> {
    let item =
        |_| json!({"embedding": Value::from_iter((0..DIMENSIONS).map(|_| fastrand::i8(..)))});
    Json(
        json!({"data": Value::from_iter(request["input"].as_array().into_iter().flatten().map(item))}),
    )
}

fn read(data: &Path, set: &str, name: &str) -> Result<Vec<Value>> {
    let path = data.join(set).join(format!("{name}.jsonl"));
    let lines = fs::read_to_string(&path).with_context(|| format!("cannot read {path:?}"))?;
    lines.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// A mesh in a temporary home. Its services end with the launcher.
struct Mesh {
    reins: String,
    memories: LongTermMemoryServiceClient<Connection>,
    _launcher: Child,
    home: tempfile::TempDir,
}

impl Mesh {
    /// Returns once the embedding model, if there is one, can be used.
    async fn start(reins: &str, settings: &[(&str, &str)]) -> Result<Self> {
        let home = tempfile::tempdir()?;
        let mut launcher = Command::new(reins)
            .args(["up", "--json", "--listen", "127.0.0.1:0"])
            .env("REINS_HOME", home.path())
            .envs(settings.iter().copied())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let output = BufReader::new(launcher.stdout.as_mut().context("no output")?);
        output.lines().next_line().await?.context("the mesh did not start")?;
        let admin = Context { home: Some(home.path().into()), ..Default::default() };
        let mut memories = LongTermMemoryServiceClient::new(admin.connect().await?);
        loop {
            let status = memories.get_search_status(GetSearchStatusRequest {}).await?.into_inner();
            if !status.detail.ends_with("downloads") {
                println!("{}", status.detail);
                return Ok(Self { reins: reins.into(), memories, _launcher: launcher, home });
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn import(&self, user: &str, memories: &[Value]) -> Result<()> {
        let file = self.home.path().join("import.jsonl");
        fs::write(&file, memories.iter().map(|it| format!("{it}\n")).collect::<String>())?;
        let mut import = Command::new(&self.reins);
        import
            .args(["memory", "import", "--user", user])
            .arg(file)
            .env("REINS_HOME", self.home.path());
        let output = import.output().await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }

    async fn search(&mut self, user: &str, query: &Value) -> Result<Vec<Memory>> {
        let on_behalf_of = Context { user: Some(user.into()), ..Default::default() }.on_behalf_of();
        let request = SearchMemoriesRequest { query: text(query), limit: 10, on_behalf_of };
        let found = self.memories.search_memories(request).await?.into_inner();
        ensure!(found.warnings.is_empty(), "{:?}", found.warnings);
        Ok(found.memories)
    }
}
