//! `reins serve`

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;

use anyhow::Result;
use reins_mesh::{Node, NodeArgs, Service, Serving};
use tokio::runtime::Builder;

/// Beyond this, more replicas do better than more threads.
const MOST_THREADS: usize = 8;
/// As much as the main thread has, so that what works on one thread works on many. Tokio's 2 MiB
/// are too few for a debug build. Only the pages that are used take memory.
const STACK_BYTES: usize = 8 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    service: Which,
}

#[derive(clap::Subcommand)]
enum Which {
    /// The public server: credentials, quotas, filters and the audit log
    Gateway(Settings<reins_gateway::Config>),
    /// Executes runs, and keeps agents, models and journals
    Runtime(Settings<reins_runtime::Config>),
    /// Keeps the catalogue of tools, and decides on each call
    ToolRegistry(Settings<reins_tool_registry::Config>),
    /// Performs tool calls
    ToolExecutor(Settings<reins_tool_executor::Config>),
    /// Keeps conversations and memories, and assembles contexts
    Memory(Settings<reins_memory::Config>),
    /// Scores runs, and performs experiments
    Evaluator(Settings<reins_evaluator::Config>),
}

#[derive(clap::Args)]
struct Settings<C: clap::Args> {
    #[command(flatten)]
    node: NodeArgs,
    /// Threads that handle requests [default: one for each core, up to 8]
    #[arg(long, env = "REINS_THREADS", value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Exit when the launcher closes the socket that it passed as standard output.
    #[arg(long, hide = true)]
    supervised: bool,
    #[command(flatten)]
    config: C,
}

pub fn run(args: Args) -> Result<()> {
    match args.service {
        Which::Gateway(it) => it.run(Service::Gateway, reins_gateway::serve),
        Which::Runtime(it) => it.run(Service::Runtime, reins_runtime::serve),
        Which::ToolRegistry(it) => it.run(Service::ToolRegistry, reins_tool_registry::serve),
        Which::ToolExecutor(it) => it.run(Service::ToolExecutor, reins_tool_executor::serve),
        Which::Memory(it) => it.run(Service::Memory, reins_memory::serve),
        Which::Evaluator(it) => it.run(Service::Evaluator, reins_evaluator::serve),
    }
}

impl<C: clap::Args> Settings<C> {
    fn run(self, service: Service, serve: fn(Node, C) -> Serving) -> Result<()> {
        if self.supervised {
            exit_with_the_launcher()?;
        }
        crate::allow_more_open_files();
        let threads = self.threads.map_or(crate::cores().min(MOST_THREADS), NonZeroUsize::get);
        let runtime = match threads {
            1 => Builder::new_current_thread().enable_all().build()?,
            _ => Builder::new_multi_thread()
                .worker_threads(threads)
                .thread_stack_size(STACK_BYTES)
                .enable_all()
                .build()?,
        };
        let result = runtime.block_on(async {
            let _telemetry = reins_telemetry::init(service.name())?;
            let node = Node::start(service, self.node)?;
            serve(node.clone(), self.config).await?;
            node.close().await
        });
        // The service has drained. Whatever is still at work, such as a download, can be redone.
        runtime.shutdown_background();
        result
    }
}

/// The kernel closes the launcher's end however it dies. There is no drain, because a new launcher
/// may start at once, and every service is built to survive a crash.
fn exit_with_the_launcher() -> io::Result<()> {
    let mut lifeline = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    std::thread::Builder::new().name("lifeline".into()).spawn(move || {
        let _ = io::copy(&mut lifeline, &mut io::sink());
        std::process::exit(1);
    })?;
    Ok(())
}
