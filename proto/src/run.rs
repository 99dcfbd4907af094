//! Small facts about runs that every reader of them needs.

use std::ops::AddAssign;

use crate::v1::{Ending, RunState, Usage};

impl Ending {
    /// What an end user, or a model, is told in place of the run's error. The error of these
    /// endings can hold internal addresses and a provider's raw reply, and is for admins.
    pub fn public_error(self) -> Option<&'static str> {
        Some(match self {
            Self::ModelError => "the model failed to reply; try again later, or ask an admin why",
            Self::ModelRefused => "the model or its provider declined to answer",
            Self::OutputLimit => "the reply was too long, and was cut off; ask for less",
            Self::ContextOverflow => "the conversation is too long for the model",
            Self::ServiceError => "a service that the run needs has failed; try again later",
            _ => return None,
        })
    }
}

impl RunState {
    /// Whether a run in this state has ended.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }
}

impl Usage {
    /// Input and output tokens together.
    pub fn tokens(&self) -> i64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

/// Saturates, since the counts are whatever a provider chose to report.
impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(other.cache_read_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(other.cache_write_tokens);
        self.reasoning_tokens = self.reasoning_tokens.saturating_add(other.reasoning_tokens);
        self.cost += other.cost;
    }
}
