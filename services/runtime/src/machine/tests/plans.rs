//! Plan, execute, aggregate.

use serde_json::{Value, json};

use super::*;
use crate::machine::plan;

fn subtasks(graph: &[(&str, &[&str])]) -> String {
    let subtask = |(id, needs): &(&str, &[&str])| json!({"id": id, "agent": "worker", "task": format!("Do {id}"), "depends_on": needs});
    json!({ "subtasks": Value::from_iter(graph.iter().map(subtask)) }).to_string()
}

fn planned(graph: &[(&str, &[&str])]) -> Harness {
    let plan = Plan {
        planner: "planner".into(),
        executors: vec!["worker".into()],
        aggregator: "writer".into(),
        max_parallel: Some(2),
        max_subtasks: None,
    };
    let mut harness = Harness::new(v1::Agent { plan: Some(plan), ..v1::Agent::default() });
    harness.answer("plan", ok(&subtasks(graph)));
    harness
}

fn under_way(harness: &Harness) -> Vec<&str> {
    harness.machine.state.calls.open().map(|(_, call)| call.id.as_str()).collect()
}

fn input<'a>(harness: &'a Harness, id: &str) -> &'a str {
    &harness.machine.state.calls.get(id).unwrap().arguments
}

#[test]
fn subtasks_run_in_parallel_up_to_the_limit_and_after_their_dependencies() {
    let mut harness = planned(&[("last", &["a", "b"]), ("a", &[]), ("b", &[]), ("c", &[])]);
    assert_eq!(under_way(&harness), ["task_a", "task_b"]);
    harness.answer("task_a", ok("apples"));
    assert_eq!(under_way(&harness), ["task_b", "task_c"]);
    harness.crash();
    harness.answer("task_b", ok("beans"));
    assert!(
        input(&harness, "task_last").ends_with("[a: succeeded]\napples\n\n[b: succeeded]\nbeans")
    );

    ["task_c", "task_last"].iter().for_each(|id| harness.answer(id, ok("done")));
    harness.answer("aggregate", ok("All done"));
    assert_eq!(harness.run().output, "All done");
}

#[test]
fn the_aggregator_hears_of_failed_subtasks_and_of_those_skipped_for_them() {
    let mut harness = planned(&[("a", &[]), ("b", &["a"])]);
    harness.answer("task_a", Outcome::finished(CallStatus::Failed, "no access"));
    let heard = input(&harness, "aggregate");
    assert!(heard.contains("Hello") && heard.contains("[a: failed]\nno access"), "{heard}");
    assert!(heard.contains("[b: failed]\nSkipped, because the subtask a failed."), "{heard}");
}

#[test]
fn a_plan_that_cannot_be_carried_out_says_why() {
    let problem = |graph| plan::parse(&subtasks(graph)).unwrap_err();
    assert!(problem(&[("a", &["b"]), ("b", &["a"])]).contains("cycle"));
    assert!(problem(&[("a", &["z"])]).contains("\"z\", which is no subtask's id"));
    assert!(problem(&[("a", &[]), ("a", &[])]).contains("used twice"));
}
