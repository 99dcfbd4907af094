//! Random runs, crashed at every position of their journals.

use std::collections::{HashMap, HashSet};
use std::mem::discriminant;

use super::*;
use crate::metadata::{Fork, PastWrite};
use crate::state::Call;
use crate::state::wait::{self, withdraw};

/// `locate`, `print` and `jammed` are the caller's. A claim of `jammed` never gets its result.
#[rustfmt::skip]
const TOOLS: [&str; 15] = [
    "read", "write", "approved", "denied", "upsert", "helper", "withdrawn", "deferred", "ask_user",
    "locate", "print", "jammed", "transfer_to_billing", "transfer_to_assistant", "settled",
];
const WRITES: [&str; 6] = ["write", "approved", "upsert", "print", "jammed", "settled"];

/// Everything outside the machine: a model with a script, tools, and a person.
#[derive(Clone)]
struct World {
    /// The tools that the model calls in each step.
    script: Vec<Vec<&'static str>>,
    /// The step during whose model call the user sends a message.
    interrupts: usize,
    /// Whether the conversation begins in the hands of `billing`.
    is_held: bool,
    /// What the run begins with, if it is a fork.
    fork: Option<(Forked, Fork)>,
    /// Chooses which of the effects under way finishes next.
    chance: fastrand::Rng,
    /// How often each call has really been sent.
    sent: HashMap<String, usize>,
}

/// A crash once the journal has this many events: before the next effect, or after the effect and
/// before its answer is committed.
#[derive(Clone, Copy, Debug)]
struct Crash {
    position: usize,
    after_effect: bool,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut chance = fastrand::Rng::with_seed(seed);
        let steps = chance.usize(1..5);
        let mut step =
            || (0..chance.usize(1..4)).map(|_| TOOLS[chance.usize(..TOOLS.len())]).collect();
        let script = (0..steps).map(|_| step()).collect();
        let (interrupts, is_held) = (chance.usize(..8), chance.bool());
        Self { script, interrupts, is_held, fork: None, chance, sent: HashMap::new() }
    }

    /// The same world, for a fork of its calm run at a step. The model goes on as it did.
    fn forked(seed: u64) -> Self {
        let mut world = Self::new(seed);
        let (original, step) =
            (world.clone().play(Vec::new()), world.chance.usize(..=world.script.len()));
        let is_reply = |event: &&RunEvent| matches!(event.kind, Some(Kind::ModelReplied(_)));
        let end = original.journal.iter().filter(is_reply).nth(step).unwrap().sequence as usize - 1;
        let before = State::fold(&original.machine.metadata, &original.journal[..end]);
        let messages = before.history.messages[1..].iter().map(Into::into).collect();
        let forked = Forked { step: step as i32 + 1, messages, ..Forked::default() };
        let later = original.machine.state.calls.all[before.calls.all.len()..].iter();
        let writes = later.filter(|call| call.dispatches > 0).map(|call| PastWrite {
            tool: call.tool.clone(),
            arguments: call.arguments.clone(),
            result: CallFinished {
                status: CallStatus::Succeeded.into(),
                ..CallFinished::default()
            },
            ..PastWrite::default()
        });
        Self { fork: Some((forked, Fork { writes: writes.collect(), ..Fork::default() })), ..world }
    }

    fn accept(&self) -> Harness {
        let limits = Some(Limits { max_repeats: Some(100), ..Limits::default() });
        let agent = v1::Agent {
            limits,
            client_tools: true,
            handoffs: vec!["billing".into()],
            ..Default::default()
        };
        let tool = |(name, effect): (&str, Effect)| ClientTool {
            name: name.into(),
            effect: effect.into(),
            parameters: "{}".into(),
            timeout: time::duration_field(Duration::from_secs(if name == "jammed" {
                7200
            } else {
                86_400
            })),
            ..ClientTool::default()
        };
        let tools = [("locate", Effect::Read), ("print", Effect::Write), ("jammed", Effect::Write)];
        let spec = Some(RunSpec {
            agent: "assistant".into(),
            conversation_id: "chat".into(),
            client_tools: tools.map(tool).into(),
            ..RunSpec::default()
        });
        let (forked, fork) = self.fork.clone().unzip();
        let kinds = [Kind::RunAccepted(RunAccepted { spec, ..Default::default() })]
            .into_iter()
            .chain(forked.map(Kind::Forked));
        Harness::with_events(
            agent,
            Arc::new(RunMetadata { id: "run".into(), fork, ..Default::default() }),
            kinds.collect(),
        )
    }

    fn play(&mut self, mut crashes: Vec<Crash>) -> Harness {
        let mut harness = self.accept();
        harness.give(Input::Tick);
        while harness.machine.state.lifecycle.ended().is_none() {
            let crash = crashes.pop_if(|crash| crash.position <= harness.journal.len());
            let effect = self.chance.choice(harness.machine.effects());
            let effect = if crash.is_none_or(|crash| crash.after_effect) { effect } else { None };
            let answer = effect.map(|effect| self.perform(&harness, effect));
            let history = &harness.machine.state.history;
            if effect == Some(EffectId::CallModel)
                && history.steps == self.interrupts
                && !history.received.contains(&"more".into())
            {
                harness.interrupt(vec![message("more")]);
            }
            match (crash, answer) {
                (Some(_), _) => harness.crash(),
                (None, Some(input)) => harness.give(input),
                (None, None) => self.attend(&mut harness),
            }
        }
        harness
    }

    fn perform(&mut self, harness: &Harness, effect: EffectId) -> Input {
        let state = &harness.machine.state;
        let is_recorded = |index: usize| state.calls.all[index].result().is_some();
        match effect {
            EffectId::FindHolder => Input::Holder(self.is_held.then(|| "billing".into())),
            EffectId::ResolveTools => Input::Tools(Arc::default()),
            EffectId::AssembleContext => harness.context(40),
            EffectId::CallModel => {
                let prompt = harness.machine.prompt.window.as_ref().unwrap();
                assert_valid(prompt);
                let step = prompt.iter().filter(|it| it.role == Role::Assistant).count();
                assert_eq!(step, state.history.steps, "a recorded reply is asked for again");
                let tools = self.script.get(step).into_iter().flatten();
                let ids: Vec<_> =
                    tools.enumerate().map(|(n, tool)| (format!("{step}.{n}"), *tool)).collect();
                reply(
                    "The end",
                    &ids.iter().map(|(id, tool)| (id.as_str(), *tool)).collect::<Vec<_>>(),
                )
            }
            EffectId::Attempt(at) => {
                assert!(!is_recorded(at.index), "a recorded result is asked for again");
                let call = &state.calls.all[at.index];
                Input::Call(
                    at,
                    match call.tool.as_str() {
                        "read" => ok("found"),
                        "helper" => Outcome::Delegate("helper".into()),
                        "ask_user" => Outcome::NeedsAnswer,
                        "deferred" => Outcome::finished(CallStatus::Deferred, "submitted"),
                        "locate" | "print" | "jammed" => panic!("the registry is asked"),
                        "transfer_to_assistant" | "transfer_to_billing" => {
                            Outcome::finished(CallStatus::Invalid, "no such tool")
                        }
                        "approved" | "denied" | "withdrawn"
                            if call.answer(PendingKind::Approval).is_none() =>
                        {
                            ask(86_400)
                        }
                        "settled" => Outcome::Write(Write {
                            settle_grace: Some(Duration::ZERO),
                            ..Write::default()
                        }),
                        tool => write(tool == "upsert"),
                    },
                )
            }
            EffectId::Send(at) => {
                *self.sent.entry(state.calls.all[at.index].id.clone()).or_default() += 1;
                Input::Call(at, ok("written"))
            }
            // As with a person, a lost write is made good, so that every journal ends alike.
            EffectId::Settle(at) => {
                self.sent.entry(state.calls.all[at.index].id.clone()).or_insert(1);
                let finding = if self.chance.bool() { Finding::Happened } else { Finding::Unclear };
                Input::Call(
                    at,
                    Outcome::Read(SettlingRead { finding: finding.into(), ..Default::default() }),
                )
            }
            EffectId::RunChild(index) => {
                Input::Call(CallRef { index, since: state.calls.all[index].since }, ok("helped"))
            }
        }
    }

    /// The person deals with one pending call. They make a lost write themselves if it never was.
    fn attend(&mut self, harness: &mut Harness) {
        let waiting = harness
            .machine
            .state
            .calls
            .open()
            .map(|(_, call)| call)
            .filter(|it| !it.pending().is_empty());
        // The claims that will lapse go last, so that no other wait lapses with them.
        let is_jammed = |call: &&Call| call.tool == "jammed" && !call.pending()[0].needs_claim;
        let call = waiting.min_by_key(is_jammed).expect("a paused run has calls that wait").clone();
        let (request, claim_id) = (&call.pending()[0], String::from("claim"));
        let decision = match request.kind() {
            PendingKind::UnknownOutcome => {
                self.sent.entry(call.id.clone()).or_insert(1);
                HAPPENED
            }
            PendingKind::Result if request.needs_claim => {
                *self.sent.entry(call.id.clone()).or_default() += 1;
                Decision::Input(wait::Input::Claim { claim_id })
            }
            PendingKind::Result if call.tool == "jammed" => return harness.wait(7200),
            PendingKind::Result => Decision::Input(wait::Input::Result {
                claim_id,
                is_error: false,
                output: "done".into(),
                attachments: Vec::new(),
            }),
            PendingKind::Answer => {
                Decision::Input(wait::Input::Answer { text: "yes".into(), attachments: Vec::new() })
            }
            _ if call.tool == "withdrawn" => {
                return harness
                    .interrupt([vec![message(&call.id)], withdraw(&call, "ada")].concat());
            }
            _ => Decision::Approval { approved: call.tool == "approved", comment: String::new() },
        };
        harness.wait(60);
        harness.decide(&call.id, &decision).unwrap();
    }
}

fn message(text: &str) -> Kind {
    let message =
        Some(Message { role: Role::User.into(), text: text.into(), ..Message::default() });
    Kind::MessageReceived(MessageReceived { message, request_id: text.into() })
}

fn check(mut world: World, case: &str, crashes: Vec<Crash>, calm: &Harness) {
    let harness = world.play(crashes.clone());
    let (state, case) = (&harness.machine.state, format!("{case}, {crashes:?}"));
    let outcome = |harness: &Harness| {
        let run = harness.run();
        // A message during the last step costs one more, unless a crash has that step made anew.
        let steps = (world.interrupts != world.script.len()).then_some(run.turns);
        (run.ending(), run.output, steps, run.earlier_agents, harness.statuses())
    };
    assert_eq!(outcome(&harness), outcome(calm), "{case}");
    assert_valid(&harness.machine.prompt.own);
    assert!(harness.journal.iter().zip(1..).all(|(event, n)| event.sequence == n), "{case}");

    let last = harness.machine.prompt.own.last().unwrap();
    assert!(
        last.role == Role::Assistant && state.history.inbox.is_empty(),
        "a message is unread: {case}"
    );
    let inherited = world.fork.as_ref().map_or(0, |(forked, _)| forked.messages.len());
    let said = state.history.messages[1 + inherited..].iter().filter(|it| it.role == Role::User);
    assert!(said.map(|it| it.content.text()).eq(&state.history.received), "{case}");

    for call in &state.calls.all {
        let allowed = match call.tool.as_str() {
            tool if !WRITES.contains(&tool) || world.fork.is_some() => 0..=0,
            "upsert" => 1..=3,
            _ => 1..=1,
        };
        let sent = world.sent.get(&call.id).copied().unwrap_or(0);
        assert!(allowed.contains(&sent), "{} was sent {sent} times: {case}", call.tool);
    }
}

fn worlds(seeds: u64) -> impl Iterator<Item = (World, u64, String)> {
    (0..seeds).flat_map(|seed| {
        [
            (World::new(seed), seed, format!("seed {seed}")),
            (World::forked(seed), seed, format!("a fork of seed {seed}")),
        ]
    })
}

#[test]
fn a_crash_at_any_position_gives_the_same_outcome_and_repeats_no_write() {
    let mut kinds = HashSet::new();
    for (world, _, case) in worlds(60) {
        let calm = world.clone().play(Vec::new());
        assert_eq!(calm.run().ending(), Ending::Answered, "{case}");
        kinds.extend(calm.journal.iter().flat_map(|event| &event.kind).map(discriminant));
        for position in 1..calm.journal.len() {
            for after_effect in [false, true] {
                check(world.clone(), &case, vec![Crash { position, after_effect }], &calm);
            }
        }
    }
    let wanted = [
        Kind::InputRequested(Default::default()),
        Kind::CallClaimed(Default::default()),
        Kind::OutcomeLost(Default::default()),
        Kind::MessagesDelivered(Default::default()),
        Kind::HandedOver(Default::default()),
        Kind::Forked(Default::default()),
    ];
    assert!(wanted.iter().all(|kind| kinds.contains(&discriminant(kind))));
}

#[test]
fn so_do_several_crashes_in_one_run() {
    for (world, seed, case) in worlds(500) {
        let (calm, mut chance) = (world.clone().play(Vec::new()), fastrand::Rng::with_seed(!seed));
        let crash = |_| Crash {
            position: chance.usize(1..calm.journal.len()),
            after_effect: chance.bool(),
        };
        let mut crashes: Vec<_> = (0..4).map(crash).collect();
        crashes.sort_by_key(|crash| std::cmp::Reverse(crash.position));
        check(world, &case, crashes, &calm);
    }
}
