//! The service that executes runs.
//!
//! Read it from the inside out: [`machine`] is the agent loop as a pure function, [`driver`] commits
//! its events to the [`journal`] and performs its effects, [`scheduler`] decides which runs this
//! replica drives, and [`api`] is how runs are started, watched and steered.

mod admission;
mod agent;
mod api;
mod charter;
mod definitions;
mod driver;
mod hub;
mod journal;
mod ledger;
mod machine;
mod metrics;
mod probation;
mod retry;
mod scheduler;
mod spending;

use std::fmt::Debug;
use std::sync::Arc;

use anyhow::ensure;
use reins_address::{AddressRules, NetworkArgs};
use reins_catalog::SecretConfig;
use reins_mesh::{Channel, MAX_MESSAGE, Node, Service};
use reins_proto::v1::memory_service_client::MemoryServiceClient;
use reins_proto::v1::tool_registry_service_client::ToolRegistryServiceClient;
use tokio_util::sync::CancellationToken;

use crate::admission::Admission;
use crate::definitions::{Catalog, Checker};
use crate::hub::Hub;
use crate::journal::{Journal, Timeline};
use crate::probation::Probation;
use crate::scheduler::Scheduler;
use crate::spending::Spending;

#[derive(Debug, clap::Args)]
pub struct Config {
    #[command(flatten)]
    secrets: SecretConfig,
    #[command(flatten)]
    networks: NetworkArgs,
    /// How long a silent replica keeps its runs before others take them over
    #[arg(long, env = "REINS_LEASE", default_value = "6s", value_name = "DURATION")]
    lease: humantime::Duration,
    /// How long finished runs are kept; 0s keeps them for ever
    #[arg(long, env = "REINS_RETENTION", default_value = "90days", value_name = "DURATION")]
    retention: humantime::Duration,
    /// The most top-level runs that one tenant may have at work, across replicas
    #[arg(long, env = "REINS_MAX_RUNS_PER_TENANT", default_value_t = 16_384, value_name = "N")]
    max_runs_per_tenant: usize,
    /// How many audit events may wait for the gateway before runs and tool calls are refused
    #[arg(long, env = "REINS_MAX_AUDIT_BACKLOG", default_value_t = 200_000, value_name = "N")]
    max_audit_backlog: i64,
    /// Declares that the database was restored in a way that Reins cannot notice, such as from a
    /// disk's snapshot. Any new label does so once
    #[arg(long, env = "REINS_RESTORED", value_name = "LABEL")]
    restored: Option<String>,
}

/// What all runs on this replica share.
struct Runtime {
    journal: Journal,
    catalog: Catalog,
    models: reins_models::Client,
    hub: Hub,
    spending: Spending,
    admission: Arc<Admission>,
    probation: Probation,
    shutdown: CancellationToken,
    memory: Channel,
    registry: Channel,
}

pub async fn serve(node: Node, config: Config) -> anyhow::Result<()> {
    ensure!(config.lease.as_secs() >= 1, "--lease must be at least 1s");
    let db = node.database(&[reins_catalog::MIGRATIONS, journal::MIGRATIONS]).await?;
    let addresses = Arc::new(AddressRules::new(&config.networks));
    let checker = Checker { addresses: addresses.clone() };
    let hub = Hub::default();
    let restored = config.restored.clone().filter(|label| !label.is_empty());
    let timeline = Timeline::new(db.clone(), config.lease.into(), restored, {
        let hub = hub.clone();
        move || hub.void_all()
    });
    let runtime = Arc::new(Runtime {
        journal: Journal::new(db.clone(), timeline),
        catalog: Catalog::open(db.clone(), checker, Some(&config.secrets)).await?,
        models: reins_models::Client::new(addresses)?,
        hub,
        spending: Spending::new(db),
        admission: Arc::new(Admission::new(config.max_runs_per_tenant)),
        probation: Probation::new(),
        shutdown: node.shutdown().clone(),
        memory: node.channel(Service::Memory)?,
        registry: node.channel(Service::ToolRegistry)?,
    });
    metrics::register(runtime.journal.clone());

    let scheduler = Scheduler::start(runtime.clone(), &config).await?;
    node.serve(api::routes(runtime, scheduler.clone())).await?;
    scheduler.stop(node.args().drain_timeout.into()).await;
    Ok(())
}

impl Runtime {
    fn memory(&self) -> MemoryServiceClient<Channel> {
        MemoryServiceClient::new(self.memory.clone()).max_decoding_message_size(MAX_MESSAGE)
    }

    fn registry(&self) -> ToolRegistryServiceClient<Channel> {
        ToolRegistryServiceClient::new(self.registry.clone()).max_decoding_message_size(MAX_MESSAGE)
    }
}

/// SHA-256, by which approvals and audit events refer to content.
fn digest(text: &str) -> Vec<u8> {
    ring::digest::digest(&ring::digest::SHA256, text.as_bytes()).as_ref().to_vec()
}

/// An enum's value as a label, such as `time_limit`.
fn word(value: impl Debug) -> String {
    let mut word = String::new();
    for letter in format!("{value:?}").chars() {
        word.extend((letter.is_uppercase() && !word.is_empty()).then_some('_'));
        word.push(letter.to_ascii_lowercase());
    }
    word
}
