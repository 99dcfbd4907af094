//! What the journal says of the model's context: its tools, and memory's latest assembly.

use reins_proto::v1::run_event::Kind;
use reins_proto::v1::{ContextAssembled, Passage, PromptSize, SummaryWritten, ToolsResolved};

#[derive(Clone, Debug, Default)]
pub struct ContextState {
    pub tools: Option<ToolsResolved>,
    pub assembled: Option<ContextAssembled>,
    /// How many of the run's own messages that context was assembled from.
    pub covers: usize,
    /// A summary that memory asked for, and has not yet been given.
    pub summary: Option<SummaryWritten>,
    pub overflow: Overflow,
    /// The provider's count for the latest prompt in this context.
    pub reported: Option<PromptSize>,
}

/// What has happened since the last reply, if the provider refused a prompt as too long.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Overflow {
    #[default]
    None,
    Refused,
    Compacted,
}

impl ContextState {
    /// `messages` is the length of the history before the event.
    pub(super) fn apply(&mut self, kind: &Kind, messages: usize) {
        match kind {
            Kind::ToolsResolved(tools) => self.tools = Some(tools.clone()),
            Kind::ContextAssembled(context) => self.apply_assembly(context, messages),
            // With no allowance left, memory is asked to fit the context to the new model.
            Kind::Forked(forked) if !forked.reference.is_empty() => {
                let reference = forked.reference.clone();
                self.assembled =
                    Some(ContextAssembled { reference, allowance: -1, ..Default::default() });
            }
            Kind::HandedOver(_) => {
                self.assembled.iter_mut().for_each(|context| context.allowance = -1);
                self.tools = None;
                self.reported = None;
            }
            Kind::SummaryWritten(summary) => self.summary = Some(summary.clone()),
            Kind::ContextOverflowed(_) => self.overflow = Overflow::Refused,
            Kind::ModelReplied(reply) => {
                let input_tokens = reply.usage.unwrap_or_default().input_tokens;
                self.reported = Some(PromptSize { input_tokens, messages: messages as i32 });
                self.overflow = Overflow::None;
            }
            _ => {}
        }
    }

    fn apply_assembly(&mut self, context: &ContextAssembled, messages: usize) {
        if self.overflow == Overflow::Refused {
            self.overflow = Overflow::Compacted;
        }
        self.assembled = Some(context.clone());
        self.covers = messages;
        self.summary = None;
        self.reported = None;
    }

    /// Whether the model is offered only some of its tools, and a search for the rest.
    pub fn is_searchable(&self) -> bool {
        self.tools.as_ref().is_some_and(|tools| tools.searchable)
    }

    pub fn recalled_passages(&self) -> impl Iterator<Item = &Passage> {
        self.assembled.iter().flat_map(|context| &context.report).flat_map(|report| &report.sources)
    }

    /// What memory needs to assemble the latest context again. It is empty before the first.
    pub fn reference(&self) -> Vec<u8> {
        self.assembled.as_ref().map(|context| context.reference.clone()).unwrap_or_default()
    }
}
