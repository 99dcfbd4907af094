//! `reins rollback`

use anyhow::{Result, ensure};
use reins_proto::v1::resource_service_client::ResourceServiceClient;
use reins_proto::v1::{ApplyResourcesRequest, Change, Resource, ResourceKind};

use super::get::get;
use crate::client::Context;
use crate::error::BadInput;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    agent: String,
    /// The version to go back to [default: the one before the current]
    #[arg(value_parser = clap::value_parser!(i64).range(1..))]
    version: Option<i64>,
}

/// History is never rewritten: the earlier settings are applied as a new version.
pub async fn run(Args { agent, version }: Args, cx: &Context) -> Result<()> {
    let connection = cx.connect().await?;
    let fetch = |version| get(connection.clone(), ResourceKind::Agent, &agent, version);
    let version = match version {
        Some(version) => version,
        None => fetch(0).await?.version - 1,
    };
    ensure!(version > 0, BadInput(format!("Agent {agent} has only one version")));
    let Resource { name, spec, .. } = fetch(version).await?;

    let resources = vec![Resource { name, spec, ..Default::default() }];
    let request = ApplyResourcesRequest { resources, validate_only: false };
    let applied = ResourceServiceClient::new(connection).apply_resources(request).await?;
    let result = applied.into_inner().results.pop().unwrap_or_default();
    if cx.json {
        return output::json(&result);
    }
    match result.change() {
        Change::Unchanged => outln!("Agent {agent} is already the same as version {version}"),
        _ => outln!("Agent {agent} is now version {}, a copy of version {version}", result.version),
    }
    Ok(())
}
