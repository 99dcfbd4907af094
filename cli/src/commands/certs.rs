//! `reins certs`

use std::path::PathBuf;

use anyhow::{Result, bail};
use reins_mesh::Service;
use reins_mesh::pki::{Authority, LIFETIME};
use reins_mesh::tls::Credentials;
use serde_json::json;

use crate::certificates::{gateway_hosts, parse_host};
use crate::client::Context;
use crate::error::BadInput;
use crate::output::{self, Table};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// The folder of the CA, with a folder for each service in it [default: the local mesh's]
    #[arg(long, global = true, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// A name or address under which clients reach the gateway, besides those that it has
    #[arg(long = "host", global = true, value_name = "HOST", value_parser = parse_host)]
    hosts: Vec<String>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a CA and a certificate for each service, keeping any that are sound
    Init,
    /// Give the services new keys and certificates, which they load without a restart
    Renew {
        /// Only those that are damaged or have less than 30 days left
        #[arg(long)]
        due: bool,
    },
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    let folder = args.dir.map_or_else(|| cx.home().map(|home| home.certs()), Ok)?;
    if matches!(args.action, Action::Renew { .. }) && !folder.join("ca.crt").exists() {
        bail!(BadInput(format!(
            "{} has no CA; create one with `reins certs init`",
            folder.display()
        )));
    }
    let authority = Authority::open_or_create(&folder)?;
    let hosts = gateway_hosts(&authority, &args.hosts);
    let issued = match args.action {
        Action::Init | Action::Renew { due: true } => authority.renew_due(&hosts)?,
        Action::Renew { due: false } => {
            Service::ALL
                .iter()
                .try_for_each(|service| authority.issue(*service, &hosts, LIFETIME))?;
            Service::ALL.into()
        }
    };

    let mut table = Table::new(["SERVICE", "CERTIFICATE", "EXPIRES", "FOLDER"]);
    let mut certificates = Vec::new();
    for service in Service::ALL {
        let (folder, is_new) = (authority.folder_of(service), issued.contains(&service));
        let expiry = prost_types::Timestamp::from(Credentials::read(&folder)?.expiry);
        let state = if is_new { "issued" } else { "kept" };
        table.row([&service, &state, &output::time(Some(expiry)), &folder.display()]);
        certificates.push(json!({
            "service": service.name(),
            "issued": is_new,
            "expireTime": expiry.to_string(),
            "folder": folder.to_string_lossy(),
        }));
    }
    if cx.json {
        output::print_json(&json!({ "certificates": certificates }));
    } else {
        table.print("");
    }
    Ok(())
}
