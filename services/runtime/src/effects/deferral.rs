//! Submits a call for approval as a run of its own, so that its conversation can go on.

use std::sync::Arc;

use reins_mesh::retry::retry_while_unavailable;
use reins_proto::time;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{self, ApprovalNeeded, CallFinished, CallStatus, RunAccepted, RunSpec};
use reins_schema::canonical;
use reins_store::Error;
use tonic::Status;

use crate::agent::Agent;
use crate::journal::{Commit, Journal};
use crate::machine::effect::CallRequest;
use crate::machine::{Input, Machine, Outcome};
use crate::metadata::{self, Deferral, Fork, RunMetadata};
use crate::state::State;
use crate::text::digest;

/// How many deferred calls of one user may wait at once.
const MAX_DEFERRED: usize = 100;
const ATTEMPTS: usize = 5;

/// It is safe to repeat: the call's idempotency key finds the run that an earlier attempt made.
pub(super) async fn submit(
    journal: &Journal,
    run: &RunMetadata,
    call: &CallRequest,
    need: ApprovalNeeded,
) -> Result<Outcome, Status> {
    let conversation = retry_while_unavailable(|| journal.conversation_of(run.root_id())).await?;
    let Some(conversation_id) = conversation else { return Ok(Outcome::NeedsApproval(need)) };
    let arguments = match need.call_digest.is_empty() {
        true => canonical(&call.invocation.arguments),
        false => hex::encode(&need.call_digest),
    };
    let same_call = serde_json::json!([conversation_id, need.tool, arguments]);
    let same_call = hex::encode(digest(&same_call.to_string()));
    let request_id = format!("deferred:{}", call.idempotency_key);
    let attempt = || async {
        if let Some(id) = journal.started_by(&run.caller, &request_id).await? {
            return Ok(submitted(id, "has been submitted"));
        }
        let waiting = journal.deferred(&run.caller).await?;
        if let Some((_, id)) = waiting.iter().find(|(digest, _)| *digest == same_call) {
            return Ok(submitted(
                id.clone(),
                "was not submitted again, since it is already waiting",
            ));
        }
        if waiting.len() >= MAX_DEFERRED {
            let output = format!(
                "The call is denied: {MAX_DEFERRED} calls of this user wait for approval already."
            );
            return Ok(Outcome::finished(CallStatus::Denied, output));
        }
        let (machine, events) = waiting_run(run, call, &conversation_id, need.clone());
        let commit = Commit { metadata: &machine.metadata, state: &machine.state, events: &events };
        journal.defer(commit, &request_id, &same_call, machine.next_tick()).await?;
        Ok::<_, Error>(submitted(machine.metadata.id.clone(), "has been submitted"))
    };
    for _ in 0..ATTEMPTS {
        let outcome = retry_while_unavailable(|| async {
            match attempt().await {
                Err(Error::Conflict) => Ok(None),
                other => other.map(Some),
            }
        });
        if let Some(outcome) = outcome.await? {
            return Ok(outcome);
        }
    }
    Err(Error::Conflict.into())
}

/// A run of one step, as that of a single tool call, that has got as far as asking for approval.
fn waiting_run(
    parent: &RunMetadata,
    CallRequest { invocation, .. }: &CallRequest,
    conversation_id: &str,
    need: ApprovalNeeded,
) -> (Machine, Vec<v1::RunEvent>) {
    let agent = invocation.scope.as_ref().map(|scope| scope.agent.clone()).unwrap_or_default();
    let deferral = Deferral {
        run_id: parent.root_id().into(),
        conversation_id: conversation_id.into(),
        agent,
    };
    let metadata = Arc::new(RunMetadata {
        id: metadata::new_id(),
        caller: parent.caller.clone(),
        revision: parent.revision,
        tools_revision: parent.tools_revision,
        agent: Some(v1::Agent::default()),
        traceparent: parent.traceparent.clone(),
        turn: fastrand::i64(i64::MIN..0),
        untrusted: invocation.untrusted,
        without_memory: parent.without_memory,
        variables: invocation.variables.clone(),
        deferral: Some(deferral),
        fork: parent.fork.as_ref().map(|it| Fork {
            branch: it.branch.clone(),
            is_aside: it.is_aside,
            ..Fork::default()
        }),
        ..RunMetadata::default()
    });
    let spec = RunSpec {
        tool: need.tool.clone(),
        input: invocation.arguments.clone(),
        ..RunSpec::default()
    };
    let accepted =
        RunAccepted { run_id: metadata.id.clone(), spec: Some(spec), ..Default::default() };
    let (mut state, now) = (State::new(&metadata), time::now());
    let mut events = vec![state.record(Kind::RunAccepted(accepted), now)];
    let mut machine = Machine::new(metadata, Arc::new(Agent::stored(v1::Agent::default())), state);
    events.extend(machine.step(Input::Tick, now));
    let (at, _) = machine.state.calls.open().next().expect("a single call is opened at once");
    events.extend(machine.step(Input::Call(at, Outcome::NeedsApproval(need)), now));
    (machine, events)
}

fn submitted(deferred_run_id: String, how: &str) -> Outcome {
    Outcome::Finished(CallFinished {
        status: CallStatus::Deferred.into(),
        output: format!(
            "The call {how} for a person's approval, as {deferred_run_id}. It has not run, and may \
             be denied. Tell the user so, and do not make it again. You will be told the outcome \
             in a later turn."
        ),
        deferred_run_id,
        ..CallFinished::default()
    })
}
