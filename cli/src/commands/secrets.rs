//! `reins secrets`

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Result, bail};
use reins_proto::v1::secret_service_client::SecretServiceClient;
use reins_proto::v1::set_secret_request::Source;
use reins_proto::v1::{
    DeleteSecretRequest, ListSecretsRequest, ListSecretsResponse, Secret, SetSecretRequest,
};
use rustix::termios::{self, LocalModes, OptionalActions};

use crate::client::{Context, pages};
use crate::error::BadInput;
use crate::output::{self, Style, Table};

/// More than any server accepts; it only keeps a mistaken pipe from filling memory.
const MOST_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Define or rotate a secret, reading its value from standard input
    Set {
        name: String,
        /// Where it may be sent: a host, host:port, *.domain or `sandbox`. A rotation may omit it
        #[arg(long = "host", value_name = "HOST", value_delimiter = ',')]
        hosts: Vec<String>,
        /// Store no value: the services read this file, on their own machine, at each use
        #[arg(long, value_name = "PATH", conflicts_with = "from_env")]
        from_file: Option<PathBuf>,
        /// Store no value: the services read this variable of their own environment
        #[arg(long, value_name = "VARIABLE")]
        from_env: Option<String>,
    },
    /// List secrets, without their values
    List,
    /// Delete a secret that no resource names
    Delete { name: String },
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    let mut client = SecretServiceClient::new(cx.connect().await?);
    match args.action {
        Action::Set { name, hosts, from_file, from_env } => {
            let source = match (from_file, from_env) {
                (Some(path), _) => Source::File(std::path::absolute(path)?.display().to_string()),
                (_, Some(variable)) => Source::Env(variable),
                _ => Source::Value(read_value(&name)?),
            };
            let request = SetSecretRequest { name, hosts, source: Some(source) };
            let secret = client.set_secret(request).await?.into_inner().secret.unwrap_or_default();
            if cx.json {
                return output::json(&secret);
            }
            outln!("Secret {} is set for {}", secret.name, secret.hosts.join(", "));
        }
        Action::List => {
            let secrets = pages(usize::MAX, async |page_token| {
                let request = ListSecretsRequest { page_size: 1000, page_token };
                let page = client.list_secrets(request).await?.into_inner();
                Ok((page.secrets, page.next_page_token))
            })
            .await?;
            if cx.json {
                return output::json(&ListSecretsResponse { secrets, ..Default::default() });
            }
            print_table(&secrets);
        }
        Action::Delete { name } => {
            let request = DeleteSecretRequest { name: name.clone(), validate_only: false };
            let response = client.delete_secret(request).await?.into_inner();
            if cx.json {
                return output::json(&response);
            }
            outln!("Secret {name} deleted");
        }
    }
    Ok(())
}

fn print_table(secrets: &[Secret]) {
    let mut table = Table::new(["NAME", "HOSTS", "SOURCE", "UPDATED"]);
    for secret in secrets {
        let source = match (secret.file.as_str(), secret.env.as_str()) {
            ("", "") => "stored".to_owned(),
            ("", variable) => format!("${variable}"),
            (file, _) => file.to_owned(),
        };
        let updated = output::time(secret.update_time);
        table.row([&secret.name, &secret.hosts.join(","), &source, &updated]);
    }
    table.print("No secrets. Define one with `reins secrets set NAME --host HOST`.");
}

fn read_value(name: &str) -> Result<String> {
    let stdin = io::stdin();
    let mut value = String::new();
    let read = if stdin.is_terminal() {
        let echoing = termios::tcgetattr(&stdin)?;
        let mut silent = echoing.clone();
        silent.local_modes.remove(LocalModes::ECHO);
        silent.local_modes.insert(LocalModes::ECHONL);
        termios::tcsetattr(&stdin, OptionalActions::Now, &silent)?;
        output::prompt(Style::Strong, &format!("Value of {name}: "));
        let read = stdin.read_line(&mut value);
        termios::tcsetattr(&stdin, OptionalActions::Now, &echoing)?;
        read
    } else {
        stdin.take(MOST_BYTES).read_to_string(&mut value)
    };
    read.map_err(|error| BadInput(format!("cannot read the value from standard input: {error}")))?;
    // `echo` adds a newline and some editors add a byte-order mark; neither is part of the value.
    let value = value.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    if value.is_empty() {
        bail!(BadInput(format!(
            "standard input is empty; pipe the value in: printenv KEY | reins secrets set {name}"
        )));
    }
    Ok(value.to_owned())
}
