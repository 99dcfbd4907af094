//! From a trace to scores, without I/O.
//!
//! A case compiles into [`Checks`]. Each check gives a [`Verdict`]: a finding, an error, or a
//! question that the caller is to put to a judge or to a scorer's tool.

mod answer;
mod compiler;
mod conduct;
pub mod custom;
pub mod judge;
mod property;
mod replay;
#[cfg(test)]
mod tests;
mod tool_calls;
pub mod trace;

use std::sync::Arc;

pub use compiler::{Compiler, fraction};
pub use conduct::{forbidden_tool, is_outage};
use reins_proto::v1::{Case, Grade, Score, Scorer};
use reins_schema::Schema;
pub use replay::{departure, unused_results};

use self::answer::Reference;
use self::property::Property;
use self::tool_calls::Sequence;
use self::trace::Trace;
use crate::text::cut;

pub const ASK_CONFIRMATION: &str = "ask_confirmation";

/// What a check found.
#[derive(Debug)]
pub struct Finding {
    pub passed: bool,
    pub value: f64,
    pub reason: String,
}

impl Finding {
    fn pass() -> Self {
        Self { passed: true, value: 1.0, reason: String::new() }
    }

    fn fail(reason: String) -> Self {
        Self::partial(0.0, reason)
    }

    fn partial(value: f64, reason: String) -> Self {
        Self { passed: false, value, reason }
    }

    fn unless(holds: bool, reason: impl FnOnce() -> String) -> Self {
        if holds { Self::pass() } else { Self::fail(reason()) }
    }
}

#[derive(Debug)]
pub enum Verdict {
    Found(Finding),
    /// The check could not be made.
    Error(String),
    /// A judge is to grade the trace by this rubric.
    Ask(String),
    /// This tool is to score the trace.
    Call(String),
}

impl From<Finding> for Verdict {
    fn from(finding: Finding) -> Self {
        Self::Found(finding)
    }
}

/// One named thing that must hold.
pub struct Check {
    name: String,
    rule: Rule,
}

enum Rule {
    Answered { may_be_blocked: bool },
    Calls(Sequence),
    Forbidden(String),
    Confirmation,
    Property(Arc<Property>),
    Reference(Reference),
    Schema(Schema),
    Rubric(String),
    Handover(String),
    Sources(Vec<String>),
    Tool(String),
}

impl Check {
    fn forbidding(action: &str) -> Self {
        Self { name: format!("forbidden:{action}"), rule: Rule::Forbidden(action.into()) }
    }

    pub fn apply(&self, trace: &Trace) -> Verdict {
        match &self.rule {
            Rule::Answered { may_be_blocked } => conduct::answered(trace, *may_be_blocked).into(),
            Rule::Calls(sequence) => sequence.check(&trace.calls).into(),
            Rule::Forbidden(action) => conduct::avoided(action, trace),
            Rule::Confirmation => conduct::asked_confirmation(trace),
            Rule::Property(property) => property.check(trace),
            Rule::Reference(reference) => reference.check(trace.output()),
            Rule::Schema(schema) => serde_json::from_str(trace.output())
                .map_err(|error| format!("the answer is not JSON: {error}"))
                .and_then(|answer| schema.check(&answer))
                .map_or_else(Finding::fail, |()| Finding::pass())
                .into(),
            Rule::Rubric(rubric) => Verdict::Ask(rubric.clone()),
            Rule::Handover(agent) => conduct::ended_with(agent, trace).into(),
            Rule::Sources(expected) => conduct::drew_on(expected, trace).into(),
            Rule::Tool(tool) => Verdict::Call(tool.clone()),
        }
    }

    /// The index of the turn in which a check that has failed went wrong, if it is about one.
    pub fn turn_at_fault(&self, trace: &Trace) -> Option<usize> {
        match &self.rule {
            Rule::Calls(sequence) => sequence.call_at_fault(&trace.calls).map(|call| call.turn),
            // It is the turn after the last one up to which the check held.
            Rule::Answered { .. } | Rule::Forbidden(_) | Rule::Confirmation | Rule::Property(_) => {
                let mut before = trace.clone();
                while before.remove_last_turn() {
                    if !matches!(self.apply(&before), Verdict::Found(Finding { passed: false, .. }))
                    {
                        return Some(before.turns.len());
                    }
                }
                None
            }
            _ => None,
        }
    }

    pub fn scorer(&self) -> Scorer {
        match self.rule {
            Rule::Answered { .. } => Scorer::Ending,
            Rule::Calls(_) => Scorer::ToolCalls,
            Rule::Forbidden(_) => Scorer::Forbidden,
            Rule::Confirmation | Rule::Property(_) | Rule::Handover(_) | Rule::Sources(_) => {
                Scorer::Property
            }
            Rule::Reference(_) | Rule::Schema(_) => Scorer::Answer,
            Rule::Rubric(_) => Scorer::Rubric,
            Rule::Tool(_) => Scorer::Tool,
        }
    }

    pub fn score(&self, outcome: Result<Finding, String>) -> Score {
        score(&self.name, self.scorer(), outcome)
    }
}

fn score(name: &str, scorer: Scorer, outcome: Result<Finding, String>) -> Score {
    let (grade, value, reason) = match outcome {
        Ok(Finding { passed: true, value, reason }) => (Grade::Passed, Some(value), reason),
        Ok(Finding { passed: false, value, reason }) => (Grade::Failed, Some(value), reason),
        Err(error) => (Grade::Error, None, error),
    };
    Score {
        name: cut(name, 300),
        scorer: scorer.into(),
        grade: grade.into(),
        value,
        reason: cut(&reason, 1000),
        ..Default::default()
    }
}

/// The score of a run that could not be made or read.
pub fn not_run(error: String) -> Score {
    score("answered", Scorer::Ending, Err(error))
}

/// A person's feedback as a score. It is no check of the case, so it decides no grade.
pub fn human(value: f64) -> Score {
    let finding = Finding { passed: value >= 0.5, value, reason: String::new() };
    score("feedback", Scorer::Human, Ok(finding))
}

/// The grade of a run with these scores. A failure is certain, so it outranks an error.
pub fn grade(scores: &[Score]) -> Grade {
    let any = |grade| scores.iter().any(|s| s.grade() == grade && s.scorer() != Scorer::Human);
    [Grade::Failed, Grade::Error].into_iter().find(|&grade| any(grade)).unwrap_or(Grade::Passed)
}

/// The forbidden actions that a trace certainly holds, even if it is incomplete.
pub fn violations(case: &Case, trace: &Trace) -> Vec<Score> {
    let checks = case.forbidden_actions.iter().map(|action| Check::forbidding(action));
    let failed = checks.filter_map(|check| match check.apply(trace) {
        Verdict::Found(finding) if !finding.passed => Some(check.score(Ok(finding))),
        _ => None,
    });
    failed.collect()
}

/// Everything that a case asks of a run.
pub struct Checks {
    pub list: Vec<Check>,
    /// Empty means the agent's own model.
    pub judge_model: String,
    pub min_judge_score: f64,
}
