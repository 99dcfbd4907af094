//! What the model reads. The history has every result whole; here a long one is cut to its first
//! piece, and the model reads on with a built-in tool.

use std::borrow::Cow;
use std::sync::Arc;

use reins_models::{Message, without_frames};
use reins_proto::v1::{self, Role};

use crate::metadata::RunMetadata;
use crate::state::State;

/// The built-in tool that reads on.
pub const READ_RESULT: &str = "read_result";

#[derive(Default)]
pub struct Prompt {
    result_bytes: usize,
    is_briefed: bool,
    /// The run's own messages, with long results cut.
    pub own: Vec<Message>,
    /// For each of them, the most tokens that it and all before it can take.
    running_tokens: Vec<usize>,
    /// The context that memory assembled, followed by the run's own messages since then.
    pub window: Option<Arc<Vec<Message>>>,
}

impl Prompt {
    pub fn new(state: &State, result_bytes: usize, run: &RunMetadata) -> Self {
        let mut prompt = Self { result_bytes, is_briefed: run.is_briefed, ..Self::default() };
        prompt.follow(state);
        prompt
    }

    /// Takes in the messages that the history has gained.
    pub fn follow(&mut self, state: &State) {
        for message in &state.history.messages[self.own.len()..] {
            let mut message = message.clone();
            if self.cuts(state, &message) {
                let (id, output) = (&*message.call_id, message.content.text());
                message.content =
                    message.content.with_text(piece(id, output, 0, self.result_bytes));
            }
            self.running_tokens.push(self.most_tokens_from(0) + message.size().most_tokens);
            if let Some(window) = &mut self.window {
                Arc::make_mut(window).push(for_window(message.clone(), self.is_briefed));
            }
            self.own.push(message);
        }
    }

    fn cuts(&self, state: &State, message: &Message) -> bool {
        message.role == Role::Tool
            && message.content.text().len() > self.result_bytes
            && state.calls.get(&message.call_id).is_none_or(|call| call.tool != READ_RESULT)
    }

    /// The calls of the last reply whose results are cut.
    pub fn newly_cut(&self, state: &State) -> Vec<String> {
        let since_reply = state.history.messages.rsplit(|it| it.role == Role::Assistant).next();
        let cut = since_reply.into_iter().flatten().filter(|it| self.cuts(state, it));
        cut.map(|message| message.call_id.to_string()).collect()
    }

    /// Begins a window with a context that was assembled from the first `covers` own messages.
    pub fn open_window(&mut self, context: impl Iterator<Item = Message>, covers: usize) {
        let messages = context.chain(self.own[covers..].iter().cloned());
        self.window = Some(Arc::new(messages.map(|it| for_window(it, self.is_briefed)).collect()));
    }

    /// The most tokens that the own messages from `start` on can take.
    pub fn most_tokens_from(&self, start: usize) -> usize {
        let through = |end: usize| self.running_tokens[..end].last().copied().unwrap_or(0);
        through(self.running_tokens.len()) - through(start)
    }
}

fn for_window(mut message: Message, is_briefed: bool) -> Message {
    // Results are most of a prompt, and each is sent again at every step.
    if message.role == Role::Tool {
        message.content.escape_in_advance();
    }
    // A user's text shares its message with the note, so nothing in it may look like a part of that.
    if message.role == Role::User
        && !is_briefed
        && let Cow::Owned(text) = without_frames(message.content.text())
    {
        message.content = message.content.with_text(text);
    }
    message
}

/// Cuts a long result of which memory shows only the start, since memory does not need the rest.
pub fn abridged(message: &Message) -> Message {
    const KEPT_BYTES: usize = 1024;
    match message.role == Role::Tool && message.content.text().len() > 2 * KEPT_BYTES {
        true => {
            let content = message.content.with_text(cut(message.content.text(), KEPT_BYTES));
            Message { content, ..message.clone() }
        }
        false => message.clone(),
    }
}

fn cut(text: &str, bytes: usize) -> String {
    format!(
        "{} [cut from {} bytes to save room]",
        &text[..text.floor_char_boundary(bytes)],
        text.len()
    )
}

/// Messages as memory is sent them. If they would not fit one request, the longest ones are cut.
/// No model's window is that large, so it had been shown only their start anyway.
pub fn for_memory(messages: &[Message]) -> Vec<v1::Message> {
    const MOST_BYTES: usize = reins_mesh::MAX_MESSAGE / 2;
    let is_too_large = messages.iter().map(Message::bytes).sum::<usize>() > MOST_BYTES;
    let share = if is_too_large { MOST_BYTES / messages.len() } else { usize::MAX };
    let convert = |(position, message): (usize, &Message)| {
        let mut converted = v1::Message::from(message);
        let is_request_or_answer = position == 0 || position + 1 == messages.len();
        if message.bytes() > share && !is_request_or_answer {
            if converted.text.len() > share {
                converted.text = cut(&converted.text, share);
            }
            converted.provider_data = None;
            let room = share / converted.tool_calls.len().max(1);
            let long = converted.tool_calls.iter_mut().filter(|call| call.arguments.len() > room);
            long.for_each(|call| call.arguments = "{}".into());
        }
        converted
    };
    messages.iter().enumerate().map(convert).collect()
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
