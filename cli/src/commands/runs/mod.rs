//! `reins runs`

mod fork;
mod inspect;
mod list;
mod pending;
pub mod show;
mod steer;
mod trace;

use anyhow::Result;
use reins_proto::v1::{
    CancelRunRequest, Feedback, Resolution, ResolveCallRequest, Run, SubmitFeedbackRequest,
};

use crate::client::Context;
use crate::follow::{Follower, client};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List runs, newest first
    List(list::Args),
    /// Print a run's whole trace, with its children
    Show(show::Args),
    /// Follow a run from its start
    Watch {
        id: String,
        /// Keep following while someone else decides on a call, in place of asking or exiting with 3
        #[arg(long)]
        wait: bool,
    },
    /// Print the request that the model got at a step, as JSON
    Prompt(inspect::Prompt),
    /// Send a message to a run that is at work
    Send(steer::Send),
    /// Edit a message, regenerate an answer, or go back to a step, on a new branch
    Fork(fork::Args),
    /// Stop a run and its children, or withdraw a deferred call
    Cancel { id: String },
    /// List the calls that wait for a person
    Pending(pending::Args),
    /// Print the conversation that led to a call that waits
    Messages(inspect::Messages),
    /// Save an attachment of a run's conversation
    Attachment(inspect::Attachment),
    /// Answer the question that a run's model has asked
    Answer(steer::Answer),
    /// Take a write among a run's client tools for yourself to run, and print the claim's id
    Claim(steer::Target),
    /// Give the result of one of a run's client tools
    Complete(steer::Complete),
    /// Say what became of a write whose outcome is unknown
    Resolve(Resolve),
    /// Record what you think of a finished run
    Feedback(Opinion),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("outcome").required(true))]
struct Resolve {
    id: String,
    /// The call, if more than one waits
    call: Option<String>,
    /// The write happened
    #[arg(long, group = "outcome")]
    succeeded: bool,
    /// It did not happen, and the model may try again
    #[arg(long, group = "outcome")]
    failed: bool,
    /// What the model is told, such as the id of what was created
    #[arg(long, value_name = "TEXT")]
    output: Option<String>,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("opinion").required(true))]
struct Opinion {
    id: String,
    /// From 0 (bad) to 1 (good)
    #[arg(long, group = "opinion")]
    score: Option<f64>,
    /// The same as --score 1
    #[arg(long, group = "opinion")]
    good: bool,
    /// The same as --score 0
    #[arg(long, group = "opinion")]
    bad: bool,
    /// Why
    #[arg(long, short = 'm', value_name = "TEXT")]
    comment: Option<String>,
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    match args.action {
        Action::List(args) => list::run(args, cx).await,
        Action::Show(args) => show::run(args, cx).await,
        Action::Watch { id, wait } => Follower::watch(cx, id).await?.conclude(wait).await,
        Action::Cancel { id } => {
            let run = cancel(cx, &id).await?;
            if cx.json {
                return output::json(&run);
            }
            match run.state() {
                state if state.is_final() => outln!("Run {id}: {}", output::enum_word(state)),
                _ => outln!("Run {id} is being cancelled"),
            }
            output::warn(&run.warnings);
            Ok(())
        }
        Action::Pending(args) => pending::run(args, cx).await,
        Action::Prompt(args) => inspect::prompt(args, cx).await,
        Action::Messages(args) => inspect::messages(args, cx).await,
        Action::Attachment(args) => inspect::attachment(args, cx).await,
        Action::Fork(args) => fork::run(args, cx).await,
        Action::Send(args) => steer::send(args, cx).await,
        Action::Answer(args) => steer::answer(args, cx).await,
        Action::Claim(args) => steer::claim(args, cx).await,
        Action::Complete(args) => steer::complete(args, cx).await,
        Action::Resolve(args) => resolve(args, cx).await,
        Action::Feedback(args) => feedback(args, cx).await,
    }
}

pub async fn cancel(cx: &Context, id: &str) -> Result<Run> {
    let request = CancelRunRequest { run_id: id.into(), on_behalf_of: cx.on_behalf_of() };
    Ok(client(cx.connect().await?).cancel_run(request).await?.into_inner().run.unwrap_or_default())
}

async fn resolve(args: Resolve, cx: &Context) -> Result<()> {
    let resolution = if args.succeeded { Resolution::Succeeded } else { Resolution::Failed };
    let request = ResolveCallRequest {
        run_id: args.id,
        call_id: args.call.unwrap_or_default(),
        resolution: resolution.into(),
        output: args.output.unwrap_or_default(),
        on_behalf_of: cx.on_behalf_of(),
    };
    let resolved = client(cx.connect().await?).resolve_call(request).await?.into_inner();
    if cx.json {
        return output::json(&resolved);
    }
    outln!("Recorded that {} {}", resolved.call_id, output::enum_word(resolution));
    Ok(())
}

async fn feedback(args: Opinion, cx: &Context) -> Result<()> {
    let score = args.score.unwrap_or(if args.good { 1.0 } else { 0.0 });
    let comment = args.comment.unwrap_or_default();
    let request = SubmitFeedbackRequest {
        run_id: args.id,
        feedback: Some(Feedback { score, comment, ..Default::default() }),
        on_behalf_of: cx.on_behalf_of(),
    };
    let response = client(cx.connect().await?).submit_feedback(request).await?;
    let run = response.into_inner().run.unwrap_or_default();
    if cx.json {
        return output::json(&run);
    }
    outln!("Recorded a score of {score} for run {}", run.id);
    Ok(())
}
