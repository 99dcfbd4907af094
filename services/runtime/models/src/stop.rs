//! Why a model stopped, in each provider's words.
//!
//! Only a word that is known to mean a normal end makes a reply the answer. Any other word means
//! that the provider broke the reply off.

use crate::fault::Fault;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stop {
    /// With an answer or with calls. Servers do not reliably say which.
    Finished,
    /// The server wants the reply so far sent back, to continue it.
    Paused,
    OutputLimit,
    Overflow,
    Refused,
}

impl Stop {
    /// Reads a `finish_reason` or a `stop_reason`. There is no stop while the reply goes on.
    pub fn from_reason(reason: &str) -> Result<Option<Self>, Fault> {
        // Gemini adds its own word after a colon, as in `content_filter: RECITATION`.
        let word = reason.split(':').next().unwrap_or_default().trim().to_ascii_lowercase();
        Ok(Some(match word.as_str() {
            // DashScope spells the absence out.
            "" | "null" => return Ok(None),
            // OpenAI and the servers that imitate it; Anthropic; Together and Hugging Face; Cohere.
            "stop" | "tool_calls" | "function_call" => Self::Finished,
            "end_turn" | "stop_sequence" | "tool_use" => Self::Finished,
            "eos" | "eos_token" => Self::Finished,
            "complete" | "completed" | "tool_call" => Self::Finished,
            "pause_turn" => Self::Paused,
            "length" | "max_tokens" | "max_output_tokens" => Self::OutputLimit,
            "model_context_window_exceeded" | "model_length" => Self::Overflow,
            // OpenAI; Anthropic; Bedrock; Zhipu; Cohere; Gemini.
            "content_filter" | "refusal" | "content_filtered" | "guardrail_intervened" => {
                Self::Refused
            }
            "sensitive" | "error_toxic" => Self::Refused,
            "safety" | "recitation" | "blocklist" | "prohibited_content" | "spii" => Self::Refused,
            _ => return Err(Fault::passing(format!("the server ended the reply with `{reason}`"))),
        }))
    }

    /// The stop of a reply for which a server gives two. The one that is not a normal end counts.
    pub fn worse(first: Option<Self>, second: Option<Self>) -> Option<Self> {
        if first.is_none_or(|first| first == Self::Finished) { second.or(first) } else { first }
    }
}
