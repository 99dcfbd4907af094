//! The machine on its own: no I/O, and a clock that only the test moves.

mod calls;
mod crashes;
mod discovery;
mod endings;
mod plans;
mod recorded;
mod rewinds;

use std::sync::Arc;
use std::time::Duration;

use reins_proto::time;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{self, *};

use super::{EffectId, Failure, Input, Machine, Outcome};
use crate::agent::Agent;
use crate::metadata::RunMetadata;
use crate::state::wait::{Decision, Refusal};
use crate::state::{CallRef, State, Write};

const WRITE: Outcome = write(false);
const APPROVE: Decision = Decision::Approval { approved: true, comment: String::new() };
const HAPPENED: Decision = Decision::Outcome { happened: true, output: String::new() };

/// A machine, its journal and the time.
struct Harness {
    machine: Machine,
    journal: Vec<RunEvent>,
    now: i64,
}

impl Harness {
    /// A run that has been accepted, and nothing more.
    fn accepted(agent: v1::Agent) -> Self {
        let spec =
            RunSpec { agent: "assistant".into(), input: "Hello".into(), ..RunSpec::default() };
        let accepted = RunAccepted { spec: Some(spec), ..RunAccepted::default() };
        Self::start(agent, accepted, None)
    }

    fn start(agent: v1::Agent, accepted: RunAccepted, rehearsal: Option<Rehearsal>) -> Self {
        let metadata =
            Arc::new(RunMetadata { id: "run".into(), rehearsal, ..RunMetadata::default() });
        Self::with_events(agent, metadata, vec![Kind::RunAccepted(accepted)])
    }

    fn with_events(agent: v1::Agent, metadata: Arc<RunMetadata>, kinds: Vec<Kind>) -> Self {
        let mut state = State::new(&metadata);
        let journal = kinds.into_iter().map(|kind| state.record(kind, 0)).collect();
        Self { machine: machine(metadata, Arc::new(Agent::stored(agent)), state), journal, now: 0 }
    }

    /// A run that is ready for its first model call.
    fn new(agent: v1::Agent) -> Self {
        let mut harness = Self::accepted(agent);
        harness.prepare();
        harness
    }

    fn with(limits: Limits) -> Self {
        Self::new(v1::Agent { limits: Some(limits), ..v1::Agent::default() })
    }

    fn give(&mut self, input: Input) {
        self.journal.extend(self.machine.step(input, self.now));
    }

    /// Plays the registry and memory for as long as the run asks for them.
    fn prepare(&mut self) {
        loop {
            match self.machine.effects()[..] {
                [EffectId::ResolveTools] => self.give(Input::Tools(Arc::default())),
                [EffectId::AssembleContext] => self.give(self.context(1000)),
                _ => return,
            }
        }
    }

    fn context(&self, allowance: i64) -> Input {
        let messages = match self.machine.effect(EffectId::AssembleContext) {
            super::Effect::AssembleContext(effect) => effect.request.messages,
            _ => unreachable!(),
        };
        let record = Some(ContextAssembled { allowance, ..ContextAssembled::default() });
        Input::Context(Context { messages, record })
    }

    fn reply(&mut self, text: &str, calls: &[(&str, &str)]) {
        assert_eq!(self.machine.effects(), [EffectId::CallModel]);
        self.give(reply(text, calls));
    }

    fn at(&self, id: &str) -> CallRef {
        self.machine.state.calls.open().find(|(_, call)| call.id == id).expect("an open call").0
    }

    fn answer(&mut self, id: &str, outcome: Outcome) {
        self.give(Input::Call(self.at(id), outcome));
    }

    fn wait(&mut self, seconds: i64) {
        self.now += seconds * 1000;
        self.give(Input::Tick);
    }

    fn interrupt(&mut self, kinds: Vec<Kind>) {
        self.journal.extend(self.machine.state.interrupt(kinds, self.now));
        self.give(Input::Tick);
    }

    fn cancel(&mut self) {
        self.interrupt(vec![Kind::CancelRequested(CancelRequested::default())]);
    }

    fn decide(&mut self, id: &str, decision: &Decision) -> Result<(), Refusal> {
        let kinds =
            decision.complete(self.machine.state.calls.get(id).unwrap(), "ada", self.now)?;
        if !kinds.is_empty() {
            self.interrupt(kinds);
        }
        Ok(())
    }

    /// Forgets all but the journal, as a new owner finds the run.
    fn crash(&mut self) {
        let Machine { metadata, agent, .. } = &self.machine;
        let state = State::fold(metadata, &self.journal);
        let first = self.machine.team.get(&state.spec.agent).map_or(agent, |(first, _)| first);
        self.machine = machine(metadata.clone(), first.clone(), state);
        self.give(Input::Woke { taken_over: true });
    }

    fn run(&self) -> Run {
        self.machine.state.run(&self.machine.metadata)
    }

    fn statuses(&self) -> Vec<CallStatus> {
        self.run().calls.iter().map(CallSummary::status).collect()
    }

    /// The run's own messages, as the model reads them.
    fn messages(&self) -> Vec<Message> {
        self.machine.prompt.own.iter().map(Into::into).collect()
    }

    fn results(&self) -> Vec<&str> {
        let messages = self.machine.prompt.own.iter();
        messages.filter(|it| it.role == Role::Tool).map(|it| it.content.text()).collect()
    }
}

/// Each agent that `agent` hands over to is like it, but hands over to `assistant`.
fn machine(metadata: Arc<RunMetadata>, agent: Arc<Agent>, state: State) -> Machine {
    let other = v1::Agent { handoffs: vec!["assistant".into()], ..agent.spec.clone() };
    let member = |name: &String| (name.clone(), (Arc::new(Agent::stored(other.clone())), 1));
    let team = agent.spec.handoffs.iter().map(member).collect();
    Machine::new(metadata, agent, state).with_team(team)
}

/// A reply with calls, each an id and a tool.
fn reply(text: &str, calls: &[(&str, &str)]) -> Input {
    let call = |(id, name): &(&str, &str)| ToolCall {
        id: (*id).into(),
        name: (*name).into(),
        arguments: "{}".into(),
    };
    let (role, tool_calls) = (Role::Assistant.into(), calls.iter().map(call).collect());
    let message = Message { role, text: text.into(), tool_calls, ..Message::default() };
    Input::Replied(ModelReplied { message: Some(message), ..ModelReplied::default() })
}

const fn write(repeatable: bool) -> Outcome {
    let timeout = Duration::from_secs(30);
    Outcome::Write(Write {
        timeout,
        repeatable,
        approver_role: String::new(),
        settle_grace: None,
        call_digest: Vec::new(),
        lookups: Vec::new(),
    })
}

fn ok(output: &str) -> Outcome {
    Outcome::finished(CallStatus::Succeeded, output)
}

fn ask(seconds: u64) -> Outcome {
    let lifetime = time::duration_field(Duration::from_secs(seconds));
    Outcome::NeedsApproval(ApprovalNeeded { lifetime, ..ApprovalNeeded::default() })
}

/// Each reply's calls are followed directly by one result each, in order, and no result is stray.
fn assert_valid(history: &[reins_models::Message]) {
    let mut unanswered = std::collections::VecDeque::new();
    for message in history {
        let expected = unanswered.pop_front();
        assert_eq!(
            expected,
            (message.role == Role::Tool).then_some(&*message.call_id),
            "{history:#?}"
        );
        unanswered.extend(message.tool_calls.iter().map(|call| &*call.id));
    }
    assert!(unanswered.is_empty(), "{history:#?}");
}
