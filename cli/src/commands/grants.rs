//! `reins grants`

use anyhow::{Result, bail};
use reins_proto::v1::grant_service_client::GrantServiceClient;
use reins_proto::v1::{
    BeginConsentResponse, FinishConsentResponse, ListGrantsRequest, RevokeGrantRequest,
};

use crate::client::Context;
use crate::follow::consent;
use crate::output::{self, Table};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Give consent in a browser on this machine, and let the runs that wait for it go on
    Add {
        /// A Tool or an McpServer with `oauth`
        resource: String,
        /// The port of the redirect URL, http://127.0.0.1:PORT/callback
        #[arg(long, default_value_t = consent::DEFAULT_PORT)]
        port: u16,
    },
    /// Print the page on which to give consent, which returns to the resource's `redirect_url`
    Begin {
        /// A Tool or an McpServer with `oauth`
        resource: String,
    },
    /// Finish a consent, and let the runs that wait for it go on
    Finish {
        /// The whole URL to which the browser was sent back
        url: String,
    },
    /// List your grants
    List,
    /// Delete a grant, and have its authorisation server revoke it
    Revoke { id: String },
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    match args.action {
        Action::Add { resource, port } => report(cx, &consent::ask(cx, &resource, port).await?),
        Action::Finish { url } => report(cx, &consent::finish(cx, url).await?),
        Action::Begin { resource } => {
            let authorization_url = consent::begin(cx, &resource, String::new()).await?;
            if cx.json {
                return output::json(&BeginConsentResponse { authorization_url });
            }
            outln!("{authorization_url}");
            Ok(())
        }
        Action::List => list(cx).await,
        Action::Revoke { id } => {
            let request = RevokeGrantRequest { id: id.clone(), on_behalf_of: cx.on_behalf_of() };
            let response = GrantServiceClient::new(cx.connect().await?)
                .revoke_grant(request)
                .await?
                .into_inner();
            if cx.json {
                return output::json(&response);
            }
            outln!("Revoked {id}");
            output::warn(&response.warnings);
            Ok(())
        }
    }
}

fn report(cx: &Context, finished: &FinishConsentResponse) -> Result<()> {
    match &finished.grant {
        _ if cx.json => output::json(finished)?,
        Some(grant) => outln!(
            "Reins may now act for you at {}. To end that: reins grants revoke {}",
            grant.server,
            grant.id
        ),
        None => {}
    }
    if finished.grant.is_none() {
        bail!("the consent was declined, and the calls that waited for it are denied");
    }
    Ok(())
}

async fn list(cx: &Context) -> Result<()> {
    let request = ListGrantsRequest { on_behalf_of: cx.on_behalf_of() };
    let response =
        GrantServiceClient::new(cx.connect().await?).list_grants(request).await?.into_inner();
    if cx.json {
        return output::json(&response);
    }
    let mut table = Table::new(["ID", "SERVER", "SCOPES", "GIVEN"]);
    for grant in &response.grants {
        table.row([
            &grant.id,
            &grant.server,
            &grant.scopes.join(" "),
            &output::time(grant.create_time),
        ]);
    }
    table.print("No grants. Give one with `reins grants add`.");
    Ok(())
}
