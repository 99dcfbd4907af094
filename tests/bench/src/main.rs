//! The benchmarks behind the figures in `docs/`. `tests/bench/run` builds and runs them.

mod agent;
mod cost;
mod data;
mod fairness;
mod filter;
mod floor;
mod knowledge;
mod long_run;
mod memory;
mod mesh;
mod model_server;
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
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::agent::Setup;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures Reins. Each benchmark that needs a mesh starts its own
#[derive(Parser)]
struct Args {
    /// The URL of the model and its tool, for the benchmarks that run an agent [default: one of their own]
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
    /// The CPU time of a step, the bytes stored and the latency
    Cost {
        /// The workloads to try [default: all]
        workloads: Vec<cost::Workload>,
    },
    /// Serve the model and its tool, for another framework to be measured on
    ModelServer,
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
        /// The milliseconds between a quiet user's runs. After a second, services forget that user
        #[arg(long, default_value_t = 50)]
        pause_ms: u64,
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
    let postgres = Some(store).filter(|url| url.starts_with("postgres"));
    let agent = Agent { reins: reins.clone(), server, postgres };
    match benchmark {
        Benchmark::Cost { workloads } => {
            agent.run(async |setup| cost::measure(setup, &workloads).await)
        }
        Benchmark::ModelServer => run(model_server::serve()),
        Benchmark::Peer => agent.run(peer::mesh),
        Benchmark::Floor => agent.run(peer::floor),
        Benchmark::FirstToken => agent.run(scale::first_token),
        Benchmark::Waiting => agent.run(scale::waiting),
        Benchmark::Idle => agent.run(scale::idle),
        Benchmark::Growth => agent.run(scale::growth),
        Benchmark::History => agent.run(scale::history),
        Benchmark::Soak => agent.run(scale::soak),
        Benchmark::Fairness { floods, pause_ms } => {
            run(fairness::measure(&reins, &floods, Duration::from_millis(pause_ms)))
        }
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

/// What the flags say for a benchmark that runs an agent.
struct Agent {
    reins: PathBuf,
    server: Option<String>,
    postgres: Option<String>,
}

impl Agent {
    fn run(self, benchmark: impl AsyncFnOnce(&Setup) -> Result<()>) -> Result<()> {
        run(async {
            let (_own_server, server) = match self.server {
                Some(url) => (None, url),
                None => model_server::start().await.map(|(child, url)| (Some(child), url))?,
            };
            benchmark(&Setup { reins: self.reins, server, postgres: self.postgres }).await
        })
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
