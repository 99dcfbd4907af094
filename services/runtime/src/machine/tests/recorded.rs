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

impl Bench {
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
    let mut bench = Bench::with(Limits { max_result_bytes: Some(256), ..Limits::default() });
    bench.step(&[("a", "read"), ("b", "read")]);
    bench.answer("b", Outcome::finished(CallStatus::Failed, "no access"));
    bench.answer("a", ok(&"张".repeat(200)));
    bench.step(&[("a", "read_result")]);
    bench.answer("a_3", ok(&"9".repeat(600)));
    bench.give(Input::Summary(SummaryWritten { text: "Read".into(), ..Default::default() }));
    bench.prepare();
    bench.give(Input::Overflowed(ContextOverflowed::default()));
    bench.crash();
    bench.step(&[]);
    bench.matches("reads");
}

#[test]
fn approvals() {
    let mut bench = Bench::with(Limits::default());
    bench.step(&[("approved", "pay"), ("denied", "pay"), ("expired", "pay")]);
    ["approved", "denied", "expired"].into_iter().for_each(|id| bench.answer(id, ask(100)));
    bench.decide_later("denied", &DENY);
    bench.decide_later("approved", &APPROVE);
    bench.prepare();
    bench.answer("approved", WRITE);
    bench.answer("approved", ok("paid"));
    bench.wait(40);
    bench.step(&[]);
    bench.matches("approvals");
}

#[test]
fn unknown_outcomes() {
    let mut bench = Bench::with(Limits::default());
    bench.step(&[("lost", "pay"), ("crashed", "pay"), ("resent", "upsert")]);
    bench.answer("lost", WRITE);
    bench.answer("crashed", WRITE);
    bench.answer("resent", write(true));
    bench.answer("lost", Outcome::Unknown("timed out".into()));
    bench.crash();
    bench.answer("resent", ok("stored"));
    bench.decide_later("lost", &HAPPENED);
    bench.decide_later("crashed", &NO_EFFECT);
    bench.give(Input::Rewound(1));
    bench.step(&[("retraced", "pay")]);
    bench.answer("retraced", WRITE);
    bench.decide_later("retraced", &NO_EFFECT);
    bench.step(&[]);
    bench.matches("unknown_outcomes");
}

#[test]
fn children() {
    let mut bench = Bench::with(Limits::default());
    bench.step(&[("a", "helper")]);
    bench.answer("a", Outcome::Delegate("helper".into()));
    let waiting = PendingCall { run_id: "run.1".into(), ..PendingCall::default() };
    bench.answer("a", Outcome::ChildPaused(vec![waiting]));
    bench.journal.extend(bench.machine.state.wake_child("run.1", bench.now));
    bench.answer("a", ok("helped"));
    bench.step(&[]);
    bench.matches("children");
}

#[test]
fn plan() {
    let (planner, executors) = ("planner".into(), vec!["worker".into()]);
    let plan = Plan { planner, executors, aggregator: "writer".into(), ..Plan::default() };
    let mut bench = Bench::new(v1::Agent { plan: Some(plan), ..v1::Agent::default() });
    let subtasks = r#"{"subtasks": [{"id": "a", "agent": "worker", "task": "A"},
        {"id": "b", "agent": "worker", "task": "B", "depends_on": ["a"]}]}"#;
    for (id, result) in [("plan", subtasks), ("task_a", "1"), ("task_b", "2"), ("aggregate", "3")] {
        bench.answer(id, ok(result));
    }
    bench.matches("plan");
}

#[test]
fn single_call() {
    let spec = RunSpec { tool: "pay".into(), input: "{}".into(), ..RunSpec::default() };
    let accepted = RunAccepted { spec: Some(spec), ..RunAccepted::default() };
    let mut bench = Bench::start(v1::Agent::default(), accepted, None);
    bench.wait(0);
    bench.answer("call_1", ask(100));
    bench.decide_later("call_1", &APPROVE);
    bench.answer("call_1", WRITE);
    bench.answer("call_1", ok("paid"));
    bench.matches("single_call");
}

#[test]
fn queued_rehearsal() {
    let accepted = RunAccepted { queued: true, ..RunAccepted::default() };
    let mut bench = Bench::start(v1::Agent::default(), accepted, Some(Rehearsal::default()));
    bench.wait(10);
    bench.give(Input::TurnCame);
    bench.step(&[("a", "pay")]);
    bench.answer("a", ask(100));
    bench.answer("a", WRITE);
    bench.answer("a", Outcome::Unknown("timed out".into()));
    bench.step(&[]);
    bench.matches("queued_rehearsal");
}

#[test]
fn cancelled() {
    let mut bench = Bench::with(Limits::default());
    bench.step(&[("sent", "pay"), ("waiting", "pay")]);
    bench.answer("sent", WRITE);
    bench.answer("waiting", ask(100));
    bench.cancel();
    bench.wait(2);
    bench.matches("cancelled");
}

#[test]
fn invalid_output() {
    let output_schema = r#"{"type": "object"}"#.to_owned();
    let mut bench = Bench::new(v1::Agent { output_schema, ..v1::Agent::default() });
    (0..3).for_each(|_| bench.step(&[]));
    bench.matches("invalid_output");
}
