//! The tool executor: performs the calls that the registry allows, and keeps nothing.
//!
//! Its one duty besides the call is to be exact about failure. An `error` means that the tool
//! answered and certainly changed nothing, `not_started` that it certainly did not run, and every
//! other failure is `unknown`.

mod client;
mod command;
mod http;
mod mcp;
mod output;
mod reply;
mod service;
mod size;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ipnet::IpNet;
use reins_address::{AddressRules, NetworkArgs};
use reins_mesh::{MAX_MESSAGE, Node, Serving};
use reins_proto::v1::tool_executor_service_server::ToolExecutorServiceServer;
use reins_sandbox::Sandbox;
use tonic::service::Routes;

use crate::client::Clients;
use crate::service::Executor;

/// The executor's settings.
#[derive(Clone, Debug, clap::Args)]
pub struct Config {
    /// Calls at once. More go to another executor of the pool, or wait
    #[arg(long, env = "REINS_MAX_CALLS", default_value_t = 1024, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub max_calls: u32,
    /// How many of those calls may be command tools
    #[arg(long, env = "REINS_MAX_COMMANDS", default_value_t = 32, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub max_commands: u32,
    /// MCP servers that may run here as processes at once. Each user of a server has their own
    #[arg(long, env = "REINS_MAX_MCP_PROCESSES", default_value_t = 64, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub max_mcp_processes: u32,
    #[command(flatten)]
    pub networks: NetworkArgs,
    /// The only hosts that HTTP tools and MCP servers may name, such as `*.example.com`
    #[arg(long, env = "REINS_TOOL_HOSTS", value_delimiter = ',', value_name = "HOST")]
    pub tool_hosts: Vec<String>,
    /// Networks that those hosts may not resolve to, besides the link-local ones
    #[arg(long, env = "REINS_TOOL_DENIED_NETWORKS", value_delimiter = ',', value_name = "CIDR")]
    pub tool_denied_networks: Vec<IpNet>,
    /// The folders under which any tenant's tools may be granted paths. Others are only for
    /// resources that an operator has applied
    #[arg(long, env = "REINS_SANDBOX_GRANTABLE", value_delimiter = ',', value_name = "DIR")]
    pub sandbox_grantable: Vec<PathBuf>,
    /// Let any tenant's programs use the network, with no check on the addresses that they reach
    #[arg(long, env = "REINS_SANDBOX_NETWORK")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    pub sandbox_network: bool,
    /// Paths that no tool may be granted, besides the certificates and REINS_HOME
    #[arg(long, env = "REINS_SANDBOX_PRIVATE", value_delimiter = ',', value_name = "PATH")]
    pub sandbox_private: Vec<PathBuf>,
    /// Where programs get their working folders. The default is under the temporary folder
    #[arg(long, env = "REINS_SANDBOX_DIR", value_name = "DIR")]
    pub sandbox_dir: Option<PathBuf>,
    /// The memory that the executor has, of which programs may use three quarters together
    /// [default: the container's limit, or else the machine's memory]
    #[arg(long, env = "REINS_SANDBOX_MEMORY", value_name = "SIZE", value_parser = size::parse)]
    pub sandbox_memory: Option<u64>,
    /// The disk that it has for working folders, of which programs may use three quarters together
    #[arg(long, env = "REINS_SANDBOX_DISK", default_value = "16Gi", value_name = "SIZE", value_parser = size::parse)]
    pub sandbox_disk: u64,
    /// Where the kernel has no sandbox, run programs with all of the executor's own access
    #[arg(long, env = "REINS_ALLOW_UNSANDBOXED")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    pub allow_unsandboxed: bool,
}

/// Serves calls until shutdown, then finishes those in progress.
pub fn serve(node: Node, config: Config) -> Serving {
    Box::pin(run(node, config))
}

async fn run(node: Node, config: Config) -> anyhow::Result<()> {
    let sandbox = Arc::new(Sandbox::new(sandbox_options(&config, &node.args().tls_dir)));
    if let Some(reason) = sandbox.unavailable() {
        let fate = if config.allow_unsandboxed { "run without a sandbox" } else { "are refused" };
        tracing::warn!("command tools and local MCP servers {fate}, because {reason}");
    }
    let rules = AddressRules::new(&config.networks)
        .narrowed(&config.tool_hosts, &config.tool_denied_networks);
    let executor = Executor::new(&config, sandbox, Clients::new(rules), node.shutdown().clone());
    let executor = Arc::new(executor);
    let service = ToolExecutorServiceServer::from_arc(executor.clone())
        .max_decoding_message_size(MAX_MESSAGE);
    let served = node.serve(Routes::new(service)).await;
    executor.servers.close().await;
    served
}

fn sandbox_options(config: &Config, tls_dir: &Path) -> reins_sandbox::Options {
    let user = rustix::process::geteuid().as_raw();
    let work_dir = || std::env::temp_dir().join(format!("reins-sandbox-{user}"));
    let mut protected = config.sandbox_private.clone();
    protected.push(tls_dir.to_owned());
    protected.extend(std::env::var_os("REINS_HOME").map(PathBuf::from));
    reins_sandbox::Options {
        work_dir: config.sandbox_dir.clone().unwrap_or_else(work_dir),
        protected,
        grantable: config.sandbox_grantable.clone(),
        network_grantable: config.sandbox_network,
        allow_unconfined: config.allow_unsandboxed,
        // The rest is for the executor itself, and for what programs take between two looks.
        totals: reins_sandbox::Totals {
            memory: config.sandbox_memory.unwrap_or_else(size::memory) / 4 * 3,
            disk: config.sandbox_disk / 4 * 3,
        },
    }
}
