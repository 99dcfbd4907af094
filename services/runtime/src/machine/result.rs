//! Long results, of which the model reads one piece at a time.

use reins_proto::v1::CallFinished;

/// The built-in tool that reads on.
pub const READ_RESULT: &str = "read_result";

/// What the model is shown in place of a result, if it is too long.
pub fn cut(tool: &str, result: &CallFinished, limit: usize) -> Option<String> {
    let is_a_piece = tool == READ_RESULT;
    (result.output.len() > limit && !is_a_piece)
        .then(|| piece(&result.call_id, &result.output, 0, limit))
}

/// Up to `limit` bytes of `output` from `offset` on, and how to get the rest.
pub fn piece(call_id: &str, output: &str, offset: usize, limit: usize) -> String {
    let start = output.floor_char_boundary(offset);
    let end = output.floor_char_boundary(start.saturating_add(limit));
    let (text, total) = (&output[start..end], output.len());
    if end == total {
        return text.to_owned();
    }
    let arguments = serde_json::json!({ "call_id": call_id, "offset": end });
    format!("{text}\n[Cut at byte {end} of {total}. For more, call {READ_RESULT} with {arguments}]")
}
