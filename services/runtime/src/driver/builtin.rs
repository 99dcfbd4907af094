//! The tools that the runtime performs itself, once the registry has authorised the call.

use std::time::Duration;

use reins_proto::v1::{Builtin, CallFinished, CallStatus, ForgetRequest, RememberRequest};
use serde::Deserialize;
use tonic::Status;

use super::tool::Call;
use crate::machine::result::{READ_RESULT, piece};
use crate::machine::{Machine, Outcome};
use crate::retry::persist;

/// How long a call waits for memory, which a run can do without.
const MEMORY_PATIENCE: Duration = Duration::from_secs(10);

/// The arguments of all of them. The registry has checked each against its own schema.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    text: String,
    replaces: String,
    id: String,
    call_id: String,
    offset: usize,
}

/// If the call at `index` reads on in a long result of this run, its answer.
pub(super) fn long_result(machine: &Machine, index: usize) -> Option<CallFinished> {
    let call = Some(&machine.state.calls[index]).filter(|call| call.tool == READ_RESULT)?;
    let Arguments { call_id, offset, .. } = serde_json::from_str(&call.arguments).ok()?;
    let whole = machine.state.call(&call_id)?.result().filter(|it| offset < it.output.len())?;
    Some(CallFinished {
        status: CallStatus::Succeeded.into(),
        output: piece(&call_id, &whole.output, offset, machine.agent.limits.result_bytes),
        untrusted: whole.untrusted,
        ..CallFinished::default()
    })
}

pub(super) async fn perform(
    call: &Call,
    which: i32,
    long_result: Option<CallFinished>,
) -> Result<Outcome, Status> {
    let run = &call.run;
    let Arguments { text, replaces, id, .. } = serde_json::from_str(&call.invocation.arguments)
        .map_err(|error| Status::invalid_argument(format!("invalid arguments: {error}")))?;
    let output = match Builtin::try_from(which) {
        Ok(Builtin::Remember) => {
            let ids = remember(call, vec![text], replaces, call.invocation.untrusted).await?;
            format!("Remembered, with the id {}.", ids.join(", "))
        }
        Ok(Builtin::Forget) => {
            let request = || run.memory_request(ForgetRequest { id: id.clone() });
            patiently(|| async { run.tree.runtime.memory().forget(request()).await }).await?;
            "Forgotten.".to_owned()
        }
        Ok(Builtin::ReadResult) => {
            let missing = "no result that was cut in this turn has that `call_id` and `offset`";
            return long_result.map(Outcome::Finished).ok_or_else(|| Status::not_found(missing));
        }
        _ => return Err(Status::invalid_argument("name the tool to call, and give its arguments")),
    };
    Ok(Outcome::finished(CallStatus::Succeeded, output))
}

/// Stores the facts that a tool's result declares. The error is a warning for the run.
pub(super) async fn keep_declared(
    call: &Call,
    facts: Vec<String>,
    untrusted: bool,
) -> Result<(), String> {
    if facts.is_empty() {
        return Ok(());
    }
    remember(call, facts, String::new(), untrusted).await.map(drop).map_err(|status| {
        format!("what `{}` declared was not remembered: {}", call.invocation.tool, status.message())
    })
}

async fn remember(
    call: &Call,
    texts: Vec<String>,
    replaces: String,
    untrusted: bool,
) -> Result<Vec<String>, Status> {
    let run = &call.run;
    if !run.charter.remembers() {
        return Err(Status::failed_precondition("this run has no memory"));
    }
    let (call_id, source) = (call.invocation.call_id.clone(), call.invocation.tool.clone());
    let request = RememberRequest { turn: run.turn(untrusted), call_id, source, texts, replaces };
    let remember =
        || async { run.tree.runtime.memory().remember(run.memory_request(request.clone())).await };
    Ok(patiently(remember).await?.into_inner().ids)
}

async fn patiently<T, F: Future<Output = Result<T, Status>>>(
    attempt: impl FnMut() -> F,
) -> Result<T, Status> {
    let answer = tokio::time::timeout(MEMORY_PATIENCE, persist(attempt)).await;
    answer.unwrap_or_else(|_| Err(Status::unavailable("long-term memory is not available")))
}
