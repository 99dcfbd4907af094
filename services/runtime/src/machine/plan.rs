//! Plan, execute, aggregate: a run whose calls are all child runs, and are chosen by a plan.

use std::collections::HashSet;
use std::fmt::Write;

use reins_models::{Message, without_frames};
use reins_proto::v1::{CallStatus, Ending, Role};
use serde::Deserialize;
use serde_json::json;

use super::Machine;
use crate::agent::Plan;
use crate::state::CallResult;

/// The ids of the planner's and the aggregator's calls. A subtask's starts with `task_`.
pub const PLAN: &str = "plan";
const AGGREGATE: &str = "aggregate";

#[derive(Debug, Deserialize)]
pub struct Subtask {
    id: String,
    agent: String,
    task: String,
    #[serde(default)]
    depends_on: Vec<String>,
}

/// The JSON Schema of a planner's answer.
pub fn schema(plan: &Plan) -> String {
    let subtask = json!({
        "type": "object",
        "properties": {
            "id": { "type": "string", "minLength": 1, "maxLength": 40 },
            "agent": { "enum": plan.executors },
            "task": { "type": "string", "minLength": 1, "description": "All that the agent is told" },
            "depends_on": {
                "type": "array",
                "items": { "type": "string" },
                "description": "Ids of the subtasks whose results this one needs",
            },
        },
        "required": ["id", "agent", "task"],
        "additionalProperties": false,
    });
    let subtasks = json!({ "type": "array", "items": subtask, "maxItems": plan.max_subtasks });
    json!({ "type": "object", "properties": { "subtasks": subtasks }, "required": ["subtasks"] })
        .to_string()
}

/// A plan's subtasks with each after its dependencies, or what a schema could not see is wrong.
pub fn parse(answer: &str) -> Result<Vec<Subtask>, String> {
    #[derive(Deserialize)]
    struct Answer {
        subtasks: Vec<Subtask>,
    }

    let mut left = serde_json::from_str::<Answer>(answer).map_err(|e| e.to_string())?.subtasks;
    let mut ids = HashSet::new();
    for Subtask { id, .. } in &left {
        if id.chars().any(char::is_control) || !ids.insert(id) {
            return Err(format!("the id {id:?} is used twice, or is not printable"));
        }
    }
    if let Some(unknown) = left.iter().flat_map(|it| &it.depends_on).find(|id| !ids.contains(id)) {
        return Err(format!("`depends_on` names {unknown:?}, which is no subtask's id"));
    }

    let mut ordered: Vec<Subtask> = Vec::new();
    while !left.is_empty() {
        let is_placed = |id: &String| ordered.iter().any(|placed| placed.id == *id);
        let Some(next) = left.iter().position(|it| it.depends_on.iter().all(is_placed)) else {
            let ids: Vec<_> = left.iter().map(|subtask| &subtask.id).collect();
            return Err(format!("the dependencies of {ids:?} form a cycle"));
        };
        ordered.push(left.remove(next));
    }
    Ok(ordered)
}

impl Machine {
    pub(super) fn proceed_with_plan(&mut self, plan: &Plan) {
        let Some(planning) = self.state.calls.get(PLAN) else {
            if let Some(window) = &self.prompt.window {
                self.delegate(
                    PLAN,
                    &plan.planner,
                    brief(self.briefing.instructions.text(), window),
                );
                self.proceed_with_plan(plan);
            }
            return;
        };
        let subtasks = match planning.result() {
            None => return,
            Some(result) if result.status == CallStatus::Succeeded => parse(result.output.text()),
            Some(result) => Err(result.output.text().to_owned()),
        };
        let subtasks = match subtasks {
            Ok(subtasks) => subtasks,
            Err(why) => return self.end(Ending::CallFailed, format!("there is no plan: {why}")),
        };

        subtasks.iter().for_each(|subtask| self.start_if_ready(subtask));
        if self.state.calls.get(AGGREGATE).is_none()
            && let Some(results) = self.results(subtasks.iter().map(|subtask| &subtask.id))
        {
            let request = self.state.calls.get(PLAN).map_or("", |planning| &planning.arguments);
            let task = format!("{request}\n\nResults of the subtasks:{}", report(&results));
            self.delegate(AGGREGATE, &plan.aggregator, task);
        }
        if let Some(result) = self.state.calls.get(AGGREGATE).and_then(|call| call.result()) {
            self.end_with(result.clone());
        }
    }

    fn start_if_ready(&mut self, subtask: &Subtask) {
        let id = call_id(&subtask.id);
        let is_full = self.call_effects().len() >= self.agent.limits.parallel_calls;
        if is_full || self.state.calls.get(&id).is_some() {
            return;
        }
        let Some(needed) = self.results(subtask.depends_on.iter()) else { return };
        let mut task = subtask.task.clone();
        if let Some((failed, _)) = needed.iter().find(|(_, it)| it.status != CallStatus::Succeeded)
        {
            let output = format!("Skipped, because the subtask {failed} failed.");
            let index = self.open(&id, &subtask.agent, task);
            return self.close(index, CallStatus::Cancelled, output);
        }
        if !needed.is_empty() {
            task += &format!("\n\nResults that this task builds on:{}", report(&needed));
        }
        self.delegate(&id, &subtask.agent, task);
    }

    /// The results of these subtasks, once all have one.
    fn results<'a>(
        &'a self,
        ids: impl Iterator<Item = &'a String>,
    ) -> Option<Vec<(&'a String, &'a CallResult)>> {
        ids.map(|id| Some((id, self.state.calls.get(&call_id(id))?.result()?))).collect()
    }

    /// The call's arguments are the child's input, as plain text.
    fn delegate(&mut self, id: &str, agent: &str, task: String) {
        let index = self.open(id, agent, task);
        self.start_child(index, agent.to_owned());
    }
}

/// Whether a call's child is given the brief, which has the note of the plan's request.
pub fn is_briefed(call_id: &str) -> bool {
    [PLAN, AGGREGATE].contains(&call_id)
}

fn call_id(subtask: &str) -> String {
    format!("task_{subtask}")
}

/// The request as the planner and the aggregator get it: they have no conversation of their own.
fn brief(instructions: &str, context: &[Message]) -> String {
    let Some((request, earlier)) = context.split_last() else { return String::new() };
    let mut brief = String::from(instructions);
    for message in earlier.iter().filter(|message| message.role != Role::Tool) {
        let speaker = if message.role == Role::User { "the user" } else { "you" };
        for line in message.note.text().lines().filter(|line| line.starts_with("[Reins:")) {
            let _ = write!(brief, "\n\n{line}");
        }
        if !message.content.text().is_empty() {
            let _ = write!(
                brief,
                "\n\nEarlier, {speaker} said: {}",
                without_frames(message.content.text())
            );
        }
    }
    format!("{brief}\n\n{}\n\n{}", request.note.text(), request.content.text())
        .trim_start()
        .to_owned()
}

fn report(results: &[(&String, &CallResult)]) -> String {
    results.iter().fold(String::new(), |mut report, (id, result)| {
        let outcome = if result.status == CallStatus::Succeeded { "succeeded" } else { "failed" };
        let _ = write!(report, "\n\n[{id}: {outcome}]\n{}", without_frames(result.output.text()));
        report
    })
}
