//! `reins chat`

use anyhow::{Result, bail};
use reins_proto::v1::{ListRunsResponse, Run, RunSpec, RunState};
use tokio::signal::ctrl_c;

use super::run::Turn;
use crate::client::Context;
use crate::error::{self, Exit};
use crate::follow::{self, Follower};
use crate::keyboard;
use crate::output::{self, Style};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    turn: Turn,
}

pub async fn run(Args { mut turn }: Args, cx: &Context) -> Result<()> {
    // Find out that there is no gateway before anyone has typed a message.
    cx.connect().await?;
    let session = turn.session.get_or_insert_with(|| uuid::Uuid::now_v7().to_string());
    if keyboard::is_present() {
        let hint =
            format!("Ctrl-C stops an answer, Ctrl-D leaves. Come back with --session {session}");
        output::note(Style::Faint, &hint);
    }
    let mut runs = Vec::new();
    let result = converse(&turn, cx, &mut runs).await;
    if cx.json {
        output::json(&ListRunsResponse { runs, ..Default::default() })?;
    }
    result
}

/// Takes one turn for each line of input.
async fn converse(turn: &Turn, cx: &Context, runs: &mut Vec<Run>) -> Result<()> {
    loop {
        let line = tokio::select! {
            line = keyboard::ask("> ") => line?,
            _ = ctrl_c() => bail!(Exit::Interrupted),
        };
        let input = match line.as_deref().map(str::trim) {
            None | Some("/exit" | "/quit") => return Ok(()),
            Some("") => continue,
            Some(input) => input.to_owned(),
        };
        let result = take_turn(cx, turn.spec(input)).await.and_then(|run| {
            let result = follow::outcome(cx, &run);
            runs.push(run);
            result
        });
        match result {
            // A person can try again after a failed turn, where a script should stop.
            Err(failure) if keyboard::is_present() && !failure.is::<Exit>() => {
                output::note(Style::Bad, &error::describe(&failure));
            }
            other => other?,
        }
    }
}

async fn take_turn(cx: &Context, spec: RunSpec) -> Result<Run> {
    let mut follower = Follower::start(cx, spec, None).await?;
    tokio::select! {
        run = follower.until_stopped(false) => return run,
        _ = ctrl_c() => output::note(Style::Plain, ""),
    }
    let Some(id) = follower.run_id() else { bail!(Exit::Interrupted) };
    let run = super::runs::cancel(cx, id).await?;
    if run.state() != RunState::Running {
        return Ok(run);
    }
    tokio::select! {
        run = follower.until_stopped(true) => run,
        _ = ctrl_c() => bail!(Exit::Interrupted),
    }
}
