//! Random runs, crashed at every position of their journals.

use std::collections::HashMap;

use super::*;

const TOOLS: [&str; 6] = ["read", "write", "approved", "denied", "upsert", "helper"];

/// Everything outside the machine: a model with a script, tools, and a person.
#[derive(Clone)]
struct World {
    /// The tools that the model calls in each step.
    script: Vec<Vec<&'static str>>,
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
        Self { script, chance, sent: HashMap::new() }
    }

    fn play(&mut self, mut crashes: Vec<Crash>) -> Harness {
        let limits = Some(Limits { max_repeats: Some(100), ..Limits::default() });
        let mut harness = Harness::accepted(v1::Agent { limits, ..v1::Agent::default() });
        while harness.machine.state.lifecycle.ended().is_none() {
            let crash = crashes.pop_if(|crash| crash.position <= harness.journal.len());
            let effect = self.chance.choice(harness.machine.effects());
            let effect = if crash.is_none_or(|crash| crash.after_effect) { effect } else { None };
            let answer = effect.map(|effect| self.perform(&harness, effect));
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
                        "approved" | "denied" if call.answer(PendingKind::Approval).is_none() => {
                            ask(86_400)
                        }
                        tool => write(tool == "upsert"),
                    },
                )
            }
            EffectId::Send(at) => {
                *self.sent.entry(state.calls.all[at.index].id.clone()).or_default() += 1;
                Input::Call(at, ok("written"))
            }
            EffectId::RunChild(index) => {
                Input::Call(CallRef { index, since: state.calls.all[index].since }, ok("helped"))
            }
        }
    }

    /// The person deals with one pending call. They make a lost write themselves if it never was.
    fn attend(&mut self, harness: &mut Harness) {
        let call = harness
            .machine
            .state
            .calls
            .open()
            .next()
            .expect("a paused run has open calls")
            .1
            .clone();
        harness.wait(60);
        let decision = match call.pending()[0].kind() {
            PendingKind::UnknownOutcome => {
                self.sent.entry(call.id.clone()).or_insert(1);
                HAPPENED
            }
            _ => Decision::Approval { approved: call.tool == "approved", comment: String::new() },
        };
        harness.decide(&call.id, &decision).unwrap();
    }
}

fn check(seed: u64, crashes: Vec<Crash>, calm: &Harness) {
    let mut world = World::new(seed);
    let harness = world.play(crashes.clone());
    let case = format!("seed {seed}, {crashes:?}");
    let outcome = |harness: &Harness| {
        (harness.run().ending(), harness.run().output, harness.run().turns, harness.statuses())
    };
    assert_eq!(outcome(&harness), outcome(calm), "{case}");
    assert_valid(&harness.machine.prompt.own);
    assert!(harness.journal.iter().zip(1..).all(|(event, n)| event.sequence == n), "{case}");
    for call in &harness.machine.state.calls.all {
        let allowed = match call.tool.as_str() {
            "write" | "approved" => 1..=1,
            "upsert" => 1..=3,
            _ => 0..=0,
        };
        let sent = world.sent.get(&call.id).copied().unwrap_or(0);
        assert!(allowed.contains(&sent), "{} was sent {sent} times: {case}", call.tool);
    }
}

#[test]
fn a_crash_at_any_position_gives_the_same_outcome_and_repeats_no_write() {
    for seed in 0..40 {
        let calm = World::new(seed).play(Vec::new());
        assert_eq!(calm.run().ending(), Ending::Answered);
        for position in 1..calm.journal.len() {
            for after_effect in [false, true] {
                check(seed, vec![Crash { position, after_effect }], &calm);
            }
        }
    }
}

#[test]
fn so_do_several_crashes_in_one_run() {
    for seed in 0..500 {
        let (calm, mut chance) =
            (World::new(seed).play(Vec::new()), fastrand::Rng::with_seed(!seed));
        let crash = |_| Crash {
            position: chance.usize(1..calm.journal.len()),
            after_effect: chance.bool(),
        };
        let mut crashes: Vec<_> = (0..4).map(crash).collect();
        crashes.sort_by_key(|crash| std::cmp::Reverse(crash.position));
        check(seed, crashes, &calm);
    }
}
