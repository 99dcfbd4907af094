//! The request that a model got at a step. No copy is stored: it is made again from the journal, the
//! pinned resources and memory, as it would be after a crash.

use std::sync::Arc;

use reins_mesh::error;
use reins_models::{Model, Prompt};
use reins_proto::v1::GetPromptResponse;
use tonic::{Code, Status};

use super::Api;
use super::step::Step;
use crate::budget::ledger::Ledger;
use crate::definitions;
use crate::effects::{Budgets, Effects};
use crate::machine::{Effect, EffectId, Input, Machine};
use crate::metadata::RunMetadata;
use crate::state::State;

impl Api {
    /// A run's machine at an earlier state, with its effects and its models. Nothing drives it.
    pub(super) async fn rebuild(
        &self,
        run: Arc<RunMetadata>,
        state: State,
    ) -> Result<(Machine, Arc<Effects>, Vec<Arc<Model>>), Status> {
        let pinned = self.runtime.catalog.remains_at(&run.caller.tenant, run.revision).await?;
        let first = definitions::agent_for(&pinned, &run, &state.spec.agent)?;
        let team = definitions::team_of(&pinned, &first);
        let machine = Machine::new(run, first, state).with_team(team);
        let models = definitions::models_of(&pinned, &machine.agent)?;
        let budgets = Arc::new(Budgets { ledger: Ledger::default(), daily: Vec::new() });
        let effects = Arc::new(Effects::new(&self.runtime, &machine, models.clone(), budgets));
        Ok((machine, effects, models))
    }

    pub(super) async fn prompt(
        &self,
        run: Arc<RunMetadata>,
        step: i32,
    ) -> Result<GetPromptResponse, Status> {
        let runtime = &self.runtime;
        let Step { number, state, reply } =
            Step::find(&run, &runtime.journal.events(&run.id, 0).await?, step)?;
        let (mut machine, effects, models) = self.rebuild(run, state).await?;
        if machine.agent.plan.is_some() {
            return Err(no_prompt("the run has a plan, so only its children ask a model"));
        }
        let reply = reply.unwrap_or_default();
        let asked =
            models.iter().find(|model| model.name() == reply.model).or(models.first()).cloned();
        let model = asked.ok_or_else(|| no_prompt("the run has no model"))?;
        for id in [EffectId::ResolveTools, EffectId::AssembleContext] {
            let restored = match machine.effect(id) {
                Effect::ResolveTools(effect) => effects.clone().resolve_tools(effect).await,
                Effect::AssembleContext(effect) if effect.request.restore => {
                    effects.clone().assemble_context(effect).await
                }
                _ => {
                    return Err(no_prompt(
                        "the run did not get as far as asking the model at that step",
                    ));
                }
            };
            match restored {
                Some(Input::Failed(failure)) => return Err(no_prompt(&failure.error)),
                Some(input) => machine.restore(input),
                None => {}
            }
        }
        let Effect::CallModel(call) = machine.effect(EffectId::CallModel) else {
            unreachable!("an effect is of the kind that its id names");
        };
        let (contents, _room) = effects.models.contents(&call.messages).await?;
        let prompt = Prompt {
            instructions: call.instructions.text(),
            messages: &call.messages,
            tools: &call.tools,
            sampling: call.sampling,
            contents: contents.as_ref(),
            output_cap: Some(reply.output_cap).filter(|cap| *cap > 0),
            ..Prompt::default()
        };
        let body = model
            .request(&prompt, reply.request_changes)
            .map_err(|it| Status::internal(it.to_string()))?;
        if body.len() >= reins_mesh::MAX_MESSAGE - 1024 {
            return Err(no_prompt("the prompt is over 64 MiB, which is too large to return"));
        }
        let body = String::from_utf8(body).map_err(|it| Status::internal(it.to_string()))?;
        Ok(GetPromptResponse { step: number as i32, model: model.name().into(), body })
    }
}

fn no_prompt(why: &str) -> Status {
    error::status(Code::FailedPrecondition, "NO_PROMPT", why)
}
