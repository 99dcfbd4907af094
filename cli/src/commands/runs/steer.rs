//! `reins runs send`, `answer`, `claim` and `complete`

use anyhow::Result;
use reins_proto::v1::{ClaimCallRequest, CompleteCallRequest, RunState, SendMessageRequest};

use crate::attachment::Attach;
use crate::client::Context;
use crate::follow::client;
use crate::output;

#[derive(clap::Args)]
pub struct Send {
    id: String,
    text: String,
    #[command(flatten)]
    attach: Attach,
    /// Withdraw the approvals and questions that the run waits for, so that it goes on
    #[arg(long)]
    withdraw: bool,
    /// Makes the command safe to repeat
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
}

#[derive(clap::Args)]
pub struct Target {
    id: String,
    /// The call, if more than one waits
    #[arg(long, value_name = "ID")]
    call: Option<String>,
}

#[derive(clap::Args)]
pub struct Answer {
    #[command(flatten)]
    target: Target,
    /// One of the question's choices, JSON that fits its schema, or else any text
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    answer: String,
    #[command(flatten)]
    attach: Attach,
}

#[derive(clap::Args)]
pub struct Complete {
    #[command(flatten)]
    target: Target,
    /// The tool's result
    output: String,
    /// The tool failed, and had no effect
    #[arg(long)]
    failed: bool,
    /// For a write, what `reins runs claim` printed
    #[arg(long, value_name = "ID")]
    claim: Option<String>,
    #[command(flatten)]
    attach: Attach,
}

pub async fn send(args: Send, cx: &Context) -> Result<()> {
    let request = SendMessageRequest {
        attachments: args.attach.read(cx).await?,
        run_id: args.id,
        text: args.text,
        withdraw: args.withdraw,
        request_id: args.request_id.unwrap_or_default(),
        on_behalf_of: cx.on_behalf_of(),
    };
    let sent = client(cx.connect().await?).send_message(request).await?;
    let run = sent.into_inner().run.unwrap_or_default();
    if cx.json {
        return output::json(&run);
    }
    match run.state() == RunState::Waiting || !run.pending_calls.is_empty() {
        true => outln!("Sent. Run {} reads it once it no longer waits for a person.", run.id),
        false => outln!("Sent. Run {} reads it at its next step.", run.id),
    }
    Ok(())
}

pub async fn claim(Target { id: run_id, call }: Target, cx: &Context) -> Result<()> {
    let (call_id, claim_id) = (call.unwrap_or_default(), uuid::Uuid::new_v4().to_string());
    let request = ClaimCallRequest {
        run_id,
        call_id,
        claim_id: claim_id.clone(),
        on_behalf_of: cx.on_behalf_of(),
    };
    let claimed = client(cx.connect().await?).claim_call(request).await?.into_inner();
    if cx.json {
        return output::json(&claimed);
    }
    outln!("{claim_id}");
    Ok(())
}

pub async fn answer(Answer { target, answer, attach }: Answer, cx: &Context) -> Result<()> {
    give(target, &attach, CompleteCallRequest { answer, ..Default::default() }, cx).await
}

pub async fn complete(args: Complete, cx: &Context) -> Result<()> {
    let (output, is_error, claim_id) = (args.output, args.failed, args.claim.unwrap_or_default());
    let result = CompleteCallRequest { output, is_error, claim_id, ..Default::default() };
    give(args.target, &args.attach, result, cx).await
}

async fn give(
    target: Target,
    attach: &Attach,
    given: CompleteCallRequest,
    cx: &Context,
) -> Result<()> {
    let request = CompleteCallRequest {
        run_id: target.id.clone(),
        call_id: target.call.unwrap_or_default(),
        attachments: attach.read(cx).await?,
        on_behalf_of: cx.on_behalf_of(),
        ..given
    };
    let completed = client(cx.connect().await?).complete_call(request).await?.into_inner();
    if cx.json {
        return output::json(&completed);
    }
    outln!(
        "Completed {}. Follow the run with `reins runs watch {}`.",
        completed.call_id,
        target.id
    );
    Ok(())
}
