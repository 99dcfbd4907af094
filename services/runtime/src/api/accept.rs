//! Starting a run: check the request, find its place in its conversation, commit, and drive it.

use std::sync::Arc;
use std::time::Duration;

use reins_catalog::{Report, Snapshot};
use reins_mesh::error::{self, invalid};
use reins_proto::time;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{self, RunAccepted, RunState};
use tonic::{Code, Status};
use tracing::Instrument;

use super::Api;
use super::start::{Start, check_models};
use super::stream::Follower;
use crate::agent::Agent;
use crate::attachments::Checked;
use crate::conversation;
use crate::definitions::{self, Definition};
use crate::journal::{Commit, Conversation};
use crate::machine::Machine;
use crate::metadata::{self, RunMetadata};
use crate::releases::{Choice, Wish};
use crate::state::State;
use crate::worker::Accepted;

/// Turns of one conversation that may be unfinished at once.
const MAX_QUEUE: usize = 32;
/// How long to wait for the memory service. It is short, since a run is accepted without it.
pub(super) const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

impl Api {
    /// Starts a run, or finds the one that the same request started, and follows it from the start.
    pub(super) async fn start(&self, start: Start) -> Result<Follower, Status> {
        start.check()?;
        // In a task of its own: a client that hangs up must not leave a run committed and undriven.
        let api = self.clone();
        let flow = reins_mesh::flow(&start.caller);
        let accept = async move { api.accept(start).await };
        let accepted = tokio::spawn(reins_fair::scheduled(flow, accept.in_current_span()));
        accepted.await.map_err(|error| Status::internal(error.to_string()))?
    }

    async fn accept(&self, mut start: Start) -> Result<Follower, Status> {
        let (journal, named) = (&self.runtime.journal, !start.spec.conversation_id.is_empty());
        let attached = self.take_attachments(&mut start).await?;
        if let Some(earlier) = self.repeat_of(&start).await? {
            return Ok(earlier);
        }
        let slot = self.runtime.admission.admit(&start.caller)?;
        if !start.spec.after_run_id.is_empty() {
            self.place_after(&mut start).await?;
        }
        let applied = self.runtime.catalog.current(&start.caller.tenant).await?;
        let choice = self.choose_versions(&start, &applied).await?;
        let definitions = choice.definitions.clone();
        let mut metadata = first_metadata(&mut start, choice)?;
        let agent = definitions::agent_for(&definitions, &metadata, &start.spec.agent)?;
        let reader = self.reader(&start, &definitions, &agent).await.unwrap_or(agent.clone());
        check_models(
            "spec.attachments",
            &attached.references,
            &definitions::models_of(&definitions, &reader)?,
        )?;
        metadata.variables = start.check_for(&agent)?;
        agent.brief(&metadata).map_err(|problem| invalid("spec.variables", problem))?;
        let opening = match &start.fork {
            Some(fork) => self.leave_branch(fork, &mut start.spec, &mut metadata).await?,
            None if start.last_turn.is_some() => Vec::new(),
            None => self.check_branch(&metadata.caller, &start.spec).await.map(|()| Vec::new())?,
        };
        if start.rehearsal.is_none() && start.author.is_empty() {
            let budgets = definitions::budgets(&applied);
            self.runtime.user_spending.count_run(&start.caller, &budgets).await?;
        }

        // Each conflict means that another turn, or a twin of this request, got in first.
        for _ in 0..MAX_QUEUE {
            let (mut spec, mut metadata) = (start.spec.clone(), metadata.clone());
            let mut conversation = Conversation::default();
            metadata.id = metadata::new_id();
            if named {
                conversation = journal.conversation(&start.caller, &spec.conversation_id).await?;
                check_open(&conversation, &start)?;
                if start.fork.is_none() {
                    self.rejoin_branch(
                        &conversation,
                        &mut spec,
                        &mut metadata,
                        start.author.is_empty(),
                    )
                    .await?;
                }
            } else if spec.tool.is_empty() && metadata.remembers() {
                // Memory takes a conversation that is named for its run to have no earlier turn.
                let is_first = spec.history.is_empty();
                spec.conversation_id =
                    if is_first { metadata.id.clone() } else { metadata::new_id() };
            }
            metadata.turn = conversation.last_turn + 1;
            metadata.previous_id = conversation.last.map(|last| last.id).unwrap_or_default();

            let mut state = State::new(&metadata);
            let (run_id, queued) = (metadata.id.clone(), !conversation.unfinished.is_empty());
            let is_structured = agent.output.is_some() || !spec.output_schema.is_empty();
            let author = start.author.clone();
            let accepted = RunAccepted { run_id, spec: Some(spec), queued, author, is_structured };
            let kinds = [Kind::RunAccepted(accepted)].into_iter().chain(opening.iter().cloned());
            let events = Vec::from_iter(kinds.map(|kind| state.record(kind, time::now())));
            let commit = Commit { metadata: &metadata, state: &state, events: &events };
            match journal
                .accept(commit, &start.request_id, &self.worker.first_fence(), &attached)
                .await
            {
                Err(reins_store::Error::Conflict) => match self.repeat_of(&start).await? {
                    Some(earlier) => return Ok(earlier),
                    None => continue,
                },
                committed => committed?,
            }
            let metadata = Arc::new(metadata);
            let follower = Follower::of_new_run(&self.runtime, metadata.clone(), events);
            let machine = Machine::new(metadata, agent, state);
            self.worker.begin(Accepted { machine, definitions, applied, slot });
            return Ok(follower);
        }
        Err(queue_is_full())
    }

    /// Checks the attachments of the request's messages, and leaves their references in them.
    async fn take_attachments(&self, start: &mut Start) -> Result<Checked, Status> {
        let (spec, mut all) = (&mut start.spec, Checked::default());
        let earlier = spec.history.iter_mut().enumerate().map(|(index, message)| {
            (format!("spec.history[{index}].attachments"), &mut message.attachments)
        });
        for (field, given) in
            Vec::from_iter(earlier.chain([("spec.attachments".into(), &mut spec.attachments)]))
        {
            let checked = self
                .runtime
                .attachments
                .check(&start.caller, &field, std::mem::take(given))
                .await?;
            given.clone_from(&checked.references);
            all.extend(checked);
        }
        Ok(all)
    }

    /// The agent that will be shown the turn's attachments, if memory knows that `addressed` has
    /// handed the conversation over to it.
    async fn reader(
        &self,
        start: &Start,
        all: &Snapshot<Definition>,
        addressed: &Agent,
    ) -> Option<Arc<Agent>> {
        let spec = &start.spec;
        if spec.attachments.is_empty()
            || spec.conversation_id.is_empty()
            || addressed.spec.handoffs.is_empty()
            || start.fork.is_some()
        {
            return None;
        }
        let found = conversation::get(
            &self.runtime.memory,
            &start.caller,
            &spec.conversation_id,
            &spec.branch,
            Some(LOOKUP_TIMEOUT),
        )
        .await;
        let conversation = found.ok()?.filter(|it| it.addressed_agent == spec.agent)?;
        definitions::team_of(all, addressed).remove(&conversation.agent).map(|(holder, _)| holder)
    }

    pub(super) async fn repeat_of(&self, start: &Start) -> Result<Option<Follower>, Status> {
        let (journal, spec) = (&self.runtime.journal, &start.spec);
        if start.request_id.is_empty() {
            return Ok(None);
        }
        let Some(id) = journal.started_by(&start.caller, &start.request_id).await? else {
            return Ok(None);
        };
        let Some(record) = journal.record(&start.caller.tenant, &id).await? else {
            return Ok(None);
        };
        let earlier = State::fold(&record.metadata, &journal.page(&id, 0, 1).await?).spec;
        let is_same = (&earlier.agent, &earlier.tool, &earlier.input)
            == (&spec.agent, &spec.tool, &spec.input)
            && ["", &earlier.conversation_id].contains(&spec.conversation_id.as_str())
            && earlier.variables == spec.variables
            && (&earlier.instructions, &earlier.history) == (&spec.instructions, &spec.history)
            && (start.fork.is_some() || ids(&earlier).eq(ids(spec)))
            && record.metadata.rehearsal.is_some() == start.rehearsal.is_some();
        if !is_same {
            let message = format!(
                "that `request_id` started the run {id} with another request; use a new one"
            );
            return Err(error::status(Code::AlreadyExists, "REQUEST_ID_REUSED", message));
        }
        Follower::new(&self.runtime, record.metadata, 0).await.map(Some)
    }

    /// The versions that a run gets.
    async fn choose_versions(
        &self,
        start: &Start,
        applied: &Arc<Snapshot<Definition>>,
    ) -> Result<Choice, Status> {
        let Start { spec, may_run_drafts, .. } = start;
        let releases = self.runtime.releases(&start.caller, &spec.agent, applied);
        let is_agent_stored = start.agent.is_none() && !spec.agent.is_empty();
        let choice = match start.pins {
            Some(pins) => releases.pinned(pins).await?,
            None if is_agent_stored => {
                let wish = Wish {
                    version: spec.agent_version,
                    is_inherited: start.inherits_from.is_some(),
                    draft: spec.draft,
                    may_run_drafts: *may_run_drafts,
                    addressed: start.inherits_from.as_ref().unwrap_or(&spec.agent),
                };
                // Boxed, or this large future would make that of every run large.
                Box::pin(releases.choose(wish)).await?
            }
            None => releases.unpinned(),
        };
        let own_model = start.agent.as_ref().map_or("", |agent| &agent.model);
        match [&*start.model, own_model].into_iter().find(|name| !name.is_empty()) {
            Some(model) => {
                Box::pin(releases.with_model(choice, model, is_agent_stored, *may_run_drafts)).await
            }
            None => Ok(choice),
        }
    }
}

/// All of the metadata but the run's id and turn, with `start.spec` pinned to a version and a time zone.
fn first_metadata(start: &mut Start, choice: Choice) -> Result<RunMetadata, Status> {
    let Choice { definitions: all, tools, earlier, release } = choice;
    let mut agent = match earlier {
        _ if start.agent.is_some() || start.spec.agent.is_empty() => {
            Some(start.agent.clone().unwrap_or_default())
        }
        Some((earlier, version)) => {
            start.spec.agent_version = version;
            Some(earlier)
        }
        None => {
            start.spec.agent_version = definitions::agent(&all, &start.spec.agent)?.1;
            None
        }
    };
    if !start.model.is_empty() {
        let stored = || definitions::agent(&all, &start.spec.agent).map(|(it, _)| it.spec.clone());
        let base = agent.map_or_else(stored, Ok)?;
        agent = Some(v1::Agent { model: start.model.clone(), fallback_models: Vec::new(), ..base });
    }
    if let Some(agent) = &agent
        && !start.spec.agent.is_empty()
    {
        let mut report = Report::default();
        Agent::new(agent.clone(), &mut report);
        if let Some(wrong) = report.violations().first() {
            return Err(invalid(&format!("agent.{}", wrong.field), wrong.message.clone()));
        }
    }

    if start.spec.time_zone.is_empty() {
        start.spec.time_zone = "UTC".into();
    }
    let recorded = start.rehearsal.as_ref().and_then(|rehearsal| rehearsal.recorded.as_ref());
    let told = start.rehearsal.as_ref().and_then(|rehearsal| rehearsal.time.as_ref());
    Ok(RunMetadata {
        caller: start.caller.clone(),
        revision: all.revision(),
        tools_revision: tools,
        release,
        untrusted: start.spec.untrusted || recorded.is_some_and(|it| it.untrusted),
        agent,
        rehearsal: start.rehearsal.clone(),
        note: date_note(told.map_or_else(time::now, time::millis), &start.spec.time_zone)?,
        traceparent: start.traceparent.clone(),
        without_memory: start.spec.without_memory,
        ..RunMetadata::default()
    })
}

fn check_open(conversation: &Conversation, start: &Start) -> Result<(), Status> {
    if start.last_turn.is_some_and(|turn| turn != conversation.last_turn) {
        return Err(super::fork::conversation_is_busy());
    }
    // A person's reply can wait behind a turn, since nobody waits for an answer to it.
    let holds_up = |run: &&v1::Run| run.state() == RunState::Waiting && start.author.is_empty();
    let waiting = conversation.unfinished.iter().filter(holds_up);
    if let Some(call) = waiting.flat_map(|run| &run.pending_calls).next() {
        let message = format!(
            "the conversation waits for a person to act on the call {} to `{}` in the run {}; \
             complete it, withdraw it with a message to the run, or cancel the run",
            call.call_id, call.tool, call.run_id,
        );
        return Err(error::status(Code::FailedPrecondition, "CONVERSATION_WAITING", message));
    }
    if conversation.unfinished.len() >= MAX_QUEUE { Err(queue_is_full()) } else { Ok(()) }
}

fn ids(spec: &v1::RunSpec) -> impl Iterator<Item = &String> {
    spec.attachments.iter().map(|attachment| &attachment.id)
}

fn queue_is_full() -> Status {
    let message = format!("the conversation has {MAX_QUEUE} unfinished turns, which is the limit");
    error::exhausted("TOO_MANY_TURNS", message, Duration::from_secs(1))
}

/// Tells the model the date and time, without which "next week" means nothing.
fn date_note(now: i64, time_zone: &str) -> Result<String, Status> {
    let now = jiff::Timestamp::from_millisecond(now)
        .map_err(|error| invalid("rehearsal.time", error.to_string()))?;
    let local = now.in_tz(time_zone).map_err(|_| {
        invalid(
            "spec.time_zone",
            format!("{time_zone:?} is no IANA time zone, such as Asia/Shanghai"),
        )
    })?;
    Ok(format!(
        "[Now: {} in the user's time zone, {time_zone}]",
        local.strftime("%A %Y-%m-%d %H:%M %:z")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_date_is_that_of_the_users_time_zone() {
        let evening_in_london = 1_798_228_800_000;
        assert_eq!(
            date_note(evening_in_london, "Asia/Shanghai").unwrap(),
            "[Now: Saturday 2026-12-26 04:00 +08:00 in the user's time zone, Asia/Shanghai]",
        );
        assert!(date_note(0, "Mars/Olympus").unwrap_err().message().contains("IANA"));
    }
}
