//! The context: memory assembles it, and the run appends to it until its allowance is spent.

use std::sync::Arc;

use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{Context, ContextOverflowed, Ending, Message, ToolsResolved};

use super::Machine;

/// What the model reads.
#[derive(Clone, Debug)]
pub struct Window {
    pub messages: Arc<Vec<Message>>,
    /// How many of the run's own messages it holds.
    covers: usize,
}

impl Machine {
    pub(super) fn needs_context(&self) -> bool {
        self.window.is_none() || self.context_is_spent()
    }

    /// Whether a new context is due. If not, a missing window is the recorded one, restored.
    pub fn context_is_spent(&self) -> bool {
        let state = &self.state;
        let Some(context) = &state.context else { return true };
        // Other tools take another share of the budget.
        let other_tools = state.tools_renewed == Some(false);
        other_tools || state.overflow == Some(false) || state.appended as i64 > context.allowance
    }

    pub(super) fn take_context(&mut self, context: Context) {
        let is_new = self.context_is_spent();
        // Recorded with their first context, so that both share a commit.
        if let Some(tools) = self.tools.as_ref().filter(|_| self.state.pinned_tools().is_none()) {
            self.record(Kind::ToolsResolved(ToolsResolved {
                offered: tools.tools.iter().map(|tool| tool.name.clone()).collect(),
                revision: tools.revision,
                searchable: tools.searchable,
                warnings: tools.warnings.clone(),
            }));
        }
        if is_new {
            self.record(Kind::ContextAssembled(context.record.unwrap_or_default()));
        }
        if self.state.tools_renewed == Some(false) {
            self.tools = None;
        }
        let (messages, covers) = (Arc::new(context.messages), self.state.context_covers);
        self.window = Some(Window { messages, covers });
    }

    pub(super) fn extend_window(&mut self) {
        let own = &self.state.messages;
        if let Some(window) = self.window.as_mut().filter(|window| window.covers < own.len()) {
            Arc::make_mut(&mut window.messages).extend_from_slice(&own[window.covers..]);
            window.covers = own.len();
        }
    }

    pub(super) fn take_overflow(&mut self, overflow: ContextOverflowed) {
        if self.state.overflow.is_some() {
            self.wasted = overflow.usage.unwrap_or_default();
            let remedy = "it was compacted once in vain, so lower the Model's `context_window`";
            self.end(Ending::ContextOverflow, format!("{}; {remedy}", overflow.error));
        } else {
            self.record(Kind::ContextOverflowed(overflow));
        }
    }
}

/// A high estimate of a message's tokens.
pub(super) fn weight(message: &Message) -> usize {
    let calls = message.tool_calls.iter().flat_map(|call| [&call.id, &call.name, &call.arguments]);
    let texts = calls.chain([&message.text, &message.call_id]);
    let reasoning = message.provider_data.as_ref().map_or(0, |it| it.data.len() / 4);
    8 + texts.map(|text| most_tokens(text)).sum::<usize>() + reasoning
}

/// Errs high, since memory does the exact counting. Words take under a token for two letters, but
/// numbers, hashes and rare Chinese characters can take one for each byte.
fn most_tokens(text: &str) -> usize {
    text.len() - text.bytes().filter(|byte| matches!(byte, b'a'..=b'z' | b' ')).count() / 2
}
