//! `reins runs pending`

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use reins_proto::v1::{
    ListPendingCallsRequest, ListPendingCallsResponse, PendingCall, WatchPendingCallsRequest,
    WatchPendingCallsResponse,
};
use tonic::Status;

use crate::client::{Connection, Context, pages};
use crate::follow::client;
use crate::output::{self, Style, Table};

#[derive(clap::Args)]
pub struct Args {
    /// Keep printing calls as they come and are settled. With --json, one value to a line
    #[arg(long)]
    watch: bool,
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    let connection = cx.connect().await?;
    if args.watch {
        return watch(connection, cx).await;
    }
    let mut client = client(connection);
    let pending_calls = pages(usize::MAX, async |page_token| {
        let on_behalf_of = cx.on_behalf_of();
        let request = ListPendingCallsRequest { page_size: 1000, page_token, on_behalf_of };
        let page = client.list_pending_calls(request).await?.into_inner();
        Ok((page.pending_calls, page.next_page_token))
    })
    .await?;
    if cx.json {
        return output::json(&ListPendingCallsResponse { pending_calls, ..Default::default() });
    }
    let mut table = Table::new(["RUN", "CALL", "NEEDS", "USER", "SINCE", "TOOL", "ARGUMENTS"]);
    for call in &pending_calls {
        let (needs, since) = (output::enum_word(call.kind()), output::time(call.create_time));
        let PendingCall { run_id, call_id, user, tool, arguments, .. } = call;
        table.row([run_id, call_id, &needs, user, &since, tool, &output::unescape(arguments)]);
    }
    table.print("Nothing waits.");
    Ok(())
}

async fn watch(connection: Connection, cx: &Context) -> Result<()> {
    // Each new stream begins with all that waits, most of which has been shown.
    let mut shown = HashSet::new();
    loop {
        let request = WatchPendingCallsRequest { on_behalf_of: cx.on_behalf_of() };
        let broken: Status = match client(connection.clone()).watch_pending_calls(request).await {
            Ok(mut changes) => loop {
                match changes.get_mut().message().await {
                    Ok(Some(change)) => show(&change, &mut shown, cx)?,
                    Ok(None) => break Status::unavailable("the stream ended"),
                    Err(status) => break status,
                }
            },
            Err(status) => status,
        };
        if !reins_mesh::error::is_transient(&broken) {
            return Err(broken.into());
        }
        output::note(Style::Faint, &format!("reconnecting: {}", broken.message()));
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

fn show(
    change: &WatchPendingCallsResponse,
    shown: &mut HashSet<String>,
    cx: &Context,
) -> Result<()> {
    let Some(call) = &change.pending_call else { return Ok(()) };
    let which = format!("{} {} {}", output::enum_word(call.kind()), call.run_id, call.call_id);
    let is_news = if change.settled { shown.remove(&which) } else { shown.insert(which.clone()) };
    match (is_news, cx.json, change.settled) {
        (false, ..) => {}
        (_, true, _) => output::json_line(change)?,
        (_, _, true) => outln!("settled {which}"),
        _ => {
            let arguments = output::line(&output::unescape(&call.arguments), usize::MAX);
            outln!("waiting {which} {} {arguments}", call.tool);
        }
    }
    Ok(())
}
