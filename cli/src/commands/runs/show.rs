//! `reins runs show`

use anyhow::Result;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{ListRunEventsRequest, ListRunEventsResponse, RunEvent};
use tonic::{Code, Status};

use super::trace::{self, Journal};
use crate::client::{Connection, Context, pages};
use crate::commands::eval::scores;
use crate::commands::knowledge;
use crate::follow::{client, get_run, pending};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    id: String,
    /// Print messages and results whole
    #[arg(long)]
    full: bool,
    /// Print the run's journal, as JSON
    #[arg(long)]
    events: bool,
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    let connection = cx.connect().await?;
    if args.events {
        let events = events(cx, &connection, &args.id).await?;
        return output::json(&ListRunEventsResponse { events, ..Default::default() });
    }
    if cx.json {
        return output::json(&get_run(cx, connection, &args.id).await?);
    }
    print_trace(cx, &connection, &args.id, args.full).await?;
    scores::show(cx, &connection, &args.id).await;
    Ok(())
}

pub async fn print_trace(
    cx: &Context,
    connection: &Connection,
    id: &str,
    full: bool,
) -> Result<()> {
    let journal = journal(cx, connection, id).await?;
    for (branches, style, text) in trace::draw(&journal, full) {
        output::print(output::Style::Faint, &branches);
        output::print(style, &text);
        outln!();
    }
    for source in &journal.run.sources {
        output::print(output::Style::Faint, &format!("source  {}\n", knowledge::citation(source)));
    }
    journal.run.pending_calls.iter().for_each(|call| pending::explain(cx, call));
    Ok(())
}

async fn journal(cx: &Context, connection: &Connection, id: &str) -> Result<Journal, Status> {
    let run = get_run(cx, connection.clone(), id).await?;
    let (events, mut children) = (events(cx, connection, id).await?, Vec::new());
    for event in &events {
        let Some(Kind::ChildStarted(child)) = &event.kind else { continue };
        match Box::pin(journal(cx, connection, &child.run_id)).await {
            // The child is about to be created, or retention has removed it.
            Err(status) if status.code() == Code::NotFound => {}
            found => children.push(found?),
        }
    }
    Ok(Journal { run, events, children })
}

async fn events(cx: &Context, connection: &Connection, id: &str) -> Result<Vec<RunEvent>, Status> {
    let mut client = client(connection.clone());
    pages(usize::MAX, async |page_token| {
        let (run_id, on_behalf_of) = (id.to_owned(), cx.on_behalf_of());
        let request = ListRunEventsRequest { run_id, page_size: 1000, page_token, on_behalf_of };
        let page = client.list_run_events(request).await?.into_inner();
        Ok((page.events, page.next_page_token))
    })
    .await
}
