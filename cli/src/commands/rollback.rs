//! `reins rollback`

use anyhow::{Result, ensure};
use reins_proto::v1::resource_service_client::ResourceServiceClient;
use reins_proto::v1::{ApplyResourcesRequest, Change, Resource, ResourceKind, RollBackRequest};
use tonic::Code;

use super::get::get;
use super::release::{self, changes};
use crate::client::{Connection, Context};
use crate::error::BadInput;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    agent: String,
    /// The version to go back to [default: what users had before]
    #[arg(value_parser = clap::value_parser!(i64).range(1..))]
    version: Option<i64>,
    /// Why, to be kept with the release
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

pub async fn run(Args { agent, version, reason }: Args, cx: &Context) -> Result<()> {
    let connection = cx.connect().await?;
    let request = RollBackRequest {
        agent: agent.clone(),
        agent_version: version.unwrap_or(0),
        reason: reason.unwrap_or_default(),
        ..Default::default()
    };
    let response = match release::client(connection.clone()).roll_back(request).await {
        // Reins 0.1.0 has neither releases nor drafts.
        Err(status) if status.code() == Code::Unimplemented => {
            let current = get(connection.clone(), ResourceKind::Agent, &agent, 0).await?.version;
            return apply_again(connection, &agent, version.unwrap_or(current - 1), cx).await;
        }
        response => response?.into_inner(),
    };
    let version = response.agent_version;
    if response.needs_apply {
        return apply_again(connection, &agent, version, cx).await;
    }
    if cx.json {
        return output::json(&response);
    }
    changes::print(connection, &response.changes).await?;
    match response.live {
        Some(live) => {
            outln!("All users get release {} of {agent} (version {version})", live.number)
        }
        None if version == 0 => outln!("No user gets {agent}, since it has only drafts"),
        None => outln!("All users get {agent} as it is applied (version {version})"),
    }
    Ok(())
}

/// History is never rewritten: the earlier settings are applied as a new version.
async fn apply_again(
    connection: Connection,
    agent: &str,
    version: i64,
    cx: &Context,
) -> Result<()> {
    ensure!(version > 0, BadInput(format!("Agent {agent} has only one version")));
    let Resource { name, spec, .. } =
        get(connection.clone(), ResourceKind::Agent, agent, version).await?;
    let resources = vec![Resource { name, spec, ..Default::default() }];
    let request = ApplyResourcesRequest { resources, ..Default::default() };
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
