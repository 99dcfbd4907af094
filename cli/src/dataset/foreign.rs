//! The datasets of other evaluation tools. What has the same meaning in Reins is read, and the rest
//! is refused with the remedy, since a check that was dropped would let a wrong answer pass.

use crate::document::{Data, Entry, Node};

/// What DeepEval records of a case's last run and its origin, folded as keys are.
pub const RECORDS: [&str; 10] = [
    "actualoutput",
    "additionalmetadata",
    "customcolumnkeyvalues",
    "inputtokencount",
    "multimodal",
    "outputtokencount",
    "retrievalcontext",
    "sourcefile",
    "tokencost",
    "toolscalled",
];

const PROMPTFOO: &str = "is promptfoo's, whose tests need its prompts; write the user's message as \
    `input`, an `equals` or `contains` as `reference_answer` with `answer_match`, and an \
    `llm-rubric` as `rubric`";
const ADK: &str = "is ADK's; make one case of each conversation, with the user's turns as a list \
    under `input`, the tool uses as `expected_tool_calls` and the last response as `reference_answer`";
const DIALOGUE: &str = "belongs to a simulated conversation of DeepEval; write the user's turns as a \
    list under `input`, and the outcome as `expected_behavior`";
const CONTEXT: &str = "would not reach the agent; move it to `memories` or `tool_results`, or begin \
    its name with `#` if it is only for people";

/// What to do about another tool's key that Reins cannot honour.
pub fn remedy(name: &str, folded: &str) -> Option<&'static str> {
    Some(match folded {
        _ if name.starts_with("__expected") => PROMPTFOO,
        "vars" | "assert" | "tests" | "prompts" | "providers" | "defaulttest" => PROMPTFOO,
        "evalsetid" | "evalcases" | "evalid" | "conversation" | "expectedtooluse" | "query" => ADK,
        "scenario" | "turns" | "expectedoutcome" | "userdescription" | "persona" => DIALOGUE,
        "context" => CONTEXT,
        "expectations" => "is DeepEval's; write them as `rubric`",
        _ => return None,
    })
}

/// One of DeepEval's `expected_tools`, which also records things that are no expectation.
pub fn without_records(mut call: Node) -> Node {
    if let Data::Map(entries) = &mut call.data {
        let is_record = |entry: &Entry| {
            ["type", "description", "reasoning", "output", "turn"].contains(&&*entry.key)
        };
        entries.retain(|entry| !is_record(entry) && entry.value.data != Data::Null);
    }
    call
}
