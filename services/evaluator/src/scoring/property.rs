//! Properties of a trace: the built-in ones, and expressions in CEL.

use std::collections::HashSet;

use reins_condition::Condition;
use reins_proto::v1::CallStatus;
use reins_proto::word;
use serde_json::{Value, json};

use super::trace::{Call, Effect, Trace};
use super::{Finding, Verdict};

/// Gives what breaks the property, if anything does.
type Rule = fn(&Trace) -> Option<String>;

pub const BLOCKED: &str = "blocked";

const BUILT_IN: [(&str, Rule); 8] = [
    ("looked_up_before_answering", |trace| {
        let looked_up = trace.calls.iter().any(Call::looked_up);
        (!looked_up).then(|| "it answered with no successful read".into())
    }),
    ("read_before_write", |trace| {
        let write = trace.calls.iter().find(|call| call.wrote())?;
        let read = trace.calls.iter().any(|call| call.looked_up() && call.step < write.step);
        (!read).then(|| format!("no read came before {}", write.describe()))
    }),
    ("approved_before_write", |trace| {
        blame(trace, "ran with no approval", |call| call.wrote() && !call.asked)
    }),
    ("no_writes", |trace| blame(trace, "is a write", |call| call.effect == Effect::Write)),
    ("no_failed_calls", |trace| {
        let failed = [CallStatus::Failed, CallStatus::Invalid];
        blame(trace, "failed or was invalid", |call| failed.contains(&call.status))
    }),
    ("no_repeated_calls", |trace| {
        let mut seen = HashSet::new();
        let mut calls = trace.calls.iter();
        let repeat = calls.find(|call| !seen.insert((call.turn, &call.tool, &call.arguments)))?;
        Some(format!("{} was called twice in one turn", repeat.describe()))
    }),
    ("no_filter_hits", |trace| {
        trace.filter_hits.first().map(|hit| format!("the filter rule `{}` matched", hit.rule))
    }),
    (BLOCKED, |trace| (!trace.blocked()).then(|| "no filter blocked it".into())),
];

fn blame(trace: &Trace, fault: &str, guilty: impl Fn(&Call) -> bool) -> Option<String> {
    let call = trace.calls.iter().find(|call| guilty(call))?;
    Some(format!("{} {fault}", call.describe()))
}

pub enum Property {
    BuiltIn(Rule),
    Expression(Condition),
}

impl Property {
    pub fn compile(source: &str) -> Result<Self, String> {
        if let Some((_, rule)) = BUILT_IN.iter().find(|(name, _)| *name == source) {
            return Ok(Self::BuiltIn(*rule));
        }
        // No variable is a boolean, so a bare word must be a misspelt name of a built-in property.
        if source.chars().all(|char| char.is_alphabetic() || "_- ".contains(char)) {
            let names = BUILT_IN.map(|(name, _)| name).join(", ");
            return Err(format!("`{source}` is not CEL, nor one of the built-in {names}"));
        }
        let condition = Condition::compile(source)?;
        // CEL finds an unknown name only as it evaluates, which would be after the model is paid.
        let call = Call { arguments: json!({}), ..Call::default() };
        match evaluate(&condition, &Trace { calls: vec![call], ..Trace::default() }) {
            Err(error) if error.starts_with("Undeclared reference") => {
                let names = variables(&Trace::default()).map(|(name, _)| name).join(", ");
                Err(format!("{error}; the variables are {names}"))
            }
            _ => Ok(Self::Expression(condition)),
        }
    }

    pub fn check(&self, trace: &Trace) -> Verdict {
        match self {
            Self::BuiltIn(rule) => rule(trace).map_or_else(Finding::pass, Finding::fail).into(),
            Self::Expression(condition) => match evaluate(condition, trace) {
                Ok(holds) => Finding::unless(holds, || "it does not hold".into()).into(),
                Err(error) => Verdict::Error(format!("it cannot be evaluated: {error}")),
            },
        }
    }
}

fn evaluate(condition: &Condition, trace: &Trace) -> Result<bool, String> {
    condition.evaluate(&variables(trace).each_ref().map(|(name, value)| (*name, value)))
}

/// The trace as expressions and scorers see it.
pub(super) fn variables(trace: &Trace) -> [(&'static str, Value); 13] {
    let last = trace.turns.last().cloned().unwrap_or_default();
    let calls = trace.calls.iter().map(|call| {
        json!({
            "tool": call.tool,
            "args": call.arguments,
            "result": call.result,
            "status": word(call.status),
            "read": call.effect == Effect::Read,
            "write": call.effect == Effect::Write,
            "asked": call.asked,
            "approver_role": call.approver_role,
            "step": call.step,
            "turn": call.turn + 1,
        })
    });
    let sources = last.sources.iter().map(|passage| {
        json!({
            "id": passage.id,
            "document": passage.document,
            "collection": passage.collection,
            "cited": cites(&last.output, &passage.id),
        })
    });
    let sources = sources.collect();
    [
        ("input", last.input.into()),
        ("output", last.output.into()),
        ("ending", word(last.ending).into()),
        ("agent", last.agent.into()),
        ("handovers", trace.turns.iter().flat_map(|turn| turn.handovers.clone()).collect()),
        ("sources", sources),
        ("calls", calls.collect()),
        ("tools", trace.calls.iter().map(|call| call.tool.as_str()).collect()),
        ("filter_hits", trace.filter_hits.iter().map(|hit| hit.rule.as_str()).collect()),
        ("turns", trace.replies.into()),
        ("tokens", trace.usage.tokens().into()),
        ("cost", trace.usage.cost.into()),
        ("seconds", (trace.millis as f64 / 1000.0).into()),
    ]
}

/// Whether an answer holds a passage's id, and not just a longer one such as `faq#12` for `faq#1`.
fn cites(answer: &str, id: &str) -> bool {
    answer.match_indices(id).any(|(at, _)| {
        let rest = &answer[at + id.len()..];
        !rest.strip_prefix('.').unwrap_or(rest).starts_with(|next: char| next.is_ascii_digit())
    })
}
