//! `reins models`

use anyhow::Result;
use reins_proto::v1::TestModelRequest;
use reins_proto::v1::run_service_client::RunServiceClient;

use crate::client::Context;
use crate::error::Exit;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Ask a model for one tool call and one answer, and explain a failure
    Test { name: String },
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    let Action::Test { name } = args.action;
    let mut client = RunServiceClient::new(cx.connect().await?);
    let report = client.test_model(TestModelRequest { name: name.clone() }).await?.into_inner();
    if cx.json {
        output::json(&report)?;
    } else if report.passed {
        let tokens = report.usage.unwrap_or_default().tokens();
        outln!("{name} passed, using {tokens} tokens: {}", report.detail);
    } else {
        outln!("{name} failed: {}", report.detail);
    }
    if report.passed { Ok(()) } else { Err(Exit::Failure.into()) }
}
