//! `reins audit`

mod export;
mod list;

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use reins_gateway::audit::Verifier;
use reins_proto::v1::audit_service_client::AuditServiceClient;
use reins_proto::v1::{
    AuditCheckpoint, AuditEntry, GetAuditCheckpointRequest, ListAuditEntriesRequest,
};
use serde_json::json;

use crate::client::{Connection, Context};
use crate::error::Exit;
use crate::output::{self, Style};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List entries, newest first
    List(list::Filters),
    /// Print the whole log as JSON Lines: a signed checkpoint, and then each entry
    Export,
    /// Print the signed end of the log, to keep where the gateway's operators cannot change it
    Checkpoint,
    /// Check that no entry was altered, removed or reordered
    Verify {
        /// An export to check in place of the live log, or - for standard input
        file: Option<PathBuf>,
        /// An earlier checkpoint or export, whose key must sign the log and which the log must reach
        #[arg(long, value_name = "FILE")]
        checkpoint: Option<PathBuf>,
    },
}

impl Args {
    pub fn takes_user(&self) -> bool {
        matches!(self.action, Action::List(_))
    }
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    match args.action {
        Action::List(filters) => list::run(filters, cx).await,
        Action::Export => export::print(LiveLog::open(cx).await?, cx.json).await,
        Action::Checkpoint => output::json(&LiveLog::open(cx).await?.end),
        Action::Verify { file, checkpoint } => verify(file, checkpoint, cx).await,
    }
}

async fn verify(file: Option<PathBuf>, kept: Option<PathBuf>, cx: &Context) -> Result<()> {
    let kept = kept.map(|path| export::Export::open(&path)).transpose()?.map(|it| it.end);
    let kept_sequence = kept.as_ref().map(|kept| kept.sequence);
    let vouches_for_itself = file.is_some() && kept.is_none();
    let (end, verdict) = if let Some(path) = file {
        let export = export::Export::open(&path)?;
        let (end, mut verifier) = (export.end.clone(), Verifier::new(export.end.clone(), kept));
        export.read(|entry| match entry {
            Some(entry) => verifier.push(entry),
            None => verifier.push_unreadable(),
        })?;
        (end, verifier.finish())
    } else {
        let mut log = LiveLog::open(cx).await?;
        let mut verifier = Verifier::new(log.end.clone(), kept);
        log.read(|entry| {
            verifier.push(entry);
            Ok(())
        })
        .await?;
        (log.end, verifier.finish())
    };

    if cx.json {
        output::print_json(&json!({
            "valid": verdict.is_ok(),
            "entries": verdict.as_ref().ok(),
            "problem": verdict.as_ref().err().map(ToString::to_string),
            "checkpoint": output::to_json(&end)?,
        }));
        return verdict.map(drop).map_err(|_| Exit::Failure.into());
    }
    let entries = verdict.map_err(|broken| match broken {
        reins_gateway::audit::Break::Outdated => anyhow!("{broken}"),
        _ => anyhow!("the audit log is broken: {broken}"),
    })?;
    outln!("The audit log of tenant {} is intact: {entries} entries", end.tenant);
    if let Some(pruned @ 1..) = end.start.as_ref().map(|start| start.sequence) {
        outln!("The first {pruned} entries were pruned for their age");
        if kept_sequence.is_some_and(|kept| kept < pruned) {
            output::note(
                Style::Attention,
                "The checkpoint is among them, so only its key was checked.",
            );
        }
    }
    outln!("Signed by {}", hex::encode(&end.public_key));
    if vouches_for_itself {
        let caveat = "That key and the log's end come from the export itself. To rule out a forged \
                      or cut one, add --checkpoint with a file that was kept elsewhere.";
        output::note(Style::Faint, caveat);
    }
    Ok(())
}

/// The gateway's log, up to the checkpoint at which it stood when it was opened.
struct LiveLog {
    client: AuditServiceClient<Connection>,
    end: AuditCheckpoint,
}

impl LiveLog {
    async fn open(cx: &Context) -> Result<Self> {
        let mut client = AuditServiceClient::new(cx.connect().await?);
        let response = client.get_audit_checkpoint(GetAuditCheckpointRequest {}).await?;
        Ok(Self { client, end: response.into_inner().checkpoint.unwrap_or_default() })
    }

    /// Holds one page at a time, since a log can outgrow memory.
    async fn read(&mut self, mut each: impl FnMut(AuditEntry) -> Result<()>) -> Result<()> {
        let mut request =
            ListAuditEntriesRequest { page_size: 1000, oldest_first: true, ..Default::default() };
        let mut last = self.end.start.as_ref().map_or(0, |start| start.sequence);
        loop {
            let page = self.client.list_audit_entries(request.clone()).await?.into_inner();
            if page.entries.first().is_some_and(|first| first.sequence > last + 1) {
                // The gap is no sign of tampering if the gateway has just made it.
                let now = self.client.get_audit_checkpoint(GetAuditCheckpointRequest {}).await?;
                let start = now.into_inner().checkpoint.and_then(|now| now.start);
                anyhow::ensure!(
                    start == self.end.start,
                    "the log was pruned while it was read; try again"
                );
            }
            for entry in page.entries {
                last = entry.sequence;
                if entry.sequence > self.end.sequence {
                    return Ok(());
                }
                each(entry)?;
            }
            if page.next_page_token.is_empty() {
                return Ok(());
            }
            request.page_token = page.next_page_token;
        }
    }
}
