//! Calling a model. Every call of a run comes through here, and is checked against its budgets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reins_catalog::{Revealed, destination};
use reins_fair::{FairSemaphore, Permit};
use reins_mesh::retry::retry_while_unavailable;
use reins_models::{
    Candidate, Client, Contents, FailureKind, Message, Model, Prompt, Reply, TextKind,
};
use reins_proto::time;
use reins_proto::v1::{
    Budget, ContextOverflowed, Ending, ModelReplied, ModelTask, SummaryWritten, Usage,
};
use tokio::time::Instant;
use tonic::Status;

use crate::attachments::Attachments;
use crate::budget::ledger::{Amount, Estimate, Ledger};
use crate::budget::tenant::{Reservation, Spending};
use crate::budget::user::{DailyLimit, Hold, UserSpending};
use crate::definitions::Catalog;
use crate::event_bus::Topic;
use crate::machine::effect::CallModel;
use crate::machine::{Failure, Input};
use crate::metadata::RunMetadata;
use crate::rate_limits::RateLimits;
use crate::runtime::Runtime;

/// Taken as the longest reply of a model that states no limit. Every provider accepts it as one.
const ASSUMED_OUTPUT_LIMIT: i64 = 4096;
/// How long work for memory waits for a provider that has named a pause.
const TASK_WAIT: Duration = Duration::from_secs(120);

/// A prompt is heavy if its attachments are larger than this. A replica limits how many heavy
/// prompts it has under way.
const HEAVY_BYTES: i64 = 1 << 20;
pub const MAX_HEAVY_PROMPTS: usize = 32;

/// What a top-level run and its descendants may spend together.
pub struct Budgets {
    /// The limits of their agents.
    pub ledger: Ledger,
    /// The limits of their tenant, and of its users.
    pub daily: Vec<Budget>,
}

pub(super) struct Completed {
    pub reply: Reply,
    usage: Usage,
    /// The output limit, if a budget lowered it.
    output_cap: Option<i64>,
}

/// One run's models, in the order in which they are tried.
pub struct Models {
    candidates: Vec<Arc<Model>>,
    client: Client,
    catalog: Catalog,
    attachments: Attachments,
    heavy_prompts: FairSemaphore,
    spending: Arc<Spending>,
    user_spending: UserSpending,
    rate_limits: Arc<RateLimits>,
    budgets: Arc<Budgets>,
    run: Arc<RunMetadata>,
    /// What the calls that were given up had consumed. No event records those.
    abandoned: Mutex<Usage>,
}

impl Models {
    pub(super) fn new(
        runtime: &Runtime,
        run: Arc<RunMetadata>,
        candidates: Vec<Arc<Model>>,
        budgets: Arc<Budgets>,
    ) -> Self {
        Self {
            candidates,
            client: runtime.models.clone(),
            catalog: runtime.catalog.clone(),
            attachments: runtime.attachments.clone(),
            heavy_prompts: runtime.heavy_prompts.clone(),
            spending: runtime.spending.clone(),
            user_spending: runtime.user_spending.clone(),
            rate_limits: runtime.rate_limits.clone(),
            budgets,
            run,
            abandoned: Mutex::default(),
        }
    }

    pub fn abandoned(&self) -> Usage {
        *self.abandoned.lock()
    }

    pub(super) fn with_smallest_window(&self) -> Option<&Arc<Model>> {
        self.candidates.iter().min_by_key(|model| model.context_window())
    }

    /// The next reply of the loop. Its text is streamed to whoever watches `topic`.
    pub(super) async fn reply(&self, effect: CallModel, topic: &Topic) -> Result<Input, Failure> {
        let CallModel { step, after, first_attempt, .. } = effect;
        let (contents, _room) = self.contents(&effect.messages).await?;
        let started = Instant::now();
        let prompt = Prompt {
            contents: contents.as_ref(),
            streams_reasoning: effect.streams_reasoning,
            instructions: effect.instructions.text(),
            messages: &effect.messages,
            tools: &effect.tools,
            output_cap: None,
            sampling: effect.sampling,
            is_one_off: false,
            conversation_id: &effect.conversation_id,
            wait_until: Some(
                started + Duration::from_millis((effect.deadline - time::now()).max(0) as u64),
            ),
        };
        let (mut last_attempt, mut reasoning_bytes) = (0, 0_usize);
        let mut stream = |attempt: i32, kind: TextKind, text: &str| {
            if attempt != last_attempt {
                last_attempt = attempt;
                reasoning_bytes = 0;
            }
            if kind == TextKind::Reasoning {
                reasoning_bytes += text.len();
            }
            topic.write(kind, after, step, first_attempt.saturating_add(attempt), text);
        };
        match self.call(prompt, effect.prompt_tokens, &mut stream).await {
            Ok(Completed { reply, usage, output_cap }) => Ok(Input::Replied(ModelReplied {
                cut_call_ids: Vec::new(),
                step,
                message: Some(reply.message),
                model: reply.model,
                usage: Some(usage),
                duration: time::duration_field(started.elapsed()),
                first_token: time::duration_field(reply.first_token),
                failed_attempts: reply.failed_attempts,
                request_changes: reply.request_changes,
                output_cap: output_cap.unwrap_or(0),
                reasoning_bytes: reasoning_bytes as i64,
            })),
            Err(Failure { ending: Ending::ContextOverflow, error, usage }) => {
                Ok(Input::Overflowed(ContextOverflowed { error, usage: Some(usage) }))
            }
            Err(failure) => Err(failure),
        }
    }

    /// The content of the attachments that any of the models would be shown, if there are any
    /// attachments, and the room that it takes.
    pub async fn contents(
        &self,
        messages: &[Message],
    ) -> Result<(Option<Contents>, Option<Permit>), Status> {
        if messages.iter().all(|message| message.content.attachments().is_empty()) {
            return Ok((None, None));
        }
        let shown = self.candidates.iter().flat_map(|model| model.media.shown(messages));
        let sizes = BTreeMap::from_iter(shown.map(|attachment| (&attachment.id, attachment.size)));
        let room = match sizes.values().sum::<i64>() > HEAVY_BYTES {
            true => Some(self.heavy_prompts.acquire(reins_mesh::flow(&self.run.caller)).await),
            false => None,
        };
        let mut contents = Contents::new();
        for id in sizes.into_keys() {
            let content =
                retry_while_unavailable(|| self.attachments.content(&self.run.caller, id)).await?;
            contents.extend(content.map(|content| (id.clone(), content)));
        }
        Ok((Some(contents), room))
    }

    /// If the model fails, memory does without the summary for now. A spent budget ends the run.
    pub(super) async fn summarize(&self, task: ModelTask) -> Result<SummaryWritten, Failure> {
        use Ending::{CostLimit, ModelRefused, TenantBudget, TokenLimit, UserBudget};

        let started = Instant::now();
        let written = match self.perform(task).await {
            Ok(Completed { reply, usage, .. }) => SummaryWritten {
                text: reply.message.text,
                usage: Some(usage),
                ..Default::default()
            },
            Err(
                failure @ Failure {
                    ending: TokenLimit | CostLimit | TenantBudget | UserBudget, ..
                },
            ) => {
                return Err(failure);
            }
            Err(Failure { ending, error, usage }) => {
                let declined = ending == ModelRefused;
                SummaryWritten { error, declined, usage: Some(usage), ..Default::default() }
            }
        };
        Ok(SummaryWritten { duration: time::duration_field(started.elapsed()), ..written })
    }

    /// Does a piece of work for memory, on the run's budget.
    pub(super) async fn perform(&self, task: ModelTask) -> Result<Completed, Failure> {
        let messages = &[Message::user(&task.input)];
        let wait_until = Some(Instant::now() + TASK_WAIT);
        let prompt = Prompt {
            instructions: &task.instructions,
            messages,
            wait_until,
            is_one_off: true,
            ..Prompt::default()
        };
        self.call(prompt, prompt.size().tokens_to_reserve(), &mut |_, _, _| {}).await
    }

    async fn call(
        &self,
        mut prompt: Prompt<'_>,
        prompt_tokens: i64,
        stream: &mut (dyn FnMut(i32, TextKind, &str) + Send),
    ) -> Result<Completed, Failure> {
        let Budgets { ledger, daily } = &*self.budgets;
        let (run_id, tenant) = (&self.run.id, &self.run.caller.tenant);
        let unpriced = self.candidates.iter().find(|model| !model.has_prices());
        if let Some(unpriced) = unpriced
            && ledger.limits_cost(run_id)
        {
            let error =
                format!("`limits.max_cost` needs `prices` on the Model `{}`", unpriced.name());
            return Err(Failure::new(Ending::CostLimit, error));
        }
        let keys =
            retry_while_unavailable(|| api_keys(&self.catalog, tenant, &self.candidates)).await?;

        let estimate = estimate(&self.candidates, prompt_tokens);
        let check = || self.spending.check(tenant, daily, estimate.prompt);
        if let Some(error) = retry_while_unavailable(check).await? {
            return Err(Failure::new(Ending::TenantBudget, error));
        }
        let share = ledger.reserve(run_id, estimate).await.map_err(over_budget)?;
        let hold = match DailyLimit::of(daily) {
            Some(limit) if self.run.rehearsal.is_none() => {
                if let Some(unpriced) = unpriced
                    && limit.limits_cost()
                {
                    let error = format!(
                        "a user's `max_cost_per_day` needs `prices` on the Model `{}`",
                        unpriced.name()
                    );
                    return Err(Failure::new(Ending::UserBudget, error));
                }
                let time_left = prompt.wait_until.map_or(TASK_WAIT, |until| until - Instant::now());
                let hold = || self.user_spending.hold(&self.run.caller, limit, estimate, time_left);
                Some(
                    retry_while_unavailable(hold)
                        .await?
                        .ok_or_else(|| over_budget(Ending::UserBudget))?,
                )
            }
            _ => None,
        };
        let rooms =
            share.room.into_iter().chain(hold.as_ref().map(|it| (it.room, Ending::UserBudget)));
        let cap = rooms
            .min_by_key(|(tokens, _)| *tokens)
            .filter(|(tokens, _)| *tokens < estimate.output_tokens);
        prompt.output_cap = cap.map(|(tokens, _)| tokens);

        let reservation = self.spending.reserve(tenant, estimate.prompt);
        let mut charge =
            Charge { models: self, reservation, hold, usage: Usage::default(), is_abandoned: true };
        let candidates: Vec<_> = (self.candidates.iter().zip(&keys))
            .map(|(model, key)| Candidate { model, key: key.as_ref().map(Revealed::expose) })
            .collect();
        self.candidates.iter().for_each(|model| self.rate_limits.track(tenant, model));
        let outcome = self.client.complete(&candidates, &prompt, &mut charge.usage, stream).await;
        charge.is_abandoned = false;

        let usage = charge.usage;
        outcome.map(|reply| Completed { reply, usage, output_cap: prompt.output_cap }).map_err(
            |failure| {
                let ending = match (failure.kind, cap) {
                    (FailureKind::OutputLimit, Some((tokens, limit)))
                        if prompt
                            .sampling
                            .max_output_tokens
                            .is_none_or(|asked| tokens < asked.into()) =>
                    {
                        return Failure { usage, ..over_budget(limit) };
                    }
                    (FailureKind::OutputLimit, _) => Ending::OutputLimit,
                    (FailureKind::Overflow, _) => Ending::ContextOverflow,
                    (FailureKind::Refused, _) => Ending::ModelRefused,
                    (FailureKind::Failed, _) => Ending::ModelError,
                };
                Failure { ending, error: failure.message, usage }
            },
        )
    }
}

/// What a model call has consumed. It is charged when dropped, so that a call counts even if its
/// run is cancelled, runs out of time or is handed over.
struct Charge<'a> {
    models: &'a Models,
    reservation: Reservation<'a>,
    hold: Option<Hold>,
    usage: Usage,
    is_abandoned: bool,
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        self.models.budgets.ledger.charge(&self.models.run.id, self.usage.into());
        self.reservation.spent = self.usage.into();
        if let Some(hold) = &mut self.hold {
            hold.spent = self.usage.into();
        }
        if self.is_abandoned {
            *self.models.abandoned.lock() += self.usage;
        }
    }
}

/// The API key of each model. They are read for each call, so that a rotation takes effect.
pub async fn api_keys(
    catalog: &Catalog,
    tenant: &str,
    models: &[Arc<Model>],
) -> Result<Vec<Option<Revealed>>, Status> {
    let mut keys = Vec::new();
    for model in models {
        keys.push(match model.secret() {
            Some((name, url)) => {
                Some(catalog.secrets().reveal(tenant, name, &destination(url)).await?)
            }
            None => None,
        });
    }
    Ok(keys)
}

/// Estimates a call at the prices of the most expensive model that may get it.
fn estimate(models: &[Arc<Model>], prompt_tokens: i64) -> Estimate {
    let highest_cost =
        |usage: Usage| models.iter().map(|model| model.cost(&usage)).fold(0.0, f64::max);
    let limits = models.iter().map(|it| it.max_output_tokens().unwrap_or(ASSUMED_OUTPUT_LIMIT));
    let cost = highest_cost(Usage { input_tokens: prompt_tokens, ..Usage::default() });
    Estimate {
        prompt: Amount { tokens: prompt_tokens, cost },
        cost_per_output_token: highest_cost(Usage { output_tokens: 1, ..Usage::default() }),
        output_tokens: limits.max().unwrap_or(ASSUMED_OUTPUT_LIMIT),
    }
}

fn over_budget(ending: Ending) -> Failure {
    if ending == Ending::UserBudget {
        return Failure::new(
            ending,
            "the user's Budget for today is spent; it is renewed at midnight, UTC",
        );
    }
    let limit = if ending == Ending::CostLimit { "max_cost" } else { "max_tokens" };
    Failure::new(
        ending,
        format!("too little of `limits.{limit}` is left for another reply; raise it"),
    )
}
