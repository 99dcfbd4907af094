//! Following a record: which canned results are left, and where a trial departs.

use reins_proto::v1::{ArgumentMatch, CannedResult, Case, ToolOrder};
use serde_json::Value;

use super::tool_calls::Sequence;
use super::trace::Trace;
use crate::text::quote;

/// The canned results for the turn after `trace`. The runtime counts uses within one run, so
/// without this every turn would get the first of several results for the same call.
pub fn unused_results(canned: &[CannedResult], trace: &Trace) -> Vec<CannedResult> {
    let mut unused = canned.to_vec();
    for call in trace.calls.iter().filter(|call| call.ran()) {
        let answers = |result: &CannedResult| {
            let same = |arguments: Value| arguments == call.arguments;
            result.tool == call.tool
                && (result.arguments.is_empty()
                    || serde_json::from_str(&result.arguments).is_ok_and(same))
        };
        // The last match stays, since it answers again.
        if let Some(first) = unused.iter().position(answers)
            && unused[first + 1..].iter().any(answers)
        {
            unused.remove(first);
        }
    }
    unused
}

/// Where a trial of a recorded case first differs from the record.
pub fn departure(case: &Case, trace: &Trace) -> Option<String> {
    case.recording.as_ref()?;
    let calls = case.expected_tool_calls.as_ref().and_then(|expected| {
        let recorded = Sequence::compile(&expected.calls, ToolOrder::Exact, ArgumentMatch::Exact);
        recorded.ok()?.first_difference(&trace.calls)
    });
    let (recorded, answer) = (case.reference_answer.trim(), trace.output().trim());
    calls.or_else(|| {
        let same = recorded.bytes().zip(answer.bytes()).take_while(|(a, b)| a == b).count();
        let from = recorded.floor_char_boundary(same.saturating_sub(40));
        let tail =
            |text: &str| quote(&format!("{}{}", if from > 0 { "…" } else { "" }, &text[from..]));
        (!recorded.is_empty() && recorded != answer)
            .then(|| format!("answer: expected {}, got {}", tail(recorded), tail(answer)))
    })
}
