//! What a response holds.

use reins_proto::v1::{Ending, RunEnded, RunState};

pub(crate) enum Item {
    Message {
        id: String,
        text: String,
        phase: Phase,
    },
    Reasoning {
        id: String,
        text: String,
    },
    /// A call that Reins has made, with its result or its error.
    Call {
        id: String,
        name: String,
        arguments: String,
        result: Result<String, String>,
        approval_id: Option<String>,
    },
    /// A call that the client is to make.
    Function {
        id: String,
        call_id: String,
        name: String,
        arguments: String,
    },
    Approval {
        id: String,
        name: String,
        arguments: String,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    /// Text on the way to the answer, or an attempt at it that was given up.
    Commentary,
    Answer,
    /// The start of an answer whose end never came.
    CutShort,
}

/// How a response has ended.
pub(crate) enum Outcome {
    Completed,
    /// With OpenAI's word for the reason.
    Incomplete(&'static str),
    Failed {
        ending: Ending,
        message: String,
    },
    Cancelled,
}

impl Item {
    pub fn id(&self) -> &str {
        let (Self::Message { id, .. }
        | Self::Reasoning { id, .. }
        | Self::Call { id, .. }
        | Self::Function { id, .. }
        | Self::Approval { id, .. }) = self;
        id
    }

    pub fn text_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Message { text, .. } | Self::Reasoning { text, .. } => Some(text),
            _ => None,
        }
    }
}

impl From<RunEnded> for Outcome {
    fn from(ended: RunEnded) -> Self {
        match (ended.state(), ended.ending()) {
            (RunState::Succeeded, _) => Self::Completed,
            (RunState::Cancelled, _) => Self::Cancelled,
            (_, Ending::OutputLimit) => Self::Incomplete("max_output_tokens"),
            (_, Ending::ModelRefused) => Self::Incomplete("content_filter"),
            (_, ending) => Self::Failed { ending, message: ended.error },
        }
    }
}

/// The `code` of a run's failure: OpenAI's own where clients act on it, and otherwise the ending.
pub(crate) fn failure_code(ending: Ending) -> String {
    match ending {
        Ending::ContextOverflow => "context_length_exceeded".into(),
        Ending::TenantBudget | Ending::UserBudget => "insufficient_quota".into(),
        _ => ending.as_str_name().trim_start_matches("ENDING_").to_ascii_lowercase(),
    }
}
