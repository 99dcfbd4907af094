//! The benchmarks of `docs/memory.md`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use reins::client::{Connection, Context};
use reins_proto::v1::long_term_memory_service_client::LongTermMemoryServiceClient;
use reins_proto::v1::{GetSearchStatusRequest, Memory, SearchMemoriesRequest};
use serde_json::{Value, json};

use crate::data::read;
use crate::mesh::{Mesh, command};
use crate::stand_in;
use crate::timing::report;

const SETS: [&str; 2] = ["memory-locomo", "memory-madial-zh"];
const MANY: usize = 100_000;

#[derive(clap::Subcommand)]
pub enum Benchmark {
    /// Recall on each data set, with the embedding model that the environment selects
    Recall {
        /// Has the folders memory-locomo and memory-madial-zh
        data: PathBuf,
    },
    /// The time of a search among one user's 100,000 memories, without that of the embedding
    Latency {
        /// Has the same folders as for `recall`
        data: PathBuf,
    },
}

impl Benchmark {
    pub async fn measure(self, reins: &Path) -> Result<()> {
        match self {
            Self::Recall { data } => recall(reins, &data).await,
            Self::Latency { data } => latency(reins, &data).await,
        }
    }
}

async fn recall(reins: &Path, data: &Path) -> Result<()> {
    let mesh = Mesh::start(reins, &[]).await?;
    await_model(&mesh).await?;
    for set in SETS {
        let mut by_user = BTreeMap::<String, Vec<Value>>::new();
        for memory in read::<Value>(data, &[set], "memories")? {
            by_user.entry(text(&memory["conversation"])).or_default().push(memory);
        }
        let started = Instant::now();
        for (user, memories) in &by_user {
            import(reins, &mesh, user, memories).await?;
        }
        let (importing, mut shares) = (started.elapsed(), Vec::new());
        for question in read::<Value>(data, &[set], "questions")? {
            let found =
                search(&mesh, &text(&question["conversation"]), &question["question"]).await?;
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

async fn latency(reins: &Path, data: &Path) -> Result<()> {
    let mesh = stand_in::mesh_with_noise(reins).await?;
    await_model(&mesh).await?;
    let memories: Vec<Value> = read(data, &SETS, "memories")?;
    let questions: Vec<Value> = read(data, &SETS, "questions")?;
    let mut copies: Vec<_> = memories.into_iter().cycle().take(MANY).collect();
    copies.iter_mut().enumerate().for_each(|(id, memory)| memory["id"] = json!(id));
    let started = Instant::now();
    import(reins, &mesh, "one", &copies).await?;
    println!("imported {MANY} memories in {:.1?}", started.elapsed());

    let mut times = Vec::new();
    for question in &questions {
        let started = Instant::now();
        ensure!(search(&mesh, "one", &question["question"]).await?.len() == 10, "too few hits");
        times.push(started.elapsed());
    }
    println!("the first search: {:.1?}", times[0]);
    report("search", times);
    Ok(())
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn client(mesh: &Mesh) -> LongTermMemoryServiceClient<Connection> {
    LongTermMemoryServiceClient::new(mesh.gateway.clone())
}

/// Returns once the embedding model, if there is one, can be used.
async fn await_model(mesh: &Mesh) -> Result<()> {
    loop {
        let status = client(mesh).get_search_status(GetSearchStatusRequest {}).await?.into_inner();
        if !status.detail.ends_with("downloads") {
            println!("{}", status.detail);
            return Ok(());
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn import(reins: &Path, mesh: &Mesh, user: &str, memories: &[Value]) -> Result<()> {
    let file = mesh.folder.path().join("import.jsonl");
    fs::write(&file, memories.iter().map(|it| format!("{it}\n")).collect::<String>())?;
    let mut import = command(reins, &mesh.folder);
    let output = import.args(["memory", "import", "--user", user]).arg(file).output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

async fn search(mesh: &Mesh, user: &str, query: &Value) -> Result<Vec<Memory>> {
    let on_behalf_of = Context { user: Some(user.into()), ..Default::default() }.on_behalf_of();
    let request = SearchMemoriesRequest { query: text(query), limit: 10, on_behalf_of };
    let found = client(mesh).search_memories(request).await?.into_inner();
    ensure!(found.warnings.is_empty(), "{:?}", found.warnings);
    Ok(found.memories)
}
