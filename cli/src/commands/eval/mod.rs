//! `reins eval`

mod compare;
mod datasets;
mod experiments;
mod online;
mod outcome;
mod replay;
pub mod report;
pub mod scores;
mod start;
mod upload;

use anyhow::Result;
use reins_proto::v1::evaluation_service_client::EvaluationServiceClient;

use crate::client::{Connection, Context};

type Client = EvaluationServiceClient<Connection>;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run a dataset against an agent; exits with 1 if a gate fails
    Run(start::Args),
    /// Try an agent on recorded runs, with tools that answer from the record
    Replay(replay::Args),
    /// Compare two experiments case by case; exits with 1 on a significant regression
    Compare(compare::Args),
    /// Wait for an experiment and report on it; exits with 1 if a gate fails
    Show(experiments::ShowArgs),
    /// List experiments
    List(experiments::ListArgs),
    /// Stop an experiment
    Cancel { id: String },
    /// Delete an experiment that has ended
    Delete { id: String },
    /// Make an experiment the default baseline for its dataset and agent
    Pin(experiments::PinArgs),
    /// Store a file of cases as a dataset
    Import(datasets::ImportArgs),
    /// Add real runs to a dataset, as cases
    Add(datasets::AddArgs),
    /// Print a dataset as JSON Lines
    Export {
        /// NAME, or NAME@VERSION
        dataset: String,
    },
    /// List datasets, or the versions of one
    Datasets(datasets::ListArgs),
    /// Print a run's turns, tokens, time, outcome and scores
    Scores { run: String },
    /// Print how each version of an agent does on real traffic
    Quality(online::QualityArgs),
    /// List quality alerts
    Alerts(online::AlertsArgs),
}

impl Args {
    pub fn takes_user(&self) -> bool {
        matches!(self.command, Command::Scores { .. })
    }
}

pub async fn run(args: Args, cx: &Context) -> Result<()> {
    match args.command {
        Command::Run(args) => start::run(args, cx).await,
        Command::Replay(args) => replay::run(args, cx).await,
        Command::Compare(args) => compare::run(args, cx).await,
        Command::Show(args) => experiments::show(args, cx).await,
        Command::List(args) => experiments::list(args, cx).await,
        Command::Cancel { id } => experiments::cancel(id, cx).await,
        Command::Delete { id } => experiments::delete(id, cx).await,
        Command::Pin(args) => experiments::pin(args, cx).await,
        Command::Import(args) => datasets::import(args, cx).await,
        Command::Add(args) => datasets::add(args, cx).await,
        Command::Export { dataset } => datasets::export(&dataset, cx).await,
        Command::Datasets(args) => datasets::list(args, cx).await,
        Command::Scores { run } => scores::run(&run, cx).await,
        Command::Quality(args) => online::quality(args, cx).await,
        Command::Alerts(args) => online::alerts(args, cx).await,
    }
}

async fn connect(cx: &Context) -> Result<Client> {
    Ok(Client::new(cx.connect().await?))
}
