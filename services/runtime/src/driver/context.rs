//! Getting the context from memory, and writing the summary that it may ask for first.

use std::sync::Arc;

use reins_proto::time;
use reins_proto::v1::assemble_context_response::Result as Assembled;
use reins_proto::v1::{AssembleContextRequest, Ending, ModelTask, RememberRequest, SummaryWritten};
use tokio::time::Instant;
use tonic::{Code, Status};

use super::{Run, model};
use crate::machine::{Failure, Input, Machine};
use crate::retry::persist;

pub(super) fn assemble(
    run: Arc<Run>,
    machine: &Machine,
) -> impl Future<Output = Result<Input, Failure>> + use<> {
    let (state, restore) = (&machine.state, !machine.context_is_spent());
    let covered = if restore { state.context_covers } else { state.messages.len() };
    // The context must suit whichever model gets to answer.
    let tightest = run.models.iter().min_by_key(|model| model.context_window());
    let request = AssembleContextRequest {
        turn: run.turn(state.untrusted),
        messages: state.messages[..covered].to_vec(),
        instructions: run.agent.instructions.clone(),
        tools: model::offers(machine),
        context_window: tightest.map_or(0, |model| model.context_window()),
        max_output_tokens: tightest.and_then(|model| model.max_output_tokens()).unwrap_or(0),
        reference: state.context.as_ref().map(|it| it.reference.clone()).unwrap_or_default(),
        restore,
        overflowed: state.overflow == Some(false),
        reported: state.reported.filter(|_| !restore),
        summary: state.summary.clone(),
    };
    let is_first = state.context.is_none();

    async move {
        if is_first {
            seed(&run).await?;
        }
        let response = persist(|| {
            let (mut memory, request) = (run.tree.runtime.memory(), request.clone());
            let request = run.memory_request(request);
            async move { memory.assemble_context(request).await }
        });
        match response.await.map(|response| response.into_inner().result) {
            Ok(Some(Assembled::Context(context))) => Ok(Input::Context(context)),
            Ok(Some(Assembled::Summarize(task))) if request.summary.is_none() && !restore => {
                summarize(&run, task).await.map(Input::Summary)
            }
            Ok(_) => Err(Status::internal("the memory service returned no context").into()),
            Err(status) if status.code() == Code::OutOfRange => {
                Err(Failure::new(Ending::ContextOverflow, status.message()))
            }
            Err(status) => Err(status.into()),
        }
    }
}

/// Gives a rehearsal's scratch memory the facts that its case starts with.
async fn seed(run: &Run) -> Result<(), Status> {
    let rehearsal = run.charter.rehearsal.as_ref().filter(|_| run.charter.remembers());
    let Some(texts) = rehearsal.map(|it| &it.memories).filter(|texts| !texts.is_empty()) else {
        return Ok(());
    };
    let request = RememberRequest {
        turn: run.turn(false),
        source: "experiment".into(),
        texts: texts.clone(),
        ..RememberRequest::default()
    };
    let remember =
        || async { run.tree.runtime.memory().remember(run.memory_request(request.clone())).await };
    persist(remember).await.map(drop)
}

/// If the model fails, memory does without the summary for now. A spent budget ends the run.
async fn summarize(run: &Run, task: ModelTask) -> Result<SummaryWritten, Failure> {
    use Ending::{CostLimit, ModelRefused, TenantBudget, TokenLimit};

    let started = Instant::now();
    let written = match model::perform(run, task).await {
        Ok((reply, usage)) => {
            SummaryWritten { text: reply.message.text, usage: Some(usage), ..Default::default() }
        }
        Err(it) if matches!(it.ending, TokenLimit | CostLimit | TenantBudget) => return Err(it),
        Err(Failure { ending, error, usage }) => {
            let declined = ending == ModelRefused;
            SummaryWritten { error, declined, usage: Some(usage), ..Default::default() }
        }
    };
    Ok(SummaryWritten { duration: time::duration_field(started.elapsed()), ..written })
}
