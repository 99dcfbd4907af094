//! Makes the request of each effect from the run's state.

use reins_models::{Message, Size};
use reins_proto::time;
use reins_proto::v1::{
    self, Approval, AssembleContextRequest, CallFinished, CallStatus, Invocation, PendingKind,
    Rehearsal, ResolveToolsRequest, Role, RunSpec, RunState, StoreTurnRequest, ToolOffer,
    ToolScope, Turn,
};
use serde::Deserialize;

use super::effect::{
    AssembleContext, Attempt, BuiltinInputs, CallModel, CallRequest, Effect, EffectId,
    ResolveTools, RunChild, SendWrite,
};
use super::prompt::{READ_RESULT, abridged, for_memory, piece};
use super::route::route;
use super::{Machine, RunKind, plan};
use crate::metadata::RunMetadata;
use crate::state::{Call, CallRef, Overflow, Phase};
use crate::text::digest;

/// Keeps the attempt numbers of one start of a step apart from those of the next.
const ATTEMPTS_PER_START: i32 = 1000;
/// An episode needs only the first calls of a run.
const MAX_CALLS_FOR_MEMORY: usize = 1000;

impl Machine {
    /// The effect that one of [`Self::effects`] names.
    pub fn effect(&self, id: EffectId) -> Effect {
        match id {
            EffectId::ResolveTools => Effect::ResolveTools(self.resolve_tools()),
            EffectId::AssembleContext => Effect::AssembleContext(self.assemble_context()),
            EffectId::CallModel => Effect::CallModel(self.call_model()),
            EffectId::Attempt(at) => Effect::Attempt(self.attempt(at)),
            EffectId::Send(at) => Effect::Send(self.send_write(at)),
            EffectId::RunChild(index) => Effect::RunChild(self.run_child(index)),
        }
    }

    /// How memory knows this run.
    pub fn turn(&self) -> Turn {
        Turn {
            run_id: self.metadata.id.clone(),
            conversation_id: self.state.spec.conversation_id.clone(),
            agent: self.state.spec.agent.clone(),
            policy: self.agent.spec.memory,
            start_time: Some(time::timestamp(self.state.lifecycle.accepted_at)),
            untrusted: self.state.untrusted,
            knowledge: self.agent.spec.knowledge.clone(),
        }
    }

    /// Whether memory is to be given the run's turn once it has ended.
    pub fn leaves_a_turn(&self) -> bool {
        !matches!(self.kind, RunKind::SingleCall) && self.metadata.remembers()
    }

    pub fn finished_turn(&self) -> StoreTurnRequest {
        let mut run = self.state.run(&self.metadata);
        run.calls.truncate(MAX_CALLS_FOR_MEMORY);
        run.sources.clear();
        let mut messages = for_memory(&self.prompt.own);
        // The answer of a plan is a child's reply, and so is not among the messages.
        if matches!(self.kind, RunKind::Plan(_)) && run.state() == RunState::Succeeded {
            messages.push(v1::Message {
                role: Role::Assistant.into(),
                text: run.output.clone(),
                untrusted: self.state.untrusted,
                ..v1::Message::default()
            });
        }
        StoreTurnRequest {
            turn: Some(self.turn()),
            messages,
            reference: self.state.context.reference(),
            run: Some(run),
            reported: self.state.context.reported,
        }
    }

    fn resolve_tools(&self) -> ResolveTools {
        let (context, spec) = (&self.state.context, &self.state.spec);
        let request = ResolveToolsRequest {
            scope: Some(self.scope()),
            discovery: self.agent.spec.discovery,
            query: spec.input.clone(),
            offered: context.tools.as_ref().map(|tools| tools.offered.clone()).unwrap_or_default(),
            previous_turn: None,
        };
        ResolveTools { request, follows_last_turn: context.tools.is_none() }
    }

    fn assemble_context(&self) -> AssembleContext {
        let (context, restore) = (&self.state.context, !self.context_is_spent());
        let covered = if restore { context.covers } else { self.prompt.own.len() };
        let (obsolete, shrunk) = (context.assembled.as_ref())
            .map_or((0, 0), |it| (it.obsolete_messages, it.shrunk_messages));
        let omitted = (obsolete.max(0) as usize).min(covered - 1);
        let needed = [0].into_iter().chain(1 + omitted..covered).map(|position| {
            let message = &self.prompt.own[position];
            if (position as i32) < shrunk { abridged(message) } else { message.clone() }
        });
        let request = AssembleContextRequest {
            turn: Some(self.turn()),
            messages: for_memory(&Vec::from_iter(needed)),
            omitted_messages: omitted as i32,
            instructions: self.agent.instructions.text().to_owned(),
            tools: self.offers(),
            reference: context.reference(),
            restore,
            overflowed: context.overflow == Overflow::Refused,
            reported: if restore { None } else { context.reported },
            summary: context.summary.clone(),
            ..AssembleContextRequest::default()
        };
        let seed = match &self.metadata.rehearsal {
            Some(rehearsal) if context.assembled.is_none() && self.metadata.remembers() => {
                rehearsal.memories.clone()
            }
            _ => Vec::new(),
        };
        AssembleContext { request, seed }
    }

    fn call_model(&self) -> CallModel {
        let instructions = self.agent.instructions.clone();
        let (messages, tools) = (self.prompt.window.clone().unwrap_or_default(), self.offers());
        let prompt_tokens = match self.state.context.reported {
            Some(last) => {
                let added = self.prompt.own[last.messages as usize..].iter().map(Message::size);
                last.input_tokens + added.sum::<Size>().tokens_to_reserve()
            }
            None => {
                let prompt = reins_models::Prompt {
                    instructions: instructions.text(),
                    messages: &messages,
                    tools: &tools,
                    ..Default::default()
                };
                prompt.size().tokens_to_reserve()
            }
        };
        CallModel {
            instructions,
            messages,
            tools,
            conversation_id: self.state.spec.conversation_id.clone(),
            prompt_tokens,
            deadline: self.time_limit().unwrap_or(self.now),
            step: self.state.history.steps as i32 + 1,
            after: self.state.sequence,
            first_attempt: self.state.lifecycle.restarts.saturating_mul(ATTEMPTS_PER_START),
        }
    }

    fn attempt(&self, at: CallRef) -> Attempt {
        let (so_far, call) = (&self.state.calls.all[..=at.index], &self.state.calls.all[at.index]);
        let (expected_route, canned) = match &self.metadata.rehearsal {
            Some(rehearsal) => (None, self.canned.choose(&rehearsal.canned_results, so_far)),
            None => {
                let tool = self.offered_tools().find(|tool| tool.name == call.tool);
                (tool.map(|tool| route(tool, None, None)), None)
            }
        };
        Attempt {
            call: self.call_request(at),
            expected_route,
            canned,
            for_builtins: BuiltinInputs {
                next_piece: self.next_piece(call),
                result_bytes: self.agent.limits.result_bytes,
                shown_passages: self
                    .state
                    .context
                    .recalled_passages()
                    .map(|it| it.id.clone())
                    .collect(),
            },
        }
    }

    fn next_piece(&self, call: &Call) -> Option<CallFinished> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Arguments {
            call_id: String,
            offset: usize,
        }

        if call.tool != READ_RESULT {
            return None;
        }
        let Arguments { call_id, offset } = serde_json::from_str(&call.arguments).ok()?;
        let (whole, limit) =
            (self.state.calls.get(&call_id)?.result()?, self.agent.limits.result_bytes);
        let output = whole.output.text();
        (output.len() > limit.max(offset)).then(|| CallFinished {
            status: CallStatus::Succeeded.into(),
            output: piece(&call_id, output, offset, limit),
            untrusted: whole.untrusted,
            ..CallFinished::default()
        })
    }

    fn send_write(&self, at: CallRef) -> SendWrite {
        let call = &self.state.calls.all[at.index];
        let Phase::Dispatched { deadline, .. } = call.phase else {
            unreachable!("only a dispatched call is sent");
        };
        SendWrite {
            call: self.call_request(at),
            deadline,
            earlier_sends: call.dispatches as u32 - 1,
        }
    }

    fn call_request(&self, at: CallRef) -> CallRequest {
        let call = &self.state.calls.all[at.index];
        let approved = (call.wait(PendingKind::Approval))
            .filter(|wait| wait.answer.as_ref().is_some_and(|answer| answer.affirmed));
        let invocation = Invocation {
            run_id: self.metadata.id.clone(),
            call_id: call.id.clone(),
            tool: call.tool.clone(),
            arguments: call.arguments.clone(),
            scope: Some(self.scope()),
            untrusted: call.after_untrusted,
            approval: approved.map(|wait| Approval {
                call_id: call.id.clone(),
                tool_version: wait.tool_version,
                arguments_digest: digest(&call.arguments),
            }),
        };
        CallRequest { at, invocation, idempotency_key: self.metadata.idempotency_key(at.index + 1) }
    }

    fn run_child(&self, index: usize) -> RunChild {
        let (parent, call) = (&self.metadata, &self.state.calls.all[index]);
        let (Phase::Child { agent, .. }, Some(id)) = (&call.phase, &call.child_id) else {
            unreachable!("the call has a child");
        };
        let (input, plans_for) = match &self.kind {
            RunKind::Plan(plan) => {
                (call.arguments.clone(), (call.id == plan::PLAN).then(|| plan.clone()))
            }
            RunKind::Loop | RunKind::SingleCall => (task(&call.arguments), None),
        };
        let metadata = RunMetadata {
            id: id.clone(),
            caller: parent.caller.clone(),
            revision: parent.revision,
            rehearsal: parent.rehearsal.clone().map(|it| Rehearsal { memories: Vec::new(), ..it }),
            note: parent.note.clone(),
            depth_left: Some(self.depth_left() - 1),
            untrusted: call.after_untrusted,
            plans: plans_for.is_some(),
            ..RunMetadata::default()
        };
        let time_zone = self.state.spec.time_zone.clone();
        RunChild {
            at: CallRef { index, since: call.since },
            metadata,
            spec: RunSpec { agent: agent.clone(), input, time_zone, ..RunSpec::default() },
            plans_for,
            taken_over: self.taken_over_at.is_some_and(|sequence| call.since <= sequence),
        }
    }

    fn scope(&self) -> ToolScope {
        let mut patterns = self.agent.spec.tools.clone();
        if matches!(self.kind, RunKind::SingleCall) {
            patterns.push(self.state.spec.tool.clone());
        }
        let revision = self.state.context.tools.as_ref().map_or(0, |tools| tools.revision);
        let knowledge = !self.agent.spec.knowledge.is_empty();
        ToolScope { patterns, revision, agent: self.state.spec.agent.clone(), knowledge }
    }

    pub(super) fn offered_tools(&self) -> impl Iterator<Item = &v1::ResolvedTool> {
        self.tools.iter().flat_map(|resolved| &resolved.tools)
    }

    fn offers(&self) -> Vec<ToolOffer> {
        self.offered_tools().filter_map(|tool| tool.offer.clone()).collect()
    }
}

/// A child's input: the argument `task` if that is the only one, and otherwise all of them.
fn task(arguments: &str) -> String {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Only {
        task: String,
    }
    serde_json::from_str(arguments).map_or_else(|_| arguments.to_owned(), |only: Only| only.task)
}
