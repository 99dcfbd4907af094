//! What a step costs in each workload, on a new mesh each time.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use reins_proto::v1::long_term_memory_service_client::LongTermMemoryServiceClient;
use reins_proto::v1::{ImportMemoriesRequest, Memory, SearchMemoriesRequest};

use crate::agent::Setup;
use crate::mesh::Mesh;
use crate::scale::SETTLE;
use crate::timing::{many, percentile};
use crate::usage::{Usage, stored_bytes};

const ROUNDS: usize = 3;
const WARM_UP_RUNS: usize = 16;
const MEMORIES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Workload {
    /// 400 runs of 5 tool calls, 16 at once
    Short,
    /// 10 runs of 100 tool calls, one at a time
    Long,
    /// 500 runs of 2 tool calls at once, on a model that takes a second
    Wide,
    /// As `short`, for a user who has 1,000 memories
    Recall,
}

pub async fn measure(setup: &Setup, chosen: &[Workload]) -> Result<()> {
    for &workload in if chosen.is_empty() { Workload::value_variants() } else { chosen } {
        let mut rounds = many(ROUNDS, 1, || round(setup, workload)).await?;
        rounds.sort_by_key(|round| round.cpu_per_step);
        let Round { cpu_per_step, p99, bytes_per_run } = rounds[ROUNDS / 2];
        let stored = if setup.postgres.is_some() {
            String::new()
        } else {
            format!(", {bytes_per_run} bytes a run")
        };
        println!("{workload:?}: {cpu_per_step:.2?} of CPU a step, p99 {p99:.2?}{stored}");
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Round {
    cpu_per_step: Duration,
    p99: Duration,
    bytes_per_run: i64,
}

async fn round(setup: &Setup, workload: Workload) -> Result<Round> {
    let (runs, calls, at_once, delay) = match workload {
        Workload::Short | Workload::Recall => (400, 5, 16, 0),
        Workload::Long => (10, 100, 1, 0),
        Workload::Wide => (500, 2, 500, 1000),
    };
    let mesh = setup.mesh().await?;
    if workload == Workload::Recall {
        remember(&mesh).await?;
    }
    let question = || match workload {
        Workload::Recall => format!("{} ", question(fastrand::usize(..MEMORIES))),
        _ => String::new(),
    };
    let run =
        async |calls, delay| mesh.run(&format!("{}steps={calls} delay={delay}", question())).await;
    many(WARM_UP_RUNS, WARM_UP_RUNS, || run(2, 0)).await?;
    tokio::time::sleep(SETTLE).await;

    let cpu = || {
        anyhow::Ok(Usage::total(&Usage::of_each(&mesh)?).cpu + Usage::of(std::process::id())?.cpu)
    };
    let (cpu_before, bytes_before) = (cpu()?, stored_bytes(&mesh)?);
    let outcomes = many(runs, at_once, || run(calls, delay)).await?;
    tokio::time::sleep(SETTLE).await;
    let expected = format!("done after {calls} steps");
    ensure!(
        outcomes.iter().all(|it| it.answer.starts_with(&expected)),
        "a run gave a wrong answer"
    );
    Ok(Round {
        cpu_per_step: (cpu()? - cpu_before) / (runs * (calls + 1)) as u32,
        p99: percentile(&mut Vec::from_iter(outcomes.iter().map(|it| it.time)), 99),
        bytes_per_run: (stored_bytes(&mesh)? - bytes_before) / runs as i64,
    })
}

fn question(order: usize) -> String {
    format!("Where was my order {order} delivered?")
}

/// Gives the user memories, and waits until a search of them lacks nothing.
async fn remember(mesh: &Mesh) -> Result<()> {
    const PLACES: [&str; 4] = ["the front desk", "a neighbour", "the office", "a parcel locker"];
    let memory = |order: usize| Memory {
        text: format!("Order {order} was delivered to {}.", PLACES[order % PLACES.len()]),
        ..Memory::default()
    };
    let mut client = LongTermMemoryServiceClient::new(mesh.gateway.clone());
    client
        .import_memories(ImportMemoriesRequest {
            memories: (0..MEMORIES).map(memory).collect(),
            ..Default::default()
        })
        .await?;
    let search = SearchMemoriesRequest { query: question(0), ..Default::default() };
    for _ in 0..600 {
        if client.search_memories(search.clone()).await?.into_inner().warnings.is_empty() {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    anyhow::bail!("the memories were not embedded in ten minutes")
}
