//! The benchmarks of `docs/tools.md`.

use std::env;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use reins_proto::v1::resource::Spec;
use reins_proto::v1::resource_service_client::ResourceServiceClient;
use reins_proto::v1::tool_service_client::ToolServiceClient;
use reins_proto::v1::{
    ApplyResourcesRequest, Effect, ExecuteRunRequest, HttpTool, Resource, RunSpec, RunState,
    SearchToolsRequest, SearchToolsResponse, Tool,
};
use serde::Deserialize;
use serde_json::Value;

use crate::data::read;
use crate::mesh::Mesh;
use crate::stand_in;
use crate::timing::{report, timed};

const SETS: [&str; 3] = ["tools-bfcl", "tools-metatool", "tools-acebench-zh"];
const MANY_TOOLS: usize = 10_000;
const RESOURCES_PER_APPLY: usize = 500;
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

#[derive(clap::Subcommand)]
pub enum Benchmark {
    /// Recall on each data set, with the embedding model that the environment selects
    Recall {
        /// Has the folders tools-bfcl, tools-metatool and tools-acebench-zh
        data: PathBuf,
    },
    /// The time of a search among 10,000 tools, without that of the embedding
    Latency {
        /// Has the same folders as for `recall`
        data: PathBuf,
    },
    /// The time of a sandboxed command, and of an HTTP tool
    Sandbox,
}

impl Benchmark {
    pub async fn measure(self, reins: &Path) -> Result<()> {
        match self {
            Self::Recall { data } => recall(reins, &data).await,
            Self::Latency { data } => latency(reins, &data).await,
            Self::Sandbox => sandbox(reins).await,
        }
    }
}

async fn recall(reins: &Path, data: &Path) -> Result<()> {
    let semantic = !env::var("REINS_EMBEDDING_MODEL").is_ok_and(|model| model == "off");
    for set in SETS {
        let mesh = Mesh::start(reins, &[]).await?;
        let definitions: Vec<Definition> = read(data, &[set], "tools")?;
        apply(&mesh, definitions.iter().map(|tool| (tool.name.clone(), tool.spec()))).await?;
        if semantic {
            embedded(&mesh).await?;
        }
        let mut ranks = Vec::new();
        for Query { query, tool } in read(data, &[set], "queries")? {
            let found = search(&mesh, &query).await?;
            ensure!(found.semantic == semantic, "the ranking changed: {:?}", found.warnings);
            ranks.push(found.hits.iter().position(|hit| hit.name == tool).unwrap_or(usize::MAX));
        }
        let at = |k| ranks.iter().filter(|rank| **rank < k).count() as f64 / ranks.len() as f64;
        println!("{set}: recall@5 {:.3}, recall@10 {:.3}, {} queries", at(5), at(10), ranks.len());
    }
    Ok(())
}

async fn latency(reins: &Path, data: &Path) -> Result<()> {
    let mesh = stand_in::mesh_with_noise(reins).await?;
    let definitions: Vec<Definition> = read(data, &SETS, "tools")?;
    let queries: Vec<Query> = read(data, &SETS, "queries")?;
    let copies = definitions.iter().cycle().take(MANY_TOOLS).enumerate();
    apply(&mesh, copies.map(|(n, tool)| (format!("{}_{n}", tool.name), tool.spec()))).await?;
    embedded(&mesh).await?;

    let mut times = Vec::new();
    for Query { query, .. } in &queries {
        times.push(timed(search(&mesh, query)).await?);
    }
    report(&format!("search among {MANY_TOOLS} tools"), times);
    Ok(())
}

/// A sandboxed program that does nothing, against an HTTP tool that does nothing. The difference
/// is more than the sandbox adds, since it includes starting the program.
async fn sandbox(reins: &Path) -> Result<()> {
    let mesh = Mesh::start(reins, &[("REINS_EMBEDDING_MODEL", "off")]).await?;
    let read = Tool { effect: Effect::Read.into(), ..Default::default() };
    let http = Some(HttpTool { url: stand_in::serve().await? + "/tool", ..Default::default() });
    let command = Tool { command: vec!["true".into()], ..read.clone() };
    apply(&mesh, [("command".into(), command), ("http".into(), Tool { http, ..read })]).await?;

    let (mut commands, mut requests) = (Vec::new(), Vec::new());
    for _ in 0..CALLS {
        commands.push(timed(call(&mesh, "command")).await?);
        requests.push(timed(call(&mesh, "http")).await?);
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

/// Waits until every tool has its embedding.
async fn embedded(mesh: &Mesh) -> Result<()> {
    let start = Instant::now();
    loop {
        let found = search(mesh, "anything").await?;
        if found.semantic {
            return Ok(());
        }
        ensure!(start.elapsed() < EMBEDDING_TIMEOUT, "no embeddings: {:?}", found.warnings);
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn apply(mesh: &Mesh, tools: impl IntoIterator<Item = (String, Tool)>) -> Result<()> {
    let resource =
        |(name, tool)| Resource { name, spec: Some(Spec::Tool(tool)), ..Default::default() };
    let resources: Vec<_> = tools.into_iter().map(resource).collect();
    for batch in resources.chunks(RESOURCES_PER_APPLY) {
        let request = ApplyResourcesRequest { resources: batch.to_vec(), ..Default::default() };
        ResourceServiceClient::new(mesh.gateway.clone()).apply_resources(request).await?;
    }
    Ok(())
}

async fn search(mesh: &Mesh, query: &str) -> Result<SearchToolsResponse> {
    let request = SearchToolsRequest { query: query.into(), limit: 10, ..Default::default() };
    Ok(ToolServiceClient::new(mesh.gateway.clone()).search_tools(request).await?.into_inner())
}

async fn call(mesh: &Mesh, tool: &str) -> Result<()> {
    let spec = RunSpec { tool: tool.into(), input: "{}".into(), ..Default::default() };
    let request = ExecuteRunRequest { spec: Some(spec), ..Default::default() };
    let response = mesh.runs().execute_run(request).await?;
    let run = response.into_inner().run.unwrap_or_default();
    ensure!(run.state() == RunState::Succeeded, "{tool} failed: {}", run.error);
    Ok(())
}
