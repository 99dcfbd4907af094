//! `reins runs prompt`, `messages` and `attachment`

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use reins_proto::v1::{
    GetAttachmentRequest, GetPromptRequest, ListCallMessagesRequest, ListCallMessagesResponse,
};

use crate::client::{Context, pages};
use crate::commands::conversations::print_messages;
use crate::follow::client;
use crate::output;

#[derive(clap::Args)]
pub struct Prompt {
    id: String,
    /// The step [default: the latest]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    step: Option<i32>,
}

#[derive(clap::Args)]
pub struct Messages {
    id: String,
    /// The call, if more than one waits
    call: Option<String>,
}

#[derive(clap::Args)]
pub struct Attachment {
    /// A run of the conversation that has it
    id: String,
    /// The attachment's id
    attachment: String,
    /// Where to save it
    #[arg(long, short = 'o', value_name = "FILE")]
    output: PathBuf,
}

pub async fn prompt(args: Prompt, cx: &Context) -> Result<()> {
    let request = GetPromptRequest {
        run_id: args.id,
        step: args.step.unwrap_or(0),
        on_behalf_of: cx.on_behalf_of(),
    };
    let body = client(cx.connect().await?).get_prompt(request).await?.into_inner().body;
    output::print_json_text(&body);
    Ok(())
}

pub async fn messages(args: Messages, cx: &Context) -> Result<()> {
    let mut client = client(cx.connect().await?);
    let messages = pages(usize::MAX, async |page_token| {
        let (run_id, call_id) = (args.id.clone(), args.call.clone().unwrap_or_default());
        let request = ListCallMessagesRequest {
            run_id,
            call_id,
            page_token,
            on_behalf_of: cx.on_behalf_of(),
        };
        let page = client.list_call_messages(request).await?.into_inner();
        Ok((page.messages, page.next_page_token))
    })
    .await?;
    if cx.json {
        return output::json(&ListCallMessagesResponse { messages, ..Default::default() });
    }
    print_messages(&messages);
    Ok(())
}

pub async fn attachment(args: Attachment, cx: &Context) -> Result<()> {
    let request = GetAttachmentRequest {
        id: args.attachment,
        run_id: args.id,
        on_behalf_of: cx.on_behalf_of(),
    };
    let found = client(cx.connect().await?).get_attachment(request).await?;
    let mut found = found.into_inner().attachment.unwrap_or_default();
    let content =
        [std::mem::take(&mut found.data), std::mem::take(&mut found.text).into_bytes()].concat();
    std::fs::write(&args.output, content)
        .with_context(|| format!("cannot write {}", args.output.display()))?;
    if cx.json {
        return output::json(&found);
    }
    outln!("Saved {}", crate::attachment::describe(&found));
    Ok(())
}
