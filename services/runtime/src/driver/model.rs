//! Calling a model. Every call of a run comes through here, and is checked against its budgets.

use std::sync::Arc;

use reins_catalog::{Revealed, destination};
use reins_models::{Candidate, FailureKind, Model, Prompt, Reply};
use reins_proto::time;
use reins_proto::v1::{
    ContextOverflowed, Ending, Message, ModelReplied, ModelTask, Role, ToolOffer, Usage,
};
use tokio::time::Instant;
use tonic::Status;

use super::Run;
use crate::Runtime;
use crate::ledger::{Amount, Quote};
use crate::machine::{Failure, Input, Machine};
use crate::retry::persist;
use crate::spending::Pledge;

/// For the part of a prompt that no provider has counted yet.
const BYTES_PER_TOKEN: usize = 3;
/// Taken as the longest reply of a model that states no limit. Every provider accepts it as one.
const ASSUMED_OUTPUT_LIMIT: i64 = 4096;
/// Keeps the attempt numbers of one start of a step apart from those of the next.
const ATTEMPTS_PER_START: i32 = 1000;

pub(super) fn offers(machine: &Machine) -> Vec<ToolOffer> {
    let tools = machine.tools.iter().flat_map(|resolved| &resolved.tools);
    tools.filter_map(|tool| tool.offer.clone()).collect()
}

/// The next reply of the loop, streamed to whoever watches.
pub(super) fn reply(
    run: Arc<Run>,
    machine: &Machine,
) -> impl Future<Output = Result<Input, Failure>> + use<> {
    let state = &machine.state;
    let messages = machine.window.as_ref().map(|it| it.messages.clone()).unwrap_or_default();
    let tools = offers(machine);
    let (after, step) = (state.sequence, state.turns as i32 + 1);
    let earlier_attempts = state.restarts.saturating_mul(ATTEMPTS_PER_START);
    let prompt_tokens = match state.reported {
        Some(last) => {
            last.input_tokens + estimate("", &state.messages[last.messages as usize..], &[])
        }
        None => estimate(&run.agent.instructions, &messages, &tools),
    };

    async move {
        let started = Instant::now();
        let instructions = &run.agent.instructions;
        let prompt = Prompt { instructions, messages: &messages, tools: &tools, output_cap: None };
        let mut stream = |attempt: i32, text: &str| {
            run.topic.write(after, step, earlier_attempts.saturating_add(attempt), text);
        };
        match call(&run, prompt, prompt_tokens, &mut stream).await {
            Ok((reply, usage)) => Ok(Input::Replied(ModelReplied {
                step,
                message: Some(reply.message),
                model: reply.model,
                usage: Some(usage),
                duration: time::duration_field(started.elapsed()),
                first_token: time::duration_field(reply.first_token),
                failed_attempts: reply.failed_attempts,
            })),
            Err(it) if it.ending == Ending::ContextOverflow => {
                Ok(Input::Overflowed(ContextOverflowed { error: it.error, usage: Some(it.usage) }))
            }
            Err(failure) => Err(failure),
        }
    }
}

/// A piece of work for memory, on the run's models and budget.
pub(super) async fn perform(run: &Run, task: ModelTask) -> Result<(Reply, Usage), Failure> {
    let messages = &[Message { role: Role::User.into(), text: task.input, ..Message::default() }];
    let prompt =
        Prompt { instructions: &task.instructions, messages, tools: &[], output_cap: None };
    call(run, prompt, estimate(&task.instructions, messages, &[]), &mut |_, _| {}).await
}

async fn call(
    run: &Run,
    mut prompt: Prompt<'_>,
    prompt_tokens: i64,
    stream: &mut (dyn FnMut(i32, &str) + Send),
) -> Result<(Reply, Usage), Failure> {
    let (tree, tenant) = (&run.tree, &run.charter.caller.tenant);
    let runtime = &tree.runtime;
    if let Some(unpriced) = run.models.iter().find(|model| !model.has_prices())
        && tree.ledger.limits_cost(&run.charter.id)
    {
        let error = format!("`limits.max_cost` needs `prices` on the Model `{}`", unpriced.name());
        return Err(Failure::new(Ending::CostLimit, error));
    }
    let keys = persist(|| keys_for(runtime, tenant, &run.models)).await?;

    let quote = quote(&run.models, prompt_tokens);
    if let Some(error) =
        persist(|| runtime.spending.check(tenant, &tree.budgets, quote.prompt)).await?
    {
        return Err(Failure::new(Ending::TenantBudget, error));
    }
    let reservation = tree.ledger.reserve(&run.charter.id, quote).await.map_err(over_budget)?;
    let cap = reservation.room.filter(|(tokens, _)| *tokens < quote.output_tokens);
    prompt.output_cap = cap.map(|(tokens, _)| tokens);

    let pledge = runtime.spending.pledge(tenant, quote.prompt);
    let mut bill = Bill { run, pledge, usage: Usage::default(), is_abandoned: true };
    let candidates: Vec<_> = (run.models.iter().zip(&keys))
        .map(|(model, key)| Candidate { model, key: key.as_ref().map(Revealed::expose) })
        .collect();
    let outcome = runtime.models.complete(&candidates, &prompt, &mut bill.usage, stream).await;
    bill.is_abandoned = false;

    let usage = bill.usage;
    outcome.map(|reply| (reply, usage)).map_err(|failure| {
        let ending = match (failure.kind, cap) {
            (FailureKind::OutputLimit, Some((_, limit))) => {
                return Failure { usage, ..over_budget(limit) };
            }
            (FailureKind::OutputLimit, None) => Ending::OutputLimit,
            (FailureKind::Overflow, _) => Ending::ContextOverflow,
            (FailureKind::Refused, _) => Ending::ModelRefused,
            (FailureKind::Failed, _) => Ending::ModelError,
        };
        Failure { ending, error: failure.message, usage }
    })
}

/// What a model call has consumed. It is charged when dropped, so that a call counts even if its
/// run is cancelled, runs out of time or is handed over.
struct Bill<'a> {
    run: &'a Run,
    pledge: Pledge<'a>,
    usage: Usage,
    is_abandoned: bool,
}

impl Drop for Bill<'_> {
    fn drop(&mut self) {
        self.run.tree.ledger.charge(&self.run.charter.id, self.usage.into());
        self.pledge.spent = self.usage.into();
        if self.is_abandoned {
            *self.run.abandoned.lock() += self.usage;
        }
    }
}

/// The API key of each model. They are read for each call, so that a rotation takes effect.
pub async fn keys_for(
    runtime: &Runtime,
    tenant: &str,
    models: &[Arc<Model>],
) -> Result<Vec<Option<Revealed>>, Status> {
    let mut keys = Vec::new();
    for model in models {
        keys.push(match model.secret() {
            Some((name, url)) => {
                Some(runtime.catalog.secrets().reveal(tenant, name, &destination(url)).await?)
            }
            None => None,
        });
    }
    Ok(keys)
}

/// The call at the prices of the dearest model that may get it.
fn quote(models: &[Arc<Model>], prompt_tokens: i64) -> Quote {
    let dearest = |usage: Usage| models.iter().map(|model| model.cost(&usage)).fold(0.0, f64::max);
    let limits = models.iter().map(|it| it.max_output_tokens().unwrap_or(ASSUMED_OUTPUT_LIMIT));
    let cost = dearest(Usage { input_tokens: prompt_tokens, ..Usage::default() });
    Quote {
        prompt: Amount { tokens: prompt_tokens, cost },
        cost_per_output_token: dearest(Usage { output_tokens: 1, ..Usage::default() }),
        output_tokens: limits.max().unwrap_or(ASSUMED_OUTPUT_LIMIT),
    }
}

fn estimate(instructions: &str, messages: &[Message], tools: &[ToolOffer]) -> i64 {
    let calls = messages.iter().flat_map(|message| &message.tool_calls);
    let bytes = instructions.len()
        + messages.iter().map(|it| it.note.len() + it.text.len()).sum::<usize>()
        + calls.map(|it| it.name.len() + it.arguments.len()).sum::<usize>()
        + tools.iter().map(|it| it.description.len() + it.parameters.len()).sum::<usize>();
    bytes.div_ceil(BYTES_PER_TOKEN) as i64
}

fn over_budget(ending: Ending) -> Failure {
    let limit = if ending == Ending::CostLimit { "max_cost" } else { "max_tokens" };
    Failure::new(
        ending,
        format!("too little of `limits.{limit}` is left for another reply; raise it"),
    )
}
