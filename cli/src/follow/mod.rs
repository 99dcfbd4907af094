//! Follows a run at the terminal: the answer as it is written, each tool step, and any question
//! for a person.

mod answer;
pub mod consent;
pub mod pending;
mod progress;
mod stream;

use anyhow::{Result, anyhow, bail};
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::run_service_client::RunServiceClient;
use reins_proto::v1::{CreateRunRequest, GetRunRequest, Run, RunSpec, RunState};

use self::progress::Progress;
use self::stream::{RunStream, Update};
use crate::client::{Connection, Context};
use crate::error::Exit;
use crate::keyboard;
use crate::output::{self, Style};

// How a command starts a run.
#[derive(clap::Args, Default)]
pub struct StartOptions {
    /// Print the run's id and return, without following it
    #[arg(long, conflicts_with = "wait")]
    pub detach: bool,
    /// Keep following while someone else decides on a call, in place of asking or exiting with 3
    #[arg(long)]
    pub wait: bool,
    /// Makes the command safe to repeat: the same id gives the same run
    #[arg(long, value_name = "ID")]
    pub request_id: Option<String>,
}

pub fn client(connection: Connection) -> RunServiceClient<Connection> {
    RunServiceClient::new(connection).max_decoding_message_size(reins_mesh::MAX_MESSAGE)
}

/// The IANA name of the local time zone, or nothing, which the gateway takes as UTC.
pub fn local_time_zone() -> String {
    jiff::tz::TimeZone::system().iana_name().unwrap_or_default().to_owned()
}

/// Starts a run and follows it as a whole command: anything but success is an error.
pub async fn start(cx: &Context, spec: RunSpec, options: StartOptions) -> Result<()> {
    if !options.detach {
        let follower = Follower::start(cx, spec, options.request_id).await?;
        return follower.conclude(options.wait).await;
    }
    let request = CreateRunRequest {
        spec: Some(spec),
        request_id: options.request_id.unwrap_or_default(),
        on_behalf_of: cx.on_behalf_of(),
    };
    let created = client(cx.connect().await?).create_run(request).await?;
    print_started(cx, &created.into_inner().run.unwrap_or_default())
}

/// Prints a run that is not followed.
pub fn print_started(cx: &Context, run: &Run) -> Result<()> {
    if cx.json {
        return output::json(run);
    }
    outln!("{}", run.id);
    Ok(())
}

/// Turns the state in which a run was left into the command's result.
pub fn outcome(cx: &Context, run: &Run) -> Result<()> {
    match run.state() {
        RunState::Succeeded => Ok(()),
        RunState::Waiting => {
            run.pending_calls.iter().for_each(|call| pending::explain(cx, call));
            bail!(Exit::Waiting)
        }
        RunState::Cancelled => Err(anyhow!("run {} was cancelled", run.id)),
        _ => Err(anyhow!(
            "run {} failed ({}): {}",
            run.id,
            output::enum_word(run.ending()),
            run.error
        )),
    }
}

pub struct Follower<'a> {
    cx: &'a Context,
    stream: RunStream<'a>,
    /// Absent with `--json`, which prints only the run as it is left.
    progress: Option<Progress>,
}

impl<'a> Follower<'a> {
    pub async fn start(cx: &'a Context, spec: RunSpec, request_id: Option<String>) -> Result<Self> {
        Ok(Self::new(cx, RunStream::start(cx, spec, request_id).await?))
    }

    pub async fn watch(cx: &'a Context, run_id: String) -> Result<Self> {
        Ok(Self::new(cx, RunStream::watch(cx, run_id).await?))
    }

    fn new(cx: &'a Context, stream: RunStream<'a>) -> Self {
        Self { cx, stream, progress: (!cx.json).then(Progress::default) }
    }

    /// The run's id, once it has been accepted.
    pub fn run_id(&self) -> Option<&str> {
        self.stream.run_id()
    }

    /// Follows the run as a whole command. An interrupt leaves it running.
    pub async fn conclude(mut self, wait: bool) -> Result<()> {
        let run = tokio::select! {
            run = self.until_stopped(wait) => run?,
            _ = tokio::signal::ctrl_c() => {
                if let Some(id) = self.run_id() {
                    let hint = format!("\nThe run goes on: `reins runs watch {id}`, or `reins runs cancel {id}`.");
                    output::note(Style::Attention, &hint);
                }
                bail!(Exit::Interrupted);
            }
        };
        if self.cx.json {
            output::json(&run)?;
        }
        outcome(self.cx, &run)
    }

    /// Returns the run when it has ended or, unless told to `wait`, when it needs a decision that
    /// cannot be had at this terminal. It may be called again, or dropped and called again.
    pub async fn until_stopped(&mut self, wait: bool) -> Result<Run> {
        // A `RunPaused` event may be from a pause that is over, so the run itself is fetched. If the
        // run is ahead of the stream, it is fetched again when the stream reaches event `look_at`.
        let mut look_at = None;
        loop {
            let update = self.stream.next().await?;
            if let Some(progress) = &mut self.progress {
                progress.show(&update);
            }
            let Update::Event(event) = update else { continue };
            match event.kind {
                Some(Kind::RunEnded(_)) => return self.stream.run().await,
                Some(Kind::RunPaused(_)) => {}
                _ if look_at == Some(event.sequence) => {}
                _ => continue,
            }
            let run = self.stream.run().await?;
            look_at = Some(run.last_sequence);
            if run.state() != RunState::Waiting || run.last_sequence > event.sequence {
                continue;
            }
            if wait {
                run.pending_calls.iter().for_each(|call| pending::explain(self.cx, call));
            } else if self.cx.json
                || !keyboard::is_present()
                || !pending::ask(self.cx, &run.pending_calls).await?
            {
                return self.stream.run().await;
            }
        }
    }
}

pub async fn get_run(cx: &Context, connection: Connection, id: &str) -> Result<Run, tonic::Status> {
    let request = GetRunRequest { run_id: id.into(), on_behalf_of: cx.on_behalf_of() };
    Ok(client(connection).get_run(request).await?.into_inner().run.unwrap_or_default())
}
