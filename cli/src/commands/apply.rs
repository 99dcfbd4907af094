//! `reins apply`

use std::path::PathBuf;

use anyhow::Result;
use prost::Message;
use reins_contract::FIRST_RELEASE;
use reins_proto::v1::resource::Spec;
use reins_proto::v1::resource_service_client::ResourceServiceClient;
use reins_proto::v1::secret_service_client::SecretServiceClient;
use reins_proto::v1::{ApplyResourcesRequest, ApplyResourcesResponse, Change};

use crate::client::{Connection, Context};
use crate::document::resource::Files;
use crate::output::{self, Style};

#[derive(clap::Args)]
pub struct Args {
    /// A YAML or JSON file of resources or of `mcpServers`, a folder of them, or - for standard input. Repeat for more
    #[arg(short, long = "file", value_name = "FILE", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
    /// Check the resources and show what would change, but store nothing
    #[arg(long)]
    dry_run: bool,
    /// Store the changes as drafts, which only experiments and admins run until `reins release`
    #[arg(long)]
    draft: bool,
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    let files = Files::read(&args.files)?;
    let connection = cx.connect().await?;
    let (resources, validate_only, draft) = (files.resources.clone(), args.dry_run, args.draft);
    let request = ApplyResourcesRequest { resources, validate_only, draft };
    let applied = match files.secrets.is_empty() {
        true => send(connection, &files, request).await?,
        false => apply_with_secrets(connection, &files, request).await?,
    };
    let secrets =
        files.secrets.iter().map(|it| format!("a key in the file becomes the secret {}", it.name));
    for note in secrets.chain(files.notes) {
        output::note(Style::Faint, &format!("note: {}", output::line(&note, 300)));
    }
    if cx.json {
        return output::json(&applied);
    }
    print(&applied, args.dry_run);
    Ok(())
}

/// Checks the resources without the files' own secrets first, so a bad file replaces no secret.
async fn apply_with_secrets(
    connection: Connection,
    files: &Files,
    request: ApplyResourcesRequest,
) -> Result<ApplyResourcesResponse> {
    let mut resources = files.resources.clone();
    for resource in &mut resources {
        let Some(Spec::McpServer(server)) = &mut resource.spec else { continue };
        for value in server.env.values_mut().chain(server.headers.values_mut()) {
            for secret in &files.secrets {
                *value = value.replace(&format!("${{secret:{}}}", secret.name), "key");
            }
        }
    }
    let checked = send(
        connection.clone(),
        files,
        ApplyResourcesRequest { resources, validate_only: true, draft: request.draft },
    )
    .await?;
    if request.validate_only {
        return Ok(checked);
    }
    for secret in &files.secrets {
        SecretServiceClient::new(connection.clone()).set_secret(secret.clone()).await?;
    }
    send(connection, files, request).await
}

/// Applies the files' resources at once, for the commands that start a mesh.
pub async fn apply(connection: Connection, files: &Files) -> Result<ApplyResourcesResponse> {
    let resources = files.resources.clone();
    send(connection, files, ApplyResourcesRequest { resources, ..Default::default() }).await
}

async fn send(
    connection: Connection,
    files: &Files,
    request: ApplyResourcesRequest,
) -> Result<ApplyResourcesResponse> {
    let mut client =
        ResourceServiceClient::new(connection).max_decoding_message_size(reins_mesh::MAX_MESSAGE);
    // A 0.1.0 gateway drops the settings that it does not know. It also sends no version.
    if let Err(unknown) = FIRST_RELEASE.check("ApplyResourcesRequest", &request.encode_to_vec()) {
        let check = ApplyResourcesRequest { validate_only: true, ..request.clone() };
        let checked = client.apply_resources(check).await.map_err(|it| files.explain(it))?;
        if !checked.metadata().contains_key(reins_mesh::VERSION_HEADER) {
            return Err(reins_mesh::too_old(reins_mesh::Service::Gateway, &unknown).into());
        }
    }
    Ok(client.apply_resources(request).await.map_err(|status| files.explain(status))?.into_inner())
}

pub fn print(applied: &ApplyResourcesResponse, dry_run: bool) {
    let note = if dry_run { ", dry run" } else { "" };
    for result in &applied.results {
        let subject = format!("{} {}", result.kind(), result.name);
        let change = output::enum_word(result.change());
        let is_draft = applied.draft && result.change() != Change::Unchanged;
        let draft = if is_draft { "draft " } else { "" };
        outln!("{subject} {change} ({draft}version {}{note})", result.version);
        for warning in &result.warnings {
            output::note(Style::Attention, &format!("warning: {subject}: {warning}"));
        }
    }
}
