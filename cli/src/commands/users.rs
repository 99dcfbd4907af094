//! `reins users`

use std::time::Duration;

use anyhow::Result;
use reins_proto::v1::user_service_client::UserServiceClient;
use reins_proto::v1::{
    Erasure, ExportUserRequest, ExportUserResponse, ForgetUserRequest, GetErasureRequest,
};

use crate::client::{Connection, Context, repeating};
use crate::output::{self, Style};

const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Cancel a user's runs, and erase their runs, conversations, memories and evaluation cases
    Forget {
        /// The user
        id: String,
        /// Return as soon as the job is durable
        #[arg(long)]
        detach: bool,
    },
    /// Print everything that `forget` would erase, as a JSON value to a line
    Export {
        /// The user
        id: String,
    },
    /// Show how far the forgetting of a user has got
    Erasure {
        /// The user
        id: String,
    },
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    let client = UserServiceClient::new(cx.connect().await?);
    let look_up = async |user: &str| -> Result<Erasure> {
        let request = GetErasureRequest { user: user.into(), on_behalf_of: cx.on_behalf_of() };
        Ok(client.clone().get_erasure(request).await?.into_inner().erasure.unwrap_or_default())
    };
    let erasure = match args.action {
        Action::Export { id } => return export(client, id, cx).await,
        Action::Erasure { id } => look_up(&id).await?,
        Action::Forget { id, detach } => {
            let request = ForgetUserRequest { user: id.clone(), on_behalf_of: cx.on_behalf_of() };
            let started = client.clone().forget_user(request).await?.into_inner();
            let mut erasure = started.erasure.unwrap_or_default();
            while !detach && !erasure.done {
                tokio::time::sleep(POLL).await;
                let earlier = std::mem::replace(&mut erasure, look_up(&id).await?);
                if earlier.error.is_empty() && !erasure.error.is_empty() {
                    let note =
                        format!("{}; the job goes on, with or without this command", erasure.error);
                    output::note(Style::Faint, &note);
                }
            }
            erasure
        }
    };

    if cx.json {
        return output::json(&erasure);
    }
    if erasure.done {
        outln!("User {} was forgotten at {}", erasure.user, output::time(erasure.end_time));
    } else {
        outln!(
            "Forgetting user {}; still to do: {}",
            erasure.user,
            erasure.pending_services.join(", ")
        );
        if !erasure.error.is_empty() {
            outln!("The last attempt failed: {}", erasure.error);
        }
    }
    Ok(())
}

/// With `--json`, the records are gathered into one value.
async fn export(client: UserServiceClient<Connection>, user: String, cx: &Context) -> Result<()> {
    let client = client.max_decoding_message_size(reins_mesh::MAX_MESSAGE);
    let mut request =
        ExportUserRequest { user, page_token: String::new(), on_behalf_of: cx.on_behalf_of() };
    let mut all = ExportUserResponse::default();
    loop {
        let page =
            repeating(|| async { client.clone().export_user(request.clone()).await }).await?;
        match cx.json {
            true => all.records.extend(page.records),
            false => page.records.iter().try_for_each(output::json_line)?,
        }
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            return if cx.json { output::json(&all) } else { Ok(()) };
        }
    }
}

/// Forgets a user, and waits until that is done.
pub async fn forget(id: String, cx: &Context) -> Result<()> {
    run(Args { action: Action::Forget { id, detach: false } }, cx).await
}
