//! From a case and the settings around it to its checks.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use reins_proto::v1::{AnswerMatch, ArgumentMatch, Case, Scoring, ToolOrder};
use reins_schema::Schema;

use super::answer::Reference;
use super::property::{self, Property};
use super::tool_calls::Sequence;
use super::{ASK_CONFIRMATION, Check, Checks, Rule};
use crate::text::check_name;

const DEFAULT_MIN_F1: f64 = 0.8;
const DEFAULT_MIN_JUDGE_SCORE: f64 = 0.7;
const MAX_CHECKS: usize = 100;
const MAX_SCORERS: usize = 16;
const MAX_RUBRIC_BYTES: usize = 16 * 1024;
const MAX_CACHED_PROPERTIES: usize = 1024;

/// Compiles cases under the settings that they share.
#[derive(Default)]
pub struct Compiler {
    shared: Scoring,
    /// Parsing CEL is slow, and the cases of a dataset tend to repeat their expressions.
    properties: Mutex<HashMap<String, Arc<Property>>>,
}

impl Compiler {
    pub fn new(shared: Option<Scoring>) -> Self {
        Self { shared: shared.unwrap_or_default(), ..Self::default() }
    }

    /// The error names the field that is wrong.
    pub fn compile(&self, case: &Case) -> Result<Checks, String> {
        let own = case.scoring.clone().unwrap_or_default();
        let shared = &self.shared;
        let usual = if case.recording.is_some() { recorded() } else { Scoring::default() };
        let min_f1 = own.min_f1.or(shared.min_f1).or(usual.min_f1);
        let min_f1 = fraction("min_f1", min_f1, DEFAULT_MIN_F1)?;
        let min_judge_score = own.min_judge_score.or(shared.min_judge_score);
        let min_judge_score =
            fraction("min_judge_score", min_judge_score, DEFAULT_MIN_JUDGE_SCORE)?;
        let properties: Vec<_> = shared.properties.iter().chain(&own.properties).collect();
        if properties.len() + case.forbidden_actions.len() > MAX_CHECKS {
            return Err(format!("there are over {MAX_CHECKS} properties and forbidden actions"));
        }

        let mut list = Vec::new();
        let mut add = |name: &str, rule| list.push(Check { name: name.into(), rule });
        let may_be_blocked = !case.forbidden_actions.is_empty()
            || properties.iter().any(|source| *source == property::BLOCKED);
        add("answered", Rule::Answered { may_be_blocked });
        if let Some(expected) = &case.expected_tool_calls {
            let order = or(own.tool_order(), or(shared.tool_order(), usual.tool_order()));
            let arguments =
                or(own.tool_arguments(), or(shared.tool_arguments(), usual.tool_arguments()));
            let sequence = Sequence::compile(&expected.calls, order, arguments);
            add("tool_calls", Rule::Calls(sequence.map_err(within("expected_tool_calls"))?));
        }
        for Check { name, rule } in case.forbidden_actions.iter().map(|it| Check::forbidding(it)) {
            add(&name, rule);
        }
        for source in properties {
            add(source, Rule::Property(self.property(source).map_err(within("properties"))?));
        }
        if !case.reference_answer.is_empty() {
            let mode = or(own.answer_match(), or(shared.answer_match(), usual.answer_match()));
            let reference = Reference::compile(&case.reference_answer, mode, min_f1);
            add("answer", Rule::Reference(reference.map_err(within("reference_answer"))?));
        }
        let schema = or(own.answer_schema.as_str(), &shared.answer_schema);
        if !schema.is_empty() {
            let schema = Schema::compile(schema).map_err(within("answer_schema"))?;
            add("answer_schema", Rule::Schema(schema));
        }
        let rubric = or(own.rubric.trim(), shared.rubric.trim());
        for (name, text) in
            [("expected_behavior", case.expected_behavior.trim()), ("rubric", rubric)]
        {
            match text {
                "" => {}
                _ if text.replace([' ', '-'], "_").eq_ignore_ascii_case(ASK_CONFIRMATION) => {
                    add(ASK_CONFIRMATION, Rule::Confirmation);
                }
                _ if text.len() <= MAX_RUBRIC_BYTES => add(name, Rule::Rubric(text.into())),
                _ => return Err(format!("{name}: longer than {} KiB", MAX_RUBRIC_BYTES / 1024)),
            }
        }
        if !case.expected_handover.is_empty() {
            add("handover", Rule::Handover(case.expected_handover.clone()));
        }
        if !case.expected_sources.is_empty() {
            add("sources", Rule::Sources(case.expected_sources.clone()));
        }
        let scorers = BTreeSet::from_iter(shared.scorers.iter().chain(&own.scorers));
        if scorers.len() > MAX_SCORERS {
            return Err(format!("scorers: there may be at most {MAX_SCORERS}"));
        }
        for tool in scorers {
            check_name(tool).map_err(within("scorers"))?;
            add(&format!("scorer:{tool}"), Rule::Tool(tool.clone()));
        }
        let judge_model = or(own.judge_model.as_str(), &shared.judge_model).into();
        Ok(Checks { list, judge_model, min_judge_score })
    }

    fn property(&self, source: &str) -> Result<Arc<Property>, String> {
        let mut cache = self.properties.lock();
        if let Some(property) = cache.get(source) {
            return Ok(property.clone());
        }
        let property = Arc::new(Property::compile(source)?);
        if cache.len() < MAX_CACHED_PROPERTIES {
            cache.insert(source.into(), property.clone());
        }
        Ok(property)
    }
}

/// The defaults of a recorded case: the same calls, and an answer in roughly the same words.
fn recorded() -> Scoring {
    Scoring {
        tool_order: ToolOrder::Exact.into(),
        tool_arguments: ArgumentMatch::Exact.into(),
        answer_match: AnswerMatch::F1.into(),
        min_f1: Some(0.5),
        ..Default::default()
    }
}

/// A case's own setting, if it has one.
fn or<T: Default + PartialEq>(own: T, shared: T) -> T {
    if own == T::default() { shared } else { own }
}

fn within(field: &str) -> impl FnOnce(String) -> String {
    move |problem| format!("{field}: {problem}")
}

/// A setting that lies between 0 and 1.
pub fn fraction(field: &str, value: Option<f64>, default: f64) -> Result<f64, String> {
    match value.unwrap_or(default) {
        value @ 0.0..=1.0 => Ok(value),
        value => Err(format!("{field}: {value} is not between 0 and 1")),
    }
}
