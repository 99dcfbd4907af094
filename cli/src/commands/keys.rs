//! `reins keys`

use anyhow::Result;
use reins_proto::time;
use reins_proto::v1::key_service_client::KeyServiceClient;
use reins_proto::v1::{CreateKeyRequest, Key, ListKeysRequest, ListKeysResponse, RevokeKeyRequest};

use crate::client::{Context, pages};
use crate::output::{self, Style, Table};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a key for the user that --user names, or for yourself, and print it once
    Create {
        /// An operator may name any tenant. A tenant begins with its first key [default: your own]
        #[arg(long)]
        tenant: Option<String>,
        /// operator, admin, user, approver, auditor, delegate, or one of your own [default: user]
        #[arg(long = "role", value_name = "ROLE", value_delimiter = ',')]
        roles: Vec<String>,
        /// With the role `delegate`, a role that the key may give an end user [default: user]
        #[arg(long = "grant", value_name = "ROLE", value_delimiter = ',')]
        grantable_roles: Vec<String>,
        /// What the key is for
        #[arg(long)]
        description: Option<String>,
        /// How long the key works, such as 90d [default: for ever]
        #[arg(long, value_name = "DURATION")]
        ttl: Option<humantime::Duration>,
    },
    /// List a tenant's keys
    List {
        /// An operator may name any tenant [default: your own]
        #[arg(long)]
        tenant: Option<String>,
    },
    /// Stop a key from working
    Revoke { id: String },
}

impl Args {
    pub fn takes_user(&self) -> bool {
        matches!(self.action, Action::Create { .. })
    }
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    let mut client = KeyServiceClient::new(cx.connect().await?);
    match args.action {
        Action::Create { tenant, roles, grantable_roles, description, ttl } => {
            let request = CreateKeyRequest {
                tenant: tenant.unwrap_or_default(),
                user: cx.user.clone().unwrap_or_default(),
                roles,
                grantable_roles,
                description: description.unwrap_or_default(),
                ttl: ttl.map(|ttl| (*ttl).try_into()).transpose()?,
            };
            let created = client.create_key(request).await?.into_inner();
            if cx.json {
                return output::json(&created);
            }
            let Key { id, user, tenant, roles, .. } = created.key.unwrap_or_default();
            let about = format!("Key {id} acts as {user} of {tenant} ({})", roles.join(", "));
            output::note(Style::Faint, &format!("{about}. It is not shown again:"));
            outln!("{}", created.secret);
        }
        Action::List { tenant } => {
            let keys = pages(usize::MAX, async |page_token| {
                let tenant = tenant.clone().unwrap_or_default();
                let request = ListKeysRequest { page_size: 1000, page_token, tenant };
                let page = client.list_keys(request).await?.into_inner();
                Ok((page.keys, page.next_page_token))
            })
            .await?;
            if cx.json {
                return output::json(&ListKeysResponse { keys, ..Default::default() });
            }
            let mut table = Table::new(["ID", "TENANT", "USER", "ROLES", "STATE", "DESCRIPTION"]);
            for key in &keys {
                let (roles, state) = (key.roles.join(","), state(key));
                table.row([&key.id, &key.tenant, &key.user, &roles, &state, &key.description]);
            }
            table.print("No keys. Make one with `reins keys create`.");
        }
        Action::Revoke { id } => {
            let revoked = client.revoke_key(RevokeKeyRequest { id }).await?;
            let key = revoked.into_inner().key.unwrap_or_default();
            if cx.json {
                return output::json(&key);
            }
            outln!("Key {} revoked", key.id);
        }
    }
    Ok(())
}

fn state(key: &Key) -> String {
    match (key.revoke_time, key.expire_time) {
        (Some(_), _) => "revoked".into(),
        (_, Some(end)) if time::millis(&end) <= time::now() => "expired".into(),
        (_, Some(_)) => format!("until {}", output::time(key.expire_time)),
        _ => "active".into(),
    }
}
