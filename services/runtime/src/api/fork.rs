//! Forks: a new run from the folded state of another, on a new branch of its conversation.

use prost::Message as _;
use reins_mesh::error::{self, invalid};
use reins_proto::time;
use reins_proto::v1::memory_service_client::MemoryServiceClient;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{
    self, Caller, CreateBranchRequest, ForkRunRequest, Forked, MessageReceived, Origin, Role,
    RunEvent, RunSpec, Turn,
};
use tonic::{Code, Status};

use super::accept::LOOKUP_TIMEOUT;
use super::elsewhere::{Elsewhere, MAX_MISSED};
use super::start::{MAX_INPUT, Start};
use super::step::Step;
use super::stream::Follower;
use super::{Api, check_length, require_application};
use crate::conversation;
use crate::metadata::{self, Fork, RunMetadata};
use crate::state::State;

/// The largest size of the messages that a fork takes over.
const HISTORY_BYTES: usize = 32 << 20;

/// What a new run takes from the run that it is a fork of.
pub struct ForkPoint {
    fork: Fork,
    elsewhere: Elsewhere,
    /// The events that follow the run's acceptance.
    opening: Vec<Kind>,
    /// What memory needs to begin the branch.
    branch: CreateBranchRequest,
    untrusted: bool,
    /// The original's, unless the fork has a request of its own.
    pub variables: Option<String>,
}

impl ForkPoint {
    /// The point just before a run, from which a fork takes nothing of it.
    fn before(original: &RunMetadata, events: &[RunEvent], whole: &State) -> Self {
        let turn = Turn {
            run_id: original.id.clone(),
            conversation_id: whole.spec.conversation_id.clone(),
            branch: metadata::new_id(),
            start_time: Some(time::timestamp(whole.lifecycle.accepted_at)),
            ..Turn::default()
        };
        let reference = first_reference(events).cloned().unwrap_or_default();
        Self {
            fork: Fork {
                run_id: original.id.clone(),
                branch: turn.branch.clone(),
                ..Fork::default()
            },
            elsewhere: Elsewhere::default(),
            opening: Vec::new(),
            branch: CreateBranchRequest { turn: Some(turn), reference },
            untrusted: false,
            variables: None,
        }
    }
}

/// The reference of a run's first context.
fn first_reference(events: &[RunEvent]) -> Option<&Vec<u8>> {
    events.iter().find_map(|event| match &event.kind {
        Some(Kind::ContextAssembled(context)) => Some(&context.reference),
        _ => None,
    })
}

impl Api {
    pub(super) async fn fork(
        &self,
        mut start: Start,
        request: ForkRunRequest,
    ) -> Result<Follower, Status> {
        let ForkRunRequest { run_id, step, input, attachments, model, .. } = request;
        let journal = &self.runtime.journal;
        let original = self.find(&start.caller, &run_id).await?.metadata;
        let events = journal.events(&original.id, 0).await?;
        let whole = State::fold(&original, &events);
        if original.origin() != Origin::User
            || whole.spec.agent.is_empty()
            || whole.spec.conversation_id.is_empty()
        {
            return Err(invalid("run_id", "must be a user's top-level run of an agent"));
        }
        if request.draft && request.agent_version != 0 {
            return Err(invalid("draft", "cannot be set beside `agent_version`"));
        }
        if !model.is_empty() {
            require_application(&start.caller, "choosing a model")?;
        }
        if !original.variables.is_empty() {
            require_application(&start.caller, "forking a run that has variables")?;
        }
        // An answer is regenerated from the run's own first step, and a message is edited at the first.
        let is_edit = !input.is_empty() || !attachments.is_empty();
        let first = if is_edit { 1 } else { whole.history.inherited_steps as i32 + 1 };
        let Step { number, state, .. } =
            Step::to_fork(&original, &events, if step == 0 { first } else { step })?;
        let is_aside = start.caller.user != original.caller.user;
        if is_aside {
            // The fork has the user's rights, and the audit log names the admin who asked for it.
            let Caller { user: delegate, credential, filter_version, .. } = start.caller;
            start.caller =
                Caller { delegate, credential, filter_version, ..original.caller.clone() };
        }
        let version =
            if request.agent_version == 0 { state.agents.version } else { request.agent_version };
        start.spec = RunSpec {
            agent: state.agents.current.clone(),
            agent_version: version,
            // The branch begins after these.
            history: Vec::new(),
            after_run_id: String::new(),
            ..whole.spec.clone()
        };
        // An admin's fork of a run that tried a draft tries it too.
        let tried_draft =
            start.may_run_drafts && original.tools_revision != 0 && original.release.is_none();
        start.spec.draft &= tried_draft && request.agent_version == 0;
        start.spec.draft |= request.draft;
        if start.spec.draft {
            start.spec.agent_version = 0;
        } else if request.agent_version == 0 && !tried_draft {
            start.inherits_from = Some(state.agents.addressed.clone());
        }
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
        } else if is_edit {
            forked.messages.clear();
            if !input.is_empty() {
                start.spec.input = input;
            }
            if !attachments.is_empty() {
                start.spec.attachments = attachments;
            }
        }
        let received =
            message.map(|it| MessageReceived { message: Some(it), request_id: String::new() });

        let conversation =
            journal.conversation(&original.caller, &whole.spec.conversation_id).await?;
        start.last_turn = Some(conversation.last_turn);
        let mut point = ForkPoint::before(&original, &events, &whole);
        point.fork.repeats_writes = request.repeat_writes;
        point.fork.is_aside = is_aside;
        point.opening.push(Kind::Forked(forked));
        point.opening.extend(received.map(Kind::MessageReceived));
        point.untrusted = state.untrusted && number > 1;
        point.variables = Some(original.variables.clone());
        if conversation.unfinished.iter().any(|run| !run.state().is_final()) {
            start.fork = Some(point);
            return self.repeat_of(&start).await?.ok_or_else(conversation_is_busy);
        }
        point.elsewhere = self.since_fork_point(&original, whole, state.calls.all.len()).await?;
        self.start(Start { fork: Some(point), ..start }).await
    }

    /// Puts a turn on the branch of `spec.after_run_id` or, if that has gone on since, on a new one.
    pub(super) async fn place_after(&self, start: &mut Start) -> Result<(), Status> {
        let (journal, spec) = (&self.runtime.journal, &mut start.spec);
        let previous = self.find(&start.caller, &spec.after_run_id).await?.metadata;
        let is_turn = previous.caller.user == start.caller.user
            && previous.turn > 0
            && journal.conversation_of(&previous.id).await?.as_ref() == Some(&spec.conversation_id);
        if !is_turn {
            return Err(invalid("spec.after_run_id", "is no turn of the caller's conversation"));
        }
        let conversation = journal.conversation(&start.caller, &spec.conversation_id).await?;
        // Until its turns are over, memory may not have it yet.
        if conversation.unfinished.is_empty() {
            self.check_not_deleted(&start.caller, &spec.conversation_id).await?;
        }
        start.last_turn = Some(conversation.last_turn);
        let later =
            journal.turns_after(&previous, &spec.conversation_id, MAX_MISSED as i64).await?;
        for next in later.into_iter().filter(|it| it.branch() == previous.branch()) {
            if conversation
                .unfinished
                .iter()
                .any(|it| !it.state().is_final() && it.id != previous.id)
            {
                return Err(conversation_is_busy());
            }
            let events = journal.events(&next.id, 0).await?;
            // A turn that no model has read, such as a deferred call's outcome, needs no fork.
            if first_reference(&events).is_none() {
                continue;
            }
            let whole = State::fold(&next, &events);
            let mut point = ForkPoint::before(&next, &events, &whole);
            if whole.spec.agent == spec.agent {
                let kinds = events.into_iter().filter_map(|event| event.kind);
                point
                    .opening
                    .extend(kinds.filter(|it| matches!(it, Kind::HandedOver(to) if to.resumed)));
            }
            point.elsewhere = self.since_fork_point(&next.into(), whole, 0).await?;
            start.fork = Some(point);
            return Ok(());
        }
        if conversation.last.is_some_and(|last| last.fork.is_some() || last.deferral.is_some()) {
            spec.branch = previous.branch().to_owned();
        }
        Ok(())
    }

    /// A run outlasts its conversation, and a turn after it would then have no history.
    async fn check_not_deleted(&self, caller: &Caller, id: &str) -> Result<(), Status> {
        match conversation::get(&self.runtime.memory, caller, id, "", Some(LOOKUP_TIMEOUT)).await {
            Err(status) if status.code() == Code::NotFound => Err(status),
            _ => Ok(()),
        }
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
        spec.branch.clone_from(&point.fork.branch);
        metadata.untrusted = point.untrusted || spec.untrusted;
        point.elsewhere.clone().inform(metadata, point.fork.clone(), true);
        Ok(point.opening.clone())
    }

    /// Refuses a turn for a branch that its conversation does not have.
    pub(super) async fn check_branch(&self, caller: &Caller, spec: &RunSpec) -> Result<(), Status> {
        if ["", "main"].contains(&spec.branch.as_str()) {
            return Ok(());
        }
        let RunSpec { conversation_id, branch, .. } = spec;
        match conversation::get(&self.runtime.memory, caller, conversation_id, branch, None).await?
        {
            Some(found) if found.branch == *branch => Ok(()),
            _ => Err(no_branches()),
        }
    }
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
