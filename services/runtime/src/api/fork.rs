//! Forks: a new run from the folded state of another, on a new branch of its conversation.

use std::sync::Arc;

use prost::Message as _;
use reins_mesh::error::{self, invalid};
use reins_proto::time;
use reins_proto::v1::conversation_service_client::ConversationServiceClient;
use reins_proto::v1::memory_service_client::MemoryServiceClient;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{
    self, CallFinished, CallStatus, Caller, CreateBranchRequest, ForkRunRequest, Forked,
    GetConversationRequest, MessageReceived, Origin, Role, RunSpec, Turn,
};
use tonic::{Code, Status};

use super::start::{MAX_INPUT, Start};
use super::step::Step;
use super::stream::Follower;
use super::{Api, check_length, require_application};
use crate::metadata::{self, Fork, PastWrite, RunMetadata};
use crate::state::State;
use crate::text::{canonical, quoted};

/// How many turns may follow the original, and how many writes may follow the fork point.
const MAX_LATER: usize = 1000;
/// The recorded results share the first, and the messages that a fork takes over may take the second.
const RESULT_BYTES: usize = 1 << 20;
const HISTORY_BYTES: usize = 32 << 20;
/// How many of those writes the model is told of, and how much of the arguments of each.
const TOLD_WRITES: usize = 30;
const TOLD_BYTES: usize = 300;

/// What a new run takes from the run that it is a fork of.
pub struct ForkPoint {
    fork: Fork,
    /// The events that follow the run's acceptance.
    opening: Vec<Kind>,
    /// What memory needs to begin the branch.
    branch: CreateBranchRequest,
    untrusted: bool,
    pub variables: String,
    /// The conversation's last turn when the writes were gathered.
    pub last_turn: i64,
}

impl Api {
    pub(super) async fn fork(
        &self,
        mut start: Start,
        request: ForkRunRequest,
    ) -> Result<Follower, Status> {
        let ForkRunRequest { run_id, step, input, attachments, model, .. } = request;
        let (journal, original) =
            (&self.runtime.journal, self.find(&start.caller, &run_id).await?.metadata);
        let events = journal.events(&original.id, 0).await?;
        let whole = State::fold(&original, &events);
        if original.origin() != Origin::User
            || whole.spec.agent.is_empty()
            || whole.spec.conversation_id.is_empty()
        {
            return Err(invalid("run_id", "must be a user's top-level run of an agent"));
        }
        if !model.is_empty() {
            require_application(&start.caller, "choosing a model")?;
        }
        if !original.variables.is_empty() {
            require_application(&start.caller, "forking a run that has variables")?;
        }
        let Step { number, state, .. } =
            Step::find(&original, &events, if step == 0 { 1 } else { step })?;
        let is_aside = start.caller.user != original.caller.user;
        if is_aside {
            // The fork has the user's rights, and the audit log names the admin who asked for it.
            let Caller { user: delegate, credential, filter_version, .. } = start.caller;
            start.caller =
                Caller { delegate, credential, filter_version, ..original.caller.clone() };
        }
        let version =
            Some(request.agent_version).filter(|it| *it != 0).unwrap_or(state.agents.version);
        start.spec = RunSpec {
            agent: state.agents.current.clone(),
            agent_version: version,
            ..whole.spec.clone()
        };
        start.request_id = request.request_id;
        start.model = model;

        let mut forked = Forked {
            run_id: original.id.clone(),
            step: number as i32,
            messages: state.history.messages[1..].iter().map(Into::into).collect(),
            reference: if number > 1 { state.context.reference() } else { Vec::new() },
            addressed_agent: state.agents.addressed.clone(),
        };
        if forked.encoded_len() > HISTORY_BYTES {
            return Err(invalid(
                "step",
                "has over 32 MiB of messages before it; fork an earlier one",
            ));
        }
        let mut message = None;
        if number > 1 && !attachments.is_empty() {
            return Err(invalid("attachments", "go only with an edited message, at step 1"));
        } else if number > 1 && !input.is_empty() {
            check_length("input", &input, MAX_INPUT)?;
            message =
                Some(v1::Message { role: Role::User.into(), text: input, ..Default::default() });
        } else if !input.is_empty() || !attachments.is_empty() {
            forked.messages.clear();
            start.spec.input = Some(input).filter(|it| !it.is_empty()).unwrap_or(start.spec.input);
            start.spec.attachments =
                Some(attachments).filter(|it| !it.is_empty()).unwrap_or(start.spec.attachments);
        }
        let received =
            message.map(|it| MessageReceived { message: Some(it), request_id: String::new() });

        let reference = events.iter().find_map(|event| match &event.kind {
            Some(Kind::ContextAssembled(context)) => Some(context.reference.clone()),
            _ => None,
        });
        let turn = Turn {
            run_id: original.id.clone(),
            conversation_id: whole.spec.conversation_id.clone(),
            branch: metadata::new_id(),
            start_time: Some(time::timestamp(whole.lifecycle.accepted_at)),
            ..Turn::default()
        };
        let conversation = journal.conversation(&original.caller, &turn.conversation_id).await?;
        let fork = Fork {
            run_id: original.id.clone(),
            writes: Vec::new(),
            repeats_writes: request.repeat_writes,
            is_aside,
        };
        let mut point = ForkPoint {
            fork,
            opening: [Kind::Forked(forked)]
                .into_iter()
                .chain(received.map(Kind::MessageReceived))
                .collect(),
            branch: CreateBranchRequest {
                turn: Some(turn),
                reference: reference.unwrap_or_default(),
            },
            untrusted: state.untrusted && number > 1,
            variables: original.variables.clone(),
            last_turn: conversation.last_turn,
        };
        if conversation.unfinished.iter().any(|run| !run.state().is_final()) {
            start.fork = Some(point);
            return self.repeat_of(&start).await?.ok_or_else(conversation_is_busy);
        }
        point.fork.writes = self.writes_since(&original, whole, state.calls.all.len()).await?;
        self.start(Start { fork: Some(point), ..start }).await
    }

    /// The writes that may have taken effect from a run's call at the index `first` on: in that run,
    /// in all later turns of its conversation, in their children, and on branches that it had left.
    async fn writes_since(
        &self,
        run: &Arc<RunMetadata>,
        state: State,
        first: usize,
    ) -> Result<Vec<PastWrite>, Status> {
        let journal = &self.runtime.journal;
        let too_many = |what| {
            invalid(
                "run_id",
                format!("over {MAX_LATER} {what} follow that step, which is the limit"),
            )
        };
        let later =
            journal.turns_after(run, &state.spec.conversation_id, MAX_LATER as i64 + 1).await?;
        if later.len() > MAX_LATER {
            return Err(too_many("turns"));
        }
        let mut unread = Vec::from_iter(later.into_iter().rev().map(Arc::new));
        let mut writes = run.fork.as_ref().map(|fork| fork.writes.clone()).unwrap_or_default();
        let (mut id, mut calls) = (run.id.clone(), state.calls.all[first..].to_vec());
        loop {
            for call in calls {
                if let Some(child_id) = &call.child_id {
                    unread.extend(
                        journal.record(&run.caller.tenant, child_id).await?.map(|it| it.metadata),
                    );
                }
                let may_have_run = call.dispatches > 0 || call.may_have_run;
                let Some(result) = call.result().filter(|_| may_have_run) else { continue };
                if matches!(result.status, CallStatus::Succeeded | CallStatus::Unknown) {
                    let output = result.output.text();
                    let result = CallFinished {
                        status: result.status.into(),
                        output: output[..output.floor_char_boundary(RESULT_BYTES / 16)].to_owned(),
                        attachments: result.output.attachments().to_vec(),
                        untrusted: result.untrusted,
                        replayed_from: id.clone(),
                        ..CallFinished::default()
                    };
                    writes.push(PastWrite {
                        tool: call.tool.clone(),
                        arguments: canonical(&call.arguments),
                        result,
                    });
                }
            }
            if writes.len() > MAX_LATER
                || writes.iter().map(|it| it.arguments.len()).sum::<usize>() > HISTORY_BYTES
            {
                return Err(too_many("writes, or 32 MiB of their arguments,"));
            }
            let Some(next) = unread.pop() else { break };
            (id, calls) = (next.id.clone(), journal.state(&next).await?.calls.all);
        }
        let share = RESULT_BYTES / writes.len().max(1);
        for PastWrite { result, .. } in &mut writes {
            result.output.truncate(result.output.floor_char_boundary(share));
        }
        Ok(writes)
    }

    /// Has memory begin a fork's branch, puts the run on it, and returns its first events.
    pub(super) async fn leave_branch(
        &self,
        point: &ForkPoint,
        spec: &mut RunSpec,
        metadata: &mut RunMetadata,
    ) -> Result<Vec<Kind>, Status> {
        let request = reins_mesh::request(&metadata.caller, point.branch.clone());
        match MemoryServiceClient::new(self.runtime.memory.clone()).create_branch(request).await {
            Err(status) if status.code() == Code::Unimplemented => return Err(no_branches()),
            created => created?,
        };
        spec.branch =
            point.branch.turn.as_ref().map(|turn| turn.branch.clone()).unwrap_or_default();
        metadata.note.extend(note(&point.fork.writes));
        metadata.untrusted = point.untrusted;
        metadata.fork = Some(point.fork.clone());
        Ok(point.opening.clone())
    }

    /// Refuses a turn for a branch that its conversation does not have.
    pub(super) async fn check_branch(&self, caller: &Caller, spec: &RunSpec) -> Result<(), Status> {
        if ["", "main"].contains(&spec.branch.as_str()) {
            return Ok(());
        }
        let (conversation_id, branch) = (spec.conversation_id.clone(), spec.branch.clone());
        let request = reins_mesh::request(
            caller,
            GetConversationRequest { conversation_id, branch, on_behalf_of: None },
        );
        let found = ConversationServiceClient::new(self.runtime.memory.clone())
            .get_conversation(request)
            .await?;
        found
            .into_inner()
            .conversation
            .filter(|it| it.branch == spec.branch)
            .map(drop)
            .ok_or_else(no_branches)
    }
}

/// Tells the model what has happened that its history does not show.
fn note(writes: &[PastWrite]) -> Option<String> {
    let told = writes.iter().take(TOLD_WRITES).map(|PastWrite { tool, arguments, result }| {
        let doubt = if result.status() == CallStatus::Unknown { " (perhaps)" } else { "" };
        format!("`{tool}` with {}{doubt}", quoted(arguments, TOLD_BYTES))
    });
    let more = if writes.len() > TOLD_WRITES { "; and more" } else { "" };
    (!writes.is_empty()).then(|| {
        format!(
            "\n[Reins: The conversation went back to this turn, but the world did not. These calls were \
             made since, and their effects stand: {}{more}.]",
            Vec::from_iter(told).join("; ")
        )
    })
}

pub(super) fn conversation_is_busy() -> Status {
    let message =
        "a turn of the conversation has not ended, and may still write; wait for it or cancel it";
    error::status(Code::FailedPrecondition, "CONVERSATION_BUSY", message)
}

fn no_branches() -> Status {
    let message =
        "the memory service does not serve MemoryService.CreateBranch, so it has no branches";
    error::status(Code::Unimplemented, "BRANCHES_UNSUPPORTED", message)
}
