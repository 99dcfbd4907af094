//! Plan, execute, aggregate.

use serde_json::{Value, json};

use super::*;
use crate::machine::plan;

fn subtasks(graph: &[(&str, &[&str])]) -> String {
    let subtask = |(id, needs): &(&str, &[&str])| json!({"id": id, "agent": "worker", "task": format!("Do {id}"), "depends_on": needs});
    json!({ "subtasks": Value::from_iter(graph.iter().map(subtask)) }).to_string()
}

fn planned(graph: &[(&str, &[&str])]) -> Bench {
    let plan = Plan {
        planner: "planner".into(),
        executors: vec!["worker".into()],
        aggregator: "writer".into(),
        max_parallel: Some(2),
        max_subtasks: None,
    };
    let mut bench = Bench::new(v1::Agent { plan: Some(plan), ..v1::Agent::default() });
    bench.answer("plan", ok(&subtasks(graph)));
    bench
}

fn under_way(bench: &Bench) -> Vec<&str> {
    bench.machine.state.calls.open().map(|(_, call)| call.id.as_str()).collect()
}

fn input<'a>(bench: &'a Bench, id: &str) -> &'a str {
    &bench.machine.state.calls.get(id).unwrap().arguments
}

#[test]
fn subtasks_run_in_parallel_up_to_the_limit_and_after_their_dependencies() {
    let mut bench = planned(&[("last", &["a", "b"]), ("a", &[]), ("b", &[]), ("c", &[])]);
    assert_eq!(under_way(&bench), ["task_a", "task_b"]);
    bench.answer("task_a", ok("apples"));
    assert_eq!(under_way(&bench), ["task_b", "task_c"]);
    bench.crash();
    bench.answer("task_b", ok("beans"));
    assert!(
        input(&bench, "task_last").ends_with("[a: succeeded]\napples\n\n[b: succeeded]\nbeans")
    );

    ["task_c", "task_last"].iter().for_each(|id| bench.answer(id, ok("done")));
    bench.answer("aggregate", ok("All done"));
    assert_eq!(bench.run().output, "All done");
}

#[test]
fn the_aggregator_hears_of_failed_subtasks_and_of_those_skipped_for_them() {
    let mut bench = planned(&[("a", &[]), ("b", &["a"])]);
    bench.answer("task_a", Outcome::finished(CallStatus::Failed, "no access"));
    let heard = input(&bench, "aggregate");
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
