//! Holds the machine to the journals in `journals/`, one for each kind of run and of wait.
//!
//! A file has a line for each event, then the messages as the model reads them, and then the run.
//! To record one anew after a deliberate change, delete it and run the tests twice.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use prost_reflect::{DescriptorPool, DynamicMessage};

use super::*;

const DENY: Decision = Decision::Approval { approved: false, comment: String::new() };
const NO_EFFECT: Decision = Decision::Outcome { happened: false, output: String::new() };

fn json_line<M: prost::Name>(message: &M) -> String {
    static POOL: LazyLock<DescriptorPool> =
        LazyLock::new(|| DescriptorPool::decode(reins_proto::FILE_DESCRIPTOR_SET).unwrap());
    let mut dynamic = DynamicMessage::new(POOL.get_message_by_name(&M::full_name()).unwrap());
    dynamic.transcode_from(message).unwrap();
    serde_json::to_string(&dynamic).unwrap() + "\n"
}

impl Harness {
    /// Compares with the recording, as the machine is now and as a new owner would find it.
    fn matches(mut self, name: &str) {
        let path = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join(format!("src/machine/tests/journals/{name}.jsonl"));
        let Ok(recorded) = fs::read_to_string(&path) else {
            fs::write(&path, self.recording()).unwrap();
            panic!("recorded {}; read it, and run the test again", path.display());
        };
        assert_eq!(self.recording(), recorded);
        self.crash();
        assert_eq!(self.recording(), recorded);
    }

    fn recording(&self) -> String {
        let events = self.journal.iter().map(json_line);
        let messages = self.messages().into_iter().map(|message| json_line(&message));
        events.chain(messages).chain([json_line(&self.run())]).collect()
    }

    fn step(&mut self, calls: &[(&str, &str)]) {
        self.now += 100;
        self.prepare();
        self.reply(if calls.is_empty() { "Done" } else { "" }, calls);
    }

    fn decide_later(&mut self, id: &str, decision: &Decision) {
        self.wait(40);
        self.decide(id, decision).unwrap();
    }
}

#[test]
fn reads() {
    let mut harness = Harness::with(Limits { max_result_bytes: Some(256), ..Limits::default() });
    harness.step(&[("a", "read"), ("b", "read")]);
    harness.answer("b", Outcome::finished(CallStatus::Failed, "no access"));
    harness.answer("a", ok(&"张".repeat(200)));
    harness.step(&[("a", "read_result")]);
    harness.answer("a_3", ok(&"9".repeat(600)));
    harness.give(Input::Summary(SummaryWritten { text: "Read".into(), ..Default::default() }));
    harness.prepare();
    harness.give(Input::Overflowed(ContextOverflowed::default()));
    harness.crash();
    harness.step(&[]);
    harness.matches("reads");
}

#[test]
fn approvals() {
    let mut harness = Harness::with(Limits::default());
    harness.step(&[("approved", "pay"), ("denied", "pay"), ("expired", "pay")]);
    ["approved", "denied", "expired"].into_iter().for_each(|id| harness.answer(id, ask(100)));
    harness.decide_later("denied", &DENY);
    harness.decide_later("approved", &APPROVE);
    harness.prepare();
    harness.answer("approved", WRITE);
    harness.answer("approved", ok("paid"));
    harness.wait(40);
    harness.step(&[]);
    harness.matches("approvals");
}

#[test]
fn unknown_outcomes() {
    let mut harness = Harness::with(Limits::default());
    harness.step(&[("lost", "pay"), ("crashed", "pay"), ("resent", "upsert")]);
    harness.answer("lost", WRITE);
    harness.answer("crashed", WRITE);
    harness.answer("resent", write(true));
    harness.answer("lost", Outcome::Unknown("timed out".into()));
    harness.crash();
    harness.answer("resent", ok("stored"));
    harness.decide_later("lost", &HAPPENED);
    harness.decide_later("crashed", &NO_EFFECT);
    harness.give(Input::Rewound(1));
    harness.step(&[("retraced", "pay")]);
    harness.answer("retraced", WRITE);
    harness.decide_later("retraced", &NO_EFFECT);
    harness.step(&[]);
    harness.matches("unknown_outcomes");
}

#[test]
fn children() {
    let mut harness = Harness::with(Limits::default());
    harness.step(&[("a", "helper")]);
    harness.answer("a", Outcome::Delegate("helper".into()));
    let waiting = PendingCall { run_id: "run.1".into(), ..PendingCall::default() };
    harness.answer("a", Outcome::ChildPaused(vec![waiting]));
    harness.journal.extend(harness.machine.state.wake_child("run.1", harness.now));
    harness.answer("a", ok("helped"));
    harness.step(&[]);
    harness.matches("children");
}

#[test]
fn plan() {
    let (planner, executors) = ("planner".into(), vec!["worker".into()]);
    let plan = Plan { planner, executors, aggregator: "writer".into(), ..Plan::default() };
    let mut harness = Harness::new(v1::Agent { plan: Some(plan), ..v1::Agent::default() });
    let subtasks = r#"{"subtasks": [{"id": "a", "agent": "worker", "task": "A"},
        {"id": "b", "agent": "worker", "task": "B", "depends_on": ["a"]}]}"#;
    for (id, result) in [("plan", subtasks), ("task_a", "1"), ("task_b", "2"), ("aggregate", "3")] {
        harness.answer(id, ok(result));
    }
    harness.matches("plan");
}

#[test]
fn single_call() {
    let spec = RunSpec { tool: "pay".into(), input: "{}".into(), ..RunSpec::default() };
    let accepted = RunAccepted { spec: Some(spec), ..RunAccepted::default() };
    let mut harness = Harness::start(v1::Agent::default(), accepted, None);
    harness.wait(0);
    harness.answer("call_1", ask(100));
    harness.decide_later("call_1", &APPROVE);
    harness.answer("call_1", WRITE);
    harness.answer("call_1", ok("paid"));
    harness.matches("single_call");
}

#[test]
fn queued_rehearsal() {
    let accepted = RunAccepted { queued: true, ..RunAccepted::default() };
    let mut harness = Harness::start(v1::Agent::default(), accepted, Some(Rehearsal::default()));
    harness.wait(10);
    harness.give(Input::TurnCame);
    harness.step(&[("a", "pay")]);
    harness.answer("a", ask(100));
    harness.answer("a", WRITE);
    harness.answer("a", Outcome::Unknown("timed out".into()));
    harness.step(&[]);
    harness.matches("queued_rehearsal");
}

#[test]
fn cancelled() {
    let mut harness = Harness::with(Limits::default());
    harness.step(&[("sent", "pay"), ("waiting", "pay")]);
    harness.answer("sent", WRITE);
    harness.answer("waiting", ask(100));
    harness.cancel();
    harness.wait(2);
    harness.matches("cancelled");
}

#[test]
fn invalid_output() {
    let output_schema = r#"{"type": "object"}"#.to_owned();
    let mut harness = Harness::new(v1::Agent { output_schema, ..v1::Agent::default() });
    (0..3).for_each(|_| harness.step(&[]));
    harness.matches("invalid_output");
}
