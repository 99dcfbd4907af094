//! The context: memory assembles it, and the run appends to it until its allowance is spent.

use reins_models::Message;
use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{self, Context, ContextOverflowed, Ending, ToolsResolved};

use super::{Failure, Machine};
use crate::state::Overflow;

const NO_ATTACHMENTS: &str = "the memory service does not support `attachments`";
const NO_KNOWLEDGE: &str =
    "the memory service does not support `knowledge`, so no documents were read";

impl Machine {
    pub(super) fn needs_context(&self) -> bool {
        self.prompt.window.is_none() || self.context_is_spent()
    }

    /// Whether a new context is due. If not, a missing window is the recorded one, restored.
    pub(super) fn context_is_spent(&self) -> bool {
        let context = &self.state.context;
        let Some(assembled) = &context.assembled else { return true };
        context.overflow == Overflow::Refused
            || self.prompt.most_tokens_from(context.covers) as i64 > assembled.allowance
    }

    pub(super) fn take_context(&mut self, context: Context) {
        let is_new = self.context_is_spent();
        let has_attachments = |message: &v1::Message| !message.attachments.is_empty();
        if !self.state.spec.attachments.is_empty() && !context.messages.iter().any(has_attachments)
        {
            self.failure = Some(Failure::new(Ending::ServiceError, NO_ATTACHMENTS));
            return;
        }
        // The tools are recorded with their first context, so that both share a commit.
        if let (Some(tools), None) = (&self.tools, &self.state.context.tools) {
            self.record(Kind::ToolsResolved(ToolsResolved {
                offered: tools.tools.iter().map(|tool| tool.name.clone()).collect(),
                revision: tools.revision,
                searchable: tools.searchable,
                warnings: tools.warnings.clone(),
            }));
        }
        if is_new {
            let mut record = context.record.unwrap_or_default();
            if !self.agent.spec.knowledge.is_empty() && !record.has_knowledge {
                record.report.get_or_insert_default().warnings.push(NO_KNOWLEDGE.into());
            }
            self.record(Kind::ContextAssembled(record));
        }
        self.prompt
            .open_window(context.messages.iter().map(Message::from), self.state.context.covers);
    }

    pub(super) fn take_overflow(&mut self, overflow: ContextOverflowed) {
        if self.state.context.overflow == Overflow::None {
            return self.record(Kind::ContextOverflowed(overflow));
        }
        self.wasted = overflow.usage.unwrap_or_default();
        let remedy = "it was compacted once in vain, so lower the Model's `context_window`";
        self.end(Ending::ContextOverflow, format!("{}; {remedy}", overflow.error));
    }
}
