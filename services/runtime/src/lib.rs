//! The service that executes runs.
//!
//! Read it from the inside out. Each module imports only from those before it:
//!
//! 1. [`state`] is a run's events, folded together, and the [`journal`] stores them.
//! 2. [`machine`] is the agent loop, as a pure function from inputs to events and effects.
//! 3. [`effects`] performs those effects: it calls memory, models and tools.
//! 4. [`driver`] commits one run's events, and keeps its effects under way.
//! 5. [`worker`] decides which runs this replica drives.
//! 6. [`api`] is how runs are started, watched and steered.

mod admission;
mod agent;
mod api;
mod crash_loop;
mod definitions;
mod driver;
mod effects;
mod event_bus;
mod journal;
mod ledger;
mod machine;
mod metadata;
mod metrics;
mod runtime;
mod spending;
mod state;
mod text;
mod unreadable;
mod worker;

use std::sync::Arc;

use anyhow::ensure;
use reins_address::{AddressRules, NetworkArgs};
use reins_catalog::SecretConfig;
use reins_mesh::{Node, Service};

use crate::admission::Admission;
use crate::crash_loop::CrashLoopLimiter;
use crate::definitions::{Catalog, Checker};
use crate::event_bus::EventBus;
use crate::journal::{Journal, Timeline};
use crate::runtime::Runtime;
use crate::spending::Spending;
use crate::unreadable::UnreadableRuns;
use crate::worker::Worker;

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

pub async fn serve(node: Node, config: Config) -> anyhow::Result<()> {
    ensure!(config.lease.as_secs() >= 1, "--lease must be at least 1s");
    let db = node.database(&[reins_catalog::MIGRATIONS, journal::MIGRATIONS]).await?;
    let addresses = Arc::new(AddressRules::new(&config.networks));
    let checker = Checker { addresses: addresses.clone() };
    let bus = EventBus::default();
    let restored = config.restored.clone().filter(|label| !label.is_empty());
    let timeline = Timeline::new(db.clone(), config.lease.into(), restored, {
        let bus = bus.clone();
        move || bus.void_all()
    });
    let runtime = Arc::new(Runtime {
        journal: Journal::new(db.clone(), timeline),
        catalog: Catalog::open(db.clone(), checker, Some(&config.secrets)).await?,
        models: reins_models::Client::new(addresses),
        bus,
        spending: Arc::new(Spending::new(db)),
        admission: Arc::new(Admission::new(config.max_runs_per_tenant)),
        crash_loops: CrashLoopLimiter::new(),
        unreadable: UnreadableRuns::new(),
        shutdown: node.shutdown().clone(),
        memory: node.channel(Service::Memory)?,
        registry: node.channel(Service::ToolRegistry)?,
    });
    metrics::register(runtime.journal.clone());

    let settings = worker::Settings {
        lease: config.lease.into(),
        retention: config.retention.into(),
        max_audit_backlog: config.max_audit_backlog,
    };
    let worker = Worker::start(runtime.clone(), settings).await?;
    node.serve(api::routes(runtime, worker.clone())).await?;
    worker.stop(node.args().drain_timeout.into()).await;
    Ok(())
}
