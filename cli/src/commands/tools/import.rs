//! `reins tools import`

use std::path::PathBuf;

use anyhow::{Result, bail};
use reins_proto::v1::ApplyResourcesRequest;

use crate::client::Context;
use crate::document::{self, resource};
use crate::error::BadInput;
use crate::follow::pending::shell_word;
use crate::openapi::{self, Description, Imported, Options};
use crate::output::{self, Style};
use crate::text_file::read_text;

const MOST_MIB: u64 = 96;

#[derive(clap::Args)]
pub struct Args {
    /// The description, as JSON or YAML, or `-` for standard input
    #[arg(value_name = "SPEC")]
    file: PathBuf,
    #[command(flatten)]
    options: Options,
}

pub fn run(Args { file, options }: &Args, cx: &Context) -> Result<()> {
    let name = file.display().to_string();
    let text = read_text(file, MOST_MIB)?;
    let description = Description::parse(&text).map_err(|problem| BadInput(problem.at(&name)))?;
    let Imported { tools, skipped, secrets } =
        openapi::import(&description, options).map_err(BadInput)?;
    if tools.is_empty() && !skipped.is_empty() {
        bail!(document::report(&format!("no operation of {name} can be imported"), &skipped));
    }
    let count = tools.len();
    match cx.json {
        true => output::json(&ApplyResourcesRequest { resources: tools, ..Default::default() })?,
        false => tools.iter().for_each(|tool| output::raw(resource::to_yaml(tool).as_bytes())),
    }
    skipped.iter().for_each(|reason| output::note(Style::Attention, &format!("Left out {reason}")));
    output::note(
        Style::Plain,
        &format!("Imported {count} of {} operations.", count + skipped.len()),
    );
    if !secrets.is_empty() {
        output::note(
            Style::Plain,
            "Check the hosts, and set these secrets before you apply the tools:",
        );
    }
    for (secret, hosts) in &secrets {
        let hosts =
            String::from_iter(hosts.iter().map(|host| format!(" --host {}", shell_word(host))));
        output::note(Style::Plain, &format!("  reins secrets set {}{hosts}", shell_word(secret)));
    }
    Ok(())
}
