//! Performs a run's effects. Each part holds only the clients that it needs, and nothing here reads
//! the run's state: an effect carries its request.

mod builtin;
mod deferral;
mod memory;
mod models;
mod tools;

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use reins_models::Model;
use reins_proto::v1::assemble_context_response::Result as Assembled;
use reins_proto::v1::{Caller, Ending, ModelTask, Turn};
use reins_proto::word;
use tokio::time::Duration;
use tonic::{Code, Request, Status};

use self::memory::Memory;
use self::models::Models;
pub use self::models::{Budgets, MAX_HEAVY_PROMPTS, api_keys};
use self::tools::Tools;
use crate::event_bus::Topic;
use crate::machine::effect::{
    AssembleContext, Attempt, CallModel, ResolveTools, SendWrite, SettleWrite,
};
use crate::machine::{Failure, Input, Machine, Outcome};
use crate::runtime::Runtime;

/// How long another service may take over a call that does no outside work.
const RPC_TIMEOUT: Duration = Duration::from_secs(30);
pub const EXTRACTION_TIMEOUT: Duration = Duration::from_secs(600);

/// An effect under way. It has no answer if it was handed over to another replica.
pub type Task = BoxFuture<'static, Option<Input>>;

pub struct Effects {
    pub memory: Arc<Memory>,
    pub models: Models,
    topic: Arc<Topic>,
    tools: Tools,
}

impl Effects {
    pub fn new(
        runtime: &Runtime,
        machine: &Machine,
        models: Vec<Arc<Model>>,
        budgets: Arc<Budgets>,
    ) -> Self {
        let metadata = &machine.metadata;
        let memory = Arc::new(Memory::new(runtime, metadata, machine.turn()));
        let takes_attachments = models.iter().any(|model| model.media.accepts_any());
        Self {
            models: Models::new(runtime, metadata.clone(), models, budgets),
            tools: Tools::new(runtime, metadata.clone(), memory.clone(), takes_attachments),
            topic: runtime.bus.topic(&metadata.id),
            memory,
        }
    }

    pub fn find_holder(self: Arc<Self>, turn: Turn) -> Task {
        task(async move { Ok(Input::Holder(self.memory.holder(turn).await?)) })
    }

    pub fn resolve_tools(self: Arc<Self>, effect: ResolveTools) -> Task {
        task(async move { Ok(Input::Tools(Arc::new(self.tools.resolve(effect).await?))) })
    }

    pub fn attempt(self: Arc<Self>, effect: Attempt) -> Task {
        task(async move {
            let _turn = self.tools.wait_for_turn().await;
            // The call's own future is large, and is not made while it waits.
            Ok(Input::Call(effect.call.at, Box::pin(self.tools.attempt(effect)).await))
        })
    }

    pub fn send(self: Arc<Self>, effect: SendWrite) -> Task {
        task(async move { Ok(Input::Call(effect.call.at, self.tools.send_write(effect).await)) })
    }

    pub fn settle(self: Arc<Self>, effect: SettleWrite) -> Task {
        task(async move {
            Ok(Input::Call(effect.call.at, Outcome::Read(self.tools.settle(effect).await)))
        })
    }

    pub fn call_model(self: Arc<Self>, effect: CallModel) -> Task {
        task(async move { self.models.reply(effect, &self.topic).await })
    }

    /// Answers with the context, or with the summary that memory needs first.
    pub fn assemble_context(self: Arc<Self>, effect: AssembleContext) -> Task {
        let AssembleContext { mut request, seed, state, history } = effect;
        // The context must suit whichever model gets to answer.
        if let Some(model) = self.models.with_smallest_window() {
            request.context_window = model.context_window();
            request.max_output_tokens = model.max_output_tokens().unwrap_or(0);
        }
        task(async move {
            self.memory.seed(seed).await?;
            self.memory.seed_state(state).await?;
            if let Some(history) = history {
                self.memory.append_history(history).await?;
            }
            match self.memory.assemble(&request).await {
                Ok(Some(Assembled::Context(context))) => Ok(Input::Context(context)),
                Ok(Some(Assembled::Summarize(task)))
                    if request.summary.is_none() && !request.restore =>
                {
                    self.models.summarize(task).await.map(Input::Summary)
                }
                Ok(_) => Err(Status::internal("the memory service returned no context").into()),
                Err(status) if status.code() == Code::OutOfRange => {
                    Err(Failure::new(Ending::ContextOverflow, status.message()))
                }
                Err(status) => Err(status.into()),
            }
        })
    }

    /// Has a model extract facts from a finished turn, and returns a warning for whatever was lost.
    /// This is an extra, so it is tried once.
    pub async fn extract(&self, mut task: ModelTask, untrusted: bool) -> Vec<String> {
        let mut warnings = std::mem::take(&mut task.warnings);
        let work = async {
            let reply = self.models.perform(task).await?.reply;
            Ok(self.memory.store_extraction(reply.message.text, untrusted).await?)
        };
        let late = |_| Err(Failure::new(Ending::TimeLimit, "it took too long"));
        match tokio::time::timeout(EXTRACTION_TIMEOUT, work).await.unwrap_or_else(late) {
            Ok(dropped) => warnings.extend(dropped),
            Err(Failure { ending, error, .. }) => {
                tracing::warn!(cause = error, "no facts were extracted from a turn");
                warnings =
                    vec![format!("no facts were extracted from this turn ({})", word(ending))];
            }
        }
        warnings
    }
}

fn task(work: impl Future<Output = Result<Input, Failure>> + Send + 'static) -> Task {
    work.map(|answer| Some(answer.unwrap_or_else(Input::Failed))).boxed()
}

pub fn request<T>(caller: &Caller, message: T) -> Request<T> {
    let mut request = reins_mesh::request(caller, message);
    request.set_timeout(RPC_TIMEOUT);
    request
}
