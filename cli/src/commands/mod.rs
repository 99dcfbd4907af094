//! The commands. Each file has the `Args` of one, and a `run` that performs it.

mod apply;
mod audit;
mod certs;
mod chat;
mod completions;
mod conformance;
mod console;
mod conversations;
mod decide;
mod delete;
mod deliveries;
mod demo;
pub(crate) mod eval;
mod flags;
mod get;
mod grants;
mod keys;
mod knowledge;
mod memory;
mod models;
mod release;
mod rollback;
mod run;
mod runs;
mod schedules;
mod secrets;
mod serve;
mod status;
mod tools;
mod up;
mod usage;
mod users;

use anyhow::{Result, bail};
use reins_proto::v1::Decision;

use crate::client::Context;
use crate::error::BadInput;
use crate::{document, output};

// Only the command that is run has its flags built, which spares each service the memory of all.
#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// See an agent at work, with no key and no set-up
    Demo(demo::Args),
    /// Run the whole mesh on this machine, until it is stopped
    Up(up::Args),
    /// Run one service
    Serve(Box<serve::Args>),
    /// Show whether each service is ready; exits with 0 if all are
    Status,
    /// Print a one-time link that signs you in to the web console
    Console,
    /// Create or update resources from files; if one is invalid, none is applied
    Apply(apply::Args),
    /// List resources, or print one
    Get(get::Args),
    /// Delete a resource
    Delete(delete::Args),
    /// Pin an agent with its models, tools and agents, and give that to some or all users
    Release(release::Args),
    /// List releases, and compare the two sides of a share
    Releases(release::list::Args),
    /// Undo a release, or go back to an earlier version of an agent
    Rollback(rollback::Args),
    /// Ask an agent one thing
    Run(run::Args),
    /// Talk with an agent, one turn to a line
    Chat(chat::Args),
    /// Inspect and steer runs
    Runs(runs::Args),
    /// Let a call that waits for approval run
    Approve(decide::Args),
    /// Refuse a call that waits for approval
    Deny(decide::Args),
    /// Pause and resume schedules, or run one at once
    Schedules(schedules::Args),
    /// List what webhooks have been sent, and send something again
    Deliveries(deliveries::Args),
    /// Add up runs, tokens and cost for a period
    Usage(usage::Args),
    /// Add, find and forget long-term memories
    Memory(memory::Args),
    /// Add, search and delete the documents that agents answer from
    Knowledge(knowledge::Args),
    /// Read and delete conversations, and set their state
    Conversations(conversations::Args),
    /// List, search, call, import and backtest tools
    Tools(tools::Args),
    /// Give tools access to your accounts through OAuth, and take it back
    Grants(grants::Args),
    /// Measure agents: datasets, experiments, replay and online quality
    Eval(Box<eval::Args>),
    /// Manage API keys
    Keys(keys::Args),
    /// Erase what is held about a user
    Users(users::Args),
    /// Read and verify the audit log
    Audit(audit::Args),
    /// Create and renew the mesh's certificates
    Certs(certs::Args),
    /// Manage the credentials that models and tools use
    Secrets(secrets::Args),
    /// Check a model
    Models(models::Args),
    /// Test an implementation of an internal service against its contract
    Conformance(conformance::Args),
    /// Print the JSON Schema of resource files, for an editor
    Schema,
    /// Print a completion script for a shell
    Completions(completions::Args),
}

impl Command {
    pub fn execute(self, cx: &Context) -> Result<()> {
        if cx.user.is_some() && !self.takes_user() {
            bail!(BadInput("this command cannot act for an end user; leave out --user".into()));
        }
        if let Self::Serve(args) = self {
            return serve::run(*args);
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let result = runtime.block_on(self.run(cx));
        // A read of standard input cannot be cancelled, so an orderly shutdown could wait for ever.
        runtime.shutdown_background();
        result
    }

    fn takes_user(&self) -> bool {
        match self {
            Self::Run(_) | Self::Chat(_) | Self::Runs(_) | Self::Approve(_) | Self::Deny(_) => true,
            Self::Memory(_) | Self::Conversations(_) | Self::Tools(_) | Self::Users(_) => true,
            Self::Grants(_) => true,
            Self::Eval(args) => args.takes_user(),
            Self::Keys(args) => args.takes_user(),
            Self::Knowledge(args) => args.takes_user(),
            Self::Audit(args) => args.takes_user(),
            _ => false,
        }
    }

    async fn run(self, cx: &Context) -> Result<()> {
        match self {
            Self::Demo(args) => demo::run(args, cx).await,
            Self::Up(args) => up::run(args, cx).await,
            Self::Serve(_) => unreachable!("a service builds its own runtime"),
            Self::Status => status::run(cx).await,
            Self::Console => console::run(cx).await,
            Self::Apply(args) => apply::run(args, cx).await,
            Self::Get(args) => get::run(args, cx).await,
            Self::Delete(args) => delete::run(args, cx).await,
            Self::Release(args) => release::run(args, cx).await,
            Self::Releases(args) => release::list::run(args, cx).await,
            Self::Rollback(args) => rollback::run(args, cx).await,
            Self::Run(args) => run::run(args, cx).await,
            Self::Chat(args) => chat::run(args, cx).await,
            Self::Runs(args) => runs::run(args, cx).await,
            Self::Approve(args) => decide::run(args, Decision::Approve, cx).await,
            Self::Deny(args) => decide::run(args, Decision::Deny, cx).await,
            Self::Schedules(args) => schedules::run(args, cx).await,
            Self::Deliveries(args) => deliveries::run(args, cx).await,
            Self::Usage(args) => usage::run(args, cx).await,
            Self::Memory(args) => memory::run(args, cx).await,
            Self::Knowledge(args) => knowledge::run(args, cx).await,
            Self::Conversations(args) => conversations::run(args, cx).await,
            Self::Tools(args) => tools::run(args, cx).await,
            Self::Grants(args) => grants::run(args, cx).await,
            Self::Eval(args) => eval::run(*args, cx).await,
            Self::Keys(args) => keys::run(args, cx).await,
            Self::Users(args) => users::run(args, cx).await,
            Self::Audit(args) => audit::run(args, cx).await,
            Self::Certs(args) => certs::run(args, cx),
            Self::Secrets(args) => secrets::run(args, cx).await,
            Self::Models(args) => models::run(args, cx).await,
            Self::Conformance(args) => conformance::run(args, cx).await,
            Self::Schema => {
                output::print_json(&document::schema::resources());
                Ok(())
            }
            Self::Completions(args) => completions::run(args),
        }
    }
}
