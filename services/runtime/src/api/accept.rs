//! Starting a run: check the request, find its place in its conversation, commit, and drive it.

use std::sync::Arc;
use std::time::Duration;

use reins_catalog::{Report, Snapshot};
use reins_mesh::error::{self, invalid};
use reins_proto::time;
use reins_proto::v1::resource::Spec;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{
    self, Caller, GetResourceRequest, Rehearsal, ResourceKind, RunAccepted, RunSpec, RunState,
};
use reins_telemetry::{TraceParent, trace};
use tonic::{Code, Request, Status};
use tracing::Instrument;

use super::stream::Follower;
use super::{Api, check_length};
use crate::agent::Agent;
use crate::definitions::{self, Definition};
use crate::journal::{Commit, Conversation};
use crate::machine::Machine;
use crate::metadata::{self, RunMetadata};
use crate::state::State;
use crate::worker::Accepted;

const MAX_INPUT: usize = 1 << 20;
const MAX_ID: usize = 128;
const MAX_LABELS: usize = 32;
const MAX_LABEL: usize = 256;
/// Turns of one conversation that may be unfinished at once.
const MAX_QUEUE: usize = 32;

/// A request to start a run, from any of the methods that do.
#[derive(Default)]
pub struct Start {
    pub caller: Caller,
    pub traceparent: String,
    pub spec: RunSpec,
    pub request_id: String,
    pub rehearsal: Option<Rehearsal>,
    /// An agent that is not stored, and a Model to replace the agent's own.
    pub agent: Option<v1::Agent>,
    pub model: String,
}

impl Start {
    /// A start with the caller and the trace of `request`.
    pub fn of<T>(request: &Request<T>) -> Result<Self, Status> {
        // The caller's span, because this process may die before it has exported its own.
        let received = request.metadata().get(TraceParent::HEADER).and_then(|it| it.to_str().ok());
        let traceparent = received.map_or_else(|| trace::current().to_string(), str::to_owned);
        Ok(Self { caller: reins_mesh::caller(request)?, traceparent, ..Self::default() })
    }

    fn check(&self) -> Result<(), Status> {
        let spec = &self.spec;
        match (spec.agent.is_empty(), spec.tool.is_empty()) {
            (true, true) => {
                return Err(invalid("spec.agent", "is required; see `reins get agents`"));
            }
            (false, false) => return Err(invalid("spec.tool", "cannot be set beside `agent`")),
            (true, false) if !spec.conversation_id.is_empty() => {
                return Err(invalid("spec.conversation_id", "cannot be set beside `tool`"));
            }
            _ => {}
        }
        if spec.input.trim().is_empty() {
            return Err(invalid("spec.input", "must not be empty"));
        }
        check_length("spec.input", &spec.input, MAX_INPUT)?;
        check_length("spec.agent", &spec.agent, MAX_LABEL)?;
        check_length("spec.tool", &spec.tool, MAX_LABEL)?;
        check_length("spec.time_zone", &spec.time_zone, MAX_ID)?;
        check_length("spec.conversation_id", &spec.conversation_id, MAX_ID)?;
        check_length("request_id", &self.request_id, MAX_ID)?;
        if spec.labels.len() > MAX_LABELS {
            return Err(invalid("spec.labels", format!("may have at most {MAX_LABELS} entries")));
        }
        let mut texts = spec.labels.iter().flat_map(|(key, value)| [key, value]);
        texts.try_for_each(|text| check_length("spec.labels", text, MAX_LABEL))
    }
}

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
        if let Some(earlier) = self.repeat_of(&start).await? {
            return Ok(earlier);
        }
        let slot = self.runtime.admission.admit(&start.caller)?;
        let definitions = self.runtime.catalog.current(&start.caller.tenant).await?;
        let mut metadata = self.metadata(&mut start, &definitions).await?;
        let agent = definitions::agent_for(&definitions, &metadata, &start.spec.agent)?;
        definitions::models_of(&definitions, &agent)?;
        if start.rehearsal.is_none() {
            let budgets = definitions::budgets(&definitions);
            self.runtime.user_spending.count_run(&start.caller, &budgets).await?;
        }

        // Each conflict means that another turn, or a twin of this request, got in first.
        for _ in 0..MAX_QUEUE {
            let mut spec = start.spec.clone();
            let mut conversation = Conversation::default();
            metadata.id = metadata::new_id();
            if named {
                conversation = journal.conversation(&start.caller, &spec.conversation_id).await?;
                check_open(&conversation)?;
            } else if spec.tool.is_empty() && metadata.remembers() {
                spec.conversation_id.clone_from(&metadata.id);
            }
            metadata.turn = conversation.last_turn + 1;
            metadata.previous_id = conversation.last_id;

            let mut state = State::new(&metadata);
            let (run_id, queued) = (metadata.id.clone(), !conversation.unfinished.is_empty());
            let accepted = Kind::RunAccepted(RunAccepted { run_id, spec: Some(spec), queued });
            let events = vec![state.record(accepted, time::now())];
            let commit = Commit { metadata: &metadata, state: &state, events: &events };
            match journal.accept(commit, &start.request_id, &self.worker.first_fence()).await {
                Err(reins_store::Error::Conflict) => match self.repeat_of(&start).await? {
                    Some(earlier) => return Ok(earlier),
                    None => continue,
                },
                committed => committed?,
            }
            let metadata = Arc::new(metadata);
            let follower = Follower::of_new_run(&self.runtime, metadata.clone(), events);
            let machine = Machine::new(metadata, agent, state);
            self.worker.begin(Accepted { machine, definitions, slot });
            return Ok(follower);
        }
        Err(queue_is_full())
    }

    async fn repeat_of(&self, start: &Start) -> Result<Option<Follower>, Status> {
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
            && record.metadata.rehearsal.is_some() == start.rehearsal.is_some();
        if !is_same {
            let message = format!(
                "that `request_id` started the run {id} with another request; use a new one"
            );
            return Err(error::status(Code::AlreadyExists, "REQUEST_ID_REUSED", message));
        }
        Follower::new(&self.runtime, record.metadata, 0).await.map(Some)
    }

    /// All of the metadata but the run's id and turn, with `start.spec` pinned to a version and a time zone.
    async fn metadata(
        &self,
        start: &mut Start,
        all: &Snapshot<Definition>,
    ) -> Result<RunMetadata, Status> {
        let mut agent = self.own_agent(start, all).await?;
        if !start.model.is_empty() {
            let stored =
                || definitions::agent(all, &start.spec.agent).map(|(it, _)| it.spec.clone());
            let base = agent.map_or_else(stored, Ok)?;
            agent =
                Some(v1::Agent { model: start.model.clone(), fallback_models: Vec::new(), ..base });
        }
        if let Some(agent) = &agent
            && start.spec.tool.is_empty()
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
        let told = start.rehearsal.as_ref().and_then(|rehearsal| rehearsal.time.as_ref());
        Ok(RunMetadata {
            caller: start.caller.clone(),
            revision: all.revision(),
            agent,
            rehearsal: start.rehearsal.clone(),
            note: date_note(told.map_or_else(time::now, time::millis), &start.spec.time_zone)?,
            traceparent: start.traceparent.clone(),
            ..RunMetadata::default()
        })
    }

    /// The run's agent, unless it is the current version of a stored one.
    async fn own_agent(
        &self,
        start: &mut Start,
        all: &Snapshot<Definition>,
    ) -> Result<Option<v1::Agent>, Status> {
        if start.agent.is_some() || !start.spec.tool.is_empty() {
            return Ok(Some(start.agent.clone().unwrap_or_default()));
        }
        let (name, version) = (&start.spec.agent, &mut start.spec.agent_version);
        let (_, current) = definitions::agent(all, name)?;
        if [0, current].contains(version) {
            *version = current;
            return Ok(None);
        }
        let request = GetResourceRequest {
            kind: ResourceKind::Agent.into(),
            name: name.clone(),
            version: *version,
        };
        let found = self.runtime.catalog.get(&start.caller.tenant, request).await?;
        match found.resource.and_then(|resource| resource.spec) {
            Some(Spec::Agent(agent)) => Ok(Some(agent)),
            _ => Err(Status::internal("the stored agent has no spec")),
        }
    }
}

fn check_open(conversation: &Conversation) -> Result<(), Status> {
    let waiting = conversation.unfinished.iter().filter(|run| run.state() == RunState::Waiting);
    if let Some(call) = waiting.flat_map(|run| &run.pending_calls).next() {
        let message = format!(
            "the conversation waits for a person to act on the call {} to `{}` in the run {}; \
             approve, deny or resolve it, or cancel the run",
            call.call_id, call.tool, call.run_id,
        );
        return Err(error::status(Code::FailedPrecondition, "CONVERSATION_WAITING", message));
    }
    if conversation.unfinished.len() >= MAX_QUEUE { Err(queue_is_full()) } else { Ok(()) }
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
