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
mod attachments;
mod budget;
mod conversation;
mod crash_loop;
mod definitions;
mod driver;
mod effects;
mod event_bus;
mod inbox;
mod journal;
mod machine;
mod metadata;
mod metrics;
mod rate_limits;
mod relay;
mod releases;
mod runtime;
mod state;
mod text;
mod unreadable;
mod variables;
mod worker;

use std::sync::Arc;

use anyhow::ensure;
use reins_address::{AddressRules, NetworkArgs};
use reins_catalog::SecretConfig;
use reins_fair::FairSemaphore;
use reins_mesh::{Node, Service, Serving};

use crate::admission::Admission;
use crate::attachments::Attachments;
pub use crate::attachments::inspect::data as inspect_attachment;
use crate::budget::{Spending, UserSpending};
use crate::crash_loop::CrashLoopLimiter;
use crate::definitions::{Catalog, Checker};
use crate::event_bus::EventBus;
use crate::inbox::Inboxes;
use crate::journal::{Journal, Timeline};
use crate::rate_limits::RateLimits;
use crate::runtime::Runtime;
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
    #[command(flatten)]
    limits: admission::Limits,
    /// Declares that the database was restored in a way that Reins cannot notice, such as from a
    /// disk's snapshot. Any new label does so once
    #[arg(long, env = "REINS_RESTORED", value_name = "LABEL")]
    restored: Option<String>,
}

/// Serves until shutdown, then hands its runs over.
pub fn serve(node: Node, config: Config) -> Serving {
    Box::pin(run(node, config))
}

async fn run(node: Node, config: Config) -> anyhow::Result<()> {
    ensure!(config.lease.as_secs() >= 1, "--lease must be at least 1s");
    let db = node
        .database(&[reins_catalog::MIGRATIONS, journal::MIGRATIONS, releases::MIGRATIONS])
        .await?;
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
        release_store: releases::Store::new(db.clone()),
        attachments: Attachments::new(db.clone()),
        heavy_prompts: FairSemaphore::new(effects::MAX_HEAVY_PROMPTS),
        models: reins_models::Client::new(addresses),
        bus,
        inboxes: Inboxes::default(),
        spending: Arc::new(Spending::new(db.clone())),
        user_spending: UserSpending::new(db.clone()),
        rate_limits: Arc::new(RateLimits::new(db.clone())),
        admission: Arc::new(Admission::new(config.limits)),
        crash_loops: CrashLoopLimiter::new(),
        unreadable: UnreadableRuns::new(),
        shutdown: node.shutdown().clone(),
        memory: node.channel(Service::Memory)?,
        registry: node.channel(Service::ToolRegistry)?,
    });
    metrics::register(runtime.journal.clone());
    if let Some(broadcast) = db.broadcast() {
        tokio::spawn(relay::run(runtime.bus.clone(), broadcast));
    }

    let settings =
        worker::Settings { lease: config.lease.into(), retention: config.retention.into() };
    let worker = Worker::start(runtime.clone(), settings).await?;
    node.serve(api::routes(runtime, worker.clone())).await?;
    worker.stop(node.args().drain_timeout.into()).await;
    Ok(())
}
