//! The tool registry: the catalogue of tools, and the decision on every call.
//!
//! A call is looked up in the [`inventory`], judged by its tool's [`policy`], sent to a [`pool`]
//! of executors, and its [`result`] is filtered. Besides the catalogue, only the tokens of
//! [`oauth`] are kept from one call to the next.

mod arguments;
mod backtest;
mod binding;
mod builtin;
mod call;
mod decision;
mod definition;
mod execution;
mod filters;
mod inventory;
mod lease;
mod lookalike;
mod lookup;
mod name;
mod oauth;
mod offer;
mod pins;
mod policy;
mod pool;
mod provided;
mod prune;
mod random;
mod request;
mod result;
mod rpc;
mod search;
mod settle;
mod target;
mod template;
mod tool;
mod users;

use std::sync::Arc;

use reins_address::{AddressRules, NetworkArgs};
use reins_catalog::{Catalog, Compiler, Report, SecretConfig};
use reins_mesh::{MAX_MESSAGE, Node, Serving};
use reins_proto::v1::Resource;
use reins_proto::v1::erasure_service_server::ErasureServiceServer;
use reins_proto::v1::grant_service_server::GrantServiceServer;
use reins_proto::v1::resource_service_server::ResourceServiceServer;
use reins_proto::v1::secret_service_server::SecretServiceServer;
use reins_proto::v1::tool_registry_service_server::ToolRegistryServiceServer;
use reins_proto::v1::tool_service_server::ToolServiceServer;
use reins_search::{Embedder, EmbeddingArgs};
use reins_store::Migrations;
use tonic::service::Routes;

use crate::definition::Definitions;
pub use crate::definition::may_be_argument;
use crate::filters::Filters;
use crate::inventory::Inventory;
use crate::lease::Leases;
use crate::oauth::Tokens;
pub use crate::oauth::{challenge_parameter, is_secure};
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
        "
        CREATE TABLE oauth_records (
            tenant TEXT NOT NULL,
            user_id TEXT NOT NULL,
            kind TEXT NOT NULL,
            name TEXT NOT NULL,
            expire_time BIGINT NOT NULL,
            sealed BLOB NOT NULL,
            PRIMARY KEY (tenant, user_id, kind, name)
        );
        CREATE TABLE leases (
            tenant TEXT NOT NULL,
            name TEXT NOT NULL,
            holder TEXT NOT NULL,
            expire_time BIGINT NOT NULL,
            PRIMARY KEY (tenant, name)
        )",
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
    tokens: Tokens,
    leases: Leases,
}

/// Checks a Tool or an McpServer as far as that needs no catalogue.
pub fn check(resource: &Resource) -> Report {
    let mut report = Report::default();
    Definitions::default().compile(resource, &mut report);
    report
}

/// Serves the registry until shutdown.
pub fn serve(node: Node, config: Config) -> Serving {
    Box::pin(run(node, config))
}

async fn run(node: Node, config: Config) -> anyhow::Result<()> {
    decision::register_metrics();
    let db = node.database(&[reins_catalog::MIGRATIONS, MIGRATIONS]).await?;
    let pools = Arc::new(Pools::new(&node, &config.pools)?);
    let definitions = Definitions {
        pools: pools.names().map(String::from).collect(),
        addresses: AddressRules::new(&config.networks),
    };
    let catalog = Catalog::open(db.clone(), definitions, Some(&config.secrets)).await?;
    tokio::spawn(prune::run(db.clone()));
    let tokens = Tokens::open(db.clone(), catalog.clone(), pools.clone()).await?;
    let registry = Arc::new(Registry {
        inventory: Inventory::new(catalog.clone(), pools.clone(), tokens.clone()),
        pools,
        tokens,
        leases: Leases(db.clone()),
        filters: Filters::new(db.clone()),
        search: Search::new(db, Embedder::start(&config.embedding)?),
    });

    let calls = ToolRegistryServiceServer::from_arc(registry.clone());
    let resources = ResourceServiceServer::new(catalog.clone());
    let routes = Routes::new(calls.max_decoding_message_size(MAX_MESSAGE))
        .add_service(resources.max_decoding_message_size(MAX_MESSAGE))
        .add_service(SecretServiceServer::new(catalog))
        .add_service(GrantServiceServer::from_arc(registry.clone()))
        .add_service(ErasureServiceServer::from_arc(registry.clone()))
        .add_service(ToolServiceServer::from_arc(registry));
    node.serve(routes).await
}
