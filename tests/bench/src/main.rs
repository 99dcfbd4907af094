//! The benchmarks behind the figures in `docs/`. Those that run an agent need the model server
//! that `docs/benchmarks.md` describes.

mod agent;
mod data;
mod fairness;
mod filter;
mod floor;
mod knowledge;
mod long_run;
mod memory;
mod mesh;
mod peer;
mod replicas;
mod scale;
mod stand_in;
mod streaming;
mod tenant;
mod timing;
mod tools;
mod unattended;
mod usage;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::agent::Setup;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures Reins. Each benchmark that needs a mesh starts its own
#[derive(Parser)]
struct Args {
    /// The URL of the model and its tool, for the benchmarks that run an agent
    #[arg(long, env = "BENCH_SERVER")]
    server: Option<String>,
    /// A PostgreSQL URL for those benchmarks. Anything else means SQLite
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
    /// A quiet tenant's and a quiet user's run beside floods of each kind
    Fairness {
        /// The floods to try [default: all]
        floods: Vec<fairness::Flood>,
    },
    /// The cost of a step of a long run, against a short one
    LongRun,
    /// The CPU time of a streamed answer by each protocol, against gRPC
    Streaming,
    /// 10,000 schedules at rest and spread over an hour, and the delay of a webhook
    Unattended,
    /// Several replicas on a PostgreSQL of the benchmark's own
    #[command(subcommand)]
    Replicas(replicas::Benchmark),
    /// Tool search and the sandbox
    #[command(subcommand)]
    Tools(tools::Benchmark),
    /// Memory search
    #[command(subcommand)]
    Memory(memory::Benchmark),
    /// The time and memory to add documents, and the time to search them, without that of embedding
    Knowledge {
        /// Has the folder knowledge-xquad
        data: PathBuf,
        /// The sizes of the collections
        #[arg(default_values_t = [10_000, 100_000])]
        passages: Vec<usize>,
    },
    /// False alarms and speed of the default filter rules. Fails if a target is missed
    Filter {
        /// Has a folder of JSON Lines files for each data set
        data: PathBuf,
    },
}

fn main() -> Result<()> {
    let Args { server, store, reins, benchmark } = Args::parse();
    let reins = reins.unwrap_or(std::env::current_exe()?.with_file_name("reins"));
    let setup = || -> Result<Setup> {
        Ok(Setup {
            reins: reins.clone(),
            server: server.context("this benchmark needs --server or BENCH_SERVER")?,
            postgres: Some(store).filter(|url| url.starts_with("postgres")),
        })
    };
    match benchmark {
        Benchmark::Peer => run(peer::mesh(&setup()?)),
        Benchmark::Floor => run(peer::floor(&setup()?)),
        Benchmark::FirstToken => run(scale::first_token(&setup()?)),
        Benchmark::Waiting => run(scale::waiting(&setup()?)),
        Benchmark::Idle => run(scale::idle(&setup()?)),
        Benchmark::Growth => run(scale::growth(&setup()?)),
        Benchmark::History => run(scale::history(&setup()?)),
        Benchmark::Soak => run(scale::soak(&setup()?)),
        Benchmark::Fairness { floods } => run(fairness::measure(&reins, &floods)),
        Benchmark::LongRun => run(long_run::measure(&reins)),
        Benchmark::Streaming => run(streaming::measure(&reins)),
        Benchmark::Unattended => run(unattended::measure(&reins)),
        Benchmark::Replicas(benchmark) => run(benchmark.measure(&reins)),
        Benchmark::Tools(benchmark) => run(benchmark.measure(&reins)),
        Benchmark::Memory(benchmark) => run(benchmark.measure(&reins)),
        Benchmark::Knowledge { data, passages } => {
            run(knowledge::measure(&reins, &data, &passages))
        }
        Benchmark::Filter { data } => filter::measure(&data),
    }
}

fn run(benchmark: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        // The mesh must end with this process, so a request to stop has to unwind.
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            result = benchmark => result,
            _ = terminate.recv() => Ok(()),
        }
    });
    runtime.shutdown_background();
    result
}
