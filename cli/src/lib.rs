//! The `reins` command: a launcher for the services, and a client of the gateway.

#[macro_use]
pub mod output;
pub mod text_file;

mod attachment;
mod certificates;
pub mod client;
mod commands;
pub mod dataset;
pub mod document;
pub mod error;
pub mod follow;
pub mod home;
mod keyboard;
pub mod launcher;
pub mod openapi;
#[cfg(test)]
mod reference;

use std::process::ExitCode;

use clap::Parser;

/// A self-hosted harness for LLM agents.
#[derive(Parser)]
#[command(name = "reins", version, max_term_width = 100, after_help = error::EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    context: client::Context,
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let Cli { command, context } = Cli::parse();
    reins_mesh::tls::install_provider();
    match command.execute(&context) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => error::report(&error),
    }
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

#[test]
fn no_two_flags_of_a_command_collide() {
    <Cli as clap::CommandFactory>::command().debug_assert();
}

/// Each run that waits on a model holds a socket, and the usual soft limit is 1,024.
pub fn allow_more_open_files() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // macOS reports no maximum and refuses more than this. A refusal leaves the limit as it was.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(10_240)), maximum });
}
