//! `reins approve` and `reins deny`

use anyhow::Result;
use reins_proto::v1::Decision;

use crate::client::Context;
use crate::follow::pending;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The run that made the call, or any run above it
    run: String,
    /// The call, if more than one waits
    call: Option<String>,
    /// Why. The model reads it after a denial
    #[arg(long, short = 'm', visible_alias = "reason", value_name = "TEXT")]
    comment: Option<String>,
}

pub async fn run(args: Args, decision: Decision, cx: &Context) -> Result<()> {
    let (call, comment) = (args.call.unwrap_or_default(), args.comment.unwrap_or_default());
    let decided = pending::decide(cx, &args.run, &call, decision, comment).await?;
    if cx.json {
        return output::json(&decided);
    }
    let verb = if decision == Decision::Approve { "Approved" } else { "Denied" };
    outln!("{verb} {}. Follow the run with `reins runs watch {}`.", decided.call_id, args.run);
    Ok(())
}
