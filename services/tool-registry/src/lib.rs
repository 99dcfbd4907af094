//! The tool registry: the catalogue of tools, and the decision on every call.
//!
//! A call is looked up in the [`inventory`], judged by its tool's [`policy`], sent to a [`pool`]
//! of executors, and its [`result`] is filtered. Nothing is kept from one call to the next.

mod arguments;
mod binding;
mod builtin;
mod call;
mod definition;
mod filters;
mod inventory;
mod lookalike;
mod name;
mod offer;
mod policy;
mod pool;
mod provided;
mod prune;
mod result;
mod rpc;
mod search;
mod target;
mod template;
mod tool;

use std::sync::Arc;

use reins_address::{AddressRules, NetworkArgs};
use reins_catalog::{Catalog, SecretConfig};
use reins_mesh::{MAX_MESSAGE, Node};
use reins_proto::v1::erasure_service_server::ErasureServiceServer;
use reins_proto::v1::resource_service_server::ResourceServiceServer;
use reins_proto::v1::secret_service_server::SecretServiceServer;
use reins_proto::v1::tool_registry_service_server::ToolRegistryServiceServer;
use reins_proto::v1::tool_service_server::ToolServiceServer;
use reins_search::{Embedder, EmbeddingArgs};
use reins_store::Migrations;
use tonic::service::Routes;

use crate::definition::Definitions;
use crate::filters::Filters;
use crate::inventory::Inventory;
use crate::pool::Pools;
use crate::search::Search;

const MIGRATIONS: Migrations = Migrations {
    component: "tools",
    steps: &[
        "
        CREATE TABLE filter_rules (
            tenant TEXT NOT NULL,
            version TEXT NOT NULL,
            rules BLOB NOT NULL,
            PRIMARY KEY (tenant, version)
        );
        CREATE TABLE tool_vectors (
            tenant TEXT NOT NULL,
            digest TEXT NOT NULL,
            vector BLOB NOT NULL,
            PRIMARY KEY (tenant, digest)
        )",
        "
        ALTER TABLE filter_rules ADD store_time BIGINT;
        ALTER TABLE tool_vectors ADD store_time BIGINT",
    ],
};

/// The registry's settings.
#[derive(Clone, Debug, clap::Args)]
pub struct Config {
    /// A pool of executors besides `default`, which is the peer `tool-executor`: HOST:PORT, or
    /// several separated by commas. Repeat for each
    #[arg(long = "pool", env = "REINS_POOLS", value_name = "NAME=ADDR")]
    #[arg(value_delimiter = ' ', value_parser = pool::parse)]
    pub pools: Vec<(String, String)>,
    #[command(flatten)]
    pub networks: NetworkArgs,
    #[command(flatten)]
    pub secrets: SecretConfig,
    #[command(flatten)]
    pub embedding: EmbeddingArgs,
}

struct Registry {
    inventory: Inventory,
    pools: Arc<Pools>,
    filters: Filters,
    search: Search,
}

/// Serves the registry until shutdown.
pub async fn serve(node: Node, config: Config) -> anyhow::Result<()> {
    call::register_metrics();
    let db = node.database(&[reins_catalog::MIGRATIONS, MIGRATIONS]).await?;
    let pools = Arc::new(Pools::new(&node, &config.pools)?);
    let definitions = Definitions {
        pools: pools.names().map(String::from).collect(),
        addresses: AddressRules::new(&config.networks),
    };
    let catalog = Catalog::open(db.clone(), definitions, Some(&config.secrets)).await?;
    tokio::spawn(prune::run(db.clone()));
    let registry = Arc::new(Registry {
        inventory: Inventory::new(catalog.clone(), pools.clone()),
        pools,
        filters: Filters::new(db.clone()),
        search: Search::new(db, Embedder::start(&config.embedding)?),
    });

    let calls = ToolRegistryServiceServer::from_arc(registry.clone());
    let resources = ResourceServiceServer::new(catalog.clone());
    let routes = Routes::new(calls.max_decoding_message_size(MAX_MESSAGE))
        .add_service(resources.max_decoding_message_size(MAX_MESSAGE))
        .add_service(SecretServiceServer::new(catalog))
        .add_service(ErasureServiceServer::from_arc(registry.clone()))
        .add_service(ToolServiceServer::from_arc(registry));
    node.serve(routes).await
}
