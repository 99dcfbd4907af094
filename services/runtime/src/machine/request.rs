//! Makes the request of each effect from the run's state.

use reins_models::{Message, Size};
use reins_proto::v1::{
    self, Approval, AssembleContextRequest, Attachment, CallFinished, CallStatus, Invocation,
    LookupSource, PendingKind, Rehearsal, ResolveToolsRequest, RunSpec, ToolOffer, ToolScope,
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

impl Machine {
    /// The effect that one of [`Self::effects`] names.
    pub fn effect(&self, id: EffectId) -> Effect {
        match id {
            EffectId::FindHolder => Effect::FindHolder(self.turn()),
            EffectId::ResolveTools => Effect::ResolveTools(self.resolve_tools()),
            EffectId::AssembleContext => Effect::AssembleContext(self.assemble_context()),
            EffectId::CallModel => Effect::CallModel(self.call_model()),
            EffectId::Attempt(at) => Effect::Attempt(self.attempt(at)),
            EffectId::Send(at) => Effect::Send(self.send_write(at)),
            EffectId::Settle(at) => Effect::Settle(self.settle_write(at)),
            EffectId::RunChild(index) => Effect::RunChild(self.run_child(index)),
        }
    }

    fn resolve_tools(&self) -> ResolveTools {
        let (context, spec) = (&self.state.context, &self.state.spec);
        let offered = context.tools.as_ref().map(|tools| &tools.offered);
        // A replay begins with the tools that discovery chose for the real turn.
        let recorded = if self.state.history.steps == 0 { self.metadata.recorded() } else { None };
        let request = ResolveToolsRequest {
            scope: Some(self.scope()),
            discovery: self.agent.spec.discovery,
            query: spec.input.clone(),
            offered: offered.or(recorded.map(|it| &it.offered)).cloned().unwrap_or_default(),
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
            instructions: self.briefing.instructions.text().to_owned(),
            tools: self.offers(),
            reference: context.reference(),
            restore,
            overflowed: context.overflow == Overflow::Refused,
            reported: if restore { None } else { context.reported },
            summary: context.summary.clone(),
            ..AssembleContextRequest::default()
        };
        let (seed, state) = match &self.metadata.rehearsal {
            Some(rehearsal) if context.assembled.is_none() && self.metadata.remembers() => {
                (rehearsal.memories.clone(), rehearsal.state.clone())
            }
            _ => Default::default(),
        };
        let history = if context.assembled.is_none() { self.brought_turn() } else { None };
        AssembleContext { request, seed, state, history }
    }

    fn call_model(&self) -> CallModel {
        let instructions = self.briefing.instructions.clone();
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
            streams_reasoning: self.agent.spec.stream_reasoning,
            sampling: self.state.spec.sampling.unwrap_or_default(),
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
            may_defer: matches!(self.kind, RunKind::Loop) && self.metadata.rehearsal.is_none(),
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
        let (limit, history) = (self.agent.limits.result_bytes, &self.state.history.messages);
        let whole =
            history.iter().rfind(|message| !call_id.is_empty() && *message.call_id == call_id)?;
        let output = whole.content.text();
        (output.len() > limit.max(offset)).then(|| CallFinished {
            status: CallStatus::Succeeded.into(),
            output: piece(&call_id, output, offset, limit),
            untrusted: whole.untrusted,
            ..CallFinished::default()
        })
    }

    fn send_write(&self, at: CallRef) -> SendWrite {
        let call = &self.state.calls.all[at.index];
        let Phase::Dispatched { deadline, ref write } = call.phase else {
            unreachable!("only a dispatched call is sent");
        };
        SendWrite {
            call: self.call_request(at),
            deadline,
            timeout: write.timeout,
            earlier_sends: call.dispatches as u32 - 1,
        }
    }

    pub(super) fn call_request(&self, at: CallRef) -> CallRequest {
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
            variables: self.briefing.variables.clone(),
            attachments: Vec::new(),
            conversation_id: self.state.conversation_id(&self.metadata).to_owned(),
            rehearsal: self.metadata.rehearsal.as_ref().map(|rehearsal| {
                let has_lookups = self
                    .offered_tools()
                    .find(|it| it.name == call.tool)
                    .is_none_or(|it| it.has_lookups);
                let results =
                    if has_lookups { rehearsal.canned_results.clone() } else { Vec::new() };
                LookupSource { results, offline: rehearsal.offline }
            }),
            approval: approved.map(|wait| Approval {
                call_id: call.id.clone(),
                tool_version: wait.tool_version,
                arguments_digest: digest(&call.arguments),
                approver_role: wait.request.approver_role.clone(),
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
            _ => (task(&call.arguments), None),
        };
        let metadata = RunMetadata {
            id: id.clone(),
            caller: parent.caller.clone(),
            revision: parent.revision,
            tools_revision: parent.tools_revision,
            rehearsal: parent.rehearsal.clone().map(|it| Rehearsal {
                memories: Vec::new(),
                state: Default::default(),
                history: Vec::new(),
                recorded: None,
                ..it
            }),
            note: parent.note.clone(),
            depth_left: Some(self.depth_left() - 1),
            untrusted: call.after_untrusted,
            plans: plans_for.is_some(),
            variables: self.briefing.variables.clone(),
            fork: parent.fork.clone(),
            without_memory: parent.without_memory,
            is_briefed: matches!(self.kind, RunKind::Plan(_)) && plan::is_briefed(&call.id),
            ..RunMetadata::default()
        };
        let time_zone = self.state.spec.time_zone.clone();
        let attachments = self.attachments_for(&input);
        RunChild {
            at: CallRef { index, since: call.since },
            metadata,
            spec: RunSpec {
                agent: agent.clone(),
                input,
                time_zone,
                attachments,
                ..RunSpec::default()
            },
            plans_for,
            taken_over: self.taken_over_at.is_some_and(|sequence| call.since <= sequence),
        }
    }

    /// A child is shown the attachments that its task names and, in a plan, those of the request.
    fn attachments_for(&self, task: &str) -> Vec<Attachment> {
        let mut attachments = match self.kind {
            RunKind::Plan(_) => self.state.spec.attachments.clone(),
            _ => Vec::new(),
        };
        let shown = self.prompt.window.as_deref().unwrap_or(&self.prompt.own);
        for named in
            shown.iter().flat_map(|it| it.content.attachments()).filter(|it| task.contains(&it.id))
        {
            if attachments.iter().all(|it| it.id != named.id) {
                attachments.push(named.clone());
            }
        }
        attachments
    }

    /// The agent that makes the run's calls. A deferred call is still that of the agent that made it.
    pub(super) fn agent_name(&self) -> &String {
        self.metadata.deferral.as_ref().map_or(&self.state.agents.current, |it| &it.agent)
    }

    fn scope(&self) -> ToolScope {
        let mut patterns = self.agent.spec.tools.clone();
        if matches!(self.kind, RunKind::SingleCall) {
            patterns.push(self.state.spec.tool.clone());
        } else if self.agent.spec.client_tools && !self.state.spec.client_tools.is_empty() {
            patterns.push(READ_RESULT.into());
        }
        let pinned = self.metadata.tools_revision != 0;
        let revision = match &self.state.context.tools {
            Some(tools) if !pinned => tools.revision,
            _ => self.metadata.tools_revision,
        };
        let mut knowledge = !self.agent.spec.knowledge.is_empty();
        if self.state.spec.without_tools {
            patterns.clear();
            knowledge = false;
        }
        ToolScope { patterns, revision, agent: self.agent_name().clone(), knowledge, pinned }
    }

    pub(super) fn offered_tools(&self) -> impl Iterator<Item = &v1::ResolvedTool> {
        self.tools.iter().flat_map(|resolved| &resolved.tools)
    }

    fn offers(&self) -> Vec<ToolOffer> {
        let own = self.offered_tools().filter_map(|tool| tool.offer.clone());
        let own = own.filter(|offer| self.handoff(&offer.name).is_none());
        own.chain(self.handoff_offers()).chain(self.client_offers()).collect()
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
