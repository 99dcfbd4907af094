//! The benchmarks of `docs/benchmarks.md`, which also describes the model server that they need.

mod floor;
mod mesh;
mod peer;
mod scale;
mod usage;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::floor::Floor;
use crate::mesh::{Mesh, Setup};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Args {
    /// The URL of the model and its tool
    #[arg(long, env = "BENCH_SERVER")]
    server: String,
    /// A PostgreSQL URL. Anything else means SQLite
    #[arg(long, env = "BENCH_STORE", default_value = "")]
    store: String,
    /// The binary to measure [default: the one beside this program]
    #[arg(long)]
    reins: Option<PathBuf>,
    #[command(subcommand)]
    benchmark: Benchmark,
}

#[derive(clap::Subcommand)]
enum Benchmark {
    /// Run the batches on standard input through a mesh in the working folder
    Peer,
    /// Run them in a bare loop that makes the same HTTP calls, and keeps nothing
    Floor,
    /// The delay that the mesh adds before the first token
    FirstToken,
    /// Memory with 10,000 streamed runs that wait on a slow model
    Waiting,
    /// Memory and CPU time of a mesh that has nothing to do
    Idle,
    /// Bytes stored for one run, up to 1,000 steps
    Growth,
    /// Starting, listing and showing runs, with ten thousand stored events and with a million
    History,
    /// Memory and open files during 20 minutes of steady work
    Soak,
}

/// One finished run.
pub struct Outcome {
    pub answer: String,
    pub first_token: Duration,
    pub time: Duration,
}

fn main() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        // The mesh must end with this process, so a request to stop has to unwind.
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            result = measure(Args::parse()) => result,
            _ = terminate.recv() => Ok(()),
        }
    });
    runtime.shutdown_background();
    result
}

async fn measure(Args { server, store, reins, benchmark }: Args) -> Result<()> {
    let setup = Setup {
        reins: reins.unwrap_or(std::env::current_exe()?.with_file_name("reins")),
        postgres: Some(store).filter(|url| url.starts_with("postgres")),
        server,
    };
    match benchmark {
        Benchmark::Peer => {
            let mesh = Mesh::start(&setup).await?;
            peer::answer_batches(async |prompt| mesh.run(prompt).await).await
        }
        Benchmark::Floor => {
            let floor = Floor::new(&setup.server)?;
            peer::answer_batches(async |prompt| floor.run(prompt).await).await
        }
        Benchmark::FirstToken => scale::first_token(&setup).await,
        Benchmark::Waiting => scale::waiting(&setup).await,
        Benchmark::Idle => scale::idle(&setup).await,
        Benchmark::Growth => scale::growth(&setup).await,
        Benchmark::History => scale::history(&setup).await,
        Benchmark::Soak => scale::soak(&setup).await,
    }
}
