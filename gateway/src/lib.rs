//! The public server, and the only way into the mesh.
//!
//! A call travels one way, and each layer imports only from those after it:
//!
//! 1. A `protocol` turns what is on the wire into a credential, a method and a message.
//!    Schedules and triggers have no client, and `unattended` makes their calls.
//! 2. The `pipeline` takes every call through the same steps: identity, limits, roles, the input
//!    filter, its handler, output review and the audit log. [`methods`] has a row for each RPC.
//! 3. The `handlers` pass it on to the service behind the gateway, or answer it here.
//! 4. The other modules are the parts that those steps use.

pub mod audit;
mod backend;
mod config;
mod definitions;
mod erasure;
mod gateway;
mod handlers;
mod identity;
mod limits;
mod message;
pub mod methods;
mod pipeline;
mod policy;
mod protocol;
mod random;
mod review;
mod schedules;
mod signing;
mod unattended;
mod webhooks;

use std::sync::Arc;

use reins_mesh::{Node, Serving};

pub use crate::config::Config;
use crate::gateway::Gateway;
pub use crate::identity::generate_key;
use crate::protocol::console;
pub use crate::protocol::read_openai_body;

/// Runs the gateway until the node shuts down.
pub fn serve(node: Node, config: Config) -> Serving {
    Box::pin(run(node, config))
}

async fn run(node: Node, config: Config) -> anyhow::Result<()> {
    let backends = backend::Backends::new(&node)?;
    let tables = [
        identity::TABLES,
        audit::TABLES,
        erasure::TABLES,
        console::TABLES,
        schedules::TABLES,
        webhooks::table::TABLES,
        reins_catalog::MIGRATIONS,
    ];
    let db = node.database(&tables).await?;
    let signer = audit::Signer::from_file(&config.audit_key_path(&node)?)?;
    let other = config
        .other_audit_key_file
        .as_deref()
        .map(audit::Signer::from_existing_file)
        .transpose()?;
    let audit = audit::Log::open(db.clone(), signer, other).await?;
    let definitions =
        definitions::Definitions { webhook_addresses: config.webhooks.rules().into() };
    let catalog = definitions::Catalog::open(db.clone(), definitions, None).await?;
    let policies = Arc::new(policy::Policies::new(catalog.clone(), backends.registry.clone()));
    let webhooks = webhooks::Webhooks::new(
        db.clone(),
        catalog.clone(),
        policies.clone(),
        backends.clone(),
        audit.clone(),
    );
    let gateway = Arc::new(Gateway {
        identities: identity::Identities::open(db.clone(), &config, &audit).await?,
        limits: limits::Limits::new(config.limits),
        webhooks: webhooks.into(),
        schedule_changed: Default::default(),
        erasures: erasure::Erasures::new(db.clone(), backends.clone(), audit.clone()),
        call_timeout: config.call_timeout.into(),
        node: node.clone(),
        db,
        catalog,
        policies,
        audit,
        backends,
    });

    let audit_retention = config.audit_retention.into();
    let background = gateway.clone();
    tokio::spawn(async move {
        let Gateway { node, identities, audit, backends, erasures, webhooks, .. } = &*background;
        let tasks = async {
            tokio::join!(
                reins_fair::Flow::URGENT.scope(identities.follow_revocations()),
                audit.prune_for_ever(audit_retention),
                audit.follow_feed(&backends.runtime, |items| webhooks.take_feed(items)),
                erasures.work(),
                webhooks.work(),
                unattended::keep_time(&background),
            )
        };
        node.shutdown().run_until_cancelled(Box::pin(tasks)).await;
    });

    let routes = protocol::start(gateway.clone(), &config).await?;
    node.serve_public(routes.into(), config.public_tls_dir).await?;
    gateway.audit.close().await;
    Ok(())
}
