//! `reins release`

pub mod changes;
pub mod list;

use anyhow::Result;
use reins_proto::v1::release_service_client::ReleaseServiceClient;
use reins_proto::v1::{CreateReleaseRequest, ListReleasesRequest, Resource};

use crate::client::{Connection, Context};
use crate::output::{self, Style};

#[derive(clap::Args)]
pub struct Args {
    agent: String,
    /// The version to release [default: the newest of the agent and of all that it needs, drafts
    /// included]
    #[arg(value_parser = clap::value_parser!(i64).range(1..))]
    version: Option<i64>,
    /// The share of the users who get it
    #[arg(long, default_value_t = 100, value_name = "N", value_parser = clap::value_parser!(i32).range(1..=100))]
    percent: i32,
    /// Show what would change and check the gate, but release nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn client(connection: Connection) -> ReleaseServiceClient<Connection> {
    ReleaseServiceClient::new(connection).max_decoding_message_size(reins_mesh::MAX_MESSAGE)
}

pub async fn run(Args { agent, version, percent, dry_run }: Args, cx: &Context) -> Result<()> {
    let connection = cx.connect().await?;
    let request = CreateReleaseRequest {
        agent: agent.clone(),
        agent_version: version.unwrap_or(0),
        percent,
        validate_only: dry_run,
        ..Default::default()
    };
    let response = client(connection.clone()).create_release(request).await?.into_inner();
    if cx.json {
        return output::json(&response);
    }
    let release = response.release.unwrap_or_default();
    if response.changes.is_empty() {
        outln!("Nothing differs from what users get.");
    }
    changes::print(connection, &response.changes).await?;
    for (gate, id) in response.gates.iter().zip(&release.experiment_ids) {
        outln!("Passed the gate on {} in {id}", gate.dataset);
    }
    let (number, version) = (release.number, release.agent_version);
    let goes = if dry_run { "would go" } else { "goes" };
    outln!("Release {number} of {agent} (version {version}) {goes} to {percent}% of the users");
    Ok(())
}

/// Says so if users get another version of an agent than the applied one. It is only a courtesy,
/// so a failure to find out is passed over.
pub async fn note_live_version(connection: Connection, applied: &Resource) {
    let request =
        ListReleasesRequest { agent: applied.name.clone(), page_size: 1, ..Default::default() };
    let Ok(listed) = client(connection).list_releases(request).await else { return };
    let live = listed.get_ref().live_version;
    if live != 0 && live != applied.version {
        let note =
            format!("note: users get version {live} through a release; see --version {live}");
        output::note(Style::Attention, &note);
    }
}
