//! Turns a command's error into a message and an exit code.

use std::process::ExitCode;

use tonic::{Code, Status};
use tonic_types::StatusExt;

use crate::output::{self, Style};

pub(crate) const EXIT_CODES: &str =
    "Exit codes: 0 success, 1 failure, 2 bad usage or input, 3 the run waits for a person.";

/// Bad usage or input, which exits with 2. The text names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

/// Ends a command that has already said what there is to say.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum Exit {
    #[error("failed")]
    Failure = 1,
    #[error("the run waits for a person")]
    Waiting = 3,
    #[error("interrupted")]
    Interrupted = 130,
}

/// Prints `error` on standard error and returns the exit code for it.
pub fn report(error: &anyhow::Error) -> ExitCode {
    if let Some(exit) = error.downcast_ref::<Exit>() {
        return ExitCode::from(*exit as u8);
    }
    output::note(Style::Bad, &format!("error: {}", describe(error)));
    ExitCode::from(if is_bad_input(error) { 2 } else { 1 })
}

fn is_bad_input(error: &anyhow::Error) -> bool {
    use Code::{AlreadyExists, InvalidArgument, NotFound, OutOfRange};
    let code = error.downcast_ref::<Status>().map(Status::code);
    error.is::<BadInput>()
        || matches!(code, Some(InvalidArgument | NotFound | OutOfRange | AlreadyExists))
}

/// The chain of causes on one line. Transport errors repeat their causes, which are given once.
pub fn describe(error: &anyhow::Error) -> String {
    let mut parts: Vec<String> = Vec::new();
    for cause in error.chain() {
        let text = cause.downcast_ref().map_or_else(|| cause.to_string(), describe_status);
        if !parts.iter().any(|part| part.contains(&text)) {
            parts.push(text);
        }
    }
    parts.join(": ")
}

fn describe_status(status: &Status) -> String {
    let mut text = match status.message() {
        "" => status.code().description().to_owned(),
        message => message.to_owned(),
    };
    for violation in status.get_details_bad_request().iter().flat_map(|bad| &bad.field_violations) {
        if !text.contains(&violation.description) {
            text += &format!("\n  {}: {}", violation.field, violation.description);
        }
    }
    text
}
