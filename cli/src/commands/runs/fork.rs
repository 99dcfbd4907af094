//! `reins runs fork`

use anyhow::Result;
use reins_proto::v1::ForkRunRequest;

use crate::attachment::Attach;
use crate::client::Context;
use crate::follow::{self, Follower, StartOptions, client};

#[derive(clap::Args)]
pub struct Args {
    id: String,
    /// The step whose reply is asked for anew [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    step: Option<i32>,
    /// At step 1, a message in place of the user's. At a later step, one more message
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    input: Option<String>,
    #[command(flatten)]
    attach: Attach,
    /// A Model in place of the agent's own
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Another version of the agent [default: the original's]
    #[arg(long, value_name = "V", value_parser = clap::value_parser!(i64).range(1..))]
    agent_version: Option<i64>,
    /// For an admin: the newest version of the agent and of all that it needs, drafts included
    #[arg(long, conflicts_with = "agent_version")]
    draft: bool,
    /// Send a write again if the model repeats it, in place of giving it its recorded result
    #[arg(long)]
    repeat_writes: bool,
    #[command(flatten)]
    start: StartOptions,
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    let request = ForkRunRequest {
        attachments: args.attach.read(cx).await?,
        run_id: args.id,
        step: args.step.unwrap_or(0),
        input: args.input.unwrap_or_default(),
        model: args.model.unwrap_or_default(),
        agent_version: args.agent_version.unwrap_or(0),
        draft: args.draft,
        repeat_writes: args.repeat_writes,
        request_id: args.start.request_id.unwrap_or_default(),
        on_behalf_of: cx.on_behalf_of(),
    };
    let forked = client(cx.connect().await?).fork_run(request).await?;
    let run = forked.into_inner().run.unwrap_or_default();
    if args.start.detach {
        return follow::print_started(cx, &run);
    }
    Follower::watch(cx, run.id).await?.conclude(args.start.wait).await
}
