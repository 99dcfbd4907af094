//! What the evaluator needs to know about cases: what a real run was given, and whether an agent
//! takes a case's variables.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{
    CannedResult, Case, CheckVariablesRequest, Message, RecordedTurn, Recording, ResourceKind,
    Role, RunSpec, VariableValues,
};
use tonic::Status;

use super::Api;
use super::step::Step;
use crate::definitions::{self, Definition};
use crate::machine::{Effect, EffectId, Input};
use crate::metadata::RunMetadata;
use crate::state::State;

impl Api {
    /// A case with no checks, whose first prompt is that of `run`.
    pub(super) async fn opening(&self, run: Arc<RunMetadata>) -> Result<Case, Status> {
        let events = self.runtime.journal.events(&run.id, 0).await?;
        let whole = State::fold(&run, &events);
        let state = match Step::to_fork(&run, &events, whole.history.inherited_steps as i32 + 1) {
            Ok(step) => step.state,
            // It ended before it had a context.
            Err(_) => whole,
        };
        let (spec, context, agents) = (state.spec.clone(), &state.context, &state.agents);
        let mut turn = RecordedTurn {
            sources: context.recalled_passages().cloned().collect(),
            untrusted: state.untrusted,
            holder: if agents.current == agents.addressed {
                String::new()
            } else {
                agents.current.clone()
            },
            offered: context
                .tools
                .iter()
                .filter(|it| it.searchable)
                .flat_map(|it| it.offered.clone())
                .collect(),
            request: Some(RunSpec {
                client_tools: spec.client_tools,
                instructions: spec.instructions,
                output_schema: spec.output_schema,
                without_tools: spec.without_tools,
                without_memory: spec.without_memory,
                sampling: spec.sampling,
                ..RunSpec::default()
            })
            .filter(|request| *request != RunSpec::default()),
            lookups: self.lookups(&run.id).await?,
            note: run.note.clone(),
        };
        turn.sources.iter_mut().for_each(|passage| passage.text.clear());
        let mut history = self.context_of(run.clone(), state).await?;
        let request =
            history.iter().rposition(|it| it.role() == Role::User && it.text == spec.input);
        match request {
            Some(at) => {
                turn.note = std::mem::take(&mut history[at].note);
                history.truncate(at);
            }
            None => history.clear(),
        }
        Ok(Case {
            input: vec![spec.input],
            user: run.caller.user.clone(),
            roles: run.caller.roles.clone(),
            variables: match spec.variables.is_empty() {
                // A child has only what it has inherited.
                true if run.parent_id().is_some() => run.variables.clone(),
                true => String::new(),
                false => serde_json::json!(BTreeMap::from_iter(spec.variables)).to_string(),
            },
            history,
            attachments: spec.attachments,
            time_zone: spec.time_zone,
            recording: Some(Recording {
                run_id: run.id.clone(),
                user: run.caller.user.clone(),
                turn: Some(turn),
            }),
            ..Case::default()
        })
    }

    /// The messages of a state's context, less what has been deleted since, if it has a context.
    async fn context_of(
        &self,
        run: Arc<RunMetadata>,
        state: State,
    ) -> Result<Vec<Message>, Status> {
        let (machine, effects, _) = self.rebuild(run, state).await?;
        let Effect::AssembleContext(effect) = machine.effect(EffectId::AssembleContext) else {
            unreachable!("an effect is of the kind that its id names");
        };
        if !effect.request.restore {
            return Ok(Vec::new());
        }
        match effects.assemble_context(effect).await {
            Some(Input::Context(context)) => Ok(context.messages),
            Some(Input::Failed(failure)) => Err(Status::failed_precondition(failure.error)),
            _ => Err(Status::internal("the memory service returned no context")),
        }
    }

    /// What the lookups of a run, its children and its deferred calls gave.
    async fn lookups(&self, run_id: &str) -> Result<Vec<CannedResult>, Status> {
        let (mut all, mut unread) = (Vec::new(), vec![run_id.to_owned()]);
        while let Some(id) = unread.pop() {
            for kind in
                self.runtime.journal.events(&id, 0).await?.into_iter().filter_map(|it| it.kind)
            {
                match kind {
                    Kind::ApprovalRequested(it) => all.extend(it.lookups),
                    Kind::CallDispatched(it) => all.extend(it.lookups),
                    Kind::ChildStarted(it) => unread.push(it.run_id),
                    Kind::CallFinished(it) => {
                        all.extend(it.lookups);
                        unread.extend(Some(it.deferred_run_id).filter(|id| !id.is_empty()));
                    }
                    _ => {}
                }
            }
        }
        all.dedup();
        Ok(all)
    }

    /// What is wrong with each set of variables, or an empty text.
    pub(super) async fn variable_problems(
        &self,
        tenant: &str,
        request: CheckVariablesRequest,
    ) -> Result<Vec<String>, Status> {
        let pinned =
            self.runtime.catalog.at(tenant, request.pins.unwrap_or_default().agents).await?;
        let (agent, _) = definitions::agent(&pinned, &request.agent)?;
        let schemas =
            pinned.of_kind(ResourceKind::Agent).iter().filter_map(|entry| match &entry.compiled {
                Definition::Agent(agent) => agent.variables.as_ref(),
                _ => None,
            });
        let declared = HashSet::<&str>::from_iter(schemas.flat_map(|schema| schema.names()));
        let check = |VariableValues { values, recorded }: &VariableValues| {
            // A run would pass over a misspelt name, and the case would then test something else.
            let unknown =
                values.keys().filter(|name| !recorded && !declared.contains(name.as_str())).min();
            if let Some(name) = unknown {
                let nearest = reins_catalog::nearest(name, declared.iter().copied());
                let hint = nearest.map(|it| format!("; did you mean `{it}`?")).unwrap_or_default();
                return Err(format!("no agent declares `{name:.80}`{hint}"));
            }
            let variables = agent.take_variables(&request.agent, values)?;
            agent.brief(&RunMetadata { variables, ..RunMetadata::default() }).map(drop)
        };
        Ok(request.sets.iter().map(|set| check(set).err().unwrap_or_default()).collect())
    }
}
