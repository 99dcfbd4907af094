//! The public server: the only door to the mesh.
//!
//! [`api`] has one row for each RPC, and `call` takes every call through the same steps:
//! credentials, limits, roles, the input filter, the backend, output review and the audit log.

pub mod api;
pub mod audit;
mod backend;
mod call;
mod config;
mod console;
mod erasure;
mod grpc;
mod identity;
mod limits;
mod policy;
mod resources;
mod review;
mod secrets;
mod status;

use std::sync::Arc;
use std::time::Duration;

use reins_mesh::Node;
use reins_store::Db;
use tokio::sync::Notify;

pub use crate::config::Config;
use crate::grpc::Door;
use crate::identity::Principal;
pub use crate::identity::generate_key;

/// What the calls of one replica share.
struct Gateway {
    node: Node,
    db: Db,
    identities: identity::Identities,
    limits: limits::Limits,
    policies: policy::Policies,
    audit: audit::Log,
    backends: backend::Backends,
    /// Wakes the task that erases users.
    erasures: Notify,
    call_timeout: Duration,
}

/// Runs the gateway until the node shuts down.
pub async fn serve(node: Node, config: Config) -> anyhow::Result<()> {
    let backends = backend::Backends::new(&node)?;
    let tables = [
        identity::TABLES,
        audit::TABLES,
        erasure::TABLES,
        console::TABLES,
        reins_catalog::MIGRATIONS,
    ];
    let db = node.database(&tables).await?;
    let signer = audit::Signer::from_file(&config.audit_key_path(&node)?)?;
    let audit = audit::Log::open(db.clone(), signer).await?;
    let gateway = Arc::new(Gateway {
        identities: identity::Identities::open(db.clone(), &config, &audit).await?,
        limits: limits::Limits::new(config.limits),
        policies: policy::Policies::open(db.clone(), backends.registry.clone()).await?,
        erasures: Notify::new(),
        call_timeout: config.call_timeout.into(),
        node: node.clone(),
        db,
        audit,
        backends,
    });

    let background = gateway.clone();
    tokio::spawn(async move {
        let Gateway { node, identities, audit, backends, .. } = &*background;
        let tasks = futures::future::join3(
            identities.follow_revocations(),
            audit.follow_feed(&backends.runtime),
            erasure::work(&background),
        );
        node.shutdown().run_until_cancelled(tasks).await;
    });

    let console = console::start(gateway.clone(), config.console_listen).await?;
    let routes = Door(gateway.clone()).routes().merge(console);
    node.serve_public(routes.into(), config.public_tls_dir.as_deref()).await?;
    gateway.audit.close().await;
    Ok(())
}
